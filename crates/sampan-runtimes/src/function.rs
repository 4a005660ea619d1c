//! The functions of interpreted programs, and the table that numbers them.

use std::ops::Range;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustc_hash::FxHashMap;

/// An epoch has this many new functions.
const EPOCH: usize = 1 << 14;
/// The most that are known at once, and the most in a recording, whose call chains have 24 bits for a function.
const MOST_FUNCTIONS: usize = 1 << 19;
const MOST_NUMBERS: FunctionId = (1 << 24) - 2;

/// A function, as a runtime describes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Function {
    /// What it is called, and where it is defined.
    pub name: FunctionName,
    /// The line of each position in it.
    pub lines: Lines,
}

/// What tells one function from another in a report.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FunctionName {
    /// The name that the language's programmers use: `Parser.feed`.
    pub qualified: String,
    /// The path of its source as the runtime has it. It is empty for a function that has none.
    pub file: String,
    /// The line of its definition, or 0.
    pub first_line: u32,
}

/// Turns the position of a frame into a line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Lines {
    /// The position is the line.
    Direct,
    /// Ascending positions, each with the line from there on, or 0 for none.
    Table(Vec<(u32, u32)>),
}

impl Lines {
    /// The line at `position`, or 0 if it has none.
    pub fn at(&self, position: u64) -> u32 {
        let Ok(position) = u32::try_from(position) else { return 0 };
        let Self::Table(table) = self else { return position };
        let before = &table[..table.partition_point(|&(start, _)| start <= position)];
        before.last().map_or(0, |&(_, line)| line)
    }
}

/// The number of a function in its [`FunctionTable`], from 0 up. It is never given to another.
pub type FunctionId = u32;

/// The functions of all processes of a recording. Those of the same name, file and line are one.
///
/// A program may generate functions without end, so those that were not used in an epoch are forgotten at its end.
/// Whoever keeps a number into the next epoch must [`keep`](Self::keep) it, or ask for it again.
#[derive(Default)]
pub struct FunctionTable {
    numbered: Mutex<Numbered>,
    epoch: AtomicU32,
}

#[derive(Default)]
struct Numbered {
    /// Each with whether it has been used in this epoch.
    names: FxHashMap<FunctionId, (Arc<FunctionName>, bool)>,
    ids: FxHashMap<Arc<FunctionName>, FunctionId>,
    /// The numbers that have been given out in this epoch.
    new: Range<FunctionId>,
}

impl Numbered {
    fn keep(&mut self, id: FunctionId) -> bool {
        self.names.get_mut(&id).map(|(_, is_used)| *is_used = true).is_some()
    }
}

impl FunctionTable {
    fn lock(&self) -> MutexGuard<'_, Numbered> {
        self.numbered.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The function with this number, unless it has been forgotten.
    pub fn get(&self, id: FunctionId) -> Option<Arc<FunctionName>> {
        self.lock().names.get(&id).map(|(name, _)| name.clone())
    }

    /// The number of a function, unless it is new and the table is full.
    pub fn intern(&self, name: FunctionName) -> Option<FunctionId> {
        let numbered = &mut *self.lock();
        if let Some(&id) = numbered.ids.get(&name) {
            numbered.keep(id);
            return Some(id);
        }
        let Numbered { names, ids, new } = numbered;
        let id = Some(new.end).filter(|&id| id < MOST_NUMBERS && names.len() < MOST_FUNCTIONS)?;
        let name = Arc::new(name);
        names.insert(id, (name.clone(), true));
        ids.insert(name, id);
        new.end += 1;
        Some(id)
    }

    /// Counts a function as used. Says whether it was still known.
    pub fn keep(&self, id: FunctionId) -> bool {
        self.lock().keep(id)
    }

    /// How many epochs have ended.
    pub fn epoch(&self) -> u32 {
        self.epoch.load(Relaxed)
    }

    /// Whether so many functions are new that the epoch should end.
    pub fn is_crowded(&self) -> bool {
        self.lock().new.len() >= EPOCH
    }

    /// Forgets the functions that were not used in this epoch, and begins the next.
    pub fn end_epoch(&self) {
        let Numbered { names, ids, new } = &mut *self.lock();
        names.retain(|_, (_, is_used)| std::mem::take(is_used));
        ids.retain(|_, id| names.contains_key(id));
        new.start = new.end;
        self.epoch.fetch_add(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_that_is_unused_for_an_epoch_is_forgotten_and_its_number_is_not_given_again() {
        let table = FunctionTable::default();
        let intern = |name: &str| {
            table.intern(FunctionName {
                qualified: name.into(),
                file: String::new(),
                first_line: 0,
            })
        };
        let [asked, kept, unused] = ["a", "b", "c"].map(|name| intern(name).unwrap());
        table.end_epoch();
        assert!(intern("a") == Some(asked) && table.keep(kept) && table.get(unused).is_some());
        table.end_epoch();
        assert_eq!([asked, kept, unused].map(|id| table.get(id).is_some()), [true, true, false]);
        assert_eq!((table.keep(unused), intern("c")), (false, Some(unused + 1)));
    }
}
