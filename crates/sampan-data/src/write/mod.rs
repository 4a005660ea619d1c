//! Writes a perf.data that is valid at every moment.

mod compress;
mod events;
mod features;
mod optimisers;
mod sink;

use std::collections::BTreeMap;
use std::io::{Seek, SeekFrom, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use self::compress::Compressor;
use self::optimisers::OptimiserFilter;
use self::sink::{SeekTo, Sink};
use crate::bytes::Output;
use crate::format::{UPDATE_NAME, kind};
use crate::record::*;
use crate::{Arch, Encoder, EventDesc, KERNEL_MAPPING, Metadata, Result};

/// Records are flushed once this many bytes wait.
const BUFFER_SIZE: usize = 256 << 10;

/// How to write a recording.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct WriterOptions {
    /// What to say of the machine and the command. Its properties go into the marker, and its
    /// architecture is this machine's unless it names one.
    pub metadata: Metadata,
    /// Whether most samples will have [`StackQuality::Complete`], so that those need no note.
    /// Otherwise it is those of unknown quality that need none.
    pub unwound: bool,
    /// Whether to compress with zstd. Ignored with `for_optimisers`.
    pub compress: bool,
    /// Whether to leave out all that BOLT, llvm-profgen or AutoFDO would reject.
    pub for_optimisers: bool,
    /// Whether the records will come in time order. Then each flush ends a round, which saves
    /// readers from holding the whole file to sort it.
    pub in_time_order: bool,
}

/// Writes records to a file or a pipe.
///
/// After each [`flush`](Self::flush) a file is a recording that perf opens, and stays one
/// whatever happens next. A writer that is dropped leaves it so, unfinished. After an error of
/// the destination the call may be repeated; nothing is lost or doubled.
pub struct Writer<W: Write> {
    sink: Sink<W>,
    events: Vec<EventDesc>,
    metadata: Metadata,
    encoder: Encoder,
    compressor: Option<Compressor>,
    optimisers: Option<OptimiserFilter>,
    /// Whole records that the sink has not been given yet.
    buffer: Vec<u8>,
    /// The first id of each path, since perf's table has room for no more.
    build_ids: BTreeMap<PathBuf, BuildIdRecord>,
    in_time_order: bool,
    has_summary: bool,
}

impl<W: Write + Seek> Writer<W> {
    /// Begins a recording of these events in an empty file.
    pub fn new(file: W, events: &[EventDesc], options: &WriterOptions) -> Result<Self> {
        let seek: SeekTo<W> = |file, offset| file.seek(SeekFrom::Start(offset));
        Self::begin(file, Some(seek), events, options)
    }
}

impl<W: Write> Writer<W> {
    /// Begins a recording in perf's pipe mode, which needs no seeking.
    pub fn pipe(pipe: W, events: &[EventDesc], options: &WriterOptions) -> Result<Self> {
        Self::begin(pipe, None, events, options)
    }

    fn begin(
        out: W,
        seek: Option<SeekTo<W>>,
        events: &[EventDesc],
        options: &WriterOptions,
    ) -> Result<Self> {
        let events = events::for_file(events, options.for_optimisers)?;
        let mut metadata = options.metadata.clone();
        metadata.machine.get_or_insert_with(|| Arch::HOST.name().to_owned());
        events::add_missing_formats(&events, &mut metadata);
        let compress = options.compress && !options.for_optimisers;
        let compressor = compress.then(Compressor::new).transpose()?;
        let unwound = options.unwound && !options.for_optimisers;
        let mut encoder = Encoder::new(&events);
        if !options.for_optimisers {
            encoder.write_notes(if unwound {
                StackQuality::Complete
            } else {
                StackQuality::Unknown
            });
        }

        let essential = features::essential(&metadata, compress);
        let mut sink = match seek {
            Some(seek) => Sink::file(out, seek, &events, &essential)?,
            None => Sink::pipe(out, &events, essential, features::descriptive(&metadata, &events))?,
        };
        encoder.encode(&marker(&metadata, unwound).into(), sink.pending())?;
        if !options.for_optimisers {
            name_events(&events, sink.pending())?;
        }
        let build_ids = std::mem::take(&mut metadata.build_ids);
        let mut writer = Self {
            sink,
            events,
            metadata,
            encoder,
            compressor,
            optimisers: options.for_optimisers.then(OptimiserFilter::default),
            buffer: Vec::new(),
            build_ids: BTreeMap::new(),
            in_time_order: options.in_time_order,
            has_summary: false,
        };
        build_ids.into_iter().try_for_each(|record| writer.write(&record.into()))?;
        writer.flush()?;
        Ok(writer)
    }

    /// The events as the file describes them. Their order is the caller's.
    pub fn events(&self) -> &[EventDesc] {
        &self.events
    }

    /// Adds a record. Those that perf 6.1 would reject are left out: [`Record::Other`] and
    /// [`Record::DeferredCallchain`]. So is a [`Record::Marker`], since the file has its own.
    pub fn write(&mut self, record: &Record) -> Result<()> {
        self.make_room()?;
        match record {
            Record::Marker(_) | Record::DeferredCallchain(_) => return Ok(()),
            Record::Summary(_) => self.has_summary = true,
            Record::BuildId(record) => self.keep_build_id(record.clone()),
            Record::Mmap(mmap @ Mmap { identity: FileIdentity::BuildId(id), .. }) => {
                // The kernel's mapping is named `[kernel.kallsyms]` and a symbol.
                let kernel =
                    mmap.path.as_os_str().as_bytes().starts_with(KERNEL_MAPPING.as_bytes());
                let path = if kernel { KERNEL_MAPPING.as_ref() } else { mmap.path.as_path() };
                self.keep_build_id(BuildIdRecord {
                    mode: mmap.mode,
                    ..BuildIdRecord::new(*id, path)
                });
            }
            _ => {}
        }
        match &mut self.optimisers {
            Some(filter) => filter.encode(record, &self.encoder, &mut self.buffer),
            None => self.encoder.encode(record, &mut self.buffer),
        }
    }

    /// Adds a sample that is not wrapped in a [`Record`].
    pub fn write_sample(&mut self, sample: &Sample) -> Result<()> {
        self.make_room()?;
        self.encoder.encode_sample(sample, &mut self.buffer)
    }

    /// Makes every record so far a part of the recording.
    pub fn flush(&mut self) -> Result<()> {
        if self.in_time_order && !self.buffer.is_empty() {
            self.encoder.encode(&Record::FinishedRound, &mut self.buffer)?;
        }
        match &mut self.compressor {
            Some(compressor) => compressor.compress(&self.buffer, self.sink.pending())?,
            None => self.sink.pending().extend_from_slice(&self.buffer),
        }
        self.buffer.clear();
        Ok(self.sink.commit()?)
    }

    /// The size of the recording as of the last flush.
    pub fn bytes_written(&self) -> u64 {
        self.sink.size()
    }

    /// Ends the recording, with an empty [`Summary`] unless one was written, and gives the
    /// destination back. If that fails, the file is still as valid as after the last flush.
    pub fn finish(mut self) -> Result<W> {
        if !self.has_summary {
            self.write(&Summary::default().into())?;
        }
        self.flush()?;
        let mut sections = features::descriptive(&self.metadata, &self.events);
        sections.extend(features::build_ids(self.build_ids.values())?);
        Ok(self.sink.finish(&sections)?)
    }

    /// Flushes before a record is taken, not after, so that an error means it was not taken and
    /// a full disk cannot make the buffers grow.
    fn make_room(&mut self) -> Result<()> {
        if self.buffer.len() + self.sink.pending().len() >= BUFFER_SIZE {
            self.flush()?;
        }
        Ok(())
    }

    fn keep_build_id(&mut self, record: BuildIdRecord) {
        self.build_ids.entry(record.path.clone()).or_insert(record);
    }
}

/// The marker repeats what an unfinished file would lack with its feature sections.
fn marker(metadata: &Metadata, unwound: bool) -> Marker {
    let mut marker = Marker::default();
    let own = [
        (Marker::STACKS, unwound.then_some("complete")),
        (Marker::ARCH, metadata.machine.as_deref()),
        (Marker::HOSTNAME, metadata.hostname.as_deref()),
        (Marker::OS_RELEASE, metadata.os_release.as_deref()),
    ];
    for (key, value) in own {
        value.into_iter().for_each(|value| marker.push(key, value));
    }
    metadata.core_types.iter().for_each(|it| marker.push(Marker::CORE_TYPE, it.to_property()));
    let is_own = |key: &str| {
        [Marker::ARGUMENT, Marker::CORE_TYPE].contains(&key)
            || own.iter().any(|entry| entry.0 == key)
    };
    marker.entries.extend(metadata.properties.iter().filter(|entry| !is_own(&entry.0)).cloned());
    metadata.command_line.iter().for_each(|argument| marker.push(Marker::ARGUMENT, argument));
    marker
}

fn name_events(events: &[EventDesc], bytes: &mut Vec<u8>) -> Result<()> {
    for event in events {
        Output::native(bytes).record(kind::EVENT_UPDATE, 0, |out| {
            out.words(&[UPDATE_NAME, event.ids[0]]);
            out.c_string(event.name.as_bytes());
        })?;
    }
    Ok(())
}
