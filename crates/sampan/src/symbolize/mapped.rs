//! Maps a part of a file into memory, and survives the file's truncation.
//!
//! Touching a mapped page past the end of its file raises SIGBUS. From the first mapping on, a
//! handler puts zeros in place of such a mapping, and passes every other SIGBUS on.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::{io, mem, ptr};

use bytes::Bytes;
use rustix::mm::{self, MapFlags, ProtFlags};

/// A mapping that the handler may replace. It is free while `start` is zero.
struct Slot {
    start: AtomicUsize,
    len: AtomicUsize,
}

static SLOTS: [Slot; 1024] =
    [const { Slot { start: AtomicUsize::new(0), len: AtomicUsize::new(0) } }; _];
static PREVIOUS_ACTION: OnceLock<libc::sigaction> = OnceLock::new();

struct Mapping {
    start: usize,
    len: usize,
    slot: Option<&'static Slot>,
}

/// `len` bytes of `file` from `offset`. They follow the file if it is written to, so the caller
/// must check that it was not before trusting what it made of them.
pub(super) fn map(file: &File, offset: u64, len: u64) -> io::Result<Bytes> {
    PREVIOUS_ACTION.get_or_init(install_handler);
    let lead = offset % rustix::param::page_size() as u64;
    let len = usize::try_from(lead.saturating_add(len)).map_err(io::Error::other)?;
    // SAFETY: the kernel chooses the address, so no memory in use is replaced.
    let start = unsafe {
        mm::mmap(ptr::null_mut(), len, ProtFlags::READ, MapFlags::PRIVATE, file, offset - lead)
    }?;
    let start = start.expose_provenance();
    let slot =
        SLOTS.iter().find(|slot| slot.start.compare_exchange(0, start, SeqCst, SeqCst).is_ok());
    let mapping = Mapping { start, len, slot };
    slot.ok_or_else(|| io::Error::other("too many files are mapped"))?.len.store(len, SeqCst);
    Ok(Bytes::from_owner(mapping).slice(lead as usize..))
}

impl AsRef<[u8]> for Mapping {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the range stays mapped and readable until `drop`. As with any mapped file, another
        // process can change the bytes; they are only ever parsed as untrusted input.
        unsafe { std::slice::from_raw_parts(ptr::with_exposed_provenance(self.start), self.len) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        if let Some(slot) = self.slot {
            slot.len.store(0, SeqCst);
            slot.start.store(0, SeqCst);
        }
        // SAFETY: this is the range that `map` made, and no borrow of it outlives `self`.
        let _ = unsafe { mm::munmap(ptr::with_exposed_provenance_mut(self.start), self.len) };
    }
}

type Handler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

fn install_handler() -> libc::sigaction {
    // SAFETY: all zeros is a valid `sigaction`, and the handler has the form that SA_SIGINFO asks for.
    unsafe {
        let (mut action, mut previous): (libc::sigaction, _) = (mem::zeroed(), mem::zeroed());
        action.sa_sigaction = on_bus_error as Handler as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        libc::sigaction(libc::SIGBUS, &action, &mut previous);
        previous
    }
}

extern "C" fn on_bus_error(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes a valid `siginfo_t`, which for this code holds an address.
    let fault = unsafe { ((*info).si_code == libc::BUS_ADRERR).then(|| (*info).si_addr().addr()) };
    if fault.is_some_and(replace_with_zeros) {
        return;
    }
    let Some(previous) = PREVIOUS_ACTION.get() else { return };
    // SAFETY: a handler is called in the form that it was installed with. `sigaction` and `raise`
    // may be called from a handler.
    unsafe {
        match previous.sa_sigaction {
            libc::SIG_DFL | libc::SIG_IGN => {
                libc::sigaction(signal, previous, ptr::null_mut());
                libc::raise(signal);
            }
            handler if previous.sa_flags & libc::SA_SIGINFO != 0 => {
                mem::transmute::<usize, Handler>(handler)(signal, info, context);
            }
            handler => mem::transmute::<usize, extern "C" fn(c_int)>(handler)(signal),
        }
    }
}

fn replace_with_zeros(address: usize) -> bool {
    SLOTS.iter().any(|slot| {
        let (start, len) = (slot.start.load(SeqCst), slot.len.load(SeqCst));
        if address.wrapping_sub(start) >= len || slot.start.load(SeqCst) != start {
            return false;
        }
        let (start, flags) =
            (ptr::with_exposed_provenance_mut(start), MapFlags::PRIVATE | MapFlags::FIXED);
        // SAFETY: the range is a mapping of ours, which the interrupted code keeps alive.
        unsafe { mm::mmap_anonymous(start, len, ProtFlags::READ, flags) }.is_ok()
    })
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    #[test]
    fn a_truncated_file_reads_as_zeros() {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&[7; 300_000]).unwrap();
        let bytes = super::map(&file, 10, 299_990).unwrap();
        assert_eq!((bytes.len(), bytes[0]), (299_990, 7));
        file.set_len(0).unwrap();
        assert_eq!(std::hint::black_box(&bytes)[200_000], 0);
    }
}
