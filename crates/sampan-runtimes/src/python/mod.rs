//! CPython 3.9 to 3.15, on 64-bit machines.

mod binary;
mod code;
mod dispatch;
mod layout;
mod lines;
mod objects;
mod qualify;
mod recipe;
mod strings;
mod tasks;
mod threads;

use std::ops::Range;

use sampan_capture::{Memory, Recipe};

use self::binary::{Binary, Global};
use self::layout::Layout;
use self::objects::Objects;
use self::qualify::Sources;
use crate::{
    Function, Language, Program, ReadSource, Recognised, Recogniser, Runtime, Task, ThreadName,
};

pub(crate) static LANGUAGE: Language = Language {
    name: "Python",
    recognise: Recogniser::Runtime(recognise),
    is_dispatch: dispatch::is_dispatch,
    has_unique_names: false,
    lock_wait: "[waiting for the GIL]",
};

struct Python {
    layout: Layout,
    /// `_PyRuntime`.
    runtime: Global,
    recipe: Recipe,
    evaluator: Vec<Range<u64>>,
    lock_waits: Vec<Range<u64>>,
    sources: Sources,
}

fn recognise(program: &Program) -> Option<Recognised> {
    let binary = Binary::of(program)?;
    let version = binary.version();
    let python = || {
        let layout = binary.layout(version?)?;
        let [runtime, code_type] = binary.globals(["_PyRuntime", "PyCode_Type"])?;
        Some(Box::new(Python {
            recipe: recipe::build(&layout, runtime, code_type),
            evaluator: binary.evaluator()?,
            lock_waits: binary.lock_waits(&layout),
            sources: Sources::default(),
            layout,
            runtime,
        }) as Box<dyn Runtime>)
    };
    Some(python().ok_or_else(|| version.map_or("Python".into(), |it| format!("Python {it}"))))
}

impl Runtime for Python {
    fn recipe(&self) -> &Recipe {
        &self.recipe
    }

    fn function(&self, parts: &[&[u8]], read_source: ReadSource) -> Option<Function> {
        let mut function = code::function(&self.layout, parts)?;
        if self.layout.minor < 11 {
            self.sources.qualify(&mut function.name, read_source);
        }
        Some(function)
    }

    fn evaluator(&self) -> &[Range<u64>] {
        &self.evaluator
    }

    fn lock_waits(&self) -> &[Range<u64>] {
        &self.lock_waits
    }

    fn thread_names(&self, memory: &mut dyn Memory, bias: u64) -> Vec<ThreadName> {
        let runtime = self.runtime.resolve(memory, bias);
        threads::names(&mut Objects::new(memory, &self.layout), runtime)
    }

    fn suspended_tasks(&self, memory: &mut dyn Memory, bias: u64, salt: u64) -> Vec<Task> {
        let runtime = self.runtime.resolve(memory, bias);
        tasks::suspended(&mut Objects::new(memory, &self.layout), runtime, salt)
    }
}

/// The little-endian integer of `size` bytes at `offset`.
fn integer_at(bytes: &[u8], offset: u64, size: usize) -> Option<u64> {
    let bytes = bytes.get(usize::try_from(offset).ok()?..)?.get(..size)?;
    Some(bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)))
}
