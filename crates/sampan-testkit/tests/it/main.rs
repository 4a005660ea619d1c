//! The integration tests of `sampan-testkit`, with a module for each topic.

mod kit;

sampan_testkit::main!();
