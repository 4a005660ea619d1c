//! The unwinder and the symbol readers, over arbitrary tables, code, registers and stacks.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use sampan_data::{Arch, Tid};
use sampan_runtimes::{Program, recognise};
use sampan_stack::disassembly::disassemble;
use sampan_stack::elf::{DebugFiles, Wanted};
use sampan_stack::elf::{Elf, Svma};
use sampan_stack::symbols::Symbols;
use sampan_stack::unwind::{
    Code, CodeLocation, MAX_FRAMES, OtherStacks, PreciseEvent, Registers, StackCopy, StackStitcher,
    UnwindTables, Unwinder, Unwound, sample_mask,
};

use super::cut;
use super::sections::{self, TEXT};

const SP: u64 = 0x7f_0000_0000;
/// Where the process has the binary's code once more, as generated code and as an unopened file.
const GENERATED: u64 = 0x5000_0000;
const UNOPENED: u64 = 0x6000_0000;

/// A byte of choices and a thread's words, and then either a whole ELF file or bare sections.
pub fn unwind(input: &[u8]) {
    let Some((&choice, input)) = input.split_first() else { return };
    let (thread, mut rest) = cut(input);
    let file = if rest.starts_with(b"\x7fELF") {
        rest.to_vec()
    } else {
        let contents = [(); 12].map(|()| {
            let content;
            (content, rest) = cut(rest);
            content
        });
        sections::elf(if choice & 1 == 0 { 62 } else { 183 }, &contents)
    };
    let Ok(elf) = Elf::parse(Arc::new(Bytes::from(file))).map(Arc::new) else { return };
    let text = elf.section_by_name(".text").map_or(TEXT, |section| section.address.0);
    let words: Vec<u64> = thread.as_chunks().0.iter().map(|&code| word(code, text)).collect();
    let tables = UnwindTables::new(elf.clone());
    let luajit = tables.luajit_interpreter().map(|it| it.start.0..it.end.0);
    let luajit = luajit.or((choice & 64 != 0).then(|| text..text.saturating_add(0x100)));
    let mut process = Process { tables, text, luajit };
    walk(&mut process, choice, &words);
    if choice & 4 != 0 {
        drop(recognise(&Program::new(elf)));
        name(&process, &words[..words.len().min(8)], choice & 8 != 0);
    }
}

/// Three bytes stand for a word, so that most words point somewhere.
fn word([kind, low, high]: [u8; 3], text: u64) -> u64 {
    let number = u64::from(u16::from_le_bytes([low, high]));
    match kind % 8 {
        0 => text.wrapping_add(number),
        1 => SP + 8 * number,
        2 => number,
        3 => !number,
        4 => GENERATED + number,
        5 => UNOPENED + number,
        6 => text.wrapping_add(low.into()) | u64::from(high) << 48,
        _ => text.wrapping_sub(number),
    }
}

/// The words are the instruction pointer, frame pointer, link and other registers, and the stack.
fn walk(process: &mut Process, choice: u8, words: &[u64]) {
    let Some((&[ip, fp, link, other], stack)) = words.split_first_chunk() else { return };
    let (arch, numbers) = match choice & 1 {
        0 => (Arch::X86_64, [8, 7, 6, 30]),
        _ => (Arch::Aarch64, [32, 31, 29, 30]),
    };
    let mask = sample_mask(arch).unwrap();
    let value = |number| {
        let place = numbers.iter().position(|&known| known == number);
        place.map_or(other, |place| [ip, SP, fp, link][place])
    };
    let values = (0..64).filter(|number| mask >> number & 1 != 0).map(value).collect();
    let sampled = match choice & 2 {
        0 => sampan_data::Registers::new(mask, values),
        _ => Registers::sampled_ip_and_sp(arch, ip, SP),
    };
    let registers = Registers::from_sample(arch, &sampled);
    // For Go, the same words serve as the kernel's chain.
    let goroutine = (choice & 16 != 0).then_some((other, link));
    let others = OtherStacks { chain: Some((fp, stack)), goroutine };
    let stack: Vec<u8> = stack.iter().flat_map(|word| word.to_le_bytes()).collect();
    let (mut unwinder, mut stitcher) = (Unwinder::new(), StackStitcher::new());
    let (whole, thread) = (StackCopy::new(SP, &stack), Tid::new(1));
    let chains = [stack.len(), stack.len() / 2, stack.len()].map(|len| {
        let (copy, mut out) =
            (StackCopy::new(SP, &stack[..len]).with_other_stacks(others), Unwound::default());
        unwinder.unwind(&registers, &copy, process, &mut out);
        let walked = out.chain.clone();
        stitcher.join(thread, &mut out, &copy);
        assert!((1..=MAX_FRAMES).contains(&out.chain.len()));
        walked
    });
    assert_eq!(chains[0], chains[2], "what the cache holds must change nothing");

    let (ip, mut out) = (registers.ip().unwrap_or(0), Unwound::default());
    // On aarch64, the unwinder strips the bits above an address.
    let innermost = if arch == Arch::Aarch64 { chains[0][0] } else { ip };
    for interrupted_at in [None, Some(ip.wrapping_add(5)), chains[0].last().copied()] {
        let event = PreciseEvent { ip, has_run: true, interrupted_at };
        unwinder.unwind_precise(event, &registers, &whole, process, &mut out);
        out.allow_for_skid(false);
        assert_eq!(
            out.chain.first(),
            Some(&innermost),
            "the event's instruction stays the innermost frame"
        );
        out.clear();
        out.chain.extend(interrupted_at.iter().chain(&chains[0]));
        unwinder.tie_chain(event, process, &mut out);
    }
}

fn name(process: &Process, addresses: &[u64], thoroughly: bool) {
    let elf = process.tables.elf();
    let symbols = if thoroughly { Symbols::of_vdso } else { Symbols::new };
    let symbols = symbols(elf.clone(), Arc::new(Itself(elf.clone())));
    for &address in addresses {
        symbols.frames(Svma(address), &|address| process.tables.function_start(address));
    }
    if thoroughly {
        symbols.find("counter").iter().for_each(|variable| _ = symbols.is_signed(variable));
        let extent = symbols.extent(Svma(process.text));
        drop(extent.and_then(|extent| disassemble(elf, extent, &[])));
    }
}

/// Offers the binary as whatever file it refers to.
struct Itself(Arc<Elf>);

impl DebugFiles for Itself {
    fn find(&self, _: Wanted<'_>, accept: &mut dyn FnMut(&Elf) -> bool) -> Option<Elf> {
        Elf::parse(self.0.source().clone()).ok().filter(|elf| accept(elf))
    }
}

struct Process {
    tables: UnwindTables,
    text: u64,
    luajit: Option<Range<u64>>,
}

impl Code for Process {
    fn luajit_interpreter(&self) -> Option<Range<u64>> {
        self.luajit.clone()
    }

    fn generation(&self) -> u64 {
        1
    }

    fn find(&mut self, address: u64) -> CodeLocation<'_> {
        match address & !0xffff {
            GENERATED => CodeLocation::Jit,
            UNOPENED => CodeLocation::Unopened,
            _ if self.tables.elf().offset_of(Svma(address)).is_some() => {
                CodeLocation::Binary(&self.tables, Svma(address))
            }
            _ => CodeLocation::Nothing,
        }
    }

    fn read_jit(&mut self, address: u64, len: u64) -> Option<Bytes> {
        let offset = address.checked_sub(GENERATED)?;
        self.tables.elf().bytes_at(Svma(self.text.checked_add(offset)?), len)
    }
}
