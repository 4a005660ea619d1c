//! Stops a computation when it has spent 100 million instructions or, without hardware counters, 100 ms.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use sampan::{Arming, ErrorKind, Notifier};

const BUDGET: u64 = 100_000_000;

pub(crate) fn main() -> sampan::Result<()> {
    let spent = Arc::new(AtomicBool::new(false));
    let start = |event| {
        let spent = spent.clone();
        let once = Notifier::builder().event(event).period(BUDGET).arming(Arming::Manual(1));
        once.on_overflow(move |overflow| {
            spent.store(true, Ordering::Relaxed);
            println!("spent {}", overflow.counts());
        })
    };
    let notifier = start("instructions:u").or_else(|error| match error.kind() {
        ErrorKind::Unsupported => start("task-clock"),
        _ => Err(error),
    })?;

    let is_prime = |n: &u64| (2..=n.isqrt()).all(|divisor| !n.is_multiple_of(divisor));
    let largest = (2..).take_while(|_| !spent.load(Ordering::Relaxed)).filter(is_prime).last();
    notifier.stop()?;
    println!("the largest prime within the budget is {}", largest.unwrap_or(2));
    Ok(())
}
