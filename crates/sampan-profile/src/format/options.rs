//! What can be chosen about a report.

use std::cmp::Reverse;

use crate::model::samples::{Row, SampleSum};
use crate::{Cost, Group, GroupBy, MetricTable, Profile, Unit, stable_sort};

/// What a sample weighs in a report.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Weight {
    /// Its period: the time or the number of events that it stands for.
    #[default]
    Period,
    /// One.
    Samples,
}

/// How [`Profile::write`] writes. A format ignores what does not concern it.
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
pub struct WriteOptions {
    pub(crate) weight: Weight,
    pub(crate) group_by: GroupBy,
    pub(crate) by_total: bool,
    pub(crate) limit: Option<usize>,
    pub(crate) min_share: Option<f64>,
    pub(crate) inverted: bool,
    pub(crate) functions: Vec<String>,
    pub(crate) title: Option<String>,
    pub(crate) arguments: bool,
    pub(crate) source: bool,
    pub(crate) brief: bool,
    pub(crate) color: bool,
    pub(crate) width: Option<usize>,
    /// The further columns of each table that is written.
    pub(crate) metrics: Vec<(GroupBy, MetricTable)>,
}

impl WriteOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// What a sample weighs.
    pub fn weight(mut self, weight: Weight) -> Self {
        self.weight = weight;
        self
    }

    /// What the rows of `text`, `csv` and `json` are. Functions by default.
    pub fn group_by(mut self, group_by: GroupBy) -> Self {
        self.group_by = group_by;
        self
    }

    /// Orders rows by total cost, not self cost.
    pub fn by_total(mut self, by_total: bool) -> Self {
        self.by_total = by_total;
        self
    }

    /// The most rows to show. By default `text` shows 30, `callers` 10, and `csv` and `json` all.
    pub fn limit(mut self, rows: usize) -> Self {
        self.limit = Some(rows);
        self
    }

    /// Leaves out rows and nodes below this share, from 0 to 1. The default is 0.005 for `tree`, and otherwise 0.
    pub fn min_share(mut self, share: f64) -> Self {
        self.min_share = Some(share);
        self
    }

    /// Starts `tree`, `svg`, `html` and `folded` from the innermost frame.
    pub fn inverted(mut self, inverted: bool) -> Self {
        self.inverted = inverted;
        self
    }

    /// Adds a function for `callers` to show, in place of the top ones. [`Query`](crate::Query) says how names match.
    pub fn function(mut self, name: impl Into<String>) -> Self {
        self.functions.push(name.into());
        self
    }

    /// The title of a flame graph or an export. The default is the recorded program.
    pub fn title(mut self, title: impl Into<String>) -> Self {
        self.title = Some(title.into());
        self
    }

    /// Keeps command-line arguments in the formats that are made for sharing: all but `text`, `tree`, `callers` and
    /// `info`. By default those name only the program and an interpreter's script, since arguments may hold secrets.
    pub fn arguments(mut self, keep: bool) -> Self {
        self.arguments = keep;
        self
    }

    /// Makes `html` hold the source text around each line that has samples. It is read from the paths that the
    /// profile names, and whoever gets the page can read it.
    pub fn source(mut self, embed: bool) -> Self {
        self.source = embed;
        self
    }

    /// Makes `text` short, as at the end of a recording: no command line, and 10 rows by default.
    #[doc(hidden)]
    pub fn brief(mut self, brief: bool) -> Self {
        self.brief = brief;
        self
    }

    /// Colours text for a terminal.
    pub fn color(mut self, color: bool) -> Self {
        self.color = color;
        self
    }

    /// Shortens names in text so that lines fit this many columns.
    pub fn width(mut self, columns: usize) -> Self {
        self.width = Some(columns);
        self
    }

    pub(crate) fn title_for<'a>(&'a self, profile: &'a Profile) -> &'a str {
        let fallback = if profile.facts.whole_machine { "The whole machine" } else { "Profile" };
        self.title.as_deref().or(profile.facts.command.as_deref()).unwrap_or(fallback)
    }

    /// The profile with each period replaced by the weight, so that a format need not know which was chosen.
    pub(crate) fn weigh(&self, profile: &Profile) -> Profile {
        let mut weighed = profile.clone();
        // Samples without periods would otherwise weigh nothing.
        if self.weight == Weight::Samples || profile.total().period == 0 {
            weighed.withhold();
            let profile = weighed.clone();
            let counted = |entry: &SampleSum| SampleSum {
                cost: Cost::new(entry.cost.samples, entry.cost.samples),
                ..*entry
            };
            let row = |row: &Row| Row::new(row.time, 1, row.entry, row.cpu());
            let rows = profile.table.as_ref().map(|rows| rows.iter().map(row).collect());
            weighed.set_samples(profile.entries.iter().map(counted).collect(), rows);
            for event in &mut weighed.events {
                (event.unit, event.decimals) = (Unit::Count, 0);
            }
        }
        weighed
    }

    /// The part of a cost that counts.
    pub(crate) fn measure(&self, cost: Cost) -> Cost {
        if self.weight == Weight::Samples { Cost::new(cost.samples, cost.samples) } else { cost }
    }

    pub(crate) fn share(&self, cost: Cost, profile: &Profile) -> f64 {
        self.measure(cost).share_of(self.measure(profile.total()))
    }

    /// Orders rows as chosen, and cuts off those that are too small or too many. Tells how many were cut.
    pub(crate) fn rank<T>(
        &self,
        profile: &Profile,
        rows: &mut Vec<T>,
        default_limit: usize,
        self_and_total: impl Fn(&T) -> (Cost, Cost),
    ) -> usize {
        let keys = |row: &T| {
            let (own, total) = self_and_total(row);
            if self.by_total { [total, own] } else { [own, total] }
        };
        stable_sort::by_key(rows, |row| Reverse(keys(row).map(|cost| self.measure(cost).rank())));
        let count = rows.len();
        rows.retain(|row| self.share(keys(row)[0], profile) >= self.min_share.unwrap_or(0.0));
        rows.truncate(self.limit.unwrap_or(default_limit));
        count - rows.len()
    }

    /// The rows of a table, and how many more there are.
    pub(crate) fn rows(
        &self,
        profile: &Profile,
        by: GroupBy,
        default_limit: usize,
    ) -> (Vec<Group>, usize) {
        let mut rows = profile.groups(by);
        let cut =
            self.rank(profile, &mut rows, default_limit, |row| (row.self_cost(), row.total_cost()));
        (rows, cut)
    }
}
