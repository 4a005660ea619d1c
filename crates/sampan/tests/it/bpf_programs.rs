//! When a recorder loads the BPF program of a runtime.

#![allow(unsafe_code, reason = "the test looks into a BPF map by itself")]

use std::process::Command;

use sampan::{PausedCommand, Recorder};
use sampan_testkit::{require_root, tool};

/// How many programs the `BPF_MAP_TYPE_PROG_ARRAY` at this descriptor holds.
fn programs_in(map: u64) -> usize {
    const BPF_MAP_LOOKUP_ELEM: libc::c_long = 1;
    let holds = |key: &u32| {
        let mut id = 0_u32;
        let attr = [map, std::ptr::from_ref(key) as u64, &raw mut id as u64, 0];
        // SAFETY: the key and the value of such a map have four bytes each.
        unsafe { libc::syscall(libc::SYS_bpf, BPF_MAP_LOOKUP_ELEM, &attr, size_of_val(&attr)) == 0 }
    };
    (0..255).filter(holds).count()
}

/// How many programs a recorder has loaded for a command that has yet to start.
fn programs_for(program: &str) -> usize {
    let command = PausedCommand::new(Command::new(tool(program))).unwrap();
    let _recorder = Recorder::builder().target(command.target()).start().unwrap();
    let descriptors = std::fs::read_dir("/proc/self/fdinfo").unwrap().flatten();
    let arrays = descriptors.filter(|it| {
        std::fs::read_to_string(it.path()).is_ok_and(|it| it.contains("map_type:\t3\n"))
    });
    arrays.map(|it| programs_in(it.file_name().to_str().unwrap().parse().unwrap())).sum()
}

fn an_interpreter_has_its_program_before_it_starts() {
    require_root();
    let native = programs_for("true");
    assert_eq!(programs_for("/usr/bin/python3"), native + 1);
}

sampan_testkit::tests![an_interpreter_has_its_program_before_it_starts];
