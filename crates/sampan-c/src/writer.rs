//! Writing a perf.data, from a recorder's batches or from the caller's own records.

use std::ffi::c_char;
use std::sync::Mutex;

use sampan::records::{
    Branch, BuildId, Comm, CpuMode, EventDescription, FileIdentity, Lost, Mmap, Record, Sample,
    StackQuality, Task, ThreadState, Truncation,
};
use sampan::{Cpu, Pid, Tid, Writer, WriterBuilder};

use crate::boundary::arguments::path;
use crate::boundary::{Failure, Outcome, items, lock, optional_text, read_tagged_array, texts};
use crate::frames::*;
use crate::records::*;
use crate::status::*;
use crate::target::id;

/// What a file will hold. Samples have an address, a thread, a time, a CPU and a period.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sampan_writer_options {
    pub size: usize,
    /// One event each, such as "cycles:u". The machine need not have them.
    /// Without any, the file has the events of the first batch.
    pub events: *const *const c_char,
    pub event_count: usize,
    /// Their samples also hold branches, chosen as for perf's -j, such as "any".
    pub branches: *const c_char,
    /// What reports call the recording.
    pub title: *const c_char,
    /// Their samples also hold call chains.
    pub call_chains: sampan_bool,
    /// Their samples also hold the address and the source of their data.
    pub data: sampan_bool,
    /// Their samples also hold weights.
    pub weights: sampan_bool,
    /// Compresses the records with zstd.
    pub compress: sampan_bool,
    /// Leaves out whatever BOLT, llvm-profgen or AutoFDO would reject.
    pub for_optimisers: sampan_bool,
    /// Must be 0.
    pub reserved: u32,
}

tagged!(sampan_writer_options);

/// Writes a perf.data that perf and sampan open. The file is valid at every moment.
pub struct sampan_writer {
    writer: Mutex<Option<Writer>>,
}

impl From<Writer> for sampan_writer {
    fn from(writer: Writer) -> Self {
        Self { writer: Mutex::new(Some(writer)) }
    }
}

impl sampan_writer {
    fn with(&self, work: impl FnOnce(&mut Writer) -> sampan::Result<()>) -> Outcome {
        Ok(work(lock(&self.writer)?.as_mut().ok_or_else(finished)?)?)
    }
}

fn finished() -> Failure {
    Failure::new(SAMPAN_ERROR_FINISHED, "the writer has been finished")
}

/// # Safety
///
/// The pointers in `options` are null or valid.
unsafe fn builder(options: &sampan_writer_options) -> Outcome<WriterBuilder> {
    reserved(options.reserved)?;
    // SAFETY: as the caller promises.
    let (events, branches, title) = unsafe {
        let events = texts(options.events, options.event_count, "events")?;
        let branches = optional_text(options.branches, "branches")?;
        (events, branches, optional_text(options.title, "title")?)
    };
    let mut builder = Writer::builder()
        .maybe(title, WriterBuilder::title)
        .compress(options.compress != 0)
        .for_optimisers(options.for_optimisers != 0);
    for name in events {
        let event = EventDescription::new(name)?
            .maybe(nonzero(options.call_chains), |event, _| event.with_call_chains())
            .maybe(nonzero(options.data), |event, _| event.with_data())
            .maybe(nonzero(options.weights), |event, _| event.with_weights());
        builder = builder.event(match branches {
            Some(filters) => event.with_branches(filters)?,
            None => event,
        });
    }
    Ok(builder)
}

/// # Safety
///
/// The pointers in `given` are null or valid.
unsafe fn read_record(given: &sampan_record, branches: &[sampan_branch]) -> Outcome<Record> {
    // SAFETY: as the caller promises.
    let (call_chain, raw, build_id, name) = unsafe {
        (
            items(given.call_chain, given.call_chain_length, "call_chain")?,
            items(given.raw, given.raw_length, "raw")?,
            items(given.build_id, given.build_id_length as usize, "build_id")?,
            path(given.name, "name"),
        )
    };
    let (pid, tid) = (Pid::new(given.pid.cast_unsigned()), Tid::new(given.tid.cast_unsigned()));
    let time = (given.time_ns != SAMPAN_NO_VALUE).then_some(given.time_ns);
    let (event, cpu) = (given.event as usize, u32::try_from(given.cpu).ok().map(Cpu::new));
    let parent = (given.parent_pid.cast_unsigned(), given.parent_tid.cast_unsigned());
    let task = || Task::new(pid, tid, parent.0.into(), parent.1.into());
    let mut record = match given.kind {
        SAMPAN_RECORD_SAMPLE => {
            let mut sample = Sample::new(pid, tid, 0, given.ip);
            (sample.event, sample.time, sample.cpu) = (event, time, cpu);
            sample.callchain = call_chain.into();
            let details = sample.details_mut();
            details.raw = raw.into();
            details.branches = branches.iter().map(read_branch).collect::<Outcome<_>>()?;
            complete_sample(sample, given)?.into()
        }
        SAMPAN_RECORD_MAPPING => {
            let (start, length, offset) = (given.start, given.length, given.offset);
            let mut mapping = match given.in_kernel {
                0 => Mmap::new(pid, start, length, offset, name?),
                _ => Mmap::kernel(start, length, offset, name?),
            };
            mapping.tid = tid;
            mapping.set_code(given.data_mapping == 0);
            if !build_id.is_empty() {
                mapping.identity = FileIdentity::BuildId(BuildId::new(build_id));
            }
            mapping.into()
        }
        SAMPAN_RECORD_NAME | SAMPAN_RECORD_EXEC => {
            let mut renamed = Comm::new(pid, tid, name?);
            renamed.exec = given.kind == SAMPAN_RECORD_EXEC;
            renamed.into()
        }
        SAMPAN_RECORD_FORK => Record::Fork(task()),
        SAMPAN_RECORD_EXIT => Record::Exit(task()),
        SAMPAN_RECORD_LOST => Record::Lost(Lost::new(given.lost)),
        kind => {
            let message =
                format!("a record of kind {kind} cannot be written; set `kind`, or skip it");
            return Err(Failure::invalid(message));
        }
    };
    if let Some(stamp) = record.stamp_mut() {
        (stamp.event, stamp.task, stamp.time, stamp.cpu) = (event, Some((pid, tid)), time, cpu);
    }
    Ok(record)
}

fn complete_sample(mut sample: Sample, given: &sampan_record) -> Outcome<Sample> {
    sample.period = nonzero(given.period).unwrap_or(1);
    sample.mode = if given.in_kernel != 0 { CpuMode::Kernel } else { CpuMode::User };
    sample.quality = match given.quality {
        SAMPAN_STACK_UNKNOWN => StackQuality::Unknown,
        SAMPAN_STACK_COMPLETE => StackQuality::Complete,
        SAMPAN_STACK_INFERRED => StackQuality::Inferred,
        SAMPAN_STACK_TRUNCATED => StackQuality::Truncated(Truncation::Unspecified),
        other => return Err(unknown("quality", other)),
    };
    sample.guessed_frames =
        nonzero(given.guessed_frames).map(|count| count.try_into().unwrap_or(u16::MAX));
    sample.state = match given.state {
        SAMPAN_STATE_RUNNING => ThreadState::Running,
        SAMPAN_STATE_WAITING => ThreadState::Waiting,
        SAMPAN_STATE_SLEEPING => ThreadState::Sleeping,
        other => return Err(unknown("state", other)),
    };
    let details = sample.details_mut();
    details.address = nonzero(given.data_address);
    details.data_source = nonzero(given.data_source);
    details.weight = nonzero(given.weight);
    Ok(sample)
}

fn read_branch(given: &sampan_branch) -> Outcome<Branch> {
    let mut branch = Branch::new(given.from, given.to);
    // The hardware's own count saturates too.
    branch.cycles = given.cycles.try_into().unwrap_or(u16::MAX);
    let too_large =
        || Failure::invalid(format!("a branch has the kind {}; use one below 16", given.kind));
    branch.kind = u8::try_from(given.kind).ok().filter(|&kind| kind < 16).ok_or_else(too_large)?;
    (branch.mispredicted, branch.predicted) = (given.mispredicted != 0, given.predicted != 0);
    (branch.in_transaction, branch.abort) = (given.in_transaction != 0, given.aborted != 0);
    Ok(branch)
}

/// Begins a file for a recorder's batches, with mode 0600. An existing one becomes PATH.old.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_writer_create(
    path: *const c_char,
    writer: *mut *mut sampan_writer,
) -> sampan_status {
    call!(path(path), new(writer) => writer.give(Writer::builder().create(path)?.into()))
}

/// The same, as the options say.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_writer_create_with(
    path: *const c_char,
    options: *const sampan_writer_options,
    writer: *mut *mut sampan_writer,
) -> sampan_status {
    call!(path(path), options(options), new(writer) => {
        // SAFETY: the caller promises that its pointers are null or valid.
        writer.give(unsafe { builder(&options) }?.create(path)?.into())
    })
}

/// Adds a recorder's batch, with its mappings and names, and flushes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_writer_add_batch(
    writer: *mut sampan_writer,
    batch: *const sampan_batch,
) -> sampan_status {
    call!(handle(writer), handle(batch) => writer.with(|it| it.write_batch(&batch.batch)))
}

/// Adds the threads, names, mappings and build ids of a running process. A `pid` of 0 is this one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_writer_add_process(
    writer: *mut sampan_writer,
    pid: i32,
) -> sampan_status {
    call!(handle(writer) => {
        let pid = nonzero(id(pid)?).unwrap_or_else(std::process::id);
        writer.with(|it| it.add_process(pid))
    })
}

/// Adds a record that has no branches, in any order of time. A sample's `period` of 0 stands for 1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_writer_add(
    writer: *mut sampan_writer,
    record: *const sampan_record,
) -> sampan_status {
    call!(handle(writer), options(record) => {
        if record.branch_count != 0 {
            return Err(Failure::invalid("the record has branches; use sampan_writer_add_with_branches"));
        }
        // SAFETY: the caller promises that its pointers are null or valid.
        let record = unsafe { read_record(&record, &[]) }?;
        writer.with(|it| it.write(&[record]))
    })
}

/// Adds a sample with an array of its `branch_count` branches.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_writer_add_with_branches(
    writer: *mut sampan_writer,
    record: *const sampan_record,
    branches: *const sampan_branch,
) -> sampan_status {
    call!(handle(writer), options(record), raw(branches) => {
        // SAFETY: the caller promises that many branches, and pointers that are null or valid.
        let record = unsafe {
            read_record(&record, &read_tagged_array(branches, record.branch_count, "branches")?)
        }?;
        writer.with(|it| it.write(&[record]))
    })
}

/// Makes every record so far a part of the file. After a failure it may be tried again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_writer_flush(writer: *mut sampan_writer) -> sampan_status {
    call!(handle(writer) => writer.with(Writer::flush))
}

/// Completes the file.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_writer_finish(writer: *mut sampan_writer) -> sampan_status {
    call!(handle(writer) => Ok(lock(&writer.writer)?.take().ok_or_else(finished)?.finish()?))
}

/// Frees the writer. It completes a file that was not finished, but hides any failure of that.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_writer_free(writer: *mut sampan_writer) -> sampan_status {
    free!(writer)
}
