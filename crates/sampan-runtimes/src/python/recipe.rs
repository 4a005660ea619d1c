//! The recipe: finds the thread's `PyThreadState`, and walks its frames.
//!
//! The thread may have been stopped at any instruction, and CPython keeps its lists consistent only for its own use:
//!
//! - 3.10 pushes and pops a frame and its `CFrame` one after the other. The two lists then differ in length.
//! - 3.11 and 3.12 link a new `_PyCFrame` before they set its `current_frame`, which until then is whatever was on the
//!   stack. So the innermost run counts only if it ends at the current frame of the `_PyCFrame` before.
//! - 3.11 and 3.12 may release a frame before they unlink it. It then lies above `datastack_top`.
//! - `throw()` links a delegating generator without calling the evaluator, and up to early 3.10 without its callers.

use sampan_capture::input::{INNER_TID, THREAD_POINTER, TID};
use sampan_capture::table::THREAD_STATES;
use sampan_capture::{Block, Expr, Recipe, Var};

use super::binary::Global;
use super::code::CodeWriter;
use super::layout::{Layout, ThreadState};
use crate::frames::{DROP_ANCHORS, DROP_FRAMES, END, ENTRY, FRAME, MOST_FRAMES, is_own_thread};

/// How many thread states and interpreters are searched.
const MOST_THREADS: u32 = 4096;
/// The `_PyCFrame` of a greenlet lies at most this far above that of its first call of the evaluator.
const FURTHEST_CFRAME: u64 = 1 << 20;
/// `CO_GENERATOR`, `CO_COROUTINE` and `CO_ASYNC_GENERATOR`.
const RESUMABLE: u64 = 0x2a0;
const FRAME_OWNED_BY_GENERATOR: u64 = 1;
/// From 3.12 this owner and the next mark the entry frame that each call of the evaluator has on the native stack.
const FIRST_ENTRY_OWNER: u64 = 3;
/// From 3.14 the low bits of a `_PyStackRef` are a tag.
pub const TAG_BITS: u64 = 3;

pub fn build(layout: &Layout, runtime: Global, code_type: Global) -> Recipe {
    let mut recipe = Recipe::default();
    let states = find_states(&mut recipe, layout, runtime, code_type);
    let walk = Walk::new(&mut recipe, layout, states);
    recipe.repeat(MOST_FRAMES, |block| walk.round(block));
    recipe
}

/// The thread's states that have frames.
#[derive(Clone, Copy)]
struct States {
    /// The innermost that is yet to be walked, or 0.
    inner: Var,
    /// That of the interpreter which has called into the one of `inner`, or 0.
    outer: Var,
    /// Whether the thread is known to have no others.
    are_all: Var,
    /// The address of `PyCode_Type`.
    code_type: Var,
}

fn pointer(address: Var, offset: u64) -> Expr {
    Expr::load(address + offset, 8)
}

/// Whether the thread state that was fetched from `state` is this thread's, and has frames.
fn is_running_here(layout: &Layout, state: Var) -> Expr {
    let thread = &layout.thread;
    let field = |offset| Expr::field(offset, 8);
    let mut is_own = is_own_thread(field(thread.thread_id));
    if thread.native_thread_id != 0 {
        is_own = is_own | (field(thread.native_thread_id).equals(INNER_TID) & INNER_TID.differs(0));
    }
    let has_frames = match layout.minor {
        11 | 12 => field(thread.cframe).differs(state + thread.root_cframe),
        15.. => {
            field(thread.frame).differs(field(thread.base_frame)) & field(thread.frame).differs(0)
        }
        _ => field(thread.frame).differs(0),
    };
    is_own & has_frames
}

fn find_states(recipe: &mut Recipe, layout: &Layout, runtime: Global, code_type: Global) -> States {
    let [inner, outer, are_all, type_address, interpreter, state, link] = recipe.vars();
    let (threads, next) = (layout.interpreter.threads, layout.interpreter.next);
    let remembered = || THREAD_STATES.slot_of(TID);
    recipe.once(|block| {
        block.set(type_address, code_type.address());
        block.set(interpreter, Expr::load(runtime.address() + layout.interpreters, 8));
        // With several interpreters, the thread may have entered another since last time.
        block.leave_if(pointer(interpreter, next));
        block.set(inner, Expr::table(remembered()));
        block.fetch(inner, layout.thread.len());
        // A state that has been freed may look as it did, but its list no longer leads to it.
        block.set(link, Expr::field(ThreadState::PREV, 8) + ThreadState::NEXT);
        block.when(link.equals(ThreadState::NEXT), |block| block.set(link, interpreter + threads));
        let is_listed = Expr::field(ThreadState::INTERP, 8).equals(interpreter)
            & pointer(link, 0).equals(inner)
            & interpreter.differs(0);
        block.set(are_all, is_listed & is_running_here(layout, inner));
        block.set(inner, inner * are_all);
    });
    let owner = link;
    recipe.repeat(MOST_THREADS, |block| {
        block.leave_if(are_all);
        block.when(state.equals(0), |block| {
            block.when(interpreter.equals(0), |block| {
                // Memory that cannot be read looks like an empty list too.
                let is_readable = pointer(type_address, layout.tp_basicsize()).differs(0);
                let inner_tid = INNER_TID * u64::from(layout.thread.native_thread_id != 0);
                block.set(are_all, is_readable & (THREAD_POINTER | inner_tid).differs(0));
                block.leave();
            });
            block.set(owner, interpreter);
            block.set(state, pointer(owner, threads));
            block.set(interpreter, pointer(owner, next));
        });
        block.when(state, |block| {
            block.fetch(state, layout.thread.len());
            // Another thread may free its state while we pass it.
            block.leave_if(Expr::field(ThreadState::INTERP, 8).differs(owner));
            // The newest interpreter comes first, and is taken for the innermost.
            block.when(is_running_here(layout, state), |block| {
                block.leave_if(outer);
                block.either(
                    inner,
                    |block| block.set(outer, state),
                    |block| block.set(inner, state),
                );
                block.set_table(remembered(), state);
            });
            block.set(state, Expr::field(ThreadState::NEXT, 8));
        });
    });
    States { inner, outer, are_all, code_type: type_address }
}

/// The loop over the frames, which takes one in each round.
struct Walk<'a> {
    layout: &'a Layout,
    states: States,
    writer: CodeWriter<'a>,
    /// The id of the interpreter.
    interpreter: Var,
    frame: Var,
    previous: Var,
    code: Var,
    instruction: Var,
    owner: Var,
    tlbc_index: Var,
    position: Var,
    /// Whether this frame is the outermost of its run.
    is_entry: Var,
    is_bad: Var,
    /// Whether the run has not come to its outermost frame yet.
    is_open: Var,
    /// Whether a frame of the run has been put out.
    has_frames: Var,
    /// Whether a run has ended, so that the frames so far cannot be stale.
    is_verified: Var,
    known: KnownCode,
    native: CFrames,
}

/// What is kept of the last code object, for a recursion.
#[derive(Clone, Copy)]
struct KnownCode {
    address: Var,
    /// `co_flags` up to 3.10, and then `_co_firsttraceable`.
    detail: Var,
    tlbc: Var,
}

/// What 3.10 to 3.12 keep of the calls of the evaluator.
#[derive(Clone, Copy)]
struct CFrames {
    current: Var,
    outer: Var,
    /// The `current_frame` of `outer`.
    outer_frame: Var,
    root: Var,
    /// The unused part of the stack of frames.
    free_start: Var,
    free_len: Var,
}

impl<'a> Walk<'a> {
    fn new(recipe: &mut Recipe, layout: &'a Layout, states: States) -> Self {
        let [interpreter, frame, previous, code, instruction, owner, tlbc_index] = recipe.vars();
        let [position, is_entry, is_bad, is_open, has_frames, is_verified] = recipe.vars();
        let [address, detail, tlbc] = recipe.vars();
        let [current, outer, outer_frame, root, free_start, free_len] = recipe.vars();
        Self {
            layout,
            states,
            writer: CodeWriter::new(layout, recipe),
            interpreter,
            frame,
            previous,
            code,
            instruction,
            owner,
            tlbc_index,
            position,
            is_entry,
            is_bad,
            is_open,
            has_frames,
            is_verified,
            known: KnownCode { address, detail, tlbc },
            native: CFrames { current, outer, outer_frame, root, free_start, free_len },
        }
    }

    fn round(&self, block: &mut Block) {
        block.when((self.frame | self.is_open).equals(0), |block| self.next_state(block));
        self.read_frame(block);
        let native = self.native;
        let has_code = match self.layout.minor {
            ..11 => Expr::from(1),
            11 => (self.frame - native.free_start).below(native.free_len) ^ 1,
            12 => ((self.frame - native.free_start).below(native.free_len) | self.is_entry) ^ 1,
            _ => self.is_entry ^ 1,
        };
        block.when(has_code, |block| {
            block.when(self.code.differs(self.known.address) | self.code.equals(0), |block| {
                self.read_code(block);
            });
            self.emit_frame(block);
        });
        block.when(self.is_bad, |block| self.give_up_run(block));
        block.set(self.is_open, self.is_entry ^ 1);
        block.when(self.is_entry, |block| self.end_run(block));
        block.set(self.frame, self.previous);
    }

    /// Turns to the innermost frame of the next thread state, or ends.
    fn next_state(&self, block: &mut Block) {
        let (Layout { minor, thread, interpreter, .. }, native) = (self.layout, self.native);
        let States { inner: state, outer, are_all, .. } = self.states;
        if *minor == 10 {
            block.when(native.current.differs(native.root), |block| block.emit(DROP_ANCHORS, 0, 0));
        }
        block.when(state.equals(0), |block| {
            block.when(are_all, |block| block.emit(END, 0, 0));
            block.leave();
        });
        if thread.cframe != 0 {
            block.set(native.current, pointer(state, thread.cframe));
        }
        if *minor == 10 {
            block.set(native.root, state + thread.root_cframe);
        }
        if matches!(minor, 11 | 12) {
            block.set(self.frame, pointer(native.current, thread.frame));
            self.read_outer_cframe(block);
            // `previous` may be unset too. Only the root has no frame, and the one that greenlet puts next to it.
            let root = || state + thread.root_cframe;
            block.when(native.outer_frame.equals(0) & native.outer.differs(root()), |block| {
                let is_above = (native.outer - native.current).below(FURTHEST_CFRAME);
                let is_next = pointer(native.outer, thread.cframe_previous).equals(root());
                block.when((is_above & is_next) ^ 1, |block| {
                    block.emit(FRAME, 0, 0);
                    block.leave();
                });
            });
            block.fetch(state + thread.datastack_top, 16);
            block.set(native.free_start, Expr::field(0, 8));
            block.set(native.free_len, Expr::field(8, 8) - native.free_start);
            block.set(self.is_verified, 0);
        } else {
            block.set(self.frame, pointer(state, thread.frame));
        }
        if self.layout.code.version != 0 {
            let id = pointer(state, ThreadState::INTERP) + interpreter.id;
            block.set(self.interpreter, Expr::load(id, 8));
        }
        block.set(state, outer);
        block.set(outer, 0);
    }

    fn read_outer_cframe(&self, block: &mut Block) {
        let (thread, native) = (&self.layout.thread, self.native);
        block.set(native.outer, pointer(native.current, thread.cframe_previous));
        block.set(native.outer_frame, pointer(native.outer, thread.frame));
    }

    fn read_frame(&self, block: &mut Block) {
        let (Layout { minor, frame, .. }, outer_frame) = (self.layout, self.native.outer_frame);
        block.fetch(self.frame, frame.len());
        block.set(self.previous, Expr::field(frame.previous, 8));
        block.set(self.code, Expr::field(frame.code, 8) & !TAG_BITS);
        block
            .set(self.instruction, Expr::field(frame.instruction, if *minor < 11 { 4 } else { 8 }));
        if frame.owner != 0 {
            block.set(self.owner, Expr::field(frame.owner, 1));
        }
        if frame.tlbc_index != 0 {
            block.set(self.tlbc_index, Expr::field(frame.tlbc_index, 4));
        }
        let mut is_bad = self.previous.equals(self.frame);
        match minor {
            9 => block.set(self.is_entry, 1),
            10 => {
                // The evaluator keeps `f_stackdepth` at -1, unless it calls a tracer, for which it sets `f_lineno`.
                let is_evaluated = Expr::field(frame.stack_top, 4).equals(u64::from(u32::MAX));
                let is_traced = Expr::field(frame.instruction + 4, 4).differs(0);
                block.set(self.is_entry, is_evaluated | is_traced | (self.is_verified ^ 1));
            }
            11 => {
                block.set(self.is_entry, self.previous.equals(outer_frame));
                // A generator keeps the mark from when it last ran.
                let is_marked = || Expr::field(frame.is_entry, 1).differs(0);
                let is_generator = || self.owner.equals(FRAME_OWNED_BY_GENERATOR);
                let may_pass = is_marked() & is_generator();
                let is_suspended = is_generator() & self.previous.equals(0);
                is_bad =
                    is_bad | (is_marked().differs(self.is_entry) & (may_pass ^ 1)) | is_suspended;
            }
            _ => block.set(self.is_entry, (self.owner - FIRST_ENTRY_OWNER).below(2)),
        }
        if *minor == 12 {
            let is_astray = self.is_entry & self.previous.differs(outer_frame);
            is_bad = is_bad | (is_astray & (self.is_verified ^ 1));
        }
        block.set(self.is_bad, is_bad);
    }

    fn read_code(&self, block: &mut Block) {
        let (Layout { minor, code, .. }, known) = (self.layout, self.known);
        block.fetch(self.code, code.size);
        let is_code = Expr::field(self.layout.ob_type(), 8).equals(self.states.code_type);
        block.either(
            is_code & self.states.code_type.differs(0),
            |block| {
                block.set(known.address, self.code);
                let detail = if *minor < 11 { code.flags } else { code.first_traceable };
                block.set(known.detail, Expr::field(detail, 4));
                if code.tlbc != 0 {
                    block.set(known.tlbc, Expr::field(code.tlbc, 8));
                }
                self.writer.make_key(block, self.code, self.interpreter);
            },
            |block| block.set(self.is_bad, 1),
        );
    }

    fn emit_frame(&self, block: &mut Block) {
        let (Layout { minor, code, .. }, known) = (self.layout, self.known);
        let position = match minor {
            9 => ((self.instruction + 2) & 0xffff_ffff) >> 1,
            10 => (self.instruction + 1) & 0xffff_ffff,
            _ => (self.instruction + 2 - self.code - code.size) >> 1,
        };
        block.set(self.position, position);
        if code.tlbc != 0 {
            // The thread runs its own copy of the bytecode, which is an entry of a `_PyCodeArray`.
            block.when(self.tlbc_index, |block| {
                let bytecode = Expr::load(known.tlbc + 8 + self.tlbc_index * 8, 8);
                block.set(self.position, (self.instruction + 2 - bytecode) >> 1);
            });
        }
        let is_complete = if *minor < 11 {
            let lacks_callers = self.previous.equals(0) & (known.detail & RESUMABLE).differs(0);
            block.set(self.is_bad, self.is_bad | lacks_callers);
            block.set(self.is_entry, self.is_entry | (known.detail & RESUMABLE).equals(0));
            Expr::from(1)
        } else {
            // As _PyFrame_IsIncomplete() has it. The trampoline under `__init__` is never complete.
            known.detail.below(self.position) | self.owner.equals(FRAME_OWNED_BY_GENERATOR)
        };
        block.when(is_complete & (self.is_bad ^ 1), |block| {
            self.writer.emit(block, self.code, self.position);
            block.set(self.has_frames, 1);
        });
    }

    /// Puts out an unknown frame. If the trouble is a new `_PyCFrame`, the walk goes on with the one before.
    fn give_up_run(&self, block: &mut Block) {
        block.when(self.is_verified ^ 1, |block| block.emit(DROP_FRAMES, 0, 0));
        block.emit(FRAME, 0, 0);
        if !matches!(self.layout.minor, 11 | 12) {
            return block.leave();
        }
        block.leave_if(self.is_verified);
        block.set(self.frame, self.native.current);
        block.set(self.previous, self.native.outer_frame);
        block.set(self.is_entry, 1);
        block.set(self.has_frames, 1);
    }

    fn end_run(&self, block: &mut Block) {
        let (Layout { minor, thread, .. }, native) = (self.layout, self.native);
        let anchor = if *minor < 12 { native.current } else { self.frame };
        block.when(self.has_frames, |block| block.emit(ENTRY, anchor, 0));
        block.set(self.has_frames, 0);
        block.set(self.is_verified, 1);
        match minor {
            10 => block.set(native.current, pointer(native.current, thread.cframe_previous)),
            11 => {
                block.set(native.current, native.outer);
                self.read_outer_cframe(block);
            }
            _ => {}
        }
    }
}
