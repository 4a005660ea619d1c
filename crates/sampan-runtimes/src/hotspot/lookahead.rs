//! Follows generated code from a sampled instruction to a point at which its frame has a known shape.

use std::ops::Range;

use sampan_capture::Memory;
use sampan_data::Arch;
use sampan_stack::unwind::{Emulator, Flow, VmCaller, VmFrame};

/// The most instructions that are followed in all.
const MOST_STEPS: usize = 8000;
const WINDOW: usize = 256;
const LONGEST_INSTRUCTION: usize = 15;

/// How to follow the code.
pub struct Route<'a> {
    /// The code of the blob or the codelet.
    pub within: Range<u64>,
    /// It stops after this many instructions in a row that leave the stack pointer alone.
    pub patience: usize,
    /// Either way of a branch leads to the same caller, but one may end in a trap.
    pub takes_branches: bool,
    /// Whether to stop at a call, by its return address.
    pub stops_at_call: &'a dyn Fn(u64) -> bool,
}

/// Why following the code has stopped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reached {
    /// A return to this address.
    Return(u64),
    /// A jump to other code.
    Exit,
    /// A jump to the address in a register or in memory.
    Indirect(Option<u64>),
    /// The instruction that points the frame pointer at a new frame record.
    Record,
    /// A call, or a stretch that leaves the stack pointer alone.
    Body,
}

pub struct Lookahead<'a> {
    pub state: Emulator<'a>,
    pub reached: Reached,
}

impl<'a> Lookahead<'a> {
    /// `None` if the code traps, or cannot be read.
    pub fn run(
        arch: Arch,
        frame: &VmFrame<'a>,
        route: &Route,
        memory: &mut dyn Memory,
    ) -> Option<Self> {
        let (mut state, mut branches) = (Emulator::new(arch, frame), Vec::new());
        let (mut code, mut held, mut calm) = ([0; WINDOW], 0..0, 0);
        for _ in 0..MOST_STEPS {
            let (ip, sp, fp) = (state.ip, state.sp(), state.fp());
            if ip < held.start || ip.saturating_add(LONGEST_INSTRUCTION as u64) > held.end {
                held = ip..ip.checked_add(memory.read(ip, &mut code) as u64)?;
            }
            let flow =
                state.step(&code[(ip - held.start) as usize..(held.end - held.start) as usize]);
            calm = if state.sp() == sp { calm + 1 } else { 0 };
            let is_record = |new: u64| state.word(new).is_some_and(|saved| Some(saved) == fp);
            let reached = match flow {
                Flow::Stop => return None,
                Flow::Return(address) => Some(Reached::Return(address?)),
                Flow::Indirect(address) => Some(Reached::Indirect(address)),
                Flow::Jump(target) if !route.within.contains(&target) => Some(Reached::Exit),
                Flow::Call if (route.stops_at_call)(state.ip) => Some(Reached::Body),
                Flow::Next
                    if state.fp() != fp
                        && state.sp() == sp
                        && state.fp().is_some_and(is_record) =>
                {
                    Some(Reached::Record)
                }
                _ => (calm >= route.patience).then_some(Reached::Body),
            };
            match (reached, flow) {
                (Some(reached), _) => return Some(Self { state, reached }),
                (_, Flow::Jump(target)) => state.ip = target,
                (_, Flow::Branch(target)) if route.within.contains(&target) => {
                    // The second time, a branch goes the other way, which leaves a loop.
                    let is_again = branches.extract_if(.., |it| *it == ip).count() > 0;
                    branches.extend((!is_again).then_some(ip));
                    if (route.takes_branches && target > ip) != is_again {
                        state.ip = target;
                    }
                }
                _ => {}
            }
        }
        None
    }

    /// The caller, if the code has returned, has made a tail call or has a frame record.
    pub fn caller(&self) -> Option<VmCaller> {
        let (state, fp) = (&self.state, self.state.fp());
        match self.reached {
            Reached::Return(ip) => Some(VmCaller { ip, sp: state.sp()?, fp }),
            Reached::Exit | Reached::Indirect(_) => {
                state.at_entry().map(|(ip, sp)| VmCaller { ip, sp, fp })
            }
            Reached::Record => self.caller_above(fp?.checked_add(16)?),
            Reached::Body => None,
        }
    }

    /// The caller of a frame that ends at `sp` with a frame pointer and a return address.
    pub fn caller_above(&self, sp: u64) -> Option<VmCaller> {
        let fp = self.state.word(sp.checked_sub(16)?);
        Some(VmCaller { ip: self.state.word(sp - 8)?, sp, fp })
    }
}
