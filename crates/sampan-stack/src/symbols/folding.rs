//! Tells functions that were folded into one from the aliases of one function.
//!
//! Identical code folding (ICF) by lld, gold and mold, gcc's `-fipa-icf` and LLVM's `mergefunc` all
//! leave several symbols at one address, as `__attribute__((alias))` does. Any alias is a right name
//! for its code, but only one of the folded functions was called.

use object::elf;
use sampan_demangle::function_names::{ALTERNATIVE, without_clone_suffixes};
use sampan_demangle::{demangle, demangle_with_parameters, is_mangled, readable};

use super::alias::{Alias, Aliases};
use crate::elf::Elf;

/// How many of the folded functions a name spells out.
const MOST_SHOWN: usize = 4;

/// Whether the linker that made `elf` can fold code. GNU ld cannot.
pub(super) fn has_folding_linker(elf: &Elf) -> bool {
    let comment = elf.section(".comment").unwrap_or_default();
    let mut tools = comment.split(|&byte| byte == 0);
    tools.any(|tool| tool.starts_with(b"Linker: ") || tool.starts_with(b"mold "))
        || elf.note(b"GNU", elf::NT_GNU_GOLD_VERSION).is_some()
}

/// The name of code that stands for several functions, or `None` if `aliases` are those of one.
///
/// `thunks` are the functions that are known to have been folded into it, but have another address.
/// `defined` says for each name whether the debug data has a function so called, if there is any.
pub(super) fn folded_name(
    aliases: &Aliases,
    thunks: Vec<String>,
    linker_folds: bool,
    defined: impl FnOnce(&[&str]) -> Option<Vec<bool>>,
) -> Option<String> {
    let all: Vec<_> = aliases.names.iter().filter_map(Candidate::new).collect();
    let mut distinct: Vec<&Candidate> = Vec::new();
    for candidate in all.iter().filter(|it| !all.iter().any(|other| it.is_variant_of(other))) {
        if !distinct.iter().any(|known| known.is_same_function(candidate)) {
            distinct.push(candidate);
        }
    }
    if distinct.len() < 2 && thunks.is_empty() {
        return None;
    }
    // Each mangled name comes from a definition of its own. An unmangled one may be an alias that a library adds.
    let (mut functions, plain): (Vec<_>, Vec<_>) =
        distinct.into_iter().partition(|it| it.is_mangled);
    let names: Vec<_> = plain.iter().map(|it| it.shown.as_str()).collect();
    let defined = if plain.is_empty() { None } else { defined(&names) };
    let is_own = |(index, candidate): &(usize, &Candidate)| match &defined {
        Some(defined) => defined[*index],
        // The compiler folds only functions that are private to a file.
        None => {
            let Alias { local, weak, name } = candidate.alias;
            !weak && !name.starts_with(b"__") && (linker_folds || *local)
        }
    };
    functions.extend(plain.into_iter().enumerate().filter(is_own).map(|(_, it)| it));
    let mut names: Vec<_> = functions.iter().map(|it| it.shown.clone()).collect();
    if names.is_empty() {
        names.push(demangle(&aliases.names.first()?.name));
    }
    names.extend(thunks);
    if names.len() < 2 {
        return None;
    }
    names.sort_unstable();
    names.dedup();
    let more = names.len().saturating_sub(MOST_SHOWN) + aliases.unread;
    names.truncate(MOST_SHOWN);
    names.extend((more > 0).then(|| format!("{more} more")));
    Some(names.join(ALTERNATIVE))
}

struct Candidate<'a> {
    alias: &'a Alias,
    shown: String,
    /// With its parameters, which tell overloads apart but not the variants of a constructor.
    signature: String,
    is_mangled: bool,
}

impl<'a> Candidate<'a> {
    /// `None` for a symbol that is kept only for programs linked with an older version.
    fn new(alias: &'a Alias) -> Option<Self> {
        let text = readable(&alias.name);
        let (bare, version) = text.split_once('@').unwrap_or((&text, "@"));
        let (bare, shown) = (without_clone_suffixes(bare), demangle(&alias.name));
        // Allocators define `operator new` and `operator delete` as aliases.
        let is_allocator = ["_Zn", "_Zdl", "_Zda"].iter().any(|start| bare.starts_with(start));
        let is_mangled = is_mangled(bare.as_bytes()) && shown != bare;
        let signature = demangle_with_parameters(bare).unwrap_or_else(|| shown.clone());
        let counts = version.starts_with('@') && !is_allocator;
        counts.then_some(Self { alias, shown, signature, is_mangled })
    }

    /// Two source files may each have a private function of one name.
    fn is_same_function(&self, other: &Self) -> bool {
        let are_from_two_files =
            self.alias.local && other.alias.local && self.alias.name == other.alias.name;
        self.signature == other.signature && !are_from_two_files
    }

    /// Whether this is a library's internal name for the `other`, as `__libc_malloc` is for `malloc`.
    fn is_variant_of(&self, other: &Self) -> bool {
        !self.is_mangled
            && self.shown.starts_with('_')
            && self.shown != other.shown
            && self.shown.strip_suffix(&other.shown).is_some_and(|prefix| prefix.ends_with('_'))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(symbols: &[&str], linker_folds: bool, defined: Option<&[&str]>) -> Option<String> {
        let alias = |text: &&str| {
            let (binding, name) = text.split_once(' ').unwrap();
            Alias { name: name.to_owned().into(), local: binding == "t", weak: binding == "W" }
        };
        let aliases = Aliases { names: symbols.iter().map(alias).collect(), ..Aliases::default() };
        folded_name(&aliases, Vec::new(), linker_folds, |names| {
            defined.map(|defined| names.iter().map(|name| defined.contains(name)).collect())
        })
    }

    #[test]
    fn aliases_of_one_function_are_not_folded_code() {
        for symbols in [
            &["T malloc", "T __libc_malloc", "t __GI___libc_malloc"][..],
            &["T free", "T cfree@GLIBC_2.2.5"],
            &["T strchr", "W index"],
            &["t __memcpy_erms", "t __memmove_erms"],
            &["T _ZN1AC1Ev", "T _ZN1AC2Ev"],
            &["T _ZdlPv", "T _ZdaPv", "T free"],
            &["T work", "t work.localalias"],
        ] {
            assert_eq!(name(symbols, true, None), None, "{symbols:?}");
        }
        assert_eq!(name(&["T htonl", "T ntohl"], false, None), None);
        assert_eq!(name(&["T htonl", "T ntohl"], true, Some(&["htonl"])), None);
    }

    #[test]
    fn folded_functions_are_all_named() {
        let both = Some("hash or hash_seed".to_owned());
        assert_eq!(name(&["T hash", "T hash_seed"], true, None), both);
        assert_eq!(name(&["t hash", "t hash_seed.isra.0"], false, None), both);
        assert_eq!(name(&["W hash", "T hash_seed"], true, Some(&["hash", "hash_seed"])), both);
        assert_eq!(
            name(&["W _ZN1A3getEv", "W _ZN1B3getEv"], false, None).unwrap(),
            "A::get or B::get"
        );
        let many = ["T a", "T b", "T c", "T d", "T e", "T f"];
        assert_eq!(name(&many, true, None).unwrap(), "a or b or c or d or 2 more");
    }

    #[test]
    fn folded_functions_of_one_name_count_as_several() {
        assert_eq!(name(&["T _Z1fi", "T _Z1fj"], true, None).unwrap(), "f");
        assert_eq!(name(&["t helper", "t helper"], true, None).unwrap(), "helper");
    }
}
