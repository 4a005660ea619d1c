//! The functions of the kernel and its modules.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use rustc_hash::FxHashMap;
use sampan_data::{
    BuildId, BuildIdRecord, CpuMode, FileIdentity, KERNEL_MAPPING, Ksymbol, Mmap, Record, Warning,
};

use super::{Context, SymbolSource};
use crate::lock::lock;
use crate::symbolize::module::keep_kernel_mapping;
use crate::symbolize::{Kernel, Module, Origin, Symbol};

pub(super) struct KernelSymbols {
    /// For a file it is made at the first lookup, when the kernel's mappings have all been read.
    kernel: OnceLock<Arc<Kernel>>,
    recorded: Mutex<RecordedKernel>,
}

/// What a file has said of its kernel so far.
#[derive(Default)]
struct RecordedKernel {
    build_ids: FxHashMap<PathBuf, BuildId>,
    mappings: Vec<Mmap>,
    ksymbols: Vec<Ksymbol>,
}

impl RecordedKernel {
    fn add_build_id(&mut self, listed: &BuildIdRecord) {
        if listed.mode == CpuMode::Kernel {
            self.build_ids.insert(listed.path.clone(), listed.id);
        }
    }

    fn into_kernel(self) -> Kernel {
        let Self { build_ids, mut mappings, ksymbols } = self;
        for mmap in mappings.iter_mut().filter(|mmap| mmap.build_id().is_none()) {
            let listed = build_ids.get(&mmap.path);
            mmap.identity = listed.map_or(mmap.identity, |&id| FileIdentity::BuildId(id));
        }
        let kernel = Kernel::recorded(build_ids.get(Path::new(KERNEL_MAPPING)).copied(), mappings);
        ksymbols.iter().for_each(|ksymbol| kernel.note(ksymbol));
        kernel
    }
}

impl KernelSymbols {
    pub(super) fn new(context: &Context) -> Self {
        let mut recorded = RecordedKernel::default();
        context.metadata.build_ids.iter().for_each(|listed| recorded.add_build_id(listed));
        let kernel = context.running_kernel.clone().map(OnceLock::from).unwrap_or_default();
        Self { kernel, recorded: recorded.into() }
    }

    fn kernel(&self) -> &Kernel {
        // The lock is held until the kernel is set, so that `observe` adds nothing to what has been taken.
        let mut recorded = lock(&self.recorded);
        self.kernel.get_or_init(|| std::mem::take(&mut *recorded).into_kernel().into())
    }
}

impl SymbolSource for KernelSymbols {
    fn lookup(&self, module: &Module, address: u64, _: bool) -> Option<Symbol> {
        let function = match &module.origin {
            Origin::Kernel => self.kernel().name(address),
            Origin::KernelModule { name, since } => {
                self.kernel().name_in_module(address, name, *since)
            }
            _ => None,
        }?;
        Some(Symbol::in_function(address, function.start, &function.name))
    }

    fn observe(&self, record: &mut Record) {
        let mut recorded = lock(&self.recorded);
        match (record, self.kernel.get()) {
            (Record::Ksymbol(ksymbol), Some(kernel)) => kernel.note(ksymbol),
            (Record::Ksymbol(ksymbol), None) => recorded.ksymbols.push(ksymbol.clone()),
            (Record::Mmap(mmap), None) => keep_kernel_mapping(&mut recorded.mappings, mmap),
            (Record::BuildId(listed), None) => recorded.add_build_id(listed),
            _ => {}
        }
    }

    fn warnings(&self) -> Vec<Warning> {
        self.kernel.get().and_then(|kernel| kernel.warning()).into_iter().collect()
    }
}
