//! Keeps names from a profile plain text in terminals, XML and JSON.

use std::borrow::Cow;
use std::fmt::Write as _;
use std::io::{self, Write};

/// Whether a character could steer a terminal, break or reorder a line, or be refused by an XML parser.
fn is_unsafe(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
}

/// A name as it can be shown on a terminal: control characters are spelled out, as in `\n` and `\x1b`.
pub fn printable(name: &str) -> Cow<'_, str> {
    if name.bytes().all(|byte| matches!(byte, b' '..=b'~')) || !name.contains(is_unsafe) {
        return name.into();
    }
    let mut text = String::new();
    for c in name.chars() {
        let _ = match c {
            '\n' | '\r' | '\t' => write!(text, "{}", c.escape_default()),
            _ if !is_unsafe(c) => text.write_char(c),
            _ if c.is_ascii() => write!(text, "\\x{:02x}", u32::from(c)),
            _ => write!(text, "{}", c.escape_unicode()),
        };
    }
    text.into()
}

/// A name as the content of an XML element or attribute.
pub(crate) fn xml(name: &str) -> Cow<'_, str> {
    let name = printable(name);
    if !name.contains(['&', '<', '>', '"']) {
        return name;
    }
    name.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
        .into()
}

/// Passes JSON on, escaping what JSON allows in strings but terminals, HTML and XML do not.
///
/// Those characters occur only inside strings, and serialisers write whole characters, so no parsing is needed.
pub(crate) struct SafeJson<W>(pub(crate) W);

impl<W: Write> Write for SafeJson<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut rest = bytes;
        if bytes.iter().any(|byte| matches!(byte, b'<' | b'>' | b'&' | 0x7f..)) {
            let text = str::from_utf8(bytes).map_err(io::Error::other)?;
            let mut done = 0;
            for (at, c) in text.char_indices() {
                if matches!(c, '<' | '>' | '&') || c > ' ' && is_unsafe(c) {
                    write!(self.0, "{}\\u{:04x}", &text[done..at], u32::from(c))?;
                    done = at + c.len_utf8();
                }
            }
            rest = &bytes[done..];
        }
        self.0.write_all(rest)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// Writes a value as JSON on one line.
pub fn write_json(out: &mut impl Write, value: &serde_json::Value) -> io::Result<()> {
    Ok(serde_json::to_writer(SafeJson(out), value)?)
}

/// Writes the items of a JSON array, a line each, without building it in memory.
pub(crate) fn write_json_array<W: Write, T>(
    out: &mut W,
    items: impl IntoIterator<Item = T>,
    mut write_item: impl FnMut(&mut W, T) -> io::Result<()>,
) -> io::Result<()> {
    out.write_all(b"[")?;
    for (index, item) in items.into_iter().enumerate() {
        out.write_all(if index == 0 { b"\n" } else { b",\n" })?;
        write_item(out, item)?;
    }
    out.write_all(b"]")
}
