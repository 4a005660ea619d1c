//! Plays a recording back: its records in time order, with their stacks unwound.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use sampan_data::{Metadata, Reader, Record, SampleType, Warning};
use sampan_files::DescriptorWatch;

use super::ProfileReader;
use super::feed::{Description, End, Feed, Message};
use super::groups::Groups;
use super::naming::Namer;
use super::source::unreadable;
use crate::analysis::{Analysis, Finder, parallel};
use crate::lock::lock;
use crate::symbolize::RecordedBinaries;
use crate::{Error, Result};

/// The most threads, or processes, that may be alive at once.
const MOST_TASKS: usize = 1 << 20;

pub(super) struct Replay {
    pub(super) name: String,
    pub(super) description: Arc<Description>,
    pub(super) analysis: Analysis,
    pub(super) namer: Arc<Namer>,
    /// `None` leaves the samples of groups as they were recorded.
    pub(super) groups: Option<Groups>,
    pub(super) end: End,
    feed: Feed,
    finder: Finder,
    descriptors: DescriptorWatch,
    /// The times of the first sample and of the latest.
    sampled: Option<(u64, u64)>,
}

impl Replay {
    pub(super) fn new(options: &ProfileReader, reader: Reader, name: String) -> Result<Self> {
        let finder = Arc::new(Mutex::new(RecordedBinaries::new(options.symfs.as_deref())?));
        let description = Description::of(&reader);
        let mut analysis =
            Analysis::new(&description.metadata, Some(finder.clone()), options.keep_samples);
        analysis.infer_stacks(options.infer_stacks);
        analysis.know_events(&description.events);
        let namer = Arc::new(Namer::new(description.clone(), options.symfs.clone()));
        let kernel = namer.clone();
        analysis.know_kernel(move |address| {
            address.checked_sub(kernel.in_kernel(&[address]).pop()?.1?)
        });
        Ok(Self {
            name,
            namer,
            description,
            analysis,
            groups: (!options.keep_groups).then(Groups::default),
            end: End::default(),
            feed: Feed::start(reader).map_err(|cause| Error::io("start a thread", cause))?,
            finder,
            descriptors: DescriptorWatch::start(),
            sampled: None,
        })
    }

    pub(super) fn metadata(&self) -> &Metadata {
        &self.description.metadata
    }

    /// Shows `visit` the next records, and says whether there were any. It must pass all but the samples on to the
    /// analysis.
    pub(super) fn next_batch(
        &mut self,
        mut visit: impl FnMut(&mut Analysis, &mut Record),
    ) -> Result<bool> {
        let Some(mut records) = self.receive()? else { return Ok(false) };
        let is_sample = |record: &Record| matches!(record, Record::Sample(_));
        // Any other record may change what the addresses mean.
        for run in records.chunk_by_mut(|a, b| is_sample(a) && is_sample(b)) {
            self.analysis.unwind_ahead(&mut *run, parallel::spare_cores());
            for record in run {
                let Some(shares) = self.prepare(record) else {
                    visit(&mut self.analysis, record);
                    continue;
                };
                for share in shares {
                    let mut copy = record.clone();
                    if let Record::Sample(sample) = &mut copy {
                        (sample.event, sample.period) = share;
                    }
                    visit(&mut self.analysis, &mut copy);
                }
            }
        }
        self.feed.give_back(records);
        Ok(true)
    }

    fn receive(&mut self) -> Result<Option<Vec<Record>>> {
        if self.analysis.tasks() > MOST_TASKS {
            self.end.warnings = vec![Warning::PastLimit(MOST_TASKS, "threads at once")];
            return Ok(None);
        }
        while let Some(message) = self.feed.next() {
            match message {
                Message::Records(records) => return Ok(Some(records)),
                Message::Description(description) => {
                    self.analysis.know_events(&description.events);
                    self.description = description;
                }
                Message::End(end) => {
                    self.end = end.map_err(|error| unreadable(&self.name, error))?
                }
            }
        }
        Ok(None)
    }

    /// Takes note of a record. For a sample of a group, gives the event and period of each sample that it stands for.
    #[inline]
    fn prepare(&mut self, record: &mut Record) -> Option<Vec<(usize, u64)>> {
        let events = &self.description.events;
        if let Record::Sample(sample) = record {
            if let Some(time) = sample.time.filter(|&time| time != u64::MAX) {
                self.sampled.get_or_insert((time, time)).1 = time;
            }
            return self.groups.as_mut()?.shares(sample, events);
        }
        self.namer.note(record);
        // In old recordings only the samples have times. The others take theirs from their place among those.
        if !matches!(record, Record::LostSamples(_))
            && let Some(stamp) = record.stamp_mut()
            && events.get(stamp.event)?.attr.sample_type.contains(SampleType::TIME)
        {
            stamp.time.get_or_insert(self.sampled.map_or(1, |(_, latest)| latest));
        }
        None
    }

    /// The time from the first sample to the last.
    pub(super) fn sampled_span(&self) -> Option<Duration> {
        let (first, last) = self.sampled.filter(|(first, last)| first < last)?;
        Some(Duration::from_nanos(last - first))
    }

    /// What is wrong with the recording, or could not be read in it. Known at its end.
    pub(super) fn flaws(&self) -> Vec<String> {
        let trace = (self.end.skipped.trace_records > 0).then(|| {
            format!(
                "{} bytes of hardware trace were skipped; `perf inject --itrace` turns them into samples",
                self.end.skipped.trace_bytes
            )
        });
        self.end.warnings.iter().map(ToString::to_string).chain(trace).collect()
    }

    /// Why some code has no names.
    pub(super) fn missing_names(&self) -> Vec<String> {
        let finder = lock(&self.finder);
        let mut warnings = finder.warnings().to_vec();
        // The threads that look for binaries come in no fixed order.
        warnings.sort();
        warnings.extend(self.namer.warnings().chain(self.descriptors.warning()));
        warnings
    }
}
