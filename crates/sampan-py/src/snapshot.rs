//! Snapshots: one now, or one at every interval.

use std::path::PathBuf;

use pyo3::prelude::*;
use sampan::{Snapshot, SnapshotBuilder};

use crate::failure::{Failure, Outcome};
use crate::handle::Handle;
use crate::job::start;
use crate::options::{Options, apply};
use crate::profile::describe_frame;
use crate::value::{Value, list, row};

fn configure(options: &Options<'_>) -> PyResult<SnapshotBuilder> {
    let mut builder = options.target()?.into_iter().fold(Snapshot::builder(), |b, it| b.target(it));
    apply!(builder, options, stop: bool, kernel_frames: bool, libc_lines: bool);
    apply!(builder, options, output: PathBuf, title: String, runtimes: bool);
    builder = options.shared_title()?.into_iter().fold(builder, |it, title| it.shared_title(title));
    Ok(builder)
}

#[pyfunction]
pub fn snapshot(py: Python<'_>, options: Options<'_>) -> PyResult<Value> {
    let builder = configure(&options)?;
    start(py, &options, move || describe(&builder.arm()?.fire()?))
}

fn describe(snapshot: &Snapshot) -> Outcome<Value> {
    let threads = snapshot.threads().map(|thread| {
        row! {
            pid: thread.pid(),
            tid: thread.tid(),
            name: thread.name(),
            command: thread.command(),
            state: thread.activity().to_string(),
            system_call: thread.system_call(),
            quality: thread.quality(),
            frames: list(thread.frames().map(describe_frame)),
            _text: thread.to_string(),
        }
    });
    let tasks = snapshot.tasks().iter().map(|task| {
        let frames = task.frames().iter().map(|frame| {
            row! { function: &*frame.function, file: frame.file.as_deref(), line: frame.line }
        });
        row! { pid: task.pid(), name: task.name(), wait_reason: task.wait_reason(), frames: list(frames) }
    });
    let (mut json, mut whole) = (Vec::new(), Vec::new());
    let written =
        snapshot.write_json(&mut json).and(snapshot.write_json_with_arguments(&mut whole));
    written.map_err(|error| Failure::io("write JSON", error))?;
    Ok(row! {
        threads: list(threads),
        tasks: list(tasks),
        profile: snapshot.profile().clone(),
        warnings: list(snapshot.warnings()),
        text: snapshot.to_string(),
        json: String::from_utf8_lossy(&json).into_owned(),
        json_with_arguments: String::from_utf8_lossy(&whole).into_owned(),
    })
}

#[pyclass(frozen, module = "sampan._sampan")]
pub struct WallClockRecorder(Handle<sampan::WallClockRecorder>);

#[pymethods]
impl WallClockRecorder {
    #[new]
    fn new(py: Python<'_>, options: Options<'_>) -> PyResult<Self> {
        let builder = configure(&options)?;
        let interval = options.duration("interval")?.unwrap_or_default();
        let recorder = py.detach(|| builder.every(interval)).map_err(Failure::from)?;
        Ok(Self(Handle::new("recording", recorder)))
    }

    fn stop(&self, py: Python<'_>) -> PyResult<Value> {
        self.0.finish(py, |recorder| Ok(row! { profile: recorder.stop()? }))
    }
}
