//! Finds the real names nearest to a misspelt one.

const MOST_SUGGESTIONS: usize = 3;

/// `did you mean "a" or "b"?`, if any of `known` is near `wrong`.
pub fn did_you_mean<S: AsRef<str>>(
    wrong: &str,
    known: impl IntoIterator<Item = S>,
) -> Option<String> {
    let wrong = folded(wrong);
    let allowed = (wrong.len() / 4).clamp(1, 4);
    let mut near: Vec<(usize, String)> = Vec::new();
    for name in known {
        let name = name.as_ref();
        let candidate = folded(name);
        let extra = candidate.len().abs_diff(wrong.len());
        let edits = (extra <= allowed)
            .then(|| distance(&wrong, &candidate))
            .filter(|&edits| edits <= allowed);
        // A name that merely contains the text ranks behind every likely slip of the fingers.
        let contains =
            || wrong.len() >= 4 && candidate.windows(wrong.len()).any(|part| part == wrong);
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

fn folded(name: &str) -> Vec<u8> {
    name.bytes().map(|byte| if byte == b'_' { b'-' } else { byte.to_ascii_lowercase() }).collect()
}

/// The fewest insertions, deletions, replacements and swaps of neighbours that turn `a` into `b`.
fn distance(a: &[u8], b: &[u8]) -> usize {
    let mut before_last = vec![0; b.len() + 1];
    let mut last: Vec<usize> = (0..=b.len()).collect();
    let mut row = vec![0; b.len() + 1];
    for i in 0..a.len() {
        row[0] = i + 1;
        for j in 0..b.len() {
            row[j + 1] = (last[j] + usize::from(a[i] != b[j])).min(last[j + 1] + 1).min(row[j] + 1);
            if i > 0 && j > 0 && a[i] == b[j - 1] && a[i - 1] == b[j] {
                row[j + 1] = row[j + 1].min(before_last[j - 1] + 1);
            }
        }
        (before_last, last, row) = (last, row, before_last);
    }
    last[b.len()]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn swapped_neighbours_are_one_edit() {
        assert_eq!(distance(b"cylces", b"cycles"), 1);
        assert_eq!(distance(b"kitten", b"sitting"), 3);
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
