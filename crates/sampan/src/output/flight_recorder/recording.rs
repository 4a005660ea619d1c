//! What a flight recorder holds, and how it becomes one file.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{BufReader, Cursor};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use sampan_data::{
    EventDesc, Reader, Record, Summary, ThreadState, Writer, WriterOptions, warning,
};
use sampan_files::path_of;
use tempfile::SpooledTempFile;

use crate::output::OutputFile;
use crate::{Error, ErrorKind, Result};

pub(super) enum Encoded {
    Memory(Bytes),
    File(File),
}

pub(super) struct Part {
    /// The threads and mappings at its start, which a file that begins with it needs.
    pub(super) prelude: Vec<Record>,
    pub(super) records: Encoded,
    pub(super) bytes: u64,
    pub(super) time: Range<u64>,
    pub(super) summary: Summary,
}

/// The finished parts at one moment. Another thread may write them out while recording goes on.
#[derive(Clone)]
pub(crate) struct FlightRecording {
    pub(super) header: Arc<(Vec<EventDesc>, WriterOptions)>,
    pub(super) parts: VecDeque<Arc<Part>>,
    /// The start of the window. Older samples are left out.
    pub(super) start: u64,
    /// The end of the latest part that was dropped for lack of room.
    pub(super) dropped_until: u64,
}

impl FlightRecording {
    /// Whether nothing has been dropped for lack of room.
    pub(crate) fn is_whole(&self) -> bool {
        self.dropped_until <= self.start
    }

    /// Writes a file, and gives the number of its samples.
    pub(crate) fn save(&self, path: &Path) -> Result<u64> {
        let mut output =
            OutputFile::create(path, &self.header.0, &self.header.1)?.committed_at_close();
        let advice = "only the latest samples were saved; `sampan record` keeps all";
        let (summary, samples) = self.copy_to(&mut output, advice)?;
        output.close(summary).map(|()| samples)
    }

    pub(super) fn begin_part(
        &self,
        spills_at: usize,
    ) -> sampan_data::Result<Writer<SpooledTempFile>> {
        let mut options = WriterOptions::default();
        (options.unwound, options.in_time_order) = (self.header.1.unwound, true);
        options.metadata.tracepoints.clone_from(&self.header.1.metadata.tracepoints);
        Writer::pipe(SpooledTempFile::new(spills_at), &self.header.0, &options)
    }

    /// Gives the summary of the window, with `advice` if it is not whole, and the number of its samples.
    pub(super) fn copy_to(&self, output: &mut OutputFile, advice: &str) -> Result<(Summary, u64)> {
        let (mut summary, mut samples) = (Summary::default(), 0);
        output.write(self.parts.front().map_or(&[], |first| &first.prelude));
        for part in &self.parts {
            for record in part.reader().map_err(cannot_keep)? {
                let mut record = record.map_err(cannot_keep)?;
                if clip(&mut record, self.start) {
                    samples += u64::from(matches!(record, Record::Sample(_)));
                    output.write(&[record]);
                }
            }
            let Range { start, end } = part.time;
            let within =
                end.saturating_sub(start.max(self.start)) as f64 / (end - start).max(1) as f64;
            add_share(&mut summary, &part.summary, within);
        }
        summary.warnings.extend((!self.is_whole()).then(|| warning!(LostData, "{advice}")));
        Ok((summary, samples))
    }
}

impl Part {
    fn reader(&self) -> sampan_data::Result<Reader> {
        match &self.records {
            Encoded::Memory(bytes) => Reader::from_read(Cursor::new(bytes.clone())),
            // Opening it anew gives an offset of its own.
            Encoded::File(file) => Reader::from_read(BufReader::new(File::open(path_of(file))?)),
        }
    }
}

/// Says whether a part's record belongs into a window that begins at `start`, and shortens a wait that began before.
fn clip(record: &mut Record, start: u64) -> bool {
    match record {
        Record::Sample(sample) => {
            let since_start = sample.time.and_then(|time| time.checked_sub(start));
            if sample.state != ThreadState::Running {
                sample.period = sample.period.min(since_start.unwrap_or(0));
            }
            since_start.is_some()
        }
        Record::Unsampled(unsampled) => unsampled.time >= start,
        Record::Lost(lost) => lost.stamp.time >= Some(start),
        // The part's own writer made these.
        Record::Summary(_) | Record::BuildId(_) | Record::FinishedRound => false,
        _ => true,
    }
}

/// Adds the fraction `within` of a part's totals to `sum`.
fn add_share(sum: &mut Summary, part: &Summary, within: f64) {
    let share = |total: u64| (total as f64 * within).round() as u64;
    sum.duration_ns += share(part.duration_ns);
    sum.samples_shed += share(part.samples_shed);
    sum.stacks_shortened += share(part.stacks_shortened);
    sum.cpu_time_ns = part.cpu_time_ns.map(|time| share(time) + sum.cpu_time_ns.unwrap_or(0));
    sum.cycles = part.cycles.map(|cycles| share(cycles) + sum.cycles.unwrap_or(0));
    sum.event_times.resize(part.event_times.len(), Default::default());
    for (sum, time) in sum.event_times.iter_mut().zip(&part.event_times) {
        sum.enabled_ns += share(time.enabled_ns);
        sum.running_ns += share(time.running_ns);
        sum.count += share(time.count);
    }
    sum.warnings.clone_from(&part.warnings);
}

pub(super) fn cannot_keep(why: impl std::fmt::Display) -> Error {
    let message = format!(
        "cannot keep the samples in a temporary file: {why}; set TMPDIR to a folder with room"
    );
    Error::new(ErrorKind::Io, message)
}
