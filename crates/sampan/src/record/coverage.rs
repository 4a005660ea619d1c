//! What the drain does so that samples cover the target's CPU time fairly, and to report the time that they miss.

use std::time::Duration;

use sampan_data::{Attr, Decoder, Pid, Record, Sample, Summary, Tid, Unsampled};

use super::children::{Children, JitteredClocks, News};
use super::cpu_time::{CpuTime, Switches, Threads};
use super::drain::filter::Events;
use super::event_set::EventSet;
use super::plan::Plan;
use super::rings::CpuRings;
use crate::attach::list_threads;
use crate::target::TargetKind;

#[derive(Default)]
pub(crate) struct CoverageWatch {
    /// `None` unless an event's samples stand for CPU time.
    cpu_time: Option<CpuTime>,
    /// `None` unless new threads inherit the events.
    children: Option<Children>,
    /// `None` unless a clock is sampled by frequency.
    clocks: Option<JitteredClocks>,
    /// The CPU time of processes that have lost their events.
    uncounted_ns: u64,
}

impl CoverageWatch {
    /// `existing` are the processes that were attached to, and `own` the recorder's threads.
    pub(crate) fn new(plan: &Plan, target: &TargetKind, existing: &[Pid], own: &[Tid]) -> Self {
        let listed = |is_sampled: &dyn Fn(Tid) -> bool, inherit| {
            let first =
                list_threads(existing).into_iter().filter(|&(_, tid)| is_sampled(tid)).collect();
            Some(Threads::Listed { first, inherit })
        };
        let (threads, first) = match target {
            TargetKind::Command(pid, _) => {
                let first = vec![(*pid, pid.main_thread())];
                (Some(Threads::Listed { first, inherit: true }), Some(vec![*pid]))
            }
            TargetKind::Processes(_) => {
                (listed(&|tid| !own.contains(&tid), true), Some(existing.to_vec()))
            }
            TargetKind::Threads(tids) => (listed(&|tid| tids.contains(&tid), false), None),
            TargetKind::CurrentThread => {
                (listed(&|tid| tid == sampan_event::thread::current(), false), None)
            }
            TargetKind::Cgroup(_) => (Some(Threads::Unknown), None),
            // An event on a whole CPU runs while that idles too, so its time is not the target's.
            TargetKind::Cpus(_) | TargetKind::Everything => (None, None),
        };
        let events = plan.time_events();
        let cpu_time = threads.filter(|_| !events.is_empty()).map(|threads| {
            let is_listed = matches!(threads, Threads::Listed { .. });
            let switches = if is_listed { plan.switches } else { Switches::Nowhere };
            CpuTime::new(events, threads, switches)
        });
        let sampled: Vec<Attr> = plan.shown().iter().map(|it| it.event.attr).collect();
        let children = first.map(|first| Children::new(first, &sampled));
        let own_event = Events::jittered_clock(plan);
        let clocks = plan
            .variable_clock()
            .map(|(event, attr)| JitteredClocks::new(attr, event, own_event, plan.bpf.clone()));
        Self { cpu_time, children, clocks, uncounted_ns: 0 }
    }

    /// Takes note of a record from a ring, and says whether it has served its purpose and goes no further.
    pub(crate) fn uses_up(&mut self, record: &mut Record) -> bool {
        if let Record::Sample(sample) = record {
            return self.clocks.as_mut().is_some_and(|clocks| !clocks.keeps(sample));
        }
        self.children.iter_mut().for_each(|children| children.note(record));
        self.cpu_time.as_mut().is_some_and(|cpu_time| cpu_time.uses_up(record))
    }

    /// Takes note of a sample that goes on to the profile or, if it `is_shed`, does not.
    pub(crate) fn note(&mut self, sample: &Sample, is_shed: bool) {
        self.cpu_time.iter_mut().for_each(|cpu_time| cpu_time.note(sample, is_shed));
    }

    /// How soon the rings must be drained again, if sooner than usual.
    pub(crate) fn timeout(&self) -> Option<Duration> {
        self.children.as_ref()?.timeout()
    }

    /// The unsampled time that is due, or all that is certain if `is_urgent`.
    ///
    /// All records up to `watermark` have been noted. `u64::MAX` ends the recording.
    pub(crate) fn end_pass(
        &mut self,
        event_set: &EventSet,
        watermark: u64,
        is_urgent: bool,
    ) -> Vec<Unsampled> {
        let children = self.children.as_mut();
        let uncounted = children
            .map_or(Vec::new(), |it| it.end_pass(watermark, event_set.on_since().is_some()));
        self.uncounted_ns += uncounted.iter().map(|it| it.period).sum::<u64>();
        let Some(cpu_time) = &mut self.cpu_time else { return Vec::new() };
        let mut found = cpu_time.end_pass(event_set, watermark, is_urgent);
        found.extend(uncounted.into_iter().flat_map(|time| cpu_time.in_each_event(time)));
        found
    }

    /// Opens, varies and closes the clocks of threads that start children in a loop.
    pub(crate) fn tend_clocks(
        &mut self,
        rings: &[CpuRings],
        event_set: &EventSet,
        decoder: &mut Decoder,
    ) {
        let news = self.children.iter_mut().flat_map(Children::take_news);
        let Some(clocks) = &mut self.clocks else { return news.for_each(drop) };
        for news in news {
            match news {
                News::StartsChildrenInLoop(tid) => clocks.add(tid, rings, event_set, decoder),
                News::Exited(tid) => clocks.remove(tid, decoder),
            }
        }
        clocks.vary();
    }

    /// Adds its part to the drain's totals.
    pub(crate) fn summarise(&self, summary: &mut Summary) {
        summary.cpu_time_ns =
            Some(self.uncounted_ns + self.cpu_time.as_ref().map_or(0, CpuTime::switching_ns));
        summary.cycles = self.cpu_time.as_ref().and_then(|it| it.cycles(self.uncounted_ns));
        summary.warnings.extend(self.children.iter().flat_map(Children::warnings));
    }
}
