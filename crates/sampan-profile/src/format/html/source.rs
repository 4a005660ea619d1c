//! Reads the source text that a page embeds on request.

use std::fs::{self, File};
use std::io::Read;

use serde_json::{Map, Value};

use crate::model::catalog::text;
use crate::printable;

/// The lines shown on each side of one that has samples.
const CONTEXT: u32 = 3;
const LARGEST_FILE: u64 = 16 << 20;
const LONGEST_LINE: usize = 300;

/// The text around the wanted lines, by line number. It is empty if the file cannot be read.
pub(super) fn excerpt(path: &str, mut wanted: Vec<u32>) -> Value {
    wanted.sort_unstable();
    let is_near = |number: u32| {
        let first = wanted.partition_point(|&line| line < number.saturating_sub(CONTEXT));
        wanted.get(first).is_some_and(|&line| line <= number + CONTEXT)
    };
    let bytes = read(path).unwrap_or_default();
    let mut lines = Map::new();
    for (line, number) in text(&bytes).lines().zip(1..).filter(|&(_, number)| is_near(number)) {
        let line: String = line.chars().take(LONGEST_LINE).collect();
        lines.insert(number.to_string(), printable(&line.replace('\t', "    ")).into());
    }
    lines.into()
}

fn read(path: &str) -> Option<Vec<u8>> {
    // The path comes from a recording. Opening a pipe would block, and files in /proc have no size.
    let size = fs::metadata(path).ok().filter(|file| file.is_file())?.len();
    let mut bytes = Vec::new();
    File::open(path).ok()?.take(size.min(LARGEST_FILE)).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}
