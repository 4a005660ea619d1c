//! The handle of a running notifier.

use std::fmt;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::thread::JoinHandle;
use std::time::Duration;

use sampan_data::{Warning, warning};
use sampan_event::fork::Generation;
use sampan_event::signal::{Claim, Unblocked};
use sampan_event::thread;

use super::builder::{NotifierOptions, Recipient};
use super::dispatcher::Dispatcher;
use super::event_loop::{self, EventLoop};
use super::setup::{NotifierSetup, ThreadScope};
use super::{Arming, NotifierBuilder, NotifierTotals};
use crate::lock::lock;
use crate::own_threads::IdleThread;
use crate::{Error, ErrorKind, Result, Tid};

const REAL_TIME: &str = "SIGURG and SIGWINCH are in use, so the hook has a real-time signal, which would end a \
                         new program if it were pending at an exec; drop the notifier before one";

/// How long dropping waits for the closure, which may itself be waiting for the thread that drops.
const DROP_TIMEOUT: Duration = Duration::from_secs(1);

/// Tells a program each time that its own events have counted another period.
///
/// ```
/// use sampan::Notifier;
///
/// let notifier = Notifier::builder().event("page-faults").period(10).on_overflow(|overflow| {
///     println!("{} at {:#x}", overflow.counts(), overflow.ip());
/// })?;
/// std::hint::black_box(vec![1u8; 64 << 20]);
/// assert!(notifier.stop()?.delivered > 0);
/// # Ok::<(), sampan::Error>(())
/// ```
///
/// Dropping it stops it, and waits up to a second for the overflows so far to be delivered.
pub struct Notifier {
    pub(super) setup: Arc<NotifierSetup>,
    event_loop: Arc<Mutex<EventLoop>>,
    threads: Vec<JoinHandle<Option<()>>>,
    /// The thread that calls the closure.
    dispatcher: Option<Tid>,
    abandoned: Arc<AtomicBool>,
    warnings: Vec<Warning>,
    claim: Option<Claim>,
    _unblocked: Option<Arc<Unblocked>>,
}

impl Notifier {
    /// Starts to describe a notifier.
    pub fn builder() -> NotifierBuilder {
        NotifierBuilder::default()
    }

    pub(super) fn start(options: &NotifierOptions, recipient: Recipient) -> Result<Self> {
        let (sink, hook) = match recipient {
            Recipient::Thread(sink) => (Some(sink), None),
            Recipient::Hook(hook) => (None, Some(hook)),
        };
        let (mut setup, test_events) = NotifierSetup::new(options, hook.is_some())?;
        let claim = hook.as_ref().map(|_| match options.signal {
            Some(signal) => Claim::of(signal),
            None if setup.overflows_in_kernel() => Claim::harmless(),
            None => Claim::harmless().or_else(|_| {
                setup.plan.warnings.push(warning!(Other, "{REAL_TIME}"));
                Claim::real_time()
            }),
        });
        let (claim, setup) = (claim.transpose()?, Arc::new(setup));
        let signal = claim.as_ref().map(Claim::signal);
        let covers_caller = match &setup.scope {
            ThreadScope::Threads(threads) => threads.contains(&thread::current()),
            _ => true,
        };

        let needs_loop_thread = sink.is_some() || setup.scope == ThreadScope::AttachOnFork;
        let loop_thread =
            needs_loop_thread.then(|| IdleThread::spawn("sampan-notify")).transpose()?;
        let dispatcher_thread =
            sink.as_ref().map(|_| IdleThread::spawn("sampan-deliver")).transpose()?;
        let (to_dispatcher, messages) = mpsc::channel();
        let to_dispatcher = sink.as_ref().map(|_| to_dispatcher);
        let (event_loop, poller) = EventLoop::new(setup.clone(), hook.zip(signal), to_dispatcher)?;
        let mut notifier = Self {
            event_loop: Arc::new(Mutex::new(event_loop)),
            threads: Vec::new(),
            dispatcher: dispatcher_thread.as_ref().map(IdleThread::tid),
            abandoned: Arc::default(),
            warnings: setup.plan.warnings.clone(),
            claim,
            _unblocked: signal.filter(|_| covers_caller).and_then(Unblocked::here),
            setup,
        };
        let unwinds = options.stack && sink.is_some();
        let host = loop_thread.as_ref().map_or_else(thread::current, IdleThread::tid);
        let opened = lock(&notifier.event_loop).open(host, unwinds);
        drop(test_events);
        if !opened? {
            let note = warning!(
                LostData,
                "threads started so fast during the attach that some may be missing"
            );
            notifier.warnings.push(note);
        }

        if let Some((thread, sink)) = dispatcher_thread.zip(sink) {
            let dispatcher = Dispatcher {
                setup: notifier.setup.clone(),
                sink,
                abandoned: notifier.abandoned.clone(),
                #[cfg(feature = "stacks")]
                stacks: unwinds
                    .then(|| super::stack::Stacks::new(notifier.setup.pid, &notifier.setup.common)),
            };
            notifier.threads.push(thread.run(move || dispatcher.run(&messages)));
        }
        let event_loop = notifier.event_loop.clone();
        notifier
            .threads
            .extend(loop_thread.map(|it| it.run(move || event_loop::run(&event_loop, poller))));
        if !options.paused {
            notifier.resume()?;
        }
        Ok(notifier)
    }

    /// Stops counting. Each member keeps its count, the rest of its period and its arming.
    pub fn pause(&self) -> Result<()> {
        self.event_loop()?.switch(false)
    }

    /// Counts again.
    pub fn resume(&self) -> Result<()> {
        self.event_loop()?.switch(true)
    }

    /// Has the member at this place in the group begin a period of this length, on every thread.
    ///
    /// [Inherited](NotifierBuilder::inherit) events must be opened anew for that, so they miss what happens
    /// meanwhile, and all their counts and periods begin again.
    pub fn set_period(&self, member: usize, period: u64) -> Result<()> {
        self.event_loop()?.set_period(member, period)
    }

    /// Arms anew each member that has stopped, on every thread.
    pub fn rearm(&self) -> Result<()> {
        if self.setup.arming == Arming::FreeRunning {
            return Err(Error::invalid(
                "this notifier runs freely; choose an arming when it is built",
            ));
        }
        self.event_loop()?.rearm()
    }

    /// Covers the calling thread from now on, for at least as long as the result lives, and lets a hook's signal
    /// reach it.
    ///
    /// A new thread calls this so as to miss nothing before it is seen, and any thread to join a notifier whose
    /// target is other threads.
    pub fn register_thread(&self) -> Result<Registration> {
        let mut event_loop = self.event_loop()?;
        let _unblocked = self.signal().and_then(Unblocked::here);
        let thread = (self.setup.scope != ThreadScope::Inherited).then(thread::current);
        thread.map(|thread| event_loop.register(thread)).transpose()?;
        let (event_loop, generation) = (Arc::downgrade(&self.event_loop), self.setup.generation);
        Ok(Registration {
            event_loop,
            thread,
            generation,
            _unblocked,
            _stays_on_its_thread: PhantomData,
        })
    }

    /// Waits until each overflow so far has been given to the closure, or put in the channel.
    ///
    /// Called by the closure itself, it does not wait.
    pub fn flush(&self) -> Result<()> {
        let (done, passed) = mpsc::channel();
        self.event_loop()?.flush(done);
        if !self.is_dispatcher_thread() {
            let _ = passed.recv();
        }
        Ok(())
    }

    /// What has become of the overflows so far.
    pub fn totals(&self) -> Result<NotifierTotals> {
        Ok(self.event_loop()?.totals())
    }

    /// The names of the members, in order.
    pub fn events(&self) -> impl ExactSizeIterator<Item = &str> {
        self.setup.plan.count_infos().map(|label| label.name.as_str())
    }

    /// The number of the signal that calls the hook, if there is one.
    pub fn signal(&self) -> Option<i32> {
        self.claim.as_ref().map(Claim::signal)
    }

    /// Where the notifier does less than was asked, and why: sentences for the user.
    pub fn notes(&self) -> &[Warning] {
        &self.warnings
    }

    /// Stops, and waits until each overflow has been delivered. The closure or the hook is not running afterwards,
    /// unless it is the closure that stops it.
    pub fn stop(mut self) -> Result<NotifierTotals> {
        drop(self.event_loop()?);
        self.end(Duration::MAX);
        self.totals()
    }

    fn event_loop(&self) -> Result<MutexGuard<'_, EventLoop>> {
        if !self.setup.generation.is_current() {
            let message = "a notifier does not follow a fork; start a new one in the child";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        Ok(lock(&self.event_loop))
    }

    fn is_dispatcher_thread(&self) -> bool {
        self.dispatcher == Some(thread::current())
    }

    fn end(&mut self, timeout: Duration) {
        let (done, passed) = mpsc::channel();
        lock(&self.event_loop).end(done);
        let threads = std::mem::take(&mut self.threads);
        if threads.is_empty() {
            return;
        }
        if self.is_dispatcher_thread()
            || passed.recv_timeout(timeout) == Err(RecvTimeoutError::Timeout)
        {
            self.abandoned.store(true, Ordering::Relaxed);
        } else {
            threads.into_iter().for_each(|thread| _ = thread.join());
        }
    }
}

impl Drop for Notifier {
    fn drop(&mut self) {
        if self.setup.generation.is_current() {
            self.end(DROP_TIMEOUT);
        } else {
            // This is a forked child. The events are the parent's, and the threads and their locks were not copied
            // whole.
            std::mem::forget((self.event_loop.clone(), std::mem::take(&mut self.threads)));
        }
    }
}

impl fmt::Debug for Notifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Notifier")
            .field("events", &self.events().collect::<Vec<_>>())
            .field("arming", &self.setup.arming)
            .finish_non_exhaustive()
    }
}

/// Keeps a thread covered by a [`Notifier`]. Dropping it undoes what [`Notifier::register_thread`] changed.
#[must_use = "the thread is registered only as long as this lives"]
pub struct Registration {
    event_loop: Weak<Mutex<EventLoop>>,
    /// `None` if the thread has inherited the events.
    thread: Option<Tid>,
    generation: Generation,
    _unblocked: Option<Arc<Unblocked>>,
    _stays_on_its_thread: PhantomData<*const ()>,
}

impl Drop for Registration {
    fn drop(&mut self) {
        if self.generation.is_current()
            && let Some((event_loop, thread)) = self.event_loop.upgrade().zip(self.thread)
        {
            lock(&event_loop).release(thread);
        }
    }
}

impl fmt::Debug for Registration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Registration").finish_non_exhaustive()
    }
}
