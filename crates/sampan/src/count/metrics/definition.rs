//! Metrics and their events as the table and perf's JSON define them, before any is looked up.

use std::collections::HashMap;

use super::category::Category;

/// A named formula.
#[derive(Clone, Debug, Default)]
pub(super) struct Definition {
    pub name: String,
    pub formula: String,
    /// Turns the formula's value into `unit`.
    pub scale: f64,
    pub unit: String,
    pub groups: Vec<String>,
    pub description: String,
    /// Its place in the top-down tree. `unit` is then a percentage.
    pub category: Option<Category>,
    /// The PMU of the only core type that it holds for.
    pub core_type: Option<String>,
    /// Whether it is only a part of other formulas, and not offered by itself.
    pub is_part: bool,
}

impl Definition {
    pub fn new(name: &str, formula: &str) -> Self {
        Self { name: name.into(), formula: formula.into(), scale: 1.0, ..Self::default() }
    }

    /// Takes perf's `ScaleUnit`, such as `100%` or `6.1e-5MiB`.
    pub fn scaled(self, text: &str) -> Self {
        let text = text.trim();
        let (scale, unit) = super::syntax::leading_number(text).unwrap_or((1.0, text));
        Self { scale, unit: unit.trim().into(), ..self }
    }

    pub fn in_tree(mut self, category: Category) -> Self {
        let level = if category.parent().is_none() { "TopdownL1" } else { "TopdownL2" };
        for group in ["topdown", level] {
            if !self.is_in(group) {
                self.groups.push(group.into());
            }
        }
        Self { category: Some(category), ..self }
    }

    pub fn holds_for(&self, pmu: &str) -> bool {
        self.core_type.as_ref().is_none_or(|own| own == pmu)
    }

    pub fn is_in(&self, group: &str) -> bool {
        self.groups.iter().any(|own| own.eq_ignore_ascii_case(group))
    }
}

/// How to ask the kernel for an event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Encoding {
    /// A name or a pattern. `None` is the PMU of the cores.
    pub pmu: Option<String>,
    pub terms: String,
}

impl Encoding {
    /// Reads `PMU/TERMS/`, or only terms.
    pub fn parse(text: &str) -> Self {
        let (pmu, terms) = text.trim().split_once('/').unwrap_or(("cpu", text));
        let terms = terms.trim_end_matches('/').split(',');
        // perf's tables suggest a period for sampling.
        let terms: Vec<_> = terms.filter(|term| !term.starts_with("period=")).collect();
        let pmu = (!["cpu", "default_core"].contains(&pmu)).then(|| pmu.into());
        Self { pmu, terms: terms.join(",") }
    }
}

/// All that one source defines. Names are in any letter case.
#[derive(Debug, Default)]
pub(super) struct Definitions {
    pub all: Vec<Definition>,
    /// Indices into `all`.
    by_name: HashMap<String, Vec<usize>>,
    events: HashMap<String, Vec<Encoding>>,
    /// Patterns for the PMUs whose metrics are also given for each device.
    pub devices: Vec<String>,
    /// The event to sample for each kind of bottleneck.
    pub events_to_record: Vec<(Category, String)>,
}

impl Definitions {
    /// `perf list` prints a metric once for each of its groups, so a repeat only adds groups.
    pub fn add(&mut self, definition: Definition) {
        let indices = self.by_name.entry(definition.name.to_ascii_lowercase()).or_default();
        let same = indices.iter().copied().find(|&index| {
            let known = &self.all[index];
            (&known.formula, &known.core_type) == (&definition.formula, &definition.core_type)
        });
        let Some(same) = same else {
            indices.push(self.all.len());
            return self.all.push(definition);
        };
        for group in definition.groups {
            if !self.all[same].is_in(&group) {
                self.all[same].groups.push(group);
            }
        }
    }

    pub fn add_event(&mut self, name: &str, encoding: Encoding) {
        let known = self.events.entry(name.to_ascii_lowercase()).or_default();
        if known.iter().all(|known| known.pmu != encoding.pmu) {
            known.push(encoding);
        }
    }

    /// The definitions of a name, in the order in which to try them.
    pub fn called(&self, name: &str) -> impl Iterator<Item = &Definition> + use<'_> {
        self.indices(name).iter().map(|&index| &self.all[index])
    }

    /// Where those are in `all`.
    pub fn indices<'a>(&'a self, name: &str) -> &'a [usize] {
        self.by_name.get(&name.to_ascii_lowercase()).map_or(&[], Vec::as_slice)
    }

    /// Each encoding, with its event's name in lower case.
    pub fn events(&self) -> impl Iterator<Item = (&str, &Encoding)> {
        self.events.iter().flat_map(|(name, all)| all.iter().map(move |it| (&**name, it)))
    }

    /// An event's encoding on each PMU that has it.
    pub fn event(&self, name: &str) -> &[Encoding] {
        self.events.get(&name.to_ascii_lowercase()).map_or(&[], Vec::as_slice)
    }

    /// The definitions that users may ask for.
    pub fn offered(&self) -> impl Iterator<Item = &Definition> {
        self.all.iter().filter(|definition| !definition.is_part)
    }
}
