//! Rewrites any readable recording as a plain one.

use std::fs::File;
use std::io::Seek;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use sampan_data::{
    AttrFlags, BranchSampleType, ByteOrder, EventDesc, Record, SampleType, Summary,
    TracepointFormat, Warning, Writer, WriterOptions,
};
use sampan_files::merge_untrusted_uids;

use super::RecordReader;
use crate::output::{RecordingPath, write_error};
use crate::{Error, ErrorKind, Result};

const STACK_COPY: SampleType = SampleType::REGS_USER.union(SampleType::STACK_USER);

/// Rewrites a recording as one that perf 6.1 opens: in time order, with its stack copies unwound, and carrying
/// its names.
///
/// ```
/// # let folder = tempfile::tempdir().unwrap();
/// # std::env::set_current_dir(&folder).unwrap();
/// # let recorder = sampan::Recorder::builder().events("page-faults").period(20).output("perf.data");
/// # recorder.run(std::process::Command::new("true"))?;
/// let records = sampan::ProfileReader::new().open_records("perf.data")?;
/// let done = sampan::Converter::new().compress(true).convert(records, "small.data")?;
/// println!("{} samples", done.samples());
/// # Ok::<(), sampan::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Converter {
    compress: bool,
    for_optimisers: bool,
}

/// What a [`Converter`] wrote.
#[derive(Clone, Debug)]
pub struct Conversion {
    samples: u64,
    warnings: Vec<Warning>,
}

impl Conversion {
    /// The number of samples.
    pub fn samples(&self) -> u64 {
        self.samples
    }

    /// What could not be read or named, a sentence each.
    pub fn warnings(&self) -> &[Warning] {
        &self.warnings
    }
}

impl Converter {
    /// A converter with the defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Compresses the records with zstd.
    pub fn compress(mut self, compress: bool) -> Self {
        self.compress = compress;
        self
    }

    /// Keeps what BOLT, llvm-profgen and AutoFDO need, and nothing that they reject, such as call chains.
    pub fn for_optimisers(mut self, for_optimisers: bool) -> Self {
        self.for_optimisers = for_optimisers;
        self
    }

    /// Writes `records` to a file of mode 0600, or in pipe mode to `-`, which is standard output. A file that has
    /// the name is replaced only once all has been written.
    ///
    /// # Errors
    ///
    /// If reading or writing fails, or `output` is the file that is being read.
    pub fn convert(
        &self,
        mut records: RecordReader,
        output: impl AsRef<Path>,
    ) -> Result<Conversion> {
        let path = output.as_ref();
        self.check(&records, path)?;
        // Samples of groups stay as they were recorded.
        records.replay.pipeline.stages.clear();
        let detail = records.detail();
        (detail.function_offsets, detail.callers) = (false, !self.for_optimisers);
        let (mut destination, file) = RecordingPath::create(path)?;
        let failed = |error| match error {
            sampan_data::Error::Io(_) => write_error(path, error),
            other => Error::new(ErrorKind::InvalidData, other.to_string()),
        };
        let mut writer = self.begin(&records, file, path).map_err(failed)?;
        let (mut samples, mut summary) = (0, Summary::default());
        while let Some(entry) = records.next_entry()? {
            let description = entry.description;
            match entry.record() {
                Record::Summary(own) => summary = own.clone(),
                Record::Sample(sample) if description.byte_order != ByteOrder::NATIVE => {
                    let mut sample = sample.clone();
                    let event = description.events.get(sample.event);
                    let format = event.and_then(|it| description.metadata.tracepoint(&it.attr));
                    if let Some(format) = format {
                        swap_bytes(format, &mut sample.details_mut().raw);
                    }
                    writer.write_sample(&sample).map_err(failed)?;
                }
                record => writer.write(record).map_err(failed)?,
            }
            samples += u64::from(entry.sample().is_some());
        }
        summary.warnings.extend(records.replay.flaws());
        let names = records.replay.pipeline.resolved_names().map(|mut names| {
            names.untrusted_uid = merge_untrusted_uids(names.untrusted_uid, records.untrusted_uid);
            Record::from(names)
        });
        for record in names.chain([summary.into()]) {
            writer.write(&record).map_err(failed)?;
        }
        writer.finish().map_err(failed)?;
        destination.replace()?;
        Ok(Conversion { samples, warnings: records.warnings() })
    }

    fn check(&self, records: &RecordReader, path: &Path) -> Result<()> {
        let is_stdout = path.as_os_str() == "-";
        let existing = if is_stdout { Path::new("/dev/stdout") } else { path }.metadata();
        let problem =
            if existing.is_ok_and(|file| records.identity == Some((file.dev(), file.ino()))) {
                format!("{} is the input; give the output another name", path.display())
            } else if self.for_optimisers && self.compress {
                "optimisers cannot read a compressed recording; choose one of the two".into()
            } else if self.for_optimisers && is_stdout {
                "optimisers cannot read a recording in pipe mode; name a file".into()
            } else {
                return Ok(());
            };
        Err(Error::invalid(problem))
    }

    fn begin(
        &self,
        records: &RecordReader,
        mut file: File,
        path: &Path,
    ) -> sampan_data::Result<Writer<File>> {
        let description = &records.replay.description;
        let mut options = WriterOptions::default();
        options.metadata = (*description.metadata).clone();
        let copies_stacks = |event: &EventDesc| event.attr.sample_type.contains(STACK_COPY);
        options.unwound = description.events.iter().any(copies_stacks)
            || options.metadata.property(sampan_data::Marker::STACKS).is_some();
        (options.compress, options.for_optimisers) = (self.compress, self.for_optimisers);
        options.in_time_order = true;
        let events: Vec<_> = description.events.iter().cloned().map(unwound).collect();
        if path.as_os_str() != "-" && file.stream_position().is_ok() {
            Writer::new(file, &events, &options)
        } else {
            Writer::pipe(file, &events, &options)
        }
    }
}

/// The event as if the kernel had taken whole call chains.
fn unwound(mut event: EventDesc) -> EventDesc {
    let attr = &mut event.attr;
    if attr.sample_type.contains(STACK_COPY) {
        attr.sample_type -= STACK_COPY;
        (attr.sample_regs_user, attr.sample_stack_user) = (0, 0);
    } else if !attr.branch_sample_type.contains(BranchSampleType::CALL_STACK) {
        return event;
    }
    attr.sample_type |= SampleType::CALLCHAIN;
    attr.flags -= AttrFlags::EXCLUDE_CALLCHAIN_USER;
    event
}

/// Turns the numbers in a tracepoint's data from one byte order into the other.
fn swap_bytes(format: &TracepointFormat, raw: &mut [u8]) {
    for field in &format.fields {
        // A field of varying length holds one number, which says where its content is.
        let count = field.type_name.strip_suffix(']').and_then(|name| name.rsplit_once('['));
        let size = field.size / count.and_then(|(_, count)| count.parse().ok()).unwrap_or(1).max(1);
        let bytes = raw.get_mut(field.offset..field.offset.saturating_add(field.size));
        if let (Some(bytes), 2 | 4 | 8) = (bytes, size) {
            bytes.chunks_exact_mut(size).for_each(<[u8]>::reverse);
        }
    }
}
