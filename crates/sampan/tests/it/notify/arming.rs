//! Members that stop after some overflows, and are armed anew.

use sampan::{Arming, Notifier, Overflow, Target};
use sampan_testkit::Guest;

use super::{Listener, Way, burn, each_way, on_writes, write};

fn a_breakpoint_stops_until_it_is_armed_anew(way: Way) {
    let listener = Listener::start(way, on_writes().period(7).arming(Arming::Manual(3)));
    for round in 1..=5 {
        write(100);
        listener.notifier.flush().unwrap();
        assert_eq!(listener.notifier.totals().unwrap().delivered, 3 * round);
        listener.notifier.rearm().unwrap();
    }
    // Arming begins a whole period, and adds nothing to a member that has not stopped.
    listener.notifier.rearm().unwrap();
    write(6);
    assert_eq!(listener.total(), 15);
}

fn each_member_stops_by_itself_and_a_pause_arms_none(way: Way) {
    let group = Notifier::builder().group("cpu-clock,task-clock").periods([50_000, 900_000]);
    let listener = Listener::start(way, group.arming(Arming::Manual(4)));
    for round in 1..=3 {
        while listener.seen()[..2].iter().any(|&seen| seen < 4 * round) {
            burn();
        }
        listener.notifier.pause().and_then(|()| listener.notifier.resume()).unwrap();
        (0..50).for_each(|_| burn());
        listener.notifier.pause().and_then(|()| listener.notifier.rearm()).unwrap();
        (0..50).for_each(|_| burn());
        listener.notifier.flush().unwrap();
        assert_eq!(listener.seen(), [4 * round, 4 * round, 0, 0]);
        listener.notifier.resume().unwrap();
    }
}

fn no_member_stalls_when_armed_automatically(way: Way) {
    let events = if sampan_testkit::guest().is_some() {
        "cycles,instructions,cycles"
    } else {
        "cpu-clock,task-clock,cpu-clock"
    };
    let group = Notifier::builder().group(events).period(100_000).arming(Arming::Automatic(1));
    let group = if way == Way::Hook { group.signal(libc::SIGIO) } else { group };
    let listener = Listener::start(way, group.target(Target::current_process()));
    while listener.seen()[..3].iter().any(|&seen| seen < 100) {
        burn();
    }
    assert_eq!(listener.notifier.totals().unwrap().lost, 0);
    // The clocks run on while it stops, so each member may have one overflow that nobody receives.
    assert!(listener.stop().1.lost <= 3);
}

fn a_hook_that_arms_anew_misses_no_write() {
    for arming in [Arming::Manual(3), Arming::Automatic(1)] {
        let builder = on_writes().period(7).arming(arming);
        let listener = Listener::try_start(Way::Hook, builder, Overflow::rearm).unwrap();
        write(700);
        assert_eq!(listener.total(), 100);
    }
}

fn only_the_last_overflow_says_so() {
    let builder = Notifier::builder().event("page-faults").period(2).arming(Arming::Manual(3));
    let (notifier, overflows) = builder.channel().unwrap();
    std::hint::black_box(vec![1u8; 64 << 20]);
    notifier.stop().unwrap();
    assert_eq!(overflows.map(|it| it.is_last()).collect::<Vec<_>>(), [false, false, true]);
}

fn an_instruction_budget_is_kept() {
    let budget = Notifier::builder().event("instructions:u").period(5_000_000);
    let (_notifier, overflows) = budget.arming(Arming::Manual(1)).channel().unwrap();
    (0..500).for_each(|_| burn());
    let spent = overflows.recv().unwrap().counts()[0].value().unwrap();
    // QEMU notices an overflow of this event only at the guest's next tick: up to 4 million instructions late.
    assert!((5_000_000..9_050_000).contains(&spent), "{spent}");
}

sampan_testkit::tests![
    ..[
        each_way(
            "a_breakpoint_stops_until_it_is_armed_anew",
            a_breakpoint_stops_until_it_is_armed_anew
        ),
        each_way(
            "each_member_stops_by_itself_and_a_pause_arms_none",
            each_member_stops_by_itself_and_a_pause_arms_none
        ),
        each_way(
            "no_member_stalls_when_armed_automatically",
            no_member_stalls_when_armed_automatically
        )
        .map(|test| test.also_in(Guest::OneCpu)),
    ]
    .concat()
];

sampan_testkit::tests![
    a_hook_that_arms_anew_misses_no_write,
    only_the_last_overflow_says_so.as_each_user(),
    an_instruction_budget_is_kept.only_in(Guest::OneCpu),
];
