//! Compiles expressions. Comparisons are computed without branches, each of which costs the verifier as much as dozens
//! of instructions.
//!
//! An expression is first lowered: its loads are done, and its constants folded. What remains calls no helper and fits
//! in the registers. In that form there is no `Var` or read, and a `Field` is at its offset in the scratch value.

use super::code::Operand::{Imm, Reg};
use super::code::Register::{R0, R1, R2, R3, R4, R5};
use super::code::{Address, Alu, Helper, Label, Operand, Register, Test, immediate};
use super::compiler::Compiler;
use super::scratch::{self, FETCHED, MOST_TEMPORARIES, SCRATCH, TEMPORARIES};
use crate::{Expr, Operator, table};

/// The registers in which expressions are evaluated, as on a stack. `R0` is for use within one operation.
const STACK: [Register; 5] = [R1, R2, R3, R4, R5];
/// Nothing is mapped below 2 to this power. Recipes read there often, by following null pointers.
const NULL_PAGE_BITS: i32 = 12;

impl Compiler<'_> {
    /// The result needs one register less than there are, so that a statement can hold two.
    pub fn lower(&mut self, expression: &Expr) -> Expr {
        match *expression {
            Expr::Const(value) => Expr::Const(value),
            Expr::Var(var) => stored(scratch::var(var), 8),
            Expr::Field { offset, size } => {
                self.is_too_large |= u64::from(offset) + u64::from(size) > crate::WINDOW;
                stored((SCRATCH, FETCHED.wrapping_add_unsigned(offset)), size)
            }
            Expr::Table(ref index) => Expr::table(self.lower(index)),
            Expr::Load { ref address, size } => {
                let (address, temporary) = (self.lower(address), self.temporary());
                self.read(temporary, &address, size.into());
                stored(temporary, size)
            }
            Expr::Readable(ref address) => {
                let (address, temporary) = (self.lower(address), self.temporary());
                self.evaluate(&address, 0);
                self.code.mov(R3, Reg(R1));
                self.code.mov(R2, Imm(1));
                self.read_user(temporary);
                self.code.store(8, temporary, Reg(R0));
                stored(temporary, 4).equals(0)
            }
            Expr::Binary(operator, ref sides) => {
                let (left, mut right) = (self.lower(&sides[0]), self.lower(&sides[1]));
                if registers(&right) >= STACK.len() - 1 {
                    let temporary = self.temporary();
                    self.assign(temporary, &right);
                    right = stored(temporary, 8);
                }
                fold(operator, left, right)
            }
        }
    }

    /// Stores a lowered expression in a word.
    pub fn assign(&mut self, word: Address, value: &Expr) {
        let value = self.operand(value, 0);
        self.code.store(8, word, value);
    }

    /// Reads `len` bytes of the target at a lowered address. If it cannot, they are zeros.
    pub fn read(&mut self, to: Address, address: &Expr, len: i16) {
        self.evaluate(address, 0);
        self.code.mov(R3, Reg(R1));
        self.code.mov(R2, Imm(len.into()));
        if !self.skips_null {
            return self.read_user(to);
        }
        let code = &mut self.code;
        let [null, done] = code.labels();
        code.jump_if(R3, Test::Below, Imm(1 << NULL_PAGE_BITS), null);
        code.point(R1, to);
        code.call(Helper::ProbeReadUser);
        code.jump(done);
        code.place(null);
        let mut cleared = 0;
        while cleared < len {
            let size = 1 << (len - cleared).ilog2().min(3);
            code.store(size, (to.0, to.1 + cleared), Imm(0));
            cleared += i16::from(size);
        }
        code.place(done);
    }

    /// The same for `R2` bytes at `R3`, without a branch. It leaves 0 or a negative error in `R0`.
    pub fn read_user(&mut self, to: Address) {
        // A null pointer becomes the address -1, which access_ok() refuses. That saves at least the page fault.
        self.mask_if_small(R3, NULL_PAGE_BITS);
        self.code.alu(Alu::Or, R3, Reg(R0));
        self.code.point(R1, to);
        self.code.call(Helper::ProbeReadUser);
    }

    /// Sets all bits of `R0` if `value` is below 2 to the power of `bits`, and otherwise none.
    pub fn mask_if_small(&mut self, value: Register, bits: i32) {
        self.code.mov(R0, Reg(value));
        self.code.alu(Alu::Shr, R0, Imm(bits));
        self.code.alu(Alu::Sub, R0, Imm(1));
        self.code.alu(Alu::Sar, R0, Imm(63));
    }

    /// Has `R0` point to the word of the table whose index is in `index`.
    pub fn point_to_table(&mut self, index: Register) {
        self.code.alu(Alu::And, index, Imm(table::LEN as i32 - 1));
        self.code.alu(Alu::Shl, index, Imm(3));
        self.code.map_value(R0, &self.target.maps.table);
        self.code.alu(Alu::Add, R0, Reg(index));
    }

    /// Jumps if a lowered condition has this `truth`.
    pub fn branch(&mut self, condition: &Expr, truth: bool, to: Label) {
        let (tests, left, right) = match condition {
            &Expr::Const(value) if (value != 0) == truth => return self.code.jump(to),
            Expr::Const(_) => return,
            Expr::Binary(Operator::Xor, sides) if is_negation(sides) => {
                return self.branch(&sides[0], !truth, to);
            }
            Expr::Binary(Operator::Equal, sides) => {
                ([Test::Differs, Test::Equal], &sides[0], &sides[1])
            }
            Expr::Binary(Operator::Less, sides) => {
                ([Test::AtLeast, Test::Below], &sides[0], &sides[1])
            }
            _ => ([Test::Equal, Test::Differs], condition, &Expr::Const(0)),
        };
        self.evaluate(left, 0);
        let right = self.operand(right, 1);
        self.code.jump_if(R1, tests[usize::from(truth)], right, to);
    }

    /// A lowered expression as an immediate, or else as [`evaluate`](Self::evaluate) leaves it.
    pub fn operand(&mut self, value: &Expr, depth: usize) -> Operand {
        if let Expr::Const(value) = *value
            && let Some(operand) = immediate(value)
        {
            return operand;
        }
        self.evaluate(value, depth);
        Reg(STACK[depth])
    }

    /// Leaves a lowered expression in the register at `depth`, counted from `R1`, and keeps those before it.
    pub fn evaluate(&mut self, value: &Expr, depth: usize) {
        let to = STACK[depth];
        match *value {
            Expr::Const(value) => self.code.constant(to, value),
            Expr::Field { offset, size } => {
                self.code.load(size, to, (SCRATCH, offset.cast_signed()))
            }
            Expr::Table(ref index) => {
                self.evaluate(index, depth);
                self.point_to_table(to);
                self.code.load(8, to, (R0, 0));
            }
            Expr::Binary(operator, ref sides) => {
                self.evaluate(&sides[0], depth);
                let right = self.operand(&sides[1], depth + 1);
                self.apply(operator, to, right, STACK[depth + 1]);
            }
            Expr::Var(_) | Expr::Load { .. } | Expr::Readable(_) => {
                unreachable!("the expression was lowered")
            }
        }
    }

    /// `spare` may be overwritten, and is `right` if that is a register.
    fn apply(&mut self, operator: Operator, to: Register, right: Operand, spare: Register) {
        let mut alu = |operation, to, operand| self.code.alu(operation, to, operand);
        match (operator, right) {
            (Operator::Add, _) => alu(Alu::Add, to, right),
            (Operator::Sub, _) => alu(Alu::Sub, to, right),
            (Operator::Mul, _) => alu(Alu::Mul, to, right),
            (Operator::And, _) => alu(Alu::And, to, right),
            (Operator::Or, _) => alu(Alu::Or, to, right),
            (Operator::Xor, _) => alu(Alu::Xor, to, right),
            (Operator::Shl | Operator::Shr, _) => {
                if let Reg(count) = right {
                    alu(Alu::And, count, Imm(63));
                }
                alu(if operator == Operator::Shl { Alu::Shl } else { Alu::Shr }, to, right);
            }
            // Only for x = 0 does `!x & (x - 1)` have its highest bit.
            (Operator::Equal, _) => {
                alu(Alu::Xor, to, right);
                self.apply(Operator::Less, to, Imm(1), spare);
            }
            (Operator::Less, Imm(0..)) => {
                alu(Alu::Mov, R0, Reg(to));
                alu(Alu::Xor, R0, Imm(-1));
                alu(Alu::Sub, to, right);
                alu(Alu::And, to, Reg(R0));
                alu(Alu::Shr, to, Imm(63));
            }
            // If their highest bits differ, the answer is that of the right side. Otherwise it is the difference's.
            (Operator::Less, _) => {
                if let Imm(_) = right {
                    alu(Alu::Mov, spare, right);
                }
                alu(Alu::Mov, R0, Reg(to));
                alu(Alu::Xor, R0, Reg(spare));
                alu(Alu::Sub, to, Reg(spare));
                alu(Alu::Xor, spare, Reg(to));
                alu(Alu::And, spare, Reg(R0));
                alu(Alu::Xor, to, Reg(spare));
                alu(Alu::Shr, to, Imm(63));
            }
        }
    }

    fn temporary(&mut self) -> Address {
        self.is_too_large |= self.temporaries == MOST_TEMPORARIES;
        self.temporaries = self.temporaries % MOST_TEMPORARIES + 1;
        (SCRATCH, TEMPORARIES + 8 * (self.temporaries - 1))
    }
}

fn stored((_, offset): Address, size: u8) -> Expr {
    Expr::Field { offset: offset.cast_unsigned(), size }
}

/// How many registers a lowered expression needs.
fn registers(value: &Expr) -> usize {
    match value {
        Expr::Binary(_, sides) => registers(&sides[0]).max(1 + registers(&sides[1])),
        Expr::Table(index) => registers(index),
        _ => 1,
    }
}

/// Whether a lowered expression is always 0 or 1.
fn is_boolean(value: &Expr) -> bool {
    match value {
        Expr::Const(value) => *value <= 1,
        Expr::Binary(Operator::Equal | Operator::Less, _) => true,
        Expr::Binary(Operator::And | Operator::Or | Operator::Xor, sides) => {
            sides.iter().all(is_boolean)
        }
        _ => false,
    }
}

/// Whether the exclusive or of these is the opposite of the first.
fn is_negation([left, right]: &[Expr; 2]) -> bool {
    matches!(right, Expr::Const(1)) && is_boolean(left)
}

/// Joins two lowered expressions. A constant ends up on the right, where an instruction can hold it.
fn fold(operator: Operator, left: Expr, right: Expr) -> Expr {
    use Expr::{Binary, Const};
    use Operator::{Add, And, Equal, Mul, Or, Shl, Shr, Sub, Xor};
    match (operator, left, right) {
        (_, Const(left), Const(right)) => Const(operator.apply(left, right)),
        (Add | Mul | And | Or | Xor | Equal, left @ Const(_), right) => fold(operator, right, left),
        (Sub, left, Const(right)) => fold(Add, left, Const(right.wrapping_neg())),
        (Shl | Shr, left, Const(count @ 64..)) => fold(operator, left, Const(count % 64)),
        (Add | Or | Xor | Shl | Shr, left, Const(0)) | (Mul, left, Const(1)) => left,
        (Mul | And, _, Const(0)) => Const(0),
        (Equal, left, Const(0)) if is_boolean(&left) => fold(Xor, left, Const(1)),
        (Add | Mul | And | Or | Xor, Binary(inner, sides), right @ Const(_))
            if inner == operator && matches!(sides[1], Const(_)) =>
        {
            let [left, constant] = *sides;
            fold(operator, left, fold(operator, constant, right))
        }
        (_, left, right) => Binary(operator, Box::new([left, right])),
    }
}
