//! System calls: how many, how many failed, how long they took, and where the slow ones were made.

mod histogram;
mod results;
mod stage;

use std::sync::{Arc, Mutex};
use std::time::Duration;

pub use results::{SlowCall, SystemCall, Trace};
use stage::{SyscallStats, Tracing};

use crate::lock::lock;
use crate::{Recorder, Result, Target};

/// Traces a target's system calls, without stopping it. This needs root.
///
/// ```
/// # if !rustix::process::geteuid().is_root() { return Ok(()); }
/// let tracer = sampan::Tracer::builder().target(sampan::Target::current_thread()).start()?;
/// std::thread::sleep(std::time::Duration::from_millis(10));
/// for call in tracer.stop()?.calls() {
///     println!("{} {} {:?}", call.name(), call.count(), call.percentile(99.0));
/// }
/// # Ok::<(), sampan::Error>(())
/// ```
#[derive(Debug)]
pub struct Tracer {
    recorder: Recorder,
    stats: Arc<Mutex<SyscallStats>>,
}

/// Configures a [`Tracer`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct TracerBuilder {
    target: Option<Target>,
    slower_than: Option<Duration>,
    paused: bool,
    native_only: bool,
}

impl TracerBuilder {
    /// What to trace. The default is this process.
    pub fn target(mut self, target: Target) -> Self {
        self.target = Some(target);
        self
    }

    /// Keeps each call that takes at least this long, with its stack.
    pub fn slower_than(mut self, time: Duration) -> Self {
        self.slower_than = Some(time);
        self
    }

    /// Traces nothing until [`Tracer::resume`].
    pub fn paused(mut self, paused: bool) -> Self {
        self.paused = paused;
        self
    }

    /// Whether stacks have the functions of Python, Java and other runtimes. The default is that they do.
    pub fn runtimes(mut self, wanted: bool) -> Self {
        self.native_only = !wanted;
        self
    }

    /// Starts tracing.
    pub fn start(self) -> Result<Tracer> {
        let stats = Arc::default();
        let tracing = Tracing { slower_than: self.slower_than, stats: Arc::clone(&stats) };
        let target = self.target.unwrap_or_else(Target::current_process);
        let builder = Recorder::builder()
            .target(target)
            .runtimes(!self.native_only)
            .extension(Arc::new(tracing));
        Ok(Tracer { recorder: builder.keep_samples(true).paused(self.paused).start()?, stats })
    }
}

impl Tracer {
    /// Starts to configure a tracer.
    pub fn builder() -> TracerBuilder {
        TracerBuilder::default()
    }

    /// Begins to trace, after [`TracerBuilder::paused`].
    pub fn resume(&self) -> Result<()> {
        self.recorder.resume()
    }

    /// The slow calls that have ended since this was last asked.
    pub fn take_slow_calls(&self) -> Result<Vec<SlowCall>> {
        let profile = self.recorder.take_profile()?;
        Ok(lock(&self.stats).take_slow_calls(&profile))
    }

    /// Ends the trace.
    pub fn stop(self) -> Result<Trace> {
        let profile = self.recorder.stop()?;
        Ok(std::mem::take(&mut *lock(&self.stats)).into_trace(&profile))
    }
}
