//! Strings whose bytes lie in the binary, such as `<main>` and `initialize`. We read those from the file.
//!
//! BPF cannot read a page that is not resident, and a forked worker may never touch these.

use std::ops::Range;

use sampan_capture::input::BIAS;
use sampan_capture::{Expr, Var};
use sampan_stack::elf::{Elf, Svma};

use super::objects::{LONGEST_STRING, word};
use crate::Program;

/// The constant data of a binary.
pub struct Literals {
    elf: Elf,
    rodata: Range<u64>,
    /// `OnigDefaultSyntax`, which points to `OnigSyntaxRuby`. A copy of it tells the reader of a capture the bias.
    pointer: u64,
    pointee: u64,
}

impl Literals {
    /// Those of a binary that holds Ruby.
    pub fn of(program: &Program) -> Option<Self> {
        let section = program.elf().section_by_name(".rodata");
        let rodata = section.map_or(0..0, |it| it.address.0..it.address.0.saturating_add(it.size));
        Some(Self {
            elf: Elf::parse(program.elf().source().clone()).ok()?,
            rodata,
            pointer: program.exported("OnigDefaultSyntax")?.start,
            pointee: program.exported("OnigSyntaxRuby")?.start,
        })
    }

    /// Whether the bytes at `start` are among them.
    pub fn contains(&self, start: Var) -> Expr {
        (start - BIAS - self.rodata.start).below(self.rodata.end - self.rodata.start)
    }

    /// The address of the word that shows the bias.
    pub fn bias_witness(&self) -> Expr {
        BIAS + self.pointer
    }

    /// Whether that word is as the loader left it.
    pub fn has_witness(&self) -> Expr {
        word(self.bias_witness()).equals(BIAS + self.pointee)
    }

    /// The bytes of a string, given copies of its `len` and `ptr`, and of the word at [`Self::bias_witness`].
    pub fn read(&self, string: &[u8], witness: &[u8]) -> Option<Vec<u8>> {
        let &[len, start] = string.as_chunks().0 else { return None };
        let bias = u64::from_le_bytes(witness.try_into().ok()?).wrapping_sub(self.pointee);
        let (len, start) = (u64::from_le_bytes(len), u64::from_le_bytes(start).wrapping_sub(bias));
        (len < LONGEST_STRING && self.rodata.contains(&start)).then_some(())?;
        Some(self.elf.bytes_at(Svma(start), len)?.to_vec())
    }
}
