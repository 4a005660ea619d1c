//! An ELF binary, read piece by piece from a [`Source`].

mod address;
mod by_name;
#[cfg(feature = "stacks")]
mod compressed;
pub(crate) mod debug_file;
mod headers;
mod source;
pub(crate) mod symbol_table;

/// Without the decompressors, compressed sections read as absent and no checksum matches.
#[cfg(not(feature = "stacks"))]
mod compressed {
    use bytes::Bytes;

    pub fn decompress(_section: &super::Section, _stored: &[u8], _is_64: bool) -> Option<Bytes> {
        None
    }

    pub fn decompress_xz(_packed: &[u8]) -> Option<Bytes> {
        None
    }

    pub fn crc32(_elf: &super::Elf) -> Option<u32> {
        None
    }
}

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use object::LittleEndian as Le;
use object::elf;
use object::read::elf::NoteIterator;
use sampan_data::{Arch, BuildId};

pub use address::{FileOffset, Svma};
pub use by_name::{Symbol, SymbolKind, SymbolTables, TableKind};
pub use debug_file::{DebugFiles, Wanted, debug_file};
use headers::Headers;
pub use headers::{Section, Segment};
pub use source::Source;
use source::read_checked;
use symbol_table::SymbolTable;

/// The most bytes read of a note segment or of the dynamic table.
const MAX_SMALL_TABLE: u64 = 1 << 20;
/// How many sections and segments of notes are searched.
const MOST_NOTE_TABLES: usize = 64;
/// The most bytes that are read at once: as many as 32-bit DWARF can refer to. The file's size does not
/// limit memory use, since a sparse file can be of any size.
const LARGEST_SECTION: u64 = 4 << 30;

/// Why a source is not usable as a binary.
#[derive(Debug, thiserror::Error)]
pub enum ElfError {
    /// It does not start like an ELF file.
    #[error("not an ELF binary")]
    NotElf,
    /// It is for a big-endian machine.
    #[error("big-endian binaries are not supported")]
    BigEndian,
    /// Its headers make no sense.
    #[error("the ELF headers are damaged")]
    Damaged,
    /// Its headers cannot be read.
    #[error("cannot read the ELF headers: {0}")]
    Io(#[from] io::Error),
}

/// A little-endian ELF binary of either class. Only its headers and build id are held in memory.
pub struct Elf {
    source: Arc<dyn Source>,
    pub(crate) is_64: bool,
    headers: Headers,
    build_id: Option<Bytes>,
}

impl Elf {
    /// Reads the headers and the notes.
    pub fn parse(source: Arc<dyn Source>) -> Result<Self, ElfError> {
        if source.len() < 16 {
            return Err(ElfError::NotElf);
        }
        let is_64 = match source.read(0, 6)?[..] {
            [0x7f, b'E', b'L', b'F', class @ (1 | 2), 1] => class == 2,
            [0x7f, b'E', b'L', b'F', 1 | 2, 2] => return Err(ElfError::BigEndian),
            _ => return Err(ElfError::NotElf),
        };
        let headers = if is_64 {
            headers::read::<elf::FileHeader64<Le>>(&*source)?
        } else {
            headers::read::<elf::FileHeader32<Le>>(&*source)?
        };
        let mut elf = Self { source, is_64, headers, build_id: None };
        elf.build_id = elf.note(b"GNU", elf::NT_GNU_BUILD_ID).filter(|id| !id.is_empty());
        Ok(elf)
    }

    /// Where the bytes come from.
    pub fn source(&self) -> &Arc<dyn Source> {
        &self.source
    }

    /// Its `ET_*` type.
    pub fn kind(&self) -> elf::FileType {
        self.headers.kind
    }

    /// The processor that it is for.
    pub fn arch(&self) -> Arch {
        match self.headers.machine {
            elf::EM_X86_64 => Arch::X86_64,
            elf::EM_AARCH64 => Arch::Aarch64,
            elf::EM_386 => Arch::X86,
            elf::EM_ARM => Arch::Arm,
            _ => Arch::Other,
        }
    }

    /// The GNU build id, as the kernel reports it.
    pub fn build_id(&self) -> Option<BuildId> {
        self.build_id_bytes().map(BuildId::new)
    }

    /// The GNU build id at its full length, which may exceed what the kernel reports.
    pub fn build_id_bytes(&self) -> Option<&[u8]> {
        self.build_id.as_deref()
    }

    /// Where it starts to run, if it is a program.
    pub fn entry(&self) -> Option<Svma> {
        Some(self.headers.entry).filter(|entry| entry.0 != 0)
    }

    /// The first segment of a `PT_*` type.
    pub fn segment(&self, kind: elf::ProgramType) -> Option<&Segment> {
        self.headers.segments.iter().find(|segment| segment.kind == kind)
    }

    /// The segments that are mapped into memory.
    pub fn load_segments(&self) -> impl Iterator<Item = &Segment> {
        self.headers.segments.iter().filter(|segment| segment.kind == elf::PT_LOAD)
    }

    /// Every section header, by index. Empty if the binary has none that can be read.
    pub fn sections(&self) -> &[Section] {
        &self.headers.sections
    }

    /// The header of the section called `name`, even if it was stripped of its contents.
    pub fn section_by_name(&self, name: &str) -> Option<&Section> {
        self.sections().iter().find(|section| section.name == name.as_bytes())
    }

    /// The contents of the section called `name`, or of its `.zdebug` form, decompressed.
    ///
    /// Each call reads them anew.
    pub fn section(&self, name: &str) -> Option<Bytes> {
        let zdebug = || self.section_by_name(&format!(".zdebug{}", name.strip_prefix(".debug")?));
        self.section_data(self.section_by_name(name).or_else(zdebug)?)
    }

    /// The contents of `section`, decompressed. `None` if they are absent or unreadable.
    pub(crate) fn section_data(&self, section: &Section) -> Option<Bytes> {
        if section.kind == elf::SHT_NOBITS {
            return None;
        }
        let stored = self.read(section.offset, section.size)?;
        let is_compressed =
            section.flags.0 & elf::SHF_COMPRESSED.0 != 0 || section.name.starts_with(b".zdebug");
        if is_compressed {
            compressed::decompress(section, &stored, self.is_64)
        } else {
            Some(stored)
        }
    }

    /// The address of the byte at `offset`, if a segment loads that very byte.
    ///
    /// A mapping starts at a page boundary, often within the segment before it: for that, use
    /// [`Elf::address_of_mapping`].
    pub fn address_of(&self, offset: FileOffset) -> Option<Svma> {
        let holders = self.load_segments().filter(|segment| {
            offset.0.checked_sub(segment.offset.0).is_some_and(|into| into < segment.file_size)
        });
        let segment = holders.max_by_key(|segment| segment.executable)?;
        Some(Svma(segment.address.0.wrapping_add(offset.0 - segment.offset.0)))
    }

    /// The address of the first byte of an executable mapping of `len` bytes from `offset`.
    pub fn address_of_mapping(&self, offset: FileOffset, len: u64) -> Option<Svma> {
        let overlap = |segment: &Segment| {
            let end = segment.offset.0.saturating_add(segment.file_size);
            end.min(offset.0.saturating_add(len)).saturating_sub(segment.offset.max(offset).0)
        };
        let segment = self
            .load_segments()
            .filter(|segment| overlap(segment) > 0)
            .max_by_key(|segment| (segment.executable, overlap(segment)))?;
        Some(Svma(segment.address.0.wrapping_add(offset.0).wrapping_sub(segment.offset.0)))
    }

    /// Where the file holds the byte at `address`.
    pub fn offset_of(&self, address: Svma) -> Option<FileOffset> {
        self.extent_at(address).map(|(offset, _)| offset)
    }

    /// The offset of `address`, and how many bytes of its segment the file holds from there on.
    fn extent_at(&self, address: Svma) -> Option<(FileOffset, u64)> {
        self.load_segments().find_map(|segment| {
            let into = address.0.checked_sub(segment.address.0)?;
            let left = segment.file_size.checked_sub(into).filter(|&left| left > 0)?;
            Some((FileOffset(segment.offset.0.checked_add(into)?), left))
        })
    }

    /// Up to `len` bytes from `address`: fewer if its segment ends first.
    pub fn bytes_at(&self, address: Svma, len: u64) -> Option<Bytes> {
        let (offset, left) = self.extent_at(address)?;
        self.read(offset, len.min(left))
    }

    /// Exactly `len` bytes of the file.
    pub fn read(&self, offset: FileOffset, len: u64) -> Option<Bytes> {
        (len <= LARGEST_SECTION).then(|| read_checked(&*self.source, offset.0, len).ok())?
    }

    /// The contents of the first note of this owner and type.
    pub(crate) fn note(&self, owner: &[u8], kind: elf::NoteType) -> Option<Bytes> {
        // Sections come first: in a separate debug file the segments describe the original.
        let sections = self.sections().iter().filter(|section| section.kind == elf::SHT_NOTE);
        let segments = self.headers.segments.iter().filter(|segment| segment.kind == elf::PT_NOTE);
        let tables = sections
            .map(|section| (section.offset, section.size, section.align))
            .chain(segments.map(|segment| (segment.offset, segment.file_size, segment.align)));
        tables.take(MOST_NOTE_TABLES).find_map(|(offset, size, align)| {
            let bytes = self.read(offset, size.min(MAX_SMALL_TABLE))?;
            // Notes have one layout in both classes.
            let notes = NoteIterator::<elf::FileHeader64<Le>>::new(Le, align, &bytes).ok()?;
            let mut notes = notes.map_while(Result::ok);
            let note = notes.find(|note| note.name() == owner && note.n_type(Le) == kind)?;
            Some(Bytes::copy_from_slice(note.desc()))
        })
    }
}
