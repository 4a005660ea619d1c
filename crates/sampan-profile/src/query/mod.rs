//! The questions that a profile answers.

pub(crate) mod calls;
pub(crate) mod events;
pub(crate) mod filter;
pub(crate) mod merge;
pub(crate) mod metrics;
pub(crate) mod paths;
pub(crate) mod pattern;
pub(crate) mod ranking;
mod time;
pub(crate) mod tree;
mod unmeasured;
