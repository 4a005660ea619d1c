//! Labels a recorder's samples with the regions that they were taken in.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use rustc_hash::FxHashMap;
use sampan_data::{Label, Sample};

use super::journal::Forgotten;
use super::registry::{Member, Registry, State};
use crate::lock::lock;
use crate::{Tid, clock};

/// No sample is taken to be on its way for longer than this many nanoseconds.
const LONGEST_LAG: u64 = 10_000_000_000;

/// While it lives, threads remember when they were in which regions.
pub(crate) struct Labeller {
    registry: &'static Registry,
    horizon: Arc<AtomicU64>,
    members: FxHashMap<Tid, Member>,
    ids: FxHashMap<Arc<str>, u32>,
    unknown: u64,
}

impl Labeller {
    pub fn new() -> Self {
        let (registry, horizon) = (Registry::get(), Arc::new(AtomicU64::new(0)));
        registry.state().horizons.push(horizon.clone());
        registry.recorders.fetch_add(1, Ordering::SeqCst);
        Self {
            registry,
            horizon,
            members: FxHashMap::default(),
            ids: FxHashMap::default(),
            unknown: 0,
        }
    }

    /// Labels samples of this process, and gives the labels that are new. No later sample is older than `settled`.
    pub fn label<'a>(
        &mut self,
        samples: impl Iterator<Item = &'a mut Sample>,
        settled: u64,
    ) -> Vec<Label> {
        self.members.extend(self.registry.state().members.iter().map(|it| (it.thread, it.clone())));
        let mut new = Vec::new();
        for sample in samples {
            let Some(member) = self.members.get(&sample.tid) else { continue };
            match lock(&member.journal).path_at(sample.time.unwrap_or(0)) {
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
        self.members.clear();
        let horizon = settled.max(clock::now().saturating_sub(LONGEST_LAG));
        self.horizon.store(horizon, Ordering::Relaxed);
        trim(&mut self.registry.state());
        new
    }

    /// The samples whose threads could no longer say where they had been.
    pub fn unknown(&self) -> u64 {
        self.unknown
    }
}

impl Drop for Labeller {
    fn drop(&mut self) {
        self.registry.recorders.fetch_sub(1, Ordering::SeqCst);
        let mut state = self.registry.state();
        state.horizons.retain(|horizon| !Arc::ptr_eq(horizon, &self.horizon));
        trim(&mut state);
    }
}

/// Has the threads forget what no recorder will ask about.
fn trim(state: &mut State) {
    let horizons = state.horizons.iter().map(|horizon| horizon.load(Ordering::Relaxed));
    let horizon = horizons.min().unwrap_or(u64::MAX);
    state.members.iter().for_each(|member| lock(&member.journal).forget_before(horizon));
    state.forget_the_exited();
}
