//! Recording into memory, into a file, and as batches.

use std::ffi::c_char;
use std::sync::Mutex;
use std::time::Duration;

use sampan::{Batches, CallGraph, Profile, Recorder, RecorderBuilder};

use crate::boundary::{
    Failure, Outcome, Running, Strings, lock, optional_path, optional_text, patience,
};
use crate::profile::sampan_profile;
use crate::records::sampan_batch;
use crate::status::*;
use crate::target::{process, read_target, sampan_target};

/// How each sample gets its stack: one of `SAMPAN_CALL_GRAPH_*`.
pub type sampan_call_graph = u32;

/// Whole stacks, by the best means there is.
pub const SAMPAN_CALL_GRAPH_AUTO: sampan_call_graph = 0;
/// By the binaries' unwind tables.
pub const SAMPAN_CALL_GRAPH_DWARF: sampan_call_graph = 1;
/// By frame pointers: cheaper, but right only if all code keeps them.
pub const SAMPAN_CALL_GRAPH_FRAME_POINTERS: sampan_call_graph = 2;
/// By an Intel CPU's last branch records.
pub const SAMPAN_CALL_GRAPH_LBR: sampan_call_graph = 3;
/// Only the sampled instruction.
pub const SAMPAN_CALL_GRAPH_NONE: sampan_call_graph = 4;

/// What to record, and how.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sampan_recorder_options {
    pub size: usize,
    /// The default is this process.
    pub target: *const sampan_target,
    /// In perf's syntax. The default is `cycles`, or `cpu-clock` without hardware counters.
    pub events: *const c_char,
    /// Keeps only the hits of tracepoints where this holds, such as "fd == 1".
    pub filter: *const c_char,
    /// Samples in a second of CPU time. The default is 999, but every hit of a tracepoint or breakpoint.
    pub frequency: u64,
    /// Or the events between samples.
    pub period: u64,
    /// Adds the last branches to each sample, chosen as for perf's -j, such as "any". Needs LBR or BRBE.
    pub branches: *const c_char,
    /// Also writes this perf.data file. An existing one becomes PATH.old.
    pub output: *const c_char,
    /// What reports call the recording.
    pub title: *const c_char,
    /// Makes `output` a series of dated files, each of this long.
    pub switch_output_ns: u64,
    /// The same, each of about this many bytes.
    pub switch_output_bytes: u64,
    /// Keeps only this many of them.
    pub max_files: usize,
    /// Keeps only this much of the recent past, and writes `output` at the end and at each save.
    pub keep_last_ns: u64,
    /// The bytes in each CPU's ring.
    pub ring_size: usize,
    /// The bytes of stack that are copied with each sample.
    pub stack_copy_size: u32,
    pub call_graph: sampan_call_graph,
    /// Takes no sample until `sampan_recorder_resume`.
    pub paused: sampan_bool,
    /// Keeps each sample, for `sampan_profile_get_sample` and for timelines.
    pub keep_samples: sampan_bool,
    /// Queues the records for `sampan_recorder_next_batch`.
    pub batches: sampan_bool,
    /// Compresses `output` with zstd.
    pub compress: sampan_bool,
    /// Adds the time that threads wait or sleep.
    pub off_cpu: sampan_bool,
    /// Keeps the samples of idle CPUs.
    pub idle: sampan_bool,
    /// Adds the address and the source of each sample's data. Needs PEBS or IBS.
    pub data: sampan_bool,
    /// Adds each sample's weight, usually a latency.
    pub weights: sampan_bool,
    /// Records what BOLT, llvm-profgen and AutoFDO need, and nothing that they reject.
    pub for_optimisers: sampan_bool,
    /// Makes `output` a series of dated files, of which one ends at each `sampan_recorder_save`.
    pub switch_output: sampan_bool,
    /// Guesses the callers beyond a sample's copy of the stack. A frame "[inferred]" shows where.
    pub infer_stacks: sampan_bool,
    /// Must be 0.
    pub reserved: u32,
    /// Whether stacks have the functions of Python, Java and other runtimes. The default is yes.
    pub runtimes: sampan_choice,
    /// Must be 0.
    pub reserved2: u32,
}

/// The totals of a recording so far. They lag by up to a fifth of a second.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sampan_recorder_totals {
    pub size: usize,
    /// Without pauses.
    pub elapsed_ns: u64,
    pub samples: u64,
    /// Samples whose stack stops short of its root.
    pub truncated: u64,
    /// Samples that the kernel or the recorder had to drop.
    pub lost: u64,
    pub bytes_written: u64,
    /// Writing the file has failed. The recording goes on in memory.
    pub output_failed: sampan_bool,
    /// It is 0.
    pub reserved: u32,
}

tagged!(sampan_recorder_options, sampan_recorder_totals);

/// Samples a target, with whole, named stacks.
pub struct sampan_recorder {
    recorder: Running<Recorder>,
    batches: Option<Mutex<Batches>>,
    /// Locked throughout a stop, so that whoever asks for the profile meanwhile waits for it.
    last_profile: Mutex<Option<Profile>>,
    strings: Strings,
}

impl sampan_recorder {
    fn start(builder: RecorderBuilder, with_batches: bool) -> Outcome<Self> {
        let (recorder, batches) = if with_batches {
            builder.start_with_batches().map(|(it, batches)| (it, Some(Mutex::new(batches))))?
        } else {
            (builder.start()?, None)
        };
        let recorder = Running::new("recorder", recorder);
        Ok(Self { recorder, batches, last_profile: Mutex::default(), strings: Strings::default() })
    }
}

fn call_graph(value: sampan_call_graph) -> Outcome<Option<CallGraph>> {
    Ok(Some(match value {
        SAMPAN_CALL_GRAPH_AUTO => return Ok(None),
        SAMPAN_CALL_GRAPH_DWARF => CallGraph::Dwarf,
        SAMPAN_CALL_GRAPH_FRAME_POINTERS => CallGraph::FramePointers,
        SAMPAN_CALL_GRAPH_LBR => CallGraph::Lbr,
        SAMPAN_CALL_GRAPH_NONE => CallGraph::None,
        _ => return Err(unknown("call_graph", value)),
    }))
}

/// # Safety
///
/// The pointers in `options` are null or valid.
unsafe fn builder(options: &sampan_recorder_options) -> Outcome<RecorderBuilder> {
    type Builder = RecorderBuilder;
    // SAFETY: as the caller promises.
    let builder = unsafe {
        Recorder::builder()
            .maybe(read_target(options.target)?, Builder::target)
            .maybe(optional_text(options.events, "events")?, Builder::events)
            .maybe(optional_text(options.filter, "filter")?, Builder::filter)
            .maybe(optional_text(options.branches, "branches")?, Builder::branches)
            .maybe(optional_text(options.title, "title")?, Builder::title)
            .maybe(optional_path(options.output), Builder::output)
    };
    reserved(options.reserved | options.reserved2)?;
    if options.frequency != 0 && options.period != 0 {
        return Err(Failure::invalid("both `frequency` and `period` are set; choose one"));
    }
    let time = |nanoseconds| nonzero(nanoseconds).map(Duration::from_nanos);
    Ok(builder
        .maybe(nonzero(options.frequency), Builder::frequency)
        .maybe(nonzero(options.period), Builder::period)
        .maybe(nonzero(options.switch_output), |builder, _| builder.switch_output())
        .maybe(time(options.switch_output_ns), Builder::switch_output_after)
        .maybe(nonzero(options.switch_output_bytes), Builder::switch_output_at_size)
        .maybe(nonzero(options.max_files), Builder::max_files)
        .maybe(time(options.keep_last_ns), Builder::keep_last)
        .maybe(nonzero(options.ring_size), Builder::ring_size)
        .maybe(nonzero(options.stack_copy_size), Builder::stack_copy_size)
        .maybe(call_graph(options.call_graph)?, Builder::call_graph)
        .maybe(choice(options.runtimes, "runtimes")?, Builder::runtimes)
        .paused(options.paused != 0)
        .keep_samples(options.keep_samples != 0)
        .compress(options.compress != 0)
        .off_cpu(options.off_cpu != 0)
        .infer_stacks(options.infer_stacks != 0)
        .idle(options.idle != 0)
        .data(options.data != 0)
        .weights(options.weights != 0)
        .for_optimisers(options.for_optimisers != 0))
}

/// Starts to record a process into memory. A `pid` of 0 is this one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_recorder_start(
    pid: i32,
    recorder: *mut *mut sampan_recorder,
) -> sampan_status {
    call!(new(recorder) => {
        recorder.give(sampan_recorder::start(Recorder::builder().target(process(pid)?), false)?)
    })
}

/// Starts to record as the options say.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_recorder_start_with(
    options: *const sampan_recorder_options,
    recorder: *mut *mut sampan_recorder,
) -> sampan_status {
    call!(options(options), new(recorder) => {
        // SAFETY: the caller promises that its pointers are null or valid.
        let builder = unsafe { builder(&options) }?;
        recorder.give(sampan_recorder::start(builder, options.batches != 0)?)
    })
}

/// Takes no more samples. Mappings and threads are still followed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_recorder_pause(recorder: *mut sampan_recorder) -> sampan_status {
    call!(handle(recorder) => recorder.recorder.with(Recorder::pause))
}

/// Takes samples again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_recorder_resume(recorder: *mut sampan_recorder) -> sampan_status {
    call!(handle(recorder) => recorder.recorder.with(Recorder::resume))
}

/// Forgets the samples so far. An output file keeps them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_recorder_reset(recorder: *mut sampan_recorder) -> sampan_status {
    call!(handle(recorder) => recorder.recorder.with(Recorder::reset))
}

/// The totals so far.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_recorder_progress(
    recorder: *const sampan_recorder,
    totals: *mut sampan_recorder_totals,
) -> sampan_status {
    call!(handle(recorder), result(totals) => {
        let progress = recorder.recorder.with(|it| Ok(it.progress()))?;
        totals.fill(result!(sampan_recorder_totals {
            elapsed_ns: nanoseconds(progress.elapsed),
            samples: progress.samples,
            truncated: progress.truncated,
            lost: progress.lost,
            bytes_written: progress.bytes_written,
            output_failed: progress.output_failed.into(),
            reserved: 0,
        }))
    })
}

/// The profile so far, while recording goes on. After the stop it is the final one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_recorder_profile(
    recorder: *mut sampan_recorder,
    profile: *mut *mut sampan_profile,
) -> sampan_status {
    call!(handle(recorder), new(profile) => profile.give(match &*lock(&recorder.last_profile)? {
        Some(last) => last.clone().into(),
        None => recorder.recorder.with(Recorder::profile)?.into(),
    }))
}

/// The profile so far, which then starts afresh: each sample is in exactly one of those given.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_recorder_take_profile(
    recorder: *mut sampan_recorder,
    profile: *mut *mut sampan_profile,
) -> sampan_status {
    call!(handle(recorder), new(profile) => {
        profile.give(recorder.recorder.with(Recorder::take_profile)?.into())
    })
}

/// Finishes the next file of a series, or writes the recent past, and gives the file's path.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_recorder_save(
    recorder: *mut sampan_recorder,
    path: *mut *const c_char,
) -> sampan_status {
    call!(handle(recorder), place(path) => {
        path.set(recorder.strings.of(recorder.recorder.with(Recorder::save)?))
    })
}

/// Waits for the next records. Needs the option `batches`. While 64 MB wait, further samples are lost.
/// It gives `SAMPAN_TIMEOUT`, or `SAMPAN_END` once the recorder has stopped and all were taken.
/// The target's exit does not stop the recorder.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_recorder_next_batch(
    recorder: *mut sampan_recorder,
    timeout_ms: i32,
    batch: *mut *mut sampan_batch,
) -> sampan_status {
    call!(handle(recorder), new(batch) => {
        let unasked = || Failure::invalid("the recorder has no batches; set `batches`");
        let mut batches = lock(recorder.batches.as_ref().ok_or_else(unasked)?)?;
        match batches.next_within(patience(timeout_ms)) {
            Some(next) => batch.give(next.into()),
            None if batches.has_ended() => Err(Failure::END),
            None => Err(Failure::TIMEOUT),
        }
    })
}

/// Ends the recording, completes its file and gives the profile.
/// If it fails because of the file, `sampan_recorder_profile` still has the profile.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_recorder_stop(
    recorder: *mut sampan_recorder,
    profile: *mut *mut sampan_profile,
) -> sampan_status {
    call!(handle(recorder), new(profile) => {
        let mut kept = lock(&recorder.last_profile)?;
        let (last, written) = recorder.recorder.take()?.stop_keeping_profile()?;
        let last = kept.insert(last);
        written?;
        profile.give(last.clone().into())
    })
}

/// Stops the recorder, if it runs, and frees it. Its profiles and batches live on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_recorder_free(recorder: *mut sampan_recorder) -> sampan_status {
    free!(recorder)
}
