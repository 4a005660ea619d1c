//! Named stretches of code, which total counters and label samples.
//!
//! Each thread keeps a `journal` of its own, so threads never wait for each other. The `registry` knows the
//! journals, for `totals` and for the recorder's `labels`.

mod journal;
#[cfg(feature = "stacks")]
mod labels;
mod registry;
mod totals;

use std::cell::RefCell;
use std::marker::PhantomData;

use sampan_event::fork::Generation;

#[cfg(feature = "stacks")]
pub(crate) use labels::Labeller;
use registry::Membership;
pub use totals::{RegionTotal, Regions, RegionsBuilder};

thread_local! {
    static MEMBERSHIP: RefCell<Option<Membership>> = const { RefCell::new(None) };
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
    let enter = |membership: &RefCell<Option<Membership>>| {
        // It is borrowed if an allocator enters regions.
        let mut membership = membership.try_borrow_mut().ok()?;
        membership.take_if(|known| !known.generation.is_current());
        let membership = membership.get_or_insert_with(Membership::join);
        Some((membership.generation, membership.enter(name)))
    };
    Region { entry: MEMBERSHIP.try_with(enter).ok().flatten(), _stays_on_its_thread: PhantomData }
}

/// A region that has been entered. Dropping it leaves the region.
#[derive(Debug)]
#[must_use = "the region ends when this is dropped; bind it, as in `let _region = ...`"]
pub struct Region {
    /// The process, and the journal's number for this visit.
    entry: Option<(Generation, u64)>,
    _stays_on_its_thread: PhantomData<*const ()>,
}

impl Drop for Region {
    fn drop(&mut self) {
        let Some((_, visit)) = self.entry.filter(|(generation, _)| generation.is_current()) else {
            return;
        };
        let _ = MEMBERSHIP.try_with(|membership| {
            if let Ok(Some(membership)) = membership.try_borrow_mut().as_deref() {
                membership.leave(visit);
            }
        });
    }
}
