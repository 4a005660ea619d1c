//! The bpf() system call: maps, programs, and an array's memory. The constants are those of `<linux/bpf.h>`.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;
use std::sync::{Mutex, PoisonError};

use rustix::io::Errno;
use rustix::mm::{MapFlags, ProtFlags};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

const BPF_MAP_CREATE: u32 = 0;
const BPF_MAP_UPDATE_ELEM: u32 = 2;
const BPF_MAP_DELETE_ELEM: u32 = 3;
const BPF_PROG_LOAD: u32 = 5;
const BPF_PROG_TEST_RUN: u32 = 10;
const BPF_OBJ_GET_INFO_BY_FD: u32 = 15;
const BPF_F_MMAPABLE: u32 = 1 << 10;

/// The helpers that read memory are open only to programs under a licence that is compatible with the GPL.
const LICENCE: &std::ffi::CStr = c"Dual MIT/GPL";
/// What `bpftool` calls our maps and programs.
const NAME: u64 = u64::from_ne_bytes(*b"sampan\0\0");
/// Before Linux 6.4 the verifier stops when its log is full, so only a long log ends with the reason.
const LOG_BYTES: usize = 16 << 20;
/// How many of the log's last lines an error has.
const LOG_LINES: usize = 8;

/// `BPF_MAP_TYPE_*`. Every key is a `u32`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MapKind {
    /// Preallocated, as the programs of sampling events need it.
    Hash = 1,
    /// It can be mapped.
    Array = 2,
    /// The targets of tail calls. It is emptied when it is dropped.
    Programs = 3,
    /// The events that programs write to. It is emptied when it is dropped.
    Events = 4,
}

/// A map.
pub struct Map {
    fd: OwnedFd,
    value_size: usize,
    entries: usize,
}

impl Map {
    /// One whose values have `value_size` bytes. Those of an array start as zeros.
    pub fn new(kind: MapKind, value_size: u32, entries: u32) -> io::Result<Self> {
        let flags = if kind == MapKind::Array { BPF_F_MMAPABLE } else { 0 };
        let name = [pair(0, NAME as u32), NAME >> 32];
        let mut attr =
            [pair(kind as u32, 4), pair(value_size, entries), flags.into(), name[0], name[1]];
        // SAFETY: the command makes a descriptor, and `attr` holds no pointer.
        let fd = unsafe { create(BPF_MAP_CREATE, &mut attr) }?;
        Ok(Self { fd, value_size: value_size as usize, entries: entries as usize })
    }

    /// Adds or replaces a value, which must have the map's size.
    pub fn set(&self, key: u32, value: &[u8]) -> io::Result<()> {
        if value.len() != self.value_size {
            return Err(Errno::INVAL.into());
        }
        let mut attr = [number(&self.fd), address(&raw const key), address(value.as_ptr())];
        // SAFETY: the kernel reads a key and a value of the map's sizes.
        unsafe { bpf(BPF_MAP_UPDATE_ELEM, &mut attr) }.map(drop)
    }

    /// Stores a program or an event. The map keeps it alive.
    pub fn set_descriptor(&self, key: u32, descriptor: BorrowedFd<'_>) -> io::Result<()> {
        self.set(key, &descriptor.as_raw_fd().to_ne_bytes())
    }

    /// Removes a key.
    pub fn remove(&self, key: u32) -> io::Result<()> {
        // SAFETY: the kernel reads a key of the map's size.
        unsafe { bpf(BPF_MAP_DELETE_ELEM, &mut [number(&self.fd), address(&raw const key)]) }
            .map(drop)
    }

    /// Maps the values of an array, which lie one after the other.
    pub fn words(&self) -> io::Result<MappedWords> {
        let len = self.value_size.div_ceil(8) * self.entries;
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel picks the address, so no memory in use is replaced.
        let start = unsafe {
            rustix::mm::mmap(std::ptr::null_mut(), len * 8, access, MapFlags::SHARED, &self.fd, 0)
        }?;
        let start = NonNull::new(start.cast()).ok_or(Errno::NOMEM)?;
        Ok(MappedWords(NonNull::slice_from_raw_parts(start, len)))
    }
}

impl AsFd for Map {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

/// The memory of an array, which programs change at any moment. It stays valid after its [`Map`] is dropped.
pub struct MappedWords(NonNull<[AtomicU64]>);

// SAFETY: the mapping belongs to no thread.
unsafe impl Send for MappedWords {}
// SAFETY: it is reached only through atomics.
unsafe impl Sync for MappedWords {}

impl AsRef<[AtomicU64]> for MappedWords {
    fn as_ref(&self) -> &[AtomicU64] {
        // SAFETY: the words are aligned, and stay mapped while `self` lives.
        unsafe { self.0.as_ref() }
    }
}

impl Drop for MappedWords {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `Map::words` made, and nothing borrows from it any more.
        let _ = unsafe { rustix::mm::munmap(self.0.as_ptr().cast(), self.0.len() * 8) };
    }
}

/// `BPF_PROG_TYPE_*`.
#[derive(Clone, Copy)]
#[allow(missing_docs, reason = "the variants are the kernel's")]
pub enum ProgramKind {
    Tracepoint = 5,
    PerfEvent = 7,
    RawTracepoint = 17,
}

/// A program that the verifier has accepted.
pub struct Program(OwnedFd);

impl Program {
    /// Loads `instructions`. If the verifier refuses them, the error is `InvalidData` and has the end of its log.
    pub fn load(kind: ProgramKind, instructions: &[u64]) -> io::Result<Self> {
        Self::load_logging(kind, instructions, &mut []).map_err(|error| {
            // A log makes the verifier many times slower, so only a second attempt asks for one.
            let mut log = vec![0; LOG_BYTES];
            let _ = Self::load_logging(kind, instructions, &mut log);
            let log = log.split(|&byte| byte == 0).next().unwrap_or_default();
            let log = String::from_utf8_lossy(log);
            let log = log.trim_end();
            if log.is_empty() {
                return error;
            }
            let start = log.rmatch_indices('\n').nth(LOG_LINES - 1).map_or(0, |(at, _)| at + 1);
            let message = format!("the BPF verifier refused a program: {error}\n{}", &log[start..]);
            io::Error::new(io::ErrorKind::InvalidData, message)
        })
    }

    /// Loads `instructions` if this kernel takes them.
    pub fn try_load(kind: ProgramKind, instructions: &[u64]) -> Option<Self> {
        Self::load_logging(kind, instructions, &mut []).ok()
    }

    fn load_logging(kind: ProgramKind, instructions: &[u64], log: &mut [u8]) -> io::Result<Self> {
        let count = u32::try_from(instructions.len()).map_err(|_| Errno::TOOBIG)?;
        let [level_and_size, buffer] = match log.len() {
            0 => [0, 0],
            len => [pair(1, len as u32), address(log.as_mut_ptr())],
        };
        let (code, licence) = (address(instructions.as_ptr()), address(LICENCE.as_ptr()));
        let mut attr = [pair(kind as u32, count), code, licence, level_and_size, buffer, 0, NAME];
        // SAFETY: the command makes a descriptor. The kernel reads the instructions and the licence, and writes within
        // `log`.
        let mut load = || unsafe { create(BPF_PROG_LOAD, &mut attr) };
        match load() {
            // The verifier gives up when a signal is pending, and a process that samples itself may get one every time.
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => without_signals(&mut load),
            loaded => loaded,
        }
        .map(Self)
    }

    /// Runs a [`ProgramKind::RawTracepoint`] once on the calling thread, and gives what it returns.
    pub fn run(&self, arguments: &[u64]) -> io::Result<u32> {
        let size = size_of_val(arguments) as u64;
        let mut attr = [number(&self.0), 0, 0, 0, 0, size, address(arguments.as_ptr()), 0];
        // SAFETY: the kernel reads `arguments`, as `ctx_in`, and writes `retval` in `attr`.
        unsafe { bpf(BPF_PROG_TEST_RUN, &mut attr) }?;
        Ok((attr[0] >> 32) as u32)
    }

    /// The number by which the kernel lists it.
    pub fn id(&self) -> io::Result<u32> {
        let mut info = [0_u32; 2];
        let mut attr = [number(&self.0) | pair(0, 8), address(info.as_mut_ptr())];
        // SAFETY: the kernel writes the first 8 bytes of `struct bpf_prog_info` to `info`.
        unsafe { bpf(BPF_OBJ_GET_INFO_BY_FD, &mut attr) }?;
        Ok(info[1])
    }
}

impl AsFd for Program {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// The calling thread's `fsbase` or `tpidr_el0`. On other architectures it is 0.
pub fn thread_pointer() -> u64 {
    let pointer;
    // SAFETY: the ABI has the first word of a thread's control block point to itself.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!("mov {}, fs:0", out(reg) pointer, options(nostack, readonly, preserves_flags));
    }
    // SAFETY: user space may always read this register.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("mrs {}, tpidr_el0", out(reg) pointer, options(nostack, nomem, preserves_flags));
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    {
        pointer = 0;
    }
    pointer
}

/// Two 32-bit fields of `union bpf_attr`, in the order of memory. Both architectures are little-endian.
fn pair(first: u32, second: u32) -> u64 {
    u64::from(first) | u64::from(second) << 32
}

fn number(descriptor: &OwnedFd) -> u64 {
    descriptor.as_raw_fd().cast_unsigned().into()
}

fn address<T>(pointer: *const T) -> u64 {
    pointer.expose_provenance() as u64
}

/// # Safety
///
/// `attr` must be the start of `union bpf_attr` for `command`, with pointers that are valid for it.
unsafe fn bpf(command: u32, attr: &mut [u64]) -> io::Result<libc::c_int> {
    // SAFETY: the caller vouches for `attr`, and the kernel takes the fields past its size as 0.
    let result =
        unsafe { libc::syscall(libc::SYS_bpf, command, attr.as_mut_ptr(), size_of_val(attr)) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result as libc::c_int) }
}

/// # Safety
///
/// As for [`bpf`], and `command` must return a new descriptor.
unsafe fn create(command: u32, attr: &mut [u64]) -> io::Result<OwnedFd> {
    // SAFETY: the caller vouches for `attr`, and nothing else owns a descriptor that was just made.
    let mut attempt = || unsafe { bpf(command, attr).map(|fd| OwnedFd::from_raw_fd(fd)) };
    match attempt() {
        // It is ENOMEM if the limit is reached while the verifier extends a program.
        Err(error) if matches!(error.raw_os_error(), Some(libc::EPERM | libc::ENOMEM)) => {
            without_lock_limit(&mut attempt)
        }
        created => created,
    }
}

/// Before Linux 5.11, maps and programs count against `RLIMIT_MEMLOCK`, even root's. The limit is put back, since the
/// commands that we start would inherit it.
fn without_lock_limit(attempt: &mut dyn FnMut() -> io::Result<OwnedFd>) -> io::Result<OwnedFd> {
    static RAISED: Mutex<()> = Mutex::new(());
    let _raised = RAISED.lock().unwrap_or_else(PoisonError::into_inner);
    let before = getrlimit(Resource::Memlock);
    let set = |limit| setrlimit(Resource::Memlock, limit);
    let _ = set(Rlimit { current: None, maximum: None })
        .or_else(|_| set(Rlimit { current: before.maximum, ..before }));
    let created = attempt();
    let _ = set(before);
    created
}

fn without_signals(attempt: &mut dyn FnMut() -> io::Result<OwnedFd>) -> io::Result<OwnedFd> {
    // SAFETY: all zeros is a valid `sigset_t`, and the calls touch only the two sets.
    unsafe {
        let [mut all, mut before] = [std::mem::zeroed::<libc::sigset_t>(); 2];
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_BLOCK, &all, &mut before);
        let created = attempt();
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
        created
    }
}
