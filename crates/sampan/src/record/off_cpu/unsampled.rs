//! Shares out the time of a thread's sleeps that no poll fell in.
//!
//! Polls come at random moments, so the chance that one falls in a sleep depends on the sleep's length and not on its
//! caller. Among sleeps of about one length, those that were hit are therefore a fair sample of the rest. Each stands
//! for the missed ones since the hit before it, as a sample of a clock stands for the period before it. No time moves
//! between threads, or between short sleeps and long ones, and none is made up.

use std::ops::RangeInclusive;

/// Sleeps of up to this many nanoseconds are of one class. Each further class reaches twice as far.
const SHORTEST: u64 = 32_000;
/// These reach 16 ms. A longer sleep is missed only if the polls were held up, and nothing may stand for it.
const CLASSES: usize = 10;
/// The most that one sleep may stand for. More gathers only while the polls are held up or fail.
const MOST_SHARED: u64 = 50_000_000;

fn class(length: u64) -> usize {
    (u64::BITS - (length / SHORTEST).leading_zeros()) as usize
}

/// The nanoseconds of missed sleeps in each class of length.
#[derive(Default)]
pub(super) struct MissedSleeps([u64; CLASSES]);

impl MissedSleeps {
    /// Notes a sleep that no poll fell in. Gives the time that is now sure to stay without a stack.
    pub(super) fn missed(&mut self, length: u64) -> u64 {
        let Some(class) = self.0.get_mut(class(length)) else { return length };
        *class += length;
        if *class > MOST_SHARED { std::mem::take(class) } else { 0 }
    }

    /// Notes a sleep that a poll fell in, and may have made longer. Gives the time that it stands for besides its own.
    pub(super) fn hit(&mut self, length: RangeInclusive<u64>) -> u64 {
        let classes = self.0.iter_mut().take(class(*length.end()) + 1).skip(class(*length.start()));
        classes.map(std::mem::take).sum()
    }

    /// Gives up on what no sleep has come to stand for.
    pub(super) fn take_rest(&mut self) -> u64 {
        std::mem::take(&mut self.0).iter().sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sleep_stands_only_for_missed_ones_of_about_its_length() {
        let mut unsampled = MissedSleeps::default();
        assert_eq!([100_000, 110_000, 900_000].map(|length| unsampled.missed(length)), [0; 3]);
        assert_eq!(unsampled.hit(5_000_000..=5_000_000), 0);
        assert_eq!(unsampled.hit(90_000..=140_000), 210_000);
        assert_eq!(unsampled.hit(105_000..=105_000), 0);
        assert_eq!(unsampled.take_rest(), 900_000);
    }

    #[test]
    fn what_passes_while_the_polls_are_held_up_stays_unknown() {
        let mut unsampled = MissedSleeps::default();
        assert_eq!(unsampled.missed(20_000_000), 20_000_000);
        let unknown: u64 = (0..60).map(|_| unsampled.missed(1_000_000)).sum();
        assert_eq!((unknown, unsampled.hit(1_000_000..=1_000_000)), (51_000_000, 9_000_000));
    }
}
