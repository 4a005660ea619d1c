//! Turns the function that a uprobe names into file offsets, from the symbols that name a report's frames.
//!
//! This file, and the search for debug files, are also built without the `stacks` feature.

use std::fs::{self, File};
use std::path::Path;
use std::sync::Arc;

use sampan_demangle::{NameMatch, NamePattern, is_specialized_copy};
use sampan_event::names::{Catalog, UprobeTarget, did_you_mean};
use sampan_event::{Error, Result};
use sampan_files::{Root, User};
use sampan_stack::elf::{Elf, Symbol, SymbolKind, SymbolTables, TableKind};

use super::debug_files::DebugFileFinder;
use super::file::FileSource;

/// This machine's events, uprobes included. Every event name that a user gives is parsed with it.
pub fn event_catalog() -> Catalog {
    Catalog::system().with_uprobe_resolver(file_offsets)
}

fn file_offsets(path: &Path, target: UprobeTarget) -> Result<Vec<u64>> {
    let ((elf, tables), shown) = (open(path)?, path.display());
    let code = || elf.load_segments().filter(|segment| segment.executable);
    let (name, skip) = match target {
        UprobeTarget::Function { name, offset } => (name, offset),
        // The kernel accepts an offset outside the code, where the probe would never fire.
        UprobeTarget::FileOffset(offset) => {
            if code().any(|it| offset.wrapping_sub(it.offset.0) < it.file_size) {
                return Ok(vec![offset]);
            }
            return Err(Error::invalid(format!("{shown} has no code at file offset {offset:#x}")));
        }
    };

    let symbols = functions_called(name, skip, &elf, &tables);
    if symbols.iter().any(|symbol| symbol.kind == SymbolKind::Resolver) {
        return Err(Error::invalid(format!(
            "{name} in {shown} is an indirect function, which only chooses an implementation as a program starts; \
             probe the implementation, under the name that `sampan record` shows"
        )));
    }
    let functions = symbols.iter().filter(|symbol| symbol.kind == SymbolKind::Function);
    let offsets = functions.map(|&Symbol { address, size, .. }| {
        let address = address.0.checked_add(skip).filter(|_| size == 0 || skip < size);
        let address =
            address.ok_or_else(|| Error::invalid(format!("{name} is only {size} bytes long")))?;
        let offset = code().find_map(|it| {
            let into = address.checked_sub(it.address.0).filter(|&into| into < it.file_size)?;
            it.offset.0.checked_add(into)
        });
        offset.ok_or_else(|| {
            Error::invalid(format!(
                "{shown} does not hold the code of {name}; name the program itself"
            ))
        })
    });
    let mut offsets = offsets.collect::<Result<Vec<u64>>>()?;
    offsets.sort_unstable();
    offsets.dedup();
    if offsets.is_empty() {
        let advice = match symbols.is_empty() {
            true => similar_names(name, &tables),
            false => "it calls one in a library: name that library instead".to_owned(),
        };
        return Err(Error::invalid(format!("{shown} has no function {name:?}; {advice}")));
    }
    Ok(offsets)
}

/// The functions and imports to which `name` refers. Static functions, overloads, instances of
/// generics, a compiler's copies and symbol versions can share a name.
#[cfg_attr(not(feature = "stacks"), expect(unused_variables))]
fn functions_called(name: &str, skip: u64, elf: &Elf, tables: &SymbolTables) -> Vec<Symbol> {
    let pattern = NamePattern::new(name);
    let search = |table| {
        tables.search(table, &pattern).into_iter().filter(|(quality, symbol)| match symbol.kind {
            SymbolKind::Variable | SymbolKind::ThreadLocal => false,
            // An offset that starts an instruction in a function need not do so in its copies.
            _ if skip == 0 || *quality == NameMatch::Exact => true,
            _ => !is_specialized_copy(&symbol.linker_name),
        })
    };
    let own = [TableKind::Full, TableKind::Dynamic, TableKind::MiniDebugInfo];
    let mut found: Vec<_> = own.into_iter().flat_map(search).collect();
    let is_full_name = |quality: &NameMatch| *quality < NameMatch::Unqualified;
    // The debug file may take a download, so it is read only if the binary lacks the name.
    if !found.iter().any(|(quality, it)| is_full_name(quality) && it.kind != SymbolKind::Imported) {
        found.extend(search(TableKind::DebugFile));
        #[cfg(feature = "stacks")]
        if found.is_empty() {
            found = sampan_stack::symbols::search_go_functions(elf, &pattern);
        }
    }
    // `malloc` means `pool::malloc` only if the binary neither defines nor imports `malloc` itself.
    if found.iter().any(|(quality, _)| is_full_name(quality)) {
        found.retain(|(quality, _)| is_full_name(quality));
    }
    found.into_iter().map(|(_, symbol)| symbol).collect()
}

fn similar_names(name: &str, tables: &SymbolTables) -> String {
    let is_function =
        |_: &str, kind| matches!(kind, SymbolKind::Function | SymbolKind::Resolver).then_some(());
    let functions = TableKind::ALL.into_iter().flat_map(|table| tables.select(table, is_function));
    let without_version = |it: Symbol| Some(it.linker_name.split('@').next()?.to_owned());
    did_you_mean(name, functions.filter_map(|(_, symbol)| without_version(symbol)))
        .unwrap_or_else(|| "it may be inlined, or its symbol stripped".to_owned())
}

fn open(path: &Path) -> Result<(Arc<Elf>, SymbolTables)> {
    let failed = |error| Error::io(format_args!("open {}", path.display()), error);
    // Opening a pipe would wait for a writer.
    if !fs::metadata(path).map_err(failed)?.is_file() {
        return Err(Error::invalid(format!("{} is not a file", path.display())));
    }
    let (elf, source) = FileSource::parse(File::open(path).map_err(failed)?)
        .ok_or_else(|| Error::invalid(format!("{} is not an ELF file", path.display())))?;

    // The debug files of `/proc/PID/root/PATH` are under that root, like those of the process's mappings.
    let is_root = |folder: &&Path| {
        folder.ends_with("root") && folder.ancestors().nth(2) == Some("/proc".as_ref())
    };
    let root = path.ancestors().find(is_root);
    let real_path = match root.and_then(|root| path.strip_prefix(root).ok()) {
        Some(inner) => Path::new("/").join(inner),
        None => fs::canonicalize(path).map_err(failed)?,
    };
    let root = root.and_then(|root| Root::open(root, None)).map(Arc::new);
    let finder =
        DebugFileFinder::new(&real_path, root, User::for_untrusted_uid(source.untrusted_uid()));
    let elf = Arc::new(elf);
    Ok((elf.clone(), SymbolTables::new(elf, Arc::new(finder))))
}
