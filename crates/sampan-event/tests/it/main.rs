//! The integration tests of `sampan-event`, with a module for each topic.

mod names;

sampan_testkit::main!();
