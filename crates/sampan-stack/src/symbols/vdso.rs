//! Names for the vDSO, whose exported functions often just jump to stripped ones that do the work.

use bytes::Bytes;
use object::elf;
use sampan_data::Arch;

use crate::elf::symbol_table::SymbolTable;
use crate::elf::{Elf, Svma};

/// The exported function that holds `address`, or else the only one that jumps to `function_start`.
///
/// Each is exported under two names. This gives the one with `__vdso_` or `__kernel_`, unlike libc's wrapper.
pub(super) fn name(elf: &Elf, address: Svma, function_start: Option<Svma>) -> Option<Bytes> {
    let table = SymbolTable::dynamic(elf)?;
    let exported: Vec<_> = table
        .definitions(elf)
        .filter(|entry| entry.kind == elf::STT_FUNC)
        .filter_map(|entry| {
            Some((entry, table.name(elf, entry.name).filter(|name| name.starts_with(b"__"))?))
        })
        .collect();
    if let Some((_, name)) =
        exported.iter().find(|(entry, _)| address.0.wrapping_sub(entry.address) < entry.size)
    {
        return Some(name.clone());
    }
    let target = function_start?.0;
    let mut jumpers = exported.iter().filter(|(entry, _)| {
        let code = elf.bytes_at(Svma(entry.address), entry.size).unwrap_or_default();
        final_jump(elf, &code).is_some_and(|distance| {
            entry.address.wrapping_add(entry.size).wrapping_add_signed(distance) == target
        })
    });
    jumpers.next().filter(|_| jumpers.next().is_none()).map(|(_, name)| name.clone())
}

/// If `code` ends in a jump, the distance from its end to the target.
fn final_jump(elf: &Elf, code: &[u8]) -> Option<i64> {
    let (rest, last) = code
        .split_last_chunk::<4>()
        .map_or((code, 0), |(rest, last)| (rest, i32::from_le_bytes(*last)));
    match (elf.arch(), rest, code) {
        (Arch::X86_64 | Arch::X86, [.., 0xe9], _) => Some(last.into()),
        (Arch::X86_64 | Arch::X86, _, [.., 0xeb, distance]) => Some(distance.cast_signed().into()),
        (Arch::Aarch64, ..) if last >> 26 == 0b101 => Some(i64::from(last << 6 >> 4) - 4),
        _ => None,
    }
}
