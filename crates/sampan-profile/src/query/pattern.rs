//! Matches the names that people type against those in a profile.

use sampan_demangle::function_names::ALTERNATIVE;
pub(crate) use sampan_demangle::matches_wildcards as matches;
use sampan_demangle::{NameMatch, NamePattern};

use crate::model::catalog::FunctionRow;
use crate::{Error, ModuleKind, Profile, printable};

impl Profile {
    /// For each function, whether it is among the closest matches of `text`.
    pub(crate) fn match_functions(&self, text: &str) -> Vec<bool> {
        let pattern = NamePattern::new(text);
        // Reports escape control characters, and folded stacks add `_[k]` to the kernel's functions.
        let match_name = |name: &str| match name {
            _ if printable(name) == text => Some(NameMatch::Exact),
            _ if Some(name) == text.strip_suffix("_[k]") => Some(NameMatch::Bare),
            _ => pattern.match_name(name),
        };
        // `f` also finds `f (a.c)` and `f or g`.
        let match_row = |row: &FunctionRow| {
            if row.kind == ModuleKind::Runtime {
                return match_language_function(row, text);
            }
            let others =
                row.source_name().split(ALTERNATIVE).filter(|it| it.len() < row.name.len());
            others.chain([&*row.name]).filter_map(match_name).min()
        };
        let found: Vec<_> = self.catalog.functions.items().iter().map(match_row).collect();
        let best = found.iter().flatten().min();
        found.iter().map(|quality| quality.is_some() && quality.as_ref() == best).collect()
    }

    /// The same, but finding nothing is an error.
    pub(crate) fn require_functions(&self, pattern: &str) -> Result<Vec<bool>, Error> {
        let found = self.match_functions(pattern);
        if found.contains(&true) { Ok(found) } else { Err(self.no_such_function(pattern)) }
    }

    pub(crate) fn no_such_function(&self, pattern: &str) -> Error {
        let wanted = pattern.to_lowercase();
        let names = self.functions().into_iter().map(|row| row.function().name());
        let similar = names.filter(|name| name.to_lowercase().contains(&wanted)).take(3);
        let advice = crate::error::quoted_list("try", similar);
        let advice = advice.as_deref().unwrap_or("\"*\" in a name matches any text");
        Error::invalid(format!(
            "no function in the profile matches \"{}\"; {advice}",
            crate::printable(pattern)
        ))
    }
}

/// A language's names have no parameters to leave out, and their angle brackets are no generics: `f.<locals>.g`.
fn match_language_function(row: &FunctionRow, text: &str) -> Option<NameMatch> {
    let match_name = |name: &str| match printable(name).strip_suffix(text) {
        Some("") => Some(NameMatch::Exact),
        Some(scope) if scope.len() >= row.source_name().len() => None,
        // `Parser.feed`, `Parser#feed`, `App\Parser::feed` and `App\parse`.
        Some(scope) if scope.ends_with(['.', '#', ':', '\\']) => Some(NameMatch::Unqualified),
        _ => matches(text, name).then_some(NameMatch::Wildcard),
    };
    [row.source_name(), &row.name, &row.undivided_name()].into_iter().filter_map(match_name).min()
}
