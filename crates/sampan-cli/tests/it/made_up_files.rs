//! The commands that read, on recordings that no machine at hand can make.

use std::fs::{self, File};
use std::path::PathBuf;

use sampan_data::{
    Attr, Branch, BranchSampleType, Comm, CpuMode, EventDesc, Mmap, Pid, Record, Registers, Sample,
    SampleType, Tid, Writer, WriterOptions, context,
};
use sampan_testkit::scratch;

use crate::corpus::print;

const PID: Pid = Pid::new(100);
const TID: Tid = Tid::new(100);
const MODULE: u64 = 0xffff_ffff_c000_0000;

/// A recording of a process whose perf map names `main`, `outer` and `inner`, and the flag that finds the map.
fn write(
    fields: SampleType,
    branches: BranchSampleType,
    samples: Vec<Sample>,
) -> (PathBuf, String) {
    let (folder, mut options) = (scratch(), WriterOptions::default());
    fs::create_dir(folder.join("tmp")).unwrap();
    fs::write(folder.join("tmp/perf-100.map"), "1000 100 main\n1100 100 outer\n1200 100 inner\n")
        .unwrap();
    let sample_type = SampleType::IP | SampleType::TID | fields;
    let attr = Attr {
        sample_period: 1,
        sample_type,
        branch_sample_type: branches,
        sample_regs_user: 1 << 8,
        ..Attr::default()
    };
    options.metadata.machine = Some("x86_64".into());
    let file = File::create(folder.join("perf.data")).unwrap();
    let mut writer = Writer::new(file, &[EventDesc::new("cycles", attr, [1])], &options).unwrap();
    let start: [Record; 3] = [
        Comm::new(PID, TID, "app").into(),
        Mmap::new(PID, 0x1000, 0x1000, 0, "//anon").into(),
        Mmap::kernel(MODULE, 0x1000, 0, "/lib/modules/1.0/no-such.ko.xz").into(),
    ];
    start
        .into_iter()
        .chain(samples.into_iter().map(Record::from))
        .for_each(|record| writer.write(&record).unwrap());
    writer.finish().unwrap();
    (folder.join("perf.data"), format!("--symfs {}", folder.display()))
}

fn sample(mode: CpuMode, ip: u64, chain: &[u64], branches: &[Branch]) -> Sample {
    let mut sample = Sample::new(PID, TID, 1, ip);
    (sample.mode, sample.callchain) = (mode, chain.to_vec());
    sample.details_mut().branches = branches.to_vec();
    sample
}

fn a_branch_stack_of_calls_is_a_stack() {
    let calls = [Branch::new(0x1100, 0x1200), Branch::new(0x10ff, 0x1100), Branch::new(0, 0)];
    let samples = vec![
        sample(CpuMode::User, 0x1210, &[], &calls),
        sample(CpuMode::Kernel, MODULE, &[context::KERNEL, MODULE], &calls),
    ];
    let (file, symfs) = write(
        SampleType::CALLCHAIN | SampleType::BRANCH_STACK,
        BranchSampleType::CALL_STACK,
        samples,
    );
    let expected = "app;main;outer;inner 1\napp;main;outer;inner;[no_such]_[k] 1\n";
    assert_eq!(print(&file, &format!("report --format folded {symfs}")), expected);
    let copy = scratch().join("plain.data");
    print(&file, &format!("convert {symfs} -o {}", copy.display()));
    assert_eq!(print(&copy, "report --format folded"), expected);
}

fn a_guests_addresses_are_not_named_by_the_host() {
    let samples =
        [CpuMode::GuestUser, CpuMode::GuestKernel].map(|mode| sample(mode, 0x1000, &[], &[]));
    let (file, symfs) = write(SampleType::empty(), BranchSampleType::empty(), samples.into());
    let folded = print(&file, &format!("report --format folded {symfs}"));
    assert_eq!(folded, "app;[guest.kernel.kallsyms]_[k] 1\napp;[unknown] 1\n");
}

fn code_of_32_bits_keeps_the_chain_of_its_frame_pointers() {
    let mut sample = sample(CpuMode::User, 0x1210, &[context::USER, 0x1210, 0x1110, 0x1010], &[]);
    let mut registers = Registers::new(1 << 8, vec![0x1210]);
    registers.is_32_bit = true;
    (sample.user_regs, sample.user_stack) = (Some(registers), vec![0; 64]);
    let fields = SampleType::CALLCHAIN | SampleType::REGS_USER | SampleType::STACK_USER;
    let (file, symfs) = write(fields, BranchSampleType::empty(), vec![sample]);
    assert_eq!(
        print(&file, &format!("report --format folded {symfs}")),
        "app;main;outer;inner 1\n"
    );
}

fn branches_are_named_counted_and_judged() {
    let branch = |from, to, mispredicted: bool, cycles| {
        let mut branch = Branch::new(from, to);
        (branch.mispredicted, branch.predicted, branch.cycles) =
            (mispredicted, !mispredicted, cycles);
        branch
    };
    let stack = [
        branch(0x1110, 0x1200, true, 9),
        branch(0x1010, 0x1100, false, 0),
        branch(0x1110, 0x1200, false, 2),
    ];
    let samples = vec![sample(CpuMode::User, 0x1210, &[], &stack)];
    let (file, symfs) = write(SampleType::BRANCH_STACK, BranchSampleType::ANY, samples);
    let text = print(&file, &format!("report --branches {symfs}"));
    let expected =
        " Share  Count  Mispredicted  Miss rate  Cycles  From        To         Module  To module
66.67%      2             1     50.00%     5.5  outer+0x10  inner+0x0  [jit]   [jit]
33.33%      1             0      0.00%       -  main+0x10   outer+0x0  [jit]   [jit]
";
    assert!(text.ends_with(expected), "{text}");
    let script = print(&file, &format!("script -F brstacksym {symfs}"));
    assert!(
        script.starts_with("outer+0x10/inner+0x0/M/-/-/9//- main+0x10/outer+0x0/P/"),
        "{script}"
    );
}

fn filters_choose_among_samples() {
    let samples = (1..=4).map(|second| {
        Sample::new(PID, Tid::new(99 + second), u64::from(second) * 1_000_000_000, 0x1000)
    });
    let (file, _) = write(SampleType::TIME, BranchSampleType::empty(), samples.collect());
    for (filter, expected) in [
        ("-t 101,103", "101 103"),
        ("-c ap*", "100"),
        ("--time 1s..3s", "101 102"),
        ("-d kernel", ""),
    ] {
        let script = print(&file, &format!("script -F tid {filter}"));
        assert_eq!(script.split_whitespace().collect::<Vec<_>>().join(" "), expected);
    }
}

sampan_testkit::tests![
    a_branch_stack_of_calls_is_a_stack,
    a_guests_addresses_are_not_named_by_the_host,
    code_of_32_bits_keeps_the_chain_of_its_frame_pointers,
    branches_are_named_counted_and_judged,
    filters_choose_among_samples,
];
