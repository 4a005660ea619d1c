//! The sources of symbols, a file for each.

mod elf;
mod fixed;
mod kallsyms;
mod recorded_perf_maps;
pub(super) mod runtimes;
mod simpleperf;
mod stored;

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use sampan_data::{Metadata, Names, Record, Warning};

use super::{Kernel, Module, RecordedBinaries, Symbol};

/// Every source, in the order in which they are asked.
pub(super) fn all(context: &mut Context) -> Vec<Box<dyn SymbolSource>> {
    vec![
        Box::new(stored::StoredNames::new(context)),
        Box::new(fixed::FixedNames),
        Box::new(runtimes::RuntimeFunctions::new(context)),
        Box::new(simpleperf::SimpleperfSymbols::new(context)),
        Box::new(elf::ElfSymbols::new(context)),
        Box::new(kallsyms::KernelSymbols::new(context)),
        Box::new(recorded_perf_maps::RecordedPerfMaps::new(context)),
    ]
}

/// What sources are made from. For live processes, only `running_kernel` and `runtime_functions` are used.
#[derive(Default)]
pub(super) struct Context {
    pub(super) running_kernel: Option<Arc<Kernel>>,
    pub(super) runtime_functions: Arc<sampan_runtimes::FunctionTable>,
    pub(super) metadata: Arc<Metadata>,
    pub(super) symfs: Option<PathBuf>,
    pub(super) binaries: Option<Arc<Mutex<RecordedBinaries>>>,
    pub(super) stored: Vec<Names>,
}

pub(super) trait SymbolSource: Send + Sync {
    /// `None` leaves the offset to the next source, and a symbol without frames says that it has no name.
    ///
    /// [`Symbol::function_offset`] may be left out unless `function_offset` asks for it.
    fn lookup(&self, module: &Module, offset: u64, function_offset: bool) -> Option<Symbol>;

    /// Sees each record other than a sample, in time order and before the process table does.
    fn observe(&self, _record: &mut Record) {}

    /// Why it could not name some of what it was asked.
    fn warnings(&self) -> Vec<Warning> {
        Vec::new()
    }
}
