//! Kprobes, tracepoints and breakpoints count exactly on the real kernel.

use std::fs;
use std::path::Path;
use std::process::Command;

use sampan_event::names::Catalog;
use sampan_testkit::{Child, Guest, program, require_root, tests};

use super::{assert_refused, count};

/// What `event` counts while the program, built from `calls_on_request.c` or like it, makes 100 rounds.
#[track_caller]
fn in_100_rounds(program: &Path, event: &str) -> u64 {
    require_root();
    let mut child = Child::piped(&mut Command::new(program));
    assert_eq!(child.read_line(), "ready");
    count(event, child.id(), || {
        child.send_line("100");
        assert_eq!(child.read_line(), "done");
    })
}

fn a_kprobe_counts_calls_and_returns() {
    let program = program("calls_on_request");
    for event in [
        "kprobe:__arm64_sys_getppid",
        "kprobe:__arm64_sys_getppid%return",
        "KRETPROBE:__arm64_sys_getppid",
    ] {
        assert_eq!(in_100_rounds(&program, event), 100, "{event}");
    }
    assert_refused(&Catalog::system(), "kprobe:vfs_raed", "did you mean \"vfs_read\"");
}

fn a_tracepoint_counts_what_passes_its_filter_and_leaves_no_mount() {
    let program = program("calls_on_request");
    assert_eq!(in_100_rounds(&program, "syscalls:sys_enter_getppid"), 100);
    assert_eq!(in_100_rounds(&program, "syscalls:sys_enter_close/filter='fd >= 1090'/"), 10);

    let mounts = || fs::read_to_string("/proc/self/mounts").unwrap().matches("tracefs").count();
    let (before, catalog) = (mounts(), Catalog::system());
    assert!(catalog.tracefs().is_ok());
    assert_eq!(mounts(), before);
}

fn a_breakpoint_counts_every_write() {
    let mut variable = 0_u64;
    let event = format!("mem:{:p}/8:w:u", &raw const variable);
    let write = || (0..1234).for_each(|i| *std::hint::black_box(&mut variable) = i);
    assert_eq!(count(&event, 0, write), 1234);
}

tests![
    a_kprobe_counts_calls_and_returns.only_in(Guest::FourCpus),
    a_tracepoint_counts_what_passes_its_filter_and_leaves_no_mount.also_in(Guest::FourCpus),
    a_breakpoint_counts_every_write.as_each_user(),
];
