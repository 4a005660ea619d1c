//! Demangles C++ within bounds of stack and time.
//!
//! The demangler recurses, with 16 KB a level where it is not optimised. It also backtracks, so
//! that a few constructs double its time whenever they nest, and it cannot be interrupted.

use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};

use crate::limits::BoundedName;

const LONGEST_MANGLED: usize = 16 << 10;

/// The depth that any thread has the stack for. Templates of `std` can nest a dozen times in it.
const SHALLOW: u32 = 64;
/// Heavily templated code needs this depth, which gets a thread of its own.
const CPP_DEPTH: u32 = 192;
const DEEP_STACK: usize = 8 << 20;

/// The most bytes that backtracking may come to parse in a deep name. Real names have up to a dozen
/// templates of `std`.
const MOST_PARSED: usize = 1 << 26;
/// The most arguments of template templates in a name that may have a conversion operator.
const MOST_IN_CONVERSION: usize = 6;
/// The most names in `std` with internal linkage. Each is also tried as a literal, which doubles the time again.
const MOST_INTERNAL: usize = 2;

/// The name in its source code, without a return type and without a suffix such as `.cold`.
pub fn demangle(name: &str, with_parameters: bool) -> Option<String> {
    if !name.starts_with("_Z") || name.len() > LONGEST_MANGLED {
        return None;
    }
    let mangled = name.split('.').next()?;
    if mangled.contains("cv") && template_templates(mangled) > MOST_IN_CONVERSION {
        return None;
    }
    if mangled.matches("StL").count() > MOST_INTERNAL {
        return None;
    }
    match demangle_to(SHALLOW, mangled, with_parameters) {
        Err(MayBeDeeper) if mangled.len() <= MOST_PARSED >> std_templates(mangled).min(31) => {
            let thread = std::thread::Builder::new().stack_size(DEEP_STACK);
            let deeply = || demangle_to(CPP_DEPTH, mangled, with_parameters).ok()?;
            std::thread::scope(|scope| thread.spawn_scoped(scope, deeply).ok()?.join().ok()?)
        }
        shallow => shallow.ok()?,
    }
}

struct MayBeDeeper;

fn demangle_to(
    depth: u32,
    mangled: &str,
    with_parameters: bool,
) -> Result<Option<String>, MayBeDeeper> {
    let options = ParseOptions::default().recursion_limit(depth);
    let symbol = match Symbol::new_with_options(mangled, &options) {
        Ok(symbol) => symbol,
        Err(cpp_demangle::error::Error::TooMuchRecursion) => return Err(MayBeDeeper),
        Err(_) => return Ok(None),
    };
    let options = DemangleOptions::new().no_return_type().recursion_limit(depth);
    let options = if with_parameters { options } else { options.no_params() };
    let mut text = BoundedName::default();
    symbol.structured_demangle(&mut text, &options).or(Err(MayBeDeeper))?;
    Ok(Some(text.0))
}

/// The digits that `text` starts with, and the rest.
fn number(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}

/// How many of the like of `St6vectorI` it holds. Their arguments are parsed twice if they fail.
fn std_templates(mangled: &str) -> usize {
    let may_be_template = |after: &&str| {
        // An `L` marks internal linkage. A name without a length is an operator's two letters, or
        // one of the rarer kinds, whose length is not known here.
        let (len, name) = number(after.strip_prefix('L').unwrap_or(after));
        let is_rare =
            after.starts_with(['C', 'D', 'F', 'U', 'c', 'l', 'v']) || after.starts_with("on");
        // A `B` starts a tag, which arguments may follow.
        is_rare || matches!(name.as_bytes().get(len.parse().unwrap_or(2)), Some(b'I' | b'B' | b'_'))
    };
    mangled.match_indices("St").map(|(at, _)| &mangled[at + 2..]).filter(may_be_template).count()
}

/// How many of the like of `T0_I` it holds. In a conversion their arguments are parsed twice.
fn template_templates(mangled: &str) -> usize {
    mangled.split('T').skip(1).filter(|after| number(after).1.starts_with("_I")).count()
}
