//! Runs instructions ahead from a sample's registers and stack, as far as they move pointers about.
//!
//! A virtual machine's frame is half built or half gone at many instructions. A few instructions later it is whole, or
//! the code has returned, and there the machine's conventions tell its caller.

use sampan_data::Arch;

use super::aarch64::{self, Aarch64};
use super::architecture::Architecture;
use super::code::Text;
use super::x86_64::{self, X86_64};
use super::{Memory, VmFrame};

/// Where an instruction goes on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    /// To the next one.
    Next,
    /// Likewise, after a call that has returned.
    Call,
    /// To this address.
    Jump(u64),
    /// To the next one, or to this address.
    Branch(u64),
    /// To the address in a register or in memory, which may be unknown.
    Indirect(Option<u64>),
    /// To the return address.
    Return(Option<u64>),
    /// Nowhere: it traps, or cannot be decoded.
    Stop,
}

/// The state of a thread. A value that is not followed is `None`.
pub struct Emulator<'a> {
    arch: Arch,
    /// The address of the next instruction.
    pub ip: u64,
    /// By DWARF number.
    pub(super) registers: [Option<u64>; 32],
    pub(super) stores: Vec<(u64, Option<u64>)>,
    stack: &'a dyn Memory,
}

impl<'a> Emulator<'a> {
    /// The state at `frame`, on x86-64 or aarch64.
    pub fn new(arch: Arch, frame: &VmFrame<'a>) -> Self {
        let registers = std::array::from_fn(|number| (frame.register)(number as u8));
        Self { arch, ip: frame.ip, registers, stores: Vec::new(), stack: frame.stack }
    }

    /// Runs the instruction at the start of `code`, which lies at [`ip`](Self::ip), and moves that past it.
    pub fn step(&mut self, code: &[u8]) -> Flow {
        let flow = match self.arch {
            Arch::X86_64 => x86_64::emulate(self, code),
            _ => aarch64::emulate(self, code),
        };
        flow.unwrap_or(Flow::Stop)
    }

    /// A register, by its DWARF number.
    pub fn register(&self, number: u8) -> Option<u64> {
        self.registers[usize::from(number & 31)]
    }

    /// The stack pointer.
    pub fn sp(&self) -> Option<u64> {
        self.register(if self.arch == Arch::X86_64 { X86_64::SP } else { Aarch64::SP })
    }

    /// The frame pointer register.
    pub fn fp(&self) -> Option<u64> {
        self.register(if self.arch == Arch::X86_64 { X86_64::FP } else { Aarch64::FP })
    }

    /// A word of the stack.
    pub fn word(&self, address: u64) -> Option<u64> {
        let stored = self.stores.iter().rfind(|&&(at, _)| at == address);
        stored.map_or_else(|| self.stack.word(address), |&(_, value)| value)
    }

    /// The return address and the stack pointer after the return, if the next instruction is a function's first.
    pub fn at_entry(&self) -> Option<(u64, u64)> {
        let sp = self.sp()?;
        match self.arch {
            Arch::X86_64 => Some((self.word(sp)?, sp.checked_add(8)?)),
            _ => Some((self.register(Aarch64::LINK?)?, sp)),
        }
    }

    /// Forgets the registers that a call may change.
    pub(super) fn call<A: Architecture>(&mut self) -> Flow {
        let lost = (0..32).filter(|number| A::CARRIED >> number & 1 == 0);
        lost.for_each(|number| self.registers[number] = None);
        Flow::Call
    }
}

/// The call that ends with `code`, at `address`, if there is one. The inner value is its target, if the code tells.
pub fn call_before(arch: Arch, code: &[u8], address: u64) -> Option<Option<u64>> {
    fn of<A: Architecture>(text: &Text, address: u64) -> Option<Option<u64>> {
        A::follows_call(text).then(|| Some(address.wrapping_add_signed(A::direct_call(text)?)))
    }
    let text = Text::new(code.to_vec().into(), code.len())?;
    match (arch, code.last_chunk::<13>()) {
        // `mov r10, TARGET; call r10`
        (Arch::X86_64, Some(&[0x49, 0xba, ref target @ .., 0x41, 0xff, 0xd2])) => {
            Some(Some(u64::from_le_bytes(*target)))
        }
        (Arch::X86_64, _) => of::<X86_64>(&text, address),
        _ => of::<Aarch64>(&text, address),
    }
}
