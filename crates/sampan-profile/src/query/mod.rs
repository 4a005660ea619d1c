//! The questions that a profile answers.

pub(crate) mod ranking;
