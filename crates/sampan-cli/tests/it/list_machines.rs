//! `list` on the simulated machines.

use sampan_testkit::{Machine, is_root, machine, sampan, succeed, tests};
use serde_json::Value;

fn listed() -> Vec<Value> {
    let list = succeed(sampan().args(["list", "--json", "hardware", "cache", "pmu"]));
    serde_json::from_str(&list.stdout).unwrap()
}

fn lists_what_the_driver_accepts_and_each_event_once() {
    let events = listed();
    let names: Vec<_> = events.iter().map(|event| event["name"].as_str().unwrap()).collect();
    let times = |name: &str| names.iter().filter(|it| **it == name).count();
    let (own, refused, outside) = match machine() {
        Machine::AlderLake => {
            ("cpu_core/topdown-retiring/", "iTLB-loads", Some("power/energy-pkg/"))
        }
        Machine::SapphireRapids => {
            ("cpu/topdown-retiring/", "stalled-cycles-backend", Some("uncore_imc/cas_count_read/"))
        }
        Machine::Zen4 => ("stalled-cycles-frontend", "LLC-loads", Some("power/energy-pkg/")),
        Machine::NeoverseV2 => ("armv8_pmuv3_0/stall_slot/", "ref-cycles", None),
        Machine::BigLittle => ("cpu_cycles", "ref-cycles", None),
        _ => ("armv8_pmuv3_0/cpu_cycles/", "ref-cycles", Some("hisi_sccl_ddrc/flux_rd/")),
    };
    assert_eq!(["cycles", "instructions", own, refused].map(times), [1, 1, 1, 0], "{names:?}");
    if let Some(outside) = outside {
        assert_eq!(times(outside), usize::from(is_root()), "{names:?}");
    }
    if machine().core_types().is_some() {
        assert!(!names.iter().any(|name| name.ends_with("cycles/")), "{names:?}");
    }
}

fn every_listed_event_of_the_cores_counts() {
    let events = listed();
    let names = events.iter().map(|event| event["name"].as_str().unwrap());
    let names: Vec<_> =
        names.filter(|name| !name.contains('/') || name.starts_with("cpu")).collect();
    let stat = succeed(sampan().args(["stat", "-x,", "-e", &names.join(","), "--", "true"]));
    let refused = stat.stderr.lines().filter_map(|line| line.strip_prefix("<not supported>,,"));
    for row in refused {
        let [core_type, name, _] = row.splitn(3, '/').collect::<Vec<_>>()[..] else {
            panic!("{row}")
        };
        let description =
            &events.iter().find(|event| event["name"] == name).unwrap()["description"];
        let (_, others) = description.as_str().unwrap().split_once("; only on ").unwrap();
        assert_ne!(others, core_type);
    }
    assert!(stat.stderr.lines().count() >= names.len());
}

tests![
    lists_what_the_driver_accepts_and_each_event_once.on_each(Machine::ALL).as_each_user(),
    every_listed_event_of_the_cores_counts.on_each(Machine::ALL),
];
