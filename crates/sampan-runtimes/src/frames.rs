//! The items that a runtime's recipe puts out for a thread, innermost first, and the statements that it does so with.

use sampan_capture::input::{SALT, THREAD_POINTER};
use sampan_capture::table::KNOWN_FUNCTIONS;
use sampan_capture::{Block, Expr, Inputs, Item, Recipe, Var};

/// A piece of the function of the next frame, such as its name. The second number is the part's index.
pub const PART: u32 = Item::FIRST_FREE_TAG;
/// A frame: its function's key, or 0 if the frame makes no sense, and the position in that function.
pub const FRAME: u32 = PART + 1;
/// The frames since the last such item are run by one call of the evaluator. The first number is an address in that
/// call's native frame, or 0 if the runtime keeps none.
pub const ENTRY: u32 = PART + 2;
/// The thread has no more frames. Without it, the outer ones are unknown.
pub const END: u32 = PART + 3;
/// The frames so far have turned out to be stale, since the thread was caught while it entered the evaluator.
pub const DROP_FRAMES: u32 = PART + 4;
/// The frames so far are true, but their anchors have turned out to be those of other calls.
pub const DROP_ANCHORS: u32 = PART + 5;

/// How many parts a function may have.
pub const MOST_PARTS: usize = 16;
/// How many rounds a loop over a thread's frames may take.
pub const MOST_FRAMES: u32 = 4096;

/// Whether `pthread` is the `pthread_self()` of the thread that is being captured.
pub fn is_own_thread(pthread: impl Into<Expr>) -> Expr {
    let range = Inputs::THREAD_POINTER_RANGE;
    (pthread.into() + range - THREAD_POINTER).below(2 * range) & THREAD_POINTER.differs(0)
}

/// Puts out frames, and the parts of each function that the reader does not know yet.
///
/// A runtime frees functions and reuses their addresses, so a function is known by a key: a digest of whatever tells it
/// from every other that its process ever has.
#[derive(Clone, Copy)]
pub struct FrameWriter {
    key: Var,
    /// The last two keys whose parts were copied, so that a recursion does not repeat them.
    copied: [Var; 2],
}

impl FrameWriter {
    /// One for `recipe`.
    pub fn new(recipe: &mut Recipe) -> Self {
        let [key, copied @ ..] = recipe.vars::<3>();
        Self { key, copied }
    }

    /// Begins the key of the next frame with the address of its function.
    pub fn begin_key(self, block: &mut Block, address: impl Into<Expr>) {
        block.set(self.key, SALT);
        self.add_to_key(block, address);
    }

    /// Mixes a number into it.
    pub fn add_to_key(self, block: &mut Block, value: impl Into<Expr>) {
        block.set(self.key, (self.key ^ value) * 0x9e37_79b9_7f4a_7c15);
        block.set(self.key, self.key ^ (self.key >> 32));
    }

    /// Puts out the frame. If its function is new, `parts` runs first, and calls [`copy_part`].
    pub fn emit(
        self,
        block: &mut Block,
        position: impl Into<Expr>,
        parts: impl FnOnce(&mut Block),
    ) {
        let Self { key, copied: [last, earlier] } = self;
        let is_known = Expr::table(KNOWN_FUNCTIONS.slot_of(key)).equals(key);
        block.when((is_known | last.equals(key) | earlier.equals(key)).equals(0), |block| {
            parts(block);
            block.set(earlier, last);
            block.set(last, key);
        });
        block.emit(FRAME, key, position);
    }
}

/// Copies the part of a function that has this `index`.
pub fn copy_part(block: &mut Block, index: usize, address: impl Into<Expr>, len: impl Into<Expr>) {
    assert!(index < MOST_PARTS);
    block.copy(PART, address, len, index as u64);
}
