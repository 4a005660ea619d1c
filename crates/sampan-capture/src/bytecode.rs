//! A recipe as one flat list of operations on registers.
//!
//! A capture runs with cold caches, while its thread waits. There, following the pointers of an expression tree takes
//! as long as all the system calls.

use crate::recipe::MOST_VARS;
use crate::{Expr, Loop, Operator, Statement};

/// An index into [`Bytecode::registers`], or into the operations.
pub(crate) type Index = u16;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Operation {
    Binary {
        operator: Operator,
        to: Index,
        left: Index,
        right: Index,
    },
    Field {
        size: u8,
        to: Index,
        offset: u16,
    },
    Readable {
        to: Index,
        address: Index,
    },
    Load {
        size: u8,
        to: Index,
        address: Index,
    },
    Table {
        to: Index,
        index: Index,
    },
    SetTable {
        index: Index,
        value: Index,
    },
    Fetch {
        address: Index,
        len: u16,
    },
    Emit {
        tag: Index,
        first: Index,
        second: Index,
    },
    /// `head` is the first of two registers, which hold the tag and the second number. `len` is set to what was copied.
    Copy {
        head: Index,
        address: Index,
        len: Index,
    },
    JumpIfZero {
        condition: Index,
        target: Index,
    },
    Leave,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Bytecode {
    /// The values that the registers start with: the variables, and then constants and intermediate results.
    pub(crate) registers: Vec<u64>,
    /// The body of each loop, and its most rounds.
    pub(crate) loops: Vec<(Vec<Operation>, u32)>,
}

struct Compiler {
    registers: Vec<u64>,
    constants: Vec<(u64, Index)>,
    /// The registers for intermediate results, and how many are in use.
    temporaries: Vec<Index>,
    used: usize,
    body: Vec<Operation>,
}

impl Bytecode {
    pub(crate) fn of(loops: &[Loop]) -> Self {
        let (constants, temporaries, used, body) = Default::default();
        let mut compiler =
            Compiler { registers: vec![0; MOST_VARS], constants, temporaries, used, body };
        let compile = |repeated: &Loop| {
            compiler.statements(&repeated.body);
            (std::mem::take(&mut compiler.body), repeated.rounds)
        };
        let loops = loops.iter().map(compile).collect();
        Self { registers: compiler.registers, loops }
    }
}

fn index(position: usize) -> Index {
    position.try_into().expect("a recipe is short")
}

impl Compiler {
    fn statements(&mut self, statements: &[Statement]) {
        for statement in statements {
            self.used = 0;
            let operation = match statement {
                Statement::Set(var, value) => self.operation(value, var.0.into()),
                Statement::SetTable { index, value } => {
                    Operation::SetTable { index: self.value(index), value: self.value(value) }
                }
                Statement::Fetch { address, len } => {
                    Operation::Fetch { address: self.value(address), len: *len }
                }
                Statement::Emit { tag, first, second } => Operation::Emit {
                    tag: self.constant((*tag).into()),
                    first: self.value(first),
                    second: self.value(second),
                },
                Statement::Copy { tag, address, len, second, copied } => {
                    let [head, _] = [(*tag).into(), *second].map(|value| self.register(value));
                    let (address, count) = (self.value(address), self.temporary());
                    let operation = self.operation(len, count);
                    self.body.extend([operation, Operation::Copy { head, address, len: count }]);
                    let Some(var) = copied else { continue };
                    Operation::Binary {
                        operator: Operator::Or,
                        to: var.0.into(),
                        left: count,
                        right: count,
                    }
                }
                Statement::If { condition, then, otherwise } => {
                    self.branch(condition, then, otherwise);
                    continue;
                }
                Statement::Leave => Operation::Leave,
            };
            self.body.push(operation);
        }
    }

    fn branch(&mut self, condition: &Expr, then: &[Statement], otherwise: &[Statement]) {
        let (condition, never) = (self.value(condition), self.constant(0));
        let test = self.body.len();
        self.body.push(Operation::Leave);
        self.statements(then);
        let skip = self.body.len();
        self.body.extend((!otherwise.is_empty()).then_some(Operation::Leave));
        self.body[test] = Operation::JumpIfZero { condition, target: index(self.body.len()) };
        if !otherwise.is_empty() {
            self.statements(otherwise);
            self.body[skip] =
                Operation::JumpIfZero { condition: never, target: index(self.body.len()) };
        }
    }

    /// The register that has the value of `expression`, after the operations that this adds.
    fn value(&mut self, expression: &Expr) -> Index {
        match expression {
            Expr::Const(value) => self.constant(*value),
            Expr::Var(var) => var.0.into(),
            _ => {
                let to = self.temporary();
                let operation = self.operation(expression, to);
                self.body.push(operation);
                to
            }
        }
    }

    /// The last operation that puts the value of `expression` into `to`.
    fn operation(&mut self, expression: &Expr, to: Index) -> Operation {
        match expression {
            Expr::Const(_) | Expr::Var(_) => {
                let from = self.value(expression);
                Operation::Binary { operator: Operator::Or, to, left: from, right: from }
            }
            Expr::Binary(operator, sides) => Operation::Binary {
                operator: *operator,
                to,
                left: self.value(&sides[0]),
                right: self.value(&sides[1]),
            },
            &Expr::Field { offset, size } => Operation::Field { size, to, offset },
            Expr::Load { address, size } => {
                Operation::Load { size: *size, to, address: self.value(address) }
            }
            Expr::Readable(address) => Operation::Readable { to, address: self.value(address) },
            Expr::Table(index) => Operation::Table { to, index: self.value(index) },
        }
    }

    fn constant(&mut self, value: u64) -> Index {
        self.constants.iter().find(|known| known.0 == value).map(|known| known.1).unwrap_or_else(
            || {
                let register = self.register(value);
                self.constants.push((value, register));
                register
            },
        )
    }

    fn temporary(&mut self) -> Index {
        if self.used == self.temporaries.len() {
            let register = self.register(0);
            self.temporaries.push(register);
        }
        self.used += 1;
        self.temporaries[self.used - 1]
    }

    fn register(&mut self, value: u64) -> Index {
        self.registers.push(value);
        index(self.registers.len() - 1)
    }
}
