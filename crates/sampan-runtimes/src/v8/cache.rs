//! Remembers the code that samples were in, and checks that what lies there now is what a sample ran.
//!
//! Code that is found after a sample counts in two cases: the closure in the sample's frame belongs to it, or the same
//! code was there before the sample too.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::code::{Code, Missing, Tier};
use super::heap::Heap;
use super::names::Scripts;
use super::positions::{Positions, UNKNOWN};
use crate::FunctionTable;

/// All code is forgotten when it takes more bytes than this.
const MOST_BYTES: usize = 8 << 20;
/// What a piece of code takes without its positions.
const ENTRY_BYTES: usize = 256;
/// Code whose closure matches is not read again for an eighth of its age, and at most for this long. Other code would
/// have to get both its address and its closure's within that time, after a full collection.
const LONGEST_TRUST_NS: u64 = 100_000_000;

/// A frame of a sample, and what is needed to name it.
pub struct Query<'a, 'h> {
    pub heap: &'a mut Heap<'h>,
    pub sampled_at: u64,
    pub read_at: u64,
    pub now: &'a dyn Fn() -> u64,
    pub functions: &'a FunctionTable,
    pub bytecode_sizes: &'a [u8],
    /// The `JSFunction` of the frame at the frame pointer, if it has one.
    pub closure: Option<u64>,
}

pub struct Known {
    pub code: Code,
    pub positions: Positions,
    /// See [`Code::identity`].
    pub identity: u64,
    /// Its `SharedFunctionInfo`, or 0.
    owner: u64,
    /// When it had first been read.
    seen_at: u64,
}

struct Entry {
    known: Arc<Known>,
    /// A closure that has run it, and until when that is proof enough.
    closure: u64,
    trusted_until: u64,
}

#[derive(Default)]
pub struct Cache {
    /// The time of the latest sample that was in new code.
    pub learnt_at: u64,
    /// In the order of their addresses. None overlaps another.
    entries: Vec<Entry>,
    bytes: usize,
    scripts: Scripts,
    header_map: Option<u64>,
    /// The start of the latest reading, and what each search in it has found. A late reading fails again and again.
    searches: (u64, FxHashMap<u64, Result<Code, Missing>>),
}

impl Cache {
    /// The function that the interpreter ran this `BytecodeArray` for.
    pub fn bytecode(&mut self, query: &mut Query, array: u64) -> Option<Arc<Known>> {
        self.trusted(query, array).or_else(|| {
            let code = Code::of_bytecode(query.heap, array)?;
            let (known, is_matched) = self.learn(query, code)?;
            (is_matched || known.seen_at < query.sampled_at).then_some(known)
        })
    }

    /// The code that ran at `address`.
    pub fn code(&mut self, query: &mut Query, address: u64) -> Result<Arc<Known>, Missing> {
        if let Some(known) = self.trusted(query, address) {
            return Ok(known);
        }
        let header = self.find(address).map(|entry| entry.known.code.header);
        let code = header.and_then(|header| Code::at(query.heap, header, address));
        if let Some((known, true)) = code.and_then(|code| self.learn(query, code)) {
            return Ok(known);
        }
        // Freed code keeps its header for a while, and new code may start after that.
        let (read_at, searches) = &mut self.searches;
        if std::mem::replace(read_at, query.read_at) != query.read_at {
            searches.clear();
        }
        let search = || Code::around(query.heap, address, &mut self.header_map);
        let code = (*searches.entry(address).or_insert_with(search))?;
        let (known, is_matched) = self.learn(query, code).ok_or(Missing::Gone)?;
        (is_matched || known.seen_at < query.sampled_at).then_some(known).ok_or(Missing::Gone)
    }

    fn find(&mut self, address: u64) -> Option<&mut Entry> {
        let index = self.entries.partition_point(|entry| entry.known.code.end <= address);
        self.entries.get_mut(index).filter(|entry| entry.known.code.start <= address)
    }

    fn trusted(&mut self, query: &mut Query, address: u64) -> Option<Arc<Known>> {
        let (closure, sampled_at) = (query.closure?, query.sampled_at);
        let entry = self.find(address).filter(|entry| sampled_at < entry.trusted_until)?;
        (closure == entry.closure || query.heap.shared(closure) == Some(entry.known.owner))
            .then(|| entry.known.clone())
    }

    /// Describes code that has just been read, and says whether the frame belongs to it.
    fn learn(&mut self, query: &mut Query, code: Code) -> Option<(Arc<Known>, bool)> {
        let (closure, sampled_at, heap) = (query.closure, query.sampled_at, &mut *query.heap);
        let is_function = matches!(code.tier, Tier::Interpreted | Tier::Baseline | Tier::Optimized);
        let (owner, identity, is_matched) = if is_function {
            let called = closure.and_then(|closure| heap.shared(closure));
            let [same, bytecode] =
                [code.start, code.data].map(|it| self.find(it).map(|entry| entry.known.owner));
            let owner = code.owner(heap, [called, same, bytecode])?;
            (owner, code.identity(heap, owner)?, called == Some(owner))
        } else {
            // A wrapper that JavaScript calls has the frame of a function.
            let is_own = |closure| code.tier == Tier::Wasm && heap.is_native(closure) == Some(true);
            (0, code.end, code.tier == Tier::Builtin || closure.is_none_or(is_own))
        };
        let is_same = |it: &mut Entry| (it.known.code, it.known.identity) == (code, identity);
        if !self.find(code.start).is_some_and(is_same) {
            self.learnt_at = sampled_at;
            let positions = match is_function {
                true => self.read_positions(query, &code, owner, identity)?,
                false => Positions::of(UNKNOWN),
            };
            self.insert(Known { code, positions, identity, owner, seen_at: (query.now)() });
        }
        let entry = self.find(code.start)?;
        if let Some(closure) = closure.filter(|_| is_matched && is_function) {
            let trust = sampled_at.saturating_sub(entry.known.seen_at) / 8;
            entry.closure = closure;
            entry.trusted_until = sampled_at.saturating_add(trust.min(LONGEST_TRUST_NS));
        }
        Some((entry.known.clone(), is_matched))
    }

    fn read_positions(
        &mut self,
        query: &mut Query,
        code: &Code,
        owner: u64,
        identity: u64,
    ) -> Option<Positions> {
        let Query { heap, functions, bytecode_sizes, .. } = query;
        let name = &mut |heap: &mut Heap, shared| self.scripts.name(heap, shared, functions);
        heap.steadily(|heap| {
            // What has led to the tables must stay the same too.
            let again = match code.tier {
                Tier::Interpreted => Code::of_bytecode(heap, code.header),
                _ => Code::at(heap, code.header, code.start),
            }?;
            (again.identity(heap, owner)? == identity).then_some(())?;
            Positions::read(heap, (code, owner), bytecode_sizes, name)
        })
    }

    fn insert(&mut self, known: Known) {
        if self.bytes > MOST_BYTES {
            (self.entries, self.bytes) = (Vec::new(), 0);
        }
        let first = self.entries.partition_point(|it| it.known.code.end <= known.code.start);
        let end = self.entries.partition_point(|it| it.known.code.start < known.code.end);
        for old in self.entries.drain(first..end) {
            self.bytes -= ENTRY_BYTES + old.known.positions.bytes();
        }
        self.bytes += ENTRY_BYTES + known.positions.bytes();
        self.entries.insert(first, Entry { known: Arc::new(known), closure: 0, trusted_until: 0 });
    }
}
