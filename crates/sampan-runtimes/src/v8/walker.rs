//! Steps from a frame of V8 to its caller, and says which functions run in it.

use std::hash::BuildHasher;
use std::sync::Arc;

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use sampan_data::{Arch, Truncation};
use sampan_stack::unwind::{VmCaller, VmFrame};

use super::Build;
use super::cache::{Cache, Known, Query};
use super::code::{Missing, Tier};
use super::heap::{Heap, MapTypes, is_object};
use super::layout::{BYTECODE, BYTECODE_OFFSET, CONTEXT, FUNCTION, WASM_FRAME};
use super::positions::UNKNOWN;
use super::scan::{self, FrameState, Kind, Origin, Text};
use crate::{Frame, FunctionName, Reading, VmWalker};

/// Each table of addresses is emptied when it has this many.
const MOST_ADDRESSES: usize = 14_000;
/// The heap's pages are aligned to this, so no such range holds both their code and WebAssembly's.
const HEAP_PAGE: u64 = 256 << 10;

const WASM: &str = "[WebAssembly]";
const REGEXP: &str = "[regular expression]";

/// What is known of one address in code.
#[derive(Clone, Copy)]
struct Site {
    state: FrameState,
    /// If it is in a builtin that JavaScript calls as a function, the latest `JSFunction` for that.
    builtin: Option<u64>,
    /// Whether it has run in the frame of a function of a script, so that it is no such builtin.
    runs_script: bool,
}

pub struct Walker {
    build: Arc<Build>,
    maps: MapTypes,
    seen: Seen,
}

#[derive(Default)]
struct Seen {
    cache: Cache,
    /// By the address, whether it is exact, and the identity of its code.
    sites: FxHashMap<(u64, bool, u64), Site>,
    /// For each range of code, since when it is known to have no headers. It is `u64::MAX` if it has any.
    outside_heap: FxHashMap<u64, u64>,
    /// The ranges in which WebAssembly has run.
    wasm_pages: FxHashSet<u64>,
    /// Whether the latest frame had only the name of its kind.
    was_stub: bool,
}

/// The step through one frame.
struct Step<'a, 'h> {
    build: &'a Build,
    seen: &'a mut Seen,
    query: Query<'a, 'h>,
    frame: &'a VmFrame<'a>,
    frames: &'a mut Vec<Frame>,
}

impl Walker {
    pub fn new(build: Arc<Build>) -> Self {
        Self { build, maps: MapTypes::default(), seen: Seen::default() }
    }
}

impl VmWalker for Walker {
    fn step(
        &mut self,
        frame: &VmFrame,
        in_binary: Option<u64>,
        reading: &mut Reading,
        frames: &mut Vec<Frame>,
    ) -> Option<Result<VmCaller, Truncation>> {
        let Self { build, maps, seen } = self;
        seen.was_stub = false;
        if in_binary.is_some_and(|address| build.builtins().at(address).is_empty()) {
            return None;
        }
        let query = Query {
            heap: &mut Heap::new(reading.memory, &build.layout, maps),
            sampled_at: reading.sampled_at,
            read_at: reading.read_at,
            now: reading.now,
            functions: reading.functions,
            bytecode_sizes: &build.bytecode_sizes,
            closure: closure(frame, frame.fp),
        };
        let mut step = Step { build, seen, query, frame, frames };
        match in_binary {
            Some(address) => Some(step.builtin(address)),
            None => step.generated(),
        }
    }

    fn learnt_at(&self) -> u64 {
        self.seen.cache.learnt_at
    }

    fn keeps_address(&self) -> bool {
        self.seen.was_stub
    }

    /// On aarch64, `JSEntry` and regular expressions save registers above their frame records.
    fn has_exact_sp(&self) -> bool {
        self.build.arch == Arch::X86_64
    }
}

impl Build {
    fn builtins(&self) -> Text<'_> {
        Text(self.builtins.0, &self.builtins.1)
    }

    fn resumes_interpreter(&self, address: u64) -> bool {
        scan::resumes_interpreter(self.arch, self.builtins().at(address))
    }
}

fn slot(frame: &VmFrame, fp: Option<u64>, below: u64) -> Option<u64> {
    frame.stack.word(fp?.checked_sub(below)?)
}

/// The `JSFunction` of the frame at `fp`, if that is a function's and has got so far.
fn closure(frame: &VmFrame, fp: Option<u64>) -> Option<u64> {
    slot(frame, fp, CONTEXT).filter(|&context| is_object(context))?;
    slot(frame, fp, FUNCTION).filter(|&function| is_object(function))
}

impl Step<'_, '_> {
    /// `address` is that of the frame's instruction in the binary.
    fn builtin(&mut self, address: u64) -> Result<VmCaller, Truncation> {
        let (build, VmFrame { ip, is_exact, fp, sp, .. }) = (self.build, *self.frame);
        if !is_exact && build.resumes_interpreter(address) && self.query.closure.is_some() {
            self.interpreted(fp, true);
            return self.by_frame_pointer(fp);
        }
        let key = (address, is_exact, 0);
        let scan = || {
            scan::frame_state(build.arch, &mut build.builtins(), (address, is_exact), Kind::Stub)
        };
        let mut site = self.seen.site(key, scan).ok_or(Truncation::BadFrame)?;
        if !matches!(site.state, FrameState::Frameless { .. }) {
            // The deoptimizer calls C++ after it has removed the frame.
            if !is_exact && fp.is_some() && sp >= fp {
                return Err(Truncation::BadFrame);
            }
            if self.query.closure.is_some() {
                if self.query.closure != site.builtin {
                    self.function_of_builtin(&mut site);
                    self.seen.sites.insert(key, site);
                }
                return self.by_frame_pointer(fp);
            }
        }
        let caller = self.caller(site.state)?;
        // A bytecode's handler saves its offset only before a call, so the line in its caller's frame may be stale.
        let is_in_handler = (is_exact || site.state != FrameState::Framed)
            && build.resumes_interpreter(caller.ip.wrapping_sub(ip).wrapping_add(address));
        self.query.closure = closure(self.frame, caller.fp);
        if !is_in_handler || self.query.closure.is_none() {
            return Ok(caller);
        }
        self.interpreted(caller.fp, false);
        self.by_frame_pointer(caller.fp)
    }

    /// A builtin runs in a function's frame. That is its own, or one that it is building, leaving or replacing.
    fn function_of_builtin(&mut self, site: &mut Site) {
        let Query { heap, closure, .. } = &mut self.query;
        let is_native = closure.and_then(|closure| heap.is_native(closure));
        if is_native == Some(true) && !site.runs_script {
            site.builtin = closure.filter(|_| site.state == FrameState::Framed);
            return;
        }
        // Until the bytecode is pushed, the function has not begun.
        let Some(array) = slot(self.frame, self.frame.fp, BYTECODE) else { return };
        let shared = closure.and_then(|closure| heap.shared(closure));
        let is_own = shared.is_some_and(|shared| heap.bytecode(shared) == Some(array));
        if is_own {
            (site.runs_script, site.builtin) = (true, None);
            self.interpreted(self.frame.fp, false);
        } else if site.builtin.is_none() || is_native == Some(false) {
            self.frames.push(UNKNOWN);
        }
    }

    /// Names the interpreter's frame at `fp`.
    fn interpreted(&mut self, fp: Option<u64>, has_offset: bool) {
        let array = slot(self.frame, fp, BYTECODE);
        let known = array.and_then(|array| self.seen.cache.bytecode(&mut self.query, array));
        let Some(known) = known else { return self.frames.push(UNKNOWN) };
        // The offset counts from the tagged pointer.
        let offset = slot(self.frame, fp, BYTECODE_OFFSET).filter(|_| has_offset);
        let offset =
            offset.and_then(|it| ((it >> 32) + 1).checked_sub(self.build.layout.bytecode_start));
        known.positions.push(offset, true, self.frames);
    }

    fn generated(&mut self) -> Option<Result<VmCaller, Truncation>> {
        let VmFrame { ip, is_exact, fp, .. } = *self.frame;
        let page = ip / HEAP_PAGE;
        // Only WebAssembly's code runs in such a frame, or is called from it without one.
        if slot(self.frame, fp, CONTEXT) == Some(WASM_FRAME) {
            if self.seen.wasm_pages.len() < MOST_ADDRESSES {
                self.seen.wasm_pages.insert(page);
            }
            return Some(self.stub(WASM));
        }
        if let Some(&read_at) = self.seen.outside_heap.get(&page)
            && read_at < self.query.sampled_at
            && (self.query.closure.is_none() || self.is_frameless())
        {
            // Code that node has not made is left to the native unwinder.
            return self.seen.wasm_pages.contains(&page).then(|| self.stub(WASM));
        }
        if self.seen.outside_heap.len() >= MOST_ADDRESSES {
            self.seen.outside_heap.clear();
        }
        let known = match self.code() {
            Ok(known) => known,
            Err(missing) => {
                if missing == Missing::NoHeader {
                    self.seen.outside_heap.entry(page).or_insert_with(self.query.now);
                }
                // This stands for the caller too, if the code had no frame.
                self.frames.push(UNKNOWN);
                return Some(self.by_frame_pointer(fp));
            }
        };
        self.seen.outside_heap.insert(page, u64::MAX);
        let kind = match known.code.tier {
            Tier::RegExp => return Some(self.stub(REGEXP)),
            Tier::Wasm => {
                self.query.closure = None;
                return Some(self.stub(WASM));
            }
            Tier::Builtin if self.is_frameless() || self.query.closure.is_none() => {
                let state = self.scan_stub();
                return Some(self.caller(state));
            }
            Tier::Builtin => {
                self.interpreted(fp, false);
                return Some(self.by_frame_pointer(fp));
            }
            Tier::Baseline => Kind::Baseline(known.code.start),
            Tier::Interpreted | Tier::Optimized => Kind::Function,
        };
        known.positions.push(Some(ip - known.code.start), is_exact, self.frames);
        if !is_exact {
            return Some(self.by_frame_pointer(fp));
        }
        let (arch, code) = (self.build.arch, &mut *self.query.heap.memory);
        let scan = || scan::frame_state(arch, code, (ip, true), kind);
        let site = self.seen.site((ip, true, known.identity), scan);
        // If the code cannot be read, it may have had no frame, and then its caller is skipped.
        self.frames.extend(site.is_none().then_some(UNKNOWN));
        Some(self.caller(site.map_or(FrameState::Unknown, |site| site.state)))
    }

    /// The code that the frame ran.
    fn code(&mut self) -> Result<Arc<Known>, Missing> {
        let VmFrame { ip, is_exact, register, .. } = *self.frame;
        let address = ip.saturating_sub((!is_exact).into());
        let found = self.seen.cache.code(&mut self.query, address);
        if !is_exact || !matches!(found, Err(Missing::Gone)) {
            return found;
        }
        // In a prologue, the closure is still in `rdi` or `x1`.
        let called = register(if self.build.arch == Arch::X86_64 { 5 } else { 1 });
        let outer = std::mem::replace(&mut self.query.closure, called.or(Some(0)));
        let found = self.seen.cache.code(&mut self.query, address);
        self.query.closure = outer;
        found
    }

    /// Steps through generated code that is no JavaScript function.
    fn stub(&mut self, name: &str) -> Result<VmCaller, Truncation> {
        let state = if self.frame.is_exact { self.scan_stub() } else { FrameState::Framed };
        self.seen.was_stub = true;
        let name = FunctionName { qualified: name.into(), file: String::new(), first_line: 0 };
        self.frames.push(Frame { function: self.query.functions.intern(name), line: 0 });
        // If this is a function's frame, the instructions have misled us.
        if self.query.closure.is_some() && !matches!(state, FrameState::Frameless { .. }) {
            self.frames.push(UNKNOWN);
        }
        self.caller(state)
    }

    fn scan_stub(&mut self) -> FrameState {
        let (VmFrame { ip, is_exact, .. }, code) = (*self.frame, &mut *self.query.heap.memory);
        // This code has no identity, so its next instructions tell it from other code at that address.
        let mut next = [0; 32];
        code.read(ip, &mut next);
        let scan = || scan::frame_state(self.build.arch, code, (ip, is_exact), Kind::Stub);
        let site = self.seen.site((ip, is_exact, FxBuildHasher.hash_one(next)), scan);
        site.map_or(FrameState::Unknown, |site| site.state)
    }

    fn is_frameless(&mut self) -> bool {
        self.frame.is_exact && matches!(self.scan_stub(), FrameState::Frameless { .. })
    }

    fn caller(&self, state: FrameState) -> Result<VmCaller, Truncation> {
        let frame = self.frame;
        let FrameState::Frameless { return_address, fp } = state else {
            return self.by_frame_pointer(frame.fp);
        };
        let sp = frame.sp.ok_or(Truncation::NoRegisters)?;
        let above = |offset: i32| sp.wrapping_add_signed(offset.into());
        let (ip, sp) = match return_address {
            Origin::Stack(offset) => (frame.word(above(offset))?, above(offset).wrapping_add(8)),
            Origin::Register(it) => ((frame.register)(it).ok_or(Truncation::NoRegisters)?, sp),
        };
        let fp = fp.map(|offset| frame.word(above(offset))).transpose()?.or(frame.fp);
        Ok(VmCaller { ip, sp, fp })
    }

    fn by_frame_pointer(&self, fp: Option<u64>) -> Result<VmCaller, Truncation> {
        let frame = self.frame;
        let fp = fp.ok_or(Truncation::NoRegisters)?;
        if !fp.is_multiple_of(8) || frame.sp > Some(fp) {
            return Err(Truncation::BadFrame);
        }
        let (outer, ip) = (frame.word(fp)?, frame.word(fp.wrapping_add(8))?);
        Ok(VmCaller { ip, sp: fp.wrapping_add(16), fp: Some(outer) })
    }
}

impl Seen {
    fn site(
        &mut self,
        key: (u64, bool, u64),
        scan: impl FnOnce() -> Option<FrameState>,
    ) -> Option<Site> {
        if let Some(&site) = self.sites.get(&key) {
            return Some(site);
        }
        let state = scan()?;
        if self.sites.len() >= MOST_ADDRESSES {
            self.sites.clear();
        }
        Some(*self.sites.entry(key).or_insert(Site { state, builtin: None, runs_script: false }))
    }
}
