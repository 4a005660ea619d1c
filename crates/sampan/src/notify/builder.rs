//! The builder of a [`Notifier`]: its events, their periods and arming, and the way of delivery.

use std::sync::Arc;

use sampan_event::signal::SignalSafe;

use super::channel::{ChannelSender, OverflowChannel};
use super::dispatcher::OverflowSink;
use super::hook::Hook;
use super::{Notifier, Overflow, Overflows, SignalContext};
use crate::{Result, Target};

/// Whether a member stops after some overflows. Each member on each thread is armed by itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Arming {
    /// It never stops.
    #[default]
    FreeRunning,
    /// It stops after this many, until [`Overflow::rearm`] or [`Notifier::rearm`].
    Manual(u32),
    /// It stops after this many, until the last of them has been received. So no more than that ever wait.
    Automatic(u32),
}

impl Arming {
    pub(super) fn overflows(self) -> Option<u32> {
        match self {
            Self::FreeRunning => None,
            Self::Manual(overflows) | Self::Automatic(overflows) => Some(overflows),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct NotifierOptions {
    pub members: Vec<String>,
    pub period: Option<u64>,
    pub periods: Option<Vec<u64>>,
    pub target: Option<Target>,
    pub no_inherit: bool,
    pub arming: Arming,
    pub paused: bool,
    pub stack: bool,
    pub signal: Option<i32>,
    pub ring_size: Option<usize>,
    pub queue_size: Option<usize>,
}

/// Where overflows are delivered: on the dispatcher's thread, or in a signal handler.
pub(super) enum Recipient {
    Thread(OverflowSink),
    Hook(Hook),
}

/// The choices for a [`Notifier`]. The way to receive comes last, and starts it.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct NotifierBuilder(NotifierOptions);

impl NotifierBuilder {
    /// Adds an event to the group, in perf's syntax.
    pub fn event(self, name: impl Into<String>) -> Self {
        self.group(name)
    }

    /// Adds events to the group, such as `cycles,instructions`, with or without braces.
    pub fn group(mut self, names: impl Into<String>) -> Self {
        self.0.members.push(names.into());
        self
    }

    /// The number of events between overflows, for each member whose name gives none, as `cycles/period=9000/`
    /// does. The clocks count nanoseconds.
    ///
    /// The default is 1,000,000 for clocks and hardware events, and 1 for all others.
    pub fn period(mut self, events: u64) -> Self {
        self.0.period = Some(events);
        self
    }

    /// A period for each member, in order. A member whose period is 0 is only counted.
    pub fn periods(mut self, periods: impl IntoIterator<Item = u64>) -> Self {
        self.0.periods = Some(periods.into_iter().collect());
        self
    }

    /// This process, or some of its threads. The default is the thread that starts the notifier.
    pub fn target(mut self, target: Target) -> Self {
        self.0.target = Some(target);
        self
    }

    /// Whether the new threads of a process inherit the events, which covers their first instruction. The default is
    /// yes, where that is possible: free-running, and not for a hook.
    ///
    /// An inherited event counts, and runs through its period, on each CPU apart. Otherwise each thread has one
    /// count, but is attached only once it has been seen, or has [registered](Notifier::register_thread).
    pub fn inherit(mut self, inherit: bool) -> Self {
        self.0.no_inherit = !inherit;
        self
    }

    /// Whether members stop after some overflows. The default is that they do not.
    pub fn arming(mut self, arming: Arming) -> Self {
        self.0.arming = arming;
        self
    }

    /// Counts nothing until [`Notifier::resume`].
    pub fn paused(mut self, paused: bool) -> Self {
        self.0.paused = paused;
        self
    }

    /// Gives each overflow its [stack](Overflow::stack), or a hook its
    /// [return addresses](SignalContext::return_addresses).
    #[cfg(feature = "stacks")]
    pub fn stack(mut self, stack: bool) -> Self {
        self.0.stack = stack;
        self
    }

    /// The signal for a hook, by number. It must have no handler. The other ways to receive use no signal.
    ///
    /// The default is SIGURG, or else SIGWINCH: a signal that is pending at `exec` reaches the new program, which
    /// has no handler, and these two then do nothing. If both are in use it is a real-time signal, and
    /// [`Notifier::notes`] says so.
    pub fn signal(mut self, signal: i32) -> Self {
        self.0.signal = Some(signal);
        self
    }

    /// The bytes in each of the kernel's rings, of which each thread or else each CPU has one. They are rounded up
    /// to a power of two, and halved until they fit the allowance of locked memory.
    pub fn ring_size(mut self, bytes: usize) -> Self {
        self.0.ring_size = Some(bytes);
        self
    }

    /// How many overflows may wait to be received. Any more are lost. The default is 65,536.
    pub fn queue_size(mut self, overflows: usize) -> Self {
        self.0.queue_size = Some(overflows);
        self
    }

    /// Starts, and calls `callback` for each overflow, in order, on a thread of the notifier's.
    ///
    /// It is ordinary code: it may allocate, lock and print. If it panics it is not called again.
    pub fn on_overflow(self, callback: impl FnMut(&Overflow) + Send + 'static) -> Result<Notifier> {
        let sink = OverflowSink::Closure(Box::new(callback));
        Notifier::start(&self.0, Recipient::Thread(sink))
    }

    /// Starts, and gives a channel of the overflows, which is also a descriptor to poll.
    pub fn channel(self) -> Result<(Notifier, Overflows)> {
        let channel = OverflowChannel::new()?;
        let sink = OverflowSink::Channel(ChannelSender(channel.clone()));
        let notifier = Notifier::start(&self.0, Recipient::Thread(sink))?;
        let overflows = Overflows { channel, setup: notifier.setup.clone() };
        Ok((notifier, overflows))
    }

    /// Starts, and calls `hook` for each overflow in a signal handler, on the thread that overflowed.
    ///
    /// Events count in user space only, unless their names say otherwise or they have nothing to count there.
    ///
    /// # Safety
    ///
    /// `hook` may interrupt any code, so it must be async-signal-safe: it must not allocate, lock, print, panic, or
    /// call the [`Notifier`] or [`region`](crate::region()). It must return, and must not wait for another thread. It
    /// may call any method of its arguments except `clone`, and may change `errno`.
    #[allow(unsafe_code)]
    pub unsafe fn on_signal(
        self,
        hook: impl Fn(&Overflow, &SignalContext<'_>) + Send + Sync + 'static,
    ) -> Result<Notifier> {
        // SAFETY: the caller vouches for the hook, and the code around it neither allocates nor locks.
        let promise = unsafe { SignalSafe::promise() };
        Notifier::start(&self.0, Recipient::Hook(Hook { promise, callback: Arc::new(hook) }))
    }
}
