//! The `Recorder`, against the real kernel.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};
use sampan::records::{Record, StackQuality};
use sampan::{
    CallGraph, ErrorKind, Format, Profile, Recorder, RecorderBuilder, Target, WriteOptions,
};
use sampan_testkit::{Child, Folded, program, scratch, wait_until};

fn folded_text(profile: &Profile) -> String {
    let mut text = Vec::new();
    profile.write(Format::Folded, &WriteOptions::new(), &mut text).unwrap();
    String::from_utf8(text).unwrap()
}

fn folded(profile: &Profile) -> Folded {
    Folded::parse(&folded_text(profile))
}

fn samples_by_thread(profile: &Profile) -> BTreeMap<String, u64> {
    let mut totals = BTreeMap::new();
    for (stack, cost) in profile.stacks() {
        *totals.entry(stack.thread().name().to_owned()).or_default() += cost.samples();
    }
    totals
}

/// Thread `wN` has N samples, for each N up to `threads`.
fn one_sample_for_each_write(threads: u64) -> BTreeMap<String, u64> {
    (1..=threads).map(|number| (format!("w{number}"), number)).collect()
}

fn ask(child: &mut Child, order: &str) {
    child.send_line(order);
    child.read_line();
}

fn pin(child: &Child, cpu: usize) {
    let mut only = CpuSet::new();
    only.set(cpu);
    sched_setaffinity(Some(rustix::process::Pid::from_child(child)), &only).unwrap();
}

/// The `phases` program, once it has started.
fn phases() -> Child {
    let mut child = Child::piped(&mut Command::new(program("phases")));
    ask(&mut child, "nothing");
    child
}

/// The `writers` program, and a recorder that samples each write of it.
fn writers() -> (Child, RecorderBuilder) {
    let mut child = Child::piped(&mut Command::new(program("writers")));
    let event = format!("mem:{}:w", child.read_line());
    let builder = Recorder::builder()
        .target(Target::process(child.id()))
        .events(event)
        .call_graph(CallGraph::None);
    (child, builder)
}

fn follows_a_command_through_threads_forks_and_renames() {
    let mut command = Command::new("sh");
    command
        .arg("-c")
        .arg("\"$0\" first thread child rename first >/dev/null; exit 3")
        .arg(program("phases"));
    let (status, profile) = Recorder::builder().run(command).unwrap();
    assert_eq!(status.code(), Some(3));
    let stacks = folded(&profile);
    for pattern in [
        "^phases;_start;.*;main;obey;first ",
        "^late one;.*;late;second ",
        "^phases;_start;.*;main;obey;second ",
        "^renamed;_start;.*;main;obey;first ",
    ] {
        stacks.assert_share(pattern, 0.12);
    }
    // Coverage is not limited to 1, so samples that count twice would show.
    assert!((0.7..1.01).contains(&profile.coverage().unwrap()), "{:?}", profile.coverage());
}

fn samples_a_command_from_its_first_instruction() {
    let mut command = Command::new(program("spin"));
    command.arg("0");
    // Fetching the first instruction is the first page fault.
    let (_, profile) = Recorder::builder()
        .events("page-faults:u")
        .period(1)
        .keep_samples(true)
        .run(command)
        .unwrap();
    let first = profile.samples().unwrap().min_by_key(|sample| sample.time()).unwrap().stack();
    let frames: Vec<_> = first.frames().map(|frame| frame.function().module()).collect();
    assert!(matches!(frames[..], [loader] if loader.starts_with("ld-")), "{frames:?}");
    assert_eq!(first.quality(), StackQuality::Complete);
}

fn attaches_to_threads_that_exist_and_follows_those_that_come() {
    let mut child = phases();
    ask(&mut child, "bystander");
    let recorder = Recorder::builder().target(Target::process(child.id())).start().unwrap();
    ask(&mut child, "first");
    ask(&mut child, "child");
    let stacks = folded(&recorder.stop().unwrap());
    for pattern in [
        "^phases;_start;.*;main;obey;first ",
        "^phases;_start;.*;main;obey;second ",
        "^late one;.*;late;second ",
    ] {
        // Shares would depend on how long the others wait for a CPU while the bystander runs.
        assert!(stacks.weight(pattern) >= 50_000_000, "{pattern} in:\n{stacks}");
    }
}

fn threads_that_start_during_the_attach_are_sampled_exactly_once() {
    for _ in 0..3 {
        let (mut child, builder) = writers();
        ask(&mut child, "churn 150");
        let recorder = builder.start().unwrap();
        ask(&mut child, "write");
        assert_eq!(samples_by_thread(&recorder.stop().unwrap()), one_sample_for_each_write(150));
    }
}

fn raises_the_descriptor_limit_for_many_threads() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let (mut child, builder) = writers();
    ask(&mut child, "park 100");
    setrlimit(Resource::Nofile, Rlimit { current: Some(64), ..getrlimit(Resource::Nofile) })
        .unwrap();
    let recorder = builder.start().unwrap();
    ask(&mut child, "write");
    assert_eq!(samples_by_thread(&recorder.stop().unwrap()), one_sample_for_each_write(100));
}

fn a_limit_on_descriptors_that_suffices_is_left_alone() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let limit = Rlimit { current: Some(1024), ..getrlimit(Resource::Nofile) };
    setrlimit(Resource::Nofile, limit).unwrap();
    Recorder::builder().start().unwrap().stop().unwrap();
    assert_eq!(getrlimit(Resource::Nofile), limit);
}

fn a_thread_target_leaves_out_the_other_threads() {
    let mut child = phases();
    ask(&mut child, "bystander");
    let recorder = Recorder::builder().target(Target::thread(child.id())).start().unwrap();
    ask(&mut child, "first");
    ask(&mut child, "thread");
    let stacks = folded(&recorder.stop().unwrap());
    stacks.assert_share(";main;obey;first[ ;]", 0.8);
    stacks.assert_absent(";second");
}

fn pause_resume_and_reset_are_exact() {
    let (mut child, builder) = writers();
    let recorder = builder.paused(true).start().unwrap();
    ask(&mut child, "main 1");
    recorder.resume().unwrap();
    ask(&mut child, "main 20");
    recorder.pause().unwrap();
    ask(&mut child, "main 300");
    assert_eq!(recorder.profile().unwrap().total().samples(), 20);
    recorder.resume().unwrap();
    ask(&mut child, "main 4000");
    assert_eq!(recorder.take_profile().unwrap().total().samples(), 4020);
    ask(&mut child, "main 5");
    recorder.reset().unwrap();
    ask(&mut child, "main 60");
    let profile = recorder.stop().unwrap();
    assert_eq!(profile.total().samples(), 60);
    folded(&profile).assert_share(";write_once ", 1.0);
}

fn a_fixed_period_takes_every_nth_event() {
    let (mut child, builder) = writers();
    // Each CPU counts towards its own period.
    pin(&child, sched_getcpu());
    let recorder = builder.period(7).start().unwrap();
    ask(&mut child, "main 700");
    let total = recorder.stop().unwrap().total();
    assert_eq!((total.samples(), total.period()), (100, 700));
}

fn every_event_is_a_sample_or_a_counted_loss() {
    let (mut child, builder) = writers();
    let recorder = builder.call_graph(CallGraph::Dwarf).ring_size(4096).start().unwrap();
    ask(&mut child, "main 20000");
    let profile = recorder.stop().unwrap();
    assert!(profile.facts().lost > 0);
    assert_eq!(profile.total().samples() + profile.facts().lost, 20_000);
}

/// One thread's sample is in its ring before the next is taken, so not even a virtual CPU that is held up excuses disorder.
fn samples_from_the_rings_of_different_cpus_come_in_time_order() {
    let ((mut child, builder), (sender, times)) = (writers(), mpsc::channel());
    let builder = builder.on_batch(move |batch| {
        let samples = batch.iter().filter(|record| matches!(record, Record::Sample(_)));
        samples.for_each(|sample| sender.send(sample.time().unwrap()).unwrap());
    });
    let (recorder, allowed) = (builder.start().unwrap(), sched_getaffinity(None).unwrap());
    for cpu in (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).cycle().take(40) {
        pin(&child, cpu);
        ask(&mut child, "main 25");
    }
    recorder.stop().unwrap();
    let times: Vec<_> = times.try_iter().collect();
    assert!(times.len() == 1000 && times.is_sorted(), "{times:?}");
}

fn batches_the_table_and_the_file_agree_with_the_profile() {
    let (records, reports) = (Arc::new(Mutex::new(Vec::new())), Arc::new(Mutex::new(Vec::new())));
    let (batches, progress, file) = (records.clone(), reports.clone(), scratch().join("perf.data"));
    let mut command = Command::new(program("phases"));
    command.args(["bystander", "first", "child"]);
    let builder = Recorder::builder().keep_samples(true).output(&file);
    let builder = builder.on_batch(move |batch| batches.lock().unwrap().extend_from_slice(batch));
    let builder = builder
        .on_progress(Duration::ZERO, move |totals| progress.lock().unwrap().push(totals.samples));
    let (_, profile) = builder.run(command).unwrap();

    let records = records.lock().unwrap();
    let samples: Vec<_> = records
        .iter()
        .filter_map(|record| if let Record::Sample(sample) = record { Some(sample) } else { None })
        .collect();
    assert!(samples.len() > 100 && samples.len() as u64 == profile.total().samples());
    assert!(
        samples.iter().all(|sample| sample.user_stack.is_empty() && !sample.callchain.is_empty())
    );
    let mut times: Vec<_> = samples.iter().map(|sample| sample.time.unwrap()).collect();
    times.sort_unstable();
    assert!(profile.samples().unwrap().map(|sample| sample.time()).eq(times));

    let reports = reports.lock().unwrap();
    assert!(
        reports.len() > 1
            && reports.is_sorted()
            && reports.last() == Some(&profile.total().samples())
    );
    assert_eq!(folded_text(&sampan::open(&file).unwrap()), folded_text(&profile));
}

fn a_callback_that_panics_does_not_end_the_recording() {
    let (mut child, builder) = writers();
    let recorder = builder.on_batch(|_| panic!("on purpose")).start().unwrap();
    ask(&mut child, "main 10");
    recorder.profile().unwrap();
    ask(&mut child, "main 10");
    let profile = recorder.stop().unwrap();
    assert_eq!(profile.total().samples(), 20);
    assert!(profile.facts().warnings.iter().any(|warning| warning.contains("panicked")));
}

fn a_slow_consumer_makes_it_shed_samples_and_say_so() {
    let (mut child, builder) = writers();
    let gate = Arc::new(Mutex::new(()));
    let (waiting, mut written) = (gate.clone(), 0);
    let recorder = builder
        .call_graph(CallGraph::Dwarf)
        .stack_copy_size(8192)
        .on_batch(move |_| drop(waiting.lock()))
        .start()
        .unwrap();
    // A drain that gets no CPU loses samples in the ring instead, and then the backlog does not fill.
    wait_until("samples to be shed", || {
        let closed = gate.lock().unwrap();
        ask(&mut child, "main 50000");
        written += 50_000;
        drop(closed);
        recorder.profile().unwrap().facts().shed > 0
    });
    ask(&mut child, "short 5");
    let profile = recorder.stop().unwrap();
    let facts = profile.facts();
    assert!(facts.shed > 0, "{facts:?}");
    assert_eq!(profile.total().samples() + facts.shed + facts.lost, written + 15);
}

fn dropping_a_recorder_completes_its_file_and_frees_its_descriptors() {
    let (mut child, builder) = writers();
    let (file, open) = (scratch().join("perf.data"), || {
        std::fs::read_dir("/proc/self/fd")
            .unwrap()
            .flatten()
            .filter(|entry| {
                entry
                    .path()
                    .read_link()
                    .is_ok_and(|target| target.starts_with("anon_inode:[perf_event]"))
            })
            .count()
    });
    let recorder = builder.output(&file).start().unwrap();
    ask(&mut child, "main 12");
    assert!(open() > 0);
    drop(recorder);
    assert_eq!(open(), 0);
    let profile = sampan::open(&file).unwrap();
    assert_eq!((profile.total().samples(), profile.facts().finished), (12, true));
}

fn errors_have_a_kind_to_match_on() {
    let kind = |builder: RecorderBuilder| builder.start().unwrap_err().kind();
    assert_eq!(kind(Recorder::builder().target(Target::process(0x3fff_fff0))), ErrorKind::NotFound);
    assert_eq!(kind(Recorder::builder().events("cpu-clok")), ErrorKind::InvalidInput);
    assert_eq!(kind(Recorder::builder().frequency(0)), ErrorKind::InvalidInput);
    assert_eq!(kind(Recorder::builder().target(Target::processes([0u32; 0]))), ErrorKind::NotFound);
    assert_eq!(
        Recorder::builder().run(Command::new("no such command")).unwrap_err().kind(),
        ErrorKind::CommandNotFound
    );
}

#[allow(unsafe_code)]
fn a_forked_child_that_drops_a_paused_command_leaves_it_to_its_parent() {
    let command = sampan::PausedCommand::new(Command::new("true")).unwrap();
    let mut status = -1;
    // SAFETY: the child only drops the command, and leaves without running anything else of ours.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            drop(command);
            libc::_exit(0);
        }
        libc::waitpid(child, &mut status, 0);
    }
    assert_eq!(status, 0);
    assert!(command.release().unwrap().wait().unwrap().success());
}

sampan_testkit::tests![
    a_forked_child_that_drops_a_paused_command_leaves_it_to_its_parent,
    follows_a_command_through_threads_forks_and_renames.as_each_user(),
    samples_a_command_from_its_first_instruction.as_each_user(),
    // Not in a guest, whose CPUs take turns: there, a thread that spins for ever can starve the others.
    attaches_to_threads_that_exist_and_follows_those_that_come.as_each_user(),
    threads_that_start_during_the_attach_are_sampled_exactly_once.as_each_user(),
    raises_the_descriptor_limit_for_many_threads,
    a_limit_on_descriptors_that_suffices_is_left_alone,
    a_thread_target_leaves_out_the_other_threads,
    pause_resume_and_reset_are_exact.as_each_user(),
    a_fixed_period_takes_every_nth_event,
    every_event_is_a_sample_or_a_counted_loss,
    samples_from_the_rings_of_different_cpus_come_in_time_order,
    batches_the_table_and_the_file_agree_with_the_profile.as_each_user(),
    a_callback_that_panics_does_not_end_the_recording,
    a_slow_consumer_makes_it_shed_samples_and_say_so,
    dropping_a_recorder_completes_its_file_and_frees_its_descriptors,
    errors_have_a_kind_to_match_on,
];
