//! The records that sampan adds to a recording, which other tools skip.

use std::ffi::OsString;
use std::sync::Arc;

use crate::{Cpu, Pid, Tid, Warning};

/// Says that sampan wrote the recording, and how.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Marker {
    /// Keys and their values. A key may repeat.
    pub entries: Vec<(String, String)>,
}

impl Marker {
    /// The key for how stacks were taken: `dwarf`, `fp`, `lbr` or `none`.
    pub const CALL_GRAPH: &str = "call-graph";
    /// The key for the architecture, as `uname -m` spells it.
    pub const ARCH: &str = "arch";
    /// The key for the recorder's command line, repeated for each argument.
    pub const ARGUMENT: &str = "argument";
    /// The key for a core type of a hybrid CPU, repeated for each: its PMU's number, its CPUs and its name.
    pub const CORE_TYPE: &str = "core-type";
    /// The key for the name of the machine.
    pub const HOSTNAME: &str = "hostname";
    /// The key for the kernel's release.
    pub const OS_RELEASE: &str = "os-release";
    /// The key that is `complete` when a sample without a note has a complete stack.
    pub const STACKS: &str = "stacks";

    /// Adds an entry.
    pub fn push(&mut self, key: impl Into<String>, value: impl Into<String>) {
        self.entries.push((key.into(), value.into()));
    }

    /// The first value of a key.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.entries.iter().find(|entry| entry.0 == key).map(|entry| entry.1.as_str())
    }
}

/// The text behind the label id of later samples.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Label {
    /// The id.
    pub id: u32,
    /// The text.
    pub text: String,
}

impl Label {
    /// Gives an id its text.
    pub fn new(id: u32, text: impl Into<String>) -> Self {
        Self { id, text: text.into() }
    }
}

/// Names for addresses in one module. A module's names may be spread over many records.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Names {
    /// Identifies the module. The format gives these bytes no meaning.
    pub module: Vec<u8>,
    /// The addresses. In order of offset they take the least room.
    pub addresses: Vec<NamedAddress>,
    /// If root looked the names up, the id of the other user who could have chosen their source paths.
    /// Several users are `u32::MAX`.
    pub untrusted_uid: Option<u32>,
}

impl Names {
    /// The names of a module.
    pub fn new(module: impl Into<Vec<u8>>, addresses: Vec<NamedAddress>) -> Self {
        Self { module: module.into(), addresses, untrusted_uid: None }
    }
}

/// The functions at one place in a module.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct NamedAddress {
    /// The offset in the module.
    pub offset: u64,
    /// The address that the binary itself gives the place.
    pub address: u64,
    /// The functions, innermost first: all but the last are inlined.
    pub frames: Vec<NamedFrame>,
}

impl NamedAddress {
    /// The functions at a place.
    pub fn new(offset: u64, address: u64, frames: Vec<NamedFrame>) -> Self {
        Self { offset, address, frames }
    }
}

/// A function and a place in its source.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct NamedFrame {
    /// The function's name.
    pub function: Arc<str>,
    /// The source file.
    pub file: Option<Arc<str>>,
    /// The line in it.
    pub line: Option<u32>,
    /// Where the function is defined, if functions from other places may have its name.
    #[doc(hidden)]
    pub definition: Option<Definition>,
}

/// What tells a function from others of its name.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Definition {
    /// Its source file.
    pub file: Arc<str>,
    /// A line near its start, or 0 if the file has no other function of that name.
    pub line: u32,
}

impl Definition {
    /// A place in `file`.
    pub fn new(file: Arc<str>, line: u32) -> Self {
        Self { file, line }
    }
}

impl NamedFrame {
    /// A function, with its place if that is known.
    pub fn new(function: impl Into<Arc<str>>, file: Option<Arc<str>>, line: Option<u32>) -> Self {
        Self { function: function.into(), file, line, definition: None }
    }
}

/// The arguments of a process from some time on.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CommandLine {
    /// The process.
    pub pid: Pid,
    /// The time of its exec in nanoseconds; 0 if it was already running.
    pub time: u64,
    /// The program and its arguments. A file keeps the first 60,000 bytes or so.
    pub arguments: Vec<OsString>,
}

impl CommandLine {
    /// The arguments of a process.
    pub fn new(pid: Pid, time: u64, arguments: Vec<OsString>) -> Self {
        Self { pid, time, arguments }
    }
}

/// CPU time that a thread has used, and that no sample stands for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Unsampled {
    /// The process, or [`Pid::NONE`] if it is not known.
    pub pid: Pid,
    /// The thread, or [`Tid::NONE`] if it is not known.
    pub tid: Tid,
    /// When the recorder found it, in nanoseconds. That is usually within a tenth of a second.
    pub time: u64,
    /// The times between which it was used.
    pub between: [u64; 2],
    /// The CPU on which the thread was last seen.
    pub cpu: Option<Cpu>,
    /// The index of the event that would have sampled it.
    pub event: usize,
    /// How much of that event it is.
    pub period: u64,
    /// The part of `period` that was spent in a kernel that the event excludes.
    pub in_kernel: u64,
}

impl Unsampled {
    /// A part of the first event that a thread has used.
    pub fn new(pid: Pid, tid: Tid, period: u64) -> Self {
        Self { pid, tid, period, ..Self::default() }
    }
}

/// What the recorder knew at the end. A recording of sampan's without one is unfinished.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// The CPU time that the target used, in nanoseconds.
    pub cpu_time_ns: Option<u64>,
    /// Samples that the recorder dropped to keep up.
    pub samples_shed: u64,
    /// Stacks that the recorder shortened to keep up.
    pub stacks_shortened: u64,
    /// How long the recording ran, in nanoseconds.
    pub duration_ns: u64,
    /// What a reader of the profile should know.
    pub warnings: Vec<Warning>,
    /// The cycles that the target used, sampled or not, if cycles were sampled, also in the kernel.
    pub cycles: Option<u64>,
    /// How long each event had a counter, by its index. Empty if none needed one.
    pub event_times: Vec<EventTime>,
}

/// How long an event wanted a counter, and how long it had one. The two differ if it was multiplexed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct EventTime {
    /// The nanoseconds for which the target ran on the event's CPUs.
    pub enabled_ns: u64,
    /// The part of them in which the event was counting.
    pub running_ns: u64,
    /// What it counted meanwhile, sampled or not.
    pub count: u64,
}

impl EventTime {
    /// The two times of an event.
    pub fn new(enabled_ns: u64, running_ns: u64) -> Self {
        Self { enabled_ns, running_ns, count: 0 }
    }

    /// The same with its count.
    pub fn with_count(self, count: u64) -> Self {
        Self { count, ..self }
    }
}
