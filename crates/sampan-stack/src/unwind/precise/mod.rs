//! The stack of the instruction that caused a precise event, on x86-64.
//!
//! The parts of such a sample are of different moments (`intel/ds.c` and `amd/ibs.c` in `arch/x86/events`):
//!
//! | Part | Its moment |
//! |---|---|
//! | The instruction pointer, also that among the registers | The event |
//! | The other registers | Just after the event's instruction if PEBS has saved them, else the interrupt |
//! | The copy of the stack, and the kernel's call chain | The interrupt, which may come many instructions later |
//!
//! A sample does not say which registers it has. So each possibility is tried, and counts only if the code confirms it.

mod call_checks;
mod returned;
mod skid;

use sampan_data::{Arch, StackQuality, Truncation};

pub(super) use self::call_checks::CallMatchCache;
use super::cache::Callee;
use super::call_targets::CallMatch;
use super::code::{Text, function_at};
use super::x86_64::X86_64;
use super::x86_64::flow::{Flow, LONGEST_INSTRUCTION, flow};
use super::{Code, CodeLocation, Memory, Registers, UNKNOWN_CALLER, Unwinder, Unwound};

/// How many callers are checked against the function that each is said to have called.
const CHECKED_CALLS: usize = 4;

/// What a precise sample says of its event.
#[derive(Clone, Copy, Debug)]
pub struct PreciseEvent {
    /// The sample's instruction pointer.
    pub ip: u64,
    /// Whether that is the instruction that caused the event (`PERF_RECORD_MISC_EXACT_IP`), and so has run.
    pub has_run: bool,
    /// Where the interrupt arrived, if the sample has the kernel's chain of user frames.
    pub interrupted_at: Option<u64>,
}

/// How sure it is that a stack's callers are those at the event, in spite of skid.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SkidInfo {
    /// The stack is true only if the thread has not run on, as when its first caller called through a pointer.
    is_assumed: bool,
    /// How many of the innermost frames are of the event's function, if that calls itself. Else 0.
    recursion: usize,
    /// The sample shows that the thread has run on between the event and the interrupt.
    pub shows_skid: bool,
}

/// The instruction of an event.
#[derive(Clone, Copy)]
struct Instruction {
    ip: u64,
    /// What it does and where it ends, if it can be read and has run.
    flow: Option<(Flow, u64)>,
    function: Option<u64>,
}

impl Instruction {
    fn of(event: PreciseEvent, code: &mut impl Code) -> Self {
        let flow = event.has_run.then(|| flow_at(event.ip, code)).flatten();
        Self { ip: event.ip, flow, function: function_at(event.ip, code) }
    }

    fn returns(self) -> bool {
        matches!(self.flow, Some((Flow::Return, _)))
    }

    /// Whether the thread has certainly run further than this instruction, if it is at `ip`.
    fn is_behind(self, ip: u64) -> bool {
        match self.flow {
            Some((Flow::Next, next) | (Flow::Call(Some(next)) | Flow::Jump(Some(next)), _)) => {
                ip != next
            }
            Some((Flow::Branch(target), next)) => ip != target && ip != next,
            _ => false,
        }
    }
}

fn text_at(address: u64, code: &mut impl Code) -> Option<Text> {
    match code.find(address) {
        CodeLocation::Binary(tables, address) => tables.text(address, LONGEST_INSTRUCTION),
        CodeLocation::Jit => Text::generated(code, address, LONGEST_INSTRUCTION),
        CodeLocation::Unopened | CodeLocation::Nothing => None,
    }
}

fn flow_at(address: u64, code: &mut impl Code) -> Option<(Flow, u64)> {
    flow(text_at(address, code)?.at(0), address)
}

impl Unwinder {
    /// Replaces `out` with the stack of a precise event, whose instruction stays the innermost frame.
    ///
    /// If the callers cannot be shown to be that instruction's, it is the only frame.
    pub fn unwind_precise(
        &mut self,
        event: PreciseEvent,
        registers: &Registers,
        memory: &impl Memory,
        code: &mut impl Code,
        out: &mut Unwound,
    ) {
        let sp = registers.sp().filter(|_| registers.arch == Arch::X86_64);
        let is_in_place = event.interrupted_at == Some(event.ip);
        let Some(sp) = sp.filter(|_| event.has_run || !is_in_place) else {
            return self.unwind(registers, memory, code, out);
        };
        let instruction = Instruction::of(event, code);
        let mut shows_skid = event.interrupted_at.is_some_and(|ip| instruction.is_behind(ip));

        if is_in_place {
            let call_match = self.try_from(instruction, registers, memory, code, out);
            if call_match != CallMatch::Contradicted {
                return self.conclude(instruction, (call_match, false), code, out);
            }
        }

        // Suppose that the registers are those that the instruction has left.
        out.clear();
        let mut call_match = match instruction.flow {
            Some((Flow::Return, _)) if event.interrupted_at.is_some() => CallMatch::Contradicted,
            Some((Flow::Return, _)) => self.after_return(instruction, registers, memory, code, out),
            Some((Flow::Call(_), next)) if memory.word(sp) == Some(next) => {
                let before = registers.moved(event.ip, sp.wrapping_add(8));
                self.try_from(instruction, &before, memory, code, out)
            }
            Some((Flow::Call(_), _)) => CallMatch::Contradicted,
            Some((Flow::Next, next)) => {
                self.try_from(instruction, &registers.moved(next, sp), memory, code, out)
            }
            _ => self.try_from(instruction, &registers.moved(event.ip, sp), memory, code, out),
        };

        let is_too_deep = call_match == CallMatch::Contradicted
            && !instruction.returns()
            && out.chain == [event.ip]
            && out.quality == StackQuality::Truncated(Truncation::StackCopyEnded);
        // If the function has been called again, the stack is that of the later call.
        if let Some(ip) =
            event.interrupted_at.filter(|_| call_match == CallMatch::Confirmed && shows_skid)
            && instruction.function.is_some()
            && function_at(ip, code) == instruction.function
            && !self.may_follow(instruction, ip, code)
        {
            call_match = CallMatch::Possible;
        }

        // Suppose that the registers are those of the interrupt.
        if let Some(ip) = event.interrupted_at.filter(|_| call_match != CallMatch::Confirmed) {
            let mut later = Unwound::default();
            self.unwind(&registers.moved(ip, sp), memory, code, &mut later);
            let found = match self.judge_stack(ip, &later, code) {
                CallMatch::Contradicted => CallMatch::Contradicted,
                _ => self.undo_skid(instruction, &mut later, false, code),
            };
            if found != CallMatch::Contradicted {
                (*out, call_match) = (later, found);
            } else if instruction.returns() {
                call_match = self.after_return(instruction, registers, memory, code, out);
            }
        }

        // Suppose that the registers are from somewhere else in the same frame.
        if call_match == CallMatch::Contradicted {
            // A caller that was itself called through a pointer may be missed without any skid.
            shows_skid |= event.interrupted_at.is_none() && !instruction.returns() && !is_too_deep;
            let mut places = [event.ip].into_iter().chain(instruction.flow.map(|(_, next)| next));
            let fits = places.any(|ip| {
                let there = registers.moved(ip, sp);
                self.try_from(instruction, &there, memory, code, out) == CallMatch::Confirmed
                    && out.chain.len() > 1
            });
            call_match = if fits { CallMatch::Confirmed } else { call_match };
        }
        self.conclude(instruction, (call_match, shows_skid), code, out);
        if call_match == CallMatch::Contradicted && is_too_deep && !shows_skid {
            out.quality = StackQuality::Truncated(Truncation::StackCopyEnded);
        }
    }

    fn conclude(
        &mut self,
        instruction: Instruction,
        (call_match, shows_skid): (CallMatch, bool),
        code: &mut impl Code,
        out: &mut Unwound,
    ) {
        if call_match == CallMatch::Contradicted {
            out.clear();
            out.chain.push(instruction.ip);
            out.cut_for_skid();
        }
        let analysis = instruction.function.and_then(|it| self.analyses.get::<X86_64>(it, code));
        let calls_itself =
            analysis.is_some_and(|it| it.calls.iter().any(|&(_, target)| target == 0));
        let is_own = |caller: &&u64| {
            instruction.function.is_some()
                && function_at(caller.wrapping_sub(1), code) == instruction.function
        };
        let own_callers = out.chain[1..].iter().take_while(is_own).count();
        let recursion = if calls_itself || own_callers > 0 { 1 + own_callers } else { 0 };
        out.skid =
            Some(SkidInfo { is_assumed: call_match == CallMatch::Possible, recursion, shows_skid });
    }

    /// Makes a chain of frame pointers, which starts where the interrupt arrived, that of a precise event.
    ///
    /// It stays as it is if the event's code cannot be read, since then nothing tells its function.
    pub fn tie_chain(&mut self, event: PreciseEvent, code: &mut impl Code, chain: &mut Unwound) {
        let Some(&ip) = chain.chain.first() else { return };
        if ip == event.ip || text_at(event.ip, code).is_none() {
            return;
        }
        let instruction = Instruction::of(event, code);
        let call_match = self.undo_skid(instruction, chain, true, code);
        self.conclude(instruction, (call_match, instruction.is_behind(ip)), code, chain);
    }

    /// Unwinds from `registers`, which are supposed to be in the frame of `instruction`.
    fn try_from(
        &mut self,
        instruction: Instruction,
        registers: &Registers,
        memory: &impl Memory,
        code: &mut impl Code,
        out: &mut Unwound,
    ) -> CallMatch {
        self.unwind(registers, memory, code, out);
        out.chain[0] = instruction.ip;
        self.judge_stack(instruction.ip, out, code)
    }

    /// Whether the code confirms that `stack` is that of a thread at `ip`.
    fn judge_stack(&mut self, ip: u64, stack: &Unwound, code: &mut impl Code) -> CallMatch {
        use Truncation::{BadFrame, NoBinary, NoUnwindInfo};
        match (stack.chain.len(), stack.quality) {
            (_, StackQuality::Truncated(BadFrame)) => return CallMatch::Contradicted,
            // It names no caller that could be false.
            (1, StackQuality::Complete | StackQuality::Truncated(NoBinary | NoUnwindInfo)) => {
                return CallMatch::Confirmed;
            }
            _ => {}
        }
        let (mut inside, mut first) = (ip, None);
        for &caller in stack.chain.iter().skip(1).take(CHECKED_CALLS) {
            // A virtual machine names its frames by made-up addresses, which lie above all real ones.
            if caller == UNKNOWN_CALLER || caller >> 57 != 0 {
                return first.unwrap_or(CallMatch::Possible);
            }
            if self.cache.callee::<X86_64>(caller, code) == Callee::None {
                // A signal's trampoline follows no call, and the frame after it has made none.
                let is_signal = self.returns_to_signal_frame(caller.wrapping_sub(1), code);
                let so_far = first.unwrap_or(CallMatch::Possible);
                return if is_signal { so_far } else { CallMatch::Contradicted };
            }
            let call_match = self.check_caller(caller, inside, code);
            if call_match == CallMatch::Contradicted {
                return call_match;
            }
            (inside, first) = (caller.wrapping_sub(1), first.or(Some(call_match)));
        }
        first.unwrap_or(CallMatch::Contradicted)
    }
}

impl Unwound {
    /// Drops the callers that are true only if there was no skid. With `may_guess`, marks them as guesses instead.
    pub fn allow_for_skid(&mut self, may_guess: bool) {
        let Some(SkidInfo { is_assumed, recursion, .. }) =
            self.skid.filter(|_| self.chain.len() > 1)
        else {
            return;
        };
        if may_guess && self.quality == StackQuality::Complete && (is_assumed || recursion > 0) {
            (self.quality, self.guessed) = (StackQuality::Inferred, Some(self.chain.len() - 1));
        } else if is_assumed {
            self.cut_for_skid();
        } else if recursion > 0 {
            // Meanwhile the function may have called itself, or returned to itself.
            self.replace_inner(recursion, &[self.chain[0], UNKNOWN_CALLER]);
        }
    }

    /// Leaves only the innermost frame, since its callers are of a later moment.
    fn cut_for_skid(&mut self) {
        self.chain.truncate(1);
        self.fingerprints.truncate(1);
        (self.quality, self.guessed, self.missed) =
            (StackQuality::Truncated(Truncation::Skid), None, None);
    }

    /// Puts `frames` in the place of the innermost `count`.
    fn replace_inner(&mut self, count: usize, frames: &[u64]) {
        self.chain.splice(..count, frames.iter().copied());
        if let Some(&mark) = self.fingerprints.get(count - 1) {
            self.fingerprints.splice(..count, frames.iter().map(|_| mark));
        }
    }
}
