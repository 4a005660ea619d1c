//! The C++ demangler against c++filt, on what g++ makes.

use std::fs::{self, File};
use std::process::Command;

use sampan_demangle::cpp::demangle;
use sampan_testkit::{repository, scratch, succeed, tests, tool};

/// Whether `theirs` is `ours` but for a return type.
fn is_same(ours: &str, theirs: &str) -> bool {
    theirs.strip_suffix(ours).is_some_and(|result| result.is_empty() || result.ends_with(' '))
}

/// Compares the C++ symbols that `nm` lists, of which there are more than `fewest`.
fn assert_read_as_by_cxxfilt(nm: &mut Command, fewest: usize) {
    let listing = succeed(nm.arg("--format=just-symbols")).stdout;
    let symbols = listing.lines().filter_map(|line| line.split(['@', '.']).next());
    let symbols: Vec<_> = symbols.filter(|symbol| symbol.starts_with("_Z")).collect();
    assert!(symbols.len() > fewest, "{listing}");
    let list = scratch().join("symbols");
    fs::write(&list, symbols.join("\n") + "\n").unwrap();

    for (flags, with_parameters) in [("-i", true), ("-ip", false)] {
        let mut cxxfilt = Command::new(tool("c++filt"));
        let names = succeed(cxxfilt.arg(flags).stdin(File::open(&list).unwrap())).stdout;
        assert_eq!(names.lines().count(), symbols.len());
        for (&symbol, theirs) in symbols.iter().zip(names.lines()) {
            let ours = demangle(symbol, with_parameters).expect(symbol);
            let agrees = if with_parameters { is_same(&ours, theirs) } else { ours == theirs };
            assert!(agrees || theirs == symbol, "{symbol}\n   ours: {ours}\nc++filt: {theirs}");
        }
    }
}

fn the_standard_library_reads_as_in_cxxfilt() {
    let library = succeed(Command::new(tool("g++")).arg("-print-file-name=libstdc++.so")).stdout;
    assert_read_as_by_cxxfilt(Command::new(tool("nm")).args(["--dynamic", library.trim()]), 4000);
}

fn a_modern_program_reads_as_in_cxxfilt() {
    let (source, object) = (repository("tests/programs/mangled_names.cc"), scratch().join("a.o"));
    succeed(Command::new(tool("g++")).args(["-std=c++20", "-c", "-o"]).args([&object, &source]));
    assert_read_as_by_cxxfilt(Command::new(tool("nm")).arg(object), 150);
}

tests![the_standard_library_reads_as_in_cxxfilt, a_modern_program_reads_as_in_cxxfilt];
