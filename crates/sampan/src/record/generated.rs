//! Names generated code from the maps that JIT runtimes write while we record.
//!
//! A map has no times, and a runtime reuses addresses. So we follow each map as it grows, and when a range that was
//! sampled gets a new name, we record a new mapping there: earlier samples keep the old name.

use std::collections::BTreeSet;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use sampan_data::{Mmap, Names, Pid, Record, Stamp};
use sampan_stack::elf::FileOffset;

use crate::analysis::{Analysis, Module, Origin, plain_name};
use crate::binaries::JitMap;

/// A process may be sampled for a moment after its leader's exit, and for much longer if other threads live on.
const LINGER_NS: u64 = 2_000_000_000;

struct Followed {
    map: JitMap,
    /// The addresses that have been given a name from this map.
    named: BTreeSet<u64>,
    /// How many of its names have been passed on to the binaries that they lie in.
    passed_on: usize,
    exited_at: Option<u64>,
}

#[derive(Default)]
pub(crate) struct GeneratedCode {
    processes: FxHashMap<Pid, Followed>,
    /// Addresses that no map has named yet. Some runtimes write theirs only as they exit.
    waiting: FxHashMap<usize, (Arc<Module>, Vec<u64>)>,
    pub(crate) warning: Option<&'static str>,
}

impl GeneratedCode {
    /// Starts to follow a process's map. Call it early: the way to a container's files closes with the process.
    pub(crate) fn follow(&mut self, pid: Pid) {
        self.processes.entry(pid).or_insert_with(|| Followed {
            map: JitMap::new(pid),
            named: BTreeSet::new(),
            passed_on: 0,
            exited_at: None,
        });
    }

    pub(crate) fn note_exit(&mut self, pid: Pid, time: u64) {
        self.processes.entry(pid).and_modify(|followed| followed.exited_at = Some(time));
    }

    pub(crate) fn ask(&mut self, module: Arc<Module>, addresses: Vec<u64>) {
        if let Origin::Generated { pid, .. } = module.origin {
            self.follow(pid);
        }
        self.waiting.entry(module.index).or_insert((module, Vec::new())).1.extend(addresses);
    }

    /// The names and mappings that have become known. The samples up to `now` have been taken in, and those that
    /// come later are still on their way. At the `end`, every address gets its answer.
    pub(crate) fn answers(&mut self, now: u64, end: bool) -> Vec<Record> {
        // The maps as we last read them are as old as the samples in hand, so they have the first word.
        let mut records = self.name_waiting(|_| false);
        let mut gone = Vec::new();
        for (&pid, followed) in &mut self.processes {
            let has_ended =
                followed.exited_at.is_some_and(|time| now.saturating_sub(time) > LINGER_NS)
                    && sampan_event::procfs::threads(pid).is_err();
            gone.extend(has_ended.then_some(pid));
            let renamed =
                if end || has_ended { followed.map.finish() } else { followed.map.refresh() };
            self.warning = self.warning.or(followed.map.warning());
            for range in renamed.into_iter().filter(|range| !range.is_empty()) {
                if followed.named.extract_if(range.clone(), |_| true).count() > 0 {
                    let mut mmap =
                        Mmap::new(pid, range.start, range.end - range.start, range.start, "//anon");
                    mmap.stamp = Stamp::at(now);
                    records.push(mmap.into());
                }
            }
        }
        records.extend(self.name_waiting(|pid| end || gone.contains(&pid)));
        self.processes.retain(|pid, _| !gone.contains(pid));
        records
    }

    /// Tells binaries of the names that maps have for code inside them.
    pub(crate) fn pass_on_to_binaries(&mut self, analysis: &Analysis) {
        for (&pid, Followed { map, passed_on, .. }) in &mut self.processes {
            let files = || {
                analysis.regions(pid).filter_map(|region| match &region.content.origin {
                    Origin::File(file) => {
                        Some((file.binary()?, region.start..region.end, region.offset))
                    }
                    _ => None,
                })
            };
            let count = files().map(|(_, range, _)| map.names().within(range).count()).sum();
            if std::mem::replace(passed_on, count) != count {
                files().for_each(|(binary, range, offset)| {
                    binary.learn(map.names(), range, FileOffset(offset))
                });
            }
        }
    }

    fn name_waiting(&mut self, is_final: impl Fn(Pid) -> bool) -> Vec<Record> {
        let mut records = Vec::new();
        self.waiting.retain(|_, (module, addresses)| {
            let Origin::Generated { pid, inherited_from } = module.origin else { return false };
            let mut named = Vec::new();
            addresses.retain(|&address| {
                let from = |pid| Some(self.processes.get(&pid)?.map.name(address)?.1);
                let function = from(pid).or_else(|| from(inherited_from?));
                if function.is_none() && !is_final(pid) {
                    return true;
                }
                named.push(plain_name(address, function));
                self.processes.entry(pid).and_modify(|followed| _ = followed.named.insert(address));
                false
            });
            if !named.is_empty() {
                named.sort_unstable_by_key(|name| name.offset);
                records.push(Names::new(module.key.clone(), named).into());
            }
            !addresses.is_empty()
        });
        records
    }
}
