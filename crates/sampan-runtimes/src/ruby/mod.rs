//! CRuby 3.1 to 3.4, and 4.0.

mod binary;
mod control_frames;
mod dispatch;
mod layout;
mod lines;
mod literals;
mod names;
mod objects;
mod threads;
mod unfilled;

use std::ops::Range;

use sampan_capture::{Memory, Recipe};
use sampan_stack::elf::Svma;

use self::binary::Addresses;
use self::layout::Layout;
use crate::{Function, Language, Program, ReadSource, Recognised, Recogniser, Runtime, ThreadName};

pub(crate) static LANGUAGE: Language = Language {
    name: "Ruby",
    recognise: Recogniser::Runtime(recognise),
    is_dispatch: dispatch::is_dispatch,
    has_unique_names: false,
    lock_wait: "[waiting for the GVL]",
};

struct Ruby {
    layout: Layout,
    addresses: Addresses,
    recipe: Recipe,
}

fn recognise(program: &Program) -> Option<Recognised> {
    // A program that embeds Ruby may have copies of its variables, but not its functions.
    program.exported("ruby_vm_at_exit")?;
    let constant = |name, len| program.elf().bytes_at(Svma(program.exported(name)?.start), len);
    constant("ruby_engine", 5).filter(|engine| **engine == *b"ruby\0")?;
    let version = constant("ruby_api_version", 8)?;
    let &[major, minor] = version.as_chunks().0 else { return None };
    let [major, minor] = [major, minor].map(u32::from_le_bytes);

    let Some(layout) = Layout::of(major, minor, program.elf().arch()) else {
        return Some(Err(format!("Ruby {major}.{minor}")));
    };
    let Some(addresses) = Addresses::find(program, &layout) else {
        return Some(Err(format!("this build of Ruby {major}.{minor}")));
    };
    let mut recipe = Recipe::default();
    let context = threads::find_context(&mut recipe, &layout, &addresses);
    control_frames::walk(&mut recipe, &layout, &addresses, context);
    Some(Ok(Box::new(Ruby { layout, addresses, recipe })))
}

impl Runtime for Ruby {
    fn recipe(&self) -> &Recipe {
        &self.recipe
    }

    /// YJIT's entry pushes r13, r12 and rbx. ZJIT keeps a frame pointer.
    fn jit(&self) -> Option<crate::Jit> {
        Some(crate::Jit::Called(24))
    }

    fn function(&self, parts: &[&[u8]], _: ReadSource) -> Option<Function> {
        names::function(&self.layout, &self.addresses.literals, parts)
    }

    fn evaluator(&self) -> &[Range<u64>] {
        &self.addresses.evaluator
    }

    fn lock_waits(&self) -> &[Range<u64>] {
        &self.addresses.lock_waits
    }

    fn thread_names(&self, memory: &mut dyn Memory, bias: u64) -> Vec<ThreadName> {
        let mut names = Vec::new();
        threads::list_names(&self.layout, memory, bias.wrapping_add(self.addresses.vm), &mut names);
        names
    }
}
