//! Reports on recordings and on counts.

pub(crate) mod advice;
pub(crate) mod run_statistics;
pub(crate) mod watch;
