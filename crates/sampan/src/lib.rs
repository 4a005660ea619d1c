//! Count, sample and profile with Linux's performance events.
//!
//! sampan measures this program, a command, a running process, a cgroup or the whole machine, and
//! gives the results in memory. It needs Linux 5.10 or later on x86-64 or aarch64. For a user's own
//! processes it needs no root, no frame pointers and no hardware counters.
//!
//! # Count events
//!
//! ```
//! let mut counters = sampan::Counters::builder().events("task-clock,page-faults").open()?;
//! let (_buffer, counts) = counters.measure(|| vec![1u8; 1 << 24])?;
//! assert!(counts.value("page-faults") > Some(0));
//! # Ok::<(), sampan::Error>(())
//! ```
//!
//! Events have perf's names, such as `cycles:u`, `{instructions,branches}`, `sched:sched_switch` and
//! `mem:0x404028/8:w`. [`EventList`] has those of this machine.
//!
//! # Find a hot spot
//!
//! ```
//! # #[cfg(feature = "stacks")] {
//! # fn work() { (0..1_000_000).for_each(|step| _ = std::hint::black_box(step)) }
//! use sampan::{Format, Recorder, WriteOptions};
//!
//! let recorder = Recorder::builder().start()?; // this process
//! work();
//! let profile = recorder.stop()?;
//! for row in profile.functions().iter().take(5) {
//!     println!("{:6} {}", row.self_cost().samples(), row.function().name());
//! }
//! let mut flame_graph = Vec::new();
//! profile.write(Format::Svg, &WriteOptions::new(), &mut flame_graph)?;
//! # }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Where to start
//!
//! | To | Use | Feature |
//! |---|---|---|
//! | Count events, in all or by thread or CPU | [`Counters`] | |
//! | See why code is slow: top-down, caches, memory bandwidth | [`CountersBuilder::metric_groups`], [`TopDown`], [`MetricList`] | |
//! | Total them for named parts of the code | [`Regions`], [`region()`] | |
//! | Be told each time that N events have happened | [`Notifier`] | |
//! | Choose what is measured | [`Target`], [`PausedCommand`], [`OwnCgroup`] | |
//! | See what this machine and user can do | [`EventList`], [`Diagnosis`] | |
//! | Sample stacks | [`Recorder`] | `stacks` |
//! | Query, compare and draw the result | [`Profile`], [`Comparison`], [`mod@profile`], [`annotate`] | `stacks` |
//! | Get a ratio of events for each function | [`MetricReport`] | `stacks` |
//! | See every thread's stack now | [`Snapshot`] | `stacks` |
//! | Watch a variable | [`Variable`], [`Trigger`] | `stacks` |
//! | Time system calls | [`Tracer`] | `stacks` |
//! | Read a perf.data | [`open`], [`ProfileReader`], [`RecordReader`], [`Script`], [`BranchReport`], [`MemoryReport`] | `stacks` |
//! | Write one | [`RecorderBuilder::output`], [`Writer`], [`Converter`] | `stacks` |
//!
//! # Features
//!
//! All are on by default. Without them, the crate has no DWARF, compression or network code.
//!
//! | Feature | Adds |
//! |---|---|
//! | `stacks` | Unwinding, function names, profiles and recordings |
//! | `zstd` | Compressed recordings. It needs a C compiler |
//! | `export` | The formats of pprof, the Firefox Profiler and speedscope |
//! | `debuginfod` | Debug data from the servers in `DEBUGINFOD_URLS`. It needs a C compiler |
//! | `libpfm` | Vendors' event names, from the system's `libpfm.so.4` if there is one |
//! | `metrics-file` | Metrics from a file in perf's JSON form |
//!
//! # What to expect
//!
//! - A builder describes a measurement, and the handle that it opens owns the descriptors, rings and
//!   threads. Dropping the handle releases them.
//! - The library does not print, exit, or panic on bad input. An [`Error`] says what failed, why, and
//!   what to do about it.
//! - It changes no setting of the machine. Where it must do with less, such as `cpu-clock` in place of
//!   `cycles`, a [`Warning`] of the result says so.
//! - A program that follows one release's guides and examples builds with the later releases. The changelog
//!   has the upgrade steps for any other public item that changes. Items that are hidden from the
//!   documentation, and the `sampan-*` crates that this one is made of, may change without notice.

mod attach;
#[cfg(feature = "stacks")]
mod capture;
mod clock;
mod count;
mod duration;
#[doc(hidden)]
pub mod internal;
mod lock;
mod machine;
mod notify;
#[cfg(feature = "stacks")]
mod output;
mod own_cgroup;
mod own_threads;
#[cfg(feature = "stacks")]
mod parallel;
#[cfg(feature = "stacks")]
mod pipeline;
#[cfg(feature = "stacks")]
mod read;
#[cfg(feature = "stacks")]
mod record;
mod region;
#[cfg(feature = "stacks")]
mod report;
#[cfg(feature = "stacks")]
mod sample_fields;
#[cfg(feature = "stacks")]
mod snapshot;
#[cfg(feature = "stacks")]
mod symbolize;
/// The part of `symbolize` that uprobes need.
#[cfg(not(feature = "stacks"))]
#[allow(dead_code)]
mod symbolize {
    mod debug_files;
    mod file;
    mod mapped;
    pub mod probe;
}
mod target;
#[cfg(feature = "stacks")]
mod trace;
#[cfg(feature = "stacks")]
mod variable;

pub use count::metrics::{ListedMetric, MetricList, MetricListBuilder, TopDown, TopDownNode};
pub use count::{
    Count, CountStatus, Counters, CountersBuilder, Counts, CpuCounts, Derived, Metric, TaskChange,
    TaskEvent, ThreadCounts,
};
pub use machine::{
    Diagnosis, EventFamily, EventList, EventListBuilder, Finding, FindingStatus, ListedEvent,
};
pub use notify::{
    Arming, Notifier, NotifierBuilder, NotifierTotals, Overflow, Overflows, Registration,
    SignalContext,
};
#[cfg(feature = "stacks")]
pub use notify::{OverflowFrame, OverflowStack};
#[cfg(feature = "stacks")]
pub use output::{Batch, Batches, Writer, WriterBuilder};
pub use own_cgroup::OwnCgroup;
#[cfg(feature = "stacks")]
pub use read::{Conversion, Converter, ProfileReader, RecordReader, open};
#[cfg(feature = "stacks")]
pub use record::{CallGraph, Progress, Recorder, RecorderBuilder};
pub use region::{Region, RegionTotal, Regions, RegionsBuilder, region};
#[cfg(feature = "stacks")]
pub use report::annotate;
#[cfg(feature = "stacks")]
pub use report::{BranchCount, BranchReport, MemoryCost, MemoryReport, MetricReport, Script};
use sampan_data::stable_sort;
pub use sampan_data::{Cpu, Pid, Tid, Warning, WarningKind};
pub use sampan_files::{Error, ErrorKind, Result};
#[cfg(feature = "stacks")]
pub use sampan_profile::{CompareOptions, Comparison, Format, Profile, Query, WriteOptions};
#[cfg(feature = "stacks")]
pub use snapshot::{
    Activity, Snapshot, SnapshotBuilder, Snapshotter, TaskSnapshot, ThreadSnapshot,
    WallClockRecorder,
};
use symbolize::probe::event_catalog;
pub use target::{PausedCommand, Target};
#[cfg(feature = "stacks")]
pub use trace::{SlowCall, SystemCall, Trace, Tracer, TracerBuilder};
#[cfg(feature = "stacks")]
pub use variable::{Access, Trigger, TriggerBuilder, Variable};

/// The parts of a [`Profile`].
///
/// A profile comes from a [`Recorder`], a [`Snapshot`], a file, or folded stacks as here. A [`Query`]
/// narrows it, and it has tables, trees and single stacks:
///
/// ```
/// use sampan::{Profile, Query};
///
/// let folded = "app;main;parse;lex 50\napp;main;parse 10\napp;main;run 40\n";
/// let profile = Profile::from_folded(folded.as_bytes())?;
/// assert_eq!(profile.functions()[0].function().name(), "lex");
///
/// let parse = profile.find_functions("parse")?[0];
/// assert_eq!(parse.total_cost().share_of(profile.total()), 0.6);
/// let calls = profile.calls(parse.function()).unwrap();
/// assert_eq!(calls.callers()[0].function().name(), "main");
///
/// let rest = profile.filter(&Query::new().exclude("parse"))?;
/// for (stack, cost) in rest.stacks() {
///     let names: Vec<_> = stack.frames().map(|frame| frame.function().name()).collect();
///     assert_eq!((names, cost.samples()), (vec!["run", "main"], 40));
/// }
/// # Ok::<(), sampan::Error>(())
/// ```
///
/// A [`Comparison`] tells a real change from noise:
///
/// ```
/// use sampan::{CompareOptions, Comparison, Profile};
///
/// let run = |parse: u32| {
///     let folded = format!("app;load 9000\napp;check 9000\napp;save 9000\napp;parse {parse}\n");
///     Profile::from_folded(folded.as_bytes())
/// };
/// let comparison = Comparison::new(&run(4000)?, &run(8000)?, &CompareOptions::new())?;
/// let slower: Vec<_> = comparison.regressions(0.05).map(|(function, _)| function.name()).collect();
/// assert_eq!(slower, ["parse"]);
/// # Ok::<(), sampan::Error>(())
/// ```
#[cfg(feature = "stacks")]
pub mod profile {
    pub use crate::report::MetricRow;
    pub use sampan_profile::{
        CallTree, Calls, Change, Cost, Digest, Event, Facts, Frame, FrameView, Function,
        FunctionCost, Gate, Group, GroupBy, Module, ModuleKind, Node, NodeKind, Sample, Stack,
        Thread, Unit, Verdict, Weight,
    };
}

/// The records of a recording, as the kernel and perf.data files give them.
///
/// A [`Batch`] and a [`RecordReader`] give them, and a [`Writer`] takes them. Make one with `new` or
/// `default`, then set its other fields:
///
/// ```
/// use sampan::Pid;
/// use sampan::records::{Record, Sample};
///
/// let pid = Pid::new(1234);
/// let mut sample = Sample::new(pid, pid.main_thread(), 1_000, 0x401000);
/// sample.cpu = Some(3.into());
/// assert_eq!(Record::from(sample).time(), Some(1_000));
/// ```
pub mod records {
    #[cfg(feature = "stacks")]
    pub use crate::pipeline::Location;
    #[cfg(feature = "stacks")]
    pub use crate::read::{DataSource, Entry};
    pub use sampan_data::{
        Branch, BuildId, Comm, CpuMode, FieldValue, FileIdentity, Lost, Mmap, NamedFrame, Record,
        Registers, Sample, SampleDetails, StackQuality, Stamp, Task, ThreadState, Truncation,
        context,
    };

    #[cfg(feature = "stacks")]
    pub use crate::output::EventDescription;
}
