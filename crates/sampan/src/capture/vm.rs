//! A virtual machine in one process, with the walker that all threads of the pipeline share.

use std::sync::{Arc, Mutex};

use sampan_capture::ProcessMemory;
use sampan_data::{Mmap, Sample, Tid};
use sampan_runtimes::{Frame, FunctionTable, Reading, ThreadName, VmWalker};
use sampan_stack::elf::FileOffset;
use sampan_stack::unwind::{VmFrame, VmStep};

use super::LiveCapture;
use crate::clock;
use crate::lock::lock;
use crate::symbolize::{Binary, RuntimeAddress, RuntimeFrame};

pub(crate) struct LoadedVm {
    pub(crate) binary: Arc<Binary>,
    /// Its index in [`LANGUAGES`](sampan_runtimes::LANGUAGES).
    language: usize,
    bias: u64,
    state: Mutex<State>,
}

struct State {
    walker: Box<dyn VmWalker>,
    /// That of the function table when the walker was made.
    epoch: u32,
    /// The latest [`VmWalker::learnt_at`] that has been reported.
    learnt_at: u64,
    memory: ProcessMemory,
    read_at: u64,
    frames: Vec<Frame>,
}

impl LoadedVm {
    /// The one that a mapping of `binary` loads, if any.
    pub(crate) fn mapped_by(mmap: &Mmap, binary: &Arc<Binary>) -> Option<Self> {
        binary.vm()?;
        let address = binary.elf().address_of_mapping(FileOffset(mmap.offset), mmap.len)?;
        Self::new(binary, mmap.start.wrapping_sub(address.0))
    }

    /// That of a forked child, whose memory goes its own way.
    pub(crate) fn forked(&self) -> Option<Self> {
        Self::new(&self.binary, self.bias)
    }

    fn new(binary: &Arc<Binary>, bias: u64) -> Option<Self> {
        let (language, vm) = binary.vm()?;
        let walker = vm.as_ref().ok()?.walker(bias);
        let memory = ProcessMemory::new(Tid::NONE);
        let (epoch, learnt_at, read_at, frames) = Default::default();
        let state = Mutex::new(State { walker, epoch, learnt_at, memory, read_at, frames });
        Some(Self { binary: binary.clone(), language: *language, bias, state })
    }

    /// Steps through a frame of `sample`, and puts the made-up addresses of its functions into `entries`.
    pub(crate) fn step<'a>(
        &self,
        (frame, in_binary): (&VmFrame, Option<u64>),
        sample: &Sample,
        functions: &FunctionTable,
        entries: &'a mut Vec<u64>,
    ) -> Option<VmStep<'a>> {
        let State { walker, epoch, memory, read_at, frames, .. } = &mut *lock(&self.state);
        // A new walker asks again for the number of each function that still runs.
        if std::mem::replace(epoch, functions.epoch()) != *epoch {
            *walker = self.binary.vm()?.1.as_ref().ok()?.walker(self.bias);
        }
        let sampled_at = sample.time.unwrap_or(*read_at);
        // All samples of a batch are older than its first reading, and share it.
        if *read_at == 0 || sampled_at > *read_at {
            *read_at = clock::now().max(sampled_at);
            memory.renew(sample.pid.main_thread());
        }
        frames.clear();
        let mut reading =
            Reading { memory, sampled_at, read_at: *read_at, now: &clock::now, functions };
        let caller = walker.step(frame, in_binary, &mut reading, frames)?;
        entries.clear();
        entries.extend(frames.iter().map(|&frame| {
            RuntimeAddress { language: self.language, frame: RuntimeFrame::of(frame) }.entry()
        }));
        let is_named = caller.is_ok() || !entries.is_empty();
        let replaces_address = in_binary.is_none() && is_named && !walker.keeps_address();
        Some(VmStep { entries, replaces_address, caller, has_exact_sp: walker.has_exact_sp() })
    }

    /// Tells `capture` what the walker has learnt.
    pub(crate) fn report(&self, capture: &LiveCapture) {
        let State { walker, learnt_at, .. } = &mut *lock(&self.state);
        walker.take_unreadable().inspect(|name| capture.warn_of_version(name));
        if std::mem::replace(learnt_at, walker.learnt_at()) < *learnt_at {
            capture.note_new_code(*learnt_at);
        }
    }

    pub(crate) fn thread_names(&self, memory: &mut ProcessMemory) -> Vec<ThreadName> {
        lock(&self.state).walker.thread_names(memory)
    }
}
