//! A profile as the viewer shows it: filtered, with its functions ranked.

use std::cmp::Reverse;
use std::collections::HashMap;

use sampan::internal::text::UNKNOWN_MODULE;
use sampan::profile::{Cost, Function, FunctionCost, ModuleKind};
use sampan::{Format, Profile, Query, WriteOptions};

/// A function that outlives the profile that it was found in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Name {
    pub function: String,
    pub module: String,
}

impl Name {
    pub fn of(function: Function<'_>) -> Self {
        Self { function: function.name().into(), module: function.module().into() }
    }

    pub fn find<'a>(&self, profile: &'a Profile) -> Option<Function<'a>> {
        let mut all =
            profile.stacks().flat_map(|(stack, _)| stack.frames()).map(|frame| frame.function());
        all.find(|function| function.name() == self.function && function.module() == self.module)
    }

    /// The module's name, unless the profile knows none, as folded stacks do not.
    pub fn known_module(&self) -> &str {
        if self.module == UNKNOWN_MODULE { "" } else { &self.module }
    }
}

#[derive(Clone)]
pub(super) struct Row {
    pub name: Name,
    pub self_cost: Cost,
    pub total_cost: Cost,
}

impl Row {
    pub fn of(cost: &FunctionCost<'_>) -> Self {
        Self {
            name: Name::of(cost.function()),
            self_cost: cost.self_cost(),
            total_cost: cost.total_cost(),
        }
    }
}

/// A step by which the user has narrowed the profile.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Filter {
    Event(String),
    Focus(String),
    Exclude(String),
    Hide(String),
    FoldRecursion,
}

impl Filter {
    fn query(&self) -> Query {
        match self {
            Self::Event(name) => Query::new().event(name),
            Self::Focus(name) => Query::new().focus(name),
            Self::Exclude(name) => Query::new().exclude(name),
            Self::Hide(name) => Query::new().hide(name),
            Self::FoldRecursion => Query::new().fold_recursion(true),
        }
    }

    /// What it does, and to what.
    pub fn describe(&self) -> (&'static str, &str) {
        match self {
            Self::Event(name) => ("event ", name),
            Self::Focus(name) => ("focus ", name),
            Self::Exclude(name) => ("without ", name),
            Self::Hide(name) => ("hide ", name),
            Self::FoldRecursion => ("recursion folded", ""),
        }
    }
}

pub(super) struct Data {
    /// Unique within the viewer, so that it can key cached results.
    pub serial: u64,
    pub profile: Profile,
    /// The event's total before any filter.
    pub unfiltered: Cost,
    /// Highest self cost first.
    pub functions: Vec<Row>,
    /// Indices into `functions`.
    pub by_total: Vec<usize>,
    /// The programs and libraries with the most samples, which get colours of their own.
    pub modules: Vec<String>,
    /// The profile's totals, stack quality and warnings.
    pub summary: String,
}

impl Data {
    pub fn new(serial: u64, whole: &Profile, filters: &[Filter]) -> Self {
        // A live profile may have lost, at a reset, the function that a filter names. Then nothing passes.
        let narrow =
            |profile: Profile, filter: &Filter| profile.filter(&filter.query()).unwrap_or_default();
        let profile = filters.iter().fold(whole.clone(), narrow);
        let of_event = |name: &str| whole.filter(&Query::new().event(name)).ok();
        let of_event = profile.event().and_then(|shown| of_event(shown.name()));
        let costs = profile.functions();
        let mut modules = HashMap::<&str, Cost>::new();
        for cost in costs.iter().filter(|cost| cost.function().kind() == ModuleKind::User) {
            *modules.entry(cost.function().module()).or_default() += cost.total_cost();
        }
        let mut modules: Vec<_> = modules.into_iter().collect();
        modules.sort_unstable_by_key(|&(name, cost)| (Reverse(rank(cost)), name));
        let mut summary = Vec::new();
        // Writing to memory cannot fail.
        let _ = profile.write(Format::Info, &WriteOptions::new(), &mut summary);
        Self {
            serial,
            unfiltered: of_event.as_ref().unwrap_or(whole).total(),
            functions: costs.iter().map(Row::of).collect(),
            by_total: costliest_first(costs.iter().map(|cost| cost.total_cost())),
            modules: modules.into_iter().map(|(name, _)| name.into()).collect(),
            summary: String::from_utf8_lossy(&summary).into(),
            profile,
        }
    }
}

/// Orders costs from light to heavy.
pub(super) fn rank(cost: Cost) -> (u64, u64) {
    (cost.period(), cost.samples())
}

/// The indices of `costs`, from heavy to light. Equal ones keep their order.
pub(super) fn costliest_first(costs: impl Iterator<Item = Cost>) -> Vec<usize> {
    let mut ranks: Vec<_> = costs.map(|cost| Reverse(rank(cost))).zip(0_usize..).collect();
    ranks.sort_unstable();
    ranks.into_iter().map(|(_, index)| index).collect()
}

/// Text to look for in names. Case matters only if it has a capital, and `*` stands for any text.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Search(pub String);

impl Search {
    pub fn is_set(&self) -> bool {
        !self.0.is_empty()
    }

    /// Without any text, nothing matches.
    pub fn matches(&self, name: &str) -> bool {
        if !self.is_set() {
            return false;
        }
        let lowercase = (!self.0.contains(char::is_uppercase)).then(|| name.to_lowercase());
        let (name, mut parts) = (lowercase.as_deref().unwrap_or(name), self.0.split('*'));
        parts.try_fold(name, |rest, part| Some(rest.split_once(part)?.1)).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn case_matters_only_with_a_capital() {
        let matches = |text: &str| Search(text.into()).matches("Map::Insert");
        assert_eq!(
            ["map", "Map", "MAP", "m*ins", "ins*map", ""].map(matches),
            [true, true, false, true, false, false]
        );
    }
}
