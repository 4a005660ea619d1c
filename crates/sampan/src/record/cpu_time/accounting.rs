//! Finds, for each thread, the CPU time that none of its samples stands for. It makes no system call.
//!
//! The kernel gives one exact figure: the time for which the event ran in all threads together. Within each span
//! between two readings of it, switch records or the scheduler's totals say which thread ran for how long. What they
//! leave unexplained goes to the threads that may have used it.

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
struct Account {
    pid: Pid,
    /// Where it was last seen.
    cpu: Option<Cpu>,
    /// When it took its id, which an earlier thread may have had.
    born_at: u64,
    /// It may still be switched, and sampled, for a moment after that.
    exited_at: Option<u64>,
    /// A turn that another thread's followed with no switch in between. It has ended with this thread's exit.
    last_turn: Option<(Cpu, u64)>,
    /// The time that it is known to have run in this span, by CPU. [`Cpu::NONE`] is any.
    ran: Vec<(Cpu, u64)>,
    /// The time that has been booked to it in this span.
    busy: u64,
    /// How much longer it may have run in this span.
    doubt: u64,
    /// How long it is likely to have run in this span, if nothing measured that. This comes before others' doubts.
    suspected: u64,
    /// How far its period has come, by CPU.
    phases: Vec<(Cpu, u64)>,
    /// The time that it ran, less that of its samples and what has been reported. It is negative if the kernel swapped
    /// its events with those of a thread whose period was further along.
    balance: i64,
}

#[derive(Default)]
struct CpuState {
    /// The thread that runs, and the time up to which that has been booked.
    turn: Option<(Tid, u64)>,
    /// The time of the latest record.
    seen: u64,
}

pub(crate) struct CpuTimeAccounting {
    event: usize,
    pace: Pace,
    accounts: FxHashMap<Tid, Account>,
    cpus: FxHashMap<Cpu, CpuState>,
    online_cpus: u64,
    /// The part of the kernel's total that has been booked to threads.
    booked_ns: u64,
    /// The sum of the periods of all samples, and of all that has been reported as unsampled.
    explained: u64,
    /// What is left of the balances of threads that are gone.
    closed: i64,
    began: u64,
    span_start: u64,
    /// Whether samples were lost in this span, so that a missing one proves nothing about the kernel.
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
            accounts: FxHashMap::default(),
            cpus: FxHashMap::default(),
            online_cpus: online_cpus as u64,
            booked_ns: 0,
            explained: 0,
            closed: 0,
            began: now,
            span_start: now,
            has_losses: false,
        }
    }

    fn account(&mut self, pid: Pid, tid: Tid) -> &mut Account {
        let account = self.accounts.entry(tid).or_default();
        account.pid = pid;
        account
    }

    /// A thread has started or, by `execve`, has taken over the id of its process's first thread.
    pub(crate) fn start(&mut self, (pid, tid): (Pid, Tid), time: u64) {
        let account = self.account(pid, tid);
        account.born_at = account.born_at.max(time);
        account.exited_at.take_if(|exit| *exit < time);
    }

    /// `PERF_RECORD_SWITCH` says that a thread got a CPU, or with `out` that it left it.
    pub(crate) fn switch(&mut self, (pid, tid): (Pid, Tid), cpu: Cpu, time: u64, out: bool) {
        self.advance((pid, tid), cpu, time, out);
        if out {
            self.cpus.entry(cpu).or_default().turn = None;
        } else {
            let account = self.account(pid, tid);
            (account.doubt, account.cpu) = (account.doubt + LONGEST_SWITCH_NS, Some(cpu));
        }
    }

    /// Books the turn on `cpu` up to `time`, at which the thread is there. `was_running` is false if it has just come.
    fn advance(&mut self, (pid, tid): (Pid, Tid), cpu: Cpu, time: u64, was_running: bool) {
        let state = self.cpus.entry(cpu).or_default();
        let unseen = time.saturating_sub(std::mem::replace(&mut state.seen, time).max(self.began));
        let before = state.turn.take();
        let own = before.filter(|&(running, _)| running == tid && was_running);
        state.turn = Some((tid, own.map_or(time, |(_, since)| since.max(time))));
        if let Some((_, since)) = own {
            let ran = time.saturating_sub(since);
            return add_to(&mut self.account(pid, tid).ran, cpu, ran);
        }
        if let Some((other, since)) = before.filter(|&(other, _)| other != tid)
            && let Some(account) = self.accounts.get_mut(&other)
        {
            account.last_turn = Some((cpu, since));
            account.end_last_turn();
        }
        // Its turn began before the event was enabled, or that record was lost.
        self.account(pid, tid).doubt += if was_running { unseen } else { 0 };
    }

    /// A sample that goes into the profile. It has no `time` while there are no switch records.
    pub(crate) fn sample(&mut self, task: (Pid, Tid), cpu: Cpu, time: Option<u64>, period: u64) {
        time.into_iter().for_each(|time| self.advance(task, cpu, time, true));
        self.explained += period;
        let is_timer = matches!(self.pace, Pace::Timer { .. });
        let account = self.account(task.0, task.1);
        account.cpu = Some(cpu);
        if is_timer {
            account.balance -= period as i64;
            return;
        }
        // The sample stands for all cycles since the last one, however long they took.
        let is_elsewhere = |it: &(Cpu, u64)| it.0 != Cpu::NONE && it.0 != cpu && time.is_some();
        let ran = sum(&account.ran);
        account.phases.retain(is_elsewhere);
        account.ran.retain(is_elsewhere);
        let sampled = ran - sum(&account.ran);
        account.busy += sampled;
        self.booked_ns += sampled;
    }

    /// The scheduler says that a thread has run this much longer.
    pub(crate) fn credit(&mut self, (pid, tid): (Pid, Tid), ran: u64) {
        let account = self.account(pid, tid);
        add_to(&mut account.ran, Cpu::NONE, ran);
        // The scheduler leaves out interrupts and time that a hypervisor took. The event does not.
        account.doubt += ran / 4;
    }

    /// A thread that nothing has measured may have run for up to `at_most` in this span.
    pub(crate) fn suspect(&mut self, (pid, tid): (Pid, Tid), at_most: u64) {
        let account = self.account(pid, tid);
        let sampled = (-account.balance).max(0) as u64;
        add_to(&mut account.ran, Cpu::NONE, sampled);
        account.suspected += at_most.saturating_sub(sampled);
    }

    /// `PERF_RECORD_EXIT`, which comes through another ring than the thread's switches, before or after them.
    pub(crate) fn exit(&mut self, (pid, tid): (Pid, Tid), time: u64) {
        let account = self.account(pid, tid);
        account.exited_at = Some(time).filter(|&time| time >= account.born_at);
        account.end_last_turn();
    }

    pub(crate) fn note_loss(&mut self) {
        self.has_losses = true;
    }

    /// No switch record says what happens from `time` on.
    pub(crate) fn end_turns(&mut self, time: u64) {
        self.book_turns(time);
        self.cpus.values_mut().for_each(|state| *state = CpuState { turn: None, seen: time });
    }

    fn book_turns(&mut self, time: u64) {
        for (&cpu, CpuState { turn, .. }) in &mut self.cpus {
            let Some((tid, since)) = turn.take() else { continue };
            let Some(account) = self.accounts.get_mut(&tid) else { continue };
            let ran = account.exited_at.unwrap_or(time).saturating_sub(since);
            add_to(&mut account.ran, cpu, ran);
            account.doubt += LONGEST_SWITCH_NS;
            *turn = account.exited_at.is_none().then_some((tid, since.max(time)));
        }
    }

    /// Ends a span, and gives what has become certain. All records up to `settled` have been seen.
    ///
    /// A period under way may still end in a sample, so it is reported only when its thread has exited, or `is_last`.
    pub(crate) fn settle(
        &mut self,
        reading: Reading,
        settled: u64,
        is_last: bool,
    ) -> Vec<Unsampled> {
        self.book_turns(reading.time);
        self.book_span(reading.ran_ns);
        let is_over = |it: &Account| is_last || it.exited_at.is_some_and(|time| time <= settled);
        let mut found = match self.pace {
            Pace::Timer { period, excludes_kernel } => {
                self.missed_periods(period, excludes_kernel && !self.has_losses, is_over)
            }
            Pace::Cycles { .. } => self.missed_cycles(reading, is_over),
        };
        let span = [std::mem::replace(&mut self.span_start, reading.time), reading.time];
        for unsampled in &mut found {
            let Some(account) = self.accounts.get(&unsampled.tid) else { continue };
            let end = account.exited_at.unwrap_or(span[1]);
            (unsampled.between, unsampled.cpu) =
                ([span[0].max(account.born_at).min(end), end], account.cpu);
        }
        self.accounts.retain(|_, account| {
            account.busy = 0;
            if is_over(account) {
                self.closed += std::mem::take(&mut account.balance);
                account.phases = Vec::new();
            }
            account.exited_at.is_none_or(|time| settled.saturating_sub(time) < DYING_NS)
        });
        self.has_losses = false;
        found.retain(|it| it.period > 0);
        self.explained += found.iter().map(|it| it.period).sum::<u64>();
        let total =
            if let Pace::Cycles { .. } = self.pace { reading.count } else { reading.ran_ns };
        if is_last && total > self.explained {
            let mut rest = Unsampled::new(Pid::NONE, Tid::NONE, total - self.explained);
            rest.between = span;
            found.push(rest);
        }
        found.iter_mut().for_each(|it| (it.event, it.time) = (self.event, reading.time));
        found
    }

    /// Makes the threads' times of this span add up to the kernel's total, and adds them to their balances.
    fn book_span(&mut self, ran_ns: u64) {
        let span = ran_ns.saturating_sub(self.booked_ns);
        let known: u64 = self.accounts.values().map(|account| sum(&account.ran)).sum();
        let doubt = self.accounts.values().map(|it| it.doubt).fold(0, u64::saturating_add);
        let suspected = self.accounts.values().map(|it| it.suspected).sum();
        let unexplained = span.saturating_sub(known);
        for account in self.accounts.values_mut() {
            let more = scaled(std::mem::take(&mut account.suspected), unexplained, suspected)
                + scaled(
                    std::mem::take(&mut account.doubt),
                    unexplained.saturating_sub(suspected),
                    doubt,
                );
            let cpu = account.ran.last().or(account.phases.last()).map_or(Cpu::NONE, |it| it.0);
            account.ran.iter_mut().for_each(|(_, ran)| *ran = scaled(*ran, span, known));
            add_to(&mut account.ran, cpu, more);
            for (cpu, ran) in account.ran.drain(..).filter(|&(_, ran)| ran > 0) {
                add_to(&mut account.phases, cpu, ran);
                account.balance += ran as i64;
                account.busy += ran;
                self.booked_ns += ran;
            }
        }
    }

    /// A thread's balance is the periods under way, and those that ended in no sample.
    fn missed_periods(
        &mut self,
        period: u64,
        missed_in_kernel: bool,
        is_over: impl Fn(&Account) -> bool,
    ) -> Vec<Unsampled> {
        // Swapped events move time between balances, but leave their sum. So no more than the sum is reported.
        let (mut all, mut missed) = (self.closed, self.closed.min(0));
        let mut claims = Vec::new();
        for (&tid, account) in &mut self.accounts {
            let under_way = account.under_way(period, self.online_cpus);
            missed += account.balance - under_way;
            all += account.balance;
            let whole = (account.balance - under_way).max(0);
            // Less than half a period is no missing sample, but the error of our times.
            let whole = if whole < period as i64 / 2 { 0 } else { whole };
            let rest = if is_over(account) { (account.balance - whole).max(0) } else { 0 };
            claims.extend((whole + rest > 0).then_some((tid, whole as u64, rest as u64)));
        }
        let wholes: u64 = claims.iter().map(|claim| claim.1).sum();
        let rests: u64 = claims.iter().map(|claim| claim.2).sum();
        let for_wholes = wholes.min(missed.max(0) as u64);
        let for_rests = (all - for_wholes as i64).max(0) as u64;
        let mut found = Vec::new();
        for (tid, whole, rest) in claims {
            let Some(account) = self.accounts.get_mut(&tid) else { continue };
            let (whole, rest) = (scaled(whole, for_wholes, wholes), scaled(rest, for_rests, rests));
            account.balance -= (whole + rest) as i64;
            let mut unsampled = Unsampled::new(account.pid, tid, whole + rest);
            unsampled.in_kernel = if missed_in_kernel { whole } else { 0 };
            found.push(unsampled);
        }
        found
    }

    /// The cycles after a thread's last sample on each CPU are its time since then, at the average speed.
    fn missed_cycles(
        &self,
        reading: Reading,
        is_over: impl Fn(&Account) -> bool,
    ) -> Vec<Unsampled> {
        let cycles = |it: &Account| ratio(sum(&it.phases), reading.count, reading.counted_ns);
        let claimed = self.accounts.values().map(cycles).sum();
        let missing = reading.count.saturating_sub(self.explained);
        // Far more than periods under way can hold means overflows that were lost or throttled, in whichever thread ran.
        let lost = if missing > 2 * claimed { missing - claimed } else { 0 };
        let busy = self.accounts.values().map(|account| account.busy).sum();
        let unsampled = |(&tid, it): (&Tid, &Account)| {
            let rest = if is_over(it) { scaled(cycles(it), missing, claimed) } else { 0 };
            Unsampled::new(it.pid, tid, rest + ratio(lost, it.busy, busy))
        };
        self.accounts.iter().map(unsampled).collect()
    }
}

impl Account {
    fn end_last_turn(&mut self) {
        if let Some(exit) = self.exited_at
            && let Some((cpu, since)) = self.last_turn.take()
        {
            add_to(&mut self.ran, cpu, exit.saturating_sub(since));
        }
    }

    /// The time in periods that have begun and not ended. Where the CPUs are not known, it is the most that they hold.
    fn under_way(&mut self, period: u64, online_cpus: u64) -> i64 {
        if self.phases.iter().any(|&(cpu, _)| cpu == Cpu::NONE) {
            self.phases = vec![(Cpu::NONE, 0)];
            return self.balance.clamp(0, (period * online_cpus) as i64);
        }
        self.phases.iter_mut().for_each(|(_, phase)| *phase %= period);
        sum(&self.phases) as i64
    }
}
