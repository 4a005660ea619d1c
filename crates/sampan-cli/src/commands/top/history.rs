//! The records behind a live profile, kept in temporary files without a name so that they can be saved.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustix::fs::{MemfdFlags, Mode, OFlags};
use sampan::profile::Facts;
use sampan::records::{Record, Summary};
use sampan::{Batch, Writer};

/// The bytes that are kept: about a quarter of an hour of one busy CPU. They are let go a part at a time.
const LIMIT: u64 = 256 << 20;
const PARTS: usize = 8;

#[derive(Default)]
pub(super) struct History(Mutex<Parts>);

#[derive(Default)]
struct Parts {
    parts: VecDeque<Part>,
    /// Whether the next part replaces all others.
    starts_afresh: bool,
    overflowed: bool,
}

struct Part {
    /// The threads and mappings at its start, which a file that begins with it needs.
    prelude: Batch,
    file: Result<(Arc<File>, sampan_data::Writer<Appender>), String>,
}

pub(super) struct Saved {
    pub samples: u64,
    /// Whether those are all since the last reset.
    pub is_whole: bool,
}

impl History {
    pub fn push(&self, batch: &Batch) {
        let mut all = self.lock();
        if !batch.is_prelude() {
            if all.parts.is_empty() {
                all.parts.push_back(Part::new(batch.filter(|_| false)));
            }
            return all.parts.back_mut().into_iter().for_each(|part| part.write(batch));
        }
        if std::mem::take(&mut all.starts_afresh) {
            *all = Parts::default();
        }
        // A file with a gap would have wrong names after it.
        let failed = all.parts.back().is_some_and(|part| part.file.is_err());
        let excess =
            if failed { all.parts.len() } else { (all.parts.len() + 1).saturating_sub(PARTS) };
        all.parts.drain(..excess);
        all.overflowed |= excess > 0;
        all.parts.push_back(Part::new(batch.clone()));
    }

    /// Whether it is time to ask the recorder for a prelude, which begins the next part.
    pub fn wants_prelude(&self) -> bool {
        let is_full = |part: &Part| {
            part.file
                .as_ref()
                .ok()
                .is_none_or(|(_, writer)| writer.bytes_written() >= LIMIT / PARTS as u64)
        };
        self.lock().parts.back().is_some_and(is_full)
    }

    pub fn forget_at_next_prelude(&self) {
        self.lock().starts_afresh = true;
    }

    /// `facts` are those of the profile since the last reset.
    pub fn save(&self, path: &Path, facts: &Facts) -> Result<Saved, String> {
        // The recorder must not wait while we copy.
        let mut all = self.lock();
        let files: Vec<_> = all.parts.iter_mut().map(Part::contents).collect::<Result<_, _>>()?;
        let (prelude, overflowed) =
            (all.parts.front().map(|part| part.prelude.clone()), all.overflowed);
        drop(all);
        let text = |error: sampan::Error| error.to_string();
        let mut writer = Writer::builder().create(path).map_err(text)?;
        prelude.iter().try_for_each(|prelude| writer.write_batch(prelude)).map_err(text)?;
        let mut samples = 0;
        for file in files {
            for record in
                sampan_data::Reader::from_read(BufReader::new(file)).map_err(cannot_keep)?
            {
                let record = record.map_err(cannot_keep)?;
                samples += u64::from(matches!(record, Record::Sample(_)));
                writer.write(&[record]).map_err(text)?;
            }
        }
        let mut summary = Summary::default();
        summary.warnings.clone_from(&facts.warnings);
        summary.samples_shed = facts.shed;
        summary.duration_ns = facts.duration.unwrap_or_default().as_nanos() as u64;
        summary.cpu_time_ns = facts.cpu_time.map(|time| time.as_nanos() as u64);
        if overflowed {
            summary
                .warnings
                .push("only the latest samples were saved; `sampan record` keeps all".into());
        }
        writer.write(&[summary.into()]).and_then(|()| writer.finish()).map_err(text)?;
        Ok(Saved { samples, is_whole: !overflowed })
    }

    fn lock(&self) -> MutexGuard<'_, Parts> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Part {
    fn new(prelude: Batch) -> Self {
        let file = temporary_file().map_err(cannot_keep).and_then(|file| {
            let (file, (events, options)) = (Arc::new(file), prelude.file_header());
            let writer = sampan_data::Writer::pipe(Appender(file.clone()), &events, &options);
            Ok((file, writer.map_err(cannot_keep)?))
        });
        Self { prelude, file }
    }

    fn write(&mut self, records: &[Record]) {
        if let Ok((_, writer)) = &mut self.file
            && let Err(error) = records.iter().try_for_each(|record| writer.write(record))
        {
            self.file = Err(cannot_keep(error));
        }
    }

    fn contents(&mut self) -> Result<io::Take<Contents>, String> {
        let (file, writer) = self.file.as_mut().map_err(|error| error.clone())?;
        writer.flush().map_err(cannot_keep)?;
        let len = file.metadata().map_err(cannot_keep)?.len();
        Ok(Contents { file: file.clone(), offset: 0 }.take(len))
    }
}

/// A file in `TMPDIR` that has no name or, where there can be none, one in memory.
fn temporary_file() -> io::Result<File> {
    let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
    let on_disk = rustix::fs::open(std::env::temp_dir(), flags, Mode::RUSR | Mode::WUSR);
    Ok(on_disk.or_else(|_| rustix::fs::memfd_create("sampan-top", MemfdFlags::CLOEXEC))?.into())
}

fn cannot_keep(error: impl std::fmt::Display) -> String {
    format!(
        "cannot keep the samples in a temporary file: {error}; set TMPDIR to a folder with room"
    )
}

struct Appender(Arc<File>);

impl Write for Appender {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        (&*self.0).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Reads with `pread`, which leaves the appender's offset alone.
struct Contents {
    file: Arc<File>,
    offset: u64,
}

impl Read for Contents {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read_at(buffer, self.offset).inspect(|&count| self.offset += count as u64)
    }
}
