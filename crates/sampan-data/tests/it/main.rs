//! The integration tests of `sampan-data`, with a module for each topic.

sampan_testkit::main!();
