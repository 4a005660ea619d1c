//! Steps through generated code that is no method: intrinsics, adapters, dispatch, and the ways into and out of Java.

use sampan_capture::Memory;
use sampan_data::{Arch, Truncation};
use sampan_stack::unwind::{VmCaller, VmFrame};

use super::code_cache::{Blob, Kind};
use super::lookahead::{Lookahead, Reached, Route};
use super::stub_names::StubNames;
use super::vm_structs::VmStructs;
use super::walker::{Stepped, UNKNOWN, Walker, caller_above, caller_by_size};
use crate::{Frame, FunctionName, Reading};

/// No stub's frame is larger.
const LARGEST_FRAME: u64 = 4096;

pub struct Stubs {
    /// Where Java code returns to when native code has called it.
    call_stub_return: u64,
    names: StubNames,
}

/// What a blob of stubs does, which only its name tells.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    /// Brings back the frames of a virtual thread.
    Continuation,
    /// Lets a foreign function call Java.
    Upcall,
    /// Takes its caller's frame away, and pushes others.
    Deoptimisation,
    Intrinsics,
    /// Pops its return address, and goes to the caller's exception handler with that in a register.
    Exception,
    /// Passes arguments between the interpreter and compiled code.
    Adapters,
    Other,
}

pub struct Stub {
    name: String,
    role: Role,
}

impl Stub {
    pub fn new(name: String) -> Self {
        let role = match &*name {
            it if it.contains("continuation") || it == "StubRoutines (3)" => Role::Continuation,
            it if it.starts_with("upcall_stub") => Role::Upcall,
            "DeoptimizationBlob" | "UncommonTrapBlob" => Role::Deoptimisation,
            it if it.starts_with("Stub") => Role::Intrinsics,
            it if it.contains("exception") => Role::Exception,
            it if it.contains("adapters") => Role::Adapters,
            _ => Role::Other,
        };
        Self { name, role }
    }
}

impl Stubs {
    pub fn new(structs: &VmStructs, names: StubNames, memory: &mut dyn Memory) -> Option<Self> {
        let call_stub_return =
            structs.field("StubRoutines::_call_stub_return_address")?.follow(memory, 0)?;
        Some(Self { call_stub_return, names })
    }

    /// Whether a method may return to `address`, which lies in `stub`.
    pub fn calls_java(&self, address: u64, stub: &Stub) -> bool {
        address == self.call_stub_return || matches!(stub.role, Role::Continuation | Role::Upcall)
    }
}

impl Walker {
    pub(super) fn step_stub(
        &mut self,
        frame: &VmFrame,
        (blob, &Stub { ref name, role }): (&Blob, &Stub),
        reading: &mut Reading,
        frames: &mut Vec<Frame>,
    ) -> Stepped {
        let by_record =
            || caller_above(frame, frame.fp.ok_or(Truncation::NoRegisters)?.wrapping_add(16));
        if frame.ip == self.stubs.call_stub_return {
            return by_record();
        }
        // A virtual thread's outer frames stay on the heap until it returns to them. Its carrier's follow.
        if role == Role::Continuation {
            frames.push(UNKNOWN);
            let caller = by_record()?;
            let is_carrier = !frame.is_exact && self.is_java_return(caller.ip, reading);
            return if is_carrier { Ok(caller) } else { Err(Truncation::StackSwitched) };
        }
        let rewrites_frames = role == Role::Deoptimisation;
        if frame.is_exact && rewrites_frames {
            return Err(Truncation::BadFrame);
        }
        if !frame.is_exact && blob.frame_size > 0 {
            let caller = caller_by_size(frame, blob)?;
            if self.code.contains(caller.ip) || role == Role::Upcall {
                self.unfilled =
                    (reading.sampled_at, caller.fp.filter(|_| rewrites_frames).unwrap_or(0));
                return Ok(caller);
            }
        }
        let caller = (self.follow_stub(frame, (blob, role), (20, false), reading))
            .or_else(|| {
                by_record().ok().filter(|it| self.has_own_record(frame, (blob, it), reading))
            })
            .or_else(|| self.follow_stub(frame, (blob, role), (400, false), reading))
            .or_else(|| self.follow_stub(frame, (blob, role), (400, true), reading))
            .or_else(|| self.follow_to_call(frame, blob, reading))
            // SHA-512 and the like keep data in the frame pointer through thousands of instructions.
            .or_else(|| {
                let is_worth_it = frame.is_exact && role == Role::Intrinsics;
                is_worth_it
                    .then(|| self.follow_stub(frame, (blob, role), (usize::MAX, false), reading))?
            });
        if frame.is_exact {
            let qualified =
                self.stubs.names.at(frame.ip, reading.memory).unwrap_or_else(|| name.clone());
            let function = reading.functions.intern(FunctionName {
                qualified,
                file: String::new(),
                first_line: 0,
            });
            frames.push(Frame { function, line: 0 });
        }
        caller.ok_or(Truncation::BadFrame)
    }

    fn follow_stub(
        &mut self,
        frame: &VmFrame,
        (blob, role): (&Blob, Role),
        (patience, takes_branches): (usize, bool),
        reading: &mut Reading,
    ) -> Option<VmCaller> {
        let route = Route {
            within: blob.addresses.clone(),
            patience,
            takes_branches,
            stops_at_call: &|_| false,
        };
        let ahead = Lookahead::run(self.arch, frame, &route, reading.memory)?;
        let mut caller = ahead.caller()?;
        if role == Role::Exception && matches!(ahead.reached, Reached::Indirect(_)) {
            let ip = ahead.state.register(if self.arch == Arch::X86_64 { 1 } else { 3 })?;
            caller = VmCaller { ip, sp: ahead.state.sp()?, ..caller };
        }
        let called_by = self.code.find(caller.ip, reading);
        match called_by.as_ref().map(|blob| &blob.kind) {
            // An adapter makes room for the interpreter's arguments, and passes on where the compiled frame begins.
            Some(Kind::Compiled(_))
                if role == Role::Adapters && matches!(ahead.reached, Reached::Indirect(_)) =>
            {
                caller.sp = ahead.state.register(self.interpreter.sender_sp_register)?;
            }
            // Intrinsics jump through tables of their own.
            _ if matches!(ahead.reached, Reached::Indirect(_)) && role == Role::Intrinsics => {
                return None;
            }
            // No other caller needs its stack pointer, which an adapter may have aligned downwards.
            _ if role == Role::Adapters => caller.sp = caller.sp.max(frame.sp?),
            _ => {}
        }
        (self.is_java_return(caller.ip, reading) || self.call_before(caller.ip, reading).is_some())
            .then_some(caller)
    }

    /// A stub with a frame of a fixed size has all of it when it calls the machine.
    fn follow_to_call(
        &mut self,
        frame: &VmFrame,
        blob: &Blob,
        reading: &mut Reading,
    ) -> Option<VmCaller> {
        let within = blob.addresses.clone();
        let route = Route { within, patience: 20, takes_branches: false, stops_at_call: &|_| true };
        let ahead = Lookahead::run(self.arch, frame, &route, reading.memory)?;
        let top = ahead.state.sp()?.checked_add(blob.frame_size)?;
        let caller = ahead.caller_above(top).filter(|_| blob.frame_size > 0)?;
        (ahead.reached == Reached::Body && self.is_java_return(caller.ip, reading))
            .then_some(caller)
    }

    /// Whether the frame pointer, which leads to `caller`, is the stub's own and not that of an outer frame.
    fn has_own_record(
        &mut self,
        frame: &VmFrame,
        (blob, caller): (&Blob, &VmCaller),
        reading: &mut Reading,
    ) -> bool {
        let is_near = frame.sp.is_some_and(|sp| caller.sp.wrapping_sub(sp) < LARGEST_FRAME);
        is_near
            && match self.call_before(caller.ip, reading) {
                Some(Some(target)) => blob.addresses.contains(&target),
                Some(None) => {
                    self.code.contains(caller.ip) && !self.is_interpreter_frame(frame, reading)
                }
                None => false,
            }
    }
}
