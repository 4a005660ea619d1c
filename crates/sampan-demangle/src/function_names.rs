//! The shorter names that a function goes by, in reports and in probes alike.

use std::borrow::Cow;

/// What compilers append, with a number, to the copies and pieces they make of a function.
const NUMBERED_CLONES: [&str; 8] =
    ["cold", "isra", "part", "constprop", "lto_priv", "llvm", "__uniq", "specialized"];

/// Stands between the names of functions that a linker or a compiler has folded into one.
pub const ALTERNATIVE: &str = " or ";

/// A C++ or Rust name without its parameters and generic arguments: `ns::Map<int>::get(int) const` is `ns::Map::get`.
pub fn bare_name(name: &str) -> Cow<'_, str> {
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

/// The symbol that a compiler made a copy or a piece of: `f` for `f.isra.0` and for `f.cold`.
pub fn without_clone_suffixes(mut name: &str) -> &str {
    while let Some((rest, last)) = name.rsplit_once('.').filter(|(rest, _)| !rest.is_empty()) {
        let numbered = !last.is_empty() && last.bytes().all(|byte| byte.is_ascii_hexdigit());
        name = match rest.rsplit_once('.') {
            _ if matches!(last, "cold" | "localalias") => rest,
            Some((bare, kind)) if numbered && NUMBERED_CLONES.contains(&kind) => bare,
            _ => break,
        };
    }
    name
}

#[cfg(test)]
mod tests {
    use super::*;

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
