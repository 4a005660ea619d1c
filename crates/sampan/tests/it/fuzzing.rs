//! Keeps the fuzz targets in working order. What they found is tested beside the code at fault.

#[path = "../../../../fuzz/src/bodies/mod.rs"]
mod bodies;

use std::fs;

use sampan_testkit::{compile_c, repository};

fn each_target_takes_a_sound_input() {
    let recording = fs::read(repository("tests/recordings/written.data")).unwrap();
    (0..8).for_each(|choice| bodies::perf_data(&[&recording[..], &[choice]].concat()));
    bodies::folded(b"thread;outer;inner 2\n");
    bodies::cpp_names(b"_Z3maxIiET_S0_S0_");
    bodies::event_names(b"{cs,faults}:u");
    bodies::perf_map(b"1000 10 first\n1008 10 second\n");
    let program = fs::read(compile_c("app", "int main(void) { return 0; }", &[])).unwrap();
    for binary in [&program[..], b"\x55\x48\x89\xe5\x5d\xc3"] {
        bodies::unwind(&[&[12][..], &[0; 24], b"@@@@", binary].concat());
    }
}

sampan_testkit::tests![each_target_takes_a_sound_input];
