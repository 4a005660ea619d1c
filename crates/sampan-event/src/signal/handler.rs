//! The signal handler, and the table in which it finds what to run on its thread.
//!
//! The table is keyed by thread id. Thread-local storage would not do: in a library that was loaded at run time,
//! its first use on a thread allocates.

use std::cell::UnsafeCell;
use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicPtr, AtomicU32, Ordering};
use std::time::Duration;

use sampan_data::Tid;

use crate::fork::Generation;
use crate::thread;

/// A slot's state is one of these, or the id of the thread whose handler may enter it.
const FREE: u32 = 0;
const ENTERED: u32 = u32::MAX;

/// Is given the `ucontext_t` of the interrupted code.
type Listener = Box<dyn FnMut(*mut c_void) + Send>;

/// Slots are reused but never freed, so the handler can walk them without a lock.
struct HandlerSlot {
    state: AtomicU32,
    /// Belongs to whoever changed the state to [`ENTERED`].
    listener: UnsafeCell<Option<(Generation, Listener)>>,
    next: AtomicPtr<HandlerSlot>,
}

// SAFETY: `state` gives the listener to one thread at a time.
unsafe impl Sync for HandlerSlot {}

static TABLE: [AtomicPtr<HandlerSlot>; 256] = [const { AtomicPtr::new(std::ptr::null_mut()) }; 256];

impl HandlerSlot {
    fn enter(&self, state: u32) -> bool {
        self.state.compare_exchange(state, ENTERED, Ordering::Acquire, Ordering::Relaxed).is_ok()
    }
}

fn bucket(thread: Tid) -> &'static AtomicPtr<HandlerSlot> {
    &TABLE[thread.get() as usize % TABLE.len()]
}

fn slots(thread: Tid) -> impl Iterator<Item = &'static HandlerSlot> {
    // SAFETY: a link is null, or leads to a slot that was whole when it was published and is never freed.
    let follow = |link: &AtomicPtr<HandlerSlot>| unsafe { link.load(Ordering::Acquire).as_ref() };
    std::iter::successors(follow(bucket(thread)), move |slot| follow(&slot.next))
}

/// The promise that some code may run in a signal handler.
#[derive(Clone, Copy, Debug)]
pub struct SignalSafe(());

impl SignalSafe {
    /// # Safety
    /// Each listener that is subscribed with this must be async-signal-safe, and must return.
    pub unsafe fn promise() -> Self {
        Self(())
    }
}

/// Has a listener called whenever a claimed signal reaches one thread. Dropping it waits for a call to end.
pub struct Subscription {
    slot: &'static HandlerSlot,
    thread: Tid,
    generation: Generation,
}

impl Subscription {
    /// The listener is given the `ucontext_t` of the interrupted code.
    pub fn new(
        _: SignalSafe,
        thread: Tid,
        listener: impl FnMut(*mut c_void) + Send + 'static,
    ) -> Self {
        let slot = slots(thread).find(|slot| slot.enter(FREE)).unwrap_or_else(|| {
            let slot: &HandlerSlot = Box::leak(Box::new(HandlerSlot {
                state: AtomicU32::new(ENTERED),
                listener: UnsafeCell::new(None),
                next: AtomicPtr::default(),
            }));
            let _ = bucket(thread).fetch_update(Ordering::AcqRel, Ordering::Acquire, |first| {
                slot.next.store(first, Ordering::Release);
                Some(std::ptr::from_ref(slot).cast_mut())
            });
            slot
        });
        let generation = Generation::current();
        // SAFETY: we have entered the slot.
        unsafe { *slot.listener.get() = Some((generation, Box::new(listener))) };
        slot.state.store(thread.get(), Ordering::Release);
        Self { slot, thread, generation }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        // In a forked child, the thread that had entered the slot will never leave it.
        if !self.generation.is_current() {
            return;
        }
        while !self.slot.enter(self.thread.get()) {
            std::thread::sleep(Duration::from_micros(50));
        }
        // SAFETY: we have entered the slot.
        let listener = unsafe { (*self.slot.listener.get()).take() };
        self.slot.state.store(FREE, Ordering::Release);
        drop(listener);
    }
}

pub(super) fn address() -> libc::sighandler_t {
    on_signal as *const () as libc::sighandler_t
}

/// Never inlined, since then the compiler could give it a second address.
#[inline(never)]
extern "C" fn on_signal(_signal: c_int, _info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: every thread has an `errno` of its own.
    let errno = unsafe { *libc::__errno_location() };
    let thread = thread::current();
    for slot in slots(thread).filter(|slot| slot.enter(thread.get())) {
        // SAFETY: we have entered the slot.
        if let Some((generation, listener)) = unsafe { &mut *slot.listener.get() }
            // A thread of a forked child may get the id of one of the parent's, but not its ring.
            && generation.is_current()
        {
            listener(context);
        }
        slot.state.store(thread.get(), Ordering::Release);
    }
    // SAFETY: as above.
    unsafe { *libc::__errno_location() = errno };
}
