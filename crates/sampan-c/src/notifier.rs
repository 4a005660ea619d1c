//! Starting, steering and stopping overflow notifications.

use std::ffi::{c_char, c_void};
use std::os::fd::AsRawFd;

use sampan::{
    Arming, Notifier, NotifierBuilder, NotifierTotals, Overflow, Overflows, Registration,
    SignalContext, Warning,
};

use crate::boundary::{
    Failure, Outcome, Running, Strings, items, optional_text, patience, receive,
};
use crate::overflow::sampan_overflow;
use crate::status::*;
use crate::target::{read_target, sampan_target};

/// Receives an overflow, which lives until it returns. It must return: no exception, no `longjmp`.
pub type sampan_overflow_callback =
    Option<unsafe extern "C" fn(overflow: *const sampan_overflow<'_>, context: *mut c_void)>;

/// Which events notify, how often, and by what way.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sampan_notifier_options {
    pub size: usize,
    /// The members of one group, such as "cycles,instructions".
    pub events: *const c_char,
    /// Events between overflows. The default is 1,000,000 for clocks and hardware, and 1 for others.
    pub period: u64,
    /// Or a period for each member. One whose period is 0 is only counted.
    pub periods: *const u64,
    pub period_count: usize,
    /// This process or some of its threads. The default is the calling thread.
    pub target: *const sampan_target,
    /// Called for each overflow in order, on a thread of the notifier's. It is ordinary code.
    /// Without one, overflows wait for `sampan_notifier_next`.
    pub callback: sampan_overflow_callback,
    /// What the callback is given.
    pub context: *mut c_void,
    /// The bytes in each of the kernel's rings.
    pub ring_size: usize,
    /// How many overflows may wait before more are lost. The default is 65,536.
    pub queue_size: usize,
    /// Calls the callback in a signal handler, on the thread that overflowed. It must then be
    /// async-signal-safe. Of this library it may call, with valid arguments, only
    /// `sampan_overflow_describe`, `_get_value`, `_get_frame` and `_rearm`.
    pub in_signal_handler: sampan_bool,
    /// The signal for that, which must have no handler. The default is a free one.
    pub signal_number: i32,
    /// Gives each overflow its stack: named, or in a signal handler the addresses by frame pointer.
    pub stacks: sampan_bool,
    /// Counts nothing until `sampan_notifier_resume`.
    pub paused: sampan_bool,
    /// Whether new threads inherit the events. The default is yes, where that is possible.
    pub inherit: sampan_choice,
    /// A member stops after this many overflows on a thread, until it is rearmed. 0 is never.
    pub stop_after: u32,
    /// Rearms it once the last of those has been received.
    pub rearm_automatically: sampan_bool,
    /// Must be 0.
    pub reserved: u32,
}

/// What became of a notifier's overflows.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sampan_notifier_totals {
    pub size: usize,
    pub delivered: u64,
    /// A ring or the queue was full, or a thread never took its signal.
    pub lost: u64,
    /// How often the kernel held back an event for overflowing too fast.
    pub throttled: u64,
    /// Threads that could not be attached.
    pub missed_threads: u64,
}

tagged!(sampan_notifier_options, sampan_notifier_totals);

/// Tells a program each time that its own events have counted another period.
pub struct sampan_notifier {
    notifier: Running<Notifier>,
    queue: Option<Overflows>,
    events: Vec<String>,
    warnings: Vec<Warning>,
    strings: Strings,
}

/// Keeps a thread covered by a notifier. Only that thread may free it.
pub struct sampan_registration {
    _registration: Registration,
}

struct Callback {
    function: unsafe extern "C" fn(*const sampan_overflow<'_>, *mut c_void),
    context: *mut c_void,
}

// SAFETY: the header says on which threads the callback runs, with its context.
unsafe impl Send for Callback {}
// SAFETY: the same.
unsafe impl Sync for Callback {}

impl Callback {
    fn call(&self, overflow: &Overflow, signal: Option<&SignalContext<'_>>) {
        let overflow = sampan_overflow::lent(overflow, signal);
        // SAFETY: the caller promises a function of this type, valid until the notifier stops.
        unsafe { (self.function)(&raw const overflow, self.context) }
    }
}

impl sampan_notifier {
    fn start(builder: NotifierBuilder, options: &sampan_notifier_options) -> Outcome<Self> {
        let context = options.context;
        let callback = options.callback.map(|function| Callback { function, context });
        let (notifier, queue) = match (callback, options.in_signal_handler != 0) {
            (None, true) => return Err(Failure::null("callback")),
            (None, false) => builder.channel().map(|(notifier, queue)| (notifier, Some(queue)))?,
            (Some(callback), false) => {
                (builder.on_overflow(move |it| callback.call(it, None))?, None)
            }
            (Some(callback), true) => {
                // SAFETY: the caller promises that the callback is async-signal-safe, and lending
                // it the overflow neither allocates nor locks.
                let started =
                    unsafe { builder.on_signal(move |it, signal| callback.call(it, Some(signal))) };
                (started?, None)
            }
        };
        Ok(Self {
            events: notifier.events().map(String::from).collect(),
            warnings: notifier.notes().into(),
            notifier: Running::new("notifier", notifier),
            queue,
            strings: Strings::default(),
        })
    }

    fn queue(&self) -> Outcome<&Overflows> {
        let message = "the overflows go to the callback; start a notifier without one";
        self.queue.as_ref().ok_or_else(|| Failure::invalid(message))
    }
}

fn describe(totals: NotifierTotals) -> sampan_notifier_totals {
    let NotifierTotals { delivered, lost, throttled, missed_threads, .. } = totals;
    result!(sampan_notifier_totals { delivered, lost, throttled, missed_threads })
}

fn arming(options: &sampan_notifier_options) -> Outcome<Arming> {
    match (options.stop_after, options.rearm_automatically != 0) {
        (0, true) => Err(Failure::invalid("`rearm_automatically` needs `stop_after`")),
        (0, false) => Ok(Arming::FreeRunning),
        (overflows, false) => Ok(Arming::Manual(overflows)),
        (overflows, true) => Ok(Arming::Automatic(overflows)),
    }
}

/// Starts to notify as the options say.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_notifier_start_with(
    options: *const sampan_notifier_options,
    notifier: *mut *mut sampan_notifier,
) -> sampan_status {
    call!(options(options), new(notifier) => {
        reserved(options.reserved)?;
        // SAFETY: the caller promises that each is null or valid.
        let (events, periods, target) = unsafe {(
            optional_text(options.events, "events")?,
            items(options.periods, options.period_count, "periods")?,
            read_target(options.target)?,
        )};
        let builder = Notifier::builder()
            .maybe(events, NotifierBuilder::group)
            .maybe(nonzero(options.period), NotifierBuilder::period)
            .maybe(nonzero(periods.to_vec()), NotifierBuilder::periods)
            .maybe(target, NotifierBuilder::target)
            .maybe(nonzero(options.ring_size), NotifierBuilder::ring_size)
            .maybe(nonzero(options.queue_size), NotifierBuilder::queue_size)
            .maybe(nonzero(options.signal_number), NotifierBuilder::signal)
            .maybe(choice(options.inherit, "inherit")?, NotifierBuilder::inherit)
            .arming(arming(&options)?)
            .stack(options.stacks != 0)
            .paused(options.paused != 0);
        notifier.give(sampan_notifier::start(builder, &options)?)
    })
}

/// Stops counting. Each member keeps its count and the rest of its period.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_notifier_pause(notifier: *mut sampan_notifier) -> sampan_status {
    call!(handle(notifier) => notifier.notifier.with(Notifier::pause))
}

/// Counts again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_notifier_resume(notifier: *mut sampan_notifier) -> sampan_status {
    call!(handle(notifier) => notifier.notifier.with(Notifier::resume))
}

/// Has a member begin a period of this length, on every thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_notifier_set_period(
    notifier: *mut sampan_notifier,
    member: usize,
    period: u64,
) -> sampan_status {
    call!(handle(notifier) => notifier.notifier.with(|it| it.set_period(member, period)))
}

/// Arms anew each member that has stopped, on every thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_notifier_rearm(notifier: *mut sampan_notifier) -> sampan_status {
    call!(handle(notifier) => notifier.notifier.with(Notifier::rearm))
}

/// Waits until each overflow so far has been given to the callback, or queued.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_notifier_flush(notifier: *mut sampan_notifier) -> sampan_status {
    call!(handle(notifier) => notifier.notifier.with(Notifier::flush))
}

/// Covers the calling thread from now on, for as long as the registration lives.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_notifier_register_thread(
    notifier: *mut sampan_notifier,
    registration: *mut *mut sampan_registration,
) -> sampan_status {
    call!(handle(notifier), new(registration) => {
        let _registration = notifier.notifier.with(Notifier::register_thread)?;
        registration.give(sampan_registration { _registration })
    })
}

/// Undoes a registration, on the thread that made it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_registration_free(
    registration: *mut sampan_registration,
) -> sampan_status {
    free!(registration)
}

/// Waits for the next overflow of a notifier that has no callback.
/// It gives `SAMPAN_TIMEOUT`, or `SAMPAN_END` once the notifier has stopped and all were taken.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_notifier_next(
    notifier: *mut sampan_notifier,
    timeout_ms: i32,
    overflow: *mut *mut sampan_overflow<'static>,
) -> sampan_status {
    call!(handle(notifier), new(overflow) => {
        let next = receive(notifier.queue()?.recv_timeout(patience(timeout_ms)))?;
        overflow.give(sampan_overflow::owned(next))
    })
}

/// A descriptor that is readable while `sampan_notifier_next` would not wait. Only poll it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_notifier_fd(
    notifier: *const sampan_notifier,
    fd: *mut i32,
) -> sampan_status {
    call!(handle(notifier), place(fd) => fd.set(notifier.queue()?.as_raw_fd()))
}

/// The name of a member.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_notifier_get_event(
    notifier: *const sampan_notifier,
    member: usize,
    name: *mut *const c_char,
) -> sampan_status {
    call!(handle(notifier), place(name) => name.set(notifier.strings.at(&notifier.events, member)?))
}

/// A sentence on where the notifier does less than was asked, and why.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_notifier_get_warning(
    notifier: *const sampan_notifier,
    index: usize,
    warning: *mut *const c_char,
) -> sampan_status {
    call!(handle(notifier), place(warning) => {
        warning.set(notifier.strings.at(&notifier.warnings, index)?)
    })
}

/// The totals so far.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_notifier_progress(
    notifier: *const sampan_notifier,
    totals: *mut sampan_notifier_totals,
) -> sampan_status {
    call!(handle(notifier), result(totals) => {
        totals.fill(describe(notifier.notifier.with(Notifier::totals)?))
    })
}

/// Stops, and waits until each overflow has been delivered. The callback must not call this.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_notifier_stop(
    notifier: *mut sampan_notifier,
    totals: *mut sampan_notifier_totals,
) -> sampan_status {
    call!(handle(notifier), result(totals) => totals.fill(describe(notifier.notifier.take()?.stop()?)))
}

/// Stops the notifier, if it runs, and frees it. The callback must not call this.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_notifier_free(notifier: *mut sampan_notifier) -> sampan_status {
    // Dropping would wait only a while for the callback, which may use its context and this handle.
    if !notifier.is_null() {
        call!(handle(notifier) => {
            let _ = notifier.notifier.take().map(Notifier::stop);
            Ok(())
        });
    }
    free!(notifier)
}
