//! Finds the real names nearest to a misspelt one.

const MOST_SUGGESTIONS: usize = 3;

/// `did you mean "a" or "b"?`, if any of `known` is near `wrong`.
pub fn did_you_mean<S: AsRef<str>>(
    wrong: &str,
    known: impl IntoIterator<Item = S>,
) -> Option<String> {
    let wrong = normalized(wrong);
    let allowed = (wrong.len() / 4).clamp(1, 4);
    let mut near: Vec<(usize, String)> = Vec::new();
    for name in known {
        let name = name.as_ref();
        let candidate = normalized(name);
        let extra = candidate.len().abs_diff(wrong.len());
        let edits = (extra <= allowed)
            .then(|| strsim::osa_distance(&wrong, &candidate))
            .filter(|&edits| edits <= allowed);
        // A name that merely contains the text ranks behind every likely typo.
        let contains = || wrong.len() >= 4 && candidate.contains(&wrong);
        if let Some(rank) = edits.or_else(|| contains().then_some(allowed + 1 + extra)) {
            near.push((rank, name.to_owned()));
        }
    }
    near.sort();
    near.dedup();
    let best = near.first()?.0;
    near.retain(|&(rank, _)| best > allowed || rank <= (best + 1).min(allowed));
    let names: Vec<_> =
        near.iter().take(MOST_SUGGESTIONS).map(|(_, name)| format!("{name:?}")).collect();
    Some(format!("did you mean {}?", names.join(" or ")))
}

fn normalized(name: &str) -> String {
    name.to_ascii_lowercase().replace('_', "-")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn swapped_neighbours_are_one_edit() {
        assert!(did_you_mean("cylces", ["cycles"]).is_some());
        assert!(did_you_mean("cylcse", ["cycles"]).is_none());
    }

    #[test]
    fn only_near_names_are_suggested() {
        let known = ["cycles", "bus-cycles", "sched:sched_switch"];
        assert_eq!(did_you_mean("cycels", known).unwrap(), "did you mean \"cycles\"?");
        assert_eq!(
            did_you_mean("sched_switch", known).unwrap(),
            "did you mean \"sched:sched_switch\"?"
        );
        assert_eq!(did_you_mean("bananas", known), None);
    }
}
