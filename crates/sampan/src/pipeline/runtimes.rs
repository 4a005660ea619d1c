//! What a pipeline does for language runtimes besides their frames: it names their threads, and their suspended tasks.

use std::ffi::OsStr;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use sampan_capture::{Inputs, ProcessMemory};
use sampan_data::{Comm, NamedFrame, Pid, Record, Stamp, Tid};
use sampan_event::procfs;
use sampan_runtimes::ThreadName;

use super::Pipeline;
use super::processes::Tasks;
use super::unwind::CaptureReader;
use crate::capture::LiveCapture;
use crate::symbolize::RuntimeAddress;

/// The least time between two readings of a process's names, for each thread that it has, and in all.
const PAUSE_PER_THREAD_NS: u64 = 1_000_000;
const LEAST_PAUSE_NS: u64 = 4_000_000;
/// A program may rename a thread, or name it only some time after its start.
const REFRESH_NS: u64 = 1_000_000_000;
/// For this long after its fork, a thread's name is looked for without waiting for a sample: it may not live longer.
const YOUTH_NS: u64 = 30_000_000;

#[derive(Default)]
struct NamedThread {
    /// The runtime's name for it, once that is known, and whether a record has said so.
    name: Option<String>,
    is_recorded: bool,
    /// The name that the kernel has for it, and that its children start with.
    comm: Option<Arc<OsStr>>,
    due_at: u64,
}

#[derive(Default)]
pub(super) struct ThreadNames {
    threads: FxHashMap<Tid, NamedThread>,
    /// The latest reading of each process, and when the next may be.
    readings: FxHashMap<Pid, (Vec<ThreadName>, u64)>,
    /// Young threads that have no name yet, with the times of their forks.
    young: Vec<(Pid, Tid, u64)>,
}

impl ThreadNames {
    /// Looks a thread up in the latest reading, which is renewed if that is due.
    fn look_up(&mut self, (pid, tid): (Pid, Tid), tasks: &Tasks, now: u64) -> bool {
        let (names, due_at) = self.readings.entry(pid).or_default();
        if now >= *due_at {
            let memory = &mut ProcessMemory::new(pid.main_thread());
            *names = tasks
                .runtime(pid)
                .map_or(Vec::new(), |it| it.runtime.thread_names(memory, it.bias));
            names.extend(tasks.vm(pid).into_iter().flat_map(|vm| vm.thread_names(memory)));
            *due_at = now + (names.len() as u64 * PAUSE_PER_THREAD_NS).max(LEAST_PAUSE_NS);
        }
        let Inputs { thread_pointer, .. } = Inputs::of_thread(tid);
        let inner_tid = procfs::inner_tid(tid).map(|tid| u64::from(tid.get()));
        // A new thread often gets the stack, and so the `pthread_t`, of one that has just ended.
        let is_own = |it: &&ThreadName| match it.inner_tid {
            0 => thread_pointer.abs_diff(it.pthread) < Inputs::THREAD_POINTER_RANGE,
            id => Some(id) == inner_tid,
        };
        let (found, thread) = (names.iter().find(is_own), self.threads.entry(tid).or_default());
        thread.due_at =
            if found.is_some() { now + REFRESH_NS } else { (*due_at).max(now + REFRESH_NS / 10) };
        if let Some(found) = found.filter(|it| Some(&it.name) != thread.name.as_ref()) {
            (thread.name, thread.is_recorded) = (Some(found.name.clone()), false);
        }
        found.is_some()
    }
}

impl Pipeline {
    /// Has the samples' captures used, and the frames of language runtimes shown if `capture` wants those.
    pub(crate) fn use_captures(&mut self, capture: Arc<LiveCapture>) {
        self.processes.finds_runtimes = capture.wants.runtimes;
        self.unwinder.captures =
            Some(CaptureReader::new(capture, self.symbolizer.runtime_functions().clone()));
    }

    pub(super) fn capture(&self) -> Option<&LiveCapture> {
        self.unwinder.captures.as_ref().map(|reader| &*reader.capture)
    }

    /// The name that a runtime has for a thread which has been sampled.
    pub(crate) fn runtime_thread_name(&self, tid: Tid) -> Option<&str> {
        self.thread_names.threads.get(&tid)?.name.as_deref()
    }

    /// The name and the frames, innermost first, of each suspended task of a process.
    pub(crate) fn suspended_tasks(&mut self, pid: Pid) -> Vec<(String, Vec<NamedFrame>)> {
        const READINGS: usize = 4;
        let Some((loaded, reader)) =
            self.processes.tasks.runtime(pid).zip(self.unwinder.captures.as_mut())
        else {
            return Vec::new();
        };
        let salt = reader.capture.salt(pid);
        let read = || {
            loaded.runtime.suspended_tasks(
                &mut ProcessMemory::new(pid.main_thread()),
                loaded.bias,
                salt,
            )
        };
        // The program runs meanwhile, so a task counts only if two readings in a row agree on it.
        let (mut tasks, mut agreed) = (read(), Vec::new());
        for _ in 1..READINGS {
            let again = if tasks.is_empty() { Vec::new() } else { read() };
            let earlier = std::mem::replace(&mut tasks, again);
            if earlier == tasks {
                agreed = earlier;
                break;
            }
            let seen: rustc_hash::FxHashSet<_> =
                earlier.iter().map(|task| (&task.name, &task.capture)).collect();
            agreed = tasks
                .iter()
                .filter(|task| seen.contains(&(&task.name, &task.capture)))
                .cloned()
                .collect();
        }
        agreed
            .into_iter()
            .map(|task| (task.name, reader.name_frames(loaded, &task.capture)))
            .collect()
    }

    /// Reads the names of the threads that have just started.
    pub(super) fn name_young_threads(&mut self) {
        for (pid, tid, born) in std::mem::take(&mut self.thread_names.young) {
            let is_alive = self.thread_names.threads.contains_key(&tid);
            if is_alive
                && !self.thread_names.look_up((pid, tid), &self.processes.tasks, self.now)
                && self.now < born + YOUTH_NS
            {
                self.thread_names.young.push((pid, tid, born));
            }
        }
    }

    /// Sees a record that the process table has seen, and gives one that renames its thread, if that is due.
    #[inline]
    pub(super) fn rename_thread(&mut self, record: &Record) -> Option<Record> {
        let (names, tasks) = (&mut self.thread_names, &mut self.processes.tasks);
        let (pid, tid, name) = match record {
            Record::Sample(sample) if sample.tid != sample.pid.main_thread() => {
                let (pid, tid) =
                    tasks.has_language(sample.pid).then_some((sample.pid, sample.tid))?;
                let runs_language = || {
                    sample.callchain.iter().any(|&entry| RuntimeAddress::of_entry(entry).is_some())
                };
                if names.threads.get(&tid).is_none_or(|thread| self.now >= thread.due_at)
                    && runs_language()
                {
                    names.look_up((pid, tid), tasks, self.now);
                }
                let thread = names.threads.get_mut(&tid).filter(|thread| !thread.is_recorded)?;
                let name = OsStr::new(thread.name.as_ref()?).into();
                let (process, known) = tasks.thread(pid, tid);
                thread.comm.get_or_insert_with(|| known.names(tid, process)[0].clone());
                thread.is_recorded = true;
                (pid, tid, name)
            }
            Record::Fork(fork) if !fork.preexisting && tasks.has_language(fork.pid) => {
                if fork.pid == fork.parent_pid {
                    names.threads.insert(fork.tid, NamedThread::default());
                    names.young.push((fork.pid, fork.tid, record.time()?));
                    // The latest reading is from before this thread.
                    names
                        .readings
                        .entry(fork.pid)
                        .and_modify(|(known, _)| known.retain(|it| it.inner_tid != 0));
                }
                (fork.pid, fork.tid, names.threads.get(&fork.parent_tid)?.comm.clone()?)
            }
            Record::Comm(comm) => {
                let thread = names.threads.get_mut(&comm.tid)?;
                (thread.comm, thread.is_recorded) = (None, false);
                return None;
            }
            Record::Exit(exit) => {
                names.threads.remove(&exit.tid);
                (exit.tid == exit.pid.main_thread()).then(|| names.readings.remove(&exit.pid));
                return None;
            }
            _ => return None,
        };
        let mut comm = Comm::new(pid, tid, &*name);
        comm.stamp = Stamp::at(record.time().unwrap_or(self.now));
        tasks.rename(&comm);
        Some(comm.into())
    }
}
