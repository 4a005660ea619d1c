//! Steps through LuaJIT's interpreter and its traces, on x86-64.
//!
//! The interpreter is one piece of assembly with one C frame, and its CFI has one row for that frame. A trace runs in
//! the same frame, with up to a kilobyte of spill slots below it, and has neither CFI nor a frame pointer. So does the
//! interpreter's code that leaves a trace. The row is also wrong in the interpreter's prologues, its epilogues and its
//! small helpers.
//!
//! So the frame is searched for. Unused spill slots hold the return addresses of calls that have returned, and the
//! checks here tell those from the frame's own.

use std::ops::Range;

use sampan_data::{Arch, Truncation};

use super::architecture::Architecture;
use super::cache::{Call, Callee, Rule};
use super::call_targets::{CallMatch, CallTargetSearch};
use super::rule::{Cfa, End, Frame, Saved};
use super::tables::Context;
use super::x86_64::X86_64;
use super::{Code, CodeLocation, Memory, UnwindTables, Unwinder};
use crate::elf::Svma;

/// How far above the stack pointer of the C frame its return address lies.
const RETURN_ADDRESS: u64 = 72;
/// Likewise `SAVE_CFRAME`: the Lua thread's previous C frame, or 0. Its two lowest bits are flags.
const PREVIOUS_FRAME: u64 = 32;
/// The registers below the return address, from the top down: rbp, rbx, r15 and r14.
const SAVED: [u8; 4] = [6, 3, 15, 14];
/// The most bytes below the C frame: 255 spill slots, and all registers when a trace is left.
const MOST_BELOW: u64 = 1536;
/// No two C frames of a Lua thread are taken to lie further apart.
const MOST_BETWEEN: u64 = 8 << 20;

impl UnwindTables {
    /// The code of LuaJIT's interpreter, if the binary exports LuaJIT's interface. Only its CFI tells where that lies.
    pub fn luajit_interpreter(&self) -> Option<Range<Svma>> {
        self.elf().exported("luaJIT_setmode").filter(|_| self.elf().arch() == Arch::X86_64)?;
        let (frames, mut context) = (self.eh_frames()?, Context::new());
        frames.starts().into_iter().find_map(|start| {
            let (rule, end) = frames.rule::<X86_64>(start, &mut context)?;
            let mut saved = SAVED.into_iter().zip([-16, -24, -32, -40].map(Saved::At));
            let is_it = rule.cfa == Cfa::Offset(X86_64::SP, RETURN_ADDRESS.cast_signed() + 8)
                && rule.saved.len() == SAVED.len()
                && saved.all(|it| rule.saved.contains(&it));
            is_it.then_some(start..end)
        })
    }
}

/// Where the CFI leads from a return address.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Callers {
    /// To the interpreter, with this stack pointer.
    Interpreter(u64),
    Generated,
    /// To the root, or further than the spill slots and the C frame can reach.
    Far,
    /// To a word that is no return address.
    Broken,
}

impl Unwinder {
    /// Moves `frame`, which is in the code of the `interpreter`, to its caller.
    pub(super) fn step_lua_interpreter<A: Architecture>(
        &mut self,
        interpreter: &Range<u64>,
        frame: &mut Frame,
        memory: &impl Memory,
        code: &mut impl Code,
    ) -> Result<(), End> {
        let sp = frame.registers.get(A::SP).ok_or(Truncation::NoRegisters)?;
        // A helper has pushed nothing, and a prologue or an epilogue only some of the registers.
        let partial =
            (0..=SAVED.len()).filter(|_| frame.exact).map(|count| (8 * count as u64, count));
        for (offset, count) in partial.chain([(RETURN_ADDRESS, SAVED.len())]) {
            let slot = sp.wrapping_add(offset);
            let ip = memory.word(slot).ok_or(Truncation::StackCopyEnded)?;
            if slot % 16 == 8 && self.may_enter_lua::<A>(ip, interpreter, code) {
                *frame = caller::<A>(frame, (slot, ip), &SAVED[..count], memory);
                return Ok(());
            }
        }
        self.step_lua_trace::<A>(interpreter, frame, memory, code)
    }

    /// Moves `frame` to the caller of the C frame that it runs in, if it is a trace's.
    pub(super) fn step_lua_trace<A: Architecture>(
        &mut self,
        interpreter: &Range<u64>,
        frame: &mut Frame,
        memory: &impl Memory,
        code: &mut impl Code,
    ) -> Result<(), End> {
        let sp = frame.registers.get(A::SP).ok_or(Truncation::NoRegisters)?;
        let end = sp.saturating_add(MOST_BELOW + RETURN_ADDRESS);
        for slot in (sp | 8..end).step_by(16) {
            let ip = memory.word(slot).ok_or(Truncation::StackCopyEnded)?;
            let is_in_binary = matches!(code.find(ip.wrapping_sub(1)), CodeLocation::Binary(..));
            if !is_in_binary || !self.cache.is_return::<A>(ip, code) {
                continue;
            }
            let found = caller::<A>(frame, (slot, ip), &SAVED, memory);
            let callers = self.callers::<A>(found.clone(), end, interpreter, memory, code);
            let base = slot.checked_sub(RETURN_ADDRESS).filter(|&base| base >= sp);
            let previous = base.and_then(|base| memory.word(base + PREVIOUS_FRAME));
            let is_linked = previous.is_some_and(|previous| match callers {
                Callers::Interpreter(sp) => previous == 0 || previous & !3 == sp,
                Callers::Far => previous == 0 || previous.wrapping_sub(slot) < MOST_BETWEEN,
                Callers::Generated | Callers::Broken => false,
            });
            if is_linked && self.may_enter_lua::<A>(ip, interpreter, code) {
                *frame = found;
                // A trace uses r12 and r13 too, and they are not in the C frame.
                frame.registers.keep_only(SAVED.iter().fold(1 << A::SP, |mask, it| mask | 1 << it));
                return Ok(());
            }
            // The code may be another compiler's, such as PCRE's, and this its caller.
            if callers != Callers::Broken
                && !interpreter.contains(&frame.ip)
                && self.cache.call_before::<A>(ip, code) == Call::Indirect
            {
                break;
            }
        }
        Err(Truncation::NoUnwindInfo.into())
    }

    /// Whether `ip` follows a call that can lead into the `interpreter`.
    fn may_enter_lua<A: Architecture>(
        &mut self,
        ip: u64,
        interpreter: &Range<u64>,
        code: &mut impl Code,
    ) -> bool {
        if !self.cache.is_return::<A>(ip, code) {
            return false;
        }
        let (mut search, start) = (CallTargetSearch::default(), Some(interpreter.start));
        match self.cache.call_before::<A>(ip, code) {
            Call::Direct(distance) if interpreter.contains(&ip.wrapping_add_signed(distance)) => {
                true
            }
            _ => {
                search.check_call::<A>(ip, start, &mut self.analyses, code)
                    != CallMatch::Contradicted
            }
        }
    }

    /// Follows the callers of `frame` while they lie below `end`.
    fn callers<A: Architecture>(
        &mut self,
        mut frame: Frame,
        end: u64,
        interpreter: &Range<u64>,
        memory: &impl Memory,
        code: &mut impl Code,
    ) -> Callers {
        let generation = code.generation();
        // Each step moves the stack pointer up by a word or more.
        for _ in 0..(MOST_BELOW + RETURN_ADDRESS) / 8 {
            let sp = frame.registers.last(A::SP);
            if frame.ip.cast_signed() <= 0 || self.cache.callee::<A>(frame.ip, code) == Callee::None
            {
                return Callers::Broken;
            }
            if interpreter.contains(&frame.ip) {
                return Callers::Interpreter(sp);
            }
            let stepped = match *self.cache.rule::<A>(frame.ip, false, generation, code) {
                _ if sp > end => return Callers::Far,
                Rule::Compact(rule) => rule.step::<A>(&mut frame, memory),
                Rule::Full(index) => self.cache.full(index).step::<A>(&mut frame, memory),
                Rule::Generated(_) => return Callers::Generated,
                _ => return Callers::Far,
            };
            match stepped {
                Ok(()) => {}
                Err(End::Root | End::Truncated(Truncation::StackCopyEnded)) => return Callers::Far,
                Err(_) => break,
            }
        }
        Callers::Broken
    }
}

/// The frame that returns to `ip`, which lies in `slot` with these registers `saved` below it.
fn caller<A: Architecture>(
    frame: &Frame,
    (slot, ip): (u64, u64),
    saved: &[u8],
    memory: &impl Memory,
) -> Frame {
    let mut registers = frame.registers.clone();
    registers.keep_only(A::CARRIED);
    registers.set(A::SP, slot.wrapping_add(8));
    for (words, &register) in (1..).zip(saved) {
        registers.assign(register, memory.word(slot.wrapping_sub(8 * words)));
    }
    Frame { ip, exact: false, slot: Some(slot), registers }
}
