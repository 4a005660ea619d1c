//! Processes and threads as the records so far describe them.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use sampan_data::{Comm, CommandLine, Pid, Task, Tid};
use sampan_profile::{ProfileBuilder, ThreadId};
use sampan_stack::space::AddressSpace;

use super::GeneratedCode;
use crate::capture::{LoadedRuntime, LoadedVm};
use crate::pipeline::callchain::RecentStack;
use crate::symbolize::Module;

/// A thread still runs in the kernel, and can be sampled there, for a moment after its exit record.
pub(crate) const LINGER_NS: u64 = 1_000_000_000;

/// What code lies at each address.
pub(crate) type Space = AddressSpace<Arc<Module>>;

#[derive(Default)]
pub(crate) struct Process {
    pub(crate) space: Space,
    /// Its command line, with a zero after each argument, or, failing that, the name that its last exec gave it.
    title: Option<Arc<OsStr>>,
    threads: usize,
    /// The language runtime that it has loaded, if its frames are wanted.
    pub(crate) runtime: Option<LoadedRuntime>,
    /// Likewise its virtual machine.
    pub(crate) vm: Option<LoadedVm>,
    pub(crate) generated: GeneratedCode,
    /// Whether any of its mappings may be JIT code.
    pub(crate) has_jit_code: bool,
    /// If it inherited JIT code: the time of its fork, and its mappings then.
    pub(crate) inherited: Option<(Option<u64>, Space)>,
    /// How many mappings it has made since they were last compared with `/proc`, and how many that left.
    pub(crate) unchecked: usize,
    pub(crate) checked: usize,
    /// Whether a comparison is due, or waits for the records to reach its time.
    pub(crate) is_being_checked: bool,
    /// What that comparison did not find, and has not been mapped again since.
    pub(crate) missing: AddressSpace<()>,
}

#[derive(Default)]
pub(crate) struct Thread {
    pid: Pid,
    name: Option<Arc<OsStr>>,
    /// Its id in the profile, and the title that the process had when that was made.
    id: Option<(ThreadId, Option<Arc<OsStr>>)>,
    exited_at: Option<u64>,
    pub(crate) recent: RecentStack,
}

impl Thread {
    /// Forgets its id in the profile and its latest stack, after the profile has renumbered those.
    pub(crate) fn forget_ids(&mut self) {
        (self.id, self.recent) = (None, RecentStack::default());
    }

    /// Its name, and the title of its process.
    pub(crate) fn names(&self, tid: Tid, process: &Process) -> [Arc<OsStr>; 2] {
        // perf's names for the idle task and for a thread that no record has named.
        let unnamed = || if tid.get() == 0 { "swapper".into() } else { format!(":{tid}") };
        let name = self.name.clone().unwrap_or_else(|| OsStr::new(&unnamed()).into());
        let title = process.title.as_ref().unwrap_or(&name).clone();
        [name, title]
    }

    pub(crate) fn id(
        &mut self,
        tid: Tid,
        process: &Process,
        builder: &mut ProfileBuilder,
    ) -> ThreadId {
        if let Some((id, title)) = &self.id
            && title.as_ref().map(Arc::as_ptr) == process.title.as_ref().map(Arc::as_ptr)
        {
            return *id;
        }
        let [name, title] = self.names(tid, process);
        let id = builder.thread(self.pid, tid, name.as_bytes(), title.as_bytes());
        self.id = Some((id, process.title.clone()));
        id
    }
}

#[derive(Default)]
pub(crate) struct Tasks {
    processes: FxHashMap<Pid, Process>,
    threads: FxHashMap<Tid, Thread>,
    exits: VecDeque<(u64, Tid)>,
}

impl Tasks {
    /// How many threads it knows or, if those are more, how many processes.
    pub(crate) fn count(&self) -> usize {
        self.threads.len().max(self.processes.len())
    }

    pub(crate) fn space(&self, pid: Pid) -> Option<&Space> {
        self.processes.get(&pid).map(|process| &process.space)
    }

    pub(crate) fn runtime(&self, pid: Pid) -> Option<&LoadedRuntime> {
        self.processes.get(&pid)?.runtime.as_ref()
    }

    pub(crate) fn vm(&self, pid: Pid) -> Option<&LoadedVm> {
        self.processes.get(&pid)?.vm.as_ref()
    }

    pub(crate) fn generated(&self, pid: Pid) -> Option<&GeneratedCode> {
        self.processes.get(&pid).map(|process| &process.generated)
    }

    pub(crate) fn has_language(&self, pid: Pid) -> bool {
        self.processes.get(&pid).is_some_and(|it| it.runtime.is_some() || it.vm.is_some())
    }

    pub(crate) fn find(&mut self, pid: Pid) -> Option<&mut Process> {
        self.processes.get_mut(&pid)
    }

    /// Whether the thread is alive, or may still be sampled.
    pub(crate) fn knows(&self, pid: Pid, tid: Tid) -> bool {
        self.threads.get(&tid).is_some_and(|thread| thread.pid == pid)
    }

    pub(crate) fn process(&mut self, pid: Pid) -> &mut Process {
        self.processes.entry(pid).or_default()
    }

    pub(crate) fn thread(&mut self, pid: Pid, tid: Tid) -> (&mut Process, &mut Thread) {
        if self.threads.get(&tid).is_some_and(|thread| thread.pid != pid) {
            self.forget(tid);
        }
        let process = self.processes.entry(pid).or_default();
        let thread = self.threads.entry(tid).or_insert_with(|| {
            process.threads += 1;
            Thread { pid, ..Thread::default() }
        });
        (process, thread)
    }

    /// Each process with its title and its mappings.
    pub(crate) fn processes(&self) -> impl Iterator<Item = (Pid, Option<&OsStr>, &Space)> {
        self.processes.iter().map(|(&pid, process)| (pid, process.title.as_deref(), &process.space))
    }

    /// Each thread that has a name, the first of each process before the others.
    pub(crate) fn named_threads(&self) -> Vec<(Pid, Tid, &OsStr)> {
        let threads = self.threads.iter();
        let mut named: Vec<_> =
            threads.filter_map(|(&tid, it)| Some((it.pid, tid, it.name.as_deref()?))).collect();
        named.sort_unstable_by_key(|&(pid, tid, _)| (pid, tid != pid.main_thread(), tid));
        named
    }

    pub(crate) fn threads(&mut self) -> impl Iterator<Item = &mut Thread> {
        self.threads.values_mut()
    }

    pub(crate) fn fork(&mut self, fork: &Task) {
        let name = self.threads.get(&fork.parent_tid).and_then(|parent| parent.name.clone());
        // Older versions of perf do not mark the forks that they make up, but give them no time.
        let is_new = !fork.preexisting && fork.stamp.time != Some(0);
        let parent =
            self.processes.get(&fork.parent_pid).filter(|_| is_new && fork.pid != fork.parent_pid);
        let runtime = parent.and_then(|parent| parent.runtime.clone());
        let generated = parent.map(|parent| parent.generated.clone()).unwrap_or_default();
        let vm = parent.and_then(|parent| parent.vm.as_ref()?.forked());
        let inherited =
            parent.map(|parent| (parent.space.clone(), parent.title.clone(), parent.has_jit_code));
        let (process, thread) = self.thread(fork.pid, fork.tid);
        if is_new {
            *thread = Thread { pid: fork.pid, name, ..Thread::default() };
        }
        let Some((space, title, has_jit_code)) = inherited else { return };
        let (threads, inherited) =
            (process.threads, has_jit_code.then(|| (fork.stamp.time, space.clone())));
        *process = Process {
            space,
            title,
            threads,
            runtime,
            vm,
            generated,
            has_jit_code,
            inherited,
            ..Process::default()
        };
    }

    pub(crate) fn rename(&mut self, comm: &Comm) {
        let name: Arc<OsStr> = comm.name.as_os_str().into();
        let (process, thread) = self.thread(comm.pid, comm.tid);
        if comm.exec {
            // When another thread execs, the leader's exit record has come first, yet its id lives on.
            *thread = Thread { pid: comm.pid, ..Thread::default() };
            *process = Process { threads: process.threads, ..Process::default() };
        }
        if comm.tid == comm.pid.main_thread() {
            process.title.get_or_insert_with(|| name.clone());
        }
        (thread.name, thread.id) = (Some(name), None);
    }

    pub(crate) fn set_command_line(&mut self, command: &CommandLine) {
        if !command.arguments.is_empty() {
            let mut line = command.arguments.join("\0".as_ref());
            line.push("\0");
            self.process(command.pid).title = Some(line.into());
        }
    }

    /// Keeps a thread that still ran at `time`. The kernel reports an exit when it stops following a setuid program.
    pub(crate) fn linger(&mut self, tid: Tid, time: u64) {
        if let Some(Thread { exited_at: Some(exit), .. }) = self.threads.get_mut(&tid) {
            *exit = time;
            self.exits.push_back((time, tid));
        }
    }

    pub(crate) fn exit(&mut self, exit: &Task) {
        let now = exit.stamp.time.unwrap_or(0);
        let (_, thread) = self.thread(exit.pid, exit.tid);
        thread.exited_at = Some(now);
        self.exits.push_back((now, exit.tid));
        while let Some((time, tid)) =
            self.exits.pop_front_if(|(time, _)| now.saturating_sub(*time) > LINGER_NS)
        {
            if self.threads.get(&tid).is_some_and(|thread| thread.exited_at == Some(time)) {
                self.forget(tid);
            }
        }
    }

    fn forget(&mut self, tid: Tid) {
        let Some(Thread { pid, .. }) = self.threads.remove(&tid) else { return };
        let process = self.process(pid);
        process.threads = process.threads.saturating_sub(1);
        if process.threads == 0 {
            self.processes.remove(&pid);
        }
    }
}
