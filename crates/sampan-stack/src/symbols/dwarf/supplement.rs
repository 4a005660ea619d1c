//! Finds the supplementary file, into which `dwz` moves the DWARF that several binaries share.

use std::path::PathBuf;

use gimli::Reader;

use crate::elf::debug_file::split_path;
use crate::elf::{DebugFiles, Elf, Wanted};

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
