//! `sampan._sampan`, the private module under the Python package.
//!
//! It hands over plain data, of which the package makes its public types. It calls no callback or
//! constructor of Python's: at its exit, the interpreter ends a daemon thread that runs such code by
//! unwinding its stack, which Rust's frames do not survive.

mod arrow;
mod column;
mod command;
mod count;
mod failure;
mod handle;
mod job;
mod machine;
mod notify;
mod options;
mod profile;
mod read;
mod record;
mod region;
mod report;
mod snapshot;
mod value;
mod write;

use pyo3::prelude::*;

#[pymodule]
mod _sampan {
    use std::ffi::OsString;
    use std::io::Write;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        column::Column,
        command::{Command, await_exit},
        count::{Counters, Counts},
        machine::{diagnose, list_events, list_metrics},
        notify::{Notifier, Rearm},
        options::seconds,
        profile::Profile,
        read::{SampleReader, convert, open, read_branches, read_memory, script},
        record::{Batch, Recorder, Tracer},
        region::{Regions, enter_region, leave_region},
        report::{Comparison, format_for},
        snapshot::{WallClockRecorder, snapshot},
        write::Writer,
    };

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        module.add("VERSION", env!("CARGO_PKG_VERSION"))
    }

    /// Runs the `sampan` command, and ends as a Rust `main` would.
    #[pyfunction]
    fn run_command(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
        py.detach(|| {
            let status = std::panic::catch_unwind(|| sampan_cli::run(arguments));
            let _ = std::io::stdout().flush();
            status.unwrap_or(101)
        })
    }
}
