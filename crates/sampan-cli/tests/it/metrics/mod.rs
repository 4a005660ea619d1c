//! The tests of `stat --topdown`, `-M` and `-d`, and of `list metrics`, and what they share.

mod against_perf;
mod detail;
mod files;
mod groups;
mod top_down;

use std::fs;

use sampan_testkit::{Output, sampan, succeed};
use serde_json::Value;

/// Runs on the big core of a hybrid, and then on the small one.
const ON_BOTH_CPUS: [&str; 3] = ["sh", "-c", "taskset -c 0 true; taskset -c 1 true"];

/// `flags` have spaces between them. The figures are on standard output, and the notes on standard error.
fn stat(flags: &str) -> Output {
    succeed(sampan().args(["stat", "-o", "-"]).args(flags.split(' ')).arg("--").args(ON_BOTH_CPUS))
}

/// The same with sampan and its command on one CPU.
fn stat_on(cpu: &str, flags: &str) -> Output {
    let mut taskset = std::process::Command::new("taskset");
    taskset.args(["-c", cpu]).arg(sampan_testkit::sampan_path()).args(["stat", "-o", "-"]);
    succeed(taskset.args(flags.split(' ')).args(["--", "true"]))
}

fn objects(output: &Output) -> Vec<Value> {
    output.stdout.lines().map(|line| serde_json::from_str(line).expect(line)).collect()
}

/// The metrics that `-j` printed, by their names and scopes, as in `ipc [cpu_core]`.
struct Metrics(Vec<(String, Value)>);

impl Metrics {
    fn of(output: &Output) -> Self {
        let named = |row: Value| {
            let scope = row["scope"].as_str().map(|scope| format!(" [{scope}]"));
            Some((row["metric-name"].as_str()?.to_owned() + &scope.unwrap_or_default(), row))
        };
        Self(objects(output).into_iter().filter_map(named).collect())
    }

    fn names(&self) -> Vec<&str> {
        self.0.iter().map(|(name, _)| &**name).collect()
    }

    #[track_caller]
    fn row(&self, name: &str) -> &Value {
        let found = self.0.iter().find(|(own, _)| own == name);
        &found.unwrap_or_else(|| panic!("no {name} in {:?}", self.names())).1
    }

    #[track_caller]
    fn value(&self, name: &str) -> f64 {
        let row = self.row(name);
        row["metric-value"].as_str().unwrap().parse().unwrap_or_else(|_| panic!("{row}"))
    }

    #[track_caller]
    fn assert(&self, name: &str, expected: f64) {
        let value = self.value(name);
        assert!((value - expected).abs() <= 1e-3 * expected, "{name} is {value}, not {expected}");
    }
}

/// Makes the simulated machine give perf's `cpuid` as its identity: `GenuineIntel-6-8F-8`, or an Arm's MIDR.
fn pretend_to_be(cpuid: &str) {
    if let [vendor, family, model, stepping] = cpuid.split('-').collect::<Vec<_>>()[..] {
        let [model, stepping] = [model, stepping].map(|it| u32::from_str_radix(it, 16).unwrap());
        let part = |cpu| {
            format!(
                "processor\t: {cpu}\nvendor_id\t: {vendor}\ncpu family\t: {family}\n\
                 model\t\t: {model}\nstepping\t: {stepping}\n\n"
            )
        };
        return fs::write("/proc/cpuinfo", part(0) + &part(1)).unwrap();
    }
    for cpu in 0..2 {
        let file = format!("/sys/devices/system/cpu/cpu{cpu}/regs/identification/midr_el1");
        fs::write(file, format!("{cpuid}\n")).unwrap();
    }
}

/// Gives the simulated Sapphire Rapids the identity of a Skylake, with two threads on each core or one.
fn pretend_to_be_skylake(cpuid: &str, has_smt: bool) {
    pretend_to_be(cpuid);
    fs::write("/sys/bus/event_source/devices/cpu/format/any", "config:21\n").unwrap();
    fs::write("/sys/devices/system/cpu/smt/active", if has_smt { "1\n" } else { "0\n" }).unwrap();
}
