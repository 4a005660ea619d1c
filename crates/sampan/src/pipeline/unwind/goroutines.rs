//! Unwinds and names the stacks of parked goroutines, which no thread has.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use sampan_capture::Memory;
use sampan_data::{NamedFrame, Pid, Sample, StackQuality, Tid};
use sampan_stack::elf::FileOffset;
use sampan_stack::unwind::{Registers, Unwound};

use super::mapped_code::ProcessCode;
use crate::pipeline::Pipeline;
use crate::pipeline::processes::Space;

/// The most frames of the distinct stacks of one process.
const MOST_FRAMES: usize = 1 << 20;

/// A goroutine's id, what it waits for, and its frames, innermost first.
pub(crate) type Parked = (u64, Option<String>, Arc<[NamedFrame]>);

/// A process's memory without a cache, so that a second reading shows what has changed.
struct Uncached(Tid);

impl Memory for Uncached {
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> usize {
        sampan_event::memory::read(self.0, address, bytes).unwrap_or(0)
    }
}

/// The frames of a stack whose addresses are all return addresses.
fn name(stack: &Unwound, space: &Space) -> Arc<[NamedFrame]> {
    let mut frames = Vec::new();
    for address in stack.chain.iter().map(|address| address.wrapping_sub(1)) {
        let region = space.find(address);
        let found = region
            .and_then(|it| Some(it.content.binary()?.name(FileOffset(it.offset_of(address))).1));
        match found.filter(|found| !found.is_empty()) {
            Some(found) => frames
                .extend(found.into_iter().map(|it| NamedFrame::new(it.function, it.file, it.line))),
            None => frames.push(NamedFrame::new("[unknown]", None, None)),
        }
    }
    frames.extend(
        (stack.quality != StackQuality::Complete)
            .then(|| NamedFrame::new("[truncated]", None, None)),
    );
    frames.into()
}

impl Pipeline {
    /// The parked goroutines of a process, in the order of their ids, and whether those are all. Like Go's own dump, it
    /// leaves out the runtime's.
    pub(crate) fn parked_goroutines(&mut self, pid: Pid) -> (Vec<Parked>, bool) {
        let tasks = &self.processes.tasks;
        let Some((loaded, space)) = tasks.runtime(pid).zip(tasks.space(pid)) else {
            return (Vec::new(), true);
        };
        let (arch, walker, tid) =
            (self.unwinder.arch, &mut self.unwinder.walkers[0], pid.main_thread());
        let (mut parked, mut stack, mut named) = (Vec::new(), Unwound::default(), 0);
        let mut known = FxHashMap::<Vec<u64>, Arc<[NamedFrame]>>::default();
        let is_all =
            loaded.runtime.parked_goroutines(&mut Uncached(tid), loaded.bias, &mut |goroutine| {
                let mut sample = Sample::new(pid, tid, 0, goroutine.ip);
                sample.user_regs =
                    Some(Registers::sampled_ip_and_sp(arch, goroutine.ip, goroutine.sp));
                sample.user_stack = goroutine.stack;
                walker.walk(
                    arch,
                    false,
                    &sample,
                    ProcessCode { space, generated: None, runtime: None, vm: None },
                    &mut stack,
                );
                if !known.contains_key(&stack.chain) && named < MOST_FRAMES {
                    let frames = name(&stack, space);
                    named += frames.len();
                    known.insert(stack.chain.clone(), frames);
                }
                let is_own = |frames: &&Arc<[NamedFrame]>| {
                    frames.iter().any(|it| !it.function.starts_with("runtime."))
                };
                let frames = known.get(&stack.chain).filter(is_own).cloned();
                parked.extend(frames.map(|frames| (goroutine.id, goroutine.reason, frames)));
            });
        parked.sort_by_key(|goroutine| goroutine.0);
        (parked, is_all && named < MOST_FRAMES)
    }
}
