//! What a recording is asked to be.

use std::path::PathBuf;
use std::process::{Command, ExitStatus};
use std::sync::Arc;
use std::time::Duration;

use sampan_data::Metadata;

use super::callbacks::{Callbacks, Periodic};
use super::{Progress, Recorder};
use crate::clock::DEFAULT_FREQUENCY;
use crate::output::storage::Retention;
use crate::output::{Batch, BatchQueue, Batches};
use crate::pipeline::Stage;
use crate::{Error, PausedCommand, Profile, Result, Target};

/// An optimiser wants a count for every block of code, and a sample without a stack costs little.
const FREQUENCY_FOR_OPTIMISERS: u64 = 4999;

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
    /// Let an Intel CPU track calls in its last branch records. This needs neither tables nor frame pointers, but
    /// gives at most the innermost 32 user frames.
    Lbr,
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
            Self::Lbr => "lbr",
            Self::None => "none",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rate {
    Frequency(u64),
    Period(u64),
}

/// What the samples stand for.
#[derive(Clone, Debug, Default)]
pub(crate) enum Purpose {
    #[default]
    OnCpu,
    /// Waits too. `in_kernel` is whether their stacks can be sampled at the switch.
    OffCpu {
        in_kernel: bool,
    },
    Extension(Arc<dyn Extension>),
}

/// Makes a recorder measure something else, such as system calls, with a stage that makes its samples from others.
pub(crate) trait Extension: std::fmt::Debug + Send + Sync {
    /// The event that the profile shows.
    fn event(&self) -> String;

    /// The further events whose samples the stage uses up, each with whether it needs stacks.
    fn helpers(&self) -> Vec<(&'static str, bool)>;

    fn stage(&self, metadata: &Metadata) -> Box<dyn Stage>;
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    pub(crate) purpose: Purpose,
    pub(crate) retention: Retention,
    /// Whether a flight recorder keeps the profile's records, in place of any output.
    pub(crate) keeps_history: bool,
    pub(crate) idle: bool,
    pub(crate) target: Option<Target>,
    pub(crate) events: Vec<String>,
    pub(crate) filter: Option<String>,
    pub(crate) rate: Option<Rate>,
    pub(crate) call_graph: CallGraph,
    pub(crate) infer_stacks: bool,
    pub(crate) native_only: bool,
    pub(crate) stack_copy: Option<u32>,
    pub(crate) ring_size: Option<usize>,
    pub(crate) output: Option<PathBuf>,
    pub(crate) keep_samples: bool,
    pub(crate) paused: bool,
    pub(crate) title: Option<String>,
    pub(crate) shared_title: Option<String>,
    pub(crate) branches: Option<String>,
    pub(crate) data: bool,
    pub(crate) weights: bool,
    pub(crate) compress: bool,
    pub(crate) for_optimisers: bool,
    /// The event is a watchpoint on a variable.
    pub(crate) watching: bool,
}

impl Options {
    /// Refuses settings that contradict each other, and fills in those that others imply.
    fn checked(mut self) -> Result<Self> {
        let refuse = |message| Err(Error::invalid(message));
        let is_lbr = self.call_graph == CallGraph::Lbr;
        if self.branches.is_some() && is_lbr {
            return refuse(
                "the CPU records either branches or a call stack, not both; choose another call graph",
            );
        }
        if self.output.is_none() && self.retention != Retention::default() {
            return refuse("switching the output, or keeping the last moments, needs an output");
        }
        let has_waits = matches!(self.purpose, Purpose::OffCpu { .. });
        if has_waits && (self.for_optimisers || self.branches.is_some() || is_lbr) {
            return refuse(
                "waits have no branches, and mean nothing to an optimiser; record those separately",
            );
        }
        if self.for_optimisers {
            let wants_stacks = !matches!(self.call_graph, CallGraph::Auto | CallGraph::None);
            if self.data || self.weights || wants_stacks {
                return refuse(
                    "optimisers reject stacks, data addresses and weights; record those separately",
                );
            }
            self.call_graph = CallGraph::None;
        }
        Ok(self)
    }

    pub(crate) fn default_frequency(&self) -> u64 {
        if !self.for_optimisers {
            return DEFAULT_FREQUENCY;
        }
        FREQUENCY_FOR_OPTIMISERS.min(sampan_event::limits::max_sample_rate().unwrap_or(u64::MAX))
    }
}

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

    /// Guesses the callers that lie beyond a sample's copy of the stack, from earlier samples and from the live
    /// stack. A guess can be wrong, so a frame called `[inferred]` shows where it begins.
    pub fn infer_stacks(mut self, infer: bool) -> Self {
        self.options.infer_stacks = infer;
        self
    }

    /// Whether stacks have the functions of Python, Java and other runtimes. The default is that they do.
    pub fn runtimes(mut self, wanted: bool) -> Self {
        self.options.native_only = !wanted;
        self
    }

    /// Adds to each sample the last branches that the CPU took. `filters` chooses them as for perf's `-j`: `any`, or a
    /// list such as `any_call,u`. This needs Intel's or AMD's LBR, or Arm's BRBE.
    pub fn branches(mut self, filters: impl Into<String>) -> Self {
        self.options.branches = Some(filters.into());
        self
    }

    /// Adds to each sample the address and source of its data, and follows mappings of data. The default event is then
    /// one that samples memory accesses, which needs Intel's PEBS or AMD's IBS.
    pub fn data(mut self, data: bool) -> Self {
        self.options.data = data;
        self
    }

    /// Adds to each sample its weight, usually a latency in cycles. The default event is that of [`data`](Self::data).
    pub fn weights(mut self, weights: bool) -> Self {
        self.options.weights = weights;
        self
    }

    /// Records what BOLT, llvm-profgen and AutoFDO need, and nothing that they reject: user code without stacks, by
    /// default 4,999 times a second, with branches if the CPU can record them.
    pub fn for_optimisers(mut self, for_optimisers: bool) -> Self {
        self.options.for_optimisers = for_optimisers;
        self
    }

    /// Adds the time that threads spend waiting for a CPU or sleeping. Each wait is a sample of `cpu-clock` whose
    /// period is its length and whose time is its end.
    pub fn off_cpu(mut self, off_cpu: bool) -> Self {
        self.options.purpose =
            if off_cpu { Purpose::OffCpu { in_kernel: true } } else { Purpose::OnCpu };
        self
    }

    /// Keeps the samples of idle CPUs, which a recording of whole CPUs otherwise leaves out.
    pub fn idle(mut self, idle: bool) -> Self {
        self.options.idle = idle;
        self
    }

    pub(crate) fn extension(mut self, extension: Arc<dyn Extension>) -> Self {
        self.options.events = vec![extension.event()];
        self.options.purpose = Purpose::Extension(extension);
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

    /// Makes the [`output`](Self::output) a series of files, each complete by itself and named `PATH.DATE`. A file ends
    /// at each [`Recorder::save`].
    pub fn switch_output(mut self) -> Self {
        self.options.retention.switches = true;
        self
    }

    /// As [`switch_output`](Self::switch_output), and a file also ends after this long.
    pub fn switch_output_after(mut self, time: Duration) -> Self {
        self.options.retention.switch_after = Some(time);
        self.switch_output()
    }

    /// As [`switch_output`](Self::switch_output), and a file also ends once it has about this many bytes.
    pub fn switch_output_at_size(mut self, bytes: u64) -> Self {
        self.options.retention.switch_at_size = Some(bytes);
        self.switch_output()
    }

    /// Removes this recording's oldest dated file whenever there are more than `files`.
    pub fn max_files(mut self, files: usize) -> Self {
        self.options.retention.max_files = Some(files);
        self
    }

    /// Keeps only the last `time` of the recording, in at most 256 MB of memory, and writes that to the
    /// [`output`](Self::output) at the end and at each [`Recorder::save`].
    ///
    /// The profile at the end is that of the file. One asked for before then covers only a part of `time`.
    pub fn keep_last(mut self, time: Duration) -> Self {
        self.options.retention.last = Some(time);
        self
    }

    /// Keeps the latest records for [`Recorder::save_history`], in place of an [`output`](Self::output).
    #[doc(hidden)]
    pub fn keep_history(mut self) -> Self {
        self.options.keeps_history = true;
        self
    }

    /// Compresses the [`output`](Self::output) with zstd.
    pub fn compress(mut self, compress: bool) -> Self {
        self.options.compress = compress;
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

    /// What reports call the recording. Files for sharing show it whole, so keep secrets out of it.
    pub fn title(mut self, title: impl Into<String>) -> Self {
        self.options.title = Some(title.into());
        self.options.shared_title.clone_from(&self.options.title);
        self
    }

    /// After [`title`](Self::title), where that is a command line: what files for sharing show in its place.
    #[doc(hidden)]
    pub fn shared_title(mut self, title: String) -> Self {
        self.options.shared_title = Some(title);
        self
    }

    /// Hands over the records as they come, in time order and with their stacks unwound.
    ///
    /// The callback runs on a thread of the recorder's, which sheds samples if it is kept waiting, so it must not
    /// wait for the recorder. If it panics it is not called again.
    pub fn on_batch(mut self, callback: impl FnMut(&Batch) + Send + 'static) -> Self {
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
        self.callbacks.progress = Some(Periodic::new(interval, callback));
        self
    }

    /// Hands over a profile about every `interval`, and starts a new one. Each sample is in exactly one of them, or in
    /// the last, which [`Recorder::stop`] gives. The rules of [`on_batch`](Self::on_batch) hold.
    pub fn on_profile(
        mut self,
        interval: Duration,
        callback: impl FnMut(Profile) + Send + 'static,
    ) -> Self {
        self.callbacks.profile = Some(Periodic::new(interval, callback));
        self
    }

    /// Sizes stack copies for bursts of hits, and blames each on the instruction that made it.
    pub(crate) fn watching(mut self) -> Self {
        self.options.watching = true;
        self
    }

    /// Starts recording.
    pub fn start(self) -> Result<Recorder> {
        Error::minding_descriptors("record", || {
            Recorder::start(self.options.checked()?, self.callbacks)
        })
    }

    /// Starts recording, and queues the records for the caller to fetch at its own pace.
    pub fn start_with_batches(mut self) -> Result<(Recorder, Batches)> {
        let (queue, batches) = BatchQueue::new();
        self.callbacks.queue = Some(queue);
        Ok((self.start()?, batches))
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
        let words: Vec<_> = words.collect();
        self.options.shared_title.get_or_insert(sampan_profile::program_of_command(&words));
        let title = words.join(" ".as_ref()).to_string_lossy().into_owned();
        let command = PausedCommand::new(command)?;
        self.options.target.get_or_insert_with(|| command.target());
        self.options.title.get_or_insert(title);
        let recorder = self.start()?;
        // This drains any pipes that the command was given, which nobody else can.
        let ended = command.release()?.wait_with_output();
        let ended = ended.map_err(|error| Error::io("wait for the command", error))?;
        Ok((ended.status, recorder.stop()?))
    }
}

impl std::fmt::Debug for RecorderBuilder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("RecorderBuilder").field(&self.options).finish()
    }
}
