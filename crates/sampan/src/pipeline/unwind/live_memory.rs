//! Reads a recorded thread's generated code while it lives, since its samples do not hold that.

use std::cell::RefCell;
use std::fs::File;
use std::os::unix::fs::FileExt;

use bytes::Bytes;
use sampan_data::Tid;

/// Keeps open the memory of the thread that was read last.
#[derive(Default)]
pub(super) struct LiveMemory {
    /// The file is `None` for a thread that is gone, or that we may not debug.
    open: RefCell<Option<(Tid, Option<File>)>>,
}

impl LiveMemory {
    /// Up to `len` bytes at `address`: fewer if the mapping ends first.
    pub(super) fn read(&self, thread: Tid, address: u64, len: u64) -> Option<Bytes> {
        let mut open = self.open.borrow_mut();
        open.take_if(|(known, _)| *known != thread);
        let (_, file) =
            open.get_or_insert_with(|| (thread, File::open(format!("/proc/{thread}/mem")).ok()));
        let file = file.as_ref()?;
        let mut bytes = vec![0; len as usize];
        let read = file.read_at(&mut bytes, address).ok().filter(|&read| read > 0)?;
        bytes.truncate(read);
        Some(bytes.into())
    }

    /// An open file stays with the program that the thread ran when it was opened.
    pub(super) fn forget(&mut self, thread: Tid) {
        self.open.get_mut().take_if(|(known, _)| *known == thread);
    }
}
