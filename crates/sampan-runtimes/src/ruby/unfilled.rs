//! The YJIT of Ruby 3.1 moves `ec->cfp` before it fills the new frame in, which until then describes a call that has
//! returned. It has written the new call's operands, locals and flags to the value stack before, and those give it away.

use sampan_capture::{Expr, Recipe, Var};

use super::layout::{Layout, env, frame};
use super::objects::{field, has_magic, word};
use crate::frames::FRAME;

/// The most operands of the caller and locals of the callee that are looked through. A frame with more is unknown.
const MOST_WORDS: u32 = 512;

const MAGICS: [u64; 9] = [
    env::MAGIC_METHOD,
    env::MAGIC_BLOCK,
    env::MAGIC_CLASS,
    env::MAGIC_TOP,
    env::MAGIC_CFUNC,
    env::MAGIC_IFUNC,
    env::MAGIC_EVAL,
    env::MAGIC_RESCUE,
    env::MAGIC_DUMMY,
];

/// Puts out an unknown frame in place of the innermost one at `cfp`, if compiled code has yet to fill that in.
pub fn skip_frame(recipe: &mut Recipe, layout: &Layout, cfp: Var, is_pc_stale: Var) {
    // A frame's flags are pushed just below its `bp`, at `slot`.
    let [at, slot, value, is_unfilled] = recipe.vars();
    let caller = || cfp + layout.frame_size;
    recipe.once(|block| {
        let jit_return = word(caller() + (layout.frame_size - 8));
        block.leave_if(cfp.equals(0) | jit_return.equals(0));
        block.set(at, word(caller() + frame::BP));
        block.fetch(cfp, frame::BP + 8);
        block.set(slot, field(frame::BP) - 8);
        block.set(value, word(field(frame::EP)));
        let has_flags = MAGICS.iter().fold(Expr::from(0), |any, &it| any | has_magic(value, it));
        // An environment that has moved to the heap leaves its object, which is also `ep[1]`, in that slot.
        let has_moved = word(field(frame::EP) + 8).equals(word(slot)) & (word(slot) & 1).equals(0);
        let is_own = field(frame::EP).equals(slot) | has_moved;
        block.set(is_unfilled, (has_flags & is_own).equals(0));
    });
    // Only operands and locals lie between two live frames. Flags there are those of a later call.
    recipe.repeat(MOST_WORDS, |block| {
        block.leave_if(is_unfilled | at.below(slot).equals(0));
        block.set(value, word(at));
        block.leave_if(has_magic(value, env::MAGIC_METHOD) | has_magic(value, env::MAGIC_CFUNC));
        block.set(at, at + 8);
    });
    recipe.once(|block| {
        block.when(is_unfilled | at.differs(slot), |block| {
            block.emit(FRAME, 0, 0);
            block.set(cfp, caller());
            block.set(is_pc_stale, 1);
        });
    });
}
