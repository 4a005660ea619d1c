//! Shell-style patterns with `*`, `?` and `[a-z]`, in any letter case.

/// Whether `text` holds a wildcard.
pub fn is_pattern(text: &str) -> bool {
    text.contains(['*', '?', '['])
}

/// Whether `pattern` matches the whole of `name`.
pub fn matches(pattern: &str, name: &str) -> bool {
    let (mut pattern, mut name) = (pattern.as_bytes(), name.as_bytes());
    // Only the latest star ever needs to swallow more, so there is no deeper backtracking.
    let mut star = None;
    while let [first, rest @ ..] = name {
        if let [b'*', after @ ..] = pattern {
            (pattern, star) = (after, Some((after, name)));
        } else if let Some(after) = step(pattern, first.to_ascii_lowercase()) {
            (pattern, name) = (after, rest);
        } else if let Some((after, [_, swallowed @ ..])) = star {
            (pattern, name, star) = (after, swallowed, Some((after, swallowed)));
        } else {
            return false;
        }
    }
    pattern.iter().all(|&byte| byte == b'*')
}

/// The rest of `pattern`, if its first element accepts `byte`.
fn step(pattern: &[u8], byte: u8) -> Option<&[u8]> {
    match pattern {
        [b'?', rest @ ..] => Some(rest),
        [b'[', rest @ ..] => {
            let end = rest.iter().position(|&byte| byte == b']')?;
            let negated = matches!(rest[0], b'!' | b'^');
            let mut class = &rest[usize::from(negated)..end];
            let mut found = false;
            while let [low, b'-', high, after @ ..] | [low @ high, after @ ..] = class {
                found |= (low.to_ascii_lowercase()..=high.to_ascii_lowercase()).contains(&byte);
                class = after;
            }
            (found != negated).then_some(&rest[end + 1..])
        }
        [literal, rest @ ..] => (literal.to_ascii_lowercase() == byte).then_some(rest),
        [] => None,
    }
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn wildcards_match_as_in_a_shell() {
        for pattern in ["*", "SYS_*_read", "sys_enter_rea?", "*e*e*d*", "sys_[a-f]nter_[!w]ead"] {
            assert!(matches(pattern, "sys_enter_read"), "{pattern}");
        }
        for pattern in ["", "sys", "*write", "sys_enter_read?", "sys_[x-z]*", "sys_[", "[]*"] {
            assert!(!matches(pattern, "sys_enter_read"), "{pattern}");
        }
    }
}
