//! Where a live recording is kept: in one file, in a series of files, or in a flight recorder until it is asked for.
//!
//! The last two cut the recording into parts. Each part starts with the processes and mappings of its moment and has
//! all its names, so it can be read without the others.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use sampan_data::{EventDesc, Record, Summary, Warning, WriterOptions};

use super::dated_names::names_file;
use super::series::Series;
use super::{FlightRecorder, OutputFile};
use crate::{Error, Result};

/// How a long recording is stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Retention {
    /// Whether it is a series of files, as with `perf record --switch-output`.
    pub(crate) switches: bool,
    pub(crate) switch_after: Option<Duration>,
    pub(crate) switch_at_size: Option<u64>,
    pub(crate) max_files: Option<usize>,
    /// How much a flight recorder keeps.
    pub(crate) last: Option<Duration>,
}

/// All that it takes to begin one more file of a recording.
pub(crate) struct Template {
    pub(crate) path: PathBuf,
    pub(crate) events: Vec<EventDesc>,
    pub(crate) options: WriterOptions,
}

impl Template {
    pub(super) fn create(&self) -> Result<OutputFile> {
        OutputFile::create(&self.path, &self.events, &self.options)
    }
}

/// The end of one part of a recording and the start of the next.
pub(crate) struct Cut {
    /// When the part's last records left the rings.
    pub(crate) time: u64,
    pub(crate) summary: Summary,
    /// The records that the next part begins with.
    pub(crate) prelude: Vec<Record>,
}

/// It reads no clock: `now` is the caller's, in nanoseconds.
pub(crate) trait Storage: Send {
    /// Says that the recording has started, so that it may now replace an older file.
    fn commit(&mut self) -> Result<()>;

    fn write(&mut self, records: &[Record], now: u64);

    /// The bytes written, and whether writing has failed.
    fn status(&self) -> (u64, bool);

    /// What a reader should know of how the recording was stored so far.
    fn warning(&self) -> Option<Warning> {
        None
    }

    fn has_parts(&self) -> bool {
        true
    }

    /// Whether it is time for a [`cut`](Self::cut).
    fn is_due(&self, _now: u64) -> bool {
        false
    }

    fn cut(&mut self, _cut: Cut, _now: u64) {}

    fn as_flight_recorder(&mut self) -> Option<&mut FlightRecorder> {
        None
    }

    /// After a cut: the finished file that holds the recording up to it.
    fn save(&mut self) -> Result<PathBuf> {
        Err(cannot_save())
    }

    /// Ends the last part. Gives the file, if that holds less than was recorded.
    fn finish(self: Box<Self>, time: u64, summary: Summary) -> Result<Option<Arc<File>>>;
}

pub(crate) fn cannot_save() -> Error {
    Error::invalid("only a recorder that switches its output, or keeps its last moments, can save")
}

/// Checks that the output can be written, and begins it.
pub(crate) fn create(
    mut template: Template,
    retention: Retention,
    now: u64,
) -> Result<Box<dyn Storage>> {
    if retention == Retention::default() {
        return Ok(Box::new(template.create()?));
    }
    let refuse = |message| Err(Error::invalid(message));
    let is_special =
        template.path == Path::new("-") || template.path.metadata().is_ok_and(|old| !old.is_file());
    // Later parts must not follow the program into another folder.
    if let Some(folder) = working_folder() {
        template.path = folder.join(template.path);
    }
    match retention {
        _ if is_special => refuse("a recording in several parts needs the name of a plain file"),
        Retention { switches: true, last: Some(_), .. } => {
            refuse("either switch the output or keep the last moments, not both")
        }
        Retention { switches: false, last: None, .. } => {
            refuse("a limit on files needs an output that switches")
        }
        Retention { max_files: Some(0), .. } => refuse("at least one file must be kept"),
        Retention { last: Some(length), .. } => {
            Ok(Box::new(FlightRecorder::keeping_last(template, length, retention.max_files, now)?))
        }
        _ => Ok(Box::new(Series::new(template, retention, now)?)),
    }
}

/// `None` if no path leads there, as in another mount namespace.
fn working_folder() -> Option<PathBuf> {
    let here = std::fs::metadata(".").ok()?;
    std::env::current_dir().ok().filter(|path| names_file(path, &here))
}

impl Storage for OutputFile {
    fn has_parts(&self) -> bool {
        false
    }

    fn commit(&mut self) -> Result<()> {
        OutputFile::commit(self)
    }

    fn write(&mut self, records: &[Record], _now: u64) {
        OutputFile::write(self, records);
    }

    fn status(&self) -> (u64, bool) {
        (self.bytes_written(), self.has_failed())
    }

    fn finish(self: Box<Self>, _time: u64, summary: Summary) -> Result<Option<Arc<File>>> {
        (*self).close(summary).map(|()| None)
    }
}
