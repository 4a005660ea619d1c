//! The integration tests of `sampan-testkit`, with a module for each topic.

mod kit;
mod machines;

sampan_testkit::main!();
