//! The recipe that follows `prev_execute_data` from `EG(current_execute_data)` outwards.
//!
//! A round of its loop reads one frame, digests the function's names, and puts the frame out. Digesting a long name
//! that has no hash takes more rounds.
//!
//! PHP keeps no address of the C stack for a call of `execute_ex`, so runs have no anchor and must be counted exactly.
//! An internal function such as `usort` joins the run of its caller.

use sampan_capture::input::{SP, THREAD_POINTER};
use sampan_capture::{Block, Expr, Recipe, Var};

use super::layout::{BAILOUT, CLASS_NAME, Layout, execute_data, func, generator, op, string};
use super::names::part;
use crate::frames::{END, ENTRY, FRAME, FrameWriter, MOST_FRAMES, copy_part};

/// The innermost `zend_try` of a thread is at most this far above its stack pointer.
const DEEPEST_STACK: u64 = 128 << 20;
/// A longer name is copied in part, which makes its function unknown. This is also a mask.
const LONGEST_NAME: u64 = 4095;
/// How many words of a name one round digests.
const WORDS_PER_ROUND: usize = 4;
/// The parts that are strings, in the order of digesting. A name most often has no hash, and so is last.
const STRINGS: [usize; 3] = [part::FILE, part::CLASS, part::NAME];

/// The variables of the walk.
struct Walk {
    layout: &'static Layout,
    writer: FrameWriter,
    bailout: Var,
    pass_function: Var,

    /// The `zend_execute_data` that is read next. It is 0 after the outermost.
    next: Var,
    /// The one that was read last, and its fields.
    frame: Var,
    function: Var,
    call_info: Var,
    opline: Var,
    line: Var,
    is_internal: Var,
    /// Whether a frame has been read before this one.
    has_callee: Var,
    /// Whether a frame that has a call of the evaluator has been put out since the last [`ENTRY`].
    has_evaluator: Var,
    /// Whether the walk has passed from a fiber to the code that resumed it.
    has_left_fiber: Var,

    /// The generator whose frame was read last, or 0, and the only one that has delegated to it, or 0.
    generator: Var,
    delegator: Var,
    /// Within a chain of `yield from`: its outermost generator, else 0, and the frame that resumed that.
    leaf: Var,
    resumer: Var,

    /// The function's [`STRINGS`], or 0 for those that it lacks.
    strings: [Var; 3],
    /// 0 between frames. Otherwise it is 1 more than the number of strings that have been begun.
    step: Var,
    /// What is left to digest of a string.
    text: Var,
    text_end: Var,
}

/// The arguments are the addresses of `executor_globals` and `zend_pass_function`.
pub(super) fn build(layout: &'static Layout, globals: Expr, pass_function: Expr) -> Recipe {
    let mut recipe = Recipe::default();
    let walk = Walk::new(layout, &mut recipe);
    recipe.once(|block| {
        block.fetch(globals + BAILOUT, layout.current_execute_data + 8 - BAILOUT);
        block.set(walk.bailout, Expr::field(0, 8));
        block.set(walk.next, Expr::field(layout.current_execute_data - BAILOUT, 8));
        block.set(walk.pass_function, pass_function);
        // Globals that cannot be read are all 0, but PHP has a table of constants from its start.
        let constants = Expr::field(layout.zend_constants - BAILOUT, 8);
        block.when(not(walk.next) & constants.differs(0), |block| block.emit(END, 0, 0));
        block.when(walk.is_on_another_stack(), |block| block.set(walk.next, 0));
    });
    recipe.repeat(MOST_FRAMES, |block| {
        block.when(walk.step.equals(0), |block| {
            block.when(walk.leaf, |block| walk.turn_to_delegator(block));
            block.when(walk.next.equals(0), |block| walk.finish(block));
            walk.read_frame(block);
        });
        walk.digest_names(block);
        block.when(walk.has_begun_strings(STRINGS.len()), |block| walk.emit_frame(block));
    });
    recipe
}

fn has(flags: impl Into<Expr>, flag: u64) -> Expr {
    flags.into() >> u64::from(flag.trailing_zeros()) & 1
}

fn not(condition: impl Into<Expr>) -> Expr {
    condition.into().equals(0)
}

impl Walk {
    fn new(layout: &'static Layout, recipe: &mut Recipe) -> Self {
        let [bailout, pass_function, next, frame, function, call_info, opline] = recipe.vars();
        let [line, is_internal, has_callee, has_evaluator, has_left_fiber] = recipe.vars();
        let [generator, delegator, leaf, resumer, step, text, text_end] = recipe.vars();
        let (writer, strings) = (FrameWriter::new(recipe), recipe.vars());
        Self {
            layout,
            writer,
            bailout,
            pass_function,
            next,
            frame,
            function,
            call_info,
            opline,
            line,
            is_internal,
            has_callee,
            has_evaluator,
            has_left_fiber,
            generator,
            delegator,
            leaf,
            resumer,
            strings,
            step,
            text,
            text_end,
        }
    }

    /// Whether the frames are those of another thread, or of the other side of a switch between fibers.
    ///
    /// `EG(bailout)` lies on the stack that runs PHP, and a thread's control block lies above its own stack.
    fn is_on_another_stack(&self) -> Expr {
        let distance = || self.bailout - SP;
        let is_beyond =
            not(distance().below(DEEPEST_STACK)) | (THREAD_POINTER - SP).below(distance());
        is_beyond & SP.differs(0) & self.bailout.differs(0)
    }

    fn finish(&self, block: &mut Block) {
        block.when(self.has_callee, |block| {
            block.emit(ENTRY, 0, 0);
            block.emit(END, 0, 0);
        });
        block.leave();
    }

    /// Ends the walk at a frame whose callers are not known.
    fn give_up_if(&self, block: &mut Block, condition: Expr) {
        block.when(condition, |block| {
            block.emit(FRAME, 0, 0);
            block.leave();
        });
    }

    /// The generators that wait in `yield from` are not linked as frames, so this follows their `zend_generator_node`s.
    fn turn_to_delegator(&self, block: &mut Block) {
        block.set(self.next, 0);
        block.when(self.generator.differs(self.leaf), |block| {
            // Several delegators are in a hash table. The right one is known only if it is the leaf.
            block.fetch(self.delegator + self.leaf * not(self.delegator), generator::PARENT + 8);
            let is_linked = Expr::field(generator::PARENT, 8).equals(self.generator)
                & self.generator.differs(0);
            block.set(self.next, Expr::field(generator::EXECUTE_DATA, 8) * is_linked);
            block.when(not(self.next), |block| block.emit(FRAME, 0, 0));
        });
        block.when(not(self.next), |block| {
            block.set(self.next, self.resumer);
            block.set(self.leaf, 0);
        });
    }

    fn read_frame(&self, block: &mut Block) {
        block.set(self.frame, self.next);
        block.fetch(self.frame, execute_data::PREV + 8);
        block.set(self.next, Expr::field(execute_data::PREV, 8));
        block.set(self.function, Expr::field(execute_data::FUNC, 8));
        block.either(self.function, |block| self.read_call(block), |block| self.read_dummy(block));
        block.set(self.has_callee, 1);
    }

    /// A frame without a function stands for a chain of `yield from`, or PHP 8.0 has made it on the C stack.
    fn read_dummy(&self, block: &mut Block) {
        let object = || Expr::field(execute_data::THIS, 8);
        block.either(
            (object() + self.layout.execute_fake).equals(self.frame),
            |block| {
                block.set(self.leaf, object());
                block.set(self.resumer, self.next);
            },
            // Memory that cannot be read looks like the outermost such frame.
            |block| {
                let is_on_c_stack = (self.bailout - self.frame).below(DEEPEST_STACK);
                self.give_up_if(block, not(self.next) & not(is_on_c_stack));
            },
        );
    }

    fn read_call(&self, block: &mut Block) {
        block.set(self.call_info, Expr::field(execute_data::CALL_INFO, 4));
        block.set(self.opline, Expr::field(execute_data::OPLINE, 8));
        let is_generator = || has(self.call_info, execute_data::CALL_GENERATOR);
        block.set(self.generator, Expr::field(execute_data::RETURN_VALUE, 8) * is_generator());
        // C calls the outermost frame. One that it did not call is of a fiber that is unlinked, or of the optimizer.
        let is_top = has(self.call_info, execute_data::CALL_TOP);
        self.give_up_if(block, not(self.next | self.leaf | is_top));
        block.when(is_generator(), |block| self.read_generator(block));
        self.read_function(block);
    }

    fn read_generator(&self, block: &mut Block) {
        let Layout { single_child, generator_flags, .. } = *self.layout;
        let field = |offset, size| Expr::field(offset - generator::VALUES_TYPE, size);
        block.fetch(
            self.generator + generator::VALUES_TYPE,
            generator_flags + 1 - generator::VALUES_TYPE,
        );
        block.set(self.delegator, field(single_child, 8) * field(generator::CHILDREN, 4).equals(1));
        // zend_generator_resume() makes the frame current, then replaces its last caller, and only then sets the flag.
        let is_running = || has(field(generator_flags, 1), generator::CURRENTLY_RUNNING);
        self.give_up_if(block, not(is_running() | self.has_callee));
        // Every generator has ZEND_CALL_TOP, but one that waits or yields from an iterator has no evaluator.
        block.when(not(is_running()) | field(generator::VALUES_TYPE, 1), |block| {
            block.set(self.call_info, self.call_info & !execute_data::CALL_TOP);
        });
    }

    fn read_function(&self, block: &mut Block) {
        block.fetch(self.function, self.layout.line_start + 4);
        let (kind, flags) = (|| Expr::field(func::TYPE, 1), || Expr::field(func::FLAGS, 4));
        block.set(self.is_internal, kind().equals(func::INTERNAL));
        let is_user = || kind().equals(func::USER) | kind().equals(func::EVAL_CODE);
        let is_nameless = || not(Expr::field(func::NAME, 8));
        // These stand for no function: the bottom of a fiber, a missing constructor, the place of an attribute, and the
        // step to `__call`.
        let is_hidden = (self.is_internal & is_nameless())
            | (kind().equals(func::USER) & has(flags(), func::CALL_VIA_TRAMPOLINE))
            | (is_user() & is_nameless() & not(has(self.call_info, execute_data::CALL_CODE)));
        block.either(
            is_hidden,
            |block| {
                let is_fiber = self.is_internal & self.function.differs(self.pass_function);
                block.set(self.has_left_fiber, self.has_left_fiber | is_fiber);
            },
            |block| {
                self.end_run_of_callee(block);
                // The code of an `include` is freed while its frame is current, which overwrites its type.
                block.either(
                    self.is_internal | is_user(),
                    |block| self.begin_function(block),
                    |block| block.emit(FRAME, 0, 0),
                );
            },
        );
    }

    fn end_run_of_callee(&self, block: &mut Block) {
        let is_top = || has(self.call_info, execute_data::CALL_TOP);
        // Some frames stay in their callee's run, as they may have no evaluator on this C stack: an internal function
        // that C has called, a generator that has delegated, and all that lies outside a fiber.
        let stays = (self.is_internal & is_top()) | self.leaf | self.has_left_fiber;
        block.when(self.has_evaluator & not(stays), |block| {
            block.emit(ENTRY, 0, 0);
            block.set(self.has_evaluator, 0);
        });
        block.set(self.has_evaluator, self.has_evaluator | (is_top() & not(self.is_internal)));
    }

    /// Takes all that is needed from the `zend_function` that was fetched last.
    fn begin_function(&self, block: &mut Block) {
        let (layout, [file, class, name]) = (self.layout, self.strings);
        let closure_flags = || Expr::field(func::FLAGS, 4) & (func::CLOSURE | func::FAKE_CLOSURE);
        let (own_name, scope) = (|| Expr::field(func::NAME, 8), || Expr::field(func::SCOPE, 8));
        block.set(name, own_name() * closure_flags().differs(func::CLOSURE));
        block.set(class, 0);
        block.when(name.differs(0) & scope().differs(0), |block| {
            block.set(class, Expr::load(scope() + CLASS_NAME, 8));
        });
        block.set(file, Expr::field(layout.filename, 8) * not(self.is_internal));
        block.set(self.line, 0);
        block.either(
            self.is_internal,
            |block| self.writer.begin_key(block, self.function),
            |block| {
                // Each object of a closure has a `zend_function` of its own, but they share their instructions.
                let opcodes = || Expr::field(layout.opcodes, 8);
                self.writer.begin_key(block, opcodes());
                let first_line = Expr::field(layout.line_start, 4);
                self.writer.add_to_key(block, first_line << 32 | closure_flags() | not(own_name()));
                // The evaluator keeps `opline` in a register, and is sure to have stored it only when it has called
                // something. While an exception is thrown, it points outside the function.
                let is_inside =
                    (self.opline - opcodes()).below(Expr::field(layout.last, 4) * op::SIZE);
                block.when(self.has_callee & is_inside, |block| {
                    block.set(self.line, Expr::load(self.opline + op::LINENO, 4));
                });
            },
        );
        block.set(self.step, 1);
    }

    /// Whether exactly this many strings have been begun, and all of them are digested.
    fn has_begun_strings(&self, count: usize) -> Expr {
        self.step.equals(count as u64 + 1) & not(self.text.below(self.text_end))
    }

    /// Each request of php-fpm, and each `eval`, reuses the addresses of functions and of their names.
    fn digest_names(&self, block: &mut Block) {
        for (index, address) in self.strings.into_iter().enumerate() {
            block.when(self.has_begun_strings(index), |block| {
                block.set(self.step, self.step + 1);
                block.when(address, |block| self.begin_string(block, address));
            });
        }
        for _ in 0..WORDS_PER_ROUND {
            block.when(self.text.below(self.text_end), |block| {
                self.writer.add_to_key(block, Expr::load(self.text, 8));
                block.set(self.text, self.text + 8);
            });
        }
    }

    fn begin_string(&self, block: &mut Block, address: Var) {
        // A string is allocated in whole words, and has at least its NUL.
        block.fetch(address, string::VAL + 8);
        let [hash, len, start] =
            [string::HASH, string::LEN, string::VAL].map(|at| Expr::field(at, 8));
        self.writer.add_to_key(block, start * 0xff51_afd7_ed55_8ccd + hash.clone() + len.clone());
        block.set(self.text, address + (string::VAL + 8));
        block.set(self.text_end, (address + string::VAL + (len & LONGEST_NAME)) * not(hash));
    }

    fn emit_frame(&self, block: &mut Block) {
        self.writer.emit(block, self.line, |block| {
            copy_part(block, part::FUNCTION, self.function, self.layout.line_start + 4);
            for (index, address) in STRINGS.into_iter().zip(self.strings) {
                block.when(address, |block| {
                    let len = Expr::load(address + string::LEN, 8) & LONGEST_NAME;
                    copy_part(block, index, address, len + string::VAL);
                });
            }
        });
        block.set(self.step, 0);
    }
}
