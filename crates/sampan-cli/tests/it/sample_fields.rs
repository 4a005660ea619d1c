//! Branch stacks, precise samples, data addresses and weights: what `record` asks of the kernel, and what it says when
//! the hardware is missing.

use std::collections::BTreeSet;
use std::process::Command;

use sampan_testkit::{
    Guest, compile_c, perf_6_1, perf_6_12, program, run, sampan, sampan_path, scratch, skip,
    succeed, tests, tool,
};

/// The part of an attribute that these flags decide.
#[derive(Debug, PartialEq)]
struct Asked {
    fields: BTreeSet<String>,
    branches: BTreeSet<String>,
    precision: String,
    user_only: bool,
}

impl Asked {
    /// `value` gives a field of the attribute by its name, or nothing if it is 0.
    fn new(value: impl Fn(&str) -> Option<String>) -> Self {
        let names = |field, prefix| -> BTreeSet<_> {
            let bits = value(field).unwrap_or_default();
            bits.split_terminator('|')
                .map(|bit| bit.trim_start_matches(prefix).to_owned())
                .collect()
        };
        let mut fields = names("sample_type", "PERF_SAMPLE_");
        // We always ask for the event's id and the CPU, and perf only when it needs them.
        fields.retain(|field| !["ID", "IDENTIFIER", "CPU"].contains(&field.as_str()));
        // perf asks for a weight in parts only on some architectures.
        if !cfg!(target_arch = "x86_64") && fields.remove("WEIGHT") {
            fields.insert("WEIGHT_STRUCT".into());
        }
        Self {
            fields,
            branches: names("branch_sample_type", "PERF_SAMPLE_BRANCH_"),
            precision: value("precise_ip").unwrap_or_default(),
            user_only: value("exclude_kernel").is_some(),
        }
    }
}

fn by_perf(flags: &str) -> Asked {
    let mut perf = Command::new(perf_6_12());
    perf.current_dir(scratch()).args(["record", "-vv", "-B", "--no-bpf-event"]);
    let log = run(perf.args(flags.split(' ')).args(["--", "true"])).stderr;
    let first = log.split("perf_event_attr:").find(|block| block.contains("sample_freq"));
    let first = first.expect(&log).split("sys_perf_event_open").next().unwrap();
    Asked::new(|name| {
        let mut lines = first.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
        lines.find(|words| words.first() == Some(&name)).map(|words| words[1].to_owned())
    })
}

fn by_sampan(flags: &str) -> Asked {
    let mut strace = Command::new(tool("strace"));
    strace.current_dir(scratch()).args(["-v", "-e", "trace=perf_event_open"]).arg(sampan_path());
    let log = run(strace.args(["record", "-q"]).args(flags.split(' ')).args(["--", "true"])).stderr;
    let first = log.lines().find(|line| line.contains("sample_freq=")).expect(&log);
    Asked::new(|name| {
        let value = first.split_once(&format!(" {name}="))?.1.split([',', ' ']).next()?;
        (value != "0").then(|| value.to_owned())
    })
}

fn asks_the_kernel_for_what_perf_does() {
    for flags in [
        "-e cycles:u -b",
        "-e cycles:u -j any_call,any_ret,u",
        "-e cycles -j cond,call,ind_call,ind_jmp,k,hv,save_type,priv",
        "-e cycles:u -j abort_tx,in_tx,no_tx,no_flags,no_cycles,hw_index",
        "-e cycles:u -j stack,u",
        "-e cycles:upp --data",
        "-e cycles:uppp --data --weight",
        "-e cycles:up -W",
    ] {
        assert_eq!(by_sampan(&format!("{flags} --call-graph none")), by_perf(flags), "{flags}");
    }
    let lbr = "-e cycles:u --call-graph lbr";
    assert_eq!(by_sampan(lbr), by_perf(lbr));
    assert_eq!(by_sampan("--pgo"), by_perf("-e cycles:u -b"));
}

fn missing_hardware_gets_one_message_and_harms_no_file() {
    if sampan_testkit::guest().is_none() && sampan_event::cpus::have_counters() {
        skip("this machine has hardware counters");
    }
    let folder = scratch();
    std::fs::write(folder.join("perf.data"), "earlier").unwrap();
    for (flags, cause) in [
        ("-b", "Arm's BRBE"),
        ("-j any_call,u", "Arm's BRBE"),
        ("--pgo -b", "Arm's BRBE"),
        ("-e cpu-clock -b", "branch stacks"),
        ("--call-graph lbr", "Arm's BRBE and AMD's LBR have none"),
        ("--data", "Intel's PEBS or AMD's IBS"),
        ("--weight", "Intel's PEBS or AMD's IBS"),
    ] {
        let mut record = sampan();
        record.current_dir(&folder).arg("record").args(flags.split(' '));
        let output = run(record.args(["--", "touch", "ran"]));
        assert_eq!(
            (output.status.code(), output.stderr.lines().count()),
            (Some(125), 1),
            "{output}"
        );
        assert!(output.stderr.contains(cause), "{flags}: {output}");
        assert_eq!(folder.read_dir().unwrap().count(), 1, "{flags}");
        assert_eq!(std::fs::read(folder.join("perf.data")).unwrap(), b"earlier");
    }
}

fn counters_without_branch_stacks_give_optimisers_plain_cycles() {
    let mut record = sampan();
    record.current_dir(scratch()).args(["record", "--pgo", "-F", "500", "--"]);
    let said = succeed(record.arg(program("spin"))).stderr;
    assert!(said.contains("samples of cycles:u") && said.contains("spin_leaf"), "{said}");
    assert!(said.contains("perf2bolt -nl -p perf.data -o spin.fdata /"), "{said}");
}

fn wrong_filters_are_a_wrong_call() {
    for (flags, cause) in [
        ("-j any,sideways", "\"sideways\" is not a branch filter; there are any, any_call"),
        ("-b --call-graph lbr", "either branches or a call stack"),
    ] {
        let mut record = sampan();
        record.current_dir(scratch()).arg("record").args(flags.split(' '));
        let output = run(record.args(["--", "true"]));
        assert!(output.status.code() == Some(2) && output.stderr.contains(cause), "{output}");
    }
}

fn page_faults_have_data_addresses_in_known_mappings() {
    let source = r#"
        #include <stdio.h>
        #include <sys/mman.h>
        int main(void) {
            volatile char *pages = mmap(0, 5 << 16, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            for (int page = 0; page < 5; page++) {
                pages[(page << 16) + 77] = 1;
                printf("%lx\n", (unsigned long)pages + (page << 16) + 77);
            }
        }"#;
    let (folder, touches) = (scratch(), compile_c("touches", source, &[]));
    let mut record = sampan();
    record.current_dir(&folder).args([
        "record",
        "-e",
        "page-faults:u",
        "-c1",
        "--data",
        "-W",
        "--",
    ]);
    let touched = succeed(record.arg(touches)).stdout;
    let mut perf = Command::new(perf_6_1());
    perf.current_dir(&folder).args(["script", "-G", "-F", "addr,dso,weight"]);
    let seen = succeed(&mut perf).stdout;
    assert_eq!(touched.lines().count(), 5);
    for address in touched.lines() {
        let line = seen.lines().find(|line| line.contains(address));
        assert!(line.is_some_and(|line| line.contains("//anon")), "{address} in {seen}");
    }
}

tests![
    asks_the_kernel_for_what_perf_does,
    missing_hardware_gets_one_message_and_harms_no_file.also_in(Guest::FourCpus),
    counters_without_branch_stacks_give_optimisers_plain_cycles.only_in(Guest::FourCpus),
    wrong_filters_are_a_wrong_call,
    page_faults_have_data_addresses_in_known_mappings.as_each_user(),
];
