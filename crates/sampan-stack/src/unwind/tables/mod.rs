//! The unwind tables of one binary.

mod dwarf;
mod go;

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use dwarf::DebugFrames;
pub(super) use dwarf::{Context, EhFrames};
pub(crate) use go::GoTable;
pub(super) use go::{GoRule, Role};

use super::architecture::Architecture;
use super::code::Text;
use super::no_cfi::FrameLayout;
use super::rule::{FullRule, Saved};
use super::x86_64::flow::CallIndex;
use crate::elf::{Elf, Svma};
use crate::symbols::Linkage;

/// How far around an address a function with no tables is read.
const SCAN_RADIUS: u64 = 4096;
/// And if that shows no return. The unrolled kernels of OpenBLAS are this long.
const WIDE_SCAN_RADIUS: u64 = 128 << 10;

/// The most bytes of the stub at an entry point.
const MAX_START_STUB: u64 = 128;

type FindDebugFile = dyn Fn() -> Option<Arc<Elf>> + Send + Sync;

/// What a binary says about the frame at an address.
pub(super) enum Described {
    Rule(FullRule),
    FrameLayout(FrameLayout),
    Go(GoRule),
    /// The function switches stacks, and does not say where its caller's is.
    Impassable,
}

/// The unwind tables of one binary. Each is read when it is first needed.
pub struct UnwindTables {
    /// Tells these tables from all others that this process has made.
    pub(super) id: u64,
    elf: Arc<Elf>,
    find_debug_file: Option<Box<FindDebugFile>>,
    eh_frames: OnceLock<Option<EhFrames>>,
    go: OnceLock<Option<GoTable>>,
    debug_frames: OnceLock<Option<DebugFrames>>,
    /// Only precise events need these two.
    calls: OnceLock<CallIndex>,
    pub(super) linkage: Arc<Linkage>,
}

impl UnwindTables {
    /// The tables that `elf` itself holds. Nothing is read yet.
    pub fn new(elf: Arc<Elf>) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            elf,
            find_debug_file: None,
            eh_frames: OnceLock::new(),
            go: OnceLock::new(),
            debug_frames: OnceLock::new(),
            calls: OnceLock::new(),
            linkage: Arc::default(),
        }
    }

    /// Also uses the `.debug_frame` of a separate debug file.
    ///
    /// `find` is called at most once, at the first address that the binary's own tables do not
    /// cover. Unwinding waits for it, so it should not download.
    pub fn with_debug_file(
        mut self,
        find: impl Fn() -> Option<Arc<Elf>> + Send + Sync + 'static,
    ) -> Self {
        self.find_debug_file = Some(Box::new(find));
        self
    }

    /// The binary.
    pub fn elf(&self) -> &Arc<Elf> {
        &self.elf
    }

    /// The start of the function, or of the separate part of one, that holds `address`.
    pub fn function_start(&self, address: Svma) -> Option<Svma> {
        self.eh_frames()
            .and_then(|frames| frames.function_start(address))
            .or_else(|| self.go()?.function_start(address))
            .or_else(|| self.debug_frames()?.function_start(address))
    }

    /// The code of each function that Go's table has under this name.
    pub fn go_functions(&self, name: &str) -> Vec<Range<u64>> {
        self.go().into_iter().flat_map(|go| go.functions_named(name.as_bytes())).collect()
    }

    /// Whether it is a Go program whose functions C can call.
    pub fn go_has_callbacks(&self) -> bool {
        self.go().is_some_and(|go| go.traits().has_callbacks)
    }

    pub(super) fn calls(&self) -> &CallIndex {
        self.calls.get_or_init(|| CallIndex::read(&self.elf))
    }

    /// Describes the frame of a thread that stands at `ip` or, unless `exact`, will return there.
    pub(super) fn describe<A: Architecture>(
        &self,
        ip: Svma,
        exact: bool,
        context: &mut Context,
    ) -> Described {
        let address = Svma(ip.0.wrapping_sub(u64::from(!exact)));
        let mut found = self.eh_frames().and_then(|frames| frames.rule::<A>(address, context));
        if found.is_none() {
            // Go's `.debug_frame` marks neither roots nor switches of stack, but its own table does.
            if let Some(described) = self.go().and_then(|go| self.describe_go::<A>(go, ip, exact)) {
                return described;
            }
            found = self.debug_frames().and_then(|frames| frames.rule::<A>(address, context));
        }
        // A signal trampoline may directly follow another function, or have a table that leaves
        // out most registers, and the table of `clone` may describe only the parent.
        let is_trusted = found.as_ref().is_some_and(|(rule, end)| {
            !rule.signal && *end != ip && !matches!(rule.return_address, Saved::In(_))
        });
        let text = if is_trusted { None } else { self.text(ip, SCAN_RADIUS) };
        let known = text.as_ref().and_then(|text| A::recognise(text, exact));
        match (known.or(found.map(|(rule, _)| rule)), text) {
            (Some(rule), _) => Described::Rule(rule),
            _ if self.is_in_start_stub::<A>(address) => Described::Rule(FullRule::root()),
            (None, Some(text)) => {
                let far = || self.text(ip, WIDE_SCAN_RADIUS);
                Described::FrameLayout(A::scan_further(&text, far, exact))
            }
            (None, None) => Described::FrameLayout(FrameLayout::Unread),
        }
    }

    fn describe_go<A: Architecture>(
        &self,
        go: &GoTable,
        ip: Svma,
        exact: bool,
    ) -> Option<Described> {
        if A::LINK.is_some() {
            return go.describe::<A>(Svma(ip.0.wrapping_sub(u64::from(!exact))));
        }
        if go.name(ip).is_some_and(|name| name.starts_with(b"runtime.sigreturn"))
            && let Some(rule) = A::recognise(&self.text(ip, SCAN_RADIUS)?, exact)
        {
            return Some(Described::Rule(rule));
        }
        let rule = go.rule(&self.elf, ip, exact)?;
        Some(if rule.role == Role::Root {
            Described::Rule(FullRule::root())
        } else {
            Described::Go(rule)
        })
    }

    /// Reads up to `radius` bytes on each side of `address`, which may be the end of its segment.
    pub(super) fn text(&self, address: Svma, radius: u64) -> Option<Text> {
        let before =
            self.elf.load_segments().filter(|segment| segment.executable).find_map(|segment| {
                address.0.checked_sub(segment.address.0).filter(|&into| into <= segment.file_size)
            })?;
        let before = before.min(radius);
        Text::new(self.elf.bytes_at(Svma(address.0 - before), before + radius)?, before as usize)
    }

    fn is_in_start_stub<A: Architecture>(&self, address: Svma) -> bool {
        let inside = || {
            let entry = self.elf.entry()?;
            let into = address.0.checked_sub(entry.0).filter(|&into| into < MAX_START_STUB)?;
            Some(into < A::start_stub_len(&self.elf.bytes_at(entry, MAX_START_STUB)?)?)
        };
        inside().unwrap_or(false)
    }

    pub(super) fn eh_frames(&self) -> Option<&EhFrames> {
        self.eh_frames.get_or_init(|| EhFrames::read(&self.elf)).as_ref()
    }

    pub(super) fn go(&self) -> Option<&GoTable> {
        self.go.get_or_init(|| GoTable::read(&self.elf)).as_ref()
    }

    fn debug_frames(&self) -> Option<&DebugFrames> {
        let separate = || DebugFrames::read(&*self.find_debug_file.as_ref()?()?);
        self.debug_frames.get_or_init(|| DebugFrames::read(&self.elf).or_else(separate)).as_ref()
    }
}
