//! Matches a name that a person typed against functions and variables: for probes, watchpoints and reports alike.

use std::borrow::Cow;

use crate::function_names::{bare_name, without_clone_suffixes};
use crate::symbol::{demangle, demangle_with_parameters, is_rust, without_version};

/// How closely a name matches a [`NamePattern`], best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum NameMatch {
    /// It is spelled as typed, apart from a default symbol version: `f` or `f@@V2`.
    Exact,
    /// It is an older version of the symbol, kept for programs that were linked with it: `f@V1`.
    OldVersion,
    /// It is spelled as typed once it is demangled and has lost suffixes such as `.llvm.1`.
    Demangled,
    /// The pattern leaves out parameters, generic arguments, a trait, a C++ module or tags such as `[abi:cxx11]`.
    Bare,
    /// The pattern also leaves out namespaces, or the function that a static variable belongs to.
    Unqualified,
    /// A `*` in the pattern stands for a part of the name.
    Wildcard,
}

/// A name as typed, such as `Map::get`, `ns::put(int)` or `parse_*`.
pub struct NamePattern<'a> {
    text: &'a str,
    bare: Cow<'a, str>,
    /// What every matching symbol contains. Testing for it saves demangling the others, which is slow.
    identifier: String,
}

impl<'a> NamePattern<'a> {
    /// Any text is a pattern.
    pub fn new(text: &'a str) -> Self {
        let bare = bare_name(text);
        let mut words = bare.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        // Mangling spells out identifiers, but encodes operators, closures and phrases such as `vtable for`.
        let is_encoded = bare.contains([' ', '{']) || bare.contains("operator");
        let last = words.rfind(|word| !word.is_empty()).filter(|_| !is_encoded);
        Self { text, identifier: last.unwrap_or_default().to_owned(), bare }
    }

    /// Matches a demangled name, as a profile holds it.
    pub fn match_name(&self, name: &str) -> Option<NameMatch> {
        if name == self.text {
            return Some(NameMatch::Exact);
        }
        let by_path = |name: &str, typed: &str| match name.strip_suffix(typed)? {
            "" => Some(NameMatch::Bare),
            scope => ["::", ".", " "]
                .iter()
                .any(|separator| scope.ends_with(separator))
                .then_some(NameMatch::Unqualified),
        };
        let untagged = without_modules(&without_abi_tags(name));
        // Parameters or generic arguments that end the pattern must end the name too.
        let arguments = self.text.strip_prefix(&*self.bare).filter(|end| untagged.ends_with(end));
        let bare = arguments.and_then(|_| by_path(&bare_name(&untagged), &self.bare));
        let best = bare.into_iter().chain(by_path(&untagged, self.text)).min();
        best.or_else(|| matches_wildcards(self.text, name).then_some(NameMatch::Wildcard))
    }

    /// Matches the name of a symbol, mangled or not.
    ///
    /// Wildcards do not apply: a uprobe on code that nobody named, such as `_start`, can crash the program.
    pub fn match_symbol(&self, symbol: &str) -> Option<NameMatch> {
        match symbol.strip_prefix(self.text).map(str::as_bytes) {
            Some([] | [b'@', b'@', ..]) => return Some(NameMatch::Exact),
            Some([b'@', ..]) => return Some(NameMatch::OldVersion),
            _ => {}
        }
        if !symbol.contains(&self.identifier) || is_fragment(without_version(symbol)) {
            return None;
        }
        let names = [Some(demangle(symbol.as_bytes())), demangle_with_parameters(symbol)];
        match names.iter().flatten().filter_map(|name| self.match_name(name)).min()? {
            NameMatch::Wildcard => None,
            // The names of a guard variable, a vtable and a thunk end in that of what they serve.
            NameMatch::Unqualified if symbol.starts_with("_ZG") || symbol.starts_with("_ZT") => {
                None
            }
            found => Some(found.max(NameMatch::Demangled)),
        }
    }

    /// The same for a variable. gcc calls a static variable in a C function `name.0`.
    pub fn match_variable(&self, symbol: &str) -> Option<NameMatch> {
        self.match_symbol(symbol).or_else(|| {
            let number = without_clone_suffixes(symbol).strip_prefix(self.text)?;
            number.strip_prefix('.')?.parse::<u32>().ok().map(|_| NameMatch::Unqualified)
        })
    }
}

/// Whether all of `name` matches `pattern`, in which `*` stands for any text.
pub fn matches_wildcards(pattern: &str, name: &str) -> bool {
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

/// Whether `symbol` is a function that the compiler built again with other code, such as `f.isra.0`.
pub fn is_specialized_copy(symbol: &str) -> bool {
    clone_suffixes(symbol).any(|kind| matches!(kind, "isra" | "constprop" | "specialized"))
}

/// Whether `symbol` is entered from, or calls, a function that has the same demangled name. A probe
/// on both would count a call twice.
fn is_fragment(symbol: &str) -> bool {
    let function = without_clone_suffixes(symbol);
    // The C++ demangler drops any suffix, known or not. `._anon_0` is gcc's name for a type.
    let has_unknown_suffix = || function.split("._anon_").any(|part| part.contains('.'));
    let is_deleting_destructor =
        || function.ends_with("D0Ev") && demangle(function.as_bytes()).contains("::~");
    let is_cpp = function.starts_with("_Z") && !is_rust(function);
    clone_suffixes(symbol).any(|kind| matches!(kind, "part" | "cold"))
        || is_cpp && (has_unknown_suffix() || is_deleting_destructor())
}

fn clone_suffixes(symbol: &str) -> impl Iterator<Item = &str> {
    symbol[without_clone_suffixes(symbol).len()..].split('.')
}

/// `f` for `f[abi:cxx11]`, whose colon cannot stand in an event's name.
fn without_abi_tags(name: &str) -> String {
    let mut parts = name.split("[abi:");
    let first = parts.next();
    first.into_iter().chain(parts.filter_map(|part| Some(part.split_once(']')?.1))).collect()
}

/// `Mesh::smooth` for C++'s `Mesh@geo:mesh::smooth`.
fn without_modules(name: &str) -> String {
    // A PLT stub is not its function, and in Go an `@` is a part of an import path.
    if name.ends_with("@plt") || name.contains('/') {
        return name.to_owned();
    }
    fn after_word(text: &str) -> &str {
        text.trim_start_matches(|c: char| c.is_alphanumeric() || matches!(c, '_' | '.'))
    }
    let mut parts = name.split('@');
    let first = parts.next();
    let rests = parts.map(after_word).map(|rest| match rest.strip_prefix(':') {
        Some(partition) if !partition.starts_with(':') => after_word(partition),
        _ => rest,
    });
    first.into_iter().chain(rests).collect()
}

#[cfg(test)]
mod tests {
    use super::NameMatch::*;
    use super::*;

    #[test]
    fn a_name_may_leave_out_arguments_and_namespaces() {
        for (typed, found) in [
            ("store::Map<int>::get(int) const", Some(Exact)),
            ("store::Map::get", Some(Bare)),
            ("Map::get", Some(Unqualified)),
            ("get(int) const", Some(Unqualified)),
            ("*Map*", Some(Wildcard)),
            ("get(char) const", None),
            ("ap::get", None),
        ] {
            let pattern = NamePattern::new(typed);
            assert_eq!(pattern.match_name("store::Map<int>::get(int) const"), found, "{typed}");
        }
    }

    #[test]
    fn every_kind_of_function_has_a_name_and_matches_once() {
        let of_trait = "_ZN29_$LT$a..B$u20$as$u20$c..D$GT$1f17h0123456789abcdefE";
        for (symbol, typed, found) in [
            ("f@@V2", "f", Some(Exact)),
            ("f@V1", "f", Some(OldVersion)),
            ("_ZN2nsW3geoWP1p4Mesh6smoothEi", "ns::Mesh::smooth", Some(Bare)),
            ("_ZW3geo1fi", "f(int)", Some(Bare)),
            ("_D3app4Grid5relaxMFlZv", "Grid.relax", Some(Unqualified)),
            ("__solver_MOD_relax", "relax", Some(Unqualified)),
            ("__solver_MOD_relax", "__solver_MOD_relax", Some(Exact)),
            ("f.llvm.12", "f", Some(Demangled)),
            ("f.isra.0.llvm.3", "f", Some(Demangled)),
            ("f.part.0", "f", None),
            ("f.part.0", "f.part.0", Some(Exact)),
            ("f.cold", "f", None),
            ("fg", "f*", None),
            ("main.work", "work", Some(Unqualified)),
            (of_trait, "a::B::f", Some(Bare)),
            (of_trait, "<a::B as c::D>::f", Some(Demangled)),
            (of_trait, "c::D::f", None),
            ("_ZN3MapIiE3getEi", "Map::get", Some(Bare)),
            ("_ZN3MapIiE3getEi", "Map::get(int)", Some(Bare)),
            ("_ZN3MapIiE3getEi", "Map<int>::get", Some(Demangled)),
            ("_ZN3MapIiE3getEi", "Map::get(char)", None),
            ("_ZN3MapIiE3getEi", "get", Some(Unqualified)),
            ("_ZN2ns1fEi.part.0", "ns::f", None),
            ("_ZN2ns1fEi.resolver", "ns::f", None),
            ("_ZN2nsL1fEi.constprop.0", "ns::f", Some(Demangled)),
            ("_ZThn8_N2ns1fEi", "ns::f", None),
            ("_Z1fI8._anon_0EvT_", "f", Some(Bare)),
            ("_ZN2ns1AD2Ev", "ns::A::~A", Some(Demangled)),
            ("_ZN2ns1AD0Ev", "ns::A::~A", None),
            ("_ZN2ns1AC2Ev", "ns::A::~A", None),
            ("_ZN2ns1AclEi", "ns::A::operator()", Some(Demangled)),
            ("_ZN2ns1AplEi", "ns::A::operator()", None),
            ("_ZN2ns4nameB5cxx11Ev", "ns::name", Some(Bare)),
        ] {
            assert_eq!(NamePattern::new(typed).match_symbol(symbol), found, "{symbol} as {typed}");
        }
    }

    #[test]
    fn a_renamed_function_is_no_copy() {
        let symbols = ["f.llvm.12", "f.lto_priv.0", "f.isra.0.llvm.3", "_ZN2nsL1fEi.constprop.0"];
        assert_eq!(symbols.map(is_specialized_copy), [false, false, true, true]);
    }

    #[test]
    fn a_star_matches_any_text() {
        for (pattern, name) in [("a*c", "abc"), ("*", ""), ("*b*d*", "abcde"), ("a*", "a")] {
            assert!(matches_wildcards(pattern, name), "{pattern}");
        }
        for (pattern, name) in [("ab*bc", "abc"), ("*c*b*", "abc"), ("a", "ab")] {
            assert!(!matches_wildcards(pattern, name), "{pattern}");
        }
    }
}
