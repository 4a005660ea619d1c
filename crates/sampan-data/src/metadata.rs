//! What a recording says about itself and the machine that it comes from.

use std::path::PathBuf;

use crate::{Arch, Attr, BuildIdRecord, CoreType, TracepointFormat};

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
    /// The kinds of core in a hybrid CPU. Empty for other CPUs, and if the recording does not say.
    pub core_types: Vec<CoreType>,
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
    /// The symbols that simpleperf stored. The writer leaves them out.
    pub symbol_files: Vec<SymbolFile>,
    /// The copy of `/proc/kallsyms` that simpleperf stored. The writer leaves it out.
    pub kallsyms: Option<String>,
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

/// The symbols of one file, as simpleperf stores them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SymbolFile {
    /// The path that mappings give it.
    pub path: PathBuf,
    /// What sort of file it is.
    pub kind: SymbolFileKind,
    /// The address that the file gives its first code.
    pub min_address: u64,
    /// The offset of that code: in the file, or in a kernel module's memory. Old recordings lack
    /// it; there the code is at the start of its mapping.
    pub min_address_offset: Option<u64>,
    /// The symbols that samples hit.
    pub symbols: Vec<SymbolRange>,
}

/// What the addresses in a [`SymbolFile`] mean.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum SymbolFileKind {
    /// The kernel, by addresses in memory.
    Kernel,
    /// A kernel module, by its own addresses.
    KernelModule,
    /// A program or library, by its own addresses.
    Elf,
    /// Android byte code, by offsets in the file.
    Dex,
    /// A runtime's list of generated code, by addresses in memory.
    SymbolMap,
    /// Anything else.
    #[default]
    Other,
}

/// A name for a range of addresses.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SymbolRange {
    /// The first address.
    pub address: u64,
    /// The length in bytes.
    pub len: u64,
    /// The name, perhaps mangled.
    pub name: String,
}
