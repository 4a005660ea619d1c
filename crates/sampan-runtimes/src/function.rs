//! The functions of interpreted programs, and the table that numbers them.

use std::sync::{Arc, Mutex, PoisonError};

use rustc_hash::FxHashMap;

/// A program that generates functions without end must not take our memory with it.
const MOST_FUNCTIONS: usize = 1 << 19;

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

/// The number of a function in its [`FunctionTable`], from 0 up.
pub type FunctionId = u32;

/// The functions of all processes of a recording. Those of the same name, file and line are one.
#[derive(Default)]
pub struct FunctionTable(Mutex<Numbered>);

#[derive(Default)]
struct Numbered {
    names: Vec<Arc<FunctionName>>,
    ids: FxHashMap<Arc<FunctionName>, FunctionId>,
}

impl FunctionTable {
    /// The function with this number.
    pub fn get(&self, id: FunctionId) -> Option<Arc<FunctionName>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).names.get(id as usize).cloned()
    }

    /// The number of a function, unless it is new and the table is full.
    pub fn intern(&self, name: FunctionName) -> Option<FunctionId> {
        let Numbered { names, ids } = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(&id) = ids.get(&name) {
            return Some(id);
        }
        let id = (names.len() < MOST_FUNCTIONS).then_some(names.len() as FunctionId)?;
        let name = Arc::new(name);
        names.push(name.clone());
        ids.insert(name, id);
        Some(id)
    }
}
