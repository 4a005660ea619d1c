//! The memory that a recipe reads in user space: a live process's, or plain bytes.

use rustc_hash::FxHashMap;
use sampan_data::Tid;
use sampan_event::memory;

/// Small reads are rounded out to blocks of this size, none of which straddles two pages.
const BLOCK: usize = 1024;
/// The most blocks that are read ahead. process_vm_readv() takes no more ranges.
const MOST_READ_AHEAD: usize = 1024;

/// The memory of a process. None of its contents can be trusted.
pub trait Memory {
    /// Fills `bytes` from `address` on, as far as that can be read, and says how far that is.
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> usize;

    /// The same, as of now, where reads are otherwise cached.
    fn read_anew(&mut self, address: u64, bytes: &mut [u8]) -> usize {
        self.read(address, bytes)
    }
}

impl dyn Memory + '_ {
    /// The little-endian unsigned integer of `size` bytes, at most 8, at `address`.
    pub fn integer(&mut self, address: u64, size: usize) -> Option<u64> {
        let mut word = [0; 8];
        (self.read(address, &mut word[..size]) == size).then(|| u64::from_le_bytes(word))
    }

    /// The pointer at `offset` in the structure at `address`, unless either is null.
    pub fn pointer(&mut self, address: u64, offset: u64) -> Option<u64> {
        (address != 0).then(|| self.integer(address.wrapping_add(offset), 8))?.filter(|&it| it != 0)
    }

    /// Exactly `len` bytes. The caller bounds `len`.
    pub fn bytes(&mut self, address: u64, len: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; len];
        (self.read(address, &mut bytes) == len).then_some(bytes)
    }
}

/// Memory that is given as addresses with the bytes that lie there.
#[derive(Clone, Debug, Default)]
pub struct Segments(pub Vec<(u64, Vec<u8>)>);

impl Memory for Segments {
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> usize {
        let mut tails = self.0.iter().filter_map(|(start, held)| {
            held.get(usize::try_from(address.checked_sub(*start)?).ok()?..)
        });
        let tail = tails.find(|tail| !tail.is_empty()).unwrap_or_default();
        let len = tail.len().min(bytes.len());
        bytes[..len].copy_from_slice(&tail[..len]);
        len
    }
}

/// The memory of a live process. It reads each block once, until [`renew`](Self::renew).
pub struct ProcessMemory {
    thread: Tid,
    /// By address: where a block lies in `bytes`, and whether it has been asked for.
    blocks: FxHashMap<u64, (usize, bool)>,
    bytes: Vec<u8>,
    /// The blocks that have been asked for.
    used: Vec<u64>,
}

impl ProcessMemory {
    /// That of the process which `thread` belongs to.
    pub fn new(thread: Tid) -> Self {
        Self { thread, blocks: FxHashMap::default(), bytes: Vec::new(), used: Vec::new() }
    }

    /// Forgets all that was read, and turns to `thread`.
    ///
    /// A thread's next capture mostly needs the same blocks as its last, so those are read ahead in one system call.
    pub fn renew(&mut self, thread: Tid) {
        let is_same = std::mem::replace(&mut self.thread, thread) == thread;
        self.used.truncate(if is_same { MOST_READ_AHEAD } else { 0 });
        self.bytes.resize(self.used.len() * BLOCK, 0);
        // Each range costs a walk of the page tables, and neighbours become one.
        self.used.sort_unstable();
        let read = memory::read_blocks(thread, &self.used, &mut self.bytes).unwrap_or(0) / BLOCK;
        self.blocks.clear();
        let blocks = self.used.drain(..).take(read).enumerate();
        self.blocks.extend(blocks.map(|(index, address)| (address, (index * BLOCK, false))));
    }

    fn block(&mut self, address: u64) -> Option<&[u8]> {
        if !self.blocks.contains_key(&address) {
            let mut block = [0; BLOCK];
            memory::read(self.thread, address, &mut block).ok().filter(|&read| read == BLOCK)?;
            self.blocks.insert(address, (self.bytes.len(), false));
            self.bytes.extend_from_slice(&block);
        }
        let (start, is_used) = self.blocks.get_mut(&address)?;
        self.used.extend((!std::mem::replace(is_used, true)).then_some(address));
        Some(&self.bytes[*start..][..BLOCK])
    }
}

impl Memory for ProcessMemory {
    fn read_anew(&mut self, address: u64, bytes: &mut [u8]) -> usize {
        memory::read(self.thread, address, bytes).unwrap_or(0)
    }

    fn read(&mut self, address: u64, bytes: &mut [u8]) -> usize {
        if bytes.len() > BLOCK {
            return self.read_anew(address, bytes);
        }
        let mut done = 0;
        while done < bytes.len() {
            let at = address.wrapping_add(done as u64);
            let offset = at as usize % BLOCK;
            // Recipes follow null pointers too. Nothing is mapped there, so the system call can be saved.
            let Some(block) = (at >= 4096).then(|| self.block(at - offset as u64)).flatten() else {
                break;
            };
            let len = (BLOCK - offset).min(bytes.len() - done);
            bytes[done..][..len].copy_from_slice(&block[offset..][..len]);
            done += len;
        }
        done
    }
}
