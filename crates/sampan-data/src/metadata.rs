//! What a recording says about itself and the machine that it comes from.

use crate::{Arch, Attr, BuildIdRecord, TracepointFormat};

/// The content of a recording's feature sections. Whatever is empty is absent from the file.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Metadata {
    /// The machine's name.
    pub hostname: Option<String>,
    /// The kernel's release.
    pub os_release: Option<String>,
    /// The version of the tool that recorded.
    pub tool_version: Option<String>,
    /// The architecture, as `uname -m` spells it.
    pub machine: Option<String>,
    /// How many CPUs the machine has room for.
    pub cpus_available: Option<u32>,
    /// How many of them were running.
    pub cpus_online: Option<u32>,
    /// The CPU's name.
    pub cpu_description: Option<String>,
    /// The CPU's vendor, family and model.
    pub cpu_id: Option<String>,
    /// The machine's memory in KB.
    pub total_memory_kb: Option<u64>,
    /// The command that recorded.
    pub command_line: Vec<String>,
    /// The build ids of mapped files.
    pub build_ids: Vec<BuildIdRecord>,
    /// The formats of the tracepoints among the events. perf needs each of them.
    pub tracepoints: Vec<TracepointFormat>,
    /// Further keys and values: those of sampan's marker, or simpleperf's meta information.
    pub properties: Vec<(String, String)>,
}

impl Metadata {
    /// The architecture, if the recording names one.
    pub fn arch(&self) -> Option<Arch> {
        self.machine.as_deref().map(Arch::from_name)
    }

    /// The first value of a property.
    pub fn property(&self, key: &str) -> Option<&str> {
        self.properties.iter().find(|entry| entry.0 == key).map(|entry| entry.1.as_str())
    }

    /// The format of an event's raw data, if it is a tracepoint.
    pub fn tracepoint(&self, attr: &Attr) -> Option<&TracepointFormat> {
        let is_tracepoint = attr.kind == Attr::TYPE_TRACEPOINT;
        self.tracepoints.iter().find(|format| is_tracepoint && format.id == attr.config)
    }
}
