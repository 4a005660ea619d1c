//! Finds a variable in a process, by the name or address that a person types.

use std::path::Path;
use std::sync::Arc;

use sampan_data::{Mmap, Pid};
use sampan_event::{parse_number, procfs};
use sampan_stack::elf::{FileOffset, Symbol, SymbolKind};

use crate::pipeline::synthesize;
use crate::symbolize::is_jit;
use crate::symbolize::{Binary, LiveBinaries, undeleted};
use crate::{Error, ErrorKind, Result};

/// A place in the memory of a running process.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Variable {
    name: String,
    pid: Pid,
    address: u64,
    size: Option<u64>,
}

/// A variable, with the symbol by which the debug data gives its type.
pub(super) struct ResolvedVariable {
    pub variable: Variable,
    definition: Option<(Arc<Binary>, Symbol)>,
}

impl Variable {
    /// Finds `NAME`, `LIBRARY:NAME`, either with `+OFFSET`, or `0xADDRESS`.
    ///
    /// The program is searched first, and then the libraries that it has loaded so far.
    pub fn find(pid: impl Into<Pid>, name: &str) -> Result<Self> {
        Ok(ResolvedVariable::search(pid.into(), name, &mut LiveBinaries::default())?.variable)
    }

    /// The same place with another size, as for one field of a structure.
    #[must_use]
    pub fn with_size(self, bytes: u64) -> Self {
        Self { size: Some(bytes), ..self }
    }

    /// The name that it was found by.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its process.
    pub fn pid(&self) -> Pid {
        self.pid
    }

    /// Its address in that process.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// Its size in bytes, if that is known.
    pub fn size(&self) -> Option<u64> {
        self.size
    }
}

impl ResolvedVariable {
    pub(super) fn search(pid: Pid, text: &str, binaries: &mut LiveBinaries) -> Result<Self> {
        let (pid, text) = (procfs::process_of(pid.main_thread())?, text.trim());
        let invalid = || {
            let forms = "write NAME, LIBRARY:NAME, NAME+OFFSET or 0xADDRESS";
            Error::invalid(format!("{text:?} is not a variable; {forms}"))
        };
        let (base, offset) = match text.rsplit_once('+').filter(|(_, rest)| !rest.contains(':')) {
            Some((base, offset)) => (base.trim(), parse_number(offset.trim()).ok_or_else(invalid)?),
            None => (text, 0),
        };
        let variable = |address: u64, size| {
            let address = address.checked_add(offset).ok_or_else(invalid)?;
            Ok::<_, Error>(Variable { name: text.into(), pid, address, size })
        };
        if base.is_empty() || base.starts_with(|c: char| c.is_ascii_digit()) {
            let address = parse_number(base).ok_or_else(invalid)?;
            return Ok(Self { variable: variable(address, None)?, definition: None });
        }
        let found =
            Error::minding_descriptors("find the variable", || definition(pid, base, binaries));
        let (binary, symbol, address) = found.map_err(|error| {
            let threads = procfs::threads(pid).unwrap_or_default();
            if error.kind() == ErrorKind::Exhausted || !threads.into_iter().all(procfs::is_exiting)
            {
                return error;
            }
            let message = format!("cannot find {base}: process {pid} has exited; check it with ps");
            Error::new(ErrorKind::NotFound, message)
        })?;
        if offset >= symbol.size.max(1) && symbol.size != 0 {
            let message = format!("{base} has only {} bytes; give a smaller offset", symbol.size);
            return Err(Error::invalid(message));
        }
        let variable = variable(address, symbol.size.checked_sub(offset).filter(|&size| size > 0))?;
        Ok(Self { variable, definition: (offset == 0).then_some((binary, symbol)) })
    }

    /// Whether it is a signed or an unsigned integer, if the debug data says that it is either.
    pub(super) fn is_signed(&self) -> Option<bool> {
        let (binary, symbol) = self.definition.as_ref()?;
        binary.symbols().is_signed(symbol)
    }
}

/// The binary that defines a variable, its symbol and its address in the process.
fn definition(
    pid: Pid,
    text: &str,
    binaries: &mut LiveBinaries,
) -> Result<(Arc<Binary>, Symbol, u64)> {
    if let Err(error) = procfs::mappings(pid) {
        let error = Error::io(format_args!("look into process {pid}"), error);
        return Err(error.cure("run as its user, or as root"));
    }
    let (library, name) = match text.split_once(':') {
        Some((library, name)) if !name.starts_with(':') => (Some(library), name),
        _ => (None, text),
    };
    let program = std::fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default();
    let mut code: Vec<Mmap> = synthesize::code(pid, 0).filter(|mmap| !is_jit(mmap)).collect();
    code.retain(|mmap| library.is_none_or(|library| is_called(undeleted(&mmap.path), library)));
    code.dedup_by(|next, first| next.path == first.path);
    // A copy relocation gives a program its own copy of a library's variable, and that is the live one.
    crate::stable_sort::by_key(&mut code, |mmap| mmap.path != program);

    let mut other_kind = None;
    for mmap in &code {
        let Some(binary) = binaries.open(mmap) else { continue };
        let Some(start) = binary.elf().address_of_mapping(FileOffset(mmap.offset), mmap.len) else {
            continue;
        };
        let address = |it: &Symbol| mmap.start.wrapping_sub(start.0).wrapping_add(it.address.0);
        let mut symbols = binary.symbols().find(name);
        other_kind = other_kind.or(symbols.first().map(|symbol| symbol.kind));
        symbols.retain(|symbol| symbol.kind == SymbolKind::Variable);
        match &symbols[..] {
            [] => {}
            [first, second, ..] if first.local == second.local => {
                let describe = |it: &Symbol| {
                    let name = sampan_demangle::demangle(it.linker_name.as_bytes());
                    format!("{name} at {:#x}", address(it))
                };
                let choices: Vec<_> = symbols.iter().map(describe).collect();
                let message = format!(
                    "{} has several variables called {name}; choose one of {}",
                    mmap.path.display(),
                    choices.join(", ")
                );
                return Err(Error::invalid(message));
            }
            [symbol, ..] => {
                let may_be_copied =
                    library.is_some_and(|library| !is_called(&program, library)) && !symbol.local;
                let in_program = program.file_name().filter(|_| may_be_copied).and_then(|file| {
                    definition(pid, &format!("{}:{name}", file.display()), binaries).ok()
                });
                let copy = in_program.filter(|(_, copy, _)| !copy.local);
                return Ok(copy.unwrap_or((binary, symbol.clone(), address(symbol))));
            }
        }
    }
    let message = match (other_kind, library) {
        (Some(SymbolKind::ThreadLocal), _) => {
            format!("each thread has a {name} of its own; give the address of one")
        }
        (Some(_), _) => format!("{name} is a function, not a variable; a uprobe samples its calls"),
        (None, Some(library)) if code.is_empty() => {
            format!("process {pid} has not loaded {library}; attach once it has")
        }
        (None, _) => format!(
            "there is no variable {name} in {} or the libraries that it has loaded; it must be global or static, in a binary that has symbols",
            program.display()
        ),
    };
    Err(Error::new(ErrorKind::NotFound, message))
}

/// Whether `name` is the path, the file's name, or that without its version: `libc`, `libc.so`.
fn is_called(path: &Path, name: &str) -> bool {
    let file = path.file_name().unwrap_or_default().to_string_lossy();
    path == Path::new(name)
        || file
            .strip_prefix(name)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '-']))
}
