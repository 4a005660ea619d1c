//! The stacks of language runtimes. Each is a folder behind the trait [`Runtime`] or, if its frames lie on the native
//! stack, [`Vm`].
//!
//! A runtime is recognised by its binary, and gives a recipe that captures a thread's [`frames`]. A [`Walker`] reads
//! the capture, and has the runtime name each new function. Nothing here reads a process itself: it is handed memory,
//! and trusts none of it.
//!
//! This crate is a part of `sampan` and has no stable interface of its own. Depend on `sampan`.

pub mod frames;
mod function;
mod go;
mod hotspot;
mod php;
mod program;
mod python;
mod ruby;
mod v8;
mod vm;
mod walker;

use std::ops::Range;

use sampan_capture::{Memory, Recipe};

pub use self::function::{Function, FunctionId, FunctionName, FunctionTable, Lines};
pub use self::program::Program;
pub use self::vm::{Reading, RecognisedVm, Vm, VmWalker};
pub use self::walker::{Frame, Run, RuntimeStack, Walker};

/// Every language. Recordings hold its index, so a new one goes at the end.
pub static LANGUAGES: &[&Language] = &[
    &python::LANGUAGE,
    &ruby::LANGUAGE,
    &php::LANGUAGE,
    &hotspot::LANGUAGE,
    &v8::LANGUAGE,
    &go::LANGUAGE,
];

/// A language whose runtime we can read.
pub struct Language {
    /// As its users write it: `Python`.
    pub name: &'static str,
    /// Every binary that is mapped is shown to it, so it must dismiss the others with a few small reads.
    pub recognise: Recogniser,
    /// Whether a native function of this name only passes a call on within the interpreter. Reports hide those. They
    /// also ask about `[jit]`, which stands for generated code that runs the language frame outside it.
    pub is_dispatch: fn(&str) -> bool,
    /// Whether a function's name says where it is defined, so that reports need not add its file.
    pub has_unique_names: bool,
    /// The frame that is added above [`Runtime::lock_waits`].
    pub lock_wait: &'static str,
}

/// Finds a language's runtime in a binary.
pub enum Recogniser {
    /// One that keeps its frames apart from the native ones.
    Runtime(fn(&Program) -> Option<Recognised>),
    /// One whose frames lie on the native stack.
    Vm(fn(&Program) -> Option<RecognisedVm>),
}

/// A runtime that we can read or, for a message, the name and version of one that we cannot: `Python 3.8`.
pub type Recognised = Result<Box<dyn Runtime>, String>;

/// The runtime in `program`, if it has one, with the index of its language.
pub fn recognise(program: &Program) -> Option<(usize, Recognised)> {
    LANGUAGES.iter().enumerate().find_map(|(index, language)| match language.recognise {
        Recogniser::Runtime(recognise) => Some((index, recognise(program)?)),
        Recogniser::Vm(_) => None,
    })
}

/// The same for a virtual machine.
pub fn recognise_vm(program: &Program) -> Option<(usize, RecognisedVm)> {
    LANGUAGES.iter().enumerate().find_map(|(index, language)| match language.recognise {
        Recogniser::Vm(recognise) => Some((index, recognise(program)?)),
        Recogniser::Runtime(_) => None,
    })
}

/// [`Language::is_dispatch`] of the language with this name.
pub fn is_dispatch(language: &str, function: &str) -> bool {
    LANGUAGES.iter().any(|it| it.name == language && (it.is_dispatch)(function))
}

/// Gives the text of a source file, by the path that the target knows it by.
pub type ReadSource<'a> = &'a dyn Fn(&str) -> Option<Vec<u8>>;

/// One build of a runtime. Its addresses are those of its binary, to which a process adds its bias.
pub trait Runtime: Send + Sync {
    /// What to capture of a thread. It puts out the items of [`frames`].
    fn recipe(&self) -> &Recipe;

    /// The function that the recipe copied these `parts` of. A part that it did not copy is empty.
    fn function(&self, parts: &[&[u8]], read_source: ReadSource) -> Option<Function>;

    /// The code of the evaluator: the native function that has one frame for each [`Run`].
    fn evaluator(&self) -> &[Range<u64>];

    /// Whether it has frames of its own. If not, its recipe copies native stacks.
    fn has_frames(&self) -> bool {
        true
    }

    /// How the code of its JIT compiler lies on the native stack, on x86-64.
    fn jit(&self) -> Option<Jit> {
        None
    }

    /// The code in which a thread waits for the runtime's global lock.
    fn lock_waits(&self) -> &[Range<u64>] {
        &[]
    }

    /// The names that the program has given to its threads, but for the first. The program runs meanwhile.
    fn thread_names(&self, _memory: &mut dyn Memory, _bias: u64) -> Vec<ThreadName> {
        Vec::new()
    }

    /// The coroutines that are suspended, and so on no thread's stack.
    fn suspended_tasks(&self, _memory: &mut dyn Memory, _bias: u64, _salt: u64) -> Vec<Task> {
        Vec::new()
    }

    /// Gives each goroutine that stays parked while it is read, and says whether it has looked at all of them. `memory`
    /// must have no cache.
    fn parked_goroutines(
        &self,
        _memory: &mut dyn Memory,
        _bias: u64,
        _found: &mut dyn FnMut(Goroutine),
    ) -> bool {
        true
    }
}

/// How the code of a runtime's JIT compiler lies on the native stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Jit {
    /// The runtime calls it. Its return address lies this far above the stack pointer, and it has no frame pointer.
    Called(u64),
    /// The evaluator jumps to it, so it runs in that frame and counts as the evaluator. It lies in shared memory, unlike
    /// the code of other compilers in the process, such as PCRE's.
    InEvaluator,
}

/// The name of a thread within its runtime.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ThreadName {
    /// Its `pthread_self()`.
    pub pthread: u64,
    /// Its id in its own pid namespace, or 0 if the runtime does not keep that.
    pub inner_tid: u64,
    /// Its name.
    pub name: String,
}

/// A goroutine that waits, and so is on no thread.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Goroutine {
    /// Its number, as in Go's tracebacks.
    pub id: u64,
    /// What it waits for, in the runtime's words: `chan receive`.
    pub reason: Option<String>,
    /// The return address at which it goes on.
    pub ip: u64,
    /// Its stack pointer.
    pub sp: u64,
    /// Its stack from there on.
    pub stack: Vec<u8>,
}

/// A coroutine that waits to be resumed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Task {
    /// Its name within the runtime.
    pub name: String,
    /// Its frames, as the recipe would put them out.
    pub capture: Vec<u8>,
}
