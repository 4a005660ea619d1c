//! Runs each test that is written in C, in `tests/c`, and the test of null arguments.

use std::fmt::Write;
use std::fs;

use sampan_testkit::{Machine, Test, made_once, repository, run, scratch, skip, succeed};

use crate::kit::{compile, functions, sanitized, source};

const TOPICS: [&str; 9] = [
    "boundary",
    "counting",
    "notifying",
    "recording",
    "files",
    "comparing",
    "groups",
    "hybrid",
    "metrics",
];

fn build(files: &[&str], flags: &[&str], program: &std::path::Path) {
    let files: Vec<_> = files.iter().map(|name| source(&format!("tests/c/{name}.c"))).collect();
    let include = format!("-I{}", repository("tests/include").display());
    compile(&files, "sampan", &[&[&include, "-pthread", "-lm"], flags].concat(), program);
}

fn run_case(name: &str) {
    let files = [&TOPICS[..], &["main"]].concat();
    let folder = made_once("c-cases", |folder| build(&files, &[], &folder.join("cases")));
    let mut case = sanitized(&folder.join("cases"));
    // A simulated machine preloads its library ahead of the sanitizer's.
    let output = run(case.env("CASE", name).env("ASAN_OPTIONS", "verify_asan_link_order=0"));
    if output.status.code() == Some(77) {
        skip(output.stdout.trim());
    }
    assert!(output.status.success(), "{output}");
}

fn cases() -> Vec<Test> {
    let mut tests = Vec::new();
    for topic in TOPICS {
        let text = fs::read_to_string(source(&format!("tests/c/{topic}.c"))).unwrap();
        for name in text.lines().filter_map(|it| it.strip_prefix("TEST(")?.strip_suffix(") {")) {
            let name = name.to_owned();
            let machine = name.starts_with("on_a_hybrid").then_some(Machine::AlderLake);
            let test = Test::new(format!("{topic}::{name}"), move || run_case(&name));
            tests.push(test.on_each(machine));
        }
    }
    tests
}

/// C for a valid argument of this type. `nulls.c` has a handle of each kind.
fn valid(kind: &str, handles: &[&str]) -> String {
    let Some(pointee) = kind.strip_suffix('*') else { return "0".into() };
    let bare = pointee.trim().trim_start_matches("const ").trim_start_matches("struct ");
    match (kind, bare.strip_prefix("sampan_")) {
        ("const char *", _) => "text".into(),
        ("const char *const *", _) => "argv".into(),
        (_, Some(handle)) if handles.contains(&handle) => handle.into(),
        (_, Some(_)) if !bare.ends_with('*') => format!("&SAMPAN_INIT({bare})"),
        _ => format!("&({pointee}){{0}}"),
    }
}

fn every_null_argument_of_every_function_is_an_error_that_names_it() {
    let functions = functions();
    let freed = functions.iter().map(|it| it.0.strip_prefix("sampan_")?.strip_suffix("_free"));
    let handles: Vec<_> = freed.flatten().collect();
    let (mut calls, mut frees) = (String::new(), String::new());
    for (function, parameters) in &functions {
        if function.ends_with("_free") {
            writeln!(calls, "CHECK({function}(NULL) == SAMPAN_ERROR_NULL);").unwrap();
            if function != "sampan_registration_free" {
                writeln!(frees, "OK({function}({}));", valid(&parameters[0].0, &handles)).unwrap();
            }
            continue;
        }
        for (_, null) in parameters.iter().filter(|(kind, _)| kind.ends_with('*')) {
            let argument = |(kind, name): &(String, String)| {
                if name == null { "NULL".into() } else { valid(kind, &handles) }
            };
            let arguments = parameters.iter().map(argument).collect::<Vec<_>>().join(", ");
            writeln!(calls, "REFUSES({function}({arguments}), \"{null}\");").unwrap();
        }
    }
    // `installation` shows that these are all the library's functions.
    assert!(calls.lines().count() > functions.len(), "{calls}");
    println!("{} calls of {} functions", calls.lines().count(), functions.len());
    let folder = scratch();
    fs::write(folder.join("null_calls.h"), calls + &frees).unwrap();
    build(&["nulls"], &[&format!("-I{}", folder.display())], &folder.join("nulls"));
    succeed(&mut sanitized(&folder.join("nulls")));
}

sampan_testkit::tests![every_null_argument_of_every_function_is_an_error_that_names_it];
sampan_testkit::tests![..cases()];
