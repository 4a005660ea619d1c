//! Brings a stack copy's frames into the CPU's cache before the walk.
//!
//! A walk waits for each miss in turn, since one frame leads to the next. Most frames lie where
//! they lay in the same stack's previous sample, and reads of those places overlap.

use super::Memory;
use super::walk::FrameFingerprint;

const STACKS: usize = 512;
/// Stack pointers that differ only in these bits are taken for the same thread's.
const STACK_BITS: u32 = 20;
const MOST_FRAMES: usize = 128;

/// The stack pointers of the frames in the latest walk of each stack.
pub(super) struct Prefetcher(Vec<Vec<u64>>);

impl Default for Prefetcher {
    fn default() -> Self {
        Self(vec![Vec::new(); STACKS])
    }
}

impl Prefetcher {
    fn index(sp: u64) -> usize {
        ((sp >> STACK_BITS).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize % STACKS
    }

    #[inline]
    pub fn prefetch(&self, sp: u64, memory: &impl Memory) {
        // Return addresses and saved registers lie at the ends of frames.
        let mut sum = 0u64;
        for &end in &self.0[Self::index(sp)] {
            sum ^= memory.word(end.wrapping_sub(48)).unwrap_or(0) ^ memory.word(end).unwrap_or(0);
        }
        std::hint::black_box(sum);
    }

    pub fn learn(&mut self, sp: u64, fingerprints: &[FrameFingerprint]) {
        let known = &mut self.0[Self::index(sp)];
        known.clear();
        known.extend(fingerprints.iter().take(MOST_FRAMES).map(|mark| mark.sp));
    }
}
