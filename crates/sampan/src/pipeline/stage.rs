//! The steps between unwinding and the profile, which drop, change and make records.

use sampan_data::{CpuMode, EventDesc, Record, Sample, StackQuality, Truncation};

use super::Input;

/// A pipeline runs its stages in order, on one thread, and each sees the inputs in time order.
///
/// A stage drops an input by setting it to [`Input::Consumed`]. Every sample of a helper event must be consumed,
/// since the profile and the file do not know those events.
pub(crate) trait Stage: Send {
    /// See [`Pipeline::set_events`](super::Pipeline::set_events).
    fn set_events(&mut self, _events: &[EventDesc]) {}

    /// Sees the next inputs while their samples are as the kernel wrote them. What it drops is not unwound.
    fn before_unwinding(&mut self, _inputs: &mut [Input]) {}

    /// Sees the next input, with its stack unwound. What it adds to `made` goes to the next stage, before the input.
    fn process(&mut self, _input: &mut Input, _made: &mut Vec<Record>) {}

    /// Adds to `made` what is under way, as far as it has come by `now`.
    fn flush(&mut self, _now: u64, _made: &mut Vec<Record>) {}

    /// The call chains that it holds for later samples, whose functions must not be forgotten.
    fn saved_chains(&self) -> Vec<&[u64]> {
        Vec::new()
    }
}

/// The stack of a sample, saved for one that a stage makes later.
#[derive(Clone)]
pub(crate) struct SavedStack {
    mode: CpuMode,
    ip: u64,
    callchain: Vec<u64>,
    quality: StackQuality,
    guessed_frames: Option<u16>,
}

impl SavedStack {
    pub(crate) fn of(sample: &Sample) -> Self {
        Self {
            mode: sample.mode,
            ip: sample.ip,
            callchain: sample.callchain.clone(),
            quality: sample.quality,
            guessed_frames: sample.guessed_frames,
        }
    }

    pub(crate) fn chain(&self) -> &[u64] {
        &self.callchain
    }

    /// The same stack, as a guess for another moment. A truncated one has no way to say so, and is given up.
    pub(crate) fn as_guess(&self) -> Option<Self> {
        let is_whole = matches!(self.quality, StackQuality::Complete | StackQuality::Inferred);
        let quality = StackQuality::Inferred;
        is_whole.then(|| Self { quality, guessed_frames: None, ..self.clone() })
    }

    /// Makes this the stack of `sample`.
    pub(crate) fn give_to(self, sample: &mut Sample) {
        (sample.mode, sample.ip, sample.callchain, sample.quality) =
            (self.mode, self.ip, self.callchain, self.quality);
        sample.guessed_frames = self.guessed_frames;
    }
}

/// A stack that could not be read.
impl Default for SavedStack {
    fn default() -> Self {
        let quality = StackQuality::Truncated(Truncation::NoRegisters);
        Self { mode: CpuMode::User, ip: 0, callchain: Vec::new(), quality, guessed_frames: None }
    }
}
