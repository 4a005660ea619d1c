//! A snapshot and its threads.

use std::fmt;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use sampan_data::{NamedFrame, Pid, StackQuality, Tid, Truncation, Warning};
use sampan_profile::{Frame, Stack};

use super::SnapshotBuilder;
use crate::{Profile, Result, Target};

/// What a thread was doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Activity {
    /// On a CPU, or waiting for one.
    Running,
    /// In a sleep that no signal ends, usually for a disk or a network file system.
    Uninterruptible,
    /// Waiting for something to happen.
    Sleeping,
    /// Stopped by a signal.
    Stopped,
    /// Stopped by a debugger.
    Traced,
    /// Exited, and not yet collected by its parent.
    Zombie,
}

impl Activity {
    /// From the letter that `ps` shows for a thread that is off its CPU.
    pub(super) fn of_letter(state: char) -> Self {
        match state {
            'D' => Self::Uninterruptible,
            'T' => Self::Stopped,
            't' => Self::Traced,
            _ => Self::Sleeping,
        }
    }
}

impl fmt::Display for Activity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Running => "running",
            Self::Uninterruptible => "uninterruptible",
            Self::Sleeping => "sleeping",
            Self::Stopped => "stopped",
            Self::Traced => "traced",
            Self::Zombie => "zombie",
        })
    }
}

/// All that is known of a thread but its stack.
#[derive(Clone, Debug)]
pub(super) struct ThreadInfo {
    pub pid: Pid,
    pub tid: Tid,
    pub name: String,
    pub activity: Activity,
    pub system_call: Option<u64>,
    pub has_stack: bool,
}

/// The stack of every thread of a target. It prints with the threads that share a stack together.
///
/// ```
/// # let pid = std::process::id();
/// for thread in sampan::Snapshot::of(pid)?.threads() {
///     println!("{thread}");
/// }
/// # Ok::<(), sampan::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Snapshot {
    pub(super) threads: Vec<ThreadInfo>,
    pub(super) tasks: Vec<TaskSnapshot>,
    pub(super) profile: Profile,
    pub(super) warnings: Vec<Warning>,
}

impl Snapshot {
    /// Takes a snapshot of a process, without stopping it.
    pub fn of(pid: impl Into<Pid>) -> Result<Self> {
        Self::builder().target(Target::process(pid)).arm()?.fire()
    }

    /// Starts to configure snapshots.
    pub fn builder() -> SnapshotBuilder {
        SnapshotBuilder::default()
    }

    /// The threads of each process in turn, its main thread first.
    pub fn threads(&self) -> impl ExactSizeIterator<Item = ThreadSnapshot<'_>> {
        let stacks = self.profile.stacks().map(|(stack, _)| (stack.thread().tid(), stack));
        let stacks: FxHashMap<_, _> = stacks.collect();
        let threads = self.threads.iter();
        threads.map(move |info| ThreadSnapshot { info, stack: stacks.get(&info.tid).copied() })
    }

    /// The coroutines that are suspended, and so on no thread's stack: asyncio's tasks, and parked goroutines.
    pub fn tasks(&self) -> &[TaskSnapshot] {
        &self.tasks
    }

    /// The same stacks as a profile in which each thread counts once, for folded stacks or a flame graph.
    pub fn profile(&self) -> &Profile {
        &self.profile
    }

    /// Why some stacks or names are missing, a sentence each.
    pub fn warnings(&self) -> &[Warning] {
        &self.warnings
    }
}

/// A suspended task in a [`Snapshot`].
#[derive(Clone, Debug)]
pub struct TaskSnapshot {
    pub(super) pid: Pid,
    pub(super) name: String,
    pub(super) wait_reason: Option<String>,
    pub(super) frames: Arc<[NamedFrame]>,
}

impl TaskSnapshot {
    /// Its process.
    pub fn pid(&self) -> Pid {
        self.pid
    }

    /// Its name, such as `Task-3`, or a goroutine's number.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What a goroutine waits for, such as `chan receive`. Other tasks have none.
    pub fn wait_reason(&self) -> Option<&str> {
        self.wait_reason.as_deref()
    }

    /// The coroutine that waits, then the one that awaits it, and so on. For a goroutine, its stack, innermost first.
    pub fn frames(&self) -> &[NamedFrame] {
        &self.frames
    }
}

/// One thread in a [`Snapshot`]. It prints as its state and its stack.
#[derive(Clone, Copy, Debug)]
pub struct ThreadSnapshot<'a> {
    info: &'a ThreadInfo,
    pub(super) stack: Option<Stack<'a>>,
}

impl<'a> ThreadSnapshot<'a> {
    /// Its process.
    pub fn pid(&self) -> Pid {
        self.info.pid
    }

    /// Its id.
    pub fn tid(&self) -> Tid {
        self.info.tid
    }

    /// Its name.
    pub fn name(&self) -> &'a str {
        &self.info.name
    }

    /// The command line of its process.
    pub fn command(&self) -> &'a str {
        self.stack.map_or(self.name(), |stack| stack.thread().process())
    }

    /// What it was doing.
    pub fn activity(&self) -> Activity {
        self.info.activity
    }

    /// The system call that it was blocked in, such as `futex`.
    pub fn system_call(&self) -> Option<&'static str> {
        sampan_event::syscalls::name(self.info.system_call?)
    }

    /// Its frames, innermost first: the kernel's, if we may see them, and then its own.
    pub fn frames(&self) -> impl Iterator<Item = Frame<'a>> + Clone + use<'a> {
        self.stack.filter(|_| self.info.has_stack).into_iter().flat_map(|stack| stack.frames())
    }

    /// Whether the frames reach the thread's root.
    pub fn quality(&self) -> StackQuality {
        let stack = self.stack.filter(|_| self.info.has_stack);
        stack.map_or(StackQuality::Truncated(Truncation::NoRegisters), |stack| stack.quality())
    }
}
