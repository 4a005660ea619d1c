//! Steps through the frames of the template interpreter.

use std::ops::Range;

use sampan_capture::Memory;
use sampan_data::{Arch, Truncation};
use sampan_stack::unwind::{VmCaller, VmFrame};

use super::lookahead::{Lookahead, Reached, Route};
use super::vm_structs::{Field, VmStructs, c_string};
use super::walker::{Stepped, UNKNOWN, Walker, caller_above};
use crate::{Frame, Reading};

const MOST_CODELETS: usize = 1024;
/// In bytes below the frame pointer.
const SENDER_SP: u64 = 8;
const LAST_SP: u64 = 16;
const METHOD: u64 = 24;

/// What a piece of the interpreter does.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    /// Builds a frame and, for a native method, calls it and returns.
    Entry,
    /// Calls a method, or goes on after that, while `last_sp` is set.
    Call,
    /// Goes on in a frame that deoptimisation has made.
    Deoptimised,
    Other,
}

pub struct Interpreter {
    /// The DWARF numbers of the registers that hold a method that is being called, its caller's stack pointer, and the
    /// bytecode pointer.
    method_register: u8,
    pub sender_sp_register: u8,
    bytecode_register: u8,
    /// Where a frame keeps the last, in bytes below the frame pointer.
    bytecode_pointer: u64,
    queue: Field,
    buffer: Field,
    buffer_end: Field,
    codelet_size: Field,
    description: Field,
    codelets: Vec<(Range<u64>, Role)>,
}

impl Interpreter {
    pub fn new(structs: &VmStructs, arch: Arch, version: u64) -> Option<Self> {
        let (method_register, sender_sp_register, bytecode_register, words) = match arch {
            Arch::X86_64 => (3, 13, 13, 8),
            _ => (12, if version >= 20 { 19 } else { 13 }, 22, 9),
        };
        Some(Self {
            method_register,
            sender_sp_register,
            bytecode_register,
            bytecode_pointer: 8 * if version == 8 { 7 } else { words },
            queue: structs.field("AbstractInterpreter::_code")?,
            buffer: structs.field("StubQueue::_stub_buffer")?,
            buffer_end: structs.field("StubQueue::_queue_end")?,
            codelet_size: structs.field("InterpreterCodelet::_size")?,
            description: structs.field("InterpreterCodelet::_description")?,
            codelets: Vec::new(),
        })
    }

    fn codelet(&mut self, address: u64, memory: &mut dyn Memory) -> Option<(Range<u64>, Role)> {
        if self.codelets.is_empty() {
            self.codelets = self.read_codelets(memory)?;
        }
        let at = self.codelets.partition_point(|(code, _)| code.end <= address);
        self.codelets.get(at).cloned()
    }

    fn read_codelets(&self, memory: &mut dyn Memory) -> Option<Vec<(Range<u64>, Role)>> {
        let queue = self.queue.follow(memory, 0)?;
        let mut start = self.buffer.follow(memory, queue)?;
        let (end, mut codelets) =
            (start.checked_add(self.buffer_end.of(memory, queue)?)?, Vec::new());
        while start < end && codelets.len() < MOST_CODELETS {
            let text = self.description.of(memory, start).map(|it| c_string(memory, it))?;
            let role = match () {
                () if text.starts_with("method entry") => Role::Entry,
                () if text.starts_with("deoptimization") => Role::Deoptimised,
                () if text.contains("invoke") || text.starts_with("return entry") => Role::Call,
                () => Role::Other,
            };
            let next = start.checked_add(self.codelet_size.follow(memory, start)?)?;
            codelets.push((std::mem::replace(&mut start, next)..next, role));
        }
        Some(codelets)
    }
}

impl Walker {
    pub(super) fn step_interpreter(
        &mut self,
        frame: &VmFrame,
        reading: &mut Reading,
        frames: &mut Vec<Frame>,
    ) -> Stepped {
        let (code, role) =
            self.interpreter.codelet(frame.ip, reading.memory).ok_or(Truncation::BadFrame)?;
        let fp = frame.fp.ok_or(Truncation::NoRegisters)?;
        let slot = |below: u64| frame.word(fp.wrapping_sub(below));
        // A frame that is calling has `last_sp` set. Unless this code makes the call, the frame pointer is therefore an
        // outer frame's: that of the method which runs is not there yet, or no longer.
        let is_calling = slot(LAST_SP) != Ok(0);
        let is_own = !is_calling || matches!(role, Role::Call | Role::Deoptimised);
        let is_complete =
            frame.sp.is_none_or(|sp| fp.wrapping_sub(sp) > self.interpreter.bytecode_pointer);
        let may_be_partial = frame.is_exact || role == Role::Entry;
        if may_be_partial && !(is_own && is_complete && self.is_interpreter_frame(frame, reading)) {
            return self
                .step_partial(frame, (code, role), reading, frames)
                .ok_or(Truncation::BadFrame);
        }
        // On aarch64, an entry sets the frame pointer before its `stp zr, SENDER_SP, [sp, _]`.
        let is_storing = |instruction: u64| instruction & 0xffc0_03ff == 0xa900_03ff;
        if role == Role::Entry
            && self.arch == Arch::Aarch64
            && reading.memory.integer(frame.ip, 4).is_none_or(is_storing)
        {
            return Err(Truncation::BadFrame);
        }
        let caller = VmCaller { sp: slot(SENDER_SP)?, ..caller_above(frame, fp.wrapping_add(16))? };
        // Deoptimisation pushes its frames before it fills them in.
        if role == Role::Deoptimised && self.unfilled == (reading.sampled_at, fp) {
            self.unfilled.1 = caller.fp.unwrap_or(0);
            frames.push(UNKNOWN);
            return Ok(caller);
        }
        // The frame's copy is as of its last call of Java code or of the machine.
        let bytecode = match is_calling {
            true => Some(slot(self.interpreter.bytecode_pointer)?),
            false => (frame.register)(self.interpreter.bytecode_register),
        };
        frames.push(self.interpreted(slot(METHOD)?, bytecode, reading));
        Ok(caller)
    }

    /// Whether the frame pointer leads to a method and to a place in its bytecode.
    pub(super) fn is_interpreter_frame(&mut self, frame: &VmFrame, reading: &mut Reading) -> bool {
        let slot = |below: u64| frame.stack.word(frame.fp?.wrapping_sub(below));
        let Some((method, bytecode)) = slot(METHOD).zip(slot(self.interpreter.bytecode_pointer))
        else {
            return false;
        };
        // A native method has no bytecode. JDK 8 turns the pointer into an index during a collection.
        self.methods.find(method, reading).is_some_and(|it| {
            it.code.is_empty()
                || it.code.contains(&bytecode)
                || bytecode < it.code.end - it.code.start
        })
    }

    fn interpreted(&mut self, method: u64, bytecode: Option<u64>, reading: &mut Reading) -> Frame {
        let Some(method) = self.methods.get(method, reading) else { return UNKNOWN };
        let bci = bytecode.filter(|it| method.code.contains(it)).map(|it| it - method.code.start);
        method.frame(bci)
    }

    /// Steps through code that is building its frame, or has left it.
    fn step_partial(
        &mut self,
        frame: &VmFrame,
        (within, role): (Range<u64>, Role),
        reading: &mut Reading,
        frames: &mut Vec<Frame>,
    ) -> Option<VmCaller> {
        let route =
            Route { within, patience: 32, takes_branches: false, stops_at_call: &|_| false };
        let ahead = Lookahead::run(self.arch, frame, &route, reading.memory)?;
        let &Interpreter { method_register, sender_sp_register, bytecode_pointer, .. } =
            &self.interpreter;
        let (state, mut method) = (&ahead.state, (frame.register)(method_register));
        let returning = |ip| Some(VmCaller { ip, sp: state.sp()?, fp: state.fp() });
        let caller = match ahead.reached {
            Reached::Return(ip) | Reached::Indirect(Some(ip)) => {
                method = None;
                returning(ip)?
            }
            _ if role != Role::Entry => return None,
            Reached::Record | Reached::Exit => {
                VmCaller { sp: (frame.register)(sender_sp_register)?, ..ahead.caller()? }
            }
            // The frame pointer was set, and the rest has now been pushed.
            _ => {
                let fp = frame.fp.filter(|fp| {
                    frame.sp.is_some_and(|sp| fp.wrapping_sub(sp) <= bytecode_pointer)
                })?;
                method = state.word(fp.checked_sub(METHOD)?);
                VmCaller {
                    sp: state.word(fp - SENDER_SP)?,
                    ..ahead.caller_above(fp.checked_add(16)?)?
                }
            }
        };
        self.is_java_return(caller.ip, reading).then_some(())?;
        frames.extend(method.map(|method| self.interpreted(method, None, reading)));
        Some(caller)
    }
}
