//! Recognises a binary's code that its process has copied into other memory at the same address.
//!
//! Loaders do that to get huge pages. The kernel reports no `munmap`, so the records look the same
//! as when a JIT takes the place of a closed library, and only the bytes tell the two apart.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use sampan_data::Mmap;
use sampan_event::procfs;
use sampan_stack::elf::FileOffset;

use super::undeleted;
use crate::symbolize::binary::Binary;
use crate::symbolize::memory;
use crate::symbolize::process::Process;

/// How many mappings are remembered. Code is moved as its program starts.
const REMEMBERED: usize = 512;
/// How many bytes must be those of the binary.
const COMPARED: u64 = 4096;

/// The latest mappings of binaries, newest first.
#[derive(Default)]
pub(super) struct RecentText(VecDeque<(Mmap, Weak<Binary>)>);

impl RecentText {
    pub fn add(&mut self, mmap: &Mmap, binary: &Arc<Binary>) {
        self.0.truncate(REMEMBERED - 1);
        self.0.push_front((mmap.clone(), Arc::downgrade(binary)));
    }

    /// If `copy` holds what a binary has at that address, makes it a mapping of that binary.
    pub fn recognise(&self, copy: &mut Mmap) -> Option<Arc<Binary>> {
        copy.build_id().is_none().then_some(())?;
        let mut own = self.0.iter().filter(|(original, _)| original.pid == copy.pid);
        // In `/proc`, what is left of the original ends where the copy starts.
        let (original, binary) = own.find(|(original, _)| {
            copy.start.checked_sub(original.start).is_some_and(|into| into <= original.len)
        })?;
        let (binary, offset) =
            (binary.upgrade()?, original.offset.checked_add(copy.start - original.start)?);
        let len = COMPARED.min(binary.elf().source().len().checked_sub(offset)?);
        let expected = binary.elf().read(FileOffset(offset), len)?;
        // New memory is all zeros, as is the padding after a binary's code.
        expected.iter().find(|&&byte| byte != 0)?;
        let found = memory::read(&Process::find(copy.pid)?.folder, copy.start, len)?;
        (found == expected).then_some(())?;
        // The bytes also agree if the binary has since been loaded there again.
        let now = procfs::mappings(copy.pid).ok()?;
        let now = now.iter().find(|mapping| mapping.range.contains(&copy.start))?;
        (undeleted(now.path.as_ref()) != undeleted(&original.path)).then_some(())?;
        (copy.path, copy.identity) = (original.path.clone(), original.identity);
        (copy.offset, copy.flags) = (offset, original.flags);
        Some(binary)
    }
}
