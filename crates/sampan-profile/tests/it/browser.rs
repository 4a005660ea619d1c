//! Reports in a real browser.

use std::fs;

use sampan_profile::{Format, Profile, printable};
use sampan_testkit::{browser, scratch, succeed};

use crate::example::{Example, ODD_NAMES, report};

/// Runs a script of `tests/browser` on a report, and gives what it printed.
pub fn drive(
    script: &str,
    profile: &Profile,
    format: Format,
    file: &str,
    arguments: &[String],
) -> String {
    let file = scratch().join(file);
    fs::write(&file, report(profile, format)).unwrap();
    succeed(browser(script).arg(file).args(arguments)).stdout
}

fn the_flame_graph_zooms_searches_and_shows_names_as_text() {
    let mut example = Example::of(&[("main;parse;parse;lex", 2), ("main;parse", 1)]);
    example.add("main;hay", |sample, _| sample.period = 996_000);
    example.add("main;hay;needle", |sample, _| sample.period = 4_000);
    example.add(ODD_NAMES.join(&b';'), |sample, _| sample.period = 6_000_000);
    let shown = ODD_NAMES.map(|name| {
        printable(&String::from_utf8_lossy(name).replace('\u{fffd}', "\\xff")).into_owned()
    });
    drive("flamegraph.js", &example.finish(), Format::Svg, "graph.svg", &shown);
}

sampan_testkit::tests![the_flame_graph_zooms_searches_and_shows_names_as_text];
