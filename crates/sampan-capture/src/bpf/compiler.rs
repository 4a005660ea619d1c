//! Compiles a recipe's loops and statements to one program.
//!
//! The verifier follows a loop round by round, so a program takes only a few dozen rounds of each. For more it
//! tail-calls itself, and resumes that loop.

use std::io;

use super::code::Operand::{Imm, Reg};
use super::code::Register::{R0, R1, R2, R3, R4, R5, R8, R9};
use super::code::{Alu, Code, Helper, Label, Register, Test, too_large};
use super::dispatcher::{call_recipe, find_scratch};
use super::scratch::{
    self, BUSY, CONTEXT, FETCHED, FULL, ITEMS, LENGTH_MASK, RECORD_HEADER, RESUME, ROUNDS_LEFT,
    SCRATCH, SEQUENCE, STACK_BYTES, USED,
};
use super::{EventKind, Target};
use crate::items::HEADER;
use crate::{Expr, Item, Loop, MOST_COPIED, Recipe, Statement, Var, WINDOW, input};

/// `MAX_TAIL_CALL_CNT`, with the dispatcher's call. Most kernels allow one more.
const MOST_RUNS: u64 = 32;
/// The rounds that a capture has for all its loops together. The time of loading grows with it.
const MOST_ROUNDS: u64 = 1344;
/// The verifier keeps at most 8,192 branches for later (`BPF_COMPLEXITY_LIMIT_JMP_SEQ`). It may follow each for 100
/// instructions before it meets a state that it knows, and takes a million in all. This is one loop's share.
const MOST_BRANCHES: u64 = 5000;
/// With this many in one round, after a whole copy into a nearly [`FULL`] record, the record is still under 64 KB.
const MOST_EMITS: u64 = 512;
const BPF_F_CURRENT_CPU: u64 = 0xffff_ffff;

/// Points to the item that is being written, less [`ITEMS`].
const ITEM: Register = R8;
/// The rounds of the current loop in this run of the program.
const ROUND: Register = R9;

pub struct Compiler<'a> {
    pub code: Code,
    pub target: Target<'a>,
    /// How many the current statement has taken.
    pub temporaries: i16,
    /// Whether the current loop can afford a branch around the helper for each read.
    pub skips_null: bool,
    pub is_too_large: bool,
    /// Where the program goes if a record cannot be written, with the error in `R0`.
    failed: Label,
}

/// What the statements of a loop hold.
struct Census {
    branches: u64,
    reads: u64,
    emits: u64,
}

impl Census {
    fn add(&mut self, statements: &[Statement]) {
        for statement in statements {
            let (branches, reads) = match statement {
                Statement::Set(_, value) => (0, loads(value)),
                Statement::SetTable { index, value } => (0, loads(index) + loads(value)),
                Statement::Fetch { address, .. } => (0, 1 + loads(address)),
                Statement::Emit { first, second, .. } => {
                    self.emits += 1;
                    (0, loads(first) + loads(second))
                }
                Statement::Copy { address, len, .. } => (2, loads(address) + loads(len)),
                Statement::If { condition, then, otherwise } => {
                    self.add(then);
                    self.add(otherwise);
                    (1, loads(condition))
                }
                Statement::Leave => (0, 0),
            };
            self.branches += branches;
            self.reads += reads;
        }
    }
}

fn loads(expression: &Expr) -> u64 {
    match expression {
        Expr::Binary(_, sides) => loads(&sides[0]) + loads(&sides[1]),
        Expr::Load { address, .. } | Expr::Readable(address) => 1 + loads(address),
        Expr::Table(index) => loads(index),
        Expr::Const(_) | Expr::Var(_) | Expr::Field { .. } => 0,
    }
}

/// How a loop is compiled.
struct Plan {
    rounds_per_run: u32,
    emits: u64,
    skips_null: bool,
    resume: Label,
}

pub fn compile(recipe: &Recipe, target: Target<'_>) -> io::Result<Vec<u64>> {
    let mut code = Code::default();
    let [failed, again, finish, done, no_scratch] = code.labels();
    code.mov(CONTEXT, Reg(R1));
    find_scratch(&mut code, target, no_scratch);
    let plans = plan(recipe, &mut code);

    // The verifier takes the loops in this order. With the last one first, it finds the way out of each loop verified
    // already, and so does not keep the branches of several.
    code.load(8, R1, RESUME);
    for (index, (repeated, plan)) in recipe.loops.iter().zip(&plans).enumerate().rev() {
        if repeated.rounds > plan.rounds_per_run {
            let [other] = code.labels();
            code.jump_if(R1, Test::Differs, Imm(index as i32 + 1), other);
            code.jump(plan.resume);
            code.place(other);
        }
    }
    // The dispatcher has set the inputs before this one.
    let vars = (input::R14.0..recipe.vars).map(|index| scratch::var(Var(index)));
    let window = (0..WINDOW as i16).step_by(8).map(|offset| (SCRATCH, FETCHED + offset));
    vars.chain(window).for_each(|word| code.store(8, word, Imm(0)));

    let mut compiler =
        Compiler { code, target, temporaries: 0, skips_null: true, is_too_large: false, failed };
    for (index, (repeated, plan)) in recipe.loops.iter().zip(&plans).enumerate() {
        compiler.repeat(index, repeated, plan, again);
    }
    compiler.code.jump(finish);
    compiler.code.place(again);
    call_recipe(&mut compiler.code, target);
    compiler.code.place(finish);
    compiler.put_out(1);

    let Compiler { mut code, is_too_large, .. } = compiler;
    code.jump(done);
    code.place(failed);
    // The kernel has counted the record as lost. The sample would be counted too, or else lack its capture.
    if target.kind == EventKind::Sampled {
        code.jump_if(R0, Test::Differs, Imm(-libc::ENOSPC), done);
        code.store(8, BUSY, Imm(0));
        code.exit(0);
    }
    code.place(done);
    code.store(8, BUSY, Imm(0));
    code.place(no_scratch);
    code.exit(1);
    if is_too_large { Err(too_large()) } else { code.finish() }
}

fn plan(recipe: &Recipe, code: &mut Code) -> Vec<Plan> {
    // Going on to the next loop takes no tail call, so a loop's first round is free.
    let rounds: u64 = recipe.loops.iter().map(|it| u64::from(it.rounds.saturating_sub(1))).sum();
    let wanted = (rounds + 1).min(MOST_ROUNDS).div_ceil(MOST_RUNS);
    let plan = |repeated: &Loop| {
        // Each round has these besides its statements: two to put out a record, and one to count.
        let mut census = Census { branches: 3, reads: 0, emits: 0 };
        census.add(&repeated.body);
        let rounds_per_run = wanted.min(MOST_BRANCHES / census.branches).max(1) as u32;
        let skips_null = wanted * (census.branches + census.reads) <= MOST_BRANCHES;
        let [resume] = code.labels();
        Plan { rounds_per_run, emits: census.emits, skips_null, resume }
    };
    recipe.loops.iter().map(plan).collect()
}

impl Compiler<'_> {
    fn repeat(&mut self, index: usize, repeated: &Loop, plan: &Plan, again: Label) {
        if repeated.rounds == 0 {
            return;
        }
        self.is_too_large |= plan.emits > MOST_EMITS;
        self.skips_null = plan.skips_null;
        let is_resumed = repeated.rounds > plan.rounds_per_run;
        let [round, leave] = self.code.labels();
        if is_resumed {
            self.assign(ROUNDS_LEFT, &Expr::Const(repeated.rounds.into()));
        }
        self.code.place(plan.resume);
        self.code.mov(ROUND, Imm(0));
        self.code.place(round);
        if plan.emits > 0 {
            self.put_out(FULL);
        }
        self.block(&repeated.body, leave);

        let code = &mut self.code;
        if is_resumed {
            code.load(8, R1, ROUNDS_LEFT);
            code.alu(Alu::Sub, R1, Imm(1));
            code.store(8, ROUNDS_LEFT, Reg(R1));
            code.jump_if(R1, Test::Equal, Imm(0), leave);
        }
        let rounds = repeated.rounds.min(plan.rounds_per_run);
        if rounds > 1 {
            code.alu(Alu::Add, ROUND, Imm(1));
            code.jump_if(ROUND, Test::Below, Imm(rounds as i32), round);
        }
        if is_resumed {
            code.store(8, RESUME, Imm(index as i32 + 1));
            code.jump(again);
        }
        code.place(leave);
    }

    fn block(&mut self, statements: &[Statement], leave: Label) {
        for statement in statements {
            self.temporaries = 0;
            match statement {
                Statement::Set(var, value) => {
                    let value = self.lower(value);
                    self.assign(scratch::var(*var), &value);
                }
                Statement::SetTable { index, value } => {
                    let (index, value) = (self.lower(index), self.lower(value));
                    self.evaluate(&index, 0);
                    let value = self.operand(&value, 1);
                    self.point_to_table(R1);
                    self.code.store(8, (R0, 0), value);
                }
                Statement::Fetch { address, len } => {
                    let address = self.lower(address);
                    self.read((SCRATCH, FETCHED), &address, len.cast_signed());
                }
                Statement::Emit { tag, first, second } => self.emit(*tag, first, second),
                Statement::Copy { tag, address, len, second, copied } => {
                    self.copy(*tag, address, len, *second);
                    if let Some(var) = *copied {
                        self.code.store(8, scratch::var(var), Reg(R2));
                    }
                }
                Statement::If { condition, then, otherwise } => {
                    let condition = self.lower(condition);
                    self.either(&condition, then, otherwise, leave);
                }
                Statement::Leave => self.code.jump(leave),
            }
        }
    }

    fn either(
        &mut self,
        condition: &Expr,
        then: &[Statement],
        otherwise: &[Statement],
        leave: Label,
    ) {
        if let [Statement::Leave] = then {
            self.branch(condition, true, leave);
            return self.block(otherwise, leave);
        }
        let [other, end] = self.code.labels();
        self.branch(condition, false, other);
        self.block(then, leave);
        if !otherwise.is_empty() {
            self.code.jump(end);
        }
        self.code.place(other);
        self.block(otherwise, leave);
        self.code.place(end);
    }

    fn emit(&mut self, tag: u32, first: &Expr, second: &Expr) {
        let words = [Expr::Const(tag.into()), self.lower(first), self.lower(second)];
        self.code.load(8, R1, USED);
        self.code.alu(Alu::Add, R1, Imm(HEADER as i32));
        self.begin_item(LENGTH_MASK);
        self.code.store(8, USED, Reg(R1));
        for (offset, word) in (ITEMS..).step_by(8).zip(&words) {
            self.assign((ITEM, offset), word);
        }
    }

    /// Leaves the number of bytes in `R2`.
    fn copy(&mut self, tag: u32, address: &Expr, len: &Expr, second: u64) {
        let (address, len) = (self.lower(address), self.lower(len));
        let (count, bytes) = ((ITEM, ITEMS + 4), (ITEM, ITEMS + HEADER as i16));
        self.put_out(FULL);
        self.begin_item(FULL - 1);
        self.code.store(4, (ITEM, ITEMS), Imm(tag.cast_signed()));
        self.assign((ITEM, ITEMS + 16), &Expr::Const(second));
        self.evaluate(&address, 0);
        self.code.store(8, (ITEM, ITEMS + 8), Reg(R1));
        if let Expr::Const(len) = len {
            self.code.constant(R2, len.min(MOST_COPIED));
        } else {
            self.evaluate(&len, 1);
            self.mask_if_small(R2, MOST_COPIED.ilog2() as i32);
            self.code.alu(Alu::Sub, R2, Imm(MOST_COPIED as i32));
            self.code.alu(Alu::And, R2, Reg(R0));
            self.code.alu(Alu::Add, R2, Imm(MOST_COPIED as i32));
        }
        let code = &mut self.code;
        if tag == Item::STACK {
            code.load(8, R0, STACK_BYTES);
            code.alu(Alu::Sub, R0, Imm(self.target.stack_budget + 1));
            code.alu(Alu::Sar, R0, Imm(63));
            code.alu(Alu::And, R2, Reg(R0));
        }
        code.alu(Alu::And, R2, Imm(LENGTH_MASK));
        code.store(4, count, Reg(R2));
        code.mov(R3, Reg(R1));
        self.read_user(bytes);

        // After an error, the item has no bytes.
        let code = &mut self.code;
        code.alu(Alu::Sar, R0, Imm(63));
        code.alu(Alu::Xor, R0, Imm(-1));
        code.load(2, R2, count);
        code.alu(Alu::And, R2, Reg(R0));
        code.store(4, count, Reg(R2));
        if tag == Item::STACK {
            code.add_to(STACK_BYTES, R2);
        }
        code.load(8, R1, USED);
        code.alu(Alu::Add, R1, Reg(R2));
        code.alu(Alu::Add, R1, Imm(HEADER as i32 + 7));
        code.alu(Alu::And, R1, Imm(!7));
        code.store(8, USED, Reg(R1));
    }

    /// Sets [`ITEM`]. `mask` is the most that [`USED`] can be here.
    fn begin_item(&mut self, mask: i32) {
        self.code.load(8, R0, USED);
        self.code.alu(Alu::And, R0, Imm(mask));
        self.code.mov(ITEM, Reg(SCRATCH));
        self.code.alu(Alu::Add, ITEM, Reg(R0));
    }

    /// Writes the waiting items as a record, if they have at least this many `bytes`.
    fn put_out(&mut self, bytes: i32) {
        let code = &mut self.code;
        let [done] = code.labels();
        code.load(2, R5, USED);
        code.jump_if(R5, Test::Below, Imm(bytes), done);
        code.alu(Alu::Add, R5, Imm(RECORD_HEADER as i32));
        code.mov(R1, Reg(CONTEXT));
        code.map(R2, &self.target.maps.outputs);
        code.constant(R3, BPF_F_CURRENT_CPU);
        code.point(R4, SEQUENCE);
        code.call(Helper::PerfEventOutput);
        code.jump_if(R0, Test::Differs, Imm(0), self.failed);
        code.store(8, USED, Imm(0));
        code.mov(R1, Imm(1));
        code.add_to(SEQUENCE, R1);
        code.place(done);
    }
}
