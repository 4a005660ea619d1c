//! The integration tests of `sampan`, with a module for each topic.

mod count;

sampan_testkit::main!();
