//! The records of a recording, and a recorder's batches of them.

use std::ffi::c_char;

use sampan::records::{Branch, CpuMode, FileIdentity, Record, Sample};
use sampan::{Batch, Cpu};

use crate::boundary::{Failure, Outcome, Strings, Tagged};
use crate::frames::*;
use crate::status::*;
use crate::target::signed;

/// What a record says: one of `SAMPAN_RECORD_*`. Skip the values that you do not know.
pub type sampan_record_kind = u32;

/// Something that has no constant here.
pub const SAMPAN_RECORD_OTHER: sampan_record_kind = 0;
/// Where a thread was when an event overflowed.
pub const SAMPAN_RECORD_SAMPLE: sampan_record_kind = 1;
/// A process, or the kernel, mapped a file.
pub const SAMPAN_RECORD_MAPPING: sampan_record_kind = 2;
/// A thread has a new name.
pub const SAMPAN_RECORD_NAME: sampan_record_kind = 3;
/// A thread runs another program, which gives it a new name and empties its address space.
pub const SAMPAN_RECORD_EXEC: sampan_record_kind = 4;
/// A thread started.
pub const SAMPAN_RECORD_FORK: sampan_record_kind = 5;
/// A thread exited.
pub const SAMPAN_RECORD_EXIT: sampan_record_kind = 6;
/// Records or samples were dropped.
pub const SAMPAN_RECORD_LOST: sampan_record_kind = 7;

/// One record, as it is read or to be written. The fields of other kinds are 0, NULL or "".
/// Its arrays live as long as its batch, or until its reader's next record.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sampan_record {
    pub size: usize,
    pub kind: sampan_record_kind,
    /// The place of its event among those of the recording.
    pub event: u32,
    /// These three are -1 if they are not known.
    pub pid: i32,
    pub tid: i32,
    pub cpu: i32,
    /// A sample or a mapping is the kernel's.
    pub in_kernel: sampan_bool,
    /// Or `SAMPAN_NO_VALUE`. What existed before the recording began has 0.
    pub time_ns: u64,

    /// A sample's instruction pointer.
    pub ip: u64,
    /// How many events it stands for.
    pub period: u64,
    /// Its addresses, innermost first, among the PERF_CONTEXT_ markers of linux/perf_event.h.
    pub call_chain: *const u64,
    pub call_chain_length: usize,
    pub branch_count: usize,
    /// The address of its data, where that came from as `perf_mem_data_src`, and its cost.
    pub data_address: u64,
    pub data_source: u64,
    pub weight: u64,
    /// A tracepoint's own data.
    pub raw: *const u8,
    pub raw_length: usize,
    pub quality: sampan_quality,
    pub state: sampan_state,

    /// A mapping's path, or a thread's new name. From a reader, also the name of a sample's thread.
    pub name: *const c_char,
    /// A mapping's place in memory and in its file.
    pub start: u64,
    pub length: u64,
    pub offset: u64,
    /// The build id of its file, if the record has one.
    pub build_id: *const u8,
    pub build_id_length: u32,
    /// It holds data, and no code.
    pub data_mapping: sampan_bool,

    /// The parent of a thread that started or exited.
    pub parent_pid: i32,
    pub parent_tid: i32,

    /// How many were dropped.
    pub lost: u64,

    /// How many addresses at the outer end of a sample's call chain are guesses.
    pub guessed_frames: usize,
}

/// One branch that the CPU took before a sample. Index 0 is the newest.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sampan_branch {
    pub size: usize,
    pub from: u64,
    pub to: u64,
    /// Since the branch before, or 0.
    pub cycles: u32,
    /// A PERF_BR_ number of linux/perf_event.h.
    pub kind: u32,
    /// Neither of these two is set where the hardware does not say.
    pub mispredicted: sampan_bool,
    pub predicted: sampan_bool,
    pub in_transaction: sampan_bool,
    pub aborted: sampan_bool,
}

tagged!(sampan_record, sampan_branch);

/// The result points into `record`.
pub(crate) fn describe(record: &Record, strings: &Strings) -> sampan_record {
    let stamp = record.stamp().copied().unwrap_or_default();
    let (pid, tid) = stamp.task.map_or((-1, -1), |(pid, tid)| (signed(pid), signed(tid)));
    let common = sampan_record {
        kind: SAMPAN_RECORD_OTHER,
        event: stamp.event as u32,
        pid,
        tid,
        cpu: signed(stamp.cpu.unwrap_or(Cpu::NONE)),
        time_ns: record.time().unwrap_or(SAMPAN_NO_VALUE),
        name: strings.of(""),
        ..Tagged::zeroed()
    };
    match record {
        Record::Sample(sample) => describe_sample(sample, common),
        Record::Mmap(mapping) => {
            let build_id = match &mapping.identity {
                FileIdentity::BuildId(id) => id.as_bytes(),
                _ => &[],
            };
            sampan_record {
                kind: SAMPAN_RECORD_MAPPING,
                pid: signed(mapping.pid),
                tid: signed(mapping.tid),
                in_kernel: mapping.is_kernel().into(),
                name: strings.of(&mapping.path),
                start: mapping.start,
                length: mapping.len,
                offset: mapping.offset,
                build_id: first(build_id),
                build_id_length: build_id.len() as u32,
                data_mapping: (!mapping.is_code()).into(),
                ..common
            }
        }
        Record::Comm(name) => sampan_record {
            kind: if name.exec { SAMPAN_RECORD_EXEC } else { SAMPAN_RECORD_NAME },
            pid: signed(name.pid),
            tid: signed(name.tid),
            name: strings.of(&name.name),
            ..common
        },
        Record::Fork(task) | Record::Exit(task) => sampan_record {
            kind: if let Record::Fork(_) = record {
                SAMPAN_RECORD_FORK
            } else {
                SAMPAN_RECORD_EXIT
            },
            pid: signed(task.pid),
            tid: signed(task.tid),
            parent_pid: signed(task.parent_pid),
            parent_tid: signed(task.parent_tid),
            ..common
        },
        Record::Lost(lost) | Record::LostSamples(lost) => {
            sampan_record { kind: SAMPAN_RECORD_LOST, lost: lost.count, ..common }
        }
        _ => common,
    }
}

fn describe_sample(sample: &Sample, common: sampan_record) -> sampan_record {
    let details = sample.details();
    sampan_record {
        kind: SAMPAN_RECORD_SAMPLE,
        event: sample.event as u32,
        pid: signed(sample.pid),
        tid: signed(sample.tid),
        cpu: sample.cpu.map_or(-1, signed),
        in_kernel: (sample.mode == CpuMode::Kernel).into(),
        ip: sample.ip,
        period: sample.period,
        call_chain: first(&sample.callchain),
        call_chain_length: sample.callchain.len(),
        branch_count: details.branches.len(),
        data_address: details.address.unwrap_or(0),
        data_source: details.data_source.unwrap_or(0),
        weight: details.weight.unwrap_or(0),
        raw: first(&details.raw),
        raw_length: details.raw.len(),
        quality: quality(sample.quality),
        guessed_frames: sample.guessed_addresses(),
        state: state(sample.state),
        ..common
    }
}

fn first<T>(items: &[T]) -> *const T {
    if items.is_empty() { std::ptr::null() } else { items.as_ptr() }
}

pub(crate) fn describe_branch(record: &Record, index: usize) -> Outcome<sampan_branch> {
    let Record::Sample(sample) = record else { return Err(Failure::END) };
    let branch: &Branch = sample.branches().get(index).ok_or(Failure::END)?;
    Ok(result!(sampan_branch {
        from: branch.from,
        to: branch.to,
        cycles: branch.cycles.into(),
        kind: branch.kind.into(),
        mispredicted: branch.mispredicted.into(),
        predicted: branch.predicted.into(),
        in_transaction: branch.in_transaction.into(),
        aborted: branch.abort.into(),
    }))
}

/// Some records of a live recording, in order of time and with their stacks unwound.
pub struct sampan_batch {
    pub(crate) batch: Batch,
    strings: Strings,
}

impl From<Batch> for sampan_batch {
    fn from(batch: Batch) -> Self {
        Self { batch, strings: Strings::default() }
    }
}

/// A record of the batch.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_batch_get(
    batch: *const sampan_batch,
    index: usize,
    record: *mut sampan_record,
) -> sampan_status {
    call!(handle(batch), result(record) => {
        record.fill(describe(batch.batch.get(index).ok_or(Failure::END)?, &batch.strings))
    })
}

/// A branch of the sample at `record_index`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_batch_get_branch(
    batch: *const sampan_batch,
    record_index: usize,
    index: usize,
    branch: *mut sampan_branch,
) -> sampan_status {
    call!(handle(batch), result(branch) => {
        branch.fill(describe_branch(batch.batch.get(record_index).ok_or(Failure::END)?, index)?)
    })
}

/// The name of one of the recorder's events.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_batch_get_event(
    batch: *const sampan_batch,
    index: usize,
    name: *mut *const c_char,
) -> sampan_status {
    call!(handle(batch), place(name) => {
        name.set(batch.strings.of(batch.batch.events().get(index).ok_or(Failure::END)?.name()))
    })
}

/// Frees the batch.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_batch_free(batch: *mut sampan_batch) -> sampan_status {
    free!(batch)
}
