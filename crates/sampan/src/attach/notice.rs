//! The few records that tell of threads, and the rings that they arrive in.
//!
//! A recording knows its ids in advance and maps them to events. Here descriptors come and go while
//! records flow, and a record must be traced to the very descriptor, so the id stays as it is.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use sampan_data::record_kind::{COMM, EXIT, FORK, LOST, READ, SAMPLE, SWITCH};
use sampan_data::record_misc::{COMM_EXEC, SWITCH_OUT};
use sampan_data::{Attr, AttrFlags, Cpu, Pid, SampleType, Tid};
use sampan_event::{Descriptor, Errno, Ring, Scope, explain_refusal};

use crate::count::counts::Tally;
use crate::{Error, ErrorKind, Result};

/// The thread, the time and the id.
const STAMP_SIZE: usize = 24;
/// With less room than this, a ring may have refused a record.
const LARGEST_RECORD: usize = 256;

#[derive(Debug)]
pub(crate) struct Notice {
    pub time: u64,
    /// The id of the descriptor that it came through.
    pub source: u64,
    pub pid: Pid,
    pub tid: Tid,
    pub what: What,
}

#[derive(Debug)]
pub(crate) enum What {
    Started {
        parent: Tid,
    },
    Named {
        name: OsString,
        exec: bool,
    },
    Exited,
    /// What one inherited counter had counted when its thread exited.
    Final(Tally),
    /// An event happened, or added this much to its count.
    Hit {
        times: u64,
    },
    SwitchedIn,
    SwitchedOut,
}

impl What {
    pub fn is_trace(&self) -> bool {
        matches!(self, Self::Hit { .. } | Self::SwitchedIn | Self::SwitchedOut)
    }
}

/// Makes an event's records end in the stamp that [`Inbox::drain`] expects.
pub(crate) fn stamp(attr: &mut Attr) {
    attr.flags |= AttrFlags::SAMPLE_ID_ALL | AttrFlags::USE_CLOCKID;
    attr.sample_type = SampleType::TID | SampleType::TIME | SampleType::IDENTIFIER;
    attr.clockid = Attr::CLOCK_MONOTONIC;
}

/// An event that counts nothing, and that an ordinary user may open.
pub(crate) fn dummy(flags: AttrFlags) -> Attr {
    let flags = flags | AttrFlags::EXCLUDE_KERNEL | AttrFlags::EXCLUDE_HV;
    let mut attr =
        Attr { kind: Attr::TYPE_SOFTWARE, config: Attr::SOFTWARE_DUMMY, flags, ..Attr::default() };
    stamp(&mut attr);
    attr
}

pub(crate) fn open(attr: &Attr, scope: Scope<'_>) -> Result<Descriptor> {
    Descriptor::open(attr, scope, None)
        .map_err(|errno| explain_refusal("follow threads", attr, scope, errno).into())
}

/// A ring of notices.
#[derive(Debug)]
pub(crate) struct Inbox {
    ring: Ring,
    /// Whether a loss has been counted that the kernel has yet to put a number to.
    loss_presumed: bool,
}

impl Inbox {
    /// Maps `size` bytes on `owner`, or as many as the locked-memory allowance leaves.
    pub fn map(owner: &Descriptor, mut size: usize) -> Result<Self> {
        loop {
            match Ring::map(owner, size) {
                Ok(ring) => return Ok(Self { ring, loss_presumed: false }),
                Err(Errno::PERM | Errno::NOMEM) if size > rustix::param::page_size() => size /= 2,
                Err(Errno::PERM) => {
                    return Err(Error::new(
                        ErrorKind::Exhausted,
                        "cannot follow threads: this user's locked memory is spent; raise \
                         `ulimit -l`, or end the user's other profilers",
                    ));
                }
                Err(errno) => return Err(Error::io("map a ring to follow threads", errno)),
            }
        }
    }

    /// Empties the ring into `visit`, and gives the least number of records that it has lost.
    ///
    /// `grouped` says whether final counts come in the layout of a group.
    pub fn drain(&mut self, grouped: bool, mut visit: impl FnMut(Notice)) -> u64 {
        let (mut lost, mut bytes) = (0, 0);
        self.ring.drain(|record| {
            bytes += record.len();
            if let Some(notice) = parse(record, grouped) {
                visit(notice);
            } else {
                let reported = half(record, 0).filter(|&kind| kind == LOST).and(word(record, 16));
                let presumed = reported.is_some() && std::mem::take(&mut self.loss_presumed);
                lost += reported.unwrap_or(1).saturating_sub(presumed.into());
            }
        });
        // The kernel reports a loss only with its next write, which may never come.
        if bytes + LARGEST_RECORD > self.ring.capacity() && !self.loss_presumed {
            self.loss_presumed = true;
            lost += 1;
        }
        lost
    }
}

/// A ring for one CPU, to which the events of many threads can write.
#[derive(Debug)]
pub(crate) struct CpuInbox {
    pub cpu: Cpu,
    /// Readable when records wait, until thread `host` exits.
    pub owner: Descriptor,
    pub inbox: Inbox,
}

impl CpuInbox {
    pub fn open(host: Tid, cpu: Cpu, size: usize) -> Result<Self> {
        Self::waking_after(1, host, cpu, size)
    }

    /// Like [`open`](Self::open), for records that are many and can wait.
    pub fn open_batched(host: Tid, cpu: Cpu, size: usize) -> Result<Self> {
        Self::waking_after((size / 16) as u32, host, cpu, size)
    }

    fn waking_after(bytes: u32, host: Tid, cpu: Cpu, size: usize) -> Result<Self> {
        let attr = Attr { wakeup: bytes, ..dummy(AttrFlags::DISABLED | AttrFlags::WATERMARK) };
        let owner = open(&attr, Scope::Thread(host, Some(cpu)))?;
        Ok(Self { cpu, inbox: Inbox::map(&owner, size)?, owner })
    }

    /// Opens `attr` on a thread for this CPU, writing here. Gives its id too.
    pub fn tap(&self, attr: &Attr, tid: Tid) -> Result<(Descriptor, u64)> {
        let descriptor = open(attr, Scope::Thread(tid, Some(self.cpu)))?;
        let id = connect(&descriptor, &self.owner)?;
        Ok((descriptor, id))
    }
}

/// Sends the records of `descriptor` to the ring of `owner`, and gives the id that they will carry.
pub(crate) fn connect(descriptor: &Descriptor, owner: &Descriptor) -> Result<u64> {
    let id = descriptor.redirect_to(owner).and_then(|()| descriptor.id());
    id.map_err(|error| Error::io("connect an event to its ring", error))
}

fn word(record: &[u8], offset: usize) -> Option<u64> {
    record.get(offset..)?.first_chunk().copied().map(u64::from_ne_bytes)
}

fn half(record: &[u8], offset: usize) -> Option<u32> {
    record.get(offset..)?.first_chunk().copied().map(u32::from_ne_bytes)
}

fn parse(record: &[u8], grouped: bool) -> Option<Notice> {
    if half(record, 0)? == SAMPLE {
        let (pid, tid) = (Pid::new(half(record, 16)?), Tid::new(half(record, 20)?));
        let what = What::Hit { times: word(record, 32)? };
        return Some(Notice { source: word(record, 8)?, pid, tid, time: word(record, 24)?, what });
    }
    let (body, stamp) = record.split_last_chunk::<STAMP_SIZE>()?;
    let ids = |bytes, pid, tid| half(bytes, pid).zip(half(bytes, tid));
    let misc = u16::from_ne_bytes(*body.get(4..)?.first_chunk()?);
    let ((pid, tid), what) = match half(body, 0)? {
        FORK => (ids(body, 8, 16)?, What::Started { parent: Tid::new(half(body, 20)?) }),
        EXIT => (ids(body, 8, 16)?, What::Exited),
        SWITCH if misc & SWITCH_OUT != 0 => (ids(stamp, 0, 4)?, What::SwitchedOut),
        SWITCH => (ids(stamp, 0, 4)?, What::SwitchedIn),
        COMM => {
            let name = body.get(16..)?.split(|&byte| byte == 0).next()?;
            let exec = misc & COMM_EXEC != 0;
            (ids(body, 8, 12)?, What::Named { name: OsStr::from_bytes(name).into(), exec })
        }
        READ => {
            let raw = word(body, if grouped { 40 } else { 16 })?;
            let tally = Tally { raw, enabled: word(body, 24)?, running: word(body, 32)? };
            (ids(body, 8, 12)?, What::Final(tally))
        }
        _ => return None,
    };
    let (time, source) = (word(stamp, 8)?, word(stamp, 16)?);
    Some(Notice { time, source, pid: Pid::new(pid), tid: Tid::new(tid), what })
}
