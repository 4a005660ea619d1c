//! Measures the CPU time of processes that the kernel has stopped sampling.
//!
//! `begin_new_exec` removes a thread's events when its new program is setuid or setgid, has capabilities, or cannot be
//! read. The records are then those of an exec and an exit, with no mapping in between. Anyone may still read the
//! process's CPU clock.

use std::collections::BTreeSet;
use std::time::Duration;

use rustc_hash::FxHashMap;
use sampan_data::{Pid, Unsampled};
use sampan_event::{cpu_clock, procfs};

use super::list;
use crate::clock::now;

/// A clock goes with its process, so it is read this often, unless that takes over one part in `THRIFT` of a CPU.
const INTERVAL_NS: u64 = 5_000_000;
const THRIFT: u64 = 20;
/// How often a process is reported, if only with no time, so that its name is not forgotten.
const REPORT_NS: u64 = 100_000_000;
const MOST_NAMES: usize = 100;

struct Family {
    /// The CPU clock of the process, and of each descendant, at the last look.
    clocks: FxHashMap<Pid, u64>,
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
    /// Whether only a process that is found alive counts.
    pub(super) needs_proof: bool,
}

impl Setuid {
    pub(super) fn add(&mut self, pid: Pid, name: String, time: u64) {
        if self.needs_proof && procfs::is_exiting(pid.main_thread()) {
            return self.ended.push(pid);
        }
        self.names.extend((self.names.len() < MOST_NAMES).then_some(name));
        let family = Family {
            clocks: FxHashMap::default(),
            lost_at: Some(time),
            unreported_ns: 0,
            reported_at: time,
        };
        self.families.insert(pid, family);
    }

    pub(super) fn patience(&self) -> Option<Duration> {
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
            let has_ended = family.clocks.is_empty();
            if has_ended || is_last || now() - family.reported_at >= REPORT_NS {
                let period = std::mem::take(&mut family.unreported_ns);
                let mut unsampled = Unsampled::new(pid, pid.main_thread(), period);
                (unsampled.time, family.reported_at) = (now(), now());
                found.push(unsampled);
            }
            self.ended.extend(has_ended.then_some(pid));
            !has_ended
        });
        self.due = now() + INTERVAL_NS.max(THRIFT * (cpu_clock::own_thread_ns() - spent));
        found
    }

    pub(super) fn take_ended(&mut self) -> impl Iterator<Item = Pid> {
        self.ended.drain(..)
    }

    pub(super) fn warning(&self) -> Option<String> {
        let names: Vec<_> = self.names.iter().cloned().collect();
        (!names.is_empty()).then(|| {
            format!(
                "The program {} is setuid or unreadable, so the kernel stopped sampling it, and its functions and its \
                 children's are missing. Record as the user that it runs as.",
                list(&names)
            )
        })
    }
}

impl Family {
    /// The CPU time that its processes have used since the last look.
    fn look(&mut self, root: Pid) -> u64 {
        let before = std::mem::take(&mut self.clocks);
        let mut waiting: Vec<_> = before.keys().copied().chain([root]).collect();
        let mut ran = 0;
        while let Some(pid) = waiting.pop() {
            let Some(clock) = cpu_clock::process_ns(pid) else { continue };
            if self.clocks.insert(pid, clock).is_none() {
                let since_last = clock.saturating_sub(before.get(&pid).copied().unwrap_or(0));
                // What the process ran before its exec has been sampled.
                let at_most = self.lost_at.filter(|_| pid == root).map(|time| now() - time);
                ran += since_last.min(at_most.unwrap_or(u64::MAX));
                let threads = procfs::threads(pid).unwrap_or_default().into_iter();
                waiting.extend(threads.flat_map(|tid| procfs::children(pid, tid)));
            }
        }
        self.lost_at = None;
        ran
    }
}
