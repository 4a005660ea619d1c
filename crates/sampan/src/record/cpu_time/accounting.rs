//! Finds, for each thread, the CPU time that none of its samples stands for. It makes no system call.
//!
//! The kernel gives one exact figure: `time_running` of the event, summed over all threads. For each interval between
//! two readings of it, `PERF_RECORD_SWITCH` or the scheduler's totals say which thread ran for how long. Those times are
//! scaled to add up to the kernel's figure. What they leave unexplained goes first to threads whose time is only
//! estimated, and then to each thread by its slack. A thread's time less the periods of its samples is its balance.

use rustc_hash::FxHashMap;
use sampan_data::{Cpu, Pid, Tid, Unsampled};

/// An event runs a little longer than its thread's switch records say: the kernel writes them inside the switch.
const LONGEST_SWITCH_NS: u64 = 20_000;
/// A thread's last records come within this long of its exit record.
const DYING_NS: u64 = 1_000_000_000;

/// What makes an event overflow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pace {
    /// A timer of this many nanoseconds, for each thread and CPU. If it expires in code that the event excludes, the
    /// kernel writes no sample.
    Timer { period: u64, excludes_kernel: bool },
    /// A counter of cycles.
    Cycles { excludes_kernel: bool },
}

/// The kernel's totals for the event, over all threads.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Reading {
    /// The time up to which they count.
    pub(crate) time: u64,
    /// How long the threads ran on the event's CPUs.
    pub(crate) ran_ns: u64,
    /// For how much of that it had a counter.
    pub(crate) counted_ns: u64,
    pub(crate) count: u64,
}

#[derive(Default)]
struct ThreadTime {
    pid: Pid,
    /// The CPU that it was last seen on.
    cpu: Option<Cpu>,
    /// When it got its tid, which an earlier thread may have had.
    born_at: u64,
    /// The time of its `PERF_RECORD_EXIT`. It may still be switched and sampled for a moment after that.
    exited_at: Option<u64>,
    /// The CPU and start of a time slice that has no switch-out record, because it ended with the thread's exit.
    last_slice: Option<(Cpu, u64)>,
    /// The time that it is known to have run in this interval, by CPU. [`Cpu::NONE`] is any.
    ran: Vec<(Cpu, u64)>,
    /// The time that has been attributed to it in this interval.
    busy: u64,
    /// How much longer than `ran` it may have run in this interval.
    slack: u64,
    /// How long it is likely to have run in this interval, if nothing measured that.
    estimated: u64,
    /// How far its sampling period has advanced, by CPU: each CPU has a copy of the event.
    phases: Vec<(Cpu, u64)>,
    /// The time that it ran, less that of its samples and what has been reported. It is negative if
    /// `perf_event_context_sched_out` swapped its events with those of a thread whose period was further along.
    balance: i64,
}

#[derive(Default)]
struct CpuState {
    /// The thread that runs, and the time up to which that has been attributed.
    slice: Option<(Tid, u64)>,
    /// The time of the latest record.
    seen: u64,
}

pub(crate) struct CpuTimeAccounting {
    event: usize,
    pace: Pace,
    threads: FxHashMap<Tid, ThreadTime>,
    cpus: FxHashMap<Cpu, CpuState>,
    online_cpus: u64,
    /// The part of the kernel's total that has been attributed to threads.
    attributed_ns: u64,
    /// The sum of the periods of all samples, and of all that has been reported as unsampled.
    explained: u64,
    /// What is left of the balances of threads that are gone.
    closed: i64,
    began: u64,
    interval_start: u64,
    /// Whether samples were lost in this interval, so that a missing one does not show that the thread was in the kernel.
    has_losses: bool,
}

fn add_to(by_cpu: &mut Vec<(Cpu, u64)>, cpu: Cpu, time: u64) {
    match by_cpu.iter_mut().find(|(known, _)| *known == cpu) {
        Some((_, sum)) => *sum += time,
        None => by_cpu.push((cpu, time)),
    }
}

fn sum(by_cpu: &[(Cpu, u64)]) -> u64 {
    by_cpu.iter().map(|(_, time)| time).sum()
}

/// `value` times `part / whole`, or `value` if `part` is larger.
fn scaled(value: u64, part: u64, whole: u64) -> u64 {
    if part >= whole { value } else { ratio(value, part, whole) }
}

pub(super) fn ratio(value: u64, part: u64, whole: u64) -> u64 {
    (u128::from(value) * u128::from(part) / u128::from(whole.max(1))) as u64
}

impl CpuTimeAccounting {
    pub(crate) fn new(event: usize, pace: Pace, online_cpus: usize, now: u64) -> Self {
        Self {
            event,
            pace,
            threads: FxHashMap::default(),
            cpus: FxHashMap::default(),
            online_cpus: online_cpus as u64,
            attributed_ns: 0,
            explained: 0,
            closed: 0,
            began: now,
            interval_start: now,
            has_losses: false,
        }
    }

    fn thread(&mut self, pid: Pid, tid: Tid) -> &mut ThreadTime {
        let thread = self.threads.entry(tid).or_default();
        thread.pid = pid;
        thread
    }

    /// A thread has started or, by `execve`, has taken over the id of its process's first thread.
    pub(crate) fn start(&mut self, (pid, tid): (Pid, Tid), time: u64) {
        let thread = self.thread(pid, tid);
        thread.born_at = thread.born_at.max(time);
        thread.exited_at.take_if(|exit| *exit < time);
    }

    /// `PERF_RECORD_SWITCH` says that a thread got a CPU, or with `out` that it left it.
    pub(crate) fn switch(&mut self, (pid, tid): (Pid, Tid), cpu: Cpu, time: u64, out: bool) {
        self.advance((pid, tid), cpu, time, out);
        if out {
            self.cpus.entry(cpu).or_default().slice = None;
        } else {
            let thread = self.thread(pid, tid);
            (thread.slack, thread.cpu) = (thread.slack + LONGEST_SWITCH_NS, Some(cpu));
        }
    }

    /// Attributes the time slice on `cpu` up to `time`, when the thread is there. `was_running` is false at a switch in.
    fn advance(&mut self, (pid, tid): (Pid, Tid), cpu: Cpu, time: u64, was_running: bool) {
        let state = self.cpus.entry(cpu).or_default();
        let unseen = time.saturating_sub(std::mem::replace(&mut state.seen, time).max(self.began));
        let before = state.slice.take();
        let own = before.filter(|&(running, _)| running == tid && was_running);
        state.slice = Some((tid, own.map_or(time, |(_, since)| since.max(time))));
        if let Some((_, since)) = own {
            let ran = time.saturating_sub(since);
            return add_to(&mut self.thread(pid, tid).ran, cpu, ran);
        }
        if let Some((other, since)) = before.filter(|&(other, _)| other != tid)
            && let Some(thread) = self.threads.get_mut(&other)
        {
            thread.last_slice = Some((cpu, since));
            thread.end_last_slice();
        }
        // Its slice began before the event was enabled, or that record was lost.
        self.thread(pid, tid).slack += if was_running { unseen } else { 0 };
    }

    /// A sample that goes into the profile. It has no `time` while there are no switch records.
    pub(crate) fn sample(&mut self, task: (Pid, Tid), cpu: Cpu, time: Option<u64>, period: u64) {
        time.into_iter().for_each(|time| self.advance(task, cpu, time, true));
        self.explained += period;
        let is_timer = matches!(self.pace, Pace::Timer { .. });
        let thread = self.thread(task.0, task.1);
        thread.cpu = Some(cpu);
        if is_timer {
            thread.balance -= period as i64;
            return;
        }
        // The sample stands for all cycles since the last one, however long they took.
        let is_elsewhere = |it: &(Cpu, u64)| it.0 != Cpu::NONE && it.0 != cpu && time.is_some();
        let ran = sum(&thread.ran);
        thread.phases.retain(is_elsewhere);
        thread.ran.retain(is_elsewhere);
        let sampled = ran - sum(&thread.ran);
        thread.busy += sampled;
        self.attributed_ns += sampled;
    }

    /// The scheduler says that a thread has run this much longer.
    pub(crate) fn credit(&mut self, (pid, tid): (Pid, Tid), ran: u64) {
        let thread = self.thread(pid, tid);
        add_to(&mut thread.ran, Cpu::NONE, ran);
        // `sum_exec_runtime` may leave out interrupts and steal time, which `time_running` includes.
        thread.slack += ran / 4;
    }

    /// A thread that nothing has measured may have run for up to `at_most` in this interval.
    pub(crate) fn estimate(&mut self, (pid, tid): (Pid, Tid), at_most: u64) {
        let thread = self.thread(pid, tid);
        let sampled = (-thread.balance).max(0) as u64;
        add_to(&mut thread.ran, Cpu::NONE, sampled);
        thread.estimated += at_most.saturating_sub(sampled);
    }

    /// `PERF_RECORD_EXIT`, which comes through another ring than the thread's switches, before or after them.
    pub(crate) fn exit(&mut self, (pid, tid): (Pid, Tid), time: u64) {
        let thread = self.thread(pid, tid);
        thread.exited_at = Some(time).filter(|&time| time >= thread.born_at);
        thread.end_last_slice();
    }

    pub(crate) fn note_loss(&mut self) {
        self.has_losses = true;
    }

    /// Ends all time slices at `time`, from which on there are no switch records.
    pub(crate) fn end_slices(&mut self, time: u64) {
        self.attribute_slices(time);
        self.cpus.values_mut().for_each(|state| *state = CpuState { slice: None, seen: time });
    }

    fn attribute_slices(&mut self, time: u64) {
        for (&cpu, CpuState { slice, .. }) in &mut self.cpus {
            let Some((tid, since)) = slice.take() else { continue };
            let Some(thread) = self.threads.get_mut(&tid) else { continue };
            let ran = thread.exited_at.unwrap_or(time).saturating_sub(since);
            add_to(&mut thread.ran, cpu, ran);
            thread.slack += LONGEST_SWITCH_NS;
            *slice = thread.exited_at.is_none().then_some((tid, since.max(time)));
        }
    }

    /// Ends an interval, and gives the unsampled time that is certain. All records up to `watermark` have been seen.
    ///
    /// A period under way may still end in a sample, so it is reported only when its thread has exited, or `is_last`.
    pub(crate) fn close_interval(
        &mut self,
        reading: Reading,
        watermark: u64,
        is_last: bool,
    ) -> Vec<Unsampled> {
        self.attribute_slices(reading.time);
        self.attribute_interval(reading.ran_ns);
        let is_over =
            |it: &ThreadTime| is_last || it.exited_at.is_some_and(|time| time <= watermark);
        let mut found = match self.pace {
            Pace::Timer { period, excludes_kernel } => {
                self.missed_periods(period, excludes_kernel && !self.has_losses, is_over)
            }
            Pace::Cycles { .. } => self.missed_cycles(reading, is_over),
        };
        let interval = [std::mem::replace(&mut self.interval_start, reading.time), reading.time];
        for unsampled in &mut found {
            let Some(thread) = self.threads.get(&unsampled.tid) else { continue };
            let end = thread.exited_at.unwrap_or(interval[1]);
            (unsampled.between, unsampled.cpu) =
                ([interval[0].max(thread.born_at).min(end), end], thread.cpu);
        }
        self.threads.retain(|_, thread| {
            thread.busy = 0;
            if is_over(thread) {
                self.closed += std::mem::take(&mut thread.balance);
                thread.phases = Vec::new();
            }
            thread.exited_at.is_none_or(|time| watermark.saturating_sub(time) < DYING_NS)
        });
        self.has_losses = false;
        found.retain(|it| it.period > 0);
        self.explained += found.iter().map(|it| it.period).sum::<u64>();
        let total =
            if let Pace::Cycles { .. } = self.pace { reading.count } else { reading.ran_ns };
        if is_last && total > self.explained {
            let mut rest = Unsampled::new(Pid::NONE, Tid::NONE, total - self.explained);
            rest.between = interval;
            found.push(rest);
        }
        found.iter_mut().for_each(|it| (it.event, it.time) = (self.event, reading.time));
        found
    }

    /// Makes the threads' times of this interval add up to the kernel's total, and adds them to their balances.
    fn attribute_interval(&mut self, ran_ns: u64) {
        let interval = ran_ns.saturating_sub(self.attributed_ns);
        let known: u64 = self.threads.values().map(|thread| sum(&thread.ran)).sum();
        let slack = self.threads.values().map(|it| it.slack).fold(0, u64::saturating_add);
        let estimated = self.threads.values().map(|it| it.estimated).sum();
        let unexplained = interval.saturating_sub(known);
        let for_slack = unexplained.saturating_sub(estimated);
        for thread in self.threads.values_mut() {
            let more = scaled(std::mem::take(&mut thread.estimated), unexplained, estimated)
                + scaled(std::mem::take(&mut thread.slack), for_slack, slack);
            let cpu = thread.ran.last().or(thread.phases.last()).map_or(Cpu::NONE, |it| it.0);
            thread.ran.iter_mut().for_each(|(_, ran)| *ran = scaled(*ran, interval, known));
            add_to(&mut thread.ran, cpu, more);
            for (cpu, ran) in thread.ran.drain(..).filter(|&(_, ran)| ran > 0) {
                add_to(&mut thread.phases, cpu, ran);
                thread.balance += ran as i64;
                thread.busy += ran;
                self.attributed_ns += ran;
            }
        }
    }

    /// For a timer. A balance is made of unfinished periods, and of whole ones that ended in no sample.
    fn missed_periods(
        &mut self,
        period: u64,
        missed_in_kernel: bool,
        is_over: impl Fn(&ThreadTime) -> bool,
    ) -> Vec<Unsampled> {
        // Swapped events move time between balances, but leave their sum. So no more than the sum is reported.
        let (mut all, mut missed) = (self.closed, self.closed.min(0));
        let mut claims = Vec::new();
        for (&tid, thread) in &mut self.threads {
            let unfinished_periods = thread.unfinished_periods(period, self.online_cpus);
            missed += thread.balance - unfinished_periods;
            all += thread.balance;
            let whole = (thread.balance - unfinished_periods).max(0);
            // Less than half a period is no missing sample, but the error of our times.
            let whole = if whole < period as i64 / 2 { 0 } else { whole };
            let rest = if is_over(thread) { (thread.balance - whole).max(0) } else { 0 };
            claims.extend((whole + rest > 0).then_some((tid, whole as u64, rest as u64)));
        }
        let wholes: u64 = claims.iter().map(|claim| claim.1).sum();
        let rests: u64 = claims.iter().map(|claim| claim.2).sum();
        let for_wholes = wholes.min(missed.max(0) as u64);
        let for_rests = (all - for_wholes as i64).max(0) as u64;
        let mut found = Vec::new();
        for (tid, whole, rest) in claims {
            let Some(thread) = self.threads.get_mut(&tid) else { continue };
            let (whole, rest) = (scaled(whole, for_wholes, wholes), scaled(rest, for_rests, rests));
            thread.balance -= (whole + rest) as i64;
            let mut unsampled = Unsampled::new(thread.pid, tid, whole + rest);
            unsampled.in_kernel = if missed_in_kernel { whole } else { 0 };
            found.push(unsampled);
        }
        found
    }

    /// For cycles. Those after a thread's last sample on each CPU are its time since then, at the mean frequency.
    fn missed_cycles(
        &self,
        reading: Reading,
        is_over: impl Fn(&ThreadTime) -> bool,
    ) -> Vec<Unsampled> {
        let cycles = |it: &ThreadTime| ratio(sum(&it.phases), reading.count, reading.counted_ns);
        let claimed = self.threads.values().map(cycles).sum();
        let missing = reading.count.saturating_sub(self.explained);
        // If far more is missing than unfinished periods can hold, overflows were lost or throttled in whatever ran.
        let lost = if missing > 2 * claimed { missing - claimed } else { 0 };
        let busy = self.threads.values().map(|thread| thread.busy).sum();
        let unsampled = |(&tid, it): (&Tid, &ThreadTime)| {
            let rest = if is_over(it) { scaled(cycles(it), missing, claimed) } else { 0 };
            Unsampled::new(it.pid, tid, rest + ratio(lost, it.busy, busy))
        };
        self.threads.iter().map(unsampled).collect()
    }
}

impl ThreadTime {
    fn end_last_slice(&mut self) {
        if let Some(exit) = self.exited_at
            && let Some((cpu, since)) = self.last_slice.take()
        {
            add_to(&mut self.ran, cpu, exit.saturating_sub(since));
        }
    }

    /// The time in periods that have begun and not ended. Where the CPUs are not known, it is the most that they hold.
    fn unfinished_periods(&mut self, period: u64, online_cpus: u64) -> i64 {
        if self.phases.iter().any(|&(cpu, _)| cpu == Cpu::NONE) {
            self.phases = vec![(Cpu::NONE, 0)];
            return self.balance.clamp(0, (period * online_cpus) as i64);
        }
        self.phases.iter_mut().for_each(|(_, phase)| *phase %= period);
        sum(&self.phases) as i64
    }
}
