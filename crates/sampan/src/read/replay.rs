//! Feeds a recording's records to a pipeline.

use std::sync::Arc;

use sampan_data::{Flaw, Names, Reader, Skipped, Warning, warning};

use super::ProfileReader;
use super::decoder::{DecoderThread, Description, End, Message};
use super::groups::GroupSplitter;
use super::input::unreadable;
use crate::pipeline::Pipeline;
use crate::symbolize::Symbolizer;
use crate::{Error, Result, parallel};

/// The most threads, or processes, that may be alive at once.
const MOST_TASKS: usize = 1 << 20;

pub(super) struct Replay {
    pub(super) name: String,
    pub(super) description: Arc<Description>,
    pub(super) pipeline: Pipeline,
    pub(super) end: End,
    decoder: DecoderThread,
}

impl Replay {
    /// `stored` are the recording's names, if they have been read ahead.
    pub(super) fn new(
        options: &ProfileReader,
        reader: Reader,
        name: String,
        stored: Vec<Names>,
    ) -> Result<Self> {
        let description = Description::of(&reader);
        let Description { events, metadata, .. } = &*description;
        let symbolizer = Symbolizer::recorded(metadata.clone(), options.symfs.as_deref(), stored)?;
        let mut pipeline = Pipeline::new(metadata, symbolizer, options.keep_samples);
        pipeline.unwind_threads = parallel::spare_cores();
        if super::input::carries_names(metadata) {
            pipeline.ignore_jitdumps();
        }
        pipeline.infer_stacks(options.infer_stacks);
        pipeline.profile().set_frames(options.frames);
        pipeline.profile().set_dispatch(sampan_runtimes::is_dispatch);
        if !options.keep_groups {
            pipeline.stages.push(Box::new(GroupSplitter::default()));
        }
        pipeline.set_events(events, events.len());
        let decoder =
            DecoderThread::start(reader).map_err(|cause| Error::io("start a thread", cause))?;
        Ok(Self { name, description, pipeline, end: End::default(), decoder })
    }

    /// Has the pipeline process the next records, and says whether there were any.
    pub(super) fn next_batch(&mut self) -> Result<bool> {
        if self.pipeline.tasks() > MOST_TASKS {
            self.end.flaws = vec![Flaw::PastLimit(MOST_TASKS, "threads at once")];
            return Ok(false);
        }
        while let Some(message) = self.decoder.next() {
            match message {
                Message::Records(mut inputs) => {
                    self.pipeline.process(&mut inputs);
                    self.decoder.give_back(inputs);
                    return Ok(true);
                }
                Message::Description(description) => {
                    self.pipeline.set_events(&description.events, description.events.len());
                    self.description = description;
                }
                Message::End(end) => {
                    self.end = end.map_err(|error| unreadable(&self.name, error))?
                }
            }
        }
        Ok(false)
    }

    /// What is wrong with the recording, or could not be read in it. Known at its end.
    pub(super) fn flaws(&self) -> Vec<Warning> {
        let Skipped { trace_records, trace_bytes, .. } = self.end.skipped;
        let trace = (trace_records > 0).then(|| {
            let cure = "`perf inject --itrace` turns them into samples";
            warning!(Unavailable, "{trace_bytes} bytes of hardware trace were skipped; {cure}")
        });
        self.end.flaws.iter().map(|flaw| warning!(DamagedInput, "{flaw}")).chain(trace).collect()
    }

    /// The same, and why some code has no names.
    pub(super) fn warnings(&self) -> Vec<Warning> {
        [self.flaws(), self.pipeline.warnings()].concat()
    }
}
