//! Delivery in a signal handler: drains the thread's ring into the user's hook. [`HookRunner::deliver`] must be
//! async-signal-safe, so it never allocates, frees or locks.

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use sampan_data::{Tid, context};
use sampan_event::signal::{SignalSafe, Subscription};

use super::Overflow;
use super::overflow_ring::OverflowRing;
use super::setup::{MAX_CHAIN, NotifierSetup};

/// What a hook is told of the code that it interrupted.
#[derive(Debug)]
pub struct SignalContext<'a> {
    ucontext: *mut c_void,
    return_addresses: &'a [u64],
}

impl SignalContext<'_> {
    /// The handler's `ucontext_t`, with the registers of the interrupted code.
    ///
    /// If the thread had the signal blocked, that code lies later than the overflow.
    pub fn ucontext(&self) -> *mut c_void {
        self.ucontext
    }

    /// Where the thread was in user space, then the return addresses that the kernel found by frame pointers: 127
    /// in all at most. It is empty unless the stack was asked for.
    pub fn return_addresses(&self) -> &[u64] {
        self.return_addresses
    }
}

type Callback = Arc<dyn Fn(&Overflow, &SignalContext<'_>) + Send + Sync>;

/// The user's hook.
#[derive(Clone)]
pub(super) struct Hook {
    pub promise: SignalSafe,
    pub callback: Callback,
}

impl Hook {
    /// Makes the signal handler on `thread` drain `ring` into the hook, until the result is dropped.
    pub fn listen(
        &self,
        thread: Tid,
        ring: OverflowRing,
        setup: &Arc<NotifierSetup>,
    ) -> Subscription {
        let mut runner = HookRunner {
            ring,
            overflow: Overflow::blank(setup),
            chain: Vec::with_capacity(MAX_CHAIN),
            callback: self.callback.clone(),
            setup: setup.clone(),
        };
        Subscription::new(self.promise, thread, move |ucontext| runner.deliver(ucontext))
    }
}

/// What the handler needs on one thread, all of it allocated in advance.
struct HookRunner {
    ring: OverflowRing,
    overflow: Overflow,
    chain: Vec<u64>,
    callback: Callback,
    setup: Arc<NotifierSetup>,
}

impl HookRunner {
    fn deliver(&mut self, ucontext: *mut c_void) {
        let Self { ring, overflow, chain, callback, setup } = self;
        ring.drain(|hit| {
            if setup.stats.panicked.load(Relaxed) {
                setup.stats.dropped.fetch_add(1, Relaxed);
                return;
            }
            overflow.fill(hit);
            chain.clear();
            chain.extend(
                hit.sample.callchain.filter(|&entry| !context::is_marker(entry)).take(MAX_CHAIN),
            );
            let context = SignalContext { ucontext, return_addresses: chain };
            setup.stats.delivered.fetch_add(1, Relaxed);
            // A panic breaks the hook's contract, but it need not abort the host.
            match catch_unwind(AssertUnwindSafe(|| callback(overflow, &context))) {
                Ok(()) => overflow.acknowledge(setup),
                Err(payload) => {
                    std::mem::forget(payload);
                    setup.stats.panicked.store(true, Relaxed);
                }
            }
        });
    }
}

impl Drop for HookRunner {
    fn drop(&mut self) {
        self.ring.drain(|_| _ = self.setup.stats.dropped.fetch_add(1, Relaxed));
    }
}
