//! The catalog in which event names are looked up. It reads sysfs and tracefs only when a name needs them.

use std::path::PathBuf;
use std::sync::OnceLock;

use sampan_data::Cpu;
use sampan_data::limits::{LONGEST_ARGUMENT, MOST_EVENTS};

use super::{EventGroup, UprobeResolver, grouping, invalid, syntax};
use crate::Result;
use crate::pmu::Pmu;
use crate::tracefs::{Tracefs, TracefsError};

/// The events of a machine.
#[derive(Debug, Default)]
pub struct Catalog {
    sysfs: Option<PathBuf>,
    tracefs_mount: Option<PathBuf>,
    pmus: OnceLock<Vec<Pmu>>,
    tracefs: OnceLock<Result<Tracefs, TracefsError>>,
    pub(super) skips_advice: bool,
    pub(super) uprobe_resolver: Option<UprobeResolver>,
}

impl Catalog {
    /// The events of this machine.
    pub fn system() -> Self {
        Self::default()
    }

    /// Accepts uprobes. This crate reads no ELF files, so `resolver` finds their offsets.
    pub fn with_uprobe_resolver(self, resolver: UprobeResolver) -> Self {
        Self { uprobe_resolver: Some(resolver), ..self }
    }

    /// Reads PMUs from a tree laid out like `/sys`.
    pub fn with_sysfs(self, root: impl Into<PathBuf>) -> Self {
        Self { sysfs: Some(root.into()), pmus: OnceLock::new(), ..self }
    }

    /// Reads tracepoints from a tree laid out like `/sys/kernel/tracing`.
    pub fn with_tracefs(self, root: impl Into<PathBuf>) -> Self {
        Self { tracefs_mount: Some(root.into()), tracefs: OnceLock::new(), ..self }
    }

    /// Suggests no similar names for an unknown one, since that means listing every event.
    pub fn without_advice(self) -> Self {
        Self { skips_advice: true, ..self }
    }

    /// Parses a list such as `cycles:u,{instructions,branches},sched:*`.
    ///
    /// An event outside braces is a group of one, unless it needs [`super::TopDown::AddedSlots`]. A name can stand
    /// for several events: a glob, a hardware event on a hybrid CPU, a PMU that exists many times.
    pub fn parse(&self, text: &str) -> Result<Vec<EventGroup>> {
        if text.len() > LONGEST_ARGUMENT {
            return Err(invalid(format!(
                "the list of events has more than {LONGEST_ARGUMENT} bytes; split it up"
            )));
        }
        let items = syntax::items(text).map_err(|why| {
            invalid(format!("cannot read the events {text:?}: {why}; write a list like cycles,{{branches,faults}}:u"))
        })?;
        let (mut groups, mut room) = (Vec::new(), MOST_EVENTS);
        for item in &items {
            groups.extend(grouping::groups(self, item, &mut room)?);
        }
        Ok(groups)
    }

    /// The tracepoints, or why they cannot be read.
    pub fn tracefs(&self) -> Result<&Tracefs, &TracefsError> {
        self.tracefs
            .get_or_init(|| self.tracefs_mount.as_deref().map_or_else(Tracefs::find, Tracefs::at))
            .as_ref()
    }

    /// The names of the PMUs that hold the cores' counters: one, or one for each core type.
    pub fn core_pmu_names(&self) -> Vec<&str> {
        self.core_pmus().iter().map(|pmu| pmu.name.as_str()).collect()
    }

    /// On a hybrid CPU, the PMU of each core type, and its CPUs. Elsewhere there are none.
    pub fn core_types(&self) -> Vec<(String, Vec<Cpu>)> {
        let pmus = self.core_pmus().into_iter().filter(|_| self.is_hybrid());
        pmus.map(|pmu| (pmu.name.clone(), pmu.core_cpus().unwrap_or_default())).collect()
    }

    /// The `type` of the PMU called `name`, if there is one.
    pub fn pmu_kind(&self, name: &str) -> Option<u32> {
        self.pmu(name)?.kind()
    }

    /// The name of the PMU of this `type`.
    pub fn pmu_name(&self, kind: u32) -> Option<&str> {
        self.pmu_of_kind(kind).map(|pmu| &*pmu.name)
    }

    /// A file in the folder of the PMU called `name`, such as `caps/slots`.
    pub fn pmu_file(&self, name: &str, file: &str) -> Option<String> {
        self.pmu(name)?.read(file)
    }

    /// The number of entries in a branch stack (LBR), if the core PMU has `caps/branches`.
    pub fn branch_stack_depth(&self) -> Option<u32> {
        self.core_pmus().iter().find_map(|pmu| pmu.read("caps/branches")?.parse().ok())
    }

    pub(super) fn pmus(&self) -> &[Pmu] {
        self.pmus.get_or_init(|| Pmu::all(self.sysfs.as_deref().unwrap_or("/sys".as_ref())))
    }

    pub(super) fn pmu(&self, name: &str) -> Option<&Pmu> {
        self.pmus().iter().find(|pmu| pmu.name == name)
    }

    pub(super) fn pmu_of_kind(&self, kind: u32) -> Option<&Pmu> {
        self.pmus().iter().find(|pmu| pmu.kind() == Some(kind))
    }

    pub(super) fn core_pmus(&self) -> Vec<&Pmu> {
        match self.pmu("cpu") {
            Some(only) => vec![only],
            None => self.pmus().iter().filter(|pmu| pmu.is_core()).collect(),
        }
    }

    pub(super) fn is_hybrid(&self) -> bool {
        self.core_pmus().len() > 1
    }
}
