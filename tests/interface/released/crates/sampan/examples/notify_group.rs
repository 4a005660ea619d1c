//! Samples a group of events in this program, and arms each member anew after each of its overflows.
//!
//!     notify_group [-e EVENTS] [-c PERIOD] [-a]
//!
//! It prints 1,024 lines: the notification's number, the member's index, its event and the function.
//! With `-a` it prints the address instead, and reads no debug data.

use std::error::Error;
use std::hint::black_box;
use std::io::Write;
use std::sync::mpsc;

use sampan::{Arming, ErrorKind, Notifier};

const NOTIFICATIONS: usize = 1024;
const HARDWARE: &str = "cycles,instructions,cycles";
const CLOCKS: &str = "cpu-clock,task-clock,cpu-clock";
const USAGE: &str = "usage: notify_group [-e EVENTS] [-c PERIOD] [-a]";

#[inline(never)]
fn compute() {
    black_box((0..20_000u64).fold(0u64, |sum, step| black_box(sum ^ step.wrapping_mul(step))));
}

/// The allocator maps a block of this size anew each time, so writing to it faults.
#[inline(never)]
fn touch_memory() {
    black_box(&mut Vec::with_capacity(64 << 20)).push(1u8);
}

pub(crate) fn run(
    mut arguments: impl Iterator<Item = String>,
    mut out: impl Write,
) -> Result<(), Box<dyn Error>> {
    let (mut events, mut period, mut named) = (Vec::new(), 100_000, true);
    while let Some(flag) = arguments.next() {
        match flag.as_str() {
            "-e" => events.push(arguments.next().ok_or(USAGE)?),
            "-c" => period = arguments.next().and_then(|it| it.parse().ok()).ok_or(USAGE)?,
            "-a" => named = false,
            _ => return Err(USAGE.into()),
        }
    }

    let (send, received) = mpsc::channel();
    let start = |group: &str| {
        let (builder, send) = (Notifier::builder().group(group).period(period), send.clone());
        builder.stack(named).arming(Arming::Manual(1)).on_overflow(move |overflow| {
            let _ = send.send(overflow.clone());
            overflow.rearm();
        })
    };
    let notifier = if events.is_empty() {
        start(HARDWARE).or_else(|error| match error.kind() {
            ErrorKind::Unsupported => start(CLOCKS),
            _ => Err(error),
        })?
    } else {
        start(&events.join(","))?
    };

    for number in 1..=NOTIFICATIONS {
        let overflow = loop {
            if let Ok(overflow) = received.try_recv() {
                break overflow;
            }
            compute();
            touch_memory();
            // On a single CPU, the closure needs its turn.
            notifier.flush()?;
        };
        let frame = overflow.stack().and_then(|stack| stack.frames().first());
        let function = frame.map_or(format!("{:#x}", overflow.ip()), |it| it.function().into());
        writeln!(out, "{number}\t{}\t{}\t{function}", overflow.member(), overflow.event())?;
    }
    notifier.stop()?;
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    run(std::env::args().skip(1), std::io::stdout().lock())
}
