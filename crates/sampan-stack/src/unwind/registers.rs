//! A thread's registers, some of which may be unknown.

use sampan_data::Arch;

use super::aarch64::Aarch64;
use super::architecture::Architecture;
use super::x86_64::X86_64;

/// The `sample_regs_user` mask that unwinding needs, or `None` if `arch` cannot be unwound.
///
/// It has every general register, since hand-written code keeps its frame in any of them.
pub fn sample_mask(arch: Arch) -> Option<u64> {
    fn mask<A: Architecture>() -> u64 {
        A::SAMPLED.iter().fold(1 << A::SAMPLED_IP, |mask, number| mask | 1 << number)
    }
    match arch {
        Arch::X86_64 => Some(mask::<X86_64>()),
        Arch::Aarch64 => Some(mask::<Aarch64>()),
        _ => None,
    }
}

/// Where unwinding starts.
#[derive(Clone, Debug)]
pub struct Registers {
    pub(super) arch: Arch,
    pub(super) ip: Option<u64>,
    pub(super) general: General,
}

impl Registers {
    /// Takes what it can use from the registers of a sample that was recorded on `arch`.
    pub fn from_sample(arch: Arch, sampled: &sampan_data::Registers) -> Self {
        fn convert<A: Architecture>(arch: Arch, sampled: &sampan_data::Registers) -> Registers {
            let mut general = General::default();
            for (register, &number) in (0..).zip(A::SAMPLED) {
                if let Some(value) = sampled.get(number.into()) {
                    general.set(register, value);
                }
            }
            Registers { arch, ip: sampled.get(A::SAMPLED_IP.into()), general }
        }
        const ARM_PC: u32 = 15;
        let only_ip = |arch, ip| Self { arch, ip, general: General::default() };
        match (arch, sampled.is_32_bit) {
            (Arch::X86_64, false) => convert::<X86_64>(arch, sampled),
            (Arch::Aarch64, false) => convert::<Aarch64>(arch, sampled),
            (Arch::X86_64 | Arch::X86, _) => {
                only_ip(Arch::X86, sampled.get(X86_64::SAMPLED_IP.into()))
            }
            (Arch::Aarch64, true) => only_ip(Arch::Arm, sampled.get(Aarch64::SAMPLED_IP.into())),
            (Arch::Arm, _) => only_ip(Arch::Arm, sampled.get(ARM_PC)),
            _ => only_ip(arch, None),
        }
    }

    /// Only the instruction and stack pointers, which is what `/proc` tells of a sleeping thread,
    /// as a sample holds them.
    pub fn sampled_ip_and_sp(arch: Arch, ip: u64, sp: u64) -> sampan_data::Registers {
        fn mask<A: Architecture>() -> u64 {
            1 << A::SAMPLED[usize::from(A::SP)] | 1 << A::SAMPLED_IP
        }
        match arch {
            Arch::X86_64 => sampan_data::Registers::new(mask::<X86_64>(), vec![sp, ip]),
            Arch::Aarch64 => sampan_data::Registers::new(mask::<Aarch64>(), vec![sp, ip]),
            _ => sampan_data::Registers::default(),
        }
    }

    /// A copy of an x86-64 thread's registers, with other instruction and stack pointers.
    pub(super) fn moved(&self, ip: u64, sp: u64) -> Self {
        let mut moved = Self { ip: Some(ip), ..self.clone() };
        moved.general.set(X86_64::SP, sp);
        moved
    }

    /// The instruction pointer.
    pub fn ip(&self) -> Option<u64> {
        self.ip
    }

    /// A general register, by its DWARF number.
    pub fn get(&self, register: u8) -> Option<u64> {
        self.general.get(register)
    }

    /// The stack pointer, where a sample's copy of the stack starts.
    pub fn sp(&self) -> Option<u64> {
        match self.arch {
            Arch::X86_64 => self.general.get(X86_64::SP),
            Arch::Aarch64 => self.general.get(Aarch64::SP),
            _ => None,
        }
    }
}

/// The general registers of one frame, by DWARF number.
#[derive(Clone, Debug, Default)]
pub(super) struct General {
    values: [u64; 32],
    known: u32,
}

impl General {
    #[inline]
    pub fn get(&self, register: u8) -> Option<u64> {
        (self.known >> (register & 31) & 1 != 0).then_some(self.last(register))
    }

    /// A bit for each register that is known.
    #[inline]
    pub fn known(&self) -> u32 {
        self.known
    }

    /// The value, or for an unknown register the last one stored.
    #[inline]
    pub fn last(&self, register: u8) -> u64 {
        self.values[usize::from(register & 31)]
    }

    #[inline]
    pub fn set(&mut self, register: u8, value: u64) {
        self.values[usize::from(register & 31)] = value;
        self.known |= 1 << (register & 31);
    }

    #[inline]
    pub fn assign(&mut self, register: u8, value: Option<u64>) {
        self.set(register, value.unwrap_or(0));
        if value.is_none() {
            self.keep_only(!(1 << (register & 31)));
        }
    }

    /// Marks the registers outside `mask` as unknown.
    #[inline]
    pub fn keep_only(&mut self, mask: u32) {
        self.known &= mask;
    }
}
