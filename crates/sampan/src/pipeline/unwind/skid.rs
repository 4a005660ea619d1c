//! Corrects the kernel frames of a precise sample for skid, and judges whether an event skids at all.
//!
//! The kernel's call chain always starts where the interrupt arrived, which may be in another function than the
//! event, or across the border of the kernel.

use rustc_hash::FxHashMap;
use sampan_data::{CpuMode, Sample, context};
use sampan_stack::unwind::{SkidInfo, UNKNOWN_CALLER};

/// An event is taken to skid once more than one in this many of its samples show that.
const RARE: u64 = 50;
/// How many calls the kernel is taken to make, one within the other, before the interrupt arrives.
const MOST_CALLS: usize = 8;
const MOST_ADDRESSES: usize = 100_000;

/// For each event, how many of its precise samples there were, and how many of those showed skid.
#[derive(Default)]
pub(super) struct Evidence(FxHashMap<usize, (u64, u64)>);

impl Evidence {
    pub(super) fn note(&mut self, event: usize, tie: Option<SkidInfo>) {
        if let Some(tie) = tie {
            let (all, skidded) = self.0.entry(event).or_default();
            (*all, *skidded) = (*all + 1, *skidded + u64::from(tie.shows_skid));
        }
    }

    /// Whether a sample is precise, and either it or enough other samples of its event show skid.
    pub(super) fn shows_skid(&self, event: usize, tie: Option<SkidInfo>) -> bool {
        let skids = || self.0.get(&event).is_some_and(|(all, skidded)| skidded * RARE > *all);
        tie.is_some_and(|tie| tie.shows_skid || skids())
    }
}

pub(super) struct KernelFrames {
    /// Gives the start of the kernel's function at an address.
    function_start: Box<dyn Fn(u64) -> Option<u64> + Send + Sync>,
    known: FxHashMap<u64, Option<u64>>,
}

impl KernelFrames {
    pub(super) fn new(function_start: impl Fn(u64) -> Option<u64> + Send + Sync + 'static) -> Self {
        Self { function_start: Box::new(function_start), known: FxHashMap::default() }
    }

    /// Has the kernel frames of a precise sample start where its event happened, and not at the interrupt.
    pub(super) fn tie(&mut self, sample: &mut Sample) {
        let chain = &mut sample.callchain;
        if chain.first() != Some(&context::KERNEL) {
            return;
        }
        let end = 1 + chain[1..].iter().take_while(|&&entry| !context::is_marker(entry)).count();
        if sample.mode == CpuMode::User {
            chain.drain(..end);
            return;
        }
        let frames = &chain[1..end];
        if sample.mode != CpuMode::Kernel || frames.first().is_none_or(|&it| it == sample.ip) {
            return;
        }
        // Without symbols, no frame has a name that could be false.
        let Some(own) = self.function(sample.ip) else { return };
        let inside =
            frames.iter().zip(0..).map(|(&it, depth)| it.wrapping_sub(u64::from(depth > 0)));
        match inside.take(MOST_CALLS).position(|address| self.function(address) == Some(own)) {
            Some(depth) => chain.splice(1..=1 + depth, vec![sample.ip]),
            None => chain.splice(1..=end - 1, vec![sample.ip, UNKNOWN_CALLER]),
        };
    }

    fn function(&mut self, address: u64) -> Option<u64> {
        if self.known.len() >= MOST_ADDRESSES {
            self.known.clear();
        }
        *self.known.entry(address).or_insert_with(|| (self.function_start)(address))
    }
}

#[cfg(test)]
mod tests {
    use context::{KERNEL, USER};

    use super::*;

    /// Each of the kernel's functions has 100 bytes.
    fn tied(mode: CpuMode, ip: u64, chain: &[u64]) -> Vec<u64> {
        let mut sample = Sample::default();
        (sample.mode, sample.ip, sample.callchain) = (mode, ip, chain.to_vec());
        KernelFrames::new(|address| Some(address / 100 * 100)).tie(&mut sample);
        sample.callchain
    }

    #[test]
    fn the_kernels_frames_are_those_of_the_event_or_unknown() {
        let chain = [KERNEL, 910, 850, 720, USER, 50, 40];
        assert_eq!(tied(CpuMode::Kernel, 905, &chain), [KERNEL, 905, 850, 720, USER, 50, 40]);
        assert_eq!(tied(CpuMode::Kernel, 845, &chain), [KERNEL, 845, 720, USER, 50, 40]);
        assert_eq!(tied(CpuMode::Kernel, 399, &chain), [KERNEL, 399, UNKNOWN_CALLER, USER, 50, 40]);
    }

    #[test]
    fn an_event_in_user_code_has_no_frames_of_the_kernel_that_it_entered_later() {
        assert_eq!(tied(CpuMode::User, 48, &[KERNEL, 910, 850, USER, 50, 40]), [USER, 50, 40]);
    }
}
