//! Debug data kept apart from the code: what a binary says of it, and whether a file is the one meant.

use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use gimli::Reader;

use super::table::Table;
use crate::elf::{Elf, FileOffset, largest_unpacked};

/// A larger file is not read through to compare its checksum.
const LARGEST_CHECKSUMMED: u64 = 4 << 30;
/// The most that MiniDebugInfo may expand to.
const LARGEST_EMBEDDED: u32 = 256 << 20;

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

pub(super) fn has_dwarf(elf: &Elf) -> bool {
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
        // A link may carry the binary's own name, and so lead back to it.
        let adds = has_dwarf(candidate)
            || Table::full(candidate).is_some()
                && candidate.source().len() != binary.source().len();
        adds && match (binary.build_id_bytes(), candidate.build_id_bytes()) {
            (Some(ours), Some(theirs)) => ours == theirs,
            _ => checksum.is_some() && checksum == crc32(candidate),
        }
    })
}

fn crc32(elf: &Elf) -> Option<u32> {
    const STEP: u64 = 1 << 20;
    let size = Some(elf.source().len()).filter(|&size| size <= LARGEST_CHECKSUMMED)?;
    let mut crc = flate2::Crc::new();
    for offset in (0..size).step_by(STEP as usize) {
        crc.update(&elf.read(FileOffset(offset), STEP.min(size - offset))?);
    }
    Some(crc.sum())
}

/// The file with the DWARF that `debug` shares with others.
pub(super) fn shared_file(debug: &Elf, files: &dyn DebugFiles) -> Option<Elf> {
    if let Some(link) = debug.section(".gnu_debugaltlink") {
        let (path, build_id) = split_path(&link)?;
        let wanted = Wanted::Shared { build_id, path };
        return files.find(wanted, &mut |candidate| candidate.build_id_bytes() == Some(build_id));
    }
    let (path, checksum) = supplement_link(debug)?;
    files.find(Wanted::Shared { build_id: &checksum, path: &path }, &mut |candidate| {
        supplement_link(candidate)
            .is_some_and(|(path, theirs)| path.as_os_str().is_empty() && theirs == checksum)
    })
}

/// The path and checksum in DWARF 5's `.debug_sup`. In the shared file itself the path is empty.
fn supplement_link(elf: &Elf) -> Option<(PathBuf, Vec<u8>)> {
    let section = elf.section(".debug_sup")?;
    let (path, rest) = split_path(section.get(3..)?)?;
    let mut rest = gimli::EndianSlice::new(rest, gimli::LittleEndian);
    let length = rest.read_uleb128().ok()?;
    Some((path.to_owned(), rest.get(..usize::try_from(length).ok()?)?.to_vec()))
}

/// The path that starts `bytes`, and what follows its terminator.
fn split_path(bytes: &[u8]) -> Option<(&Path, &[u8])> {
    let end = memchr::memchr(0, bytes)?;
    Some((Path::new(OsStr::from_bytes(&bytes[..end])), &bytes[end + 1..]))
}

/// MiniDebugInfo: a compressed ELF file inside `binary`, with the symbols that it does not export.
pub(super) fn embedded_file(binary: &Elf) -> Option<Elf> {
    let packed = binary.section(".gnu_debugdata")?;
    let mut unpacked = Vec::new();
    let reader = lzma_rust2::XzReader::new_mem_limit(&packed[..], false, LARGEST_EMBEDDED >> 10);
    let most = largest_unpacked(&packed).min(LARGEST_EMBEDDED.into());
    reader.take(most + 1).read_to_end(&mut unpacked).ok().filter(|&len| len as u64 <= most)?;
    Elf::parse(Arc::new(Bytes::from(unpacked))).ok()
}
