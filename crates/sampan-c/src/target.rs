//! What to measure, and commands that wait to be measured.

use std::ffi::c_char;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command};
use std::sync::Mutex;

use sampan::{PausedCommand, Pid, Target};

use crate::boundary::arguments::{handle, path};
use crate::boundary::{Failure, Outcome, items, lock, read_tagged};
use crate::status::*;

/// What a `sampan_target` is: one of `SAMPAN_TARGET_*`.
pub type sampan_target_kind = u32;

/// The default of what is being started.
pub const SAMPAN_TARGET_DEFAULT: sampan_target_kind = 0;
/// The calling thread.
pub const SAMPAN_TARGET_THIS_THREAD: sampan_target_kind = 1;
/// This process, with the threads and children that it starts later.
pub const SAMPAN_TARGET_THIS_PROCESS: sampan_target_kind = 2;
/// The processes in `ids`, with the threads and children that they start later.
pub const SAMPAN_TARGET_PROCESSES: sampan_target_kind = 3;
/// The threads in `ids` alone.
pub const SAMPAN_TARGET_THREADS: sampan_target_kind = 4;
/// `command`, from its first instruction, with all its threads and children.
pub const SAMPAN_TARGET_COMMAND: sampan_target_kind = 5;
/// `cgroup` and those below it. Needs CAP_PERFMON.
pub const SAMPAN_TARGET_CGROUP: sampan_target_kind = 6;
/// Whatever runs on the CPUs in `ids`. Needs CAP_PERFMON.
pub const SAMPAN_TARGET_CPUS: sampan_target_kind = 7;
/// The whole machine. Needs CAP_PERFMON.
pub const SAMPAN_TARGET_EVERYTHING: sampan_target_kind = 8;

/// The threads, processes or CPUs to measure. Only the fields that `kind` names may be set.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sampan_target {
    pub size: usize,
    pub kind: sampan_target_kind,
    pub id_count: u32,
    pub ids: *const i32,
    /// Its folder, or its name in /proc/PID/cgroup.
    pub cgroup: *const c_char,
    /// One that has not been released.
    pub command: *const sampan_command,
}

tagged!(sampan_target);

/// Reads the `target` of some options. `None` is their default.
///
/// # Safety
///
/// The pointer and those behind it are null or valid.
pub(crate) unsafe fn read_target(pointer: *const sampan_target) -> Outcome<Option<Target>> {
    if pointer.is_null() {
        return Ok(None);
    }
    // SAFETY: as the caller promises.
    let (target, ids, cgroup, command) = unsafe {
        let target = read_tagged(pointer, "target")?;
        let ids = items(target.ids, target.id_count as usize, "ids")?;
        (target, ids, path(target.cgroup, "cgroup"), handle(target.command, "command"))
    };
    let kind = target.kind;
    let has_ids =
        matches!(kind, SAMPAN_TARGET_PROCESSES | SAMPAN_TARGET_THREADS | SAMPAN_TARGET_CPUS);
    // A forgotten field must not quietly measure something else.
    if has_ids == ids.is_empty()
        || (cgroup.is_ok() && kind != SAMPAN_TARGET_CGROUP)
        || (command.is_ok() && kind != SAMPAN_TARGET_COMMAND)
    {
        let message = "the target's `kind` does not fit its other fields; \
            set it, and the field that it names, and `id_count` with `ids`";
        return Err(Failure::invalid(message));
    }
    let ids = ids.iter().map(|&number| id(number)).collect::<Outcome<Vec<_>>>()?;
    Ok(Some(match kind {
        SAMPAN_TARGET_DEFAULT => return Ok(None),
        SAMPAN_TARGET_THIS_THREAD => Target::current_thread(),
        SAMPAN_TARGET_THIS_PROCESS => Target::current_process(),
        SAMPAN_TARGET_PROCESSES => Target::processes(ids),
        SAMPAN_TARGET_THREADS => Target::threads(ids),
        SAMPAN_TARGET_COMMAND => lock(&command?.paused)?.as_ref().ok_or_else(released)?.target(),
        SAMPAN_TARGET_CGROUP => Target::cgroup(cgroup?),
        SAMPAN_TARGET_CPUS => Target::cpus(ids),
        SAMPAN_TARGET_EVERYTHING => Target::everything(),
        _ => return Err(unknown("kind", kind)),
    }))
}

/// To the kernel, -1 means every process or CPU, so a failed `fork` must not get that far.
pub(crate) fn id(number: i32) -> Outcome<u32> {
    let message = |_| format!("{number} is not the id of a process, a thread or a CPU");
    u32::try_from(number).map_err(message).map_err(Failure::invalid)
}

/// An id as C has it, which is -1 if it is not known.
pub(crate) fn signed(id: impl Into<u32>) -> i32 {
    id.into().cast_signed()
}

/// A process, where 0 is this one.
pub(crate) fn process(pid: i32) -> Outcome<Target> {
    Ok(nonzero(id(pid)?).map_or_else(Target::current_process, Target::process))
}

/// A command that has its process but waits to run, so that it can be measured from its start.
pub struct sampan_command {
    pid: Pid,
    paused: Mutex<Option<PausedCommand>>,
    child: Mutex<Option<Child>>,
}

fn released() -> Failure {
    let message = "the command has been released; start what measures it before that";
    Failure::new(SAMPAN_ERROR_FINISHED, message)
}

/// Makes the process for a command. `argv` ends in NULL, and its program is looked for on PATH.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_command_new(
    argv: *const *const c_char,
    command: *mut *mut sampan_command,
) -> sampan_status {
    call!(words(argv), new(command) => {
        let empty = || Failure::invalid("`argv` is empty; start it with a program");
        let (program, arguments) = argv.split_first().ok_or_else(empty)?;
        let mut line = Command::new(program);
        line.args(arguments);
        let paused = PausedCommand::new(line)?;
        let (pid, paused) = (paused.pid(), Mutex::new(Some(paused)));
        command.give(sampan_command { pid, paused, child: Mutex::default() })
    })
}

/// The id of the command's process.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_command_pid(
    command: *const sampan_command,
    pid: *mut i32,
) -> sampan_status {
    call!(handle(command), place(pid) => pid.set(signed(command.pid)))
}

/// Runs the command.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_command_release(command: *mut sampan_command) -> sampan_status {
    call!(handle(command) => {
        let mut paused = lock(&command.paused)?;
        let child = paused.take().ok_or_else(released)?.release()?;
        *lock(&command.child)? = Some(child);
        Ok(())
    })
}

/// Waits for the end of a released command. `wait_status` is that of `waitpid`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_command_wait(
    command: *mut sampan_command,
    wait_status: *mut i32,
) -> sampan_status {
    call!(handle(command), place(wait_status) => {
        let mut child = lock(&command.child)?;
        let idle = || Failure::invalid("the command is not running; release it first");
        let ended = child.as_mut().ok_or_else(idle)?.wait();
        let ended = ended.map_err(|error| Failure::io("wait for the command", &error))?;
        wait_status.set(ended.into_raw())
    })
}

/// Frees the handle. A command that was not released never runs. One that runs goes on, as your child.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_command_free(command: *mut sampan_command) -> sampan_status {
    free!(command)
}
