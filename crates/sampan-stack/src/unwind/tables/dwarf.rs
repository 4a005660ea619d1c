//! `.eh_frame` and `.debug_frame`: finds the entry for an address and turns it into a rule.

use bytes::Bytes;
use gimli::{
    BaseAddresses, CfaRule, CieOrFde, EndianSlice, LittleEndian, RegisterRule, UnwindExpression,
    UnwindSection, Vendor,
};
use object::elf;

use crate::elf::{Elf, Svma};
use crate::unwind::architecture::Architecture;
use crate::unwind::rule::{Cfa, FullRule, Saved};

/// Scratch space for running a table's instructions.
pub(in crate::unwind) type Context = gimli::UnwindContext<usize>;

type Reader<'a> = EndianSlice<'a, LittleEndian>;
type Fde<'a> = gimli::FrameDescriptionEntry<Reader<'a>>;

pub(in crate::unwind) type EhFrames = Frames<Eh>;
pub(super) type DebugFrames = Frames<Debug>;

/// One of the two sections, whose formats differ slightly.
pub(in crate::unwind) trait Format {
    type Section<'a>: UnwindSection<Reader<'a>>;

    fn section(bytes: &[u8], address_size: u8, vendor: Vendor) -> Self::Section<'_>;
}

pub(in crate::unwind) struct Eh;
pub(super) struct Debug;

impl Format for Eh {
    type Section<'a> = gimli::EhFrame<Reader<'a>>;

    fn section(bytes: &[u8], address_size: u8, vendor: Vendor) -> Self::Section<'_> {
        let mut section = gimli::EhFrame::new(bytes, LittleEndian);
        section.set_address_size(address_size);
        section.set_vendor(vendor);
        section
    }
}

impl Format for Debug {
    type Section<'a> = gimli::DebugFrame<Reader<'a>>;

    fn section(bytes: &[u8], address_size: u8, vendor: Vendor) -> Self::Section<'_> {
        let mut section = gimli::DebugFrame::new(bytes, LittleEndian);
        section.set_address_size(address_size);
        section.set_vendor(vendor);
        section
    }
}

enum Index {
    /// The linker's table in `.eh_frame_hdr`: pairs of a function's and its entry's address, each
    /// 32 bits and relative to `base`.
    Linked { table: Bytes, base: u64 },
    /// Pairs of a function's address and its entry's offset, sorted here.
    Built(Vec<(u64, usize)>),
}

pub(in crate::unwind) struct Frames<F> {
    bytes: Bytes,
    address: u64,
    address_size: u8,
    index: Index,
    format: std::marker::PhantomData<F>,
}

impl EhFrames {
    pub fn read(elf: &Elf) -> Option<Self> {
        let header = elf.segment(elf::PT_GNU_EH_FRAME).and_then(|segment| {
            Some((segment.address.0, elf.bytes_at(segment.address, segment.file_size)?))
        });
        let (address, bytes) = match elf.section_by_name(".eh_frame") {
            Some(section) => (section.address.0, elf.section_data(section)?),
            None => {
                let (base, header) = header.as_ref()?;
                let bases = BaseAddresses::default().set_eh_frame_hdr(*base);
                let header = gimli::EhFrameHdr::new(header, LittleEndian);
                let header = header.parse(&bases, address_size(elf)).ok()?;
                let address = header.eh_frame_ptr().direct().ok()?;
                (address, elf.bytes_at(Svma(address), u64::MAX)?)
            }
        };
        let index = header.and_then(|(base, header)| Index::linked(&header, base));
        Some(Self::new(address_size(elf), bytes, address, index))
    }

    /// A 64-bit table that lies at `address` and belongs to no binary.
    pub fn at(bytes: Bytes, address: u64) -> Self {
        Self::new(8, bytes, address, None)
    }
}

impl DebugFrames {
    pub fn read(elf: &Elf) -> Option<Self> {
        Some(Self::new(address_size(elf), elf.section(".debug_frame")?, 0, None))
    }
}

fn address_size(elf: &Elf) -> u8 {
    if elf.is_64 { 8 } else { 4 }
}

impl Index {
    /// The table of a header in the encoding that every linker uses.
    fn linked(header: &Bytes, base: u64) -> Option<Self> {
        let [1, 0x1b, 0x03, 0x3b, _, _, _, _, count @ ..] = *header.first_chunk::<12>()? else {
            return None;
        };
        let len = (u32::from_le_bytes(count) as usize).checked_mul(8).filter(|&len| len > 0)?;
        Some(Self::Linked { table: header.slice_ref(header[12..].get(..len)?), base })
    }
}

impl<F: Format> Frames<F> {
    fn new(address_size: u8, bytes: Bytes, address: u64, index: Option<Index>) -> Self {
        let index = index.unwrap_or_else(|| {
            let section = F::section(&bytes, address_size, Vendor::Default);
            let bases = BaseAddresses::default().set_eh_frame(address);
            let mut entries = section.entries(&bases);
            let mut starts = Vec::new();
            while let Ok(Some(entry)) = entries.next() {
                // Entries of functions that the linker dropped stay behind, at address zero.
                if let CieOrFde::Fde(entry) = entry
                    && let Ok(entry) = entry.parse(UnwindSection::cie_from_offset)
                    && entry.initial_address() != 0
                    && entry.len() != 0
                {
                    starts.push((entry.initial_address(), entry.offset()));
                }
            }
            starts.sort_unstable();
            Index::Built(starts)
        });
        Self { bytes, address, address_size, index, format: std::marker::PhantomData }
    }

    fn bases(&self) -> BaseAddresses {
        BaseAddresses::default().set_eh_frame(self.address)
    }

    fn entry<'a>(&self, section: &F::Section<'a>, address: u64) -> Option<Fde<'a>> {
        let offset = match &self.index {
            Index::Linked { table, base } => {
                let absolute = |field| base.wrapping_add_signed(i32::from_le_bytes(field).into());
                let (pairs, _) = table.as_chunks::<4>().0.as_chunks::<2>();
                let after = pairs.partition_point(|pair| absolute(pair[0]) <= address);
                let entry = absolute(pairs[after.checked_sub(1)?][1]);
                entry.checked_sub(self.address)?.try_into().ok()?
            }
            Index::Built(starts) => {
                starts[starts.partition_point(|start| start.0 <= address).checked_sub(1)?].1
            }
        };
        let entry =
            section.fde_from_offset(&self.bases(), offset.into(), UnwindSection::cie_from_offset);
        entry.ok().filter(|entry| entry.contains(address))
    }

    /// The start of each function.
    pub fn starts(&self) -> Vec<Svma> {
        match &self.index {
            Index::Linked { table, base } => {
                let fields = table.as_chunks::<4>().0.iter().step_by(2);
                fields
                    .map(|&it| Svma(base.wrapping_add_signed(i32::from_le_bytes(it).into())))
                    .collect()
            }
            Index::Built(starts) => starts.iter().map(|start| Svma(start.0)).collect(),
        }
    }

    pub fn function_start(&self, address: Svma) -> Option<Svma> {
        let section = F::section(&self.bytes, self.address_size, Vendor::Default);
        Some(Svma(self.entry(&section, address.0)?.initial_address()))
    }

    /// The rule at `address`, and the end of its function.
    pub fn rule<A: Architecture>(
        &self,
        address: Svma,
        context: &mut Context,
    ) -> Option<(FullRule, Svma)> {
        let section = F::section(&self.bytes, self.address_size, A::VENDOR);
        let entry = self.entry(&section, address.0)?;
        let row =
            entry.unwind_info_for_address(&section, &self.bases(), context, address.0).ok()?;
        let general = |register: gimli::Register| {
            u8::try_from(register.0).ok().filter(|&number| usize::from(number) < A::SAMPLED.len())
        };
        let code = |expression: &UnwindExpression<usize>| {
            let code = self.bytes.get(expression.offset..)?.get(..expression.length)?;
            Some(match *code {
                // wasmtime's fibers compute with `DW_OP_regN`, which libgcc takes for `DW_OP_bregN 0`.
                [register @ 0x50..0x70, _, ..] => {
                    [&[register + 0x20, 0], &code[1..]].concat().into()
                }
                _ => self.bytes.slice_ref(code),
            })
        };
        let saved = |register, rule: &RegisterRule<usize>| match rule {
            RegisterRule::Undefined => Some(Saved::Lost),
            RegisterRule::SameValue => general(register).map(Saved::In),
            RegisterRule::Register(other) => general(*other).map(Saved::In),
            RegisterRule::Offset(offset) => Some(Saved::At(*offset)),
            RegisterRule::ValOffset(offset) => Some(Saved::Is(*offset)),
            RegisterRule::Expression(expression) => code(expression).map(Saved::AtExpression),
            RegisterRule::ValExpression(expression) => code(expression).map(Saved::IsExpression),
            RegisterRule::Architectural | RegisterRule::Constant(_) => None,
        };
        let cfa = match row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => {
                Cfa::Offset(general(*register)?, *offset)
            }
            CfaRule::Expression(expression) => Cfa::Expression(code(expression)?),
        };
        let column = entry.cie().return_address_register();
        let return_rule = row.register(column).unwrap_or(RegisterRule::SameValue);
        let mut rule = FullRule::new(cfa, saved(column, &return_rule)?);
        rule.signal = entry.is_signal_trampoline();
        for (register, how) in row.registers().filter(|(_, how)| *how != RegisterRule::SameValue) {
            if let Some(number) = general(*register) {
                rule.saved.push((number, saved(*register, how).unwrap_or(Saved::Lost)));
            }
        }
        Some((A::corrected(rule), Svma(entry.end_address())))
    }
}
