//! Totals counters for named regions of this program.

use std::hint::black_box;

pub(crate) fn main() -> sampan::Result<()> {
    let regions = sampan::Regions::builder().open()?;
    for round in 0..5u32 {
        let _round = sampan::region("round");
        let mut numbers: Vec<u32> = {
            let _fill = sampan::region("fill");
            (0..100_000u32).map(|number| (number ^ round).wrapping_mul(2_654_435_761)).collect()
        };
        let _sort = sampan::region("sort");
        black_box(&mut numbers).sort_unstable();
    }
    print!("{regions}");
    Ok(())
}
