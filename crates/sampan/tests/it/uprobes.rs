//! Uprobes find every function that a report can name, and count its calls exactly.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use sampan::internal::event_catalog;
use sampan::{Counters, Target};
use sampan_event::names::{Event, Source};
use sampan_testkit::{
    Child, Guest, compile_c_file, program, repository, require_root, rerun, scratch, succeed,
    tests, tool,
};

/// The events that `text` stands for, whatever their groups.
#[track_caller]
fn events(text: &str) -> Vec<Event> {
    let groups = event_catalog().parse(text).unwrap_or_else(|error| panic!("{error}"));
    groups.into_iter().flat_map(|group| group.events).collect()
}

#[track_caller]
fn one(text: &str) -> Event {
    let [event] = events(text).try_into().expect("one event");
    event
}

#[track_caller]
fn assert_refused(text: &str, advice: &str) {
    let message = event_catalog().parse(text).expect_err(text).to_string();
    assert!(message.contains(advice), "{text} gave: {message}");
}

#[track_caller]
fn count(event: &str, target: Target, work: impl FnOnce()) -> u64 {
    let mut counters = Counters::builder().events(event).target(target).open().unwrap();
    counters.measure(work).unwrap().1.value(event).expect(event)
}

/// What `event` counts while the program, built from `calls_on_request.c` or like it, makes 100 rounds.
#[track_caller]
fn in_100_rounds(program: &Path, event: &str) -> u64 {
    require_root();
    let mut child = Child::piped(&mut Command::new(program));
    assert_eq!(child.read_line(), "ready");
    count(event, Target::process(child.id()), || {
        child.send_line("100");
        assert_eq!(child.read_line(), "done");
    })
}

fn calls_of(program: &Path, function: &str) -> u64 {
    in_100_rounds(program, &format!("{}:{function}", program.display()))
}

fn a_uprobe_counts_calls_and_returns() {
    let program = program("calls_on_request");
    assert_eq!(calls_of(&program, "returns"), 100);
    assert_eq!(calls_of(&program, "returns%return"), 100);
    assert_eq!(calls_of(&program, "main%return"), 0);
    assert_eq!(in_100_rounds(&program, &format!("uretprobe:{}:returns", program.display())), 100);
}

fn a_uprobe_finds_its_offset_in_the_layout_of_every_linker() {
    tool("ld.lld");
    tool("ld.gold");
    let layouts: [&[&str]; 5] = [
        &["-no-pie"],
        &["-static"],
        &["-fuse-ld=lld"],
        &["-fuse-ld=lld", "-no-pie"],
        &["-fuse-ld=gold", "-s", "-rdynamic"],
    ];
    for flags in layouts {
        let program = compile_c_file(repository("tests/programs/calls_on_request.c"), flags);
        assert_eq!(calls_of(&program, "returns"), 100, "{flags:?}");
    }
}

fn a_uprobe_takes_a_file_offset() {
    let program = program("calls_on_request");
    let by_name = one(&format!("{}:returns", program.display()));
    assert!(!by_name.inheritable());
    assert_eq!(calls_of(&program, &format!("{:#x}", by_name.attr.config2)), 100);
    assert_eq!(
        one(&format!("{}:returns+4", program.display())).attr.config2,
        by_name.attr.config2 + 4
    );
}

fn a_library_is_found_by_its_bare_name() {
    let program = program("calls_on_request");
    for event in ["libc:getppid", "libc.so.6:getppid"] {
        assert_eq!(in_100_rounds(&program, event), 100, "{event}");
    }
}

fn a_program_is_found_by_its_bare_name_even_if_an_event_has_it() {
    let folder = scratch();
    fs::copy(program("calls_on_request"), folder.join("node")).unwrap();
    rerun(&["env".to_owned(), format!("PATH={}:/usr/bin:/bin", folder.display())], || {
        assert_eq!(one("node:returns").source, Source::Uprobe);
        assert_eq!(events("node:u")[0].source, Source::Core);
        assert_refused("node:retruns", "did you mean \"returns\"");
    });
}

fn every_overload_of_a_demangled_name_is_probed() {
    let folder = scratch();
    let source = "namespace app { void put(int) {} void put(char, long) {} template <class T> T get() { return T(); } }
                  int main() { return app::get<int>() + app::get<char>(); }";
    fs::write(folder.join("a.cpp"), source).unwrap();
    succeed(Command::new(tool("g++")).current_dir(&folder).arg("a.cpp"));
    let parts = |function| {
        let events = events(&format!("{}/a.out:{function}", folder.display()));
        events.iter().map(|event| event.part).collect::<Vec<_>>()
    };
    assert_eq!([parts("app::put"), parts("app::get:u")], [[0, 1]; 2]);
    assert_eq!(
        [parts("app::put(char, long)"), parts("app::get<int>"), parts("_ZN3app3putEi")],
        [[0]; 3]
    );
}

#[inline(never)]
fn probed_in_rust() {
    std::hint::black_box(());
}

fn a_rust_function_is_probed_by_its_path() {
    require_root();
    let event =
        format!("{}:it::uprobes::probed_in_rust", std::env::current_exe().unwrap().display());
    assert_eq!(
        count(&event, Target::current_thread(), || (0..7).for_each(|_| probed_in_rust())),
        7
    );
}

fn a_probe_that_could_never_fire_is_refused() {
    let program = program("calls_on_request");
    for (place, advice) in [
        ("retruns", "did you mean \"returns\""),
        ("getppid", "name that library"),
        ("returns+100000", "bytes long"),
        ("returns+4%return", "start of a function"),
        ("0x7fffffff", "no code at"),
    ] {
        assert_refused(&format!("{}:{place}", program.display()), advice);
    }
    assert_refused("libc:memcpy", "indirect function");
    assert_refused("./no/such/file:main", "no such file");
    assert_refused(
        &format!("{}:main", repository("tests/programs/spin.c").display()),
        "not an ELF file",
    );
}

fn the_copies_of_a_function_are_probed_but_not_its_pieces() {
    let source = scratch().join("copies.c");
    let symbols = ["f.isra.0", "f.constprop.0", "f.part.0", "f.part.0.isra.0", "f.cold"];
    let define =
        |(at, symbol)| format!("void f{at}(void) __asm__(\"{symbol}\"); void f{at}(void) {{}}\n");
    let functions: String = symbols.into_iter().enumerate().map(define).collect();
    fs::write(&source, functions + "int main(void) {}").unwrap();
    let program = compile_c_file(source, &["-O0"]);
    let probe = |place| format!("{}:{place}", program.display());
    let offsets = |place| {
        let events = events(&probe(place));
        events.iter().map(|event| event.attr.config2).collect::<Vec<_>>()
    };
    assert_eq!(offsets("f"), [offsets("f.isra.0"), offsets("f.constprop.0")].concat());
    assert_refused(&probe("f+1"), "has no function");
}

/// Builds `app` from `calls_on_request.c`, moves its symbols to `symbols`, and runs `script` beside them.
fn stripped_program(script: &str) -> PathBuf {
    let folder = scratch();
    fs::copy(program("calls_on_request"), folder.join("app")).unwrap();
    let shell = |script| succeed(Command::new("sh").args(["-ec", script]).current_dir(&folder));
    shell("objcopy --only-keep-debug app symbols; strip app");
    assert_refused(&format!("{}/app:returns", folder.display()), "its symbol stripped");
    shell(script);
    folder.join("app")
}

fn a_function_known_only_through_a_debug_link_is_counted() {
    let program = stripped_program(
        "mkdir .debug elsewhere; mv symbols .debug; ln -s ../app elsewhere/link
         objcopy --add-gnu-debuglink=.debug/symbols app",
    );
    assert_eq!(calls_of(&program, "returns"), 100);
    assert_eq!(calls_of(&program.with_file_name("elsewhere/link"), "returns"), 100);
    let in_root = format!("/proc/{}/root{}:returns", std::process::id(), program.display());
    assert_eq!(in_100_rounds(&program, &in_root), 100);
}

fn the_debug_file_of_another_build_is_not_believed() {
    let other = program("spin");
    let program = stripped_program(&format!(
        "objcopy --only-keep-debug {} symbols; objcopy --add-gnu-debuglink=symbols app",
        other.display()
    ));
    assert_refused(&format!("{}:main", program.display()), "has no function");
}

fn a_function_known_only_in_minidebuginfo_is_counted() {
    tool("xz");
    let program = stripped_program(
        "strip --strip-debug symbols; xz symbols
         objcopy --add-section .gnu_debugdata=symbols.xz app; rm symbols.xz",
    );
    assert_eq!(calls_of(&program, "returns"), 100);
}

fn a_stripped_go_program_is_probed_where_its_symbols_were() {
    let folder = scratch();
    let source = "package main\n//go:noinline\nfunc work() {}\nfunc main() { work() }\n";
    fs::write(folder.join("a.go"), source).unwrap();
    let [whole, stripped] =
        [("whole", "-ldflags=-w"), ("stripped", "-ldflags=-s -w")].map(|(name, flags)| {
            succeed(
                Command::new(tool("go"))
                    .args(["build", flags, "-o", name, "a.go"])
                    .current_dir(&folder),
            );
            one(&format!("{}/{name}:main.work", folder.display())).attr.config2
        });
    assert_eq!(stripped, whole);
}

fn namespaces_may_be_left_out_unless_that_names_another_function() {
    let folder = scratch();
    let source = "#include <unistd.h>
                  namespace app { void put() {} void get() {} void getppid() {} }
                  void get() {} int main() { return getppid(); }";
    fs::write(folder.join("a.cpp"), source).unwrap();
    succeed(Command::new(tool("g++")).current_dir(&folder).arg("a.cpp"));
    let probe = |function| format!("{}/a.out:{function}", folder.display());
    let offset = |function| one(&probe(function)).attr.config2;
    assert_eq!([offset("put"), offset("get")], [offset("_ZN3app3putEv"), offset("_Z3getv")]);
    assert_refused(&probe("getppid"), "name that library");
}

tests![
    the_copies_of_a_function_are_probed_but_not_its_pieces,
    a_uprobe_counts_calls_and_returns.also_in(Guest::FourCpus),
    a_uprobe_finds_its_offset_in_the_layout_of_every_linker,
    a_uprobe_takes_a_file_offset,
    a_library_is_found_by_its_bare_name,
    a_program_is_found_by_its_bare_name_even_if_an_event_has_it,
    every_overload_of_a_demangled_name_is_probed,
    a_rust_function_is_probed_by_its_path,
    a_probe_that_could_never_fire_is_refused,
    a_function_known_only_through_a_debug_link_is_counted,
    the_debug_file_of_another_build_is_not_believed,
    a_function_known_only_in_minidebuginfo_is_counted,
    a_stripped_go_program_is_probed_where_its_symbols_were,
    namespaces_may_be_left_out_unless_that_names_another_function,
];
