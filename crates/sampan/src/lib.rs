//! Count, sample and profile with Linux's performance events.

#[cfg(feature = "stacks")]
mod analysis;
#[cfg(feature = "stacks")]
pub mod annotate;
#[cfg(feature = "stacks")]
mod binaries;
mod clock;
mod count;
mod error;
mod machine;
mod notify;
mod own_cgroup;
#[cfg(feature = "stacks")]
mod read;
#[cfg(feature = "stacks")]
mod record;
mod region;
mod service;
#[cfg(feature = "stacks")]
mod snapshot;
mod target;
#[cfg(feature = "stacks")]
mod trace;
#[cfg(feature = "stacks")]
mod variable;
#[cfg(feature = "stacks")]
mod write;

pub use count::{
    Count, CountStatus, Counters, CountersBuilder, Counts, CpuCounts, Derived, Metric, TaskChange,
    TaskEvent, ThreadCounts,
};
pub use error::{Error, ErrorKind, Result};
pub use machine::{
    Diagnosis, EventFamily, EventList, EventListBuilder, Finding, ListedEvent, Verdict,
};
pub use notify::{
    Arming, Notifier, NotifierBuilder, NotifierTotals, Overflow, Overflows, Registration,
    SignalContext,
};
#[cfg(feature = "stacks")]
pub use notify::{OverflowFrame, OverflowStack};
pub use own_cgroup::OwnCgroup;
#[cfg(feature = "stacks")]
pub use read::{
    BranchCount, BranchReport, Conversion, Converter, MemoryCost, MemoryReport, ProfileReader,
    RecordReader, Script, open,
};
#[cfg(feature = "stacks")]
pub use record::{Batch, Batches, CallGraph, Progress, Recorder, RecorderBuilder};
pub use region::{Region, RegionTotal, Regions, RegionsBuilder, region};
pub use sampan_data::{Cpu, Pid, Tid};
#[cfg(feature = "stacks")]
pub use sampan_profile::{CompareOptions, Comparison, Format, Profile, Query, WriteOptions};
#[cfg(feature = "stacks")]
pub use snapshot::{
    Activity, Snapshot, SnapshotBuilder, Snapshotter, ThreadSnapshot, WallClockRecorder,
};
pub use target::{PausedCommand, Target};
#[cfg(feature = "stacks")]
pub use trace::{SlowCall, SystemCall, Trace, Tracer, TracerBuilder};
#[cfg(feature = "stacks")]
pub use variable::{Access, Trigger, TriggerBuilder, Variable};
#[cfg(feature = "stacks")]
pub use write::{Writer, WriterBuilder};

/// The parts of a [`Profile`].
#[cfg(feature = "stacks")]
pub mod profile {
    pub use sampan_data::{BuildId, StackQuality, ThreadState, Truncation};
    pub use sampan_profile::{
        CallTree, Calls, Change, Cost, Digest, Error, Event, Facts, Frame, Function, FunctionCost,
        Group, GroupBy, Module, ModuleKind, Node, NodeId, NodeKind, Sample, Stack, Thread, Unit,
        Verdict, Weight,
    };
}

/// The records of a recording, as the kernel and perf.data files give them.
pub mod records {
    #[cfg(feature = "stacks")]
    pub use crate::read::{DataSource, Entry, Location};
    pub use sampan_data::{
        Branch, BuildId, BuildIdRecord, Cgroup, Comm, CommandLine, CounterValue, CpuMode,
        FieldValue, FileIdentity, Ksymbol, Label, Lost, Marker, Mmap, NamedAddress, NamedFrame,
        Names, ReadRecord, ReadValues, Record, Registers, Sample, SampleDetails, StackQuality,
        Stamp, Summary, Switch, Task, ThreadState, Throttle, Truncation, context,
    };

    #[cfg(feature = "stacks")]
    pub use crate::write::EventDescription;
}
