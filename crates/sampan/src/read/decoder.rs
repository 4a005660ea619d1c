//! The thread that decodes a recording and puts it in time order, ahead of whoever uses the records.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender, SyncSender};
use std::thread;
use std::time::Duration;

use sampan_data::{
    ByteOrder, EventDesc, Flaw, Metadata, Reader, Record, SampleType, Skipped, Sorter, footprint,
};
use sampan_profile::HybridEvents;

use super::groups;
use crate::parallel;
use crate::pipeline::Input;

/// A batch ends at this many records, or at this many bytes of stack copies for each thread that unwinds them.
const BATCH_RECORDS: usize = 2048;
const BATCH_BYTES: usize = 512 << 10;
/// It also ends once its records take this much memory.
const BATCH_MEMORY: usize = 32 << 20;

/// What a recording says of itself.
pub(crate) struct Description {
    pub(crate) events: Vec<EventDesc>,
    pub(crate) metadata: Arc<Metadata>,
    pub(crate) variants: HybridEvents,
    pub(crate) byte_order: ByteOrder,
}

impl Description {
    pub(super) fn of(reader: &Reader) -> Arc<Self> {
        let (events, metadata) = (reader.events().to_vec(), Arc::new(reader.metadata().clone()));
        let variants = HybridEvents::new(&events, &metadata.core_types);
        Arc::new(Self { events, metadata, variants, byte_order: reader.byte_order() })
    }
}

/// How a recording ended.
#[derive(Default)]
pub(super) struct End {
    pub(super) finished: bool,
    pub(super) skipped: Skipped,
    pub(super) flaws: Vec<Flaw>,
    /// The time from the first sample to the last.
    pub(super) sampled_span: Option<Duration>,
}

pub(super) enum Message {
    Records(Vec<Input>),
    /// A recording in pipe mode has said more of itself.
    Description(Arc<Description>),
    End(sampan_data::Result<End>),
}

/// The thread ends soon after this is dropped. Nobody waits for it, since it may be waiting for a pipe.
pub(super) struct DecoderThread {
    messages: Receiver<Message>,
    spent: Sender<Vec<Input>>,
}

impl DecoderThread {
    pub(super) fn start(reader: Reader) -> std::io::Result<Self> {
        let (sender, messages) = mpsc::sync_channel(2);
        let (spent, returned) = mpsc::channel();
        let events = reader.events().len();
        let decoding =
            Decoding { reader, sender, returned, spent: Vec::new(), events, sampled: None };
        thread::Builder::new().name("sampan-read".into()).spawn(|| decoding.run())?;
        Ok(Self { messages, spent })
    }

    /// `None` after the end.
    pub(super) fn next(&self) -> Option<Message> {
        self.messages.recv().ok()
    }

    /// Memory is freed most cheaply by the thread that allocated it.
    pub(super) fn give_back(&self, records: Vec<Input>) {
        drop(self.spent.send(records));
    }
}

struct Decoding {
    reader: Reader,
    sender: SyncSender<Message>,
    returned: Receiver<Vec<Input>>,
    /// A batch that came back. Its records go one by one, so that each new record gets the memory of an old one.
    spent: Vec<Input>,
    /// How many events the receiver knows.
    events: usize,
    /// The times of the first sample and of the latest.
    sampled: Option<(u64, u64)>,
}

impl Decoding {
    /// Gives `None` if nobody listens any more.
    fn run(mut self) -> Option<()> {
        let (mut sorter, mut batch, mut bytes, mut memory) = (Sorter::new(), Vec::new(), 0, 0);
        let most_bytes = BATCH_BYTES * parallel::spare_cores().min(8);
        let result = loop {
            self.spent.truncate(self.spent.len().saturating_sub(1));
            let mut result = None;
            // What comes through a pipe may be happening now, so it is passed on with each round.
            let mut is_due = false;
            match self.reader.next_record() {
                Ok(Some(record)) => {
                    is_due = self.reader.is_pipe_mode() && matches!(record, Record::FinishedRound);
                    sorter.push(record);
                }
                end => {
                    result = Some(end);
                    sorter.finish();
                }
            }
            while let Some(mut record) = sorter.pop() {
                self.date(&mut record);
                if let Record::Sample(sample) = &record {
                    bytes += sample.user_stack.len();
                }
                memory += footprint(&record) * groups::copies(&record);
                batch.push(Input::Record(record));
                if batch.len() >= BATCH_RECORDS || bytes >= most_bytes || memory >= BATCH_MEMORY {
                    (batch, bytes, memory) = (self.send(batch)?, 0, 0);
                }
            }
            if (is_due || result.is_some()) && !batch.is_empty() {
                (batch, bytes, memory) = (self.send(batch)?, 0, 0);
            }
            if let Some(result) = result {
                break result;
            }
        };
        let reader = &self.reader;
        if reader.is_pipe_mode() {
            self.sender.send(Message::Description(Description::of(reader))).ok()?;
        }
        let (finished, skipped) = (reader.is_finished(), reader.skipped());
        let span = self.sampled.filter(|(first, last)| first < last);
        let sampled_span = span.map(|(first, last)| Duration::from_nanos(last - first));
        let end = End { finished, skipped, sampled_span, flaws: reader.flaws().to_vec() };
        self.sender.send(Message::End(result.map(|_| end))).ok()
    }

    /// In old recordings only the samples have times. Any other record gets the time of the sample before it.
    #[inline]
    fn date(&mut self, record: &mut Record) {
        if let Record::Sample(sample) = record {
            if let Some(time) = sample.time.filter(|&time| time != u64::MAX) {
                self.sampled.get_or_insert((time, time)).1 = time;
            }
        } else if !matches!(record, Record::LostSamples(_))
            && let Some(stamp) = record.stamp_mut()
            && let Some(event) = self.reader.events().get(stamp.event)
            && event.attr.sample_type.contains(SampleType::TIME)
        {
            stamp.time.get_or_insert(self.sampled.map_or(1, |(_, latest)| latest));
        }
    }

    /// Gives an empty batch in return.
    fn send(&mut self, batch: Vec<Input>) -> Option<Vec<Input>> {
        let events = self.reader.events().len();
        if std::mem::replace(&mut self.events, events) != events {
            self.sender.send(Message::Description(Description::of(&self.reader))).ok()?;
        }
        self.sender.send(Message::Records(batch)).ok()?;
        let mut next =
            std::mem::replace(&mut self.spent, self.returned.try_recv().unwrap_or_default());
        next.clear();
        Some(next)
    }
}
