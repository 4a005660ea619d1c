//! Unwinds the stack dumps of an x86-64 recording by perf, with our unwinder and with framehop.
//!
//! Prints a line for each: the nanoseconds per sample with nothing known yet, the same on a second
//! pass, and the frames per sample. `bench/run unwind` runs it.

use std::collections::HashMap;
use std::error::Error;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64};
use framehop::{ExplicitModuleSectionInfo, Unwinder as _};
use sampan_data::{Arch, Mmap, Reader, Record, Sample};
use sampan_stack::elf::{Elf, FileOffset};
use sampan_stack::space::{AddressSpace, Region};
use sampan_stack::unwind::{
    Code, CodeLocation, Memory, Registers, StackCopy, UnwindTables, Unwinder, Unwound,
};

const ROUNDS: usize = 15;
/// The kernel's numbers for the frame, stack and instruction pointers.
const POINTERS: [u32; 3] = [6, 7, 8];

/// A process's samples and its code, with the binaries in memory.
#[derive(Default)]
struct Process {
    samples: Vec<Sample>,
    code: Vec<(Mmap, Option<Arc<Elf>>)>,
}

fn busiest_process(path: &str) -> Result<Process, Box<dyn Error>> {
    let mut processes = HashMap::<_, Process>::new();
    for record in Reader::open(path)? {
        match record? {
            Record::Sample(sample) if !sample.user_stack.is_empty() => {
                processes.entry(sample.pid).or_default().samples.push(sample)
            }
            Record::Mmap(mmap) if mmap.is_code() && !mmap.is_kernel() => {
                let bytes = std::fs::read(&mmap.path).map(Bytes::from).ok();
                let elf = bytes.and_then(|bytes| Elf::parse(Arc::new(bytes)).ok()).map(Arc::new);
                processes.entry(mmap.pid).or_default().code.push((mmap, elf));
            }
            _ => {}
        }
    }
    let busiest = processes.into_values().max_by_key(|process| process.samples.len());
    Ok(busiest.ok_or("the recording has no stack dumps")?)
}

struct Mapped(AddressSpace<Option<Arc<UnwindTables>>>);

impl Code for Mapped {
    fn generation(&self) -> u64 {
        self.0.generation()
    }

    fn find(&mut self, address: u64) -> CodeLocation<'_> {
        let Some(region) = self.0.find(address) else { return CodeLocation::Nothing };
        let Some(tables) = &region.content else { return CodeLocation::Jit };
        let found = tables.elf().address_of(FileOffset(region.offset_of(address)));
        found.map_or(CodeLocation::Jit, |address| CodeLocation::Binary(tables, address))
    }
}

/// Gives a function that counts the frames of a sample.
fn ours(process: &Process) -> impl FnMut(&Sample) -> usize {
    let mut code = Mapped(AddressSpace::default());
    for (mmap, elf) in &process.code {
        let content = elf.clone().map(|elf| Arc::new(UnwindTables::new(elf)));
        let (start, end) = (mmap.start, mmap.start + mmap.len);
        code.0.map(Region { start, end, offset: mmap.offset, content });
    }
    let (mut unwinder, mut unwound) = (Unwinder::new(), Unwound::default());
    move |sample| {
        let Some(registers) = &sample.user_regs else { return 0 };
        let registers = Registers::from_sample(Arch::X86_64, registers);
        let memory = StackCopy::new(registers.sp().unwrap_or(0), &sample.user_stack);
        unwinder.unwind(&registers, &memory, &mut code, &mut unwound);
        unwound.chain.len()
    }
}

fn framehop_module(mmap: &Mmap, elf: &Elf) -> Option<framehop::Module<Bytes>> {
    let range = |name| elf.section_by_name(name).map(|it| it.address.0..it.address.0 + it.size);
    let sections = ExplicitModuleSectionInfo {
        text_svma: range(".text"),
        got_svma: range(".got"),
        eh_frame_svma: range(".eh_frame"),
        eh_frame: elf.section(".eh_frame"),
        eh_frame_hdr_svma: range(".eh_frame_hdr"),
        eh_frame_hdr: elf.section(".eh_frame_hdr"),
        ..Default::default()
    };
    let base = mmap.start - elf.address_of_mapping(FileOffset(mmap.offset), mmap.len)?.0;
    Some(framehop::Module::new(String::new(), mmap.start..mmap.start + mmap.len, base, sections))
}

fn theirs(process: &Process) -> impl FnMut(&Sample) -> usize {
    let mut unwinder = UnwinderX86_64::<Bytes>::new();
    for (mmap, elf) in &process.code {
        if let Some(module) = elf.as_ref().and_then(|elf| framehop_module(mmap, elf)) {
            unwinder.add_module(module);
        }
    }
    let (mut cache, mut chain) = (CacheX86_64::new(), Vec::new());
    move |sample| {
        let Some(registers) = &sample.user_regs else { return 0 };
        let [bp, sp, ip] = POINTERS.map(|number| registers.get(number).unwrap_or(0));
        let memory = StackCopy::new(sp, &sample.user_stack);
        let mut read = |address| memory.word(address).ok_or(());
        let registers = UnwindRegsX86_64::new(ip, sp, bp);
        let mut frames = unwinder.iter_frames(ip, registers, &mut cache, &mut read);
        chain.clear();
        while let Ok(Some(frame)) = frames.next() {
            chain.push(frame.address());
        }
        chain.len()
    }
}

fn round<U: FnMut(&Sample) -> usize>(samples: &[Sample], prepare: impl FnOnce() -> U) -> [f64; 3] {
    let start = Instant::now();
    let mut unwind = prepare();
    let frames: usize = samples.iter().map(&mut unwind).sum();
    let first = start.elapsed();
    std::hint::black_box(samples.iter().map(&mut unwind).sum::<usize>());
    let second = start.elapsed() - first;
    [first.as_nanos() as f64, second.as_nanos() as f64, frames as f64]
        .map(|total| total / samples.len() as f64)
}

fn main() -> Result<(), Box<dyn Error>> {
    let process = busiest_process(&std::env::args().nth(1).ok_or("name a recording")?)?;
    let samples = &process.samples;
    let both = |_| [round(samples, || ours(&process)), round(samples, || theirs(&process))];
    let rounds: Vec<_> = (0..ROUNDS).map(both).collect();
    for unwinder in 0..2 {
        let [first, second, frames] = [0, 1, 2].map(|figure| {
            let mut values: Vec<_> = rounds.iter().map(|round| round[unwinder][figure]).collect();
            values.sort_by(f64::total_cmp);
            values[ROUNDS / 2]
        });
        println!("{first} {second} {frames}");
    }
    Ok(())
}
