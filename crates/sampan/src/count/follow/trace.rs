//! A thread's counts where the kernel does not report them at its exit.
//!
//! An event that the kernel counts in software can write a sample each time, which names its thread.
//! The clocks follow from when a thread got a CPU and lost it. Hardware events have no such trace.

use crate::count::counts::Tally;
use crate::count::plan::Clue;

#[derive(Clone, Copy)]
enum Turn {
    Off,
    Since(u64),
    /// No record has come since counting began, so it has either run or waited all along.
    PerhapsSince(u64),
}

pub(super) struct Trace {
    /// By the place of the count.
    hits: Vec<u64>,
    /// The nanoseconds of its finished turns on a CPU.
    ran: u64,
    turn: Turn,
}

impl Trace {
    pub fn new(slots: usize) -> Self {
        Self { hits: vec![0; slots], ran: 0, turn: Turn::Off }
    }

    pub fn hit(&mut self, slot: usize, times: u64) {
        self.hits[slot] = self.hits[slot].wrapping_add(times);
    }

    pub fn switch_in(&mut self, time: u64) {
        self.turn = Turn::Since(time);
    }

    pub fn switch_out(&mut self, time: u64) {
        if let Turn::Since(start) | Turn::PerhapsSince(start) = self.turn {
            self.ran += time.saturating_sub(start);
        }
        self.turn = Turn::Off;
    }

    /// Records come from `time` on.
    pub fn resume(&mut self, time: u64) {
        self.turn = Turn::PerhapsSince(time);
    }

    /// No more records come after `time`.
    pub fn pause(&mut self, time: u64) {
        (self.ran, self.turn) = (self.time_on_cpu(time), Turn::Off);
    }

    /// The record that ended its turn may have been lost.
    pub fn drop_turn(&mut self) {
        self.turn = Turn::Off;
    }

    pub fn reset(&mut self, time: u64) {
        self.hits.fill(0);
        self.ran = 0;
        if let Turn::Since(start) | Turn::PerhapsSince(start) = &mut self.turn {
            *start = time;
        }
    }

    /// What it is known to have counted by `time`.
    pub fn tally(&self, slot: usize, clue: Clue, time: u64) -> Tally {
        let running = self.time_on_cpu(time);
        let raw = if clue == Clue::Samples { self.hits[slot] } else { running };
        Tally { raw, enabled: running, running }
    }

    fn time_on_cpu(&self, time: u64) -> u64 {
        match self.turn {
            Turn::Since(start) => self.ran + time.saturating_sub(start),
            Turn::Off | Turn::PerhapsSince(_) => self.ran,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_turns_while_counting_add_to_the_clock() {
        let mut trace = Trace::new(1);
        let clock = |trace: &Trace, time| trace.tally(0, Clue::Switches, time).raw;
        trace.resume(100);
        assert_eq!(clock(&trace, 105), 0, "it may be asleep");
        trace.switch_out(110);
        trace.switch_in(200);
        assert_eq!(clock(&trace, 220), 30);
        trace.pause(230);
        trace.resume(300);
        trace.switch_in(400);
        assert_eq!(clock(&trace, 401), 41);
        trace.reset(450);
        trace.switch_out(457);
        assert_eq!(clock(&trace, 999), 7);
    }
}
