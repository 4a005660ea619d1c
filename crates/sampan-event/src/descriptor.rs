//! One open performance event: the system call and its ioctls.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use perf_event_open_sys::{bindings, ioctls, perf_event_open};
use rustix::io::Errno;
use sampan_data::{Attr, AttrFlags, Cpu, Tid};

use crate::bpf::Program;

/// The most programs on one tracepoint.
const BPF_TRACE_MAX_PROGS: usize = 64;
/// From `<asm-generic/fcntl.h>`.
const F_SETSIG: libc::c_int = 10;
const F_SETOWN_EX: libc::c_int = 15;
const F_OWNER_TID: libc::c_int = 0;

/// What an event watches.
#[derive(Clone, Copy, Debug)]
pub enum Scope<'a> {
    /// One thread, on one CPU or wherever it runs. Thread 0 is the caller.
    Thread(Tid, Option<Cpu>),
    /// Everything on one CPU.
    Cpu(Cpu),
    /// The tasks of the cgroup whose folder this is, on one CPU.
    Cgroup(BorrowedFd<'a>, Cpu),
}

/// An open event. Closing it also ends the copies that other threads inherited from it.
#[derive(Debug)]
pub struct Descriptor(OwnedFd);

impl Descriptor {
    /// Opens an event, as a member of `leader`'s group if one is given.
    ///
    /// The soft limit on descriptors is raised if it stands in the way. The bare errno lets a caller retry with fewer
    /// features; [`crate::explain_refusal`] turns the last one into advice.
    pub fn open(attr: &Attr, scope: Scope<'_>, leader: Option<&Descriptor>) -> Result<Self, Errno> {
        let opened = Self::open_as_given(attr, scope, leader);
        // Precise events leave out guests for Intel's sake. AMD hands them to IBS, which refuses that exclusion.
        if attr.precise_ip() > 0
            && attr.flags.contains(AttrFlags::EXCLUDE_GUEST)
            && matches!(opened, Err(Errno::INVAL))
        {
            let attr = Attr { flags: attr.flags - AttrFlags::EXCLUDE_GUEST, ..*attr };
            return Self::open_as_given(&attr, scope, leader);
        }
        // Apple's cores cannot count guests, and refuse an event that does not leave them out. See
        // `m1_pmu_set_event_filter`.
        if matches!(opened, Err(Errno::OPNOTSUPP))
            && !attr.flags.intersects(AttrFlags::EXCLUDE_GUEST | AttrFlags::EXCLUDE_HOST)
        {
            let attr = Attr { flags: attr.flags | AttrFlags::EXCLUDE_GUEST, ..*attr };
            return Self::open_as_given(&attr, scope, leader).or(opened);
        }
        opened
    }

    fn open_as_given(attr: &Attr, scope: Scope<'_>, leader: Option<&Self>) -> Result<Self, Errno> {
        let mut flags = bindings::PERF_FLAG_FD_CLOEXEC;
        let (pid, cpu) = match scope {
            Scope::Thread(tid, cpu) => (i32::try_from(tid.get()).map_err(|_| Errno::SRCH)?, cpu),
            Scope::Cpu(cpu) => (-1, Some(cpu)),
            Scope::Cgroup(folder, cpu) => {
                flags |= bindings::PERF_FLAG_PID_CGROUP;
                (folder.as_raw_fd(), Some(cpu))
            }
        };
        let cpu = cpu.map_or(Ok(-1), |cpu| i32::try_from(cpu.get())).map_err(|_| Errno::INVAL)?;
        let leader = leader.map_or(-1, Self::raw);
        sampan_files::with_room_for_descriptors(|| {
            let mut bytes = attr.to_bytes(Attr::SIZE);
            // SAFETY: `bytes` is as long as the size it states. The kernel reads it, and on E2BIG writes its size field.
            let fd = unsafe {
                perf_event_open(bytes.as_mut_ptr().cast(), pid, cpu, leader, flags.into())
            };
            if fd < 0 {
                return Err(Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO));
            }
            // SAFETY: the call just made this descriptor, so nothing else owns it.
            Ok(Self(unsafe { OwnedFd::from_raw_fd(fd) }))
        })
    }

    /// Starts the event and the copies inherited from it. A leader starts its enabled members too.
    pub fn enable(&self) -> io::Result<()> {
        // SAFETY: the ioctl takes no pointer.
        check(unsafe { ioctls::ENABLE(self.raw(), 0) })
    }

    /// Stops the event and the copies inherited from it. A leader stops its whole group.
    pub fn disable(&self) -> io::Result<()> {
        // SAFETY: the ioctl takes no pointer.
        check(unsafe { ioctls::DISABLE(self.raw(), 0) })
    }

    /// `PERF_EVENT_IOC_REFRESH`: enables the event, and adds to the overflows after which it stops. A total of 0 is no
    /// limit.
    pub fn refresh(&self, overflows: u32) -> io::Result<()> {
        // SAFETY: the ioctl takes no pointer.
        check(unsafe { ioctls::REFRESH(self.raw(), overflows.min(i32::MAX as u32) as _) })
    }

    /// `PERF_EVENT_IOC_PERIOD`. Inherited copies keep their period, and a running software event overflows at once.
    pub fn set_period(&self, period: u64) -> io::Result<()> {
        // SAFETY: the kernel reads one u64.
        check(unsafe { libc::ioctl(self.raw(), bindings::PERIOD as _, &raw const period) })
    }

    /// Sends `signal` to `thread` at each overflow.
    pub fn signal(&self, thread: Tid, signal: libc::c_int) -> io::Result<()> {
        let owner = [F_OWNER_TID, thread.get().cast_signed()];
        // SAFETY: `owner` has the layout of `struct f_owner_ex`, and the other calls take no pointer.
        unsafe {
            check(libc::fcntl(self.raw(), F_SETOWN_EX, owner.as_ptr()))?;
            check(libc::fcntl(self.raw(), F_SETSIG, signal))?;
            check(libc::fcntl(self.raw(), libc::F_SETFL, libc::O_ASYNC))
        }
    }

    /// Once this returns, the event sends no more signals. Closing it would not do while a forked child holds it.
    pub fn stop_signals(&self) -> io::Result<()> {
        // SAFETY: the call takes no pointer.
        check(unsafe { libc::fcntl(self.raw(), libc::F_SETFL, 0) })
    }

    /// `PERF_EVENT_IOC_SET_OUTPUT`: sends this event's records to the ring mapped on `owner`.
    pub fn redirect_to(&self, owner: &Descriptor) -> io::Result<()> {
        // SAFETY: the ioctl takes no pointer.
        check(unsafe { ioctls::SET_OUTPUT(self.raw(), owner.raw()) })
    }

    /// Sets a tracepoint's filter.
    pub fn set_filter(&self, filter: &CStr) -> io::Result<()> {
        // SAFETY: the kernel only reads the string, which ends in a zero byte.
        check(unsafe { ioctls::SET_FILTER(self.raw(), filter.as_ptr().cast_mut()) })
    }

    /// `PERF_EVENT_IOC_SET_BPF`: runs `program` before each sample. That of a tracepoint runs for every task of the
    /// machine, until this descriptor is closed.
    pub fn set_bpf(&self, program: &Program) -> io::Result<()> {
        // SAFETY: the ioctl takes no pointer.
        check(unsafe { ioctls::SET_BPF(self.raw(), program.as_fd().as_raw_fd().cast_unsigned()) })
    }

    /// `PERF_EVENT_IOC_QUERY_BPF`: whether this event's tracepoint runs `program`, through whichever descriptor.
    pub fn tracepoint_runs(&self, program: &Program) -> io::Result<bool> {
        // `struct perf_event_query_bpf`: the room for ids, their number, and the ids.
        let mut query = [0; 2 + BPF_TRACE_MAX_PROGS];
        query[0] = BPF_TRACE_MAX_PROGS as u32;
        // SAFETY: the kernel writes the number, and no more ids than there is room for.
        check(unsafe { libc::ioctl(self.raw(), bindings::QUERY_BPF as _, query.as_mut_ptr()) })?;
        // Ids start at 1, so the unused room matches none.
        Ok(query[2..].contains(&program.id()?))
    }

    /// Another descriptor of the same event, which stays open until both are closed.
    pub fn try_clone(&self) -> io::Result<Self> {
        self.0.try_clone().map(Self)
    }

    /// `PERF_EVENT_IOC_ID`: the id that this event's records carry, also those of inherited copies.
    pub fn id(&self) -> io::Result<u64> {
        let mut id = 0;
        // SAFETY: the kernel writes one u64 to `id`.
        check(unsafe { ioctls::ID(self.raw(), &mut id) })?;
        Ok(id)
    }

    /// Reads the counts in the event's read format, and gives the number of words filled.
    #[inline]
    pub fn read(&self, words: &mut [u64]) -> io::Result<usize> {
        // Through libc, like the other calls on an event, so that the tests' simulated machines see it.
        // SAFETY: the kernel writes at most the bytes of `words`, and every bit pattern is a valid u64.
        let read = unsafe { libc::read(self.raw(), words.as_mut_ptr().cast(), size_of_val(words)) };
        let bytes = usize::try_from(read).map_err(|_| io::Error::last_os_error())?;
        Ok(bytes / size_of::<u64>())
    }

    fn raw(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

impl AsFd for Descriptor {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn check(status: libc::c_int) -> io::Result<()> {
    if status < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
