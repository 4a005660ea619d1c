//! The integration tests of `sampan-stack`, with a module for each topic.

mod symbols;
mod elf;
mod unwind;

sampan_testkit::main!();
