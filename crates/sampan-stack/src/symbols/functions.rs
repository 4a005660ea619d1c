//! The functions of one symbol table, by address.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use object::elf;
use rustc_hash::{FxHashMap, FxHashSet};

use super::alias::{self, Alias, Aliases};
use super::labels::{self, Kind};
use crate::disassembly::disassemble;
use crate::elf::symbol_table::{SymbolEntry, SymbolTable};
use crate::elf::{Elf, Svma};

/// How many earlier symbols are searched for one that encloses its successors.
const NESTING: usize = 16;
/// How many aliases are compared. Folding identical code can give a function thousands.
const MOST_ALIASES: usize = 32;
/// How many symbols on each side of a function are searched for thunks from its own source file.
const THUNK_RADIUS: usize = 256;
/// `endbr64` and a jump.
const LONGEST_THUNK: u32 = 9;
/// How much code is disassembled to find which labels start functions.
const LONGEST_ASSEMBLY: u64 = 1 << 20;
/// A longer name is not kept to be compared with the start of later ones.
const LONGEST_OUTER_LABEL: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
struct Function {
    start: u64,
    /// For a label, the distance to the end of its section.
    size: u32,
    name: u32,
    /// The name of a local symbol's source file, or 0.
    file: u32,
    local: bool,
    weak: bool,
    /// It is local and has no type, as the label of a loop has.
    may_be_inner: bool,
}

impl Function {
    fn end(&self) -> u64 {
        self.start.saturating_add(self.size.into())
    }

    fn holds(&self, address: Svma) -> bool {
        address.0.wrapping_sub(self.start) < self.size.into()
    }
}

pub(super) struct Functions {
    elf: Arc<Elf>,
    table: SymbolTable,
    sized: Vec<Function>,
    /// Code symbols without a size, as hand-written assembly has.
    labels: Vec<Function>,
    /// Whether the table has local functions too. If not, an unlisted function may lie between two symbols.
    complete: bool,
    /// The latest aliases that were compared, and their names. Addresses mostly come in order,
    /// and each name takes a read of the file.
    latest: Mutex<(Vec<Function>, Arc<Aliases>)>,
    /// Caches [`Self::starts_among`] by the first label's index.
    starts: Mutex<FxHashMap<usize, Vec<Svma>>>,
}

impl Functions {
    pub fn load(elf: Arc<Elf>, table: SymbolTable) -> Self {
        let (mut sized, mut labels, mut complete) = (Vec::new(), Vec::new(), false);
        let mut file = 0;
        for entry in table.entries(&elf) {
            if entry.kind == elf::STT_FILE {
                file = entry.name;
            }
            if !entry.is_definition() {
                continue;
            }
            let section = elf.sections().get(usize::from(entry.section.0));
            let is_code = match entry.kind {
                elf::STT_FUNC | elf::STT_GNU_IFUNC => true,
                elf::STT_NOTYPE => section.is_some_and(|section| section.is_executable()),
                _ => false,
            };
            let SymbolEntry { address: start, name, local, weak, .. } = entry;
            let function = |size: u64| Function {
                start,
                size: size.try_into().unwrap_or(u32::MAX),
                name,
                file: if local { file } else { 0 },
                local,
                weak,
                may_be_inner: local && entry.kind == elf::STT_NOTYPE,
            };
            if is_code && entry.size > 0 {
                sized.push(function(entry.size));
            } else if is_code {
                let end = section
                    .map_or(u64::MAX, |section| section.address.0.saturating_add(section.size));
                labels.push(function(end.saturating_sub(start)));
            }
            complete |= is_code && local;
        }
        for functions in [&mut sized, &mut labels] {
            functions.sort_unstable_by_key(|function| function.start);
            functions.shrink_to_fit();
        }
        let (latest, starts) = Default::default();
        Functions { elf, table, sized, labels, complete, latest, starts }
    }

    /// The name of the symbol whose stated size covers `address`.
    pub fn covering(&self, address: Svma) -> Option<Bytes> {
        Some(self.aliases(address)?.names.first()?.name.clone())
    }

    /// All the symbols that start where the one that covers `address` does.
    pub fn aliases(&self, address: Svma) -> Option<Arc<Aliases>> {
        self.named(up_to(&self.sized, self.holder(address)?.start), address)
    }

    /// The nearby functions that do nothing but jump to `start`.
    pub fn thunks_to(&self, start: Svma) -> impl Iterator<Item = Bytes> {
        let index = up_to(&self.sized, start.0).len();
        let nearby =
            self.sized.iter().skip(index.saturating_sub(THUNK_RADIUS)).take(2 * THUNK_RADIUS);
        let jumps_there = move |function: &&Function| {
            let code = disassemble(&self.elf, Svma(function.start)..Svma(function.end()), &[]);
            code.and_then(|code| code.last()?.target) == Some(start) && function.start != start.0
        };
        let thunks = nearby.filter(|function| function.size <= LONGEST_THUNK).filter(jumps_there);
        thunks.filter_map(|function| self.table.name(&self.elf, function.name))
    }

    /// The `STT_FILE` name of the symbol that covers `address`, if that is a local one.
    pub fn file(&self, address: Svma) -> Option<Bytes> {
        let file = Some(self.holder(address)?.file).filter(|&file| file != 0)?;
        self.table.name(&self.elf, file)
    }

    /// The addresses of the symbol that covers `address`.
    pub fn extent(&self, address: Svma) -> Option<Range<Svma>> {
        self.holder(address).map(|function| Svma(function.start)..Svma(function.end()))
    }

    fn holder(&self, address: Svma) -> Option<&Function> {
        let before = up_to(&self.sized, address.0);
        before.iter().rev().take(NESTING).find(|function| function.holds(address))
    }

    /// The name of a symbol with no size that `address` can be shown to belong to. `function_start`
    /// is where the unwind table says that its function begins.
    pub fn labelling(&self, address: Svma, function_start: Option<Svma>) -> Option<Bytes> {
        let labels = match function_start {
            // A signal trampoline's label comes one byte after the start.
            Some(start) => Some(up_to(&self.labels, address.0.min(start.0.saturating_add(1))))
                .filter(|labels| labels.last().is_some_and(|label| label.start >= start.0))?,
            None => up_to(&self.labels, self.start_by_labels(address)?.0),
        };
        Some(self.named(labels, address)?.names.first()?.name.clone())
    }

    /// The start of the function without a size that `address` is in.
    fn start_by_labels(&self, address: Svma) -> Option<Svma> {
        // The labels in the section of `address`, between the symbols that have a size.
        let sized = up_to(&self.sized, address.0);
        let low = sized.last().map_or(0, Function::end);
        let high = self.sized.get(sized.len()).map_or(u64::MAX, |next| next.start);
        let first = self.labels.partition_point(|it| it.start < low || it.end() <= address.0);
        let head = self.labels.get(first).filter(|head| self.complete && head.holds(address))?;
        let (later, end) = (&self.labels[first..], high.min(head.end()));
        let run = &later[..later.partition_point(|it| it.start < end)];
        let mut starts = self.starts.lock().unwrap_or_else(PoisonError::into_inner);
        let starts = starts.entry(first).or_insert_with(|| self.starts_among(run, head.start..end));
        starts[..starts.partition_point(|&start| start <= address)].last().copied()
    }

    /// Which of `run`, the labels in `code`, start functions.
    fn starts_among(&self, run: &[Function], code: Range<u64>) -> Vec<Svma> {
        if !run.iter().any(|label| label.may_be_inner) {
            return run.iter().map(|label| Svma(label.start)).collect();
        }
        let (mut kinds, mut earlier) = (BTreeMap::new(), FxHashSet::default());
        for label in run {
            let name = self.table.name(&self.elf, label.name).unwrap_or_default();
            let kind = if label.may_be_inner {
                labels::kind_by_name(&name, &earlier)
            } else {
                Kind::Function
            };
            let known = kinds.entry(Svma(label.start)).or_insert(kind);
            *known = kind.min(*known);
            earlier
                .extend((name.len() <= LONGEST_OUTER_LABEL).then(|| Bytes::copy_from_slice(&name)));
        }
        let end = code.end.min(code.start.saturating_add(LONGEST_ASSEMBLY));
        let addresses: Vec<_> = kinds.keys().copied().collect();
        let code = disassemble(&self.elf, Svma(code.start)..Svma(end), &addresses);
        labels::function_starts(&kinds, &code.unwrap_or_default())
    }

    /// The names of the last of `functions` and of its aliases.
    fn named(&self, functions: &[Function], address: Svma) -> Option<Arc<Aliases>> {
        let start = functions.last()?.start;
        let all = functions.iter().rev().take_while(|function| function.start == start);
        let all = all.filter(|function| function.holds(address));
        let mut latest = self.latest.lock().unwrap_or_else(PoisonError::into_inner);
        if !all.clone().take(MOST_ALIASES).eq(&latest.0) {
            let compared: Vec<_> = all.clone().take(MOST_ALIASES).copied().collect();
            let (names, unread) = (self.read_names(&compared), all.count() - compared.len());
            *latest = (compared, Arc::new(Aliases { start: Svma(start), names, unread }));
        }
        Some(latest.1.clone()).filter(|aliases| !aliases.names.is_empty())
    }

    /// Best first.
    fn read_names(&self, aliases: &[Function]) -> Vec<Alias> {
        let mut names: Vec<_> = aliases
            .iter()
            .filter_map(|&Function { name, local, weak, .. }| {
                Some(Alias { name: self.table.name(&self.elf, name)?, local, weak })
            })
            // Arm's mapping symbols (`$x`, `$d`) and an assembler's local labels (`.L`) name no function.
            .filter(|Alias { name, .. }| {
                !matches!(name[..], [b'$', b'x' | b'd'] | [b'$', _, b'.', ..] | [b'.', b'L', ..])
            })
            .collect();
        names.sort_by_key(|Alias { name, local, .. }| (alias::rank(name, *local), name.clone()));
        names
    }
}

/// Those that start at or before `address`.
fn up_to(functions: &[Function], address: u64) -> &[Function] {
    &functions[..functions.partition_point(|function| function.start <= address)]
}
