//! Copies the memory of a thread that a sample does not hold, such as an interpreter's frames or the rest of a deep
//! stack, before the thread runs again. It knows no language.
//!
//! A [`Recipe`] says which pointers to follow and what to copy. With privilege, it is compiled to a BPF program that
//! runs with each sample. Otherwise [`Recipe::run`] interprets it, while the thread is known not to run. Both give the
//! same [`items`].
//!
//! This crate is a part of `sampan` and has no stable interface of its own. Depend on `sampan`.

pub mod bpf;
mod bytecode;
mod expression;
mod interpreter;
mod items;
mod memory;
mod recipe;
pub mod stack;
pub mod table;

pub use expression::{Expr, Operator, Var};
pub use interpreter::Inputs;
pub use items::{Item, items};
pub use memory::{Memory, ProcessMemory, Segments};
pub use recipe::{Block, Loop, MOST_COPIED, Recipe, Statement, WINDOW, input};
pub use table::Table;
