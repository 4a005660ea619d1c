//! Named regions of code, which total counters and label samples.
//!
//! Each thread keeps its own `thread_regions`, so threads never wait for each other. The `registry` lists them for the
//! two readers: `totals` adds up their counts, and `labels` looks up the region in which each sample was taken.

#[cfg(feature = "stacks")]
mod labels;
mod registry;
mod thread_regions;
mod totals;

use std::cell::RefCell;
use std::marker::PhantomData;

use sampan_event::fork::Generation;

#[cfg(feature = "stacks")]
pub(crate) use labels::RegionLabeller;
use registry::ThreadHandle;
pub use totals::{RegionTotal, Regions, RegionsBuilder};

thread_local! {
    static HANDLE: RefCell<Option<ThreadHandle>> = const { RefCell::new(None) };
}

/// Enters a region of code on this thread, until the result is dropped.
///
/// While [`Regions`] are open it adds to the totals of its name, and while this process is recorded it labels the
/// samples taken inside it. Regions nest: within `parse`, the samples of `lex` have the label `parse/lex`.
///
/// ```
/// let regions = sampan::Regions::builder().events("page-faults").open()?;
/// {
///     let _region = sampan::region("fill");
///     std::hint::black_box(vec![1u8; 1 << 24]);
/// }
/// let fill = &regions.totals()[0];
/// assert_eq!((fill.name(), fill.calls()), ("fill", 1));
/// assert!(fill.counts().value("page-faults") > Some(0));
/// # Ok::<(), sampan::Error>(())
/// ```
pub fn region(name: &str) -> Region {
    let enter = |handle: &RefCell<Option<ThreadHandle>>| {
        // The cell is already borrowed if the global allocator itself enters a region while we allocate.
        let mut handle = handle.try_borrow_mut().ok()?;
        handle.take_if(|known| !known.generation.is_current());
        let handle = handle.get_or_insert_with(ThreadHandle::register);
        Some((handle.generation, handle.enter(name)))
    };
    Region { entry: HANDLE.try_with(enter).ok().flatten(), _stays_on_its_thread: PhantomData }
}

/// A region that has been entered. Dropping it leaves the region.
#[derive(Debug)]
#[must_use = "the region ends when this is dropped; bind it, as in `let _region = ...`"]
pub struct Region {
    /// The process that entered it, and the number of this visit on its thread.
    entry: Option<(Generation, u64)>,
    _stays_on_its_thread: PhantomData<*const ()>,
}

impl Drop for Region {
    fn drop(&mut self) {
        let Some((_, visit)) = self.entry.filter(|(generation, _)| generation.is_current()) else {
            return;
        };
        let _ = HANDLE.try_with(|handle| {
            if let Ok(Some(handle)) = handle.try_borrow_mut().as_deref() {
                handle.leave(visit);
            }
        });
    }
}
