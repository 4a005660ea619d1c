//! Tells how another profiler meant its folded stacks: what their tags say, and whether they start with a thread.

use crate::ModuleKind;

/// Where native stacks begin. A first field before one of these is a thread.
const ENTRY_POINTS: [&str; 9] = [
    "_start",
    "clone",
    "clone3",
    "__clone",
    "__clone3",
    "thread_start",
    "runtime.goexit",
    "[truncated]",
    "[unsampled]",
];
/// Further functions that stacks begin with, where the outermost frames are left out.
const OUTER_FUNCTIONS: [&str; 5] =
    ["main", "start_thread", "__libc_start_main", "runtime.main", "main.main"];
/// The kernel keeps this many bytes of a thread's name.
const LONGEST_THREAD_NAME: usize = 15;

/// A frame's function, and its kind by the tags of FlameGraph and async-profiler.
///
/// `_[i]` is inlined code of any kind. `_[0]` and `_[1]` are interpreted and quickly compiled Java.
pub(super) fn split_tag(name: &str) -> (&str, ModuleKind) {
    match name.rsplit_once("_[") {
        Some((function, "k]")) => (function, ModuleKind::Kernel),
        Some((function, "j]" | "0]" | "1]")) => (function, ModuleKind::Jit),
        Some((function, "i]")) => (function, ModuleKind::User),
        _ => (name, ModuleKind::User),
    }
}

/// Gathers what the lines of one file say about their first fields.
#[derive(Default)]
pub(super) struct Roots {
    pub(super) has_callees: bool,
    has_thread: bool,
    has_function: bool,
}

impl Roots {
    pub(super) fn note(&mut self, stack: &str) {
        let mut fields = stack.split(';');
        let (first, second) = (fields.next().unwrap_or_default(), fields.next());
        self.has_callees |= second.is_some();
        if first.is_empty() {
            return;
        }
        // A thread may be called `main` too, and then the function comes below it.
        let is_function = ENTRY_POINTS.contains(&first)
            || OUTER_FUNCTIONS.contains(&first) && second != Some(first)
            || looks_like_function(first);
        self.has_thread |= second.is_some_and(|second| {
            ENTRY_POINTS.contains(&second) || !is_function && OUTER_FUNCTIONS.contains(&second)
        });
        // A thread has no cost of its own.
        self.has_function |= is_function || second.is_none();
    }

    /// Whether the first fields are functions. Where nothing tells, they are threads, as perf's scripts write them.
    pub(super) fn are_frames(&self) -> bool {
        self.has_function && !self.has_thread
    }
}

/// Whether it has a tag, a scope, a module or a source position, as no thread's name does.
fn looks_like_function(name: &str) -> bool {
    // async-profiler writes `[main tid=7]`, and py-spy `thread (0x7F00)` and `process 7:"python app.py"`.
    if name.starts_with('[') || name.starts_with("thread (") || name.starts_with("process ") {
        return false;
    }
    let is_qualified = name.contains(['.', '/', '\\'])
        && name.len() > LONGEST_THREAD_NAME
        && !name.ends_with(|c: char| c.is_ascii_digit());
    let has_position = name.ends_with(')') && name.contains(" (") && name.contains(['.', ':']);
    split_tag(name).0 != name
        || is_qualified
        || has_position
        || name.contains("::")
        || name.contains('`')
        || ["<module>", "<main>", "{main}", "(root)"].iter().any(|root| name.starts_with(root))
}
