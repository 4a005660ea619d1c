//! One reading of counters.

use std::ffi::c_char;

use sampan::{Count, CountStatus, Counts};

use crate::boundary::{Failure, Outcome, Strings};
use crate::status::*;

/// One event's figure.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sampan_count {
    pub size: usize,
    /// It ends in ":u" if the kernel was left out for want of privilege.
    pub name: *const c_char,
    /// Scaled up if the event had a counter only part of the time, or `SAMPAN_NO_VALUE`.
    pub value: u64,
    /// The value in `unit`, or NaN.
    pub quantity: f64,
    /// Such as "msec". It is empty for a plain number of events.
    pub unit: *const c_char,
    /// What the kernel counted, before any scaling.
    pub raw: u64,
    pub enabled_ns: u64,
    /// How much of `enabled_ns` it had a counter.
    pub running_ns: u64,
    /// Why there is no value, and what would give one.
    pub reason: *const c_char,
    /// There is a value.
    pub counted: sampan_bool,
    /// The machine has the event.
    pub supported: sampan_bool,
    /// The value is an estimate, because the event shared its counter.
    pub scaled: sampan_bool,
    /// The value is that of a thread that still runs, and lacks its first moments.
    pub provisional: sampan_bool,
    /// On a hybrid CPU, the core type that it counts on, such as "cpu_core". It is empty for a sum.
    pub core_type: *const c_char,
    /// How many core types it is the sum of. See `sampan_counts_get_core_type`.
    pub core_type_count: usize,
}

tagged!(sampan_count);

/// A `sampan_count` for each event, in the order asked for.
pub struct sampan_counts {
    pub(crate) counts: Counts,
    strings: Strings,
}

impl sampan_counts {
    pub(crate) fn of(counts: &Counts) -> Self {
        Self { counts: counts.clone(), strings: Strings::default() }
    }
}

fn describe(count: &Count, strings: &Strings) -> sampan_count {
    result!(sampan_count {
        name: strings.of(count.name()),
        value: count.value().unwrap_or(SAMPAN_NO_VALUE),
        quantity: count.quantity().unwrap_or(f64::NAN),
        unit: strings.of(count.unit()),
        raw: count.raw(),
        enabled_ns: nanoseconds(count.time_enabled()),
        running_ns: nanoseconds(count.time_running()),
        reason: strings.of(count.reason().unwrap_or_default()),
        counted: count.value().is_some().into(),
        supported: (count.status() != CountStatus::NotSupported).into(),
        scaled: count.is_scaled().into(),
        provisional: count.is_provisional().into(),
        core_type: strings.of(count.core_type().unwrap_or_default()),
        core_type_count: count.by_core_type().len(),
    })
}

pub(crate) fn find<'a>(counts: &'a Counts, event: &str) -> Outcome<&'a Count> {
    counts.find(event).ok_or_else(|| {
        let names: Vec<_> = counts.iter().map(Count::name).collect();
        Failure::invalid(format!("{event:?} is not among the counted events, {names:?}"))
    })
}

/// The count of an event, by its place.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_counts_get(
    counts: *const sampan_counts,
    index: usize,
    count: *mut sampan_count,
) -> sampan_status {
    call!(handle(counts), result(count) => {
        count.fill(describe(counts.counts.get(index).ok_or(Failure::END)?, &counts.strings))
    })
}

/// On a hybrid CPU, one core type's part of the count at `index`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_counts_get_core_type(
    counts: *const sampan_counts,
    index: usize,
    core_type: usize,
    count: *mut sampan_count,
) -> sampan_status {
    call!(handle(counts), result(count) => {
        let part = counts.counts.get(index).and_then(|it| it.by_core_type().get(core_type));
        count.fill(describe(part.ok_or(Failure::END)?, &counts.strings))
    })
}

/// The count of an event, by its name as it was asked for or as it is shown. On a hybrid CPU,
/// "cycles" finds the sum and "cpu_core/cycles/" one core type's part.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_counts_find(
    counts: *const sampan_counts,
    event: *const c_char,
    count: *mut sampan_count,
) -> sampan_status {
    call!(handle(counts), text(event), result(count) => {
        count.fill(describe(find(&counts.counts, event)?, &counts.strings))
    })
}

/// All the counts, as text for people.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_counts_text(
    counts: *const sampan_counts,
    text: *mut *const c_char,
) -> sampan_status {
    call!(handle(counts), place(text) => text.set(counts.strings.of(counts.counts.to_string())))
}

/// Frees what `sampan_counters_read` gave.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_counts_free(counts: *mut sampan_counts) -> sampan_status {
    free!(counts)
}
