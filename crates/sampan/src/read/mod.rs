//! Reads recordings: into a profile, or record by record.

mod convert;
mod data_source;
mod decoder;
pub(crate) mod frames;
mod groups;
mod input;
mod records;
mod replay;

use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use sampan_data::Flaw;
use sampan_files::merge_untrusted_uids;
use sampan_profile::FrameView;

pub use self::convert::{Conversion, Converter};
pub use self::data_source::DataSource;
pub(crate) use self::decoder::Description;
use self::decoder::End;
use self::input::InputFile;
pub use self::records::{Entry, RecordReader};
use self::replay::Replay;
use crate::own_threads::IdleThread;
use crate::pipeline::metadata;
use crate::{Profile, Result};

/// Reads the perf.data file, or the [folded stacks](Profile::from_folded), at `path`.
/// [`ProfileReader`] has more choices.
pub fn open(path: impl AsRef<Path>) -> Result<Profile> {
    ProfileReader::new().open(path)
}

/// Reads recordings, by sampan, perf or simpleperf, into profiles or [record by record](Self::open_records).
///
/// ```
/// # let folder = tempfile::tempdir().unwrap();
/// # std::env::set_current_dir(&folder).unwrap();
/// # let recorder = sampan::Recorder::builder().events("page-faults").period(20).output("perf.data");
/// # recorder.run(std::process::Command::new("true"))?;
/// let profile = sampan::ProfileReader::new().keep_samples(true).open("perf.data")?;
/// for sample in profile.samples().into_iter().flatten() {
///     println!("{} ns: {}", sample.time() - profile.start_time(), sample.stack().thread().name());
/// }
/// # Ok::<(), sampan::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ProfileReader {
    symfs: Option<PathBuf>,
    keep_samples: bool,
    keep_groups: bool,
    infer_stacks: bool,
    frames: FrameView,
}

impl ProfileReader {
    /// A reader with the defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Looks for binaries under this folder, which stands for the root of the recorded machine.
    pub fn symfs(mut self, folder: impl Into<PathBuf>) -> Self {
        self.symfs = Some(folder.into());
        self
    }

    /// Keeps each sample for [`Profile::samples`], in 24 bytes. Otherwise memory follows only distinct stacks.
    pub fn keep_samples(mut self, keep: bool) -> Self {
        self.keep_samples = keep;
        self
    }

    /// Whether a sample that holds the counts of its group becomes a sample of each member that has counted since
    /// the last one, with the difference as its period. That is the default, and what perf does.
    pub fn split_groups(mut self, split: bool) -> Self {
        self.keep_groups = !split;
        self
    }

    /// Where a recording holds copies of stacks, as perf's do, guesses the callers beyond a copy from earlier
    /// samples. A guess can be wrong, so a frame called `[inferred]` shows where it begins.
    pub fn infer_stacks(mut self, infer: bool) -> Self {
        self.infer_stacks = infer;
        self
    }

    /// Which frames to show of a program in an interpreted language, in profiles and in [`Entry::stack`].
    pub fn frames(mut self, view: FrameView) -> Self {
        self.frames = view;
        self
    }

    /// Reads a file. One that is unfinished or cut short gives what it holds, and a warning in its facts.
    pub fn open(&self, path: impl AsRef<Path>) -> Result<Profile> {
        self.profile(InputFile::open(path.as_ref())?)
    }

    /// Reads from a pipe, or from anything else that cannot seek.
    pub fn read(&self, input: impl Read + Send + 'static) -> Result<Profile> {
        self.profile(InputFile::read(input)?)
    }

    /// Opens a file to read its records one by one.
    pub fn open_records(&self, path: impl AsRef<Path>) -> Result<RecordReader> {
        RecordReader::new(self, InputFile::open(path.as_ref())?)
    }

    /// The same for a pipe, or anything else that cannot seek.
    pub fn read_records(&self, input: impl Read + Send + 'static) -> Result<RecordReader> {
        RecordReader::new(self, InputFile::read(input)?)
    }

    fn profile(&self, source: InputFile) -> Result<Profile> {
        if source.may_be_folded() {
            return source.into_folded();
        }
        let (name, untrusted_uid) = (source.name.clone(), source.untrusted_uid);
        let mut replay = Replay::new(self, source.into_reader()?, name, Vec::new())?;
        // sampan's own names come after their samples, so only the end shows which are missing.
        if !input::carries_names(&replay.description.metadata)
            && let Ok(thread) = IdleThread::spawn("sampan-name")
        {
            replay.pipeline.symbolize_on(thread);
        }
        while replay.next_batch()? {
            replay.pipeline.symbolize_within(Duration::ZERO);
        }
        replay.pipeline.symbolize();

        // Reports tell of an unfinished recording from `facts.finished`, so it needs no warning.
        replay.end.flaws.retain(|flaw| *flaw != Flaw::Unfinished);
        let warnings = replay.warnings();
        let Replay { pipeline, description, end, .. } = replay;
        let End { finished, skipped, sampled_span, .. } = end;
        let mut builder = pipeline.into_profile();
        metadata::describe(&mut builder, &description.events, &description.metadata);
        warnings.into_iter().for_each(|warning| builder.warn(warning));
        let facts = builder.facts_mut();
        facts.finished = finished;
        facts.untrusted_uid = merge_untrusted_uids(facts.untrusted_uid, untrusted_uid);
        facts.skipped += skipped.unknown + skipped.damaged + skipped.trace_records;
        facts.duration = facts.duration.or(sampled_span);
        Ok(builder.finish())
    }
}
