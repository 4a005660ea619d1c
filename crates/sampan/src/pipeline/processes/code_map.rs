//! Finds the module that an address of a sample lies in.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use sampan_data::{CpuMode, KERNEL_MAPPING, Record};
use sampan_profile::{ModuleKind, UNKNOWN_MODULE};
use sampan_stack::unwind::UNKNOWN_CALLER;

use super::{ModuleTable, Space};
use crate::pipeline::callchain::FrameAddress;
use crate::symbolize::module::named_key;
use crate::symbolize::{GENERATED_CODE, Module, Origin, RuntimeAddress};

/// The part of the address space that all processes share.
pub(crate) struct KernelSpace {
    pub(super) space: Space,
    /// The modules for the kernel's addresses outside its mappings, for a guest kernel's, for [`GENERATED_CODE`], and
    /// for all others.
    fallbacks: [Arc<Module>; 4],
    /// The module of each language's functions.
    languages: Vec<Arc<Module>>,
    /// For a prelude: the record that mapped each module of the running kernel, by the module's index.
    pub(super) records: FxHashMap<usize, Record>,
}

impl KernelSpace {
    pub(super) fn new(modules: &mut ModuleTable) -> Self {
        let fallbacks = [
            (KERNEL_MAPPING, Origin::Kernel, ModuleKind::Kernel),
            ("[guest.kernel.kallsyms]", Origin::Unknown, ModuleKind::Kernel),
            ("[jit]", Origin::Unknown, ModuleKind::Jit),
            (UNKNOWN_MODULE, Origin::Unknown, ModuleKind::Unknown),
        ];
        let fallbacks = fallbacks.map(|(name, origin, kind)| {
            modules.insert(named_key(name.as_bytes()), origin, name.as_bytes(), None, kind)
        });
        let languages = sampan_runtimes::LANGUAGES.iter().map(|language| {
            let name = format!("[{}]", language.name).into_bytes();
            modules.insert(named_key(&name), Origin::Runtime, &name, None, ModuleKind::Runtime)
        });
        Self {
            space: Space::default(),
            fallbacks,
            languages: languages.collect(),
            records: FxHashMap::default(),
        }
    }

    pub(crate) fn beside<'a>(&'a self, process: &'a Space) -> CodeMap<'a> {
        CodeMap {
            process,
            kernel: &self.space,
            fallbacks: &self.fallbacks,
            languages: &self.languages,
        }
    }

    /// Forgets the records of the modules that have been unloaded.
    pub(crate) fn forget_unmapped(&mut self) {
        let mapped = || self.space.regions().map(|region| region.content.index);
        if self.records.len() > mapped().count() {
            let mapped: FxHashSet<_> = mapped().collect();
            self.records.retain(|index, _| mapped.contains(index));
        }
    }
}

/// The modules at the addresses of one process and of the kernel.
pub(crate) struct CodeMap<'a> {
    process: &'a Space,
    kernel: &'a Space,
    fallbacks: &'a [Arc<Module>; 4],
    languages: &'a [Arc<Module>],
}

impl<'a> CodeMap<'a> {
    /// Two maps with the same generations give the same answers.
    pub(crate) fn generations(&self) -> [u64; 2] {
        [self.process.generation(), self.kernel.generation()]
    }

    /// The module that holds an address, and the offset in it. An address of unknown mode may be the kernel's too.
    #[inline]
    pub(crate) fn find(&self, (mode, address): FrameAddress) -> (&'a Arc<Module>, u64) {
        let [kernel, guest, generated, unknown] = self.fallbacks;
        let (region, fallback) = match mode {
            CpuMode::Kernel if address == UNKNOWN_CALLER - 1 => (None, unknown),
            CpuMode::Kernel => (self.kernel.find(address), kernel),
            CpuMode::GuestKernel => (None, guest),
            CpuMode::User if address == GENERATED_CODE => return (generated, 0),
            CpuMode::User => match RuntimeAddress::at(address) {
                Some(at) => (None, &self.languages[at.language]),
                None => (self.process.find(address), unknown),
            },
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
