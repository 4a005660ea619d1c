//! Every block of code is run, or says why not.

use std::fs;

use sampan_guides::{Block, Page};
use sampan_testkit::{Guest, Setting, Test, repository, succeed, tests};

use crate::desk::Desk;
use crate::{pages, shell};

/// Why nothing would check this block, if that is so.
fn objection(page: &str, block: &Block) -> Option<String> {
    let mut commands = shell::commands(block.text);
    match block.kind {
        "sh" | "rust" => commands
            .find(|command| shell::reaches_the_machine(command))
            .map(|command| format!("only a guest may run: {command}")),
        "sh guest" | "rust guest" | "sh hardware" | "sh installs" => None,
        "toml" if page == crate::packages::PAGE => None,
        "sh checks" => commands
            .find(|command| {
                let program = command.split(' ').find(|word| !word.contains('=')).unwrap_or("");
                !(program.contains('/') && repository(program).is_file())
            })
            .map(|command| format!("this is not one of the project's scripts: {command}")),
        "text" => commands
            .find(|line| ["$ ", "sampan ", "sudo ", "cargo "].iter().any(|it| line.starts_with(it)))
            .map(|command| format!("a command belongs in a `sh` block: {command}")),
        other => Some(format!("nothing runs a block of the kind {other:?}")),
    }
}

fn every_block_is_of_a_kind_that_is_checked() {
    assert!(pages::guides().any(|page| page.path == "README.md" && !page.blocks.is_empty()));
    let mut objections = String::new();
    for page in pages::guides() {
        for block in page.blocks {
            if let Some(objection) = objection(page.path, block) {
                objections += &format!("{}:{}: {objection}\n", page.path, block.line);
            }
        }
    }
    assert!(objections.is_empty(), "{objections}docs/testing.md lists the kinds");
}

fn a_block_that_would_go_unchecked_is_refused() {
    for (kind, text) in [
        ("", "sampan list"),
        ("indented", "sampan list"),
        ("console", "$ sampan list"),
        ("rust,no_run", "work();"),
        ("text", "$ sampan list"),
        ("sh checks", "sampan list"),
        ("sh", "sudo sampan record -a"),
        ("rust", "builder.target(Target::everything());"),
    ] {
        let block = Block { line: 1, kind, text, compiled: None };
        assert!(objection("README.md", &block).is_some(), "{kind}: {text}");
    }
}

fn run(desk: &Desk, page: &Page, block: &Block) {
    println!("=== {}:{}", page.path, block.line);
    assert_eq!(objection(page.path, block), None);
    desk.restore_recordings();
    match block.compiled {
        Some(function) => {
            desk.provide_for(block.text);
            function(desk.pid()).unwrap();
        }
        None if block.kind == "sh hardware" => shell::check_flags(desk, block.text),
        None => shell::run(desk, block.text),
    }
}

fn on_the_host(page: &'static Page) -> Option<Test> {
    let blocks = page.blocks.iter();
    let blocks: Vec<_> =
        blocks.filter(|it| ["sh", "rust", "sh hardware"].contains(&it.kind)).collect();
    let is_command = |span: &&&str| span.trim_start_matches("sudo ").starts_with("sampan ");
    let spans: Vec<_> = page.spans.iter().filter(is_command).collect();
    if blocks.is_empty() && spans.is_empty() {
        return None;
    }
    Some(Test::new(format!("runs_{}", page.path), move || {
        let desk = Desk::new();
        for block in &blocks {
            run(&desk, page, block);
        }
        for span in &spans {
            desk.restore_recordings();
            // Two words only name a command.
            let only_named = span.split(' ').count() == 2;
            shell::run(&desk, &format!("{span}{}", if only_named { " --help" } else { "" }));
        }
    }))
}

fn what_needs_a_machine_of_its_own_runs_there() {
    let desk = Desk::new();
    // Cgroups get the perf_event controller only once another has been enabled, as systemd does.
    fs::write("/sys/fs/cgroup/cgroup.subtree_control", "+pids").unwrap();
    let service = "/sys/fs/cgroup/system.slice/nginx.service";
    fs::create_dir_all(service).unwrap();
    fs::write(format!("{service}/cgroup.procs"), desk.pid().to_string()).unwrap();
    fs::create_dir_all("/etc/sysctl.d").unwrap();
    let busybox = |line: &str| succeed(std::process::Command::new("sh").args(["-c", line]));
    for page in pages::guides() {
        for block in page.blocks.iter().filter(|block| block.kind.ends_with(" guest")) {
            let _undo = Setting::sysctl("kernel.perf_event_paranoid", 2);
            let mounts = block.text.contains("mount -t tracefs");
            if mounts {
                busybox("umount /sys/kernel/tracing");
            }
            run(&desk, page, block);
            if mounts {
                busybox("mount -o remount,mode=700 /sys/kernel/tracing");
            }
        }
    }
}

tests![
    every_block_is_of_a_kind_that_is_checked,
    a_block_that_would_go_unchecked_is_refused,
    what_needs_a_machine_of_its_own_runs_there.only_in(Guest::FourCpus),
];
tests![..pages::guides().filter_map(on_the_host).collect()];
