//! The integration tests of `sampan-cli`, with a module for each topic.

sampan_testkit::main!();
