//! Reads a sample's call chain as frames, and interns them as a stack of the profile.

use sampan_data::{CpuMode, Sample, StackQuality, context};
use sampan_profile::{LocationId, ModuleKind, ProfileBuilder, StackId};

use crate::symbolize::GENERATED_CODE;

/// An address to symbolize, and whether it is the kernel's, a process's or a guest's.
pub(crate) type FrameAddress = (CpuMode, u64);

/// The frames of `sample`, innermost first, without the `PERF_CONTEXT_*` markers between them.
pub(crate) fn frame_addresses(sample: &Sample, frames: &mut Vec<FrameAddress>) {
    frames.clear();
    let (mut mode, mut exact) = (sample.mode, true);
    for &entry in &sample.callchain {
        if let Some(next) = context::mode(entry) {
            (mode, exact) = (next, true);
        } else if entry != 0 {
            // A return address may belong to the next line, or to the next function. The call lies before it.
            frames.push((mode, entry - u64::from(!exact)));
            exact = false;
        }
    }
    // The chain starts where the interrupt arrived; a precise sample knows better where the event happened.
    match frames.first_mut() {
        Some(&mut (mode, GENERATED_CODE)) if mode == sample.mode => {}
        Some(first) if first.0 == sample.mode && sample.ip != 0 => first.1 = sample.ip,
        Some(_) if sample.ip == 0 || sample.mode == CpuMode::Unknown => {}
        _ => frames.insert(0, (sample.mode, sample.ip)),
    }
}

/// Replaces the user frames of `sample` with the LBR call stack, if it has one.
pub(crate) fn chain_from_branches(sample: &mut Sample) {
    let Some(newest) = sample.branches().first().map(|branch| branch.to) else { return };
    let chain = &mut sample.callchain;
    let user = chain.iter().position(|&entry| entry == context::USER).unwrap_or(chain.len());
    // The kernel's walk by frame pointer starts at the right place, whatever it finds after that.
    let here = chain.get(user + 1).copied().or((sample.mode == CpuMode::User).then_some(sample.ip));
    chain.truncate(user);
    chain.extend([context::USER, here.unwrap_or(newest)]);
    // A chain holds return addresses, which are looked up by the byte before them.
    let calls = sample.details.iter().flat_map(|details| &details.branches);
    chain.extend(calls.filter(|call| call.from != 0).map(|call| call.from.saturating_add(1)));
}

/// Moves the first user frame from the instruction after a system call, which may be on the next line or in another
/// inlined function, back into the call.
pub(super) fn step_back_into_syscall(sample: &mut Sample) {
    let mut user = sample.callchain.iter_mut().skip_while(|entry| **entry != context::USER);
    if let Some(ip) = user.nth(1).filter(|ip| **ip != GENERATED_CODE) {
        let inside = ip.saturating_sub(1);
        sample.ip = if sample.ip == *ip { inside } else { sample.ip };
        *ip = inside;
    }
}

/// Whether the frame at `index` is the byte before a return address.
pub(crate) fn is_return_address(frames: &[FrameAddress], index: usize) -> bool {
    index > 0 && frames[index - 1].0 == frames[index].0
}

/// The start and the end of each branch in turn. A branch does not say whose code they lie in.
pub(crate) fn branch_addresses(sample: &Sample) -> impl Iterator<Item = FrameAddress> {
    let is_guest = matches!(sample.mode, CpuMode::GuestKernel | CpuMode::GuestUser);
    let mode = if is_guest { CpuMode::GuestUser } else { CpuMode::Unknown };
    sample.branches().iter().flat_map(move |branch| [(mode, branch.from), (mode, branch.to)])
}

/// The frame that shows where the guesses in a stack begin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct InferenceMarker {
    /// How many of the stack's frames lie on its inner side.
    pub(crate) depth: usize,
    pub(crate) name: &'static str,
}

impl InferenceMarker {
    /// Stands between the frames that are certain and their guessed callers.
    pub(crate) const CALLERS: &str = "[inferred]";
    /// Stands at the root of a stack of which any part may be a guess.
    pub(crate) const STACK: &str = "[inferred stack]";

    /// The marker of a sample that has this many `frames`, if it holds a guess.
    #[inline]
    pub(crate) fn of(sample: &Sample, frames: usize) -> Option<Self> {
        match sample.guessed_frames.map(usize::from) {
            Some(0) => None,
            None if sample.quality != StackQuality::Inferred => None,
            Some(count) if count < frames => {
                Some(Self { depth: frames - count, name: Self::CALLERS })
            }
            _ => Some(Self { depth: frames, name: Self::STACK }),
        }
    }
}

/// A thread's latest stack. The next one mostly has the same outer frames, which then need no look-up.
#[derive(Default)]
pub(crate) struct RecentStack {
    /// The generations of the process's and the kernel's address spaces.
    generations: [u64; 2],
    /// Outermost first, each with the stack that ends in it.
    frames: Vec<(FrameAddress, StackId)>,
}

impl RecentStack {
    /// The stack of `sample`, whose frames are at `frames`.
    pub(crate) fn intern(
        &mut self,
        (sample, frames): (&Sample, &[FrameAddress]),
        generations: [u64; 2],
        builder: &mut ProfileBuilder,
        mut locate: impl FnMut(FrameAddress, &mut ProfileBuilder) -> LocationId,
    ) -> StackId {
        let marker = InferenceMarker::of(sample, frames.len());
        let (inner, outer) = frames.split_at(marker.map_or(0, |marker| marker.depth));
        let stack = self.intern_frames(outer, generations, builder, &mut locate);
        let Some(marker) = marker else { return stack };
        // A location without a name is shown as its module.
        let module = builder.module(marker.name, None, ModuleKind::Unknown);
        let (location, _) = builder.location(module, 0);
        let marked = builder.push(stack, location);
        inner.iter().rev().fold(marked, |stack, &frame| {
            let location = locate(frame, builder);
            builder.push(stack, location)
        })
    }

    fn intern_frames(
        &mut self,
        frames: &[FrameAddress],
        generations: [u64; 2],
        builder: &mut ProfileBuilder,
        mut locate: impl FnMut(FrameAddress, &mut ProfileBuilder) -> LocationId,
    ) -> StackId {
        if std::mem::replace(&mut self.generations, generations) != generations {
            self.frames.clear();
        }
        let pairs = self.frames.iter().zip(frames.iter().rev());
        let shared = pairs.take_while(|(known, frame)| known.0 == **frame).count();
        self.frames.truncate(shared);
        let mut stack = self.frames.last().map_or(StackId::EMPTY, |frame| frame.1);
        for &frame in frames.iter().rev().skip(shared) {
            let location = locate(frame, builder);
            stack = builder.push(stack, location);
            self.frames.push((frame, stack));
        }
        stack
    }
}

#[cfg(test)]
mod tests {
    use CpuMode::{GuestKernel, Kernel, User};

    use super::*;

    fn frames_of(mode: CpuMode, ip: u64, callchain: &[u64]) -> Vec<FrameAddress> {
        let (mut sample, mut found) = (Sample::default(), Vec::new());
        (sample.mode, sample.ip, sample.callchain) = (mode, ip, callchain.to_vec());
        frame_addresses(&sample, &mut found);
        found
    }

    #[test]
    fn markers_are_never_frames_and_each_starts_with_an_exact_address() {
        let chain = [context::KERNEL, 900, 800, context::USER, 50, 40, 0];
        assert_eq!(
            frames_of(Kernel, 900, &chain),
            [(Kernel, 900), (Kernel, 799), (User, 50), (User, 39)]
        );
        assert_eq!(
            frames_of(GuestKernel, 7, &[2048u64.wrapping_neg(), context::GUEST_KERNEL, 7]),
            [(GuestKernel, 7)]
        );
    }

    #[test]
    fn the_sampled_instruction_is_always_the_innermost_frame() {
        assert_eq!(frames_of(User, 50, &[]), [(User, 50)]);
        assert_eq!(frames_of(User, 48, &[context::USER, 50, 40]), [(User, 48), (User, 39)]);
        assert_eq!(frames_of(Kernel, 900, &[context::USER, 50]), [(Kernel, 900), (User, 50)]);
    }
}
