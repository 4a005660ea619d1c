//! Follows V8's instructions from an address, to learn whether they have a frame there.

mod aarch64;
mod x86_64;

use sampan_capture::Memory;
use sampan_data::Arch;

/// Where a value is at the address from which the instructions were followed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// By its DWARF number.
    Register(u8),
    /// This far above the stack pointer.
    Stack(i32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameState {
    /// The frame pointer is set up.
    Framed,
    /// The caller's frame pointer is at `fp`, or else still in its register.
    Frameless { return_address: Origin, fp: Option<i32> },
    /// The instructions do not say.
    Unknown,
}

/// What the code is, which tells how far it must be followed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// A JavaScript function, which has a frame everywhere but in its prologue and its epilogue.
    Function,
    /// Sparkplug's code that starts at this address. A builtin removes its frame, and on x86-64 also builds it.
    Baseline(u64),
    /// A builtin or the like, which may run and even call without a frame.
    Stub,
}

/// The state at `ip`, which runs or else is returned to. `None` if the code cannot be read.
pub fn frame_state(
    arch: Arch,
    code: &mut dyn Memory,
    (ip, is_exact): (u64, bool),
    kind: Kind,
) -> Option<FrameState> {
    let most = match kind {
        Kind::Stub => 2000,
        Kind::Baseline(start) if ip.wrapping_sub(start) >= 32 => return Some(FrameState::Framed),
        _ if !is_exact => return Some(FrameState::Framed),
        _ => 48,
    };
    code.integer(ip, 1)?;
    Some(match arch {
        Arch::X86_64 => x86_64::scan(code, (ip, is_exact), kind, most),
        _ if is_exact => aarch64::scan(code, ip, kind, most),
        _ => FrameState::Framed,
    })
}

/// Whether `code` is where a bytecode's handler returns to. The interpreter loads its bytecode and the offset there.
pub fn resumes_interpreter(arch: Arch, code: &[u8]) -> bool {
    match arch {
        Arch::X86_64 => code.starts_with(&x86_64::LOADS_BYTECODE),
        _ => aarch64::loads_bytecode(code),
    }
}

/// Memory that holds only these bytes, from this address on.
pub struct Text<'a>(pub u64, pub &'a [u8]);

impl Text<'_> {
    pub fn at(&self, address: u64) -> &[u8] {
        self.1.get(address.wrapping_sub(self.0) as usize..).unwrap_or_default()
    }
}

impl Memory for Text<'_> {
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> usize {
        let text = self.at(address);
        let len = text.len().min(bytes.len());
        bytes[..len].copy_from_slice(&text[..len]);
        len
    }
}
