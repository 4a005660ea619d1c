//! A step between ordering and the profile, for a recording whose samples are made from other records.

use sampan_data::{CpuMode, Record, Sample, StackQuality, Truncation};

use crate::analysis::Analysis;

pub(crate) trait Stage: Send {
    /// Takes the next record in time order, and adds to `out` what goes on in its place.
    ///
    /// No sample of a helper event may go on: the profile and the file do not know those events.
    fn pass(&mut self, record: Record, analysis: &mut Analysis, out: &mut Vec<Record>);

    /// Adds to `out` what is under way, as far as it has come by `now`.
    fn flush(&mut self, _now: u64, _out: &mut Vec<Record>) {}
}

/// The stack of a sample, kept for one that is made later.
#[derive(Clone)]
pub(crate) struct KeptStack {
    mode: CpuMode,
    ip: u64,
    callchain: Vec<u64>,
    quality: StackQuality,
    guessed_frames: Option<u16>,
}

impl KeptStack {
    /// Unwinds a sample of any event, which from then on counts as one of the first.
    pub(crate) fn of(sample: &mut Sample, analysis: &mut Analysis) -> Self {
        sample.event = 0;
        analysis.unwind(sample);
        Self {
            mode: sample.mode,
            ip: sample.ip,
            callchain: sample.callchain.clone(),
            quality: sample.quality,
            guessed_frames: sample.guessed_frames,
        }
    }

    /// The same stack, as a guess for another moment. A truncated one has no way to say so, and is given up.
    pub(crate) fn as_guess(&self) -> Option<Self> {
        let is_whole = matches!(self.quality, StackQuality::Complete | StackQuality::Inferred);
        is_whole.then(|| Self {
            quality: StackQuality::Inferred,
            guessed_frames: None,
            ..self.clone()
        })
    }

    /// Makes this the stack of `sample`.
    pub(crate) fn give_to(self, sample: &mut Sample) {
        (sample.mode, sample.ip, sample.callchain, sample.quality) =
            (self.mode, self.ip, self.callchain, self.quality);
        sample.guessed_frames = self.guessed_frames;
    }
}

/// A stack that was not caught.
impl Default for KeptStack {
    fn default() -> Self {
        let quality = StackQuality::Truncated(Truncation::NoRegisters);
        Self { mode: CpuMode::User, ip: 0, callchain: Vec::new(), quality, guessed_frames: None }
    }
}
