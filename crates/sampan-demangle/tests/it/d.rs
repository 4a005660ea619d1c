//! The D demangler against c++filt, on gdc's standard library.

use std::fs::{self, File};
use std::process::Command;

use sampan_demangle::d::demangle;
use sampan_testkit::{scratch, succeed, tests, tool};

fn the_standard_library_reads_as_in_cxxfilt() {
    let library = succeed(Command::new(tool("gdc")).arg("-print-file-name=libgphobos.so")).stdout;
    let listing = succeed(Command::new(tool("nm")).args(["--dynamic", library.trim()])).stdout;
    let functions =
        listing.lines().filter_map(|line| line.split_once(" T ").or(line.split_once(" W ")));
    let symbols: Vec<_> = functions.map(|it| it.1).filter(|it| it.starts_with("_D")).collect();
    assert!(symbols.len() > 10_000, "{listing}");
    let list = scratch().join("symbols");
    fs::write(&list, symbols.join("\n") + "\n").unwrap();

    let mut cxxfilt = Command::new(tool("c++filt"));
    let names = succeed(cxxfilt.arg("--format=dlang").stdin(File::open(&list).unwrap())).stdout;
    assert_eq!(names.lines().count(), symbols.len());
    let differences: Vec<_> = symbols
        .iter()
        .zip(names.lines())
        .filter_map(|(&symbol, theirs)| {
            let ours = demangle(symbol, true);
            // c++filt respells a postblit, but only one without attributes.
            let theirs = theirs.replace(".this(this)", ".__postblit()");
            let agrees = ours.as_ref().is_some_and(|ours| *ours == theirs || theirs == symbol);
            (!agrees).then(|| format!("{symbol}\n   ours: {ours:?}\nc++filt: {theirs}"))
        })
        .collect();
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

tests![the_standard_library_reads_as_in_cxxfilt];
