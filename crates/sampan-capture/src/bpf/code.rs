//! Builds a BPF program from typed instructions and labels. All arithmetic and all jumps are of 64 bits.

use std::io;
use std::os::fd::{AsFd, AsRawFd};

use sampan_event::bpf::Map;

/// A helper takes its arguments from `R1` on, returns in `R0`, and keeps only `R6` and above.
#[derive(Clone, Copy)]
pub enum Register {
    R0,
    R1,
    R2,
    R3,
    R4,
    R5,
    R6,
    R7,
    R8,
    R9,
    /// The end of the program's 512 bytes of stack.
    Frame,
}

/// The second operand of an instruction.
#[derive(Clone, Copy)]
pub enum Operand {
    Reg(Register),
    /// Its sign is extended.
    Imm(i32),
}

/// A register that points to memory, and an offset from there.
pub type Address = (Register, i16);

/// `BPF_ADD` and the like.
#[derive(Clone, Copy)]
pub enum Alu {
    Add = 0x00,
    Sub = 0x10,
    Mul = 0x20,
    Or = 0x40,
    And = 0x50,
    Shl = 0x60,
    Shr = 0x70,
    Xor = 0xa0,
    Mov = 0xb0,
    /// A shift to the right that keeps the sign.
    Sar = 0xc0,
}

/// `BPF_JEQ` and the like, on unsigned numbers.
#[derive(Clone, Copy)]
pub enum Test {
    Equal = 0x10,
    AtLeast = 0x30,
    /// Whether both have a bit in common.
    Overlaps = 0x40,
    Differs = 0x50,
    Below = 0xa0,
}

/// `BPF_FUNC_*`.
#[derive(Clone, Copy)]
pub enum Helper {
    MapLookupElem = 1,
    GetSmpProcessorId = 8,
    TailCall = 12,
    GetCurrentPidTgid = 14,
    PerfEventOutput = 25,
    GetCurrentTask = 35,
    ProbeReadUser = 112,
    ProbeReadKernel = 113,
    GetCurrentTaskBtf = 158,
    TaskPtRegs = 175,
}

const BPF_LDX_MEM: u8 = 0x61;
const BPF_ST_MEM: u8 = 0x62;
const BPF_STX_XADD_DW: u8 = 0xdb;
const BPF_LD_IMM_DW: u8 = 0x18;
const BPF_JMP: u8 = 0x05;
const BPF_ALU64: u8 = 0x07;
const BPF_X: u8 = 0x08;
const BPF_CALL: u8 = 0x85;
const BPF_EXIT: u8 = 0x95;
const BPF_PSEUDO_MAP_FD: u8 = 1;
const BPF_PSEUDO_MAP_VALUE: u8 = 2;

/// The target of jumps.
#[derive(Clone, Copy)]
pub struct Label(usize);

/// A program, while it is being written. The verifier refuses instructions that nothing leads to, so they are left out.
#[derive(Default)]
pub struct Code {
    instructions: Vec<u64>,
    /// By label: its instruction, and whether a jump leads there.
    labels: Vec<(usize, bool)>,
    jumps: Vec<(usize, Label)>,
    is_unreachable: bool,
}

impl Code {
    /// New labels. Each that a jump leads to must be [placed](Self::place).
    pub fn labels<const N: usize>(&mut self) -> [Label; N] {
        let first = self.labels.len();
        self.labels.resize(first + N, (0, false));
        std::array::from_fn(|index| Label(first + index))
    }

    /// Has `label` stand for the next instruction.
    pub fn place(&mut self, label: Label) {
        let (at, is_used) = &mut self.labels[label.0];
        *at = self.instructions.len();
        self.is_unreachable &= !*is_used;
    }

    pub fn alu(&mut self, operation: Alu, to: Register, operand: Operand) {
        self.with_operand(BPF_ALU64 | operation as u8, to, operand);
    }

    pub fn mov(&mut self, to: Register, operand: Operand) {
        self.alu(Alu::Mov, to, operand);
    }

    pub fn constant(&mut self, to: Register, value: u64) {
        match immediate(value) {
            Some(operand) => self.mov(to, operand),
            None => self.wide(to, 0, value),
        }
    }

    /// Has `to` point to `address`.
    pub fn point(&mut self, to: Register, (base, offset): Address) {
        self.mov(to, Operand::Reg(base));
        self.alu(Alu::Add, to, Operand::Imm(offset.into()));
    }

    /// Has `to` stand for `map`, as a helper's argument.
    pub fn map(&mut self, to: Register, map: &Map) {
        self.wide(to, BPF_PSEUDO_MAP_FD, map.as_fd().as_raw_fd() as u64);
    }

    /// Has `to` point to the value of an array that has only one.
    pub fn map_value(&mut self, to: Register, map: &Map) {
        self.wide(to, BPF_PSEUDO_MAP_VALUE, map.as_fd().as_raw_fd() as u64);
    }

    /// Reads an unsigned integer of `size` bytes.
    pub fn load(&mut self, size: u8, to: Register, (base, offset): Address) {
        self.push(BPF_LDX_MEM | size_bits(size), to, base as u8, offset, 0);
    }

    /// Writes the lowest `size` bytes of `value`.
    pub fn store(&mut self, size: u8, (base, offset): Address, value: Operand) {
        let opcode = BPF_ST_MEM | size_bits(size);
        match value {
            Operand::Imm(value) => self.push(opcode, base, 0, offset, value),
            Operand::Reg(value) => self.push(opcode + 1, base, value as u8, offset, 0),
        }
    }

    /// Adds to a word atomically.
    pub fn add_to(&mut self, (base, offset): Address, value: Register) {
        self.push(BPF_STX_XADD_DW, base, value as u8, offset, 0);
    }

    pub fn call(&mut self, helper: Helper) {
        self.push(BPF_CALL, Register::R0, 0, 0, helper as i32);
    }

    pub fn jump_if(&mut self, left: Register, test: Test, right: Operand, to: Label) {
        self.refer(to);
        self.with_operand(BPF_JMP | test as u8, left, right);
    }

    pub fn jump(&mut self, to: Label) {
        self.refer(to);
        self.push(BPF_JMP, Register::R0, 0, 0, 0);
        self.is_unreachable = true;
    }

    /// Ends the program with `result`.
    pub fn exit(&mut self, result: i32) {
        self.mov(Register::R0, Operand::Imm(result));
        self.push(BPF_EXIT, Register::R0, 0, 0, 0);
        self.is_unreachable = true;
    }

    /// The instructions, unless a jump is too long for its 16 bits.
    pub fn finish(mut self) -> io::Result<Vec<u64>> {
        for (from, label) in self.jumps {
            let distance = self.labels[label.0].0 as isize - (from as isize + 1);
            let distance = i16::try_from(distance).map_err(|_| too_large())?;
            self.instructions[from] |= u64::from(distance.cast_unsigned()) << 16;
        }
        Ok(self.instructions)
    }

    fn refer(&mut self, label: Label) {
        if !self.is_unreachable {
            self.labels[label.0].1 = true;
            self.jumps.push((self.instructions.len(), label));
        }
    }

    fn with_operand(&mut self, opcode: u8, to: Register, operand: Operand) {
        match operand {
            Operand::Imm(value) => self.push(opcode, to, 0, 0, value),
            Operand::Reg(source) => self.push(opcode | BPF_X, to, source as u8, 0, 0),
        }
    }

    fn wide(&mut self, to: Register, meaning: u8, value: u64) {
        self.push(BPF_LD_IMM_DW, to, meaning, 0, value as i32);
        self.push(0, Register::R0, 0, 0, (value >> 32) as i32);
    }

    fn push(&mut self, opcode: u8, to: Register, source: u8, offset: i16, value: i32) {
        if !self.is_unreachable {
            let ([a, b], [c, d, e, f]) = (offset.to_le_bytes(), value.to_le_bytes());
            let bytes = [opcode, source << 4 | to as u8, a, b, c, d, e, f];
            self.instructions.push(u64::from_le_bytes(bytes));
        }
    }
}

/// `value` as an operand, if it fits in an instruction.
pub fn immediate(value: u64) -> Option<Operand> {
    i32::try_from(value.cast_signed()).ok().map(Operand::Imm)
}

pub fn too_large() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, "the recipe is too large for a BPF program")
}

fn size_bits(size: u8) -> u8 {
    match size {
        1 => 0x10,
        2 => 0x08,
        4 => 0x00,
        _ => 0x18,
    }
}
