//! The integration tests of `sampan`, with a module for each topic.

sampan_testkit::main!();
