//! Names the intrinsics and other stubs that share a blob, from the machine's list of `StubCodeDesc`s.
//!
//! The machine's tables leave that list out, so it is found by its symbol. A stripped one has only the names of blobs.

use std::ops::Range;

use sampan_capture::Memory;

use super::vm_structs::c_string;
use crate::Program;

const LIST: &str = "_ZN12StubCodeDesc5_listE";
const MOST_STUBS: usize = 2048;
/// After the next one and the group.
const NAME: u64 = 16;

/// The address of the variable that holds the newest.
pub fn list_in(program: &Program) -> Option<u64> {
    Some(program.symbols(&|name| name == LIST).pop()?.1.start)
}

pub struct StubNames {
    list: Option<u64>,
    /// The offset of the start and the end. JDK 8 has an index before them.
    bounds: u64,
    /// With the address of each one's name.
    stubs: Vec<(Range<u64>, u64)>,
    /// The newest that has been read whole.
    newest: Option<u64>,
}

impl StubNames {
    pub fn new(list: Option<u64>, version: u64) -> Self {
        Self { list, bounds: if version == 8 { 32 } else { 24 }, stubs: Vec::new(), newest: None }
    }

    pub fn at(&mut self, address: u64, memory: &mut dyn Memory) -> Option<String> {
        // Some are made late, by a compiler's thread.
        let newest = memory.pointer(self.list?, 0);
        if newest != self.newest {
            self.read(newest, memory);
        }
        let (_, name) = self.stubs.iter().find(|(code, _)| code.contains(&address))?;
        Some(c_string(memory, *name)).filter(|name| !name.is_empty())
    }

    fn read(&mut self, newest: Option<u64>, memory: &mut dyn Memory) {
        let mut next = newest;
        let stub = || {
            let at = next?;
            next = memory.pointer(at, 0);
            let [start, end, name] =
                [self.bounds, self.bounds + 8, NAME].map(|it| memory.pointer(at, it));
            Some((start.unwrap_or(0)..end.unwrap_or(0), name?))
        };
        self.stubs = std::iter::from_fn(stub).take(MOST_STUBS).collect();
        // One that is still being made has no end.
        self.newest = newest.filter(|_| self.stubs.first().is_some_and(|(code, _)| code.end != 0));
    }
}
