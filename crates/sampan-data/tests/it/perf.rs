//! perf 6.1 and 6.12 open what the writer writes.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use sampan_data::*;
use sampan_testkit::{perf_6_1, perf_6_12, scratch, succeed};

use crate::fixtures::*;

/// Checks the words that both versions print for `perf script -F fields`.
#[track_caller]
fn assert_script(file: &Path, fields: &str, expected: &str) {
    for perf in [perf_6_1(), perf_6_12()] {
        let input = File::open(file).unwrap();
        let path = if Reader::open(file).unwrap().is_pipe_mode() { "-".as_ref() } else { file };
        let output = succeed(
            Command::new(&perf).args(["script", "-F", fields, "-i"]).arg(path).stdin(input),
        );
        let same = output.stdout.split_whitespace().eq(expected.split_whitespace());
        assert!(same, "{perf:?} printed {:.500}\n{}", output.stdout, output.stderr);
    }
}

fn perf_sees_every_flushed_sample_whether_or_not_the_file_is_finished() {
    let mut faults = clock();
    (faults.name, faults.attr.config, faults.ids) = ("my-faults".into(), 2, Vec::new());
    for (compress, pipe) in [(false, false), (true, false), (false, true), (true, true)] {
        let (path, events) = (scratch().join("perf.data"), [clock(), faults.clone()]);
        let begin = if pipe { Writer::pipe } else { Writer::new };
        let mut writer = begin(File::create(&path).unwrap(), &events, &options(compress)).unwrap();
        writer.write(&Comm::new(PID, TID, "app").into()).unwrap();
        // One version prints a frame's address and the other its offset, so the two are equal here.
        writer.write(&Mmap::new(PID, 0x1000, 0x1000, 0x1000, "/no/app").into()).unwrap();
        let mut expected = String::new();
        for time in 1..=5000 {
            let mut sample = sample(time);
            (sample.event, sample.period) = (time as usize % 2, time);
            sample.label = (time % 3 == 0).then_some(1);
            writer.write_sample(&sample).unwrap();
            expected += &format!("app {time} {}: ", events[sample.event].name);
            for frame in &sample.callchain[1..] {
                expected += &format!("{frame:x} [unknown] (/no/app) ");
            }
            if time % 2500 == 0 {
                writer.write(&Record::FinishedRound).and_then(|()| writer.flush()).unwrap();
            }
        }
        assert_script(&path, "comm,period,event,ip,sym,dso", &expected);
        writer.finish().unwrap();
        assert_script(&path, "comm,period,event,ip,sym,dso", &expected);
    }
}

fn perf_prints_tracepoint_fields_whether_or_not_the_file_is_finished() {
    let (format, raw) = tracepoint();
    let mut event = clock();
    (event.name, event.attr.kind, event.attr.config) =
        ("files:opened".into(), Attr::TYPE_TRACEPOINT, 321);
    event.attr.sample_type |= SampleType::RAW | SampleType::CPU;
    let mut options = options(false);
    options.metadata.tracepoints.push(format);
    let path = scratch().join("perf.data");
    let mut writer = Writer::new(File::create(&path).unwrap(), &[event], &options).unwrap();
    let mut sample = sample(1);
    (sample.cpu, sample.details_mut().raw) = (Some(Cpu::new(0)), raw);
    writer.write_sample(&sample).and_then(|()| writer.flush()).unwrap();
    assert_script(&path, "trace:event,trace", "files:opened: path=/ab result=-2");
    writer.finish().unwrap();
    assert_script(&path, "trace:event,trace", "files:opened: path=/ab result=-2");
}

fn perf_lists_the_build_ids_and_the_machine() {
    let mut options = options(true);
    (options.metadata.hostname, options.metadata.cpus_online) = (Some("far-away".into()), Some(3));
    let mut mmap = Mmap::new(PID, 0x1000, 0x1000, 0, "/no/my app");
    mmap.identity = FileIdentity::BuildId(BuildId::new(&[0xab; 16]));
    let path = scratch().join("perf.data");
    fs::write(&path, write(&[clock()], &options, &[mmap.into(), sample(1).into()])).unwrap();
    for perf in [perf_6_1(), perf_6_12()] {
        let ids = succeed(Command::new(&perf).args(["buildid-list", "-i"]).arg(&path)).stdout;
        assert!(
            ids.starts_with(&("ab".repeat(16) + " ")) && ids.ends_with(" /no/my app\n"),
            "{ids}"
        );
        let header =
            succeed(Command::new(&perf).args(["report", "--header-only", "-i"]).arg(&path)).stdout;
        assert!(
            header.contains("hostname : far-away") && header.contains("nrcpus online : 3"),
            "{header}"
        );
    }
}

fn the_optimisers_shape_keeps_branches_and_names_each_process() {
    let mut event = clock();
    event.attr.sample_type |=
        SampleType::BRANCH_STACK | SampleType::WEIGHT | SampleType::STACK_USER;
    event.attr.branch_sample_type = BranchSampleType::ANY | BranchSampleType::HW_INDEX;
    let mut options = options(true);
    options.for_optimisers = true;
    let mut branch = Branch::new(0x1010, 0x1020);
    (branch.mispredicted, branch.cycles) = (true, 9);
    let mut sample = sample(1);
    sample.details_mut().branches.push(branch);
    let bytes = write(
        &[event],
        &options,
        &[Mmap::new(PID, 0x1000, 0x1000, 0, "/no/app").into(), sample.into()],
    );
    let attr = open(&bytes).unwrap().events()[0].attr;
    let kept = SampleType::IP
        | SampleType::TID
        | SampleType::TIME
        | SampleType::PERIOD
        | SampleType::BRANCH_STACK;
    assert_eq!((attr.sample_type, attr.branch_sample_type), (kept, BranchSampleType::ANY));
    let path = scratch().join("perf.data");
    fs::write(&path, bytes).unwrap();
    for perf in [perf_6_1(), perf_6_12()] {
        let line =
            succeed(Command::new(perf).args(["script", "-F", "comm,brstack", "-i"]).arg(&path))
                .stdout;
        assert!(
            line.trim().starts_with("app ") && line.contains("0x1010/0x1020/M/-/-/9"),
            "{line}"
        );
    }
}

sampan_testkit::tests![
    perf_sees_every_flushed_sample_whether_or_not_the_file_is_finished,
    perf_prints_tracepoint_fields_whether_or_not_the_file_is_finished,
    perf_lists_the_build_ids_and_the_machine,
    the_optimisers_shape_keeps_branches_and_names_each_process,
];
