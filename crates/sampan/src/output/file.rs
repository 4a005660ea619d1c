//! Writes a live recording to its file, often enough that a crash costs only the last moment.

use std::fs::File;
use std::io::Seek;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use sampan_data::{EventDesc, Record, Summary, Writer, WriterOptions};

use super::{RecordingPath, write_error};
use crate::{Error, Result};

const FLUSH_INTERVAL: Duration = Duration::from_millis(150);

/// Refuses a recording for optimisers that they could not read.
pub(super) fn check(path: &Path, file: &mut File, options: &WriterOptions) -> Result<()> {
    let message = match options.for_optimisers {
        true if options.compress => "optimisers cannot read a compressed recording; leave it plain",
        true if !is_seekable(path, file) => {
            "optimisers cannot read a recording that went through a pipe; name a file"
        }
        _ => return Ok(()),
    };
    Err(Error::invalid(message))
}

/// Writes the header of a file, or that of pipe mode.
pub(super) fn begin(
    path: &Path,
    mut file: File,
    events: &[EventDesc],
    options: &WriterOptions,
) -> Result<Writer<File>> {
    let begin = if is_seekable(path, &mut file) { Writer::new } else { Writer::pipe };
    begin(file, events, options).map_err(|error| write_error(path, error))
}

fn is_seekable(path: &Path, file: &mut File) -> bool {
    path.as_os_str() != "-" && file.stream_position().is_ok()
}

/// After a failure it takes no more records, so that the file has no gap in the middle.
pub(crate) struct OutputFile {
    destination: RecordingPath,
    writer: Writer<File>,
    handle: Arc<File>,
    flushed: Instant,
    commits_at_close: bool,
    failure: Option<Error>,
}

impl OutputFile {
    pub(crate) fn create(
        path: &Path,
        events: &[EventDesc],
        options: &WriterOptions,
    ) -> Result<Self> {
        let (destination, mut file) = RecordingPath::create(path)?;
        check(path, &mut file, options)?;
        let handle = Arc::new(file.try_clone().map_err(|error| write_error(path, error))?);
        let writer = begin(path, file, events, options)?;
        let flushed = Instant::now();
        Ok(Self { destination, writer, handle, flushed, commits_at_close: false, failure: None })
    }

    /// Gives the file its name, in place of an older one.
    pub(crate) fn commit(&mut self) -> Result<()> {
        self.destination.commit()
    }

    pub(crate) fn write(&mut self, records: &[Record]) {
        if self.failure.is_none() {
            self.failure = self.try_write(records).err();
        }
    }

    fn try_write(&mut self, records: &[Record]) -> Result<()> {
        // A command's first record is the PERF_RECORD_COMM of its exec, which shows that it has started.
        if !self.commits_at_close && records.iter().any(|record| matches!(record, Record::Comm(_)))
        {
            self.commit()?;
        }
        let mut written = records.iter().try_for_each(|record| self.writer.write(record));
        if self.flushed.elapsed() >= FLUSH_INTERVAL {
            written = written.and_then(|()| self.writer.flush());
            self.flushed = Instant::now();
        }
        written.map_err(|error| write_error(self.destination.path(), error))
    }

    /// Gives the file its name, once these first records are in it.
    pub(crate) fn begin_with(&mut self, records: &[Record]) -> Result<()> {
        let written = records.iter().try_for_each(|record| self.writer.write(record));
        let flushed = written.and_then(|()| self.writer.flush());
        flushed.map_err(|error| write_error(self.destination.path(), error))?;
        self.commit()
    }

    pub(crate) fn bytes_written(&self) -> u64 {
        self.writer.bytes_written()
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    /// Another handle on the file, which outlasts its name.
    pub(crate) fn handle(&self) -> Arc<File> {
        self.handle.clone()
    }

    pub(crate) fn is_committed(&self) -> bool {
        self.destination.is_committed()
    }

    /// Leaves an older file in its place until this one is complete.
    pub(crate) fn committed_at_close(self) -> Self {
        Self { commits_at_close: true, ..self }
    }

    /// Completes the file. If the command never ran, there is none.
    pub(crate) fn close(mut self, summary: Summary) -> Result<()> {
        self.write(&[summary.into()]);
        self.finish()
    }

    /// As [`close`](Self::close), for a caller that has written its summary.
    pub(crate) fn finish(mut self) -> Result<()> {
        match self.failure {
            Some(error) => Err(error),
            None if !self.destination.is_committed() && !self.commits_at_close => Ok(()),
            None => {
                let finished = self.writer.finish();
                finished.map_err(|error| write_error(self.destination.path(), error))?;
                self.destination.sync()?;
                self.destination.commit()
            }
        }
    }
}
