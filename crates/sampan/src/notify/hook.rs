//! What runs in the signal handler. Nothing here may allocate, free or lock while it listens.

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use sampan_data::{Tid, context};
use sampan_event::signal::{SignalSafe, Subscription};

use super::Overflow;
use super::feed::Feed;
use super::setup::{MAX_CHAIN, Setup};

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
    promise: SignalSafe,
    callback: Callback,
}

impl Hook {
    pub fn new(
        promise: SignalSafe,
        callback: impl Fn(&Overflow, &SignalContext<'_>) + Send + Sync + 'static,
    ) -> Self {
        Self { promise, callback: Arc::new(callback) }
    }

    /// Has `thread` empty `feed` into the hook at each signal.
    pub fn listen(&self, thread: Tid, feed: Feed, setup: &Arc<Setup>) -> Subscription {
        let mut listener = Listener {
            feed,
            overflow: Overflow::blank(setup),
            chain: Vec::with_capacity(MAX_CHAIN),
            callback: self.callback.clone(),
            setup: setup.clone(),
        };
        Subscription::new(self.promise, thread, move |ucontext| listener.deliver(ucontext))
    }
}

struct Listener {
    feed: Feed,
    overflow: Overflow,
    chain: Vec<u64>,
    callback: Callback,
    setup: Arc<Setup>,
}

impl Listener {
    fn deliver(&mut self, ucontext: *mut c_void) {
        let Self { feed, overflow, chain, callback, setup } = self;
        feed.drain(|hit| {
            if setup.ledger.panicked.load(Relaxed) {
                setup.ledger.dropped.fetch_add(1, Relaxed);
                return;
            }
            overflow.fill(hit);
            chain.clear();
            chain.extend(hit.chain().filter(|&entry| !context::is_marker(entry)).take(MAX_CHAIN));
            let context = SignalContext { ucontext, return_addresses: chain };
            setup.ledger.delivered.fetch_add(1, Relaxed);
            // A panic breaks the hook's contract, but it need not abort the host.
            match catch_unwind(AssertUnwindSafe(|| callback(overflow, &context))) {
                Ok(()) => overflow.settle(setup),
                Err(payload) => {
                    std::mem::forget(payload);
                    setup.ledger.panicked.store(true, Relaxed);
                }
            }
        });
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.feed.drain(|_| _ = self.setup.ledger.dropped.fetch_add(1, Relaxed));
    }
}
