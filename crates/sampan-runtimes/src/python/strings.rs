//! Python's strings: where their characters lie, and how they decode.

use sampan_capture::Expr;

use super::integer_at;
use super::layout::Layout;

/// The bytes of a string's head: `length`, `hash` and `state` of `PyASCIIObject`.
pub const HEAD_LEN: u64 = 20;
/// Where `state` lies in the head.
pub const STATE: u64 = 16;

/// How a build lays strings out.
#[derive(Clone, Copy)]
pub struct Strings {
    /// The first bit of `state.kind`, which `compact` and `ascii` follow.
    kind_bit: u64,
    /// `sizeof(PyASCIIObject)`.
    ascii_size: u64,
    /// `sizeof(PyCompactUnicodeObject)`. A string that is not compact has the address of its characters there.
    pub compact_size: u64,
}

/// What the head of a string says.
pub struct Shape {
    /// The bytes of one character.
    width: usize,
    /// The bytes of all.
    pub len: u64,
    pub is_compact: bool,
    /// Where a compact string has them.
    pub data: u64,
}

impl Strings {
    pub fn of(layout: &Layout) -> Self {
        let (ascii, compact) = if layout.minor < 12 { (32, 56) } else { (24, 40) };
        Self {
            kind_bit: if layout.is_free_threaded && layout.minor >= 14 { 8 } else { 2 },
            ascii_size: layout.header + ascii,
            compact_size: layout.header + compact,
        }
    }

    pub fn shape(self, head: &[u8]) -> Option<Shape> {
        let state = integer_at(head, STATE, 4)? >> self.kind_bit;
        let width = Some(state & 7).filter(|width| matches!(width, 1 | 2 | 4))?;
        Some(Shape {
            width: width as usize,
            len: integer_at(head, 0, 8)?.checked_mul(width)?,
            is_compact: state & 8 != 0,
            data: if state & 16 != 0 { self.ascii_size } else { self.compact_size },
        })
    }

    /// [`Shape::len`] in a recipe, of a string whose head lies at `head` in what was fetched.
    pub fn len(self, head: u64) -> Expr {
        Expr::field(head, 8) * (self.state(head) & 7)
    }

    /// The same for [`Shape::is_compact`].
    pub fn is_compact(self, head: u64) -> Expr {
        (self.state(head) >> 3) & 1
    }

    /// The same for [`Shape::data`].
    pub fn data(self, head: u64) -> Expr {
        let is_ascii = (self.state(head) >> 4) & self.is_compact(head);
        Expr::from(self.compact_size) - is_ascii * (self.compact_size - self.ascii_size)
    }

    fn state(self, head: u64) -> Expr {
        Expr::field(head + STATE, 4) >> self.kind_bit
    }

    /// The text of a string, unless some of its `data` is missing.
    pub fn decode(self, head: &[u8], data: &[u8]) -> Option<String> {
        let shape = self.shape(head).filter(|shape| shape.len == data.len() as u64)?;
        let mut text = Vec::with_capacity(data.len());
        for unit in data.chunks_exact(shape.width) {
            match integer_at(unit, 0, shape.width)? as u32 {
                // `surrogateescape` keeps the bytes of a path that it cannot decode like this.
                escaped @ 0xdc80..=0xdcff => text.push(escaped as u8),
                point => {
                    let character = char::from_u32(point).unwrap_or(char::REPLACEMENT_CHARACTER);
                    text.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
                }
            }
        }
        Some(String::from_utf8_lossy(&text).into_owned())
    }
}
