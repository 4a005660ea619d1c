//! A recording as a series of files. The one in hand has the plain name, and gets a dated one when it is finished.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Instant;

use sampan_data::{Record, Summary};

use super::names::{DatedNames, copy, names_file};
use super::{Keeping, Storage, Template};
use crate::record::output::Output;
use crate::{Error, Profile, Result};

pub(super) struct Series {
    template: Template,
    keeping: Keeping,
    names: DatedNames,
    /// After a failure there are no more files, so that the series has no gap.
    output: Result<Output>,
    begun: Instant,
    /// A file of nothing but its prelude would only be followed by another.
    has_samples: bool,
    earlier_bytes: u64,
}

impl Series {
    pub(super) fn new(template: Template, keeping: Keeping) -> Result<Self> {
        let (output, names) = (Ok(template.create()?), DatedNames::new(keeping.max_files));
        Ok(Self {
            template,
            keeping,
            names,
            output,
            begun: Instant::now(),
            has_samples: false,
            earlier_bytes: 0,
        })
    }

    fn close(&mut self, summary: Summary) -> Result<()> {
        let none = Err(self.failure());
        let output = std::mem::replace(&mut self.output, none)?;
        self.earlier_bytes += output.bytes_written();
        let (has_name, file) = (output.is_committed(), output.handle());
        output.close(summary)?;
        if has_name {
            let dated = self.names.next(&self.template.path);
            give_name(&file, &self.template.path, &dated)
                .map_err(|error| Error::io(format_args!("write {}", dated.display()), error))?;
            self.names.add(dated);
        }
        Ok(())
    }

    fn failure(&self) -> Error {
        match &self.output {
            Err(error) => Error::new(error.kind(), error.to_string()),
            Ok(_) => Error::new(crate::ErrorKind::Io, "no file of the recording is finished yet"),
        }
    }
}

/// Someone may have removed our file, or another recording may have made it `.old` and taken its name.
fn give_name(file: &File, plain: &Path, dated: &Path) -> std::io::Result<()> {
    let ours = file.metadata()?;
    match [plain.to_owned(), plain.with_added_extension("old")]
        .iter()
        .find(|name| names_file(name, &ours))
    {
        Some(name) => std::fs::rename(name, dated),
        None => copy(file, dated),
    }
}

impl Storage for Series {
    fn commit(&mut self) -> Result<()> {
        self.output.as_mut().map_or(Ok(()), Output::commit)
    }

    fn write(&mut self, records: &[Record]) {
        self.has_samples |= records.iter().any(|record| matches!(record, Record::Sample(_)));
        self.output.iter_mut().for_each(|output| output.write(records));
    }

    fn status(&self) -> (u64, bool) {
        let (bytes, has_failed) = self.output.as_ref().map_or((0, true), Output::status);
        (self.earlier_bytes + bytes, has_failed)
    }

    fn is_due(&self) -> bool {
        let Ok(output) = &self.output else { return false };
        let is_old = self.keeping.switch_after.is_some_and(|time| self.begun.elapsed() >= time);
        let is_full =
            self.keeping.switch_at_size.is_some_and(|size| output.bytes_written() >= size);
        output.is_committed() && (is_old || (is_full && self.has_samples))
    }

    fn cut(&mut self, _time: u64, summary: Summary, prelude: Vec<Record>) {
        self.output =
            self.commit().and_then(|()| self.close(summary)).and_then(|()| self.template.create());
        if let Err(error) = self.commit() {
            self.output = Err(error);
        }
        self.write(&prelude);
        (self.begun, self.has_samples) = (Instant::now(), false);
    }

    fn save(&mut self) -> Result<PathBuf> {
        self.names.newest().filter(|_| self.output.is_ok()).ok_or_else(|| self.failure())
    }

    fn finish(mut self: Box<Self>, _time: u64, summary: Summary) -> Result<Option<Profile>> {
        self.close(summary).map(|()| None)
    }
}
