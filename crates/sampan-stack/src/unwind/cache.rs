//! Remembers the rule for each address, so that a step seen before costs a few loads.

use rustc_hash::{FxHashMap, FxHashSet};
use sampan_data::Truncation;

use super::architecture::Architecture;
use super::code::Text;
use super::no_cfi::FrameLayout;
use super::rule::{CompactRule, End, FullRule, Saved};
use super::tables::{Context, Described, GoRule};
use super::{Code, CodeLocation};
use crate::elf::Svma;

const RECENT_BITS: u32 = 12;
const RECENT: usize = 1 << RECENT_BITS;

/// The most entries of each growing table. Beyond it the cache starts afresh.
const MAX_ENTRIES: usize = 100_000;

/// How far around an address generated code is read.
const GENERATED_RADIUS: u64 = 1024;

/// The size of the blocks in which JIT code is marked as having been replaced.
const BLOCK: u64 = 256;

/// How far before a return address its call can start.
pub(super) const CALL_RADIUS: u64 = 16;

/// The most bytes of a linker's stub.
pub(super) const STUB_LEN: u64 = 24;

/// What to do at an address.
#[derive(Clone, Copy, Debug)]
pub(super) enum Rule {
    Compact(CompactRule),
    /// An index for [`Cache::full`].
    Full(u32),
    NoCfi(FrameLayout),
    /// The layout is that of the code which lay there when it was read, after some sample.
    Generated(FrameLayout),
    Go(GoRule),
    End(End),
    NotCode,
}

/// What kind of code made the call that a supposed return address follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Callee {
    /// Nobody's: no call returns there.
    None,
    OfBinary,
    OfGenerated,
    OfRoot,
}

/// The instruction before an address in a binary.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Call {
    None,
    /// Its target lies this far from the address, and is no linker's stub.
    Direct(i64),
    /// It goes to a linker's stub.
    Stub,
    /// A call through a pointer, or code that cannot be read.
    Indirect,
}

/// An address, and whether it is exact or a return address.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key(u64);

impl Key {
    #[inline]
    fn new(address: u64, exact: bool) -> Self {
        Self(address << 1 | u64::from(exact))
    }
}

#[derive(Clone, Copy)]
struct Recent {
    key: Key,
    generation: u64,
    rule: Rule,
}

const UNUSED: Recent = Recent { key: Key(0), generation: 0, rule: Rule::NotCode };

#[inline(always)]
fn recent_index(ip: u64, generation: u64) -> usize {
    (ip ^ ip >> RECENT_BITS ^ generation) as usize % RECENT
}

fn scan_jit<A: Architecture>(ip: u64, exact: bool, code: &mut impl Code) -> FrameLayout {
    let text = Text::generated(code, ip, GENERATED_RADIUS);
    text.map_or(FrameLayout::Unread, |text| A::scan(&text, exact))
}

pub(super) struct Cache {
    /// A direct-mapped table by run-time address, so that a hit takes one load.
    recent: Box<[Recent; RECENT]>,
    /// By binary and address in it, which outlasts changes of mappings and serves every process.
    by_binary: FxHashMap<(u64, Key), Rule>,
    /// By generation and run-time address.
    callees: FxHashMap<(u64, u64), Callee>,
    /// By generation and return address in generated code. These outlast the process, for its last samples.
    after_calls: FxHashMap<(u64, u64), FrameLayout>,
    /// The generations and blocks of generated code that has been replaced by code of another layout.
    reshaped: FxHashSet<(u64, u64)>,
    /// By binary and address in it.
    calls: FxHashMap<(u64, u64), Call>,
    full: Vec<FullRule>,
    pub context: Context,
}

impl Default for Cache {
    fn default() -> Self {
        let recent = vec![UNUSED; RECENT].try_into();
        Self {
            recent: recent.unwrap_or_else(|_| unreachable!("the length is RECENT")),
            by_binary: FxHashMap::default(),
            callees: FxHashMap::default(),
            after_calls: FxHashMap::default(),
            reshaped: FxHashSet::default(),
            calls: FxHashMap::default(),
            full: Vec::new(),
            context: Context::new(),
        }
    }
}

impl Cache {
    /// The rule at `ip`, which must lie in the lower half of the address space.
    #[inline(always)]
    pub fn rule<A: Architecture>(
        &mut self,
        ip: u64,
        exact: bool,
        generation: u64,
        code: &mut impl Code,
    ) -> &Rule {
        let key = Key::new(ip, exact);
        let index = recent_index(ip, generation);
        if self.recent[index].key != key || self.recent[index].generation != generation {
            self.recent[index] = Recent { key, generation, rule: self.find::<A>(ip, exact, code) };
        }
        &self.recent[index].rule
    }

    /// Drops what is cached of the JIT code that `ip` returns to, so that it is read again.
    pub fn forget(&mut self, ip: u64, generation: u64) {
        self.after_calls.remove(&(generation, ip));
    }

    /// Reads the generated code at `ip`, which had this `layout`, and takes note if it has another now.
    pub fn read_again<A: Architecture>(
        &mut self,
        ip: u64,
        layout: FrameLayout,
        code: &mut impl Code,
    ) {
        let (generation, rule) = (code.generation(), self.find::<A>(ip, true, code));
        if matches!(rule, Rule::Generated(now) if now != layout && now != FrameLayout::Unread) {
            if self.reshaped.len() >= MAX_ENTRIES / 8 {
                self.reshaped.clear();
            }
            self.reshaped.insert((generation, ip / BLOCK));
            self.recent[recent_index(ip, generation)] =
                Recent { key: Key::new(ip, true), generation, rule };
        }
    }

    /// Whether the generated code at `ip` has had this `layout` whenever it was read, now included.
    pub fn is_steady<A: Architecture>(
        &mut self,
        ip: u64,
        layout: FrameLayout,
        code: &mut impl Code,
    ) -> bool {
        self.read_again::<A>(ip, layout, code);
        !self.reshaped.contains(&(code.generation(), ip / BLOCK))
    }

    /// What the instructions say of the generated function that `ip` returns to.
    pub fn layout_after_call<A: Architecture>(
        &mut self,
        ip: u64,
        code: &mut impl Code,
    ) -> FrameLayout {
        if self.after_calls.len() >= MAX_ENTRIES / 8 {
            self.after_calls.clear();
        }
        let key = (code.generation(), ip);
        *self.after_calls.entry(key).or_insert_with(|| scan_jit::<A>(ip, false, code))
    }

    /// The call that returns to `ip`.
    pub fn call_before<A: Architecture>(&mut self, ip: u64, code: &mut impl Code) -> Call {
        let CodeLocation::Binary(tables, address) = code.find(ip.saturating_sub(1)) else {
            return Call::Indirect;
        };
        let after = address.0.wrapping_add(1);
        if self.calls.len() >= MAX_ENTRIES {
            self.calls.clear();
        }
        *self.calls.entry((tables.id, after)).or_insert_with(|| {
            let Some(text) = tables.text(Svma(after), CALL_RADIUS).filter(A::follows_call) else {
                return Call::None;
            };
            let is_function = |distance: i64| {
                let target = tables.text(Svma(after.wrapping_add_signed(distance)), STUB_LEN);
                target.is_some_and(|target| A::stub_slot(target.at(0), 0).is_none())
            };
            match A::direct_call(&text) {
                Some(distance) if is_function(distance) => Call::Direct(distance),
                Some(_) => Call::Stub,
                None => Call::Indirect,
            }
        })
    }

    /// The rule that the latest [`Rule::Full`] names.
    pub fn full(&self, index: u32) -> &FullRule {
        &self.full[index as usize]
    }

    #[inline(never)]
    fn find<A: Architecture>(&mut self, ip: u64, exact: bool, code: &mut impl Code) -> Rule {
        // A call may be its function's last instruction, so its return address is looked up less 1.
        let back = u64::from(!exact);
        let (tables, address) = match code.find(ip.saturating_sub(back)) {
            CodeLocation::Binary(tables, address) => (tables, Svma(address.0.wrapping_add(back))),
            CodeLocation::Jit if exact => return Rule::Generated(scan_jit::<A>(ip, true, code)),
            CodeLocation::Jit => return Rule::Generated(FrameLayout::Unknown),
            CodeLocation::Unopened => return Rule::End(Truncation::NoBinary.into()),
            CodeLocation::Nothing => return Rule::NotCode,
        };
        let key = (tables.id, Key::new(address.0, exact));
        if let Some(&rule) = self.by_binary.get(&key) {
            return rule;
        }
        if self.by_binary.len() >= MAX_ENTRIES {
            self.by_binary.clear();
            self.full.clear();
            self.recent.fill(UNUSED);
        }
        let rule = match tables.describe::<A>(address, exact, &mut self.context) {
            Described::Rule(rule) if rule.return_address == Saved::Lost && !rule.signal => {
                Rule::End(End::Root)
            }
            Described::Rule(rule) => rule.compact::<A>().map(Rule::Compact).unwrap_or_else(|| {
                self.full.push(rule);
                Rule::Full(self.full.len() as u32 - 1)
            }),
            Described::FrameLayout(layout) => Rule::NoCfi(layout),
            Described::Go(rule) => Rule::Go(rule),
            Described::Impassable => Rule::End(Truncation::StackSwitched.into()),
        };
        self.by_binary.insert(key, rule);
        rule
    }

    /// Whether a word from a stack points into code, just after a call. Most do not, and stay out of the cache.
    pub fn is_return<A: Architecture>(&mut self, word: u64, code: &mut impl Code) -> bool {
        !matches!(code.find(word.wrapping_sub(1)), CodeLocation::Nothing)
            && self.callee::<A>(word, code) != Callee::None
    }

    /// Judges a value that may be a return address.
    pub fn callee<A: Architecture>(&mut self, value: u64, code: &mut impl Code) -> Callee {
        let key = (code.generation(), value);
        if let Some(&callee) = self.callees.get(&key) {
            return callee;
        }
        let callee = super::walk::without_pac::<A>(value)
            .map(|ip| self.check_call::<A>(ip, code))
            .find(|&callee| callee != Callee::None)
            .unwrap_or(Callee::None);
        if self.callees.len() >= MAX_ENTRIES / 8 {
            self.callees.clear();
        }
        self.callees.insert(key, callee);
        callee
    }

    fn check_call<A: Architecture>(&mut self, ip: u64, code: &mut impl Code) -> Callee {
        let follows_call = match code.find(ip.saturating_sub(1)) {
            CodeLocation::Binary(tables, address) => tables
                .text(Svma(address.0.wrapping_add(1)), CALL_RADIUS)
                .is_some_and(|text| A::follows_call(&text)),
            CodeLocation::Jit => {
                let text = Text::generated(code, ip, CALL_RADIUS);
                let may_follow_call = text.is_none_or(|text| A::follows_call(&text));
                return if may_follow_call { Callee::OfGenerated } else { Callee::None };
            }
            CodeLocation::Unopened => return Callee::OfBinary,
            CodeLocation::Nothing => return Callee::None,
        };
        match self.find::<A>(ip, false, code) {
            Rule::Full(index) if self.full(index).signal => Callee::OfBinary,
            _ if !follows_call => Callee::None,
            Rule::End(End::Root) => Callee::OfRoot,
            _ => Callee::OfBinary,
        }
    }
}
