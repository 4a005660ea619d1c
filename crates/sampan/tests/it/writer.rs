//! Files from the public `Writer`, as perf 6.1 and sampan read them.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use sampan::records::{Branch, Comm, EventDescription, Mmap, Record, Sample, Task, context};
use sampan::{ErrorKind, Format, Pid, Profile, Recorder, Target, WriteOptions, Writer};
use sampan_data::Throttle;
use sampan_testkit::{Child, perf_6_1, program, scratch, succeed, tests, tool};

const PID: Pid = Pid::new(4_100_000);

fn perf(file: &Path, arguments: &str) -> String {
    succeed(Command::new(perf_6_1()).args(arguments.split(' ')).arg("-i").arg(file)).stdout
}

/// The lines of `text` that are not empty, with single spaces.
fn lines(text: &str) -> Vec<String> {
    let squeezed = text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "));
    squeezed.filter(|line| !line.is_empty()).collect()
}

fn folded(profile: &Profile) -> Vec<String> {
    let mut text = Vec::new();
    profile.write(Format::Folded, &WriteOptions::new(), &mut text).unwrap();
    let mut stacks = lines(&String::from_utf8(text).unwrap());
    stacks.sort();
    stacks
}

fn event(name: &str) -> EventDescription {
    EventDescription::new(name).unwrap()
}

fn assert_holds(file: &Path, live: &Profile) {
    let read = sampan::open(file).unwrap();
    assert!(read.facts().finished && live.total().samples() > 50);
    assert_eq!(folded(&read), folded(live));
    assert!(folded(&read).iter().any(|stack| stack.contains(";main;spin_leaf ")));
    assert_eq!(perf(file, "script -G -F tid").lines().count() as u64, live.total().samples());
}

fn batches_from_a_callback_make_the_recording() {
    let file = scratch().join("perf.data");
    let writer = Arc::new(Mutex::new(Writer::builder().compress(true).create(&file).unwrap()));
    let shared = writer.clone();
    let builder = Recorder::builder().on_batch(move |batch| {
        shared.lock().unwrap().write_batch(batch).unwrap();
    });
    let (_, live) = builder.run(Command::new(program("spin"))).unwrap();
    Arc::into_inner(writer).unwrap().into_inner().unwrap().finish().unwrap();
    assert_holds(&file, &live);
    assert!(perf(&file, "report --stats").contains("COMPRESSED events"));
}

fn fetched_batches_make_a_recording_that_is_valid_all_along() {
    let file = scratch().join("perf.data");
    let mut writer = Writer::builder().title("mine").create(&file).unwrap();
    let spin = Child::spawn(Command::new(program("spin")).arg("300000"));
    let builder = Recorder::builder().target(Target::process(spin.id())).events("cpu-clock:u");
    let (recorder, mut batches) = builder.start_with_batches().unwrap();
    let mut samples = 0;
    while samples < 100 {
        let batch = batches.next_within(Duration::from_secs(60)).unwrap();
        assert_eq!(batch.events()[0].name(), "cpu-clock:u");
        samples += batch.iter().filter(|record| matches!(record, Record::Sample(_))).count();
        writer.write_batch(&batch).unwrap();
    }
    assert_eq!(perf(&file, "script -G -F tid").lines().count(), samples);
    assert!(!sampan::open(&file).unwrap().facts().finished);

    let live = recorder.stop().unwrap();
    batches.by_ref().for_each(|batch| writer.write_batch(&batch).unwrap());
    assert!(batches.has_ended());
    drop(writer);
    assert_holds(&file, &live);
    assert_eq!(sampan::open(&file).unwrap().facts().command.as_deref(), Some("mine"));
}

fn a_compressed_recording_holds_the_same_in_less_room() {
    let (packed, plain) = (scratch().join("packed.data"), scratch().join("plain.data"));
    let mut writer = Writer::builder().create(&plain).unwrap();
    let builder = Recorder::builder().output(&packed).compress(true);
    let builder = builder.on_batch(move |batch| writer.write_batch(batch).unwrap());
    let (_, live) = builder.run(Command::new(program("spin"))).unwrap();
    assert_holds(&packed, &live);
    assert_holds(&plain, &live);
    assert!(packed.metadata().unwrap().len() * 3 < plain.metadata().unwrap().len());
}

fn perf_sees_every_field_of_the_callers_records() {
    let file = scratch().join("perf.data");
    let cycles = event("cycles:u").with_ids([11, 12]).with_branches("any").unwrap();
    let faults = event("page-faults:u").with_ids([21]).with_data().with_weights();
    let clock = event("cpu-clock:u").with_call_chains().attr();
    let clock = EventDescription::from_attr("my-clock", &clock).unwrap();
    let mut writer =
        Writer::builder().event(cycles).event(faults).event(clock).create(&file).unwrap();

    let child = Pid::new(PID.get() + 1);
    let mut data = Mmap::new(PID, 0x9000, 0x1000, 0, "/no/table");
    data.set_code(false);
    let mut fork = Task::new(child, child.main_thread(), PID, PID.main_thread());
    fork.stamp.time = Some(1000);
    let mut samples = [0, 1, 2].map(|index| {
        let mut sample = Sample::new(child, child.main_thread(), 2000 + index as u64, 0x1010);
        (sample.event, sample.period) = (index, 5 + index as u64);
        sample
    });
    let mut branches = [Branch::new(0x1004, 0x1010), Branch::new(0x1800, 0x1000)];
    (branches[0].mispredicted, branches[0].cycles) = (true, 17);
    (branches[1].predicted, branches[1].cycles) = (true, 2);
    samples[0].details_mut().branches = branches.into();
    let details = samples[1].details_mut();
    (details.address, details.weight) = (Some(0x9008), Some(250));
    samples[2].callchain = vec![context::USER, 0x1010, 0x1900];
    // Their order in the file does not matter.
    writer.write(&samples.map(Record::from)).unwrap();
    let code = Mmap::new(PID, 0x1000, 0x1000, 0x1000, "/no/app");
    let name = Comm::new(PID, PID.main_thread(), "app");
    writer.write(&[name.into(), code.into(), data.into(), Record::Fork(fork)]).unwrap();
    writer.finish().unwrap();

    let seen = |fields| lines(&perf(&file, &format!("script {fields}")));
    assert_eq!(
        seen("-F comm,pid,event,period,ip,dso"),
        [
            "app 4100001 5 cycles:u: 1010 (/no/app)",
            "app 4100001 6 page-faults:u: 1010 (/no/app)",
            "app 4100001 7 my-clock:",
            "1010 (/no/app)",
            "1900 (/no/app)"
        ]
    );
    let seen = seen("-F hw:brstack -F sw:tid").join("\n");
    assert!(
        seen.contains("0x1004/0x1010/M/-/-/17") && seen.contains("0x1800/0x1000/P/-/-/2"),
        "{seen}"
    );
    let dump = perf(&file, "report -D");
    assert!(dump.contains("addr: 0x9008") && dump.contains("weight: 250"), "{dump}");
    assert!(dump.contains("r--p /no/table"), "{dump}");
    let header = perf(&file, "report --header-only");
    assert!(header.contains("id = { 11, 12 }") && header.contains("id = { 21 }"), "{header}");
}

/// The address of a function in a program that is not position-independent.
fn address_of(program: &Path, function: &str) -> u64 {
    let symbols = succeed(Command::new(tool("nm")).arg(program)).stdout;
    let address = symbols.lines().find_map(|line| line.strip_suffix(&format!(" T {function}")));
    u64::from_str_radix(address.unwrap(), 16).unwrap()
}

fn start_waiting(name: &[u8]) -> (Child, std::path::PathBuf) {
    let source = sampan_testkit::repository("tests/programs/lopsided.c");
    let path = scratch().join(OsStr::from_bytes(name));
    std::fs::rename(sampan_testkit::compile_c_file(source, &["-no-pie"]), &path).unwrap();
    let mut child = Child::piped(Command::new(&path).args(["1", "wait"]));
    assert_eq!(child.read_line(), "ready");
    (child, path)
}

fn a_running_process_is_described_whatever_its_path_holds() {
    let (child, path) = start_waiting(b"a) b\n\\012\t\xff\xc3\xa9 ");
    let (file, pid) = (scratch().join("perf.data"), Pid::new(child.id()));
    let mut writer = Writer::builder().event(event("cycles:u").with_data()).create(&file).unwrap();
    writer.add_process(pid).unwrap();
    writer
        .write(&[Sample::new(pid, pid.main_thread(), 1, address_of(&path, "often")).into()])
        .unwrap();
    writer.finish().unwrap();
    drop(child);

    let notes = succeed(Command::new(tool("readelf")).arg("-n").arg(&path)).stdout;
    let id = notes.lines().find_map(|line| line.trim().strip_prefix("Build ID: ")).unwrap();
    assert!(perf(&file, "buildid-list").contains(&format!("{id} {}\n", path.to_string_lossy())));
    assert_eq!(perf(&file, "script -F ip,sym").split_whitespace().last(), Some("often"));
    assert!(perf(&file, "script --show-mmap-events").contains("rw-p [stack]"));
    let profile = sampan::open(&file).unwrap();
    let (stack, _) = profile.stacks().next().unwrap();
    let frame = stack.frames().next().unwrap();
    assert_eq!(
        (frame.function().name(), frame.module().path()),
        ("often", path.as_os_str().as_bytes())
    );
    assert!(stack.thread().name().starts_with("a) b"));
}

fn an_lbr_call_stack_replaces_the_frame_pointers() {
    let (child, path) = start_waiting(b"app");
    let (file, pid) = (scratch().join("perf.data"), Pid::new(child.id()));
    let calls = event("cycles:u").with_call_chains().with_branches("stack,u").unwrap();
    let mut writer = Writer::builder().event(calls).create(&file).unwrap();
    writer.add_process(pid).unwrap();
    let [main, dispatch, often, seldom] =
        ["main", "dispatch", "often", "seldom"].map(|name| address_of(&path, name));
    let mut sample = Sample::new(pid, pid.main_thread(), 1, often + 4);
    sample.callchain = vec![context::USER, often + 4, seldom + 4];
    sample.details_mut().branches = vec![Branch::new(dispatch, often), Branch::new(main, dispatch)];
    writer.write(&[sample.into()]).unwrap();
    writer.finish().unwrap();
    assert_eq!(folded(&sampan::open(&file).unwrap()), ["app;main;dispatch;often 1"]);
}

fn a_throttled_event_is_reported_once_for_each_pause() {
    let file = scratch().join("perf.data");
    let mut writer = Writer::builder().event(event("cs")).create(&file).unwrap();
    writer.write(&[Sample::new(PID, PID.main_thread(), 1, 0x1000).into()]).unwrap();
    let pause = [Record::Throttle, Record::Unthrottle].map(|kind| kind(Throttle::default()));
    (0..2).for_each(|_| writer.write(&pause).unwrap());
    writer.finish().unwrap();
    let (profile, mut text) = (sampan::open(&file).unwrap(), Vec::new());
    profile.write(Format::Text, &WriteOptions::new(), &mut text).unwrap();
    assert_eq!(profile.facts().throttled, 2);
    assert!(String::from_utf8(text).unwrap().contains("throttled 2 times"));
}

fn mistakes_are_refused_and_lose_nothing() {
    let folder = scratch();
    let file = folder.join("perf.data");
    std::fs::write(&file, "earlier").unwrap();
    let refused = |result: sampan::Result<()>, cause: &str| {
        let error = result.unwrap_err();
        assert!(
            error.kind() == ErrorKind::InvalidInput && error.to_string().contains(cause),
            "{error}"
        );
    };
    let create = |builder: sampan::WriterBuilder| builder.create(&file).and_then(Writer::finish);
    refused(EventDescription::new("cycles,instructions").map(drop), "not one event");
    refused(EventDescription::from_attr("short", &[0; 8]).map(drop), "at least 64 bytes");
    refused(create(Writer::builder()), "no event yet");
    refused(create(Writer::builder().event(event("cs").with_ids([4, 4]))), "given twice");
    refused(create(Writer::builder().compress(true).for_optimisers(true)), "compressed");
    assert_eq!(folder.read_dir().unwrap().count(), 1);

    let mut writer = Writer::builder().event(event("cs")).create(&file).unwrap();
    let good = Sample::new(PID, PID.main_thread(), 1, 0x1000);
    let (mut deep, mut stray) = (good.clone(), good.clone());
    (deep.callchain, stray.event) = (vec![0x1000], 1);
    refused(writer.write(&[good.clone().into(), deep.into()]), "with_call_chains");
    refused(writer.write(&[good.clone().into(), stray.into()]), "event index 1");
    assert_eq!(writer.add_process(0x7fff_ffff_u32).unwrap_err().kind(), ErrorKind::NotFound);
    writer.write(&[good.into()]).unwrap();
    writer.finish().unwrap();
    assert_eq!(sampan::open(&file).unwrap().total().samples(), 1);
    assert_eq!(std::fs::read(folder.join("perf.data.old")).unwrap(), b"earlier");
}

tests![
    batches_from_a_callback_make_the_recording,
    fetched_batches_make_a_recording_that_is_valid_all_along,
    a_compressed_recording_holds_the_same_in_less_room,
    perf_sees_every_field_of_the_callers_records,
    a_running_process_is_described_whatever_its_path_holds.as_each_user(),
    an_lbr_call_stack_replaces_the_frame_pointers,
    a_throttled_event_is_reported_once_for_each_pause,
    mistakes_are_refused_and_lose_nothing,
];
