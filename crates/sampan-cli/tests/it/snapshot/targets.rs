//! Snapshots of targets that change, cannot run, or may not be looked into.

use std::process::{Command, Stdio};

use sampan::{Activity, Snapshot, Target};
use sampan_event::procfs;
use sampan_testkit::{
    Cgroup, Child, Guest, Setting, User, compile_c, program, require_root, run, sampan, scratch,
    skip, succeed, tool, wait_until,
};
use serde_json::Value;

use super::{assert_all_right, assert_right, frames, snapshot, start, states, threads};

const SIGKILL: i32 = 9;
const SIGCONT: i32 = 18;
const SIGSTOP: i32 = 19;

fn wait_for_states(target: &Child, wanted: &str) {
    wait_until(&format!("all threads are in {wanted}"), || {
        states(target).iter().all(|(_, state)| wanted.contains(*state))
    });
}

#[track_caller]
fn assert_fails(command: &mut Command, status: i32, message: &str) {
    let output = run(command);
    assert!(output.status.code() == Some(status) && output.stderr.contains(message), "{output}");
}

fn threads_that_come_and_go_hide_no_other() {
    let target = start(&program("waiters"), &["churn"]);
    for stop in [false, true] {
        let builder = Snapshot::builder().target(Target::process(target.id())).stop(stop);
        let mut snapshotter = builder.kernel_frames(false).arm().unwrap();
        for _ in 0..20 {
            let mut json = Vec::new();
            snapshotter.fire().unwrap().write_json(&mut json).unwrap();
            let process: Value = serde_json::from_slice(&json).unwrap();
            assert_all_right(process["threads"].as_array().unwrap());
        }
    }
    wait_for_states(&target, "RSD");
}

fn a_stopped_process_shows_its_stacks_and_stays_stopped() {
    let mut target = start(&program("waiters_unoptimised"), &[]);
    target.signal(SIGSTOP);
    for flags in [&[][..], &["--stop"], &[]] {
        wait_for_states(&target, "T");
        let threads = threads(&target, flags);
        assert!(threads.iter().all(|thread| thread["state"] == "stopped"), "{threads:#?}");
        assert_all_right(&threads);
    }
    target.signal(SIGCONT);
    target.send_line("");
    assert!(target.read_line().parse::<u32>().is_ok());
}

fn a_zombie_is_shown_as_one() {
    let zombie = Child::spawn(Command::new(program("variables")).stdin(Stdio::null()));
    wait_for_states(&zombie, "Z");
    for flags in [&[][..], &["--stop"]] {
        let text = succeed(&mut snapshot(&zombie, flags)).stdout;
        assert!(
            text.contains("1 thread zombie: variables") && text.contains("[no stack]"),
            "{text}"
        );
    }
    assert!(zombie.finish().status.success());

    let orphans = start(&program("waiters"), &["lone"]);
    wait_until("the leader has exited", || states(&orphans)[0].1 == 'Z');
    for flags in [&[][..], &["--stop"]] {
        let threads = threads(&orphans, flags);
        assert_eq!(threads[0]["state"], "zombie");
        assert_all_right(&threads);
    }
}

fn a_process_under_a_debugger_can_be_read_but_not_stopped() {
    let target = start(&program("waiters_unoptimised"), &[]);
    let flags = ["-nx", "-q", "-readnever", "-p", &target.id().to_string()];
    let debugger = Child::piped(Command::new(tool("gdb")).args(flags).stderr(Stdio::null()));
    wait_for_states(&target, "t");
    let threads = threads(&target, &[]);
    assert!(threads.iter().all(|thread| thread["state"] == "traced"), "{threads:#?}");
    assert_all_right(&threads);
    let message = format!("a debugger, process {}, has hold of it", debugger.id());
    assert_fails(&mut snapshot(&target, &["--stop"]), 1, &message);
}

/// The parent of a `vfork` cannot stop until its child has gone.
fn a_thread_that_cannot_stop_is_read_where_it_lies() {
    let source = "#include <unistd.h>
        int main(void) { char byte; if (!vfork()) _exit(read(0, &byte, 1)); }";
    let target = Child::piped(&mut Command::new(compile_c("blocked", source, &[])));
    wait_until("the child exists", || {
        !procfs::children(target.id().into(), target.id().into()).is_empty()
    });
    wait_for_states(&target, "D");
    let builder = Snapshot::builder().target(Target::process(target.id())).stop(true);
    let snapshot = builder.arm().unwrap().fire().unwrap();
    assert_eq!(snapshot.threads().next().unwrap().activity(), Activity::Uninterruptible);
    assert_eq!(procfs::status_field(target.id().into(), "TracerPid").unwrap(), "0");
    assert!(target.finish().status.success());
}

fn killing_sampan_while_it_holds_the_target_leaves_that_running() {
    let (mut target, folder) = (start(&program("waiters"), &[]), scratch());
    let mut command = snapshot(&target, &["--stop", "--every=100us"]);
    let holder = Child::spawn(command.current_dir(&folder));
    let is_held = || states(&target).iter().any(|(_, state)| *state == 't');
    wait_until("it is caught holding the target", || {
        holder.signal(SIGSTOP);
        wait_for_states(&holder, "T");
        let is_caught = is_held();
        if !is_caught {
            holder.signal(SIGCONT);
        }
        is_caught
    });
    holder.signal(SIGKILL);
    wait_for_states(&target, "RS");
    target.send_line("");
    assert!(target.read_line().parse::<u32>().is_ok());
}

fn stopping_loses_no_signal() {
    let source = r#"
        #include "burn.h"
        #include <signal.h>
        #include <poll.h>
        static volatile long taken;
        static void take(int signal) { taken++; }
        int main(void) {
            long sent = 0;
            signal(SIGUSR1, take);
            puts("ready"), fflush(stdout);
            while (poll(&(struct pollfd){0, POLLIN}, 1, 0) < 1) raise(SIGUSR1), sent++;
            return sent != taken;
        }"#;
    let mut target = Child::piped(&mut Command::new(compile_c("signalled", source, &[])));
    target.read_line();
    let builder = Snapshot::builder().target(Target::process(target.id())).stop(true);
    let mut snapshotter = builder.arm().unwrap();
    (0..100).for_each(|_| assert_eq!(snapshotter.fire().unwrap().threads().len(), 1));
    assert!(target.finish().status.success());
}

fn another_users_process_is_refused_with_the_cure() {
    require_root();
    let target = start(&program("waiters"), &[]);
    let pid = target.id().to_string();
    for call in [&["snapshot"][..], &["snapshot", "--stop"], &["watch", "held"]] {
        let mut command = User::Ordinary.sampan();
        assert_fails(command.args(call).args(["-p", &pid]), 1, "run as its user, or as root");
    }
}

fn under_yama_running_threads_still_have_stacks() {
    if !std::fs::exists("/proc/sys/kernel/yama").unwrap() {
        skip("this kernel has no Yama");
    }
    let _scope = Setting::sysctl("kernel.yama.ptrace_scope", "1");
    let mut target = Child::piped(&mut User::Ordinary.command(program("waiters")));
    target.read_line();
    let call = ["snapshot", "--json", "-p", &target.id().to_string()];
    let output = succeed(User::Ordinary.sampan().args(call));
    assert!(output.stderr.contains("kernel.yama.ptrace_scope"), "{output}");
    let process: Value = serde_json::from_str(&output.stdout).unwrap();
    assert_right(&process["threads"][1]);
    assert_eq!(frames(&process["threads"][0]).count(), 0);
    assert_fails(User::Ordinary.sampan().args(call).arg("--stop"), 1, "ptrace_scope");
}

fn takes_single_threads_and_whole_cgroups() {
    let targets = [(); 2].map(|()| start(&program("waiters"), &[]));
    let tid = threads(&targets[0], &[])[2]["tid"].to_string();
    let one = succeed(sampan().args(["snapshot", "--json", "-t", &tid])).stdout;
    let one: Value = serde_json::from_str(&one).unwrap();
    assert_eq!(one["threads"].as_array().unwrap().len(), 1);
    assert_right(&one["threads"][0]);

    let cgroup = Cgroup::create();
    assert_fails(sampan().args(["snapshot", "-G", cgroup.name()]), 1, "empty cgroup");
    targets.iter().for_each(|target| cgroup.add(target.id()));
    let lines = succeed(sampan().args(["snapshot", "--json", "-G", cgroup.name()])).stdout;
    assert_eq!(lines.lines().count(), 2);
    for line in lines.lines() {
        let process: Value = serde_json::from_str(line).unwrap();
        assert_all_right(process["threads"].as_array().unwrap());
    }
}

fn the_main_thread_is_first_even_if_ids_have_started_again() {
    let limit = std::fs::read_to_string("/proc/sys/kernel/pid_max").unwrap();
    let _last = Setting::sysctl("kernel.ns_last_pid", limit.trim().parse::<u32>().unwrap() - 5);
    let target = start(&program("waiters"), &[]);
    let threads = threads(&target, &[]);
    assert!(threads[9]["tid"].as_u64() < threads[0]["tid"].as_u64(), "{threads:#?}");
    assert_eq!((&threads[0]["tid"], &threads[1]["name"]), (&target.id().into(), &"spin".into()));
}

fn wrong_calls_say_what_to_do() {
    let target = Child::piped(&mut Command::new(tool("cat")));
    assert_fails(sampan().args(["snapshot", "-p", "4194999"]), 1, "there is no process");
    assert_fails(&mut snapshot(&target, &["-d", "1s"]), 2, "add --every or --when");
    assert_fails(&mut snapshot(&target, &["--every=0"]), 2, "try 100ms");
    assert_fails(&mut snapshot(&target, &["--every=1s", "--json"]), 2, "sampan report");
}

sampan_testkit::tests![
    threads_that_come_and_go_hide_no_other.as_each_user().also_in(Guest::FourCpus),
    a_stopped_process_shows_its_stacks_and_stays_stopped.also_in(Guest::FourCpus),
    a_zombie_is_shown_as_one.as_each_user().also_in(Guest::FourCpus),
    a_process_under_a_debugger_can_be_read_but_not_stopped,
    a_thread_that_cannot_stop_is_read_where_it_lies,
    killing_sampan_while_it_holds_the_target_leaves_that_running.also_in(Guest::FourCpus),
    stopping_loses_no_signal,
    another_users_process_is_refused_with_the_cure.also_in(Guest::FourCpus),
    under_yama_running_threads_still_have_stacks.only_in(Guest::FourCpus),
    takes_single_threads_and_whole_cgroups.also_in(Guest::FourCpus),
    the_main_thread_is_first_even_if_ids_have_started_again.only_in(Guest::FourCpus),
    wrong_calls_say_what_to_do,
];
