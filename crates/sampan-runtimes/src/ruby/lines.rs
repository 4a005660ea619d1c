//! Turns a frame's `pc` into a line, within the recipe, as `rb_iseq_line_no()` does.
//!
//! A function's key then need not stand for its table of lines, which nothing short tells from another's.

use sampan_capture::{Block, Expr, Recipe, Var};

use super::layout::{Layout, iseq};
use super::objects::{field, word};

/// `sizeof(struct iseq_insn_info_entry)`, which begins with the line.
const ENTRY_SIZE: u64 = 12;
/// `struct succ_index_table` has the ranks of this many positions ready, nine in each word.
const IMMEDIATE_POSITIONS: u64 = 54;
/// `sizeof(struct succ_dict_block)`: a rank, seven ranks within the block, and a bit for each of 512 positions.
const BLOCK_SIZE: u64 = 80;

/// Looks up lines.
#[derive(Clone, Copy)]
pub struct LineFinder {
    /// The line that was last found, or 0.
    pub line: Var,
    scratch: [Var; 4],
    insns_info: u64,
}

impl LineFinder {
    /// One for `recipe`.
    pub fn new(recipe: &mut Recipe, layout: &Layout) -> Self {
        let [line, scratch @ ..] = recipe.vars::<5>();
        Self { line, scratch, insns_info: layout.insns_info }
    }

    /// Whether `pc` lies in the code of the fetched body.
    pub fn is_within(pc: Var) -> Expr {
        (pc - field(iseq::ENCODED)).below(Expr::field(iseq::SIZE, 4) * 8 + 1)
    }

    /// Finds the line of `pc`, which lies within the fetched body.
    pub fn find(self, block: &mut Block, pc: Var) {
        let Self { line, scratch: [position, at, rank, bits], insns_info } = self;
        let (entries, table) = (field(insns_info), field(insns_info + 24));
        let count = Expr::field(insns_info + 16, 4);
        // `pc` is already past the instruction that runs.
        block.set(position, (pc - field(iseq::ENCODED)) >> 3);
        block.set(position, position - position.differs(0));

        let immediate = |block: &mut Block| {
            // It is divided by 9.
            block.set(at, (position * 57) >> 9);
            block.set(rank, (word(table.clone() + at * 8) >> ((position - at * 9) * 7)) & 0x7f);
        };
        let counted = |block: &mut Block| {
            block.set(position, position - IMMEDIATE_POSITIONS);
            block.set(
                at,
                (position >> 9) * BLOCK_SIZE + table.clone() + IMMEDIATE_POSITIONS / 9 * 8,
            );
            block.set(rank, (position >> 6) & 7);
            block.set(bits, word(at + 16 + rank * 8) << (position ^ 63));
            block.set(bits, bits - ((bits >> 1) & 0x5555_5555_5555_5555));
            block.set(bits, (bits & 0x3333_3333_3333_3333) + ((bits >> 2) & 0x3333_3333_3333_3333));
            let ones =
                (((bits + (bits >> 4)) & 0x0f0f_0f0f_0f0f_0f0f) * 0x0101_0101_0101_0101) >> 56;
            let earlier_words = ((word(at + 8) >> (rank * 9 - 9)) & 0x1ff) * rank.differs(0);
            block.set(rank, ones + earlier_words + Expr::load(at, 4));
        };
        block.either(
            count.clone().below(2),
            |block| block.set(rank, 1),
            |block| block.either(position.below(IMMEDIATE_POSITIONS), immediate, counted),
        );
        block.when((rank - 1).below(count), |block| {
            block.set(line, Expr::load(entries + (rank - 1) * ENTRY_SIZE, 4));
            // `eval` takes any first line, even a negative one.
            block.set(line, line * line.below(1 << 31));
        });
    }
}
