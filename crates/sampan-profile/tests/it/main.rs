//! The integration tests of `sampan-profile`, with a module for each topic.

sampan_testkit::main!();
