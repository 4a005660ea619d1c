//! The descriptors of every event at one place: a thread, a CPU, or a thread on a CPU.

use std::io;
use std::time::{Duration, Instant};

use sampan_data::{AttrFlags, Cpu, ReadFormat, SampleType};
use sampan_event::{CounterPage, Descriptor, Errno, Scope};

use super::Count;
use super::counts::{Coverage, Tally};
use super::plan::{Clue, Group, Plan};
use crate::{Error, ErrorKind, Result};

/// The kernel refuses to read a group while a thread is halfway through inheriting or leaving it.
const GROUP_PATIENCE: Duration = Duration::from_secs(2);

/// When counting begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Start {
    Now,
    AtExec,
    Later,
}

/// How to open a site.
#[derive(Clone, Copy, Debug)]
pub(super) struct Manner {
    pub start: Start,
    /// Added to each event's own. `CONTEXT_SWITCH` asks for every [`Clue`] that the events have.
    pub flags: AttrFlags,
    /// Whether the site is the calling thread, which may then read its counters itself.
    pub own_thread: bool,
}

#[derive(Debug)]
struct Member {
    /// The event's place in the plan.
    event: usize,
    /// The place of the count that it adds to.
    slot: usize,
    descriptor: Descriptor,
    page: Option<CounterPage>,
    /// Its tally at the last reset.
    base: Tally,
}

#[derive(Debug)]
pub(super) struct Site {
    pub cpu: Option<Cpu>,
    /// Each with its leader first.
    groups: Vec<Vec<Member>>,
    /// Room for the largest group's reading.
    words: Vec<u64>,
}

impl Site {
    /// Opens the groups that belong at `scope`.
    pub fn open(plan: &Plan, scope: Scope<'_>, manner: Manner) -> Result<Self> {
        let site = Self::open_groups(plan, scope, manner, |group| group.belongs_at(scope))?;
        site.begin(manner.start)?;
        Ok(site)
    }

    /// Opens the chosen groups. Call [`begin`](Self::begin) next.
    pub fn open_groups(
        plan: &Plan,
        scope: Scope<'_>,
        manner: Manner,
        chosen: impl Fn(&Group) -> bool,
    ) -> Result<Self> {
        let groups = plan.groups.iter().filter(|group| chosen(group));
        let groups = groups.flat_map(|group| open_copies(plan, group, scope, manner));
        Ok(Self::new(groups.collect::<Result<_>>()?, scope))
    }

    /// Opens the chosen groups for which there is room, if there are any.
    pub fn open_possible(
        plan: &Plan,
        scope: Scope<'_>,
        manner: Manner,
        chosen: impl Fn(&Group) -> bool,
    ) -> Option<Self> {
        let groups = plan.groups.iter().filter(|group| group.belongs_at(scope) && chosen(group));
        let groups = groups.flat_map(|group| open_copies(plan, group, scope, manner));
        let groups = groups.map_while(|opened| match opened {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            opened => Some(opened.ok()),
        });
        let site = Self::new(groups.flatten().collect(), scope);
        (!site.groups.is_empty() && site.begin(manner.start).is_ok()).then_some(site)
    }

    fn new(groups: Vec<Vec<Member>>, scope: Scope<'_>) -> Self {
        let words = vec![0; 3 + groups.iter().map(Vec::len).max().unwrap_or(0)];
        let cpu = match scope {
            Scope::Thread(_, cpu) => cpu,
            Scope::Cpu(cpu) | Scope::Cgroup(_, cpu) => Some(cpu),
        };
        Self { cpu, groups, words }
    }

    pub fn begin(&self, start: Start) -> Result<()> {
        if start == Start::Now { self.switch(true) } else { Ok(()) }
    }

    /// Each event's place in the plan, and its descriptor.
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

    /// Gives `visit` the place of each event's count, and its tally since the last reset.
    #[inline(always)]
    pub fn read(&mut self, mut visit: impl FnMut(usize, Tally, Coverage)) -> Result<()> {
        self.read_members(|member, tally| match tally {
            Some(tally) => visit(member.slot, tally.minus(member.base), Coverage::Whole),
            None => visit(member.slot, Tally::default(), Coverage::Evicted),
        })
    }

    #[inline(always)]
    pub fn add_to(&mut self, counts: &mut [Count]) -> Result<()> {
        self.read(|slot, tally, coverage| counts[slot].add(tally, coverage))
    }

    /// Fails if a child has inherited only a part of a group, which makes the group unreadable.
    pub fn check(&mut self) -> Result<()> {
        for members in self.groups.iter().filter(|members| members.len() > 1) {
            let read = members[0].descriptor.read(&mut self.words);
            read.map_err(|error| Error::io("read a group of counters", error))?;
        }
        Ok(())
    }

    /// The kernel's own reset leaves the times, and the counts of exited threads, as they are.
    pub fn reset(&mut self) -> Result<()> {
        self.read_members(|member, tally| member.base = tally.unwrap_or(member.base))
    }

    #[inline(always)]
    fn read_members(&mut self, mut visit: impl FnMut(&mut Member, Option<Tally>)) -> Result<()> {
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
                visit(member, filled.then_some(Tally { raw, enabled, running }));
            }
        }
        Ok(())
    }
}

/// Fills `words` as `read` would, if every member can be read from user space.
#[inline]
fn read_pages(members: &[Member], words: &mut [u64]) -> bool {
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
    while Errno::from_io_error(&error) == Some(Errno::CHILD) && start.elapsed() < GROUP_PATIENCE {
        std::thread::sleep(start.elapsed() / 8);
        match leader.read(words) {
            Ok(filled) => return Ok(filled > 0),
            Err(next) => error = next,
        }
    }
    Err(Error::io("read a counter", error))
}

/// Opens a group once or, if it is a meter and `scope` names no CPU, on each of its CPUs.
fn open_copies(
    plan: &Plan,
    group: &Group,
    scope: Scope<'_>,
    manner: Manner,
) -> impl Iterator<Item = Result<Vec<Member>>> {
    let scopes = match (scope, &group.cpus) {
        (Scope::Thread(tid, None), Some(cpus)) if group.is_meter => {
            cpus.iter().map(|&cpu| Scope::Thread(tid, Some(cpu))).collect()
        }
        _ => vec![scope],
    };
    scopes.into_iter().map(move |scope| open_group(plan, group, scope, manner))
}

/// A thread can move to another core type between learning its counter's number and reading it. That core may
/// have no such counter, or forbid the read, and the thread would die of SIGSEGV or SIGILL.
fn is_readable_in_user_space(plan: &Plan, event: usize) -> bool {
    plan.in_core(event) && plan.events[event].core_type.is_none()
}

fn open_group(plan: &Plan, group: &Group, scope: Scope<'_>, manner: Manner) -> Result<Vec<Member>> {
    let direct =
        manner.own_thread && group.events.iter().all(|&it| is_readable_in_user_space(plan, it));
    let mut members: Vec<Member> = Vec::with_capacity(group.events.len());
    for &event in &group.events {
        let mut attr = plan.events[event].attr;
        attr.flags |= manner.flags;
        attr.read_format = ReadFormat::TOTAL_TIME_ENABLED | ReadFormat::TOTAL_TIME_RUNNING;
        if members.is_empty() {
            // The members follow their leader.
            attr.flags |= AttrFlags::DISABLED;
            attr.flags.set(AttrFlags::ENABLE_ON_EXEC, manner.start == Start::AtExec);
            attr.read_format.set(ReadFormat::GROUP, group.events.len() > 1);
        }
        if manner.flags.intersects(AttrFlags::INHERIT_STAT | AttrFlags::CONTEXT_SWITCH) {
            crate::attach::notice::stamp(&mut attr);
        }
        if manner.flags.contains(AttrFlags::CONTEXT_SWITCH) {
            attr.flags.set(AttrFlags::CONTEXT_SWITCH, plan.first_with_clue() == Some(event));
            if plan.clue(event) == Some(Clue::Samples) {
                // With the period in it, one sample stands for all that a hit adds, and the kernel
                // does not throttle.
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
        members.push(Member {
            event,
            slot: plan.layout.slots[event],
            descriptor,
            page,
            base: Tally::default(),
        });
    }
    Ok(members)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_counter_of_one_core_type_is_read_only_by_the_kernel() {
        let mut plan = Plan::default();
        plan.events.push(sampan_event::names::parse("cycles").unwrap().remove(0).events.remove(0));
        for (core_type, is_readable) in [(None, true), (Some("armv8_cortex_a55"), false)] {
            plan.events[0].core_type = core_type.map(String::from);
            assert_eq!(is_readable_in_user_space(&plan, 0), is_readable);
        }
    }
}
