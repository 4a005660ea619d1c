//! Reads any producer's perf.data as a stream of records, in bounded memory.

mod decompress;
mod deferred;
mod description;
mod flaw;
mod header;
mod interpret;
mod simpleperf;
mod stream;
mod window;

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::Path;

pub use flaw::{Flaw, Skipped};
pub use header::{is_recording, may_be_recording};

use self::deferred::DeferredCallchains;
use self::description::Description;
use self::header::HeaderStart;
use self::interpret::Interpreter;
use self::stream::Stream;
use crate::{ByteOrder, Error, EventDesc, Metadata, Record, Result};

/// How many records are read ahead, at most, for the description that precedes the first sample.
const LOOK_AHEAD: usize = 4096;

/// Gives the records of a recording in the order of the file.
///
/// The events and the metadata are known once it is open. In pipe mode more may follow, but an
/// event is always known before its first record. Damage among the records is no error: see
/// [`flaws`](Self::flaws) at the end. [`Record::Other`] and [`Record::DeferredCallchain`]
/// are never given.
pub struct Reader {
    stream: Stream,
    stitcher: DeferredCallchains,
    pipe_mode: bool,
}

impl Reader {
    /// Opens a file, a named pipe or a device.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let file = File::open(&path)?;
        let file_type = file.metadata()?.file_type();
        if file_type.is_file() {
            Self::from_seekable(file)
        } else if !file_type.is_dir() {
            Self::from_read(file)
        } else if path.as_ref().join("data.0").exists() {
            Err(recorded_with_threads())
        } else {
            Err(Error::NotARecording("it is a folder"))
        }
    }

    /// Reads from the start of a file or of bytes in memory.
    pub fn from_seekable(mut file: impl Read + Seek + Send + 'static) -> Result<Self> {
        file.rewind()?;
        let start = HeaderStart::read(&mut file)?;
        let mut description = Description::new(start.order);
        let mut size = None;
        if !start.is_pipe_mode() {
            size = header::read_file(&start, &mut file, &mut description)?;
        }
        Self::begin(Stream::new(Box::new(file), size, Interpreter::new(description)), &start)
    }

    /// Reads from a pipe. A recording that is not in pipe mode has its names and build ids at the
    /// end, so it is first copied to a temporary file.
    pub fn from_read(mut pipe: impl Read + Send + 'static) -> Result<Self> {
        let start = HeaderStart::read(&mut pipe)?;
        if start.is_pipe_mode() {
            let interpreter = Interpreter::new(Description::new(start.order));
            return Self::begin(Stream::new(Box::new(pipe), None, interpreter), &start);
        }
        let copy = tempfile::tempfile().and_then(|mut file| {
            file.write_all(&start.bytes)?;
            io::copy(&mut pipe, &mut file).map(|_| file)
        });
        Self::from_seekable(copy.map_err(|error| {
            let advice = "name the file itself, or set TMPDIR";
            io::Error::new(error.kind(), format!("cannot make a temporary copy: {error}; {advice}"))
        })?)
    }

    fn begin(mut stream: Stream, start: &HeaderStart) -> Result<Self> {
        let mut stitcher = DeferredCallchains::default();
        for _ in 0..LOOK_AHEAD {
            let Some(record) = stream.next()? else { break };
            let last =
                matches!(record, Record::Sample(_) | Record::FinishedRound | Record::Names(_));
            stitcher.push(record);
            if last || stitcher.is_full() {
                break;
            }
        }
        let description = &mut stream.interpreter.description;
        description.early_events = Some(description.events.len());
        if description.events.is_empty() {
            return Err(Error::Damaged("it describes no event"));
        }
        Ok(Self { stream, stitcher, pipe_mode: start.is_pipe_mode() })
    }

    /// The next record of the file, or `None` at its end.
    pub fn next_record(&mut self) -> Result<Option<Record>> {
        loop {
            let held = self.stitcher.pop(self.stream.ended);
            if held.is_some() || self.stream.ended {
                return Ok(held);
            }
            match self.stream.next()? {
                Some(record) if self.stitcher.lets_by(&record) => return Ok(Some(record)),
                Some(record) => self.stitcher.push(record),
                None => {}
            }
        }
    }

    /// The events. Each has a name.
    pub fn events(&self) -> &[EventDesc] {
        &self.description().events
    }

    /// What the recording says about itself. More build ids may come as records.
    pub fn metadata(&self) -> &Metadata {
        &self.description().metadata
    }

    /// The producer's byte order, which raw data and stack copies keep.
    pub fn byte_order(&self) -> ByteOrder {
        self.description().order
    }

    /// Whether the recording is in perf's pipe mode.
    pub fn is_pipe_mode(&self) -> bool {
        self.pipe_mode
    }

    /// The flaws found so far, each once.
    pub fn flaws(&self) -> &[Flaw] {
        &self.description().flaws
    }

    /// What has been passed over so far.
    pub fn skipped(&self) -> Skipped {
        self.stream.interpreter.skipped
    }

    /// Whether the recording has been read to an end that its recorder gave it.
    pub fn is_finished(&self) -> bool {
        let early = |flaw: &Flaw| {
            matches!(
                flaw,
                Flaw::Unfinished | Flaw::CutShort | Flaw::Unreadable(_) | Flaw::PastLimit(..)
            )
        };
        self.stream.ended && !self.flaws().iter().any(early)
    }

    fn description(&self) -> &Description {
        &self.stream.interpreter.description
    }
}

impl Iterator for Reader {
    type Item = Result<Record>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_record().transpose()
    }
}

fn recorded_with_threads() -> Error {
    let advice = "`perf record --threads` spread this recording over a folder; \
        make one file of it with `perf inject -i FOLDER -o FILE`";
    Error::Unsupported(advice.into())
}
