//! Hardware counters, in the guest whose clock follows its instructions.

use std::thread;

use sampan::{Count, CountStatus, Counters, ErrorKind, Target};
use sampan_testkit::{Guest, Setting, kernel_version};

/// Runs exactly this many instructions, an even number.
#[allow(unsafe_code)]
fn run(instructions: u64) {
    // SAFETY: the loop touches only its own register and the flags.
    unsafe {
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("2: subs {0}, {0}, 1", "b.ne 2b", inout(reg) instructions / 2 => _);
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("2: dec {0}", "jnz 2b", inout(reg) instructions / 2 => _);
    }
}

#[track_caller]
fn assert_near(count: &Count, expected: u64, tolerance: f64) {
    let error = count.value().unwrap() as f64 / expected as f64 - 1.0;
    println!("{count}: {:+.5}% from {expected}", error * 100.0);
    assert!(error.abs() <= tolerance, "{count:?}");
}

fn open(events: &str) -> Counters {
    Counters::builder().events(events).open().unwrap()
}

fn a_known_loop_counts_its_instructions() {
    let (_, counts) = open("instructions:u").measure(|| run(100_000_000)).unwrap();
    assert_near(&counts[0], 100_000_000, 0.0001);
    assert!(!counts[0].is_scaled());
}

fn a_group_reads_together_while_it_takes_turns() {
    let group = "{instructions:u,cycles:u,instructions:u,instructions:u}";
    let (_, counts) = open(&[group; 3].join(",")).measure(|| run(100_000_000)).unwrap();
    for members in counts.chunks(4) {
        assert!(
            members
                .iter()
                .all(|it| it.is_scaled() && it.time_running() == members[0].time_running())
        );
        assert_eq!([members[2].raw(), members[3].raw()], [members[0].raw(); 2]);
    }
}

fn fourteen_events_on_seven_counters_are_scaled() {
    let events = ["instructions:u,cycles:u"; 7].join(",");
    let (_, counts) = open(&events).measure(|| run(200_000_000)).unwrap();
    assert_eq!(counts.len(), 14);
    for count in &counts {
        assert!(count.is_scaled() && count.raw() < 150_000_000, "{count:?}");
        // Here an instruction takes one cycle.
        assert_near(count, 200_000_000, 0.05);
    }
}

fn a_group_that_cannot_be_scheduled_is_reported() {
    let group = |size| format!("{{{}}}:u", vec!["instructions"; size].join(","));
    let pinned = ["instructions:uD"; 3].join(",");
    // The kernel refuses the first, and takes the second but never finds room for it.
    for (events, first) in [(group(9), 0), (format!("{pinned},{}", group(5)), 3)] {
        let mut counters = Counters::builder().events(events).allow_missing(true).open().unwrap();
        let (_, counts) = counters.measure(|| run(20_000_000)).unwrap();
        counts[..first].iter().for_each(|count| assert_near(count, 20_000_000, 0.01));
        for count in &counts[first..] {
            assert_eq!((count.status(), count.value()), (CountStatus::NotCounted, None));
            assert!(count.reason().unwrap().contains("group"), "{count:?}");
        }
    }
    assert_eq!(
        Counters::builder().events(group(9)).open().unwrap_err().kind(),
        ErrorKind::Exhausted
    );
}

fn a_pinned_event_without_a_counter_is_reported() {
    let (_, counts) = open(&["instructions:uD"; 8].join(",")).measure(|| run(2_000_000)).unwrap();
    let evicted =
        counts.iter().filter(|count| count.reason().is_some_and(|it| it.contains("pinned")));
    assert_eq!(evicted.count(), 2, "six counters can count instructions: {counts}");
}

fn a_read_from_user_space_agrees_with_the_system_call() {
    let allowed = kernel_version() >= (5, 17);
    let _access = allowed.then(|| Setting::sysctl("kernel.perf_user_access", 1));
    let mut calls = open("raw_syscalls:sys_enter");
    let (_, overhead) = calls.measure(|| ()).unwrap();
    for events in ["instructions:u", "{instructions:u,cycles:u}"] {
        let mut counters = open(events);
        counters.enable().unwrap();
        let (_, made) = calls.measure(|| (0..100).for_each(|_| _ = counters.read())).unwrap();
        assert_eq!(made[0].raw() - overhead[0].raw(), if allowed { 0 } else { 100 });

        let (_, counts) = counters.measure(|| run(100_000_000)).unwrap();
        assert_near(&counts[0], 100_000_000, 0.0001);
        assert!(counts[0].time_running().as_millis() >= 100, "{:?}", counts[0]);
        let direct = counters.read().unwrap().clone();
        // A disabled event has no counter, so this read is the kernel's.
        counters.disable().unwrap();
        for (by_call, direct) in counters.read().unwrap().iter().zip(&direct) {
            assert_near(by_call, direct.raw(), 0.0001);
        }
        counters.enable().unwrap();
        let elsewhere = thread::spawn(move || counters.read().unwrap()[0].clone()).join().unwrap();
        assert_near(&elsewhere, direct[0].raw(), 0.01);
    }
}

fn each_new_thread_has_its_own_instructions() {
    let process =
        Counters::builder().events("instructions:u,page-faults").target(Target::current_process());
    let mut counters = process.per_thread(true).enabled(true).open().unwrap();
    fn family(number: u64) {
        let name = number.to_string();
        let child = thread::Builder::new().name(name).spawn(move || {
            // Before Linux 6.19 a thread is counted only from when sampan has heard of it.
            thread::sleep(std::time::Duration::from_millis(50));
            thread::scope(|threads| {
                threads.spawn(|| (number < 4).then(|| family(number + 1)));
                run(number * 20_000_000);
            });
        });
        child.unwrap().join().unwrap();
    }
    family(1);
    let threads = counters.threads().unwrap();
    for number in 1..=4u64 {
        let thread = threads.iter().find(|it| it.name() == &*number.to_string()).unwrap();
        let (count, known) = (&thread.counts()[0], number * 20_000_000);
        assert_near(count, known, 0.005);
    }
    let first = &threads[0].counts()[0];
    let may_be_off = kernel_version() == (6, 12) && first.is_provisional();
    assert!(may_be_off || first.value().unwrap() < 2_000_000, "{:?}", threads[0]);
}

sampan_testkit::tests![
    a_known_loop_counts_its_instructions.only_in(Guest::OneCpu),
    a_group_reads_together_while_it_takes_turns.only_in(Guest::OneCpu),
    fourteen_events_on_seven_counters_are_scaled.only_in(Guest::OneCpu),
    a_group_that_cannot_be_scheduled_is_reported.only_in(Guest::OneCpu),
    a_pinned_event_without_a_counter_is_reported.only_in(Guest::OneCpu),
    a_read_from_user_space_agrees_with_the_system_call.only_in(Guest::OneCpu),
    each_new_thread_has_its_own_instructions.only_in(Guest::OneCpu),
];
