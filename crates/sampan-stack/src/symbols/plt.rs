//! Names the stubs through which a binary calls into others.
//!
//! Linkers order and shape stubs differently, but every stub jumps through a slot, and the slot's
//! relocation names the function.

use std::sync::OnceLock;

use bytes::Bytes;
use object::LittleEndian as Le;
use object::{elf, pod};
use rustc_hash::FxHashMap;

use crate::elf::symbol_table::SymbolTable;
use crate::elf::{Elf, Section, Svma};

/// How many loaded sections of relocations are read. Linkers make two or three.
const MOST_TABLES: usize = 16;

/// What a stub calls.
pub(super) enum Callee {
    /// A symbol that the loader looks up.
    Named(Bytes),
    /// Whichever variant the function at this address picks for the processor.
    ChosenBy(Svma),
}

#[derive(Clone, Copy)]
enum Target {
    Symbol(u32),
    Resolver(u64),
}

#[derive(Default)]
pub(super) struct Plt {
    slots: OnceLock<FxHashMap<u64, Target>>,
}

impl Plt {
    /// What is called by the stub that holds `address`, if a stub does.
    pub fn callee(&self, elf: &Elf, address: Svma) -> Option<Callee> {
        let is_plt =
            |section: &&Section| section.name.starts_with(b".plt") || section.name == ".iplt";
        let section =
            elf.sections().iter().find(|section| section.contains(address)).filter(is_plt)?;
        let slot = match elf.machine() {
            elf::EM_X86_64 => x86_64_slot(elf, section, address.0),
            elf::EM_AARCH64 => aarch64_slot(elf, section, address.0),
            _ => None,
        }?;
        self.callee_in_slot(elf, slot)
    }

    /// What the loader puts into the slot at this address, if it has to look that up.
    pub fn callee_in_slot(&self, elf: &Elf, slot: u64) -> Option<Callee> {
        match *self.slots.get_or_init(|| slots(elf)).get(&slot)? {
            Target::Resolver(address) => Some(Callee::ChosenBy(Svma(address))),
            Target::Symbol(index) => {
                let table = SymbolTable::dynamic(elf)?;
                table.name(elf, table.entry(elf, index.into())?.name).map(Callee::Named)
            }
        }
    }
}

/// Shows `visit` each relocation that the loader applies.
pub(super) fn visit_relocations(elf: &Elf, mut visit: impl FnMut(&elf::Rela64<Le>)) {
    let loaded = |section: &&Section| section.kind == elf::SHT_RELA && section.address.0 != 0;
    let tables = elf.sections().iter().filter(loaded).take(MOST_TABLES);
    for bytes in tables.filter_map(|section| elf.section_data(section)) {
        pod::slice_from_all_bytes(&bytes).unwrap_or_default().iter().for_each(&mut visit);
    }
}

fn slots(elf: &Elf) -> FxHashMap<u64, Target> {
    let mut slots = FxHashMap::default();
    visit_relocations(elf, |entry| {
        let target = match entry.r_type(Le, false) {
            elf::R_X86_64_JUMP_SLOT
            | elf::R_X86_64_GLOB_DAT
            | elf::R_AARCH64_JUMP_SLOT
            | elf::R_AARCH64_GLOB_DAT => Target::Symbol(entry.r_sym(Le, false)),
            elf::R_X86_64_IRELATIVE | elf::R_AARCH64_IRELATIVE => {
                Target::Resolver(entry.r_addend.get(Le) as u64)
            }
            _ => return,
        };
        slots.insert(entry.r_offset.get(Le), target);
    });
    slots
}

fn x86_64_slot(elf: &Elf, section: &Section, address: u64) -> Option<u64> {
    // Stubs take 16 bytes, or 8 where they hold nothing but the jump and padding.
    let first = elf.bytes_at(section.address, 8)?;
    let short = matches!(
        first[..],
        [0xff, 0x25, _, _, _, _, 0x66, 0x90] | [0xff, 0x25, _, _, _, _, 0xcc, 0xcc]
    );
    let size = if short { 8 } else { 16 };
    let start = address.checked_sub(address.wrapping_sub(section.address.0) % size)?;
    let stub = elf.bytes_at(Svma(start), size)?;
    let mut code = &stub[..];
    loop {
        code = match code {
            // endbr64, mov $index,%r11d, and the bnd prefix
            [0xf3, 0x0f, 0x1e, 0xfa, rest @ ..]
            | [0x41, 0xbb, _, _, _, _, rest @ ..]
            | [0xf2, rest @ ..] => rest,
            // jmp *distance(%rip)
            [0xff, 0x25, rest @ ..] => {
                let (distance, rest) = rest.split_first_chunk()?;
                let next = start.wrapping_add((stub.len() - rest.len()) as u64);
                return Some(next.wrapping_add_signed(i32::from_le_bytes(*distance).into()));
            }
            _ => return None,
        };
    }
}

fn aarch64_slot(elf: &Elf, section: &Section, address: u64) -> Option<u64> {
    const BTI_C: u32 = 0xd503_245f;
    let instruction =
        |at: u64| Some(u32::from_le_bytes(*elf.bytes_at(Svma(at), 4)?.first_chunk()?));
    let address = address & !3;
    let last = if instruction(address)? == BTI_C { address.checked_add(4)? } else { address };
    // A stub of at most six instructions opens with adrp x16, page; ldr x17, [x16, offset].
    (section.address.0..=last).rev().step_by(4).take(6).find_map(|at| {
        let adrp = instruction(at).filter(|word| word & 0x9f00_001f == 0x9000_0010)?;
        let ldr =
            instruction(at.checked_add(4)?).filter(|word| word & 0xffc0_03ff == 0xf940_0211)?;
        let pages = ((adrp >> 5 & 0x7_ffff) << 2 | adrp >> 29 & 3).cast_signed() << 11 >> 11;
        let page = (at & !0xfff).wrapping_add_signed(i64::from(pages) << 12);
        page.checked_add(u64::from(ldr >> 10 & 0xfff) * 8)
    })
}
