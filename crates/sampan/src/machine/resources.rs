//! Diagnoses the limits on sample rate, locked memory and descriptors.

use rustix::process::{Resource, getrlimit};
use sampan_event::{cpus, limits};

use super::Finding;
use super::access::UserAccess;
use crate::clock::DEFAULT_FREQUENCY;

/// Below this much ring for each CPU, a few dozen copied stacks fill it between two wake-ups.
const ROOMY_RING: u64 = 1 << 20;
/// Recording one event takes this many descriptors for each thread and CPU: the event's, and that for mappings.
const DESCRIPTORS_EACH: u64 = 2;
const MANY_THREADS: u64 = 1000;

pub(super) fn findings(access: &UserAccess) -> Vec<Finding> {
    let cpus = cpus::online().len().max(1);
    let mut findings = Vec::from_iter(sample_rate(access));
    findings.push(locked_memory(access, cpus));
    findings.push(descriptors(getrlimit(Resource::Nofile).maximum, cpus as u64));
    findings
}

fn sample_rate(access: &UserAccess) -> Option<Finding> {
    const TOPIC: &str = "sample-rate";
    let most = limits::max_sample_rate()?;
    let detail = format!("at most {most} samples a second on each CPU");
    if most < DEFAULT_FREQUENCY {
        return Some(Finding::limited(
            TOPIC,
            detail,
            access.sysctl("perf_event_max_sample_rate=10000"),
        ));
    }
    Some(Finding::ok(TOPIC, detail))
}

fn locked_memory(access: &UserAccess, cpus: usize) -> Finding {
    const TOPIC: &str = "locked-memory";
    let Some(allowance) = limits::ring_allowance(cpus) else {
        return Finding::ok(TOPIC, "no limit on the rings that hold samples");
    };
    let each = allowance / cpus as u64;
    let detail = format!("{} KiB of ring for each of {cpus} CPUs", each / 1024);
    if each < ROOMY_RING {
        let cure = format!("raise ulimit -l, or {}", access.sysctl("perf_event_mlock_kb=4100"));
        return Finding::limited(TOPIC, detail + ", so bursts of samples may be lost", cure);
    }
    Finding::ok(TOPIC, detail)
}

/// Only the hard limit matters: sampan raises the soft one when it needs to.
fn descriptors(hard_limit: Option<u64>, cpus: u64) -> Finding {
    const TOPIC: &str = "descriptors";
    let Some(most) = hard_limit else {
        return Finding::ok(TOPIC, "no limit");
    };
    let threads = most / (DESCRIPTORS_EACH * cpus);
    let detail = format!("at most {most}, enough to attach to about {threads} threads");
    if threads < MANY_THREADS {
        let cure = "raise the hard limit: nofile in /etc/security/limits.conf, LimitNOFILE in a unit, or --ulimit nofile";
        return Finding::limited(TOPIC, detail, cure);
    }
    Finding::ok(TOPIC, detail)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_thread_takes_two_descriptors_on_each_cpu() {
        let finding = super::descriptors(Some(4096), 4);
        assert_eq!(finding.detail(), "at most 4096, enough to attach to about 512 threads");
        assert!(finding.cure().is_some());
    }
}
