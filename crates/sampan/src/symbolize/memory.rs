//! Binaries that exist only in memory: the vDSO, and files that were deleted before we got to them.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use sampan_data::{Mmap, Pid};
use sampan_event::procfs::{self, Mapping};
use sampan_stack::elf::{Elf, Source};

use super::file;

/// A larger binary is not copied out of a process.
const LARGEST_IMAGE: u64 = 64 << 20;

pub(super) fn is_vdso(path: &Path) -> bool {
    path.as_os_str() == "[vdso]"
}

/// The vDSO that the kernel gives every process of our own architecture.
pub(super) fn own_vdso() -> Option<Elf> {
    // `/proc` may count processes differently than we do, from another pid namespace.
    let pid = Pid::new(std::fs::read_link("/proc/self").ok()?.to_str()?.parse().ok()?);
    let mappings = procfs::mappings(pid).ok()?;
    let range = &mappings.iter().find(|mapping| is_vdso(mapping.path.as_ref()))?.range;
    vdso_of("/proc/self".as_ref(), range.start, range.end - range.start)
}

/// The vDSO of the process whose `/proc` folder is `process`.
pub(super) fn vdso_of(process: &Path, start: u64, len: u64) -> Option<Elf> {
    Elf::parse(Arc::new(read(process, start, len.min(LARGEST_IMAGE))?)).ok()
}

/// Exactly `len` bytes of the process whose `/proc` folder is `process`.
pub(super) fn read(process: &Path, start: u64, len: u64) -> Option<Bytes> {
    file::read(&File::open(process.join("mem")).ok()?, start, len).ok()
}

/// The loaded parts of a binary, each at its offset in the file.
struct Image {
    bytes: Bytes,
    load_bias: u64,
}

impl Source for Image {
    fn len(&self) -> u64 {
        Source::len(&self.bytes)
    }

    fn read(&self, offset: u64, len: u64) -> io::Result<Bytes> {
        self.bytes.read(offset, len)
    }

    fn load_bias(&self) -> u64 {
        self.load_bias
    }
}

/// Copies the binary behind `mmap` out of its process, if `is_it` accepts the mapping now there.
/// That gives the unwind tables and exported names; the rest of a file is never loaded.
pub(super) fn image(process: &Path, mmap: &Mmap, is_it: impl Fn(&Mapping) -> bool) -> Option<Elf> {
    let mappings = procfs::mappings(mmap.pid).ok()?;
    let at = mappings.iter().position(|it| it.range.contains(&mmap.start) && is_it(it))?;
    let same_file = |mapping: &&Mapping| {
        (mapping.device, mapping.inode) == (mappings[at].device, mappings[at].inode)
    };
    let header =
        mappings[..=at].iter().rev().filter(same_file).filter(|mapping| mapping.offset == 0);
    let memory = File::open(process.join("mem")).ok()?;
    // In a small binary several segments share the first page, so that each looks like the header.
    header.take(4).find_map(|header| {
        let head = file::read(&memory, header.range.start, 4096).ok()?;
        let elf = Elf::parse(Arc::new(head)).ok()?;
        let first = elf.load_segments().next()?;
        let load_bias =
            header.range.start.wrapping_sub(first.address.0.wrapping_sub(first.offset.0));
        let code = elf.address_of_mapping(sampan_stack::elf::FileOffset(mmap.offset), mmap.len)?;
        (code.0.wrapping_add(load_bias) == mmap.start)
            .then(|| copy_segments(&memory, &elf, load_bias))?
    })
}

fn copy_segments(memory: &File, headers: &Elf, load_bias: u64) -> Option<Elf> {
    let ends =
        headers.load_segments().map(|segment| segment.offset.0.saturating_add(segment.file_size));
    let mut bytes = vec![0; ends.max().filter(|&size| size <= LARGEST_IMAGE)? as usize];
    for segment in headers.load_segments() {
        let part = &mut bytes[segment.offset.0 as usize..][..segment.file_size as usize];
        memory.read_exact_at(part, segment.address.0.wrapping_add(load_bias)).ok()?;
    }
    Elf::parse(Arc::new(Image { bytes: bytes.into(), load_bias })).ok()
}
