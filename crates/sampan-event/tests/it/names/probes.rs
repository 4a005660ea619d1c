//! Probes, tracepoints and breakpoints count exactly on the real kernel.

use std::fs;
use std::path::Path;
use std::process::Command;

use sampan_event::names::{Catalog, Source};
use sampan_testkit::{
    Child, Guest, compile_c_file, program, repository, require_root, rerun, scratch, skip, succeed,
    tests, tool,
};

use super::{assert_refused, count, events, one};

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
    let by_name = one(&Catalog::system(), &format!("{}:returns", program.display()));
    assert!(!by_name.inheritable());
    assert_eq!(calls_of(&program, &format!("{:#x}", by_name.attr.config2)), 100);
    assert_eq!(
        one(&Catalog::system(), &format!("{}:returns+4", program.display())).attr.config2,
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
        assert_eq!(one(&Catalog::system(), "node:returns").source, Source::Uprobe);
        assert_eq!(events(&Catalog::system(), "node:u")[0].source, Source::Core);
        assert_refused(&Catalog::system(), "node:retruns", "did you mean \"returns\"");
    });
}

fn every_overload_of_a_demangled_name_is_probed() {
    if !cfg!(feature = "demangle") {
        skip("needs the feature demangle");
    }
    let folder = scratch();
    let source = "namespace app { void put(int) {} void put(char, long) {} template <class T> T get() { return T(); } }
                  int main() { return app::get<int>() + app::get<char>(); }";
    fs::write(folder.join("a.cpp"), source).unwrap();
    succeed(Command::new(tool("g++")).current_dir(&folder).arg("a.cpp"));
    let parts = |function| {
        let events = events(&Catalog::system(), &format!("{}/a.out:{function}", folder.display()));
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
    if !cfg!(feature = "demangle") {
        skip("needs the feature demangle");
    }
    let event =
        format!("{}:it::names::probes::probed_in_rust", std::env::current_exe().unwrap().display());
    assert_eq!(count(&event, 0, || (0..7).for_each(|_| probed_in_rust())), 7);
}

fn a_probe_that_could_never_fire_is_refused() {
    let (catalog, program) = (Catalog::system(), program("calls_on_request"));
    for (place, advice) in [
        ("retruns", "did you mean \"returns\""),
        ("getppid", "name that library"),
        ("returns+100000", "bytes long"),
        ("returns+4%return", "start of a function"),
        ("0x7fffffff", "no code at"),
    ] {
        assert_refused(&catalog, &format!("{}:{place}", program.display()), advice);
    }
    assert_refused(&catalog, "libc:memcpy", "indirect function");
    assert_refused(&catalog, "./no/such/file:main", "no such file");
    assert_refused(
        &catalog,
        &format!("{}:main", repository("tests/programs/spin.c").display()),
        "not a 64-bit ELF",
    );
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
        let events = events(&Catalog::system(), &probe(place));
        events.iter().map(|event| event.attr.config2).collect::<Vec<_>>()
    };
    assert_eq!(offsets("f"), [offsets("f.isra.0"), offsets("f.constprop.0")].concat());
    assert_refused(&Catalog::system(), &probe("f+1"), "has no function");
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
    a_kprobe_counts_calls_and_returns.only_in(Guest::FourCpus),
    a_tracepoint_counts_what_passes_its_filter_and_leaves_no_mount.also_in(Guest::FourCpus),
    a_breakpoint_counts_every_write.as_each_user(),
];
