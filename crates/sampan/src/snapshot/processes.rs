//! The processes and threads of a target, and the records that tell how they have changed.

use std::ffi::OsString;

use rustc_hash::{FxHashMap, FxHashSet};
use sampan_data::{Comm, Mmap, Pid, Record, Stamp, Task, Tid};
use sampan_event::cgroup::Cgroup;
use sampan_event::{procfs, thread};

use crate::pipeline::synthesize;
use crate::symbolize::is_jit;
use crate::target::TargetKind;
use crate::{Error, Result};

/// Whose stacks to take.
pub(super) enum Selection {
    Processes(Vec<Pid>),
    Threads(Vec<(Pid, Tid)>),
    /// A process and its descendants.
    Family(Pid),
    Cgroup(Cgroup),
}

impl Selection {
    /// Checks that a target exists, and that we may read its `/proc/PID/maps`.
    pub(super) fn of(target: &TargetKind) -> Result<Self> {
        let checked = |tid: Tid| {
            let pid = procfs::process_of(tid)?;
            match procfs::mappings(pid) {
                Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => {
                    let error = Error::io(format_args!("look into process {pid}"), error);
                    Err(error.cure("run as its user, or as root"))
                }
                _ => Ok((pid, tid)),
            }
        };
        Ok(match target {
            TargetKind::CurrentThread => Self::Threads(vec![checked(thread::current())?]),
            TargetKind::Threads(tids) => {
                Self::Threads(tids.iter().copied().map(checked).collect::<Result<_>>()?)
            }
            TargetKind::Processes(pids) => {
                let pids = pids.iter().map(|pid| Ok(checked(pid.main_thread())?.0));
                Self::Processes(pids.collect::<Result<_>>()?)
            }
            TargetKind::Command(pid, _) => Self::Family(*pid),
            TargetKind::Cgroup(name) => Self::Cgroup(Cgroup::open(name)?),
            TargetKind::Cpus(_) | TargetKind::Everything => {
                let message =
                    "a snapshot is of threads, not of CPUs; name a process, a thread or a cgroup";
                return Err(Error::invalid(message));
            }
        })
    }

    /// Its threads now, in order.
    pub(super) fn threads(&self) -> Vec<(Pid, Tid)> {
        let mut processes = match self {
            Self::Threads(threads) => return threads.clone(),
            Self::Processes(pids) => pids.clone(),
            Self::Family(pid) => vec![*pid],
            Self::Cgroup(cgroup) => {
                // Our own threads would only show the snapshot being taken, and cannot be stopped.
                let mut pids = cgroup.processes();
                pids.retain(|pid| pid.get() != std::process::id());
                pids
            }
        };
        let mut threads = FxHashSet::default();
        while let Some(pid) = processes.pop() {
            for (_, tid) in crate::attach::list_threads(&[pid]) {
                if threads.insert((pid, tid)) && matches!(self, Self::Family(_)) {
                    processes.extend(procfs::children(pid, tid));
                }
            }
        }
        let mut threads = Vec::from_iter(threads);
        threads.sort_unstable();
        threads
    }
}

#[derive(Default)]
struct Process {
    arguments: Vec<OsString>,
    names: FxHashMap<Tid, OsString>,
    /// Its code, in order of address.
    mappings: Vec<Mmap>,
}

/// What the records so far have said of each process.
#[derive(Default)]
pub(super) struct ProcessTracker {
    processes: FxHashMap<Pid, Process>,
}

impl ProcessTracker {
    /// Adds records for those of `threads` that are new or have a new name.
    pub(super) fn name(&mut self, threads: &[(Pid, Tid)], time: u64, records: &mut Vec<Record>) {
        for &(pid, tid) in threads {
            let Some(stat) = procfs::thread_stat(pid, tid) else { continue };
            let names = &mut self.processes.entry(pid).or_default().names;
            match names.insert(tid, stat.name.clone()) {
                None => records.extend(synthesize::thread(pid, tid, stat, time)),
                Some(old) if old == stat.name => {}
                Some(_) => {
                    let mut comm = Comm::new(pid, tid, stat.name);
                    comm.stamp = Stamp::at(time);
                    records.push(comm.into());
                }
            }
        }
    }

    pub(super) fn knows(&self, pid: Pid, tid: Tid) -> bool {
        self.processes.get(&pid).is_some_and(|process| process.names.contains_key(&tid))
    }

    /// Adds records for new code and command lines. Says whether all binaries are where they were.
    pub(super) fn map(&mut self, time: u64, records: &mut Vec<Record>) -> bool {
        let mut is_steady = true;
        for (&pid, process) in &mut self.processes {
            let now: Vec<_> = synthesize::code(pid, 0).collect();
            // What a process had when it exited still explains the stacks that were taken before.
            if now.is_empty() {
                continue;
            }
            let is_in = |all: &[Mmap], one: &Mmap| {
                all.get(all.partition_point(|it| it.start < one.start)) == Some(one)
            };
            is_steady &= process.mappings.iter().all(|old| is_jit(old) || is_in(&now, old));
            for new in now.iter().filter(|new| !is_in(&process.mappings, new)) {
                let mut new = new.clone();
                new.stamp = Stamp::at(time);
                records.push(new.into());
            }
            process.mappings = now;
            if let Some(Record::CommandLine(line)) = synthesize::command_line(pid, time)
                && line.arguments != process.arguments
            {
                process.arguments.clone_from(&line.arguments);
                records.push(line.into());
            }
        }
        is_steady
    }

    /// Adds records for the threads that are no longer among `threads`, which are in order.
    pub(super) fn retire(&mut self, threads: &[(Pid, Tid)], time: u64, records: &mut Vec<Record>) {
        self.processes.retain(|&pid, process| {
            process.names.retain(|&tid, _| {
                let stays = threads.binary_search(&(pid, tid)).is_ok()
                    || procfs::thread_stat(pid, tid).is_some();
                if !stays {
                    let mut exit = Task::new(pid, tid, pid, pid.main_thread());
                    exit.stamp = Stamp::at(time);
                    records.push(Record::Exit(exit));
                }
                stays
            });
            !process.names.is_empty()
        });
    }

    pub(super) fn thread_name(&self, pid: Pid, tid: Tid) -> String {
        let name = self.processes.get(&pid).and_then(|process| process.names.get(&tid));
        name.map(|name| name.to_string_lossy().into_owned()).unwrap_or_default()
    }
}
