//! Reads the source text that a page embeds on request.

use sampan_files::read_start;
use serde_json::{Map, Value};

use crate::model::catalog::text;
use crate::printable;

/// The lines shown on each side of one that has samples.
const CONTEXT: u32 = 3;
const LARGEST_FILE: u64 = 16 << 20;
const LONGEST_LINE: usize = 300;

/// The text around the wanted lines, by line number. It is empty if the file cannot be read.
pub(super) fn excerpt(path: &str, untrusted_uid: Option<u32>, mut wanted: Vec<u32>) -> Value {
    wanted.sort_unstable();
    let is_near = |number: u32| {
        let first = wanted.partition_point(|&line| line < number.saturating_sub(CONTEXT));
        wanted.get(first).is_some_and(|&line| line <= number + CONTEXT)
    };
    let bytes = read_start(path.as_ref(), untrusted_uid, LARGEST_FILE).unwrap_or_default();
    let mut lines = Map::new();
    for (line, number) in text(&bytes).lines().zip(1..).filter(|&(_, number)| is_near(number)) {
        let line: String = line.chars().take(LONGEST_LINE).collect();
        lines.insert(number.to_string(), printable(&line.replace('\t', "    ")).into());
    }
    lines.into()
}
