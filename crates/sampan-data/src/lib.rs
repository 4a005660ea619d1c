//! Typed performance event records, and the perf.data reader and writer.
//!
//! This crate is a part of `sampan` and has no stable interface of its own. Depend on `sampan`.
