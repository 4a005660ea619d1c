//! Finds functions and variables by the name that a person types.

use bytes::Bytes;
use object::elf;
use sampan_data::limits::LONGEST_NAME;

use super::demangle;
use super::table::Table;
use crate::elf::{Elf, Svma};

/// What a symbol stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SymbolKind {
    /// Code.
    Function,
    /// Code that runs once, to pick the variant of a function that suits the processor.
    Resolver,
    /// A variable.
    Variable,
    /// A variable that each thread has its own of. Its address is an offset in the thread's block.
    ThreadLocal,
}

/// A function or variable that a binary defines.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Symbol {
    /// The name in the symbol table.
    pub linker_name: Bytes,
    /// Where it starts.
    pub address: Svma,
    /// Its size in bytes, or zero if the table does not say.
    pub size: u64,
    /// What it is.
    pub kind: SymbolKind,
    /// Whether it is private to one source file, so that others may have the same name.
    pub local: bool,
}

/// How well a symbol answers to a name, best first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fit {
    Exact,
    /// An older version of the symbol, kept for programs that were linked with it.
    Superseded,
    /// It reads so once demangled. A function's clones are of this kind.
    Readable,
    /// The name leaves out namespaces, or the function that a static variable belongs to.
    Unqualified,
}

pub(super) fn search(elf: &Elf, table: Table, wanted: &str) -> Vec<(Fit, Symbol)> {
    let strings = table.strings(elf).unwrap_or_default();
    // Demangling every name is slow, but a mangled name holds each identifier as it is.
    let words = wanted.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let last_word = words
        .rev()
        .find(|word| !word.is_empty())
        .filter(|_| !wanted.contains(['<', ' ']) && !wanted.contains("operator"));
    let hint = memchr::memmem::Finder::new(last_word.unwrap_or(""));
    let found = table.definitions(elf).filter_map(|entry| {
        let in_code = || {
            elf.sections()
                .get(usize::from(entry.section.0))
                .is_some_and(|section| section.is_executable())
        };
        let kind = match entry.kind {
            elf::STT_FUNC => SymbolKind::Function,
            elf::STT_NOTYPE if in_code() => SymbolKind::Function,
            elf::STT_GNU_IFUNC => SymbolKind::Resolver,
            elf::STT_OBJECT | elf::STT_COMMON | elf::STT_NOTYPE => SymbolKind::Variable,
            elf::STT_TLS => SymbolKind::ThreadLocal,
            _ => return None,
        };
        let name = strings.get(entry.name as usize..)?;
        let name = &name[..memchr::memchr(0, &name[..name.len().min(LONGEST_NAME)])?];
        hint.find(name)?;
        let fit = fit(name, wanted, kind)?;
        let linker_name = Bytes::copy_from_slice(name);
        Some((
            fit,
            Symbol {
                linker_name,
                address: Svma(entry.address),
                size: entry.size,
                kind,
                local: entry.local,
            },
        ))
    });
    found.collect()
}

fn fit(name: &[u8], wanted: &str, kind: SymbolKind) -> Option<Fit> {
    match name.strip_prefix(wanted.as_bytes()) {
        Some([] | [b'@', b'@', ..]) => return Some(Fit::Exact),
        Some([b'@', ..]) => return Some(Fit::Superseded),
        _ => {}
    }
    // The cold part of a function is never its entry.
    if memchr::memmem::find(name, b".cold").is_some() {
        return None;
    }
    let readable = demangle(name);
    // A static variable in a C function is `name.0` to gcc and `function.name` to clang.
    let numbered = readable.strip_prefix(wanted).and_then(|rest| rest.strip_prefix('.'));
    let numbered = numbered
        .is_some_and(|number| kind != SymbolKind::Function && number.parse::<u32>().is_ok());
    match readable.strip_suffix(wanted) {
        Some("") => Some(Fit::Readable),
        // Not the guard of a C++ static variable, whose name ends like the variable's.
        Some(scope) if scope.ends_with("::") || scope.ends_with('.') => {
            (!name.starts_with(b"_ZG") && !name.starts_with(b"_ZT")).then_some(Fit::Unqualified)
        }
        _ => numbered.then_some(Fit::Unqualified),
    }
}
