//! Builds the feature sections.

use std::collections::BTreeMap;

use super::compress;
use super::events::ATTR_SIZE;
use crate::bytes::{ByteOrder, Output};
use crate::codec::encode_build_id;
use crate::format::{TRACING_MAGIC, feature};
use crate::{BuildIdRecord, EventDesc, Metadata, Result, SampleType, TracepointFormat};

/// Sections by number, which is their order in a file's table.
pub(super) type Sections = BTreeMap<u32, Vec<u8>>;

/// The layout of a page of ftrace's ring. No record uses it, but perf takes the size of a `long`
/// from its `commit` field.
const PAGE_FORMAT: &str = "\tfield: u64 timestamp;\toffset:0;\tsize:8;\tsigned:0;\n\
    \tfield: local_t commit;\toffset:8;\tsize:8;\tsigned:1;\n\
    \tfield: int overwrite;\toffset:8;\tsize:1;\tsigned:1;\n\
    \tfield: char data;\toffset:16;\tsize:4080;\tsigned:0;\n";

fn section(content: impl FnOnce(&mut Output)) -> Vec<u8> {
    let mut bytes = Vec::new();
    content(&mut Output::native(&mut bytes));
    bytes
}

fn string(text: &str, out: &mut Output) {
    let len = (text.len() + 1).next_multiple_of(8);
    out.u32(len as u32);
    out.padded(text.as_bytes(), len);
}

/// The sections without which perf cannot read the records.
pub(super) fn essential(metadata: &Metadata, compressed: bool) -> Sections {
    let mut sections = Sections::new();
    if !metadata.tracepoints.is_empty() {
        sections.insert(feature::TRACING_DATA, section(|out| tracing(&metadata.tracepoints, out)));
    }
    if compressed {
        let (version, zstd, ratio) = (0, 1, 1);
        // perf gives each compressed record a buffer of the last size to unpack into.
        let buffer_size = compress::CHUNK_SIZE.next_power_of_two() as u32;
        let fields = [version, zstd, compress::LEVEL.cast_unsigned(), ratio, buffer_size];
        let content = section(|out| fields.into_iter().for_each(|field| out.u32(field)));
        sections.insert(feature::COMPRESSED, content);
    }
    sections
}

/// The sections that describe the machine, the command and the events.
pub(super) fn descriptive(metadata: &Metadata, events: &[EventDesc]) -> Sections {
    let mut sections = Sections::new();
    let mut add = |number, content: &dyn Fn(&mut Output)| sections.insert(number, section(content));
    for (number, text) in [
        (feature::HOSTNAME, &metadata.hostname),
        (feature::OS_RELEASE, &metadata.os_release),
        (feature::VERSION, &metadata.tool_version),
        (feature::ARCH, &metadata.machine),
        (feature::CPU_DESCRIPTION, &metadata.cpu_description),
        (feature::CPU_ID, &metadata.cpu_id),
    ] {
        if let Some(text) = text {
            add(number, &|out| string(text, out));
        }
    }
    if let Some(available) = metadata.cpus_available.or(metadata.cpus_online) {
        add(feature::CPU_COUNT, &|out| {
            out.u32(available);
            out.u32(metadata.cpus_online.unwrap_or(available));
        });
    }
    if let Some(memory) = metadata.total_memory_kb {
        add(feature::TOTAL_MEMORY, &|out| out.u64(memory));
    }
    if !metadata.command_line.is_empty() {
        add(feature::COMMAND_LINE, &|out| {
            out.u32(metadata.command_line.len() as u32);
            metadata.command_line.iter().for_each(|argument| string(argument, out));
        });
    }
    add(feature::EVENT_DESC, &|out| {
        out.u32(events.len() as u32);
        out.u32(ATTR_SIZE as u32);
        for event in events {
            out.bytes.extend(event.attr.to_bytes(ATTR_SIZE));
            out.u32(event.ids.len() as u32);
            string(&event.name, out);
            out.words(&event.ids);
        }
    });
    if events.iter().any(|event| event.attr.sample_type.contains(SampleType::BRANCH_STACK)) {
        add(feature::BRANCH_STACK, &|_| {});
    }
    sections
}

/// The section of build ids, unless there are none.
pub(super) fn build_ids<'a>(
    records: impl Iterator<Item = &'a BuildIdRecord>,
) -> Result<Option<(u32, Vec<u8>)>> {
    let mut bytes = Vec::new();
    for record in records {
        encode_build_id(0, record, &mut Output::native(&mut bytes))?;
    }
    Ok((!bytes.is_empty()).then_some((feature::BUILD_ID, bytes)))
}

fn tracing(formats: &[TracepointFormat], out: &mut Output) {
    let name = |name: &str, out: &mut Output| out.padded(name.as_bytes(), name.len() + 1);
    let file = |text: &str, out: &mut Output| {
        out.u64(text.len() as u64);
        out.bytes.extend_from_slice(text.as_bytes());
    };
    out.bytes.extend_from_slice(TRACING_MAGIC);
    name("0.6", out);
    let (long_size, page_size) = (8, 4096);
    out.bytes.extend([u8::from(out.order == ByteOrder::Big), long_size]);
    out.u32(page_size);
    name("header_page", out);
    file(PAGE_FORMAT, out);
    name("header_event", out);
    file("", out);
    // ftrace's own events have a list of their own, but may as well be a system.
    out.u32(0);
    let mut sorted = Vec::<&TracepointFormat>::new();
    for format in formats {
        match sorted.binary_search_by_key(&(&format.system, format.id), |it| (&it.system, it.id)) {
            Ok(at) => sorted[at] = format,
            Err(at) => sorted.insert(at, format),
        }
    }
    let systems = sorted.chunk_by(|one, next| one.system == next.system);
    out.u32(systems.clone().count() as u32);
    for formats in systems {
        name(&formats[0].system, out);
        out.u32(formats.len() as u32);
        formats.iter().for_each(|format| file(&format.text, out));
    }
    // No kernel symbols, printk formats or saved thread names.
    out.u32(0);
    out.u32(0);
    out.u64(0);
}
