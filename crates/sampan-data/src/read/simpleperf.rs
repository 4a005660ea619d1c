//! The records and sections that Android's simpleperf adds to the format.

use super::description::{Description, LONGEST_LIST};
use crate::bytes::{Cursor, os_text, text};
use crate::format::{RECORD_HEADER_SIZE, feature, kind};
use crate::{Error, Result, SymbolFile, SymbolFileKind, SymbolRange};

const KERNEL_SYMBOLS: u32 = kind::FIRST_OF_SIMPLEPERF;
const SPLIT: u32 = 32772;
const SPLIT_END: u32 = 32773;
const EVENT_IDS: u32 = 32774;
/// A copy of a sample's call chain at one stage of joining. The sample has the final one.
const CALLCHAIN: u32 = 32775;
const TRACING_DATA: u32 = 32777;

/// The longest split record is a copy of kallsyms, of some 20 MB.
const MAX_JOINED: usize = 128 << 20;

/// Takes one of simpleperf's records, and says whether its type is known. Those over 64 KB come in
/// pieces, which `joined` gathers.
pub(super) fn record(
    kind: u32,
    body: Cursor,
    joined: &mut Vec<u8>,
    description: &mut Description,
) -> Result<bool> {
    match kind {
        SPLIT if joined.len() + body.rest.len() > MAX_JOINED => {
            Err(Error::Damaged("a split record never ends"))
        }
        SPLIT => {
            joined.extend_from_slice(body.rest);
            Ok(true)
        }
        SPLIT_END => {
            let joined = std::mem::take(joined);
            let mut body = Cursor::new(&joined, body.order);
            let kind = Cursor::new(body.take(RECORD_HEADER_SIZE as u64)?, body.order).u32()?;
            whole_record(kind, body, description)
        }
        _ => whole_record(kind, body, description),
    }
}

fn whole_record(kind: u32, mut body: Cursor, description: &mut Description) -> Result<bool> {
    match kind {
        KERNEL_SYMBOLS => {
            let size = body.u32()?;
            description.metadata.kallsyms = Some(text(body.take(size.into())?));
        }
        TRACING_DATA | kind::TRACING_DATA => {
            let size = body.u32()?;
            description.add_feature(feature::TRACING_DATA, body.take(size.into())?);
        }
        EVENT_IDS => {
            for _ in 0..body.u64()? {
                description.add_id(body.u64()? as usize, body.u64()?)?;
            }
        }
        CALLCHAIN => {}
        _ => return Ok(false),
    }
    Ok(true)
}

/// Reads keys and values. One of them names the events, in lines of `name,type,config`.
pub(super) fn meta_info(input: &mut Cursor, description: &mut Description) {
    while !input.rest.is_empty() && description.metadata.properties.len() < LONGEST_LIST {
        description.metadata.properties.push((text(input.c_string()), text(input.c_string())));
    }
    let lines = description.metadata.property("event_type_info").unwrap_or_default().lines();
    let names: rustc_hash::FxHashMap<(u32, u64), &str> = lines
        .filter_map(|line| {
            let mut parts = line.rsplitn(3, ',');
            let (config, kind) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
            Some(((kind, config), parts.next()?))
        })
        .collect();
    for event in &mut description.events {
        if let Some(name) = names.get(&(event.attr.kind, event.attr.config)) {
            event.name =
                name[..name.floor_char_boundary(255)].to_owned() + event.attr.privilege_suffix();
        }
    }
}

fn file_kind(number: u64) -> SymbolFileKind {
    use SymbolFileKind::*;
    [Kernel, KernelModule, Elf, Dex, SymbolMap].get(number as usize).copied().unwrap_or(Other)
}

/// Reads an entry of the older section of symbols.
pub(super) fn file(mut input: Cursor) -> Result<SymbolFile> {
    let (path, kind) = (os_text(input.c_string()), file_kind(input.u32()?.into()));
    let mut file = SymbolFile { path, kind, min_address: input.u64()?, ..SymbolFile::default() };
    for _ in 0..input.u32()? {
        let (address, len) = (input.u64()?, input.u32()?.into());
        file.symbols.push(SymbolRange { address, len, name: text(input.c_string()) });
    }
    if matches!(kind, SymbolFileKind::Elf | SymbolFileKind::KernelModule) {
        file.min_address_offset = input.u64().ok().filter(|&offset| offset != u64::MAX);
    }
    Ok(file)
}

/// Reads an entry of the newer section, which is a protocol buffer.
pub(super) fn file2(input: Cursor) -> Result<SymbolFile> {
    let mut file = SymbolFile { kind: file_kind(0), ..SymbolFile::default() };
    for_fields(input, |field, number, content| {
        match field {
            1 => file.path = os_text(content.rest),
            2 => file.kind = file_kind(number),
            3 => file.min_address = number,
            4 => file.symbols.push(symbol(content)?),
            // The details of an ELF file or a module, where an absent number is 0.
            6 | 7 => {
                let mut offset = 0;
                for_fields(content, |field, number, _| {
                    offset = if field == 1 { number } else { offset };
                    Ok(())
                })?;
                file.min_address_offset = Some(offset).filter(|&offset| offset != u64::MAX);
            }
            _ => {}
        }
        Ok(())
    })?;
    Ok(file)
}

fn symbol(input: Cursor) -> Result<SymbolRange> {
    let mut symbol = SymbolRange::default();
    for_fields(input, |field, number, content| {
        match field {
            1 => symbol.address = number,
            2 => symbol.len = number,
            3 => symbol.name = text(content.rest),
            _ => {}
        }
        Ok(())
    })?;
    Ok(symbol)
}

/// Visits the fields of a protocol buffer, each with its value as a number or as bytes.
fn for_fields(
    mut input: Cursor,
    mut visit: impl FnMut(u64, u64, Cursor) -> Result<()>,
) -> Result<()> {
    while !input.rest.is_empty() {
        let tag = input.varint()?;
        let (number, content) = match tag & 7 {
            0 => (input.varint()?, &[][..]),
            1 => (0, input.take(8)?),
            2 => (0, input.counted()?),
            5 => (0, input.take(4)?),
            _ => return Err(Error::Damaged("a table of symbols has an unknown kind of field")),
        };
        visit(tag >> 3, number, Cursor::new(content, input.order))?;
    }
    Ok(())
}
