//! Reading recordings: as a profile, sample by sample, or into another report or file.

use std::path::PathBuf;

use pyo3::prelude::*;
use sampan::records::{Branch, DataSource, Entry, FieldValue, Location, Sample, context};
use sampan::{BranchReport, Converter, MemoryReport, ProfileReader, RecordReader, Script};

use crate::failure::{Failure, Outcome};
use crate::handle::Handle;
use crate::job::patiently;
use crate::options::{Options, apply};
use crate::report;
use crate::value::{Value, list, row};

const SAMPLES_AT_ONCE: usize = 128;

fn reader(options: &Options<'_>) -> PyResult<(ProfileReader, PathBuf)> {
    let mut reader = ProfileReader::new();
    apply!(reader, options, symfs: PathBuf, keep_samples: bool, split_groups: bool);
    apply!(reader, options, infer_stacks: bool);
    if let Some(view) = options.get::<String>("frames")? {
        reader = reader.frames(view.parse().map_err(Failure::from)?);
    }
    Ok((reader, options.required("path")?))
}

/// Has `work` read the records of the file that the options name.
fn with_records<T: Send + 'static>(
    py: Python<'_>,
    options: &Options<'_>,
    work: impl FnOnce(RecordReader) -> Outcome<T> + Send + 'static,
) -> PyResult<T> {
    let ((reader, path), query) = (reader(options)?, crate::profile::query(options)?);
    patiently(py, move || work(reader.open_records(path)?.filter(&query)?))
}

#[pyfunction]
pub fn open(py: Python<'_>, options: Options<'_>) -> PyResult<Value> {
    let (reader, path) = reader(&options)?;
    patiently(py, move || Ok(reader.open(path)?.into()))
}

#[pyfunction]
pub fn convert(py: Python<'_>, options: Options<'_>) -> PyResult<u64> {
    let (output, mut converter) = (options.required::<PathBuf>("output")?, Converter::new());
    apply!(converter, options, compress: bool, for_optimisers: bool);
    with_records(py, &options, move |records| Ok(converter.convert(records, output)?.samples()))
}

#[pyfunction]
pub fn script(py: Python<'_>, options: Options<'_>) -> PyResult<Value> {
    let mut script = Script::new();
    for fields in options.each::<String>("fields")? {
        script = script.fields(&fields).map_err(Failure::from)?;
    }
    apply!(script, options, call_graph: bool, max_stack: usize, inlined: bool);
    apply!(script, options, nanoseconds: bool, header: bool);
    with_records(py, &options, move |mut records| {
        let mut bytes = Vec::new();
        script.write(&mut records, &mut bytes)?;
        Ok(report::text(bytes))
    })
}

#[pyfunction]
pub fn read_branches(py: Python<'_>, options: Options<'_>) -> PyResult<Value> {
    with_records(py, &options, |records| {
        Ok(list(BranchReport::read([records])?.branches().iter().map(|branch| {
            row! {
                source: describe_location(branch.from()),
                target: describe_location(branch.to()),
                count: branch.count(),
                mispredicted: branch.mispredicted(),
                mean_cycles: branch.mean_cycles(),
            }
        })))
    })
}

#[pyfunction]
pub fn read_memory(py: Python<'_>, options: Options<'_>) -> PyResult<Value> {
    let by_function = options.flag("by_function")?;
    with_records(py, &options, move |records| {
        let report = MemoryReport::read([records])?;
        let costs = if by_function { report.functions() } else { report.sources() };
        Ok(list(costs.iter().map(|cost| {
            row! {
                source: cost.source(),
                function: cost.function(),
                samples: cost.samples(),
                latency: cost.latency(),
                longest_latency: cost.longest_latency(),
            }
        })))
    })
}

#[pyclass(frozen, module = "sampan._sampan")]
pub struct SampleReader(Handle<RecordReader>);

#[pymethods]
impl SampleReader {
    #[new]
    fn new(py: Python<'_>, options: Options<'_>) -> PyResult<Self> {
        with_records(py, &options, |records| Ok(Self(Handle::new("reader", records))))
    }

    /// Some more samples, or none at the end.
    fn read(&self, py: Python<'_>) -> PyResult<Option<Value>> {
        self.0.if_open_patiently(py, |records| {
            let mut samples = Vec::new();
            while samples.len() < SAMPLES_AT_ONCE
                && let Some(entry) = records.next_entry()?
            {
                samples.extend(entry.sample().map(|sample| describe_entry(sample, entry)));
            }
            Ok(list(samples))
        })
    }

    fn warnings(&self, py: Python<'_>) -> PyResult<Value> {
        self.0.with(py, |records| Ok(list(&records.warnings())))
    }
}

fn describe_entry(sample: &Sample, entry: Entry<'_>) -> Value {
    let branches = entry.branches().map(|(branch, source, target)| {
        describe_branch(branch, describe_location(source), describe_location(target))
    });
    let fields = entry.fields().map(|(name, value)| {
        let value = match value {
            FieldValue::Signed(number) => number.into(),
            FieldValue::Unsigned(number) => number.into(),
            FieldValue::Bytes(bytes) => Value::Bytes(bytes.into()),
            FieldValue::Text(bytes) => report::text(bytes.into()),
            other => other.to_string().into(),
        };
        list([name.into(), value])
    });
    describe_sample(sample, entry.event()).with(row! {
        thread: entry.thread_name().as_deref(),
        core_type: entry.core_type(),
        stack: list(entry.stack().iter().map(describe_location)),
        branches: list(branches),
        fields: list(fields),
    })
}

/// A sample straight from a recorder, which has addresses but no names.
pub fn describe_live_sample(sample: &Sample, event: Option<&str>) -> Value {
    let location = |address: u64| row! { address: address };
    let mut stack: Vec<_> =
        sample.callchain.iter().copied().filter(|&entry| !context::is_marker(entry)).collect();
    if stack.is_empty() {
        stack.push(sample.ip);
    }
    let branches = sample.branches().iter();
    describe_sample(sample, event).with(row! {
        thread: Value::None,
        stack: list(stack.into_iter().map(location)),
        branches: list(branches.map(|it| describe_branch(it, location(it.from), location(it.to)))),
        fields: Value::List(Vec::new()),
    })
}

fn describe_sample(sample: &Sample, event: Option<&str>) -> Value {
    let details = sample.details();
    row! {
        event: event.unwrap_or_default(),
        time: sample.time,
        pid: sample.pid,
        tid: sample.tid,
        cpu: sample.cpu,
        period: sample.period,
        ip: sample.ip,
        quality: sample.quality,
        guessed_frames: sample.guessed_addresses() as u64,
        address: details.address,
        weight: details.weight,
        data_source: details.data_source.map(|bits| DataSource::from_bits(bits).to_string()),
    }
}

fn describe_branch(branch: &Branch, source: Value, target: Value) -> Value {
    row! {
        source: source,
        target: target,
        mispredicted: (branch.mispredicted || branch.predicted).then_some(branch.mispredicted),
        cycles: Some(branch.cycles).filter(|&cycles| cycles != 0),
    }
}

fn describe_location(location: &Location) -> Value {
    let frame = location.frames().last();
    let is_native = location.language().is_none();
    row! {
        language: location.language(),
        address: if is_native { location.address() } else { 0 },
        module: location.module(),
        module_address: is_native.then(|| location.module_address()),
        function: location.function(),
        offset: location.function_offset().filter(|_| is_native),
        file: frame.and_then(|frame| frame.file.as_deref()),
        line: frame.and_then(|frame| frame.line),
        inlined: list(location.frames().iter().rev().skip(1).rev().map(|it| &*it.function)),
    }
}
