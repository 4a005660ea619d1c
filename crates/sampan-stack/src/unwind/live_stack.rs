//! Completes stacks that end in a frame which no copy can span, by reading the live thread's stack.
//!
//! A frame larger than the copy hides its callers from every sample, and so does one with a page
//! that was never touched, where the kernel stops copying. The thread has run on since the sample,
//! so what its stack holds now counts only if it still shows that function at that place, and only
//! while the function has never been seen there under other callers.

use rustc_hash::FxHashMap;
use sampan_data::{Arch, StackQuality, Tid, Truncation};

use super::aarch64::Aarch64;
use super::architecture::Architecture;
use super::cache::Rule;
use super::call_targets::direct_call_target;
use super::code::function_at;
use super::rule::{End, Frame};
use super::walk::{FrameFingerprint, without_pac};
use super::x86_64::X86_64;
use super::{Code, MAX_FRAMES, Memory, Unwinder, Unwound};

/// The most that the kernel copies for `PERF_SAMPLE_STACK_USER`.
const COPY: u64 = 64 << 10;

/// The smallest frame that can hold an untouched page.
const PAGE: u64 = 4096;

/// The most frames that are remembered for a thread.
const MAX_LARGE_FRAMES: usize = 16;

/// A large frame, and the callers that were read above it.
struct LargeFrame {
    /// The function's run-time address and the frame's CFA.
    key: (u64, u64),
    /// `None` once two reads of the live stack have differed.
    callers: Option<Vec<u64>>,
    /// The call that the function was making in the latest sample that a read of the live stack confirmed.
    call: (u64, FrameFingerprint),
}

/// Completes the stacks that a [`StackStitcher`](super::StackStitcher) cannot, while their process lives.
#[derive(Default)]
pub struct LiveStackExtender {
    large_frames: FxHashMap<Tid, Vec<LargeFrame>>,
    outer: Unwound,
}

impl LiveStackExtender {
    /// One that knows no thread yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Completes `stack` if it was cut in a large frame. Only then is the `live` memory read.
    pub fn extend(
        &mut self,
        thread: Tid,
        stack: &mut Unwound,
        live: &impl Memory,
        unwinder: &mut Unwinder,
        code: &mut impl Code,
    ) {
        if stack.quality != StackQuality::Truncated(Truncation::StackCopyEnded) {
            return;
        }
        let callers = match stack.cut {
            Some((Arch::X86_64, _)) => self.callers::<X86_64>(thread, stack, live, unwinder, code),
            Some((Arch::Aarch64, _)) => {
                self.callers::<Aarch64>(thread, stack, live, unwinder, code)
            }
            _ => None,
        };
        if let Some(callers) = callers.filter(|found| stack.chain.len() + found.len() <= MAX_FRAMES)
        {
            stack.chain.extend_from_slice(callers);
            stack.guessed = Some(stack.guessed.unwrap_or(0) + callers.len());
            stack.quality = StackQuality::Inferred;
        }
    }

    /// Forgets a thread that has exited or has replaced its program.
    pub fn forget(&mut self, thread: Tid) {
        self.large_frames.remove(&thread);
    }

    fn callers<A: Architecture>(
        &mut self,
        thread: Tid,
        stack: &Unwound,
        live: &impl Memory,
        unwinder: &mut Unwinder,
        code: &mut impl Code,
    ) -> Option<&[u64]> {
        let (_, frame) = stack.cut.as_ref()?;
        let call = (frame.ip, *stack.fingerprints.last()?);
        let cfa = match unwinder.cache.rule::<A>(frame.ip, frame.exact, code.generation(), code) {
            Rule::Compact(rule) => rule.cfa::<A>(frame).ok()?,
            _ => return None,
        };
        // On aarch64 a return address lies at the low end of its frame, so the walk gets across a
        // large frame and is cut in its caller. Measuring from that address covers both.
        let size = cfa.checked_sub(frame.slot.map_or(call.1.sp, |slot| slot.min(call.1.sp)))?;
        let was_within_copy = cfa.wrapping_sub(stack.fingerprints.first()?.sp) < COPY;
        if size < if was_within_copy { PAGE } else { COPY / 2 } {
            return None;
        }
        let function = function_at(frame.ip - u64::from(!frame.exact), code)?;
        let read = self.read::<A>(frame, function, live, unwinder, code);
        let read = read.then(|| &self.outer.chain[1..]);
        let large_frames = self.large_frames.entry(thread).or_default();
        let index = match large_frames.iter().position(|known| known.key == (function, cfa)) {
            Some(index) => index,
            None => {
                let callers = Some(read?.to_vec());
                large_frames.truncate(MAX_LARGE_FRAMES - 1);
                large_frames.insert(0, LargeFrame { key: (function, cfa), callers, call });
                0
            }
        };
        let known = &mut large_frames[index];
        if let Some(read) = read {
            known.callers.take_if(|callers| callers != read);
            known.call = call;
        }
        // The last samples of a call are unwound after it has returned.
        known.callers.as_deref().filter(|_| known.call == call)
    }

    /// Walks on from `frame` through `live` memory, and says whether the result can be believed.
    fn read<A: Architecture>(
        &mut self,
        frame: &Frame,
        function: u64,
        live: &impl Memory,
        unwinder: &mut Unwinder,
        code: &mut impl Code,
    ) -> bool {
        let is_calling = frame.slot.and_then(|slot| live.word(slot)).is_some_and(|value| {
            without_pac::<A>(value)
                .any(|ip| function_at(ip.wrapping_sub(1), code) == Some(function))
        });
        if !is_calling && frame.slot.is_some() {
            return false;
        }
        self.outer.clear();
        if unwinder.walk::<A>(&mut frame.clone(), live, code, &mut self.outer) != End::Root {
            return false;
        }
        let Some(&returns_to) = self.outer.chain.get(1) else { return false };
        // A direct call names the function, unless it goes to a PLT stub, which starts no function.
        let target = direct_call_target::<A>(returns_to, code);
        let named = target.filter(|&target| function_at(target, code) == Some(target));
        named.map_or(is_calling, |target| target == function)
    }
}
