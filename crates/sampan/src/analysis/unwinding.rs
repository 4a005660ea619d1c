//! Replaces a sample's registers and stack copy with its call chain.

use bytes::Bytes;
use sampan_data::{Arch, CpuMode, Pid, Sample, StackQuality, Tid, Truncation, context};
use sampan_stack::elf::FileOffset;
use sampan_stack::unwind::{
    Bridger, Code, Joiner, Place, PreciseEvent, Registers, StackCopy, Unwinder, Unwound,
};

use super::live_memory::LiveMemory;
use super::module::Origin;
use super::parallel;
use super::skid::{Evidence, KernelFrames, KernelFunctions};
use super::tasks::Space;

/// How many samples a thread takes at once. Fewer would not repay starting it.
const SHARE: usize = 16;

struct MappedCode<'a> {
    space: &'a Space,
    thread: Tid,
    live: Option<&'a LiveMemory>,
}

impl Code for MappedCode<'_> {
    fn generation(&self) -> u64 {
        self.space.generation()
    }

    fn find(&mut self, address: u64) -> Place<'_> {
        let Some(region) = self.space.find(address) else { return Place::Nothing };
        let Origin::File(file) = &region.content.origin else { return Place::Generated };
        let Some(binary) = file.binary() else { return Place::Unopened };
        match binary.elf().address_of(FileOffset(region.offset_of(address))) {
            Some(address) => Place::Binary(binary.tables(), address),
            None => Place::Generated,
        }
    }

    fn read_generated(&mut self, address: u64, len: u64) -> Option<Bytes> {
        self.live?.read(self.thread, address, len)
    }
}

pub(crate) struct Unwinding {
    arch: Arch,
    unwinder: Unwinder,
    /// One for each thread of [`Self::unwind_all`], and a stack for each of its samples.
    helpers: Vec<Unwinder>,
    walked: Vec<Unwound>,
    /// `None` unless callers may be guessed from what was read at another moment.
    inference: Option<(Joiner, Bridger)>,
    /// `None` for a finished recording, whose processes are gone.
    live: Option<LiveMemory>,
    unwound: Unwound,
    /// By event, whether it was opened with `precise_ip`. At level 1, its samples do not say so.
    precise_events: Vec<bool>,
    skid: Evidence,
    kernel_frames: KernelFrames,
}

/// Whether the sample's instruction pointer may be of an earlier moment than its stack. Only x86's drivers make such.
fn is_precise(arch: Arch, precise_events: &[bool], sample: &Sample) -> bool {
    let may_be = sample.exact_ip || precise_events.get(sample.event) == Some(&true);
    may_be && arch == Arch::X86_64 && sample.ip != 0
}

/// Where the kernel's chain of user frames lies in a sample's.
fn user_frames(sample: &Sample) -> Option<std::ops::RangeFrom<usize>> {
    Some(sample.callchain.iter().position(|&entry| entry == context::USER)? + 1..)
}

fn user_event(sample: &Sample) -> PreciseEvent {
    let first = user_frames(sample).and_then(|frames| sample.callchain[frames].first().copied());
    PreciseEvent { ip: sample.ip, has_run: sample.exact_ip, interrupted_at: first }
}

impl Unwinding {
    pub(crate) fn new(arch: Arch, is_live: bool) -> Self {
        Self {
            arch,
            unwinder: Unwinder::new(),
            helpers: Vec::new(),
            walked: Vec::new(),
            inference: None,
            live: is_live.then(LiveMemory::default),
            unwound: Unwound::default(),
            precise_events: Vec::new(),
            skid: Evidence::default(),
            kernel_frames: KernelFrames::default(),
        }
    }

    /// Learns the next event.
    pub(crate) fn add_event(&mut self, is_precise: bool) {
        self.precise_events.push(is_precise);
    }

    pub(crate) fn know_kernel(&mut self, functions: KernelFunctions) {
        self.kernel_frames.functions = Some(functions);
    }

    #[inline]
    pub(crate) fn is_precise(&self, sample: &Sample) -> bool {
        is_precise(self.arch, &self.precise_events, sample)
    }

    /// Whether it is a sample of ours that has the kernel's chain of user frames only to tell where that starts.
    pub(crate) fn has_chain_as_hint(&self, sample: &Sample) -> bool {
        self.live.is_some() && sample.user_regs.is_some()
    }

    /// Makes the call chain that the kernel gave a precise sample that of its event.
    pub(crate) fn tie_chain(&mut self, sample: &mut Sample, space: &Space) {
        self.kernel_frames.tie(sample);
        let (event, chain) = (user_event(sample), &mut self.unwound);
        let is_tied = event.interrupted_at.is_none_or(|ip| ip == sample.ip);
        let Some(frames) = user_frames(sample).filter(|_| sample.mode == CpuMode::User && !is_tied)
        else {
            return;
        };
        chain.clear();
        chain.chain.extend(sample.callchain.drain(frames));
        chain.quality = sample.quality;
        let mut code = MappedCode { space, thread: sample.tid, live: self.live.as_ref() };
        self.unwinder.tie_chain(event, &mut code, chain);
        self.skid.note(sample.event, chain.tie);
        if self.skid.shows_skid(sample.event, chain.tie) {
            chain.allow_for_skid(false);
        }
        sample.callchain.extend_from_slice(&chain.chain);
        sample.quality = chain.quality;
    }

    pub(crate) fn infer_stacks(&mut self, infer: bool) {
        self.inference = infer.then(Default::default);
    }

    /// Samples must come in time order, and `space` must be the process's at that time.
    pub(crate) fn unwind(&mut self, sample: &mut Sample, space: &Space) {
        let mut code = MappedCode { space, thread: sample.tid, live: self.live.as_ref() };
        let is_precise = self.is_precise(sample);
        walk((self.arch, is_precise), sample, &mut code, &mut self.unwinder, &mut self.unwound);
        self.skid.note(sample.event, self.unwound.tie);
        self.complete(sample, space);
    }

    /// The same for many samples. Only joining needs their order, so they are walked on several threads.
    pub(crate) fn unwind_all<'a>(
        &mut self,
        samples: &mut [&mut Sample],
        threads: usize,
        space_of: impl Fn(Pid) -> &'a Space + Sync,
    ) {
        let threads = threads.min(samples.len().div_ceil(SHARE));
        self.helpers.resize_with(threads.max(self.helpers.len()), Unwinder::new);
        self.walked.resize_with(samples.len().max(self.walked.len()), Unwound::default);
        let (arch, jobs) = (self.arch, samples.chunks(SHARE).zip(self.walked.chunks_mut(SHARE)));
        let (is_live, precise_events) = (self.live.is_some(), &self.precise_events);
        parallel::share(&mut self.helpers[..threads], jobs, |unwinder, (samples, stacks)| {
            let live = is_live.then(LiveMemory::default);
            for (sample, stack) in samples.iter().zip(stacks) {
                let space = space_of(sample.pid);
                let mut code = MappedCode { space, thread: sample.tid, live: live.as_ref() };
                let is_precise = is_precise(arch, precise_events, sample);
                walk((arch, is_precise), sample, &mut code, unwinder, stack);
            }
        });
        // What later samples show of an event's skid holds for its first ones too.
        for (sample, stack) in samples.iter().zip(&self.walked) {
            self.skid.note(sample.event, stack.tie);
        }
        for (index, sample) in samples.iter_mut().enumerate() {
            std::mem::swap(&mut self.unwound, &mut self.walked[index]);
            self.complete(sample, space_of(sample.pid));
        }
    }

    /// Puts the stack that was just walked into its sample, with the callers that may be guessed.
    fn complete(&mut self, sample: &mut Sample, space: &Space) {
        let (stack, is_precise) = (std::mem::take(&mut sample.user_stack), self.is_precise(sample));
        if is_precise {
            self.kernel_frames.tie(sample);
        }
        let Some(registers) = sample.user_regs.take() else {
            // A kernel thread has no user frames to miss.
            let in_kernel_only = space.regions().next().is_none();
            sample.quality = if in_kernel_only {
                StackQuality::Complete
            } else {
                StackQuality::Truncated(Truncation::NoRegisters)
            };
            return;
        };
        let registers = Registers::from_sample(self.arch, &registers);
        let was_shortened = sample.quality == StackQuality::Truncated(Truncation::Shed);
        if self.skid.shows_skid(sample.event, self.unwound.tie) {
            self.unwound.allow_for_skid(self.inference.is_some());
        }
        if let Some((joiner, bridger)) = &mut self.inference {
            let memory = StackCopy::new(registers.sp().unwrap_or(0), &stack);
            joiner.join(sample.tid, &mut self.unwound, &memory);
            // Reading the live stack takes longer than a recorder that sheds load can afford.
            if let Some(live) = self.live.as_ref().filter(|_| !was_shortened) {
                let mut code = MappedCode { space, thread: sample.tid, live: Some(live) };
                let live = live.stack(sample.tid);
                bridger.bridge(sample.tid, &mut self.unwound, &live, &mut self.unwinder, &mut code);
            }
        }
        // Late in `execve` the registers are still the old program's, and the new one has no frame yet.
        let is_unmapped = |ip| space.find(ip).is_none();
        let has_no_stack = stack.is_empty() && sample.quality == StackQuality::Unknown;
        if sample.mode == CpuMode::Kernel && has_no_stack && registers.ip().is_some_and(is_unmapped)
        {
            self.unwound.chain.clear();
            self.unwound.quality = StackQuality::Complete;
        }

        if let Some(user) = sample.callchain.iter().position(|&entry| entry == context::USER) {
            // Without the binary, or in 32-bit code, the recorder's walk of frame pointers gets further.
            let is_cut = matches!(self.unwound.quality, StackQuality::Truncated(why) if why != Truncation::Skid);
            let recorded = sample.callchain.len() - user - 1;
            if self.live.is_none() && is_cut && recorded > self.unwound.chain.len() {
                if is_precise {
                    self.tie_chain(sample, space);
                }
                return;
            }
            sample.callchain.truncate(user);
        }
        if !self.unwound.chain.is_empty() {
            sample.callchain.reserve_exact(1 + self.unwound.chain.len());
            sample.callchain.push(context::USER);
            sample.callchain.extend_from_slice(&self.unwound.chain);
            sample.guessed_frames = self.unwound.guessed.map(|count| count as u16);
        }
        if !(was_shortened
            && self.unwound.quality == StackQuality::Truncated(Truncation::StackCopyEnded))
        {
            sample.quality = self.unwound.quality;
        }
    }

    /// Forgets the stack of a thread that has exited or has replaced its program.
    pub(crate) fn forget(&mut self, tid: Tid) {
        if let Some((joiner, bridger)) = &mut self.inference {
            joiner.forget(tid);
            bridger.forget(tid);
        }
        if let Some(live) = &mut self.live {
            live.forget(tid);
        }
    }
}

fn walk(
    (arch, is_precise): (Arch, bool),
    sample: &Sample,
    code: &mut MappedCode,
    unwinder: &mut Unwinder,
    out: &mut Unwound,
) {
    let Some(registers) = &sample.user_regs else { return out.clear() };
    let registers = Registers::from_sample(arch, registers);
    let memory = StackCopy::new(registers.sp().unwrap_or(0), &sample.user_stack);
    // After an event in the kernel, the user registers are those with which the thread entered it.
    if is_precise && sample.mode == CpuMode::User {
        unwinder.unwind_precise(user_event(sample), &registers, &memory, code, out);
    } else {
        unwinder.unwind(&registers, &memory, code, out);
    }
}
