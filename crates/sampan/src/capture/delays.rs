//! Judges the time from a trigger's sample to its thread's preemption.
//!
//! That takes a few microseconds on bare metal and some tens in a virtual machine, so the limit is measured.

use sampan_data::CpuMode;

/// How many delays the limit is drawn from.
const DELAYS: usize = 32;
/// The limit until there are that many, and its bound afterwards, in nanoseconds.
const FIRST_LIMIT: u64 = 150_000;
const LONGEST_LIMIT: u64 = 300_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Preemption {
    /// The thread is unlikely to have run.
    Prompt,
    /// A little too late to be sure: another interrupt came in between, or the thread's slice was about to end.
    Interrupted,
    /// The scheduler let the thread run on, or the host stalled.
    Late,
    /// The thread blocked or was not preempted, or preemption does not work here.
    Failed,
}

impl Preemption {
    /// Whether the capture is missed for a reason that has nothing to do with the code that was running. Such a trigger
    /// can be skipped without changing any share, and the next one takes its weight.
    ///
    /// In the kernel, a delay may be the doing of the system call. And the scheduler favours a thread that has just
    /// woken, so it is blind to the code only while threads run steadily.
    pub(super) fn is_chance(self, mode: CpuMode, is_steady: bool) -> bool {
        mode == CpuMode::User && (self == Self::Interrupted || self == Self::Late && is_steady)
    }
}

/// The latest delays on one CPU.
#[derive(Default)]
pub(super) struct Delays {
    latest: [u64; DELAYS],
    count: usize,
}

impl Delays {
    pub(super) fn judge(&mut self, delay: Option<u64>) -> Preemption {
        self.latest[self.count % DELAYS] = delay.unwrap_or(u64::MAX);
        self.count += 1;
        let mut sorted = self.latest;
        sorted.sort_unstable();
        // If even the lower quartile is long, preemption does not work here, and a short delay is mere chance.
        let usual = sorted[DELAYS / 4];
        let Some(delay) = delay.filter(|_| usual <= LONGEST_LIMIT) else {
            return Preemption::Failed;
        };
        // Code that empties the caches makes the delay up to half as long again, and must not be skipped for that.
        // Beyond this limit, the thread has run in about half of the cases.
        let limit = if self.count < DELAYS { FIRST_LIMIT } else { usual * 3 / 2 + 25_000 };
        if delay > LONGEST_LIMIT {
            Preemption::Late
        } else if delay > limit {
            Preemption::Interrupted
        } else {
            Preemption::Prompt
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Preemption::*;
    use super::*;

    #[test]
    fn the_limit_follows_the_usual_delay_and_no_delay_counts_while_most_are_long() {
        let mut delays = Delays::default();
        assert!((0..DELAYS).all(|_| delays.judge(Some(10_000)) == Prompt));
        let judged = [40_000, 41_000, 300_000, 301_000].map(|delay| delays.judge(Some(delay)));
        assert_eq!(judged, [Prompt, Interrupted, Interrupted, Late]);
        assert_eq!(delays.judge(None), Failed);
        assert!((0..DELAYS).all(|_| delays.judge(Some(2_000_000)) != Prompt));
        assert_eq!(delays.judge(Some(10_000)), Failed);
    }

    #[test]
    fn only_a_miss_that_the_code_cannot_have_caused_is_skipped() {
        let skipped = |mode, is_steady| {
            [Prompt, Interrupted, Late, Failed].map(|it| it.is_chance(mode, is_steady))
        };
        assert_eq!(skipped(CpuMode::User, true), [false, true, true, false]);
        assert_eq!(skipped(CpuMode::User, false), [false, true, false, false]);
        assert_eq!(skipped(CpuMode::Kernel, true), [false; 4]);
    }
}
