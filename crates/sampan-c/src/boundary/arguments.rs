//! Turns the caller's pointers into safe values, or into errors that name them.
//!
//! Each function is `unsafe` for the same reason: its pointer must be null, or be valid for that
//! use until the call returns.

use std::ffi::{CStr, OsStr, c_char};
use std::fs::File;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::os::fd::FromRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::{ptr, slice};

pub(crate) use super::tagged::read_tagged as options;
use super::tagged::{Blank, Tagged};
use super::{Failure, Outcome, guard};
use crate::status::{SAMPAN_ERROR_NULL, sampan_status};

/// A handle. It is `Sync`, since the header lets threads share it.
pub(crate) unsafe fn handle<'a, T: Sync>(pointer: *const T, name: &str) -> Outcome<&'a T> {
    // SAFETY: see the top of the file.
    unsafe { pointer.as_ref() }.ok_or_else(|| Failure::null(name))
}

/// A pointer that the function reads by itself.
pub(crate) unsafe fn raw<T>(pointer: *const T, name: &str) -> Outcome<*const T> {
    if pointer.is_null() { Err(Failure::null(name)) } else { Ok(pointer) }
}

/// A descriptor that stays the caller's, and so is never closed.
pub(crate) unsafe fn descriptor(fd: i32, _name: &str) -> Outcome<ManuallyDrop<File>> {
    if fd < 0 {
        return Err(Failure::invalid(format!("{fd} is not a descriptor")));
    }
    // SAFETY: the caller promises a descriptor of its own, which stays open until the call returns.
    Ok(ManuallyDrop::new(unsafe { File::from_raw_fd(fd) }))
}

/// A struct to fill.
pub(crate) unsafe fn result<T: Tagged>(pointer: *mut T, name: &str) -> Outcome<Blank<T>> {
    // SAFETY: see the top of the file.
    unsafe { Blank::new(pointer, name) }
}

/// The place for a number or a pointer.
pub(crate) struct OutParameter<'a, T>(&'a mut MaybeUninit<T>);

impl<T> OutParameter<'_, T> {
    pub(crate) fn set(self, value: T) -> Outcome {
        self.0.write(value);
        Ok(())
    }
}

impl<T> OutParameter<'_, *mut T> {
    /// Hands over a new handle.
    pub(crate) fn give(self, handle: T) -> Outcome {
        self.set(Box::into_raw(Box::new(handle)))
    }
}

pub(crate) unsafe fn place<'a, T>(pointer: *mut T, name: &str) -> Outcome<OutParameter<'a, T>> {
    // SAFETY: see the top of the file.
    let place = unsafe { pointer.cast::<MaybeUninit<T>>().as_mut() };
    place.map(OutParameter).ok_or_else(|| Failure::null(name))
}

/// The place for a new handle, which is null until there is one.
pub(crate) unsafe fn new<'a, T>(
    pointer: *mut *mut T,
    name: &str,
) -> Outcome<OutParameter<'a, *mut T>> {
    // SAFETY: see the top of the file.
    let place = unsafe { place(pointer, name) }?;
    place.0.write(ptr::null_mut());
    Ok(place)
}

/// Null sets no message, so that cleaning up after a failure keeps the message of that.
pub(crate) unsafe fn free<T>(handle: *mut T) -> sampan_status {
    if handle.is_null() {
        return SAMPAN_ERROR_NULL;
    }
    guard(|| {
        // SAFETY: it came from `OutParameter::give`, and nobody uses it any more.
        drop(unsafe { Box::from_raw(handle) });
        Ok(())
    })
}

pub(crate) unsafe fn optional_path<'a>(pointer: *const c_char) -> Option<&'a Path> {
    // SAFETY: see the top of the file.
    let text = (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) })?;
    Some(Path::new(OsStr::from_bytes(text.to_bytes())))
}

pub(crate) unsafe fn path<'a>(pointer: *const c_char, name: &str) -> Outcome<&'a Path> {
    // SAFETY: see the top of the file.
    unsafe { optional_path(pointer) }.ok_or_else(|| Failure::null(name))
}

pub(crate) unsafe fn text<'a>(pointer: *const c_char, name: &str) -> Outcome<&'a str> {
    // SAFETY: see the top of the file.
    let bytes = unsafe { path(pointer, name) }?;
    bytes.to_str().ok_or_else(|| Failure::invalid(format!("`{name}` is not UTF-8: {bytes:?}")))
}

pub(crate) unsafe fn optional_text<'a>(
    pointer: *const c_char,
    name: &str,
) -> Outcome<Option<&'a str>> {
    // SAFETY: see the top of the file.
    (!pointer.is_null()).then(|| unsafe { text(pointer, name) }).transpose()
}

/// An array, which may be null if it is empty.
pub(crate) unsafe fn items<'a, T>(first: *const T, count: usize, name: &str) -> Outcome<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    if count > isize::MAX as usize / size_of::<T>() {
        return Err(Failure::invalid(format!("`{name}` cannot have {count} items")));
    }
    // SAFETY: see the top of the file.
    Ok(unsafe { slice::from_raw_parts(raw(first, name)?, count) })
}

pub(crate) unsafe fn texts<'a>(
    first: *const *const c_char,
    count: usize,
    name: &str,
) -> Outcome<Vec<&'a str>> {
    // SAFETY: see the top of the file.
    unsafe { items(first, count, name)?.iter().map(|&item| text(item, name)).collect() }
}

/// An array of strings that ends in null, as `execv` takes it.
pub(crate) unsafe fn words<'a>(first: *const *const c_char, name: &str) -> Outcome<Vec<&'a Path>> {
    // SAFETY: see the top of the file. Nothing is read past the null.
    unsafe {
        let first = raw(first, name)?;
        Ok((0..).map_while(|index| optional_path(*first.add(index))).collect())
    }
}
