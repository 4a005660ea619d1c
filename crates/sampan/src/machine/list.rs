//! Lists and searches the events of this machine.

use std::fmt;

use sampan_data::{Warning, warning};
use sampan_event::names::{Catalog, CatalogEntry, Family, glob};
use sampan_event::tracefs::field_names;

use super::open_check::{self, AllowedLevels};

/// Where an event's name comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum EventFamily {
    /// A generic hardware event, such as `cycles`.
    Hardware,
    /// A generic cache event, such as `LLC-load-misses`.
    Cache,
    /// One of the kernel's software events, such as `page-faults`.
    Software,
    /// An event that a PMU names in sysfs, such as `msr/tsc/`.
    Pmu,
    /// A CPU vendor's name from libpfm4, such as `INST_RETIRED:ANY_P`.
    Vendor,
    /// A tracepoint, such as `sched:sched_switch`.
    Tracepoint,
}

impl EventFamily {
    fn of(family: Family) -> Self {
        match family {
            Family::Hardware => Self::Hardware,
            Family::Cache => Self::Cache,
            Family::Software => Self::Software,
            Family::Pmu => Self::Pmu,
            Family::Vendor => Self::Vendor,
            Family::Tracepoint => Self::Tracepoint,
        }
    }
}

/// One lower-case word, such as `hardware`.
impl fmt::Display for EventFamily {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Hardware => "hardware",
            Self::Cache => "cache",
            Self::Software => "software",
            Self::Pmu => "pmu",
            Self::Vendor => "vendor",
            Self::Tracepoint => "tracepoint",
        })
    }
}

/// The events that a search found, family by family.
///
/// ```
/// for event in sampan::EventList::builder().matching("fault").list().events() {
///     println!("{}: {}", event.name(), event.description());
/// }
/// ```
#[derive(Clone, Debug)]
pub struct EventList {
    events: Vec<ListedEvent>,
    left_out: usize,
    warnings: Vec<Warning>,
}

/// Says which events to list. By default: all that this user can open.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct EventListBuilder {
    patterns: Vec<String>,
    families: Vec<EventFamily>,
    include_unavailable: bool,
}

/// One event of an [`EventList`].
#[derive(Clone, Debug)]
pub struct ListedEvent {
    entry: CatalogEntry,
    levels: Result<AllowedLevels, String>,
}

impl EventList {
    /// Starts a search.
    pub fn builder() -> EventListBuilder {
        EventListBuilder::default()
    }

    /// What was found.
    pub fn events(&self) -> &[ListedEvent] {
        &self.events
    }

    /// How many events matched, but were left out because they do not open.
    #[doc(hidden)]
    pub fn left_out(&self) -> usize {
        self.left_out
    }

    /// What could not be searched, each with its cause and cure.
    pub fn warnings(&self) -> &[Warning] {
        &self.warnings
    }
}

impl EventListBuilder {
    /// Lists the events that match this pattern, or another one given.
    ///
    /// A glob such as `sched:*` must match a whole name. Otherwise each word must occur in a name or in the
    /// description. Letter case does not matter.
    pub fn matching(mut self, pattern: impl Into<String>) -> Self {
        self.patterns.push(pattern.into());
        self
    }

    /// Lists only events of this family, or of another one given.
    pub fn family(mut self, family: EventFamily) -> Self {
        self.families.push(family);
        self
    }

    /// Also lists the events that do not open on this machine or for this user.
    pub fn include_unavailable(mut self, include: bool) -> Self {
        self.include_unavailable = include;
        self
    }

    /// Searches, and tries to open what it finds. No event is started.
    pub fn list(&self) -> EventList {
        let catalog = Catalog::system();
        let wanted =
            |family| self.families.is_empty() || self.families.contains(&EventFamily::of(family));
        // Closing a tracepoint waits tens of milliseconds for RCU, and all need the same permission, so only one is
        // tested.
        let mut of_tracepoints = None;
        let mut events = Vec::new();
        for mut entry in catalog.entries(wanted).into_iter().filter(|entry| self.matches(entry)) {
            let levels = if entry.family == Family::Tracepoint {
                entry.description = describe_tracepoint(&catalog, &entry.name);
                of_tracepoints.get_or_insert_with(|| allowed_levels(&catalog, &mut entry)).clone()
            } else {
                allowed_levels(&catalog, &mut entry)
            };
            events.push(ListedEvent { entry, levels });
        }

        let found = events.len();
        events.retain(|event| self.include_unavailable || event.is_available());
        let lack = wanted(Family::Tracepoint).then(|| catalog.tracefs().err()).flatten();
        let warning = lack.map(|lack| {
            warning!(Unavailable, "tracepoints are not listed: {}; {}", lack.cause(), lack.cure())
        });
        EventList { left_out: found - events.len(), events, warnings: Vec::from_iter(warning) }
    }

    fn matches(&self, entry: &CatalogEntry) -> bool {
        let names = || entry.aliases.iter().chain([&entry.name]);
        let matches = |pattern: &String| {
            if glob::is_pattern(pattern) {
                // `sys_enter_*` finds tracepoints without their subsystem.
                let last_parts = names().filter_map(|name| Some(name.split_once(':')?.1));
                return names()
                    .map(String::as_str)
                    .chain(last_parts)
                    .any(|name| glob::matches(pattern, name));
            }
            let texts: Vec<_> =
                names().chain([&entry.description]).map(|text| text.to_lowercase()).collect();
            pattern
                .to_lowercase()
                .split_whitespace()
                .all(|word| texts.iter().any(|text| text.contains(word)))
        };
        self.patterns.is_empty() || self.patterns.iter().any(matches)
    }
}

/// Tests whether an entry opens. On a hybrid CPU one core type is enough, and the description then says which.
fn allowed_levels(catalog: &Catalog, entry: &mut CatalogEntry) -> Result<AllowedLevels, String> {
    let groups = catalog.parse(&entry.name).map_err(|error| error.to_string())?;
    let (mut outcome, mut core_types) = (Err(String::new()), Vec::new());
    for (event, leader) in groups.iter().filter_map(|group| group.events.split_last()) {
        let levels =
            open_check::allowed_levels(leader.first(), event).map_err(|error| error.to_string());
        match &event.core_type {
            Some(core_type) if levels.is_ok() && event.whole.is_some() => {
                core_types.push(&**core_type)
            }
            _ if levels.is_ok() => return levels,
            _ => {}
        }
        outcome = outcome.or(levels);
    }
    if (1..catalog.core_pmu_names().len()).contains(&core_types.len()) {
        entry.description += &format!("; only on {}", core_types.join(" and "));
    }
    outcome
}

fn describe_tracepoint(catalog: &Catalog, name: &str) -> String {
    let path = format!("{}/format", name.replacen(':', "/", 1));
    let format =
        catalog.tracefs().ok().and_then(|tracefs| tracefs.read(&path).ok()).unwrap_or_default();
    match &field_names(&format)[..] {
        [] => String::new(),
        fields => format!("Fields: {}", fields.join(", ")),
    }
}

impl ListedEvent {
    /// The name to count or sample it by.
    pub fn name(&self) -> &str {
        &self.entry.name
    }

    /// Its other names.
    pub fn aliases(&self) -> &[String] {
        &self.entry.aliases
    }

    /// Where the name comes from.
    pub fn family(&self) -> EventFamily {
        EventFamily::of(self.entry.family)
    }

    /// What it counts. The kernel gives only the encoding of a PMU's event, and the fields of a tracepoint.
    pub fn description(&self) -> &str {
        &self.entry.description
    }

    /// Whether this user can open it on this machine.
    pub fn is_available(&self) -> bool {
        self.levels.is_ok()
    }

    /// Whether this user can open it only with the kernel left out.
    pub fn is_user_space_only(&self) -> bool {
        self.levels == Ok(AllowedLevels::UserSpace)
    }

    /// Why it does not open, and the cure.
    pub fn why_unavailable(&self) -> Option<&str> {
        self.levels.as_ref().err().map(String::as_str)
    }
}
