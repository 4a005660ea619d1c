//! Asks each symbol source in turn for the functions at an offset in a module.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use sampan_data::{Metadata, NamedAddress, NamedFrame, Names, Record, Warning};

use super::sources::{self, Context, SymbolSource};
use super::{Kernel, Module, Origin, RecordedBinaries};
use crate::{Result, parallel};

/// How many offsets of a module a thread takes at once.
const CHUNK: usize = 512;

/// Offsets in one module to symbolize, and the symbols that were found for them.
pub(crate) type Request = (Arc<Module>, Vec<u64>);
pub(crate) type Reply = (Arc<Module>, Vec<Symbol>);

/// What is known of the code at one offset. It has no frames if no source could name it.
pub(crate) struct Symbol {
    pub(crate) named: NamedAddress,
    /// How far the offset lies into its function.
    pub(crate) function_offset: Option<u64>,
    /// Whether it came from the names that the recording carries.
    pub(crate) is_stored: bool,
}

impl Symbol {
    pub(crate) fn new(named: NamedAddress, function_offset: Option<u64>) -> Self {
        Self { named, function_offset, is_stored: false }
    }

    /// A symbol without a source line, for an `address` in the function that begins at `start`.
    pub(super) fn in_function(address: u64, start: u64, name: &str) -> Self {
        Self::new(plain_name(address, Some(name)), Some(address.wrapping_sub(start)))
    }

    pub(super) fn unknown(address: u64) -> Self {
        Self::new(plain_name(address, None), None)
    }

    /// The function that holds the code. Any others are inlined into it.
    pub(crate) fn function(&self) -> Option<&str> {
        self.named.frames.last().map(|frame| &*frame.function)
    }
}

/// The name of an address of which at most the function is known.
pub(crate) fn plain_name(address: u64, function: Option<&str>) -> NamedAddress {
    let frames = function.map(|name| NamedFrame::new(name, None, None));
    NamedAddress::new(address, address, frames.into_iter().collect())
}

/// Symbolizes for recorders, snapshots, notifiers and files. Several threads may use it at once.
pub(crate) struct Symbolizer {
    context: Context,
    sources: Vec<Box<dyn SymbolSource>>,
    /// Stands for any address in the kernel.
    kernel: Module,
    /// Whether the names that the recording carries have left any request open.
    lacked_names: AtomicBool,
}

impl Symbolizer {
    /// For processes that are running now.
    pub(crate) fn live() -> Self {
        Self::new(Context { running_kernel: Some(Arc::default()), ..Context::default() })
    }

    /// For a file, with the names that it carries. `symfs` stands for the root of the recorded machine.
    pub(crate) fn recorded(
        metadata: Arc<Metadata>,
        symfs: Option<&Path>,
        stored: Vec<Names>,
    ) -> Result<Self> {
        let binaries = Some(Arc::new(Mutex::new(RecordedBinaries::new(symfs)?)));
        let symfs = symfs.map(Path::to_owned);
        Ok(Self::new(Context { metadata, symfs, stored, binaries, ..Context::default() }))
    }

    fn new(mut context: Context) -> Self {
        let sources = sources::all(&mut context);
        Self { context, sources, kernel: Module::whole_kernel(), lacked_names: false.into() }
    }

    /// `None` for a file.
    pub(crate) fn running_kernel(&self) -> Option<&Arc<Kernel>> {
        self.context.running_kernel.as_ref()
    }

    /// Where a live pipeline puts the functions of language runtimes, to have them named.
    pub(crate) fn runtime_functions(&self) -> &Arc<sampan_runtimes::FunctionTable> {
        &self.context.runtime_functions
    }

    /// Finds a file's binaries. `None` for live processes, whose binaries are opened as they are mapped.
    pub(crate) fn recorded_binaries(&self) -> Option<&Arc<Mutex<RecordedBinaries>>> {
        self.context.binaries.as_ref()
    }

    /// Shows the sources a record other than a sample.
    pub(crate) fn observe(&self, record: &mut Record) {
        self.sources.iter().for_each(|source| source.observe(record));
    }

    /// Gives every offset a symbol, on up to this many threads. It may be slow: it reads debug data, and may download.
    pub(crate) fn symbolize(
        &self,
        mut requests: Vec<Request>,
        function_offsets: bool,
        threads: usize,
    ) -> Vec<Reply> {
        requests.iter_mut().for_each(|(_, offsets)| offsets.sort_unstable());
        let mut jobs = Vec::new();
        for (module, offsets) in &requests {
            let chunks = offsets.chunks(if threads > 1 { CHUNK } else { usize::MAX }).enumerate();
            jobs.extend(chunks.map(|(index, offsets)| (index, module, offsets, Vec::new())));
        }
        // A module's first chunk loads its tables, and the others would only wait for that. kallsyms takes longest.
        jobs.sort_unstable_by_key(|(index, module, ..)| {
            (*index, !matches!(module.origin, Origin::Kernel))
        });
        let mut workers = vec![(); threads.min(jobs.len())];
        parallel::share(&mut workers, jobs.iter_mut(), |(), (_, module, offsets, symbols)| {
            *symbols =
                offsets.iter().map(|&at| self.lookup(module, at, function_offsets)).collect();
            self.lacked_names.fetch_or(symbols.iter().any(|symbol| !symbol.is_stored), Relaxed);
        });
        jobs.into_iter().map(|(_, module, _, symbols)| (module.clone(), symbols)).collect()
    }

    /// The function at an address in the kernel of a file.
    pub(crate) fn in_kernel(&self, address: u64) -> Symbol {
        self.lookup(&self.kernel, address, true)
    }

    pub(crate) fn kernel_function_start(&self, address: u64) -> Option<u64> {
        match self.running_kernel() {
            Some(kernel) => kernel.function_start(address),
            None => address.checked_sub(self.in_kernel(address).function_offset?),
        }
    }

    /// Why some code has no names.
    pub(crate) fn warnings(&self) -> Vec<Warning> {
        let sources = self.sources.iter().filter(|_| self.lacked_names.load(Relaxed));
        sources.flat_map(|source| source.warnings()).collect()
    }

    /// The first source that answers decides.
    fn lookup(&self, module: &Module, offset: u64, function_offset: bool) -> Symbol {
        let mut answers =
            self.sources.iter().filter_map(|source| source.lookup(module, offset, function_offset));
        let Some(mut symbol) = answers.next() else { return Symbol::unknown(offset) };
        // A recording does not store where functions start. The next source can tell, if it finds the same function.
        if function_offset && symbol.is_stored {
            let next = answers.next().filter(|next| next.function() == symbol.function());
            symbol.function_offset = next.and_then(|next| next.function_offset);
        }
        symbol
    }
}
