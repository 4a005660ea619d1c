//! Steps through HotSpot's generated code: compiled methods here, and the interpreter and stubs beside.

use sampan_capture::Memory;
use sampan_data::{Arch, Truncation};
use sampan_stack::unwind::{VmCaller, VmFrame, call_before};

use super::code_cache::{Blob, CodeCache, Kind};
use super::interpreter::Interpreter;
use super::lookahead::{Lookahead, Reached, Route};
use super::methods::Methods;
use super::nmethod::Nmethod;
use super::stub_names::StubNames;
use super::stubs::Stubs;
use super::unloading::Unloading;
use super::vm_structs::VmStructs;
use crate::{Frame, Reading};

pub const UNKNOWN: Frame = Frame { function: None, line: 0 };

pub type Stepped = Result<VmCaller, Truncation>;

pub struct Walker {
    pub(super) arch: Arch,
    pub(super) code: CodeCache,
    pub(super) methods: Methods,
    pub(super) interpreter: Interpreter,
    pub(super) stubs: Stubs,
    /// With `-XX:+DebugNonSafepoints`, the compilers describe all code, and not only calls.
    describes_all: bool,
    /// The time of a sample in deoptimisation, and the frame pointer of its next frame if that may be unfilled.
    pub(super) unfilled: (u64, u64),
}

/// The caller of a frame that ends at `sp` with a frame pointer and a return address.
pub fn caller_above(frame: &VmFrame, sp: u64) -> Stepped {
    let fp = frame.word(sp.wrapping_sub(16))?;
    Ok(VmCaller { ip: frame.word(sp.wrapping_sub(8))?, sp, fp: Some(fp) })
}

/// The same for a frame that has the size which its blob gives.
pub fn caller_by_size(frame: &VmFrame, blob: &Blob) -> Stepped {
    caller_above(frame, frame.sp.ok_or(Truncation::NoRegisters)?.wrapping_add(blob.frame_size))
}

impl Walker {
    /// `None` if the machine lacks a field that we need.
    pub fn new(
        arch: Arch,
        structs: &VmStructs,
        stub_list: Option<u64>,
        memory: &mut dyn Memory,
    ) -> Option<Self> {
        let version = structs.version(memory)?;
        let [describes_all] = structs.flags(memory, ["DebugNonSafepoints"])?;
        Some(Self {
            arch,
            code: CodeCache::new(structs, memory, version)?,
            methods: Methods::new(structs, version, Unloading::new(structs, memory, version)?)?,
            interpreter: Interpreter::new(structs, arch, version)?,
            stubs: Stubs::new(structs, StubNames::new(stub_list, version), memory)?,
            describes_all,
            unfilled: (0, 0),
        })
    }

    pub fn step(
        &mut self,
        frame: &VmFrame,
        reading: &mut Reading,
        frames: &mut Vec<Frame>,
    ) -> Option<Stepped> {
        self.code.contains(frame.ip).then_some(())?;
        self.methods.unloading.observe(reading);
        let blob = self.code.find(frame.ip, reading).filter(|blob| {
            matches!(blob.kind, Kind::Interpreter)
                || self.methods.unloading.trusts_code(blob, reading)
        });
        let stepped = match blob {
            Some(blob) => match &blob.kind {
                Kind::Compiled(nmethod) => {
                    self.step_compiled(frame, (&blob, nmethod), reading, frames)
                }
                Kind::Interpreter => self.step_interpreter(frame, reading, frames),
                Kind::Stub(stub) => self.step_stub(frame, (&blob, stub), reading, frames),
            },
            None => Err(Truncation::NoUnwindInfo),
        };
        frames.extend((stepped.is_err() && frames.is_empty()).then_some(UNKNOWN));
        Some(stepped)
    }

    fn step_compiled(
        &mut self,
        frame: &VmFrame,
        (blob, nmethod): (&Blob, &Nmethod),
        reading: &mut Reading,
        frames: &mut Vec<Frame>,
    ) -> Stepped {
        let mut ip = frame.ip;
        if !frame.is_exact && nmethod.deopt_handlers.contains(&ip) {
            let sp = frame.sp.ok_or(Truncation::NoRegisters)?;
            ip = frame.word(sp.wrapping_add(nmethod.original_pc))?;
        }
        let mut place = nmethod.place_at(ip).filter(|_| !frame.is_exact);
        let caller = match place {
            Some(_) => caller_by_size(frame, blob),
            None if !frame.is_exact && nmethod.is_wrapper() => caller_by_size(frame, blob),
            _ => {
                let caller = self.follow_compiled(frame, (blob, nmethod), reading)?;
                // A call from this method passes through a stub at its end.
                if frame.is_exact && ip >= nmethod.stubs && blob.addresses.contains(&caller.ip) {
                    return Ok(caller);
                }
                // A `PcDesc` describes the code before it.
                let end = ip.saturating_add(frame.is_exact.into());
                place = nmethod.place_from(end).filter(|_| self.describes_all);
                Ok(caller)
            }
        };
        match place {
            Some(place) => frames
                .extend(nmethod.frames(place, &mut self.methods, reading).unwrap_or(&[UNKNOWN])),
            None => frames.push(nmethod.frame(&mut self.methods, reading).unwrap_or(UNKNOWN)),
        }
        caller
    }

    /// The caller of compiled code that may be building its frame or leaving it, or may have pushed more.
    fn follow_compiled(
        &mut self,
        frame: &VmFrame,
        (blob, nmethod): (&Blob, &Nmethod),
        reading: &mut Reading,
    ) -> Stepped {
        let (describes_all, mut failure) = (self.describes_all, Truncation::BadFrame);
        for takes_branches in [false, true] {
            let route = Route {
                within: blob.addresses.clone(),
                patience: if frame.is_exact { 20 } else { 64 },
                takes_branches,
                stops_at_call: &|address| !describes_all && nmethod.place_at(address).is_some(),
            };
            let Some(ahead) = Lookahead::run(self.arch, frame, &route, reading.memory) else {
                continue;
            };
            // Within a method, an indirect jump is that of a `switch`.
            let is_body = matches!(ahead.reached, Reached::Body | Reached::Indirect(_))
                && blob.frame_size > 0
                && (frame.ip < nmethod.stubs || ahead.reached == Reached::Body);
            let top =
                ahead.state.sp().map(|sp| sp.wrapping_add(blob.frame_size)).filter(|_| is_body);
            let caller =
                if is_body { top.and_then(|top| ahead.caller_above(top)) } else { ahead.caller() };
            match caller {
                Some(caller) if self.is_java_return(caller.ip, reading) => return Ok(caller),
                None => {
                    failure = top.and_then(|top| caller_above(frame, top).err()).unwrap_or(failure)
                }
                Some(_) => {}
            }
        }
        Err(failure)
    }

    /// The call that ends at `address`, with its target if the code tells.
    pub(super) fn call_before(&self, address: u64, reading: &mut Reading) -> Option<Option<u64>> {
        call_before(self.arch, &reading.memory.bytes(address.checked_sub(16)?, 16)?, address)
    }

    /// Whether a method may return to `address`.
    pub(super) fn is_java_return(&mut self, address: u64, reading: &mut Reading) -> bool {
        self.code.find(address, reading).is_some_and(|blob| match &blob.kind {
            Kind::Compiled(nmethod) => {
                nmethod.place_at(address).is_some()
                    || nmethod.deopt_handlers.contains(&address)
                    || nmethod.is_wrapper() && self.call_before(address, reading).is_some()
            }
            Kind::Interpreter => true,
            Kind::Stub(stub) => self.stubs.calls_java(address, stub),
        })
    }
}
