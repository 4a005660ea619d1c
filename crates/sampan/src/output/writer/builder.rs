//! The settings of a [`Writer`], and the header that they give its file.

use std::path::Path;

use rustc_hash::FxHashSet;
use sampan_data::{EventDesc, WriterOptions};

use super::{EventDescription, Writer};
use crate::pipeline::metadata::key;
use crate::{Error, Result};

/// What a file says before its first record.
#[derive(Clone, Debug, Default)]
pub(crate) struct Header {
    pub(crate) events: Vec<EventDescription>,
    pub(crate) options: WriterOptions,
}

impl Header {
    pub(crate) fn new(events: Vec<EventDesc>, options: &WriterOptions) -> Self {
        let describe = |event: EventDesc| {
            let format = options.metadata.tracepoint(&event.attr).cloned();
            EventDescription::of(event, format)
        };
        Self { events: events.into_iter().map(describe).collect(), options: options.clone() }
    }
}

/// Configures a [`Writer`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct WriterBuilder {
    events: Vec<EventDescription>,
    title: Option<String>,
    compress: bool,
    for_optimisers: bool,
}

impl WriterBuilder {
    /// Adds an event. A sample's `event` is an index into those added. Without any, the file has the events of the
    /// first [batch](Writer::write_batch).
    pub fn event(mut self, event: EventDescription) -> Self {
        self.events.push(event);
        self
    }

    /// What reports call the recording, usually its command line.
    pub fn title(mut self, title: impl Into<String>) -> Self {
        self.title = Some(title.into());
        self
    }

    /// Compresses the records with zstd.
    pub fn compress(mut self, compress: bool) -> Self {
        self.compress = compress;
        self
    }

    /// Leaves out whatever BOLT, llvm-profgen or AutoFDO would reject, call chains included.
    pub fn for_optimisers(mut self, for_optimisers: bool) -> Self {
        self.for_optimisers = for_optimisers;
        self
    }

    /// Begins the file, with mode 0600. An existing one becomes `PATH.old` once the events are known. `-` is standard
    /// output; that and any other pipe get perf's pipe mode.
    pub fn create(self, path: impl AsRef<Path>) -> Result<Writer> {
        let mut ids = FxHashSet::from_iter([0]);
        let mut given = self.events.iter().flat_map(|event| event.ids());
        if let Some(id) = given.find(|&&id| !ids.insert(id)) {
            let message = format!(
                "the event id {id} is 0 or given twice; use each of the kernel's ids once, or none"
            );
            return Err(Error::invalid(message));
        }
        Writer::create(path.as_ref(), self)
    }

    pub(super) fn has_events(&self) -> bool {
        !self.events.is_empty()
    }

    /// These settings, with a recorder's in the gaps.
    pub(super) fn header(&self, recorder: Option<&Header>) -> Header {
        let Header { mut events, mut options } = recorder.cloned().unwrap_or_default();
        (options.compress, options.for_optimisers) = (self.compress, self.for_optimisers);
        options.in_time_order = false;
        let metadata = &mut options.metadata;
        if self.has_events() {
            events.clone_from(&self.events);
        }
        metadata.tracepoints = events.iter().filter_map(|event| event.format.clone()).collect();
        metadata.tool_version = Some(concat!("sampan ", env!("CARGO_PKG_VERSION")).into());
        if let Some(title) = &self.title {
            for key in [key::TITLE, key::SHARED_TITLE] {
                metadata.properties.retain(|(name, _)| name != key);
                metadata.properties.push((key.into(), title.clone()));
            }
        }
        Header { events, options }
    }
}
