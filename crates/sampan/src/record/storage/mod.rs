//! Where a live recording is kept: in one file, in a series of files, or in memory until it is asked for.
//!
//! The last two cut the recording into parts. Each part starts with the processes and mappings of its moment and has
//! all its names, so it can be read without the others.

mod names;
mod series;
mod window;

use std::path::{Path, PathBuf};
use std::time::Duration;

use sampan_data::{EventDesc, Record, Summary, WriterOptions};

use super::output::Output;
use crate::{Error, ErrorKind, Profile, Result};

/// How a long recording is stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Keeping {
    pub(crate) switches: bool,
    pub(crate) switch_after: Option<Duration>,
    pub(crate) switch_at_size: Option<u64>,
    pub(crate) max_files: Option<usize>,
    pub(crate) last: Option<Duration>,
}

/// All that it takes to begin one more file of a recording.
pub(crate) struct Template {
    pub(crate) path: PathBuf,
    pub(crate) events: Vec<EventDesc>,
    pub(crate) options: WriterOptions,
}

impl Template {
    fn create(&self) -> Result<Output> {
        Output::create(&self.path, &self.events, &self.options)
    }
}

pub(crate) trait Storage: Send {
    /// Says that the recording takes place, so that an older file may now give way.
    fn commit(&mut self) -> Result<()>;

    fn write(&mut self, records: &[Record]);

    /// The bytes written, and whether writing has failed.
    fn status(&self) -> (u64, bool);

    /// What a reader should know of how the recording was stored so far.
    fn warning(&self) -> Option<&'static str> {
        None
    }

    fn has_parts(&self) -> bool {
        true
    }

    /// Whether it is time for a [`cut`](Self::cut).
    fn is_due(&self) -> bool {
        false
    }

    /// Ends a part at `time` with its `summary`, and begins the next with `prelude`.
    fn cut(&mut self, _time: u64, _summary: Summary, _prelude: Vec<Record>) {}

    /// After a cut: the finished file that holds the recording up to it.
    fn save(&mut self) -> Result<PathBuf> {
        Err(cannot_save())
    }

    /// Ends the last part. Gives the profile of what was kept, if that is not all that was recorded.
    fn finish(self: Box<Self>, time: u64, summary: Summary) -> Result<Option<Profile>>;
}

pub(crate) fn cannot_save() -> Error {
    Error::new(
        ErrorKind::InvalidInput,
        "only a recorder that switches its output, or keeps its last moments, can save",
    )
}

/// Checks that the output can be written, and begins it.
pub(crate) fn create(mut template: Template, keeping: Keeping) -> Result<Box<dyn Storage>> {
    if keeping == Keeping::default() {
        return Ok(Box::new(template.create()?));
    }
    let refuse = |message| Err(Error::new(ErrorKind::InvalidInput, message));
    let is_special =
        template.path == Path::new("-") || template.path.metadata().is_ok_and(|old| !old.is_file());
    // Later parts must not follow the program into another folder.
    if let Some(folder) = working_folder() {
        template.path = folder.join(template.path);
    }
    match keeping {
        _ if is_special => refuse("a recording in several parts needs the name of a plain file"),
        Keeping { switches: true, last: Some(_), .. } => {
            refuse("either switch the output or keep the last moments, not both")
        }
        Keeping { switches: false, last: None, .. } => {
            refuse("a limit on files needs an output that switches")
        }
        Keeping { max_files: Some(0), .. } => refuse("at least one file must be kept"),
        Keeping { last: Some(length), .. } => {
            Ok(Box::new(window::Window::new(template, length, keeping.max_files)?))
        }
        _ => Ok(Box::new(series::Series::new(template, keeping)?)),
    }
}

/// `None` if no path leads there, as in another mount namespace.
fn working_folder() -> Option<PathBuf> {
    let here = std::fs::metadata(".").ok()?;
    std::env::current_dir().ok().filter(|path| names::names_file(path, &here))
}

impl Storage for Output {
    fn has_parts(&self) -> bool {
        false
    }

    fn commit(&mut self) -> Result<()> {
        Output::commit(self)
    }

    fn write(&mut self, records: &[Record]) {
        Output::write(self, records);
    }

    fn status(&self) -> (u64, bool) {
        (self.bytes_written(), self.has_failed())
    }

    fn finish(self: Box<Self>, _time: u64, summary: Summary) -> Result<Option<Profile>> {
        (*self).close(summary).map(|()| None)
    }
}
