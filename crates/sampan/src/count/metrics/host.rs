//! What formulas need to know of this machine: its kinds of core, and its topology.

use std::collections::HashSet;
use std::path::Path;

use sampan_data::Cpu;
use sampan_event::names::Catalog;
use sampan_event::{cpu_clock, cpus, parse_number};

use super::definition::Definitions;
use super::table::{self, CpuId, MIDR_VERSION, Model};

const CPUS: &str = "/sys/devices/system/cpu";

/// The cores that one PMU counts on.
pub(super) struct Core {
    /// `cpu` where the kernel has no PMU for them.
    pub pmu: String,
    pub id: Option<CpuId>,
    pub model: Option<Model>,
    pub table: Definitions,
}

pub(super) struct Host {
    pub catalog: Catalog,
    /// Never empty.
    pub cores: Vec<Core>,
    pub has_counters: bool,
}

impl Host {
    pub fn new() -> Self {
        let catalog = crate::event_catalog().without_advice();
        let mut pmus = catalog.core_pmu_names();
        let has_counters = !pmus.is_empty();
        if !has_counters {
            pmus.push("cpu");
        }
        let cpuinfo = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let online = cpus::online();
        let core = |pmu: &str| {
            let own = catalog.pmu_file(pmu, "cpus").and_then(|it| cpus::parse_list(&it).ok());
            let mut own = own.iter().flatten().filter(|cpu| online.contains(cpu));
            // A core type whose CPUs are all offline cannot be identified, and counts nothing.
            let cpu = if pmus.len() > 1 { *own.next()? } else { *own.next().unwrap_or(&online[0]) };
            let id = identify(cpu, &cpuinfo);
            let model = id.as_ref().and_then(|id| Model::of(id, pmu));
            Some(Core { pmu: pmu.into(), id, model, table: table::of(model) })
        };
        let mut cores: Vec<_> = pmus.iter().copied().filter_map(core).collect();
        if cores.is_empty() {
            cores.push(Core { pmu: pmus[0].into(), id: None, model: None, table: table::of(None) });
        }
        crate::stable_sort::by_key(&mut cores, |core| core.pmu != "cpu_core");
        Self { catalog, cores, has_counters }
    }

    pub fn is_hybrid(&self) -> bool {
        self.catalog.core_pmu_names().len() > 1
    }

    /// Says that the table lacks these cores, if it does.
    pub fn not_in_table(&self) -> Option<String> {
        let lacks = |core: &&Core| core.model.is_none_or(|it| it.tags.contains("generic"));
        let mut names: Vec<_> = self.cores.iter().filter(lacks).map(Core::name).collect();
        names.dedup();
        (!names.is_empty()).then(|| {
            format!(
                "this CPU ({}) is not in sampan's table of metrics, so it gets only generic events",
                names.join("; ")
            )
        })
    }

    /// The value of one of perf's literals. `watched` are the CPUs, if whole CPUs are counted.
    pub fn literal(&self, name: &str, core: &Core, watched: Option<&[Cpu]>) -> Result<f64, String> {
        let smt_on = || read("smt/active").is_some_and(|text| text == "1");
        let distinct = |files: &[&str]| {
            let values =
                cpus::online().into_iter().map(|cpu| topology(cpu, files).unwrap_or_default());
            values.collect::<HashSet<String>>().len() as f64
        };
        let siblings = ["core_cpus_list", "thread_siblings_list"];
        let unknown = || format!("this machine does not give #{name}");
        Ok(match name {
            "smt_on" => smt_on().into(),
            "core_wide" => {
                let has_whole_cores = |watched: &[Cpu]| {
                    let lists = watched.iter().filter_map(|&cpu| topology(cpu, &siblings));
                    let mut all = lists.flat_map(|list| cpus::parse_list(&list)).flatten();
                    !smt_on() || all.all(|cpu| watched.contains(&cpu))
                };
                watched.is_some_and(has_whole_cores).into()
            }
            "num_cpus" => {
                let present = read("present").and_then(|list| cpus::parse_list(&list).ok());
                (present.and_then(|it| it.last().copied()).ok_or_else(unknown)?.get() + 1).into()
            }
            "num_cpus_online" => cpus::online().len() as f64,
            "num_cores" => distinct(&siblings),
            "num_dies" => distinct(&["die_cpus_list", "physical_package_id"]),
            "num_packages" => distinct(&["physical_package_id"]),
            "has_pmem" => Path::new("/sys/firmware/acpi/tables/NFIT").exists().into(),
            "system_tsc_freq" => cpu_clock::tsc_frequency().ok_or_else(unknown)?,
            "slots" => {
                // `caps/slots` is 0 where `PMMIR_EL1` is hidden, as in a guest.
                let given = self.catalog.pmu_file(&core.pmu, "caps/slots");
                let given = given.and_then(|text| parse_number(&text)).filter(|&slots| slots > 0);
                let known = core.model.and_then(|model| model.slots).map(u64::from);
                given.or(known).ok_or_else(unknown)? as f64
            }
            _ => return Err(format!("there is no literal #{name}")),
        })
    }
}

impl Core {
    pub fn name(&self) -> String {
        match (self.model, &self.id) {
            (Some(model), _) => model.name.into(),
            (_, Some(CpuId::X86 { vendor, family, model, .. })) => {
                format!("{vendor}, family {family}, model {model:#x}")
            }
            (_, Some(CpuId::Arm(midr))) => format!("{}, MIDR {midr:#010x}", self.pmu),
            (_, None) => self.pmu.clone(),
        }
    }

    /// perf's `strcmp_cpuid_str`. On Arm it holds for that version of the core and for later ones.
    pub fn is(&self, wanted: &str) -> bool {
        match &self.id {
            Some(CpuId::Arm(midr)) => parse_number(wanted).is_some_and(|wanted| {
                (midr ^ wanted) & !MIDR_VERSION == 0 && midr & MIDR_VERSION >= wanted & MIDR_VERSION
            }),
            Some(CpuId::X86 { vendor, family, model, stepping }) => {
                let short = format!("{vendor}-{family}-{model:X}");
                wanted == short || wanted == format!("{short}-{stepping:X}")
            }
            None => false,
        }
    }
}

pub(super) fn socket_of(cpu: Cpu) -> u32 {
    topology(cpu, &["physical_package_id"]).and_then(|id| id.parse().ok()).unwrap_or(0)
}

fn identify(cpu: Cpu, cpuinfo: &str) -> Option<CpuId> {
    if let Some(midr) = read(&format!("cpu{cpu}/regs/identification/midr_el1")) {
        return parse_number(&midr).map(CpuId::Arm);
    }
    fn value<'a>(part: &'a str, key: &str) -> Option<&'a str> {
        let mut pairs = part.lines().filter_map(|line| line.split_once(':'));
        Some(pairs.rfind(|pair| pair.0.trim() == key)?.1.trim())
    }
    let parts = || cpuinfo.split("\n\n");
    let own = parts().find(|part| value(part, "processor") == Some(&cpu.to_string()));
    // All cores of an x86 CPU give the same model, so any part will do.
    let part = own.or_else(|| parts().find(|part| value(part, "vendor_id").is_some()))?;
    let field = |key| parse_number(value(part, key)?);
    if let Some(vendor) = value(part, "vendor_id") {
        let small = |key| u32::try_from(field(key)?).ok();
        return Some(CpuId::X86 {
            vendor: vendor.into(),
            family: small("cpu family")?,
            model: small("model")?,
            stepping: small("stepping").unwrap_or(0),
        });
    }
    let core = field("CPU implementer")? << 24 | 0xf << 16 | field("CPU part")? << 4;
    Some(CpuId::Arm(core | field("CPU variant")? << 20 | field("CPU revision")?))
}

/// The first of `files` that there is.
fn topology(cpu: Cpu, files: &[&str]) -> Option<String> {
    files.iter().find_map(|file| read(&format!("cpu{cpu}/topology/{file}")))
}

fn read(file: &str) -> Option<String> {
    Some(std::fs::read_to_string(Path::new(CPUS).join(file)).ok()?.trim().to_owned())
}
