//! Labels a recorder's samples with the regions that they were taken in.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use rustc_hash::FxHashMap;
use sampan_data::{Label, Sample};

use super::registry::{RegisteredThread, Registry, RegistryState};
use super::thread_regions::Forgotten;
use crate::lock::lock;
use crate::{Tid, clock};

/// A sample is assumed to get from its ring to the labeller within this many nanoseconds.
const LONGEST_LAG: u64 = 10_000_000_000;

/// While one exists, every thread logs when it enters and leaves regions.
pub(crate) struct RegionLabeller {
    registry: &'static Registry,
    horizon: Arc<AtomicU64>,
    threads: FxHashMap<Tid, RegisteredThread>,
    ids: FxHashMap<Arc<str>, u32>,
    unknown: u64,
}

impl RegionLabeller {
    pub fn new() -> Self {
        let (registry, horizon) = (Registry::get(), Arc::new(AtomicU64::new(0)));
        registry.state().horizons.push(horizon.clone());
        registry.recorders.fetch_add(1, Ordering::SeqCst);
        Self {
            registry,
            horizon,
            threads: FxHashMap::default(),
            ids: FxHashMap::default(),
            unknown: 0,
        }
    }

    /// Labels samples of this process, and gives the labels that are new. No later sample is older than `watermark`.
    pub fn label<'a>(
        &mut self,
        samples: impl Iterator<Item = &'a mut Sample>,
        watermark: u64,
    ) -> Vec<Label> {
        self.threads.extend(self.registry.state().threads.iter().map(|it| (it.tid, it.clone())));
        let mut new = Vec::new();
        for sample in samples {
            let Some(thread) = self.threads.get(&sample.tid) else { continue };
            match lock(&thread.regions).path_at(sample.time.unwrap_or(0)) {
                Ok(None) => {}
                Ok(Some(path)) => {
                    let next = self.ids.len() as u32;
                    let id = *self.ids.entry(path.clone()).or_insert(next);
                    new.extend((id == next).then(|| Label::new(id, &**path)));
                    sample.label = Some(id);
                }
                Err(Forgotten) => self.unknown += 1,
            }
        }
        self.threads.clear();
        let horizon = watermark.max(clock::now().saturating_sub(LONGEST_LAG));
        self.horizon.store(horizon, Ordering::Relaxed);
        trim(&mut self.registry.state());
        new
    }

    /// The number of samples that got no label because their thread's history had been discarded.
    pub fn unknown(&self) -> u64 {
        self.unknown
    }
}

impl Drop for RegionLabeller {
    fn drop(&mut self) {
        self.registry.recorders.fetch_sub(1, Ordering::SeqCst);
        let mut state = self.registry.state();
        state.horizons.retain(|horizon| !Arc::ptr_eq(horizon, &self.horizon));
        trim(&mut state);
    }
}

/// Discards the history that no recorder will ask about.
fn trim(state: &mut RegistryState) {
    let horizons = state.horizons.iter().map(|horizon| horizon.load(Ordering::Relaxed));
    let horizon = horizons.min().unwrap_or(u64::MAX);
    state.threads.iter().for_each(|thread| lock(&thread.regions).forget_before(horizon));
    state.remove_exited();
}
