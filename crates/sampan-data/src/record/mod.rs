//! Records: what the kernel reports and what a recording holds, as owned values.
//!
//! Each payload has public fields. Make one with `new` or `default`, then set the rest.

mod mapping;
mod private;
mod sample;
mod task;

pub use mapping::{BuildIdRecord, FileIdentity, KERNEL_MAPPING, Ksymbol, Mmap};
pub use private::{
    CommandLine, Definition, EventTime, Label, Marker, NamedAddress, NamedFrame, Names, Summary,
    Unsampled,
};
pub use sample::{
    Branch, CounterValue, CpuMode, ReadValues, Registers, Sample, SampleDetails, StackQuality,
    ThreadState, Truncation, context,
};
pub use task::{
    Cgroup, Comm, DeferredCallchain, Lost, OtherRecord, ReadRecord, Switch, Task, Throttle,
};

use crate::{Cpu, Pid, Tid};

/// When and where the kernel wrote a record other than a sample, as far as its event asked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stamp {
    /// The index of the event that reported it.
    pub event: usize,
    /// The process and thread that were running.
    pub task: Option<(Pid, Tid)>,
    /// The time in nanoseconds. What existed before the recording began has time 0.
    pub time: Option<u64>,
    /// The CPU.
    pub cpu: Option<Cpu>,
}

impl Stamp {
    /// A stamp with only a time.
    pub fn at(time: u64) -> Self {
        Self { time: Some(time), ..Self::default() }
    }
}

macro_rules! records {
    (stamped: $($(#[$a:meta])* $stamped:ident($s:ty),)* ; plain: $($(#[$b:meta])* $plain:ident($p:ty),)*) => {
        /// One thing that happened, or one fact about a recording.
        #[derive(Clone, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Record {
            $($(#[$a])* $stamped($s),)*
            $($(#[$b])* $plain($p),)*
            /// Every ring has been emptied once since the last such record.
            FinishedRound,
        }

        impl Record {
            /// The stamp of a kernel record other than a sample.
            pub fn stamp(&self) -> Option<&Stamp> {
                match self {
                    $(Self::$stamped(record) => Some(&record.stamp),)*
                    _ => None,
                }
            }

            /// The stamp, to change it.
            #[doc(hidden)]
            pub fn stamp_mut(&mut self) -> Option<&mut Stamp> {
                match self {
                    $(Self::$stamped(record) => Some(&mut record.stamp),)*
                    _ => None,
                }
            }
        }
    };
}

records! {
    stamped:
    /// A file or memory was mapped.
    Mmap(Mmap),
    /// A thread got a name.
    Comm(Comm),
    /// A thread or process began.
    Fork(Task),
    /// A thread ended.
    Exit(Task),
    /// A full ring dropped records.
    Lost(Lost),
    /// Samples were dropped before they reached a ring. perf also ends a file with one for each
    /// event, without a time, that repeats what `Lost` records have counted.
    LostSamples(Lost),
    /// The kernel paused an event that fired too often.
    #[doc(hidden)]
    Throttle(Throttle),
    /// The kernel resumed a throttled event.
    #[doc(hidden)]
    Unthrottle(Throttle),
    /// A thread's final counts.
    #[doc(hidden)]
    Read(ReadRecord),
    /// A thread got or left a CPU.
    #[doc(hidden)]
    Switch(Switch),
    /// Kernel code, such as a BPF program, came or went.
    #[doc(hidden)]
    Ksymbol(Ksymbol),
    /// A cgroup's id and path.
    #[doc(hidden)]
    Cgroup(Cgroup),
    /// The user frames of earlier samples. Reading a file joins them to those samples.
    #[doc(hidden)]
    DeferredCallchain(DeferredCallchain),
    /// A record of any other type.
    #[doc(hidden)]
    Other(OtherRecord),
    ;
    plain:
    /// An event overflowed.
    Sample(Sample),
    /// The build id of a file.
    #[doc(hidden)]
    BuildId(BuildIdRecord),
    /// How sampan made the recording.
    #[doc(hidden)]
    Marker(Marker),
    /// The text of a label.
    #[doc(hidden)]
    Label(Label),
    /// Names for addresses in one module.
    #[doc(hidden)]
    Names(Names),
    /// The arguments of a process.
    #[doc(hidden)]
    CommandLine(CommandLine),
    /// CPU time that no sample stands for.
    #[doc(hidden)]
    Unsampled(Unsampled),
    /// The totals that close a finished recording.
    #[doc(hidden)]
    Summary(Summary),
}

impl Record {
    /// The time in nanoseconds, if the record has one.
    pub fn time(&self) -> Option<u64> {
        match self {
            Self::Sample(sample) => sample.time,
            Self::CommandLine(command) => Some(command.time),
            Self::Unsampled(unsampled) => Some(unsampled.time),
            _ => self.stamp()?.time,
        }
    }
}

macro_rules! into_record {
    ($(#[$attribute:meta] $($variant:ident($payload:ty)),*;)*) => {$($(
        #[$attribute]
        impl From<$payload> for Record {
            fn from(payload: $payload) -> Self {
                Self::$variant(payload)
            }
        }
    )*)*};
}

into_record! {
    #[doc = "Wraps it."] Sample(Sample), Mmap(Mmap), Comm(Comm);
    #[doc(hidden)] Read(ReadRecord), Switch(Switch), Ksymbol(Ksymbol), Cgroup(Cgroup), BuildId(BuildIdRecord),
        Label(Label), CommandLine(CommandLine), Summary(Summary), Unsampled(Unsampled), Marker(Marker), Names(Names);
}
