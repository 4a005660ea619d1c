//! Structs that start with their size, so that callers may be older or newer than the library.

use std::{mem, ptr, slice};

use super::{Failure, Outcome};
use crate::status::SAMPAN_ERROR_UNSUPPORTED;

const TAG: usize = size_of::<usize>();
/// More than any struct will have, so a larger size was never set.
const LIMIT: usize = 4096;

/// # Safety
///
/// The struct starts with a `usize`, has no padding, and is valid with all bytes zero.
pub(crate) unsafe trait Tagged: Copy {
    const NAME: &str;

    fn zeroed() -> Self {
        // SAFETY: that is what the trait promises.
        unsafe { mem::zeroed() }
    }
}

/// The size of the caller's struct.
///
/// # Safety
///
/// `pointer` is null, or its first field can be read.
unsafe fn size_at<T: Tagged>(pointer: *const T, name: &str) -> Outcome<usize> {
    // SAFETY: as the caller promises.
    let size = *unsafe { pointer.cast::<usize>().as_ref() }.ok_or_else(|| Failure::null(name))?;
    if !(TAG..=LIMIT).contains(&size) || !size.is_multiple_of(TAG) {
        let cure = format!("start it as SAMPAN_INIT({})", T::NAME);
        return Err(Failure::invalid(format!("`{name}` has the size {size}; {cure}")));
    }
    Ok(size)
}

/// Copies the caller's struct. The fields that it lacks are zero, and those that we lack must be.
///
/// # Safety
///
/// `pointer` is null, or as many bytes as its tag says can be read.
pub(crate) unsafe fn read_tagged<T: Tagged>(pointer: *const T, name: &str) -> Outcome<T> {
    // SAFETY: as the caller promises.
    let bytes = unsafe { slice::from_raw_parts(pointer.cast::<u8>(), size_at(pointer, name)?) };
    let (known, unknown) = bytes.split_at(bytes.len().min(size_of::<T>()));
    if unknown.iter().any(|&byte| byte != 0) {
        let version = env!("CARGO_PKG_VERSION");
        let message = format!(
            "`{name}` sets a field of {} that sampan {version} lacks; install a later library",
            T::NAME
        );
        return Err(Failure::new(SAMPAN_ERROR_UNSUPPORTED, message));
    }
    let mut value = T::zeroed();
    // SAFETY: these are whole fields of a `T`.
    unsafe { ptr::copy_nonoverlapping(known.as_ptr(), (&raw mut value).cast(), known.len()) };
    Ok(value)
}

/// Copies an array of the caller's, whose stride is the size of its first struct.
///
/// # Safety
///
/// `first` is null, or `count` structs of that size can be read.
pub(crate) unsafe fn read_tagged_array<T: Tagged>(
    first: *const T,
    count: usize,
    name: &str,
) -> Outcome<Vec<T>> {
    let read = |index: usize| {
        // SAFETY: as the caller promises. A struct is read only if it claims no more than its room.
        unsafe {
            let stride = size_at(first, name)?;
            let item = first.byte_add(index * stride);
            if size_at(item, name)? != stride {
                return Err(Failure::invalid(format!(
                    "`{name}` differ in size; give all the same"
                )));
            }
            read_tagged(item, name)
        }
    };
    (0..count).map(read).collect()
}

/// A struct of the caller's that awaits a result.
pub(crate) struct Blank<T> {
    pointer: *mut T,
    size: usize,
}

impl<T: Tagged> Blank<T> {
    /// # Safety
    ///
    /// `pointer` is null, or as many bytes as its tag says can be written while the result lives.
    pub(crate) unsafe fn new(pointer: *mut T, name: &str) -> Outcome<Self> {
        // SAFETY: as the caller promises.
        Ok(Self { pointer, size: unsafe { size_at(pointer, name) }? })
    }

    /// Writes the fields that both sides know, and zeros those that only the caller does.
    pub(crate) fn fill(self, value: T) -> Outcome {
        let known = self.size.min(size_of::<T>());
        let (from, to) = ((&raw const value).cast::<u8>(), self.pointer.cast::<u8>());
        // SAFETY: `TAG <= known <= size`, and `new` was promised `size` bytes.
        unsafe {
            ptr::copy_nonoverlapping(from.add(TAG), to.add(TAG), known - TAG);
            ptr::write_bytes(to.add(known), 0, self.size - known);
        }
        Ok(())
    }
}
