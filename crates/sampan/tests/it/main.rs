//! The integration tests of `sampan`, with a module for each topic.

mod bpf_programs;
mod count;
mod earlier_recordings;
mod fuzzing;
mod limits;
mod notify;

mod recorder;
mod regions;
mod same_names;
mod uprobes;
mod warnings;
mod writer;

sampan_testkit::main!();
