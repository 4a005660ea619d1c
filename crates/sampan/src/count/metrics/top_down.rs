//! The top-down tree: what became of a core's issue slots, and which loss matters most.

use std::time::Duration;

use super::category::Category;
use crate::{Count, Counts, Metric};

/// With less of the run's time than this, a core type has seen little but a start or a migration.
const LEAST_TIME_SHARE: f64 = 0.01;
/// Multiplexing can put a share a little outside 0 to 100%. Further out, some count is wrong.
const POSSIBLE_PERCENT: std::ops::Range<f64> = -5.0..150.0;

/// The first two levels of the top-down method, for one core type.
///
/// ```
/// let builder = sampan::Counters::builder().metric_groups("topdown").allow_missing(true);
/// let mut counters = builder.open()?;
/// let (_sum, counts) = counters.measure(|| (0..1_000_000u64).sum::<u64>())?;
/// for tree in counters.top_down(&counts) {
///     if let Some((node, meaning)) = tree.bottleneck().zip(tree.meaning()) {
///         println!("{}: {meaning}", node.metric().name());
///     }
/// }
/// # Ok::<(), sampan::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct TopDown {
    nodes: Vec<TopDownNode>,
    bottleneck: Option<usize>,
    time_share: Option<f64>,
    doubt: Option<&'static str>,
}

/// One share of a [`TopDown`] tree.
#[derive(Clone, Debug)]
pub struct TopDownNode {
    metric: Metric,
    category: Category,
    percent: Option<f64>,
}

impl TopDown {
    /// The tree of each core type that ran, for [the metrics](crate::Counters::metrics) of some counters. The type
    /// with the most time is first.
    #[doc(hidden)]
    pub fn of(metrics: &[Metric], counts: &Counts) -> Vec<Self> {
        let nodes = metrics.iter().filter(|it| it.node().is_some() && it.applies_to(counts));
        // Shares of slots do not depend on the time.
        let trees = Self::from_values(nodes.map(|it| (it, it.evaluate(counts, Duration::ZERO))));
        let whole = counts.iter().filter(|it| !it.is_machine_wide()).map(Count::time_enabled).max();
        Self::by_time(trees, whole.unwrap_or_default(), |metric| {
            metric.inputs(counts).map(Count::time_enabled).max().unwrap_or_default()
        })
    }

    /// Gives the trees of [`from_values`](Self::from_values) their [shares of the time](Self::time_share), and puts the
    /// largest first. `time_of` is how long a metric's events were enabled, and `whole` the longest that any event of
    /// the target was.
    pub(crate) fn by_time(
        mut trees: Vec<Self>,
        whole: Duration,
        time_of: impl Fn(&Metric) -> Duration,
    ) -> Vec<Self> {
        let time =
            |tree: &Self| tree.nodes.iter().map(|it| time_of(&it.metric)).max().unwrap_or_default();
        let whole = whole.max(trees.iter().map(time).sum());
        crate::stable_sort::by_key(&mut trees, |tree| std::cmp::Reverse(time(tree)));
        for tree in trees.iter_mut().filter(|it| it.core_type().is_some() && !whole.is_zero()) {
            let share = time(tree).div_duration_f64(whole);
            tree.time_share = Some(share);
            if share < LEAST_TIME_SHARE {
                tree.bottleneck = None;
                tree.doubt = Some("the target spent less than 1% of its time there");
            }
        }
        trees
    }

    /// The trees that these metrics and their values make up, such as their means over several runs.
    ///
    /// A core type has one only if its first level is all there.
    pub(crate) fn from_values<'a>(
        values: impl IntoIterator<Item = (&'a Metric, Option<f64>)>,
    ) -> Vec<Self> {
        let mut trees: Vec<Vec<TopDownNode>> = Vec::new();
        for (metric, percent) in values {
            let Some(category) = metric.node().map(|node| node.category) else { continue };
            let node = TopDownNode { metric: metric.clone(), category, percent };
            match trees.iter_mut().find(|tree| tree[0].metric.scope() == metric.scope()) {
                Some(tree) if tree.iter().any(|known| known.category == category) => {}
                Some(tree) => tree.push(node),
                None => trees.push(vec![node]),
            }
        }
        trees.into_iter().filter_map(Self::of_nodes).collect()
    }

    fn of_nodes(mut nodes: Vec<TopDownNode>) -> Option<Self> {
        let names: Vec<_> = nodes.iter().map(|node| (node.category, node.metric.name())).collect();
        let is_whole = is_whole(&names);
        crate::stable_sort::by_key(&mut nodes, |node| node.category);
        let shares: Vec<_> = nodes.iter().map(|node| (node.category, node.percent)).collect();
        is_whole.then(|| Self {
            bottleneck: bottleneck(&shares),
            time_share: None,
            doubt: doubt(&shares),
            nodes,
        })
    }

    /// On a hybrid CPU, the [core type](crate::Count::core_type) that it is about.
    pub fn core_type(&self) -> Option<&str> {
        self.nodes[0].metric.scope()
    }

    /// On a hybrid CPU, the share of the target's time that it spent on this core type, from 0 to 1.
    pub fn time_share(&self) -> Option<f64> {
        self.time_share
    }

    /// Why no bottleneck is named, if the shares cannot be trusted.
    pub fn why_no_bottleneck(&self) -> Option<&'static str> {
        self.doubt
    }

    /// Each node of the first level, followed by its children.
    pub fn nodes(&self) -> &[TopDownNode] {
        &self.nodes
    }

    /// The larger part of the largest loss. If no loss stands out it is useful work, and there is none if a
    /// share is unknown or [cannot be trusted](Self::why_no_bottleneck).
    pub fn bottleneck(&self) -> Option<&TopDownNode> {
        self.nodes.get(self.bottleneck?)
    }

    /// A sentence on what the bottleneck means for the program.
    pub fn meaning(&self) -> Option<&'static str> {
        // A tree of stalled cycles has no node for useful work.
        let is_known =
            self.nodes.iter().all(|it| it.percent.is_some() && it.category != Category::Retiring);
        let category = self.bottleneck().map(|node| node.category);
        category
            .or((is_known && self.doubt.is_none()).then_some(Category::Retiring))
            .map(Category::meaning)
    }

    /// The event to sample in order to find the code behind the bottleneck. This machine can sample it.
    pub fn event_to_record(&self) -> Option<&str> {
        let otherwise = || self.meaning().map(|_| "cycles");
        self.bottleneck().map(TopDownNode::event_to_record).or_else(otherwise)
    }
}

impl TopDownNode {
    /// The metric that measures it.
    pub fn metric(&self) -> &Metric {
        &self.metric
    }

    /// 1 or 2.
    pub fn level(&self) -> u32 {
        if self.category.parent().is_none() { 1 } else { 2 }
    }

    /// Its share of all slots.
    pub fn percent(&self) -> Option<f64> {
        self.percent
    }

    /// The event to sample in order to find the code behind it. This machine can sample it.
    pub fn event_to_record(&self) -> &str {
        self.metric.node().map_or("cycles", |node| &node.event)
    }
}

/// Whether metrics of these categories and names make up a first level.
pub(super) fn is_whole(nodes: &[(Category, &str)]) -> bool {
    use Category::{BackendBound, BadSpeculation, FrontendBound, Retiring};

    let has = |category| nodes.iter().any(|node| node.0 == category);
    has(FrontendBound)
        && has(BackendBound)
        && (has(Retiring) && has(BadSpeculation)
            || nodes.iter().all(|node| Category::is_of_cycles(node.1)))
}

/// Why a first level cannot be true. Events that a hypervisor filters out count 0, and a share that is the remainder
/// of the others then takes all that they miss.
fn doubt(shares: &[(Category, Option<f64>)]) -> Option<&'static str> {
    let first = shares.iter().filter(|share| share.0.parent().is_none());
    let first: Vec<f64> = first.map(|share| share.1).collect::<Option<_>>()?;
    let useful = shares.iter().find(|share| share.0 == Category::Retiring).and_then(|it| it.1);
    if useful.is_some_and(|percent| percent <= 0.0) {
        Some(
            "no slot retired anything, so some events do not count here, as when a hypervisor filters them",
        )
    } else if !first.iter().all(|percent| POSSIBLE_PERCENT.contains(percent)) {
        Some("a share is well below 0% or above 100%, so the counts contradict each other")
    } else if useful.is_some() && first.iter().sum::<f64>() < 50.0 {
        Some("the shares do not make up a whole")
    } else {
        None
    }
}

fn bottleneck(shares: &[(Category, Option<f64>)]) -> Option<usize> {
    let under = |parent| (0..shares.len()).filter(move |&it| shares[it].0.parent() == parent);
    let percent = |index: usize| shares[index].1.unwrap_or(f64::MIN);
    let by_share = |a: &usize, b: &usize| percent(*a).total_cmp(&percent(*b));
    let is_known = |index: usize| shares[index].1.is_some();
    let useful = shares.iter().position(|share| share.0 == Category::Retiring);
    if !under(None).all(is_known) || doubt(shares).is_some() {
        return None;
    }
    let stands_out =
        |&it: &usize| shares[it].0.threshold().is_some_and(|least| percent(it) >= least);
    let Some(worst) = (0..shares.len()).filter(stands_out).max_by(by_share) else {
        return useful;
    };
    let parts = || under(Some(shares[worst].0));
    let is_divided = parts().count() > 1
        && parts().all(is_known)
        && parts().map(percent).sum::<f64>() >= percent(worst) / 2.0;
    Some(parts().max_by(by_share).filter(|_| is_divided).unwrap_or(worst))
}

#[cfg(test)]
mod tests {
    use super::Category::{self, *};

    fn found(shares: &[(Category, f64)]) -> Option<Category> {
        let shares: Vec<_> =
            shares.iter().map(|&(it, share)| (it, (share >= 0.0).then_some(share))).collect();
        super::bottleneck(&shares).map(|index| shares[index].0)
    }

    #[test]
    fn the_bottleneck_is_the_larger_part_of_the_largest_loss() {
        let tree = [
            (Retiring, 40.0),
            (FrontendBound, 25.0),
            (FetchLatency, 24.0),
            (FetchBandwidth, 1.0),
            (BackendBound, 35.0),
            (MemoryBound, 15.0),
            (CoreBound, 20.0),
        ];
        assert_eq!(found(&tree), Some(CoreBound));
    }

    #[test]
    fn small_losses_leave_the_work_itself() {
        let tree = |heavy| [(Retiring, 80.0), (HeavyOperations, heavy), (BackendBound, 19.0)];
        assert_eq!(found(&tree(2.0)), Some(Retiring));
        assert_eq!(found(&tree(30.0)), Some(HeavyOperations));
    }

    #[test]
    fn an_unknown_share_is_never_guessed() {
        assert_eq!(found(&[(FrontendBound, -1.0), (BackendBound, 30.0)]), None);
        let tree = [(BackendBound, 60.0), (MemoryBound, -1.0), (CoreBound, 10.0)];
        assert_eq!(found(&tree), Some(BackendBound));
    }

    #[test]
    fn shares_that_explain_little_are_no_ground_for_a_verdict() {
        assert_eq!(found(&[(Retiring, 3.0), (FrontendBound, 0.0), (BackendBound, 0.0)]), None);
        assert_eq!(found(&[(Retiring, 3.0), (BackendBound, 400.0)]), None);
        let tree = [(FrontendBound, 60.0), (FetchLatency, 1.0), (FetchBandwidth, 2.0)];
        assert_eq!(found(&tree), Some(FrontendBound));
    }
}
