//! The stack of every thread, now.

use std::ffi::c_char;
use std::sync::Mutex;

use sampan::{Activity, Snapshot, SnapshotBuilder, Snapshotter};

use crate::boundary::{Failure, Strings, lock};
use crate::frames::{LastStack, quality, sampan_frame, sampan_quality};
use crate::profile::sampan_profile;
use crate::status::*;
use crate::target::{process, read_target, sampan_target, signed};

/// Whose stacks to take, and how.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sampan_snapshot_options {
    pub size: usize,
    /// Processes, threads, a cgroup or a command. The default is this process.
    pub target: *const sampan_target,
    /// Stops all threads meanwhile with ptrace, so that they show one moment.
    pub stop: sampan_bool,
    /// Whether stacks start with the kernel's frames, where we may see them. The default is yes.
    pub kernel_frames: sampan_choice,
    /// Gives files, lines and inlined calls inside the C library too, which is slow.
    pub libc_lines: sampan_bool,
    /// Must be 0.
    pub reserved: u32,
    /// Whether stacks have the functions of Python, Java and other runtimes. The default is yes.
    pub runtimes: sampan_choice,
    /// Must be 0.
    pub reserved2: u32,
}

/// What a thread was doing: one of `SAMPAN_THREAD_*`.
pub type sampan_activity = u32;

/// Something that has no constant here.
pub const SAMPAN_THREAD_OTHER: sampan_activity = 0;
/// On a CPU, or waiting for one.
pub const SAMPAN_THREAD_RUNNING: sampan_activity = 1;
/// Waiting for something to happen.
pub const SAMPAN_THREAD_SLEEPING: sampan_activity = 2;
/// In a sleep that no signal ends.
pub const SAMPAN_THREAD_UNINTERRUPTIBLE: sampan_activity = 3;
/// Stopped by a signal.
pub const SAMPAN_THREAD_STOPPED: sampan_activity = 4;
/// Stopped by a debugger.
pub const SAMPAN_THREAD_TRACED: sampan_activity = 5;
/// Exited, and not yet collected.
pub const SAMPAN_THREAD_ZOMBIE: sampan_activity = 6;

/// One thread of a snapshot.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sampan_thread {
    pub size: usize,
    pub name: *const c_char,
    /// The command line of its process.
    pub process_name: *const c_char,
    /// The one that it was blocked in, such as "futex".
    pub system_call: *const c_char,
    pub pid: i32,
    pub tid: i32,
    pub activity: sampan_activity,
    pub quality: sampan_quality,
}

tagged!(sampan_snapshot_options, sampan_thread);

/// The stack of every thread of a target. It never changes.
pub struct sampan_snapshot {
    snapshot: Snapshot,
    last_stack: LastStack,
    strings: Strings,
}

impl From<Snapshot> for sampan_snapshot {
    fn from(snapshot: Snapshot) -> Self {
        Self { snapshot, last_stack: LastStack::default(), strings: Strings::default() }
    }
}

/// Takes snapshots of one target. It keeps the binaries that it has read, so later ones are quick.
pub struct sampan_snapshotter {
    snapshotter: Mutex<Snapshotter>,
}

/// Takes a snapshot of a process, without stopping it. A `pid` of 0 is this one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_snapshot_take(
    pid: i32,
    snapshot: *mut *mut sampan_snapshot,
) -> sampan_status {
    call!(new(snapshot) => {
        snapshot.give(Snapshot::builder().target(process(pid)?).arm()?.fire()?.into())
    })
}

/// Checks a target, and gives the handle that takes snapshots of it as the options say.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_snapshotter_new_with(
    options: *const sampan_snapshot_options,
    snapshotter: *mut *mut sampan_snapshotter,
) -> sampan_status {
    call!(options(options), new(snapshotter) => {
        reserved(options.reserved | options.reserved2)?;
        // SAFETY: the caller promises that it is null or valid.
        let target = unsafe { read_target(options.target) }?;
        let builder = Snapshot::builder()
            .maybe(target, SnapshotBuilder::target)
            .maybe(choice(options.kernel_frames, "kernel_frames")?, SnapshotBuilder::kernel_frames)
            .maybe(choice(options.runtimes, "runtimes")?, SnapshotBuilder::runtimes)
            .stop(options.stop != 0)
            .libc_lines(options.libc_lines != 0);
        snapshotter.give(sampan_snapshotter { snapshotter: Mutex::new(builder.arm()?) })
    })
}

/// Takes a snapshot.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_snapshotter_take(
    snapshotter: *mut sampan_snapshotter,
    snapshot: *mut *mut sampan_snapshot,
) -> sampan_status {
    call!(handle(snapshotter), new(snapshot) => {
        snapshot.give(lock(&snapshotter.snapshotter)?.fire()?.into())
    })
}

/// Frees the snapshotter. Its snapshots live on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_snapshotter_free(
    snapshotter: *mut sampan_snapshotter,
) -> sampan_status {
    free!(snapshotter)
}

/// A thread. Those of one process follow each other, its main thread first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_snapshot_get_thread(
    snapshot: *const sampan_snapshot,
    index: usize,
    thread: *mut sampan_thread,
) -> sampan_status {
    call!(handle(snapshot), result(thread) => {
        let found = snapshot.snapshot.threads().nth(index).ok_or(Failure::END)?;
        thread.fill(result!(sampan_thread {
            name: snapshot.strings.of(found.name()),
            process_name: snapshot.strings.of(found.command()),
            system_call: snapshot.strings.of(found.system_call().unwrap_or_default()),
            pid: signed(found.pid()),
            tid: signed(found.tid()),
            activity: match found.activity() {
                Activity::Running => SAMPAN_THREAD_RUNNING,
                Activity::Sleeping => SAMPAN_THREAD_SLEEPING,
                Activity::Uninterruptible => SAMPAN_THREAD_UNINTERRUPTIBLE,
                Activity::Stopped => SAMPAN_THREAD_STOPPED,
                Activity::Traced => SAMPAN_THREAD_TRACED,
                Activity::Zombie => SAMPAN_THREAD_ZOMBIE,
                _ => SAMPAN_THREAD_OTHER,
            },
            quality: quality(found.quality()),
        }))
    })
}

/// A frame of the thread at `thread_index`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_snapshot_get_frame(
    snapshot: *const sampan_snapshot,
    thread_index: usize,
    depth: usize,
    frame: *mut sampan_frame,
) -> sampan_status {
    call!(handle(snapshot), result(frame) => {
        let frames = || Some(snapshot.snapshot.threads().nth(thread_index)?.frames());
        frame.fill(snapshot.last_stack.frame(thread_index, depth, &snapshot.strings, frames)?)
    })
}

/// A sentence on why some stacks or names are missing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_snapshot_get_warning(
    snapshot: *const sampan_snapshot,
    index: usize,
    warning: *mut *const c_char,
) -> sampan_status {
    call!(handle(snapshot), place(warning) => {
        warning.set(snapshot.strings.at(snapshot.snapshot.warnings(), index)?)
    })
}

/// The whole snapshot, as text for people. Threads that share a stack stand together.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_snapshot_text(
    snapshot: *const sampan_snapshot,
    text: *mut *const c_char,
) -> sampan_status {
    call!(handle(snapshot), place(text) => text.set(snapshot.strings.of(snapshot.snapshot.to_string())))
}

/// The same stacks as a profile in which each thread counts once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_snapshot_profile(
    snapshot: *const sampan_snapshot,
    profile: *mut *mut sampan_profile,
) -> sampan_status {
    call!(handle(snapshot), new(profile) => profile.give(snapshot.snapshot.profile().clone().into()))
}

/// Frees the snapshot.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_snapshot_free(snapshot: *mut sampan_snapshot) -> sampan_status {
    free!(snapshot)
}
