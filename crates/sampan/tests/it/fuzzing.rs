//! Keeps the fuzz targets in working order. What they found is tested beside the code at fault.

#[path = "../../../../fuzz/src/bodies/mod.rs"]
mod bodies;

use std::fs;
use std::process::Command;

use sampan_testkit::{compile_c, program, repository, scratch, succeed, tool};

fn each_target_takes_a_sound_input() {
    let recording = fs::read(repository("tests/recordings/written.data")).unwrap();
    (0..8).for_each(|choice| bodies::perf_data(&[&recording[..], &[choice]].concat()));
    bodies::folded(b"thread;outer;inner 2\n");
    bodies::mangled_names(b"_Z3maxIiET_S0_S0_");
    bodies::event_names(b"{cs,faults}:u");
    bodies::perf_map(b"1000 10 first\n1008 10 second\n");
    let folder = scratch();
    let mode = if cfg!(target_arch = "x86_64") { "cfi" } else { "moved" };
    succeed(Command::new(program("jitdump")).current_dir(&folder).args(["4", "5", mode]));
    let dump = folder.read_dir().unwrap().next().unwrap().unwrap();
    bodies::perf_map(&fs::read(dump.path()).unwrap());
    let program = fs::read(compile_c("app", "int main(void) { return 0; }", &[])).unwrap();
    for binary in [&program[..], b"\x55\x48\x89\xe5\x5d\xc3"] {
        bodies::unwind(&[&[12][..], &[0; 24], b"@@@@", binary].concat());
    }
}

fn made_up_memory_reaches_the_frames_of_each_runtime() {
    ["python3", "php", "ruby"].into_iter().for_each(|name| drop(tool(name)));
    let mut state = 1_u64;
    let mut word = || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        [0x10008, 0x10100, 0, 0, 1, 5].get((state >> 60) as usize).copied().unwrap_or(0x10000_u64)
    };
    for runtime in 0..3 {
        let has_frames = (0..1000).any(|_| {
            let memory: Vec<_> = (0..32).flat_map(|_| word().to_le_bytes()).collect();
            let input = |choice| [&[runtime, choice][..], &memory].concat();
            (1..4).for_each(|choice| bodies::runtimes(&input(choice)));
            bodies::frames_in_memory(&input(0)).expect("a known runtime") > 0
        });
        assert!(has_frames, "runtime {runtime}");
    }
}

sampan_testkit::tests![
    each_target_takes_a_sound_input,
    made_up_memory_reaches_the_frames_of_each_runtime,
];
