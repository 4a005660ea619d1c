//! The things that samples refer to by number: events, modules, threads, functions and frames.

use std::borrow::Cow;
use std::fmt::Write;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use sampan_data::{BuildId, Pid, Tid};

use super::cost::Cost;
use super::event_name::EventName;
use super::interner::Interner;

/// The name of the module of code that lies in no known mapping, and of the functions of folded stacks.
pub const UNKNOWN_MODULE: &str = "[unknown]";

/// What an event's periods count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Unit {
    /// Occurrences, such as cycles or page faults.
    Count,
    /// Time.
    Nanoseconds,
    /// Memory.
    Bytes,
}

/// An event that was sampled, with its total. On a hybrid CPU it holds the samples of all core types.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub(crate) name: Arc<str>,
    pub(crate) unit: Unit,
    pub(crate) decimals: u32,
    pub(crate) total: Cost,
    pub(crate) unsampled: u64,
    pub(crate) time: sampan_data::EventTime,
    /// The sum of its periods before any filter, in the recordings that add to `time.count`.
    pub(crate) sampled_count: u64,
    /// Empty unless it was opened for each core type, or for only one.
    pub(crate) parts: Vec<Part>,
}

/// An event as it was recorded on one core type.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Part {
    /// Such as `cpu_atom/cycles/`.
    pub(crate) name: Arc<str>,
    pub(crate) core_type: Arc<str>,
    pub(crate) time: sampan_data::EventTime,
}

impl Event {
    /// The name, such as `cycles` or `cpu-clock:u`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What its periods count.
    pub fn unit(&self) -> Unit {
        self.unit
    }

    /// The decimal places in its periods: with 2, a period of 150 stands for 1.5. Zero, except for folded stacks with
    /// fractional weights.
    pub fn decimals(&self) -> u32 {
        self.decimals
    }

    /// All its samples.
    pub fn total(&self) -> Cost {
        self.total
    }

    /// How much of it is in `[unsampled]` stacks, which hold CPU time that no sample stands for.
    pub fn unsampled_period(&self) -> u64 {
        self.unsampled
    }

    /// Whether it counts the cycles of the cores, which stand for CPU time.
    pub(crate) fn is_cycles(&self) -> bool {
        self.unit == Unit::Count && EventName::parse(&self.name).counted() == "cycles"
    }
}

/// Where code came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ModuleKind {
    /// A program or a shared library.
    User,
    /// The kernel, one of its modules or a BPF program.
    Kernel,
    /// Code generated at run time.
    Jit,
    /// An address outside every known mapping.
    Unknown,
    /// The functions of an interpreted language. The module is named after it: `[Python]`.
    Runtime,
}

/// A binary, the kernel, or another source of code.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Module {
    pub(crate) path: Arc<[u8]>,
    pub(crate) name: Arc<str>,
    pub(crate) build_id: Option<BuildId>,
    pub(crate) kind: ModuleKind,
}

impl Module {
    pub(crate) fn new(path: &[u8], build_id: Option<BuildId>, kind: ModuleKind) -> Self {
        let name = match path {
            [] => UNKNOWN_MODULE.as_bytes(),
            // Not a file: `[anon:a/b]`, `//anon`.
            [b'[', ..] | [b'/', b'/', ..] => path,
            _ => path.rsplit(|&byte| byte == b'/').find(|part| !part.is_empty()).unwrap_or(path),
        };
        Self { path: path.into(), name: text(name).into(), build_id, kind }
    }

    /// The path as it was on the recorded machine. It need not be UTF-8.
    pub fn path(&self) -> &[u8] {
        &self.path
    }

    /// The last part of the path, such as `libc.so.6`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The build id, if the binary had one.
    pub fn build_id(&self) -> Option<BuildId> {
        self.build_id
    }

    /// Where the code came from.
    pub fn kind(&self) -> ModuleKind {
        self.kind
    }

    /// What its nameless code is called: `[libfoo.so]`.
    pub(crate) fn placeholder(&self) -> String {
        if self.name.starts_with('[') { self.name.to_string() } else { format!("[{}]", self.name) }
    }
}

/// A thread under one name. A thread that was renamed appears once for each name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Thread {
    pub(crate) pid: Pid,
    pub(crate) tid: Tid,
    pub(crate) name: Arc<str>,
    pub(crate) process: Arc<str>,
    /// `process` with a zero after each argument, as in `/proc/PID/cmdline`, where the arguments are known apart.
    pub(crate) command_line: Arc<str>,
    /// It stands for the outermost function of folded stacks that name no thread.
    pub(crate) is_frame: bool,
}

impl Thread {
    pub(crate) fn new(pid: Pid, tid: Tid, name: &[u8], command_line: &[u8]) -> Self {
        let command_line: Arc<str> = text(command_line).into();
        let process = match command_line.strip_suffix('\0') {
            Some(arguments) => arguments.replace('\0', " ").into(),
            None => command_line.clone(),
        };
        Self { pid, tid, name: text(name).into(), process, command_line, is_frame: false }
    }

    /// Its process.
    pub fn pid(&self) -> Pid {
        self.pid
    }

    /// Its own id.
    pub fn tid(&self) -> Tid {
        self.tid
    }

    /// Its name when the samples were taken.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its process's command line, or else that process's name.
    pub fn process(&self) -> &str {
        &self.process
    }
}

/// A function is known by its name and its module's name, so that it is the same one in another build or folder.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct FunctionRow {
    pub(crate) name: Arc<str>,
    pub(crate) module: Arc<str>,
    pub(crate) kind: ModuleKind,
    /// How many bytes at the end of the name tell the function from others so called: ` (a.c)`. A function of an
    /// interpreted language has them whenever it has a file.
    pub(crate) suffix_len: u32,
}

impl FunctionRow {
    /// The name in the source.
    pub(crate) fn source_name(&self) -> &str {
        &self.name[..self.name.len() - self.suffix_len as usize]
    }

    /// The name that it has in a profile with no other function so called: `helper`, or `main (app.py)`.
    pub(crate) fn undivided_name(&self) -> Cow<'_, str> {
        let (name, suffix) = self.name.split_at(self.source_name().len());
        let place = suffix.strip_prefix(" (").and_then(|place| place.strip_suffix(')'));
        let Some(place) = place.filter(|_| self.kind == ModuleKind::Runtime) else {
            return name.into();
        };
        let with_line = place.rsplit_once(':').filter(|(_, line)| line.parse::<u32>().is_ok());
        format!("{name} ({})", file_name(with_line.map_or(place, |(path, _)| path))).into()
    }
}

/// A function and source line at an address. With inlining, an address has several.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct FrameRow {
    pub(crate) module: u32,
    pub(crate) offset: u64,
    pub(crate) address: Option<u64>,
    pub(crate) function: u32,
    pub(crate) file: Option<u32>,
    /// Zero if unknown.
    pub(crate) line: u32,
    /// Inlined into the next outer frame.
    pub(crate) inlined: bool,
    /// It is innermost only because what it called is hidden, so its address is within a call.
    pub(crate) has_hidden_callee: bool,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Catalog {
    pub(crate) modules: Interner<Module>,
    pub(crate) threads: Interner<Thread>,
    pub(crate) labels: Interner<Arc<str>>,
    pub(crate) core_types: Interner<Arc<str>>,
    pub(crate) files: Interner<Arc<str>>,
    pub(crate) functions: Interner<FunctionRow>,
    pub(crate) frames: Interner<FrameRow>,
    /// The file and first line of each function of an interpreted language.
    pub(crate) definitions: FxHashMap<u32, (u32, u32)>,
}

impl Catalog {
    pub(crate) fn function(&mut self, module: u32, name: &str) -> u32 {
        self.function_in(module, name, None)
    }

    /// The same with its source file, whose name ends that of a language's function: `main (app.py)`.
    pub(crate) fn function_in(&mut self, module: u32, name: &str, file: Option<u32>) -> u32 {
        let Module { name: module, kind, .. } = &self.modules[module];
        let bare = file.filter(|_| *kind == ModuleKind::Runtime).and_then(|file| {
            name.strip_suffix(')')?.strip_suffix(file_name(&self.files[file]))?.strip_suffix(" (")
        });
        self.functions.intern(FunctionRow {
            name: name.into(),
            module: module.clone(),
            kind: *kind,
            suffix_len: bare.map_or(0, |bare| (name.len() - bare.len()) as u32),
        })
    }
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Bytes as text. Those that are not UTF-8 become `\xff`, so that different names stay different.
pub(crate) fn text(bytes: &[u8]) -> Cow<'_, str> {
    if let Ok(text) = str::from_utf8(bytes) {
        return text.into();
    }
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        for byte in chunk.invalid() {
            let _ = write!(text, "\\x{byte:02x}");
        }
    }
    text.into()
}
