//! Wraps the ptrace() requests. All of them must come from the thread that seized the tracee.

use std::ffi::{c_int, c_long, c_void};
use std::io;
use std::ptr::{self, without_provenance_mut};

use sampan_data::{Arch, Registers, Tid};

use crate::{Error, ErrorKind, limits, procfs};

/// Room for the general registers of either architecture.
const MAX_WORDS: usize = 34;

/// For each `PERF_REG_X86_*` in the mask [`X86_64_SAMPLED`], the index of that register in `user_regs_struct`.
const X86_64_INDEXES: [usize; 17] = [10, 5, 11, 12, 13, 14, 4, 19, 16, 9, 8, 7, 6, 3, 2, 1, 0];
const X86_64_SAMPLED: u64 = 0x00ff_01ff;
/// On aarch64, `PERF_REG_ARM64_*` and `user_pt_regs` have the same order.
const AARCH64_SAMPLED: u64 = (1 << 33) - 1;

const IS_X86: bool = matches!(Arch::HOST, Arch::X86_64);
const IP: usize = if IS_X86 { 16 } else { 32 };
const SP: usize = if IS_X86 { 19 } else { 31 };

/// The general registers, as `PTRACE_GETREGSET` gives them for `NT_PRSTATUS`.
pub(super) struct RegisterSet {
    words: [u64; MAX_WORDS],
    /// The bytes that are filled. A 32-bit program has a smaller set.
    len: usize,
}

impl RegisterSet {
    pub fn is_64_bit(&self) -> bool {
        self.len > 8 * IP.max(SP)
    }

    pub fn ip(&self) -> u64 {
        // A 32-bit program has `eip` in its 13th 32-bit word, and Arm's `pc` in its 16th.
        let narrow = if IS_X86 { self.words[6] & 0xffff_ffff } else { self.words[7] >> 32 };
        if self.is_64_bit() { self.words[IP] } else { narrow }
    }

    pub fn sp(&self) -> Option<u64> {
        self.is_64_bit().then_some(self.words[SP])
    }

    pub fn set_ip(&mut self, ip: u64) {
        self.words[IP] = ip;
    }

    /// The registers in the layout of `PERF_SAMPLE_REGS_USER`.
    pub fn as_sampled(&self) -> Registers {
        if !self.is_64_bit() {
            let mut registers = Registers::new(1 << if IS_X86 { 8 } else { IP }, vec![self.ip()]);
            registers.is_32_bit = true;
            registers
        } else if IS_X86 {
            Registers::new(X86_64_SAMPLED, X86_64_INDEXES.map(|index| self.words[index]).into())
        } else {
            Registers::new(AARCH64_SAMPLED, self.words[..=IP].into())
        }
    }
}

/// A thread that the calling thread traces.
#[derive(Clone, Copy, Debug)]
pub(super) struct Tracee(pub Tid);

impl Tracee {
    /// Starts to trace a thread, which runs on.
    pub fn seize(tid: Tid, options: c_int) -> io::Result<Self> {
        Self(tid).plain(libc::PTRACE_SEIZE as _, 0, options as u64).map(|()| Self(tid))
    }

    pub fn interrupt(self) -> io::Result<()> {
        self.plain(libc::PTRACE_INTERRUPT as _, 0, 0)
    }

    pub fn resume(self, signal: c_int) -> io::Result<()> {
        self.plain(libc::PTRACE_CONT as _, 0, signal as u64)
    }

    pub fn detach(self, signal: c_int) -> io::Result<()> {
        self.plain(libc::PTRACE_DETACH as _, 0, signal as u64)
    }

    /// Writes a word, even into code.
    pub fn poke(self, address: u64, word: u64) -> io::Result<()> {
        self.plain(libc::PTRACE_POKETEXT as _, address, word)
    }

    pub fn peek(self, address: u64) -> io::Result<u64> {
        let mut word = 0u64;
        // SAFETY: the bare system call writes one word to its last argument.
        unsafe { self.request(libc::PTRACE_PEEKTEXT as _, address, (&raw mut word).cast()) }?;
        Ok(word)
    }

    /// The signal that the thread was about to take when it stopped, or 0 for a `PTRACE_EVENT_*` stop.
    pub fn signal(self) -> io::Result<c_int> {
        // SAFETY: all zeros is a valid `siginfo_t`, and the request only fills it.
        let info = unsafe {
            let mut info: libc::siginfo_t = std::mem::zeroed();
            self.request(libc::PTRACE_GETSIGINFO as _, 0, (&raw mut info).cast())?;
            info
        };
        let is_event = info.si_code > 0xff && info.si_code & 0xff == info.si_signo;
        Ok(if is_event { 0 } else { info.si_signo })
    }

    /// This fails until the thread has stopped.
    pub fn registers(self) -> io::Result<RegisterSet> {
        let mut set = RegisterSet { words: [0; MAX_WORDS], len: 8 * MAX_WORDS };
        self.transfer(libc::PTRACE_GETREGSET as _, &mut set)?;
        Ok(set)
    }

    pub fn set_registers(self, mut set: RegisterSet) -> io::Result<()> {
        self.transfer(libc::PTRACE_SETREGSET as _, &mut set)
    }

    fn transfer(self, request: c_long, set: &mut RegisterSet) -> io::Result<()> {
        let mut vector = libc::iovec { iov_base: set.words.as_mut_ptr().cast(), iov_len: set.len };
        // SAFETY: the kernel touches only `vector` and the words that it describes.
        unsafe {
            self.request(request, libc::NT_PRSTATUS as u64, ptr::from_mut(&mut vector).cast())
        }?;
        set.len = vector.iov_len;
        Ok(())
    }

    fn plain(self, request: c_long, address: u64, data: u64) -> io::Result<()> {
        // SAFETY: the requests that come here take `data` as a number.
        unsafe { self.request(request, address, without_provenance_mut(data as usize)) }
    }

    /// # Safety
    ///
    /// `data` must be valid for whatever the request does with it.
    unsafe fn request(self, request: c_long, address: u64, data: *mut c_void) -> io::Result<()> {
        let tid = c_long::from(self.0.get().cast_signed());
        // SAFETY: the caller vouches for `data`, and `address` is never one of ours.
        let status = unsafe { libc::syscall(libc::SYS_ptrace, request, tid, address, data) };
        if status < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
    }
}

/// Turns a failure of `PTRACE_SEIZE` into its cause and its cure.
pub(super) fn explain(action: std::fmt::Arguments<'_>, tid: Tid, cause: io::Error) -> Error {
    let tracer = procfs::status_field(tid, "TracerPid").filter(|tracer| tracer != "0");
    let reason = if let Some(tracer) = tracer {
        format!("a debugger, process {tracer}, has hold of it; detach that, or do without stopping")
    } else if procfs::process_of(tid).is_ok_and(|pid| pid.get() == std::process::id()) {
        "a process cannot stop itself; do without stopping".into()
    } else if limits::kernel_setting::<u32>("yama/ptrace_scope").is_some_and(|scope| scope > 0) {
        "kernel.yama.ptrace_scope forbids ptrace here; run as root, or set it to 0".into()
    } else {
        "ptrace is not permitted; run as root, or with CAP_SYS_PTRACE".into()
    };
    Error::new(ErrorKind::PermissionDenied, format!("cannot {action}: {reason}")).caused_by(cause)
}
