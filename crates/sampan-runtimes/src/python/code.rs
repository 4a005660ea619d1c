//! A code object as a function: its key, the parts that are copied of it, and what they say.

use sampan_capture::{Block, Expr, Recipe, Var, WINDOW};

use super::layout::Layout;
use super::strings::{HEAD_LEN, STATE, Strings};
use super::{integer_at, lines};
use crate::frames::{FrameWriter, copy_part};
use crate::{Function, FunctionName};

/// The part that holds `co_firstlineno`.
pub const FIRST_LINE: usize = 0;
/// The head of the name. The next part has its characters.
pub const NAME: usize = 1;
/// The same for the file.
pub const FILE: usize = 3;
/// The line table, from its `ob_size` on.
pub const LINE_TABLE: usize = 5;
/// `ob_size` and `ob_shash`.
pub const LINE_TABLE_HEAD: u64 = 16;

/// A digest takes this many words at a time, so that a short object costs less.
const GROUP: usize = 8;
const SMALLEST_PAGE: u64 = 4096;

/// The function that has these parts.
pub fn function(layout: &Layout, parts: &[&[u8]]) -> Option<Function> {
    let text = |part: usize| Strings::of(layout).decode(parts.get(part)?, parts.get(part + 1)?);
    let first_line = integer_at(parts.get(FIRST_LINE)?, 0, 4)? as u32;
    let (head, table) = parts.get(LINE_TABLE)?.split_at_checked(LINE_TABLE_HEAD as usize)?;
    let is_whole = integer_at(head, 0, 8)? == table.len() as u64;
    Some(Function {
        name: FunctionName { qualified: text(NAME)?, file: text(FILE)?, first_line },
        lines: lines::decode(layout.minor, table, is_whole, first_line),
    })
}

/// Writes the statements that make the key of a code object, and put out its frames.
pub struct CodeWriter<'a> {
    layout: &'a Layout,
    frames: FrameWriter,
    name: Var,
    file: Var,
    line_table: Var,
    version: Var,
    /// The string that `file_digest` is of. The next frame is often in the same file.
    digested_file: Var,
    file_digest: Var,
    digest: Var,
    /// A bit for each word of the window that belongs to the object that is being digested.
    mask: Var,
    shift: Var,
}

impl<'a> CodeWriter<'a> {
    pub fn new(layout: &'a Layout, recipe: &mut Recipe) -> Self {
        let [name, file, line_table, version, digested_file, file_digest] = recipe.vars();
        let ([digest, mask, shift], frames) = (recipe.vars(), FrameWriter::new(recipe));
        Self {
            layout,
            frames,
            name,
            file,
            line_table,
            version,
            digested_file,
            file_digest,
            digest,
            mask,
            shift,
        }
    }

    /// Makes the key of the code object at `address`, which has just been fetched.
    ///
    /// `co_version` counts the code objects of an `interpreter`, until it overflows and stays 0. It starts again if a
    /// program finalizes Python and initializes it anew, so names go into the key in any case.
    pub fn make_key(&self, block: &mut Block, address: Var, interpreter: Var) {
        let (code, header) = (&self.layout.code, self.layout.header);
        block.set(self.name, Expr::field(code.name, 8));
        block.set(self.file, Expr::field(code.filename, 8));
        block.set(self.line_table, Expr::field(code.line_table, 8));
        if code.version != 0 {
            block.set(self.version, Expr::field(code.version, 4));
        }
        self.frames.begin_key(block, address ^ (interpreter << 48));
        self.frames.add_to_key(block, Expr::field(code.first_line, 4) | (self.version << 32));

        let strings = Strings::of(self.layout);
        // Of a string that is not compact, this leaves the address of its characters.
        let is_compact = || strings.is_compact(header);
        let string_size =
            strings.data(header) + strings.len(header) * is_compact() + (is_compact() ^ 1);
        block.when(self.file.differs(self.digested_file), |block| {
            block.set(self.digested_file, self.file);
            block.set(self.digest, 0);
            self.add_to_digest(block, self.file, &string_size, header + STATE + 8);
            block.set(self.file_digest, self.digest);
        });
        block.set(self.digest, self.file_digest);
        self.add_to_digest(block, self.name, &string_size, header + STATE + 8);
        block.when(self.version.equals(0), |block| {
            let size = Expr::field(header, 8) + self.layout.bytes_data();
            self.add_to_digest(block, self.line_table, &size, header + 8);
        });
        self.frames.add_to_key(block, self.digest ^ self.line_table);
    }

    /// Digests the first [`WINDOW`] bytes of `object`, but for its header, whose reference count changes. That takes in
    /// its length, and its hash if it has one yet. Its first `head_len` bytes tell its `size`.
    fn add_to_digest(&self, block: &mut Block, object: Var, size: &Expr, head_len: u64) {
        let Self { digest, mask, shift, layout, .. } = *self;
        let own_words = || {
            let words = (size.clone() + 7) >> 3;
            // Shifts are taken modulo 64, so a long object has all bits set in another way.
            let all_if_long = Expr::from(0) - ((Expr::from(WINDOW) - size.clone()) >> 63);
            (((Expr::from(1) << words) - 1) | all_if_long) & (u64::MAX << (layout.header / 8))
        };
        block.fetch(object, WINDOW);
        block.either(
            Expr::field(layout.ob_type(), 8),
            |block| block.set(mask, own_words()),
            |block| {
                // The next page cannot be read, so the object ends in this one.
                block.fetch(object, head_len);
                block.set(shift, (object + WINDOW) & (SMALLEST_PAGE - 1));
                block.set(mask, own_words() << (shift >> 3));
                block.fetch(object - shift, WINDOW);
            },
        );
        let words: Vec<_> = (layout.header / 8..WINDOW / 8).collect();
        let term = |&word: &u64| {
            // A product carries differences only upwards, so the high half is added to the low one.
            let value = Expr::field(word * 8, 8) + Expr::field(word * 8 + 4, 4);
            value * multiplier(word) * ((mask >> word) & 1)
        };
        let sum = |first, group: &[u64]| group.iter().map(term).fold(first, |sum, it| sum + it);
        let (first, later) = words.split_at(GROUP);
        block.set(digest, sum(digest * multiplier(0), first));
        for group in later.chunks(GROUP) {
            block.when(mask >> group[0], |block| block.set(digest, sum(digest.into(), group)));
        }
    }

    /// Puts out a frame of the code object at `address`, whose key was the last to be made.
    pub fn emit(&self, block: &mut Block, address: Var, position: Var) {
        let (header, strings) = (self.layout.header, Strings::of(self.layout));
        self.frames.emit(block, position, |block| {
            copy_part(block, FIRST_LINE, address + self.layout.code.first_line, 4);
            for (part, string) in [(NAME, self.name), (FILE, self.file)] {
                copy_part(block, part, string + header, HEAD_LEN);
                block.fetch(string + header, HEAD_LEN);
                block.set(self.shift, string + strings.data(0));
                block.when(strings.is_compact(0) ^ 1, |block| {
                    block.set(self.shift, Expr::load(self.shift, 8));
                });
                copy_part(block, part + 1, self.shift, strings.len(0));
            }
            let size = self.line_table + header;
            copy_part(block, LINE_TABLE, size.clone(), Expr::load(size, 8) + LINE_TABLE_HEAD);
        });
    }
}

/// An odd number that has no simple relation to that of another word.
fn multiplier(word: u64) -> u64 {
    let mixed = (word + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) | 1
}
