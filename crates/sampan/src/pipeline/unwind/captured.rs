//! Uses what was captured with a sample: more of its native stack, and the frames of its language runtime.

use std::sync::Arc;

use sampan_capture::{Item, items};
use sampan_data::{CpuMode, NamedFrame, Sample, StackQuality, ThreadState, Tid, Truncation};
use sampan_runtimes::frames::PART;
use sampan_runtimes::{FunctionTable, RuntimeStack, Walker};
use sampan_stack::unwind::{OtherStacks, Registers, StackCopy, UNKNOWN_CALLER, Unwound};

use super::hints::HintLearner;
use super::interleave::{Merged, NativeStack, interleave};
use crate::capture::{LiveCapture, LoadedRuntime};
use crate::symbolize::{RuntimeAddress, RuntimeFrame, name_frame};

/// The pieces of native stack in a sample's capture, in the order of their addresses.
#[inline]
pub(super) fn stack_pieces(sample: &Sample) -> Vec<(u64, &[u8])> {
    let Some(details) = &sample.details else { return Vec::new() };
    let pieces =
        items(&details.capture).filter(|item| item.tag == Item::STACK && !item.bytes.is_empty());
    let mut pieces: Vec<_> = pieces.map(|item| (item.first, item.bytes)).collect();
    pieces.sort_unstable_by_key(|&(address, bytes)| (address, bytes.len()));
    pieces
}

/// What a sample with these `registers` has of the stacks that a thread of Go's has left.
#[inline]
pub(super) fn other_stacks<'a>(sample: &'a Sample, registers: &Registers) -> OtherStacks<'a> {
    const RBP: u8 = 6;
    let frames =
        super::user_frames(sample).and_then(|frames| sample.callchain[frames].split_first());
    // A precise sample's chain may be of a later moment than its registers.
    let callers = frames.filter(|&(&ip, _)| registers.ip() == Some(ip)).map(|(_, callers)| callers);
    let capture = sample.details.as_ref().map_or(&[][..], |details| &details.capture);
    let goroutine = items(capture).find(|item| item.tag == Item::GOROUTINE);
    OtherStacks {
        chain: registers.get(RBP).zip(callers),
        goroutine: goroutine.map(|item| (item.first, item.second)),
    }
}

pub(crate) struct CaptureReader {
    pub(crate) capture: Arc<LiveCapture>,
    pub(super) functions: Arc<FunctionTable>,
    pub(super) walker: Walker,
    hints: HintLearner,
    /// Buffers for the sample in hand.
    stack: RuntimeStack,
    evaluators: Vec<usize>,
    stack_pointers: Vec<u64>,
    merged: Vec<Merged>,
}

impl CaptureReader {
    pub(crate) fn new(capture: Arc<LiveCapture>, functions: Arc<FunctionTable>) -> Self {
        let walker = Walker::new(functions.clone(), capture.table().clone());
        let (hints, stack, evaluators, stack_pointers, merged) = Default::default();
        Self { capture, functions, walker, hints, stack, evaluators, stack_pointers, merged }
    }

    pub(super) fn forget(&mut self, tid: Tid) {
        self.hints.forget(tid, self.capture.table());
    }

    /// Learns from a stack that was unwound from `copy` at `sp` and the sample's capture. Says whether the copy in an
    /// ordinary sample would have been too little for it.
    #[inline]
    pub(super) fn learn(
        &mut self,
        sample: &Sample,
        (sp, copy): (u64, &[u8]),
        unwound: &Unwound,
    ) -> bool {
        let Some(sampled) = self.capture.wants.stacks_beyond else { return false };
        if let Some(needs_capture) = unwound.needs_capture {
            return needs_capture;
        }
        let has_capture = sample.details.as_ref().is_some_and(|it| !it.capture.is_empty());
        let is_beyond = |frame: u64| frame.wrapping_sub(sp) > sampled;
        let went_beyond =
            unwound.missed.is_some() || has_capture && unwound.stack_pointers().any(is_beyond);
        let was_whole = sample.quality != StackQuality::Truncated(Truncation::Shed)
            && sample.state == ThreadState::Running;
        if was_whole
            && self
                .capture
                .trigger_event()
                .is_none_or(|trigger| trigger == sample.event && has_capture)
        {
            let pieces = stack_pieces(sample);
            let memory = StackCopy::new(sp, copy).with_pieces(&pieces);
            self.hints.learn(sample.tid, unwound, &memory, went_beyond, self.capture.table());
        }
        went_beyond
    }

    /// Merges the runtime's frames into the chain of `unwound`, and says whether a sample without a capture would
    /// have shown that it lacks them.
    pub(super) fn add_frames(
        &mut self,
        sample: &Sample,
        loaded: &LoadedRuntime,
        unwound: &mut Unwound,
    ) -> bool {
        if !loaded.runtime.has_frames() {
            return false;
        }
        let capture = &sample.details().capture;
        let mut tags = items(capture)
            .map(|item| item.tag)
            .filter(|&tag| tag >= Item::FIRST_FREE_TAG)
            .peekable();
        let has_frames = tags.peek().is_some();
        if unwound.chain.is_empty() || !has_frames && !self.capture.expects_frames(sample) {
            return false;
        }
        if tags.any(|tag| tag == PART) {
            self.capture.note_owner(sample.pid);
        }
        self.walk(loaded, capture);
        let address = |index: usize| unwound.chain[index].wrapping_sub((index > 0).into());
        let is_lock_wait = |index| {
            let in_binary = address(index).wrapping_sub(loaded.bias);
            loaded.runtime.lock_waits().iter().any(|range| range.contains(&in_binary))
        };
        let len = unwound.chain.len();
        self.evaluators.clear();
        self.evaluators.extend((0..len).filter(|&index| loaded.is_evaluator(address(index))));
        self.stack_pointers.clear();
        self.stack_pointers.extend(unwound.stack_pointers());
        // Taking a free lock is no wait, and does not enter the kernel.
        let may_wait = sample.mode == CpuMode::Kernel || sample.state != ThreadState::Running;
        let inner = self.evaluators.first().copied().unwrap_or(len);
        let native = NativeStack {
            len,
            stack_pointers: &self.stack_pointers,
            evaluators: &self.evaluators,
            lock_wait: (1..inner).rfind(|&index| may_wait && is_lock_wait(index)),
            is_whole: !matches!(unwound.quality, StackQuality::Truncated(_)),
        };
        interleave(&native, has_frames.then_some(&self.stack), &mut self.merged);
        if let Some(guessed) = &mut unwound.guessed {
            let is_guess =
                |frame: &Merged| matches!(frame, Merged::Native(index) if index + *guessed >= len);
            *guessed =
                self.merged.iter().position(is_guess).map_or(0, |first| self.merged.len() - first);
        }
        let entry = |frame: &Merged| match *frame {
            Merged::Native(index) => unwound.chain[index],
            Merged::UnknownNative => UNKNOWN_CALLER,
            Merged::Runtime(frame) => RuntimeAddress { language: loaded.language, frame }.entry(),
        };
        unwound.chain = self.merged.iter().map(entry).collect();
        !self.evaluators.is_empty()
    }

    /// The frames in a capture that belongs to no thread, innermost first.
    pub(crate) fn name_frames(
        &mut self,
        loaded: &LoadedRuntime,
        capture: &[u8],
    ) -> Vec<NamedFrame> {
        self.walk(loaded, capture);
        let calls = self.stack.frames.iter().map(|&frame| RuntimeFrame::of(frame));
        let frames = calls.chain((!self.stack.is_whole).then_some(RuntimeFrame::Unknown));
        frames
            .filter_map(|frame| {
                name_frame(RuntimeAddress { language: loaded.language, frame }, &self.functions)
            })
            .collect()
    }

    fn walk(&mut self, loaded: &LoadedRuntime, capture: &[u8]) {
        self.walker.walk(
            &*loaded.runtime,
            capture,
            &|path| loaded.binary.read_source(path),
            &mut self.stack,
        );
    }
}
