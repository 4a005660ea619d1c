//! Writes a perf.data from a recorder's batches or from the caller's own records.

mod builder;
mod event;

use std::fs::File;
use std::path::Path;

use sampan_data::{AttrFlags, FileIdentity, Pid, Record};
use sampan_event::procfs;

pub(crate) use builder::Header;
pub use builder::WriterBuilder;
pub use event::EventDescription;

use super::{RecordingPath, file, write_error};
use crate::pipeline::synthesize;
use crate::symbolize::{Kernel, LiveBinaries};
use crate::{Batch, Error, Result};

/// Writes a perf.data that perf, sampan and, on request, the optimisers open.
///
/// From a live recorder, which also brings the events, the mappings and the names:
///
/// ```
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("perf.data");
/// let mut writer = sampan::Writer::builder().compress(true).create(&path)?;
/// let (recorder, batches) = sampan::Recorder::builder().start_with_batches()?;
/// // The work to record goes here.
/// recorder.stop()?;
/// for batch in batches {
///     writer.write_batch(&batch)?;
/// }
/// writer.finish()?;
/// # Ok::<(), sampan::Error>(())
/// ```
///
/// From samples of your own:
///
/// ```
/// use sampan::records::{Branch, EventDescription, Sample};
///
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("perf.data");
/// let event = EventDescription::new("cycles:u")?.with_branches("any")?;
/// let mut writer = sampan::Writer::builder().event(event).create(&path)?;
/// let pid = sampan::Pid::new(std::process::id());
/// writer.add_process(pid)?;
/// let mut sample = Sample::new(pid, pid.main_thread(), 1_000, 0x1040);
/// sample.details_mut().branches.push(Branch::new(0x1000, 0x1040));
/// writer.write(&[sample.into()])?;
/// writer.finish()?;
/// assert_eq!(sampan::open(&path)?.facts().branch_entries, 1);
/// # Ok::<(), sampan::Error>(())
/// ```
///
/// The file is valid at every moment, and holds what was written up to the last flush. Dropping a writer finishes it,
/// but hides any error.
pub struct Writer {
    settings: WriterBuilder,
    destination: RecordingPath,
    /// The file, until its events are known.
    blank: Option<File>,
    begun: Option<Begun>,
    /// A forked child must not finish its parent's file.
    owner: u32,
}

struct Begun {
    writer: sampan_data::Writer<File>,
    header: Header,
    knows_kernel: bool,
}

impl Writer {
    /// Starts to configure a writer.
    pub fn builder() -> WriterBuilder {
        WriterBuilder::default()
    }

    fn create(path: &Path, settings: WriterBuilder) -> Result<Self> {
        let (destination, mut file) = RecordingPath::create(path)?;
        file::check(path, &mut file, &settings.header(None).options)?;
        let owner = std::process::id();
        let mut writer = Self { settings, destination, blank: Some(file), begun: None, owner };
        if writer.settings.has_events() {
            writer.begin(None)?;
        }
        Ok(writer)
    }

    /// Adds a recorder's batch and flushes. To change or leave out records, give the [builder](WriterBuilder::event)
    /// the batch's [events](Batch::events) and use [`write`](Self::write).
    pub fn write_batch(&mut self, batch: &Batch) -> Result<()> {
        self.begin(Some(&batch.header))?;
        self.write(batch)?;
        self.write(&[Record::FinishedRound])?;
        self.flush()
    }

    /// Adds records, in any order of time. A [`Record::FinishedRound`] now and then promises that nothing later is older
    /// than what came before the previous one, which saves readers memory.
    ///
    /// If a record has no event, or fields that its event lacks, none of them is written.
    pub fn write(&mut self, records: &[Record]) -> Result<()> {
        let Begun { writer, header, .. } = self.begun.as_mut().ok_or_else(no_events)?;
        records.iter().try_for_each(|record| check(record, header))?;
        let written = records.iter().try_for_each(|record| writer.write(record));
        written.map_err(|error| write_error(self.destination.path(), error))
    }

    /// Adds the threads, names, mappings and build ids of a running process, as of time 0. Mappings of data are among
    /// them if an event [has data addresses](EventDescription::with_data).
    ///
    /// A recorder does this itself for the processes that it samples.
    pub fn add_process(&mut self, pid: impl Into<Pid>) -> Result<()> {
        let Begun { header, knows_kernel, .. } = self.begun.as_mut().ok_or_else(no_events)?;
        let pid = procfs::process_of(pid.into().main_thread())?;
        procfs::mappings(pid).map_err(|error| {
            let error = Error::io(format_args!("read the mappings of {pid}"), error);
            error.cure("run as the user of that process, or as root")
        })?;
        let flags = || header.events.iter().map(|event| event.described.attr.flags);
        let with_data = flags().any(|flags| flags.contains(AttrFlags::MMAP_DATA));
        let mut records = synthesize::process(pid, 0, with_data);
        let mut binaries = LiveBinaries::default();
        for record in &mut records {
            if let Record::Mmap(mmap) = record
                && mmap.is_code()
                && let Some(id) = binaries.open(mmap).and_then(|binary| binary.build_id())
            {
                mmap.identity = FileIdentity::BuildId(id);
            }
        }
        if !std::mem::replace(knows_kernel, true)
            && flags().any(|flags| !flags.contains(AttrFlags::EXCLUDE_KERNEL))
        {
            records.extend(Kernel::mappings().into_iter().map(Record::from));
        }
        self.write(&records)
    }

    /// Makes every record so far a part of the file. After an error, such as a full disk, it may be tried again.
    pub fn flush(&mut self) -> Result<()> {
        let flushed = self.begun.as_mut().map_or(Ok(()), |begun| begun.writer.flush());
        flushed.map_err(|error| write_error(self.destination.path(), error))
    }

    /// Completes the file, with its table of build ids.
    pub fn finish(mut self) -> Result<()> {
        self.complete()
    }

    fn begin(&mut self, recorder: Option<&Header>) -> Result<()> {
        let Some(blank) = &self.blank else { return Ok(()) };
        let (path, header) = (self.destination.path(), self.settings.header(recorder));
        let file = blank.try_clone().map_err(|error| write_error(path, error))?;
        let events: Vec<_> = header.events.iter().map(|event| event.described.clone()).collect();
        let writer = file::begin(path, file, &events, &header.options)?;
        self.destination.commit()?;
        (self.blank, self.begun) = (None, Some(Begun { writer, header, knows_kernel: false }));
        Ok(())
    }

    fn complete(&mut self) -> Result<()> {
        let finished = self.begun.take().ok_or_else(no_events)?.writer.finish();
        finished.map_err(|error| write_error(self.destination.path(), error))?;
        self.destination.sync()
    }
}

fn check(record: &Record, header: &Header) -> Result<()> {
    let index = match record {
        Record::Sample(sample) => sample.event,
        _ => record.stamp().map_or(0, |stamp| stamp.event),
    };
    match (header.events.get(index), record) {
        (None, _) => {
            let count = header.events.len();
            let message = format!("a record has the event index {index}; use one below {count}");
            Err(Error::invalid(message))
        }
        (Some(event), Record::Sample(sample)) if !header.options.for_optimisers => {
            event.check(sample)
        }
        _ => Ok(()),
    }
}

fn no_events() -> Error {
    let message =
        "the recording has no event yet; give the builder one, or first write a recorder's batch";
    Error::invalid(message)
}

impl Drop for Writer {
    fn drop(&mut self) {
        if self.owner == std::process::id() {
            // What a panic has cut short must not pass for a finished recording.
            let _ = if std::thread::panicking() { self.flush() } else { self.complete() };
        }
    }
}

impl std::fmt::Debug for Writer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Writer").field(&self.destination.path()).finish()
    }
}
