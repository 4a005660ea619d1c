//! The examples, built by each route against the installed library and run under AddressSanitizer.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use sampan_testkit::{compile_c, run, scratch, succeed, tool};

use crate::kit::{SANITIZED, STRICT, compile, in_prefix, sanitized, source};

const EXAMPLES: [&str; 3] = ["count_writes.c", "record_command.c", "profile_self.cpp"];

fn program(folder: &Path, example: &str, suffix: &str) -> PathBuf {
    folder.join(format!("{}{suffix}", example.split('.').next().unwrap()))
}

fn check(folder: &Path, suffix: &str, is_shared: bool) {
    let programs = EXAMPLES.map(|example| program(folder, example, suffix));
    for program in &programs {
        let dynamic = succeed(Command::new(tool("readelf")).arg("--dynamic").arg(program)).stdout;
        assert_eq!(dynamic.contains("[libsampan.so.1]"), is_shared, "{dynamic}");
    }
    let [count_writes, record_command, profile_self] = programs;

    assert_eq!(succeed(&mut sanitized(&count_writes)).stdout, "1000 writes\n");

    let hot = "#include \"burn.h\"\nFN void hot(void) { BURN(100); }\nint main(void) { hot(); }";
    let place = scratch();
    let top =
        succeed(sanitized(&record_command).current_dir(&place).arg(compile_c("app", hot, &[])));
    assert!(top.stdout.lines().next().unwrap().ends_with("  hot (app)"), "{top}");
    assert!(fs::read_to_string(place.join("flame.svg")).unwrap().contains("hot"));
    assert!(sampan::open(place.join("perf.data")).unwrap().facts().finished);

    let stacks = succeed(&mut sanitized(&profile_self));
    assert!(stacks.stdout.contains("\tdemo::work < profile_of < main < "), "{stacks}");
}

fn through_pkg_config(package: &str, is_shared: bool) {
    let folder = scratch();
    for example in EXAMPLES {
        let sources = [source("examples").join(example)];
        compile(&sources, package, &[], &program(&folder, example, ""));
    }
    check(&folder, "", is_shared);
}

fn run_clean_through_pkg_config_with_the_shared_library() {
    through_pkg_config("sampan", true);
}

fn run_clean_through_pkg_config_with_the_static_library() {
    through_pkg_config("sampan-static", false);
}

fn run_clean_through_cmake_with_each_library() {
    let (folder, flags) = (scratch(), [&STRICT[..], &SANITIZED].concat().join(" "));
    let mut cmake = Command::new(tool("cmake"));
    in_prefix(&mut cmake).env("CFLAGS", &flags).env("CXXFLAGS", &flags);
    succeed(cmake.arg("-S").arg(source("examples")).arg("-B").arg(&folder));
    succeed(Command::new(tool("cmake")).arg("--build").arg(&folder));
    check(&folder, "", true);
    check(&folder, "_static", false);
}

fn a_handle_that_is_not_freed_would_be_noticed() {
    let (file, program) = (scratch().join("leak.c"), scratch().join("leak"));
    let leak = "#include <sampan.h>\nint main(void) {\n\
        for (int i = 0; i < 9; i++) { sampan_counters *it; sampan_counters_start(\"task-clock\", &it); }\n}\n";
    fs::write(&file, leak).unwrap();
    compile(&[file], "sampan", &[], &program);
    let output = run(&mut sanitized(&program));
    assert!(!output.status.success() && output.stderr.contains("LeakSanitizer"), "{output}");
}

sampan_testkit::tests![
    run_clean_through_pkg_config_with_the_shared_library,
    run_clean_through_pkg_config_with_the_static_library,
    run_clean_through_cmake_with_each_library,
    a_handle_that_is_not_freed_would_be_noticed,
];
