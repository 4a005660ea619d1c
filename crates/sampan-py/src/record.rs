//! The recorder, its batches, and the tracer of system calls.

use std::path::PathBuf;
use std::sync::Mutex;

use pyo3::prelude::*;
use sampan::records::Record;
use sampan::{Access, Batches, CallGraph, RecorderBuilder, SlowCall, Variable};

use crate::failure::Failure;
use crate::handle::Handle;
use crate::job::{lock, patiently, start, wait_for};
use crate::options::{Options, apply};
use crate::profile::describe_frame;
use crate::read::describe_live_sample;
use crate::value::{Value, list, row};

const CALL_GRAPHS: [(&str, CallGraph); 5] = [
    ("auto", CallGraph::Auto),
    ("dwarf", CallGraph::Dwarf),
    ("fp", CallGraph::FramePointers),
    ("lbr", CallGraph::Lbr),
    ("none", CallGraph::None),
];

#[pyclass(frozen, module = "sampan._sampan")]
pub struct Recorder {
    handle: Handle<sampan::Recorder>,
    batches: Option<Mutex<Batches>>,
}

#[pymethods]
impl Recorder {
    #[new]
    fn new(py: Python<'_>, options: Options<'_>) -> PyResult<Self> {
        let builder = configure(begin(py, &options)?, &options)?;
        let streams = options.flag("stream")?;
        start(py, &options, move || {
            let (recorder, batches) = if streams {
                builder.start_with_batches().map(|(it, batches)| (it, Some(Mutex::new(batches))))?
            } else {
                (builder.start()?, None)
            };
            Ok(Self { handle: Handle::new("recording", recorder), batches })
        })
    }

    fn pause(&self, py: Python<'_>) -> PyResult<()> {
        self.handle.if_open(py, |recorder| Ok(recorder.pause()?)).map(drop)
    }

    fn resume(&self, py: Python<'_>) -> PyResult<()> {
        self.handle.with(py, |recorder| Ok(recorder.resume()?))
    }

    fn reset(&self, py: Python<'_>) -> PyResult<()> {
        let done = self.handle.if_open_patiently(py, |recorder| Ok(recorder.reset()?))?;
        Ok(done.ok_or_else(|| self.handle.finished())?)
    }

    fn profile(&self, py: Python<'_>) -> PyResult<Option<Value>> {
        self.handle.if_open_patiently(py, |recorder| Ok(recorder.profile()?.into()))
    }

    fn take_profile(&self, py: Python<'_>) -> PyResult<Value> {
        let taken = self.handle.if_open_patiently(py, |it| Ok(it.take_profile()?.into()))?;
        Ok(taken.ok_or_else(|| self.handle.finished())?)
    }

    fn save(&self, py: Python<'_>) -> PyResult<Value> {
        let saved = self.handle.if_open_patiently(py, |it| Ok(it.save()?.as_path().into()))?;
        Ok(saved.ok_or_else(|| self.handle.finished())?)
    }

    fn progress(&self, py: Python<'_>) -> PyResult<Value> {
        self.handle.with(py, |recorder| {
            let progress = recorder.progress();
            Ok(row! {
                elapsed: progress.elapsed,
                samples: progress.samples,
                truncated: progress.truncated,
                lost: progress.lost,
                bytes_written: progress.bytes_written,
            })
        })
    }

    /// The next batch, or `None` at the timeout and at the end.
    fn next_batch(&self, py: Python<'_>, options: Options<'_>) -> PyResult<Option<Batch>> {
        self.handle.check_owner()?;
        let lacking = || Failure::invalid("this recording keeps no batches; give it stream=True");
        let batches = self.batches.as_ref().ok_or_else(lacking)?;
        let batch = wait_for(py, options.duration("timeout")?, |slice| {
            let mut batches = lock(batches);
            let batch = batches.next_within(slice);
            (batch.is_some() || batches.has_ended()).then_some(batch)
        });
        Ok(batch?.flatten().map(Batch))
    }

    fn stop(&self, py: Python<'_>) -> PyResult<Value> {
        // Stopping reports whatever is wrong, and must happen in any case.
        self.handle.if_open(py, |recorder| Ok(recorder.pause().is_ok()))?;
        self.handle.finish(py, |recorder| {
            let (profile, written) = recorder.stop_keeping_profile()?;
            Ok(row! { profile: profile, error: written.err() })
        })
    }
}

/// A builder that knows its target: a variable to watch, or any other.
fn begin(py: Python<'_>, options: &Options<'_>) -> PyResult<RecorderBuilder> {
    let Some(name) = options.get::<String>("variable")? else {
        let builder = sampan::Recorder::builder();
        return Ok(options.target()?.into_iter().fold(builder, RecorderBuilder::target));
    };
    let (pid, size) = (options.required::<u32>("pid")?, options.get("size")?);
    let access = if options.flag("reads")? { Access::ReadOrWrite } else { Access::Write };
    patiently(py, move || {
        let variable = size.into_iter().fold(Variable::find(pid, &name)?, Variable::with_size);
        Ok(variable.watch(access)?)
    })
}

fn configure(mut builder: RecorderBuilder, options: &Options<'_>) -> PyResult<RecorderBuilder> {
    builder = options.each::<String>("events")?.into_iter().fold(builder, |b, it| b.events(it));
    if options.get::<u64>("frequency")?.is_some() && options.get::<u64>("period")?.is_some() {
        return Err(Failure::invalid("both frequency and period are given; choose one").into());
    }
    apply!(builder, options, filter: String, frequency: u64, period: u64, branches: String);
    apply!(builder, options, data: bool, weights: bool, for_optimisers: bool, off_cpu: bool);
    apply!(builder, options, idle: bool, stack_copy_size: u32, ring_size: usize, infer_stacks: bool);
    apply!(builder, options, output: PathBuf, compress: bool, max_files: usize);
    apply!(builder, options, switch_output_at_size: u64);
    apply!(builder, options, keep_samples: bool, paused: bool, title: String, runtimes: bool);
    builder = options.shared_title()?.into_iter().fold(builder, |it, title| it.shared_title(title));
    let call_graph = options.choice("call_graph", &CALL_GRAPHS)?;
    builder = call_graph.into_iter().fold(builder, RecorderBuilder::call_graph);
    if options.flag("switch_output")? {
        builder = builder.switch_output();
    }
    let after = options.duration("switch_output_after")?;
    builder = after.into_iter().fold(builder, RecorderBuilder::switch_output_after);
    Ok(options.duration("keep_last")?.into_iter().fold(builder, RecorderBuilder::keep_last))
}

#[pyclass(frozen, module = "sampan._sampan")]
pub struct Batch(pub sampan::Batch);

#[pymethods]
impl Batch {
    fn samples(&self, py: Python<'_>) -> Value {
        let batch = &self.0;
        py.detach(|| {
            list(batch.iter().filter_map(|record| match record {
                Record::Sample(sample) => {
                    let event = batch.events().get(sample.event).map(|event| event.name());
                    Some(describe_live_sample(sample, event))
                }
                _ => None,
            }))
        })
    }
}

#[pyclass(frozen, module = "sampan._sampan")]
pub struct Tracer(Handle<sampan::Tracer>);

#[pymethods]
impl Tracer {
    #[new]
    fn new(py: Python<'_>, options: Options<'_>) -> PyResult<Self> {
        let mut builder = sampan::Tracer::builder();
        apply!(builder, options, runtimes: bool);
        builder = options.target()?.into_iter().fold(builder, |b, it| b.target(it));
        builder =
            options.duration("slower_than")?.into_iter().fold(builder, |b, it| b.slower_than(it));
        let tracer = py.detach(|| builder.start()).map_err(Failure::from)?;
        Ok(Self(Handle::new("trace", tracer)))
    }

    fn stop(&self, py: Python<'_>) -> PyResult<Value> {
        self.0.finish(py, |tracer| {
            let trace = tracer.stop()?;
            let calls = trace.calls().iter().map(|call| {
                row! {
                    name: call.name(),
                    count: call.count(),
                    errors: call.errors(),
                    total: call.total(),
                    median: call.percentile(50.0),
                    p99: call.percentile(99.0),
                    longest: call.percentile(100.0),
                }
            });
            let slow_calls = list(trace.slow_calls().iter().map(describe_slow_call));
            Ok(row! { calls: list(calls), slow_calls: slow_calls, lost: trace.lost() })
        })
    }
}

fn describe_slow_call(call: &SlowCall) -> Value {
    let stack = call.stack();
    row! {
        name: call.name(),
        result: call.result(),
        duration: call.duration(),
        pid: stack.thread().pid(),
        tid: stack.thread().tid(),
        thread: stack.thread().name(),
        frames: list(stack.frames().map(describe_frame)),
    }
}
