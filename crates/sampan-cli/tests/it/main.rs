//! The integration tests of `sampan-cli`, with a module for each topic.

mod doctor;
mod list;
mod record;
mod record_guests;
mod report;
mod names;
mod stack_cases;
mod unwinding;
mod stat;

sampan_testkit::main!();
