//! What is known of a process's generated code besides its mappings. A fork copies it, and an exec ends it.

use std::ops::Range;
use std::sync::Arc;

use sampan_data::Mmap;
use sampan_stack::elf::FileOffset;
use sampan_stack::space::{AddressSpace, Region};

use crate::symbolize::{DumpedFunction, Module};

#[derive(Clone, Default)]
pub(crate) struct GeneratedCode {
    /// The latest function of its jitdumps at each address. `None` where several have been, at unknown times.
    pub(crate) dumped: AddressSpace<Option<Arc<DumpedFunction>>>,
    /// The time up to which the jitdumps are known to be whole.
    pub(crate) known_until: u64,
    /// The run-time addresses of LuaJIT's interpreter.
    pub(crate) luajit: Option<Range<u64>>,
}

impl GeneratedCode {
    /// The function that was at `address` through all of `time`, with the addresses that are still its own.
    pub(crate) fn function(
        &self,
        address: u64,
        time: Range<u64>,
    ) -> Option<(&Arc<DumpedFunction>, Range<u64>)> {
        let Region { start, end, content, .. } = self.dumped.find(address)?;
        let holds =
            |it: &&Arc<DumpedFunction>| it.since <= time.start && time.end <= self.known_until;
        Some((content.as_ref().filter(holds)?, *start..*end))
    }

    /// Forgets the functions in `addresses`, which a reading of `/proc` that began at `time` found unmapped.
    pub(crate) fn forget(&mut self, addresses: Range<u64>, time: u64) {
        let is_gone = |it: &&Region<Option<Arc<DumpedFunction>>>| {
            it.content.as_ref().is_some_and(|it| it.since <= time)
        };
        let gone = self.dumped.overlapping(addresses).filter(is_gone).map(|it| it.start..it.end);
        gone.collect::<Vec<_>>().into_iter().for_each(|addresses| self.dumped.unmap(addresses));
    }

    /// Takes note if `mmap` maps LuaJIT. A file's binaries are opened only when needed, so there its path must say so.
    pub(super) fn add_mapping(&mut self, mmap: &Mmap, module: &Module, is_live: bool) {
        let is_named_so = || mmap.path.to_string_lossy().contains("luajit");
        let interpreter = || {
            let binary = (is_live || is_named_so()).then(|| module.binary())??;
            let Range { start, end } = binary.luajit_interpreter()?;
            let first = binary.elf().address_of_mapping(FileOffset(mmap.offset), mmap.len)?;
            let start_in_mapping = start.0.checked_sub(first.0).filter(|&into| into < mmap.len)?;
            let address = mmap.start.checked_add(start_in_mapping)?;
            Some(address..address.checked_add(end.0.checked_sub(start.0)?)?)
        };
        let is_replaced = |old: &mut Range<u64>| old.start.wrapping_sub(mmap.start) < mmap.len;
        self.luajit.take_if(is_replaced);
        self.luajit = self.luajit.take().or_else(interpreter);
    }
}
