//! The metadata of a recording, and how it becomes the `Facts` of a profile.

use std::time::{Duration, UNIX_EPOCH};

use sampan_data::{Attr, AttrFlags, EventDesc, Marker, Metadata, Summary, Warning, WarningKind};
use sampan_profile::{ProfileBuilder, Unit};

/// The keys of the properties that the recorder adds to its marker.
pub(crate) mod key {
    /// What reports call the recording.
    pub(crate) const TITLE: &str = "title";
    /// The title without command-line arguments, for the files that get shared.
    pub(crate) const SHARED_TITLE: &str = "shared-title";
    /// The time of day at which the samples' clock showed zero, in nanoseconds since 1970.
    pub(crate) const CLOCK_ORIGIN: &str = "clock-origin";
    /// Present if all processes were recorded.
    pub(crate) const WHOLE_MACHINE: &str = "whole-machine";
    /// Something that was known from the start and that a reader should know. It may repeat.
    pub(crate) const WARNING: &str = "warning";
    /// The code of the kind of the next `WARNING`.
    pub(crate) const WARNING_KIND: &str = "warning-kind";
}

/// What every recording says of the machine and of the recorder.
pub(crate) fn this_machine() -> Metadata {
    let system = rustix::system::uname();
    let mut metadata = Metadata::default();
    metadata.hostname = Some(system.nodename().to_string_lossy().into_owned());
    metadata.os_release = Some(system.release().to_string_lossy().into_owned());
    metadata.machine = Some(sampan_data::Arch::HOST.name().into());
    metadata.tool_version = Some(concat!("sampan ", env!("CARGO_PKG_VERSION")).into());
    let origin = crate::clock::origin();
    metadata.properties.extend(origin.map(|time| (key::CLOCK_ORIGIN.into(), time.to_string())));
    metadata
}

pub(crate) fn unit(attr: &Attr) -> Unit {
    if attr.is_clock() { Unit::Nanoseconds } else { Unit::Count }
}

pub(crate) fn describe(builder: &mut ProfileBuilder, events: &[EventDesc], metadata: &Metadata) {
    let mut code = None;
    for (name, value) in &metadata.properties {
        if name == key::WARNING_KIND {
            code = value.parse().ok();
        } else if name == key::WARNING {
            builder.warn(Warning::new(WarningKind::from_code(code.take().unwrap_or(0)), value));
        }
    }
    if let Some(origin) = metadata.property(key::CLOCK_ORIGIN).and_then(|text| text.parse().ok()) {
        builder.set_clock_origin(UNIX_EPOCH + Duration::from_nanos(origin));
    }
    let facts = builder.facts_mut();
    facts.shared_title = metadata.property(key::SHARED_TITLE).map(str::to_owned);
    let by_frequency = events.first().filter(|event| event.attr.flags.contains(AttrFlags::FREQ));
    facts.frequency = by_frequency.map(|event| event.attr.sample_period);
    facts.user_only =
        events.first().is_some_and(|event| event.attr.flags.contains(AttrFlags::EXCLUDE_KERNEL));
    facts.whole_machine = metadata.property(key::WHOLE_MACHINE).is_some();
    let recorder = (!metadata.command_line.is_empty()).then(|| metadata.command_line.join(" "));
    facts.command = metadata.property(key::TITLE).map(str::to_owned).or(recorder);
    let properties = [
        ("host", metadata.hostname.as_deref()),
        ("kernel", metadata.os_release.as_deref()),
        ("architecture", metadata.machine.as_deref()),
        ("call graph", metadata.property(Marker::CALL_GRAPH)),
    ];
    facts.properties = properties
        .into_iter()
        .filter_map(|(name, value)| Some((name.into(), value?.into())))
        .collect();
}

pub(crate) fn summarise(builder: &mut ProfileBuilder, summary: &Summary) {
    summary.warnings.iter().for_each(|warning| builder.warn(warning.clone()));
    let facts = builder.facts_mut();
    (facts.shed, facts.stacks_shortened) = (summary.samples_shed, summary.stacks_shortened);
    facts.cpu_time = summary.cpu_time_ns.map(Duration::from_nanos);
    facts.cycles = summary.cycles;
    facts.duration = (summary.duration_ns > 0).then(|| Duration::from_nanos(summary.duration_ns));
}
