//! Replaces a sample's registers and stack copy with its call chain.

use bytes::Bytes;
use sampan_data::{Arch, CpuMode, Sample, StackQuality, Tid, Truncation, context};
use sampan_stack::elf::FileOffset;
use sampan_stack::unwind::{Bridger, Code, Joiner, Place, Registers, StackCopy, Unwinder, Unwound};

use super::live_memory::LiveMemory;
use super::module::Origin;
use super::tasks::Space;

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
    joiner: Joiner,
    bridger: Bridger,
    /// `None` for a finished recording, whose processes are gone.
    live: Option<LiveMemory>,
    unwound: Unwound,
}

impl Unwinding {
    pub(crate) fn new(arch: Arch, is_live: bool) -> Self {
        Self {
            arch,
            unwinder: Unwinder::new(),
            joiner: Joiner::new(),
            bridger: Bridger::new(),
            live: is_live.then(LiveMemory::default),
            unwound: Unwound::default(),
        }
    }

    /// Samples must come in time order, and `space` must be the process's at that time.
    pub(crate) fn unwind(&mut self, sample: &mut Sample, space: &Space) {
        let stack = std::mem::take(&mut sample.user_stack);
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
        let memory = StackCopy::new(registers.sp().unwrap_or(0), &stack);
        let mut code = MappedCode { space, thread: sample.tid, live: self.live.as_ref() };
        self.unwinder.unwind(&registers, &memory, &mut code, &mut self.unwound);
        self.joiner.join(sample.tid, &mut self.unwound, &memory);
        if let Some(live) = &self.live {
            let live = live.stack(sample.tid);
            self.bridger.bridge(
                sample.tid,
                &mut self.unwound,
                &live,
                &mut self.unwinder,
                &mut code,
            );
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
            sample.callchain.truncate(user);
        }
        if !self.unwound.chain.is_empty() {
            sample.callchain.reserve_exact(1 + self.unwound.chain.len());
            sample.callchain.push(context::USER);
            sample.callchain.extend_from_slice(&self.unwound.chain);
        }
        let was_shortened = sample.quality == StackQuality::Truncated(Truncation::Shed);
        if !(was_shortened
            && self.unwound.quality == StackQuality::Truncated(Truncation::StackCopyEnded))
        {
            sample.quality = self.unwound.quality;
        }
    }

    /// Forgets the stack of a thread that has exited or has replaced its program.
    pub(crate) fn forget(&mut self, tid: Tid) {
        self.joiner.forget(tid);
        self.bridger.forget(tid);
        if let Some(live) = &mut self.live {
            live.forget(tid);
        }
    }
}
