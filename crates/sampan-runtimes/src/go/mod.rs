//! Go 1.18 and later, on x86-64. Its frames are native, so all that is captured is the stacks that a thread has left.
//!
//! The offsets that differ between versions are read from the runtime's code, so a stripped program has them too.

mod goroutines;
mod recipe;

use std::ops::Range;

use sampan_capture::{Memory, Recipe};
use sampan_data::Arch;
use sampan_stack::elf::Svma;

use self::goroutines::Goroutines;
use crate::{Function, Goroutine, Language, Program, ReadSource, Recognised, Recogniser, Runtime};

pub(crate) static LANGUAGE: Language = Language {
    name: "Go",
    recognise: Recogniser::Runtime(recognise),
    is_dispatch: |_| false,
    lock_wait: "",
    has_unique_names: true,
};

/// The fields at the start of a `g`, after `stack.lo`. An `m` starts with `g0`.
const G_STACK_HI: u64 = 8;
const G_M: u64 = 48;
const G_SCHED_SP: u64 = 56;
const G_SCHED_PC: u64 = 64;

/// No function that is searched is longer.
const LONGEST_FUNCTION: u64 = 16 << 10;

/// Where the current `g` lies, from the thread pointer.
#[derive(Clone, Copy)]
enum TlsOffset {
    Fixed(u64),
    /// In a library, the loader puts the offset at this address.
    At(u64),
}

struct Layout {
    tls: TlsOffset,
    m_curg: u64,
}

struct Go {
    recipe: Recipe,
    goroutines: Option<Goroutines>,
}

fn recognise(program: &Program) -> Option<Recognised> {
    (program.elf().arch() == Arch::X86_64).then_some(())?;
    let layout =
        functions(program, "runtime.systemstack").find_map(|(start, code)| layout(start, &code))?;
    let recipe = recipe::build(&layout, program.tables().go_has_callbacks());
    Some(Ok(Box::new(Go { recipe, goroutines: Goroutines::find(program) })))
}

/// The address and the code of each function with this name.
fn functions(program: &Program, name: &str) -> impl Iterator<Item = (u64, Vec<u8>)> {
    program.tables().go_functions(name).into_iter().filter_map(|Range { start, end }| {
        let len = end.checked_sub(start)?.min(LONGEST_FUNCTION);
        Some((start, program.elf().bytes_at(Svma(start), len)?.into()))
    })
}

/// The signed 32-bit operand that `bytes` start with.
fn operand(bytes: &[u8]) -> Option<u64> {
    Some(i64::from(i32::from_le_bytes(*bytes.first_chunk()?)).cast_unsigned())
}

/// `systemstack` loads the current `g`, and its only comparison with a far field of the `m` is with `curg`.
fn layout(start: u64, code: &[u8]) -> Option<Layout> {
    let tls = (0..code.len()).find_map(|at| match &code[at..] {
        // `mov rax, fs:[OFFSET]`, or `mov rax, fs:[rcx]` after `mov rcx, OFFSET` or `mov rcx, [rip + SLOT]`.
        [0x64, 0x48, 0x8b, 0x04, 0x25, rest @ ..] => operand(rest).map(TlsOffset::Fixed),
        [0x48, 0xc7, 0xc1, _, _, _, _, 0x64, 0x48, 0x8b, 0x01, ..] => {
            operand(&code[at + 3..]).map(TlsOffset::Fixed)
        }
        [0x48, 0x8b, 0x0d, _, _, _, _, 0x64, 0x48, 0x8b, 0x01, ..] => Some(TlsOffset::At(
            start.wrapping_add(at as u64 + 7).wrapping_add(operand(&code[at + 3..])?),
        )),
        _ => None,
    })?;
    let m_curg =
        (0..code.len()).find_map(|at| operand(code[at..].strip_prefix(&[0x48, 0x3b, 0x83])?))?;
    Some(Layout { tls, m_curg })
}

impl Runtime for Go {
    fn recipe(&self) -> &Recipe {
        &self.recipe
    }

    fn function(&self, _: &[&[u8]], _: ReadSource) -> Option<Function> {
        None
    }

    fn evaluator(&self) -> &[Range<u64>] {
        &[]
    }

    fn has_frames(&self) -> bool {
        false
    }

    fn parked_goroutines(
        &self,
        memory: &mut dyn Memory,
        bias: u64,
        found: &mut dyn FnMut(Goroutine),
    ) -> bool {
        self.goroutines.as_ref().is_some_and(|it| it.read(memory, bias, found))
    }
}
