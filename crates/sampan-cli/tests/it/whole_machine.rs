//! Recording whole CPUs, in a guest, and cgroups of our own.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use sampan_testkit::{
    Cgroup, Child, Folded, Guest, Setting, compile_c_file, kernel_version, program, repository,
    require_root, sampan, scratch, succeed, wait_until,
};

/// A recording that runs until it is stopped.
struct Recording {
    folder: PathBuf,
    recorder: Child,
}

impl Recording {
    fn start(flags: &[&str]) -> Self {
        let folder = scratch();
        // It records while `cat` runs, and `cat` answers only once that has begun.
        let mut recorder = Child::piped(
            sampan().current_dir(&folder).arg("record").args(flags).args(["--", "cat"]),
        );
        recorder.send_line("ready");
        recorder.read_line();
        Self { folder, recorder }
    }

    fn stop(self) -> (Folded, PathBuf) {
        assert!(self.recorder.finish().status.success());
        (Folded::parse(&report(&self.folder, &["--format=folded"])), self.folder)
    }
}

fn report(folder: &Path, flags: &[&str]) -> String {
    succeed(sampan().current_dir(folder).arg("report").args(flags)).stdout
}

fn waiting_program() -> Child {
    let mut child = Child::piped(&mut Command::new(program("phases")));
    child.send_line("nothing");
    child.read_line();
    child
}

fn spin_on(cpu: &str) {
    succeed(Command::new("taskset").args(["-c", cpu]).arg(program("spin")).arg("60"));
}

/// A guest's CPUs take turns on one clock, so two that are busy charge each other's time to their
/// threads, and the true times are no longer known. This keeps all that we start on one CPU.
fn stay_on_one_cpu() {
    let mut only = rustix::thread::CpuSet::new();
    only.set(2);
    rustix::thread::sched_setaffinity(None, &only).unwrap();
}

fn programs_from_before_and_after_get_their_shares() {
    stay_on_one_cpu();
    let (mut large, mut medium) = (waiting_program(), waiting_program());
    let recording = Recording::start(&["-a", "-e", "cpu-clock", "-F", "500", "-m", "32M"]);
    large.send_line(&"first ".repeat(5));
    medium.send_line(&"second ".repeat(3));
    succeed(Command::new(program("spin")).arg("200"));
    assert!(large.finish().status.success() && medium.finish().status.success());
    let (stacks, folder) = recording.stop();

    let weights = ["obey;first", "obey;second", "spin_leaf"]
        .map(|end| stacks.weight(&format!(";__libc_start_main[^;]*;[^;]+;main;{end}[ ;]")));
    let shares = weights.map(|weight| 100.0 * weight as f64 / weights.iter().sum::<u64>() as f64);
    eprintln!("shares: {shares:.1?}");
    assert!(
        shares.iter().zip([50.0, 30.0, 20.0]).all(|(share, known)| (share - known).abs() <= 5.0),
        "{shares:?}"
    );
    assert!(stacks.weight(r";el0_(sync|svc)[^;]*_\[k\];.*;__arm64_sys_[a-z_]+_\[k\]") > 0);
    assert!(stacks.share(r"\[kernel.kallsyms\]_\[k\] ") < 0.01);
    assert!(
        stacks.share(r"^swapper.*;(arch_cpu_idle|default_idle_call|cpu_do_idle)_\[k\] ") == 0.0
    );
    let tree = report(&folder, &["--format=tree"]);
    assert!(tree.contains("[Everything]") && tree.contains("/spin 200"), "{tree}");
}

fn idle_time_is_there_when_asked_for_and_one_cpu_is_alone() {
    let recording = Recording::start(&["-C", "2", "--idle", "-e", "cpu-clock", "-F", "500"]);
    spin_on("2");
    succeed(Command::new("taskset").args(["-c", "1"]).arg(program("phases")).arg("first"));
    let (stacks, _) = recording.stop();
    assert!(stacks.weight(r"^swapper;.*do_idle_\[k\]") > 0 && stacks.weight(";main;spin_leaf") > 0);
    stacks.assert_absent(";first");
}

fn a_cpu_may_go_offline_and_come_back() {
    let absent_at_first = Setting::cpu_offline(2);
    let recording = Recording::start(&["-a", "-e", "cpu-clock", "-F", "500"]);
    drop(Setting::cpu_offline(3));
    drop(absent_at_first);
    let spun_on = |cpu: u32| {
        let profile = sampan::ProfileReader::new()
            .keep_samples(true)
            .open(recording.folder.join("perf.data"))
            .unwrap();
        let mut samples =
            profile.samples().unwrap().filter(|sample| sample.cpu() == Some(cpu.into()));
        samples.any(|sample| {
            sample.stack().frames().any(|frame| frame.function().name() == "spin_leaf")
        })
    };
    for cpu in [2, 3] {
        wait_until("samples from the CPU", || {
            spin_on(&cpu.to_string());
            spun_on(cpu)
        });
    }
    recording.stop();
}

fn bpf_programs_and_brief_processes_have_their_names() {
    stay_on_one_cpu();
    let recording = Recording::start(&["-a", "-e", "cpu-clock", "-F", "500"]);
    succeed(&mut Command::new(program("runs_bpf")));
    for _ in 0..30 {
        succeed(Command::new(program("spin")).arg("1"));
    }
    let (stacks, _) = recording.stop();
    assert!(
        stacks.weight(r"^runs_bpf;.*;main;.*bpf_prog_[0-9a-f]+_busy_filter_\[k\]") > 50_000_000
    );
    assert!(stacks.weight("^spin;.*;main;spin_leaf") > 0);
}

fn kernel_threads_and_interrupts_have_their_names() {
    let stacks_of = |event| {
        let recording = Recording::start(&["-a", "--idle", "-e", event]);
        spin_on("2");
        recording.stop().0
    };
    let kernel_thread = r"^(kworker/|rcu_|migration/)[^;]*;ret_from_fork_\[k\];kthread_\[k\];";
    assert!(stacks_of("sched:sched_switch").weight(kernel_thread) > 0);
    let interrupt = r"^spin;.*;main;spin_leaf;.*gic_handle_irq_\[k\];";
    assert!(stacks_of("irq:irq_handler_entry").weight(interrupt) > 0);
}

fn a_module_that_is_loaded_meanwhile_has_its_names() {
    stay_on_one_cpu();
    let recording = Recording::start(&["-a", "-e", "cpu-clock", "-F", "500"]);
    wait_until("the kernel's symbols have been read", || {
        report(&recording.folder, &["--format=folded"]).contains(";__arm64_sys_")
    });
    let (major, minor) = kernel_version();
    let file = format!("/lib/modules/raid6_pq-{major}.{minor}.ko");
    let named = |loader| format!(r"^{loader};.*;raid6_[a-z0-9]+_gen_syndrome(_real)?_\[k\] ");
    succeed(Command::new("insmod").arg(&file));
    wait_until("the module's names", || {
        Folded::parse(&report(&recording.folder, &["--format=folded"])).weight(&named("insmod")) > 0
    });
    // The second load is another module to the recorder, most likely at the same address.
    succeed(Command::new("rmmod").arg("raid6_pq"));
    wait_until("the module's addresses to be void", || {
        let mut records =
            sampan::ProfileReader::new().open_records(recording.folder.join("perf.data")).unwrap();
        while let Some(entry) = records.next_entry().unwrap() {
            if matches!(entry.record(), sampan::records::Record::Mmap(mmap) if mmap.is_kernel() && mmap.path == Path::new("[unknown]"))
            {
                return true;
            }
        }
        false
    });
    succeed(Command::new("busybox").args(["insmod", &file]));
    let (stacks, _) = recording.stop();
    assert!(
        stacks.weight(&named("insmod")) > 0 && stacks.weight(&named("busybox")) > 0,
        "{stacks}"
    );
}

fn a_cgroup_is_recorded_with_what_was_there_what_starts_and_what_is_moved_in() {
    require_root();
    let (cgroup, mut early, mut moved, mut outside) =
        (Cgroup::create(), waiting_program(), waiting_program(), waiting_program());
    cgroup.add(early.id());
    let recording = Recording::start(&["-G", cgroup.name()]);
    cgroup.add(moved.id());
    for (child, order) in
        [(&mut early, "first"), (&mut moved, "second second second"), (&mut outside, "thread")]
    {
        child.send_line(order);
    }
    succeed(cgroup.command(program("spin")).arg("100"));
    for child in [&mut early, &mut outside] {
        child.read_line();
    }
    (0..3).for_each(|_| _ = moved.read_line());
    let (stacks, _) = recording.stop();
    for end in ["obey;first", "obey;second", "spin_leaf"] {
        stacks.assert_share(&format!(";_start;.*;main;{end}[ ;]"), 0.1);
    }
    stacks.assert_absent("^late one;");
}

fn its_own_cgroup_catches_short_threads_and_is_removed() {
    require_root();
    // This skips the test where no cgroup can be made.
    drop(Cgroup::create());
    let (folder, short) =
        (scratch(), compile_c_file(repository("bench/workloads/short_threads.c"), &["-pthread"]));
    let record = |flags: &[&str], script: &str| {
        let output = succeed(
            sampan()
                .current_dir(&folder)
                .arg("record")
                .args(flags)
                .args(["--", "sh", "-c", script])
                .arg(&short),
        );
        (sampan::open(folder.join("perf.data")).unwrap().coverage().unwrap(), output)
    };
    let (coverage, output) = record(&[], "$0 300 2000");
    assert!(coverage < 0.5 && output.stderr.contains("--own-cgroup"), "{}", output.stderr);

    // A process that outlives the command must not keep the cgroup alive.
    let (coverage, output) =
        record(&["--own-cgroup"], "cat /proc/self/cgroup; sleep 60 >/dev/null 2>&1 & $0 300 2000");
    assert!(coverage >= 0.95 && !output.stderr.contains("--own-cgroup"), "{}", output.stderr);
    let name = output
        .stdout
        .lines()
        .find(|line| line.contains("/sampan-"))
        .unwrap()
        .rsplit('/')
        .next()
        .unwrap();
    let parent = sampan_event::cgroup::own_folder().unwrap();
    assert!(fs::read_dir(parent).unwrap().all(|entry| entry.unwrap().file_name() != name));
}

sampan_testkit::tests![
    programs_from_before_and_after_get_their_shares.only_in(Guest::FourCpus),
    idle_time_is_there_when_asked_for_and_one_cpu_is_alone.only_in(Guest::FourCpus),
    a_cpu_may_go_offline_and_come_back.only_in(Guest::FourCpus),
    bpf_programs_and_brief_processes_have_their_names.only_in(Guest::FourCpus),
    kernel_threads_and_interrupts_have_their_names.only_in(Guest::FourCpus),
    a_module_that_is_loaded_meanwhile_has_its_names.only_in(Guest::FourCpus),
    a_cgroup_is_recorded_with_what_was_there_what_starts_and_what_is_moved_in,
    its_own_cgroup_catches_short_threads_and_is_removed,
];
