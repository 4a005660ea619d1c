//! The integration tests of `sampan-cli`, with a module for each topic.

mod doctor;
mod list;
mod stack_cases;

sampan_testkit::main!();
