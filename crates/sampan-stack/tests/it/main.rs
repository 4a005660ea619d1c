//! The integration tests of `sampan-stack`, with a module for each topic.

mod symbols;

sampan_testkit::main!();
