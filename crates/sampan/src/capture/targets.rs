//! The processes whose threads are captured, and the runtime that each has loaded.

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use sampan_capture::{Inputs, ProcessMemory, Table};
use sampan_data::{Mmap, Pid, Record, Tid};
use sampan_event::procfs;
use sampan_runtimes::{Jit, LANGUAGES, Language, Runtime};
use sampan_stack::elf::FileOffset;
use sampan_stack::unwind::{JitFrame, JitLayout};

use crate::lock::lock;
use crate::symbolize::Binary;
use crate::symbolize::module::MAP_SHARED;

/// The kernel reports an exec before it has set `mm->start_stack`. Most programs that end sooner need no reading at all.
const SETTLING_NS: u64 = 2_000_000;

/// A runtime in one process.
#[derive(Clone)]
pub(crate) struct LoadedRuntime {
    pub(crate) binary: Arc<Binary>,
    pub(crate) runtime: Arc<dyn Runtime>,
    /// Its index in [`LANGUAGES`].
    pub(crate) language: usize,
    pub(crate) bias: u64,
    /// The addresses of its own code, and of the process's JIT code in shared memory.
    code: Range<u64>,
    shared_jit: Range<u64>,
}

impl LoadedRuntime {
    /// The one that a mapping of `binary` loads, if any.
    pub(crate) fn mapped_by(mmap: &Mmap, binary: &Arc<Binary>) -> Option<Self> {
        let (language, runtime) = binary.runtime()?;
        let runtime = runtime.as_ref().ok()?.clone();
        let address = binary.elf().address_of_mapping(FileOffset(mmap.offset), mmap.len)?;
        Some(Self {
            binary: binary.clone(),
            runtime,
            language: *language,
            bias: mmap.start.wrapping_sub(address.0),
            code: mmap.start..mmap.start.saturating_add(mmap.len),
            shared_jit: 0..0,
        })
    }

    /// Whether its process still has it. A source that reads `/proc` does not learn of an exec in any other way.
    fn is_mapped_in(&self, pid: Pid) -> bool {
        let mappings = procfs::mappings(pid).unwrap_or_default();
        mappings.is_empty()
            || mappings.iter().any(|mapping| mapping.range.contains(&self.code.start))
    }

    /// Whether a process that has this runtime is to have `new` instead. One with frames of its own comes first.
    pub(crate) fn gives_way_to(&self, new: &Self, pid: Pid) -> bool {
        new.runtime.has_frames() && !self.runtime.has_frames() || !self.is_mapped_in(pid)
    }

    /// Takes note of a mapping of JIT code.
    pub(crate) fn add_jit(&mut self, mmap: &Mmap) {
        if mmap.flags & MAP_SHARED != 0 {
            let (Range { start, end }, new_end) =
                (self.shared_jit.clone(), mmap.start.saturating_add(mmap.len));
            let is_inside = start <= mmap.start && new_end <= end;
            self.shared_jit = if is_inside { start..end } else { mmap.start..new_end };
        }
    }

    pub(crate) fn is_evaluator(&self, address: u64) -> bool {
        let in_binary = address.wrapping_sub(self.bias);
        self.runtime.evaluator().iter().any(|range| range.contains(&in_binary))
            || self.shared_jit.contains(&address) && self.runtime.jit() == Some(Jit::InEvaluator)
    }

    /// The frame of the JIT code at `address`, if that may be this runtime's.
    pub(crate) fn jit_frame(&self, address: u64) -> Option<JitFrame> {
        let layout = match self.runtime.jit()? {
            Jit::Called(offset) => JitLayout::ReturnAddressAt(offset),
            Jit::InEvaluator => {
                let evaluator = self
                    .runtime
                    .evaluator()
                    .first()
                    .filter(|_| self.shared_jit.contains(&address))?;
                JitLayout::SameAs(
                    evaluator.start.checked_add(self.bias)?
                        ..evaluator.end.checked_add(self.bias)?,
                )
            }
        };
        Some(JitFrame { layout, callers: self.code.clone() })
    }

    pub(crate) fn language(&self) -> &'static Language {
        LANGUAGES[self.language]
    }
}

#[derive(Clone, Default)]
pub(super) struct Target {
    pub(super) runtime: Option<LoadedRuntime>,
    pub(super) salt: u64,
    pub(super) stack_start: u64,
    /// Whether a trigger's samples of it are worth a capture although it has no runtime.
    pub(super) wants_stacks: bool,
}

/// What a record has done to a process.
pub(super) enum Change {
    Updated(Pid),
    /// It has a runtime now.
    Loaded(Pid),
}

#[derive(Default)]
struct Process {
    target: Target,
    threads: FxHashSet<Tid>,
    /// The time of the last record that said what it runs. Those of two CPUs may come in either order.
    known_at: u64,
}

#[derive(Default)]
struct State {
    processes: FxHashMap<Pid, Process>,
    /// The processes whose first stack has yet to be looked up, each with the time of its exec.
    settling: FxHashMap<Pid, u64>,
}

pub(super) struct Targets {
    pub(super) table: Table,
    state: Mutex<State>,
}

fn salt(pid: Pid, time: u64) -> u64 {
    FxBuildHasher.hash_one((pid, time))
}

impl Targets {
    pub(super) fn new(table: Table) -> Self {
        Self { table, state: Mutex::default() }
    }

    pub(super) fn get(&self, pid: Pid) -> Option<Target> {
        lock(&self.state).processes.get(&pid).map(|process| process.target.clone())
    }

    pub(super) fn runtime(&self, pid: Pid) -> Option<LoadedRuntime> {
        self.get(pid)?.runtime
    }

    pub(super) fn with_runtimes(&self) -> Vec<Pid> {
        let processes = &lock(&self.state).processes;
        processes
            .iter()
            .filter(|(_, it)| it.target.runtime.is_some())
            .map(|(&pid, _)| pid)
            .collect()
    }

    pub(super) fn want_stacks(&self, pid: Pid) {
        lock(&self.state).processes.entry(pid).and_modify(|it| it.target.wants_stacks = true);
    }

    pub(super) fn observe(&self, record: &Record) -> Option<Change> {
        let (State { processes, settling }, time) =
            (&mut *lock(&self.state), record.time().unwrap_or(0));
        let (pid, tid, inherited) = match record {
            Record::Fork(fork) if fork.preexisting && !processes.contains_key(&fork.pid) => {
                (fork.pid, fork.tid, None)
            }
            Record::Fork(fork) if fork.preexisting || fork.pid == fork.parent_pid => {
                processes.entry(fork.pid).or_default().threads.insert(fork.tid);
                return None;
            }
            Record::Fork(fork) => {
                (fork.pid, fork.tid, processes.get(&fork.parent_pid).map(|it| it.target.clone()))
            }
            Record::Comm(comm) if comm.exec => (comm.pid, comm.tid, None),
            Record::Exit(exit) => {
                let threads = &mut processes.get_mut(&exit.pid)?.threads;
                threads.remove(&exit.tid);
                return threads.is_empty().then(|| {
                    processes.remove(&exit.pid);
                    settling.remove(&exit.pid);
                    Change::Updated(exit.pid)
                });
            }
            _ => return None,
        };
        let process = processes.entry(pid).or_default();
        if time < process.known_at {
            return None;
        }
        let target = Target { salt: salt(pid, time), ..inherited.unwrap_or_default() };
        settling.remove(&pid);
        settling.extend((target.stack_start == 0).then_some((pid, time)));
        let change =
            if target.runtime.is_some() { Change::Loaded(pid) } else { Change::Updated(pid) };
        *process = Process { target, threads: FxHashSet::from_iter([tid]), known_at: time };
        Some(change)
    }

    /// A process keeps the first runtime that it loads.
    pub(super) fn load(&self, mmap: &Mmap, runtime: LoadedRuntime) -> Option<Change> {
        let (mut state, time) = (lock(&self.state), mmap.stamp.time.unwrap_or(0));
        let process = state.processes.entry(mmap.pid).or_default();
        process.target.runtime.as_ref().is_none_or(|old| old.gives_way_to(&runtime, mmap.pid)).then(
            || {
                (process.target.runtime, process.target.salt) =
                    (Some(runtime), salt(mmap.pid, time));
                process.known_at = time;
                Change::Loaded(mmap.pid)
            },
        )
    }

    /// How long it takes for all processes to settle, at most. `None` if they have.
    pub(super) fn settling_time(&self) -> Option<Duration> {
        (!lock(&self.state).settling.is_empty()).then_some(Duration::from_nanos(SETTLING_NS))
    }

    /// Looks up the first stack of each process that has settled, and gives those processes.
    pub(super) fn read_stack_starts(&self, now: u64) -> Vec<Pid> {
        let State { processes, settling } = &mut *lock(&self.state);
        let settled = settling.extract_if(|_, time| now.saturating_sub(*time) >= SETTLING_NS);
        let read = |(pid, _): (Pid, u64)| {
            let target = &mut processes.get_mut(&pid)?.target;
            target.stack_start = procfs::thread_stat(pid, pid.main_thread())?.stack_start;
            (target.stack_start != 0).then_some(pid)
        };
        settled.filter_map(read).collect()
    }

    /// The top of a process's first stack, which is looked up if that has not been done.
    pub(super) fn stack_start(&self, pid: Pid, tid: Tid) -> u64 {
        let start = procfs::thread_stat(pid, tid).map_or(0, |stat| stat.stack_start);
        lock(&self.state)
            .processes
            .entry(pid)
            .and_modify(|process| process.target.stack_start = start);
        start
    }
}

/// Captures threads in user space. Its owner must know that they do not run meanwhile.
pub(crate) struct ThreadReader {
    pub(super) targets: Arc<Targets>,
    pub(super) memory: ProcessMemory,
}

impl ThreadReader {
    pub(super) fn new(targets: Arc<Targets>) -> Self {
        Self { targets, memory: ProcessMemory::new(Tid::NONE) }
    }

    /// The frames that the runtime of its process has for a thread. Empty if there is no runtime.
    pub(crate) fn runtime_frames(&mut self, pid: Pid, tid: Tid) -> Vec<u8> {
        let mut capture = Vec::new();
        if let Some(target) = self.targets.get(pid).filter(|target| target.runtime.is_some()) {
            self.run(&target, tid, (0, 0), &mut capture);
        }
        capture
    }

    /// Runs the recipe of the target's runtime, if any, and gives the inputs for further recipes.
    pub(super) fn run(
        &mut self,
        target: &Target,
        tid: Tid,
        (sp, r14): (u64, u64),
        capture: &mut Vec<u8>,
    ) -> Inputs {
        let mut inputs = Inputs {
            sp,
            r14,
            salt: target.salt,
            stack_start: target.stack_start,
            ..Inputs::of_thread(tid)
        };
        self.memory.renew(tid);
        if let Some(LoadedRuntime { runtime, bias, .. }) = &target.runtime {
            inputs.bias = *bias;
            runtime.recipe().run(&inputs, &mut self.memory, &self.targets.table, capture);
        }
        inputs
    }
}
