//! From the names that the user gave to the metrics that they stand for on this machine.

use sampan_data::{Warning, warning};
use sampan_event::names::did_you_mean;

use super::category::Category;
use super::definition::Definition;
use super::host::Core;
use super::resolve::{ResolvedMetric, Resolver};
use super::trial::Unavailability;
use super::{table, top_down};
use crate::{Error, ErrorKind, Result};

const OWN_FILE: &str = "--metrics-file reads more from what `perf list --json` prints";

pub(super) struct Choice<'a, 'r> {
    pub resolver: &'r mut Resolver<'a>,
    pub warnings: &'r mut Vec<Warning>,
    pub allow_missing: bool,
    /// Whether the target is the whole machine.
    pub is_everything: bool,
    pub chosen: Vec<ResolvedMetric<'a>>,
}

impl<'a> Choice<'a, '_> {
    /// Adds a group or a metric. A file's names go before ours, except for the tree, and groups before metrics.
    pub fn add(&mut self, name: &str) -> Result<()> {
        let (host, file) = (self.resolver.host, self.resolver.file);
        let built_in = || host.cores.iter().flat_map(|core| core.table.offered());
        let is_called = |it: &&Definition| it.name.eq_ignore_ascii_case(name);
        // `perf list` puts a metric that has no group in one of its own name.
        let of_file: Vec<_> = file.offered().filter(|it| it.is_in(name) || is_called(it)).collect();
        // Files have trees with gaps, such as `perf list`'s with one formula for two core types.
        let has_own_tree = table::TREE_GROUPS.iter().any(|it| it.eq_ignore_ascii_case(name))
            && built_in().any(|it| it.category == Some(Category::Retiring));
        if !of_file.is_empty() && !has_own_tree {
            return match of_file.iter().all(is_called) {
                true => self.add_metric(name),
                false => self.add_group(name, of_file, false),
            };
        }
        if let Some((group, subject)) = table::group(name) {
            let mut members: Vec<_> = built_in().filter(|it| it.is_in(group)).collect();
            crate::stable_sort::by_key(&mut members, |it| it.category);
            if members.is_empty() {
                self.lacks(&format!("formulas for {subject}"));
                return Ok(());
            }
            let before = self.chosen.len();
            self.add_group(name, members, has_own_tree)?;
            self.warn_of_limits(before);
            return Ok(());
        }
        // perf's groups for Arm that cut across ours.
        let across = [("MPKI", "mpki"), ("Miss_Ratio", "_ratio")];
        if let Some((group, word)) = across.into_iter().find(|it| it.0.eq_ignore_ascii_case(name)) {
            let members = built_in().filter(|it| it.name.contains(word)).collect();
            return self.add_group(group, members, false);
        }
        // The vendors have different names for the same top-down category.
        let category = Category::of_metric(name);
        let same_category =
            || built_in().find(|it| it.category.is_some() && it.category == category);
        if let Some(found) = built_in().find(is_called).or_else(same_category) {
            return self.add_metric(&found.name);
        }
        if table::knows(name) && (host.not_in_table().is_some() || !host.has_counters) {
            self.lacks(&format!("formulas for {name}"));
            return Ok(());
        }
        let known =
            built_in().chain(file.offered()).flat_map(|it| it.groups.iter().chain([&it.name]));
        let advice = did_you_mean(name, known)
            .unwrap_or_else(|| format!("`sampan list metrics` shows them, and {OWN_FILE}"));
        let message = format!("this machine has no metric or group {name:?}; {advice}");
        Err(Error::invalid(message))
    }

    fn add_metric(&mut self, name: &str) -> Result<()> {
        let offers = self.offers(name, false);
        if offers.is_empty() {
            let message = format!("cannot count {name}: it is for a core type that this CPU lacks");
            return Err(Error::invalid(message));
        }
        for offer in offers {
            if let Some(lack) = &offer.lack
                && (!self.allow_missing || lack.kind == ErrorKind::InvalidInput)
            {
                return Err(failure(name, lack));
            }
            self.choose(offer);
        }
        Ok(())
    }

    /// Members that the machine lacks are left out. Those that this user may not count stay, and say so.
    pub fn add_group(
        &mut self,
        group: &str,
        members: Vec<&Definition>,
        only_built_in: bool,
    ) -> Result<()> {
        let mut names: Vec<&str> = Vec::new();
        for member in members {
            if !names.contains(&&*member.name) {
                names.push(&member.name);
            }
        }
        let offers: Vec<_> =
            names.into_iter().flat_map(|name| self.offers(name, only_built_in)).collect();
        let is_denied = |lack: &Unavailability| lack.kind == ErrorKind::PermissionDenied;
        let is_mistake = |lack: &Unavailability| lack.kind == ErrorKind::InvalidInput;
        let (kept, left_out): (Vec<_>, Vec<_>) =
            offers.into_iter().partition(|it| it.lack.as_ref().is_none_or(is_denied));
        if let Some(Some(denial)) = kept.first().map(|it| &it.lack)
            && kept.iter().all(|it| it.lack.is_some())
            && !self.allow_missing
        {
            return Err(failure(group, denial));
        }
        let mut left_out =
            left_out.iter().filter_map(|it| Some((it.definition, it.lack.as_ref()?)));
        if kept.is_empty() {
            match left_out.next() {
                Some((_, lack)) if is_mistake(lack) => return Err(failure(group, lack)),
                Some((_, lack)) => self.warn(lack.warning(format_args!("cannot count {group}"))),
                None => self.warn(warning!(
                    Unavailable,
                    "cannot count {group}: this CPU lacks that core type"
                )),
            }
            return Ok(());
        }
        // A built-in group lists what any machine of the model may have, so missing members are expected.
        for (definition, lack) in left_out {
            let is_of_file = self.resolver.file.called(&definition.name).next().is_some();
            if is_mistake(lack) || is_of_file && !only_built_in {
                self.warn(lack.warning(format_args!("{} is left out", definition.name)));
            }
        }
        kept.into_iter().for_each(|offer| self.choose(offer));
        Ok(())
    }

    /// Says which core types have no top-down tree, if others have one. Gives whether there are any.
    pub fn warn_of_missing_trees(&mut self) -> bool {
        let has_tree = |core: &&Core| {
            let own = self.chosen.iter().filter(|it| it.core.pmu == core.pmu);
            let nodes = own.filter_map(|it| Some((it.definition.category?, &*it.definition.name)));
            top_down::is_whole(&nodes.collect::<Vec<_>>())
        };
        let (with, without): (Vec<_>, Vec<_>) = self.resolver.host.cores.iter().partition(has_tree);
        if with.is_empty() {
            return false;
        }
        for &core in &without {
            let mut nodes = core.table.offered().filter(|it| it.is_in("TopdownL1"));
            let lack = nodes.find_map(|node| self.resolver.lack_on(core, &node.name));
            let why = lack.map_or("there are no formulas for it".into(), |lack| lack.reason);
            self.warn(warning!(
                Unavailable,
                "there is no top-down tree for the time on {}: {why}",
                core.pmu
            ));
        }
        !without.is_empty()
    }

    fn offers(&mut self, name: &str, only_built_in: bool) -> Vec<ResolvedMetric<'a>> {
        let mut offers = self.resolver.offers(name, only_built_in);
        let has_counters = self.resolver.host.has_counters;
        for offer in &mut offers {
            let events = || offer.formula.iter().flat_map(|it| self.resolver.needs(it));
            let [outside, inside] =
                [true, false].map(|wide| events().any(|it| it.first().machine_wide == wide));
            if outside && inside && !self.is_everything {
                let reason = "it sets counts of the whole machine against the target's own; \
                              count the whole machine, with -a";
                offer.lack =
                    Some(Unavailability { kind: ErrorKind::InvalidInput, reason: reason.into() });
            }
            if let Some(Unavailability { kind: ErrorKind::Unsupported, reason }) = &mut offer.lack
                && !has_counters
            {
                *reason = super::NO_COUNTERS.into();
            }
        }
        offers
    }

    fn choose(&mut self, offer: ResolvedMetric<'a>) {
        let is_same = |known: &ResolvedMetric<'_>| {
            known.definition.name == offer.definition.name && known.core.pmu == offer.core.pmu
        };
        if !self.chosen.iter().any(is_same) {
            self.chosen.push(offer);
        }
    }

    /// Says where the built-in metrics from `start` on are fewer than users expect.
    fn warn_of_limits(&mut self, start: usize) {
        let added = &self.chosen[start..];
        let uses_cores = added
            .iter()
            .flat_map(|it| &it.formula)
            .any(|formula| self.resolver.needs(formula).any(|event| !event.first().machine_wide));
        let of_cycles = added.iter().find(|it| {
            it.definition.category.is_some() && Category::is_of_cycles(&it.definition.name)
        });
        if let Some(offer) = of_cycles {
            self.warn(warning!(
                Fallback,
                "{} has no events for issue slots, so its tree has only the cycles that stalled",
                offer.core.name()
            ));
        }
        if let Some(sentence) = self.resolver.host.not_in_table().filter(|_| uses_cores) {
            self.warn(warning!(Fallback, "{sentence}; {OWN_FILE}"));
        }
    }

    fn lacks(&mut self, what: &str) {
        let host = self.resolver.host;
        self.warn(match host.not_in_table() {
            _ if !host.has_counters => {
                warning!(Unavailable, "there are no {what}: {}", super::NO_COUNTERS)
            }
            Some(sentence) => warning!(Unavailable, "{sentence}, and no {what}; {OWN_FILE}"),
            None => warning!(
                Unavailable,
                "sampan has no {what} on {}; {OWN_FILE}",
                host.cores[0].name()
            ),
        });
    }

    fn warn(&mut self, warning: Warning) {
        warning.add_to(self.warnings);
    }
}

fn failure(name: &str, lack: &Unavailability) -> Error {
    Error::new(lack.kind, format!("cannot count {name}: {}", lack.reason))
}
