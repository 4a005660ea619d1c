//! Which CPUs the table knows, and which of its sections hold for each.

/// What a CPU says that it is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum CpuId {
    X86 {
        vendor: String,
        family: u32,
        model: u32,
        stepping: u32,
    },
    /// `MIDR_EL1`.
    Arm(u64),
}

/// The variant and the revision in `MIDR_EL1`, as in r0p3.
pub(crate) const MIDR_VERSION: u64 = 0xf0_000f;

/// One kind of core.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Model {
    pub name: &'static str,
    /// The sections of the table, with spaces between them.
    pub tags: &'static str,
    /// `#slots`, for where the kernel does not give it.
    pub slots: Option<u32>,
}

impl Model {
    /// The model of the cores that `pmu` counts on.
    pub fn of(id: &CpuId, pmu: &str) -> Option<Self> {
        match id {
            CpuId::X86 { vendor, family: 6, model, .. } if vendor == "GenuineIntel" => {
                let (name, tags) = intel(*model, pmu == "cpu_atom")?;
                Some(Self { name, tags, slots: None })
            }
            CpuId::X86 { vendor, family, model, .. } if vendor == "AuthenticAMD" => {
                // The models on which the kernel's `bsp_init_amd` and perf's `mapfile.csv` agree.
                let (name, tags, slots) = match (family, model) {
                    (0x19, 0x10..=0x1f | 0xa0..=0xaf) => ("Zen 4", "zen4 genoa", 6),
                    (0x19, 0x60..=0x9f) => ("Zen 4", "zen4", 6),
                    (0x1a, 0x00..=0x2f | 0x40..=0x4f | 0x60..=0x7f) => ("Zen 5", "zen5", 8),
                    _ => return None,
                };
                Some(Self { name, tags, slots: Some(slots) })
            }
            CpuId::X86 { .. } => None,
            CpuId::Arm(midr) => {
                let (name, tags, slots) = match midr & !MIDR_VERSION {
                    0x410f_d0c0 => ("Neoverse N1", "neoverse n1", None),
                    0x410f_d400 => ("Neoverse V1", "neoverse v1", Some(8)),
                    0x410f_d490 => ("Neoverse N2", "neoverse n2", Some(5)),
                    0x410f_d4f0 => ("Neoverse V2", "neoverse v2", Some(8)),
                    0x480f_d010 => ("Kunpeng 920", "kunpeng hisilicon", Some(4)),
                    0x480f_d020 => ("Kunpeng 920B", "generic hisilicon", None),
                    _ => return None,
                };
                Some(Self { name, tags, slots })
            }
        }
    }
}

/// The numbers are those of the kernel's `intel-family.h`.
fn intel(model: u32, is_atom: bool) -> Option<(&'static str, &'static str)> {
    Some(match (model, is_atom) {
        (0x4e | 0x5e | 0x8e | 0x9e | 0xa5 | 0xa6, false) => ("Skylake", "intel skylake client"),
        (0x55, false) => ("Skylake server", "intel skylake skx"),
        (0x7d | 0x7e, false) => ("Ice Lake", "intel icelake client"),
        (0x8c | 0x8d, false) => ("Tiger Lake", "intel icelake client"),
        (0xa7, false) => ("Rocket Lake", "intel icelake client"),
        (0x6a | 0x6c, false) => ("Ice Lake server", "intel icelake icx"),
        (0x97 | 0x9a, false) => ("Alder Lake", "intel goldencove client"),
        (0x97 | 0x9a, true) | (0xbe, _) => ("Alder Lake", "intel gracemont client"),
        (0xb7 | 0xba | 0xbf, false) => ("Raptor Lake", "intel goldencove client"),
        (0xb7 | 0xba | 0xbf, true) => ("Raptor Lake", "intel gracemont client"),
        (0xaa | 0xac, false) => ("Meteor Lake", "intel goldencove client"),
        (0xaa | 0xac, true) => ("Meteor Lake", "intel crestmont client"),
        (0x8f, false) => ("Sapphire Rapids", "intel goldencove spr"),
        (0xcf, false) => ("Emerald Rapids", "intel goldencove spr"),
        (0xad | 0xae, false) => ("Granite Rapids", "intel goldencove gnr"),
        (0xaf, _) => ("Sierra Forest", "intel crestmont gnr"),
        (0xb6, _) => ("Grand Ridge", "intel crestmont"),
        _ => return None,
    })
}
