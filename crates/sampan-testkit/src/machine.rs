//! The simulated machines of `tests/machines`, as a test that runs on one sees them.

use std::path::Path;
use std::{fmt, fs};

/// Where `tests/machines/simulate` keeps what it shares with the shim.
const STATE: &str = "/sys/bus/event_source/simulator";

/// A simulated machine. It has two CPUs: one in each socket, or a big core 0 and a small core 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Machine {
    /// Intel's hybrid, with `cpu_core` and `cpu_atom`.
    AlderLake,
    /// Intel's server, with two sockets.
    SapphireRapids,
    /// AMD's server, with two sockets.
    Zen4,
    /// Arm's server core.
    NeoverseV2,
    /// A Cortex-A76 and a Cortex-A55.
    BigLittle,
    /// HiSilicon's server, with two sockets.
    Kunpeng920,
    /// Samples branches with BRS.
    Zen3,
    /// Has IBS's `swfilt`.
    Zen5,
    /// A hybrid whose driver insists on `exclude_guest`.
    AppleM1,
    /// An Intel model that no table knows.
    Unknown,
}

impl Machine {
    /// The machines on which every default must give the known answer.
    pub const ALL: [Self; 6] = [
        Self::AlderLake,
        Self::SapphireRapids,
        Self::Zen4,
        Self::NeoverseV2,
        Self::BigLittle,
        Self::Kunpeng920,
    ];

    /// The PMUs of its big and its small core, if it has two types.
    pub fn core_types(self) -> Option<[&'static str; 2]> {
        match self {
            Self::AlderLake => Some(["cpu_core", "cpu_atom"]),
            Self::BigLittle => Some(["armv8_cortex_a76", "armv8_cortex_a55"]),
            Self::AppleM1 => Some(["apple_firestorm_pmu", "apple_icestorm_pmu"]),
            _ => None,
        }
    }
}

impl fmt::Display for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::AlderLake => "alder-lake",
            Self::SapphireRapids => "sapphire-rapids",
            Self::Zen4 => "zen-4",
            Self::NeoverseV2 => "neoverse-v2",
            Self::BigLittle => "big-little",
            Self::Kunpeng920 => "kunpeng-920",
            Self::Zen3 => "zen-3",
            Self::Zen5 => "zen-5",
            Self::AppleM1 => "apple-m1",
            Self::Unknown => "unknown",
        })
    }
}

fn state(file: &str) -> String {
    fs::read_to_string(Path::new(STATE).join(file)).expect("a test on a simulated machine")
}

/// The machine that this test runs on; see [`Test::on`](crate::Test::on).
pub fn machine() -> Machine {
    let others = [Machine::Zen3, Machine::Zen5, Machine::AppleM1, Machine::Unknown];
    let name = state("name");
    let is_named = |machine: &Machine| machine.to_string() == name.trim();
    Machine::ALL.into_iter().chain(others).find(is_named).expect("a listed machine")
}

/// Chooses what the events that any process opens from now on count. `docs/testing.md` has the rules.
pub fn set_counts(rules: &str) {
    fs::write(Path::new(STATE).join("counts"), rules).expect("a test on a simulated machine");
}

/// One call of `perf_event_open` on a simulated machine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OpenedEvent {
    /// The PMU that took or refused it, or `-` for a real one or none.
    pub pmu: String,
    /// The attribute's `type`.
    pub kind: u32,
    /// The attribute's `config`.
    pub config: u64,
    /// The attribute's `config1`.
    pub config1: u64,
    /// The attribute's `config2`.
    pub config2: u64,
    /// The CPU, or -1.
    pub cpu: i32,
    /// Where its group's leader stands in the same list. A leader names itself.
    pub leader: usize,
    /// Why it was refused, or 0.
    pub errno: i32,
}

/// What this test and its children have tried to open since the last call.
pub fn opened_events() -> Vec<OpenedEvent> {
    let log = state("log");
    fs::write(Path::new(STATE).join("log"), "").expect("a writable log");
    let lines: Vec<Vec<&str>> = (log.lines().filter(|line| !line.is_empty()))
        .map(|line| line.split(' ').filter_map(|field| field.rsplit('=').next()).collect())
        .collect();
    let hex = |text: &str| u64::from_str_radix(text.trim_start_matches("0x"), 16).unwrap();
    let event = |(at, fields): (usize, &Vec<&str>)| {
        let [pmu, kind, config, config1, config2, cpu, process, _, leader, errno] = fields[..]
        else {
            panic!("a line of the simulator's log: {fields:?}")
        };
        OpenedEvent {
            pmu: pmu.to_owned(),
            kind: kind.parse().unwrap(),
            config: hex(config),
            config1: hex(config1),
            config2: hex(config2),
            cpu: cpu.parse().unwrap(),
            leader: lines[..=at].iter().rposition(|it| it[6..8] == [process, leader]).unwrap_or(at),
            errno: errno.parse().unwrap(),
        }
    };
    lines.iter().enumerate().map(event).collect()
}
