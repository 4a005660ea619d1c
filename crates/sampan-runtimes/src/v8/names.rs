//! Names a `SharedFunctionInfo`, and finds the lines of its script.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::heap::Heap;
use crate::{Frame, FunctionId, FunctionName, FunctionTable};

const ANONYMOUS: &str = "<anonymous>";
const LONGEST_NAME: u64 = 1024;
/// Code past this many characters of a script has no line.
const LONGEST_SOURCE: u64 = 32 << 20;
/// Nor has a script with this many lines.
const MOST_LINES: usize = 1 << 20;
/// The scripts are forgotten when they take more bytes than this.
const MOST_BYTES: usize = 8 << 20;
/// A `ScopeInfo` with this many variables keeps their names in a table of its own.
const MANY_VARIABLES: u64 = 75;

/// The fields of a `Script`.
const SOURCE: u64 = 8;
const NAME: u64 = 16;
const LINE_OFFSET: u64 = 24;
pub const SCRIPT_ID: u64 = 64;

struct Script {
    file: String,
    /// The number of its first line.
    first_line: i32,
    /// The position at which each later line starts. `None` if the source cannot be read.
    line_starts: Option<Box<[u32]>>,
}

impl Script {
    fn read(heap: &mut Heap, script: u64) -> Option<Self> {
        let name = heap.field(script, NAME)?;
        let name = name_in(heap, name)?.unwrap_or_else(|| ANONYMOUS.into());
        let file = name.strip_prefix("file://").unwrap_or(&name).into();
        let first_line = ((heap.field(script, LINE_OFFSET)? >> 32) as i32).saturating_add(1);
        let (source, mut starts) = (heap.field(script, SOURCE)?, Vec::new());
        heap.type_of(source)?;
        let (mut position, mut previous) = (0, 0);
        let read = heap.each_unit(source, LONGEST_SOURCE, &mut |units| {
            for &unit in units {
                position += 1;
                if matches!(unit, 0x0a | 0x0d | 0x2028 | 0x2029) && starts.len() < MOST_LINES {
                    if (previous, unit) == (0x0d, 0x0a) {
                        starts.pop();
                    }
                    starts.push(position);
                }
                previous = unit;
            }
        });
        let line_starts = read.filter(|()| starts.len() < MOST_LINES).map(|()| starts.into());
        Some(Self { file, first_line, line_starts })
    }

    fn line(&self, position: u64) -> Option<u32> {
        let starts = self.line_starts.as_ref().filter(|_| position < LONGEST_SOURCE)?;
        let index = starts.partition_point(|&start| u64::from(start) <= position);
        (index as u32).checked_add_signed(self.first_line)
    }
}

/// A function, with the script that its source positions count in.
pub struct Named {
    function: Option<FunctionId>,
    script: Arc<Script>,
}

impl Named {
    pub fn frame(&self, position: Option<u64>) -> Frame {
        let line = position.and_then(|position| self.script.line(position));
        Frame { function: self.function, line: line.unwrap_or(0) }
    }
}

/// The scripts that have been read, by their address, id and length.
#[derive(Default)]
pub struct Scripts {
    known: FxHashMap<[u64; 3], Arc<Script>>,
    bytes: usize,
}

impl Scripts {
    pub fn name(&mut self, heap: &mut Heap, shared: u64, table: &FunctionTable) -> Option<Named> {
        heap.typed(shared, heap.layout.types.shared)?;
        let script = self.script_of(heap, shared)?;
        let (name, position) = name_and_position(heap, shared)?;
        let function = table.intern(FunctionName {
            qualified: name.unwrap_or_else(|| ANONYMOUS.into()),
            file: script.file.clone(),
            first_line: position.and_then(|it| script.line(it)).unwrap_or(0),
        });
        Some(Named { function, script })
    }

    fn script_of(&mut self, heap: &mut Heap, shared: u64) -> Option<Arc<Script>> {
        let address = heap.script(shared)?;
        let source = heap.integer(address, SOURCE, 8)?;
        let key = [address, heap.smi(address, SCRIPT_ID)?, heap.integer(source, 12, 4)?];
        if let Some(known) = self.known.get(&key) {
            return Some(known.clone());
        }
        let script = Arc::new(heap.steadily(|heap| Script::read(heap, address))?);
        if self.bytes > MOST_BYTES {
            *self = Self::default();
        }
        self.bytes +=
            256 + script.file.len() + 4 * script.line_starts.as_ref().map_or(0, |it| it.len());
        self.known.insert(key, script.clone());
        Some(script)
    }
}

/// The text of a field, or `Some(None)` if it is empty or holds no string.
fn name_in(heap: &mut Heap, value: u64) -> Option<Option<String>> {
    let text = if heap.is_string(value)? { heap.text(value, LONGEST_NAME)? } else { String::new() };
    Some(Some(text).filter(|text| !text.is_empty()))
}

/// A function's own name, or else the one that the parser inferred, and where it starts in its script.
fn name_and_position(heap: &mut Heap, shared: u64) -> Option<(Option<String>, Option<u64>)> {
    let at = &heap.layout.at;
    let scope = heap.field(shared, at.name)?;
    heap.typed(scope, heap.layout.types.scope_info)?;
    let (flags, variables) = (heap.integer(scope, at.scope_flags, 4)?, heap.smi(scope, 24)?);
    let slots = if variables < MANY_VARIABLES { 2 * variables } else { variables + 1 };
    let mut offset = at.scope_position.map_or(32, |position| position + 16) + 8 * slots;
    let mut name = None;
    // The optional fields: the function's variable with its slot, and the inferred name.
    for (flag, len) in [(3 << 12, 16), (1 << 14, 8)] {
        if flags & flag != 0 {
            let value = heap.field(scope, offset)?;
            name = name.or(name_in(heap, value)?);
            offset += len;
        }
    }
    Some((name, heap.smi(scope, at.scope_position.unwrap_or(offset))))
}
