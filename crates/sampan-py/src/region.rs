//! Named regions of code, and their totals.

use std::cell::RefCell;
use std::collections::HashMap;
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicU64, Ordering};

use pyo3::prelude::*;
use sampan::{Region, RegionTotal};

use crate::failure::Failure;
use crate::handle::Handle;
use crate::options::Options;
use crate::value::{Value, list, row};

thread_local! {
    /// A region cannot leave its thread, as a Python object could. The library ends those that a thread leaves open.
    static ENTERED: RefCell<HashMap<u64, ManuallyDrop<Region>>> = RefCell::default();
}

/// Gives the number by which to leave it.
#[pyfunction]
pub fn enter_region(name: &str) -> u64 {
    static VISITS: AtomicU64 = AtomicU64::new(0);
    let visit = VISITS.fetch_add(1, Ordering::Relaxed);
    let region = ManuallyDrop::new(sampan::region(name));
    let _ = ENTERED.try_with(|entered| entered.borrow_mut().insert(visit, region));
    visit
}

#[pyfunction]
pub fn leave_region(visit: u64) {
    if let Ok(Some(region)) = ENTERED.try_with(|entered| entered.borrow_mut().remove(&visit)) {
        drop(ManuallyDrop::into_inner(region));
    }
}

#[pyclass(frozen, module = "sampan._sampan")]
pub struct Regions(Handle<sampan::Regions>);

#[pymethods]
impl Regions {
    #[new]
    fn new(py: Python<'_>, options: Options<'_>) -> PyResult<Self> {
        let events = options.each::<String>("events")?;
        let builder = events.into_iter().fold(sampan::Regions::builder(), |b, it| b.events(it));
        let regions = py.detach(|| builder.open()).map_err(Failure::from)?;
        Ok(Self(Handle::new("count of regions", regions)))
    }

    fn totals(&self, py: Python<'_>) -> PyResult<Option<Value>> {
        self.0.if_open(py, |regions| Ok(totals(regions)))
    }

    fn reset(&self, py: Python<'_>) -> PyResult<()> {
        self.0.with(py, |regions| {
            regions.reset();
            Ok(())
        })
    }

    fn stop(&self, py: Python<'_>) -> PyResult<Value> {
        self.0.finish(py, |regions| Ok(totals(&regions)))
    }
}

fn totals(regions: &sampan::Regions) -> Value {
    let describe = |total: &RegionTotal| {
        row! {
            name: total.name(),
            path: total.path(),
            calls: total.calls(),
            counts: total.counts(),
            own_counts: total.own_counts(),
        }
    };
    row! {
        by_name: list(regions.totals().iter().map(describe)),
        by_path: list(regions.totals_by_path().iter().map(describe)),
        notes: list(&regions.warnings()),
        text: regions.to_string(),
    }
}
