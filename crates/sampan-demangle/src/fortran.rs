//! Demangles the names of Fortran's module procedures, spelled as by gdb: `solver::relax`.
//!
//! Fortran ignores case, so compilers write names in lower case and their own marks in capitals.

pub fn demangle(symbol: &str) -> Option<String> {
    gfortran(symbol).or_else(|| flang(symbol))
}

/// `__solver_MOD_relax`, or `__solver.impl_MOD_relax` for one that is private to a submodule.
fn gfortran(symbol: &str) -> Option<String> {
    let (module, procedure) = symbol.strip_prefix("__")?.split_once("_MOD_")?;
    let modules: Vec<_> = module.split('.').collect();
    (modules.iter().all(|it| is_name(it)) && !procedure.is_empty())
        .then(|| format!("{}::{procedure}", modules.join("::")))
}

/// `_QMsolverPrelax`. Its scopes are a module (`M`), submodules (`S`) and a host procedure (`F`).
fn flang(symbol: &str) -> Option<String> {
    let (scopes, procedure) = symbol.strip_prefix("_Q")?.split_once('P')?;
    let mut parts = scopes.split(['M', 'S', 'F']);
    parts.next().filter(|before| before.is_empty())?;
    // The main program, as a host, has no name.
    let parts: Vec<_> = parts.filter(|scope| !scope.is_empty()).chain([procedure]).collect();
    parts.iter().all(|it| is_name(it)).then(|| parts.join("::"))
}

fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_lowercase())
        && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_' | b'$'))
}
