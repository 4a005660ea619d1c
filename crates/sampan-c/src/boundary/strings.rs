//! Copies of text that end in a zero and live as long as their handle.

use std::borrow::Borrow;
use std::ffi::{OsStr, c_char};
use std::hash::{Hash, Hasher};
use std::os::unix::ffi::OsStrExt;
use std::sync::{Mutex, PoisonError};

use rustc_hash::FxHashSet;

use super::{Failure, Outcome};

/// Holds each distinct text once. It allocates nothing until it is used.
#[derive(Default)]
pub(crate) struct Strings(Mutex<FxHashSet<Terminated>>);

impl Strings {
    pub(crate) fn of(&self, text: impl AsRef<OsStr>) -> *const c_char {
        let bytes = text.as_ref().as_bytes();
        if bytes.is_empty() {
            return c"".as_ptr();
        }
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = all.get(bytes) {
            return known.0.as_ptr().cast();
        }
        let copy = Terminated([bytes, &[0]].concat());
        let pointer = copy.0.as_ptr().cast();
        all.insert(copy);
        pointer
    }

    /// One item of a list, or the end.
    pub(crate) fn at(&self, list: &[impl AsRef<str>], index: usize) -> Outcome<*const c_char> {
        Ok(self.of(list.get(index).ok_or(Failure::END)?.as_ref()))
    }
}

/// Bytes and a zero, which are looked up without the zero.
#[derive(PartialEq, Eq)]
struct Terminated(Vec<u8>);

impl Borrow<[u8]> for Terminated {
    fn borrow(&self) -> &[u8] {
        &self.0[..self.0.len() - 1]
    }
}

impl Hash for Terminated {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Borrow::<[u8]>::borrow(self).hash(state);
    }
}
