//! A flight recorder: the last moments of a recording, held in memory until they are asked for.

use std::collections::VecDeque;
use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use sampan_data::{Record, Summary, ThreadState, footprint};
use sampan_files::path_of;

use super::names::{DatedNames, copy, names_file};
use super::{Storage, Template};
use crate::clock::now;
use crate::{Error, Profile, Result};

/// What is held at most, however long the window.
const MEMORY: usize = 256 << 20;
/// The window is held in about this many parts, and let go a part at a time.
const PARTS: usize = 8;
const SHORTEST_PART_NS: u64 = 250_000_000;

#[derive(Default)]
struct Part {
    prelude: Vec<Record>,
    records: Vec<Record>,
    bytes: usize,
    time: std::ops::Range<u64>,
    summary: Summary,
}

pub(super) struct Window {
    template: Template,
    length: u64,
    names: DatedNames,
    closed: VecDeque<Part>,
    open: Part,
    /// When the open part was begun, which may be well after the time of its first records.
    opened_at: u64,
    /// Whether anything was recorded, and so whether a command ever ran.
    takes_place: bool,
    /// The end of the latest part that was let go for lack of memory.
    squeezed_until: u64,
    bytes_written: u64,
}

impl Window {
    pub(super) fn new(
        template: Template,
        length: Duration,
        max_files: Option<usize>,
    ) -> Result<Self> {
        drop(template.create()?);
        Ok(Self {
            template,
            length: u64::try_from(length.as_nanos()).unwrap_or(u64::MAX),
            names: DatedNames::new(max_files),
            closed: VecDeque::new(),
            open: Part { time: now()..0, ..Part::default() },
            opened_at: now(),
            takes_place: false,
            squeezed_until: 0,
            bytes_written: 0,
        })
    }

    fn start(&self) -> u64 {
        self.open.time.start.saturating_sub(self.length)
    }

    /// Writes the closed parts under the plain name.
    fn write_file(&mut self) -> Result<Arc<File>> {
        let (mut output, start, mut whole) =
            (self.template.create()?.committed_at_close(), self.start(), Summary::default());
        output.write(self.closed.front().map_or(&[], |first| &first.prelude));
        for part in &mut self.closed {
            part.records.retain_mut(|record| match record {
                Record::Sample(sample) => {
                    let since_start = sample.time.and_then(|time| time.checked_sub(start));
                    // A wait counts only as far back as the window reaches.
                    if sample.state != ThreadState::Running {
                        sample.period = sample.period.min(since_start.unwrap_or(0));
                    }
                    since_start.is_some()
                }
                Record::Unsampled(unsampled) => unsampled.time >= start,
                Record::Lost(lost) => lost.stamp.time >= Some(start),
                _ => true,
            });
            output.write(&part.records);
            let within = part.time.end.saturating_sub(part.time.start.max(start)) as f64
                / (part.time.end - part.time.start).max(1) as f64;
            let share = |total: u64| (total as f64 * within).round() as u64;
            whole.duration_ns += share(part.summary.duration_ns);
            whole.samples_shed += share(part.summary.samples_shed);
            whole.stacks_shortened += share(part.summary.stacks_shortened);
            whole.cpu_time_ns =
                part.summary.cpu_time_ns.map(|time| share(time) + whole.cpu_time_ns.unwrap_or(0));
            whole.cycles = part.summary.cycles.map(|it| share(it) + whole.cycles.unwrap_or(0));
            whole.event_times.resize(part.summary.event_times.len(), Default::default());
            for (sum, time) in whole.event_times.iter_mut().zip(&part.summary.event_times) {
                sum.enabled_ns += share(time.enabled_ns);
                sum.running_ns += share(time.running_ns);
                sum.count += share(time.count);
            }
            whole.warnings.clone_from(&part.summary.warnings);
        }
        if self.squeezed_until > start {
            whole.warnings.push(format!("Less was kept than asked for, since that filled {} MB; record at a lower frequency.", MEMORY >> 20));
        }
        let saved = self.names.newest().and_then(|dated| dated.metadata().ok());
        if saved.is_some_and(|saved| names_file(&self.template.path, &saved)) {
            // The file is ours, and has its dated name too. An older one of the user's stays `.old`.
            let _ = std::fs::remove_file(&self.template.path);
        }
        let file = output.handle();
        output.close(whole)?;
        self.bytes_written += file.metadata().map_or(0, |file| file.len());
        Ok(file)
    }
}

fn bytes(records: &[Record]) -> usize {
    records.iter().map(footprint).sum()
}

impl Storage for Window {
    fn commit(&mut self) -> Result<()> {
        self.takes_place = true;
        Ok(())
    }

    fn write(&mut self, records: &[Record]) {
        self.takes_place |= records.iter().any(|record| matches!(record, Record::Comm(_)));
        self.open.bytes += bytes(records);
        self.open.records.extend_from_slice(records);
    }

    fn status(&self) -> (u64, bool) {
        (self.bytes_written, false)
    }

    fn is_due(&self) -> bool {
        self.open.bytes >= MEMORY / PARTS
            || now() - self.opened_at >= (self.length / PARTS as u64).max(SHORTEST_PART_NS)
    }

    fn cut(&mut self, time: u64, summary: Summary, prelude: Vec<Record>) {
        self.opened_at = now();
        let mut part = std::mem::replace(
            &mut self.open,
            Part { prelude, time: time..time, ..Part::default() },
        );
        (part.summary, part.time.end, part.bytes) =
            (summary, time, part.bytes + bytes(&part.prelude));
        part.records.shrink_to_fit();
        self.closed.push_back(part);
        while let [first, _, ..] = self.closed.make_contiguous() {
            let end = first.time.end;
            if end > self.start() {
                if self.closed.iter().map(|part| part.bytes).sum::<usize>()
                    <= MEMORY - MEMORY / PARTS
                {
                    break;
                }
                self.squeezed_until = end;
            }
            self.closed.pop_front();
        }
    }

    fn save(&mut self) -> Result<PathBuf> {
        let file = self.write_file()?;
        let (plain, dated) = (&self.template.path, self.names.next(&self.template.path));
        let linked = std::fs::hard_link(plain, &dated).or_else(|_| copy(&file, &dated));
        linked.map_err(|error| Error::io(format_args!("write {}", dated.display()), error))?;
        self.names.add(dated.clone());
        Ok(dated)
    }

    fn finish(mut self: Box<Self>, time: u64, summary: Summary) -> Result<Option<Profile>> {
        if !self.takes_place {
            return Ok(None);
        }
        self.cut(time, summary, Vec::new());
        let file = self.write_file()?;
        self.closed.clear();
        crate::ProfileReader::new().keep_samples(true).open(path_of(&file)).map(Some)
    }
}
