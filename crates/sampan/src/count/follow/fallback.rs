//! A thread's counts on a kernel that writes no `PERF_RECORD_READ` at its exit.
//!
//! A software event, tracepoint or breakpoint is sampled with a period of 1, and the periods of each thread's samples
//! are added up. `task-clock` and `cpu-clock` are the time between its `PERF_RECORD_SWITCH`es. Hardware events have no
//! fallback.

use sampan_event::CounterReading;

use crate::count::plan::FallbackSource;

#[derive(Clone, Copy)]
enum OnCpu {
    No,
    Since(u64),
    /// No switch has come since counting was enabled, so the thread has either run or slept all that time.
    PerhapsSince(u64),
}

pub(super) struct FallbackCounts {
    /// For each slot, the sum of `PERF_SAMPLE_PERIOD`.
    periods: Vec<u64>,
    /// The nanoseconds on a CPU, up to the last switch out.
    ran: u64,
    on_cpu: OnCpu,
}

impl FallbackCounts {
    pub fn new(slots: usize) -> Self {
        Self { periods: vec![0; slots], ran: 0, on_cpu: OnCpu::No }
    }

    pub fn add_sample(&mut self, slot: usize, period: u64) {
        self.periods[slot] = self.periods[slot].wrapping_add(period);
    }

    pub fn switch_in(&mut self, time: u64) {
        self.on_cpu = OnCpu::Since(time);
    }

    pub fn switch_out(&mut self, time: u64) {
        if let OnCpu::Since(start) | OnCpu::PerhapsSince(start) = self.on_cpu {
            self.ran += time.saturating_sub(start);
        }
        self.on_cpu = OnCpu::No;
    }

    /// The events were enabled at `time`.
    pub fn resume(&mut self, time: u64) {
        self.on_cpu = OnCpu::PerhapsSince(time);
    }

    /// The events were disabled at `time`.
    pub fn pause(&mut self, time: u64) {
        (self.ran, self.on_cpu) = (self.time_on_cpu(time), OnCpu::No);
    }

    /// Called after a loss: the switch out may be missing, and the time since must not count as time on a CPU.
    pub fn forget_switch_in(&mut self) {
        self.on_cpu = OnCpu::No;
    }

    pub fn reset(&mut self, time: u64) {
        self.periods.fill(0);
        self.ran = 0;
        if let OnCpu::Since(start) | OnCpu::PerhapsSince(start) = &mut self.on_cpu {
            *start = time;
        }
    }

    /// What it is known to have counted by `time`.
    pub fn reading(&self, slot: usize, source: FallbackSource, time: u64) -> CounterReading {
        let running = self.time_on_cpu(time);
        let raw = if source == FallbackSource::Samples { self.periods[slot] } else { running };
        CounterReading { raw, enabled: running, running }
    }

    fn time_on_cpu(&self, time: u64) -> u64 {
        match self.on_cpu {
            OnCpu::Since(start) => self.ran + time.saturating_sub(start),
            OnCpu::No | OnCpu::PerhapsSince(_) => self.ran,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_turns_while_counting_add_to_the_clock() {
        let mut fallback = FallbackCounts::new(1);
        let clock = |fallback: &FallbackCounts, time| {
            fallback.reading(0, FallbackSource::Switches, time).raw
        };
        fallback.resume(100);
        assert_eq!(clock(&fallback, 105), 0, "it may be asleep");
        fallback.switch_out(110);
        fallback.switch_in(200);
        assert_eq!(clock(&fallback, 220), 30);
        fallback.pause(230);
        fallback.resume(300);
        fallback.switch_in(400);
        assert_eq!(clock(&fallback, 401), 41);
        fallback.reset(450);
        fallback.switch_out(457);
        assert_eq!(clock(&fallback, 999), 7);
    }
}
