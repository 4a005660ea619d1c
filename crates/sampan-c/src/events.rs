//! Listing the events of this machine.

use std::ffi::c_char;

use sampan::{EventFamily, EventList, EventListBuilder};

use crate::boundary::{Failure, Strings, optional_text};
use crate::status::*;

/// Where an event's name comes from: one of `SAMPAN_FAMILY_*`.
pub type sampan_family = u32;

/// In options, every family. In a result, one that has no constant here.
pub const SAMPAN_FAMILY_ANY: sampan_family = 0;
/// Such as `cycles`.
pub const SAMPAN_FAMILY_HARDWARE: sampan_family = 1;
/// Such as `LLC-load-misses`.
pub const SAMPAN_FAMILY_CACHE: sampan_family = 2;
/// Such as `page-faults`.
pub const SAMPAN_FAMILY_SOFTWARE: sampan_family = 3;
/// Such as `msr/tsc/`.
pub const SAMPAN_FAMILY_PMU: sampan_family = 4;
/// Such as `INST_RETIRED:ANY_P`, from libpfm4.
pub const SAMPAN_FAMILY_VENDOR: sampan_family = 5;
/// Such as `sched:sched_switch`.
pub const SAMPAN_FAMILY_TRACEPOINT: sampan_family = 6;

const FAMILIES: [(sampan_family, EventFamily); 6] = [
    (SAMPAN_FAMILY_HARDWARE, EventFamily::Hardware),
    (SAMPAN_FAMILY_CACHE, EventFamily::Cache),
    (SAMPAN_FAMILY_SOFTWARE, EventFamily::Software),
    (SAMPAN_FAMILY_PMU, EventFamily::Pmu),
    (SAMPAN_FAMILY_VENDOR, EventFamily::Vendor),
    (SAMPAN_FAMILY_TRACEPOINT, EventFamily::Tracepoint),
];

/// Which events to list.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sampan_event_list_options {
    pub size: usize,
    /// A glob for whole names, or words that occur in a name or a description.
    pub pattern: *const c_char,
    pub family: sampan_family,
    /// Also lists the events that this user cannot open here.
    pub include_unavailable: sampan_bool,
}

/// One event of a list.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sampan_listed_event {
    pub size: usize,
    /// The name to count or sample it by.
    pub name: *const c_char,
    pub description: *const c_char,
    /// Why it does not open, and the cure.
    pub why_unavailable: *const c_char,
    pub family: sampan_family,
    pub available: sampan_bool,
    /// It opens only with the kernel left out.
    pub user_space_only: sampan_bool,
    pub alias_count: u32,
}

tagged!(sampan_event_list_options, sampan_listed_event);

/// The events that a search found.
pub struct sampan_event_list {
    list: EventList,
    strings: Strings,
}

impl sampan_event_list {
    fn of(search: &EventListBuilder) -> Self {
        Self { list: search.list(), strings: Strings::default() }
    }
}

/// Lists the events that this user can open.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_event_list_new(list: *mut *mut sampan_event_list) -> sampan_status {
    call!(new(list) => list.give(sampan_event_list::of(&EventList::builder())))
}

/// Lists the events that the options choose.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_event_list_new_with(
    options: *const sampan_event_list_options,
    list: *mut *mut sampan_event_list,
) -> sampan_status {
    call!(options(options), new(list) => {
        // SAFETY: the caller promises that it is null or valid.
        let pattern = unsafe { optional_text(options.pattern, "pattern") }?;
        let family = nonzero(options.family).map(|number| {
            let found = FAMILIES.iter().find(|family| family.0 == number);
            found.map(|family| family.1).ok_or_else(|| unknown("family", number))
        });
        let search = EventList::builder()
            .maybe(pattern, EventListBuilder::matching)
            .maybe(family.transpose()?, EventListBuilder::family)
            .include_unavailable(options.include_unavailable != 0);
        list.give(sampan_event_list::of(&search))
    })
}

/// An event of the list.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_event_list_get(
    list: *const sampan_event_list,
    index: usize,
    event: *mut sampan_listed_event,
) -> sampan_status {
    call!(handle(list), result(event) => {
        let found = list.list.events().get(index).ok_or(Failure::END)?;
        let family = FAMILIES.iter().find(|family| family.1 == found.family());
        event.fill(result!(sampan_listed_event {
            name: list.strings.of(found.name()),
            description: list.strings.of(found.description()),
            why_unavailable: list.strings.of(found.why_unavailable().unwrap_or_default()),
            family: family.map_or(SAMPAN_FAMILY_ANY, |family| family.0),
            available: found.is_available().into(),
            user_space_only: found.is_user_space_only().into(),
            alias_count: found.aliases().len() as u32,
        }))
    })
}

/// Another name of the event at `event_index`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_event_list_get_alias(
    list: *const sampan_event_list,
    event_index: usize,
    index: usize,
    alias: *mut *const c_char,
) -> sampan_status {
    call!(handle(list), place(alias) => {
        let event = list.list.events().get(event_index).ok_or(Failure::END)?;
        alias.set(list.strings.at(event.aliases(), index)?)
    })
}

/// Something that could not be searched, with its cause and cure.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_event_list_get_warning(
    list: *const sampan_event_list,
    index: usize,
    warning: *mut *const c_char,
) -> sampan_status {
    call!(handle(list), place(warning) => warning.set(list.strings.at(list.list.warnings(), index)?))
}

/// Frees the list.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_event_list_free(list: *mut sampan_event_list) -> sampan_status {
    free!(list)
}
