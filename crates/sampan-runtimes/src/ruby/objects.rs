//! Reads Ruby's objects: their types, and the bytes of a string.

use sampan_capture::{Block, Expr, Memory, Recipe, Var};

use super::layout::{Layout, env};

/// `RBasic::klass`
pub const CLASS_OF: u64 = 8;

/// `enum ruby_value_type`
pub const T_CLASS: u64 = 0x02;
pub const T_MODULE: u64 = 0x03;
const T_STRING: u64 = 0x05;
const T_ARRAY: u64 = 0x07;
pub const T_IMEMO: u64 = 0x1a;
const T_MOVED: u64 = 0x1e;
const T_MASK: u64 = 0x1f;

/// `enum imemo_type`
pub const IMEMO_SVAR: u64 = 2;
pub const IMEMO_MENT: u64 = 6;
pub const IMEMO_ISEQ: u64 = 7;

const RSTRING_NOEMBED: u64 = 1 << 13;
const RARRAY_EMBED_FLAG: u64 = 1 << 13;
/// No name or path is longer: `PATH_MAX`.
pub const LONGEST_STRING: u64 = 4096;

/// The word at `offset` in what was last fetched.
pub fn field(offset: u64) -> Expr {
    Expr::field(offset, 8)
}

/// The word at `address`.
pub fn word(address: impl Into<Expr>) -> Expr {
    Expr::load(address, 8)
}

/// Whether a `VALUE` is on the heap, and so is not `nil`, `false`, a Fixnum or the like.
pub fn is_object(value: Var) -> Expr {
    (value & 7).equals(0) & value.differs(0) & value.differs(8)
}

/// Whether an object with these `flags` has the type `kind`.
pub fn has_type(flags: impl Into<Expr>, kind: u64) -> Expr {
    (flags.into() & T_MASK).equals(kind)
}

/// Whether the fetched object is an internal one of this `kind`.
pub fn is_imemo(kind: u64) -> Expr {
    (field(0) & (0xf << 12 | T_MASK)).equals(kind << 12 | T_IMEMO)
}

/// Whether compaction has moved an object, or has protected its page, and has yet to update the pointers to it.
pub fn is_gone(value: Var) -> Expr {
    is_object(value) & (Expr::from(1 | 1 << T_MOVED) >> (word(value) & T_MASK))
}

/// The bytes of the string that was last located.
#[derive(Clone, Copy)]
pub struct Text {
    /// It is 0 if the object was no string.
    pub start: Var,
    pub len: Var,
    is_3_1: bool,
}

impl Text {
    /// One for `recipe`.
    pub fn new(recipe: &mut Recipe, layout: &Layout) -> Self {
        let [start, len] = recipe.vars();
        Self { start, len, is_3_1: layout.is_3_1() }
    }

    /// Turns to the string in `string`.
    pub fn locate(self, block: &mut Block, string: Var) {
        let Self { start, len, is_3_1 } = self;
        block.fetch(string, 32);
        block.set(len, field(16));
        block.either(
            field(0) & RSTRING_NOEMBED,
            |block| block.set(start, field(24)),
            |block| {
                block.set(start, string + if is_3_1 { 16 } else { 24 });
                if is_3_1 {
                    block.set(len, (field(0) >> 14) & 31);
                }
            },
        );
        block.when((has_type(field(0), T_STRING) & len.below(LONGEST_STRING)).equals(0), |block| {
            block.set(start, 0);
            block.set(len, 0);
        });
    }
}

/// Replaces a `pathobj` with its string. It may be the pair of the path as given and the real path, which may be `nil`.
pub fn resolve_path(block: &mut Block, path: Var) {
    block.fetch(path, 40);
    block.when(has_type(field(0), T_ARRAY), |block| {
        block.when((field(0) & RARRAY_EMBED_FLAG).equals(0), |block| {
            block.fetch(field(32) - 16, 32)
        });
        block.set(path, field(24));
        block.when(is_object(path).equals(0), |block| block.set(path, field(16)));
    });
}

/// The text of the object at `string`, if it is a string. It does outside a recipe what [`Text::locate`] does.
pub fn read_string(layout: &Layout, memory: &mut dyn Memory, string: u64) -> Option<String> {
    let flags = memory.pointer(string, 0).filter(|flags| flags & T_MASK == T_STRING)?;
    let (start, len) = match (flags & RSTRING_NOEMBED != 0, layout.is_3_1()) {
        (true, _) => (memory.pointer(string, 24)?, memory.pointer(string, 16)?),
        (false, true) => (string.wrapping_add(16), flags >> 14 & 31),
        (false, false) => (string.wrapping_add(24), memory.pointer(string, 16)?),
    };
    let bytes = (1..LONGEST_STRING).contains(&len).then(|| memory.bytes(start, len as usize))??;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// Whether `flags` are those of an environment of this kind.
pub fn has_magic(flags: Var, magic: u64) -> Expr {
    (flags & env::MAGIC_MASK).equals(magic)
}
