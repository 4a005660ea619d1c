//! Reads folded stacks and measures the share that matches a pattern.

use std::cmp::Reverse;
use std::fmt;

use regex_lite::Regex;

/// A profile in folded form: `thread;outermost;...;innermost WEIGHT` on each line.
///
/// Patterns are regular expressions, searched for in the whole line, weight included.
///
/// ```
/// let folded = sampan_testkit::Folded::parse("app;main;hot 3\napp;main;cold 1\n");
/// assert_eq!(folded.total(), 4);
/// assert_eq!(folded.share(";main;hot [0-9]+$"), 0.75);
/// folded.assert_absent("truncated");
/// ```
#[derive(Debug)]
pub struct Folded {
    /// Whole lines with their weights, heaviest first.
    lines: Vec<(String, u64)>,
}

impl Folded {
    /// Fails the test on a line without a weight.
    pub fn parse(text: &str) -> Self {
        let weigh = |line: &str| {
            let weight = line.rsplit_once(' ').and_then(|(_, weight)| weight.parse().ok());
            (line.to_owned(), weight.unwrap_or_else(|| panic!("not a folded stack: {line:?}")))
        };
        let mut lines: Vec<_> = text.lines().map(weigh).collect();
        lines.sort_by_key(|&(_, weight)| Reverse(weight));
        Self { lines }
    }

    /// Each stack without its weight, and the weight, heaviest first.
    pub fn stacks(&self) -> impl Iterator<Item = (&str, u64)> {
        self.lines.iter().filter_map(|(line, weight)| Some((line.rsplit_once(' ')?.0, *weight)))
    }

    /// The weight of all stacks.
    pub fn total(&self) -> u64 {
        self.lines.iter().map(|(_, weight)| weight).sum()
    }

    /// The weight of the stacks that match.
    pub fn weight(&self, pattern: &str) -> u64 {
        self.matching(pattern).map(|(_, weight)| weight).sum()
    }

    /// The part of the total that matches, from 0 to 1. It is 0 in an empty profile.
    pub fn share(&self, pattern: &str) -> f64 {
        self.weight(pattern) as f64 / self.total().max(1) as f64
    }

    /// Fails the test, showing the heaviest stacks, unless at least this share matches.
    #[track_caller]
    pub fn assert_share(&self, pattern: &str, at_least: f64) {
        let share = self.share(pattern);
        assert!(share >= at_least, "{pattern} holds {share:.3}, under {at_least}, of:\n{self}");
    }

    /// Fails the test if any stack matches.
    #[track_caller]
    pub fn assert_absent(&self, pattern: &str) {
        if let Some((line, _)) = self.matching(pattern).next() {
            panic!("{pattern} matches {line}\nin:\n{self}");
        }
    }

    fn matching(&self, pattern: &str) -> impl Iterator<Item = &(String, u64)> {
        let regex = Regex::new(pattern).unwrap_or_else(|error| panic!("{pattern}: {error}"));
        self.lines.iter().filter(move |(line, _)| regex.is_match(line))
    }
}

/// The twenty heaviest stacks.
impl fmt::Display for Folded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (line, _) in self.lines.iter().take(20) {
            writeln!(f, "{line}")?;
        }
        write!(f, "({} stacks, weight {})", self.lines.len(), self.total())
    }
}
