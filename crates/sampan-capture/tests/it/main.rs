//! The integration tests of `sampan-capture`, with a module for each topic.

sampan_testkit::main!();
