//! The open counters of all events on one thread, one CPU, or one thread on one CPU, and reading them.

use std::io;
use std::time::{Duration, Instant};

use sampan_data::{AttrFlags, Cpu, ReadFormat, SampleType};
use sampan_event::{CounterPage, CounterReading, Descriptor, Errno, Scope};

use super::Count;
use super::counts::Accuracy;
use super::plan::{CountPlan, FallbackSource, PlannedGroup};
use crate::attach::sideband;
use crate::{Error, ErrorKind, Result};

/// `read()` on a group gives `ECHILD` while a thread is halfway through inheriting it or exiting. It is retried so
/// long.
const GROUP_READ_TIMEOUT: Duration = Duration::from_secs(2);

/// When counting begins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum EnableWhen {
    #[default]
    Now,
    AtExec,
    Later,
}

/// How to open a [`CounterSet`].
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct OpenOptions {
    pub start: EnableWhen,
    /// Added to each event's own. `CONTEXT_SWITCH` asks for the records of each event's [`FallbackSource`].
    pub flags: AttrFlags,
    /// Whether the target is the calling thread, which may then read its counters with `rdpmc`.
    pub own_thread: bool,
}

#[derive(Debug)]
struct OpenCounter {
    /// The event's index in the plan.
    event: usize,
    /// The [slot](super::layout) that it adds to.
    slot: usize,
    descriptor: Descriptor,
    page: Option<CounterPage>,
    /// Its reading at the last reset.
    base: CounterReading,
}

#[derive(Debug)]
pub(super) struct CounterSet {
    pub cpu: Option<Cpu>,
    /// Each with its leader first.
    groups: Vec<Vec<OpenCounter>>,
    /// The buffer for `read()`, large enough for the largest group.
    words: Vec<u64>,
}

impl CounterSet {
    /// Opens the groups that belong at `scope`.
    pub fn open(plan: &CountPlan, scope: Scope<'_>, options: OpenOptions) -> Result<Self> {
        let set = Self::open_groups(plan, scope, options, |group| group.belongs_at(scope))?;
        set.begin(options.start)?;
        Ok(set)
    }

    /// Opens the chosen groups. Call [`begin`](Self::begin) next.
    pub fn open_groups(
        plan: &CountPlan,
        scope: Scope<'_>,
        options: OpenOptions,
        chosen: impl Fn(&PlannedGroup) -> bool,
    ) -> Result<Self> {
        let groups = plan.groups.iter().filter(|group| chosen(group));
        let groups = groups.flat_map(|group| open_copies(plan, group, scope, options));
        Ok(Self::new(groups.collect::<Result<_>>()?, scope))
    }

    /// Opens as many of the chosen groups as counters and descriptors allow. Gives `None` if that is none.
    pub fn open_possible(
        plan: &CountPlan,
        scope: Scope<'_>,
        options: OpenOptions,
        chosen: impl Fn(&PlannedGroup) -> bool,
    ) -> Option<Self> {
        let groups = plan.groups.iter().filter(|group| group.belongs_at(scope) && chosen(group));
        let groups = groups.flat_map(|group| open_copies(plan, group, scope, options));
        let groups = groups.map_while(|opened| match opened {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            opened => Some(opened.ok()),
        });
        let set = Self::new(groups.flatten().collect(), scope);
        (!set.groups.is_empty() && set.begin(options.start).is_ok()).then_some(set)
    }

    fn new(groups: Vec<Vec<OpenCounter>>, scope: Scope<'_>) -> Self {
        let words = vec![0; 3 + groups.iter().map(Vec::len).max().unwrap_or(0)];
        let cpu = match scope {
            Scope::Thread(_, cpu) => cpu,
            Scope::Cpu(cpu) | Scope::Cgroup(_, cpu) => Some(cpu),
        };
        Self { cpu, groups, words }
    }

    pub fn begin(&self, start: EnableWhen) -> Result<()> {
        if start == EnableWhen::Now { self.switch(true) } else { Ok(()) }
    }

    /// Each event's index in the plan, and its descriptor.
    pub fn descriptors(&self) -> impl Iterator<Item = (usize, &Descriptor)> {
        self.groups.iter().flatten().map(|member| (member.event, &member.descriptor))
    }

    pub fn switch(&self, on: bool) -> Result<()> {
        for leader in self.groups.iter().map(|members| &members[0].descriptor) {
            if on { leader.enable() } else { leader.disable() }
                .map_err(|error| Error::io("switch a counter on or off", error))?;
        }
        Ok(())
    }

    /// Gives `visit` each event's slot, and its reading since the last reset.
    #[inline(always)]
    pub fn read(&mut self, mut visit: impl FnMut(usize, CounterReading, Accuracy)) -> Result<()> {
        self.read_members(|member, reading| match reading {
            Some(reading) => visit(member.slot, reading.minus(member.base), Accuracy::Exact),
            None => visit(member.slot, CounterReading::default(), Accuracy::Evicted),
        })
    }

    #[inline(always)]
    pub fn add_to(&mut self, counts: &mut [Count]) -> Result<()> {
        self.read(|slot, reading, accuracy| counts[slot].add(reading, accuracy))
    }

    /// Fails if a child has inherited only a part of a group, which makes the group unreadable.
    pub fn check(&mut self) -> Result<()> {
        for members in self.groups.iter().filter(|members| members.len() > 1) {
            let read = members[0].descriptor.read(&mut self.words);
            read.map_err(|error| Error::io("read a group of counters", error))?;
        }
        Ok(())
    }

    /// Takes the present readings as zero. `PERF_EVENT_IOC_RESET` would leave the times, and the counts of exited
    /// threads.
    pub fn reset(&mut self) -> Result<()> {
        self.read_members(|member, reading| member.base = reading.unwrap_or(member.base))
    }

    #[inline(always)]
    fn read_members(
        &mut self,
        mut visit: impl FnMut(&mut OpenCounter, Option<CounterReading>),
    ) -> Result<()> {
        let words = &mut self.words[..];
        for members in &mut self.groups {
            let filled = read_pages(members, words)
                || match members[0].descriptor.read(words) {
                    Ok(filled) => filled > 0,
                    Err(error) => read_again(&members[0].descriptor, words, error)?,
                };
            // A lone event gives value, enabled, running; a group gives size, enabled, running, values.
            let first = if members.len() == 1 { 0 } else { 3 };
            let (enabled, running) = (words[1], words[2]);
            for (member, &raw) in members.iter_mut().zip(&words[first..]) {
                visit(member, filled.then_some(CounterReading { raw, enabled, running }));
            }
        }
        Ok(())
    }
}

/// Fills `words` as `read()` would, if every member can be read with `rdpmc`.
#[inline]
fn read_pages(members: &[OpenCounter], words: &mut [u64]) -> bool {
    let first = if members.len() == 1 { 0 } else { 3 };
    for (place, member) in members.iter().enumerate() {
        let Some([raw, enabled, running]) = member.page.as_ref().and_then(CounterPage::read) else {
            return false;
        };
        (words[first + place], words[1], words[2]) = (raw, enabled, running);
    }
    true
}

#[cold]
fn read_again(leader: &Descriptor, words: &mut [u64], mut error: io::Error) -> Result<bool> {
    let start = Instant::now();
    while Errno::from_io_error(&error) == Some(Errno::CHILD) && start.elapsed() < GROUP_READ_TIMEOUT
    {
        std::thread::sleep(start.elapsed() / 8);
        match leader.read(words) {
            Ok(filled) => return Ok(filled > 0),
            Err(next) => error = next,
        }
    }
    Err(Error::io("read a counter", error))
}

/// Opens a group once or, if it measures residency and `scope` names no CPU, on each of its CPUs.
fn open_copies(
    plan: &CountPlan,
    group: &PlannedGroup,
    scope: Scope<'_>,
    options: OpenOptions,
) -> impl Iterator<Item = Result<Vec<OpenCounter>>> {
    let scopes = match (scope, &group.cpus) {
        (Scope::Thread(tid, None), Some(cpus)) if group.is_residency => {
            cpus.iter().map(|&cpu| Scope::Thread(tid, Some(cpu))).collect()
        }
        _ => vec![scope],
    };
    scopes.into_iter().map(move |scope| open_group(plan, group, scope, options))
}

/// A thread can move to another core type between learning its counter's number and reading it. That core may
/// have no such counter, or forbid the read, and the thread would die of SIGSEGV or SIGILL.
fn is_readable_in_user_space(plan: &CountPlan, event: usize) -> bool {
    plan.in_core(event) && plan.events[event].core_type.is_none()
}

fn open_group(
    plan: &CountPlan,
    group: &PlannedGroup,
    scope: Scope<'_>,
    options: OpenOptions,
) -> Result<Vec<OpenCounter>> {
    let direct =
        options.own_thread && group.events.iter().all(|&it| is_readable_in_user_space(plan, it));
    let mut members: Vec<OpenCounter> = Vec::with_capacity(group.events.len());
    for &event in &group.events {
        let mut attr = plan.events[event].attr;
        attr.flags |= options.flags;
        attr.read_format = sideband::TIMES;
        if members.is_empty() {
            // Only the leader starts disabled: the other members run whenever it does.
            attr.flags |= AttrFlags::DISABLED;
            attr.flags.set(AttrFlags::ENABLE_ON_EXEC, options.start == EnableWhen::AtExec);
            attr.read_format.set(ReadFormat::GROUP, group.events.len() > 1);
        }
        if options.flags.intersects(AttrFlags::INHERIT_STAT | AttrFlags::CONTEXT_SWITCH) {
            sideband::add_sample_id(&mut attr);
        }
        if options.flags.contains(AttrFlags::CONTEXT_SWITCH) {
            attr.flags.set(AttrFlags::CONTEXT_SWITCH, plan.first_with_fallback() == Some(event));
            if plan.fallback(event) == Some(FallbackSource::Samples) {
                // With PERF_SAMPLE_PERIOD, a software event writes one sample however much an occurrence adds, and is
                // not throttled.
                attr.sample_type |= SampleType::PERIOD;
                attr.sample_period = 1;
            }
        }
        let leader = members.first().map(|leader| &leader.descriptor);
        let readable = direct.then(|| {
            let mut attr = attr;
            CounterPage::request(&mut attr);
            plan.open(event, &attr, scope, leader).ok()
        });
        let descriptor = match readable.flatten() {
            Some(descriptor) => descriptor,
            None => plan.open(event, &attr, scope, leader)?,
        };
        let page = direct.then(|| CounterPage::map(&descriptor)).flatten();
        members.push(OpenCounter {
            event,
            slot: plan.layout.slots[event],
            descriptor,
            page,
            base: CounterReading::default(),
        });
    }
    Ok(members)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_counter_of_one_core_type_is_read_only_by_the_kernel() {
        let mut plan = CountPlan::default();
        plan.events.push(sampan_event::names::parse("cycles").unwrap().remove(0).events.remove(0));
        for (core_type, is_readable) in [(None, true), (Some("armv8_cortex_a55"), false)] {
            plan.events[0].core_type = core_type.map(String::from);
            assert_eq!(is_readable_in_user_space(&plan, 0), is_readable);
        }
    }
}
