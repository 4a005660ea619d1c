//! Matches the names that people type against those in a profile.

use sampan_demangle::function_names::{ALTERNATIVE, bare_name};

use crate::model::catalog::FunctionRow;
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
        // `f` also finds `f (a.c)` and `f or g`.
        let answers = |row: &FunctionRow, reading: &dyn Fn(&str) -> bool| {
            let mut others =
                row.source_name().split(ALTERNATIVE).filter(|it| it.len() < row.name.len());
            reading(&row.name) || others.any(reading)
        };
        let mut found = (readings.iter())
            .map(|reading| functions.iter().map(|row| answers(row, reading)).collect());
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
}
