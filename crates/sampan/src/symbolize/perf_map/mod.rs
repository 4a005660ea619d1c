//! Perf maps: the files `/tmp/perf-PID.map`, in which JIT runtimes name their code.

pub(super) mod history;
pub(super) mod reader;
