//! Decides whether a build may pass. It passes only if nothing was seen to rise past the limit, whatever the cause.

use super::{Change, Comparison};
use crate::format::humanize::counted;
use crate::{Function, printable};

/// The regressions that an explanation names.
const MOST_NAMED: usize = 5;
/// If the upper bound of the growth is this far past the limit, the runs are too few, short or noisy to pass.
const LARGEST_BLIND_SPOT: f64 = 0.1;
/// What the sums of functions are called.
const GROUPS: [&str; 2] = ["the small functions together", "the other functions together"];
const MORE_RUNS: &str =
    "record more runs, five or more of each build in turns, and give a folder for each side";
pub(crate) const SAME_CORES: &str = "record both on one core type, as with taskset";

/// The answer of [`Comparison::gate`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Gate {
    /// Nothing grew by more than the limit. `sampan diff` exits with 0.
    Pass,
    /// Something did. `sampan diff` exits with 1.
    Fail,
    /// These recordings cannot tell; more runs can. `sampan diff` exits with 3.
    Undecided,
}

/// How the whole program, or a sum of functions, changed.
#[derive(Clone, Copy, Debug)]
pub(super) struct Finding {
    pub(super) change: Change,
    /// The growth that neither noise nor the machine explains.
    pub(super) proven: f64,
    /// The largest growth that the runs leave likely.
    pub(super) at_most: f64,
}

impl Comparison {
    /// Whether anything grew by more than this part of its own cost: a function, the small functions together, or the
    /// whole program. 0.05 is 5%.
    ///
    /// Unless the comparison is [normalized](super::CompareOptions::normalize), a total that rose by more never passes.
    pub fn gate(&self, growth: f64) -> Gate {
        self.decide(growth).0
    }

    /// Why [`gate`](Self::gate) gives its answer, in a sentence for people.
    pub fn explain_gate(&self, growth: f64) -> String {
        self.decide(growth).1
    }

    /// Whether [`gate`](Self::gate) gives [`Gate::Fail`]. False is no pass, since the recordings may not tell.
    pub fn fails_above(&self, growth: f64) -> bool {
        self.gate(growth) == Gate::Fail
    }

    fn decide(&self, growth: f64) -> (Gate, String) {
        let limit = format!("more than {}%", (growth * 100.0) as f32);
        if let Some(what) = self.what_grew(growth) {
            (Gate::Fail, format!("grew by {limit}: {what}"))
        } else if let Some(why) = self.doubt(growth) {
            (Gate::Undecided, format!("cannot tell whether anything grew by {limit}: {why}"))
        } else {
            (Gate::Pass, format!("nothing grew by {limit}"))
        }
    }

    fn what_grew(&self, growth: f64) -> Option<String> {
        let named = |(function, change): (Function<'_>, Change)| {
            with_growth(&printable(function.name()), change.growth())
        };
        let is_own = |(function, change): &(Function<'_>, Change)| {
            !self.placement.explains(Some(function.row), change, growth)
        };
        let mut named: Vec<_> = self.regressions(growth).filter(is_own).map(named).collect();
        if named.len() > MOST_NAMED {
            named[MOST_NAMED] = format!("and {} more", named.len() - MOST_NAMED);
            named.truncate(MOST_NAMED + 1);
        }
        if !named.is_empty() {
            return Some(named.join(", "));
        }
        let (name, sum) = self.sums().find(|(_, sum)| {
            sum.proven > growth.max(0.0) && !self.placement.explains(None, &sum.change, growth)
        })?;
        let shown = if self.options.normalize { sum.proven } else { sum.change.growth() };
        Some(with_growth(name, shown))
    }

    /// The whole program, and the sums of functions.
    fn sums(&self) -> impl Iterator<Item = (&'static str, &Finding)> {
        [("the whole program", &self.total)].into_iter().chain(GROUPS.into_iter().zip(&self.groups))
    }

    /// Why the recordings cannot justify a pass, and what to do about it.
    fn doubt(&self, growth: f64) -> Option<String> {
        // Any regression that is left here could be the core types' doing. Faster cores could also hide one.
        if self.placement.moved().is_some() || self.regressions(growth).next().is_some() {
            return Some(format!("the work ran on other core types than before; {SAME_CORES}"));
        }
        if self.unseen_growth > growth.max(self.options.min_share) {
            return Some(format!(
                "the time on core types where {} took no samples rose by {:.0}% of the old CPU time; \
                 record and compare an event that runs on all of them, such as cycles alone",
                printable(self.event().name()),
                self.unseen_growth * 100.0
            ));
        }
        if self.options.normalize {
            return None;
        }
        let (total, new) = (self.total.change, &self.profiles[1]);
        // What would take the total past the limit must not hide behind something else that shrank.
        let much = growth.max(self.options.min_share) * total.old;
        let is_suspect = |change: &Change| {
            let rise = change.new - change.old;
            rise > growth * change.old && (change.rose || rise > much)
        };
        let functions = self.functions().map(|(function, change)| (function.name(), change));
        let others = [(GROUPS[1], self.groups[1].change)];
        let mut all = [("the whole program", total)].into_iter().chain(functions).chain(others);
        if let Some((name, change)) = all.find(|(_, change)| is_suspect(change)) {
            let what = with_growth(&printable(name), change.new / change.old - 1.0);
            return Some(format!(
                "{what} did, which the machine or chance could explain; {MORE_RUNS}"
            ));
        }
        if !new.facts.finished {
            return Some("a new recording is unfinished; record it again".into());
        }
        let missing = new.facts.lost.saturating_add(new.facts.shed);
        let completed = total.new * (1.0 + missing as f64 / new.total().samples.max(1) as f64);
        if missing > 0 && completed > total.old * (1.0 + growth) {
            let lost = counted(missing, "record");
            return Some(format!(
                "the new side lost {lost}; record it again, at a lower frequency"
            ));
        }
        (self.total.at_most > growth + LARGEST_BLIND_SPOT).then(|| {
            format!(
                "the runs are so short or so unequal that the whole program may have grown by {:.0}%; \
                 record more runs, or longer ones",
                self.total.at_most * 100.0
            )
        })
    }
}

fn with_growth(name: &str, growth: f64) -> String {
    match growth {
        f64::INFINITY => format!("{name} (new)"),
        _ => format!("{name} ({:+.1}%)", growth * 100.0),
    }
}
