//! Counters and their counts.

use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;

use pyo3::prelude::*;
use sampan::{Count, CountStatus, Metric, Target, TopDown};

use crate::failure::{Failure, Outcome};
use crate::handle::Handle;
use crate::job::{lock, start};
use crate::options::{Options, apply};
use crate::value::{Value, list, row};

#[pyclass(frozen, module = "sampan._sampan")]
pub struct Counts(pub sampan::Counts);

#[pymethods]
impl Counts {
    fn names(&self) -> Vec<&str> {
        self.0.iter().map(Count::name).collect()
    }

    fn find(&self, name: &str) -> Option<Value> {
        self.0.find(name).map(describe)
    }

    fn since(&self, earlier: &Self) -> PyResult<Self> {
        if self.names() != earlier.names() {
            return Err(Failure::invalid("only counts of the same events can be subtracted").into());
        }
        let mut counts = self.0.clone();
        counts.subtract(&earlier.0);
        Ok(Self(counts))
    }

    fn text(&self) -> String {
        self.0.to_string()
    }
}

fn describe(count: &Count) -> Value {
    row! {
        name: count.name(),
        value: count.value(),
        quantity: count.quantity(),
        unit: count.unit(),
        raw: count.raw(),
        time_enabled: count.time_enabled(),
        time_running: count.time_running(),
        scaled: count.is_scaled(),
        provisional: count.is_provisional(),
        supported: count.status() != CountStatus::NotSupported,
        reason: count.reason(),
        core_type: count.core_type(),
        by_core_type: list(count.by_core_type().iter().map(describe)),
    }
}

#[pyclass(frozen, module = "sampan._sampan")]
pub struct Counters {
    handle: Handle<sampan::Counters>,
    metrics: Vec<Metric>,
    /// As of the latest pause, which may add some.
    notes: Mutex<Vec<sampan::Warning>>,
}

#[pymethods]
impl Counters {
    /// Opens them switched off, except that a command is counted from its `exec`.
    #[new]
    fn new(py: Python<'_>, options: Options<'_>) -> PyResult<Self> {
        let target = options.target()?.unwrap_or_else(Target::current_process);
        let mut builder = sampan::Counters::builder().target(target);
        if let Some(events) = Some(options.each::<String>("events")?).filter(|it| !it.is_empty()) {
            builder = builder.events(events.join(","));
        }
        builder =
            options.each::<String>("metrics")?.into_iter().fold(builder, |b, it| b.metric(it));
        apply!(builder, options, filter: String, inherit: bool, per_thread: bool);
        let groups = options.each::<String>("metric_groups")?;
        builder = groups.into_iter().fold(builder, |b, it| b.metric_groups(it));
        let files = options.each::<PathBuf>("metrics_file")?;
        builder = files.into_iter().fold(builder, |b, it| b.metrics_file(it));
        apply!(builder, options, allow_missing: bool, detail: u32);
        if options.flag("paused")? {
            builder = builder.enabled(false);
        }
        let counters = start(py, &options, || Ok(builder.open()?))?;
        let (metrics, notes) = (counters.metrics().to_vec(), counters.warnings().to_vec());
        Ok(Self { handle: Handle::new("count", counters), metrics, notes: notes.into() })
    }

    #[getter]
    fn notes(&self) -> Value {
        list(lock(&self.notes).iter())
    }

    fn pause(&self, py: Python<'_>) -> PyResult<()> {
        let pause = |counters: &mut sampan::Counters| {
            counters.disable()?;
            counters.warnings().clone_into(&mut lock(&self.notes));
            Ok(())
        };
        self.handle.if_open(py, pause).map(drop)
    }

    fn resume(&self, py: Python<'_>) -> PyResult<()> {
        self.handle.with(py, |counters| Ok(counters.enable()?))
    }

    fn reset(&self, py: Python<'_>) -> PyResult<()> {
        self.handle.with(py, |counters| Ok(counters.reset()?))
    }

    fn counts(&self, py: Python<'_>) -> PyResult<Option<Counts>> {
        self.handle.if_open(py, |counters| Ok(Counts(counters.read()?.clone())))
    }

    fn parts(&self, py: Python<'_>) -> PyResult<Option<Value>> {
        self.handle.if_open(py, parts)
    }

    fn metrics(&self, counts: &Counts, elapsed: f64) -> Value {
        let (counts, elapsed) =
            (&counts.0, Duration::try_from_secs_f64(elapsed).unwrap_or_default());
        list(self.metrics.iter().map(|metric| {
            row! {
                full_name: metric.full_name(),
                name: metric.name(),
                scope: metric.scope(),
                value: metric.evaluate(counts, elapsed),
                unit: metric.unit(),
                description: metric.description(),
                coverage: metric.coverage(counts),
                machine_wide: metric.is_machine_wide(),
                reason: metric.reason(counts, elapsed),
            }
        }))
    }

    /// The counters may be closed by now, so the trees come from their metrics.
    fn top_down(&self, counts: &Counts) -> Value {
        list(TopDown::of(&self.metrics, &counts.0).iter().map(|tree| {
            let nodes = tree.nodes().iter().map(|node| {
                row! { name: node.metric().name(), level: node.level(), percent: node.percent() }
            });
            row! {
                core_type: tree.core_type(),
                nodes: list(nodes),
                bottleneck: tree.bottleneck().map(|node| node.metric().name()),
                meaning: tree.meaning(),
                event_to_record: tree.event_to_record(),
                time_share: tree.time_share(),
                why_no_bottleneck: tree.why_no_bottleneck(),
            }
        }))
    }

    fn stop(&self, py: Python<'_>) -> PyResult<Value> {
        self.pause(py)?;
        self.handle.finish(py, |mut counters| parts(&mut counters))
    }
}

/// The counts in all, by thread and by CPU. A part that these counters lack is its error.
fn parts(counters: &mut sampan::Counters) -> Outcome<Value> {
    let threads = counters.threads().map(|threads| {
        list(threads.iter().map(|thread| {
            row! {
                pid: thread.pid(),
                tid: thread.tid(),
                name: thread.name().to_string_lossy().into_owned(),
                exited: thread.has_exited(),
                counts: thread.counts(),
            }
        }))
    });
    let cpus = counters
        .cpus()
        .map(|cpus| list(cpus.iter().map(|cpu| row! { cpu: cpu.cpu(), counts: cpu.counts() })));
    Ok(row! {
        counts: counters.read()?,
        threads: threads.unwrap_or_else(Value::from),
        cpus: cpus.unwrap_or_else(Value::from),
        lost_records: counters.lost_records(),
    })
}
