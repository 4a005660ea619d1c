//! The integration tests of `sampan-stack`, with a module for each topic.

mod elf;
mod symbols;
mod unwind;

sampan_testkit::main!();
