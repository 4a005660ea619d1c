//! What is known of a recording as a whole.

use std::time::{Duration, SystemTime};

use sampan_data::{Warning, WarningKind, warning};

/// What is known of a recording as a whole. Filters do not change it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Facts {
    /// Records that the kernel dropped because a ring was full.
    pub lost: u64,
    /// Samples that the recorder dropped to keep up.
    pub shed: u64,
    /// Stack copies that the recorder shortened to keep up. A warning gives the number too.
    #[doc(hidden)]
    pub stacks_shortened: u64,
    /// Times that the kernel paused sampling because it took too long.
    pub throttled: u64,
    /// Records of mapped code or data.
    pub mmaps: u64,
    /// Records of thread names.
    pub comms: u64,
    /// Entries in all branch stacks.
    pub branch_entries: u64,
    /// Records that were not understood, or that hold hardware trace data.
    pub skipped: u64,
    /// The time of day at the first sample, if the recording tells it.
    pub started: Option<SystemTime>,
    /// How long the recording lasted.
    pub duration: Option<Duration>,
    /// The CPU time that the target used while it was recorded.
    pub cpu_time: Option<Duration>,
    /// The cycles that the target used meanwhile, sampled or not, if cycles were sampled, also in the kernel.
    pub cycles: Option<u64>,
    /// Samples asked for in a second of CPU time, unless the period was fixed.
    pub frequency: Option<u64>,
    /// False if the recorder was killed or the file was cut short.
    pub finished: bool,
    /// Whether all processes were recorded.
    pub whole_machine: bool,
    /// Whether the first event leaves out the kernel.
    #[doc(hidden)]
    pub user_only: bool,
    /// The command that was recorded.
    pub command: Option<String>,
    /// `command` without arguments, if the recorder could tell them apart. A title of the user's own is here whole.
    #[doc(hidden)]
    pub shared_title: Option<String>,
    /// Names and values that describe the machine and the recorder, such as `("kernel", "6.12.0")`.
    pub properties: Vec<(String, String)>,
    /// Whatever a reader should know before trusting the profile, a sentence each.
    pub warnings: Vec<Warning>,
    /// The id of a user other than root who could have chosen the profile's paths, or `u32::MAX` for several.
    /// Root reads sources only where that user could.
    #[doc(hidden)]
    pub untrusted_uid: Option<u32>,
}

impl Facts {
    /// Also puts a warning of `count` in place of the one for the old number.
    pub(crate) fn set_stacks_shortened(&mut self, count: u64) {
        self.stacks_shortened = count;
        self.warnings.retain(|warning| warning.kind() != WarningKind::Overloaded);
        self.warnings.extend((count > 0).then(|| {
    warning!(Overloaded, "To keep up, the recorder shortened {count} stack copies; record at a lower frequency.")
}));
    }
}

impl Default for Facts {
    fn default() -> Self {
        Self {
            lost: 0,
            shed: 0,
            stacks_shortened: 0,
            throttled: 0,
            mmaps: 0,
            comms: 0,
            branch_entries: 0,
            skipped: 0,
            started: None,
            duration: None,
            cpu_time: None,
            cycles: None,
            frequency: None,
            finished: true,
            whole_machine: false,
            user_only: false,
            command: None,
            shared_title: None,
            properties: Vec::new(),
            warnings: Vec::new(),
            untrusted_uid: None,
        }
    }
}
