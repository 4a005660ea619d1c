//! Work for rustc: six types, each with its own copy of the standard collections and sorts.

use std::collections::{BTreeMap, HashMap};

macro_rules! exercise {
    ($function:ident, $record:ident, $size:literal) => {
        #[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Default)]
        struct $record {
            a: u64,
            b: String,
            c: Vec<u32>,
            d: Option<(u8, [u16; $size])>,
        }

        #[inline(never)]
        fn $function(n: usize) -> usize {
            let record = |x| $record {
                a: x as u64 * ($size + 2) % 17,
                b: format!("{x}"),
                ..Default::default()
            };
            let mut records: Vec<$record> = (0..n).map(record).collect();
            records.sort();
            let hashed: HashMap<$record, usize> = records.iter().cloned().zip(0..).collect();
            let mut ordered = BTreeMap::new();
            for (key, x) in &hashed {
                *ordered.entry(key.clone()).or_insert(0usize) += x;
            }
            let letters = records.iter().filter(|r| r.a > 2).flat_map(|r| r.b.chars()).count();
            format!("{ordered:?}").len() + letters
        }
    };
}

exercise!(f0, S0, 1);
exercise!(f1, S1, 2);
exercise!(f2, S2, 3);
exercise!(f3, S3, 4);
exercise!(f4, S4, 5);
exercise!(f5, S5, 6);

fn main() {
    let n = std::env::args().count();
    println!("{}", f0(n) + f1(n) + f2(n) + f3(n) + f4(n) + f5(n));
}
