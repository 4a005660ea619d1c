//! Prints the nanoseconds that a read takes through the library, and as a bare system call.

use std::hint::black_box;
use std::time::Instant;

use sampan::{Counters, Tid};
use sampan_data::ReadFormat;
use sampan_event::{Descriptor, Scope, names};

const EVENT: &str = "page-faults:u";
const READS: u32 = 2000;
const ROUNDS: usize = 201;

fn time(mut read: impl FnMut()) -> f64 {
    let start = Instant::now();
    (0..READS).for_each(|_| read());
    start.elapsed().as_nanos() as f64 / f64::from(READS)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut counters = Counters::builder().events(EVENT).enabled(true).open()?;
    let mut attr = names::parse(EVENT)?[0].events[0].attr;
    attr.read_format = ReadFormat::TOTAL_TIME_ENABLED | ReadFormat::TOTAL_TIME_RUNNING;
    let bare = Descriptor::open(&attr, Scope::Thread(Tid::new(0), None), None)?;
    let mut bytes = [0u8; 24];

    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        ours.push(time(|| _ = black_box(counters.read().map(|counts| counts[0].value()))));
        theirs.push(time(|| _ = black_box(rustix::io::read(&bare, &mut bytes))));
    }
    let [ours, theirs] = [ours, theirs].map(|mut times| {
        times.sort_by(f64::total_cmp);
        times[ROUNDS / 2]
    });
    println!("{ours} {theirs}");
    Ok(())
}
