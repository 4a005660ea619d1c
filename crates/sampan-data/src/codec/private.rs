//! sampan's own records, as docs/file-format.md lays them out.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use super::names;
use crate::bytes::{ByteOrder, Cursor, Output, SizeCheck};
use crate::format::kind::EVENT_TYPE;
use crate::record::*;
use crate::{Cpu, Pid, Result, Tid, Warning, WarningKind};

const MAGIC: &[u8; 4] = b"SMPN";
pub(crate) const VERSION: u8 = 1;
/// The size of perf's header and ours together.
pub(crate) const HEADERS_SIZE: usize = 16;
/// The room for the texts of one record. The rest of 64 KB is left for its numbers.
const TEXT_ROOM: usize = 60_000;

const FILLER: u8 = 0;
const MARKER: u8 = 1;
const NOTE: u8 = 2;
const LABEL: u8 = 3;
pub(super) const NAMES: u8 = 4;
const COMMAND_LINE: u8 = 5;
const SUMMARY: u8 = 6;
const UNSAMPLED: u8 = 7;

/// So many fit into a summary beside its texts.
const MOST_EVENT_TIMES: usize = 160;

/// The values of a note's fields, each at the index that is its code.
const QUALITIES: [StackQuality; 12] = [
    StackQuality::Unknown,
    StackQuality::Complete,
    StackQuality::Inferred,
    StackQuality::Truncated(Truncation::StackCopyEnded),
    StackQuality::Truncated(Truncation::NoUnwindInfo),
    StackQuality::Truncated(Truncation::NoBinary),
    StackQuality::Truncated(Truncation::BadFrame),
    StackQuality::Truncated(Truncation::DepthLimit),
    StackQuality::Truncated(Truncation::NoRegisters),
    StackQuality::Truncated(Truncation::Shed),
    StackQuality::Truncated(Truncation::StackSwitched),
    StackQuality::Truncated(Truncation::Skid),
];
const STATES: [ThreadState; 3] =
    [ThreadState::Running, ThreadState::Waiting, ThreadState::Sleeping];

/// What a sample has that the kernel's record has no place for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SampleNote {
    pub quality: StackQuality,
    pub state: ThreadState,
    pub label: Option<u32>,
    pub guessed_frames: Option<u16>,
}

impl SampleNote {
    pub fn of(sample: &Sample) -> Self {
        let Sample { quality, state, label, guessed_frames, .. } = *sample;
        Self { quality, state, label, guessed_frames }
    }

    pub fn plain(quality: StackQuality) -> Self {
        Self { quality, state: ThreadState::Running, label: None, guessed_frames: None }
    }
}

/// The meaning of a record of type 65.
pub(crate) enum Private {
    Record(Record),
    SampleNote(SampleNote),
    /// A filler, a kind from a later sampan, or not ours: perf once named events in this type.
    Skipped,
    /// A record in this other version of the format.
    OtherVersion(u8),
}

pub(crate) fn decode(body: &[u8]) -> Result<Private> {
    let Some([version, kind, _, _, rest @ ..]) = body.strip_prefix(MAGIC) else {
        return Ok(Private::Skipped);
    };
    if *version != VERSION {
        return Ok(Private::OtherVersion(*version));
    }
    let input = &mut Cursor::new(rest, ByteOrder::Little);
    Ok(Private::Record(match *kind {
        MARKER => {
            let entry = |input: &mut Cursor| Ok((input.counted_text()?, input.counted_text()?));
            Record::Marker(Marker { entries: list(input, entry)? })
        }
        NOTE => {
            return Ok(Private::SampleNote(SampleNote {
                quality: QUALITIES.get(usize::from(input.u8()?)).copied().unwrap_or_default(),
                state: STATES.get(usize::from(input.u8()?)).copied().unwrap_or_default(),
                label: input.varint()?.checked_sub(1).map(|id| id as u32),
                // An earlier note may end here, without padding.
                guessed_frames: (input.varint().unwrap_or(0).checked_sub(1))
                    .map(|count| count.try_into().unwrap_or(u16::MAX)),
            }));
        }
        LABEL => Record::Label(Label { id: input.varint()? as u32, text: input.counted_text()? }),
        NAMES => Record::Names(names::decode(input)?),
        COMMAND_LINE => Record::CommandLine(CommandLine {
            pid: Pid::new(input.varint()? as u32),
            time: input.varint()?,
            arguments: list(input, |input| Ok(OsString::from_vec(input.counted()?.to_vec())))?,
        }),
        SUMMARY => Record::Summary(decode_summary(input)?),
        UNSAMPLED => {
            let (pid, tid) = (Pid::new(input.varint()? as u32), Tid::new(input.varint()? as u32));
            let time = input.varint()?;
            Record::Unsampled(Unsampled {
                pid,
                tid,
                time,
                event: input.varint()? as usize,
                period: input.varint()?,
                in_kernel: input.varint()?,
                between: [input.varint()?, input.varint()?].map(|ago| time.saturating_sub(ago)),
                cpu: input.varint()?.checked_sub(1).map(|cpu| Cpu::new(cpu as u32)),
            })
        }
        _ => return Ok(Private::Skipped),
    }))
}

fn decode_summary(input: &mut Cursor) -> Result<Summary> {
    let mut summary = Summary {
        cpu_time_ns: input.varint()?.checked_sub(1),
        samples_shed: input.varint()?,
        stacks_shortened: input.varint()?,
        duration_ns: input.varint()?,
        warnings: list(input, |input| Ok(Warning::new(WarningKind::Other, input.counted_text()?)))?,
        // An earlier record may end before any of the later fields, with no padding.
        cycles: input.varint().unwrap_or(0).checked_sub(1),
        event_times: list(input, |input| {
            Ok(EventTime::new(input.varint()?, input.varint()?).with_count(input.varint()?))
        })
        .unwrap_or_default(),
    };
    for warning in &mut summary.warnings {
        warning.kind = WarningKind::from_code(input.varint().unwrap_or(0));
    }
    Ok(summary)
}

fn list<T>(input: &mut Cursor, item: impl Fn(&mut Cursor) -> Result<T>) -> Result<Vec<T>> {
    (0..input.varint()?).map(|_| item(input)).collect()
}

pub(super) fn record(kind: u8, out: &mut Output, body: impl FnOnce(&mut Output)) -> SizeCheck {
    out.record(EVENT_TYPE, 0, |out| {
        out.bytes.extend_from_slice(MAGIC);
        out.bytes.extend_from_slice(&[VERSION, kind, 0, 0]);
        body(out);
    })
}

/// Appends a record whose content no reader of records looks at.
pub(crate) fn filler(content: &[u8], out: &mut Output) -> SizeCheck {
    record(FILLER, out, |out| out.bytes.extend_from_slice(content))
}

pub(super) fn marker(marker: &Marker, out: &mut Output) -> SizeCheck {
    let mut room = TEXT_ROOM;
    let fits = |(key, value): &&(String, String)| {
        room.checked_sub(key.len() + value.len() + 6).map(|left| room = left).is_some()
    };
    let entries: Vec<_> = marker.entries.iter().filter(fits).collect();
    record(MARKER, out, |out| {
        out.varint(entries.len() as u64);
        for (key, value) in entries {
            out.counted(key.as_bytes());
            out.counted(value.as_bytes());
        }
    })
}

pub(super) fn note(note: SampleNote, out: &mut Output) -> SizeCheck {
    let quality = QUALITIES.iter().position(|&quality| quality == note.quality).unwrap_or(0);
    let state = STATES.iter().position(|&state| state == note.state).unwrap_or(0);
    record(NOTE, out, |out| {
        out.bytes.extend_from_slice(&[quality as u8, state as u8]);
        out.varint(note.label.map_or(0, |id| u64::from(id) + 1));
        out.varint(note.guessed_frames.map_or(0, |count| u64::from(count) + 1));
    })
}

pub(super) fn label(label: &Label, out: &mut Output) -> SizeCheck {
    record(LABEL, out, |out| {
        out.varint(label.id.into());
        out.counted(&label.text.as_bytes()[..label.text.floor_char_boundary(TEXT_ROOM)]);
    })
}

pub(super) fn command_line(command: &CommandLine, out: &mut Output) -> SizeCheck {
    record(COMMAND_LINE, out, |out| {
        out.varint(command.pid.get().into());
        out.varint(command.time);
        texts(command.arguments.iter().map(|argument| argument.as_bytes()), out);
    })
}

pub(super) fn summary(summary: &Summary, out: &mut Output) -> SizeCheck {
    record(SUMMARY, out, |out| {
        out.varint(summary.cpu_time_ns.map_or(0, |time| time.saturating_add(1)));
        out.varint(summary.samples_shed);
        out.varint(summary.stacks_shortened);
        out.varint(summary.duration_ns);
        let kept = texts(summary.warnings.iter().map(|warning| warning.as_bytes()), out);
        out.varint(summary.cycles.map_or(0, |cycles| cycles.saturating_add(1)));
        let times = &summary.event_times[..summary.event_times.len().min(MOST_EVENT_TIMES)];
        out.varint(times.len() as u64);
        for time in times {
            out.varint(time.enabled_ns);
            out.varint(time.running_ns);
            out.varint(time.count);
        }
        summary.warnings[..kept].iter().for_each(|warning| out.varint(warning.kind as u64));
    })
}

pub(super) fn unsampled(unsampled: &Unsampled, out: &mut Output) -> SizeCheck {
    let &Unsampled { pid, tid, time, event, period, in_kernel, between, cpu } = unsampled;
    record(UNSAMPLED, out, |out| {
        for number in [pid.get().into(), tid.get().into(), time, event as u64, period, in_kernel] {
            out.varint(number);
        }
        between.iter().for_each(|&bound| out.varint(time.saturating_sub(bound)));
        out.varint(cpu.map_or(0, |cpu| u64::from(cpu.get()) + 1));
    })
}

/// Appends as much of a list of texts as there is room for, and tells how many.
fn texts<'a>(texts: impl Iterator<Item = &'a [u8]>, out: &mut Output) -> usize {
    let mut room = TEXT_ROOM;
    let fit = |text: &'a [u8]| {
        room = room.checked_sub(3)?;
        let kept = &text[..text.len().min(room)];
        room -= kept.len();
        Some(kept)
    };
    let kept: Vec<_> = texts.map_while(fit).collect();
    out.varint(kept.len() as u64);
    kept.iter().for_each(|text| out.counted(text));
    kept.len()
}
