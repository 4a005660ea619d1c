//! What the kernel allows this process: privilege, locked memory, sample rate.

use std::str::FromStr;

use rustix::process::{Resource, getrlimit};
use rustix::thread::CapabilitySet;
use sampan_files::in_user_namespace;

/// The value of `/proc/sys/kernel/NAME`.
pub fn kernel_setting<T: FromStr>(name: &str) -> Option<T> {
    std::fs::read_to_string(format!("/proc/sys/kernel/{name}")).ok()?.trim().parse().ok()
}

/// `kernel.perf_event_paranoid`.
pub fn paranoid_level() -> Option<i32> {
    kernel_setting("perf_event_paranoid")
}

/// The highest sampling frequency that the kernel takes now. It lowers this by itself when sampling is slow.
pub fn max_sample_rate() -> Option<u64> {
    kernel_setting("perf_event_max_sample_rate")
}

fn capable(wanted: CapabilitySet) -> bool {
    !in_user_namespace()
        && rustix::thread::capabilities(None).is_ok_and(|sets| sets.effective.intersects(wanted))
}

/// Whether the paranoid level does not apply to this process.
pub fn may_monitor_everything() -> bool {
    capable(CapabilitySet::PERFMON | CapabilitySet::SYS_ADMIN)
}

/// The bytes that all rings together may take, or `None` for no limit.
///
/// The user's other processes draw on a part of the same allowance, so mapping can still fail below it.
pub fn ring_allowance(online_cpus: usize) -> Option<u64> {
    if capable(CapabilitySet::IPC_LOCK) || paranoid_level().is_some_and(|level| level < 0) {
        return None;
    }
    let per_cpu = kernel_setting::<u64>("perf_event_mlock_kb").unwrap_or(516).saturating_mul(1024);
    let own = getrlimit(Resource::Memlock).current?;
    Some(own.saturating_add(per_cpu.saturating_mul(online_cpus as u64)))
}
