//! The totals of many profiles, without their stacks.

use std::io::Write;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use sampan_data::{Pid, Tid};

use super::text;
use crate::model::catalog::Catalog;
use crate::model::samples::{Aggregate, Context};
use crate::model::trie::ROOT;
use crate::{Error, Group, GroupBy, ModuleKind, Profile, Thread, WriteOptions, stable_sort};

/// A runtime can generate functions without end. Of twice this many, the heaviest half is kept.
const GENERATED_FUNCTIONS: usize = 2048;

/// The summary and the table of functions of a series of profiles, in memory that follows only distinct functions.
///
/// Of generated functions, and those of languages, it keeps the few thousand heaviest. One that was dropped and runs
/// again counts from then on.
#[derive(Clone, Debug, Default)]
pub struct Digest {
    /// The profiles merged, with one empty stack of one thread for each event, quality and state.
    outline: Profile,
    /// By event, name and module.
    functions: FxHashMap<(Arc<str>, String, String), Group>,
    /// The names of the modules that hold generated code, or a language's functions.
    generated: FxHashSet<String>,
}

impl Digest {
    /// The digest of no profile.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a profile.
    pub fn add(&mut self, profile: &Profile) {
        let profile = &profile.with_unsampled();
        for group in profile.groups(GroupBy::Function) {
            let event = profile.events[profile.selected].name.clone();
            let key = (event, group.name().to_owned(), group.detail().to_owned());
            self.functions.entry(key).and_modify(|known| known.add(&group)).or_insert(group);
        }
        let modules = profile.catalog.modules.items().iter();
        let generated =
            modules.filter(|it| matches!(it.kind, ModuleKind::Jit | ModuleKind::Runtime));
        self.generated.extend(generated.map(|it| it.name.to_string()));
        self.drop_light_generated_functions();
        let core_types = profile.catalog.core_types.clone();
        let (mut catalog, mut aggregate) =
            (Catalog { core_types, ..Catalog::default() }, Aggregate::default());
        let thread = catalog.threads.intern(Thread::new(Pid::NONE, Tid::NONE, b"", b""));
        for entry in profile.entries.iter() {
            aggregate
                .add(Context { thread, stack: ROOT, label: None, ..entry.context }, entry.cost);
        }
        let mut outline =
            Profile { catalog: Arc::new(catalog), stacks: Arc::default(), ..profile.clone() };
        outline.set_samples(aggregate.entries, None);
        outline.withhold_if_minor();
        self.outline.merge(&outline);
    }

    fn drop_light_generated_functions(&mut self) {
        let generated = self.functions.iter().filter(|(key, _)| self.generated.contains(&key.2));
        let mut ranked: Vec<_> =
            generated.map(|(key, row)| (row.total_cost().rank(), key)).collect();
        if ranked.len() > 2 * GENERATED_FUNCTIONS {
            stable_sort::by(&mut ranked, Ord::cmp);
            let light = ranked.iter().rev().skip(GENERATED_FUNCTIONS).map(|&(_, key)| key.clone());
            light.collect::<Vec<_>>().iter().for_each(|key| _ = self.functions.remove(key));
        }
    }

    /// As [`Profile::coverage`].
    pub fn coverage(&self) -> Option<f64> {
        self.outline.coverage()
    }

    /// The share of the event that is in `[unsampled]` stacks.
    #[doc(hidden)]
    pub fn unsampled_share(&self) -> f64 {
        let unsampled = self.outline.event().map_or(0, |event| event.unsampled);
        unsampled as f64 / self.outline.total().period.max(1) as f64
    }

    /// Writes what [`Format::Text`](crate::Format::Text) would for all the profiles together.
    pub fn write(&self, options: &WriteOptions, mut out: impl Write) -> Result<(), Error> {
        let shown = self.outline.event().map(|event| &event.name);
        let rows = self.functions.iter().filter(|(key, _)| Some(&key.0) == shown);
        let mut rows: Vec<_> = rows.map(|(_, row)| row.clone()).collect();
        rows.retain(|row| row.total_cost().samples > 0 || self.outline.withheld.is_empty());
        let rank = |row: &Group| row.total_cost().rank();
        stable_sort::by(&mut rows, |a, b| {
            (rank(b), a.name(), a.detail()).cmp(&(rank(a), b.name(), b.detail()))
        });
        let by_function = options.clone().group_by(GroupBy::Function);
        super::write_buffered(&mut out, |out| {
            text::write_summary(&self.outline, options, out)?;
            text::write_table(&self.outline, rows, &by_function, out)
        })
    }
}
