//! The metrics that this machine offers.

use std::path::PathBuf;

use sampan_data::{Warning, warning};
use sampan_event::names::glob;

use super::definition::Definition;
use super::host::Host;
use super::resolve::{ResolvedMetric, Resolver};
use super::{origin, syntax, table};
use crate::{ErrorKind, Result};

/// The metrics that a search found.
///
/// ```
/// for metric in sampan::MetricList::builder().matching("tlb").list()?.metrics() {
///     println!("{}: {}", metric.name(), metric.description());
/// }
/// # Ok::<(), sampan::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct MetricList {
    metrics: Vec<ListedMetric>,
    warnings: Vec<Warning>,
}

/// The choices for a [`MetricList`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct MetricListBuilder {
    patterns: Vec<String>,
    files: Vec<PathBuf>,
    include_unavailable: bool,
}

/// A metric for [`CountersBuilder::metric_groups`](crate::CountersBuilder::metric_groups).
///
/// On a hybrid CPU there is one for each core type that has it.
#[derive(Clone, Debug)]
pub struct ListedMetric {
    definition: Definition,
    core_type: Option<String>,
    events: Vec<(String, String)>,
    machine_wide: bool,
    why_unavailable: Option<String>,
}

impl MetricList {
    /// Starts to describe a search. By default it finds all that the machine has.
    pub fn builder() -> MetricListBuilder {
        MetricListBuilder::default()
    }

    /// What was found: the top-down tree first, and then group by group.
    pub fn metrics(&self) -> &[ListedMetric] {
        &self.metrics
    }

    /// Why the list is shorter than on other machines: sentences for the user.
    pub fn warnings(&self) -> &[Warning] {
        &self.warnings
    }
}

impl MetricListBuilder {
    /// Adds a group, a glob for whole names, or a word of a name or a description. A metric must match one of them.
    pub fn matching(mut self, pattern: impl Into<String>) -> Self {
        self.patterns.push(pattern.into());
        self
    }

    /// Adds the metrics of a file, as [`CountersBuilder::metrics_file`](crate::CountersBuilder::metrics_file) does.
    pub fn metrics_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.files.push(path.into());
        self
    }

    /// Also lists the metrics whose events this machine lacks. Those that only need privilege are always listed.
    pub fn include_unavailable(mut self, include: bool) -> Self {
        self.include_unavailable = include;
        self
    }

    /// Searches. It fails only if a file cannot be read, or is for another CPU.
    pub fn list(&self) -> Result<MetricList> {
        let host = Host::new();
        let file = origin::read_for(&host, &self.files)?;
        let mut resolver = Resolver::new(&host, &file, None);
        let mut found: Vec<_> = host.cores.iter().flat_map(|core| core.table.offered()).collect();
        crate::stable_sort::by_key(&mut found, |definition| {
            let group = definition.groups.first().map_or("summary", String::as_str);
            (table::GROUPS.iter().position(|known| known.0 == group), definition.category)
        });
        found.retain(|definition| file.called(&definition.name).next().is_none());
        found.extend(file.offered());
        let mut names = std::collections::HashSet::new();
        found.retain(|it| self.matches(it) && names.insert(it.name.to_ascii_lowercase()));

        let (mut metrics, mut left_out) = (Vec::new(), 0);
        for name in found.into_iter().map(|definition| &definition.name) {
            for offer in resolver.offers(name, false) {
                let is_here =
                    offer.lack.as_ref().is_none_or(|it| it.kind == ErrorKind::PermissionDenied);
                if is_here || self.include_unavailable {
                    metrics.push(ListedMetric::of(&offer, &resolver));
                } else if file.called(name).next().is_some() {
                    left_out += 1;
                }
            }
        }
        let mut warnings: Vec<_> = match host.has_counters {
            true => Vec::from_iter(host.not_in_table().map(|it| warning!(Fallback, "{it}"))),
            false => vec![warning!(Unavailable, "{}", super::NO_COUNTERS)],
        };
        if left_out > 0 {
            warnings.push(warning!(
                Unavailable,
                "of the file's metrics, {left_out} cannot be counted here; --all says why"
            ));
        }
        Ok(MetricList { metrics, warnings })
    }

    fn matches(&self, definition: &Definition) -> bool {
        let matches = |pattern: &String| {
            let has_word = |text: &String| text.to_lowercase().contains(&pattern.to_lowercase());
            definition.is_in(pattern)
                || match table::group(pattern) {
                    Some((group, _)) => definition.is_in(group),
                    None if glob::is_pattern(pattern) => glob::matches(pattern, &definition.name),
                    None => has_word(&definition.name) || has_word(&definition.description),
                }
        };
        self.patterns.is_empty() || self.patterns.iter().any(matches)
    }
}

/// The formula without the table's private names.
fn spelled_out(offer: &ResolvedMetric<'_>, definition: &Definition) -> String {
    let Some(chosen) = &offer.parts else { return definition.formula.clone() };
    syntax::substitute(&definition.formula, &|name| {
        let mut parts = chosen.iter().copied().chain(offer.core.table.called(name));
        let part = parts.find(|it| it.is_part && it.name == name && name != definition.name)?;
        Some(spelled_out(offer, part))
    })
}

impl ListedMetric {
    fn of(offer: &ResolvedMetric<'_>, resolver: &Resolver<'_>) -> Self {
        let events = || offer.formula.iter().flat_map(|formula| resolver.needs(formula));
        Self {
            definition: Definition {
                formula: spelled_out(offer, offer.definition),
                ..offer.definition.clone()
            },
            core_type: offer.is_of_core_type.then(|| offer.core.pmu.clone()),
            events: events().map(|event| (event.name.clone(), event.text.clone())).collect(),
            machine_wide: events().any(|event| event.first().machine_wide),
            why_unavailable: offer.lack.as_ref().map(|lack| lack.reason.clone()),
        }
    }

    /// The name to ask for it by.
    pub fn name(&self) -> &str {
        &self.definition.name
    }

    /// The groups that it is in.
    pub fn groups(&self) -> &[String] {
        &self.definition.groups
    }

    /// What it measures.
    pub fn description(&self) -> &str {
        &self.definition.description
    }

    /// The unit of its value, such as `%` or `MB/s`. It may be empty.
    pub fn unit(&self) -> &str {
        &self.definition.unit
    }

    /// Its formula over events and other metrics, before it is scaled to the unit.
    pub fn formula(&self) -> &str {
        &self.definition.formula
    }

    /// The name of each event that it needs here, and how to give that to [`events`](crate::CountersBuilder::events).
    pub fn events(&self) -> impl Iterator<Item = (&str, &str)> {
        self.events.iter().map(|(name, text)| (&**name, &**text))
    }

    /// On a hybrid CPU, the [core type](crate::Count::core_type) that it is for.
    pub fn core_type(&self) -> Option<&str> {
        self.core_type.as_deref()
    }

    /// Whether it comes from uncore PMUs, which count the whole machine and need privilege.
    pub fn is_machine_wide(&self) -> bool {
        self.machine_wide
    }

    /// Whether this user can count it here.
    pub fn is_available(&self) -> bool {
        self.why_unavailable.is_none()
    }

    /// Why not, and the cure.
    pub fn why_unavailable(&self) -> Option<&str> {
        self.why_unavailable.as_deref()
    }
}
