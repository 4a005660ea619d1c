//! Compares profiles: which functions changed by more than noise would explain.

mod align;
mod gate;
mod measure;
mod placement;
mod significance;
mod statistics;

use rustc_hash::{FxHashMap, FxHashSet};

use self::gate::Finding;
pub use self::gate::Gate;
pub(crate) use self::gate::SAME_CORES;
use self::measure::Side;
use self::placement::Placement;
use self::significance::NoiseModel;
use crate::model::catalog::FunctionRow;
use crate::{Error, Event, Function, Profile, Unit, stable_sort};

/// How a [`Comparison`] judges.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct CompareOptions {
    pub(crate) by_total: bool,
    pub(crate) normalize: bool,
    drift: f64,
    min_share: f64,
}

impl Default for CompareOptions {
    fn default() -> Self {
        Self { by_total: false, normalize: false, drift: 0.3, min_share: 0.005 }
    }
}

impl CompareOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Compares total costs, which include callees, and not self costs.
    pub fn by_total(mut self, by_total: bool) -> Self {
        self.by_total = by_total;
        self
    }

    /// Compares functions only with each other, for recordings that hold different amounts of work.
    pub fn normalize(mut self, normalize: bool) -> Self {
        self.normalize = normalize;
        self
    }

    /// The largest change, common to most functions, that may be the machine's. The default is 0.3.
    ///
    /// With several runs on a side, no more is put down to the machine than those runs differ by.
    pub fn drift(mut self, drift: f64) -> Self {
        self.drift = drift;
        self
    }

    /// A change smaller than this share of the whole program never counts. The default is 0.005.
    pub fn min_share(mut self, share: f64) -> Self {
        self.min_share = share;
        self
    }
}

/// What a [`Comparison`] makes of a change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Verdict {
    /// It costs more.
    Worse,
    /// It costs less.
    Better,
    /// Noise would explain it, or it is too small to matter.
    Noise,
}

/// How one cost changed. Costs are sums of periods, and with several runs the mean of a run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Change {
    pub(crate) old: f64,
    pub(crate) new: f64,
    /// The old cost with the drift applied.
    pub(crate) expected: f64,
    /// The largest difference from `expected` that noise would explain.
    pub(crate) margin: f64,
    pub(crate) verdict: Verdict,
    /// Whether it is clearly above the old cost, if no drift is taken out.
    rose: bool,
}

impl Change {
    /// The cost before.
    pub fn old_cost(&self) -> f64 {
        self.old
    }

    /// The cost after.
    pub fn new_cost(&self) -> f64 {
        self.new
    }

    /// By how much it grew: 0.2 for 20% more, -1 if it is gone, infinite if it is new. For a function, the
    /// [drift](Comparison::drift) is taken out.
    pub fn growth(&self) -> f64 {
        self.relative(self.new - self.expected)
    }

    /// The largest growth, up or down, that noise would explain.
    pub fn noise(&self) -> f64 {
        self.relative(self.margin)
    }

    /// Whether the change is real.
    pub fn verdict(&self) -> Verdict {
        self.verdict
    }

    fn relative(&self, amount: f64) -> f64 {
        if amount == 0.0 { 0.0 } else { amount / self.expected }
    }

    fn exceeds(&self, growth: f64) -> bool {
        self.verdict == Verdict::Worse && self.growth() > growth
    }
}

/// What changed between two profiles, or two sets of runs.
///
/// Functions are matched by name, whatever suffixes the compiler gave them and whatever the program is called.
#[derive(Clone, Debug)]
pub struct Comparison {
    /// All runs of a side merged, with the names that both sides share.
    pub(crate) profiles: [Profile; 2],
    pub(crate) runs: [usize; 2],
    pub(crate) options: CompareOptions,
    pub(crate) rows: Vec<(FunctionRow, Change)>,
    total: Finding,
    /// The small functions together, and all those that did not change singly.
    groups: [Finding; 2],
    pub(crate) drift_factor: f64,
    pub(crate) placement: Placement,
    /// See [`placement::unseen_growth`].
    unseen_growth: f64,
}

impl Comparison {
    /// Compares one run with another. Profiles with [single samples](Profile::samples) are judged more finely.
    ///
    /// # Errors
    ///
    /// If either has no samples, or they are of different events.
    pub fn new(old: &Profile, new: &Profile, options: &CompareOptions) -> Result<Self, Error> {
        Self::of_runs(std::slice::from_ref(old), std::slice::from_ref(new), options)
    }

    /// Compares several runs with several others, which also tells how much runs differ by themselves.
    ///
    /// # Errors
    ///
    /// If a side has no runs, a run has no samples, or they are of different events.
    pub fn of_runs(
        old: &[Profile],
        new: &[Profile],
        options: &CompareOptions,
    ) -> Result<Self, Error> {
        let runs = align::select_event([old, new])?;
        let unseen_growth = placement::unseen_growth(&runs);
        let runs = align::align(runs);
        let sides = runs.each_ref().map(|runs| Side::of(runs));
        let model = NoiseModel::new(&sides, options);
        let mut rows = model.functions();
        let is_noise = |change: &Change| change.verdict == Verdict::Noise;
        let size = |change: &Change| (change.new - change.expected).abs();
        stable_sort::by(&mut rows, |(a_row, a), (b_row, b)| {
            (is_noise(a).cmp(&is_noise(b)))
                .then(size(b).total_cmp(&size(a)))
                .then((&a_row.name, &a_row.module).cmp(&(&b_row.name, &b_row.module)))
        });
        let profiles = runs.each_ref().map(|runs| {
            let mut merged = Profile::default();
            runs.iter().for_each(|run| merged.merge(&Profile { table: None, ..run.clone() }));
            merged
        });
        let changed: FxHashSet<_> =
            rows.iter().filter(|(_, change)| !is_noise(change)).map(|(row, _)| row).collect();
        let (total, groups) = (model.total(), model.groups(|row| changed.contains(row)));
        let (runs, options) = ([old.len(), new.len()], options.clone());
        // Page faults and instructions are the same on any core.
        let event = &profiles[1].events[profiles[1].selected];
        let is_time = event.unit == Unit::Nanoseconds || event.is_cycles();
        let placement = if is_time { Placement::of(&profiles) } else { Placement::default() };
        Ok(Self {
            profiles,
            runs,
            options,
            rows,
            total,
            groups,
            drift_factor: model.drift_factor,
            placement,
            unseen_growth,
        })
    }

    /// The event that was compared.
    pub fn event(&self) -> &Event {
        &self.profiles[1].events[self.profiles[1].selected]
    }

    /// The change of the whole program. It is noise while the drift that was measured, or chance, could explain it.
    pub fn total(&self) -> Change {
        self.total.change
    }

    /// The growth that most functions share, and that was put down to the machine: 0.1 if it ran 10% slower.
    pub fn drift(&self) -> f64 {
        self.drift_factor - 1.0
    }

    /// Every function that has a cost on either side: real changes first, and the largest of them first.
    pub fn functions(&self) -> impl Iterator<Item = (Function<'_>, Change)> {
        self.rows.iter().map(|(row, change)| (Function { row }, *change))
    }

    /// The functions that really grew, and by more than this: 0.05 for 5%.
    pub fn regressions(&self, growth: f64) -> impl Iterator<Item = (Function<'_>, Change)> {
        self.functions().filter(move |(_, change)| change.exceeds(growth))
    }

    /// The small functions together, if they really grew.
    pub(crate) fn spread_growth(&self) -> Option<Change> {
        Some(self.groups[0].change).filter(|change| change.verdict == Verdict::Worse)
    }

    pub(crate) fn real_changes(&self) -> FxHashMap<Function<'_>, Change> {
        self.functions().filter(|(_, change)| change.verdict != Verdict::Noise).collect()
    }
}
