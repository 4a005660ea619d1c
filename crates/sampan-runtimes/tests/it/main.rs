//! The integration tests of `sampan-runtimes`, with a module for each topic.

mod hotspot;
mod live;
mod php;
mod python;
mod ruby;
mod v8;

sampan_testkit::main!();
