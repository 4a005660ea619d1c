//! The unwinder on made-up threads: assembled code, and stacks and registers written by hand.

mod aarch64;
mod deep;
mod x86_64;

use std::collections::HashMap;
use std::fs;
use std::process::Command;
use std::sync::Arc;

use bytes::Bytes;
use sampan_data::{Arch, StackQuality};
use sampan_stack::elf::{Elf, Svma};
use sampan_stack::unwind::{
    Code, CodeLocation, Registers, StackCopy, UNKNOWN_CALLER, UnwindTables, Unwinder, Unwound,
};
use sampan_testkit::{scratch, succeed, tool};

/// Where every stack starts.
const SP: u64 = 0x7f_0000_0000;
/// A page of generated code, and one of a binary that could not be opened.
const GENERATED: u64 = 0x5000_0000;
const UNOPENED: u64 = 0x6000_0000;

/// A process with one binary, loaded where it was linked.
struct Process {
    arch: Arch,
    file: Vec<u8>,
    tables: UnwindTables,
    labels: HashMap<String, u64>,
}

impl Process {
    fn assemble(arch: Arch, source: &str) -> Self {
        let folder = scratch();
        let run = |name: &str, arguments: &[&str]| {
            let program = tool(&format!("{}-linux-gnu-{name}", arch.name()));
            succeed(Command::new(program).args(arguments).current_dir(&folder)).stdout
        };
        fs::write(folder.join("code.s"), source).unwrap();
        run("as", &["code.s", "-o", "code.o"]);
        run("ld", &["--eh-frame-hdr", "code.o"]);
        let symbols = run("nm", &["a.out"]);
        let labels = symbols
            .lines()
            .map(|line| (line[19..].to_owned(), u64::from_str_radix(&line[..16], 16).unwrap()));
        let file = fs::read(folder.join("a.out")).unwrap();
        Self { arch, tables: tables(&file).unwrap(), file, labels: labels.collect() }
    }

    fn at(&self, label: &str) -> u64 {
        self.labels[label]
    }

    /// Unwinds `stack`, with `registers` under the kernel's numbers for sampling.
    fn unwind(&self, registers: &[(u32, u64)], stack: &[u64]) -> (Vec<u64>, StackQuality) {
        let out = self.unwind_with(&mut Unwinder::new(), registers, SP, &bytes(stack));
        (out.chain, out.quality)
    }

    fn unwind_with(
        &self,
        unwinder: &mut Unwinder,
        registers: &[(u32, u64)],
        sp: u64,
        stack: &[u8],
    ) -> Unwound {
        let mut registers = registers.to_vec();
        registers.push((if self.arch == Arch::X86_64 { 7 } else { 31 }, sp));
        registers.sort_unstable();
        let mask = registers.iter().map(|register| 1 << register.0).sum();
        let values = registers.iter().map(|register| register.1).collect();
        let registers =
            Registers::from_sample(self.arch, &sampan_data::Registers::new(mask, values));
        let mut out = Unwound::default();
        unwinder.unwind(&registers, &StackCopy::new(sp, stack), &mut &*self, &mut out);
        out
    }
}

impl Code for &Process {
    fn generation(&self) -> u64 {
        1
    }

    fn find(&mut self, address: u64) -> CodeLocation<'_> {
        match address & !0xfff {
            GENERATED => CodeLocation::Jit,
            UNOPENED => CodeLocation::Unopened,
            _ if self.tables.elf().offset_of(Svma(address)).is_some() => {
                CodeLocation::Binary(&self.tables, Svma(address))
            }
            _ => CodeLocation::Nothing,
        }
    }
}

fn tables(file: &[u8]) -> Option<UnwindTables> {
    let elf = Elf::parse(Arc::new(Bytes::copy_from_slice(file))).ok()?;
    Some(UnwindTables::new(Arc::new(elf)))
}

fn bytes(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

/// A seeded generator of numbers below a limit.
fn random() -> impl FnMut(usize) -> usize {
    let mut state = 1u64;
    move |limit| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 33) as usize % limit
    }
}

/// Damages the binary and scrambles the stack, many times. Whatever comes out must be code.
fn survives_damage(mut process: Process, ip: u32, others: &[u32]) {
    let mut below = random();
    let mut values: Vec<u64> = process.labels.values().copied().collect();
    values.sort_unstable();
    values.extend([0, 8, GENERATED + 8, SP, SP + 16, SP + 64, u64::MAX, u64::MAX - 7, 1 << 63]);
    let used: Vec<usize> = (0..process.file.len())
        .filter(|&at| process.file[at.saturating_sub(4)..=at].iter().any(|&byte| byte != 0))
        .collect();
    for _ in 0..1500 {
        let mut file = process.file.clone();
        for _ in 0..=below(8) {
            file[used[below(used.len())]] = [0, 0xff, below(256) as u8][below(3)];
        }
        let Some(damaged) = tables(&file) else { continue };
        process.tables = damaged;
        let mut unwinder = Unwinder::new();
        for _ in 0..10 {
            let mut value = || values[below(values.len())];
            let registers: Vec<_> = others.iter().chain([&ip]).map(|&n| (n, value())).collect();
            let stack: Vec<_> = (0..80).map(|_| value()).collect();
            let out = process.unwind_with(&mut unwinder, &registers, SP, &bytes(&stack));
            for &address in out.chain[1..].iter().filter(|&&address| address != UNKNOWN_CALLER) {
                assert!(!matches!((&process).find(address - 1), CodeLocation::Nothing));
            }
        }
    }
}
