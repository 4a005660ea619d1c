//! Counting events, as `perf stat` does.
//!
//! `builder` parses the events into a `plan`, and `open_check` finds which of them this kernel opens. A `counter_set`
//! is then opened on each thread or CPU, through [`crate::attach`] for running processes. A read adds them up into
//! `counts`. With `attr.inherit`, `read()` gives only the sum over a thread and its descendants, so `follow` does the
//! work of telling those apart.

mod breakdown;
mod builder;
pub(crate) mod core_types;
mod counter_set;
pub(crate) mod counts;
mod derived;
mod follow;
mod hotplug;
mod hybrid_plan;
pub(crate) mod layout;
pub(crate) mod metric;
pub(crate) mod metrics;
mod open_check;
pub(crate) mod plan;

use std::fmt;
use std::sync::Arc;
use std::sync::mpsc::Receiver;

use sampan_data::Warning;
use sampan_event::procfs;

pub use breakdown::{CpuCounts, ThreadCounts};
pub use builder::CountersBuilder;
pub use counts::{Count, CountStatus, Counts};
pub use derived::Derived;
pub use follow::{TaskChange, TaskEvent};
pub use metric::Metric;

use self::counter_set::CounterSet;
use self::follow::Follower;
use self::hotplug::HotplugWarnings;
use self::plan::CountPlan;
use crate::{Error, Result, TopDown};

/// Open counters for a set of events. Dropping them closes them.
///
/// ```
/// use sampan::Counters;
///
/// let mut counters = Counters::builder().events("task-clock,page-faults").open()?;
/// let (_buffer, counts) = counters.measure(|| vec![1u8; 1 << 24])?;
/// assert!(counts.value("page-faults") > Some(0));
/// println!("{counts}");
/// # Ok::<(), sampan::Error>(())
/// ```
pub struct Counters {
    /// The counters that are read without a follower.
    sets: Vec<CounterSet>,
    /// The thread of each of the first `sets`, if counts are kept per thread.
    threads: Vec<ThreadCounts>,
    follower: Option<Follower>,
    /// Declared after the descriptors, since its probes can only be removed once they are closed.
    plan: Arc<CountPlan>,
    counts: Counts,
    metrics: Vec<Metric>,
    warnings: Vec<Warning>,
    /// `None` if no event is bound to a CPU.
    hotplug: Option<HotplugWarnings>,
    enabled: bool,
    inherit: bool,
    per_thread: bool,
}

impl Counters {
    /// Starts to describe a set of counters.
    pub fn builder() -> CountersBuilder {
        CountersBuilder::default()
    }

    /// Starts counting, or goes on from where [`disable`](Self::disable) stopped.
    pub fn enable(&mut self) -> Result<()> {
        self.switch(true)
    }

    /// Stops counting. The counts stay.
    pub fn disable(&mut self) -> Result<()> {
        self.switch(false)?;
        self.warn_of_hotplug();
        Ok(())
    }

    /// Sets every count and time to zero, and forgets the threads that have exited.
    pub fn reset(&mut self) -> Result<()> {
        self.sets.iter_mut().try_for_each(CounterSet::reset)?;
        self.follower.as_ref().map_or(Ok(()), |follower| follower.with(|it| it.reset()))
    }

    /// The counts so far, summed over the whole target.
    ///
    /// This allocates nothing. It makes one system call for each group on each thread or CPU, and
    /// none where a thread reads its own hardware counters and the kernel lets it.
    #[inline(always)]
    pub fn read(&mut self) -> Result<&Counts> {
        self.counts.clear();
        let counts = &mut self.counts.slots[..];
        for set in &mut self.sets {
            set.add_to(counts)?;
        }
        if let Some(follower) = &self.follower {
            follower.add_totals_to(counts)?;
        }
        self.counts.recompute();
        Ok(&self.counts)
    }

    /// Runs `work`, and gives its result and what was counted meanwhile.
    ///
    /// Counters that are disabled are enabled for that time. Those that are enabled stay so.
    pub fn measure<T>(&mut self, work: impl FnOnce() -> T) -> Result<(T, Counts)> {
        // Allocated first, so that the allocation is not counted.
        let mut before = self.counts.clone();
        let was_enabled = self.enabled;
        before.copy_from(self.read()?);
        if !was_enabled {
            self.enable()?;
        }
        let result = work();
        if !was_enabled {
            self.disable()?;
        }
        let mut counts = self.read()?.clone();
        counts.subtract(&before);
        Ok((result, counts))
    }

    /// The counts of each thread so far, also of those that have exited, in order of appearance.
    ///
    /// Needs [`per_thread`](CountersBuilder::per_thread). Until the next reset, a thread keeps its
    /// place in the list.
    pub fn threads(&mut self) -> Result<Vec<ThreadCounts>> {
        if !self.per_thread {
            return Err(Error::invalid("these counters were opened without the option per_thread"));
        }
        self.warn_of_hotplug();
        if let Some(follower) = &self.follower {
            let threads = follower.with(|it| it.threads())?.into_iter();
            let combine =
                |it: ThreadCounts| ThreadCounts { counts: self.plan.counts_of(it.counts), ..it };
            return Ok(threads.map(combine).collect());
        }
        let mut threads = Vec::new();
        for (set, thread) in self.sets.iter_mut().zip(&mut self.threads) {
            if !thread.exited {
                let stat = procfs::thread_stat(thread.pid, thread.tid);
                thread.exited = stat.as_ref().is_none_or(|stat| stat.state == 'Z');
                stat.into_iter().for_each(|stat| thread.name = stat.name);
            }
            let mut counts = Counts::zeroed(&self.plan.infos);
            set.add_to(&mut counts.slots)?;
            threads.push(ThreadCounts { counts: self.plan.counts_of(counts), ..thread.clone() });
        }
        Ok(threads)
    }

    /// The counts on each CPU so far. The target must be CPUs, a cgroup or everything.
    pub fn cpus(&mut self) -> Result<Vec<CpuCounts>> {
        if self.follower.is_some() || self.sets.iter().any(|set| set.cpu.is_none()) {
            return Err(Error::invalid(
                "only CPUs, a cgroup or the whole machine have counts per CPU",
            ));
        }
        self.warn_of_hotplug();
        let mut cpus: Vec<CpuCounts> = Vec::new();
        for set in &mut self.sets {
            let cpu = set.cpu.unwrap_or_default();
            let index = cpus.partition_point(|it| it.cpu < cpu);
            if cpus.get(index).is_none_or(|it| it.cpu != cpu) {
                cpus.insert(index, CpuCounts { cpu, counts: self.plan.blank_counts() });
            }
            set.add_to(&mut cpus[index].counts.slots)?;
        }
        cpus.iter_mut().for_each(|it| it.counts.recompute());
        Ok(cpus)
    }

    /// Every start, exec, rename and exit in the target from now on, in order.
    ///
    /// Needs [`per_thread`](CountersBuilder::per_thread), and a target whose new threads are
    /// followed. The stream ends when all its threads have exited, or the counters are dropped.
    pub fn task_events(&mut self) -> Result<Receiver<TaskEvent>> {
        let follower = self.follower.as_ref().ok_or_else(|| {
            Error::invalid(
                "task events need counters opened with the options per_thread and inherit",
            )
        })?;
        follower.with(|it| Ok(it.subscribe()))
    }

    /// The least number of records about threads that the kernel had to drop.
    ///
    /// The sums stay exact. A thread may be missing, lack its name or keep a provisional count.
    pub fn lost_records(&self) -> u64 {
        let lost = |follower: &Follower| follower.with(|it| Ok(it.lost_records())).ok();
        self.follower.as_ref().and_then(lost).unwrap_or(0)
    }

    /// The metrics that were asked for: those with formulas of their own, and then the named ones.
    pub fn metrics(&self) -> &[Metric] {
        &self.metrics
    }

    /// The top-down tree of each core type that ran, if the [metric group](CountersBuilder::metric_groups) `topdown`
    /// was asked for and the CPU has one.
    pub fn top_down(&self, counts: &Counts) -> Vec<TopDown> {
        TopDown::of(&self.metrics, counts)
    }

    /// Where the counters do less than was asked, and why: sentences for the user.
    ///
    /// [`disable`](Self::disable), [`threads`](Self::threads) and [`cpus`](Self::cpus) add one for each CPU that has
    /// come online and is not counted.
    pub fn warnings(&self) -> &[Warning] {
        &self.warnings
    }

    fn warn_of_hotplug(&mut self) {
        self.warnings.extend(self.hotplug.iter_mut().flat_map(HotplugWarnings::new_warnings));
    }

    fn switch(&mut self, on: bool) -> Result<()> {
        // A thread that starts during PERF_EVENT_IOC_ENABLE or DISABLE can copy its parent's old state, so repeat it.
        for _ in 0..if self.inherit { 2 } else { 1 } {
            self.sets.iter().try_for_each(|set| set.switch(on))?;
            if let Some(follower) = &self.follower {
                follower.with(|it| it.switch(on))?;
            }
        }
        self.enabled = on;
        Ok(())
    }
}

impl fmt::Debug for Counters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let events: Vec<_> = self.counts.iter().map(Count::name).collect();
        let mut fields = f.debug_struct("Counters");
        fields.field("events", &events).field("enabled", &self.enabled).finish_non_exhaustive()
    }
}
