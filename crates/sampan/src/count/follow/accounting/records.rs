//! Applies sideband records, in order of time, to the table of threads.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use sampan_data::{Pid, Tid};
use sampan_event::{CounterReading, SidebandKind, SidebandRecord};

use super::{ThreadAccounting, is_for_fallback};
use crate::count::follow::fallback::FallbackCounts;
use crate::count::follow::thread::TrackedThread;
use crate::count::{Counts, TaskChange, TaskEvent};

/// The name of a thread whose `PERF_RECORD_FORK` was lost.
const UNKNOWN_NAME: &str = "[unknown]";
/// The kernel hands out all other thread ids before it reuses one, which takes longer than this.
const ID_REUSE_NANOSECONDS: u64 = 100_000_000;

impl ThreadAccounting {
    pub(super) fn apply_losses(&mut self) {
        self.lost_fallback += std::mem::take(&mut self.events.lost_fallback);
        let records = std::mem::take(&mut self.events.lost);
        if records > 0 {
            (self.lost, self.applied) = (self.lost + records, self.applied + 1);
            self.trees.iter_mut().for_each(|tree| tree.has_losses = true);
            self.publish(TaskChange::Lost { records }, None);
        }
    }

    /// Adds the index of each thread that starts to `started`.
    pub(super) fn apply(&mut self, record: SidebandRecord, started: &mut Vec<usize>) {
        // An unknown id is that of an event which was closed while attaching, when its root was reopened.
        let Some(&(tree, slot)) = self.sources.get(&record.id) else { return };
        let SidebandRecord { pid, tid, time, kind, .. } = record;
        (self.latest, self.applied) = (time, self.applied + u64::from(!is_for_fallback(kind)));
        let known = self.by_tid.get(&tid).copied();
        let live = known.filter(|&index| !self.threads[index].exited);
        match kind {
            // The thread started while we attached, inherited nothing, and became a root itself.
            SidebandKind::Fork { .. } if live.is_some_and(|it| self.threads[it].is_root) => {}
            SidebandKind::Fork { parent } => {
                live.into_iter().for_each(|index| self.threads[index].end(time));
                let name = self.by_tid.get(&parent).map(|&it| self.threads[it].name.clone());
                let index =
                    self.add_thread(pid, tid, name.unwrap_or_else(|| UNKNOWN_NAME.into()), tree);
                started.push(index);
                self.publish(TaskChange::Started { parent }, Some(index));
            }
            SidebandKind::Comm { name, exec } => {
                // Another thread can name one that has just exited, through /proc. If the exit is not recent, this is a
                // new thread with the same id, whose fork was lost.
                let recent = known.filter(|&index| {
                    time.saturating_sub(self.threads[index].ended) < ID_REUSE_NANOSECONDS
                });
                let index = live.or_else(|| if exec { self.take_over_pid(pid) } else { recent });
                let Some(index) = index else { return };
                let name = name.split(|&byte| byte == 0).next().unwrap_or_default();
                self.threads[index].name = OsStr::from_bytes(name).into();
                let change = if exec { TaskChange::Exec } else { TaskChange::Renamed };
                self.publish(change, Some(index));
            }
            SidebandKind::Exit => live.into_iter().for_each(|index| self.mark_exited(index)),
            SidebandKind::Read(reading) => {
                let expects = |&it: &usize| {
                    let thread = &self.threads[it];
                    thread.tree == tree && !thread.is_root && thread.awaited > 0
                };
                let Some(slot) = slot else { return };
                let index = match known.filter(expects) {
                    Some(index) => index,
                    None if self.lost > 0 => self.add_thread(pid, tid, UNKNOWN_NAME.into(), tree),
                    // The thread had exited before a reset, which forgot it.
                    None => return,
                };
                let thread = &mut self.threads[index];
                thread.final_counts[slot] = thread.final_counts[slot].plus_other_cpu(reading);
                thread.awaited -= 1;
                thread.tid_may_be_reused |=
                    self.lost > 0 && time.saturating_sub(thread.started) > ID_REUSE_NANOSECONDS;
                if !thread.exited {
                    self.mark_exited(index);
                }
            }
            SidebandKind::Sample { .. } | SidebandKind::SwitchIn | SidebandKind::SwitchOut => {
                // A thread in execve() has the id of the process (de_thread) before PERF_RECORD_COMM says so.
                let index = live
                    .or_else(|| self.last_live_thread(pid).filter(|_| tid == pid.main_thread()));
                let Some(fallback) = index.and_then(|it| self.threads[it].fallback.as_mut()) else {
                    return;
                };
                match (kind, slot) {
                    (SidebandKind::Sample { period }, Some(slot)) => {
                        fallback.add_sample(slot, period)
                    }
                    (SidebandKind::SwitchIn, _) => fallback.switch_in(time),
                    (SidebandKind::SwitchOut, _) => fallback.switch_out(time),
                    _ => {}
                }
            }
        }
    }

    pub(super) fn add_thread(&mut self, pid: Pid, tid: Tid, name: OsString, tree: usize) -> usize {
        let infos = &self.events.plan.infos;
        self.by_tid.insert(tid, self.threads.len());
        self.threads.push(TrackedThread {
            pid,
            tid,
            name,
            tree,
            started: self.latest,
            own_counts: Counts::zeroed(infos),
            final_counts: vec![CounterReading::default(); infos.len()],
            awaited: self.trees[tree].counters,
            fallback: self.events.uses_fallback.then(|| FallbackCounts::new(infos.len())),
            ..TrackedThread::default()
        });
        self.threads.len() - 1
    }

    fn mark_exited(&mut self, index: usize) {
        let thread = &mut self.threads[index];
        thread.end(self.latest);
        self.newly_rootless.extend(thread.is_root.then_some(thread.tree));
        self.publish(TaskChange::Exited, Some(index));
    }

    fn last_live_thread(&self, pid: Pid) -> Option<usize> {
        self.threads.iter().rposition(|thread| thread.pid == pid && !thread.exited)
    }

    /// `execve()` ends all other threads, and gives the caller the id of the process. Gives the caller's index.
    fn take_over_pid(&mut self, pid: Pid) -> Option<usize> {
        let index = self.last_live_thread(pid)?;
        self.by_tid.remove(&std::mem::replace(&mut self.threads[index].tid, pid.main_thread()));
        self.by_tid.insert(pid.main_thread(), index);
        Some(index)
    }

    pub(super) fn forget(&mut self, chosen: impl Fn(&TrackedThread) -> bool) {
        self.threads.retain(|thread| !chosen(thread));
        self.by_tid = self.threads.iter().enumerate().map(|(index, it)| (it.tid, index)).collect();
    }

    fn publish(&mut self, change: TaskChange, thread: Option<usize>) {
        let thread = thread.map(|index| &self.threads[index]);
        let event = || TaskEvent {
            change,
            time: self.latest,
            pid: thread.map_or(Pid::NONE, |thread| thread.pid),
            tid: thread.map_or(Tid::NONE, |thread| thread.tid),
            name: thread.map(|thread| thread.name.clone()).unwrap_or_default(),
        };
        self.subscribers.retain(|subscriber| subscriber.send(event()).is_ok());
    }
}
