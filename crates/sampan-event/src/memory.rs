//! Reads another process's memory with process_vm_readv(), which needs the rights of `PTRACE_MODE_ATTACH`.

use std::io;

use sampan_data::Tid;

/// Fills `bytes` from the memory of a thread's process, as far as that can be read.
pub fn read(tid: Tid, address: u64, bytes: &mut [u8]) -> io::Result<usize> {
    read_ranges(tid, &[range(address, bytes.len())], bytes)
}

/// Fills equal parts of `bytes` from each of `addresses`, up to the first that cannot be read.
pub fn read_blocks(tid: Tid, addresses: &[u64], bytes: &mut [u8]) -> io::Result<usize> {
    let Some(len) = bytes.len().checked_div(addresses.len()) else { return Ok(0) };
    let runs = addresses.chunk_by(|&one, &next| one.wrapping_add(len as u64) == next);
    read_ranges(tid, &Vec::from_iter(runs.map(|run| range(run[0], run.len() * len))), bytes)
}

fn range(address: u64, iov_len: usize) -> libc::iovec {
    libc::iovec { iov_base: std::ptr::without_provenance_mut(address as usize), iov_len }
}

fn read_ranges(tid: Tid, remote: &[libc::iovec], bytes: &mut [u8]) -> io::Result<usize> {
    let local = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
    let (tid, count) = (tid.get().cast_signed(), remote.len() as _);
    // SAFETY: the kernel writes only within `bytes`, and checks the other addresses itself.
    let read = unsafe { libc::process_vm_readv(tid, &local, 1, remote.as_ptr(), count, 0) };
    usize::try_from(read).map_err(|_| io::Error::last_os_error())
}
