//! The functions of one symbol table, by address.

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use object::elf;

use super::alias;
use super::table::{Entry, Table};
use crate::elf::{Elf, Svma};

/// How many earlier symbols are searched for one that encloses its successors.
const NESTING: usize = 16;
/// How many aliases are compared. Folding identical code can give a function thousands.
const MOST_ALIASES: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
struct Function {
    start: u64,
    /// For a label, the distance to the end of its section.
    size: u32,
    name: u32,
    local: bool,
}

impl Function {
    fn holds(&self, address: Svma) -> bool {
        address.0.wrapping_sub(self.start) < self.size.into()
    }
}

pub(super) struct Functions {
    elf: Arc<Elf>,
    table: Table,
    sized: Vec<Function>,
    /// Code symbols without a size, as hand-written assembly has.
    labels: Vec<Function>,
    /// Whether private functions are listed too, so that no code hides between two symbols.
    complete: bool,
    /// The latest aliases that were compared, and their best name. Addresses mostly come in order,
    /// and each name takes a read of the file.
    latest: Mutex<(Vec<Function>, Option<Bytes>)>,
}

impl Functions {
    pub fn load(elf: Arc<Elf>, table: Table) -> Self {
        let (mut sized, mut labels, mut complete) = (Vec::new(), Vec::new(), false);
        for entry in table.definitions(&elf) {
            let section = elf.sections().get(usize::from(entry.section.0));
            let is_code = match entry.kind {
                elf::STT_FUNC | elf::STT_GNU_IFUNC => true,
                elf::STT_NOTYPE => section.is_some_and(|section| section.is_executable()),
                _ => false,
            };
            let Entry { address: start, name, local, .. } = entry;
            let function = |size: u64| Function {
                start,
                size: size.try_into().unwrap_or(u32::MAX),
                name,
                local,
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
        Functions { elf, table, sized, labels, complete, latest: Mutex::default() }
    }

    /// The name of the symbol whose stated size covers `address`.
    pub fn covering(&self, address: Svma) -> Option<Bytes> {
        self.best_name(up_to(&self.sized, self.holder(address)?.start), address)
    }

    /// The addresses of that symbol.
    pub fn extent(&self, address: Svma) -> Option<Range<Svma>> {
        let Function { start, size, .. } = *self.holder(address)?;
        Some(Svma(start)..Svma(start.saturating_add(size.into())))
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
            None => {
                let labels = up_to(&self.labels, address.0);
                let label = labels.last().filter(|_| self.complete)?;
                let nearest_sized = up_to(&self.sized, address.0).last();
                let interrupted = nearest_sized.is_some_and(|sized| {
                    sized.start.saturating_add(sized.size.into()) > label.start
                });
                Some(labels).filter(|_| !interrupted)?
            }
        };
        self.best_name(labels, address)
    }

    /// The best name among the last of `functions` and its aliases.
    fn best_name(&self, functions: &[Function], address: Svma) -> Option<Bytes> {
        let start = functions.last()?.start;
        let aliases = functions.iter().rev().take_while(|function| function.start == start);
        let aliases = aliases.filter(|function| function.holds(address)).take(MOST_ALIASES);
        let mut latest = self.latest.lock().unwrap_or_else(PoisonError::into_inner);
        if !aliases.clone().eq(&latest.0) {
            let aliases: Vec<_> = aliases.copied().collect();
            let name = self.best_of(&aliases);
            *latest = (aliases, name);
        }
        latest.1.clone()
    }

    fn best_of(&self, aliases: &[Function]) -> Option<Bytes> {
        aliases
            .iter()
            .filter_map(|function| {
                Some((self.table.name(&self.elf, function.name)?, function.local))
            })
            // Assemblers mark where code and data alternate, and may keep their own labels.
            .filter(|(name, _)| {
                !matches!(name[..], [b'$', b'x' | b'd'] | [b'$', _, b'.', ..] | [b'.', b'L', ..])
            })
            .min_by_key(|(name, local)| (alias::rank(name, *local), name.clone()))
            .map(|(name, _)| name)
    }
}

/// Those that start at or before `address`.
fn up_to(functions: &[Function], address: u64) -> &[Function] {
    &functions[..functions.partition_point(|function| function.start <= address)]
}
