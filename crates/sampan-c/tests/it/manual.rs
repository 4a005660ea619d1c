//! Compiles and runs each snippet of `docs/c.md`, and those of the release that it no longer has.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use sampan_testkit::{Test, repository, scratch, succeed, tool};

use crate::kit::{built, compile, in_prefix, sanitized, source, stand_in_for_cargo};

/// For each heading with a snippet in C, a part of what it prints.
const OUTPUTS: [(&str, &str); 7] = [
    ("Count", " page faults\n"),
    ("Follow threads", " msec\n"),
    ("Profile", " work\n"),
    ("Take batches, and write and read perf.data", " work\n"),
    ("Be notified of overflows", "work\n"),
    ("Take a snapshot", "main"),
    ("Errors", "page-faults"),
];

#[derive(Clone)]
struct Snippet {
    heading: String,
    language: String,
    code: String,
}

fn snippets(path: &str) -> Vec<Snippet> {
    let page = fs::read_to_string(repository(path)).unwrap();
    let (parts, mut heading) = (page.split("```").collect::<Vec<_>>(), "");
    let snippets = parts.chunks_exact(2).map(|pair| {
        let last = pair[0].lines().rfind(|line| line.starts_with('#'));
        heading = last.map_or(heading, |line| line.trim_start_matches(['#', ' ']));
        let (language, code) = pair[1].split_once('\n').unwrap();
        Snippet { heading: heading.into(), language: language.into(), code: code.into() }
    });
    snippets.collect()
}

fn run_c(snippet: &Snippet) {
    let folder = scratch();
    let (file, program) = (folder.join("snippet.c"), folder.join("snippet"));
    let text = format!(
        "#include \"burn.h\"\n#include <inttypes.h>\n#include <sampan.h>\n\
        FN void work(void) {{ BURN(100); }}\n\
        int main(void) {{\n{}fputs(sampan_error_message(), stderr);\n}}\n",
        snippet.code
    );
    fs::write(&file, text).unwrap();
    compile(
        &[file],
        "sampan",
        &[&format!("-I{}", repository("tests/include").display())],
        &program,
    );
    if snippet.code.starts_with("// Needs hardware") {
        return;
    }
    let (_, expected) = OUTPUTS.iter().find(|it| it.0 == snippet.heading).expect("its output");
    let output = succeed(&mut sanitized(&program));
    assert!(output.stdout.contains(expected), "{output}");
    assert_eq!(output.stderr.is_empty(), snippet.heading != "Errors", "{output}");
}

fn run_build(snippet: &Snippet) {
    let folder = scratch();
    fs::copy(source("examples/count_writes.c"), folder.join("app.c")).unwrap();
    let mut shell = Command::new("bash");
    let (script, programs) = if snippet.language == "cmake" {
        let start = "cmake_minimum_required(VERSION 3.16)\nproject(app C)\n";
        fs::write(folder.join("CMakeLists.txt"), start.to_owned() + &snippet.code).unwrap();
        in_prefix(&mut shell).env("CMAKE", tool("cmake"));
        ("$CMAKE . >&2; $CMAKE --build . >&2; ./app".to_owned(), 1)
    } else {
        tool("pkg-config");
        symlink(repository("scripts"), folder.join("scripts")).unwrap();
        shell.env("CARGO", stand_in_for_cargo(&built())).env_remove("DESTDIR");
        (snippet.code.clone() + "./app; ./app-static", 2)
    };
    let output = succeed(shell.current_dir(folder).args(["-ec", &script]));
    assert_eq!(output.stdout, "1000 writes\n".repeat(programs));
}

fn test(age: &str, snippet: Snippet) -> Test {
    let topic = snippet.heading.to_lowercase().replace(|it: char| !it.is_alphanumeric(), "_");
    let name = format!("the_{age}{}_snippet_works::{topic}", snippet.language);
    Test::new(name, move || match &*snippet.language {
        "c" => run_c(&snippet),
        "sh" | "cmake" => run_build(&snippet),
        other => panic!("no test runs a snippet in {other:?}"),
    })
}

fn all() -> Vec<Test> {
    let today = snippets("docs/c.md");
    let mut released = snippets("tests/interface/released/docs/c.md");
    released.retain(|old| today.iter().all(|new| new.code != old.code));
    let today = today.into_iter().map(|snippet| test("", snippet));
    today.chain(released.into_iter().map(|snippet| test("released_", snippet))).collect()
}

sampan_testkit::tests![..all()];
