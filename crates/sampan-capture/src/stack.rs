//! The recipe for the parts of a native stack that the kernel's copy lacks.
//!
//! It copies up to the top of the thread's own stack unasked. Only the unwinder can tell where the callers of a signal
//! handler or of a coroutine lie, and which large frame is not worth copying, so it leaves [`Hints`] for later samples.

use std::ops::Range;

use crate::input::{SP, STACK_START, THREAD_POINTER, TID};
use crate::table::STACK_HINTS;
use crate::{Expr, Item, Recipe, Table};

/// A top that is further above the stack pointer is taken for that of another stack.
const DEEPEST: u64 = 8 << 20;
/// How much is copied of a stack whose top is not known. With any more, each sample of such a stack would have a copy.
const UNKNOWN_DEPTH: u64 = sampan_data::Attr::MAX_STACK_COPY as u64;
/// No page is smaller.
const PAGE: u64 = 4096;
/// How much is copied below the top of a stack that has a gap.
const OUTERMOST: u64 = 32 << 10;
/// How many ranges the hints of a thread may have.
pub const MOST_RANGES: usize = 5;
/// The words of the hints before their ranges.
const FIRST_RANGE: u64 = 5;

/// What the unwinder has learned of a thread's stack.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Hints {
    /// The inside of a large frame, which is left out.
    pub hole: Range<u64>,
    /// The address and the value of that frame's return address. The hole holds only while it is there.
    pub guard: (u64, u64),
    /// More memory to copy. Those past [`MOST_RANGES`] are ignored.
    pub ranges: Vec<Range<u64>>,
}

impl Hints {
    /// Has later captures of a thread follow them.
    pub fn store(&self, tid: u32, table: &Table) {
        let head = [tid.into(), self.hole.start, self.hole.end, self.guard.0, self.guard.1];
        let ranges = self.ranges.iter().flat_map(|range| [range.start, range.end]);
        let ranges = ranges.chain(std::iter::repeat(0)).take(2 * MOST_RANGES);
        let indexes = STACK_HINTS.slot(tid.into())..;
        indexes
            .zip(head.into_iter().chain(ranges))
            .for_each(|(index, word)| table.set(index, word));
    }
}

/// How much of a stack a recipe copies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    /// The bytes from the stack pointer up that the sample holds already.
    pub sampled: u64,
    /// The most bytes of one copy, a power of two. In BPF a copy fails as a whole, so there it is one page.
    pub piece: u64,
    /// The most copies.
    pub pieces: u32,
}

impl Recipe {
    /// Adds the copying of the native stack, as items with the tag [`Item::STACK`].
    pub fn copy_stack(&mut self, Extent { sampled, piece, pieces }: Extent) {
        let [at, end, len, copied, slot, range, hole, hole_len, probed] = self.vars();
        self.once(|block| {
            block.leave_if(SP.equals(0));
            block.set(at, SP + sampled);
            block.set(end, SP + UNKNOWN_DEPTH);
            // glibc and musl put a thread's control block at the top of its stack, except for the first thread's.
            for top in [THREAD_POINTER, STACK_START] {
                block.when((top - SP).below(DEEPEST), |block| {
                    block.set(end, (top + 15) & !7);
                    block.set(probed, SP);
                });
            }
            block.leave_if(Expr::table(STACK_HINTS.slot_of(TID)).differs(TID));
            block.set(slot, STACK_HINTS.slot_of(TID));
            block.set(hole, Expr::table(slot + 1));
            let is_there = Expr::load(Expr::table(slot + 3), 8).equals(Expr::table(slot + 4));
            block.when(is_there & SP.below(hole), |block| {
                block.set(hole_len, Expr::table(slot + 2) - hole);
            });
        });
        // The kernel's copy ends at the first page that is not present: in a buffer that was never written, or at the
        // stack pointer itself during the fault that grows the stack.
        if sampled > 0 {
            self.repeat((sampled / PAGE + 2) as u32, |block| {
                block.leave_if(probed.equals(0) | (probed.below(at) & probed.below(end)).equals(0));
                block.when(Expr::readable(probed).equals(0), |block| {
                    block.set(at, (probed | (PAGE - 1)) + 1)
                });
                block.set(probed, (probed | (PAGE - 1)) + 1);
            });
        }
        self.repeat(pieces, |block| {
            block.when((at - hole).below(hole_len), |block| block.set(at, hole + hole_len));
            block.either(
                at.below(end),
                |block| {
                    block.set(len, Expr::from(piece) - (at & (piece - 1)));
                    block.when((end - at).below(len), |block| block.set(len, end - at));
                    block.copy_counting(Item::STACK, at.into(), len.into(), copied);
                    block.either(
                        copied.below(len),
                        |block| block.set(at, ((at + copied) | (PAGE - 1)) + 1),
                        |block| block.set(at, at + len),
                    );
                    // A page that cannot be read is a guard page, or lies untouched in a large frame whose callers are
                    // near the top. Trying each further page would take a page fault for each.
                    let is_far =
                        (at + OUTERMOST).below(end) & (SP + sampled).below(at) & range.equals(0);
                    block.when(copied.below(len) & is_far, |block| block.set(at, end - OUTERMOST));
                },
                |block| {
                    block.leave_if(slot.equals(0) | range.equals(MOST_RANGES as u64));
                    block.set(at, Expr::table(slot + range * 2 + FIRST_RANGE));
                    block.set(end, Expr::table(slot + range * 2 + (FIRST_RANGE + 1)));
                    block.leave_if(end.equals(0));
                    // Below the stack pointer there are only frames that have returned.
                    block.when((SP - at).below(end - at), |block| block.set(at, SP));
                    block.set(range, range + 1);
                },
            );
        });
    }
}
