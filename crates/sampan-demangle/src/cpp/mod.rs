//! Demangles the names of the Itanium C++ ABI, spelled as by perf and `c++filt -i`.
//!
//! Names come from any binary or perf map, so stack, time and memory are bounded. A name is parsed
//! into a tree that is linear in its length, which is then printed within a budget.

mod operators;
mod parse;
mod print;
#[cfg(test)]
mod tests;
mod tree;

const LONGEST_MANGLED: usize = 16 << 10;

/// How deep parsing and printing recurse: over three times what real names need, and within a stack
/// of 256 KB even unoptimised.
const CPP_DEPTH: u32 = 160;

/// The name in its source code, without a return type and without a suffix such as `.cold`.
///
/// It is `None` for a name that is malformed or past a limit.
pub fn demangle(name: &str, with_parameters: bool) -> Option<String> {
    if name.len() > LONGEST_MANGLED {
        return None;
    }
    let (tree, root) = parse::parse(name.strip_prefix("_Z")?)?;
    print::print(&tree, root, with_parameters)
}
