//! Demangles a symbol of any language into the name that reports show.

use std::fmt::Write;

use sampan_data::limits::{BoundedName, LONGEST_NAME};

use crate::function_names::without_clone_suffixes;
use crate::{cpp, d, fortran, ocaml};

/// The readable form of a symbol: Rust without hashes, C++ and D without parameters, and no
/// symbol version. Clones such as `f.cold` and `f.isra.0` read as `f`, so that a function has one row.
pub fn demangle(symbol: &[u8]) -> String {
    let text = readable(symbol);
    let name = without_clone_suffixes(without_version(&text));
    // glibc's debug data knows its functions by these internal aliases.
    let name = name.strip_prefix("__GI_").unwrap_or(name);
    rust(name)
        .or_else(|| cpp::demangle(name, false))
        .or_else(|| of_other_language(name))
        .unwrap_or_else(|| name.to_owned())
}

/// The languages whose prefixes are not reserved, so that only reading a symbol shows it to be theirs.
fn of_other_language(name: &str) -> Option<String> {
    let name = d::demangle(name, false)
        .or_else(|| ocaml::demangle(name))
        .or_else(|| fortran::demangle(name));
    name.filter(|name| name.len() <= LONGEST_NAME)
}

/// Whether `symbol` holds a function's path, in any language's encoding.
pub fn is_mangled(symbol: &[u8]) -> bool {
    matches!(symbol, [b'_', b'Z' | b'R', ..])
        || str::from_utf8(symbol).ok().and_then(of_other_language).is_some()
}

/// The name of a C++ or D function with its parameters. `None` for a symbol of another language.
pub fn demangle_with_parameters(symbol: &str) -> Option<String> {
    let name = without_clone_suffixes(without_version(symbol));
    (!is_rust(name)).then(|| cpp::demangle(name, true).or_else(|| d::demangle(name, true)))?
}

/// Text from bytes of no known encoding. Invalid bytes become `\xNN`, so distinct names stay so.
pub fn readable(bytes: &[u8]) -> String {
    let bytes = &bytes[..bytes.len().min(LONGEST_NAME)];
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    text
}

pub(crate) fn without_version(name: &str) -> &str {
    match name.split_once('@') {
        // In Go, `@` may be part of an import path, and a name follows it.
        Some((bare, version)) if !bare.is_empty() && !bare.contains('/') && version != "plt" => {
            bare
        }
        _ => name,
    }
}

fn rust(name: &str) -> Option<String> {
    // The demangler also takes names with no underscore, which C functions may happen to match.
    let name = Some(name).filter(|name| is_rust(name))?;
    let mut text = BoundedName::default();
    write!(text, "{:#}", rustc_demangle::try_demangle(name).ok()?).ok()?;
    Some(text.0)
}

pub(crate) fn is_rust(name: &str) -> bool {
    name.starts_with("_R") || has_rust_hash(name)
}

/// Whether functions from different source files may have this symbol. A mangled one holds the
/// function's path, unless C++ keeps the function private to its file.
pub fn may_be_file_local(symbol: &[u8]) -> bool {
    let is_private = |name: &str| name.contains("12_GLOBAL__N_") || name.starts_with("_ZL");
    match str::from_utf8(symbol) {
        Ok(name) if is_rust(name) => false,
        Ok(name) if name.starts_with("_Z") => is_private(name) || is_static_in_namespace(name),
        _ => !is_mangled(symbol),
    }
}

/// `_ZN2nsL1fEv`: an `L` precedes one of the length-prefixed parts of the name.
fn is_static_in_namespace(name: &str) -> bool {
    let mut rest = name.strip_prefix("_ZN");
    while let Some(parts) = rest.filter(|parts| !parts.starts_with('L')) {
        let text = parts.trim_start_matches(|c: char| c.is_ascii_digit());
        rest =
            parts[..parts.len() - text.len()].parse().ok().and_then(|len: usize| text.get(len..));
    }
    rest.is_some()
}

/// Only the trailing hash tells Rust's older scheme from C++.
fn has_rust_hash(name: &str) -> bool {
    name.starts_with("_ZN")
        && name.rmatch_indices("17h").any(|(at, _)| name.as_bytes().get(at + 19) == Some(&b'E'))
}

#[cfg(test)]
mod tests {
    use super::demangle;

    #[track_caller]
    fn reads(cases: &[(&str, &str)]) {
        for (symbol, name) in cases {
            assert_eq!(demangle(symbol.as_bytes()), *name);
        }
    }

    #[test]
    fn rust_names_lose_their_hashes() {
        reads(&[
            ("_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write"),
            ("_ZN4core3fmt5write17h0123456789abcdefE.llvm.123", "core::fmt::write"),
            (
                "_ZN1a4main28_$u7b$$u7b$closure$u7d$$u7d$17h0123456789abcdefE",
                "a::main::{{closure}}",
            ),
            ("_RNvNtCs1234_7mycrate3foo3bar", "mycrate::foo::bar"),
            ("_RNvNtCs1234_7mycrate3foo3bar.cold", "mycrate::foo::bar"),
        ]);
    }

    #[test]
    fn cpp_names_lose_their_parameters() {
        reads(&[
            ("_ZN2ns5Shape4areaEi", "ns::Shape::area"),
            ("_ZNK2ns5Shape4areaEi.isra.0.cold", "ns::Shape::area"),
            ("_Z3maxIiET_S0_S0_", "max<int>"),
            ("_ZN12_GLOBAL__N_14workEv", "(anonymous namespace)::work"),
            ("_Znwm@@GLIBCXX_3.4", "operator new"),
        ]);
    }

    #[test]
    fn ocaml_names_keep_their_numbers() {
        reads(&[
            ("camlStdlib__List__map_482", "Stdlib.List.map_482"),
            ("camlStdlib__List.map_482", "Stdlib.List.map_482"),
            ("camlApp__to__text_12", "App.to__text_12"),
            ("camlApp.$40$3e$3d_7", "App.@>=_7"),
            ("camlApp__caf$c3$a9_3", "App.caf\u{e9}_3"),
            ("camlApp__entry", "App.entry"),
        ]);
    }

    #[test]
    fn fortran_procedures_are_named_with_their_modules() {
        reads(&[
            ("__solver_MOD_relax", "solver::relax"),
            ("__solver_MOD_relax.constprop.0", "solver::relax"),
            ("__solver.impl_MOD_sweep", "solver::impl::sweep"),
            ("_QMsolverSimplFrelaxPsweep", "solver::impl::relax::sweep"),
            ("_QPrelax", "relax"),
        ]);
    }

    #[test]
    fn clones_read_as_their_function() {
        reads(&[
            ("f.cold", "f"),
            ("f.cold.1", "f"),
            ("f.part.0.constprop.3", "f"),
            ("f.llvm.99", "f"),
        ]);
    }

    #[test]
    fn other_names_are_left_alone() {
        for name in ["main.init.0", "net/http.(*conn).serve", "_Zebra", "RC4", "two words", ".cold"]
        {
            reads(&[(name, name)]);
        }
        for name in
            ["caml_apply2", "camlApp", "camlApp.$x", "__FAST_MOD_n", "_QQmain", "_QuickPick"]
        {
            reads(&[(name, name)]);
        }
        assert_eq!(demangle(b"caf\xe9"), r"caf\xe9");
    }
}
