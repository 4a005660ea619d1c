//! Address spaces, stack unwinding and symbols for sampan.
//!
//! This crate is a part of `sampan` and has no stable interface of its own. Depend on `sampan`.
#![cfg_attr(not(feature = "stacks"), allow(dead_code))]

#[cfg(feature = "stacks")]
pub mod disassembly;
pub mod elf;
#[cfg(feature = "stacks")]
pub mod space;
#[cfg(feature = "stacks")]
pub mod symbols;
#[cfg(feature = "stacks")]
pub mod unwind;
