//! A recording as a series of files. The current one has the plain name, and gets a dated one when it is finished.
//!
//! A file that cannot be written on, as on a full disk, ends there. The series goes on as soon as a new one can begin.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sampan_data::{Record, Summary, Warning, warning};
use sampan_files::sync;

use super::OutputFile;
use super::dated_names::{DatedNames, copy, names_file};
use super::storage::{Cut, Retention, Storage, Template};
use crate::{Error, Result};

/// How often a new file is tried after a failure.
const RETRY_NS: u64 = 500_000_000;

/// A series whose first file fails within this time was set up wrongly, and says so at once.
const TRIAL_NS: u64 = 5_000_000_000;

const GAP: &str = "For a time the recording could not be written, as on a full disk, so its series of files has a gap.";

pub(super) struct Series {
    template: Template,
    retention: Retention,
    names: DatedNames,
    /// The current file, or why none could begin.
    output: Result<OutputFile>,
    /// The file that the latest cut finished, or why it finished none.
    latest: Result<PathBuf>,
    has_gap: bool,
    /// Whether a file has been finished whole, or has lasted through [`TRIAL_NS`].
    is_under_way: bool,
    /// When the current file was begun.
    begun: u64,
    /// A file of nothing but its prelude would only be followed by another.
    has_samples: bool,
    earlier_bytes: u64,
}

impl Series {
    pub(super) fn new(template: Template, retention: Retention, now: u64) -> Result<Self> {
        let (output, names) = (Ok(template.create()?), DatedNames::new(retention.max_files));
        Ok(Self {
            template,
            retention,
            names,
            output,
            latest: Err(none_finished()),
            has_gap: false,
            is_under_way: false,
            begun: now,
            has_samples: false,
            earlier_bytes: 0,
        })
    }

    /// Gives the dated name, unless the command never ran. A file that failed gets one too: it is valid up to there.
    fn close(&mut self, summary: Summary) -> Result<Option<PathBuf>> {
        let output = std::mem::replace(&mut self.output, Err(none_finished()))?;
        self.earlier_bytes += output.bytes_written();
        let (has_name, file) = (output.is_committed(), output.handle());
        let closed = output.close(summary);
        if !has_name {
            return closed.map(|()| None);
        }
        let dated = self.names.next(&self.template.path);
        // The oldest file may be about to go for this one.
        let synced = sync(&file);
        let failed = |error| Error::io(format_args!("write {}", dated.display()), error);
        let named = give_name(&file, &self.template.path, &dated).map_err(failed);
        if named.is_ok() && synced.is_ok() {
            self.names.add(dated.clone());
        }
        closed.and(synced.map_err(failed)).and(named).map(|()| Some(dated))
    }

    /// A file that has no room even for its prelude gets no name, so it cannot take the place of a good one.
    fn begin(&self, prelude: &[Record]) -> Result<OutputFile> {
        let mut output = self.template.create()?;
        output.begin_with(prelude)?;
        Ok(output)
    }
}

fn none_finished() -> Error {
    Error::new(crate::ErrorKind::Io, "no file of the recording is finished yet")
}

/// Someone may have removed our file, or another recording may have made it `.old` and taken its name.
fn give_name(file: &File, plain: &Path, dated: &Path) -> std::io::Result<()> {
    let ours = file.metadata()?;
    let names = [plain.to_owned(), plain.with_added_extension("old")];
    match names.iter().find(|name| names_file(name, &ours)) {
        Some(name) => std::fs::rename(name, dated),
        None => copy(file, dated),
    }
}

impl Storage for Series {
    fn commit(&mut self) -> Result<()> {
        self.output.as_mut().map_or(Ok(()), OutputFile::commit)
    }

    fn write(&mut self, records: &[Record], now: u64) {
        self.has_samples |= records.iter().any(|record| matches!(record, Record::Sample(_)));
        self.output.iter_mut().for_each(|output| output.write(records));
        let is_sound = self.output.as_ref().is_ok_and(|output| !output.has_failed());
        self.is_under_way |= is_sound && now - self.begun >= TRIAL_NS;
    }

    fn status(&self) -> (u64, bool) {
        let (bytes, has_failed) = self.output.as_ref().map_or((0, true), OutputFile::status);
        (self.earlier_bytes + bytes, has_failed && !self.is_under_way)
    }

    fn warning(&self) -> Option<Warning> {
        self.has_gap.then(|| warning!(LostData, "{GAP}"))
    }

    fn is_due(&self, now: u64) -> bool {
        let Some(output) = self.output.as_ref().ok().filter(|output| !output.has_failed()) else {
            return now - self.begun >= RETRY_NS;
        };
        let Retention { switch_after, switch_at_size, .. } = self.retention;
        let is_old = switch_after.is_some_and(|age| u128::from(now - self.begun) >= age.as_nanos());
        let is_full = switch_at_size.is_some_and(|size| output.bytes_written() >= size);
        output.is_committed() && (is_old || (is_full && self.has_samples))
    }

    fn cut(&mut self, Cut { summary, prelude, .. }: Cut, now: u64) {
        let closed = self.commit().and_then(|()| self.close(summary));
        self.latest = closed.and_then(|dated| dated.ok_or_else(none_finished));
        self.has_gap |= self.latest.is_err();
        self.is_under_way |= self.latest.is_ok();
        self.output = self.begin(&prelude);
        (self.begun, self.has_samples) = (now, false);
    }

    fn save(&mut self) -> Result<PathBuf> {
        std::mem::replace(&mut self.latest, Err(none_finished()))
    }

    fn finish(mut self: Box<Self>, _time: u64, summary: Summary) -> Result<Option<Arc<File>>> {
        self.close(summary).map(|_| None)
    }
}
