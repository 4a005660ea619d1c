//! Makes recordings out of a program's single steps, in the shapes that x86's drivers give precise samples.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use sampan::records::StackQuality;
use sampan_data::{
    Attr, Comm, EventDesc, Mmap, Pid, Registers, Sample, SampleType, Writer, WriterOptions, context,
};
use sampan_testkit::{compile_c, scratch, succeed};

const PID: Pid = Pid::new(100);
/// The registers that `single_steps.c` writes, and how much of the stack below the stack pointer.
const MASK: u64 = 0xff01ff;
const BP: usize = 6;
const SP: usize = 7;
const IP: usize = 8;
const BELOW: u64 = 256;
pub const MOST_SKID: usize = 24;

/// A thread before one of its instructions.
struct Step {
    registers: Vec<u64>,
    stack: Vec<u8>,
}

impl Step {
    fn stack_from(&self, address: u64) -> Option<&[u8]> {
        self.stack.get(address.checked_sub(self.registers[SP] - BELOW)? as usize..)
    }

    /// What the kernel finds by frame pointers.
    fn chain(&self) -> Vec<u64> {
        let word = |at| Some(u64::from_le_bytes(*self.stack_from(at)?.first_chunk()?));
        let records = std::iter::successors(Some(self.registers[BP]), |&record| word(record));
        let callers = records.take(127).map_while(|record| word(record.checked_add(8)?));
        [context::USER, self.registers[IP]].into_iter().chain(callers).collect()
    }
}

/// Where the registers of a sample come from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    /// A sample that is not precise.
    Plain,
    /// PEBS has saved them after the event's instruction.
    Pebs,
    /// IBS, and PEBS that has saved none.
    Interrupt,
    /// The sample has only the kernel's chain of frame pointers.
    Nowhere,
}

#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub registers: Source,
    /// Whether the interrupt comes up to `MOST_SKID` instructions late.
    pub skids: bool,
    /// Whether it has the kernel's chain of user frames, as ours have and perf's do not.
    pub has_chain: bool,
    /// At 1, the sample's address is that of the instruction after the event.
    pub precision: u8,
    /// The event's `attr.type`.
    pub kind: u32,
}

/// The functions of a sample, innermost first.
#[derive(Debug, PartialEq)]
pub struct Stack {
    pub functions: Vec<String>,
    pub quality: StackQuality,
}

pub struct Steps {
    steps: Vec<Step>,
    mappings: Vec<Mmap>,
}

impl Steps {
    pub fn of(command: &mut Command, skip: usize, count: usize) -> Self {
        let flags = ["-O2", "-shared", "-fPIC", "-Wl,-z,now"];
        let stepper = compile_c("single_steps.so", include_str!("single_steps.c"), &flags);
        let folder = scratch();
        command.current_dir(&folder).env("LD_PRELOAD", stepper).env("SKIP", skip.to_string());
        succeed(command.env("STEPS", (count + MOST_SKID + 1).to_string()));
        let (bytes, mut steps) = (fs::read(folder.join("steps")).unwrap(), Vec::new());
        let mut rest = &bytes[..];
        while let Some((head, more)) = rest.split_at_checked(18 * 8) {
            let mut registers: Vec<_> =
                head.as_chunks().0.iter().map(|it| u64::from_le_bytes(*it)).collect();
            let stack;
            (stack, rest) = more.split_at(registers.pop().unwrap() as usize);
            steps.push(Step { registers, stack: stack.to_vec() });
        }
        let maps = fs::read_to_string(folder.join("maps")).unwrap();
        Self { steps, mappings: maps.lines().filter_map(mapping).collect() }
    }

    /// The stacks of a recording in which each instruction causes one event.
    pub fn stacks(&self, shape: Shape) -> Vec<Stack> {
        let path = scratch().join("perf.data");
        self.write(shape, &path);
        let profile = sampan::ProfileReader::new().keep_samples(true).open(&path).unwrap();
        fs::remove_file(path).unwrap();
        let stacks = profile.samples().unwrap().map(|sample| {
            let frames = sample.stack().frames().filter(|frame| !frame.is_inlined());
            let functions = frames.map(|frame| frame.function().name().to_owned()).collect();
            Stack { functions, quality: sample.stack().quality() }
        });
        stacks.collect()
    }

    fn write(&self, shape: Shape, path: &Path) {
        let mut sample_type =
            SampleType::IP | SampleType::TID | SampleType::TIME | SampleType::CALLCHAIN;
        sample_type.set(
            SampleType::REGS_USER | SampleType::STACK_USER,
            shape.registers != Source::Nowhere,
        );
        let mut attr = Attr { kind: shape.kind, sample_period: 1, sample_type, ..Attr::default() };
        (attr.sample_regs_user, attr.sample_stack_user) = (MASK, 16 << 10);
        attr.set_precise_ip(shape.precision);
        let mut options = WriterOptions::default();
        options.metadata.machine = Some("x86_64".into());
        let events = [EventDesc::new("cycles", attr, [1])];
        let mut writer = Writer::new(File::create(path).unwrap(), &events, &options).unwrap();
        writer.write(&Comm::new(PID, PID.main_thread(), "app").into()).unwrap();
        self.mappings.iter().for_each(|mmap| writer.write(&mmap.clone().into()).unwrap());
        for index in 1..self.steps.len() - MOST_SKID - 1 {
            writer.write(&self.sample(index, shape).into()).unwrap();
        }
        writer.finish().unwrap();
    }

    fn sample(&self, index: usize, shape: Shape) -> Sample {
        let own = &self.steps[index];
        let after = &self.steps[index + usize::from(shape.precision > 1)];
        let skid =
            if shape.skids { (index.wrapping_mul(2_654_435_761) >> 7) % MOST_SKID } else { 0 };
        let interrupt = &self.steps[index + usize::from(shape.precision > 1) + skid];
        let mut sample = Sample::new(PID, PID.main_thread(), 1 + index as u64, own.registers[IP]);
        sample.exact_ip = shape.precision > 1;
        if shape.has_chain {
            sample.callchain = interrupt.chain();
        }
        let mut registers = match shape.registers {
            Source::Plain | Source::Pebs => after.registers.clone(),
            Source::Interrupt => interrupt.registers.clone(),
            Source::Nowhere => return sample,
        };
        registers[IP] = sample.ip;
        // Memory far below the stack pointer is as it was.
        let stack = interrupt.stack_from(registers[SP]).or(after.stack_from(registers[SP]));
        sample.user_stack = stack.unwrap().to_vec();
        sample.user_regs = Some(Registers::new(MASK, registers));
        sample
    }
}

/// A line of `/proc/PID/maps`, if it is of code in a file.
fn mapping(line: &str) -> Option<Mmap> {
    let [range, "r-xp", offset, _, _, path] = line.split_whitespace().collect::<Vec<_>>()[..]
    else {
        return None;
    };
    let hex = |text| u64::from_str_radix(text, 16).unwrap();
    let (start, end) = range.split_once('-')?;
    Some(Mmap::new(PID, hex(start), hex(end) - hex(start), hex(offset), path))
}
