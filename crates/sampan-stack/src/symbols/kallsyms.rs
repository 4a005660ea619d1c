//! The kernel's symbols, from the text of `/proc/kallsyms` and `/proc/modules`.
//!
//! kallsyms gives no sizes, so a function ends where the next symbol starts. The last function of a
//! region must not cover the gap after it. So the kernel's code ends at labels such as `_etext`, a
//! module's at its size in `/proc/modules`, and BPF's or other generated code after 4 KB.

use std::ops::Range;

use super::parse_hex;
use sampan_demangle::{demangle, readable};

/// How far code of unknown length is taken to reach, at most.
const LONGEST_UNSIZED: u64 = 4096;
/// The kernel's names have at most 512 bytes. A longer line is no symbol.
const LONGEST_LINE: usize = 4096;
/// How many of the symbols at one address are looked at.
const MOST_ALIASES: usize = 256;
/// The symbols that the linker script puts around code, and the ends of further ones such as `__irqentry_text_start`.
const LABELS: [&str; 8] =
    ["_text", "_stext", "_etext", "_sinittext", "_einittext", "__init_begin", "__init_end", "_end"];
const LABEL_SUFFIXES: [&str; 5] =
    ["text_start", "text_end", "text_begin", "_thunk_start", "_thunk_end"];

/// A loaded kernel module.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Module {
    /// Its name, such as `ext4`.
    pub name: String,
    /// From the start of its code, for as many bytes as the module occupies.
    pub range: Range<u64>,
}

impl Module {
    /// The modules in the text of `/proc/modules`, without those whose address is hidden.
    pub fn parse_list(text: &str) -> Vec<Module> {
        let parse = |line: &str| {
            let mut fields = line.split_ascii_whitespace();
            let name = fields.next()?.to_owned();
            let size: u64 = fields.next()?.parse().ok()?;
            let start = parse_hex(fields.nth(3)?.as_bytes()).filter(|&start| start != 0)?;
            Some(Module { name, range: start..start.checked_add(size)? })
        };
        text.lines().filter_map(parse).collect()
    }
}

/// A function of the kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KernelFunction {
    /// Its name.
    pub name: String,
    /// Its first address.
    pub start: u64,
    /// The module that holds it, `bpf` for a BPF program, or nothing for the kernel itself.
    pub module: Option<String>,
}

/// One line of kallsyms.
struct Line<'a> {
    address: u64,
    kind: u8,
    name: &'a [u8],
    module: Option<&'a [u8]>,
}

impl<'a> Line<'a> {
    /// Reads the line at the start of `text`.
    fn parse(text: &'a [u8]) -> Option<Self> {
        let line = &text[..memchr::memchr(b'\n', &text[..text.len().min(LONGEST_LINE)])?];
        let (address, rest) = line.split_at(memchr::memchr(b' ', line)?);
        let [b' ', kind, b' ', rest @ ..] = rest else { return None };
        let (name, module) = rest.split_at(memchr::memchr(b'\t', rest).unwrap_or(rest.len()));
        let module = module.strip_prefix(b"\t[").and_then(|module| module.strip_suffix(b"]"));
        Some(Line { address: parse_hex(address)?, kind: *kind, name, module })
    }

    /// Whether this is code, rather than data or a label that the linker script puts around code.
    fn is_function(&self) -> bool {
        let name = self.name.strip_prefix(b"__pi_").unwrap_or(self.name);
        let is_bound = |suffix: &str| name.starts_with(b"__") && name.ends_with(suffix.as_bytes());
        let is_label = LABELS.iter().any(|label| name == label.as_bytes())
            || name.starts_with(b"$")
            || LABEL_SUFFIXES.into_iter().any(is_bound);
        matches!(self.kind, b't' | b'T' | b'w' | b'W') && !is_label
    }
}

/// A table of the kernel's functions.
#[derive(Default)]
pub struct Kallsyms {
    text: Vec<u8>,
    /// Each symbol's address and the offset of its line, in order of address.
    lines: Vec<(u64, usize)>,
    modules: Vec<Module>,
}

impl Kallsyms {
    /// Indexes the text of `/proc/kallsyms`. Hidden addresses read as zero and give no symbols.
    pub fn parse(text: Vec<u8>, modules: Vec<Module>) -> Self {
        let starts = std::iter::once(0).chain(memchr::memchr_iter(b'\n', &text).map(|end| end + 1));
        let mut lines: Vec<_> = starts
            .filter_map(|at| {
                let length = text[at..].iter().take(19).position(|&byte| byte == b' ')?;
                Some((parse_hex(&text[at..at + length]).filter(|&address| address != 0)?, at))
            })
            .collect();
        // The kernel's own symbols are in order already, which this sort makes use of.
        lines.sort_by_key(|&(address, _)| address);
        Kallsyms { text, lines, modules }
    }

    /// The address of the symbol `name` in a part of kallsyms, unless it is hidden.
    pub fn address_in(text: &[u8], name: &str) -> Option<u64> {
        let mut lines = text.split_inclusive(|&byte| byte == b'\n').filter_map(Line::parse);
        let line = lines.find(|line| line.name == name.as_bytes() && line.module.is_none())?;
        Some(line.address).filter(|&address| address != 0)
    }

    /// The address of the kernel's symbol `name`.
    pub fn address_of(&self, name: &str) -> Option<u64> {
        Self::address_in(&self.text, name)
    }

    /// The modules that were loaded when the table was read.
    pub fn modules(&self) -> &[Module] {
        &self.modules
    }

    /// The function that holds `address`.
    pub fn function(&self, address: u64) -> Option<KernelFunction> {
        let (before, after) =
            self.lines.split_at(self.lines.partition_point(|line| line.0 <= address));
        let start = before.last()?.0;
        let aliases = before[before.partition_point(|line| line.0 < start)..].iter();
        // The kernel lists first the alias that its own stack traces use.
        let line = aliases
            .take(MOST_ALIASES)
            .filter_map(|line| self.line(line))
            .find(Line::is_function)?;
        let next = after.first().and_then(|line| self.line(line));
        (address < self.end(&line, next)).then(|| KernelFunction {
            name: demangle(line.name),
            start,
            module: line.module.map(readable),
        })
    }

    fn line(&self, &(_, at): &(u64, usize)) -> Option<Line<'_>> {
        Line::parse(&self.text[at..])
    }

    fn end(&self, line: &Line, next: Option<Line>) -> u64 {
        let next_in_region =
            next.filter(|next| next.module == line.module).map(|next| next.address);
        let unsized_end = line.address.saturating_add(LONGEST_UNSIZED);
        let Some(name) = line.module else {
            return next_in_region.unwrap_or(unsized_end);
        };
        match self.modules.iter().find(|module| module.name.as_bytes() == name) {
            Some(module) if module.range.contains(&line.address) => {
                // The size counts the module's data too, which may lie far away. Its code then
                // ends well before the range does.
                let next_inside = next_in_region.filter(|next| module.range.contains(next));
                next_inside.unwrap_or(unsized_end).min(module.range.end)
            }
            _ => unsized_end,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SYMBOLS: &str = "\
ffffffff81000000 T _stext
ffffffff81000000 T startup_64
ffffffff81000100 t helper.isra.0
ffffffff81000200 T __sched_text_end
ffffffff81000300 T last
ffffffff81000400 T _etext
ffffffff82000000 D some_data
ffffffffc0001100 t fs_write\t[myfs]
ffffffffc0001000 t fs_read\t[myfs]
ffffffffc0100000 t bpf_prog_0123456789abcdef_filter\t[bpf]
";

    fn name(address: u64) -> Option<(String, Option<String>)> {
        let modules = Module::parse_list("myfs 512 0 - Live 0xffffffffc0001000 (O)\n");
        let function = Kallsyms::parse(SYMBOLS.into(), modules).function(address)?;
        Some((function.name, function.module))
    }

    #[test]
    fn names_the_kernel_its_modules_and_bpf_programs() {
        assert_eq!(name(0xffff_ffff_8100_0000), Some(("startup_64".into(), None)));
        assert_eq!(name(0xffff_ffff_8100_01ff), Some(("helper".into(), None)));
        assert_eq!(name(0xffff_ffff_c000_1010), Some(("fs_read".into(), Some("myfs".into()))));
        assert_eq!(name(0xffff_ffff_c000_11ff), Some(("fs_write".into(), Some("myfs".into()))));
        assert_eq!(name(0xffff_ffff_c010_0020).unwrap().1.as_deref(), Some("bpf"));
    }

    #[test]
    fn gaps_get_no_name() {
        for low in [0x8000_0000, 0x8100_0210, 0x8100_0400, 0x8200_0008, 0xc000_1200, 0xc020_0000] {
            assert_eq!(name(0xffff_ffff_0000_0000 | low), None, "{low:#x}");
        }
    }

    #[test]
    fn hidden_addresses_give_no_names() {
        let hidden =
            Kallsyms::parse(b"0000000000000000 T a\n0000000000000000 T b\n".into(), vec![]);
        assert_eq!(hidden.function(0), None);
        assert_eq!(hidden.function(0xffff_ffff_8100_0000), None);
        assert_eq!(hidden.address_of("a"), None);
        assert_eq!(Module::parse_list("myfs 512 0 - Live 0x0000000000000000\n"), []);
    }
}
