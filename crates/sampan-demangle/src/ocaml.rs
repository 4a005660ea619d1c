//! Demangles the symbols of OCaml's native compiler.

/// `Stdlib.List.map_482` for `camlStdlib__List__map_482`, which OCaml 5.1 and later write with a
/// dot before the function. The number stays, as it alone tells apart a module's `loop`s and `fun`s.
pub fn demangle(symbol: &str) -> Option<String> {
    let path = symbol.strip_prefix("caml")?;
    if !path.starts_with(|c: char| c.is_ascii_uppercase()) {
        return None;
    }
    let (module, function) = path.split_once('.').or_else(|| split_at_function(path))?;
    let path = format!("{}.{function}", module.replace("__", "."));
    // `$2b` is `+`.
    let mut parts = path.split('$');
    let mut bytes = parts.next()?.as_bytes().to_vec();
    for part in parts {
        let (code, rest) = part.split_at_checked(2)?;
        bytes.push(u8::from_str_radix(code, 16).ok()?);
        bytes.extend(rest.bytes());
    }
    Some(crate::readable(&bytes))
}

/// Modules start with a capital. A function does not, and may have `__` in its own name.
fn split_at_function(path: &str) -> Option<(&str, &str)> {
    let mut splits = path.match_indices("__").map(|(at, _)| (&path[..at], &path[at + 2..]));
    splits.find(|(_, rest)| rest.starts_with(|c: char| !c.is_ascii_uppercase()))
}
