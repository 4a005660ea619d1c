//! The time that a host takes from its virtual machine.

/// All that was taken so far. `cpu-clock` counts it, and a thread's own CPU clock does not.
pub fn stolen_ns() -> u64 {
    let stat = std::fs::read_to_string("/proc/stat").unwrap();
    let ticks: u64 = stat.split_whitespace().nth(8).unwrap().parse().unwrap();
    ticks * 1_000_000_000 / rustix::param::clock_ticks_per_second()
}

/// Repeats a short measurement until the host has stolen no time during it, or else gives the least disturbed one.
///
/// A timer cannot fire in stolen time, so a recording has a gap there. The result itself plays no part in the choice.
pub fn undisturbed<T>(mut measure: impl FnMut() -> T) -> T {
    let mut tries = Vec::new();
    while tries.len() < 12 && tries.last().is_none_or(|&(stolen, _)| stolen > 0) {
        let before = stolen_ns();
        let result = measure();
        tries.push((stolen_ns() - before, result));
    }
    tries.into_iter().min_by_key(|&(stolen, _)| stolen).expect("one try").1
}
