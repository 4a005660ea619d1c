//! A busy host, and notifiers that come and go. `SAMPAN_STRESS_SECONDS` makes it last longer.

use std::hint::black_box;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::Instant;

use sampan::{Arming, ErrorKind, Notifier, NotifierBuilder, Recorder, Regions, Target};

use super::{Listener, WAYS, Way, burn, in_child};

const THREADS: usize = 16;

fn at_ten_kilohertz() -> NotifierBuilder {
    Notifier::builder().event("cpu-clock").period(100_000)
}

fn allocate_load_and_fork(round: u64) {
    let _region = sampan::region("round");
    black_box((1..200).map(|size| vec![1u8; size * size]).collect::<Vec<_>>());
    // SAFETY: loading this library runs nothing of note, and nothing of it is used.
    unsafe {
        let library = libc::dlopen(c"libresolv.so.2".as_ptr(), libc::RTLD_NOW);
        assert!(!library.is_null());
        libc::dlclose(library);
    }
    burn();
    if round.is_multiple_of(4) {
        let in_region = || drop((sampan::region("child"), black_box(vec![1u8; 4096])));
        assert_eq!(in_child(in_region), 0);
    }
    if round.is_multiple_of(8) {
        // Dropped with signals in flight, on a thread of its own.
        match Listener::try_start(Way::Hook, at_ten_kilohertz(), |_| {}) {
            Ok(_listener) => burn(),
            Err(error) => assert_eq!(error.kind(), ErrorKind::Exhausted, "{error}"),
        }
    }
}

fn sixteen_threads_that_allocate_load_and_fork_neither_deadlock_nor_crash() {
    let end = Instant::now() + sampan_testkit::stress_time();
    let whole = || at_ten_kilohertz().target(Target::current_process());
    let regions = Regions::builder().open().unwrap();
    let recorder = Recorder::builder().frequency(10_000).start().unwrap();
    let steady = Listener::start(Way::Hook, whole());
    let (stop, rounds) = (AtomicBool::new(false), AtomicU64::new(0));
    let (mut notifiers, mut delivered) = (0, 0);
    thread::scope(|scope| {
        let work = || {
            while !stop.load(SeqCst) {
                allocate_load_and_fork(rounds.fetch_add(1, SeqCst));
            }
        };
        for _ in 0..THREADS {
            scope.spawn(work);
        }
        let come_and_go = scope.spawn(|| {
            while Instant::now() < end || notifiers < 6 {
                let arming = [Arming::FreeRunning, Arming::Automatic(1)][notifiers / 3 % 2];
                let builder = whole().arming(arming).stack(notifiers % 5 == 4);
                let listener = Listener::start(WAYS[notifiers % 3], builder);
                sampan_testkit::wait_until("an overflow", || listener.seen()[0] > 0);
                thread::spawn(burn).join().unwrap();
                delivered += listener.seen()[0];
                notifiers += 1;
            }
            (notifiers, delivered)
        });
        let ended = come_and_go.join();
        stop.store(true, SeqCst);
        let (notifiers, delivered) = ended.unwrap();
        println!("{notifiers} notifiers of the process delivered {delivered} overflows");
    });
    let (rounds, (hooked, totals)) = (rounds.into_inner(), steady.stop());
    let samples = recorder.stop().unwrap().total().samples();
    println!("{rounds} rounds, {samples} samples, and for the steady hook {totals:?}");
    assert_eq!(regions.totals()[0].calls(), rounds);
    assert!(hooked[0] > 0 && samples > 0);
}

sampan_testkit::tests![sixteen_threads_that_allocate_load_and_fork_neither_deadlock_nor_crash];
