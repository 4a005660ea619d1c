//! A recipe: a few bounded loops that follow pointers through a process's memory, and put out what they find.

use std::sync::OnceLock;

use crate::bytecode::Bytecode;
use crate::{Expr, Var};

/// The most bytes that one `fetch` reads.
pub const WINDOW: u64 = 256;
/// The most bytes that one `copy` puts out. It cuts a longer one short.
pub const MOST_COPIED: u64 = 32 << 10;
/// How many variables a recipe may have, with its inputs.
pub(crate) const MOST_VARS: usize = 65;

/// The variables that hold what is known of the sampled thread. [`Inputs`](crate::Inputs) describes them.
#[allow(missing_docs)]
pub mod input {
    use crate::Var;

    pub const TID: Var = Var(0);
    pub const INNER_TID: Var = Var(1);
    pub const THREAD_POINTER: Var = Var(2);
    pub const SP: Var = Var(3);
    pub const STACK_START: Var = Var(4);
    pub const BIAS: Var = Var(5);
    pub const SALT: Var = Var(6);
    pub const R14: Var = Var(7);
    pub(crate) const COUNT: u8 = 8;
}

/// What to capture of a thread. Its loops run one after the other, and share their variables.
#[derive(Clone, Debug)]
pub struct Recipe {
    pub(crate) loops: Vec<Loop>,
    pub(crate) vars: u8,
    pub(crate) bytecode: OnceLock<Bytecode>,
}

/// Statements that are repeated until one of them leaves.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Loop {
    pub(crate) body: Vec<Statement>,
    /// The most rounds. In BPF, the rounds of all loops together have a limit too.
    pub(crate) rounds: u32,
}

/// One step of a recipe. The methods of [`Block`] describe them.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Statement {
    Set(Var, Expr),
    SetTable { index: Expr, value: Expr },
    Fetch { address: Expr, len: u16 },
    Emit { tag: u32, first: Expr, second: Expr },
    Copy { tag: u32, address: Expr, len: Expr, second: u64, copied: Option<Var> },
    If { condition: Expr, then: Vec<Statement>, otherwise: Vec<Statement> },
    Leave,
}

impl PartialEq for Recipe {
    fn eq(&self, other: &Self) -> bool {
        self.vars == other.vars && self.loops == other.loops
    }
}

impl Default for Recipe {
    fn default() -> Self {
        Self { loops: Vec::new(), vars: input::COUNT, bytecode: OnceLock::new() }
    }
}

impl Recipe {
    /// New variables.
    pub fn vars<const N: usize>(&mut self) -> [Var; N] {
        assert!(usize::from(self.vars) + N <= MOST_VARS);
        std::array::from_fn(|_| {
            self.vars += 1;
            Var(self.vars - 1)
        })
    }

    /// Adds statements that run once.
    pub fn once(&mut self, body: impl FnOnce(&mut Block)) {
        self.repeat(1, body);
    }

    /// Adds statements that run until they [`leave`](Block::leave), and at most for this many `rounds`.
    pub fn repeat(&mut self, rounds: u32, body: impl FnOnce(&mut Block)) {
        self.loops.push(Loop { body: Block::build(body), rounds });
        self.bytecode.take();
    }
}

/// The statements of a loop or a branch, while they are being written.
pub struct Block(Vec<Statement>);

impl Block {
    fn build(body: impl FnOnce(&mut Block)) -> Vec<Statement> {
        let mut block = Self(Vec::new());
        body(&mut block);
        block.0
    }

    /// Assigns to a variable.
    pub fn set(&mut self, var: Var, value: impl Into<Expr>) {
        self.0.push(Statement::Set(var, value.into()));
    }

    /// Assigns to a word of the [`Table`](crate::Table).
    pub fn set_table(&mut self, index: impl Into<Expr>, value: impl Into<Expr>) {
        self.0.push(Statement::SetTable { index: index.into(), value: value.into() });
    }

    /// Reads a structure for [`Expr::field`], at about the cost of one [`Expr::load`]. If any of it cannot be read, all
    /// its fields are 0.
    pub fn fetch(&mut self, address: impl Into<Expr>, len: u64) {
        assert!((1..=WINDOW).contains(&len));
        self.0.push(Statement::Fetch { address: address.into(), len: len as u16 });
    }

    /// Puts out an [`Item`](crate::Item) of two numbers.
    pub fn emit(&mut self, tag: u32, first: impl Into<Expr>, second: impl Into<Expr>) {
        self.0.push(Statement::Emit { tag, first: first.into(), second: second.into() });
    }

    /// Puts out an [`Item`](crate::Item) of `address`, `second` and the `len` bytes there. If some cannot be read, it
    /// has those before them, or none.
    pub fn copy(&mut self, tag: u32, address: impl Into<Expr>, len: impl Into<Expr>, second: u64) {
        let (address, len) = (address.into(), len.into());
        self.0.push(Statement::Copy { tag, address, len, second, copied: None });
    }

    /// As [`copy`](Self::copy), and sets `copied` to the number of bytes.
    pub fn copy_counting(&mut self, tag: u32, address: Expr, len: Expr, copied: Var) {
        self.0.push(Statement::Copy { tag, address, len, second: 0, copied: Some(copied) });
    }

    /// Runs `then` unless `condition` is 0.
    pub fn when(&mut self, condition: impl Into<Expr>, then: impl FnOnce(&mut Block)) {
        self.either(condition, then, |_| {});
    }

    /// Runs `otherwise` if `condition` is 0, and `then` if it is not.
    pub fn either(
        &mut self,
        condition: impl Into<Expr>,
        then: impl FnOnce(&mut Block),
        otherwise: impl FnOnce(&mut Block),
    ) {
        let (then, otherwise) = (Self::build(then), Self::build(otherwise));
        self.0.push(Statement::If { condition: condition.into(), then, otherwise });
    }

    /// Ends this loop, and goes on with the next.
    pub fn leave(&mut self) {
        self.0.push(Statement::Leave);
    }

    /// Ends this loop unless `condition` is 0.
    pub fn leave_if(&mut self, condition: impl Into<Expr>) {
        self.when(condition, Self::leave);
    }
}
