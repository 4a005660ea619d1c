//! The perf maps that the processes of a file left in `/tmp`.
//!
//! Nothing dates their lines any more, so an address that has had several names gets none. The maps of live processes
//! are dated as they grow, by `pipeline/jit`.

use std::path::PathBuf;
use std::sync::{Mutex, OnceLock};

use rustc_hash::FxHashMap;
use sampan_data::{Pid, Warning};

use super::{Context, SymbolSource};
use crate::lock::lock;
use crate::symbolize::{Module, PerfMapHistory, PerfMapReader, Symbol};

/// How many processes' maps are kept in memory.
const OPEN_MAPS: usize = 64;

pub(super) struct RecordedPerfMaps {
    symfs: Option<PathBuf>,
    /// The reader is kept because it holds the map's share of the memory allowance.
    maps: Mutex<FxHashMap<Pid, (PerfMapHistory, PerfMapReader)>>,
    warning: OnceLock<Warning>,
}

impl RecordedPerfMaps {
    pub(super) fn new(context: &Context) -> Self {
        Self { symfs: context.symfs.clone(), maps: Mutex::default(), warning: OnceLock::new() }
    }

    fn read(&self, pid: Pid) -> (PerfMapHistory, PerfMapReader) {
        let mut reader = PerfMapReader::recorded(pid, self.symfs.as_deref());
        let mut history = PerfMapHistory::default();
        history.advance(u64::MAX);
        reader.search();
        reader.read(&mut history, true, &mut Vec::new());
        reader.warning().map(|warning| self.warning.get_or_init(|| warning));
        (history, reader)
    }
}

impl SymbolSource for RecordedPerfMaps {
    fn lookup(&self, module: &Module, address: u64, _: bool) -> Option<Symbol> {
        let writers = module.jit_writers()?;
        let mut maps = lock(&self.maps);
        if maps.len() >= OPEN_MAPS && writers.clone().any(|pid| !maps.contains_key(&pid)) {
            maps.clear();
        }
        writers.clone().for_each(|pid| _ = maps.entry(pid).or_insert_with(|| self.read(pid)));
        // A child and its parent must agree, if both have a line for the address.
        let covering =
            writers.map(|pid| &maps[&pid].0).filter(|map| map.written_by(address).is_some());
        let mut names = covering.map(|map| map.only_name(address));
        let (start, name) =
            names.next()?.filter(|&first| names.all(|other| other == Some(first)))?;
        Some(Symbol::in_function(address, start, name))
    }

    fn warnings(&self) -> Vec<Warning> {
        self.warning.get().cloned().into_iter().collect()
    }
}
