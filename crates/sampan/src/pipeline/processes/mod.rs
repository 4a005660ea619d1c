//! The process table: the threads, mappings and modules that the records so far describe.

mod code_map;
mod generated;
mod mappings;
mod modules;
mod prelude;
mod tasks;

use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;
use sampan_data::{BuildId, Metadata, Pid, Record};
use sampan_stack::space::Region;

pub(crate) use self::code_map::CodeMap;
use self::code_map::KernelSpace;
pub(crate) use self::generated::GeneratedCode;
pub(crate) use self::mappings::void;
pub(crate) use self::modules::ModuleTable;
pub(crate) use self::tasks::{LINGER_NS, Space, Tasks, Thread};
use super::callchain::FrameAddress;
use crate::symbolize::{Binary, DumpedFunction, Module, RecordedBinaries};

/// Where the records come from.
enum Subject {
    /// Each mapping brings its binary. A prelude repeats the label records.
    Live {
        labels: Vec<Record>,
    },
    File(Arc<Mutex<RecordedBinaries>>),
}

pub(crate) struct ProcessTable {
    pub(super) tasks: Tasks,
    pub(super) kernel: KernelSpace,
    pub(super) modules: ModuleTable,
    subject: Subject,
    /// The build ids that a file lists by path, apart from its mapping records.
    listed_build_ids: FxHashMap<PathBuf, BuildId>,
    /// Whether any process has mapped JIT code.
    has_jit_code: bool,
    /// Whether any has had a jitdump.
    pub(super) has_jitdumps: bool,
    /// Whether mappings are searched for language runtimes.
    pub(super) finds_runtimes: bool,
    /// The processes that have made so many mappings that `/proc` should be asked which are left.
    pub(super) to_recheck: Vec<Pid>,
    /// A buffer for the sample in hand.
    frames: Vec<FrameAddress>,
}

impl ProcessTable {
    /// `binaries` finds those of a file, and is `None` for live processes.
    pub(super) fn new(metadata: &Metadata, binaries: Option<Arc<Mutex<RecordedBinaries>>>) -> Self {
        let mut modules = ModuleTable::default();
        let listed = metadata.build_ids.iter().map(|listed| (listed.path.clone(), listed.id));
        Self {
            tasks: Tasks::default(),
            kernel: KernelSpace::new(&mut modules),
            modules,
            subject: binaries.map_or(Subject::Live { labels: Vec::new() }, Subject::File),
            listed_build_ids: listed.collect(),
            has_jit_code: false,
            has_jitdumps: false,
            finds_runtimes: false,
            to_recheck: Vec::new(),
            frames: Vec::new(),
        }
    }

    pub(super) fn is_live(&self) -> bool {
        matches!(self.subject, Subject::Live { .. })
    }

    /// Applies a sideband record. `binary` is what a live process's mapping maps.
    pub(super) fn update(&mut self, record: &mut Record, binary: Option<Arc<Binary>>) {
        match record {
            Record::Mmap(mmap) => self.add_mapping(mmap, binary),
            Record::Ksymbol(ksymbol) => self.add_ksymbol(ksymbol),
            Record::Comm(comm) => self.tasks.rename(comm),
            Record::Fork(fork) => self.tasks.fork(fork),
            Record::Exit(exit) => self.tasks.exit(exit),
            Record::CommandLine(command) => self.tasks.set_command_line(command),
            Record::Unsampled(it) if self.tasks.knows(it.pid, it.tid) => {
                self.tasks.linger(it.tid, it.time)
            }
            Record::BuildId(listed) => {
                _ = self.listed_build_ids.insert(listed.path.clone(), listed.id)
            }
            Record::Label(_) => {
                if let Subject::Live { labels } = &mut self.subject {
                    labels.push(record.clone());
                }
            }
            _ => {}
        }
    }

    /// What a process has mapped at `address` now.
    pub(super) fn region(&self, pid: Pid, address: u64) -> Option<&Region<Arc<Module>>> {
        self.tasks.space(pid)?.find(address)
    }

    /// See [`GeneratedCode::function`].
    pub(super) fn dumped_function(
        &self,
        pid: Pid,
        address: u64,
        time: Range<u64>,
    ) -> Option<(&Arc<DumpedFunction>, Range<u64>)> {
        self.tasks.generated(pid)?.function(address, time)
    }

    /// What it has mapped in a range, from the end down.
    pub(super) fn regions_in(
        &self,
        pid: Pid,
        range: Range<u64>,
    ) -> impl Iterator<Item = &Region<Arc<Module>>> {
        self.tasks.space(pid).map(|space| space.overlapping(range)).into_iter().flatten()
    }

    pub(super) fn regions(&self, pid: Pid) -> impl Iterator<Item = &Region<Arc<Module>>> {
        self.tasks.space(pid).into_iter().flat_map(|space| space.regions())
    }
}
