//! The walk from a thread's innermost frame to its root.

use sampan_data::{Arch, StackQuality, Truncation};

use super::aarch64::Aarch64;
use super::architecture::Architecture;
use super::cache::{Cache, Rule};
use super::function_analysis::AnalysisCache;
use super::go::{GoWalk, SkippedCallers};
use super::no_cfi::Stepped;
use super::precise::{CallMatchCache, SkidInfo};
use super::prefetch::Prefetcher;
use super::rule::{End, Frame};
use super::x86_64::X86_64;
use super::{Code, Memory, Registers, vm};

/// The most frames of a stack. With the kernel's frames they still fit the 64 KB of a record.
pub const MAX_FRAMES: usize = 8000;

/// The placeholder in a call chain for callers that are not known. Nothing is ever mapped there.
pub const UNKNOWN_CALLER: u64 = 2;

/// More than a signal frame takes, with all vector registers and the red zone.
const MAX_SIGNAL_FRAME: u64 = 64 << 10;

/// The outcome of unwinding. Reuse it, to reuse its memory.
#[derive(Clone, Debug, Default)]
pub struct Unwound {
    /// The addresses, innermost first.
    ///
    /// The first is the instruction pointer. Each later one, less 1, lies in the instruction to
    /// name: it is a return address, or 1 more than where a signal arrived or returns.
    pub chain: Vec<u64>,
    /// Whether the chain reaches the thread's root.
    pub quality: StackQuality,
    /// How many addresses at the outer end of the chain are guesses, if any were inferred.
    pub guessed: Option<usize>,
    /// For a precise event, how sure it is that the callers are those of its instruction.
    pub skid: Option<SkidInfo>,
    /// If the chain ends for want of memory, the address that was needed.
    pub missed: Option<u64>,
    /// If the thread had left its goroutine's stack: whether the way back to the root takes a capture.
    pub needs_capture: Option<bool>,
    pub(super) go: GoWalk,
    /// One for each address that was unwound here, not joined on.
    pub(super) fingerprints: Vec<FrameFingerprint>,
}

/// What tells one call of a function from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct FrameFingerprint {
    pub sp: u64,
    /// A digest of the registers that calls preserve.
    pub registers: u32,
    /// Which of those are known. A walk through code without tables loses them.
    pub known: u32,
}

impl Unwound {
    /// Forgets the frames, and all that was known of them.
    pub fn clear(&mut self) {
        self.chain.clear();
        self.fingerprints.clear();
        self.guessed = None;
        self.skid = None;
        self.missed = None;
        (self.needs_capture, self.go) = Default::default();
    }

    /// The stack pointer of each frame that was unwound, innermost first. A frame reaches up to the next one's.
    pub fn stack_pointers(&self) -> impl ExactSizeIterator<Item = u64> + Clone {
        self.fingerprints.iter().map(|frame| frame.sp)
    }

    pub(super) fn push_unknown(&mut self) {
        self.push_joined(UNKNOWN_CALLER);
    }

    /// Adds a frame whose place on the stack is not known.
    pub(super) fn push_joined(&mut self, address: u64) {
        self.chain.push(address);
        self.fingerprints.extend(self.fingerprints.last().copied());
    }

    pub(super) fn truncate(&mut self, len: usize) {
        self.chain.truncate(len);
        self.fingerprints.truncate(len);
    }

    #[inline(always)]
    pub(super) fn push<A: Architecture>(&mut self, address: u64, frame: &Frame) {
        let values = A::PRESERVED.iter().map(|&register| frame.registers.last(register));
        let digest = values.fold(0u64, |digest, value| digest.rotate_left(11) ^ value);
        self.chain.push(address);
        self.fingerprints.push(FrameFingerprint {
            sp: frame.registers.last(A::SP),
            registers: (digest ^ digest >> 32) as u32,
            known: frame.registers.known() & A::CARRIED,
        });
    }
}

/// Unwinds stacks of any process, and caches what it learns. Keep one for each worker thread.
#[derive(Default)]
pub struct Unwinder {
    pub(super) cache: Cache,
    pub(super) analyses: AnalysisCache,
    pub(super) call_matches: CallMatchCache,
    pub(super) skipped_callers: SkippedCallers,
    prefetcher: Prefetcher,
}

impl Unwinder {
    /// An unwinder with an empty cache.
    pub fn new() -> Self {
        Self::default()
    }

    /// Replaces `out` with the stack of a thread that has these `registers`.
    pub fn unwind(
        &mut self,
        registers: &Registers,
        memory: &impl Memory,
        code: &mut impl Code,
        out: &mut Unwound,
    ) {
        out.clear();
        let (ip, sp) = (registers.ip.unwrap_or(0), registers.sp().unwrap_or(0));
        self.prefetcher.prefetch(sp, memory);
        let mut frame = Frame { ip, exact: true, slot: None, registers: registers.general.clone() };
        let end = match (registers.arch, registers.ip, registers.sp()) {
            (Arch::X86_64, Some(_), Some(_)) => self.walk::<X86_64>(&mut frame, memory, code, out),
            (Arch::Aarch64, Some(_), Some(_)) => {
                self.walk::<Aarch64>(&mut frame, memory, code, out)
            }
            (Arch::X86 | Arch::Arm, Some(_), _) => Truncation::NoUnwindInfo.into(),
            _ => Truncation::NoRegisters.into(),
        };
        self.prefetcher.learn(sp, &out.fingerprints);
        let lacks = |register| registers.general.get(register).is_none();
        let recovered = match registers.arch {
            _ if end != Truncation::NoRegisters.into() || out.chain.is_empty() => None,
            Arch::X86_64 if lacks(X86_64::FP) => self.recover::<X86_64>(&frame, memory, code, out),
            Arch::Aarch64 if lacks(Aarch64::FP) => {
                self.recover::<Aarch64>(&frame, memory, code, out)
            }
            _ => None,
        };
        if matches!(end, End::Truncated(Truncation::StackCopyEnded | Truncation::StackSwitched)) {
            out.missed = memory.last_missed();
        }
        if out.chain.is_empty() {
            out.chain.extend(registers.ip);
        }
        out.quality = match recovered.unwrap_or(end) {
            End::Root if recovered.is_some() => StackQuality::Inferred,
            End::Root => StackQuality::Complete,
            End::Truncated(reason) => StackQuality::Truncated(reason),
        };
    }

    pub(super) fn walk<A: Architecture>(
        &mut self,
        frame: &mut Frame,
        memory: &impl Memory,
        code: &mut impl Code,
        out: &mut Unwound,
    ) -> End {
        let (generation, has_vm) = (code.generation(), code.has_vm());
        let luajit = code.luajit_interpreter();
        let mut not_code = Truncation::NoBinary;
        let mut has_left_stack = false;
        loop {
            if let Some(bits) = A::ADDRESS_BITS.first() {
                frame.ip &= (1 << bits) - 1;
            }
            if frame.ip.cast_signed() <= 0 {
                // The Arm ABI ends a chain with a zero link and frame pointer. Elsewhere a zero
                // is as likely to come from a wrong table.
                let ends_chain = A::LINK.is_some() && frame.registers.get(A::FP) == Some(0);
                return if ends_chain && !frame.exact { End::Root } else { not_code.into() };
            }
            if out.chain.len() >= MAX_FRAMES {
                return Truncation::DepthLimit.into();
            }
            let is_first = out.chain.is_empty();
            let address = frame.ip + u64::from(frame.exact && !is_first);
            if has_vm && let Some(stepped) = vm::step::<A>((frame, address), memory, code, out) {
                not_code = Truncation::BadFrame;
                match stepped {
                    Ok(()) => continue,
                    Err(end) => return end,
                }
            }
            let stepped = match self.cache.rule::<A>(frame.ip, frame.exact, generation, code) {
                Rule::Compact(_) if luajit.as_ref().is_some_and(|it| it.contains(&frame.ip)) => {
                    out.push::<A>(address, frame);
                    not_code = Truncation::BadFrame;
                    self.step_lua_interpreter::<A>(
                        &luajit.clone().unwrap_or_default(),
                        frame,
                        memory,
                        code,
                    )
                }
                Rule::Compact(rule) => {
                    out.push::<A>(address, frame);
                    not_code = Truncation::BadFrame;
                    rule.step::<A>(frame, memory)
                }
                &Rule::Full(index) => {
                    let mended = (is_first && self.cache.full(index).reads_red_zone())
                        .then(|| {
                            self.without_red_zone::<A>(
                                self.cache.full(index).clone(),
                                frame,
                                memory,
                                code,
                            )
                        })
                        .flatten();
                    let rule = mended.as_ref().unwrap_or(self.cache.full(index));
                    // A handler returns to the trampoline's first instruction, after no call.
                    let address = if rule.signal && !is_first { frame.ip + 1 } else { address };
                    out.push::<A>(address, frame);
                    not_code = Truncation::BadFrame;
                    let (sp, inside) =
                        (frame.registers.last(A::SP), frame.ip - u64::from(!frame.exact));
                    let stepped = rule.step::<A>(frame, memory);
                    // With `sigaltstack`, a handler runs apart from the code that it interrupted.
                    has_left_stack |= rule.signal
                        && frame.registers.last(A::SP).wrapping_sub(sp) > MAX_SIGNAL_FRAME;
                    let is_in_doubt = stepped.is_ok() && rule.may_redirect_return();
                    if is_in_doubt && !self.may_have_called::<A>(frame, inside, code) {
                        return Truncation::BadFrame.into();
                    }
                    stepped
                }
                rule @ &(Rule::NoCfi(layout) | Rule::Generated(layout)) => {
                    out.push::<A>(address, frame);
                    not_code = Truncation::NoUnwindInfo;
                    let is_generated = matches!(rule, Rule::Generated(_));
                    if is_generated
                        && (self.step_known_jit::<A>(frame, memory, code).is_some()
                            || self.step_jit_cfi::<A>(frame, memory, code).is_some())
                    {
                        continue;
                    }
                    if let Some(interpreter) = luajit.as_ref().filter(|_| is_generated) {
                        match self.step_lua_trace::<A>(interpreter, frame, memory, code) {
                            Ok(()) => continue,
                            Err(end) if end == Truncation::StackCopyEnded.into() => return end,
                            Err(_) => {}
                        }
                    }
                    let stepped =
                        self.step_without_cfi::<A>((layout, is_generated), frame, memory, code);
                    if stepped == Ok(Stepped::OuterFrame) && out.chain.len() < MAX_FRAMES {
                        out.push_unknown();
                    }
                    stepped.map(drop)
                }
                &Rule::Go(rule) => {
                    out.push::<A>(address, frame);
                    not_code = Truncation::BadFrame;
                    self.step_go(rule, frame, memory, code, out)
                }
                &Rule::End(end) => {
                    out.push::<A>(address, frame);
                    Err(end)
                }
                Rule::NotCode => match without_pac::<A>(frame.ip).find(|&ip| ip != frame.ip) {
                    Some(ip) if !frame.exact && ip != 0 => {
                        frame.ip = ip;
                        Ok(())
                    }
                    _ => Err(not_code.into()),
                },
            };
            if let Err(end) = stepped {
                let is_elsewhere = has_left_stack && end == Truncation::StackCopyEnded.into();
                return if is_elsewhere { Truncation::StackSwitched.into() } else { end };
            }
        }
    }
}

/// The addresses that a return address may stand for without its pointer authentication code (PAC).
///
/// A PAC fills the bits that addresses do not use, and a recording does not say which those are.
pub(super) fn without_pac<A: Architecture>(value: u64) -> impl Iterator<Item = u64> {
    let masked = A::ADDRESS_BITS.iter().map(move |bits| value & ((1 << bits) - 1));
    masked.chain(A::ADDRESS_BITS.is_empty().then_some(value))
}
