//! Overflow notifications. All come through a channel: the package calls callbacks from a thread of Python's.

use std::os::fd::AsRawFd;
use std::sync::mpsc::RecvTimeoutError;

use pyo3::prelude::*;
use sampan::{Arming, NotifierTotals, Overflow, Overflows};

use crate::failure::Failure;
use crate::handle::Handle;
use crate::job::wait_for;
use crate::options::{Options, apply};
use crate::value::{Value, list, row};

#[pyclass(frozen, module = "sampan._sampan")]
pub struct Notifier {
    handle: Handle<sampan::Notifier>,
    overflows: Overflows,
    #[pyo3(get)]
    events: Vec<String>,
    #[pyo3(get)]
    notes: Vec<String>,
}

#[pymethods]
impl Notifier {
    /// Opens it paused.
    #[new]
    fn new(py: Python<'_>, options: Options<'_>) -> PyResult<Self> {
        let events = options.each::<String>("events")?;
        let mut builder = events.into_iter().fold(sampan::Notifier::builder(), |b, it| b.group(it));
        match options.each::<u64>("period")?.as_slice() {
            [] => {}
            &[period] => builder = builder.period(period),
            periods => builder = builder.periods(periods.iter().copied()),
        }
        builder = options.target()?.into_iter().fold(builder, |b, it| b.target(it));
        match (options.get("limit")?, options.flag("auto_rearm")?) {
            (None, false) => {}
            (Some(limit), false) => builder = builder.arming(Arming::Manual(limit)),
            (limit, true) => builder = builder.arming(Arming::Automatic(limit.unwrap_or(1))),
        }
        apply!(builder, options, stack: bool, inherit: bool, ring_size: usize, queue_size: usize);
        let (notifier, overflows) =
            py.detach(|| builder.paused(true).channel()).map_err(Failure::from)?;
        let events = notifier.events().map(String::from).collect();
        let notes = notifier.notes().iter().map(ToString::to_string).collect();
        Ok(Self { handle: Handle::new("notifier", notifier), overflows, events, notes })
    }

    // A callback may call the next four while another thread stops the notifier, which is no error.

    fn pause(&self, py: Python<'_>) -> PyResult<()> {
        self.handle.if_open(py, |notifier| Ok(notifier.pause()?)).map(drop)
    }

    fn resume(&self, py: Python<'_>) -> PyResult<()> {
        self.handle.if_open(py, |notifier| Ok(notifier.resume()?)).map(drop)
    }

    fn rearm(&self, py: Python<'_>) -> PyResult<()> {
        self.handle.if_open(py, |notifier| Ok(notifier.rearm()?)).map(drop)
    }

    fn set_period(&self, py: Python<'_>, options: Options<'_>) -> PyResult<()> {
        let (member, period) = (options.required("member")?, options.required("period")?);
        self.handle.if_open(py, |notifier| Ok(notifier.set_period(member, period)?)).map(drop)
    }

    fn flush(&self, py: Python<'_>) -> PyResult<()> {
        self.handle.if_open(py, |notifier| Ok(notifier.flush()?)).map(drop)
    }

    fn totals(&self, py: Python<'_>) -> PyResult<Option<Value>> {
        self.handle.if_open(py, |notifier| Ok(totals(notifier.totals()?)))
    }

    fn fileno(&self) -> i32 {
        self.overflows.as_raw_fd()
    }

    /// The next overflow, or `None` at the timeout and at the end.
    fn receive(&self, py: Python<'_>, options: Options<'_>) -> PyResult<Option<Value>> {
        self.handle.check_owner()?;
        let received = wait_for(py, options.duration("timeout")?, |slice| {
            match self.overflows.recv_timeout(slice) {
                Ok(overflow) => Some(Some(describe(overflow))),
                Err(RecvTimeoutError::Disconnected) => Some(None),
                Err(RecvTimeoutError::Timeout) => None,
            }
        });
        Ok(received?.flatten())
    }

    fn stop(&self, py: Python<'_>) -> PyResult<Value> {
        self.pause(py)?;
        self.handle.finish(py, |notifier| Ok(totals(notifier.stop()?)))
    }
}

fn totals(totals: NotifierTotals) -> Value {
    row! {
        delivered: totals.delivered,
        lost: totals.lost,
        throttled: totals.throttled,
        missed_threads: totals.missed_threads,
    }
}

fn describe(overflow: Overflow) -> Value {
    let frames = overflow.stack().into_iter().flat_map(|stack| stack.frames()).map(|frame| {
        row! {
            function: frame.function(),
            module: Value::None,
            address: frame.address(),
            file: frame.file(),
            line: frame.line(),
            inlined: frame.is_inlined(),
            kernel: false,
        }
    });
    row! {
        member: overflow.member(),
        event: overflow.event(),
        ip: overflow.ip(),
        in_kernel: overflow.in_kernel(),
        tid: overflow.tid(),
        cpu: overflow.cpu(),
        time: overflow.time().as_nanos() as u64,
        address: overflow.address(),
        counts: overflow.counts(),
        frames: list(frames),
        quality: overflow.stack().map(|stack| stack.quality()).unwrap_or_default(),
        last: overflow.is_last(),
        rearm: overflow.is_last().then(|| Value::Rearm(Box::new(overflow.clone()))),
    }
}

/// The last overflow that a member was armed for.
#[pyclass(frozen, module = "sampan._sampan")]
pub struct Rearm(pub Overflow);

#[pymethods]
impl Rearm {
    fn rearm(&self) {
        self.0.rearm();
    }
}
