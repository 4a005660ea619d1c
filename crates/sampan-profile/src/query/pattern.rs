//! Matches the names that people type against those in a profile.

use std::borrow::Cow;

use crate::{Error, Profile, printable};

/// Whether all of `name` matches `pattern`, in which `*` stands for any text.
pub(crate) fn matches(pattern: &str, name: &str) -> bool {
    let Some((first, rest)) = pattern.split_once('*') else { return pattern == name };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let Some(between) = name.strip_prefix(first).and_then(|name| name.strip_suffix(last)) else {
        return false;
    };
    middle
        .split('*')
        .try_fold(between, |text, part| Some(&text[text.find(part)? + part.len()..]))
        .is_some()
}

/// A C++ or Rust name without its parameters and generic arguments: `ns::Map<int>::get(int) const` is `ns::Map::get`.
pub(crate) fn bare_name(name: &str) -> Cow<'_, str> {
    if name.starts_with('[') || !name.contains(['<', '(']) {
        return name.into();
    }
    let mut bare = String::new();
    let mut depth = 0_usize;
    // Rust's `<Type as Trait>::method` keeps its type.
    let mut in_qualifier = name.starts_with('<');
    let mut in_trait = false;
    // All before the latest run of the signs that an operator's name is made of.
    let mut stem = "";
    for (at, c) in name.char_indices().skip(usize::from(in_qualifier)) {
        let before = &name[..at];
        if !before.ends_with(['<', '>', '-', '=']) {
            stem = before;
        }
        let in_operator = matches!(c, '<' | '>' | '(' | ')')
            && stem.ends_with("operator")
            && (c != '(' || before.ends_with("operator"))
            || c == ')' && before.ends_with("operator(");
        match c {
            _ if in_operator || c == '>' && before.ends_with('-') => {
                bare.extend((depth == 0).then_some(c))
            }
            '<' | '(' => depth += 1,
            '>' if depth == 0 && in_qualifier => (in_qualifier, in_trait) = (false, false),
            '>' | ')' if depth > 0 => depth -= 1,
            ' ' if depth == 0 && in_qualifier && name[at..].starts_with(" as ") => in_trait = true,
            _ if depth == 0 && !in_trait => bare.push(c),
            _ => {}
        }
    }
    let bare = bare.replace("::::", "::");
    let bare = bare.trim_end_matches(" const").trim_matches([':', ' ']);
    if depth > 0 || bare.is_empty() { name.into() } else { bare.to_owned().into() }
}

impl Profile {
    /// For each function, whether it matches. The most literal reading that finds something wins.
    pub(crate) fn match_functions(&self, pattern: &str) -> Vec<bool> {
        let readings: [&dyn Fn(&str) -> bool; 4] = [
            &|name| name == pattern || printable(name) == pattern,
            &|name| Some(name) == pattern.strip_suffix("_[k]") || bare_name(name) == pattern,
            &|name| {
                bare_name(name)
                    .strip_suffix(pattern)
                    .is_some_and(|path| path.ends_with("::") || path.ends_with(' '))
            },
            &|name| matches(pattern, name),
        ];
        let functions = self.catalog.functions.items();
        let mut found =
            readings.iter().map(|reading| functions.iter().map(|row| reading(&row.name)).collect());
        found
            .find(|found: &Vec<bool>| found.contains(&true))
            .unwrap_or_else(|| vec![false; functions.len()])
    }

    /// The same, but finding nothing is an error.
    pub(crate) fn require_functions(&self, pattern: &str) -> Result<Vec<bool>, Error> {
        let found = self.match_functions(pattern);
        if found.contains(&true) { Ok(found) } else { Err(self.no_such_function(pattern)) }
    }

    pub(crate) fn no_such_function(&self, pattern: &str) -> Error {
        let wanted = pattern.to_lowercase();
        let names = self.functions().into_iter().map(|row| row.function().name());
        let similar = names
            .filter(|name| name.to_lowercase().contains(&wanted))
            .take(3)
            .map(String::from)
            .collect();
        Error::NoSuchFunction { pattern: pattern.into(), similar }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_matches_any_text() {
        assert!(
            matches("a*c", "abc")
                && matches("*", "")
                && matches("*b*d*", "abcde")
                && matches("a*", "a")
        );
        assert!(!matches("ab*bc", "abc") && !matches("*c*b*", "abc") && !matches("a", "ab"));
    }

    #[test]
    fn bare_names_lose_parameters_and_generics() {
        for (name, bare) in [
            ("main", "main"),
            ("ns::Map<int, Vec<a>>::get(int) const", "ns::Map::get"),
            ("<alloc::vec::Vec<T> as core::ops::Drop>::drop", "alloc::vec::Vec::drop"),
            ("core::ptr::drop_in_place::<fn() -> u8>", "core::ptr::drop_in_place"),
            ("Less<T>::operator()(int, int)", "Less::operator()"),
            ("operator<<(std::ostream&, A<b>)", "operator<<"),
            ("(anonymous namespace)::run(char*)", "run"),
            ("a < b", "a < b"),
            ("<module>", "module"),
        ] {
            assert_eq!(bare_name(name), bare);
        }
    }
}
