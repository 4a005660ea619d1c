//! Opening, switching and reading counters.

use std::ffi::c_char;
use std::mem::MaybeUninit;
use std::sync::Mutex;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use sampan::{Counters, CountersBuilder, TaskEvent};

use crate::boundary::{Failure, Outcome, Strings, lock, optional_path, optional_text, texts};
use crate::counts::{find, sampan_counts};
use crate::status::*;
use crate::target::{read_target, sampan_target};

/// What to count, and how.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sampan_counters_options {
    pub size: usize,
    /// In perf's syntax, such as "cycles:u,{instructions,branches}". The default is that of `sampan stat`.
    pub events: *const c_char,
    /// Counts tracepoints only where this holds, such as "fd == 1".
    pub filter: *const c_char,
    /// The default is the calling thread.
    pub target: *const sampan_target,
    /// Definitions such as "ipc=instructions/cycles". The events that they need are added.
    pub metrics: *const *const c_char,
    pub metric_count: usize,
    /// Counts nothing until `sampan_counters_resume`.
    pub paused: sampan_bool,
    /// Goes on without the events that cannot be counted here. Their counts say why.
    pub allow_missing: sampan_bool,
    /// Counts the threads and children that start later. The default is yes, but no for threads.
    pub inherit: sampan_choice,
    /// Keeps each thread's counts apart, for `sampan_counters_read_threads`.
    pub per_thread: sampan_bool,
    /// Whether a later thread has a figure before it exits, at a second counter for each event. The default is yes.
    pub live_threads: sampan_choice,
    /// Queues what happens to threads for `sampan_counters_next_task_event`. It implies `per_thread`.
    pub task_events: sampan_bool,
    /// Named metrics or groups of them, such as "topdown,cache". The events that they need are added.
    pub metric_groups: *const c_char,
    /// Reads more named metrics from what `perf list --json` printed. Without `metric_groups`, all are counted.
    pub metrics_file: *const c_char,
    /// Adds the events of perf's `-d`, given this many times.
    pub detail: usize,
}

/// What is known of open counters.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sampan_counters_info {
    pub size: usize,
    pub event_count: usize,
    pub metric_count: usize,
    /// Records about threads that the kernel dropped, at least. The sums stay exact.
    pub lost_records: u64,
}

/// The value of a metric.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sampan_metric {
    pub size: usize,
    pub name: *const c_char,
    /// NaN if an event in it was not counted, or if it divides by zero.
    pub value: f64,
    /// A core type such as "cpu_core", a socket such as "S0", or a device. It is empty for all of them.
    pub scope: *const c_char,
    pub unit: *const c_char,
    pub description: *const c_char,
    /// Why there is no value, and what would give one.
    pub reason: *const c_char,
    /// The least share of the time, from 0 to 1, for which one of its events had a counter.
    pub coverage: f64,
    /// It comes from units outside the cores, which count the whole machine.
    pub machine_wide: sampan_bool,
    /// The counts are of its part of the machine. They are not if the target never ran on its core type.
    pub applies: sampan_bool,
}

tagged!(sampan_counters_options, sampan_counters_info, sampan_metric);

/// Open counters for a set of events.
pub struct sampan_counters {
    pub(crate) counters: Mutex<Counters>,
    pub(crate) task_events: Option<Mutex<Receiver<TaskEvent>>>,
    pub(crate) strings: Strings,
}

impl sampan_counters {
    fn open(builder: CountersBuilder, with_task_events: bool) -> Outcome<Self> {
        let mut counters = builder.open()?;
        let task_events = with_task_events.then(|| counters.task_events()).transpose()?;
        let (counters, task_events) = (Mutex::new(counters), task_events.map(Mutex::new));
        Ok(Self { counters, task_events, strings: Strings::default() })
    }
}

/// Starts to count `events`, such as "task-clock,page-faults", on the calling thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_counters_start(
    events: *const c_char,
    counters: *mut *mut sampan_counters,
) -> sampan_status {
    call!(text(events), new(counters) => {
        let builder = Counters::builder().events(events).enabled(true);
        counters.give(sampan_counters::open(builder, false)?)
    })
}

/// Starts to count as the options say. A command is counted from its `exec`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_counters_start_with(
    options: *const sampan_counters_options,
    counters: *mut *mut sampan_counters,
) -> sampan_status {
    call!(options(options), new(counters) => {
        // SAFETY: the caller promises that each is null or valid.
        let (events, filter, target, metrics, metric_groups, metrics_file) = unsafe {(
            optional_text(options.events, "events")?,
            optional_text(options.filter, "filter")?,
            read_target(options.target)?,
            texts(options.metrics, options.metric_count, "metrics")?,
            optional_text(options.metric_groups, "metric_groups")?,
            optional_path(options.metrics_file),
        )};
        let builder = Counters::builder()
            .maybe(events, CountersBuilder::events)
            .maybe(filter, CountersBuilder::filter)
            .maybe(metric_groups, CountersBuilder::metric_groups)
            .maybe(metrics_file, CountersBuilder::metrics_file)
            .detail(options.detail.try_into().unwrap_or(u32::MAX))
            .maybe(target, CountersBuilder::target)
            .maybe(choice(options.inherit, "inherit")?, CountersBuilder::inherit)
            .maybe(choice(options.live_threads, "live_threads")?, CountersBuilder::live_threads)
            .per_thread(options.per_thread != 0 || options.task_events != 0)
            .allow_missing(options.allow_missing != 0)
            .enabled(options.paused == 0);
        let builder = metrics.into_iter().fold(builder, CountersBuilder::metric);
        counters.give(sampan_counters::open(builder, options.task_events != 0)?)
    })
}

/// Stops counting. The counts stay.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_counters_pause(counters: *mut sampan_counters) -> sampan_status {
    call!(handle(counters) => Ok(lock(&counters.counters)?.disable()?))
}

/// Goes on counting.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_counters_resume(counters: *mut sampan_counters) -> sampan_status {
    call!(handle(counters) => Ok(lock(&counters.counters)?.enable()?))
}

/// Sets every count and time to zero, and forgets the threads that have exited.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_counters_reset(counters: *mut sampan_counters) -> sampan_status {
    call!(handle(counters) => Ok(lock(&counters.counters)?.reset()?))
}

/// The count of one event so far. It fails, with the reason, if the event was not counted.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_counters_value(
    counters: *mut sampan_counters,
    event: *const c_char,
    value: *mut u64,
) -> sampan_status {
    call!(handle(counters), text(event), place(value) => {
        let mut counters = lock(&counters.counters)?;
        let count = find(counters.read()?, event)?;
        value.set(count.value().ok_or_else(|| {
            let reason = count.reason().unwrap_or_default();
            Failure::new(SAMPAN_ERROR_UNSUPPORTED, format!("{event:?} has no count: {reason}"))
        })?)
    })
}

/// The counts of the first `count` events so far, in order. It allocates nothing.
/// An event that was not counted, or a place past the last event, gets `SAMPAN_NO_VALUE`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_counters_values(
    counters: *mut sampan_counters,
    values: *mut u64,
    count: usize,
) -> sampan_status {
    call!(handle(counters), raw(values) => {
        let mut counters = lock(&counters.counters)?;
        let counts = counters.read()?;
        // SAFETY: the caller promises room for `count` of them.
        let places: &mut [MaybeUninit<u64>] =
            unsafe { std::slice::from_raw_parts_mut(values.cast_mut().cast(), count) };
        for (index, place) in places.iter_mut().enumerate() {
            place.write(counts.get(index).and_then(|it| it.value()).unwrap_or(SAMPAN_NO_VALUE));
        }
        Ok(())
    })
}

/// The counts so far, summed over the whole target, with all that is known of them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_counters_read(
    counters: *mut sampan_counters,
    counts: *mut *mut sampan_counts,
) -> sampan_status {
    call!(handle(counters), new(counts) => {
        counts.give(sampan_counts::of(lock(&counters.counters)?.read()?))
    })
}

/// What is known of the counters.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_counters_describe(
    counters: *mut sampan_counters,
    info: *mut sampan_counters_info,
) -> sampan_status {
    call!(handle(counters), result(info) => {
        let mut counters = lock(&counters.counters)?;
        info.fill(result!(sampan_counters_info {
            event_count: counters.read()?.len(),
            metric_count: counters.metrics().len(),
            lost_records: counters.lost_records(),
        }))
    })
}

/// A metric of the options, for `counts` of these counters that cover `elapsed_ns` of wall time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_counters_get_metric(
    counters: *const sampan_counters,
    counts: *const sampan_counts,
    elapsed_ns: u64,
    index: usize,
    metric: *mut sampan_metric,
) -> sampan_status {
    call!(handle(counters), handle(counts), result(metric) => {
        let open = lock(&counters.counters)?;
        let found = open.metrics().get(index).ok_or(Failure::END)?;
        let (counts, strings) = (&counts.counts, &counters.strings);
        let elapsed = Duration::from_nanos(elapsed_ns);
        metric.fill(result!(sampan_metric {
            name: strings.of(found.name()),
            value: found.evaluate(counts, elapsed).unwrap_or(f64::NAN),
            scope: strings.of(found.scope().unwrap_or_default()),
            unit: strings.of(found.unit()),
            description: strings.of(found.description()),
            reason: strings.of(found.reason(counts, elapsed).unwrap_or_default()),
            coverage: found.coverage(counts),
            machine_wide: found.is_machine_wide().into(),
            applies: found.applies_to(counts).into(),
        }))
    })
}

/// A sentence on where the counters do less than was asked, and why.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_counters_get_warning(
    counters: *const sampan_counters,
    index: usize,
    warning: *mut *const c_char,
) -> sampan_status {
    call!(handle(counters), place(warning) => {
        warning.set(counters.strings.at(lock(&counters.counters)?.warnings(), index)?)
    })
}

/// Closes the counters.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_counters_free(counters: *mut sampan_counters) -> sampan_status {
    free!(counters)
}
