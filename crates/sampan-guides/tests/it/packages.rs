//! The crates as others get them: what is in their packages, and what depending on one costs.

use std::fs;
use std::process::Command;

use sampan_testkit::{repository, scratch, succeed, tests};

use crate::pages;

/// The page that has a new crate's dependency, and then its code.
pub const PAGE: &str = "docs/embedding.md";

/// All that a program that only counts is built from, macros aside. `sampan-stack` without its
/// features, `object` and the demanglers find the function that a uprobe names.
const FOR_COUNTING: &str = "bitflags bytes cfg-if fastrand getrandom libc linux-raw-sys memchr object once_cell \
    perf-event-open-sys rustc-demangle rustc-hash rustix sampan sampan-data sampan-demangle sampan-event \
    sampan-files sampan-stack strsim syscalls tempfile thiserror counts";

/// Counts the calls of a function by its symbol, which takes root.
const PROBE: &str = r#"
    let probe = format!("{}:probed", std::env::current_exe().unwrap().display());
    match sampan::Counters::builder().events(&probe).open() {
        Ok(mut calls) => assert_eq!(calls.measure(|| [probed(), probed()])?.1.value(&probe), Some(2)),
        Err(error) => assert_eq!(error.kind(), sampan::ErrorKind::PermissionDenied, "{error}"),
    }
"#;
const PROBED: &str = "#[unsafe(no_mangle)] #[inline(never)] fn probed() {}\n";

fn cargo(words: &str) -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    // A test's HOME is empty.
    let home = option_env!("HOME").map(|home| format!("{home}/.cargo"));
    cargo.envs(option_env!("CARGO_HOME").map(String::from).or(home).map(|it| ("CARGO_HOME", it)));
    cargo.args(words.split(' ')).arg("--offline");
    cargo
}

fn a_new_crate_counts_without_dwarf_terminal_or_compression_code() {
    let page = pages::guides().find(|page| page.path == PAGE).unwrap();
    let mut blocks = page.blocks.iter().skip_while(|block| block.kind != "toml");
    let (dependency, code) = (blocks.next().unwrap().text, blocks.next().unwrap().text);
    assert!(blocks.all(|block| block.kind != "toml"));

    let folder = scratch();
    let dependency = dependency.replace("../sampan/", repository("").to_str().unwrap());
    // With the workspace's versions, profile and target folder, little is left to build.
    let workspace = fs::read_to_string(repository("Cargo.toml")).unwrap();
    let profiles = &workspace[workspace.find("[profile.").unwrap()..];
    let package = "[package]\nname = \"counts\"\nedition = \"2024\"\n";
    fs::write(folder.join("Cargo.toml"), format!("{package}{dependency}{profiles}")).unwrap();
    fs::copy(repository("Cargo.lock"), folder.join("Cargo.lock")).unwrap();
    fs::create_dir(folder.join("src")).unwrap();
    let main = format!("fn main() -> sampan::Result<()> {{\n{code}{PROBE}Ok(())\n}}\n{PROBED}");
    fs::write(folder.join("src/main.rs"), main).unwrap();

    let tree = "tree --edges normal,build,no-proc-macro --prefix none";
    let tree = succeed(cargo(tree).current_dir(&folder)).stdout;
    for name in tree.lines().filter_map(|line| line.split(' ').next()) {
        assert!(FOR_COUNTING.split(' ').any(|known| known == name), "{name} is new in:\n{tree}");
    }

    let target = std::env::current_exe().unwrap().ancestors().nth(3).unwrap().to_owned();
    let output = succeed(cargo("run").current_dir(&folder).env("CARGO_TARGET_DIR", target));
    let faults: u64 = output.stdout.strip_suffix(" page faults\n").unwrap().parse().unwrap();
    // 16 MB are at least eight pages of the largest usual size.
    assert!(faults >= 8 && !output.stderr.contains("warning: `sampan"), "{output}");
}

fn every_package_has_its_licences_and_a_readme() {
    for folder in fs::read_dir(repository("crates")).unwrap() {
        let folder = folder.unwrap().path();
        let files = succeed(cargo("package --list --allow-dirty").current_dir(&folder)).stdout;
        for file in ["LICENSE-APACHE", "LICENSE-MIT", "README.md", "src/lib.rs"] {
            assert!(files.lines().any(|line| line == file), "{folder:?} lacks {file}");
        }
    }
}

tests![
    a_new_crate_counts_without_dwarf_terminal_or_compression_code,
    every_package_has_its_licences_and_a_readme,
];
