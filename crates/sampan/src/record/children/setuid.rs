//! Measures the CPU time of processes that the kernel has stopped sampling.
//!
//! `begin_new_exec` removes a thread's events when its new program is setuid or setgid, has capabilities, or cannot be
//! read. The records are then those of an exec and an exit, with no mapping in between. Anyone may still read the
//! process's CPU clock.

use std::collections::BTreeSet;
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};
use sampan_data::{Pid, Unsampled, Warning, warning};
use sampan_event::{cpu_clock, procfs};

use super::list;
use crate::clock::now;

/// A CPU clock is gone once its process is, so it is read this often, unless that would take more than
/// 1/`CPU_BUDGET_DIVISOR` of a CPU.
const INTERVAL_NS: u64 = 5_000_000;
const CPU_BUDGET_DIVISOR: u64 = 20;
/// How often a process is reported, if only with no time, so that its name is not forgotten.
const REPORT_NS: u64 = 100_000_000;
const MOST_NAMES: usize = 100;

#[derive(Default)]
struct Family {
    /// The process and its descendants, as far as they were alive at the last look.
    members: FxHashSet<Pid>,
    /// The most CPU time that they have been seen to have, with that of the children that they have collected.
    total_ns: u64,
    /// When the process lost its events, until the first look.
    lost_at: Option<u64>,
    unreported_ns: u64,
    reported_at: u64,
}

#[derive(Default)]
pub(super) struct Setuid {
    families: FxHashMap<Pid, Family>,
    ended: Vec<Pid>,
    names: BTreeSet<String>,
    /// When the next look is due.
    due: u64,
}

impl Setuid {
    pub(super) fn add(&mut self, pid: Pid, name: String, time: u64) {
        // An exec that fails late leaves the same records, and so may a loss of records.
        if procfs::is_exiting(pid.main_thread()) {
            return self.ended.push(pid);
        }
        self.names.extend((self.names.len() < MOST_NAMES).then_some(name));
        let family = Family { lost_at: Some(time), reported_at: time, ..Family::default() };
        self.families.insert(pid, family);
    }

    pub(super) fn timeout(&self) -> Option<Duration> {
        (!self.families.is_empty()).then(|| Duration::from_nanos(self.due.saturating_sub(now())))
    }

    pub(super) fn measure(&mut self, is_on: bool, is_last: bool) -> Vec<Unsampled> {
        let mut found = Vec::new();
        if self.families.is_empty() || (now() < self.due && !is_last) {
            return found;
        }
        let spent = cpu_clock::own_thread_ns();
        self.families.retain(|&pid, family| {
            let ran = family.look(pid) * u64::from(is_on || is_last);
            family.unreported_ns += ran;
            let has_ended = family.members.is_empty();
            if has_ended || is_last || now() - family.reported_at >= REPORT_NS {
                let period = std::mem::take(&mut family.unreported_ns);
                let mut unsampled = Unsampled::new(pid, pid.main_thread(), period);
                unsampled.time = now();
                let start = std::mem::replace(&mut family.reported_at, unsampled.time);
                unsampled.between = [start, unsampled.time];
                found.push(unsampled);
            }
            self.ended.extend(has_ended.then_some(pid));
            !has_ended
        });
        let cost = cpu_clock::own_thread_ns() - spent;
        self.due = now() + INTERVAL_NS.max(CPU_BUDGET_DIVISOR * cost);
        found
    }

    pub(super) fn take_ended(&mut self) -> impl Iterator<Item = Pid> {
        self.ended.drain(..)
    }

    pub(super) fn warning(&self) -> Option<Warning> {
        let names: Vec<_> = self.names.iter().cloned().collect();
        let text = "is setuid or unreadable, so the kernel stopped sampling it, and its functions and its \
                    children's are missing. Record as the user that it runs as.";
        (!names.is_empty())
            .then(|| warning!(MissingPrivilege, "The program {} {text}", list(&names)))
    }
}

impl Family {
    /// The CPU time that its processes have used since the last look.
    fn look(&mut self, root: Pid) -> u64 {
        // A parent is read before its children, so that one which it collects meanwhile does not count twice.
        let mut waiting: Vec<_> = self.members.drain().chain([root]).collect();
        let mut total = 0;
        while let Some(pid) = waiting.pop() {
            let stat = procfs::thread_stat(pid, pid.main_thread());
            let Some((stat, own)) = stat.zip(cpu_clock::process_ns(pid)) else { continue };
            if self.members.insert(pid) {
                total += own + stat.children_time.as_nanos() as u64;
                let threads = procfs::threads(pid).unwrap_or_default().into_iter();
                waiting.extend(threads.flat_map(|tid| procfs::children(pid, tid)));
            }
        }
        let ran = total.saturating_sub(self.total_ns);
        self.total_ns += ran;
        // What the process ran before its exec has been sampled.
        self.lost_at.take().map_or(ran, |time| ran.min(now() - time))
    }
}
