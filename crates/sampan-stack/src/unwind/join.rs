//! Completes stacks that were deeper than their copy, from earlier samples of the same thread.
//!
//! Each thread has a shadow: its latest stack that reached the root. A cut stack takes the
//! shadow's outer frames if its own outermost frames are the very same calls: the same return
//! addresses at the same stack positions, with the same preserved registers and mostly the same
//! bytes. Recursion can repeat all of that under another caller, so frames that have been seen
//! under two different callers count against a join.

use rustc_hash::FxHashMap;
use sampan_data::{StackQuality, Tid, Truncation};

use super::walk::FrameFingerprint;
use super::{MAX_FRAMES, Memory, Unwound};

/// The fewest frames that must match.
const MIN_MATCH: usize = 3;

/// How many of the outermost matching frames are weighed.
const WEIGHED: usize = 8;

/// How many words at each end of a frame go into its digest.
const DIGEST_WORDS: u64 = 8;

/// The size of each table of history.
const HISTORY: usize = 1 << 15;

/// The most frames in all shadows. Beyond it they are all forgotten, and grow again.
const MAX_SHADOW_FRAMES: usize = 1 << 19;

#[derive(Clone, Copy)]
struct ShadowFrame {
    address: u64,
    mark: FrameFingerprint,
    /// A digest of its bytes, if they were all in the copy.
    content: Option<u32>,
    /// A digest of its address and all its callers'.
    lineage: u32,
}

impl ShadowFrame {
    fn is(&self, other: &Self) -> bool {
        self.address == other.address && self.mark == other.mark
    }

    /// Whether `new` adds nothing to this frame. If it has lost registers, it would only spoil later joins.
    fn stands_for(&self, new: &Self) -> bool {
        let knows_more = self.mark.known & !new.mark.known != 0;
        (self.address, self.mark.sp, self.content) == (new.address, new.mark.sp, new.content)
            && (self.mark == new.mark || knows_more)
    }

    /// Where the history keeps this frame, and the tag that it has there.
    fn key(&self, thread: Tid) -> (usize, u32) {
        let rest = u64::from(thread.get()) << 32 | u64::from(self.content.unwrap_or(0));
        let hash = digest([self.address, self.mark.sp, self.mark.registers.into(), rest]);
        (hash as usize % HISTORY, (hash >> 32) as u32 | 1)
    }
}

/// A hash in which every bit of every word counts in both halves.
fn digest<const N: usize>(words: [u64; N]) -> u64 {
    words.into_iter().fold(1, |hash, word| {
        let product = u128::from(hash ^ word) * 0x9e37_79b9_7f4a_7c15;
        product as u64 ^ (product >> 64) as u64
    })
}

/// Which frames have been seen under more than one chain of callers. Newer entries displace older.
struct History {
    /// A frame's tag and its lineage.
    seen: Vec<(u32, u32)>,
    ambiguous: Vec<u32>,
}

impl Default for History {
    fn default() -> Self {
        Self { seen: vec![(0, 0); HISTORY], ambiguous: vec![0; HISTORY] }
    }
}

impl History {
    fn note(&mut self, thread: Tid, frame: &ShadowFrame) {
        let (index, tag) = frame.key(thread);
        let (old_tag, lineage) = std::mem::replace(&mut self.seen[index], (tag, frame.lineage));
        if old_tag == tag && lineage != frame.lineage {
            self.ambiguous[index] = tag;
        }
    }

    fn is_ambiguous(&self, thread: Tid, frame: &ShadowFrame) -> bool {
        let (index, tag) = frame.key(thread);
        self.ambiguous[index] == tag
    }
}

/// Completes cut stacks. Show it every sample of a thread, in time order.
#[derive(Default)]
pub struct StackStitcher {
    /// Outermost frame first.
    shadows: FxHashMap<Tid, Vec<ShadowFrame>>,
    /// The capacity of all shadows.
    shadow_frames: usize,
    history: History,
    /// The frames of the sample in hand, outermost first.
    sampled: Vec<ShadowFrame>,
}

impl StackStitcher {
    /// A stitcher that knows no thread.
    pub fn new() -> Self {
        Self::default()
    }

    /// Learns from a `stack` just unwound from `memory`, and completes it if it was cut and can be.
    pub fn join(&mut self, thread: Tid, stack: &mut Unwound, memory: &impl Memory) {
        let is_cut = stack.quality == StackQuality::Truncated(Truncation::StackCopyEnded);
        if !is_cut && stack.quality != StackQuality::Complete {
            return;
        }
        if self.shadow_frames > MAX_SHADOW_FRAMES {
            self.shadows.clear();
            self.shadow_frames = 0;
        }
        // The innermost frame is running, so it is no call that another sample could share.
        self.sampled.clear();
        let frames = stack.chain.iter().zip(&stack.fingerprints).enumerate().skip(1).rev();
        self.sampled.extend(frames.map(|(index, (&address, &mark))| {
            let content =
                stack.fingerprints.get(index + 1).map(|end| content(mark.sp, end.sp, memory));
            ShadowFrame { address, mark, content, lineage: 0 }
        }));
        let shadow = self.shadows.entry(thread).or_default();
        let mut shared = 0;
        if is_cut {
            let Some(anchor) = find_anchor(thread, shadow, &self.sampled, &self.history) else {
                return;
            };
            let room = MAX_FRAMES.saturating_sub(stack.chain.len());
            stack.chain.extend(shadow[..anchor].iter().rev().take(room).map(|frame| frame.address));
            stack.guessed = Some(stack.guessed.unwrap_or(0) + anchor.min(room));
            if anchor > room {
                stack.quality = StackQuality::Truncated(Truncation::DepthLimit);
                return;
            }
            stack.quality = StackQuality::Inferred;
            self.sampled[0].content = shadow[anchor].content;
            shared = anchor;
        }
        let pairs = shadow[shared..].iter().zip(&self.sampled);
        let same = pairs.take_while(|(old, new)| old.stands_for(new)).count();
        shadow.truncate(shared + same);
        self.shadow_frames -= shadow.capacity();
        for frame in &self.sampled[same..] {
            let callers = shadow.last().map_or(0, |caller| caller.lineage.into());
            let frame = ShadowFrame { lineage: digest([callers, frame.address]) as u32, ..*frame };
            self.history.note(thread, &frame);
            shadow.push(frame);
        }
        self.shadow_frames += shadow.capacity();
    }

    /// Forgets a thread that has exited or has replaced its program.
    pub fn forget(&mut self, thread: Tid) {
        self.shadow_frames -= self.shadows.remove(&thread).map_or(0, |shadow| shadow.capacity());
    }
}

/// Where in `shadow` the outermost of the `sampled` frames is, if the evidence suffices.
fn find_anchor(
    thread: Tid,
    shadow: &[ShadowFrame],
    sampled: &[ShadowFrame],
    history: &History,
) -> Option<usize> {
    let outermost = sampled.first()?;
    let anchor = shadow.iter().rposition(|frame| frame.is(outermost))?;
    let matching = shadow[anchor..].iter().zip(sampled).take_while(|(old, new)| old.is(new));
    let (mut count, mut balance) = (0, 0);
    for (old, new) in matching.take(WEIGHED) {
        count += 1;
        // Bytes can differ in the same call, where a callee writes to its caller's variables.
        if history.is_ambiguous(thread, old) {
            balance -= 1;
        } else if new.content.is_some() {
            balance += if old.content == new.content { 1 } else { -1 };
        }
    }
    (count >= MIN_MATCH && balance > 0).then_some(anchor)
}

/// Digests both ends of a frame, where compilers put saved registers and spilled arguments.
fn content(start: u64, end: u64, memory: &impl Memory) -> u32 {
    let words = end.saturating_sub(start) / 8;
    let low = words.min(DIGEST_WORDS);
    let mut sum = 0u64;
    for range in [0..low, low.max(words.saturating_sub(DIGEST_WORDS))..words] {
        for word in range {
            sum = sum.rotate_left(7).wrapping_add(memory.word(start + 8 * word).unwrap_or(0));
        }
    }
    digest([sum]) as u32
}
