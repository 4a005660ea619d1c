//! Reads a record where it lies in its ring. Nothing here allocates or panics, so a signal handler may use it.
//!
//! `sampan_data::Decoder` copies a record, and replaces its `PERF_SAMPLE_IDENTIFIER` by the index of an event that it
//! was told of. A view keeps the id, for callers that open and close descriptors while records flow.

use sampan_data::record_kind::{COMM, EXIT, FORK, LOST, READ, SAMPLE, SWITCH};
use sampan_data::record_misc::{COMM_EXEC, SWITCH_OUT};
use sampan_data::{Attr, Cpu, Pid, ReadFormat, SampleType as S, Tid};

use crate::CounterReading;

/// `PERF_RECORD_MISC_CPUMODE_MASK` and `PERF_RECORD_MISC_USER`.
const CPUMODE_MASK: u16 = 7;
const CPUMODE_USER: u16 = 2;

/// A whole record, from its `perf_event_header` on.
#[derive(Clone, Copy, Debug)]
pub struct RecordView<'a>(pub &'a [u8]);

/// The fields of a `PERF_RECORD_SAMPLE`, up to its call chain. One that `attr.sample_type` lacks is zero or empty.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "the fields are the kernel's")]
pub struct SampleView<'a> {
    pub id: u64,
    pub ip: u64,
    pub pid: Pid,
    pub tid: Tid,
    pub time: u64,
    pub address: u64,
    pub cpu: Cpu,
    pub period: u64,
    pub read: Option<ReadView<'a>>,
    pub callchain: Words<'a>,
}

/// A record about one thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the fields are the kernel's")]
pub struct SidebandRecord {
    /// The id of the descriptor that wrote it, or from which the writer was inherited.
    pub id: u64,
    pub pid: Pid,
    pub tid: Tid,
    pub time: u64,
    pub kind: SidebandKind,
}

/// The `PERF_RECORD_*` of the same name. `Read` is what an inherited counter had counted when its thread exited.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the variants are the kernel's")]
pub enum SidebandKind {
    Fork { parent: Tid },
    Comm { name: [u8; 16], exec: bool },
    Exit,
    Read(CounterReading),
    Sample { period: u64 },
    SwitchIn,
    SwitchOut,
}

impl<'a> RecordView<'a> {
    /// The header's `type`: one of `PERF_RECORD_*`.
    pub fn kind(self) -> u32 {
        self.0.first_chunk().map_or(0, |&bytes| u32::from_ne_bytes(bytes))
    }

    /// Whether the header's CPU mode is any but user space.
    pub fn in_kernel(self) -> bool {
        self.misc() & CPUMODE_MASK != CPUMODE_USER
    }

    /// The number of records that a `PERF_RECORD_LOST` reports.
    pub fn lost(self) -> Option<u64> {
        self.body().nth(1).filter(|_| self.kind() == LOST)
    }

    /// The record, if it is a `PERF_RECORD_SAMPLE`. `attr` gives its `sample_type` and `read_format`.
    pub fn sample(self, attr: &Attr) -> Option<SampleView<'a>> {
        let mut words = (self.kind() == SAMPLE).then(|| self.body())?;
        let has = |field| attr.sample_type.contains(field);
        let mut field = |field| words.next_if(has(field));
        let (id, ip, [pid, tid]) = (field(S::IDENTIFIER)?, field(S::IP)?, halves(field(S::TID)?));
        let (time, address) = (field(S::TIME)?, field(S::ADDR)?);
        field(S::ID).and(field(S::STREAM_ID))?;
        let (cpu, period) = (halves(field(S::CPU)?)[0].into(), field(S::PERIOD)?);
        let read = has(S::READ).then(|| ReadView::parse(&mut words, attr.read_format)).flatten();
        let depth = words.next_if(has(S::CALLCHAIN))?;
        let (pid, tid, callchain) = (pid.into(), tid.into(), words.split_off(depth));
        Some(SampleView { id, ip, pid, tid, time, address, cpu, period, read, callchain })
    }

    /// The record, if it is of a [`SidebandKind`]. Its event must have `attr.sample_id_all`, with exactly
    /// `PERF_SAMPLE_TID`, `PERF_SAMPLE_TIME` and `PERF_SAMPLE_IDENTIFIER` in the `sample_id` that ends each record.
    pub fn sideband(self, attr: &Attr) -> Option<SidebandRecord> {
        if let Some(SampleView { id, pid, tid, time, period, .. }) = self.sample(attr) {
            let kind = SidebandKind::Sample { period };
            return Some(SidebandRecord { id, pid, tid, time, kind });
        }
        let (body, sample_id) = self.body().0.split_last_chunk()?;
        let (mut body, [task, time, id]) = (Words(body), sample_id.map(u64::from_ne_bytes));
        let ([pid, tid], kind) = match self.kind() {
            FORK | EXIT => {
                let ([pid, _], [tid, parent]) = (halves(body.next()?), halves(body.next()?));
                let fork = SidebandKind::Fork { parent: parent.into() };
                ([pid, tid], if self.kind() == FORK { fork } else { SidebandKind::Exit })
            }
            COMM => {
                let (task, mut name) = (halves(body.next()?), [0; 16]);
                let text = body.0.as_flattened().iter().take_while(|&&byte| byte != 0);
                name.iter_mut().zip(text).for_each(|(to, from)| *to = *from);
                (task, SidebandKind::Comm { name, exec: self.misc() & COMM_EXEC != 0 })
            }
            READ => {
                let task = halves(body.next()?);
                (task, SidebandKind::Read(ReadView::parse(&mut body, attr.read_format)?.get(0)?))
            }
            SWITCH if self.misc() & SWITCH_OUT != 0 => (halves(task), SidebandKind::SwitchOut),
            SWITCH => (halves(task), SidebandKind::SwitchIn),
            _ => return None,
        };
        Some(SidebandRecord { id, pid: pid.into(), tid: tid.into(), time, kind })
    }

    fn misc(self) -> u16 {
        self.0.get(4..).and_then(<[u8]>::first_chunk).map_or(0, |&bytes| u16::from_ne_bytes(bytes))
    }

    fn body(self) -> Words<'a> {
        Words(self.0.get(8..).unwrap_or_default().as_chunks().0)
    }
}

/// The kernel's `struct read_format`, from a record or from `read()`.
#[derive(Clone, Copy, Debug)]
pub struct ReadView<'a> {
    format: ReadFormat,
    /// Under `PERF_FORMAT_GROUP`, only its times hold.
    first: CounterReading,
    /// For each member: its value, then its id and its losses if `format` has them.
    members: Words<'a>,
}

impl<'a> ReadView<'a> {
    /// Views what [`Descriptor::read`](crate::Descriptor::read) has filled.
    pub fn of(words: &'a [u64], format: ReadFormat) -> Option<Self> {
        // SAFETY: eight bytes have the size of a u64 and a lesser alignment, and any bits are valid for them.
        let words = unsafe { std::slice::from_raw_parts(words.as_ptr().cast(), words.len()) };
        Self::parse(&mut Words(words), format)
    }

    /// The reading of the member at this index in the group. A lone event is member 0.
    pub fn get(mut self, member: usize) -> Option<CounterReading> {
        if !self.format.contains(ReadFormat::GROUP) {
            return (member == 0).then_some(self.first);
        }
        Some(CounterReading { raw: self.members.nth(member * stride(self.format))?, ..self.first })
    }

    /// The number of a member's samples that found their ring full, under `PERF_FORMAT_LOST` in a group.
    pub fn lost(mut self, member: usize) -> Option<u64> {
        let last_word = self.members.nth((member + 1) * stride(self.format) - 1);
        last_word.filter(|_| self.format.contains(ReadFormat::GROUP | ReadFormat::LOST))
    }

    fn parse(words: &mut Words<'a>, format: ReadFormat) -> Option<Self> {
        // The first word is the size of a group, or else the one value.
        let raw = words.next()?;
        let enabled = words.next_if(format.contains(ReadFormat::TOTAL_TIME_ENABLED))?;
        let running = words.next_if(format.contains(ReadFormat::TOTAL_TIME_RUNNING))?;
        let (is_group, stride) = (format.contains(ReadFormat::GROUP), stride(format) as u64);
        let members =
            words.split_off(if is_group { raw.saturating_mul(stride) } else { stride - 1 });
        Some(Self { format, first: CounterReading { raw, enabled, running }, members })
    }
}

/// An iterator over the 64-bit words of a record, which need not be aligned.
#[derive(Clone, Copy, Debug)]
pub struct Words<'a>(&'a [[u8; 8]]);

impl Words<'_> {
    /// The next word or, for a field that the record does not have, 0.
    fn next_if(&mut self, is_present: bool) -> Option<u64> {
        if is_present { self.next() } else { Some(0) }
    }

    /// Takes the next `count` words, or as many as there are.
    fn split_off(&mut self, count: u64) -> Self {
        let (taken, rest) = self.0.split_at(count.min(self.0.len() as u64) as usize);
        self.0 = rest;
        Self(taken)
    }
}

impl Iterator for Words<'_> {
    type Item = u64;

    fn next(&mut self) -> Option<u64> {
        self.0.split_off_first().map(|&bytes| u64::from_ne_bytes(bytes))
    }
}

/// The number of words that each member of a group takes.
fn stride(format: ReadFormat) -> usize {
    1 + (format & (ReadFormat::ID | ReadFormat::LOST)).bits().count_ones() as usize
}

/// The two 32-bit fields in a word, in the order of memory.
fn halves(word: u64) -> [u32; 2] {
    let [a, b, c, d, e, f, g, h] = word.to_ne_bytes();
    [[a, b, c, d], [e, f, g, h]].map(u32::from_ne_bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIMES: ReadFormat = ReadFormat::TOTAL_TIME_ENABLED.union(ReadFormat::TOTAL_TIME_RUNNING);
    const GROUP: ReadFormat = TIMES.union(ReadFormat::GROUP);

    fn record(kind: u32, misc: u16, words: &[u64]) -> Vec<u8> {
        let size = 8 + size_of_val(words) as u16;
        let header = [&kind.to_ne_bytes()[..], &misc.to_ne_bytes(), &size.to_ne_bytes()].concat();
        header.into_iter().chain(words.iter().flat_map(|word| word.to_ne_bytes())).collect()
    }

    fn pair(first: u32, second: u32) -> u64 {
        u64::from_ne_bytes([first, second].map(u32::to_ne_bytes).concat().try_into().unwrap())
    }

    #[test]
    fn a_sample_has_its_group_and_its_call_chain_and_a_cut_one_has_no_more() {
        let fields = S::IDENTIFIER | S::IP | S::TID | S::TIME | S::ADDR | S::CPU;
        let (sample_type, read_format) =
            (fields | S::READ | S::CALLCHAIN, GROUP | ReadFormat::LOST);
        let attr = Attr { sample_type, read_format, ..Attr::default() };
        let words =
            [7, 0x40, pair(1, 2), 99, 0x80, pair(3, 0), 2, 20, 10, 5, 0, 6, 4, 2, 11, 12, 13];
        let bytes = record(SAMPLE, CPUMODE_USER, &words);
        let it = RecordView(&bytes).sample(&attr).unwrap();
        assert_eq!([it.id, it.ip, it.time, it.address, it.period], [7, 0x40, 99, 0x80, 0]);
        assert_eq!([it.pid.get(), it.tid.get(), it.cpu.get()], [1, 2, 3]);
        let (read, second) =
            (it.read.unwrap(), CounterReading { raw: 6, enabled: 20, running: 10 });
        assert_eq!((read.get(1), read.lost(1), read.get(2)), (Some(second), Some(4), None));
        assert_eq!(Vec::from_iter(it.callchain), [11, 12]);
        assert!(!RecordView(&bytes).in_kernel() && RecordView(&bytes).lost().is_none());
        for length in 0..8 * 15 {
            assert!(RecordView(&bytes[..length]).sample(&attr).is_none(), "{length}");
        }
    }

    #[test]
    fn a_sideband_record_is_about_the_thread_in_its_body_and_not_its_writer() {
        let parse = |kind, misc, body: &[u64], read_format| {
            let bytes = record(kind, misc, &[body, &[pair(8, 9), 99, 7]].concat());
            let it = RecordView(&bytes).sideband(&Attr { read_format, ..Attr::default() })?;
            assert_eq!((it.time, it.id), (99, 7));
            Some((it.pid.get(), it.tid.get(), it.kind))
        };
        let (task, fork) = ([pair(1, 3), pair(2, 4), 0], SidebandKind::Fork { parent: 4.into() });
        assert_eq!(parse(FORK, 0, &task, TIMES), Some((1, 2, fork)));
        assert_eq!(parse(EXIT, 0, &task, TIMES), Some((1, 2, SidebandKind::Exit)));
        let comm = SidebandKind::Comm { name: *b"ls\0\0\0\0\0\0\0\0\0\0\0\0\0\0", exec: true };
        let body = [pair(1, 2), u64::from_ne_bytes(*b"ls\0junk!")];
        assert_eq!(parse(COMM, COMM_EXEC, &body, TIMES), Some((1, 2, comm)));
        let read = SidebandKind::Read(CounterReading { raw: 5, enabled: 20, running: 10 });
        assert_eq!(parse(READ, 0, &[pair(1, 2), 5, 20, 10], TIMES), Some((1, 2, read)));
        assert_eq!(parse(READ, 0, &[pair(1, 2), 2, 20, 10, 5, 6], GROUP), Some((1, 2, read)));
        assert_eq!(parse(SWITCH, SWITCH_OUT, &[], TIMES), Some((8, 9, SidebandKind::SwitchOut)));
        assert_eq!(parse(LOST, 0, &[7, 30], TIMES), None);
        assert_eq!(RecordView(&record(LOST, 0, &[7, 30])).lost(), Some(30));
    }
}
