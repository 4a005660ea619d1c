//! `Narrow::new` lies on lines 10 to 15, and `Wide::new` on lines 20 to 25. Each is inlined twice.

use std::hint::black_box;

struct Narrow;
struct Wide;

impl Narrow {
    #[inline(always)]
    fn new(rounds: u64) -> Self {
        for round in 0..rounds {
            black_box(round as u32);
        }
        Self
    }
}

impl Wide {
    #[inline(always)]
    fn new(rounds: u64) -> Self {
        for round in 0..rounds {
            black_box(round);
        }
        Self
    }
}

fn main() {
    black_box((Narrow::new(black_box(200_000_000)), Wide::new(black_box(200_000_000))));
    black_box((Narrow::new(black_box(100_000_000)), Wide::new(black_box(100_000_000))));
}
