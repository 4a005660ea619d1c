//! Borrowed views of a profile's samples, stacks, frames and functions.

use std::fmt;

use sampan_data::{Cpu, StackQuality, ThreadState};

use super::catalog::{Catalog, Event, FrameRow, FunctionRow, Module, ModuleKind, Thread};
use super::frame_view::language_of;
use super::profile::Profile;
use super::samples::{Context, Row};

/// One sample.
#[derive(Clone, Copy)]
pub struct Sample<'a> {
    profile: &'a Profile,
    row: &'a Row,
}

impl<'a> Sample<'a> {
    pub(crate) fn new(profile: &'a Profile, row: &'a Row) -> Self {
        Self { profile, row }
    }

    /// When it was taken, in nanoseconds on the recording's clock.
    pub fn time(&self) -> u64 {
        self.row.time
    }

    /// The CPU that it was taken on, if that was recorded.
    pub fn cpu(&self) -> Option<Cpu> {
        self.row.cpu()
    }

    /// The event that caused it.
    pub fn event(&self) -> &'a Event {
        &self.profile.events[self.stack().context().event as usize]
    }

    /// How much of the event it stands for.
    pub fn period(&self) -> u64 {
        self.row.period
    }

    /// Its stack, which also knows the thread.
    pub fn stack(&self) -> Stack<'a> {
        Stack::new(self.profile, self.row.entry)
    }
}

impl fmt::Debug for Sample<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut sample = f.debug_struct("Sample");
        sample
            .field("time", &self.time())
            .field("period", &self.period())
            .field("stack", &self.stack())
            .finish()
    }
}

/// A call stack in a thread.
#[derive(Clone, Copy)]
pub struct Stack<'a> {
    profile: &'a Profile,
    entry: u32,
}

impl<'a> Stack<'a> {
    pub(crate) fn new(profile: &'a Profile, entry: u32) -> Self {
        Self { profile, entry }
    }

    pub(crate) fn context(&self) -> &'a Context {
        &self.profile.entries[self.entry as usize].context
    }

    /// A small number that no other stack in this profile has.
    #[doc(hidden)]
    pub fn id(&self) -> usize {
        self.entry as usize
    }

    /// Its frames, innermost first, inlined ones included.
    pub fn frames(&self) -> impl Iterator<Item = Frame<'a>> + Clone + use<'a> {
        let catalog = &*self.profile.catalog;
        self.profile.stacks.walk(self.context().stack).map(move |frame| Frame::new(catalog, frame))
    }

    /// The thread.
    pub fn thread(&self) -> &'a Thread {
        &self.profile.catalog.threads[self.context().thread]
    }

    /// Whether it reaches the thread's root.
    pub fn quality(&self) -> StackQuality {
        self.context().quality
    }

    /// Whether the thread was running or waiting.
    pub fn state(&self) -> ThreadState {
        self.context().state
    }

    /// The region that the thread was in, such as `request/parse`.
    pub fn label(&self) -> Option<&'a str> {
        self.context().label.map(|label| &*self.profile.catalog.labels[label])
    }

    /// On a hybrid CPU, the kind of core that the thread ran on, by the name of its PMU: `cpu_core`, `cpu_atom`.
    pub fn core_type(&self) -> Option<&'a str> {
        self.context().core_type.map(|id| &*self.profile.catalog.core_types[id])
    }
}

impl fmt::Debug for Stack<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.frames().map(|frame| frame.function().name())).finish()
    }
}

/// One function's place in a stack.
#[derive(Clone, Copy)]
pub struct Frame<'a> {
    catalog: &'a Catalog,
    row: &'a FrameRow,
}

impl<'a> Frame<'a> {
    pub(crate) fn new(catalog: &'a Catalog, frame: u32) -> Self {
        Self { catalog, row: &catalog.frames[frame] }
    }

    /// The function.
    pub fn function(&self) -> Function<'a> {
        Function::new(self.catalog, self.row.function)
    }

    /// The binary that holds the code.
    pub fn module(&self) -> &'a Module {
        &self.catalog.modules[self.row.module]
    }

    /// The code's address in that binary, as a disassembler shows it. A language's frame has none.
    pub fn address(&self) -> Option<u64> {
        self.row.address
    }

    /// The source file.
    pub fn file(&self) -> Option<&'a str> {
        self.row.file.map(|file| &*self.catalog.files[file])
    }

    /// The line in the source file.
    pub fn line(&self) -> Option<u32> {
        (self.row.line != 0).then_some(self.row.line)
    }

    /// Whether the function was inlined into its caller.
    pub fn is_inlined(&self) -> bool {
        self.row.inlined
    }

    /// For a frame of an interpreted language, that language: `Python`.
    pub fn language(&self) -> Option<&'a str> {
        self.function().language()
    }

    /// For a frame of an interpreted language, the line where its function is defined.
    #[doc(hidden)]
    pub fn first_line(&self) -> Option<u32> {
        self.catalog.definitions.get(&self.row.function).map(|it| it.1).filter(|&line| line > 0)
    }

    /// Whether it is innermost only because what it called is hidden.
    #[doc(hidden)]
    pub fn has_hidden_callee(&self) -> bool {
        self.row.has_hidden_callee
    }
}

impl fmt::Debug for Frame<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut frame = f.debug_struct("Frame");
        frame
            .field("function", &self.function())
            .field("file", &self.file())
            .field("line", &self.line())
            .finish()
    }
}

/// A function. Two are equal if their names and their modules' names are, even in different profiles.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Function<'a> {
    pub(crate) row: &'a FunctionRow,
}

impl<'a> Function<'a> {
    pub(crate) fn new(catalog: &'a Catalog, function: u32) -> Self {
        Self { row: &catalog.functions[function] }
    }

    /// The demangled name. Code with no name is `[libfoo.so]+0x1a20`, by the start of its function, or `[libfoo.so]`.
    /// Functions of one name from different places are like `helper (a.c)`, and folded ones like `f or g`.
    pub fn name(&self) -> &'a str {
        &self.row.name
    }

    /// The name without the place that tells it from other functions so called.
    #[doc(hidden)]
    pub fn source_name(&self) -> &'a str {
        self.row.source_name()
    }

    /// The name of its module, such as `libc.so.6`.
    pub fn module(&self) -> &'a str {
        &self.row.module
    }

    /// Where its code came from.
    pub fn kind(&self) -> ModuleKind {
        self.row.kind
    }

    /// For a function of an interpreted language, that language: `Python`.
    pub fn language(&self) -> Option<&'a str> {
        language_of(self.row.kind, &self.row.module)
    }
}
