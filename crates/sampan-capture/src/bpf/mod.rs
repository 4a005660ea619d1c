//! Runs recipes in the kernel, at the moment of each sample.
//!
//! A fixed dispatcher is attached to the events, since inherited ones copy their program at the fork. It tail-calls the
//! recipe of the current process. That writes its items to the CPU's ring, just ahead of the sample, and an
//! [`Assembler`] joins them.
//!
//! The items are those of [`Recipe::run`], except that a copy is all or nothing, that a page which is not resident
//! cannot be read, and that a capture ends after about 1,300 rounds of all its loops together.

mod assembler;
mod code;
mod compiler;
mod dispatcher;
mod scratch;
mod thread_pointer;
mod values;

use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use sampan_data::{Arch, Attr, AttrFlags, Cpu, Pid, ReadFormat, SampleType};
use sampan_event::bpf::{Map, MapKind, MappedWords, Program, ProgramKind};
use sampan_event::{Descriptor, cpus, limits};

pub use self::assembler::Assembler;
use self::dispatcher::SpSource;
use crate::{Recipe, Table, table};

/// With the one for the stack.
const MOST_RECIPES: u32 = 256;
const PERF_COUNT_SW_BPF_OUTPUT: u64 = 10;
/// The inode of the initial pid namespace.
const PROC_PID_INIT_INO: u64 = 0xefff_fffc;

/// Which type of program an event takes. A kprobe or a uprobe takes neither.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventKind {
    /// A hardware or software event: `BPF_PROG_TYPE_PERF_EVENT`.
    Sampled,
    /// `BPF_PROG_TYPE_TRACEPOINT`.
    Tracepoint,
}

/// A recipe of one [`BpfCapture`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RecipeId(u32);

/// What the programs know of a process. [`Inputs`](crate::Inputs) describes the numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Process {
    /// What runs instead of the recipe for the stack.
    pub recipe: Option<RecipeId>,
    pub bias: u64,
    pub salt: u64,
    pub stack_start: u64,
}

/// The programs and maps of one recording. Once it is dropped, the events that it was attached to capture nothing.
pub struct BpfCapture {
    maps: Maps,
    table: Table,
    scratch: MappedWords,
    stack_budget: i32,
    /// The offset of the thread pointer in `struct task_struct`.
    thread_pointer: i32,
    loaded: Mutex<Loaded>,
}

struct Maps {
    processes: Map,
    scratch: Map,
    table: Map,
    outputs: Map,
}

#[derive(Default)]
struct Loaded {
    /// By id. The first is that for the stack.
    recipes: Vec<Recipe>,
    kinds: Vec<Programs>,
}

/// The programs for one kind of event. A tail call cannot lead to another type of program.
struct Programs {
    kind: EventKind,
    dispatcher: Program,
    recipes: Map,
}

/// What a program is compiled for.
#[derive(Clone, Copy)]
struct Target<'a> {
    kind: EventKind,
    maps: &'a Maps,
    recipes: &'a Map,
    /// The bytes of `Item::STACK` beyond which a CPU copies no more of them, until its ring is drained.
    stack_budget: i32,
}

impl BpfCapture {
    /// Loads the programs for sampled events. `stack` is the recipe of each process that has none of its own, and
    /// `ring_bytes` the size of each CPU's ring.
    pub fn new(stack: &Recipe, most_processes: u32, ring_bytes: usize) -> io::Result<Self> {
        if !limits::may_monitor_everything() {
            let message = "BPF needs root, or CAP_BPF and CAP_PERFMON";
            return Err(io::Error::new(io::ErrorKind::PermissionDenied, message));
        }
        if !matches!(Arch::HOST, Arch::X86_64 | Arch::Aarch64) {
            let message = "BPF captures only on x86-64 and aarch64";
            return Err(io::Error::new(io::ErrorKind::Unsupported, message));
        }
        // A kernel without pid namespaces has no such file.
        if std::fs::metadata("/proc/self/ns/pid").is_ok_and(|it| it.ino() != PROC_PID_INIT_INO) {
            let message = "BPF knows processes only by their ids in the initial pid namespace";
            return Err(io::Error::new(io::ErrorKind::Unsupported, message));
        }
        let cpus = present_cpus();
        let maps = Maps {
            processes: Map::new(
                MapKind::Hash,
                dispatcher::PROCESS_SIZE as u32,
                most_processes.max(1),
            )?,
            // The value of a per-CPU array could not hold a whole copy.
            scratch: Map::new(MapKind::Array, scratch::SIZE as u32, cpus)?,
            table: Map::new(MapKind::Array, table::LEN as u32 * 8, 1)?,
            outputs: Map::new(MapKind::Events, 4, cpus)?,
        };
        let capture = Self {
            table: Table(Arc::new(maps.table.words()?)),
            scratch: maps.scratch.words()?,
            maps,
            stack_budget: (ring_bytes / 2).min(1 << 30) as i32,
            thread_pointer: thread_pointer::offset()?,
            loaded: Mutex::new(Loaded { recipes: vec![stack.clone()], kinds: Vec::new() }),
        };
        capture.programs(&mut capture.loaded(), EventKind::Sampled)?;
        Ok(capture)
    }

    /// Has each sample of `event` captured. Threads that inherit it later are captured too.
    ///
    /// A tracepoint's program belongs to the tracepoint, and not to one event. So only the first of its events is given
    /// it, and all are captured for as long as that one is open. It captures only the processes of
    /// [`set_process`](Self::set_process), and does so before any filter is applied.
    pub fn attach(&self, event: &Descriptor, kind: EventKind) -> io::Result<()> {
        let mut loaded = self.loaded();
        let dispatcher = &self.programs(&mut loaded, kind)?.dispatcher;
        if kind == EventKind::Tracepoint && event.tracepoint_runs(dispatcher)? {
            return Ok(());
        }
        event.set_bpf(dispatcher)
    }

    /// The event through which captures reach a ring. Open it for each whole CPU.
    pub fn output_attr() -> Attr {
        let ids = SampleType::IDENTIFIER | SampleType::TID | SampleType::TIME | SampleType::CPU;
        Attr {
            kind: Attr::TYPE_SOFTWARE,
            config: PERF_COUNT_SW_BPF_OUTPUT,
            sample_period: 1,
            sample_type: ids | SampleType::RAW,
            read_format: ReadFormat::TOTAL_TIME_ENABLED | ReadFormat::TOTAL_TIME_RUNNING,
            flags: AttrFlags::SAMPLE_ID_ALL | AttrFlags::USE_CLOCKID,
            clockid: Attr::CLOCK_MONOTONIC,
            ..Attr::default()
        }
    }

    /// Sends the captures of `cpu` to an event of [`output_attr`](Self::output_attr), and keeps that open. Redirect it
    /// to the ring of the samples first: one without a ring counts as full, and a full ring drops the sample.
    pub fn set_output(&self, cpu: Cpu, event: &Descriptor) -> io::Result<()> {
        self.maps.outputs.set_descriptor(cpu.get(), event.as_fd())
    }

    /// Says that the ring of `cpu` has been drained, so that half of it may be filled with stacks again.
    pub fn mark_drained(&self, cpu: Cpu) {
        let offset = cpu.get() as usize * scratch::SIZE + scratch::STACK_BYTES.1 as usize;
        if let Some(bytes) = self.scratch.as_ref().get(offset / 8) {
            bytes.store(0, Relaxed);
        }
    }

    /// Loads a recipe, for [`Process::recipe`]. There is room for 255.
    pub fn add_recipe(&self, recipe: &Recipe) -> io::Result<RecipeId> {
        let mut loaded = self.loaded();
        let id = RecipeId(loaded.recipes.len() as u32);
        if id.0 == MOST_RECIPES {
            return Err(io::Error::new(io::ErrorKind::QuotaExceeded, "too many BPF recipes"));
        }
        for programs in &loaded.kinds {
            load_recipe(id, recipe, self.target(programs.kind, &programs.recipes))?;
        }
        loaded.recipes.push(recipe.clone());
        Ok(id)
    }

    /// Adds or replaces a process. It fails with `E2BIG` if there are `most_processes` others.
    pub fn set_process(&self, pid: Pid, process: Process) -> io::Result<()> {
        self.maps.processes.set(pid.get(), &dispatcher::process_value(process))
    }

    /// Forgets a process, if it is known.
    pub fn remove_process(&self, pid: Pid) {
        let _ = self.maps.processes.remove(pid.get());
    }

    /// The table that the programs use.
    pub fn table(&self) -> Table {
        self.table.clone()
    }

    fn loaded(&self) -> MutexGuard<'_, Loaded> {
        self.loaded.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn target<'a>(&'a self, kind: EventKind, recipes: &'a Map) -> Target<'a> {
        Target { kind, maps: &self.maps, recipes, stack_budget: self.stack_budget }
    }

    /// Those for `kind`, which are loaded when they are first needed.
    fn programs<'a>(&self, loaded: &'a mut Loaded, kind: EventKind) -> io::Result<&'a Programs> {
        if let Some(index) = loaded.kinds.iter().position(|it| it.kind == kind) {
            return Ok(&loaded.kinds[index]);
        }
        let recipes = Map::new(MapKind::Programs, 4, MOST_RECIPES)?;
        let target = self.target(kind, &recipes);
        let compile = |sp| dispatcher::compile(target, self.thread_pointer, sp);
        let dispatcher = match Program::try_load(kind.program(), &compile(SpSource::Task)?) {
            Some(dispatcher) => dispatcher,
            None => Program::load(kind.program(), &compile(SpSource::Context)?)?,
        };
        for (id, recipe) in (0..).zip(&loaded.recipes) {
            load_recipe(RecipeId(id), recipe, target)?;
        }
        loaded.kinds.push(Programs { kind, dispatcher, recipes });
        Ok(&loaded.kinds[loaded.kinds.len() - 1])
    }
}

impl EventKind {
    fn program(self) -> ProgramKind {
        match self {
            Self::Sampled => ProgramKind::PerfEvent,
            Self::Tracepoint => ProgramKind::Tracepoint,
        }
    }
}

fn load_recipe(id: RecipeId, recipe: &Recipe, target: Target<'_>) -> io::Result<()> {
    let program = Program::load(target.kind.program(), &compiler::compile(recipe, target)?)?;
    target.recipes.set_descriptor(id.0, program.as_fd())
}

/// One more than the highest number of a CPU, online or not. A virtual machine may allow for hundreds more.
fn present_cpus() -> u32 {
    let text = std::fs::read_to_string("/sys/devices/system/cpu/present").ok();
    let present = text.and_then(|text| cpus::parse_list(&text).ok()).unwrap_or_else(cpus::online);
    present.last().map_or(1, |cpu| cpu.get() + 1)
}
