//! Names the stubs in the procedure linkage table (PLT), through which a binary calls into others.
//!
//! Linkers order and shape stubs differently, but every stub jumps through a GOT slot, and the slot's
//! relocation names the function.

use std::sync::OnceLock;

use bytes::Bytes;
use object::LittleEndian as Le;
use object::{elf, pod};
use rustc_hash::FxHashMap;
use sampan_data::Arch;

use crate::elf::symbol_table::SymbolTable;
use crate::elf::{Elf, Section, Svma};
use crate::unwind::aarch64_stub_slot;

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
        let slot = match elf.arch() {
            Arch::X86_64 => x86_64_slot(elf, section, address.0),
            Arch::Aarch64 => aarch64_slot(elf, section, address.0),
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
    let address = address & !3;
    let first = u32::from_le_bytes(*elf.bytes_at(Svma(address), 4)?.first_chunk()?);
    let last = if first == BTI_C { address.checked_add(4)? } else { address };
    // A stub has at most six instructions, so its `adrp` and `ldr` start at one of these addresses.
    let mut starts = (section.address.0..=last).rev().step_by(4).take(6);
    starts.find_map(|at| aarch64_stub_slot(&elf.bytes_at(Svma(at), 8)?, at))
}
