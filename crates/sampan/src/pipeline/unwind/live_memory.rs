//! Reads a recorded thread's memory while it lives, for what its samples do not hold.

use std::cell::RefCell;
use std::fs::File;
use std::os::unix::fs::FileExt;

use bytes::Bytes;
use sampan_data::Tid;
use sampan_stack::unwind::Memory;

/// How much of a stack is read at once. No page is smaller, so a piece is mapped whole or not at all.
const PIECE: u64 = 4096;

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

    /// The stack of `thread` as it is now. Nothing is read until a word is asked for.
    pub(super) fn stack(&self, thread: Tid) -> LiveStack<'_> {
        LiveStack { memory: self, thread, piece: RefCell::default() }
    }

    /// An open file stays with the program that the thread ran when it was opened.
    pub(super) fn forget(&mut self, thread: Tid) {
        self.open.get_mut().take_if(|(known, _)| *known == thread);
    }
}

pub(super) struct LiveStack<'a> {
    memory: &'a LiveMemory,
    thread: Tid,
    /// The piece that was read last, with its address.
    piece: RefCell<(u64, Bytes)>,
}

impl Memory for LiveStack<'_> {
    fn word(&self, address: u64) -> Option<u64> {
        let (start, offset) = (address - address % PIECE, (address % PIECE) as usize);
        let mut piece = self.piece.borrow_mut();
        if piece.0 != start {
            *piece = (start, self.memory.read(self.thread, start, PIECE)?);
        }
        Some(u64::from_le_bytes(*piece.1.get(offset..)?.first_chunk()?))
    }
}
