//! Reads a capture as a stack of a runtime, and remembers its functions by their keys.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use sampan_capture::table::KNOWN_FUNCTIONS;
use sampan_capture::{Table, items};

use crate::frames::{DROP_ANCHORS, DROP_FRAMES, END, ENTRY, FRAME, MOST_PARTS, PART};
use crate::{FunctionId, FunctionTable, Lines, ReadSource, Runtime};

/// When this many keys are new, those that were not used since the last such time are forgotten.
const GENERATION: usize = 1 << 15;

/// A call of an interpreted function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame {
    /// `None` if it could not be read.
    pub function: Option<FunctionId>,
    /// The line that it has reached, or 0.
    pub line: u32,
}

/// The frames that one call of the evaluator runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run {
    /// Where its frames end in [`RuntimeStack::frames`]. They begin where those of the run before it end.
    pub end: usize,
    /// An address in the evaluator's native frame, or 0.
    pub anchor: u64,
}

/// The frames of one thread, innermost first. Reuse it, to reuse its memory.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RuntimeStack {
    /// Each belongs to one run.
    pub frames: Vec<Frame>,
    /// Innermost first.
    pub runs: Vec<Run>,
    /// Whether the thread has no more frames than these.
    pub is_whole: bool,
}

/// Reads the captures of all processes of a recording.
pub struct Walker {
    functions: Arc<FunctionTable>,
    table: Table,
    recent: FxHashMap<u64, (FunctionId, Lines)>,
    older: FxHashMap<u64, (FunctionId, Lines)>,
}

impl Walker {
    /// It numbers functions in `functions`, and tells the recipes that use `table` which it knows.
    pub fn new(functions: Arc<FunctionTable>, table: Table) -> Self {
        Self { functions, table, recent: FxHashMap::default(), older: FxHashMap::default() }
    }

    /// Replaces `stack` with the frames in a capture by the recipe of `runtime`.
    pub fn walk(
        &mut self,
        runtime: &dyn Runtime,
        capture: &[u8],
        read_source: ReadSource,
        stack: &mut RuntimeStack,
    ) {
        let RuntimeStack { frames, runs, is_whole } = stack;
        frames.clear();
        runs.clear();
        *is_whole = false;
        let mut parts: Option<[&[u8]; MOST_PARTS]> = None;
        for item in items(capture) {
            match item.tag {
                PART => {
                    parts.get_or_insert_default()[item.second as usize % MOST_PARTS] = item.bytes
                }
                FRAME => {
                    let (key, parts) = (item.first, parts.take());
                    if !self.recent.contains_key(&key) {
                        self.learn(key, || runtime.function(&parts?, read_source));
                    }
                    let known = self.recent.get(&key);
                    // Another key may have taken the slot. If this one is unknown, the next capture must bring its parts.
                    if known.is_none() || parts.is_some() {
                        self.table.set(KNOWN_FUNCTIONS.slot(key), known.map_or(0, |_| key));
                    }
                    let line = known.map_or(0, |(_, lines)| lines.at(item.second));
                    frames.push(Frame { function: known.map(|&(id, _)| id), line });
                }
                ENTRY => runs.push(Run { end: frames.len(), anchor: item.first }),
                DROP_FRAMES => {
                    frames.clear();
                    runs.clear();
                }
                DROP_ANCHORS => runs.iter_mut().for_each(|run| run.anchor = 0),
                END => {
                    *is_whole = true;
                    break;
                }
                _ => {}
            }
        }
        if runs.last().map_or(0, |run| run.end) < frames.len() {
            runs.push(Run { end: frames.len(), anchor: 0 });
        }
    }

    /// Forgets the keys that have not been used lately. Call it whenever an epoch of its [`FunctionTable`] ends.
    pub fn end_epoch(&mut self) {
        let gone = std::mem::replace(&mut self.older, std::mem::take(&mut self.recent));
        gone.into_keys().for_each(|key| self.table.set(KNOWN_FUNCTIONS.slot(key), 0));
    }

    fn learn(&mut self, key: u64, describe: impl FnOnce() -> Option<crate::Function>) {
        let new = || {
            let function = describe().filter(|_| key != 0)?;
            Some((self.functions.intern(function.name)?, function.lines))
        };
        let old = self.older.remove(&key).filter(|&(id, _)| self.functions.keep(id));
        let Some(known) = old.or_else(new) else { return };
        if self.recent.len() >= GENERATION {
            self.end_epoch();
        }
        self.recent.insert(key, known);
    }
}
