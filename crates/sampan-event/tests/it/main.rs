//! The integration tests of `sampan-event`, with a module for each topic.

sampan_testkit::main!();
