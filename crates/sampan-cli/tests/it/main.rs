//! The integration tests of `sampan-cli`, with a module for each topic.

mod annotate;
mod core_types;
mod corpus;
mod diff;
mod doctor;
mod faults;
mod function_metrics;
mod inference;
mod list;
mod list_machines;
mod long_runs;
mod made_up_files;
mod manuals;
mod names;
mod off_cpu;
mod optimisers;
mod other_users;
mod page;
mod perf_files;
mod perf_maps;
mod precise;
mod record;
mod record_guests;
mod record_machines;
mod report;
mod sample_fields;
mod shares;
mod sharing;
mod snapshot;
mod stack_cases;
mod stat;
mod trace;
mod unwinding;
mod viewer;
mod whole_machine;

sampan_testkit::main!();
