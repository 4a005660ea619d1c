//! Recordings of earlier versions, in tests/recordings, which must stay readable for good.

use std::fs;
use std::path::PathBuf;

use sampan::{Format, ProfileReader, Query, Script, WriteOptions};
use sampan_data::{
    BuildId, Comm, CommandLine, FileIdentity, Label, Lost, Mmap, NamedAddress, NamedFrame, Names,
    Pid, Reader, Record, Sample, StackQuality, Stamp, Summary, ThreadState, Tid, Truncation,
    context,
};
use sampan_testkit::repository;

fn path(name: &str) -> PathBuf {
    repository("tests/recordings").join(name)
}

/// The facts, the stacks and the samples of a recording, as its `.expected` file has them.
fn contents(name: &str) -> String {
    let profile = sampan::open(path(name)).unwrap();
    let facts = profile.facts();
    let mut text = format!(
        "command {:?}, duration {:?}, CPU time {:?}, lost {}, shed {}, finished {}\n",
        facts.command, facts.duration, facts.cpu_time, facts.lost, facts.shed, facts.finished,
    );
    for event in profile.events() {
        let (name, total) = (event.name(), event.total());
        text += &format!("\n{name}: {} samples, period {}\n", total.samples(), total.period());
        let profile = profile.filter(&Query::new().event(name)).unwrap();
        let mut lines = Vec::new();
        for (stack, cost) in profile.stacks() {
            let (thread, quality, state) = (stack.thread(), stack.quality(), stack.state());
            let (name, process, label) = (thread.name(), thread.process(), stack.label());
            let frames = stack.frames().map(|frame| {
                let (function, module) = (frame.function().name(), frame.module().name());
                let (file, line) = (frame.file().unwrap_or("?"), frame.line().unwrap_or(0));
                let inlined = if frame.is_inlined() { " inlined" } else { "" };
                format!("  {function} ({module} {file}:{line}{inlined})\n")
            });
            lines.push(format!(
                "{name} of {process:?}, {quality:?}, {state:?}, label {label:?}: {} {}\n{}",
                cost.samples(),
                cost.period(),
                frames.collect::<String>()
            ));
        }
        lines.sort();
        text += &lines.concat();
    }
    let mut bytes = (text + "\n").into_bytes();
    profile.write(Format::Folded, &WriteOptions::new(), &mut bytes).unwrap();
    let mut records = ProfileReader::new().open_records(path(name)).unwrap();
    let script = Script::new().fields("comm,tid,time,period,event,ip,sym").unwrap();
    script.call_graph(false).nanoseconds(true).write(&mut records, &mut bytes).unwrap();
    String::from_utf8(bytes).unwrap()
}

fn each_gives_the_profile_and_the_samples_that_it_always_has() {
    for (name, expected) in [
        ("recorded.data", "recorded.expected"),
        ("recorded-z.data", "recorded-z.expected"),
        ("written.data", "written.expected"),
        ("written-z.data", "written.expected"),
        ("written-pipe.data", "written.expected"),
    ] {
        assert_eq!(contents(name), fs::read_to_string(path(expected)).unwrap(), "{name}");
    }
}

/// What the `written` recordings hold after their marker.
fn written() -> Vec<Record> {
    use {StackQuality::*, ThreadState::*, Truncation::*};
    let (pid, tid, kernel) = (Pid::new(7), Tid::new(7), 0xffff_ffff_8100_0000);
    let mapping = |start, path: &str, identity| {
        let mut mapping = Mmap::new(pid, start, 0x1000, 0, path);
        mapping.identity = identity;
        mapping.into()
    };
    let inode = FileIdentity::Inode { major: 8, minor: 1, inode: 99, generation: 1 << 32 };
    let mut records: Vec<Record> = vec![
        Mmap::kernel(kernel, 0x1000, kernel, "[kernel.kallsyms]_text").into(),
        Comm::new(pid, tid, "app").into(),
        mapping(0x1000, "/opt/demo/app", FileIdentity::BuildId(BuildId::new(&[0xab; 20]))),
        mapping(0x2000, "/opt/demo/libinode.so", inode),
        mapping(0x3000, "/opt/demo/libpath.so", FileIdentity::Unknown),
        mapping(0x4000, "//anon", FileIdentity::Unknown),
        Record::Lost(Lost::new(3)),
    ];
    for (stamp, time) in records.iter_mut().filter_map(Record::stamp_mut).zip(1..) {
        *stamp = Stamp::at(time);
        stamp.task = Some((pid, tid));
    }
    records.push(CommandLine::new(pid, 9, vec!["app".into(), "--fast".into()]).into());
    records.push(Label::new(5, "request/parse").into());
    let reasons = [StackCopyEnded, NoUnwindInfo, NoBinary, BadFrame, DepthLimit, NoRegisters, Shed];
    let qualities = [Unknown, Complete, Inferred].into_iter().chain(reasons.map(Truncated));
    for (index, quality) in qualities.enumerate() {
        let mut sample = Sample::new(pid, tid, 1000 + index as u64, 0x1010);
        (sample.quality, sample.period) = (quality, 1 << index);
        sample.callchain = vec![context::USER, 0x1010, 0x1021];
        if quality == Complete {
            (sample.mode, sample.ip) = (sampan_data::CpuMode::Kernel, kernel);
            sample.callchain = vec![context::KERNEL, kernel, context::USER, 0x4000, 0x3001, 0x2001];
        } else {
            sample.state = [Running, Waiting, Sleeping][index % 3];
            sample.label = (index % 2 == 0).then_some(5);
        }
        records.push(sample.into());
    }
    let frame = |function: &str, line| NamedFrame::new(function, Some("app.c".into()), Some(line));
    let app = vec![
        NamedAddress::new(0x10, 0x40_0010, vec![frame("parse_digit", 3), frame("parse", 12)]),
        NamedAddress::new(0x18, 0x40_0018, vec![frame("parse_sign", 7), frame("parse", 12)]),
        NamedAddress::new(0x20, 0x40_0020, vec![frame("main", 20)]),
    ];
    records.push(Names::new(format!("id {} /opt/demo/app", "ab".repeat(20)), app).into());
    for (key, at, function) in [
        ("inode 8:1:99:4294967296 /opt/demo/libinode.so", 0, "by_inode"),
        ("path /opt/demo/libpath.so", 0, "by_path"),
        ("jit 7 6 4000", 0x4000, "generated"),
        ("name [kernel.kallsyms]", kernel, "in_kernel"),
    ] {
        let named = NamedAddress::new(at, at, vec![NamedFrame::new(function, None, None)]);
        records.push(Names::new(key, vec![named]).into());
    }
    let mut summary = Summary::default();
    (summary.cpu_time_ns, summary.duration_ns) = (Some(2000), 3000);
    (summary.samples_shed, summary.stacks_shortened) = (4, 1);
    summary.warnings.push(sampan_data::warning!(Other, "A warning at the end."));
    records.push(summary.into());
    records
}

fn every_kind_of_private_record_keeps_its_meaning() {
    let marker = [
        ("stacks", "complete"),
        ("arch", "x86_64"),
        ("hostname", "example"),
        ("os-release", "6.12.0"),
        ("call-graph", "dwarf"),
        ("title", "app --fast"),
        ("warning", "A warning at the start."),
        ("argument", "sampan"),
        ("argument", "record"),
    ];
    for name in ["written.data", "written-z.data", "written-pipe.data", "written-killed-z.data"] {
        let mut reader = Reader::open(path(name)).unwrap();
        let mut records: Vec<Record> = reader.by_ref().map(Result::unwrap).collect();
        let Record::Marker(first) = records.remove(0) else { panic!("{name} has no marker") };
        assert_eq!(first.entries, marker.map(|(key, value)| (key.into(), value.into())));
        let (mut expected, is_finished) = (written(), !name.contains("killed"));
        expected.truncate(expected.len() - usize::from(!is_finished));
        assert_eq!(records, expected, "{name}");
        assert_eq!((reader.is_finished(), reader.skipped()), (is_finished, Default::default()));
    }
    let profile = sampan::open(path("written.data")).unwrap();
    assert!(profile.facts().warnings.iter().any(|warning| warning == "A warning at the start."));
    assert!(profile.facts().warnings.iter().any(|warning| warning == "A warning at the end."));
    assert!(
        profile
            .facts()
            .warnings
            .iter()
            .all(|it| it.contains("shortened") || it.kind() == sampan::WarningKind::Other)
    );
}

sampan_testkit::tests![
    each_gives_the_profile_and_the_samples_that_it_always_has,
    every_kind_of_private_record_keeps_its_meaning,
];
