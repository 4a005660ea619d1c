//! Decides which frames to show of a stack that has both native frames and those of an interpreted language.
//!
//! From root to leaf, such a stack has native callers, a run of language frames, the native frame of the evaluator
//! that runs them, native callees, the next run, and so on.

use std::str::FromStr;

use sampan_demangle::function_names::{ALTERNATIVE, without_clone_suffixes};

use super::catalog::{ModuleKind, UNKNOWN_MODULE};
use crate::Error;

/// The frame that [`FrameView::Runtime`] gives to a stack without language frames.
pub const NATIVE_CODE: &str = "[native code]";

/// Whether a native function only passes a call on within the interpreter of a language.
pub type Dispatch = fn(language: &str, function: &str) -> bool;

/// Which frames are shown of a program in an interpreted language. A hidden frame's own cost goes to its caller.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FrameView {
    /// The language's frames and the native ones, without those of the interpreter's own dispatch.
    #[default]
    Mixed,
    /// Every frame.
    All,
    /// Only native frames.
    Native,
    /// Only the language's frames. A stack that has none is `[native code]`.
    Runtime,
}

/// Reads `mixed`, `all`, `native` and `runtime`.
impl FromStr for FrameView {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let all = [Self::Mixed, Self::All, Self::Native, Self::Runtime];
        crate::error::choose("view of frames", name, &all, |view| match view {
            Self::Mixed => "mixed",
            Self::All => "all",
            Self::Native => "native",
            Self::Runtime => "runtime",
        })
    }
}

/// `Python` for the module `[Python]`.
pub fn language_of(kind: ModuleKind, module: &str) -> Option<&str> {
    (kind == ModuleKind::Runtime).then(|| module.trim_start_matches('[').trim_end_matches(']'))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Role {
    Language,
    /// `[unknown Python frames]`, which stands for a run.
    UnknownRun,
    /// `[waiting for the GIL]`. The frame inside it is the one that waits, and no evaluator.
    LockWait,
    /// `[inferred]` or `[unsampled]`, which is no code.
    Marker,
    /// A function of a program or a library.
    Named,
    Nameless,
    /// Code of a JIT compiler.
    Generated,
    /// Code of the kernel, or outside every mapping.
    Other,
}

/// What a [`FrameView`] must know of a frame.
#[derive(Clone, Copy, Debug)]
pub struct FrameInfo<'a> {
    role: Role,
    module: &'a str,
    function: &'a str,
}

impl<'a> FrameInfo<'a> {
    /// `function` is empty, or like `[libfoo.so]+0x1a20`, for code without a name.
    pub fn new(kind: ModuleKind, module: &'a str, function: &'a str) -> Self {
        let role = match kind {
            ModuleKind::Runtime if function.starts_with("[unknown ") => Role::UnknownRun,
            ModuleKind::Runtime if function.starts_with("[waiting ") => Role::LockWait,
            ModuleKind::Runtime => Role::Language,
            ModuleKind::Unknown if module != UNKNOWN_MODULE => Role::Marker,
            ModuleKind::User if function.is_empty() || function.starts_with('[') => Role::Nameless,
            ModuleKind::User => Role::Named,
            ModuleKind::Jit => Role::Generated,
            _ => Role::Other,
        };
        Self { role, module, function }
    }

    /// Whether `dispatch` accepts the function, or the one that a compiler made it a copy of.
    pub fn is_dispatch(&self, dispatch: Dispatch, language: &str) -> bool {
        if self.role == Role::Generated {
            return dispatch(language, "[jit]");
        }
        let mut names = self.function.split(ALTERNATIVE);
        names.all(|name| {
            dispatch(language, name) || dispatch(language, without_clone_suffixes(name))
        })
    }

    fn is_language(&self) -> bool {
        matches!(self.role, Role::Language | Role::UnknownRun | Role::LockWait)
    }
}

impl FrameView {
    /// Fills `shown` with whether to show each frame of `stack`, which starts at the root. `is_dispatch` gets a
    /// language and the index of a frame. Returns whether [`NATIVE_CODE`] takes the place of the whole stack.
    #[doc(hidden)]
    pub fn choose(
        self,
        stack: &[FrameInfo<'_>],
        is_dispatch: &mut dyn FnMut(&str, usize) -> bool,
        shown: &mut Vec<bool>,
    ) -> bool {
        let innermost = stack.iter().rposition(FrameInfo::is_language);
        let is_replaced = self == Self::Runtime
            && innermost.is_none()
            && stack.last().is_none_or(|leaf| leaf.role != Role::Marker);
        shown.clear();
        shown.extend(stack.iter().map(|frame| match self {
            Self::Mixed | Self::All => true,
            Self::Native => !frame.is_language(),
            Self::Runtime => !is_replaced && (frame.is_language() || frame.role == Role::Marker),
        }));
        if let (Self::Mixed, Some(innermost)) = (self, innermost) {
            hide_dispatch(stack, innermost, is_dispatch, shown);
        }
        if matches!(self, Self::Mixed | Self::Runtime) {
            join_unknown_runs(stack, shown);
        }
        is_replaced
    }
}

/// `innermost` is the index of the last language frame.
fn hide_dispatch(
    stack: &[FrameInfo<'_>],
    innermost: usize,
    is_dispatch: &mut dyn FnMut(&str, usize) -> bool,
    shown: &mut [bool],
) {
    let mut languages = Vec::new();
    for frame in stack.iter().filter(|frame| frame.is_language()) {
        if !languages.contains(&frame.module) {
            languages.push(frame.module);
        }
    }
    let (mut interpreters, mut is_after_run) = (Vec::new(), false);
    let mut is_after_kind = false;
    for (at, frame) in stack.iter().enumerate().filter(|(_, frame)| frame.role != Role::Marker) {
        let mut languages = languages.iter().filter_map(|it| language_of(ModuleKind::Runtime, it));
        shown[at] = match frame.role {
            Role::Named => !languages.any(|language| is_dispatch(language, at)),
            Role::Nameless => !is_after_run,
            // A frame such as `[WebAssembly]` names only the kind of code.
            Role::Generated if is_after_kind && frame.function.starts_with(|it| it != '[') => true,
            Role::Generated => {
                !(is_after_run && languages.any(|language| is_dispatch(language, at)))
            }
            _ => true,
        };
        if is_after_run && !shown[at] && !interpreters.contains(&frame.module) {
            interpreters.push(frame.module);
        }
        is_after_run = matches!(frame.role, Role::Language | Role::UnknownRun);
        is_after_kind = is_after_run && frame.function.starts_with('[');
    }
    // In a stripped interpreter, what lies on the way to another language frame is most likely dispatch too.
    for (frame, shown) in stack[..innermost].iter().zip(shown) {
        *shown &= frame.role != Role::Nameless || !interpreters.contains(&frame.module);
    }
}

fn join_unknown_runs(stack: &[FrameInfo<'_>], shown: &mut [bool]) {
    let mut caller = None;
    for (frame, shown) in stack.iter().zip(shown).filter(|(_, shown)| **shown) {
        let unknown = (frame.role == Role::UnknownRun).then_some(frame.function);
        *shown = unknown.is_none() || unknown != caller;
        caller = unknown;
    }
}
