//! Matches a mangled symbol against the name that its source code gives it.

/// Whether `symbol` is the Rust or C++ function `wanted`, which may leave out parameters and generic arguments.
#[cfg(feature = "demangle")]
pub(super) fn is_called(symbol: &str, wanted: &str) -> bool {
    use std::fmt::Write;

    use sampan_data::limits::BoundedName;

    let plain = without_generics(wanted.split('(').next().unwrap_or(wanted));
    // Demangling is slow, and a mangled name spells out the last part of the path.
    let last = plain.rsplit("::").next().unwrap_or(&plain);
    if !symbol.starts_with('_') || !symbol.contains(last) {
        return false;
    }

    let same = |name: String| name == wanted || without_generics(&name) == wanted;
    if let Ok(name) = rustc_demangle::try_demangle(symbol) {
        let mut text = BoundedName::default();
        return write!(text, "{name:#}").is_ok() && same(text.0);
    }
    // The parts that a compiler splits off, such as `.cold`, are not entered by a call.
    !symbol.contains(".cold")
        && [true, false].into_iter().any(|with_parameters| {
            sampan_data::cpp::demangle(symbol, with_parameters).is_some_and(same)
        })
}

#[cfg(not(feature = "demangle"))]
pub(super) fn is_called(_symbol: &str, _wanted: &str) -> bool {
    false
}

/// `a::B::f` for `a::B<T>::f<U>`, for `a::B<T>::f::<U>` and for `<a::B<T>>::f`.
#[cfg(feature = "demangle")]
fn without_generics(name: &str) -> String {
    let mut depth = 0_usize;
    let outside = name.strip_prefix('<').unwrap_or(name).chars().filter(|&character| {
        depth += usize::from(character == '<');
        let keep = depth == 0 && character != '>';
        depth = depth.saturating_sub(usize::from(character == '>'));
        keep
    });
    outside.collect::<String>().trim_end_matches("::").to_owned()
}
