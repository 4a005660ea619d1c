//! The page of a real recording, in a real browser.

use std::fs;
use std::path::Path;

use sampan_testkit::{
    browser, compile_c_file, repository, run, sampan, sampan_path, scratch, succeed,
};

fn record(folder: &Path, options: &[&str]) {
    let program = compile_c_file(repository("tests/programs/explored.c"), &[]);
    let mut record = sampan();
    record.current_dir(folder).args(["record", "-e", "cpu-clock"]).args(options);
    succeed(record.arg("--").arg(program));
}

fn zoom_search_ranges_callers_and_lines_give_the_numbers_of_report() {
    let folder = scratch();
    record(&folder, &[]);
    succeed(sampan().current_dir(&folder).args(["report", "--source", "-o", "page.html"]));
    let files = [folder.join("page.html"), sampan_path(), folder.join("perf.data")];
    succeed(browser("explore.js").args(files));
}

fn record_writes_a_page_with_a_timeline() {
    let folder = scratch();
    record(&folder, &["--flamegraph", "page.HTML"]);
    let shown = succeed(browser("texts.js").arg(folder.join("page.HTML"))).stdout;
    // Only the timeline names threads.
    for text in ["helper", "lex"] {
        assert!(shown.lines().any(|line| line == text), "{shown}");
    }
}

fn source_text_is_only_for_the_page() {
    let folder = scratch();
    fs::write(folder.join("stacks"), "app;main 1\n").unwrap();
    let output = run(sampan().current_dir(&folder).args(["report", "stacks", "--source"]));
    assert!(output.stderr.contains("add -o FILE.html"), "{}", output.stderr);
}

sampan_testkit::tests![
    zoom_search_ranges_callers_and_lines_give_the_numbers_of_report,
    record_writes_a_page_with_a_timeline,
    source_text_is_only_for_the_page,
];
