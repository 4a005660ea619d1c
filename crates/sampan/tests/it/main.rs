//! The integration tests of `sampan`, with a module for each topic.

mod count;

mod recorder;
sampan_testkit::main!();
