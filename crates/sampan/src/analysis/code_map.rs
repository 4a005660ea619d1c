//! Finds the module that an address of a sample lies in.

use std::sync::Arc;

use sampan_data::CpuMode;
use sampan_stack::unwind::UNKNOWN_CALLER;

use super::tasks::Space;
use super::{Module, Site};

/// The modules at the addresses of one process and of the kernel.
pub(crate) struct CodeMap<'a> {
    pub(super) process: &'a Space,
    pub(super) kernel: &'a Space,
    pub(super) fallbacks: &'a [Arc<Module>; 3],
}

impl<'a> CodeMap<'a> {
    /// Two maps with the same generations give the same answers.
    pub(crate) fn generations(&self) -> [u64; 2] {
        [self.process.generation(), self.kernel.generation()]
    }

    /// The module that holds `site`, and the place in it. A site of unknown mode may be anyone's.
    #[inline]
    pub(crate) fn find(&self, (mode, address): Site) -> (&'a Arc<Module>, u64) {
        let [kernel, guest, unknown] = self.fallbacks;
        let (region, fallback) = match mode {
            CpuMode::Kernel if address == UNKNOWN_CALLER - 1 => (None, unknown),
            CpuMode::Kernel => (self.kernel.find(address), kernel),
            CpuMode::GuestKernel => (None, guest),
            CpuMode::User => (self.process.find(address), unknown),
            CpuMode::Unknown => {
                // Old recordings map the kernel from address 0. No kernel lies in the first 2 GB.
                let in_kernel = || self.kernel.find(address).filter(|_| address >= 1 << 31);
                let fallback = if address.cast_signed() < 0 { kernel } else { unknown };
                (self.process.find(address).or_else(in_kernel), fallback)
            }
            _ => (None, unknown),
        };
        region.map_or((fallback, address), |region| (&region.content, region.offset_of(address)))
    }
}
