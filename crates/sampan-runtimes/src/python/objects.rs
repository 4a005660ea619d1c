//! Reads the objects of a process that may be running: strings, integers, dicts, sets and attributes.

use sampan_capture::Memory;

use super::integer_at;
use super::layout::{Layout, ThreadState};
use super::strings::{HEAD_LEN, Strings};

/// The most entries of a container or a list that are read.
pub const MOST_ENTRIES: u64 = 1 << 20;
/// How much one walk may read, with each read counting for at least [`READ_COST`]. Nested loops multiply, so bounding
/// each is not enough.
const BUDGET: usize = 512 << 20;
const READ_COST: usize = 64;
const MOST_INTERPRETERS: usize = 256;
const MOST_THREADS: usize = 1 << 16;
const LONGEST_STRING: u64 = 4096;
const PY_TPFLAGS_INLINE_VALUES: u64 = 1 << 2;
const PY_TPFLAGS_MANAGED_DICT: u64 = 1 << 4;
const PY_TPFLAGS_LONG_SUBCLASS: u64 = 1 << 24;
const PY_TPFLAGS_UNICODE_SUBCLASS: u64 = 1 << 28;
const PY_TPFLAGS_DICT_SUBCLASS: u64 = 1 << 29;

/// The objects of a process, by their addresses.
pub struct Objects<'a> {
    memory: &'a mut dyn Memory,
    pub layout: &'a Layout,
    budget: usize,
}

impl<'a> Objects<'a> {
    pub fn new(memory: &'a mut dyn Memory, layout: &'a Layout) -> Self {
        Self { memory, layout, budget: BUDGET }
    }

    fn spend(&mut self, len: u64) -> Option<()> {
        self.budget = self.budget.saturating_sub(READ_COST.max(usize::try_from(len).ok()?));
        (self.budget > 0).then_some(())
    }

    pub fn bytes(&mut self, object: u64, offset: u64, len: u64) -> Option<Vec<u8>> {
        self.spend(len)?;
        self.memory.bytes(object.wrapping_add(offset), len as usize)
    }

    pub fn field(&mut self, object: u64, offset: u64, size: usize) -> Option<u64> {
        self.spend(0)?;
        self.memory.integer(object.wrapping_add(offset), size)
    }

    pub fn pointer(&mut self, object: u64, offset: u64) -> Option<u64> {
        self.field(object, offset, 8).filter(|&pointer| pointer != 0)
    }

    /// The nodes of a linked list, up to its end or the first that comes again.
    pub fn list(&mut self, first: Option<u64>, next: u64, most: usize) -> Vec<u64> {
        let (mut nodes, mut seen, mut node) = (Vec::new(), rustc_hash::FxHashSet::default(), first);
        while let Some(address) = node.filter(|&it| nodes.len() < most && seen.insert(it)) {
            nodes.push(address);
            node = self.pointer(address, next);
        }
        nodes
    }

    pub fn interpreters(&mut self, runtime: u64) -> Vec<u64> {
        let first = self.pointer(runtime, self.layout.interpreters);
        self.list(first, self.layout.interpreter.next, MOST_INTERPRETERS)
    }

    pub fn thread_states(&mut self, interpreter: u64) -> Vec<u64> {
        let first = self.pointer(interpreter, self.layout.interpreter.threads);
        self.list(first, ThreadState::NEXT, MOST_THREADS)
    }

    /// The dict of a module, if `interpreter` has imported it.
    pub fn module(&mut self, interpreter: u64, name: &str) -> Option<u64> {
        let modules = self.pointer(interpreter, self.layout.interpreter.modules)?;
        let module = self.lookup(modules, name)?;
        self.pointer(module, self.layout.header)
    }

    pub fn type_of(&mut self, object: u64) -> Option<u64> {
        self.pointer(object, self.layout.ob_type())
    }

    /// Whether `kind` is a type with this `tp_name`.
    pub fn is_called(&mut self, kind: u64, name: &str) -> bool {
        let address = self.pointer(kind, self.layout.tp_name());
        let bytes = address.and_then(|address| self.bytes(address, 0, name.len() as u64 + 1));
        bytes.is_some_and(|bytes| bytes.strip_suffix(&[0]) == Some(name.as_bytes()))
    }

    /// Whether the type of `object` has one of these names.
    pub fn is_a(&mut self, object: u64, names: &[&str]) -> bool {
        self.type_of(object).is_some_and(|kind| names.iter().any(|name| self.is_called(kind, name)))
    }

    fn with_flag(&mut self, object: u64, flag: u64) -> Option<()> {
        let kind = self.type_of(object)?;
        (self.field(kind, self.layout.tp_flags(), 8)? & flag != 0).then_some(())
    }

    /// The head and the characters of a string.
    pub fn string_parts(&mut self, string: u64) -> Option<[Vec<u8>; 2]> {
        self.with_flag(string, PY_TPFLAGS_UNICODE_SUBCLASS)?;
        let strings = Strings::of(self.layout);
        let head = self.bytes(string, self.layout.header, HEAD_LEN)?;
        let shape = strings.shape(&head).filter(|shape| shape.len <= LONGEST_STRING)?;
        let data = match shape.is_compact {
            true => string.wrapping_add(shape.data),
            false => self.pointer(string, strings.compact_size)?,
        };
        Some([head, self.bytes(data, 0, shape.len)?])
    }

    pub fn string(&mut self, string: u64) -> Option<String> {
        let [head, data] = self.string_parts(string)?;
        Strings::of(self.layout).decode(&head, &data)
    }

    /// The value of an `int` that fits a `u64`.
    pub fn unsigned(&mut self, int: u64) -> Option<u64> {
        self.with_flag(int, PY_TPFLAGS_LONG_SUBCLASS)?;
        let size = self.field(int, self.layout.header, 8)?;
        // From 3.12 it is `lv_tag`, with 2 in its low bits for a negative number.
        let digits =
            if self.layout.minor < 12 { size } else { (size & 3 != 2).then_some(size >> 3)? };
        let digits = self.bytes(int, self.layout.header + 8, (digits <= 3).then(|| digits * 4)?)?;
        let add = |value: u128, &digit| value << 30 | u128::from(u32::from_le_bytes(digit));
        digits.as_chunks().0.iter().rfold(0, add).try_into().ok()
    }

    /// The keys and values of a dict.
    pub fn items(&mut self, dict: u64) -> Option<Vec<(u64, u64)>> {
        self.with_flag(dict, PY_TPFLAGS_DICT_SUBCLASS)?;
        let keys = self.pointer(dict, self.layout.header + 16)?;
        let values = self.pointer(dict, self.layout.header + 24);
        self.entries(keys, values)
    }

    /// The entries of a `PyDictKeysObject`. If it is shared, their values are those of a `PyDictValues`.
    fn entries(&mut self, keys: u64, values: Option<u64>) -> Option<Vec<(u64, u64)>> {
        let (start, count, entry_size) = if self.layout.minor < 11 {
            let size = self.field(keys, 8, 8).filter(|&size| size <= 2 * MOST_ENTRIES)?;
            let index_size = 1 << (u32::from(size > 0xff) + u32::from(size > 0xffff));
            (40 + size * index_size, self.field(keys, 32, 8)?, 24)
        } else {
            let log2_index_bytes = self.field(keys, 9, 1).filter(|&log| log < 32)?;
            let has_hashes = self.field(keys, 10, 1)? == 0;
            (
                32 + (1 << log2_index_bytes),
                self.field(keys, 24, 8)?,
                if has_hashes { 24 } else { 16 },
            )
        };
        let entries = self.bytes(keys, start, count.min(MOST_ENTRIES) * entry_size)?;
        // From 3.13 the values follow their `capacity`, which may be less than the number of keys.
        let (first_value, capacity) = match values {
            Some(values) if self.layout.minor >= 13 => (8, self.field(values, 0, 1)?),
            _ => (0, MOST_ENTRIES),
        };
        let item = |(index, entry): (u64, &[u8])| {
            let value = match values {
                Some(values) => self.pointer(values, first_value + index * 8)?,
                None => integer_at(entry, entry_size - 8, 8).filter(|&value| value != 0)?,
            };
            Some((integer_at(entry, entry_size - 16, 8)?, value))
        };
        Some(
            (0..capacity).zip(entries.chunks_exact(entry_size as usize)).filter_map(item).collect(),
        )
    }

    fn find(&mut self, items: &[(u64, u64)], name: &str) -> Option<u64> {
        let mut is_name = |key| {
            self.field(key, self.layout.header, 8) == Some(name.len() as u64)
                && self.string(key).is_some_and(|key| key == name)
        };
        items.iter().find(|&&(key, _)| is_name(key)).map(|&(_, value)| value)
    }

    /// `dict[name]`, for a name in ASCII.
    pub fn lookup(&mut self, dict: u64, name: &str) -> Option<u64> {
        let items = self.items(dict)?;
        self.find(&items, name)
    }

    /// `object.__dict__[name]`.
    pub fn attribute(&mut self, object: u64, name: &str) -> Option<u64> {
        let items = self.attributes(object)?;
        self.find(&items, name)
    }

    fn attributes(&mut self, object: u64) -> Option<Vec<(u64, u64)>> {
        let (layout, kind) = (self.layout, self.type_of(object)?);
        let flags = self.field(kind, layout.tp_flags(), 8)?;
        if layout.minor < 11 || flags & PY_TPFLAGS_MANAGED_DICT == 0 {
            let offset = self.pointer(kind, layout.tp_dictoffset())?;
            let dict = self.pointer(object, offset)?;
            return self.items(dict);
        }
        // The pointer to a managed dict lies before the object, and the dict is only made on demand.
        let before = |words: u64| object.wrapping_sub(8 * words);
        let dict = self.pointer(before(if layout.is_free_threaded { 1 } else { 3 }), 0);
        let values = match (layout.minor, dict) {
            (12, Some(tagged)) if tagged & 1 == 1 => tagged.wrapping_add(1),
            (_, Some(dict)) => return self.items(dict),
            (11, None) => self.pointer(before(4), 0)?,
            (13.., None) if flags & PY_TPFLAGS_INLINE_VALUES != 0 => {
                object.wrapping_add(self.field(kind, layout.tp_basicsize(), 8)?)
            }
            _ => return None,
        };
        let keys = self.pointer(kind, layout.cached_keys)?;
        self.entries(keys, Some(values))
    }

    /// The members of a `weakref.WeakSet`. One that has died is `None`, the object.
    pub fn weak_set(&mut self, weak_set: u64) -> Option<Vec<u64>> {
        let (set, header) = (self.attribute(weak_set, "data")?, self.layout.header);
        let mask = self.field(set, header + 16, 8).filter(|&mask| mask < MOST_ENTRIES)?;
        let table = self.pointer(set, header + 24)?;
        let entries = self.bytes(table, 0, (mask + 1) * 16)?;
        // An entry that was removed has the hash -1.
        let member = |entry: &[u8]| {
            integer_at(entry, 8, 8).filter(|&hash| hash != u64::MAX)?;
            self.pointer(integer_at(entry, 0, 8).filter(|&key| key != 0)?, header)
        };
        Some(entries.chunks_exact(16).filter_map(member).collect())
    }
}
