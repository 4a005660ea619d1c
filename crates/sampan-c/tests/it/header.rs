//! The header is current, portable, and compatible with its baseline.

use std::fs;
use std::process::Command;

use sampan_testkit::{Output, repository, run, scratch, succeed, tool};

use crate::kit::{STRICT, source};

/// Runs a check of `scripts/c-interface` on the header, with its first `old` changed to `new`.
fn check(action: &str, old: &str, new: &str) -> Output {
    tool(if action == "current" { "cbindgen" } else { "clang" });
    let (header, file) =
        (fs::read_to_string(source("include/sampan.h")).unwrap(), scratch().join("sampan.h"));
    assert!(header.contains(old), "{old}");
    fs::write(&file, header.replacen(old, new, 1)).unwrap();
    run(Command::new(repository("scripts/c-interface")).arg(action).arg(file))
}

fn passes(output: Output) {
    assert!(output.status.success(), "{output}");
}

fn fails(output: Output, reason: &str) {
    assert!(!output.status.success() && output.stderr.contains(reason), "{reason}: {output}");
}

fn is_what_cbindgen_generates() {
    passes(check("current", "", ""));
    fails(check("current", "// Success.", "// Triumph."), "out of date");
}

fn is_compatible_with_the_baseline() {
    passes(check("compatible", "", ""));
}

fn additions_are_compatible() {
    let added =
        "uint64_t later;\n} sampan_count;\n#define SAMPAN_LATER 1\nvoid sampan_later(void);";
    passes(check("compatible", "} sampan_count;", added));
    passes(check("compatible", "uint64_t *values", "uint64_t *renamed"));
}

fn other_changes_are_not() {
    let (size, times) = ("struct sampan_count {\n    size_t size;", "uint64_t enabled_ns;");
    for (old, new, reason) in [
        ("int32_t sampan_error_number(void);", "", "function sampan_error_number"),
        ("uint64_t *values", "uint32_t *values", "function sampan_counters_values"),
        ("#define SAMPAN_END 1", "#define SAMPAN_END 3", "macro SAMPAN_END"),
        ("typedef int32_t sampan_status", "typedef uint32_t sampan_status", "type sampan_status"),
        (size, &format!("{size} uint64_t first;"), "field sampan_count 1 name"),
        (times, "double enabled_ns;", "enabled_ns"),
        ("} sampan_count;", "uint32_t odd;\n} sampan_count;", "padding"),
    ] {
        fails(check("compatible", old, new), reason);
    }
}

fn draws_no_warning_from_c99_and_cxx11_on() {
    let file = scratch().join("use");
    let text = "#include <sampan.h>\n#include <sampan.h>\nint main(void) {\n\
        sampan_count count = SAMPAN_INIT(sampan_count);\n\
        return count.value == SAMPAN_NO_VALUE || sampan_counts_free(NULL) == SAMPAN_ERROR_NULL;\n}\n";
    fs::write(&file, text).unwrap();
    for compiler in ["gcc", "clang"] {
        for (language, standard) in [("c", "c99"), ("c", "c17"), ("c++", "c++11"), ("c++", "c++20")]
        {
            let mut command = Command::new(tool(compiler));
            command.args(["-fsyntax-only", "-x", language, &format!("-std={standard}")]);
            command.args(STRICT).args(["-Wconversion", "-Wshadow", "-Wpadded", "-I"]);
            succeed(command.arg(source("include")).arg(&file));
        }
    }
}

sampan_testkit::tests![
    is_what_cbindgen_generates,
    is_compatible_with_the_baseline,
    additions_are_compatible,
    other_changes_are_not,
    draws_no_warning_from_c99_and_cxx11_on,
];
