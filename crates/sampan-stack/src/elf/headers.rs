//! The file, program and section headers of either class, as plain values.

use object::LittleEndian as Le;
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader};
use object::{elf, pod};

use super::source::read_checked;
use super::{ElfError, FileOffset, Source, Svma};

/// The most bytes of section headers, or of their names, that are read.
const MAX_TABLE: u64 = 64 << 20;
/// A longer section name is read as empty.
const LONGEST_SECTION_NAME: usize = 256;

/// An entry of the program header table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Segment {
    /// Its `PT_*` type.
    pub kind: elf::ProgramType,
    /// Whether it is mapped executable.
    pub executable: bool,
    /// Where it starts in the file.
    pub offset: FileOffset,
    /// Where it starts in the binary's addresses.
    pub address: Svma,
    /// How many of its bytes the file holds.
    pub file_size: u64,
    /// Its size once loaded.
    pub memory_size: u64,
    /// Its alignment.
    pub align: u64,
}

/// An entry of the section header table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Section {
    /// Its name, such as `.text`.
    pub name: bytes::Bytes,
    /// Its `SHT_*` type.
    pub kind: elf::SectionType,
    /// Its `SHF_*` flags.
    pub flags: elf::SectionFlags,
    /// Its address, or zero if it is not loaded.
    pub address: Svma,
    /// Where it starts in the file.
    pub offset: FileOffset,
    /// Its size as stored, so before any decompression.
    pub size: u64,
    /// The index of a related section, such as a symbol table's strings.
    pub link: u32,
    /// Its alignment.
    pub align: u64,
}

impl Section {
    /// Whether `address` lies in this section once it is loaded.
    pub fn contains(&self, address: Svma) -> bool {
        self.flags.0 & elf::SHF_ALLOC.0 != 0 && address.0.wrapping_sub(self.address.0) < self.size
    }

    /// Whether it holds code.
    pub(crate) fn is_executable(&self) -> bool {
        self.flags.0 & elf::SHF_EXECINSTR.0 != 0
    }
}

pub(super) struct Headers {
    pub kind: elf::FileType,
    pub machine: elf::Machine,
    pub entry: Svma,
    pub segments: Vec<Segment>,
    pub sections: Vec<Section>,
}

pub(super) fn read<H: FileHeader<Endian = Le>>(source: &dyn Source) -> Result<Headers, ElfError> {
    let header = *table::<H>(source, 0, 1)?.first().ok_or(ElfError::NotElf)?;
    let segments =
        table::<H::ProgramHeader>(source, header.e_phoff(Le).into(), header.e_phnum(Le).into())?;
    let segments = segments.iter().map(|segment| Segment {
        kind: segment.p_type(Le),
        executable: segment.p_flags(Le).0 & elf::PF_X.0 != 0,
        offset: FileOffset(segment.p_offset(Le).into()),
        address: Svma(segment.p_vaddr(Le).into()),
        file_size: segment.p_filesz(Le).into(),
        memory_size: segment.p_memsz(Le).into(),
        align: segment.p_align(Le).into(),
    });
    Ok(Headers {
        kind: header.e_type(Le),
        machine: header.e_machine(Le),
        entry: Svma(header.e_entry(Le).into()),
        segments: segments.collect(),
        // An image in memory, or a file cut down to what runs, is usable without them.
        sections: sections(source, &header).unwrap_or_default(),
    })
}

fn sections<H: FileHeader<Endian = Le>>(source: &dyn Source, header: &H) -> Option<Vec<Section>> {
    let offset: u64 = header.e_shoff(Le).into();
    if offset == 0 {
        return None;
    }
    let read = |count| table::<H::SectionHeader>(source, offset, count).ok();
    // Values too large for the file header are kept in the first section header.
    let count = match header.e_shnum(Le) {
        0 => read(1)?.first()?.sh_size(Le).into(),
        count => count.into(),
    };
    let sections = read(count)?;
    let names = match header.e_shstrndx(Le) {
        elf::SHN_XINDEX => sections.first()?.sh_link(Le) as usize,
        index => index.0.into(),
    };
    let names = sections.get(names).filter(|names| names.sh_type(Le) == elf::SHT_STRTAB)?;
    let size = names.sh_size(Le).into().min(MAX_TABLE);
    let names = read_checked(source, names.sh_offset(Le).into(), size).ok()?;
    let name = |start: usize| {
        let len =
            names.get(start..)?.iter().take(LONGEST_SECTION_NAME).position(|&byte| byte == 0)?;
        Some(names.slice(start..start + len))
    };
    let sections = sections.iter().map(|section| Section {
        name: name(section.sh_name(Le) as usize).unwrap_or_default(),
        kind: section.sh_type(Le),
        flags: section.sh_flags(Le),
        address: Svma(section.sh_addr(Le).into()),
        offset: FileOffset(section.sh_offset(Le).into()),
        size: section.sh_size(Le).into(),
        link: section.sh_link(Le),
        align: section.sh_addralign(Le).into(),
    });
    Some(sections.collect())
}

fn table<T: pod::Pod>(source: &dyn Source, offset: u64, count: u64) -> Result<Vec<T>, ElfError> {
    let size = count.saturating_mul(size_of::<T>() as u64);
    if size > MAX_TABLE {
        return Err(ElfError::Damaged);
    }
    let bytes = read_checked(source, offset, size)?;
    Ok(pod::slice_from_all_bytes(&bytes).map_err(|()| ElfError::Damaged)?.to_vec())
}
