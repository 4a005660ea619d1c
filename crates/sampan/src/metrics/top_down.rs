//! The top-down tree: what became of a core's issue slots, and which loss matters most.

use std::time::Duration;

use super::category::Category;
use crate::{Counts, Metric};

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
}

/// One share of a [`TopDown`] tree.
#[derive(Clone, Debug)]
pub struct TopDownNode {
    metric: Metric,
    category: Category,
    percent: Option<f64>,
}

impl TopDown {
    /// The tree of each core type that ran, for [the metrics](crate::Counters::metrics) of some counters.
    pub fn of(metrics: &[Metric], counts: &Counts) -> Vec<Self> {
        let nodes = metrics.iter().filter(|it| it.node().is_some() && it.applies_to(counts));
        // Shares of slots do not depend on the time.
        Self::from_values(nodes.map(|it| (it, it.evaluate(counts, Duration::ZERO))))
    }

    /// The trees that these metrics and their values make up, such as their means over several runs.
    ///
    /// A core type has one only if its first level is all there.
    pub fn from_values<'a>(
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
        use Category::{BackendBound, BadSpeculation, FrontendBound, Retiring};

        let has = |category| nodes.iter().any(|node| node.category == category);
        let is_whole = has(FrontendBound)
            && has(BackendBound)
            && (has(Retiring) && has(BadSpeculation)
                || nodes.iter().all(|node| Category::is_of_cycles(node.metric.name())));
        nodes.sort_by_key(|node| node.category);
        let shares: Vec<_> = nodes.iter().map(|node| (node.category, node.percent)).collect();
        is_whole.then(|| Self { bottleneck: bottleneck(&shares), nodes })
    }

    /// On a hybrid CPU, the [core type](crate::Count::core_type) that it is about.
    pub fn core_type(&self) -> Option<&str> {
        self.nodes[0].metric.scope()
    }

    /// Each node of the first level, followed by its children.
    pub fn nodes(&self) -> &[TopDownNode] {
        &self.nodes
    }

    /// The larger part of the largest loss. If no loss stands out it is useful work, and there is none if a
    /// share is unknown or the shares make no sense.
    pub fn bottleneck(&self) -> Option<&TopDownNode> {
        self.nodes.get(self.bottleneck?)
    }

    /// A sentence on what the bottleneck means for the program.
    pub fn meaning(&self) -> Option<&'static str> {
        // A tree of stalled cycles has no node for useful work.
        let is_known =
            self.nodes.iter().all(|it| it.percent.is_some() && it.category != Category::Retiring);
        let category = self.bottleneck().map(|node| node.category);
        category.or(is_known.then_some(Category::Retiring)).map(Category::meaning)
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

fn bottleneck(shares: &[(Category, Option<f64>)]) -> Option<usize> {
    let under = |parent| (0..shares.len()).filter(move |&it| shares[it].0.parent() == parent);
    let percent = |place: usize| shares[place].1.unwrap_or(f64::MIN);
    let by_share = |a: &usize, b: &usize| percent(*a).total_cmp(&percent(*b));
    let is_known = |place: usize| shares[place].1.is_some();
    // Events that a hypervisor filters out count 0. The shares are then far from a whole, or far outside one.
    let useful = shares.iter().position(|share| share.0 == Category::Retiring);
    let is_possible = |place: usize| (-50.0..150.0).contains(&percent(place));
    let is_whole = useful.is_none() || under(None).map(percent).sum::<f64>() >= 50.0;
    if !under(None).all(is_possible) || !is_whole {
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
        super::bottleneck(&shares).map(|place| shares[place].0)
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
