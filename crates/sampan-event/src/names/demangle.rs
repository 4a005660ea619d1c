//! Matches a mangled symbol against the name that its source code gives it.

use sampan_demangle::function_names::without_clone_suffixes;

/// Whether `symbol` is the Rust or C++ function `wanted`, which may leave out parameters and generic arguments.
#[cfg(feature = "demangle")]
pub(super) fn is_called(symbol: &str, wanted: &str) -> bool {
    use std::fmt::Write;

    use sampan_data::limits::BoundedName;
    use sampan_demangle::function_names::bare_name;

    let plain = bare_name(wanted);
    // Demangling is slow, and a mangled name spells out the last part of the path, unless that is an operator.
    let last = plain.rsplit("::").next().unwrap_or(&plain).trim_start_matches('~');
    if !symbol.starts_with('_') || !(symbol.contains(last) || plain.contains("operator")) {
        return false;
    }

    let parameters = wanted.strip_prefix(&*plain);
    let same = |name: String| {
        name == wanted
            || parameters.is_some_and(|end| name.ends_with(end)) && bare_name(&name) == plain
    };
    if let Ok(name) = rustc_demangle::try_demangle(symbol) {
        let mut text = BoundedName::default();
        return write!(text, "{name:#}").is_ok() && same(text.0);
    }
    // What still has a suffix is not the function itself; `._anon_0` is gcc's name for a type.
    let has_suffix = symbol.split("._anon_").any(|part| part.contains('.'));
    // A deleting destructor calls the plain one.
    let is_part = has_suffix || plain.contains('~') && symbol.ends_with("D0Ev");
    !is_part
        && [true, false].into_iter().any(|with_parameters| {
            let name = sampan_demangle::cpp::demangle(symbol, with_parameters);
            name.is_some_and(|name| same(without_tags(&name)))
        })
}

/// `f` for `f[abi:cxx11]`, whose colon cannot stand in an event's name.
#[cfg(feature = "demangle")]
fn without_tags(name: &str) -> String {
    let mut parts = name.split("[abi:");
    let first = parts.next();
    first.into_iter().chain(parts.filter_map(|part| Some(part.split_once(']')?.1))).collect()
}

#[cfg(not(feature = "demangle"))]
pub(super) fn is_called(_symbol: &str, _wanted: &str) -> bool {
    false
}

/// The function that `symbol` stands for: `f` for the renamed `f.llvm.1`, and `with_copies` for `f.isra.0` too.
///
/// A piece such as `f.part.0` or `f.cold` is entered from its function, so a probe on both would count a call twice.
pub(super) fn original(symbol: &str, with_copies: bool) -> &str {
    let function = without_clone_suffixes(symbol);
    let is_other_code = symbol[function.len()..].split('.').any(|kind| match kind {
        "part" | "cold" => true,
        "isra" | "constprop" | "specialized" => !with_copies,
        _ => false,
    });
    if is_other_code { symbol } else { function }
}

#[cfg(all(test, feature = "demangle"))]
mod tests {
    use super::{is_called, original};

    #[test]
    fn a_renamed_function_is_itself_and_a_piece_is_not() {
        let symbols = ["f.llvm.12", "f.lto_priv.0", "f.isra.0.llvm.3", "f.part.0", "f.cold"];
        let stand_for_it = |with_copies| symbols.map(|symbol| original(symbol, with_copies) == "f");
        assert_eq!(stand_for_it(true), [true, true, true, false, false]);
        assert_eq!(stand_for_it(false), [true, true, false, false, false]);
    }

    #[test]
    fn a_method_goes_by_its_type_without_trait_or_generics() {
        let of_trait = "_ZN29_$LT$a..B$u20$as$u20$c..D$GT$1f17h0123456789abcdefE";
        assert!(is_called(of_trait, "a::B::f") && is_called(of_trait, "<a::B as c::D>::f"));
        assert!(!is_called(of_trait, "c::D::f"));
        let names = ["Map::get", "Map::get(int)", "Map<int>::get", "Map::get(char)", "get"];
        assert_eq!(
            names.map(|name| is_called("_ZN3MapIiE3getEi", name)),
            [true, true, true, false, false]
        );
    }

    #[test]
    fn every_kind_of_cpp_function_has_a_name_and_is_probed_once() {
        for (symbol, name, is_probed) in [
            ("_ZN2ns1fEi.part.0", "ns::f", false),
            ("_ZN2nsL1fEi.constprop.0", "ns::f", false),
            ("_Z1fI8._anon_0EvT_", "f", true),
            ("_ZN2ns1AD2Ev", "ns::A::~A", true),
            ("_ZN2ns1AD0Ev", "ns::A::~A", false),
            ("_ZN2ns1AC2Ev", "ns::A::~A", false),
            ("_ZN2ns1AclEi", "ns::A::operator()", true),
            ("_ZN2ns1AplEi", "ns::A::operator()", false),
            ("_ZN2ns4nameB5cxx11Ev", "ns::name", true),
        ] {
            assert_eq!(is_called(symbol, name), is_probed, "{symbol}");
        }
    }
}
