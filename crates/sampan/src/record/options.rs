//! What a recording is asked to be.

use std::path::PathBuf;
use std::process::{Command, ExitStatus};
use std::time::Duration;

use sampan_data::Record;

use super::{Progress, Recorder};
use crate::{Error, PausedCommand, Profile, Result, Target};

pub(crate) const DEFAULT_FREQUENCY: u64 = 999;

/// How each sample gets its stack.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum CallGraph {
    /// Whole stacks, by the best means there is. Today that is [`Dwarf`](Self::Dwarf).
    #[default]
    Auto,
    /// Unwind a copy of the stack with the binaries' tables, and by frame pointer where there are none.
    Dwarf,
    /// Let the kernel follow frame pointers. This is cheaper, but right only if all code keeps them.
    FramePointers,
    /// No stacks: only the sampled instruction.
    None,
}

impl CallGraph {
    pub(crate) fn unwinds(self) -> bool {
        matches!(self, Self::Auto | Self::Dwarf)
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Auto | Self::Dwarf => "dwarf",
            Self::FramePointers => "fp",
            Self::None => "none",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rate {
    Frequency(u64),
    Period(u64),
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    pub(crate) target: Option<Target>,
    pub(crate) events: Vec<String>,
    pub(crate) filter: Option<String>,
    pub(crate) rate: Option<Rate>,
    pub(crate) call_graph: CallGraph,
    pub(crate) stack_copy: Option<u32>,
    pub(crate) ring_size: Option<usize>,
    pub(crate) output: Option<PathBuf>,
    pub(crate) keep_samples: bool,
    pub(crate) paused: bool,
    pub(crate) title: Option<String>,
}

#[derive(Default)]
pub(crate) struct Callbacks {
    pub(crate) batch: Option<BatchCallback>,
    pub(crate) progress: Option<(Duration, ProgressCallback)>,
}

type BatchCallback = Box<dyn FnMut(&[Record]) + Send>;
type ProgressCallback = Box<dyn FnMut(Progress) + Send>;

/// Configures a [`Recorder`]. Every setting has a default.
#[derive(Default)]
#[must_use]
pub struct RecorderBuilder {
    options: Options,
    callbacks: Callbacks,
}

impl RecorderBuilder {
    /// What to record. The default is this process.
    pub fn target(mut self, target: Target) -> Self {
        self.options.target = Some(target);
        self
    }

    /// Adds events to sample, in perf's syntax. The default is `cycles`, or `cpu-clock` without hardware counters.
    pub fn events(mut self, events: impl Into<String>) -> Self {
        self.options.events.push(events.into());
        self
    }

    /// Keeps only the hits of tracepoints that pass this filter, such as `fd == 1`.
    pub fn filter(mut self, filter: impl Into<String>) -> Self {
        self.options.filter = Some(filter.into());
        self
    }

    /// Takes this many samples in each second of CPU time. The default is 999, but every hit of a tracepoint,
    /// probe or breakpoint.
    pub fn frequency(mut self, hertz: u64) -> Self {
        self.options.rate = Some(Rate::Frequency(hertz));
        self
    }

    /// Takes a sample every `events` events, instead of at a frequency. The clocks count nanoseconds.
    pub fn period(mut self, events: u64) -> Self {
        self.options.rate = Some(Rate::Period(events));
        self
    }

    /// How samples get their stacks.
    pub fn call_graph(mut self, call_graph: CallGraph) -> Self {
        self.options.call_graph = call_graph;
        self
    }

    /// Copies this many bytes of stack with each sample. The default is the kernel's most, 65,528, where the rings
    /// have room for it.
    pub fn stack_copy_size(mut self, bytes: u32) -> Self {
        self.options.stack_copy = Some(bytes);
        self
    }

    /// Gives each CPU a ring of this many bytes, rounded up to a power of two. The default suits the rate of samples
    /// and the allowance of locked memory.
    pub fn ring_size(mut self, bytes: usize) -> Self {
        self.options.ring_size = Some(bytes);
        self
    }

    /// Also writes a perf.data file, which is valid at every moment. An existing file becomes `PATH.old`, and `-` is
    /// standard output.
    pub fn output(mut self, path: impl Into<PathBuf>) -> Self {
        self.options.output = Some(path.into());
        self
    }

    /// Keeps each sample for [`Profile::samples`], in 24 bytes. Otherwise memory follows only distinct stacks.
    pub fn keep_samples(mut self, keep: bool) -> Self {
        self.options.keep_samples = keep;
        self
    }

    /// Takes no sample until [`Recorder::resume`].
    pub fn paused(mut self, paused: bool) -> Self {
        self.options.paused = paused;
        self
    }

    /// What reports call the recording, usually its command line.
    pub fn title(mut self, title: impl Into<String>) -> Self {
        self.options.title = Some(title.into());
        self
    }

    /// Hands over the records as they come, in time order and with their stacks unwound.
    ///
    /// The callback runs on a thread of the recorder's, which sheds samples if it is kept waiting, so it must not
    /// wait for the recorder. If it panics it is not called again.
    pub fn on_batch(mut self, callback: impl FnMut(&[Record]) + Send + 'static) -> Self {
        self.callbacks.batch = Some(Box::new(callback));
        self
    }

    /// Reports the totals about every `interval`, and once at the end. The rules of
    /// [`on_batch`](Self::on_batch) hold.
    pub fn on_progress(
        mut self,
        interval: Duration,
        callback: impl FnMut(Progress) + Send + 'static,
    ) -> Self {
        self.callbacks.progress = Some((interval, Box::new(callback)));
        self
    }

    /// Starts recording.
    pub fn start(self) -> Result<Recorder> {
        Recorder::start(self.options, self.callbacks)
    }

    /// Runs `command` to its end and records it or, if a target has been set, that target meanwhile.
    ///
    /// ```
    /// let (status, profile) = sampan::Recorder::builder().run(std::process::Command::new("true"))?;
    /// assert!(status.success() && profile.facts().finished);
    /// # Ok::<(), sampan::Error>(())
    /// ```
    pub fn run(mut self, command: Command) -> Result<(ExitStatus, Profile)> {
        let words = [command.get_program()].into_iter().chain(command.get_args());
        let title = words.collect::<Vec<_>>().join(" ".as_ref()).to_string_lossy().into_owned();
        let command = PausedCommand::new(command)?;
        self.options.target.get_or_insert_with(|| command.target());
        self.options.title.get_or_insert(title);
        let recorder = self.start()?;
        // This drains any pipes that the command was given, which nobody else can.
        let ended = command
            .release()?
            .wait_with_output()
            .map_err(|error| Error::io("wait for the command", error))?;
        Ok((ended.status, recorder.stop()?))
    }
}

impl std::fmt::Debug for RecorderBuilder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("RecorderBuilder").field(&self.options).finish()
    }
}
