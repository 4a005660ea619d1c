//! Rings of overflows, read without allocating so that a signal handler can do it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::FxHashMap;
use sampan_data::record_kind::{LOST, SAMPLE, THROTTLE};
use sampan_data::{Attr, AttrFlags, Cpu, ReadFormat, SampleType, Tid};
use sampan_event::{Descriptor, Errno, Ring, Scope};

use super::group::Group;
use super::setup::Setup;
use crate::attach::notice;
use crate::count::counts::Tally;
use crate::{Error, ErrorKind, Pid, Result};

const MODE_MASK: u16 = 7;
const MODE_USER: u16 = 2;

/// The places of a sample's words, after its header.
mod word {
    pub const ID: usize = 1;
    pub const IP: usize = 2;
    pub const TASK: usize = 3;
    pub const TIME: usize = 4;
    pub const ADDRESS: usize = 5;
    pub const CPU: usize = 6;
    pub const GROUP_SIZE: usize = 7;
    pub const ENABLED: usize = 8;
    pub const RUNNING: usize = 9;
    pub const COUNTS: usize = 10;
    /// In a record of a loss.
    pub const LOST: usize = 2;
}

/// A whole record, as the kernel wrote it.
#[derive(Clone, Copy)]
pub(super) struct Words<'a>(pub &'a [u8]);

impl Words<'_> {
    fn bytes<const N: usize>(self, offset: usize) -> [u8; N] {
        self.0.get(offset..).and_then(<[u8]>::first_chunk).copied().unwrap_or([0; N])
    }

    fn word(self, place: usize) -> u64 {
        u64::from_ne_bytes(self.bytes(8 * place))
    }

    fn halves(self, place: usize) -> [u32; 2] {
        [0, 4].map(|half| u32::from_ne_bytes(self.bytes(8 * place + half)))
    }
}

/// An overflow, while it lies in its ring.
pub(super) struct Hit<'a> {
    pub group: &'a Arc<Group>,
    /// The place in the group.
    pub member: usize,
    pub is_last: bool,
    pub record: Words<'a>,
}

impl Hit<'_> {
    pub fn ip(&self) -> u64 {
        self.record.word(word::IP)
    }

    pub fn in_kernel(&self) -> bool {
        u16::from_ne_bytes(self.record.bytes(4)) & MODE_MASK != MODE_USER
    }

    pub fn tid(&self) -> Tid {
        self.record.halves(word::TASK)[1].into()
    }

    pub fn time(&self) -> u64 {
        self.record.word(word::TIME)
    }

    pub fn address(&self) -> u64 {
        self.record.word(word::ADDRESS)
    }

    pub fn cpu(&self) -> Cpu {
        self.record.halves(word::CPU)[0].into()
    }

    /// The count of each member of the group, with its place in the plan.
    pub fn counts(&self) -> impl Iterator<Item = (usize, Tally)> {
        let has_counts = self.group.setup.common.sample_type.contains(SampleType::READ);
        let (enabled, running) = (self.record.word(word::ENABLED), self.record.word(word::RUNNING));
        let members = self.group.members.iter().filter(move |_| has_counts);
        members.zip(self.group.first_count()..).map(move |(member, place)| {
            let raw = self.record.word(word::COUNTS + place * self.words_per_count());
            (member.event, Tally { raw, enabled, running })
        })
    }

    /// What the kernel found by frame pointers, if it was asked to.
    pub fn chain(&self) -> impl Iterator<Item = u64> {
        let counts = self.record.word(word::GROUP_SIZE) as usize * self.words_per_count();
        let start = word::COUNTS + counts;
        let asked = self.group.setup.common.sample_type.contains(SampleType::CALLCHAIN);
        let length = if asked { self.record.word(start) as usize } else { 0 };
        (start + 1..).take(length).map(|place| self.record.word(place))
    }

    fn words_per_count(&self) -> usize {
        1 + usize::from(self.group.setup.common.read_format.contains(ReadFormat::LOST))
    }
}

pub(super) struct Feed {
    rings: Vec<Ring>,
    /// The group and the place in it of each event that writes here, by id.
    sources: FxHashMap<u64, (Arc<Group>, usize)>,
    setup: Arc<Setup>,
}

impl Feed {
    pub fn map(owner: &Descriptor, setup: &Arc<Setup>) -> Result<Self> {
        let mut feed =
            Self { rings: Vec::new(), sources: FxHashMap::default(), setup: setup.clone() };
        feed.add_ring(owner).map(|()| feed)
    }

    pub fn add_ring(&mut self, owner: &Descriptor) -> Result<()> {
        let mut ring = map_ring(owner, self.setup.ring_size, 2 * self.setup.sample_size)?;
        ring.expect_records_of(self.setup.sample_size);
        self.rings.push(ring);
        Ok(())
    }

    /// That of the smallest ring.
    pub fn capacity(&self) -> usize {
        self.rings.iter().map(Ring::capacity).min().unwrap_or(0)
    }

    /// Has `group` write here. One of the rings is mapped on `owner`, which may be one of the group's own events.
    pub fn connect(&mut self, group: &Arc<Group>, owner: &Descriptor) -> Result<()> {
        for (place, member) in group.members.iter().enumerate() {
            let id = if std::ptr::eq(&member.descriptor, owner) {
                owner.id().map_err(|error| Error::io("identify an event", error))?
            } else {
                notice::connect(&member.descriptor, owner)?
            };
            self.sources.insert(id, (group.clone(), place));
        }
        Ok(())
    }

    pub fn disconnect_all(&mut self) {
        self.sources.clear();
    }

    /// Gives `visit` each overflow of this process that its member was armed for.
    pub fn drain(&mut self, mut visit: impl FnMut(&Hit<'_>)) {
        let Self { rings, sources, setup } = self;
        let mut take = |bytes: &[u8]| {
            let record = Words(bytes);
            match record.halves(0)[0] {
                LOST => _ = setup.ledger.reported_lost.fetch_add(record.word(word::LOST), Relaxed),
                THROTTLE => _ = setup.ledger.throttled.fetch_add(1, Relaxed),
                // Before Linux 5.13 children inherit the events too.
                SAMPLE if Pid::from(record.halves(word::TASK)[0]) == setup.pid => {
                    if let Some((group, member)) = sources.get(&record.word(word::ID))
                        && let Some(is_last) = group.spend(*member, record.word(word::TIME))
                    {
                        visit(&Hit { group, member: *member, is_last, record });
                    }
                }
                _ => {}
            }
        };
        rings.iter_mut().for_each(|ring| ring.drain(&mut take));
    }
}

/// An idle event on thread `host` to map a CPU's ring on. It is readable after each record.
pub(super) fn ring_owner(host: Tid, cpu: Cpu) -> Result<Descriptor> {
    let attr = Attr { wakeup: 1, ..notice::dummy(AttrFlags::DISABLED | AttrFlags::WATERMARK) };
    notice::open(&attr, Scope::Thread(host, Some(cpu)))
}

/// Maps `wanted` bytes, or as many as the allowance of locked memory leaves if that is at least `needed`.
pub(super) fn map_ring(owner: &Descriptor, wanted: usize, needed: usize) -> Result<Ring> {
    let needed = needed.max(rustix::param::page_size());
    let mut size = wanted.max(needed);
    loop {
        match Ring::map(owner, size) {
            Ok(ring) => return Ok(ring),
            Err(Errno::PERM | Errno::NOMEM) if size / 2 >= needed => size /= 2,
            Err(Errno::PERM) => {
                let message = "cannot notify: this user's locked memory is spent; raise `ulimit -l`, \
                               or end the user's other profilers";
                return Err(Error::new(ErrorKind::Exhausted, message));
            }
            Err(errno) => return Err(Error::io("map a ring", errno)),
        }
    }
}
