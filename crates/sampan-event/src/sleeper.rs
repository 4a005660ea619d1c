//! Reads the stack of a blocked thread without waking it, through `/proc/PID/task/TID/syscall` and process_vm_readv().

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use sampan_data::{Pid, Tid};

use crate::{memory, procfs};

/// The size of the first read of a stack. Most stacks end, at an unmapped page, within it.
const FIRST_READ: usize = 16 << 10;

/// One moment of a thread that was not running.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BlockedThread {
    /// The letter that `ps` shows: S, D, T, t and so on.
    pub state: char,
    /// The number of the system call that it is in.
    pub system_call: Option<u64>,
    /// Its instruction pointer in user space. A kernel thread has 0.
    pub ip: u64,
    /// Its stack pointer there.
    pub sp: u64,
    /// Its stack, from `sp` up.
    pub stack: Vec<u8>,
    /// Its functions in the kernel, innermost first, if they were asked for and we may see them.
    pub kernel_functions: Vec<String>,
}

/// The result of [`read_thread`].
#[derive(Debug)]
pub enum ThreadRead {
    /// It stayed off its CPU from before the first read until after the last.
    Asleep(BlockedThread),
    /// It runs or waits for a CPU, or it woke while we read.
    Awake,
    /// It has exited, and its parent has yet to wait for it.
    Zombie,
    /// It no longer exists.
    Gone,
    /// It is blocked, in this state, but ptrace_may_access() denies us its stack.
    Denied(char),
}

/// Looks at a thread and, if it sleeps, copies up to `stack_limit` bytes of its stack. `meanwhile` may read more.
pub fn read_thread(
    pid: Pid,
    tid: Tid,
    stack_limit: usize,
    with_kernel: bool,
    meanwhile: &mut dyn FnMut(),
) -> ThreadRead {
    let folder = format!("/proc/{pid}/task/{tid}");
    let open = |name: &str| procfs::open(&format!("{folder}/{name}")).map(File::from);
    let Ok(status) = open("status") else { return ThreadRead::Gone };
    let Some((state, switches)) = read_status(&status) else { return ThreadRead::Gone };
    match state {
        'R' => return ThreadRead::Awake,
        'Z' => return ThreadRead::Zombie,
        'X' => return ThreadRead::Gone,
        _ => {}
    }
    let mut read = || {
        let call = open("syscall")?;
        let before = read_anew(&call)?;
        let Some((system_call, sp, ip)) = parse_call(&before) else { return Ok(ThreadRead::Awake) };
        let stack = copy_stack(tid, sp, stack_limit);
        meanwhile();
        let kernel = with_kernel.then(|| read_anew(&open("stack").ok()?).ok()).flatten();
        // The thread may have woken and blocked at the same place again. Its count of context switches shows that.
        if read_anew(&call)? != before || read_status(&status) != Some((state, switches)) {
            return Ok(ThreadRead::Awake);
        }
        let kernel_functions = parse_kernel_stack(&kernel.unwrap_or_default());
        let thread = BlockedThread { state, system_call, ip, sp, stack, kernel_functions };
        io::Result::Ok(ThreadRead::Asleep(thread))
    };
    read().unwrap_or_else(|error| match error.kind() {
        // The files of an exiting thread belong to root.
        io::ErrorKind::PermissionDenied if !procfs::is_exiting(tid) => ThreadRead::Denied(state),
        _ => ThreadRead::Gone,
    })
}

/// A thread's `/proc/PID/task/TID/syscall`, opened ahead so that reading it takes only microseconds.
pub struct SyscallFile(File, Tid);

impl SyscallFile {
    /// Opens the file.
    pub fn open(pid: Pid, tid: Tid) -> io::Result<Self> {
        Ok(Self(procfs::open(&format!("/proc/{pid}/task/{tid}/syscall"))?.into(), tid))
    }

    /// As [`read_thread`], if the thread is blocked, for a caller who learns from `PERF_RECORD_SWITCH` whether it ran
    /// meanwhile. The state is not read, and is given as S.
    pub fn read_blocked(&self, stack_limit: usize) -> Option<BlockedThread> {
        let (system_call, sp, ip) = parse_call(&read_anew(&self.0).ok()?)?;
        let stack = copy_stack(self.1, sp, stack_limit);
        Some(BlockedThread { state: 'S', system_call, ip, sp, stack, kernel_functions: Vec::new() })
    }
}

/// Each read at offset 0 makes the kernel generate the file again.
fn read_anew(file: &File) -> io::Result<String> {
    let mut bytes = vec![0; 4096];
    loop {
        let len = file.read_at(&mut bytes, 0)?;
        if len < bytes.len() {
            return Ok(String::from_utf8_lossy(&bytes[..len]).into_owned());
        }
        bytes.resize(4 * len, 0);
    }
}

fn read_status(file: &File) -> Option<(char, u64)> {
    procfs::state_and_switches(&read_anew(file).ok()?)
}

/// The system call's number, `sp` and `ip`. The line is `running`, or `NUMBER [ARGUMENTS] SP IP` with -1 for no call.
fn parse_call(line: &str) -> Option<(Option<u64>, u64, u64)> {
    let mut words = line.split_whitespace();
    let number = words.next()?.parse().ok();
    let mut pointer = || u64::from_str_radix(words.next_back()?.strip_prefix("0x")?, 16).ok();
    let (ip, sp) = (pointer()?, pointer()?);
    Some((number.filter(|_| ip != 0), sp, ip))
}

/// Each line is like `[<0>] do_wait+0x1c/0x90 [module]`.
fn parse_kernel_stack(text: &str) -> Vec<String> {
    let functions = text.lines().filter_map(|line| line.split_once("] ")?.1.split_once('+'));
    functions.map(|(function, _)| function.to_owned()).collect()
}

/// The memory from `sp` up to the first page that cannot be read, but at most `limit` bytes.
pub(crate) fn copy_stack(tid: Tid, sp: u64, limit: usize) -> Vec<u8> {
    let mut stack = Vec::new();
    while stack.len() < limit {
        let start = stack.len();
        // The thread may wake at any moment, and `Vec::resize` is slow in an unoptimised build.
        let mut longer = vec![0; (4 * start).max(FIRST_READ).min(limit)];
        longer[..start].copy_from_slice(&stack);
        stack = longer;
        let read = memory::read(tid, sp.wrapping_add(start as u64), &mut stack[start..]);
        let end = start + read.unwrap_or(0);
        if end < stack.len() {
            stack.truncate(end);
            break;
        }
    }
    stack
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pointers_end_the_line_whether_or_not_there_is_a_call() {
        let call = "34 0x0 0x1 0x2 0x3 0x4 0x5 0x7ffc10 0x7f20\n";
        assert_eq!(parse_call(call), Some((Some(34), 0x7ffc10, 0x7f20)));
        assert_eq!(parse_call("-1 0x7ffc10 0x7f20\n"), Some((None, 0x7ffc10, 0x7f20)));
        assert_eq!(parse_call("running\n"), None);
    }

    #[test]
    fn kernel_frames_lose_their_offsets_and_modules() {
        let text = "[<0>] nfs_wait+0x1c/0x90 [nfs]\n[<0>] do_syscall_64+0x5/0x9\n[<0>] 0xffff\n";
        assert_eq!(parse_kernel_stack(text), ["nfs_wait", "do_syscall_64"]);
    }
}
