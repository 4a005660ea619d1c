//! The formats of other tools.

pub(super) mod firefox;
pub(super) mod pprof;
pub(super) mod speedscope;
