//! Prints nanoseconds: those of a write that calls a hook, and those of a region and of its two reads.
//!
//! `hook` measures one round, as `bench/workloads/bare_handler.c` does. `region` gives medians.

use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use sampan::{Counters, Notifier, Regions};

const EVENTS: &str = "{task-clock,page-faults}";
const TIMES: u32 = 2000;
const ROUNDS: usize = 101;

static WATCHED: AtomicU64 = AtomicU64::new(0);
static NOTIFIED: AtomicU64 = AtomicU64::new(0);

fn time(mut step: impl FnMut()) -> f64 {
    let start = Instant::now();
    (0..TIMES).for_each(|_| step());
    start.elapsed().as_nanos() as f64 / f64::from(TIMES)
}

#[allow(unsafe_code)]
fn hook() -> sampan::Result<()> {
    let builder = Notifier::builder().event(format!("mem:{:p}/8:w", &WATCHED));
    // SAFETY: the hook only adds to an atomic.
    let _notifier = unsafe { builder.on_signal(|_, _| _ = NOTIFIED.fetch_add(1, Relaxed)) }?;
    let [_warming, nanoseconds] = [(); 2].map(|()| time(|| black_box(&WATCHED).store(1, Relaxed)));
    assert_eq!(NOTIFIED.load(Relaxed), 2 * u64::from(TIMES));
    println!("{nanoseconds}");
    Ok(())
}

fn region() -> sampan::Result<()> {
    let _regions = Regions::builder().events(EVENTS).open()?;
    let mut counters = Counters::builder().events(EVENTS).enabled(true).open()?;
    let mut read = || _ = black_box(counters.read().map(|counts| counts[0].raw()));
    let (mut ours, mut reads) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        ours.push(time(|| drop(sampan::region(black_box("parse")))));
        reads.push(time(|| (0..2).for_each(|_| read())));
    }
    let [ours, reads] = [ours, reads].map(|mut times| {
        times.sort_by(f64::total_cmp);
        times[ROUNDS / 2]
    });
    println!("{ours} {reads}");
    Ok(())
}

fn main() -> sampan::Result<()> {
    if std::env::args().any(|word| word == "hook") { hook() } else { region() }
}
