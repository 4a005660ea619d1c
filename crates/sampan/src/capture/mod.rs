//! Memory that must be read at the moment of a sample: the frames of a language runtime, and the rest of a deep stack.
//!
//! With privilege, a BPF program copies it with every sample. Otherwise a slower clock wakes a reader, which takes the
//! CPU from the sampled thread. Either starts for a process only when it turns out to need it.

mod delays;
mod kernel;
mod preempt;
mod targets;
mod triggers;
mod vm;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustc_hash::FxHashSet;
use sampan_capture::Table;
use sampan_data::{Attr, Pid, Record, Sample, Tid, Warning, warning};
use sampan_files::merge_untrusted_uids;
use sampan_runtimes::LANGUAGES;

pub(crate) use self::kernel::KernelCapture;
pub(crate) use self::preempt::RING as TRIGGER_RING;
use self::targets::{Change, Targets};
pub(crate) use self::targets::{LoadedRuntime, ThreadReader};
use self::triggers::Triggers;
pub(crate) use self::vm::LoadedVm;
use crate::lock::lock;
use crate::symbolize::Binary;

/// When more than one trigger in this many is missed, that is worth a warning.
const NOTABLE_MISSES: u64 = 5;

/// What a source wants captured.
pub(crate) struct Wants {
    pub(crate) runtimes: bool,
    /// The size of the kernel's copy of each stack, if the rest is wanted.
    pub(crate) stacks_beyond: Option<u64>,
    /// The indexes of the events whose samples get captures, or give their weight to samples that do.
    pub(crate) events: Vec<usize>,
}

/// How running threads are read.
pub(crate) enum Method {
    Bpf(Arc<KernelCapture>),
    /// By a clock with this attribute, whose samples have the index `event`. If `is_eager`, each thread of a runtime
    /// gets it at once.
    Preempt {
        clock: Attr,
        event: usize,
        is_eager: bool,
    },
}

enum Backend {
    Bpf(Arc<KernelCapture>),
    Preempt { triggers: Box<Mutex<Triggers>>, event: usize, is_eager: bool },
}

/// The capturing for one source and its pipeline, which use it from several threads.
pub(crate) struct LiveCapture {
    pub(crate) wants: Wants,
    targets: Arc<Targets>,
    backend: Backend,
    findings: Mutex<Findings>,
}

#[derive(Default)]
struct Findings {
    warnings: Vec<Warning>,
    /// The processes whose runtime we may not read. They keep their native stacks.
    denied: FxHashSet<Pid>,
    untrusted_uid: Option<u32>,
    /// The processes that have a virtual machine, and when any last ran code that was new to us.
    with_vm: FxHashSet<Pid>,
    learnt_at: u64,
}

/// How soon a virtual machine's samples are unwound, and how soon until it has run only known code for a while.
const PATIENCE: Duration = Duration::from_millis(20);
const URGENT_PATIENCE: Duration = Duration::from_millis(2);
const CALM_NS: u64 = 50_000_000;

/// Whether this user may not read the memory of the process that has made a mapping.
fn is_denied(mmap: &sampan_data::Mmap) -> bool {
    let probe = sampan_event::memory::read(mmap.pid.main_thread(), mmap.start, &mut [0]);
    probe.is_err_and(|it| it.kind() == std::io::ErrorKind::PermissionDenied)
}

impl LiveCapture {
    pub(crate) fn new(wants: Wants, method: Method) -> Arc<Self> {
        let table =
            if let Method::Bpf(kernel) = &method { kernel.table() } else { Table::default() };
        let targets = Arc::new(Targets::new(table));
        let backend = match method {
            Method::Bpf(kernel) => Backend::Bpf(kernel),
            Method::Preempt { clock, event, is_eager } => {
                let triggers = Box::new(Triggers::new(clock, event, targets.clone()).into());
                Backend::Preempt { triggers, event, is_eager }
            }
        };
        Arc::new(Self { wants, targets, backend, findings: Mutex::default() })
    }

    pub(crate) fn table(&self) -> &Table {
        &self.targets.table
    }

    pub(crate) fn kernel(&self) -> Option<&Arc<KernelCapture>> {
        if let Backend::Bpf(kernel) = &self.backend { Some(kernel) } else { None }
    }

    /// The index of the event of the triggers' samples, if there are triggers.
    pub(crate) fn trigger_event(&self) -> Option<usize> {
        if let Backend::Preempt { event, .. } = self.backend { Some(event) } else { None }
    }

    /// Leaves it to `enable` to turn each trigger on, so that it can pause with the samples that it stands for.
    pub(crate) fn enable_triggers_by(&self, enable: triggers::Enable) {
        self.with_triggers(|triggers| triggers.enable = enable);
    }

    pub(crate) fn trigger_attr(&self) -> Option<Attr> {
        self.with_triggers(|triggers| triggers.attr)
    }

    /// Follows a fork, an exec or an exit, as soon as the source has it.
    pub(crate) fn observe(&self, record: &Record) {
        if let (Record::Fork(fork), Backend::Preempt { triggers, .. }) = (record, &self.backend) {
            lock(triggers).inherit(fork);
        }
        if let Record::Exit(exit) = record
            && exit.tid == exit.pid.main_thread()
        {
            lock(&self.findings).with_vm.remove(&exit.pid);
        }
        self.apply(self.targets.observe(record));
    }

    /// The same for a mapping of code.
    pub(crate) fn observe_mapping(&self, mmap: &sampan_data::Mmap, binary: &Arc<Binary>) {
        if !self.wants.runtimes {
            return;
        }
        match binary.vm() {
            Some((_, Err(name))) => self.warn_of_version(name),
            Some((language, Ok(_))) if self.may_read(mmap, LANGUAGES[*language].name) => {
                self.note_owner(mmap.pid);
                lock(&self.findings).with_vm.insert(mmap.pid);
            }
            _ => {}
        }
        if let Some((_, Err(name))) = binary.runtime() {
            self.warn_of_version(name);
        }
        let Some(runtime) = LoadedRuntime::mapped_by(mmap, binary) else { return };
        let name = runtime.language().name;
        if !runtime.runtime.has_frames() {
            // Without captures, the stacks that need one are truncated, and the summary counts those.
            if self.kernel().is_some() || !self.wants.events.is_empty() && !is_denied(mmap) {
                self.apply(self.targets.load(mmap, runtime));
            }
            return;
        }
        if self.kernel().is_none() && self.wants.events.is_empty() {
            let text = format!(
                "Without privilege, only a profile of time has {name} frames; sample cpu-clock or cycles, or run as root."
            );
            return self.warn(warning!(MissingPrivilege, "{text}"));
        }
        if self.kernel().is_some() || self.may_read(mmap, name) {
            self.note_owner(mmap.pid);
            self.apply(self.targets.load(mmap, runtime));
        }
    }

    fn warn_of_version(&self, name: &str) {
        self.warn(warning!(
            MissingNames,
            "sampan cannot read the frames of {name}, so its stacks are native only."
        ));
    }

    /// Whether we may read the process that maps a runtime of the language `name`. If not, the user is told.
    fn may_read(&self, mmap: &sampan_data::Mmap, name: &str) -> bool {
        if !is_denied(mmap) {
            return true;
        }
        let cure = match sampan_event::limits::kernel_setting::<u8>("yama/ptrace_scope") {
            Some(1..) => {
                "start it with `sampan record -- COMMAND`, set kernel.yama.ptrace_scope to 0, or run as root"
            }
            _ => "run as root",
        };
        self.warn(warning!(MissingPrivilege, "The stacks have no {name} frames, since this user may not read the process's memory; {cure}."));
        lock(&self.findings).denied.insert(mmap.pid);
        false
    }

    /// How soon samples must be unwound, if any process has a virtual machine whose tables change.
    pub(crate) fn patience(&self) -> Option<Duration> {
        let Findings { with_vm, learnt_at, .. } = &*lock(&self.findings);
        let is_urgent = || crate::clock::now().saturating_sub(*learnt_at) < CALM_NS;
        (!with_vm.is_empty()).then(|| if is_urgent() { URGENT_PATIENCE } else { PATIENCE })
    }

    fn note_new_code(&self, time: u64) {
        let learnt_at = &mut lock(&self.findings).learnt_at;
        *learnt_at = time.max(*learnt_at);
    }

    /// Does what had to wait for a new program to settle. Call it often.
    pub(crate) fn tend(&self, now: u64) {
        if self.needs_stack_starts() {
            self.targets
                .read_stack_starts(now)
                .into_iter()
                .for_each(|pid| self.apply(Some(Change::Updated(pid))));
        }
    }

    /// How soon [`tend`](Self::tend) has work, if it has any.
    pub(crate) fn timeout(&self) -> Option<Duration> {
        self.targets.settling_time().filter(|_| self.needs_stack_starts())
    }

    fn needs_stack_starts(&self) -> bool {
        self.kernel().is_some() && self.wants.stacks_beyond.is_some()
    }

    fn apply(&self, change: Option<Change>) {
        match (change, &self.backend) {
            (Some(Change::Updated(pid) | Change::Loaded(pid)), Backend::Bpf(kernel)) => {
                kernel.update(pid, &self.targets)
            }
            (Some(Change::Loaded(pid)), Backend::Preempt { triggers, is_eager: true, .. }) => {
                lock(triggers).cover_process(pid)
            }
            _ => {}
        }
    }

    /// Whether `sample`, which is of a process with a runtime, has that runtime's frames or else should say so.
    pub(crate) fn expects_frames(&self, sample: &Sample) -> bool {
        let findings = lock(&self.findings);
        let is_captured =
            self.wants.events.contains(&sample.event) || self.trigger_event() == Some(sample.event);
        is_captured && !findings.denied.contains(&sample.pid)
    }

    pub(crate) fn has_runtime(&self, pid: Pid) -> bool {
        self.targets.runtime(pid).is_some()
    }

    /// See [`Inputs::salt`](sampan_capture::Inputs::salt).
    pub(crate) fn salt(&self, pid: Pid) -> u64 {
        self.targets.get(pid).map_or(0, |target| target.salt)
    }

    /// A reader of threads that are known not to run.
    pub(crate) fn reader(&self) -> ThreadReader {
        ThreadReader::new(self.targets.clone())
    }

    /// Has a trigger sample a thread, unless that is impossible, and gives the time from which one does.
    pub(crate) fn trigger(&self, pid: Pid, tid: Tid) -> Option<u64> {
        self.targets.want_stacks(pid);
        self.with_triggers(|triggers| triggers.cover(tid))?
    }

    pub(crate) fn has_trigger(&self, tid: Tid) -> bool {
        self.with_triggers(|triggers| triggers.covers(tid)) == Some(true)
    }

    /// Closes the trigger of a thread, once none that inherited it is left.
    pub(crate) fn release_trigger(&self, tid: Tid) {
        self.with_triggers(|triggers| triggers.release(tid));
    }

    /// The triggers' samples since the last call. One without a capture stands for one that was missed.
    pub(crate) fn take_triggered(&self) -> Vec<Sample> {
        self.with_triggers(|triggers| triggers.take_samples()).unwrap_or_default()
    }

    fn with_triggers<T>(&self, call: impl FnOnce(&mut Triggers) -> T) -> Option<T> {
        let Backend::Preempt { triggers, .. } = &self.backend else { return None };
        Some(call(&mut lock(triggers)))
    }

    /// Notes the user of a process whose memory gives the paths of source files.
    pub(crate) fn note_owner(&self, pid: Pid) {
        let folder = std::fs::metadata(format!("/proc/{pid}")).ok();
        let mut findings = lock(&self.findings);
        let owner = folder.and_then(|folder| sampan_files::untrusted_uid_of(&folder));
        findings.untrusted_uid = merge_untrusted_uids(findings.untrusted_uid, owner);
    }

    /// If we are root, the other user who may have chosen those paths.
    pub(crate) fn untrusted_uid(&self) -> Option<u32> {
        lock(&self.findings).untrusted_uid
    }

    fn warn(&self, warning: Warning) {
        warning.add_to(&mut lock(&self.findings).warnings);
    }

    pub(crate) fn warnings(&self) -> Vec<Warning> {
        let mut warnings = lock(&self.findings).warnings.clone();
        match &self.backend {
            Backend::Bpf(kernel) => warnings.extend(kernel.warning()),
            Backend::Preempt { triggers, is_eager, .. } => {
                let triggers = lock(triggers);
                let (missed, all) = triggers.misses();
                let text = "the scheduler did not let sampan read the thread before it ran on; \
                            record as root, or on Linux 6.12 or later with fewer busy threads.";
                let is_notable = *is_eager && all >= 50 && missed * NOTABLE_MISSES > all;
                warnings.extend(is_notable.then(|| {
                    warning!(TruncatedStacks, "Many stacks have an unknown part, since {text}")
                }));
                warnings.extend(triggers.warning.clone());
            }
        }
        warnings
    }
}
