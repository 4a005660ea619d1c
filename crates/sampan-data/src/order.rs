//! Puts records from several rings into time order.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::sync::Arc;

use crate::{NamedFrame, Names, Record};

const SORTER_MEMORY: usize = 256 << 20;

/// A queue that gives items back by time, and those of equal time in the order they came.
#[derive(Debug)]
pub struct TimeQueue<T> {
    /// Input comes in ascending runs, one for each visit to a ring, so the runs are merged:
    /// the heap stays as small as their number.
    runs: Vec<VecDeque<(u64, T)>>,
    /// For each run that has items: its first time, its age and its index.
    heads: BinaryHeap<Reverse<(u64, u64, usize)>>,
    free: Vec<usize>,
    newest: usize,
    runs_begun: u64,
    len: usize,
}

impl<T> Default for TimeQueue<T> {
    fn default() -> Self {
        let heads = BinaryHeap::new();
        Self { runs: Vec::new(), heads, free: Vec::new(), newest: 0, runs_begun: 0, len: 0 }
    }
}

impl<T> TimeQueue<T> {
    /// An empty queue.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds an item.
    #[inline]
    pub fn push(&mut self, time: u64, item: T) {
        let last = self.runs.get(self.newest).and_then(VecDeque::back);
        if last.is_none_or(|last| last.0 > time) {
            self.newest = self.free.pop().unwrap_or_else(|| {
                self.runs.push(VecDeque::with_capacity(1));
                self.runs.len() - 1
            });
            self.runs_begun += 1;
            self.heads.push(Reverse((time, self.runs_begun, self.newest)));
        }
        self.runs[self.newest].push_back((time, item));
        self.len += 1;
    }

    /// Takes the earliest item if its time is at most `limit`.
    #[inline]
    pub fn pop(&mut self, limit: u64) -> Option<T> {
        let mut head = self.heads.peek_mut().filter(|head| head.0.0 <= limit)?;
        let index = head.0.2;
        let run = &mut self.runs[index];
        let (_, item) = run.pop_front()?;
        if let Some(next) = run.front() {
            head.0.0 = next.0;
        } else {
            std::collections::binary_heap::PeekMut::pop(head);
            run.shrink_to(16);
            self.free.push(index);
        }
        self.len -= 1;
        Some(item)
    }

    /// The number of items.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no items.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }
}

/// Turns records in file order into records in time order.
///
/// After each [`push`](Self::push), call [`pop`](Self::pop) until it gives `None`; at the end,
/// call [`finish`](Self::finish) and do so once more. A record is held until two rounds have
/// ended, since only then can no ring have an earlier one. In a file without rounds it is held
/// until the memory limit is reached.
#[derive(Debug)]
pub struct Sorter {
    queue: TimeQueue<Record>,
    /// Records up to this time may leave.
    limit: u64,
    /// The latest time when the last round ended.
    round_end: u64,
    latest: u64,
    held_bytes: usize,
    memory_limit: usize,
}

impl Default for Sorter {
    fn default() -> Self {
        Self::with_memory_limit(SORTER_MEMORY)
    }
}

impl Sorter {
    /// A sorter that holds at most 256 MB.
    pub fn new() -> Self {
        Self::default()
    }

    /// A sorter that lets its earliest records go once it holds about this many bytes.
    pub fn with_memory_limit(memory_limit: usize) -> Self {
        let queue = TimeQueue::new();
        Self { queue, limit: 0, round_end: 0, latest: 0, held_bytes: 0, memory_limit }
    }

    /// Adds the next record of the file. `PERF_RECORD_FINISHED_ROUND` is consumed here. The summary and
    /// kernel records without a time stay behind all that came before them; names, labels and
    /// build ids overtake what is held.
    #[inline]
    pub fn push(&mut self, record: Record) {
        let time = match record {
            Record::FinishedRound => {
                self.limit = std::mem::replace(&mut self.round_end, self.latest);
                return;
            }
            Record::Summary(_) => self.latest,
            // Without attr.sample_id_all, MMAP and COMM records have no time, so they keep the order of the file.
            _ if record.stamp().is_some_and(|stamp| stamp.time.is_none()) => {
                self.limit = self.latest;
                self.latest
            }
            // perf writes -1 for a time that it does not know.
            _ => record.time().filter(|&time| time != u64::MAX).unwrap_or(0),
        };
        self.latest = self.latest.max(time);
        self.held_bytes += footprint(&record);
        self.queue.push(time, record);
    }

    /// Says that no more records will come.
    pub fn finish(&mut self) {
        self.limit = u64::MAX;
    }

    /// Takes the next record whose place is certain.
    #[inline]
    pub fn pop(&mut self) -> Option<Record> {
        let full = self.held_bytes > self.memory_limit;
        let record = self.queue.pop(if full { u64::MAX } else { self.limit })?;
        self.held_bytes -= footprint(&record);
        Some(record)
    }
}

/// Roughly the memory that a record takes.
#[inline]
pub fn footprint(record: &Record) -> usize {
    let heap = match record {
        Record::Sample(sample) => {
            let details = sample.details.as_deref().map_or(0, |details| {
                size_of_val(details)
                    + size_of_val(&*details.branches)
                    + details.read.as_ref().map_or(0, |read| size_of_val(&*read.values))
                    + details.raw.len()
                    + details.aux.len()
            });
            let registers = sample.user_regs.as_ref().map_or(0, |regs| regs.values.len());
            (sample.callchain.len() + registers) * 8 + sample.user_stack.len() + details
        }
        Record::Mmap(mmap) => mmap.path.as_os_str().len(),
        Record::CommandLine(command) => command.arguments.iter().map(|text| text.len() + 32).sum(),
        Record::DeferredCallchain(deferred) => deferred.callchain.len() * 8,
        Record::Other(other) => other.data.len(),
        Record::Comm(comm) => comm.name.len(),
        Record::Read(read) => size_of_val(&*read.values.values),
        Record::Ksymbol(code) => code.name.len(),
        Record::Cgroup(cgroup) => cgroup.path.as_os_str().len(),
        Record::BuildId(listed) => listed.path.as_os_str().len(),
        Record::Marker(marker) => {
            marker.entries.iter().map(|(key, value)| key.len() + value.len() + 48).sum()
        }
        Record::Label(label) => label.text.len(),
        Record::Names(names) => names_size(names, |text| text.len()),
        Record::Summary(summary) => summary.warnings.iter().map(|text| text.len() + 32).sum(),
        _ => 0,
    };
    size_of::<Record>() + heap
}

/// Roughly the memory that names take, if a string takes `text_size` each time that it is used.
pub(crate) fn names_size(names: &Names, text_size: impl Fn(&Arc<str>) -> usize) -> usize {
    let frames = names.addresses.iter().flat_map(|named| &named.frames);
    let frame_size = |frame: &NamedFrame| {
        let files = frame.file.iter().chain(frame.definition.as_ref().map(|it| &it.file));
        size_of_val(frame) + text_size(&frame.function) + files.map(&text_size).sum::<usize>()
    };
    names.module.len() + size_of_val(&*names.addresses) + frames.map(frame_size).sum::<usize>()
}
