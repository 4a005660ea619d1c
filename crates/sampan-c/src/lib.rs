//! The C interface of sampan. `include/sampan.h` is generated from this source.
//!
//! Every exported function is `unsafe` for one reason: each pointer that it is given, directly or
//! in a struct, must be null or valid for what the header says of it. `boundary` turns that promise
//! into safe values, so the other modules only translate.
//!
//! All of this is frozen. Functions and constants may be added, and fields at the end of a struct.
//! A struct has no padding, holds no other struct, and zero is the default of each field.

#![allow(unsafe_code, reason = "this crate is the boundary with C")]
#![allow(non_camel_case_types, reason = "types have the names that C sees")]

#[cfg(panic = "abort")]
compile_error!("the C interface turns panics into errors, which needs panic = \"unwind\"");

#[macro_use]
mod boundary;

mod status;

mod target;

mod events;

mod counters;
mod counts;
mod following;
mod metrics;

mod frames;
mod groups;
mod notifier;
mod overflow;

mod recorder;

mod profile;
mod report;

mod comparison;

mod reader;
mod records;
mod writer;

mod snapshot;
