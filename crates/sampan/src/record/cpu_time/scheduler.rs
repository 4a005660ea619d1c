//! The threads' CPU times from `/proc/PID/task/TID/schedstat`, for when switch records would cost too much.

use rustc_hash::FxHashMap;
use sampan_data::{Pid, Tid};
use sampan_event::procfs;

struct Thread {
    pid: Pid,
    /// When it started, or was last read.
    since: u64,
    /// Its total then.
    total: u64,
    /// Its share of the time between the last two readings, once there are two.
    load: Option<f64>,
    /// The time of its latest `execve`.
    execs_at: u64,
}

/// The sampled threads that are alive.
#[derive(Default)]
pub(super) struct SchedulerTimes {
    threads: FxHashMap<Tid, Thread>,
}

impl SchedulerTimes {
    pub(super) fn start(&mut self, (pid, tid): (Pid, Tid), time: u64) {
        self.threads.insert(tid, Thread { pid, since: time, total: 0, load: None, execs_at: 0 });
    }

    /// A thread that calls `execve` takes over its process's id, after the exit of the thread that had it.
    pub(super) fn exec(&mut self, (pid, tid): (Pid, Tid), time: u64) {
        let total = || procfs::run_time_ns(pid, tid).unwrap_or(0);
        let new = || Thread { pid, since: time, total: total(), load: None, execs_at: 0 };
        self.threads.entry(tid).or_insert_with(new).execs_at = time;
    }

    pub(super) fn knows(&self, tid: Tid) -> bool {
        self.threads.contains_key(&tid)
    }

    /// Forgets a thread. Gives the longest that it is likely to have run since it was read, if it was known.
    pub(super) fn exit(&mut self, tid: Tid, time: u64) -> Option<u64> {
        if self.threads.get(&tid)?.execs_at > time {
            return None;
        }
        let Thread { since, load, .. } = self.threads.remove(&tid)?;
        Some((time.saturating_sub(since) as f64 * load.unwrap_or(1.0)) as u64)
    }

    /// Reads each thread, and gives what it has run since the last reading. If that one is not `is_recent`, the
    /// difference tells nothing of the thread's present load.
    pub(super) fn read(&mut self, now: u64, is_recent: bool) -> Vec<((Pid, Tid), u64)> {
        let mut times = Vec::new();
        for (&tid, thread) in &mut self.threads {
            // A thread that is gone stays until its exit record comes.
            let Some(total) = procfs::run_time_ns(thread.pid, tid) else { continue };
            let ran = total.saturating_sub(std::mem::replace(&mut thread.total, total));
            let elapsed = now.saturating_sub(std::mem::replace(&mut thread.since, now));
            thread.load = is_recent.then(|| ran as f64 / elapsed.max(1) as f64);
            times.extend((ran > 0).then_some(((thread.pid, tid), ran)));
        }
        times
    }
}
