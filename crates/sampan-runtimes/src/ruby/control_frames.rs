//! The part of the recipe that walks a fiber's control frames, and gives each function its key.
//!
//! A method and its blocks are known by the serial number of its definition. Other code has no such number, and `eval`
//! reuses every address that it has, so it is known by the bytes of its label and its path.
//!
//! A recipe has no loop within a loop, so a frame goes through steps. A method takes one round for all of them.

use sampan_capture::input::{BIAS, SP};
use sampan_capture::{Block, Expr, Recipe, Var};

use super::binary::Addresses;
use super::layout::{Layout, context, env, frame, iseq, method};
use super::lines::LineFinder;
use super::names::{PartCopier, Subject};
use super::objects::{
    IMEMO_ISEQ, IMEMO_MENT, IMEMO_SVAR, T_IMEMO, Text, field, has_magic, has_type, is_imemo,
    is_object, resolve_path, word,
};
use super::unfilled;
use crate::frames::{END, ENTRY, FRAME, FrameWriter, MOST_FRAMES};

/// The steps.
const READ_FRAME: u64 = 0;
const FIND_METHOD: u64 = 1;
const DIGEST_TEXT: u64 = 2;
const PUT_OUT: u64 = 3;

/// Text is digested in aligned pieces of this size, which therefore lie within one page.
const PIECE: u64 = 64;

struct Walk<'a> {
    layout: &'a Layout,
    step: Var,
    cfp: Var,
    end: Var,
    /// Whether the next frame's `pc` is not to be trusted.
    is_pc_stale: Var,
    pc: Var,
    flags: Var,
    /// Whether the last frame was that of a `rescue` or `ensure` clause, and the line is therefore known.
    has_line: Var,
    is_broken: Var,
    local_iseq: Var,
    /// Of the environment that the search for the method has reached.
    scope_flags: Var,
    outer_scope: Var,
    entry: Var,
    is_evaluated: Var,
    digest: Var,
    string: Var,
    next_string: Var,
    piece: Var,
    subject: Subject,
    text: Text,
    lines: LineFinder,
}

/// Adds the walk over the frames of the execution context in `ec`, unless that is 0.
pub fn walk(recipe: &mut Recipe, layout: &Layout, addresses: &Addresses, ec: Var) {
    let [step, cfp, end, is_pc_stale, pc, flags, has_line, is_broken, local_iseq] = recipe.vars();
    let [scope_flags, outer_scope, entry, is_evaluated] = recipe.vars();
    let [digest, string, next_string, piece, body, label, owner, cref] = recipe.vars();
    let (text, lines) = (Text::new(recipe, layout), LineFinder::new(recipe, layout));
    let subject = Subject { body, label, owner, cref };
    let walk = Walk {
        layout,
        step,
        cfp,
        end,
        is_pc_stale,
        pc,
        flags,
        has_line,
        is_broken,
        local_iseq,
        scope_flags,
        outer_scope,
        entry,
        is_evaluated,
        digest,
        string,
        next_string,
        piece,
        subject,
        text,
        lines,
    };
    let writer = FrameWriter::new(recipe);
    let copier = PartCopier::new(recipe, layout, addresses, text);

    recipe.once(|block| walk.begin(block, ec, addresses));
    if layout.is_3_1() {
        unfilled::skip_frame(recipe, layout, cfp, is_pc_stale);
    }
    recipe.repeat(MOST_FRAMES, |block| {
        block.when(step.equals(READ_FRAME), |block| walk.read_frame(block));
        block.when(step.equals(FIND_METHOD), |block| walk.find_method(block));
        block.when(step.equals(DIGEST_TEXT), |block| walk.digest_text(block, addresses));
        block.when(step.equals(PUT_OUT), |block| {
            let put_out = |block: &mut Block| {
                writer.begin_key(block, digest);
                writer.emit(block, lines.line, |block| copier.copy(block, subject));
            };
            block.either(is_broken, |block| block.emit(FRAME, 0, 0), put_out);
            block.when(flags & env::FINISH, |block| block.emit(ENTRY, 0, 0));
            block.set(step, READ_FRAME);
        });
    });
}

impl Walk<'_> {
    fn begin(&self, block: &mut Block, ec: Var, addresses: &Addresses) {
        let &Self { layout, cfp, end, is_pc_stale, .. } = self;
        block.leave_if(ec.equals(0));
        block.fetch(ec, layout.machine_stack + 24);
        // While a thread changes fibers, its context is that of one and its native stack that of the other.
        let depth = field(layout.machine_stack) - SP;
        block.leave_if(SP.differs(0) & field(layout.machine_stack + 16).below(depth));
        block.set(cfp, field(context::CFP));
        block.set(end, field(context::VM_STACK) + field(context::VM_STACK_SIZE) * 8);
        // Compiled code stores `pc` only before a call. YJIT marks its frames with `jit_return`, and ZJIT does not.
        let is_zjit = addresses.zjit_entry.map_or(0.into(), |entry| word(BIAS + entry));
        block.set(is_pc_stale, word(cfp + (layout.frame_size - 8)) | is_zjit);
    }

    fn read_frame(&self, block: &mut Block) {
        let &Self { layout, cfp, end, pc, flags, scope_flags, .. } = self;
        block.when(cfp.below(end).equals(0), |block| {
            block.when(cfp.equals(end) & end.differs(0), |block| block.emit(END, 0, 0));
            block.leave();
        });
        block.fetch(cfp, frame::EP + 8);
        block.set(cfp, cfp + layout.frame_size);
        block.set(pc, field(frame::PC));
        block.set(self.subject.body, field(frame::ISEQ));
        self.enter_scope(block, field(frame::EP));
        block.set(flags, scope_flags);
        // Flags look like a Fixnum. Without them we cannot tell where this run ends, and so which follow.
        block.when((flags & 1).equals(0), |block| {
            block.emit(FRAME, 0, 0);
            block.leave();
        });
        // The root, and the frames around the parser and an extension's `Init`, have `FINISH` but no evaluator.
        let is_placeholder =
            has_magic(flags, env::MAGIC_DUMMY) | (has_magic(flags, env::MAGIC_TOP) & pc.equals(0));
        block.when(((flags & env::CFRAME) | is_placeholder).equals(0), |block| {
            self.read_iseq(block)
        });
        block.set(self.is_pc_stale, 0);
    }

    fn read_iseq(&self, block: &mut Block) {
        let &Self { layout, pc, flags, has_line, is_broken, lines, .. } = self;
        let Subject { body, label, .. } = self.subject;
        block.fetch(body, iseq::BODY + 8);
        block.set(body, field(iseq::BODY) * is_imemo(IMEMO_ISEQ));
        block.fetch(body, layout.local_iseq + 8);
        block.when(has_line.equals(0), |block| {
            block.set(is_broken, 0);
            block.set(lines.line, 0);
            block.when(self.is_pc_stale.equals(0), |block| {
                let broken = |block: &mut Block| block.set(is_broken, 1);
                block.either(LineFinder::is_within(pc), |block| lines.find(block, pc), broken);
            });
        });
        block.set(self.local_iseq, field(layout.local_iseq));
        block.set(is_broken, is_broken | self.local_iseq.equals(0));
        // In a frame that is being filled in, `ep` may be the new call's while `iseq` is still an old one's.
        let is_method = Expr::field(iseq::TYPE, 4).equals(iseq::TYPE_METHOD);
        block.set(is_broken, is_broken | is_method.differs(has_magic(flags, env::MAGIC_METHOD)));
        block.set(self.digest, Expr::field(iseq::FIRST_LINE, 4));
        block.set(label, field(iseq::LABEL));
        if layout.version >= (3, 4) {
            // Evaluated code is labelled `<compiled>`, and backtraces give it the label of the code around it.
            block.when(Expr::field(iseq::TYPE, 4).equals(iseq::TYPE_EVAL), |block| {
                let parent = word(field(layout.local_iseq - 8) + iseq::BODY);
                block.set(label, word(parent + iseq::LABEL));
            });
        }
        block.set(self.next_string, field(iseq::PATH));
        block.set(self.is_evaluated, has_magic(flags, env::MAGIC_EVAL));
        // As in the backtraces of 3.4, a clause gives its line to the frame of its method, and has none of its own.
        block.set(has_line, has_magic(flags, env::MAGIC_RESCUE));
        block.when(has_line.equals(0), |block| block.set(self.step, FIND_METHOD));
    }

    fn enter_scope(&self, block: &mut Block, ep: impl Into<Expr>) {
        block.fetch(ep.into() - env::FLAGS, env::FLAGS + 8);
        block.set(self.scope_flags, field(env::FLAGS));
        block.set(self.outer_scope, field(env::PREVIOUS) & !3);
        block.set(self.entry, field(env::METHOD_ENTRY));
    }

    /// Goes one scope outwards. The outermost has the entry of the method that the code was written in, if any.
    fn find_method(&self, block: &mut Block) {
        let &Self { scope_flags, is_evaluated, .. } = self;
        let has_outer = (scope_flags & (env::LOCAL | 1)).equals(1);
        block.when(has_outer.clone(), |block| {
            self.enter_scope(block, self.outer_scope);
            block.set(is_evaluated, is_evaluated | has_magic(scope_flags, env::MAGIC_EVAL));
        });
        block.when(has_outer.equals(0), |block| self.read_method(block));
    }

    fn read_method(&self, block: &mut Block) {
        let &Self { step, entry, is_broken, is_evaluated, .. } = self;
        let Subject { body, label, owner, cref } = self.subject;
        block.set(is_broken, is_broken | (self.scope_flags & 1).equals(0));
        block.set(owner, 0);
        block.when(is_object(entry), |block| {
            block.fetch(entry, method::OWNER + 8);
            block.when(is_imemo(IMEMO_SVAR), |block| {
                block.set(entry, field(method::SVAR_ENTRY));
                block.fetch(entry, method::OWNER + 8);
            });
            block.set(
                is_broken,
                is_broken | (is_object(entry) & has_type(field(0), T_IMEMO).equals(0)),
            );
            block.when(is_imemo(IMEMO_MENT), |block| {
                block.set(owner, field(method::OWNER));
                block.fetch(field(method::DEFINITION), method::DEFINITION_SERIAL + 8);
                block.set(cref, field(method::DEFINITION_CREF));
                block.set(owner, owner * field(method::DEFINITION_ISEQ).equals(self.local_iseq));
                // Only a binding can put code into the scope of a method that it was not compiled in.
                block.set(is_broken, is_broken | (owner | is_evaluated).equals(0));
                self.mix(block, field(method::DEFINITION_SERIAL));
                self.mix(block, owner);
            });
        });
        block.set(step, PUT_OUT);
        let by_text = |block: &mut Block| {
            block.set(self.string, label);
            resolve_path(block, self.next_string);
            block.set(self.piece, 0);
            block.set(step, DIGEST_TEXT);
        };
        block.either(is_evaluated | owner.equals(0), by_text, |block| self.mix(block, body));
    }

    /// Digests one piece of the label or, after that, of the path.
    fn digest_text(&self, block: &mut Block, addresses: &Addresses) {
        let &Self { string, next_string, piece, is_broken, text, .. } = self;
        block.when(piece.equals(0), |block| {
            text.locate(block, string);
            block.set(is_broken, is_broken | text.start.equals(0));
            self.mix(block, text.len);
            // A literal never changes, so its address stands for it.
            block.when(addresses.literals.contains(text.start), |block| {
                self.mix(block, text.start);
                block.set(text.start, string);
                block.set(text.len, 0);
            });
            block.set(piece, text.start & !(PIECE - 1));
        });
        block.fetch(piece, PIECE);
        for offset in (0..PIECE).step_by(8) {
            // The words around the text are other objects', and change.
            let holds_text = (piece + (offset + 7) - text.start).below(text.len + 7);
            self.mix(block, field(offset) * holds_text);
        }
        block.set(piece, piece + PIECE);
        block.when(piece.below(text.start + text.len).equals(0), |block| {
            block.when(next_string.equals(0), |block| block.set(self.step, PUT_OUT));
            block.set(string, next_string);
            block.set(next_string, 0);
            block.set(piece, 0);
        });
    }

    fn mix(&self, block: &mut Block, value: impl Into<Expr>) {
        const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
        let digest = self.digest * ODD;
        block.set(self.digest, (digest.clone() ^ (digest >> 32)) * ODD + value);
    }
}
