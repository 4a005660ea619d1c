//! The stacks in snapshots, their layouts, and what taking them does to the target.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::{Command, Stdio};

use sampan::records::StackQuality;
use sampan::{Activity, Snapshot, Target};
use sampan_testkit::{
    Child, Folded, Guest, compile_c, guest, is_root, lack, perf_6_12, program, repository, sampan,
    scratch, succeed, tool, wait_until,
};
use serde_json::Value;

use super::{SLEEPERS, assert_all_right, frames, snapshot, start, states, threads};

fn named<'a>(threads: &'a [Value], name: &str) -> &'a Value {
    threads.iter().find(|thread| thread["name"] == name).unwrap()
}

fn every_stack_is_right_whether_optimised_or_not() {
    for name in ["waiters", "waiters_unoptimised"] {
        let target = start(&program(name), &[]);
        for flags in [&[][..], &["--stop"]] {
            let threads = threads(&target, flags);
            assert_all_right(&threads);
            let (spin, lock) = (named(&threads, "spin"), named(&threads, "lock"));
            assert_eq!((&spin["state"], &spin["stack"]), (&"running".into(), &"complete".into()));
            assert_eq!(
                (&lock["state"], &lock["system_call"]),
                (&"sleeping".into(), &"futex".into())
            );
            assert_eq!(frames(lock).next().unwrap()["kernel"], is_root(), "{lock:#}");
            let leaf = frames(lock).find(|frame| frame["function"] == "lock_leaf").unwrap();
            assert!(leaf["file"].as_str().unwrap().ends_with("waiters.c") && leaf["line"].is_u64());
            assert!(
                frames(&threads[0]).any(|frame| frame["function"] == "main"),
                "{:#}",
                threads[0]
            );
            if !flags.is_empty() {
                assert!(threads.iter().all(|thread| thread["stack"] == "complete"), "{threads:#?}");
            }
        }
    }
}

fn frames_are_recovered_in_the_code_of_other_compilers_and_flags() {
    let builds = [
        ("clang", &["-O0"][..]),
        ("clang", &["-O2", "-fno-omit-frame-pointer"]),
        ("gcc", &["-O2", "-fno-omit-frame-pointer", "-fstack-clash-protection", "-fno-plt"]),
    ];
    for (compiler, flags) in builds {
        let built = scratch().join("waiters");
        let mut compile = Command::new(tool(compiler));
        compile.args(["-g", "-pthread", "-I"]).arg(repository("tests/include")).args(flags);
        succeed(compile.arg(repository("tests/programs/waiters.c")).arg("-o").arg(&built));
        let threads = threads(&start(&built, &[]), &[]);
        assert_all_right(&threads);
        if cfg!(target_arch = "x86_64") {
            assert_eq!(named(&threads, "futex")["stack"], "inferred");
        }
    }
}

fn a_thousand_snapshots_interrupt_no_call_and_leak_no_descriptor() {
    ["waiters_unoptimised", "waiters"].into_iter().for_each(take_a_thousand_snapshots);
}

fn take_a_thousand_snapshots(build: &str) {
    let mut target = start(&program(build), &[]);
    let descriptors = || std::fs::read_dir("/proc/self/fd").unwrap().count();
    let before = descriptors();
    let builder = Snapshot::builder().target(Target::process(target.id())).kernel_frames(false);
    let mut snapshotter = builder.arm().unwrap();
    let mut armed = None;
    for _ in 0..if guest().is_some() { 50 } else { 1000 } {
        let snapshot = snapshotter.fire().unwrap();
        assert_eq!(snapshot.threads().len(), 10);
        // A running thread gives no sample while a busy machine keeps it from a CPU.
        for thread in (snapshot.threads().skip(1))
            .filter(|it| it.activity() != Activity::Running || it.frames().next().is_some())
        {
            let own = thread.frames().map(|frame| frame.function());
            let own = own.filter(|it| it.module() != "libc.so.6").map(|it| it.name());
            let expected = ["leaf", "middle", "thread"].map(|it| format!("{}_{it}", thread.name()));
            assert_eq!(own.collect::<Vec<_>>(), expected);
        }
        assert_eq!(*armed.get_or_insert_with(descriptors), descriptors());
    }
    drop(snapshotter);
    assert_eq!(descriptors(), before);
    target.send_line("");
    assert_eq!(target.read_line(), "0");
}

/// A thread that goes from one sleep to another, at the same stack pointer, many times a millisecond.
fn no_stack_mixes_two_moments() {
    let source = r#"
        #include "burn.h"
        #include <sys/prctl.h>
        FN void nap(void) { char room[20000]; KEEP(room); usleep(1); KEEP(room); }
        #define PATH(name) \
            FN void name##_inner(void) { char room[20000]; KEEP(room); nap(); KEEP(room); } \
            FN void name##_outer(void) { name##_inner(); KEEP(0); }
        PATH(left) PATH(right)
        int main(void) {
            prctl(PR_SET_TIMERSLACK, 20000);
            for (puts("ready"), fflush(stdout);;) left_outer(), right_outer();
        }"#;
    let mut target = Child::piped(&mut Command::new(compile_c("restless", source, &[])));
    target.read_line();
    let builder = Snapshot::builder().target(Target::process(target.id())).kernel_frames(false);
    let mut snapshotter = builder.arm().unwrap();
    let mut napping = 0;
    while napping < 300 {
        let snapshot = snapshotter.fire().unwrap();
        let thread = snapshot.threads().next().unwrap();
        let names: Vec<_> = thread.frames().map(|frame| frame.function().name()).collect();
        let Some(nap) = names.iter().position(|&name| name == "nap") else { continue };
        if thread.quality() == StackQuality::Complete {
            let side = names[nap + 1].strip_suffix("_inner").unwrap();
            assert_eq!(names[nap + 2..nap + 4], [&format!("{side}_outer"), "main"]);
            napping += 1;
        }
    }
}

/// The instruction after a system call may belong to the next line.
fn a_thread_in_a_system_call_is_on_the_line_that_makes_it() {
    if !cfg!(target_arch = "x86_64") {
        sampan_testkit::skip("only for x86_64");
    }
    let source = r#"#include "burn.h"
        volatile int woken;
        FN void wait_here(void) {
            __asm__ volatile("mov $34, %%eax; syscall" : : : "rax", "rcx", "r11", "memory");
            woken = 1;
        }
        int main(void) { puts("ready"), fflush(stdout), wait_here(); }"#;
    let mut target = Child::piped(&mut Command::new(compile_c("pausing", source, &[])));
    target.read_line();
    wait_until("it sleeps", || threads(&target, &[])[0]["system_call"] == "pause");
    for flags in [&["--no-kernel"][..], &["--no-kernel", "--stop"]] {
        let threads = threads(&target, flags);
        let frame = frames(&threads[0]).next().unwrap();
        assert_eq!((&frame["function"], &frame["line"]), (&"wait_here".into(), &4.into()));
    }
}

/// A frame of varying size holds the record of an earlier call of its function, from another caller.
fn a_caller_that_may_be_stale_is_marked_as_a_guess() {
    let source = r#"
        #include "burn.h"
        #include <alloca.h>
        #include <sys/syscall.h>
        FN void grows(int bytes) {
            char *room = alloca(bytes);
            KEEP(room);
            if (bytes > 16) syscall(SYS_ppoll, 0, 0, 0, 0, 0);
            KEEP(room);
        }
        FN void earlier(int unused) { char room[500]; KEEP(room); grows(16); KEEP(room); }
        FN void outer(void (*function)(int)) { function(4000); KEEP(0); }
        int main(void) { puts("ready"), fflush(stdout), outer(earlier), outer(grows); }"#;
    let program = compile_c("stale", source, &["-fno-omit-frame-pointer", "-Wl,-z,now"]);
    let mut target = Child::piped(&mut Command::new(program));
    target.read_line();
    wait_until("it sleeps", || threads(&target, &[])[0]["system_call"] == "ppoll");
    let stacks = |flags: &[&str]| Folded::parse(&succeed(&mut snapshot(&target, flags)).stdout);
    stacks(&["--folded"]).assert_share(r";\[inferred\];grows;syscall", 1.0);
    stacks(&["--folded", "--stop"]).assert_share(";main;outer;grows;syscall", 1.0);
}

fn text_groups_threads_and_folded_counts_them() {
    let target = start(&program("waiters"), &[]);
    let text = succeed(&mut snapshot(&target, &["--no-kernel"])).stdout;
    let groups: Vec<_> = text.split("\n\n").collect();
    assert!(groups[0].starts_with(&format!("Process {}: /", target.id())), "{text}");
    assert!(groups[1].starts_with("1 thread running: spin ") && groups.len() == 10, "{text}");
    assert!(groups[9].starts_with("2 threads sleeping in p"), "{text}");
    let leaf = groups[9].lines().find(|line| line.starts_with("    pause_leaf ")).unwrap();
    assert!(leaf.contains("waiters.c:") && !text.contains("[kernel]"), "{text}");

    let folded = Folded::parse(&succeed(&mut snapshot(&target, &["--folded"])).stdout);
    assert_eq!(folded.total(), 10);
    assert_eq!(folded.weight("^pause;.*;pause_thread;pause_middle;pause_leaf;"), 2);
}

fn the_c_library_has_lines_on_request() {
    let libc = succeed(Command::new(tool("gcc")).arg("-print-file-name=libc.so.6")).stdout;
    let notes = succeed(Command::new(tool("readelf")).args(["-n", libc.trim()])).stdout;
    let id = notes.split("Build ID: ").nth(1).and_then(|rest| rest.lines().next()).unwrap();
    if !Path::new(&format!("/usr/lib/debug/.build-id/{}/{}.debug", &id[..2], &id[2..])).exists() {
        lack("libc's debug file is not installed");
    }
    let target = start(&program("waiters"), &[]);
    let has_line = |flags| {
        let threads = threads(&target, flags);
        let start = frames(&threads[1]).find(|frame| frame["function"] == "start_thread");
        start.unwrap_or_else(|| panic!("no start_thread in {:#}", threads[1]))["line"].is_u64()
    };
    assert_eq!([has_line(&[]), has_line(&["--libc-lines"])], [false, true]);
}

fn every_gives_each_thread_the_same_wall_clock_time() {
    let (target, folder) = (start(&program("waiters_unoptimised"), &[]), scratch());
    let mut command = snapshot(&target, &["--every", "20ms"]);
    let recorder = Child::spawn(command.current_dir(&folder).stderr(Stdio::piped()));
    let samples = || sampan::open(folder.join("perf.data")).map_or(0, |it| it.total().samples());
    wait_until("five snapshots are in the file", || samples() >= 50);
    recorder.signal(2);
    let ended = recorder.finish();
    assert!(ended.status.success() && ended.stderr.contains(" sleeping"), "{ended}");

    let report = succeed(sampan().current_dir(&folder).args(["report", "--format=folded"]));
    let folded = Folded::parse(&report.stdout);
    let each = folded.total() / 10;
    assert!(each >= 100_000_000 && each.is_multiple_of(20_000_000), "{folded}");
    for name in SLEEPERS {
        let threads = if name == "pause" { 2 } else { 1 };
        let stack = format!("^{name};.*;{name}_thread;{name}_middle;{name}_leaf;");
        assert_eq!(folded.weight(&stack), threads * each, "{folded}");
    }
    folded.assert_share(";spin_middle;spin_leaf[; ]", 0.05);
    assert_eq!(folded.weight("^lock;.*futex[^;]*_\\[k\\]") > 0, is_root(), "{folded}");
    if guest().is_none() && is_root() {
        let script = succeed(Command::new(perf_6_12()).current_dir(&folder).arg("script"));
        assert!(script.stdout.contains("lock_middle"), "{script}");
    }
}

fn every_follows_a_command_into_its_children() {
    let folder = scratch();
    let flags = ["snapshot", "--every=10ms", "-q", "--", "sh", "-c", "cat; exit 3"];
    let recorder = Child::piped(sampan().current_dir(&folder).args(flags));
    wait_until("cat is in the file", || {
        let profile = sampan::open(folder.join("perf.data"));
        profile.is_ok_and(|it| it.stacks().any(|(stack, _)| stack.thread().name() == "cat"))
    });
    assert_eq!(recorder.finish().status.code(), Some(3));
}

fn a_process_can_take_its_own_snapshot() {
    let (_keep, wait) = std::sync::mpsc::channel::<()>();
    std::thread::spawn(move || wait.recv());
    wait_until("the other thread sleeps", || {
        let snapshot = Snapshot::of(std::process::id()).unwrap();
        let [own, other] = snapshot.threads().collect::<Vec<_>>()[..] else { panic!("{snapshot}") };
        assert!(own.to_string().contains("a_process_can_take_its_own_snapshot"), "{snapshot}");
        other.activity() == Activity::Sleeping && other.to_string().contains("recv")
    });
    let refused = Snapshot::builder().stop(true).arm().unwrap().fire().unwrap_err();
    assert!(refused.to_string().contains("cannot stop itself"), "{refused}");
}

/// Compares the address of every frame, which needs no agreement on names.
fn agrees_with_eu_stack(command: &mut Command, least_threads: usize) {
    let mut target = Child::piped(command);
    assert_eq!(target.read_line(), "ready");
    let take = || {
        let builder = Snapshot::builder().target(Target::process(target.id()));
        builder.kernel_frames(false).runtimes(false).arm().unwrap().fire().unwrap()
    };
    let mut ours = take();
    wait_until("all threads stay parked", || {
        let earlier = std::mem::replace(&mut ours, take()).to_string();
        earlier == ours.to_string() && states(&target).iter().all(|(_, state)| *state == 'S')
    });
    let mut eu_stack = Command::new(tool("eu-stack"));
    let theirs = succeed(eu_stack.args(["-q", "-n0", "-p", &target.id().to_string()])).stdout;
    // Binaries are loaded at page boundaries, so the last digits of an address are the file's own.
    let in_page = |address: u64| address % 4096;
    let theirs: BTreeMap<u32, Vec<u64>> = theirs
        .split("TID ")
        .skip(1)
        .map(|thread| {
            let (tid, lines) = thread.split_once(":\n").unwrap();
            let frames = lines.lines().enumerate().map(|(depth, line)| {
                let address = u64::from_str_radix(line.split_once("0x").unwrap().1.trim(), 16);
                in_page(address.unwrap() - u64::from(depth > 0))
            });
            (tid.parse().unwrap(), frames.collect())
        })
        .collect();
    assert!(theirs.len() >= least_threads && theirs.len() == ours.threads().len(), "{ours}");
    for thread in ours.threads() {
        let frames = thread.frames().filter(|frame| !frame.is_inlined());
        let frames: Vec<_> = frames.map(|frame| in_page(frame.address().unwrap())).collect();
        // A stopped aarch64 thread has stepped back to its system call.
        assert_eq!(frames[1..], theirs[&thread.tid().get()][1..], "{thread}");
    }
}

fn python_agrees_with_eu_stack() {
    let script = "import os, queue, select, threading, time
lock = threading.Lock(); lock.acquire()
for wait in [lambda: time.sleep(999), lock.acquire, queue.Queue().get, select.epoll().poll]:
    threading.Thread(target=wait, daemon=True).start()
print('ready', flush=True); os.read(0, 1)";
    agrees_with_eu_stack(Command::new(tool("python3")).args(["-c", script]), 5);
}

fn node_agrees_with_eu_stack() {
    let script = "require('fs').stat('/', () => console.log('ready')); process.stdin.resume()";
    agrees_with_eu_stack(Command::new(tool("node")).args(["-e", script]), 6);
}

sampan_testkit::tests![
    a_thread_in_a_system_call_is_on_the_line_that_makes_it,
    a_caller_that_may_be_stale_is_marked_as_a_guess,
    every_stack_is_right_whether_optimised_or_not.as_each_user().also_in(Guest::FourCpus),
    frames_are_recovered_in_the_code_of_other_compilers_and_flags,
    a_thousand_snapshots_interrupt_no_call_and_leak_no_descriptor
        .as_ordinary_user()
        .also_in(Guest::FourCpus),
    no_stack_mixes_two_moments,
    text_groups_threads_and_folded_counts_them.also_in(Guest::FourCpus),
    the_c_library_has_lines_on_request,
    every_gives_each_thread_the_same_wall_clock_time.as_each_user().also_in(Guest::FourCpus),
    every_follows_a_command_into_its_children.also_in(Guest::FourCpus),
    a_process_can_take_its_own_snapshot,
    python_agrees_with_eu_stack,
    node_agrees_with_eu_stack,
];
