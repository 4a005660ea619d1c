//! Detects the CPUs that come online while we count, which events bound to CPUs miss.
//!
//! An event on a whole CPU or a cgroup stops for good when its CPU goes offline. One on a thread survives.

use sampan_data::{Cpu, Warning, warning};
use sampan_event::cpus::{self, online_epoch};

use crate::target::TargetKind;

pub(super) struct HotplugWarnings {
    /// The only CPUs that matter, if not all do.
    only: Option<Vec<Cpu>>,
    follows_threads: bool,
    /// Each CPU that was online at the start, with its [`life`].
    epochs: Vec<(Cpu, Option<u64>)>,
    noted: Vec<Cpu>,
}

impl HotplugWarnings {
    /// `None` for counters that are bound to no CPU.
    pub(super) fn watch(target: &TargetKind, follows_threads: bool) -> Option<Self> {
        let only = match target {
            TargetKind::Cpus(cpus) => Some(cpus.clone()),
            TargetKind::Everything | TargetKind::Cgroup(_) => None,
            _ if follows_threads => None,
            _ => return None,
        };
        Some(Self { only, follows_threads, epochs: epochs(), noted: Vec::new() })
    }

    pub(super) fn new_warnings(&mut self) -> Vec<Warning> {
        self.warnings_for(epochs())
    }

    fn warnings_for(&mut self, now: Vec<(Cpu, Option<u64>)>) -> Vec<Warning> {
        let mut warnings = Vec::new();
        for (cpu, life) in now {
            let is_counted =
                self.epochs.iter().any(|it| it.0 == cpu && (it.1 == life || self.follows_threads));
            let is_wanted = self.only.as_ref().is_none_or(|only| only.contains(&cpu));
            if is_wanted && !is_counted && !self.noted.contains(&cpu) {
                self.noted.push(cpu);
                let loss = match self.follows_threads {
                    true => "the threads that started or exited there may lack their rows",
                    false => "what it did from then on is not counted",
                };
                warnings.push(warning!(
                    LostData,
                    "CPU {cpu} came online, and {loss}; count anew to include it"
                ));
            }
        }
        warnings
    }
}

fn epochs() -> Vec<(Cpu, Option<u64>)> {
    cpus::online().into_iter().map(|cpu| (cpu, online_epoch(cpu))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cpu_that_arrives_or_returns_is_noted_once() {
        let epochs =
            |epochs: &[u64]| (0..).map(Cpu::new).zip(epochs.iter().copied().map(Some)).collect();
        let mut hotplug = HotplugWarnings {
            only: None,
            follows_threads: false,
            epochs: epochs(&[7, 8]),
            noted: vec![],
        };
        assert!(hotplug.warnings_for(epochs(&[7, 8])).is_empty());
        let warnings = hotplug.warnings_for(epochs(&[7, 20, 21]));
        assert_eq!(warnings.iter().map(|note| &note[..5]).collect::<Vec<_>>(), ["CPU 1", "CPU 2"]);
        assert!(hotplug.warnings_for(epochs(&[7, 22, 21])).is_empty());
    }
}
