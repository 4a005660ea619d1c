//! Finds the file that a uprobe names, and the file offsets of a function in it.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use object::elf::{FileHeader64, PF_X, PT_LOAD, STT_FUNC, STT_GNU_IFUNC, STT_NOTYPE};
use object::read::elf::{ElfFile, ProgramHeader, SectionHeader, Sym};
use object::{Endianness, Object, ReadCache};

use super::suggest::did_you_mean;
use super::{demangle, invalid};
use crate::{Error, Result};

/// The file that a path, a program's name or a library's name (`libc`, `libssl.so.3`) stands for.
pub(super) fn locate(name: &str) -> Option<PathBuf> {
    if name.contains('/') {
        return Some(name.into());
    }
    let folders = |variable| {
        std::env::split_paths(&std::env::var_os(variable).unwrap_or_default()).collect::<Vec<_>>()
    };
    let program =
        || folders("PATH").into_iter().map(|folder| folder.join(name)).find(|path| path.is_file());
    let library = || {
        let multiarch = format!("{}-linux-gnu", std::env::consts::ARCH);
        let system = ["/usr/local/lib", "/usr/lib64", "/lib64", "/usr/lib", "/lib"].map(Path::new);
        let system =
            system.into_iter().flat_map(|folder| [folder.join(&multiarch), folder.to_owned()]);
        folders("LD_LIBRARY_PATH")
            .into_iter()
            .chain(system)
            .find_map(|folder| library_in(&folder, name))
    };
    let is_library = name.starts_with("lib") || name.contains(".so");
    let here = Some(PathBuf::from(name)).filter(|path| is_elf(path));
    here.or_else(|| is_library.then(library)?).or_else(program)
}

/// `libc.so` is often a linker script, so the search goes on to `libc.so.6`.
fn library_in(folder: &Path, name: &str) -> Option<PathBuf> {
    let stem = if name.contains(".so") { name.to_owned() } else { format!("{name}.so") };
    let mut files: Vec<String> = fs::read_dir(folder)
        .ok()?
        .flatten()
        .filter_map(|entry| entry.file_name().into_string().ok())
        .collect();
    files.retain(|file| {
        file.strip_prefix(&stem)
            .is_some_and(|version| version.is_empty() || version.starts_with('.'))
    });
    // The shortest name is the soname; among those, the newest.
    files.sort_by(|a, b| a.len().cmp(&b.len()).then(b.cmp(a)));
    files.into_iter().map(|file| folder.join(file)).find(|path| is_elf(path))
}

fn is_elf(path: &Path) -> bool {
    let mut magic = [0; 4];
    path.is_file()
        && File::open(path)
            .and_then(|mut file| std::io::Read::read_exact(&mut file, &mut magic))
            .is_ok()
        && magic == object::elf::ELFMAG
}

/// An ELF file, of which only the headers and symbol tables are read.
pub(super) struct Binary {
    path: PathBuf,
    data: ReadCache<File>,
}

/// What the symbol tables hold under one name.
#[derive(Default)]
struct Found {
    /// Each address, with the size of the function there.
    functions: BTreeSet<(u64, u64)>,
    indirect: bool,
    imported: bool,
    other_names: Vec<String>,
}

impl Binary {
    pub fn open(path: &Path) -> Result<Self> {
        let failed = |error| Error::io(format_args!("open {}", path.display()), error);
        // Opening a pipe would wait for a writer.
        if !fs::metadata(path).map_err(failed)?.is_file() {
            return Err(invalid(format!("{} is not a file", path.display())));
        }
        Ok(Self { path: path.to_owned(), data: ReadCache::new(File::open(path).map_err(failed)?) })
    }

    /// The file offset `skip` bytes into each function called `name`.
    ///
    /// Static functions, overloads, instances of generics, a compiler's copies and symbol versions can share a name.
    pub fn offsets_of(&self, name: &str, skip: u64) -> Result<Vec<u64>> {
        let (elf, path) = (self.elf()?, self.path.display());
        let mut found = Found::default();
        // An offset that starts an instruction in a function need not do so in its copies.
        let with_copies = skip == 0;
        search(&elf, name, with_copies, &mut found);
        if found.functions.is_empty()
            && let Some(debug) = debug_file(&elf)
            && let Ok(elf) = debug.elf()
        {
            search(&elf, name, with_copies, &mut found);
        }
        if found.indirect {
            return Err(invalid(format!(
                "{name} in {path} is an indirect function, which only chooses an implementation as a program starts; \
                 probe the implementation, under the name that `sampan record` shows"
            )));
        }
        if found.functions.is_empty() {
            let advice = match did_you_mean(name, &found.other_names) {
                _ if found.imported => {
                    "it calls one in a library: name that library instead".to_owned()
                }
                Some(question) => question,
                None => "it may be inlined, or its symbol stripped".to_owned(),
            };
            return Err(invalid(format!("{path} has no function {name:?}; {advice}")));
        }
        let offsets = found.functions.iter().map(|&(address, size)| {
            let address = address.checked_add(skip).filter(|_| size == 0 || skip < size);
            let address =
                address.ok_or_else(|| invalid(format!("{name} is only {size} bytes long")))?;
            let offset = code_segments(&elf).find_map(|(start, offset, size)| {
                offset.checked_add(address.checked_sub(start).filter(|&into| into < size)?)
            });
            offset.ok_or_else(|| {
                invalid(format!("{path} does not hold the code of {name}; name the program itself"))
            })
        });
        Ok(offsets.collect::<Result<BTreeSet<_>>>()?.into_iter().collect())
    }

    /// Refuses an offset outside the code, where a probe would never fire.
    pub fn check_offset(&self, offset: u64) -> Result<()> {
        if code_segments(&self.elf()?)
            .any(|(_, start, size)| offset.checked_sub(start).is_some_and(|into| into < size))
        {
            return Ok(());
        }
        Err(invalid(format!("{} has no code at file offset {offset:#x}", self.path.display())))
    }

    fn elf(&self) -> Result<Elf<'_>> {
        Elf::parse(&self.data)
            .map_err(|_| invalid(format!("{} is not a 64-bit ELF file", self.path.display())))
    }
}

type Elf<'a> = ElfFile<'a, FileHeader64<Endianness>, &'a ReadCache<File>>;

/// The address, file offset and size of each executable segment. Only some linkers make the first two equal.
fn code_segments<'a>(elf: &'a Elf<'_>) -> impl Iterator<Item = (u64, u64, u64)> + 'a {
    let endian = elf.endian();
    (elf.elf_program_headers().iter())
        .filter(move |segment| {
            segment.p_type(endian) == PT_LOAD && segment.p_flags(endian).contains(PF_X)
        })
        .map(move |segment| {
            (segment.p_vaddr(endian), segment.p_offset(endian), segment.p_filesz(endian))
        })
}

/// The file in which a distribution ships the symbols that it stripped.
fn debug_file(elf: &Elf<'_>) -> Option<Binary> {
    let id: String = elf.build_id().ok()??.iter().map(|byte| format!("{byte:02x}")).collect();
    let (folder, file) = id.split_at_checked(2)?;
    Binary::open(Path::new(&format!("/usr/lib/debug/.build-id/{folder}/{file}.debug"))).ok()
}

fn search(elf: &Elf<'_>, wanted: &str, with_copies: bool, found: &mut Found) {
    let (endian, sections) = (elf.endian(), elf.elf_section_table());
    for table in [elf.elf_symbol_table(), elf.elf_dynamic_symbol_table()] {
        // One read for all the names; the table's own accessor would make one for each.
        let Ok(names) = sections
            .section(table.string_section())
            .and_then(|names| names.data(endian, elf.data()))
        else {
            continue;
        };
        for symbol in table
            .iter()
            .filter(|symbol| matches!(symbol.st_type(), STT_FUNC | STT_GNU_IFUNC | STT_NOTYPE))
        {
            let name = names.get(symbol.st_name(endian) as usize..).unwrap_or_default();
            let name = name.split(|&byte| byte == 0 || byte == b'@').next().unwrap_or_default();
            let Ok(name) = str::from_utf8(name) else { continue };
            let function = demangle::original(name, with_copies);
            if name != wanted && function != wanted && !demangle::is_called(function, wanted) {
                found.other_names.extend((!symbol.is_undefined(endian)).then(|| name.to_owned()));
            } else if symbol.is_undefined(endian) {
                found.imported = true;
            } else if symbol.st_type() == STT_GNU_IFUNC {
                found.indirect = true;
            } else {
                found.functions.insert((symbol.st_value(endian), symbol.st_size(endian)));
            }
        }
    }
}
