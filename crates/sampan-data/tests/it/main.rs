//! The integration tests of `sampan-data`, with a module for each topic.

mod corpus;
mod damage;
mod dialects;
mod fixtures;
mod generate;
mod order;
mod perf;
mod round_trip;

sampan_testkit::main!();
