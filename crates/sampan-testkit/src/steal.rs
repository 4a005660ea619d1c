//! The time that a host takes from its virtual machine.

/// All that was taken so far. `cpu-clock` counts it, and a thread's own CPU clock does not.
pub fn stolen_ns() -> u64 {
    let stat = std::fs::read_to_string("/proc/stat").unwrap();
    let ticks: u64 = stat.split_whitespace().nth(8).unwrap().parse().unwrap();
    ticks * 1_000_000_000 / rustix::param::clock_ticks_per_second()
}
