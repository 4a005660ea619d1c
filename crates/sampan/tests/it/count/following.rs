//! Following the threads of another process: `tests/programs/writers.c`.

use std::process::Command;

use sampan::{Counters, CountersBuilder, Target, TaskChange, ThreadCounts};
use sampan_testkit::{Child, Guest, guest, program, require_root, rerun, wait_for, wait_until};

struct Writers {
    child: Child,
    address: u64,
}

impl Writers {
    fn start() -> Self {
        let mut child = Child::piped(&mut Command::new(program("writers")));
        let address = u64::from_str_radix(&child.read_line()[2..], 16).unwrap();
        Self { child, address }
    }

    fn obey(&mut self, order: &str) {
        self.child.send_line(order);
        self.child.read_line();
    }

    fn target(&self) -> CountersBuilder {
        Counters::builder().target(Target::process(self.child.id())).enabled(true)
    }

    fn writes(&self) -> CountersBuilder {
        self.target().events(format!("mem:{:#x}:w", self.address))
    }

    fn follow(&self) -> Counters {
        self.writes().per_thread(true).open().unwrap()
    }
}

/// Emulation is slow.
fn scaled(threads: u64) -> u64 {
    if guest().is_some() { threads / 10 } else { threads }
}

fn number(thread: &ThreadCounts) -> Option<u64> {
    thread.name().to_str()?.strip_prefix('w')?.parse().ok()
}

/// Runs `test` as on a kernel that writes no `PERF_RECORD_READ` at a thread's exit.
fn without_final_counts(test: fn()) {
    let preload = format!("LD_PRELOAD={}", program("no_final_counts").display());
    rerun(&["env", &preload], || {
        assert!(std::fs::read_to_string("/proc/self/maps").unwrap().contains("no_final_counts"));
        test();
    });
}

/// Threads w1 to w`last` are there once each, and each has written `rounds` times its number.
#[track_caller]
fn assert_exact(counters: &mut Counters, last: u64, rounds: u64) {
    let mut numbers = Vec::new();
    for thread in counters.threads().unwrap() {
        let count = &thread.counts()[0];
        let expected = number(&thread).unwrap_or(0) * rounds;
        let found = (count.value(), count.is_provisional());
        assert_eq!(found, (Some(expected), false), "{thread:?}");
        numbers.extend(number(&thread));
    }
    numbers.sort();
    assert_eq!(numbers, Vec::from_iter(1..=last));
    assert_eq!(counters.read().unwrap()[0].value(), Some(rounds * last * (last + 1) / 2));
    assert_eq!((counters.lost_records(), counters.warnings()), (0, &[][..]));
}

fn open_events() -> usize {
    let links =
        std::fs::read_dir("/proc/self/fd").unwrap().flat_map(|entry| entry?.path().read_link());
    links.filter(|link| link.as_os_str() == "anon_inode:[perf_event]").count()
}

fn short_threads_are_counted_exactly() {
    let mut writers = Writers::start();
    let mut counters = writers.follow();
    writers.obey(&format!("short {}", scaled(400)));
    writers.child.finish();
    assert_exact(&mut counters, scaled(400), 1);
}

fn short_threads_have_their_own_time_and_faults() {
    let mut writers = Writers::start();
    let builder = writers.target().events("task-clock,page-faults");
    let mut counters = builder.per_thread(true).open().unwrap();
    for order in ["short 20", "burn 30", "fork 1"] {
        writers.obey(order);
    }
    writers.child.finish();
    let (threads, total) = (counters.threads().unwrap(), counters.read().unwrap().clone());
    assert!(threads.iter().flat_map(ThreadCounts::counts).all(|it| !it.is_provisional()));
    let values = |slot: usize| threads.iter().map(move |it| it.counts()[slot].value().unwrap());
    assert_eq!(Some(values(1).sum()), total[1].value());
    let (times, all): (Vec<_>, _) = (values(0).collect(), total[0].value().unwrap());
    assert!(times.len() == 23 && !times.contains(&0), "{times:?}");
    assert!(times[21] > 25_000_000, "{times:?}");
    assert!(times.iter().sum::<u64>().abs_diff(all) < all / 10, "{times:?} of {all}");
}

fn an_event_that_leaves_no_trace_is_provisional_only_if_a_note_says_so() {
    require_root();
    let mut writers = Writers::start();
    let builder = writers.target().events("task-clock,sched:sched_stat_runtime");
    let mut counters = builder.per_thread(true).open().unwrap();
    writers.obey("burn 1");
    writers.child.finish();
    let thread = counters.threads().unwrap().pop().unwrap();
    let is_noted =
        counters.warnings().iter().any(|it| it.starts_with("sched:sched_stat_runtime: "));
    assert!(!thread.counts()[0].is_provisional());
    assert!(is_noted || !thread.counts()[1].is_provisional(), "{thread:?}");
}

fn threads_started_by_threads_are_counted_under_their_own_names() {
    let mut writers = Writers::start();
    let mut counters = writers.follow();
    writers.obey(&format!("tree {}", scaled(500)));
    writers.child.finish();
    assert_exact(&mut counters, scaled(500), 1);
}

fn each_member_of_a_group_is_booked_to_its_thread() {
    let mut writers = Writers::start();
    let events = format!("{{mem:{0:#x}:w,page-faults,mem:{0:#x}:rw}}", writers.address);
    let mut counters = writers.target().events(events).per_thread(true).open().unwrap();
    writers.obey("tree 50");
    writers.child.finish();
    assert_exact(&mut counters, 50, 1);
    for thread in counters.threads().unwrap() {
        assert_eq!(thread.counts()[2].value(), thread.counts()[0].value());
    }
}

fn threads_that_start_during_the_attach_are_counted_once() {
    let last = scaled(300);
    for per_thread in [false, true, false, true] {
        let mut writers = Writers::start();
        writers.obey(&format!("churn {last}"));
        let mut counters = writers.writes().per_thread(per_thread).open().unwrap();
        writers.obey("write");
        writers.child.finish();
        assert_eq!(counters.read().unwrap()[0].value(), Some(last * (last + 1) / 2));
        if per_thread {
            assert_exact(&mut counters, last, 1);
        }
    }
}

fn the_children_of_many_busy_threads_are_told_apart() {
    let mut writers = Writers::start();
    let parents = 30;
    writers.obey(&format!("park {parents}"));
    let mut counters = writers.follow();
    writers.obey("brood 100");
    writers.child.finish();
    let threads = counters.threads().unwrap();
    let wrote = |name: fn(&ThreadCounts) -> bool, times| {
        threads.iter().filter(|it| name(it) && it.counts()[0].value() == Some(times)).count()
    };
    assert_eq!(wrote(|thread| thread.name() == "child", 3), 100 * parents);
    assert_eq!(wrote(|thread| number(thread).is_some(), 0), parents);
    assert_eq!(counters.lost_records(), 0);
}

fn live_threads_have_figures_of_their_own() {
    let mut writers = Writers::start();
    let mut counters = writers.writes().events("task-clock").per_thread(true).open().unwrap();
    writers.obey("park 20");
    assert_exact(&mut counters, 20, 0);
    for rounds in 1..=3 {
        writers.obey("write");
        assert_exact(&mut counters, 20, rounds);
    }
    let provisional = |counters: &mut Counters| {
        counters.threads().unwrap().iter().filter(|it| it.counts()[1].is_provisional()).count()
    };
    assert_eq!(provisional(&mut counters), 20, "each ran before we heard of it");
    writers.obey("leave");
    wait_until("the exits settle the figures", || provisional(&mut counters) == 0);
    assert_exact(&mut counters, 20, 3);
}

fn a_reset_and_a_pause_reach_every_thread() {
    let mut writers = Writers::start();
    writers.obey("park 5");
    let mut counters = writers.follow();
    for order in ["short 9", "park 5", "write", "main 3"] {
        writers.obey(order);
    }
    wait_until("the short threads are gone", || {
        counters.threads().unwrap().iter().filter(|thread| thread.has_exited()).count() == 9
    });
    counters.reset().unwrap();
    counters.disable().unwrap();
    writers.obey("write");
    counters.enable().unwrap();
    writers.obey("write");
    assert_exact(&mut counters, 10, 1);
    writers.child.finish();
    assert_exact(&mut counters, 10, 1);
}

fn four_breakpoints_leave_no_second_slot_but_stay_exact() {
    let mut writers = Writers::start();
    let others = (1..4).map(|place| format!("mem:{:#x}:w", writers.address + 8 * place));
    let builder = others.fold(writers.writes(), CountersBuilder::events);
    let mut counters = builder.per_thread(true).open().unwrap();
    writers.obey("park 10");
    writers.obey("write");
    let live = counters.threads().unwrap().pop().unwrap();
    // Samples need no second slot.
    match live.counts()[0].reason() {
        Some(reason) => assert!(reason.contains("exit")),
        None => assert_eq!(live.counts()[0].value(), Some(10)),
    }
    writers.child.finish();
    assert_exact(&mut counters, 10, 1);
}

fn starts_execs_renames_and_exits_come_in_order() {
    let mut writers = Writers::start();
    let mut counters = writers.follow();
    let events = counters.task_events().unwrap();
    let parent = writers.child.id().into();
    writers.obey("fork 7");
    writers.child.send_line("exec");
    writers.child.finish();

    // The stream ends by itself.
    let seen: Vec<_> =
        events.iter().map(|it| (it.change(), it.name().to_owned(), it.tid() == parent)).collect();
    let started = seen[0].0;
    assert!(matches!(started, TaskChange::Started { parent: by, .. } if by == parent), "{seen:?}");
    let expected = [
        (started, "writers", false),
        (TaskChange::Renamed, "w7", false),
        (TaskChange::Exec, "true", false),
        (TaskChange::Exited, "true", false),
        (started, "writers", false),
        (TaskChange::Renamed, "w5", false),
        (TaskChange::Exited, "writers", true),
        (TaskChange::Exec, "true", true),
        (TaskChange::Exited, "true", true),
    ];
    assert_eq!(seen, expected.map(|(change, name, first)| (change, name.into(), first)));
    let counts: Vec<_> =
        counters.threads().unwrap().iter().map(|it| it.counts()[0].value()).collect();
    assert_eq!(counts, [0, 7, 5].map(Some));
}

fn the_watcher_lets_go_of_dead_threads_and_then_sleeps() {
    let mut writers = Writers::start();
    let of_one_thread = (writers.follow(), open_events()).1;
    writers.obey("park 3");
    let mut counters = writers.follow();
    for order in ["park 30", "write", "leave"] {
        writers.obey(order);
    }
    wait_until("only the first thread's events are open", || open_events() == of_one_thread);

    let tasks = std::fs::read_dir("/proc/self/task").unwrap().map(|task| task.unwrap().path());
    let mut statuses = tasks.map(|task| task.join("status"));
    let status = |path: &_| std::fs::read_to_string(path).unwrap_or_default();
    let watcher = statuses.find(|path| status(path).contains("sampan-follow")).unwrap();
    let switches = || status(&watcher).split_once("\nvoluntary").unwrap().1.to_owned();
    // The fourth argument of epoll_pwait is its timeout, and -1 means none.
    let sleeps_for_good = || {
        let call = status(&watcher.with_file_name("syscall"));
        let words: Vec<_> = call.split(' ').collect();
        words[0] == libc::SYS_epoll_pwait.to_string() && words[4].ends_with("ffffffff")
    };
    wait_until("the watcher sleeps through the target's work", || {
        let before = switches();
        writers.obey("main 0");
        sleeps_for_good() && switches() == before
    });
    assert_exact(&mut counters, 33, 1);
}

fn a_probe_counts_in_new_threads_and_children_and_leaves_nothing_behind() {
    require_root();
    let mut writers = Writers::start();
    let binary = std::fs::read_link(format!("/proc/{}/exe", writers.child.id())).unwrap();
    let probe = format!("{}:write_once", binary.display());
    let mut counters = writers.target().events(&probe).per_thread(true).open().unwrap();
    writers.obey("tree 40");
    wait_for("the exits", || {
        let is_settled = |it: &ThreadCounts| it.has_exited() && !it.counts()[0].is_provisional();
        counters.threads().unwrap()[1..].iter().all(is_settled).then_some(())
    });
    assert_exact(&mut counters, 40, 1);
    writers.obey("fork 1000");
    assert_eq!(counters.read().unwrap()[0].value(), Some(820 + 1000));

    let tracefs = sampan_event::tracefs::Tracefs::find().unwrap();
    let ours = || tracefs.tracepoints(&format!("sampan_{}", std::process::id())).len();
    assert_eq!(ours(), 1);
    drop(counters);
    assert_eq!(ours(), 0);
}

fn threads_are_exact_without_final_counts() {
    without_final_counts(|| {
        short_threads_are_counted_exactly();
        short_threads_have_their_own_time_and_faults();
        threads_started_by_threads_are_counted_under_their_own_names();
        each_member_of_a_group_is_booked_to_its_thread();
        the_children_of_many_busy_threads_are_told_apart();
        four_breakpoints_leave_no_second_slot_but_stay_exact();
    });
}

fn attaching_resetting_and_execs_are_exact_without_final_counts() {
    without_final_counts(|| {
        threads_that_start_during_the_attach_are_counted_once();
        live_threads_have_figures_of_their_own();
        a_reset_and_a_pause_reach_every_thread();
        starts_execs_renames_and_exits_come_in_order();
        the_watcher_lets_go_of_dead_threads_and_then_sleeps();
    });
}

fn probes_and_tracepoints_work_without_final_counts() {
    without_final_counts(|| {
        a_probe_counts_in_new_threads_and_children_and_leaves_nothing_behind();
        an_event_that_leaves_no_trace_is_provisional_only_if_a_note_says_so();
    });
}

sampan_testkit::tests![
    threads_are_exact_without_final_counts.as_each_user(),
    attaching_resetting_and_execs_are_exact_without_final_counts.as_ordinary_user(),
    probes_and_tracepoints_work_without_final_counts,
    short_threads_are_counted_exactly.as_ordinary_user().also_in(Guest::FourCpus),
    short_threads_have_their_own_time_and_faults.also_in(Guest::FourCpus),
    an_event_that_leaves_no_trace_is_provisional_only_if_a_note_says_so.also_in(Guest::FourCpus),
    threads_started_by_threads_are_counted_under_their_own_names
        .as_each_user()
        .also_in(Guest::FourCpus),
    each_member_of_a_group_is_booked_to_its_thread,
    threads_that_start_during_the_attach_are_counted_once.as_each_user().also_in(Guest::FourCpus),
    the_children_of_many_busy_threads_are_told_apart.as_each_user(),
    live_threads_have_figures_of_their_own.as_each_user().also_in(Guest::FourCpus),
    a_reset_and_a_pause_reach_every_thread.also_in(Guest::FourCpus),
    four_breakpoints_leave_no_second_slot_but_stay_exact.also_in(Guest::FourCpus),
    starts_execs_renames_and_exits_come_in_order.also_in(Guest::FourCpus),
    the_watcher_lets_go_of_dead_threads_and_then_sleeps,
    a_probe_counts_in_new_threads_and_children_and_leaves_nothing_behind.also_in(Guest::FourCpus),
];
