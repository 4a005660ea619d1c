//! Recognising Ruby in a file, and finding its functions without their names.

use std::fs;
use std::process::Command;

use sampan_capture::Recipe;
use sampan_capture::bpf::BpfCapture;
use sampan_runtimes::LANGUAGES;
use sampan_stack::elf::Svma;
use sampan_testkit::{scratch, skip, succeed, tests, tool};

use super::{each_ruby, start};
use crate::live::{Live, recognise_file};

fn library(live: &Live) -> Vec<u8> {
    let maps = fs::read_to_string(format!("/proc/{}/maps", live.pid)).unwrap();
    let mut paths = maps.lines().filter_map(|line| line.find('/').map(|start| &line[start..]));
    fs::read(paths.find(|path| recognise_file(path).is_some()).unwrap()).unwrap()
}

fn functions_are_found_without_symbols() {
    each_ruby(|ruby| {
        let (live, _) = start(ruby, &[], "places.rb");
        let stripped = scratch().join("libruby.so");
        fs::write(&stripped, library(&live)).unwrap();
        succeed(Command::new(tool("strip")).arg(&stripped));
        let runtime = recognise_file(stripped).unwrap().unwrap();

        let named = |names: &[&str]| {
            let mut found = live.program.symbols(&|name| names.contains(&name));
            found.sort_unstable_by_key(|(_, code)| code.start);
            found.into_iter().map(|(_, code)| code).collect::<Vec<_>>()
        };
        assert!(named(&["rb_vm_exec"]).iter().all(|code| *code == runtime.evaluator()[0]));
        let mut waits = named(&["gvl_acquire_common", "thread_sched_to_running_common"]);
        if waits.is_empty() {
            waits = named(&["thread_sched_to_running", "rb_thread_schedule_limits"]);
        }
        // Debian's library has no names to compare with.
        assert!(!runtime.lock_waits().is_empty());
        assert!(waits.is_empty() || runtime.lock_waits() == waits, "{waits:x?}");
    });
}

fn another_version_is_named() {
    each_ruby(|ruby| {
        let (live, _) = start(ruby, &[], "places.rb");
        let version = Svma(live.program.exported("ruby_api_version").unwrap().start);
        let offset = live.program.elf().offset_of(version).unwrap().0 as usize;
        let (mut bytes, path) = (library(&live), scratch().join("libruby.so"));
        bytes[offset..][..8].copy_from_slice(&[3, 0, 0, 0, 0, 0, 0, 0]);
        fs::write(&path, bytes).unwrap();
        assert_eq!(recognise_file(path).unwrap().err().unwrap(), "Ruby 3.0");
    });
    assert!(recognise_file("/bin/sh").is_none());
}

fn the_kernel_accepts_the_recipe() {
    let capture = BpfCapture::new(&Recipe::default(), 1, 1 << 16)
        .unwrap_or_else(|error| skip(format!("BPF cannot be used: {error}")));
    each_ruby(|ruby| {
        capture.add_recipe(start(ruby, &[], "places.rb").0.runtime.recipe()).unwrap();
    });
}

fn only_functions_that_pass_calls_on_are_dispatch() {
    let ruby = LANGUAGES.iter().find(|language| language.name == "Ruby").unwrap();
    for name in ["rb_vm_exec", "vm_exec_core.cold", "vm_sendish.constprop.0", "rb_yield_1"] {
        assert!((ruby.is_dispatch)(name), "{name}");
    }
    for name in ["rb_ary_each", "vm_exec_handle_exception.cold", "vm_caller_setup_arg_block"] {
        assert!(!(ruby.is_dispatch)(name), "{name}");
    }
}

tests![
    functions_are_found_without_symbols,
    another_version_is_named,
    the_kernel_accepts_the_recipe,
    only_functions_that_pass_calls_on_are_dispatch,
];
