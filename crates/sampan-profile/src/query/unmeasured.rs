//! What a profile has not measured, so that it never shows as 0.

use sampan_data::{ThreadState, Warning, warning};

use crate::{Error, Profile};

/// The events of `Snapshot`. `/proc` gives one state, R, for a thread that runs and for one that waits for a CPU.
const SNAPSHOT_EVENTS: [&str; 2] = ["wall-clock", "threads"];
/// The event of folded stacks, which hold nothing but stacks and weights.
const FOLDED_EVENT: &str = "weight";

impl Profile {
    /// Whether its source would have told of lost samples.
    pub(crate) fn knows_losses(&self) -> bool {
        self.event().is_none_or(|event| event.name() != FOLDED_EVENT) || self.facts().lost > 0
    }

    /// Whether [`ThreadState::Running`] includes the waits for a CPU.
    pub(crate) fn running_includes_waiting(&self) -> bool {
        self.event().is_some_and(|event| SNAPSHOT_EVENTS.contains(&event.name()))
            && self.stacks().all(|(stack, _)| stack.state() != ThreadState::Waiting)
    }

    /// Fails if none of `states` can have been recorded, and gives a warning if some may not have been.
    pub(super) fn check_states(&self, states: &[ThreadState]) -> Result<Option<Warning>, Error> {
        if states == [ThreadState::Waiting] && self.running_includes_waiting() {
            let why = "snapshots count a wait for a CPU as running; use `record --off-cpu`";
            return Err(crate::error::cannot_filter("state", why));
        }
        let wants_only_waits = !states.is_empty() && !states.contains(&ThreadState::Running);
        let has_none = || self.stacks().all(|(stack, _)| stack.state() == ThreadState::Running);
        let text = "This profile says nothing of time off the CPU; `record --off-cpu` measures it.";
        Ok((wants_only_waits && has_none()).then(|| warning!(Unavailable, "{text}")))
    }
}
