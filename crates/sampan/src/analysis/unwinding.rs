//! Replaces a sample's registers and stack copy with its call chain.

use sampan_data::{Arch, Sample, StackQuality, Tid, Truncation, context};
use sampan_stack::elf::FileOffset;
use sampan_stack::unwind::{Code, Joiner, Place, Registers, StackCopy, Unwinder, Unwound};

use super::module::Origin;
use super::tasks::Space;

struct MappedCode<'a>(&'a Space);

impl Code for MappedCode<'_> {
    fn generation(&self) -> u64 {
        self.0.generation()
    }

    fn find(&mut self, address: u64) -> Place<'_> {
        let Some(region) = self.0.find(address) else { return Place::Nothing };
        let Origin::File(file) = &region.content.origin else { return Place::Generated };
        let Some(binary) = file.binary() else { return Place::Unopened };
        match binary.elf().address_of(FileOffset(region.offset_of(address))) {
            Some(address) => Place::Binary(binary.tables(), address),
            None => Place::Generated,
        }
    }
}

pub(crate) struct Unwinding {
    arch: Arch,
    unwinder: Unwinder,
    joiner: Joiner,
    unwound: Unwound,
}

impl Unwinding {
    pub(crate) fn new(arch: Arch) -> Self {
        Self { arch, unwinder: Unwinder::new(), joiner: Joiner::new(), unwound: Unwound::default() }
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
        self.unwinder.unwind(&registers, &memory, &mut MappedCode(space), &mut self.unwound);
        self.joiner.join(sample.tid, &mut self.unwound, &memory);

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
    }
}
