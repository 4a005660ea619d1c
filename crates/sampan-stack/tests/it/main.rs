//! The integration tests of `sampan-stack`, with a module for each topic.

sampan_testkit::main!();
