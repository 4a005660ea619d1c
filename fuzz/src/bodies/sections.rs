//! Puts bare sections into a sound ELF file, so that each of them can grow and shrink freely.

/// Where `.text` is loaded. Each further section has the next multiple of this for its address.
pub const TEXT: u64 = 0x10000;

/// Their names and types, in the order of an input. `scripts/fuzz_seeds.py` has the same list.
const SECTIONS: [(&str, u32); 12] = [
    (".text", 1),
    (".eh_frame", 1),
    (".debug_frame", 1),
    (".gopclntab", 1),
    (".debug_info", 1),
    (".debug_abbrev", 1),
    (".debug_line", 1),
    (".debug_str", 1),
    (".debug_line_str", 1),
    (".debug_rnglists", 1),
    (".symtab", 2),
    (".strtab", 3),
];

/// The size of the file's header and of the one segment's.
const HEADERS: u64 = 64 + 56;

/// A file for the `machine`, without the sections that are empty.
pub fn elf(machine: u64, contents: &[&[u8]]) -> Vec<u8> {
    let (mut body, mut names, mut table) = (Vec::new(), vec![0], vec![[0; 8]]);
    for ((index, (name, kind)), content) in (1..).zip(SECTIONS).zip(contents) {
        let name_offset = if content.is_empty() { 0 } else { names.len() as u64 };
        let flags = if index == 1 { 6 } else { 0 };
        let (offset, size) = (HEADERS + body.len() as u64, content.len() as u64);
        let start = name_offset | u64::from(kind) << 32;
        table.push([start, flags, TEXT * index, offset, size, index + 1, 1, 0]);
        names.extend(name.bytes().chain([0]));
        body.extend_from_slice(content);
    }
    table.push([3 << 32, 0, 0, HEADERS + body.len() as u64, names.len() as u64, 0, 1, 0]);
    body.extend(names);
    let count = table.len() as u64;
    let header = [
        u64::from_le_bytes(*b"\x7fELF\x02\x01\x01\0"),
        0,
        2 | machine << 16 | 1 << 32,
        TEXT,
        64,
        HEADERS + body.len() as u64,
        64 << 32 | 56 << 48,
        1 | 64 << 16 | count << 32 | (count - 1) << 48,
    ];
    let code_size = contents.first().map_or(0, |code| code.len() as u64);
    let segment = [1 | 5 << 32, HEADERS, TEXT, TEXT, code_size, code_size, 1];
    let bytes = |words: &[u64]| words.iter().flat_map(|word| word.to_le_bytes()).collect();
    [bytes(&header), bytes(&segment), body, bytes(table.as_flattened())].concat()
}
