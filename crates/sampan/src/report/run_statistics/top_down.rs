//! Finds the top-down trees among rows.

use std::collections::HashMap;
use std::time::Duration;

use super::{Aggregation, StatRow};
use crate::{Metric, TopDown, TopDownNode};

/// The top-down tree of the whole target, a thread or a CPU, on one core type.
#[derive(Debug)]
pub struct TopDownRows<'a> {
    /// The nodes and the bottleneck.
    pub top_down: TopDown,
    /// The row of each node.
    pub rows: Vec<&'a StatRow>,
}

impl<'a> TopDownRows<'a> {
    /// Whether these metrics make up a tree.
    pub fn is_among(metrics: &[Metric]) -> bool {
        !TopDown::from_values(metrics.iter().map(|it| (it, None))).is_empty()
    }

    /// The trees that `rows` hold.
    pub fn find(rows: &'a [StatRow]) -> Vec<Self> {
        let mut groups: Vec<Vec<&StatRow>> = Vec::new();
        for row in rows.iter().filter(|row| row.metric.is_some()) {
            match groups.iter_mut().find(|own| own[0].aggregation == row.aggregation) {
                Some(own) => own.push(row),
                None => groups.push(vec![row]),
            }
        }
        // The rows are in the order of their values, but the busiest thread's tree should come first.
        if groups.iter().any(|own| matches!(own[0].aggregation, Aggregation::Thread(..))) {
            crate::stable_sort::by_key(&mut groups, |own| {
                std::cmp::Reverse(own.iter().map(|row| row.enabled).max())
            });
        }
        let mut longest: HashMap<&Aggregation, Duration> = HashMap::new();
        for row in rows.iter().filter(|row| !row.machine_wide) {
            let known = longest.entry(&row.aggregation).or_default();
            *known = row.enabled.max(*known);
        }
        let mut trees = Vec::new();
        for own in groups {
            let values = own.iter().filter_map(|row| Some((row.metric.as_ref()?, row.number())));
            let time_of = |metric: &Metric| {
                let name = metric.full_name();
                own.iter().find(|row| row.name == name).map_or(Duration::ZERO, |row| row.enabled)
            };
            let whole = longest.get(&own[0].aggregation).copied().unwrap_or_default();
            for top_down in TopDown::by_time(TopDown::from_values(values), whole, time_of) {
                let names = top_down.nodes().iter().map(|node| node.metric().full_name());
                let rows =
                    names.filter_map(|name| own.iter().copied().find(|row| row.name == name));
                trees.push(Self { rows: rows.collect(), top_down });
            }
        }
        trees
    }

    /// The node that `row` is, if it is one of this tree's.
    pub fn node(&self, row: &StatRow) -> Option<&TopDownNode> {
        self.top_down.nodes().get(self.rows.iter().position(|&own| std::ptr::eq(own, row))?)
    }

    /// Whether `row` is this tree's bottleneck.
    pub fn is_bottleneck(&self, row: &StatRow) -> bool {
        self.node(row).zip(self.top_down.bottleneck()).is_some_and(|(a, b)| std::ptr::eq(a, b))
    }

    /// Whether the thread or target was never on a CPU of this type.
    pub fn is_idle(&self) -> bool {
        self.rows.iter().all(|row| row.enabled.is_zero())
    }
}
