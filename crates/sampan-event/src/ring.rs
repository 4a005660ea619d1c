//! Maps an event's ring buffer, as large as the limit on locked memory allows, and drains its records.

use std::ffi::c_void;
use std::mem::offset_of;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering};

use perf_event_open_sys::bindings::perf_event_mmap_page;
use rustix::io::Errno;
use rustix::mm::{MapFlags, ProtFlags};

use crate::{Descriptor, Error, ErrorKind};

const HEADER_SIZE: usize = 8;

/// Why rings were not mapped.
#[derive(Debug)]
pub enum MapError {
    /// `EPERM`, which means that the locked-memory allowance is spent, or `ENOMEM`. A smaller ring may fit.
    NoRoom,
    /// No other size would help.
    Other(Error),
}

/// Calls `map` with each of `sizes`, best first, until its rings fit. `action` completes "cannot ...".
pub fn map_first_that_fits<S, T>(
    action: &str,
    sizes: impl IntoIterator<Item = S>,
    mut map: impl FnMut(S) -> Result<T, MapError>,
) -> Result<T, Error> {
    for size in sizes {
        match map(size) {
            Ok(mapped) => return Ok(mapped),
            Err(MapError::NoRoom) => {}
            Err(MapError::Other(error)) => return Err(error),
        }
    }
    let message = format!(
        "cannot {action}: no locked memory is left for the kernel's rings; stop other profilers, or raise \
         `ulimit -l` or kernel.perf_event_mlock_kb"
    );
    Err(Error::new(ErrorKind::Exhausted, message))
}

/// A mapped ring. It stays valid after its descriptor is closed.
#[derive(Debug)]
pub struct Ring {
    base: NonNull<c_void>,
    page_size: usize,
    capacity: usize,
    /// The process that mapped it. A forked child lacks the mapping (`VM_DONTCOPY`), and must not unmap that address.
    owner: u32,
    /// Holds a copy of the one record that wraps around the ring's end.
    scratch: Vec<u8>,
}

// SAFETY: the mapping belongs to no thread, and consuming from it needs `&mut self`.
unsafe impl Send for Ring {}

impl Ring {
    /// Maps `wanted` bytes on `owner`, halving them down to `least` or a page until they fit.
    pub fn map_up_to(
        action: &str,
        owner: &Descriptor,
        wanted: usize,
        least: usize,
    ) -> Result<Self, Error> {
        let least = least.max(rustix::param::page_size());
        let halve = |size: &usize| Some(size / 2).filter(|&half| half >= least);
        let sizes = std::iter::successors(Some(wanted.max(least)), halve);
        map_first_that_fits(action, sizes, |size| Self::map(owner, size))
    }

    /// Maps a ring of at least `capacity` bytes.
    pub fn map(descriptor: &Descriptor, capacity: usize) -> Result<Self, MapError> {
        let page_size = rustix::param::page_size();
        let capacity =
            capacity.max(page_size).checked_next_power_of_two().ok_or(MapError::NoRoom)?;
        let (length, access) = (page_size + capacity, ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: the kernel picks the address, so no memory in use is replaced.
        let base = unsafe {
            rustix::mm::mmap(std::ptr::null_mut(), length, access, MapFlags::SHARED, descriptor, 0)
        };
        let base = base.map_err(|errno| match errno {
            Errno::PERM | Errno::NOMEM => MapError::NoRoom,
            _ => MapError::Other(Error::io("map a ring", errno)),
        })?;
        let base = NonNull::new(base).ok_or(MapError::NoRoom)?;
        Ok(Self { base, page_size, capacity, owner: std::process::id(), scratch: Vec::new() })
    }

    /// The number of bytes that the ring holds.
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// Makes draining free of allocation, as long as no record is larger than this.
    pub fn expect_records_of(&mut self, bytes: usize) {
        self.scratch.reserve(bytes);
    }

    /// Gives each waiting record, header included, to `visit`, and frees its space.
    pub fn drain(&mut self, mut visit: impl FnMut(&[u8])) {
        // SAFETY: both words lie aligned in the first page, which stays mapped while `self` lives.
        let [head, tail] = [
            offset_of!(perf_event_mmap_page, data_head),
            offset_of!(perf_event_mmap_page, data_tail),
        ]
        .map(|offset| unsafe { self.base.byte_add(offset).cast::<AtomicU64>().as_ref() });
        let (mut position, end) = (tail.load(Ordering::Relaxed), head.load(Ordering::Acquire));
        // If two CPUs write at once, data_head can step back behind data_tail. Following it would repeat records.
        let Ok(waiting) = u64::try_from(end.wrapping_sub(position).cast_signed()) else { return };
        let waiting = waiting.min(self.capacity as u64) as usize;
        let start = position as usize & (self.capacity - 1);
        let before_wrap = waiting.min(self.capacity - start);
        // SAFETY: the data follows the first page, and both parts lie within it. The kernel does not write
        // between the tail and the head, and the tail only passes bytes that are not read again.
        let (first, second) = unsafe {
            let data = self.base.byte_add(self.page_size).cast::<u8>().as_ptr();
            (
                std::slice::from_raw_parts(data.add(start), before_wrap),
                std::slice::from_raw_parts(data, waiting - before_wrap),
            )
        };
        split_records(first, second, &mut self.scratch, |record| {
            visit(record);
            position = position.wrapping_add(record.len() as u64);
            tail.store(position, Ordering::Release);
        });
        tail.store(end, Ordering::Release);
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        if self.owner == std::process::id() {
            // SAFETY: this is the mapping that `map` made, and nothing borrows from it any more.
            let _ =
                unsafe { rustix::mm::munmap(self.base.as_ptr(), self.page_size + self.capacity) };
        }
    }
}

/// Visits the records in `first` followed by `second`, copying only the one that lies in both.
fn split_records<'a>(
    mut first: &'a [u8],
    mut second: &'a [u8],
    scratch: &mut Vec<u8>,
    mut visit: impl FnMut(&[u8]),
) {
    loop {
        if first.is_empty() {
            first = std::mem::take(&mut second);
        }
        // Records are multiples of eight bytes long, so a header never wraps.
        let Some(header) = first.first_chunk::<HEADER_SIZE>() else { return };
        let size = usize::from(u16::from_ne_bytes([header[6], header[7]]));
        if size < HEADER_SIZE {
            return;
        }
        if let Some((record, rest)) = first.split_at_checked(size) {
            visit(record);
            first = rest;
        } else {
            let Some((end, rest)) = second.split_at_checked(size - first.len()) else { return };
            scratch.clear();
            scratch.extend_from_slice(first);
            scratch.extend_from_slice(end);
            visit(scratch);
            (first, second) = (rest, &[]);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn record(words: &[u64]) -> Vec<u8> {
        let size = (HEADER_SIZE + size_of_val(words)) as u16;
        let mut bytes = vec![9, 0, 0, 0, 0, 0];
        bytes.extend(size.to_ne_bytes());
        bytes.extend(words.iter().flat_map(|word| word.to_ne_bytes()));
        bytes
    }

    #[test]
    fn only_a_lack_of_room_leads_to_a_smaller_ring() {
        let up_to = |most| move |size| if size <= most { Ok(size) } else { Err(MapError::NoRoom) };
        assert_eq!(map_first_that_fits("record", [8, 4, 2], up_to(5)).unwrap(), 4);
        let error = map_first_that_fits("record", [8, 4, 2], up_to(1)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Exhausted);
        let broken = |size| {
            if size == 8 { Err(MapError::Other(Error::io("map", Errno::INVAL))) } else { Ok(()) }
        };
        assert!(map_first_that_fits("record", [8, 4], broken).is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn records_come_out_whole_wherever_the_ring_wraps(
            bodies in prop::collection::vec(prop::collection::vec(any::<u64>(), 0..12), 0..12),
        ) {
            let records: Vec<_> = bodies.iter().map(|words| record(words)).collect();
            let bytes = records.concat();
            for wrap in (0..=bytes.len()).step_by(8) {
                let mut seen = Vec::new();
                split_records(&bytes[..wrap], &bytes[wrap..], &mut Vec::new(), |record| seen.push(record.to_vec()));
                prop_assert_eq!(&seen, &records);
            }
        }

        #[test]
        fn arbitrary_bytes_are_visited_at_most_once(first in any::<Vec<u8>>(), second in any::<Vec<u8>>()) {
            let mut seen = Vec::new();
            split_records(&first, &second, &mut Vec::new(), |record| seen.extend_from_slice(record));
            prop_assert!([first, second].concat().starts_with(&seen));
        }
    }
}
