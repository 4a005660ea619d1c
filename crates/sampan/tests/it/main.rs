//! The integration tests of `sampan`, with a module for each topic.

mod count;

mod recorder;
mod writer;

sampan_testkit::main!();
