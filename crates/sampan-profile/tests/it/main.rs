//! The integration tests of `sampan-profile`, with a module for each topic.

mod arguments;
mod browser;
mod builder;
mod comparing;
mod core_types;
mod example;
#[cfg(feature = "export")]
mod exports;
mod folded_input;
mod formats;
mod gate;
mod languages;
mod metrics;
mod page;
mod properties;
mod queries;
mod unsampled;
mod weights;

sampan_testkit::main!();
