//! Samples the test's own thread, with a BPF capture, at moments that the test chooses.

use std::hint::black_box;

use rustix::thread::{CpuSet, sched_getcpu, sched_setaffinity};
use sampan_capture::bpf::{Assembler, BpfCapture, EventKind, Process};
use sampan_capture::{Inputs, ProcessMemory, Recipe, Table};
use sampan_data::{Arch, Attr, AttrFlags, Cpu, Pid, SampleType, Tid};
use sampan_event::{Descriptor, RecordView, Ring, Scope, thread};

const PERF_COUNT_SW_PAGE_FAULTS: u64 = 2;
/// `PERF_REG_X86_SP` or `PERF_REG_ARM64_SP`.
const REG_SP: u32 = if matches!(Arch::HOST, Arch::X86_64) { 7 } else { 31 };
pub const RING_BYTES: usize = 4 << 20;

/// A sample, with what preceded it in the ring.
pub struct Sample {
    pub tid: Tid,
    pub sp: u64,
    pub capture: Vec<u8>,
    pub records: usize,
}

/// An event on the calling thread, which it binds to one CPU.
pub struct Sampler {
    pub bpf: BpfCapture,
    pub cpu: Cpu,
    pub event: Descriptor,
    pub output: Descriptor,
    ring: Ring,
    assembler: Assembler,
    /// How many records the kernel has reported as lost.
    pub lost: u64,
}

pub fn own_pid() -> Pid {
    Pid::new(std::process::id())
}

/// A disabled event that samples each occurrence.
pub fn attr(kind: u32, config: u64, flags: AttrFlags) -> Attr {
    let output = BpfCapture::output_attr();
    Attr {
        kind,
        config,
        sample_type: SampleType::IDENTIFIER | SampleType::TID | SampleType::REGS_USER,
        sample_regs_user: 1 << REG_SP,
        flags: output.flags | AttrFlags::DISABLED | flags,
        ..output
    }
}

pub fn page_faults(flags: AttrFlags) -> Attr {
    attr(Attr::TYPE_SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS, AttrFlags::EXCLUDE_KERNEL | flags)
}

/// Causes a page fault: malloc() gives every block of this size new pages.
pub fn fault() {
    let mut block = black_box(vec![0_u8; 40 << 20]);
    block[20 << 20] = 1;
    black_box(block);
}

/// What the interpreter captures of this process.
pub fn interpret(recipe: &Recipe, inputs: &Inputs, table: &Table) -> Vec<u8> {
    let mut capture = Vec::new();
    recipe.run(inputs, &mut ProcessMemory::new(thread::current()), table, &mut capture);
    capture
}

impl Sampler {
    /// One of page faults.
    pub fn new(stack: &Recipe) -> Self {
        Self::of(stack, &page_faults(AttrFlags::empty()), EventKind::Sampled, RING_BYTES)
    }

    pub fn of(stack: &Recipe, attr: &Attr, kind: EventKind, ring_bytes: usize) -> Self {
        sampan_testkit::require_root();
        let (cpu, mut only) = (sched_getcpu(), CpuSet::new());
        only.set(cpu);
        sched_setaffinity(None, &only).unwrap();
        let cpu = Cpu::new(cpu as u32);
        let bpf = BpfCapture::new(stack, 4, ring_bytes).unwrap_or_else(|error| panic!("{error}"));
        let event = Descriptor::open(attr, Scope::Thread(thread::CALLER, Some(cpu)), None).unwrap();
        let ring = Ring::map(&event, ring_bytes).unwrap();
        let output = Descriptor::open(&BpfCapture::output_attr(), Scope::Cpu(cpu), None).unwrap();
        output.redirect_to(&event).unwrap();
        bpf.set_output(cpu, &output).unwrap();
        bpf.attach(&event, kind).unwrap_or_else(|error| panic!("{error}"));
        Self { bpf, cpu, event, output, ring, assembler: Assembler::default(), lost: 0 }
    }

    /// Makes `recipe` that of this process.
    pub fn use_recipe(&self, recipe: &Recipe, process: Process) {
        let id = self.bpf.add_recipe(recipe).unwrap_or_else(|error| panic!("{error}\n{recipe:?}"));
        self.bpf.set_process(own_pid(), Process { recipe: Some(id), ..process }).unwrap();
    }

    /// Takes exactly one sample of page faults, and leaves it in the ring.
    pub fn trigger(&self) {
        self.event.refresh(1).unwrap();
        fault();
        self.event.disable().unwrap();
    }

    pub fn sample(&mut self) -> Sample {
        self.trigger();
        let mut samples = self.drain();
        assert_eq!(samples.len(), 1);
        samples.remove(0)
    }

    /// The samples in the ring. It does not tell the programs that the ring was drained.
    pub fn drain(&mut self) -> Vec<Sample> {
        let (output, mut samples, mut records) = (self.output.id().unwrap(), Vec::new(), 0);
        self.ring.drain(|record| {
            let word = |at: usize| u64::from_ne_bytes(record.as_chunks().0[at]);
            let tid = Tid::new((word(2) >> 32) as u32);
            if let Some(lost) = RecordView(record).lost() {
                self.lost += lost;
                self.assembler.clear();
            } else if word(1) == output {
                self.assembler.add(tid, &record[44..][..word(5) as u32 as usize]);
                records += 1;
            } else {
                let (sp, records) = (word(4), std::mem::take(&mut records));
                let capture = self.assembler.take(tid, Some(sp));
                samples.push(Sample { tid, sp, capture, records });
            }
        });
        samples
    }
}
