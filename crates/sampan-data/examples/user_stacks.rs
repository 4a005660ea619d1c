//! Prints each sample that was taken in user code: its stack's quality, then its addresses,
//! innermost first. The benchmark compares these with the true ones.

use std::error::Error;
use std::io::{BufWriter, Write, stdout};

use sampan_data::{Reader, Record, context};

fn main() -> Result<(), Box<dyn Error>> {
    let path = std::env::args_os().nth(1).ok_or("usage: user_stacks FILE")?;
    let mut out = BufWriter::new(stdout().lock());
    for record in Reader::open(path)? {
        if let Record::Sample(sample) = record?
            && let Some(addresses) = sample.callchain.strip_prefix(&[context::USER])
        {
            write!(out, "{:?}", sample.quality)?;
            addresses.iter().try_for_each(|address| write!(out, " {address}"))?;
            writeln!(out)?;
        }
    }
    Ok(out.flush()?)
}
