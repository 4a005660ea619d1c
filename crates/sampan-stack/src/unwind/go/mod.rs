//! Steps through Go's frames on x86-64, and from a thread's system or signal stack to its goroutine's.
//!
//! The kernel copies only the stack that is in use. The goroutine's frames come from a capture if the sample has one, and
//! otherwise from the kernel's chain of frame pointers. Both are of the sample's moment.

mod chain;

use sampan_data::Truncation;

pub(super) use self::chain::SkippedCallers;
use super::architecture::Architecture;
use super::cache::{Call, Rule};
use super::rule::{End, Frame};
use super::tables::{GoRule, Role};
use super::x86_64::X86_64;
use super::{Code, MAX_FRAMES, Memory, Unwinder, Unwound};

const SP: u8 = X86_64::SP;
const FP: u8 = X86_64::FP;
/// The most that a function lowers the stack pointer by to call C on the same stack.
const REALIGNMENT: u64 = 96;

/// What a sample has of the stacks that its thread has left.
#[derive(Clone, Copy, Debug, Default)]
pub struct OtherStacks<'a> {
    /// The frame pointer of the sample, and the return addresses that the kernel found by following it.
    pub chain: Option<(u64, &'a [u64])>,
    /// The stack and instruction pointers in `g.sched` of the thread's goroutine, if its stack was captured.
    pub goroutine: Option<(u64, u64)>,
}

/// What the inner frames of a stack say of the outer ones.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct GoWalk {
    /// The thread has given up its goroutine.
    has_yielded: bool,
    /// The goroutine's stack may have moved.
    may_have_moved: bool,
    /// These are the C frames between a callback and its `asmcgocall`.
    is_in_callback: bool,
}

impl GoWalk {
    /// Takes note of a frame, and says whether its function keeps to one stack.
    fn passes(&mut self, role: Role) -> bool {
        match role {
            Role::Plain | Role::Preempt => {}
            Role::Yield => self.has_yielded = true,
            Role::Moving { .. } => self.may_have_moved = true,
            _ => return false,
        }
        true
    }

    /// Whether a function that has switched stacks is the root, since no goroutine waits for it.
    fn ends_at(&self, role: Role) -> bool {
        role == Role::NewRoot || role == Role::MoreStack && self.has_yielded
    }
}

/// A function at an address of a process.
#[derive(Clone, Copy)]
struct Function {
    rule: GoRule,
    start: u64,
}

impl Function {
    fn at(ip: u64, rule: GoRule) -> Self {
        Self { rule, start: ip.wrapping_sub(rule.offset.into()) }
    }

    fn cfa(&self, sp: u64) -> u64 {
        sp.wrapping_add(u64::from(self.rule.size) + 8)
    }

    /// Only a function without a frame can jump to another.
    fn may_lead_to(&self, other: Self) -> bool {
        self.start == other.start || self.rule.is_frameless && self.rule.role == Role::Plain
    }

    /// The caller of its `frame`, which ends at `cfa`.
    fn caller(&self, frame: &Frame, cfa: u64, memory: &impl Memory) -> Result<Frame, End> {
        let ip = memory.word(cfa.wrapping_sub(8)).ok_or(Truncation::StackCopyEnded)?;
        let mut caller =
            resumed(frame, cfa, ip.wrapping_add((self.rule.role == Role::Preempt).into()));
        let saved = || memory.word(cfa.wrapping_sub(16));
        caller
            .registers
            .assign(FP, if self.rule.has_saved_fp { saved() } else { frame.registers.get(FP) });
        Ok(caller)
    }
}

/// Go's calls preserve no register but the frame pointer.
fn resumed(callee: &Frame, sp: u64, ip: u64) -> Frame {
    let mut registers = callee.registers.clone();
    registers.keep_only(0);
    registers.set(SP, sp);
    Frame { ip, exact: false, slot: None, registers }
}

impl Unwinder {
    /// Moves `frame`, which is the last of `out`, to its caller.
    pub(super) fn step_go(
        &mut self,
        rule: GoRule,
        frame: &mut Frame,
        memory: &impl Memory,
        code: &mut impl Code,
        out: &mut Unwound,
    ) -> Result<(), End> {
        let function = Function::at(frame.ip, rule);
        let sp = frame.registers.get(SP).ok_or(Truncation::NoRegisters)?;
        let own_cfa = match out.go.passes(rule.role) {
            true => Some(function.cfa(sp)),
            false => self.cfa_before_switch(function, frame, memory, code),
        };
        // Handlers run on a stack of their own.
        let is_interrupted = frame.exact && out.chain.len() > 1;
        *frame = match (own_cfa, rule.role) {
            (Some(cfa), _) if !is_interrupted => function.caller(frame, cfa, memory)?,
            (None, role) if out.go.ends_at(role) => return Err(End::Root),
            (None, Role::CgoCall { .. }) if std::mem::take(&mut out.go.is_in_callback) => {
                return Err(End::Root);
            }
            (None, Role::Callback) => self.leave_callback(function, frame, memory, code, out)?,
            _ => {
                let len = out.chain.len();
                let end = self.follow_chain(function, frame, memory, code, out);
                out.needs_capture.get_or_insert(end != End::Root);
                let has_no_better =
                    memory.other_stacks().goroutine.is_some() || out.chain.len() == len;
                let caller = match own_cfa {
                    Some(cfa) => function.caller(frame, cfa, memory).ok(),
                    None => self.caller_on_goroutine(function, frame, memory, code),
                };
                let caller = caller.filter(|_| has_no_better).ok_or(end)?;
                out.truncate(len);
                caller
            }
        };
        Ok(())
    }

    /// The end of the frame of a function that switches stacks, if it is on the same stack as its caller.
    fn cfa_before_switch(
        &mut self,
        function: Function,
        frame: &Frame,
        memory: &impl Memory,
        code: &mut impl Code,
    ) -> Option<u64> {
        let (rule, sp, fp) = (function.rule, frame.registers.last(SP), frame.registers.get(FP));
        let calls_c = matches!(rule.role, Role::CgoCall { .. } | Role::ForeignCall);
        let reach = if calls_c { REALIGNMENT } else { 0 };
        if rule.has_set_fp {
            let cfa = fp?.wrapping_add(16);
            let is_near = cfa.wrapping_sub(sp) <= function.cfa(reach);
            return (cfa == function.cfa(sp) || calls_c && is_near).then_some(cfa);
        }
        if !rule.is_frameless || rule.offset == 0 {
            return Some(function.cfa(sp));
        }
        let mut slots = (0..=reach).step_by(8).map(|offset| sp.wrapping_add(offset));
        let slot = slots.find(|&slot| {
            let caller = memory.word(slot).and_then(|ip| self.direct_caller(function, ip, code));
            caller.is_some_and(|caller| match rule.role {
                // It is called before its caller has a frame.
                Role::MoreStack => frame.exact && caller.size == 0,
                _ => fp.map_or(slot == sp, |fp| fp == slot.wrapping_add(caller.size.into())),
            })
        });
        Some(slot?.wrapping_add(8))
    }

    /// The caller of a function that has left the stack of its goroutine, from a capture of that.
    fn caller_on_goroutine(
        &mut self,
        function: Function,
        frame: &Frame,
        memory: &impl Memory,
        code: &mut impl Code,
    ) -> Option<Frame> {
        // The frame pointer is of no use after `copystack`, which updates only `g.sched`.
        let caller = match (function.rule.role, memory.other_stacks().goroutine) {
            (Role::ForeignCall, _) if function.rule.has_set_fp => {
                return function
                    .caller(frame, frame.registers.get(FP)?.wrapping_add(16), memory)
                    .ok();
            }
            (Role::MoreStack, Some((sp, ip))) => resumed(frame, sp, ip),
            (Role::SystemStack | Role::CgoCall { .. }, Some((sp, _))) => {
                function.caller(frame, function.cfa(sp), memory).ok()?
            }
            _ => return None,
        };
        self.direct_caller(function, caller.ip, code).map(|_| caller)
    }

    /// On the goroutine's stack, `cgocallback` seems to be called by the frame of `asmcgocall`. Its frame pointer leads
    /// to the C frames between them, on the system stack.
    fn leave_callback(
        &mut self,
        function: Function,
        frame: &Frame,
        memory: &impl Memory,
        code: &mut impl Code,
        out: &mut Unwound,
    ) -> Result<Frame, End> {
        let switch = function.caller(frame, function.cfa(frame.registers.last(SP)), memory)?;
        let Some(placeholder) = self.go_function(switch.ip, true, code) else {
            // A thread that C has started gets a goroutine of its own, whose root comes next.
            return Ok(switch);
        };
        if std::mem::replace(&mut out.go.is_in_callback, true) {
            return Err(Truncation::BadFrame.into());
        }
        let len = out.chain.len();
        let cfa = frame.registers.get(FP).map(|fp| fp.wrapping_add(16));
        if let Some(mut in_c) = cfa.and_then(|cfa| function.caller(frame, cfa, memory).ok()) {
            self.walk::<X86_64>(&mut in_c, memory, code, out);
        }
        if std::mem::take(&mut out.go.is_in_callback) {
            out.truncate(len);
            (len < MAX_FRAMES).then(|| out.push_unknown());
        }
        // A sample without those frames is whole too, so they must not count as a deep stack.
        let own = out.fingerprints[len - 1];
        out.fingerprints[len..].fill(own);
        placeholder.caller(&switch, placeholder.cfa(switch.registers.last(SP)), memory)
    }

    fn go_function(&mut self, ip: u64, exact: bool, code: &mut impl Code) -> Option<Function> {
        (ip.cast_signed() > 0).then_some(())?;
        match self.cache.rule::<X86_64>(ip, exact, code.generation(), code) {
            &Rule::Go(rule) => Some(Function::at(ip, rule)),
            _ => None,
        }
    }

    /// The function whose start the call before `ip` names.
    fn go_callee_before(&mut self, ip: u64, code: &mut impl Code) -> Option<Function> {
        let Call::Direct(distance) = self.cache.call_before::<X86_64>(ip, code) else {
            return None;
        };
        self.go_function(ip.wrapping_add_signed(distance), true, code)
            .filter(|it| it.rule.offset == 0)
    }

    /// The frame that `ip` returns to, if the call before it can have led to `callee`.
    fn direct_caller(&mut self, callee: Function, ip: u64, code: &mut impl Code) -> Option<GoRule> {
        let caller = self.go_function(ip, false, code)?;
        self.go_callee_before(ip, code)?.may_lead_to(callee).then_some(caller.rule)
    }
}
