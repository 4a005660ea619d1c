//! What `sampan record` must know of a profile to advise the user afterwards.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use rustc_hash::FxHashMap;
use sampan_profile::{Digest, ModuleKind, Profile};

const LOW_COVERAGE: f64 = 0.7;

/// Whether much of the CPU time has no samples, and lost records do not explain it. `digest` sums the whole
/// recording, of which `profile` is the last part.
pub fn has_low_coverage(digest: &Digest, profile: &Profile) -> bool {
    let is_long = profile.facts().cpu_time.is_some_and(|time| time > Duration::from_millis(50));
    // Multiplexing, or an event of only one core type, lowers the coverage and leaves nothing unsampled.
    let (sampled, coverage) = (1.0 - digest.unsampled_share(), digest.coverage());
    let is_low = coverage.unwrap_or(sampled) < LOW_COVERAGE && sampled < LOW_COVERAGE.midpoint(1.0);
    is_long && is_low && profile.facts().lost == 0
}

/// The binary that cost most. The system's own come last, since the user will hardly rebuild them.
pub fn hottest_binary(profile: &Profile) -> Option<&Path> {
    let mut periods = FxHashMap::<&Path, u64>::default();
    for (stack, cost) in profile.stacks() {
        let Some(module) = stack.frames().next().map(|frame| frame.module()) else { continue };
        let path = Path::new(OsStr::from_bytes(module.path()));
        if module.kind() == ModuleKind::User && path.is_absolute() {
            let sum = periods.entry(path).or_default();
            *sum = sum.saturating_add(cost.period());
        }
    }
    let system = ["/bin", "/lib", "/lib64", "/usr/bin", "/usr/lib", "/usr/lib64"];
    let is_own = |path: &Path| !system.iter().any(|folder| path.starts_with(folder));
    periods
        .into_iter()
        .max_by_key(|&(path, period)| (is_own(path), period, path))
        .map(|(path, _)| path)
}
