//! Profiles itself, and leaves `flame.svg`, `profile.pb.gz` and `perf.data` in the current folder.

use std::error::Error;
use std::fs::File;
use std::hint::black_box;

use sampan::{Format, Recorder, WriteOptions};

#[inline(never)]
fn fibonacci(n: u32) -> u64 {
    if n < 2 { n.into() } else { fibonacci(black_box(n - 1)) + fibonacci(black_box(n - 2)) }
}

pub(crate) fn main() -> Result<(), Box<dyn Error>> {
    let recorder = Recorder::builder().output("perf.data").start()?;
    for (name, n) in [("small", 32), ("large", 35)] {
        let _region = sampan::region(name);
        println!("fibonacci({n}) = {}", fibonacci(n));
    }
    let profile = recorder.stop()?;
    profile.write(Format::Svg, &WriteOptions::new(), File::create("flame.svg")?)?;
    profile.write(Format::Pprof, &WriteOptions::new(), File::create("profile.pb.gz")?)?;
    Ok(())
}
