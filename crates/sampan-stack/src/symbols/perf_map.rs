//! The names that a JIT runtime lists in its perf map: a line `START SIZE name` for each function.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::parse_hex;
use sampan_demangle::readable;

/// The rest of a longer line is dropped.
const LONGEST_LINE: usize = 4096;
/// Lines are ignored once this many ranges have a name.
const MOST_ENTRIES: usize = 1 << 22;

#[derive(Clone)]
struct NamedRange {
    end: u64,
    name: Arc<str>,
}

/// Turns the text of a perf map into lines as it arrives.
#[derive(Default)]
pub struct PerfMapParser {
    unfinished_line: Vec<u8>,
}

impl PerfMapParser {
    /// Takes the next piece of the file, which may end anywhere, and shows `visit` each line that it completes.
    pub fn feed(&mut self, text: &[u8], mut visit: impl FnMut(Range<u64>, Arc<str>)) {
        for piece in text.split_inclusive(|&byte| byte == b'\n') {
            let room = LONGEST_LINE - self.unfinished_line.len();
            self.unfinished_line.extend_from_slice(&piece[..piece.len().min(room)]);
            if piece.ends_with(b"\n") {
                self.end_line(&mut visit);
            }
        }
    }

    /// Takes a last line that has no line ending, for when nothing more will be written.
    pub fn end_line(&mut self, visit: impl FnOnce(Range<u64>, Arc<str>)) {
        if let Some((range, name)) = parse_line(&self.unfinished_line) {
            visit(range, name.into());
        }
        self.unfinished_line.clear();
    }
}

/// Named ranges of addresses. Later ones override earlier ones.
#[derive(Default)]
pub struct PerfMap {
    /// Ranges that do not overlap, by their start.
    entries: BTreeMap<u64, NamedRange>,
}

impl PerfMap {
    /// The start and name of the function that holds `address`.
    pub fn function(&self, address: u64) -> Option<(u64, &str)> {
        let (&start, entry) = self.entries.range(..=address).next_back()?;
        (address < entry.end).then_some((start, &entry.name))
    }

    /// The functions that start within `range`.
    pub fn within(&self, range: Range<u64>) -> impl Iterator<Item = (Range<u64>, &Arc<str>)> {
        let entries = self.entries.range(range.start..range.end.max(range.start));
        entries.map(|(&start, entry)| (start..entry.end, &entry.name))
    }

    /// Names the range `new`, as a line of the file would.
    pub fn define(&mut self, new: Range<u64>, name: Arc<str>) {
        if new.is_empty() || self.entries.len() >= MOST_ENTRIES {
            return;
        }
        while let Some((&start, old)) = self.entries.range(..new.end).next_back()
            && old.end > new.start
        {
            let old = old.clone();
            self.entries.remove(&start);
            if old.end > new.end {
                self.entries.insert(new.end, old.clone());
            }
            if start < new.start {
                self.entries.insert(start, NamedRange { end: new.start, name: old.name });
            }
        }
        self.entries.insert(new.start, NamedRange { end: new.end, name });
    }
}

fn parse_line(line: &[u8]) -> Option<(Range<u64>, String)> {
    fn number(text: &[u8]) -> Option<(u64, &[u8])> {
        let (digits, rest) = text.split_at(text.iter().position(u8::is_ascii_whitespace)?);
        Some((parse_hex(digits)?, rest.trim_ascii_start()))
    }
    let (start, rest) = number(line.trim_ascii())?;
    let (size, name) = number(rest).filter(|&(size, _)| size > 0)?;
    Some((start..start.checked_add(size)?, readable(name)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(map: &PerfMap, address: u64) -> Option<&str> {
        map.function(address).map(|(_, name)| name)
    }

    fn parse<'a>(pieces: impl IntoIterator<Item = &'a [u8]>) -> (PerfMap, PerfMapParser) {
        let (mut map, mut parser) = (PerfMap::default(), PerfMapParser::default());
        pieces
            .into_iter()
            .for_each(|piece| parser.feed(piece, |range, name| map.define(range, name)));
        (map, parser)
    }

    #[test]
    fn reads_every_spelling_however_the_text_is_cut() {
        let text =
            b"1000 10 JS:*f a.js:1\n0x2000 0X1F crlf\r\n\nnoise\n 3000\t8  caf\xe9\n4000 0 empty\n";
        for size in 1..text.len() {
            let (map, _) = parse(text.chunks(size));
            assert_eq!(name(&map, 0x100f), Some("JS:*f a.js:1"));
            assert_eq!(name(&map, 0x1010), None);
            assert_eq!(name(&map, 0x201e), Some("crlf"));
            assert_eq!(name(&map, 0x3000), Some(r"caf\xe9"));
            assert_eq!(name(&map, 0x4000), None);
        }
    }

    #[test]
    fn a_half_written_line_waits_for_its_end() {
        let (mut map, mut parser) = parse([&b"1000 10 hal"[..], b"f"]);
        assert_eq!(name(&map, 0x1000), None);
        parser.end_line(|range, name| map.define(range, name));
        assert_eq!(name(&map, 0x1000), Some("half"));
    }

    #[test]
    fn later_lines_override_earlier_ones() {
        let (map, _) = parse([&b"100 100 a\n100 100 a\n200 10 b\n140 10 c\n1f0 18 d\n"[..]]);
        let names = [0x13f, 0x140, 0x150, 0x1f0, 0x207, 0x208].map(|at| name(&map, at).unwrap());
        assert_eq!(names, ["a", "c", "a", "d", "d", "b"]);
    }

    #[test]
    fn an_endless_line_takes_bounded_memory() {
        let rest = b"\nffffffffffffffff 10 wraps\n8 1 next\n";
        let (map, _) = parse([&b"1 1 "[..], &[b'x'; 100_000], rest]);
        assert_eq!(name(&map, 1).map(str::len), Some(LONGEST_LINE - 4));
        assert_eq!(name(&map, 8), Some("next"));
    }
}
