//! Writing perf.data files.

use std::ffi::OsString;
use std::path::PathBuf;

use pyo3::prelude::*;
use sampan::records::{Branch, Comm, EventDescription, Mmap, Record, Sample, context};
use sampan::{Cpu, Pid, Tid};

use crate::failure::{Failure, Outcome};
use crate::handle::Handle;
use crate::job::patiently;
use crate::options::{Options, apply};
use crate::record::Batch;
use crate::value::Value;

#[pyclass(frozen, module = "sampan._sampan")]
pub struct Writer(Handle<sampan::Writer>);

impl Writer {
    fn write(&self, py: Python<'_>, record: impl Into<Record>) -> PyResult<()> {
        let record = record.into();
        self.0.with(py, |writer| Ok(writer.write(&[record])?))
    }
}

#[pymethods]
impl Writer {
    #[new]
    fn new(py: Python<'_>, options: Options<'_>) -> PyResult<Self> {
        let (call_chains, branches) = (options.flag("call_chains")?, options.get("branches")?);
        let mut builder = sampan::Writer::builder();
        for name in options.each::<String>("events")? {
            builder = builder.event(describe(&name, call_chains, &branches)?);
        }
        apply!(builder, options, title: String, compress: bool, for_optimisers: bool);
        let path: PathBuf = options.required("path")?;
        patiently(py, move || Ok(Self(Handle::new("writer", builder.create(path)?))))
    }

    fn add_batch(&self, py: Python<'_>, batch: &Batch) -> PyResult<()> {
        let batch = batch.0.clone();
        let done = self.0.if_open_patiently(py, move |writer| Ok(writer.write_batch(&batch)?))?;
        Ok(done.ok_or_else(|| self.0.finished())?)
    }

    fn add_process(&self, py: Python<'_>, options: Options<'_>) -> PyResult<()> {
        let pid: u32 = options.required("pid")?;
        self.0.with(py, |writer| Ok(writer.add_process(pid)?))
    }

    fn add_thread(&self, py: Python<'_>, options: Options<'_>) -> PyResult<()> {
        let (pid, tid) = task(&options)?;
        self.write(py, Comm::new(pid, tid, options.required::<OsString>("name")?))
    }

    fn add_mapping(&self, py: Python<'_>, options: Options<'_>) -> PyResult<()> {
        let (pid, path) = (task(&options)?.0, options.required::<PathBuf>("path")?);
        let (start, length) = (options.required("start")?, options.required("length")?);
        self.write(py, Mmap::new(pid, start, length, options.required("offset")?, path))
    }

    fn add_sample(&self, py: Python<'_>, options: Options<'_>) -> PyResult<()> {
        let (pid, tid) = task(&options)?;
        let mut sample = Sample::new(pid, tid, options.required("time")?, options.required("ip")?);
        sample.event = options.required("event")?;
        sample.period = options.required("period")?;
        sample.cpu = options.get("cpu")?.map(Cpu::new);
        let callers: Vec<u64> = options.required("callers")?;
        if options.flag("call_chains")? {
            sample.callchain = [&[context::USER, sample.ip], &callers[..]].concat();
        } else if !callers.is_empty() {
            return Err(Failure::invalid("callers need a writer with call_chains=True").into());
        }
        for (source, target) in options.required::<Vec<(u64, u64)>>("branches")? {
            sample.details_mut().branches.push(Branch::new(source, target));
        }
        self.write(py, sample)
    }

    fn flush(&self, py: Python<'_>) -> PyResult<()> {
        let done = self.0.if_open_patiently(py, |writer| Ok(writer.flush()?))?;
        Ok(done.ok_or_else(|| self.0.finished())?)
    }

    fn stop(&self, py: Python<'_>) -> PyResult<Value> {
        self.0.finish(py, |writer| Ok(writer.finish().map(|()| Value::Row(Vec::new()))?))
    }
}

fn describe(name: &str, call_chains: bool, branches: &Option<String>) -> Outcome<EventDescription> {
    let mut event = EventDescription::new(name)?;
    if call_chains {
        event = event.with_call_chains();
    }
    Ok(branches.iter().try_fold(event, |event, filters| event.with_branches(filters))?)
}

/// Without a thread, it is the process's first.
fn task(options: &Options<'_>) -> PyResult<(Pid, Tid)> {
    let pid = Pid::new(options.required("pid")?);
    Ok((pid, options.get("tid")?.map_or(pid.main_thread(), Tid::new)))
}
