//! An ELF symbol table, read in pieces. Names stay in the file until they are asked for.

use bytes::Bytes;
use object::LittleEndian as Le;
use object::read::elf::Sym;
use object::{elf, pod};
use sampan_data::limits::LONGEST_NAME;

use super::{Elf, FileOffset, MAX_SMALL_TABLE, Svma};

/// The entries read at once.
const BATCH: u64 = 8192;
/// Entries past this many are ignored.
const MOST_SYMBOLS: u64 = 1 << 24;

/// An entry of a symbol table.
#[derive(Clone, Copy)]
pub(crate) struct SymbolEntry {
    pub address: u64,
    pub size: u64,
    pub name: u32,
    pub kind: elf::SymbolType,
    pub local: bool,
    pub weak: bool,
    pub section: elf::SymbolSection,
}

impl SymbolEntry {
    pub fn is_definition(&self) -> bool {
        self.name != 0 && !matches!(self.section, elf::SHN_UNDEF | elf::SHN_ABS)
    }
}

/// Where a symbol table and its strings lie in a file.
#[derive(Clone, Copy)]
pub(crate) struct SymbolTable {
    entries: u64,
    count: u64,
    strings: u64,
    strings_size: u64,
}

impl SymbolTable {
    /// The full table, which `strip` removes.
    pub fn full(elf: &Elf) -> Option<SymbolTable> {
        Self::of_section(elf, elf::SHT_SYMTAB)
    }

    /// The table of what is imported and exported, which is found even without section headers.
    pub fn dynamic(elf: &Elf) -> Option<SymbolTable> {
        Self::of_section(elf, elf::SHT_DYNSYM).or_else(|| Self::of_dynamic_segment(elf))
    }

    fn of_dynamic_segment(elf: &Elf) -> Option<SymbolTable> {
        let segment = elf.segment(elf::PT_DYNAMIC)?;
        let bytes = elf.read(segment.offset, segment.file_size.min(MAX_SMALL_TABLE))?;
        let word = |bytes: &[u8]| bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte));
        let size = if elf.is_64 { 8 } else { 4 };
        let entries = bytes.chunks_exact(2 * size).map(|it| (word(&it[..size]), word(&it[size..])));
        let entries = entries.take_while(|&(tag, _)| tag != 0);
        let value = |tag: elf::DynamicTag| Some(entries.clone().find(|it| it.0 as i64 == tag.0)?.1);
        // In an image in memory, the loader may have added its bias to the addresses.
        let bias = elf.source().load_bias();
        let address = |tag| value(tag).map(|value| Svma(value.checked_sub(bias).unwrap_or(value)));
        let count = match address(elf::DT_HASH) {
            Some(hash) => words(elf, hash, 2)?.nth(1)?.into(),
            None => count_by_gnu_hash(elf, address(elf::DT_GNU_HASH)?)?,
        };
        Some(SymbolTable {
            entries: elf.offset_of(address(elf::DT_SYMTAB)?)?.0,
            count,
            strings: elf.offset_of(address(elf::DT_STRTAB)?)?.0,
            strings_size: value(elf::DT_STRSZ)?,
        })
    }

    fn of_section(elf: &Elf, kind: elf::SectionType) -> Option<SymbolTable> {
        let entries = elf.sections().iter().find(|section| section.kind == kind)?;
        let strings = elf.sections().get(entries.link as usize)?;
        Some(SymbolTable {
            entries: entries.offset.0,
            count: entries.size / entry_size(elf),
            strings: strings.offset.0,
            strings_size: strings.size,
        })
    }

    /// Every entry that has a name and is defined in a section.
    pub fn definitions(self, elf: &Elf) -> impl Iterator<Item = SymbolEntry> {
        self.entries(elf).filter(SymbolEntry::is_definition)
    }

    /// Every entry. One of type `STT_FILE` comes before the local symbols of that source file.
    pub fn entries(self, elf: &Elf) -> impl Iterator<Item = SymbolEntry> {
        let count = self.count.min(MOST_SYMBOLS);
        (0..count)
            .step_by(BATCH as usize)
            .map_while(move |first| self.read(elf, first, BATCH.min(count - first)))
            .flatten()
    }

    /// The entry at `index`.
    pub fn entry(self, elf: &Elf, index: u64) -> Option<SymbolEntry> {
        self.read(elf, Some(index).filter(|&index| index < self.count)?, 1)?.pop()
    }

    fn read(self, elf: &Elf, first: u64, count: u64) -> Option<Vec<SymbolEntry>> {
        let size = entry_size(elf);
        let bytes = elf.read(FileOffset(self.entries.checked_add(first * size)?), count * size)?;
        if elf.is_64 { decode::<elf::Sym64<Le>>(&bytes) } else { decode::<elf::Sym32<Le>>(&bytes) }
    }

    /// The name at `offset` in the strings.
    pub fn name(self, elf: &Elf, offset: u32) -> Option<Bytes> {
        let left = self.strings_size.checked_sub(offset.into())?;
        let start = FileOffset(self.strings.checked_add(offset.into())?);
        let mut name = elf.read(start, left.min(512))?;
        if memchr::memchr(0, &name).is_none() {
            name = elf.read(start, left.min(LONGEST_NAME as u64))?;
        }
        name.truncate(memchr::memchr(0, &name).unwrap_or(name.len()));
        Some(name).filter(|name| !name.is_empty())
    }

    /// All the strings, for a search through every name.
    pub fn strings(self, elf: &Elf) -> Option<Bytes> {
        elf.read(FileOffset(self.strings), self.strings_size)
    }
}

impl Elf {
    /// The address and size of a symbol that the binary exports. With a `.gnu.hash`, that takes a few small reads.
    pub fn exported(&self, name: &str) -> Option<(Svma, u64)> {
        let table = SymbolTable::dynamic(self)?;
        let is_wanted = |entry: &SymbolEntry| {
            entry.is_definition() && table.name(self, entry.name).is_some_and(|it| it == name)
        };
        let entry = match self.sections().iter().find(|it| it.kind == elf::SHT_GNU_HASH) {
            Some(hashes) => {
                let candidates = search_gnu_hash(self, hashes.address, name)?;
                candidates.filter_map(|index| table.entry(self, index)).find(is_wanted)
            }
            None => {
                memchr::memmem::find(&table.strings(self)?, name.as_bytes())?;
                table.entries(self).find(is_wanted)
            }
        };
        entry.map(|entry| (Svma(entry.address), entry.size))
    }
}

fn entry_size(elf: &Elf) -> u64 {
    (if elf.is_64 { size_of::<elf::Sym64<Le>>() } else { size_of::<elf::Sym32<Le>>() }) as u64
}

fn decode<S: Sym<Endian = Le>>(bytes: &[u8]) -> Option<Vec<SymbolEntry>> {
    let entries = pod::slice_from_all_bytes::<S>(bytes).ok()?.iter().map(|symbol| SymbolEntry {
        address: symbol.st_value(Le).into(),
        size: symbol.st_size(Le).into(),
        name: symbol.st_name(Le),
        kind: symbol.st_type(),
        local: symbol.st_bind() == elf::STB_LOCAL,
        weak: symbol.st_bind() == elf::STB_WEAK,
        section: symbol.st_shndx(Le),
    });
    Some(entries.collect())
}

/// Up to `count` 32-bit words from `address`.
fn words(elf: &Elf, address: Svma, count: u64) -> Option<impl Iterator<Item = u32> + use<>> {
    let bytes = elf.bytes_at(address, count.min(MOST_SYMBOLS) * 4)?;
    let words: Vec<_> = bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect();
    Some(words.into_iter())
}

/// The parts of a `DT_GNU_HASH` table.
struct GnuHash {
    buckets: Svma,
    bucket_count: u64,
    first_hashed: u64,
}

impl GnuHash {
    fn at(elf: &Elf, table: Svma) -> Option<Self> {
        let mut header = words(elf, table, 3)?.map(u64::from);
        let (bucket_count, first_hashed, bloom_words) =
            (header.next()?, header.next()?, header.next()?);
        let buckets = table.0.checked_add(16 + bloom_words * if elf.is_64 { 8 } else { 4 })?;
        Some(Self { buckets: Svma(buckets), bucket_count, first_hashed })
    }

    /// The hashes of up to `count` symbols from the index `first` on. The lowest bit marks the end of a chain.
    fn hashes(
        &self,
        elf: &Elf,
        first: u64,
        count: u64,
    ) -> Option<impl Iterator<Item = u32> + use<>> {
        let index = self.bucket_count + first.checked_sub(self.first_hashed)?;
        words(elf, Svma(self.buckets.0.checked_add(4 * index)?), count)
    }
}

/// The number of dynamic symbols. `DT_GNU_HASH` does not state it, so this finds the end of the last hash chain.
fn count_by_gnu_hash(elf: &Elf, table: Svma) -> Option<u64> {
    let table = GnuHash::at(elf, table)?;
    let last_chain = u64::from(words(elf, table.buckets, table.bucket_count)?.max()?);
    let length = table.hashes(elf, last_chain, BATCH)?.position(|hash| hash & 1 == 1)?;
    Some(last_chain + length as u64 + 1)
}

/// The indexes of the symbols that may be called `name`.
fn search_gnu_hash(
    elf: &Elf,
    table: Svma,
    name: &str,
) -> Option<impl Iterator<Item = u64> + use<>> {
    const LONGEST_CHAIN: u64 = 256;
    let (table, hash) = (GnuHash::at(elf, table)?, elf::gnu_hash(name.as_bytes()));
    let bucket =
        table.buckets.0.checked_add(4 * u64::from(hash).checked_rem(table.bucket_count)?)?;
    let first = u64::from(words(elf, Svma(bucket), 1)?.next()?);
    let chain = (first..).zip(table.hashes(elf, first, LONGEST_CHAIN)?);
    Some(chain.filter(move |(_, listed)| listed | 1 == hash | 1).map(|(index, _)| index))
}
