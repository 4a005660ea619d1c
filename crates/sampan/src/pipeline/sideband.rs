//! Completes the kernel's sideband records while their processes live: it opens each mapping's binary, reads command
//! lines, and synthesizes the records that are missing.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use sampan_data::{Pid, Record, Stamp};

use super::processes::LINGER_NS;
use super::{Input, synthesize};
use crate::clock::now;
use crate::pipeline::synthesize::lost_mappings::Rescan;
use crate::symbolize::LiveBinaries;

/// A mapping record holds a path of up to `PATH_MAX` bytes, so a ring with less room than this may have refused one.
const LARGEST_SIDEBAND_RECORD: usize = 4096 + 256;

#[derive(Default)]
pub(crate) struct SidebandResolver {
    inputs: Vec<Input>,
    /// How many of them [`take_unseen`](Self::take_unseen) has given.
    seen: usize,
    binaries: LiveBinaries,
    /// The processes whose mappings we know, each with the time from which we do.
    described: FxHashMap<Pid, u64>,
    /// The time after which mapping records were last lost, and whether that was since the last batch.
    loss: Option<(u64, bool)>,
    /// The sideband rings that were full when they last held anything, by index.
    full_rings: Vec<usize>,
    /// Whether the ring in hand has reported a loss, and the time of the record that was added last.
    reported_loss: bool,
    last_added: u64,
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
    /// Whether mappings of data are synthesized too.
    pub(crate) maps_data: bool,
}

impl SidebandResolver {
    pub(crate) fn add(&mut self, input: Input) {
        let mut input = match input {
            Input::Record(record @ Record::Mmap(_)) => Input::live(record, &mut self.binaries),
            other => other,
        };
        let time = input.time();
        self.latest = self.latest.max(time);
        self.last_added = time;
        if let Some(sample) = input.sample() {
            let first = self.sampled.entry(sample.pid).or_insert(time);
            *first = time.min(*first);
        }
        match &input {
            Input::Record(Record::Comm(comm)) if comm.exec => {
                self.described.insert(comm.pid, time);
                self.execs.insert(comm.pid, time);
            }
            Input::Record(Record::Fork(fork))
                if fork.pid != fork.parent_pid
                    && self.described.get(&fork.parent_pid).is_some_and(|&since| since <= time) =>
            {
                self.described.insert(fork.pid, time);
            }
            Input::Record(Record::Exit(exit)) if exit.tid == exit.pid.main_thread() => {
                self.exited.push(exit.pid)
            }
            _ => {}
        }
        self.inputs.push(input);
    }

    /// Adds what `/proc` says of a process that we did not see start.
    pub(crate) fn synthesize(&mut self, pid: Pid, time: u64) {
        let records = synthesize::process(pid, time, self.maps_data);
        if !records.is_empty() {
            self.described.insert(pid, 0);
        }
        records.into_iter().for_each(|record| self.add(Input::Record(record)));
    }

    /// The processes that are known to be running, or to have just exited.
    pub(crate) fn processes(&self) -> Vec<Pid> {
        self.described.keys().copied().collect()
    }

    /// After mapping records were missed, has each process synthesized anew at its next sample.
    pub(crate) fn distrust_all(&mut self) {
        self.distrust_after(0);
    }

    /// Takes note of a `PERF_RECORD_LOST` in the sideband ring that is being drained.
    pub(crate) fn note_loss(&mut self) {
        self.reported_loss = true;
    }

    /// Takes note of how many bytes a sideband ring held. The kernel writes `PERF_RECORD_LOST` only with its next record, which
    /// may be long in coming, so a ring that was full counts as one from its last record on.
    pub(crate) fn end_sideband_ring(&mut self, ring: usize, drained: usize, capacity: usize) {
        if drained == 0 {
            return;
        }
        let was_full = self.full_rings.extract_if(.., |full| *full == ring).count() > 0;
        if std::mem::take(&mut self.reported_loss) && !was_full {
            self.distrust_all();
        }
        if capacity - drained < LARGEST_SIDEBAND_RECORD.min(capacity / 4) {
            self.full_rings.push(ring);
            self.distrust_after(self.last_added);
        }
    }

    fn distrust_after(&mut self, time: u64) {
        let earlier = self.loss.filter(|&(_, is_new)| is_new).map_or(time, |(earlier, _)| earlier);
        self.loss = Some((time.min(earlier), true));
    }

    /// Synthesizes a process whose records cannot be trusted from `time` on. Its mappings count only from their reading.
    fn synthesize_after_loss(&mut self, pid: Pid, time: u64) {
        let (read_at, first) = (now(), self.inputs.len());
        let mut rescan = Rescan::new(pid, time, read_at);
        self.synthesize(pid, time);
        for input in &mut self.inputs[first..] {
            let (mmap, binary) = match input {
                Input::Mapping(mmap, binary) => (mmap, binary.clone()),
                Input::Record(Record::Mmap(mmap)) => (mmap, None),
                _ => continue,
            };
            mmap.stamp = Stamp::at(read_at);
            if mmap.is_code() {
                rescan.add(mmap, binary);
            }
        }
        self.described.entry(pid).and_modify(|since| *since = read_at);
        self.inputs.push(Input::Rescan(rescan.into()));
    }

    /// The inputs that this has not given before. They stay for [`take`](Self::take).
    pub(crate) fn take_unseen(&mut self) -> &[Input] {
        &self.inputs[std::mem::replace(&mut self.seen, self.inputs.len())..]
    }

    /// All that has been added since the last call.
    pub(crate) fn take(&mut self) -> Vec<Input> {
        self.seen = 0;
        std::mem::take(&mut self.inputs)
    }

    /// Adds what `/proc` says of the processes that have been sampled, or have run a new program, since the last call.
    pub(crate) fn complete(&mut self) {
        if let Some((_, is_new)) = &mut self.loss
            && std::mem::take(is_new)
        {
            self.described.clear();
        }
        // A process can be moved into a cgroup with no record of its past.
        for (pid, time) in std::mem::take(&mut self.sampled) {
            if pid.get() != 0 && !self.described.contains_key(&pid) {
                match self.loss {
                    Some((after, _)) => {
                        self.synthesize_after_loss(pid, time.saturating_sub(1).max(after))
                    }
                    None => self.synthesize(pid, time.saturating_sub(1)),
                }
            }
        }
        self.execs.retain(|&pid, &mut time| {
            let Some(record) = synthesize::command_line(pid, time) else { return true };
            self.inputs.push(Input::Record(record));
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
    }
}

#[cfg(test)]
mod tests {
    use sampan_data::{Sample, Stamp, Task};

    use super::*;

    #[test]
    fn a_sample_that_comes_after_the_exit_record_brings_no_new_description() {
        let pid = Pid::new(std::process::id());
        let mut sideband = SidebandResolver::default();
        sideband.synthesize(pid, 0);
        let mut exit = Task::new(pid, pid.main_thread(), pid, pid.main_thread());
        exit.stamp = Stamp::at(20);
        sideband.add(Input::Record(Record::Exit(exit)));
        sideband.complete();
        sideband.take();
        let mut is_described_at = |time| {
            sideband.add(Input::Record(Sample::new(pid, pid.main_thread(), time, 0).into()));
            sideband.complete();
            sideband.take().iter().any(|input| matches!(input, Input::Record(Record::Fork(_))))
        };
        // In the end the id is forgotten, since another process may get it.
        let times = [10, 30, 2 * LINGER_NS, 2 * LINGER_NS];
        assert_eq!(times.map(&mut is_described_at), [false, false, false, true]);
    }
}
