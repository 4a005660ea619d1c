//! The integration tests of `sampan`, with a module for each topic.

mod count;
mod notify;

mod recorder;
mod regions;
mod writer;

sampan_testkit::main!();
