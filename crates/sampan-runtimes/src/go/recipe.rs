//! The recipe that copies the stacks which a thread of Go's has left: its goroutine's, and its system stack.

use sampan_capture::input::{BIAS, R14, SP, THREAD_POINTER};
use sampan_capture::{Block, Expr, Inputs, Item, Recipe, Var};

use super::{G_M, G_SCHED_PC, G_SCHED_SP, G_STACK_HI, Layout, TlsOffset};

/// In BPF a copy fails as a whole, so each is of one page.
const PAGE: u64 = 4096;
const MOST_PAGES: u32 = 64;
/// How much is copied of a stack whose pointer only a signal frame or a register holds.
const UNKNOWN_DEPTH: u64 = 32 << 10;
/// glibc aligns a thread's control block to this, and has its address in `header.self`.
const TCB_ALIGNMENT: u64 = 64;
const TCB_SELF: u64 = 16;

fn word(address: impl Into<Expr>) -> Expr {
    Expr::load(address, 8)
}

/// `g.m.g0.m == g.m`.
fn is_g(g: Var) -> Expr {
    word(g + G_M).differs(0) & word(word(word(g + G_M)) + G_M).equals(word(g + G_M))
}

fn is_on_stack(address: Var, g: Var) -> Expr {
    (address - word(g)).below(word(g + G_STACK_HI) - word(g))
}

/// `has_callbacks` says whether C frames may lie on the system stack while a goroutine runs.
pub(super) fn build(layout: &Layout, has_callbacks: bool) -> Recipe {
    let mut recipe = Recipe::default();
    let [g, g0, goroutine, tcb, sp, top, at, end, len] = recipe.vars();
    let tls = |pointer: Var| match layout.tls {
        TlsOffset::Fixed(offset) => word(pointer + offset),
        TlsOffset::At(slot) => word(pointer + word(BIAS + slot)),
    };
    let copy = |block: &mut Block| {
        block.leave_if(at.below(end).equals(0));
        block.set(len, Expr::from(PAGE) - (at & (PAGE - 1)));
        block.when((end - at).below(len), |block| block.set(len, end - at));
        block.copy(Item::STACK, at, len, 0);
        block.set(at, at + len);
    };

    // Without BPF, a pthread's pointer is only roughly known, and that of Go's own threads not at all.
    recipe.once(|block| {
        block.set(g, tls(THREAD_POINTER));
        block.leave_if(is_g(g));
        block.set(tcb, THREAD_POINTER & !(TCB_ALIGNMENT - 1));
        block.set(g, 0);
        block.leave_if(THREAD_POINTER.differs(0));
        block.set(g0, word(word(R14 + G_M)));
        block.when(is_on_stack(SP, R14) | is_on_stack(SP, g0), |block| block.set(g, R14));
    });
    recipe.repeat((Inputs::THREAD_POINTER_RANGE / TCB_ALIGNMENT) as u32, |block| {
        block.leave_if(tcb.equals(0));
        block.when(word(tcb + TCB_SELF).equals(tcb), |block| {
            block.set(g, tls(tcb));
            block.leave();
        });
        block.set(tcb, tcb - TCB_ALIGNMENT);
    });

    recipe.once(|block| {
        block.when(is_g(g).equals(0), |block| {
            block.set(g, 0);
            block.leave();
        });
        block.set(g0, word(word(g + G_M)));
        for own in [g, g0] {
            block.when(is_on_stack(SP, own), |block| {
                block.emit(Item::STACK_END, word(own + G_STACK_HI), 0)
            });
        }
        block.set(goroutine, word(word(g + G_M) + layout.m_curg));
        block.leave_if(goroutine.equals(0) | is_on_stack(SP, goroutine));
        block.set(sp, word(goroutine + G_SCHED_SP));
        block.set(top, word(goroutine + G_STACK_HI));
        block.set(end, top);
        block.set(at, word(goroutine));
        block.when((at + UNKNOWN_DEPTH).below(end), |block| block.set(at, end - UNKNOWN_DEPTH));
        block.when(g.equals(g0) & is_on_stack(sp, goroutine), |block| block.set(at, sp));
    });
    recipe.repeat(MOST_PAGES, copy);

    recipe.once(|block| {
        block.set(end, 0);
        block.leave_if(g.equals(0));
        // The collector may have moved the stack meanwhile, from another thread.
        let has_stayed =
            word(goroutine + G_SCHED_SP).equals(sp) & word(goroutine + G_STACK_HI).equals(top);
        block.when(top.differs(0) & has_stayed, |block| {
            block.emit(Item::GOROUTINE, sp, word(goroutine + G_SCHED_PC));
        });
        let is_in_handler = g.differs(goroutine) & g.differs(g0);
        block.leave_if(
            is_on_stack(SP, g0) | (is_in_handler.clone() | u64::from(has_callbacks)).equals(0),
        );
        block.set(at, word(g0 + G_SCHED_SP) - is_in_handler * UNKNOWN_DEPTH);
        block.when(at.below(word(g0)), |block| block.set(at, word(g0)));
        block.set(end, word(g0 + G_STACK_HI));
    });
    recipe.repeat(MOST_PAGES, copy);
    recipe
}
