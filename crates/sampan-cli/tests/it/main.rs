//! The integration tests of `sampan-cli`, with a module for each topic.

mod record;
mod doctor;
mod list;
mod report;
mod record_guests;
mod stack_cases;
mod unwinding;
mod stat;

sampan_testkit::main!();
