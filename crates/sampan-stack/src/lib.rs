//! Address spaces, stack unwinding and symbols for sampan.
//!
//! This crate is a part of `sampan` and has no stable interface of its own. Depend on `sampan`.

pub mod disassembly;
pub mod elf;
pub mod space;
pub mod symbols;
pub mod unwind;
