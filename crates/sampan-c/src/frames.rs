//! The frames of a stack, wherever it comes from.

use std::ffi::{OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::sync::Mutex;

use sampan::profile::{Frame, ModuleKind};
use sampan::records::{Location, NamedFrame, StackQuality, ThreadState};

use crate::boundary::{Failure, Outcome, Strings, lock};
use crate::status::*;

/// Where code came from: one of `SAMPAN_CODE_*`.
pub type sampan_code = u32;

/// It is not known.
pub const SAMPAN_CODE_UNKNOWN: sampan_code = 0;
/// A program or a shared library.
pub const SAMPAN_CODE_USER: sampan_code = 1;
/// The kernel, one of its modules or a BPF program.
pub const SAMPAN_CODE_KERNEL: sampan_code = 2;
/// Code generated at run time.
pub const SAMPAN_CODE_JIT: sampan_code = 3;
/// A function of an interpreted language. It has no addresses.
pub const SAMPAN_CODE_RUNTIME: sampan_code = 4;

/// Whether a stack reaches its thread's root: one of `SAMPAN_STACK_*`.
pub type sampan_quality = u32;

/// Nobody has judged it.
pub const SAMPAN_STACK_UNKNOWN: sampan_quality = 0;
/// It does.
pub const SAMPAN_STACK_COMPLETE: sampan_quality = 1;
/// It does, but not by unwinding alone, so some frames may be guesses.
pub const SAMPAN_STACK_INFERRED: sampan_quality = 2;
/// Its outer frames are missing.
pub const SAMPAN_STACK_TRUNCATED: sampan_quality = 3;

/// What a thread did during the time that a sample stands for: one of `SAMPAN_STATE_*`.
pub type sampan_state = u32;

/// It ran on a CPU.
pub const SAMPAN_STATE_RUNNING: sampan_state = 0;
/// It waited for a CPU.
pub const SAMPAN_STATE_WAITING: sampan_state = 1;
/// It waited for anything else.
pub const SAMPAN_STATE_SLEEPING: sampan_state = 2;

/// One function's place in a stack. Depth 0 is the innermost. What is not known is "" or 0.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sampan_frame {
    pub size: usize,
    /// The demangled name. Code that has none is like "[libfoo.so]+0x1a20".
    pub function: *const c_char,
    /// The binary's path. An overflow does not give it.
    pub module_path: *const c_char,
    /// The source file.
    pub file: *const c_char,
    /// The address in memory. A profile and a snapshot do not give it.
    pub address: u64,
    /// The address as a disassembler of the binary shows it. An overflow does not give it.
    pub module_address: u64,
    pub line: u64,
    pub code: sampan_code,
    /// The function was inlined into that of the next frame.
    pub inlined: sampan_bool,
    /// For `SAMPAN_CODE_RUNTIME`, the language, such as "Python".
    pub language: *const c_char,
}

tagged!(sampan_frame);

// SAFETY: its pointers are to strings that never change.
unsafe impl Send for sampan_frame {}

impl sampan_frame {
    /// A frame of which only the address is known. Making it is safe in a signal handler.
    pub(crate) fn at(address: u64) -> Self {
        result!(sampan_frame {
            function: c"".as_ptr(),
            module_path: c"".as_ptr(),
            file: c"".as_ptr(),
            address,
            module_address: 0,
            line: 0,
            code: SAMPAN_CODE_USER,
            inlined: 0,
            language: c"".as_ptr(),
        })
    }

    fn of(frame: Frame<'_>, strings: &Strings) -> Self {
        result!(sampan_frame {
            function: strings.of(frame.function().name()),
            module_path: strings.of(OsStr::from_bytes(frame.module().path())),
            file: strings.of(frame.file().unwrap_or_default()),
            address: 0,
            module_address: frame.address().unwrap_or(0),
            line: frame.line().unwrap_or(0).into(),
            code: code(frame.module().kind()),
            inlined: frame.is_inlined().into(),
            language: strings.of(frame.language().unwrap_or_default()),
        })
    }

    /// The function at a location that is `outward` frames out from the innermost one there.
    pub(crate) fn in_location(location: &Location, outward: usize, strings: &Strings) -> Self {
        let named: Option<&NamedFrame> = location.frames().get(outward);
        let real = |address| if location.language().is_some() { 0 } else { address };
        result!(sampan_frame {
            function: named
                .map_or_else(|| strings.of(location.to_string()), |it| strings.of(&*it.function)),
            module_path: strings.of(location.module()),
            file: strings.of(named.and_then(|it| it.file.as_deref()).unwrap_or_default()),
            address: real(location.address()),
            module_address: real(location.module_address()),
            line: named.and_then(|it| it.line).unwrap_or(0).into(),
            code: code(location.kind()),
            inlined: (outward + 1 < location.frames().len()).into(),
            language: strings.of(location.language().unwrap_or_default()),
        })
    }
}

/// The frames of the stack that was last asked for, so that a loop over depths walks it only once.
#[derive(Default)]
pub(crate) struct LastStack(Mutex<(Option<usize>, Vec<sampan_frame>)>);

impl LastStack {
    pub(crate) fn frame<'a, Frames: Iterator<Item = Frame<'a>>>(
        &self,
        key: usize,
        depth: usize,
        strings: &Strings,
        frames: impl FnOnce() -> Option<Frames>,
    ) -> Outcome<sampan_frame> {
        let mut last = lock(&self.0)?;
        if last.0 != Some(key) {
            let frames = frames().ok_or(Failure::END)?;
            *last = (Some(key), frames.map(|frame| sampan_frame::of(frame, strings)).collect());
        }
        last.1.get(depth).copied().ok_or(Failure::END)
    }
}

pub(crate) fn code(kind: ModuleKind) -> sampan_code {
    match kind {
        ModuleKind::User => SAMPAN_CODE_USER,
        ModuleKind::Kernel => SAMPAN_CODE_KERNEL,
        ModuleKind::Jit => SAMPAN_CODE_JIT,
        ModuleKind::Runtime => SAMPAN_CODE_RUNTIME,
        _ => SAMPAN_CODE_UNKNOWN,
    }
}

pub(crate) fn quality(quality: StackQuality) -> sampan_quality {
    match quality {
        StackQuality::Complete => SAMPAN_STACK_COMPLETE,
        StackQuality::Inferred => SAMPAN_STACK_INFERRED,
        StackQuality::Truncated(_) => SAMPAN_STACK_TRUNCATED,
        _ => SAMPAN_STACK_UNKNOWN,
    }
}

pub(crate) fn state(state: ThreadState) -> sampan_state {
    match state {
        ThreadState::Running => SAMPAN_STATE_RUNNING,
        ThreadState::Waiting => SAMPAN_STATE_WAITING,
        _ => SAMPAN_STATE_SLEEPING,
    }
}
