//! Adds to the kernel's records what can only be learned while their processes live.

use std::collections::VecDeque;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use sampan_data::{Pid, Record};

use super::existing;
use crate::analysis::{LINGER_NS, is_generated};
use crate::binaries::{Binaries, Binary};

/// A record on its way to the worker.
pub(crate) struct Arrival {
    pub(crate) record: Record,
    /// What a mapping record maps.
    pub(crate) binary: Option<Arc<Binary>>,
}

#[derive(Default)]
pub(crate) struct Intake {
    arrivals: Vec<Arrival>,
    binaries: Binaries,
    /// The processes whose mappings we know.
    described: FxHashSet<Pid>,
    /// The processes sampled since the last batch, each with the time of its first sample.
    sampled: FxHashMap<Pid, u64>,
    /// The kernel reports an exec before it has set up the new arguments, so those may take a second look.
    execs: FxHashMap<Pid, u64>,
    exited: Vec<Pid>,
    /// Processes that have exited and stay described, with the time. Their last samples can come in a later batch,
    /// when `/proc` has nothing to add.
    lingering: VecDeque<(u64, Pid)>,
    /// The time of the newest record.
    latest: u64,
    /// Whether a description includes mappings of data.
    pub(crate) maps_data: bool,
}

impl Intake {
    pub(crate) fn add(&mut self, record: Record) {
        let time = record.time().unwrap_or(0);
        self.latest = self.latest.max(time);
        let mut binary = None;
        match &record {
            Record::Sample(sample) => {
                let first = self.sampled.entry(sample.pid).or_insert(time);
                *first = time.min(*first);
            }
            Record::Mmap(mmap) if mmap.is_code() && !mmap.is_kernel() && !is_generated(mmap) => {
                binary = self.binaries.open(mmap)
            }
            Record::Comm(comm) if comm.exec => {
                self.described.insert(comm.pid);
                self.execs.insert(comm.pid, time);
            }
            Record::Fork(fork)
                if fork.pid != fork.parent_pid && self.described.contains(&fork.parent_pid) =>
            {
                self.described.insert(fork.pid);
            }
            Record::Exit(exit) if exit.tid == exit.pid.main_thread() => self.exited.push(exit.pid),
            _ => {}
        }
        self.arrivals.push(Arrival { record, binary });
    }

    /// Adds what `/proc` says of a process that we did not see start.
    pub(crate) fn describe(&mut self, pid: Pid, time: u64) {
        let records = existing::describe(pid, time, self.maps_data);
        if !records.is_empty() {
            self.described.insert(pid);
        }
        records.into_iter().for_each(|record| self.add(record));
    }

    /// The processes that are known to be running, or to have just exited.
    pub(crate) fn processes(&self) -> Vec<Pid> {
        self.described.iter().copied().collect()
    }

    /// After mapping records were lost, has each process described anew at its next sample.
    pub(crate) fn distrust_all(&mut self) {
        self.described.clear();
    }

    /// All that has been added since the last call.
    pub(crate) fn take(&mut self) -> Vec<Arrival> {
        // A process can be moved into a cgroup with no record of its past.
        for (pid, time) in std::mem::take(&mut self.sampled) {
            if pid.get() != 0 && !self.described.contains(&pid) {
                self.describe(pid, time.saturating_sub(1));
            }
        }
        self.execs.retain(|&pid, &mut time| {
            let Some(record) = existing::command_line(pid, time) else { return true };
            self.arrivals.push(Arrival { record, binary: None });
            false
        });
        for pid in self.exited.drain(..) {
            self.execs.remove(&pid);
            self.lingering.push_back((self.latest, pid));
        }
        while let Some((_, pid)) =
            self.lingering.pop_front_if(|(time, _)| self.latest - *time > LINGER_NS)
        {
            self.described.remove(&pid);
        }
        std::mem::take(&mut self.arrivals)
    }
}

#[cfg(test)]
mod tests {
    use sampan_data::{Sample, Stamp, Task};

    use super::*;

    #[test]
    fn a_sample_that_comes_after_the_exit_record_brings_no_new_description() {
        let pid = Pid::new(std::process::id());
        let mut intake = Intake::default();
        intake.describe(pid, 0);
        let mut exit = Task::new(pid, pid.main_thread(), pid, pid.main_thread());
        exit.stamp = Stamp::at(20);
        intake.add(Record::Exit(exit));
        intake.take();
        let mut is_described_at = |time| {
            intake.add(Sample::new(pid, pid.main_thread(), time, 0).into());
            intake.take().iter().any(|arrival| matches!(arrival.record, Record::Fork(_)))
        };
        // In the end the id is forgotten, since another process may get it.
        let times = [10, 30, 2 * LINGER_NS, 2 * LINGER_NS];
        assert_eq!(times.map(&mut is_described_at), [false, false, false, true]);
    }
}
