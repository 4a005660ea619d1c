//! The records that a recorder hands to its owner, and a queue for an owner who comes to fetch them.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use sampan_data::{Lost, Record, footprint};

use super::{EventDescription, Header};

/// The bytes of samples that may wait in a queue.
const LIMIT: usize = 64 << 20;

/// Some records of a live recording, in time order and with their stacks unwound. Cloning it is cheap.
///
/// It dereferences to a slice of [`Record`]s. The last batch ends in a [`Record::Summary`].
#[derive(Clone, Debug)]
pub struct Batch {
    records: Arc<[Record]>,
    pub(super) header: Arc<Header>,
}

impl Batch {
    pub(crate) fn new(records: Arc<[Record]>, header: Arc<Header>) -> Self {
        Self { records, header }
    }

    /// The recorder's events. A sample's `event` is an index into these.
    pub fn events(&self) -> &[EventDescription] {
        &self.header.events
    }

    fn sample_bytes(&self) -> usize {
        self.iter().filter(|record| matches!(record, Record::Sample(_))).map(footprint).sum()
    }

    /// The same batch, with a count in place of its samples.
    fn without_samples(&self) -> Self {
        let mut records: Vec<Record> = Vec::new();
        for record in self {
            let Record::Sample(sample) = record else {
                records.push(record.clone());
                continue;
            };
            match records.last_mut() {
                Some(Record::LostSamples(lost)) => lost.count += 1,
                _ => {
                    let mut lost = Lost::new(1);
                    (lost.stamp.event, lost.stamp.time) = (sample.event, sample.time);
                    records.push(Record::LostSamples(lost));
                }
            }
        }
        Self::new(records.into(), self.header.clone())
    }
}

impl Deref for Batch {
    type Target = [Record];

    fn deref(&self) -> &[Record] {
        &self.records
    }
}

impl<'a> IntoIterator for &'a Batch {
    type Item = &'a Record;
    type IntoIter = std::slice::Iter<'a, Record>;

    fn into_iter(self) -> Self::IntoIter {
        self.records.iter()
    }
}

/// A recorder's batches, from [`RecorderBuilder::start_with_batches`](crate::RecorderBuilder::start_with_batches).
///
/// As an iterator it waits for each batch, and ends once the recorder has stopped and the last has been taken. It may
/// move to another thread. The recorder never waits for it: while 64 MB of samples lie here, further ones become
/// [`Record::LostSamples`]. No other record is ever dropped.
#[derive(Debug)]
pub struct Batches {
    receiver: Receiver<Batch>,
    held: Arc<AtomicUsize>,
    ended: bool,
}

impl Batches {
    /// The next batch, if there is one within `timeout`, which may be zero.
    pub fn next_within(&mut self, timeout: Duration) -> Option<Batch> {
        let received = self.receiver.recv_timeout(timeout);
        self.ended = matches!(received, Err(RecvTimeoutError::Disconnected));
        received.ok().inspect(|batch| _ = self.held.fetch_sub(batch.sample_bytes(), Relaxed))
    }

    /// Whether a call has found that no more batches will come.
    pub fn has_ended(&self) -> bool {
        self.ended
    }
}

impl Iterator for Batches {
    type Item = Batch;

    fn next(&mut self) -> Option<Batch> {
        self.next_within(Duration::MAX)
    }
}

/// The recorder's end of [`Batches`].
pub(crate) struct BatchQueue {
    sender: Sender<Batch>,
    held: Arc<AtomicUsize>,
}

impl BatchQueue {
    pub(crate) fn new() -> (Self, Batches) {
        let ((sender, receiver), held) = (mpsc::channel(), Arc::<AtomicUsize>::default());
        (Self { sender, held: held.clone() }, Batches { receiver, held, ended: false })
    }

    pub(crate) fn push(&self, batch: &Batch) {
        let is_full = self.held.load(Relaxed) >= LIMIT;
        let batch = if is_full { batch.without_samples() } else { batch.clone() };
        self.held.fetch_add(batch.sample_bytes(), Relaxed);
        // The owner may have lost interest in batches, and still want the profile.
        let _ = self.sender.send(batch);
    }
}

#[cfg(test)]
mod tests {
    use sampan_data::{Comm, Sample};

    use super::*;

    #[test]
    fn a_full_queue_counts_the_samples_that_it_drops_and_keeps_all_else() {
        let mut sample = Sample::new(1.into(), 1.into(), 7, 0x1000);
        sample.callchain = vec![0; LIMIT / 16];
        let name = Record::from(Comm::new(1.into(), 1.into(), "app"));
        let records = [sample.clone().into(), sample.into(), name.clone()];
        let batch = Batch::new(records.into(), Arc::default());
        let mut lost = Lost::new(2);
        lost.stamp.time = Some(7);

        let (queue, mut batches) = BatchQueue::new();
        queue.push(&batch);
        queue.push(&batch);
        assert_eq!(batches.next().unwrap().len(), 3);
        assert_eq!(*batches.next().unwrap(), [Record::LostSamples(lost), name]);
        assert!(batches.next_within(Duration::ZERO).is_none() && !batches.has_ended());
        queue.push(&batch);
        drop(queue);
        assert_eq!(batches.by_ref().map(|batch| batch.len()).collect::<Vec<_>>(), [3]);
        assert!(batches.has_ended());
    }
}
