//! Gives a recording's records one by one, with the names that they need.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::fmt;
use std::sync::Arc;

use sampan_data::{Branch, FieldValue, Record, Sample, TracepointFormat, Warning};
use sampan_files::merge_untrusted_uids;
use sampan_profile::{FrameView, Selection};

use super::frames::ShownFrames;
use super::input::InputFile;
use super::replay::Replay;
use super::{DataSource, Description, ProfileReader};
use crate::pipeline::{Detail, Location, ResolvedRecord, Resolver};
use crate::symbolize::Symbolizer;
use crate::{Error, ErrorKind, Query, Result};

/// A recording's records in order of time, with stacks unwound and addresses named.
///
/// Memory follows the distinct addresses, not the samples. The names that a recording carries are in the
/// [`Location`]s, and do not come as records.
///
/// ```
/// # let folder = tempfile::tempdir().unwrap();
/// # std::env::set_current_dir(&folder).unwrap();
/// # let recorder = sampan::Recorder::builder().events("page-faults").period(20).output("perf.data");
/// # recorder.run(std::process::Command::new("true"))?;
/// let mut records = sampan::ProfileReader::new().open_records("perf.data")?;
/// while let Some(entry) = records.next_entry()? {
///     let Some(sample) = entry.sample() else { continue };
///     let callers: Vec<_> = entry.stack().iter().map(|frame| frame.function()).collect();
///     println!("{} {:?} {callers:?} {:?}", sample.tid, entry.event(), entry.field("next_pid"));
/// }
/// # Ok::<(), sampan::Error>(())
/// ```
pub struct RecordReader {
    pub(super) replay: Replay,
    /// The device and inode of the file.
    pub(super) identity: Option<(u64, u64)>,
    /// If we are root, the other user who could have written the recording or the names in it.
    pub(super) untrusted_uid: Option<u32>,
    /// How many of the resolver's records have been given.
    given: usize,
    view: FrameView,
    shown: ShownFrames,
}

impl RecordReader {
    pub(super) fn new(options: &ProfileReader, source: InputFile) -> Result<Self> {
        let (name, identity, untrusted_uid) =
            (source.name.clone(), source.identity, source.untrusted_uid);
        let (reader, stored) = source.into_reader_and_names()?;
        let authors = stored.iter().map(|names| names.untrusted_uid);
        let untrusted_uid = authors.fold(untrusted_uid, merge_untrusted_uids);
        let mut replay = Replay::new(options, reader, name, stored)?;
        replay.pipeline.resolver();
        let (view, shown) = (options.frames, ShownFrames::default());
        Ok(Self { replay, identity, untrusted_uid, given: 0, view, shown })
    }

    /// Which parts of the next samples are resolved. A report leaves out what it does not show.
    pub(crate) fn detail(&mut self) -> &mut Detail {
        &mut self.replay.pipeline.resolver().detail
    }

    pub(crate) fn description(&self) -> &Arc<Description> {
        &self.replay.description
    }

    pub(crate) fn symbolizer(&self) -> &Arc<Symbolizer> {
        &self.replay.pipeline.symbolizer
    }

    /// Leaves out the samples that `query` does not keep.
    ///
    /// # Errors
    ///
    /// If it names an event that was not recorded, or filters by function or region.
    pub fn filter(mut self, query: &Query) -> Result<Self> {
        if *query != Query::new() {
            let Description { events, variants, .. } = &*self.replay.description;
            let selection = Selection::new(query, events, variants)
                .map_err(|error| Error::new(ErrorKind::Unsupported, error.to_string()))?;
            self.replay.pipeline.resolver().selections.push(selection);
        }
        Ok(self)
    }

    /// The names of the events. A [sample](crate::records::Sample::event) refers to its own by index.
    pub fn events(&self) -> impl ExactSizeIterator<Item = &str> {
        self.replay.description.events.iter().map(|event| event.name.as_str())
    }

    /// The name of the event that a filter chose.
    pub(crate) fn chosen_event(&mut self) -> Option<String> {
        let selections = &self.replay.pipeline.resolver().selections;
        selections.iter().rev().find_map(Selection::event).map(String::from)
    }

    /// The next record, or `None` at the end. A recording that is cut short gives what it holds, and a warning.
    pub fn next_entry(&mut self) -> Result<Option<Entry<'_>>> {
        while self.is_between_batches() {
            self.replay.pipeline.resolver().clear();
            self.given = 0;
            if !self.replay.next_batch()? {
                return Ok(None);
            }
            self.replay.pipeline.symbolize();
        }
        let Replay { pipeline, description, .. } = &mut self.replay;
        let Resolver { records, locations, detail, .. } = pipeline.resolver();
        let item = &records[self.given];
        self.given += 1;
        // A report that asks for no callers is about the sampled instruction.
        let view = if detail.callers { self.view } else { FrameView::All };
        let shown = self.shown.choose(view, &locations[item.stack.clone()]);
        Ok(Some(Entry { item, locations, shown, description }))
    }

    /// Whether the next record may have to be waited for.
    pub(crate) fn is_between_batches(&mut self) -> bool {
        self.given >= self.replay.pipeline.resolver().records.len()
    }

    /// What a reader should know, a sentence each: damage, and why code has no names. Complete at the end.
    pub fn warnings(&self) -> Vec<Warning> {
        self.replay.warnings()
    }
}

impl fmt::Debug for RecordReader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RecordReader").field("name", &self.replay.name).finish_non_exhaustive()
    }
}

/// A record, and what the records before it say of it. All but [`record`](Self::record) speak of samples, and are
/// empty for other records.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    item: &'a ResolvedRecord,
    locations: &'a [Location],
    /// `None` if the whole stack is shown.
    pub(crate) shown: Option<&'a ShownFrames>,
    pub(crate) description: &'a Description,
}

impl<'a> Entry<'a> {
    /// The record. A sample's stack copy has been replaced by its call chain.
    pub fn record(&self) -> &'a Record {
        &self.item.record
    }

    /// The record, if it is a sample.
    pub fn sample(&self) -> Option<&'a Sample> {
        match self.record() {
            Record::Sample(sample) => Some(sample),
            _ => None,
        }
    }

    /// The name of the sample's event, as it was recorded: on a hybrid CPU, `cpu_atom/cycles/`.
    pub fn event(&self) -> Option<&'a str> {
        Some(&self.description.events.get(self.sample()?.event)?.name)
    }

    /// The name that the sample's event has in a [`Profile`](crate::Profile), where it stands for all core types.
    pub(crate) fn joined_event(&self) -> Option<&'a str> {
        self.description.variants.name(self.sample()?.event)
    }

    /// On a hybrid CPU, the kind of core that the sample was taken on, if the recording tells.
    pub fn core_type(&self) -> Option<&'a str> {
        self.description.variants.core_type(self.sample()?)
    }

    /// The name that the sample's thread had at the time.
    pub fn thread_name(&self) -> Option<Cow<'a, str>> {
        self.item.thread.as_deref().map(OsStr::to_string_lossy)
    }

    /// The sampled instruction, and then its callers, without the locations whose functions are all
    /// [hidden](ProfileReader::frames).
    pub fn stack(&self) -> &'a [Location] {
        self.shown.map_or_else(|| self.whole_stack(), |shown| &shown.locations)
    }

    pub(crate) fn whole_stack(&self) -> &'a [Location] {
        &self.locations[self.item.stack.clone()]
    }

    /// The last branches taken, newest first, each with where it starts and ends.
    pub fn branches(
        &self,
    ) -> impl Iterator<Item = (&'a Branch, &'a Location, &'a Location)> + use<'a> {
        let ends = self.locations[self.item.branches.clone()].as_chunks().0;
        let branches = self.sample().map_or(&[][..], Sample::branches);
        branches.iter().zip(ends).map(|(branch, [from, to])| (branch, from, to))
    }

    /// Where the sampled instruction found its data.
    pub fn data_source(&self) -> Option<DataSource> {
        self.sample()?.details().data_source.map(DataSource::from_bits)
    }

    /// A tracepoint's field.
    pub fn field(&self, name: &str) -> Option<FieldValue<'a>> {
        self.format()?.value(name, &self.sample()?.details().raw)
    }

    /// A tracepoint's own fields with their names, without those that all tracepoints have.
    pub fn fields(&self) -> impl Iterator<Item = (&'a str, FieldValue<'a>)> + use<'a> {
        let raw = self.sample().map_or(&[][..], |sample| &sample.details().raw);
        let fields = self.format().into_iter().flat_map(|format| &format.fields);
        let own = fields.filter(|field| !field.name.starts_with("common_"));
        own.filter_map(|field| Some((field.name.as_str(), field.value(raw)?)))
    }

    fn format(&self) -> Option<&'a TracepointFormat> {
        let event = self.description.events.get(self.sample()?.event)?;
        self.description.metadata.tracepoint(&event.attr)
    }
}

impl fmt::Debug for Entry<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Entry")
            .field("record", self.record())
            .field("stack", &self.stack())
            .finish()
    }
}
