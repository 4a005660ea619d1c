//! A profile's cost by thread, core type or the like, and metrics for each.

use std::ffi::c_char;
use std::sync::{Mutex, PoisonError};

use sampan::MetricReport;
use sampan::profile::{GroupBy, MetricRow};

use crate::boundary::Failure;
use crate::profile::sampan_profile;
use crate::status::*;

/// What one function, thread, core type or the like cost.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sampan_group {
    pub size: usize,
    pub name: *const c_char,
    /// What tells it from others of that name, such as a function's module. It may be empty.
    pub detail: *const c_char,
    pub self_samples: u64,
    pub self_period: u64,
    pub total_samples: u64,
    pub total_period: u64,
    /// The metric for its own code, or NaN where the samples are too few.
    pub self_metric: f64,
    /// The same for it together with all that it called.
    pub total_metric: f64,
}

tagged!(sampan_group);

/// The rows that were last asked for, since callers walk them by index.
pub(crate) type LastGroups = Mutex<Option<(GroupBy, String, Vec<MetricRow>)>>;

/// A row of the table that `group_by` names, as in `sampan_report_options`, highest self cost first.
/// `metric` is like "ipc=instructions/cycles", or "" for none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_profile_get_group(
    profile: *const sampan_profile,
    group_by: *const c_char,
    metric: *const c_char,
    index: usize,
    group: *mut sampan_group,
) -> sampan_status {
    call!(handle(profile), text(group_by), text(metric), result(group) => {
        let by: GroupBy = group_by.parse()?;
        let mut last = profile.last_groups.lock().unwrap_or_else(PoisonError::into_inner);
        if last.as_ref().is_none_or(|last| (last.0, &*last.1) != (by, metric)) {
            let definitions = Some(metric).filter(|metric| !metric.is_empty());
            let rows = MetricReport::new(&profile.profile, definitions)?.rows(by);
            *last = Some((by, metric.into(), rows));
        }
        let row = last.as_ref().and_then(|last| last.2.get(index)).ok_or(Failure::END)?;
        let value = |values: &[Option<f64>]| values.first().copied().flatten().unwrap_or(f64::NAN);
        group.fill(result!(sampan_group {
            name: profile.strings.of(row.group().name()),
            detail: profile.strings.of(row.group().detail()),
            self_samples: row.group().self_cost().samples(),
            self_period: row.group().self_cost().period(),
            total_samples: row.group().total_cost().samples(),
            total_period: row.group().total_cost().period(),
            self_metric: value(row.self_values()),
            total_metric: value(row.total_values()),
        }))
    })
}
