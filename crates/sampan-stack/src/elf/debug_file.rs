//! Separate debug files: how a binary refers to them, and whether a candidate belongs to it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::compressed::crc32;
use super::{Elf, SymbolTable};

/// A file that a binary refers to.
#[derive(Clone, Copy, Debug)]
pub enum Wanted<'a> {
    /// The symbols and DWARF that were stripped from it.
    Debug {
        /// The build id of both files.
        build_id: Option<&'a [u8]>,
        /// The file name in `.gnu_debuglink`.
        link: Option<&'a Path>,
    },
    /// The DWARF that `dwz` moved out because several binaries share it.
    Shared {
        /// The build id of the shared file.
        build_id: &'a [u8],
        /// Its path, which may be relative to the file that refers to it.
        path: &'a Path,
    },
    /// The `.dwo` file of one source file.
    Split {
        /// The folder that the compiler ran in.
        folder: &'a Path,
        /// The path, which may be relative to that folder.
        path: &'a Path,
    },
    /// The `.dwp` package of all its `.dwo` files.
    Package,
}

impl Wanted<'_> {
    /// The build id that the file has, if it is of a kind that has one.
    pub fn build_id(&self) -> Option<&[u8]> {
        match *self {
            Wanted::Debug { build_id, .. } => build_id,
            Wanted::Shared { build_id, .. } => Some(build_id),
            Wanted::Split { .. } | Wanted::Package => None,
        }
    }
}

/// Finds the files that one binary refers to.
pub trait DebugFiles: Send + Sync {
    /// Offers each candidate for `wanted` to `accept`, and returns the first that it takes.
    fn find(&self, wanted: Wanted<'_>, accept: &mut dyn FnMut(&Elf) -> bool) -> Option<Elf>;
}

pub(crate) fn has_dwarf(elf: &Elf) -> bool {
    let sections = [".debug_info", ".zdebug_info"].map(|name| elf.section_by_name(name));
    sections.iter().flatten().any(|section| section.kind != object::elf::SHT_NOBITS)
}

/// The separate debug file of `binary`.
pub fn debug_file(binary: &Elf, files: &dyn DebugFiles) -> Option<Elf> {
    let link = binary.section(".gnu_debuglink").unwrap_or_default();
    let name = split_path(&link).map(|(name, _)| name);
    let checksum = link.last_chunk().map(|bytes| u32::from_le_bytes(*bytes));
    let wanted = Wanted::Debug { build_id: binary.build_id_bytes(), link: name };
    files.find(wanted, &mut |candidate| {
        // `.gnu_debuglink` may hold the binary's own file name, and so lead back to the stripped binary.
        let adds_something = has_dwarf(candidate)
            || SymbolTable::full(candidate).is_some()
                && candidate.source().len() != binary.source().len();
        adds_something
            && match (binary.build_id_bytes(), candidate.build_id_bytes()) {
                (Some(ours), Some(theirs)) => ours == theirs,
                _ => checksum.is_some() && checksum == crc32(candidate),
            }
    })
}

/// The path that starts `bytes`, and what follows its terminator.
pub(crate) fn split_path(bytes: &[u8]) -> Option<(&Path, &[u8])> {
    let end = memchr::memchr(0, bytes)?;
    Some((Path::new(OsStr::from_bytes(&bytes[..end])), &bytes[end + 1..]))
}
