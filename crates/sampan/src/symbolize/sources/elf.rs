//! The symbol tables and DWARF of programs and libraries.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};

use sampan_data::{NamedAddress, NamedFrame, Warning, warning};
use sampan_stack::elf::FileOffset;

use super::{Context, SymbolSource};
use crate::lock::lock;
use crate::symbolize::{Module, RecordedBinaries, Symbol};

pub(super) struct ElfSymbols {
    binaries: Option<Arc<Mutex<RecordedBinaries>>>,
    /// The first binary of a live process that lost names because it was written over.
    overwritten: OnceLock<PathBuf>,
}

impl ElfSymbols {
    pub(super) fn new(context: &Context) -> Self {
        Self { binaries: context.binaries.clone(), overwritten: OnceLock::new() }
    }
}

impl SymbolSource for ElfSymbols {
    fn lookup(&self, module: &Module, offset: u64, function_offset: bool) -> Option<Symbol> {
        let binary = module.binary()?;
        let (address, frames) = binary.name(FileOffset(offset));
        if self.binaries.is_none() && binary.was_overwritten() {
            self.overwritten.get_or_init(|| module.path.to_path_buf());
        }
        let frames = frames.into_iter().map(|frame| {
            let mut named = NamedFrame::new(frame.function, frame.file, frame.line);
            named.definition = frame.definition;
            named
        });
        let into_function = function_offset.then(|| binary.function_offset(address)).flatten();
        Some(Symbol::new(NamedAddress::new(offset, address.0, frames.collect()), into_function))
    }

    fn warnings(&self) -> Vec<Warning> {
        let mut warnings: Vec<_> =
            self.binaries.iter().flat_map(|binaries| lock(binaries).warnings().to_vec()).collect();
        // The threads that look for binaries come in no fixed order.
        warnings.sort_unstable_by(|a, b| str::cmp(a, b));
        #[cfg(feature = "debuginfod")]
        warnings.extend(crate::symbolize::debuginfod::warnings());
        if let Some(path) = self.overwritten.get() {
            let problem = "was written over during the recording, so some of its code has no names";
            let cure = "replace it with mv or install, not cp";
            warnings.push(warning!(MissingNames, "{} {problem}; {cure}.", path.display()));
        }
        warnings
    }
}
