//! The integration tests of `sampan-cli`, with a module for each topic.

mod annotate;
mod corpus;
mod diff;
mod doctor;
mod list;
mod made_up_files;
mod names;
mod optimisers;
mod page;
mod perf_files;
mod record;
mod record_guests;
mod report;
mod sample_fields;
mod snapshot;
mod stack_cases;
mod stat;
mod unwinding;
mod viewer;

sampan_testkit::main!();
