//! Turns a [`Record`] into bytes.

use std::os::unix::ffi::OsStrExt;

use super::encode_sample::{self, read_values};
use super::names;
use super::private::{self, SampleNote};
use crate::bytes::{ByteOrder, Excess, Output, SizeCheck};
use crate::format::{kind, misc, mode_to_misc};
use crate::record::*;
use crate::{Attr, AttrFlags, Cpu, Error, EventDesc, Pid, Result, SampleType, Tid};

/// Encodes records as their events' attributes lay them out. A field that the attribute does not
/// ask for is dropped, and one that the record lacks is 0.
#[derive(Clone, Debug)]
pub struct Encoder {
    events: Vec<Layout>,
    order: ByteOrder,
    /// The quality of a sample without a note, or `None` if no notes are written.
    usual_quality: Option<StackQuality>,
}

/// What shapes the records of one event.
#[derive(Clone, Debug)]
pub(super) struct Layout {
    pub attr: Attr,
    /// One id stands for all of the event's descriptors.
    pub id: u64,
}

impl Encoder {
    /// An encoder in this machine's byte order.
    pub fn new(events: &[EventDesc]) -> Self {
        Self::with_order(events, ByteOrder::NATIVE)
    }

    /// An encoder in the given byte order.
    pub fn with_order(events: &[EventDesc], order: ByteOrder) -> Self {
        let layout = |event: &EventDesc| Layout {
            attr: event.attr,
            id: event.ids.first().copied().unwrap_or(0),
        };
        Self { events: events.iter().map(layout).collect(), order, usual_quality: None }
    }

    /// Puts a note before each sample that has a label, is not running or has another quality.
    pub(crate) fn write_notes(&mut self, usual_quality: StackQuality) {
        self.usual_quality = Some(usual_quality);
    }

    /// Appends a record to `bytes`, or leaves them as they were. Names may take several records;
    /// [`Record::Other`] takes none.
    pub fn encode(&self, record: &Record, bytes: &mut Vec<u8>) -> Result<()> {
        let out = &mut Output { bytes, order: self.order };
        match record {
            Record::Sample(sample) => return self.encode_sample(sample, out.bytes),
            Record::Other(_) => {}
            Record::FinishedRound => out.record(kind::FINISHED_ROUND, 0, |_| {})?,
            Record::BuildId(record) => build_id(kind::BUILD_ID, record, out)?,
            Record::Marker(marker) => private::marker(marker, out)?,
            Record::Label(label) => private::label(label, out)?,
            Record::Names(names) => names::encode(names, out)?,
            Record::CommandLine(command) => private::command_line(command, out)?,
            Record::Unsampled(unsampled) => private::unsampled(unsampled, out)?,
            Record::Summary(summary) => private::summary(summary, out)?,
            _ => {
                if let Some(stamp) = record.stamp() {
                    kernel_record(record, self.layout(stamp.event)?, stamp, out)?;
                }
            }
        }
        Ok(())
    }

    /// Appends a sample. One that is too long loses the outer end of its stack copy, and then
    /// that of its call chain.
    pub(crate) fn encode_sample(&self, sample: &Sample, bytes: &mut Vec<u8>) -> Result<()> {
        let layout = self.layout(sample.event)?;
        let out = &mut Output { bytes, order: self.order };
        let Err(Excess(mut excess)) = self.noted_sample(layout, sample, out) else { return Ok(()) };
        let mut short = sample.clone();
        if layout.attr.sample_type.contains(SampleType::STACK_USER) {
            let padded = short.user_stack.len().next_multiple_of(8);
            short.user_stack.truncate(padded.saturating_sub(excess));
            excess = excess.saturating_sub(padded);
        }
        if excess > 0 {
            short.callchain.truncate(short.callchain.len().saturating_sub(excess / 8));
            short.quality = StackQuality::Truncated(Truncation::DepthLimit);
            let cut = u16::try_from(excess / 8).unwrap_or(u16::MAX);
            short.guessed_frames = short.guessed_frames.map(|count| count.saturating_sub(cut));
        }
        Ok(self.noted_sample(layout, &short, out)?)
    }

    fn noted_sample(&self, layout: &Layout, sample: &Sample, out: &mut Output) -> SizeCheck {
        let start = out.bytes.len();
        let note = SampleNote::of(sample);
        if self.usual_quality.is_some_and(|usual| note != SampleNote::plain(usual)) {
            private::note(note, out)?;
        }
        encode_sample::sample(layout, sample, out).inspect_err(|_| out.bytes.truncate(start))
    }

    fn layout(&self, event: usize) -> Result<&Layout> {
        self.events.get(event).ok_or_else(|| {
            let count = self.events.len();
            Error::Unwritable(format!("a record has event index {event}; use one below {count}"))
        })
    }
}

/// Appends a kernel record other than a sample, and ends it with the fields of `attr.sample_id_all`.
fn kernel_record(record: &Record, layout: &Layout, stamp: &Stamp, out: &mut Output) -> SizeCheck {
    let (Layout { attr, id }, time) = (layout, stamp.time.unwrap_or(0));
    let stamped = attr.flags.contains(AttrFlags::SAMPLE_ID_ALL);
    let has = |field| stamped && attr.sample_type.contains(field);
    let mut write = |kind, misc, body: &dyn Fn(&mut Output)| {
        out.record(kind, misc, |out| {
            body(out);
            if has(SampleType::TID) {
                task(stamp.task.unwrap_or((Pid::NONE, Tid::NONE)), out);
            }
            out.word_if(has(SampleType::TIME), time);
            out.word_if(has(SampleType::ID), *id);
            out.word_if(has(SampleType::STREAM_ID), *id);
            if has(SampleType::CPU) {
                cpu(stamp.cpu, out);
            }
            out.word_if(has(SampleType::IDENTIFIER), *id);
        })
    };
    match record {
        Record::Mmap(mmap) => {
            // Every tool expects the kernel's own mappings as PERF_RECORD_MMAP, not MMAP2.
            let old = mmap.is_kernel() && mmap.identity == FileIdentity::Unknown;
            let misc = mode_to_misc(mmap.mode)
                | bit(!mmap.is_code(), misc::MMAP_DATA)
                | bit(mmap.build_id().is_some(), misc::MMAP_BUILD_ID);
            write(if old { kind::MMAP } else { kind::MMAP2 }, misc, &|out| {
                task((mmap.pid, mmap.tid), out);
                out.words(&[mmap.start, mmap.len, mmap.offset]);
                if !old {
                    identity(&mmap.identity, out);
                    out.u32(mmap.prot);
                    out.u32(mmap.flags);
                }
                out.c_string(mmap.path.as_os_str().as_bytes());
            })
        }
        Record::Comm(comm) => write(kind::COMM, bit(comm.exec, misc::COMM_EXEC), &|out| {
            task((comm.pid, comm.tid), out);
            out.c_string(comm.name.as_bytes());
        }),
        Record::Fork(it) | Record::Exit(it) => {
            let kind = if matches!(record, Record::Fork(_)) { kind::FORK } else { kind::EXIT };
            write(kind, bit(it.preexisting, misc::FORK_PREEXISTING), &|out| {
                for id in [it.pid.get(), it.parent_pid.get(), it.tid.get(), it.parent_tid.get()] {
                    out.u32(id);
                }
                out.u64(time);
            })
        }
        Record::Lost(lost) => write(kind::LOST, 0, &|out| out.words(&[*id, lost.count])),
        Record::LostSamples(lost) => write(kind::LOST_SAMPLES, 0, &|out| out.u64(lost.count)),
        Record::Throttle(throttle) => {
            write(kind::THROTTLE, 0, &|out| out.words(&[time, *id, throttle.stream_id]))
        }
        Record::Unthrottle(throttle) => {
            write(kind::UNTHROTTLE, 0, &|out| out.words(&[time, *id, throttle.stream_id]))
        }
        Record::Read(read) => write(kind::READ, 0, &|out| {
            task((read.pid, read.tid), out);
            read_values(layout, &read.values, out);
        }),
        Record::Switch(switch) => {
            let misc =
                bit(switch.out, misc::SWITCH_OUT) | bit(switch.preempted, misc::SWITCH_PREEMPTED);
            match switch.other {
                Some(other) => write(kind::SWITCH_CPU_WIDE, misc, &|out| task(other, out)),
                None => write(kind::SWITCH, misc, &|_| {}),
            }
        }
        Record::Ksymbol(symbol) => write(kind::KSYMBOL, 0, &|out| {
            out.u64(symbol.start);
            out.u32(symbol.len);
            out.u16(symbol.kind);
            out.u16(symbol.removed.into());
            out.c_string(symbol.name.as_bytes());
        }),
        Record::Cgroup(cgroup) => write(kind::CGROUP, 0, &|out| {
            out.u64(cgroup.id);
            out.c_string(cgroup.path.as_os_str().as_bytes());
        }),
        Record::DeferredCallchain(deferred) => {
            write(kind::CALLCHAIN_DEFERRED, mode_to_misc(CpuMode::User), &|out| {
                out.words(&[deferred.cookie, deferred.callchain.len() as u64]);
                out.words(&deferred.callchain);
            })
        }
        _ => Ok(()),
    }
}

pub(super) fn bit(set: bool, bit: u16) -> u16 {
    if set { bit } else { 0 }
}

pub(super) fn task((pid, tid): (Pid, Tid), out: &mut Output) {
    out.u32(pid.get());
    out.u32(tid.get());
}

pub(super) fn cpu(cpu: Option<Cpu>, out: &mut Output) {
    out.u32(cpu.unwrap_or(Cpu::NONE).get());
    out.u32(0);
}

fn identity(identity: &FileIdentity, out: &mut Output) {
    match *identity {
        FileIdentity::Unknown => out.words(&[0; 3]),
        FileIdentity::BuildId(id) => {
            out.padded(&[id.as_bytes().len() as u8], 4);
            out.padded(id.as_bytes(), 20);
        }
        FileIdentity::Inode { major, minor, inode, generation } => {
            out.u32(major);
            out.u32(minor);
            out.words(&[inode, generation]);
        }
    }
}

/// Appends a build id as a record, or with type 0 as an entry of the feature section.
pub(crate) fn build_id(kind: u32, record: &BuildIdRecord, out: &mut Output) -> SizeCheck {
    out.record(kind, mode_to_misc(record.mode) | misc::BUILD_ID_SIZE, |out| {
        out.u32(record.pid.get());
        out.padded(record.id.as_bytes(), 20);
        out.padded(&[record.id.as_bytes().len() as u8], 4);
        out.c_string(record.path.as_os_str().as_bytes());
    })
}
