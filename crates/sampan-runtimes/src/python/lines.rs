//! The three formats of a code object's line table.
//!
//! A position is the index of a code unit plus one. 0 is that of a frame that has not begun.

use crate::Lines;

/// Decodes `table`. If it is not `whole`, the positions past it have no line.
pub fn decode(minor: u8, table: &[u8], is_whole: bool, first_line: u32) -> Lines {
    let mut lines = Builder { starts: vec![(0, first_line)], position: 1, line: first_line };
    match minor {
        9 => lines.lnotab(table),
        10 => lines.linetable(table),
        _ => _ = lines.locations(table),
    }
    // `co_lnotab` does not say where its last line ends.
    lines.span(0, minor == 9 && is_whole);
    Lines::Table(lines.starts)
}

struct Builder {
    starts: Vec<(u32, u32)>,
    position: u32,
    line: u32,
}

impl Builder {
    /// The next code units are on the current line, or on none.
    fn span(&mut self, units: u32, has_line: bool) {
        let line = if has_line && self.line.cast_signed() > 0 { self.line } else { 0 };
        if self.starts.last().is_none_or(|&(_, last)| last != line) {
            self.starts.push((self.position, line));
        }
        self.position = self.position.saturating_add(units);
    }

    fn move_by(&mut self, lines: i32) {
        self.line = self.line.wrapping_add_signed(lines);
    }

    /// 3.9: pairs of the bytes on this line, and the step to the next. A long line is split at an odd byte.
    fn lnotab(&mut self, table: &[u8]) {
        let mut odd = 0;
        for &[bytes, step] in table.as_chunks().0 {
            let bytes = u32::from(bytes) + odd;
            odd = bytes % 2;
            self.span(bytes / 2, true);
            self.move_by(step.cast_signed().into());
        }
    }

    /// 3.10: pairs of the bytes on a line, and the step to that line, or -128 for none.
    fn linetable(&mut self, table: &[u8]) {
        for &[bytes, step] in table.as_chunks().0 {
            let step = Some(step.cast_signed()).filter(|&step| step != i8::MIN);
            self.move_by(step.unwrap_or(0).into());
            self.span(u32::from(bytes) / 2, step.is_some());
        }
    }

    /// From 3.11: entries whose first byte alone has its top bit set, and holds a `_PyCodeLocationInfoKind` and a length.
    fn locations(&mut self, table: &[u8]) -> Option<()> {
        for (at, &first) in table.iter().enumerate().filter(|&(_, &byte)| byte >= 0x80) {
            let kind = first >> 3 & 15;
            match kind {
                10..=12 => self.move_by(i32::from(kind) - 10),
                13 | 14 => self.move_by(signed_varint(&table[at + 1..])?),
                _ => {}
            }
            self.span(u32::from(first & 7) + 1, kind != 15);
        }
        Some(())
    }
}

/// Six bits to a byte, lowest first, with the sign in the lowest bit.
fn signed_varint(bytes: &[u8]) -> Option<i32> {
    let last = bytes.iter().take(6).position(|byte| byte & 64 == 0)?;
    let value = bytes[..=last].iter().rfold(0u32, |value, &byte| value << 6 | u32::from(byte & 63));
    let size = (value >> 1).cast_signed();
    Some(if value & 1 == 1 { -size } else { size })
}
