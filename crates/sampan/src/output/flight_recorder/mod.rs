//! The flight recorder: the last moments of a recording, held until they are asked for.
//!
//! `record --last` holds them in memory, and `top` in temporary files that have no name. The recording is held in
//! parts, each encoded as a perf.data in pipe mode, and the oldest part is dropped as a whole.

mod recording;

use std::collections::VecDeque;
use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use sampan_data::{EventDesc, Record, Summary, Writer, WriterOptions, footprint};
use tempfile::{SpooledData, SpooledTempFile};

pub(crate) use self::recording::FlightRecording;
use self::recording::{Encoded, Part, cannot_keep};
use super::dated_names::{DatedNames, copy, names_file};
use super::storage::{Cut, Storage, Template, cannot_save};
use crate::{Error, Result};

/// The most bytes that are held, however long the window: about a quarter of an hour of one busy CPU.
const LIMIT: u64 = 256 << 20;
/// The window is held in about this many parts.
const PARTS: u64 = 8;
const SHORTEST_PART_NS: u64 = 250_000_000;
/// How soon a new part is tried after one could not be written.
const RETRY_NS: u64 = 1_000_000_000;
/// A smaller part stays in memory, so that frequent saves cannot use up the descriptors.
const SMALLEST_FILE: usize = 1 << 20;

pub(crate) struct FlightRecorder {
    held: FlightRecording,
    length: u64,
    /// The size from which a part goes into a temporary file.
    spills_at: usize,
    /// The current part's prelude and records.
    prelude: Vec<Record>,
    writer: sampan_data::Result<Writer<SpooledTempFile>>,
    /// The time of its start in the recording, and by the clock, which is later if unwinding is behind.
    part_start: u64,
    opened_at: u64,
    /// Why the latest part is missing, if it is.
    failure: Option<String>,
    /// Where it writes at the end and at each save, if anywhere.
    output: Option<(Template, DatedNames)>,
    /// Whether anything was recorded, and so whether a command ever ran.
    has_started: bool,
    bytes_written: u64,
}

impl FlightRecorder {
    /// Keeps the last `length` of time in memory, for the file of `template`.
    pub(super) fn keeping_last(
        template: Template,
        length: Duration,
        max_files: Option<usize>,
        now: u64,
    ) -> Result<Self> {
        drop(template.create()?);
        let length = u64::try_from(length.as_nanos()).unwrap_or(u64::MAX);
        let recorder =
            Self::new(template.events.clone(), template.options.clone(), usize::MAX, now);
        Ok(Self { length, output: Some((template, DatedNames::new(max_files))), ..recorder })
    }

    /// Keeps all that has room, in temporary files if there can be any, for [`recording`](Self::recording).
    pub(crate) fn keeping_history(
        events: Vec<EventDesc>,
        options: WriterOptions,
        now: u64,
    ) -> Self {
        Self::new(events, options, tempfile::tempfile().map_or(usize::MAX, |_| SMALLEST_FILE), now)
    }

    fn new(events: Vec<EventDesc>, options: WriterOptions, spills_at: usize, now: u64) -> Self {
        let (header, parts) = (Arc::new((events, options)), VecDeque::new());
        let held = FlightRecording { header, parts, start: 0, dropped_until: 0 };
        Self {
            writer: held.begin_part(spills_at),
            held,
            length: u64::MAX,
            spills_at,
            prelude: Vec::new(),
            part_start: now,
            opened_at: now,
            failure: None,
            output: None,
            has_started: false,
            bytes_written: 0,
        }
    }

    /// Whether it keeps what the profile shows, and so is emptied with the profile.
    pub(crate) fn is_history(&self) -> bool {
        self.output.is_none()
    }

    /// Drops everything up to the latest cut.
    pub(crate) fn clear(&mut self) {
        (self.held.parts, self.held.dropped_until) = Default::default();
    }

    /// What it holds up to the latest cut.
    pub(crate) fn recording(&self) -> Result<FlightRecording> {
        self.failure.as_ref().map_or_else(|| Ok(self.held.clone()), |why| Err(cannot_keep(why)))
    }

    /// Writes what it holds under the plain name.
    fn write_output(&mut self) -> Result<Arc<File>> {
        let (template, names) = self.output.as_ref().ok_or_else(cannot_save)?;
        let mut output = template.create()?.committed_at_close();
        let advice = format!(
            "Less was kept than asked for, since that filled {} MB; record at a lower frequency.",
            LIMIT >> 20
        );
        let (summary, _) = self.recording()?.copy_to(&mut output, &advice)?;
        let saved = names.newest().and_then(|dated| dated.metadata().ok());
        if saved.is_some_and(|saved| names_file(&template.path, &saved)) {
            // The file is ours, and has its dated name too. An older one of the user's stays `.old`.
            let _ = std::fs::remove_file(&template.path);
        }
        let file = output.handle();
        output.close(summary)?;
        self.bytes_written += file.metadata().map_or(0, |file| file.len());
        Ok(file)
    }
}

impl Storage for FlightRecorder {
    fn commit(&mut self) -> Result<()> {
        self.has_started = true;
        Ok(())
    }

    fn write(&mut self, records: &[Record], _now: u64) {
        self.has_started |= records.iter().any(|record| matches!(record, Record::Comm(_)));
        if let Ok(writer) = &mut self.writer
            && let Err(error) = records.iter().try_for_each(|record| writer.write(record))
        {
            self.writer = Err(error);
        }
    }

    fn status(&self) -> (u64, bool) {
        (self.bytes_written, false)
    }

    fn is_due(&self, now: u64) -> bool {
        let age = now - self.opened_at;
        let Ok(writer) = &self.writer else { return age >= RETRY_NS };
        writer.bytes_written() >= LIMIT / PARTS
            || age >= (self.length / PARTS).max(SHORTEST_PART_NS)
    }

    fn cut(&mut self, Cut { time: end, summary, prelude }: Cut, now: u64) {
        let writer = std::mem::replace(&mut self.writer, self.held.begin_part(self.spills_at));
        let prelude = std::mem::replace(&mut self.prelude, prelude);
        let (time, held) = (std::mem::replace(&mut self.part_start, end)..end, &mut self.held);
        (self.opened_at, held.start) = (now, end.saturating_sub(self.length));
        let finished = writer.and_then(|mut writer| {
            writer.flush()?;
            Ok((writer.bytes_written(), writer.finish()?))
        });
        self.failure = finished.as_ref().err().map(ToString::to_string);
        let Ok((encoded, spool)) = finished else {
            // Only the first part's prelude is written, so the parts after a gap would have wrong names.
            (held.parts, held.dropped_until) = (VecDeque::new(), end);
            return;
        };
        let records = match spool.into_inner() {
            SpooledData::InMemory(bytes) => {
                Encoded::Memory(bytes.into_inner().into_boxed_slice().into())
            }
            SpooledData::OnDisk(file) => Encoded::File(file),
        };
        let bytes = encoded + prelude.iter().map(footprint).sum::<usize>() as u64;
        held.parts.push_back(Part { prelude, records, bytes, time, summary }.into());
        while let [first, _, ..] = held.parts.make_contiguous() {
            let end = first.time.end;
            if end > held.start {
                if held.parts.iter().map(|part| part.bytes).sum::<u64>() <= LIMIT - LIMIT / PARTS {
                    break;
                }
                held.dropped_until = end;
            }
            held.parts.pop_front();
        }
    }

    fn as_flight_recorder(&mut self) -> Option<&mut FlightRecorder> {
        Some(self)
    }

    fn save(&mut self) -> Result<PathBuf> {
        let file = self.write_output()?;
        let (Template { path: plain, .. }, names) = self.output.as_mut().ok_or_else(cannot_save)?;
        let dated = names.next(plain);
        let linked = std::fs::hard_link(plain, &dated).or_else(|_| copy(&file, &dated));
        linked.map_err(|error| Error::io(format_args!("write {}", dated.display()), error))?;
        names.add(dated.clone());
        Ok(dated)
    }

    fn finish(mut self: Box<Self>, time: u64, summary: Summary) -> Result<Option<Arc<File>>> {
        if !self.has_started || self.is_history() {
            return Ok(None);
        }
        self.cut(Cut { time, summary, prelude: Vec::new() }, time);
        self.write_output().map(Some)
    }
}
