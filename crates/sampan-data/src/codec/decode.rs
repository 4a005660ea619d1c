//! Turns the bytes of one record into a [`Record`].

use rustc_hash::FxHashMap;

use super::private::{self, Private};
use crate::bytes::{ByteOrder, Cursor, os_text, text};
use crate::format::{RECORD_HEADER_SIZE, kind, misc, mode_from_misc};
use crate::record::*;
use crate::{Attr, AttrFlags, BuildId, Cpu, Error, EventDesc, Pid, Result, SampleType, Tid};

/// The fields of a stamp.
const STAMP: SampleType = SampleType::TID
    .union(SampleType::TIME)
    .union(SampleType::ID)
    .union(SampleType::STREAM_ID)
    .union(SampleType::CPU)
    .union(SampleType::IDENTIFIER);

/// Decodes the records of a set of events, from a ring or from a file.
#[derive(Clone, Debug)]
pub struct Decoder {
    attrs: Vec<Attr>,
    events_by_id: FxHashMap<u64, usize>,
    order: ByteOrder,
    pub(super) stack_limit: usize,
}

impl Decoder {
    /// A decoder for this machine's records. Several events must have their ids at the same place
    /// in their records, which [`SampleType::IDENTIFIER`] ensures.
    pub fn new(events: &[EventDesc]) -> Self {
        Self::with_order(events, ByteOrder::NATIVE)
    }

    /// A decoder for the records of one event, which needs no ids.
    pub fn single(attr: Attr) -> Self {
        Self::new(&[EventDesc { attr, ..EventDesc::default() }])
    }

    /// A decoder for the records of a machine with the given byte order.
    pub fn with_order(events: &[EventDesc], order: ByteOrder) -> Self {
        let mut decoder = Self {
            attrs: Vec::new(),
            events_by_id: FxHashMap::default(),
            order,
            stack_limit: usize::MAX,
        };
        events.iter().for_each(|event| decoder.add_event(event));
        decoder
    }

    /// Adds an event, with the next index.
    pub(crate) fn add_event(&mut self, event: &EventDesc) {
        let index = self.attrs.len();
        self.attrs.push(event.attr);
        event.ids.iter().for_each(|&id| self.add_id(index, id));
    }

    /// Makes one more id stand for the event with this index, if there is such an event.
    pub fn add_id(&mut self, event: usize, id: u64) {
        if event < self.attrs.len() {
            self.events_by_id.insert(id, event);
        }
    }

    /// Forgets the id of an event that has been closed.
    #[doc(hidden)]
    pub fn remove_id(&mut self, id: u64) {
        self.events_by_id.remove(&id);
    }

    /// Keeps at most this many bytes of each stack copy from now on.
    pub fn limit_stack_copies(&mut self, bytes: usize) {
        self.stack_limit = bytes;
    }

    /// The index of the event with this id.
    pub(crate) fn event_of(&self, id: u64) -> Option<usize> {
        self.events_by_id.get(&id).copied()
    }

    /// Decodes one whole record, header included.
    pub fn decode(&self, record: &[u8]) -> Result<Record> {
        let (kind, misc, body) = self.split(record)?;
        self.decode_body(kind, misc, body)
    }

    pub(crate) fn decode_body(&self, kind: u32, misc: u16, mut body: Cursor) -> Result<Record> {
        let other = |stamp, data: &[u8]| OtherRecord { stamp, kind, misc, data: data.to_vec() };
        match kind {
            kind::SAMPLE => {
                let (event, attr) = self.sample_event(body)?;
                self.sample(event, attr, misc, body).map(Record::Sample)
            }
            kind::BUILD_ID => build_id(misc, body).map(Record::BuildId),
            kind::FINISHED_ROUND => Ok(Record::FinishedRound),
            kind::EVENT_TYPE => Ok(match private::decode(body.rest)? {
                Private::Record(record) => record,
                _ => Record::Other(other(Stamp::default(), body.rest)),
            }),
            kind::FIRST_OF_TOOLS.. => Ok(Record::Other(other(Stamp::default(), body.rest))),
            _ => {
                let stamp = self.stamp(&mut body)?;
                let known = self.stamped(kind, misc, stamp, body)?;
                Ok(known.unwrap_or_else(|| Record::Other(other(stamp, body.rest))))
            }
        }
    }

    fn split<'a>(&self, record: &'a [u8]) -> Result<(u32, u16, Cursor<'a>)> {
        let mut input = Cursor::new(record, self.order);
        let (kind, misc, size) = (input.u32()?, input.u16()?, input.u16()?);
        match record.get(RECORD_HEADER_SIZE..size.into()) {
            Some(body) => Ok((kind, misc, Cursor::new(body, self.order))),
            None => Err(Error::Damaged("a record has the wrong size")),
        }
    }

    fn first_attr(&self) -> Result<&Attr> {
        let Some(attr) = self.attrs.first() else {
            return Err(Error::Damaged("a record comes before any event is described"));
        };
        Ok(attr)
    }

    fn sample_event(&self, mut body: Cursor) -> Result<(usize, &Attr)> {
        let first = self.first_attr()?;
        let fields = first.sample_type;
        if self.attrs.len() == 1 || !fields.intersects(SampleType::ID | SampleType::IDENTIFIER) {
            return Ok((0, first));
        }
        if !fields.contains(SampleType::IDENTIFIER) {
            let before = SampleType::IP | SampleType::TID | SampleType::TIME | SampleType::ADDR;
            body.take(words_size(fields & before))?;
        }
        let id = body.u64()?;
        match self.event_of(id) {
            Some(event) => Ok((event, &self.attrs[event])),
            // Tools give id 0 to the records that they make up.
            None if id == 0 => Ok((0, first)),
            None => Err(Error::UnknownId(id)),
        }
    }

    /// Takes the stamp off the end of a record.
    fn stamp(&self, body: &mut Cursor) -> Result<Stamp> {
        let first = self.first_attr()?;
        if !first.flags.contains(AttrFlags::SAMPLE_ID_ALL) {
            return Ok(Stamp::default());
        }
        let event = self.stamp_event(first.sample_type, *body).unwrap_or(0);
        let fields = self.attrs[event].sample_type;
        let mut input = *body;
        let len = input.rest.len() as u64;
        body.rest = input.take(len.wrapping_sub(words_size(fields & STAMP)))?;
        let mut stamp = Stamp { event, ..Stamp::default() };
        if fields.contains(SampleType::TID) {
            stamp.task = Some(task(&mut input)?).filter(|&task| task != (Pid::NONE, Tid::NONE));
        }
        stamp.time = input.word_if(fields.contains(SampleType::TIME))?;
        input.take(words_size(fields & (SampleType::ID | SampleType::STREAM_ID)))?;
        if fields.contains(SampleType::CPU) {
            stamp.cpu = cpu(&mut input)?;
        }
        Ok(stamp)
    }

    fn stamp_event(&self, fields: SampleType, mut body: Cursor) -> Option<usize> {
        let after = if self.attrs.len() == 1 {
            return None;
        } else if fields.contains(SampleType::IDENTIFIER) {
            0
        } else if fields.contains(SampleType::ID) {
            words_size(fields & (SampleType::STREAM_ID | SampleType::CPU))
        } else {
            return None;
        };
        body.take((body.rest.len() as u64).checked_sub(after + 8)?).ok()?;
        self.event_of(body.u64().ok()?)
    }

    /// Decodes a kernel record other than a sample, if its type is known.
    fn stamped(
        &self,
        kind: u32,
        misc: u16,
        mut stamp: Stamp,
        mut body: Cursor,
    ) -> Result<Option<Record>> {
        let body = &mut body;
        Ok(Some(match kind {
            kind::MMAP | kind::MMAP2 => Record::Mmap(mmap(kind, misc, stamp, body)?),
            kind::COMM => {
                let (pid, tid) = task(body)?;
                let exec = misc & misc::COMM_EXEC != 0;
                Record::Comm(Comm { stamp, pid, tid, name: os_text(body.rest), exec })
            }
            kind::FORK | kind::EXIT => {
                let (pid, parent_pid) = (body.u32()?.into(), body.u32()?.into());
                let (tid, parent_tid) = (body.u32()?.into(), body.u32()?.into());
                let preexisting = misc & misc::FORK_PREEXISTING != 0;
                let task = Task { stamp, pid, tid, parent_pid, parent_tid, preexisting };
                if kind == kind::FORK { Record::Fork(task) } else { Record::Exit(task) }
            }
            kind::LOST => {
                stamp.event = self.event_of(body.u64()?).unwrap_or(stamp.event);
                Record::Lost(Lost { stamp, count: body.u64()? })
            }
            kind::LOST_SAMPLES => Record::LostSamples(Lost { stamp, count: body.u64()? }),
            kind::THROTTLE | kind::UNTHROTTLE => {
                let _time = body.u64()?;
                stamp.event = self.event_of(body.u64()?).unwrap_or(stamp.event);
                let wrap =
                    if kind == kind::THROTTLE { Record::Throttle } else { Record::Unthrottle };
                wrap(Throttle { stamp, stream_id: body.u64()? })
            }
            kind::READ => {
                let (pid, tid) = task(body)?;
                let values = self.read_values(self.attrs[stamp.event].read_format, body)?;
                Record::Read(ReadRecord { stamp, pid, tid, values })
            }
            kind::SWITCH | kind::SWITCH_CPU_WIDE => Record::Switch(Switch {
                stamp,
                out: misc & misc::SWITCH_OUT != 0,
                preempted: misc & misc::SWITCH_PREEMPTED != 0,
                other: if kind == kind::SWITCH { None } else { Some(task(body)?) },
            }),
            kind::KSYMBOL => Record::Ksymbol(Ksymbol {
                stamp,
                start: body.u64()?,
                len: body.u32()?,
                kind: body.u16()?,
                removed: body.u16()? & 1 != 0,
                name: text(body.rest),
            }),
            kind::CGROUP => {
                Record::Cgroup(Cgroup { stamp, id: body.u64()?, path: os_text(body.rest) })
            }
            kind::CALLCHAIN_DEFERRED => {
                let (cookie, count) = (body.u64()?, body.u64()?);
                let callchain = body.words(count)?;
                Record::DeferredCallchain(DeferredCallchain { stamp, cookie, callchain })
            }
            _ => return Ok(None),
        }))
    }
}

/// The size of fields that take one word each.
fn words_size(fields: SampleType) -> u64 {
    u64::from(fields.bits().count_ones()) * 8
}

pub(super) fn task(input: &mut Cursor) -> Result<(Pid, Tid)> {
    Ok((input.u32()?.into(), input.u32()?.into()))
}

pub(super) fn cpu(input: &mut Cursor) -> Result<Option<Cpu>> {
    let (cpu, _reserved) = (Cpu::new(input.u32()?), input.u32()?);
    Ok((cpu != Cpu::NONE).then_some(cpu))
}

fn mmap(kind: u32, misc: u16, stamp: Stamp, body: &mut Cursor) -> Result<Mmap> {
    let (pid, tid) = task(body)?;
    let plain = Mmap::new(pid, body.u64()?, body.u64()?, body.u64()?, "");
    let mut mmap = Mmap { stamp, tid, mode: mode_from_misc(misc), ..plain };
    let code = misc & misc::MMAP_DATA == 0;
    if kind == kind::MMAP2 {
        mmap.identity = identity(misc, body)?;
        (mmap.prot, mmap.flags) = (body.u32()?, body.u32()?);
    }
    // Tools that make up a record often leave its protection empty.
    if kind == kind::MMAP || mmap.prot == 0 {
        mmap.set_code(code);
    }
    mmap.path = os_text(body.rest);
    Ok(mmap)
}

fn identity(misc: u16, body: &mut Cursor) -> Result<FileIdentity> {
    if misc & misc::MMAP_BUILD_ID != 0 {
        let field = body.take(24)?;
        return Ok(match usize::from(field[0]).min(BuildId::MAX_LEN) {
            0 => FileIdentity::Unknown,
            len => FileIdentity::BuildId(BuildId::new(&field[4..4 + len])),
        });
    }
    Ok(match (body.u32()?, body.u32()?, body.u64()?, body.u64()?) {
        (0, 0, 0, _) => FileIdentity::Unknown,
        (major, minor, inode, generation) => {
            FileIdentity::Inode { major, minor, inode, generation }
        }
    })
}

pub(crate) fn build_id(misc: u16, mut body: Cursor) -> Result<BuildIdRecord> {
    let (pid, field) = (body.u32()?.into(), body.take(24)?);
    let sized = misc & misc::BUILD_ID_SIZE != 0;
    let len = if sized { usize::from(field[20]).min(BuildId::MAX_LEN) } else { BuildId::MAX_LEN };
    let id = BuildId::new(&field[..len]);
    Ok(BuildIdRecord { mode: mode_from_misc(misc), pid, id, path: os_text(body.rest) })
}
