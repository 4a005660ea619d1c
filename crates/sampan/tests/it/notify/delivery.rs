//! Each overflow arrives once, with what it should say, or is counted as lost.

use std::sync::mpsc::TryRecvError;
use std::sync::{Arc, Barrier, Mutex};
use std::thread;
use std::time::Duration;

use sampan::records::StackQuality;
use sampan::{Arming, ErrorKind, Notifier, NotifierBuilder, Overflow, Target};
use sampan_testkit::{Guest, Test, kernel_version, wait_until};

use super::{Listener, WATCHED, Way, burn, each_way, on_writes, write, writes};

fn collect(builder: NotifierBuilder, work: impl FnOnce()) -> Vec<Overflow> {
    let (notifier, overflows) = builder.channel().unwrap();
    work();
    assert_eq!(notifier.stop().unwrap().lost, 0);
    overflows.collect()
}

fn seven_thousand_writes_give_exact_numbers(way: Way) {
    for (period, expected) in [(1, 7000), (7, 1000), (100, 70)] {
        let listener = Listener::start(way, on_writes().period(period));
        write(7000);
        assert_eq!(listener.total(), expected, "period {period}");
    }
}

fn each_member_of_a_group_keeps_its_own_period(way: Way) {
    let group = Notifier::builder().group(vec![writes(); 4].join(",")).periods([1, 7, 0, 100]);
    let listener = Listener::start(way, group);
    write(700);
    assert_eq!(listener.stop().0, [700, 100, 0, 7]);
}

fn pauses_resumes_and_changes_its_period(way: Way) {
    let listener = Listener::start(way, on_writes().period(10).paused(true));
    let notifier = &listener.notifier;
    write(100);
    notifier.resume().unwrap();
    write(25);
    notifier.pause().unwrap();
    write(100);
    notifier.resume().unwrap();
    write(5);
    notifier.set_period(0, 100).unwrap();
    write(499);
    assert_eq!(listener.total(), 3 + 4);
}

fn notifiers_live_side_by_side(way: Way) {
    let [first, second, third] = [1, 2, 5].map(|it| Listener::start(way, on_writes().period(it)));
    write(100);
    assert_eq!(second.total(), 50);
    write(100);
    assert_eq!((first.total(), third.total()), (200, 40));
}

fn a_thread_that_registers_misses_nothing(way: Way) {
    let whole = on_writes().target(Target::current_process()).inherit(false);
    for builder in [on_writes(), whole] {
        let listener = Listener::start(way, builder.period(7));
        let work = || {
            let _registered = listener.notifier.register_thread().unwrap();
            write(70);
        };
        thread::scope(|scope| (0..8).for_each(|_| _ = scope.spawn(work)));
        assert_eq!(listener.notifier.totals().unwrap().missed_threads, 0);
        assert_eq!(listener.total(), 80);
    }
}

fn a_new_thread_is_attached_once_it_is_seen(way: Way) {
    let listener =
        Listener::start(way, on_writes().target(Target::current_process()).inherit(false));
    let work = || {
        wait_until("the thread is attached", || {
            write(1);
            listener.seen()[0] > 0
        })
    };
    thread::scope(|scope| _ = scope.spawn(work));
    assert!(listener.total() > 0);
}

fn an_overflow_says_what_where_and_when() {
    let group = Notifier::builder().event("task-clock").event(writes()).periods([0, 5]);
    let overflows = collect(group, || write(20));
    let counts: Vec<_> = overflows.iter().map(|it| it.counts()[1].value().unwrap()).collect();
    assert_eq!(counts, [5, 10, 15, 20]);
    for overflow in &overflows {
        assert_eq!((overflow.member(), overflow.tid().get()), (1, std::process::id()));
        assert!(overflow.event().starts_with(&writes()) && !overflow.in_kernel());
        assert_eq!(overflow.address(), Some(WATCHED.as_ptr() as u64));
        assert!(overflow.counts().value("task-clock") > Some(0) && overflow.ip() != 0);
    }
    assert!(overflows.is_sorted_by(|earlier, later| earlier.time() < later.time()));
}

#[inline(never)]
fn outer_writer() {
    write(std::hint::black_box(3));
    std::hint::black_box(());
}

fn an_overflow_has_its_whole_named_stack() {
    for target in [Target::current_thread(), Target::current_process()] {
        let overflows = collect(on_writes().target(target).stack(true), outer_writer);
        assert_eq!(overflows.len(), 3);
        for overflow in &overflows {
            let stack = overflow.stack().unwrap();
            let names: Vec<_> = stack.frames().iter().map(|frame| frame.function()).collect();
            let place = |name| names.iter().position(|it| it.ends_with(name)).unwrap();
            assert!(place("::write") < place("::outer_writer"), "{names:?}");
            assert_eq!((names.last(), stack.quality()), (Some(&"_start"), StackQuality::Complete));
            assert_eq!(stack.frames()[0].address(), overflow.ip());
        }
    }
}

fn a_precise_overflow_has_its_whole_stack() {
    sampan_testkit::set_counts(&format!("instructions = writes {:p}", &WATCHED));
    let builder = Notifier::builder().event("cpu/instructions/upp").period(1).stack(true);
    let overflows = collect(builder, outer_writer);
    assert_eq!(overflows.len(), 3);
    for stack in overflows.iter().map(|overflow| overflow.stack().unwrap()) {
        assert!(stack.frames().iter().any(|frame| frame.function().ends_with("::outer_writer")));
        assert_eq!(stack.quality(), StackQuality::Complete);
    }
}

fn a_hook_runs_on_its_thread_with_the_context_and_the_chain() {
    let check = |overflow: &Overflow, context: &sampan::SignalContext<'_>| {
        assert_eq!(overflow.tid(), sampan_event::thread::current());
        assert_eq!(context.return_addresses().first(), Some(&overflow.ip()));
        assert!(!context.ucontext().is_null());
    };
    // SAFETY: the hook only compares, unless the test fails.
    let notifier = unsafe { on_writes().stack(true).on_signal(check) }.unwrap();
    write(5);
    let totals = notifier.stop().unwrap();
    assert_eq!((totals.delivered, totals.panicked), (5, false));
}

fn the_whole_process_is_covered_from_each_thread_s_first_instruction() {
    let go = Arc::new(Barrier::new(2));
    let waiting = go.clone();
    let earlier = thread::spawn(move || (waiting.wait(), write(100)));
    let overflows = collect(on_writes().target(Target::current_process()), || {
        go.wait();
        earlier.join().unwrap();
        let nested = || (write(10), thread::spawn(|| write(5)).join().unwrap());
        thread::scope(|scope| (0..20).for_each(|_| _ = scope.spawn(nested)));
        assert_eq!(super::in_child(|| write(1000)), 0);
    });
    let threads: std::collections::BTreeSet<_> = overflows.iter().map(Overflow::tid).collect();
    assert_eq!((overflows.len(), threads.len()), (100 + 20 * 15, 41));
}

fn a_new_period_reaches_threads_that_have_inherited_the_old() {
    let builder = on_writes().target(Target::current_process()).period(1 << 40);
    let listener = Listener::start(Way::Closure, builder);
    let go = Barrier::new(2);
    thread::scope(|scope| {
        scope.spawn(|| (go.wait(), write(50)));
        listener.notifier.set_period(0, 1).unwrap();
        go.wait();
    });
    assert_eq!(listener.total(), 50);
}

fn another_notifier_s_closure_is_not_a_part_of_the_process() {
    let whole = Listener::start(Way::Closure, on_writes().target(Target::current_process()));
    let other = on_writes().on_overflow(|_| write(10)).unwrap();
    write(3);
    assert_eq!((other.stop().unwrap().delivered, whole.total()), (3, 3));
}

fn a_clock_notifies_on_the_whole_process_on_every_kernel() {
    let builder = Notifier::builder().event("cpu-clock").target(Target::current_process());
    let (notifier, overflows) = builder.period(100_000).channel().unwrap();
    let burn_until_told = || {
        loop {
            burn();
            let own = |it: &Overflow| it.tid() == sampan_event::thread::current();
            if let Some(overflow) = overflows.try_recv().ok().filter(own) {
                return overflow;
            }
        }
    };
    let overflow = thread::scope(|scope| scope.spawn(burn_until_told).join().unwrap());
    let has_counts = overflow.counts()[0].value().is_some();
    assert_eq!(has_counts, notifier.notes().is_empty());
    assert!(has_counts || kernel_version() < (6, 12));
}

fn what_a_full_queue_drops_is_counted() {
    let (notifier, overflows) = on_writes().queue_size(10).channel().unwrap();
    assert_eq!(overflows.try_recv().unwrap_err(), TryRecvError::Empty);
    assert!(overflows.recv_timeout(Duration::from_millis(1)).is_err());
    write(100);
    let totals = notifier.stop().unwrap();
    assert_eq!((totals.delivered, totals.lost, overflows.count()), (10, 90, 10));
}

fn what_a_full_ring_drops_is_counted() {
    let listener = Listener::start(Way::Hook, on_writes().ring_size(4096));
    sampan_event::signal::with_signals_blocked(|| write(2000));
    write(1);
    let (seen, totals) = listener.stop();
    assert!(totals.lost > 0);
    assert_eq!((seen[0], totals.delivered + totals.lost), (totals.delivered, 2001));
}

fn flush_waits_for_the_closure() {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let list = seen.clone();
    let notifier = on_writes().on_overflow(move |it| list.lock().unwrap().push(it.ip())).unwrap();
    for round in 1..=20 {
        write(10);
        notifier.flush().unwrap();
        assert_eq!(seen.lock().unwrap().len(), 10 * round);
    }
}

fn mistakes_are_named() {
    let clock = || Notifier::builder().event("cpu-clock");
    for (builder, words) in [
        (Notifier::builder(), "needs an event"),
        (Notifier::builder().event("cpu-clok"), "cpu-clock"),
        (clock().period(0), "at least 1"),
        (clock().period(u64::MAX), "less than 2^63"),
        (clock().periods([1, 2]), "one for each"),
        (clock().periods([0]), "no member has a period"),
        (clock().arming(Arming::Manual(0)), "at least 1 overflow"),
        (clock().queue_size(0), "room for at least 1"),
        (clock().target(Target::process(std::os::unix::process::parent_id())), "only this process"),
    ] {
        let error = builder.channel().unwrap_err();
        assert!(
            error.kind() == ErrorKind::InvalidInput && error.to_string().contains(words),
            "{error}"
        );
    }
    let (notifier, _) = clock().group("{page-faults}").periods([1 << 30, 0]).channel().unwrap();
    for refused in [notifier.set_period(2, 1), notifier.set_period(1, 1), notifier.rearm()] {
        assert_eq!(refused.unwrap_err().kind(), ErrorKind::InvalidInput);
    }
    let too_many = Notifier::builder().group(vec![writes(); 17].join(",")).channel().unwrap_err();
    assert_eq!(too_many.kind(), ErrorKind::Exhausted, "{too_many}");
}

sampan_testkit::tests![
    ..[
        each_way(
            "seven_thousand_writes_give_exact_numbers",
            seven_thousand_writes_give_exact_numbers
        )
        .map(Test::as_each_user),
        each_way(
            "each_member_of_a_group_keeps_its_own_period",
            each_member_of_a_group_keeps_its_own_period
        ),
        each_way("pauses_resumes_and_changes_its_period", pauses_resumes_and_changes_its_period),
        each_way("notifiers_live_side_by_side", notifiers_live_side_by_side)
            .map(Test::as_ordinary_user),
        each_way("a_thread_that_registers_misses_nothing", a_thread_that_registers_misses_nothing),
        each_way(
            "a_new_thread_is_attached_once_it_is_seen",
            a_new_thread_is_attached_once_it_is_seen
        ),
    ]
    .concat()
];

sampan_testkit::tests![
    an_overflow_says_what_where_and_when.as_each_user(),
    an_overflow_has_its_whole_named_stack.as_each_user(),
    a_precise_overflow_has_its_whole_stack.on(sampan_testkit::Machine::SapphireRapids),
    a_hook_runs_on_its_thread_with_the_context_and_the_chain.as_each_user(),
    the_whole_process_is_covered_from_each_thread_s_first_instruction.as_each_user(),
    a_new_period_reaches_threads_that_have_inherited_the_old,
    another_notifier_s_closure_is_not_a_part_of_the_process,
    a_clock_notifies_on_the_whole_process_on_every_kernel.also_in(Guest::OneCpu),
    what_a_full_queue_drops_is_counted,
    what_a_full_ring_drops_is_counted,
    flush_waits_for_the_closure,
    mistakes_are_named,
];
