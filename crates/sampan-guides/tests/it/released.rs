//! What the release showed, and `blocks` cannot run, is still part of something that is run.

use std::fs;

use sampan_testkit::{repository, tests};

use crate::{pages, shell};

/// The tests of each crate build and run its examples, so one that has not changed needs no second build.
fn each_released_example_is_still_an_example() {
    let code = |path| {
        let text = fs::read_to_string(&path).unwrap_or_else(|error| panic!("{path:?}: {error}"));
        let lines = text.lines().filter(|line| !line.trim_start().starts_with("//"));
        lines.collect::<Vec<_>>().join("\n")
    };
    for folder in ["crates/sampan/examples", "crates/sampan-c/examples"] {
        for entry in fs::read_dir(repository("tests/interface/released").join(folder)).unwrap() {
            let released = entry.unwrap();
            let today = repository(folder).join(released.file_name());
            let advice = "has changed; restore it, and give the new version another name";
            assert!(code(released.path()) == code(today.clone()), "{today:?} {advice}");
        }
    }
}

/// scripts/check-installs runs today's.
fn each_released_way_to_install_is_still_shown() {
    let commands = |pages: &'static [sampan_guides::Page]| {
        let blocks = pages.iter().flat_map(|page| page.blocks);
        blocks.filter(|it| it.kind == "sh installs").flat_map(|it| shell::commands(it.text))
    };
    for command in commands(pages::RELEASED) {
        assert!(commands(pages::ALL).any(|shown| shown == command), "{command}");
    }
}

tests![each_released_example_is_still_an_example, each_released_way_to_install_is_still_shown];
