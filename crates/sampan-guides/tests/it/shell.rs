//! Runs a guide's commands, changed as little as a test allows.

use std::fs;
use std::process::Command;

use sampan_testkit::{Terminal, User, guest, succeed, tool};

use crate::desk::Desk;

const STAND_INS: &str = include_str!("stand-ins.sh");
/// Times that a test cannot wait for, and what it has in their place.
const SHORTER: [(&str, &str); 3] =
    [("-d 10s", "-d 300ms"), ("-I 1s", "-I 100ms"), ("--time 2s..3s", "--time 2ms..3s")];

#[derive(Clone, Copy, PartialEq)]
enum Seat {
    Script(User),
    Terminal,
}

/// The lines of a block, without comments.
pub fn commands(block: &str) -> impl Iterator<Item = &str> {
    let lines = block.lines().map(|line| line.split(" # ").next().unwrap_or(line).trim());
    lines.filter(|line| !line.is_empty() && !line.starts_with('#'))
}

fn subcommand(line: &str) -> Option<&str> {
    line.trim_start_matches("sudo ").strip_prefix("sampan ")?.split(' ').next()
}

fn measures(line: &str) -> bool {
    matches!(subcommand(line), Some("record" | "stat" | "trace" | "watch" | "top" | "snapshot"))
}

/// Whether a line of shell or Rust observes what the test did not start, or changes a setting.
pub fn reaches_the_machine(line: &str) -> bool {
    let mut flags = line.split(' ').take_while(|&word| word != "--");
    let targets = ["-a", "--all-cpus", "-C", "--cpu", "-G", "--cgroup"];
    let others =
        ["sysctl", "mount ", "/etc/", "Target::everything", "Target::cpus", "Target::cgroup"];
    measures(line) && flags.any(|flag| targets.contains(&flag))
        || others.iter().any(|text| line.contains(text))
}

fn seat(line: &str) -> Seat {
    match subcommand(line) {
        Some("view" | "top") if !line.ends_with("--help") => Seat::Terminal,
        _ if line.contains("sudo ") || line.starts_with("docker ") => Seat::Script(User::Root),
        _ => Seat::Script(User::Ordinary),
    }
}

fn adapt(line: &str, pid: u32) -> String {
    let mut line =
        SHORTER.iter().fold(line.to_owned(), |line, (long, short)| line.replace(long, short));
    let ends_by_itself = match subcommand(&line) {
        Some("snapshot") => !line.contains("--when"),
        Some("top") => true,
        _ => !measures(&line) || line.contains(" -- ") || line.ends_with("--help"),
    };
    if !ends_by_itself && !line.contains(" -d ") && !line.ends_with('&') {
        line += " -d 300ms";
    }
    line.replace("-p 1234", &format!("-p {pid}")).replace("kill -USR2 $!", "save_and_stop $!")
}

/// Runs a block. Each command must succeed, and write the files that it names.
pub fn run(desk: &Desk, block: &str) {
    desk.provide_for(block);
    let lines: Vec<_> = commands(block).map(|line| adapt(line, desk.pid())).collect();
    assert!(guest().is_some() || !lines.iter().any(|line| reaches_the_machine(line)), "{block}");
    let words: Vec<_> = lines.iter().flat_map(|line| line.split(' ')).collect();
    let outputs = words.windows(2).filter(|pair| ["-o", "--flamegraph"].contains(&pair[0]));
    // Standard output, and options of mount, are not files.
    let outputs: Vec<_> =
        outputs.map(|pair| pair[1]).filter(|it| it.contains('.') && !it.starts_with('~')).collect();
    outputs.iter().for_each(|file| _ = fs::remove_file(file));

    for together in lines.chunk_by(|one, next| seat(one) == seat(next)) {
        match seat(&together[0]) {
            Seat::Script(user) => println!("{}", succeed(&mut script(desk, user, together))),
            Seat::Terminal => together.iter().for_each(|line| view(desk, line)),
        }
    }
    for file in outputs {
        assert!(fs::metadata(file).is_ok_and(|file| file.len() > 0), "{file} was not written");
    }
}

/// Has sampan parse its commands in a block, without running them.
pub fn check_flags(desk: &Desk, block: &str) {
    for line in commands(block).filter(|line| subcommand(line).is_some()) {
        run(desk, &format!("{} --help", line.split(" -- ").next().unwrap()));
    }
}

fn script(desk: &Desk, user: User, lines: &[String]) -> Command {
    let text = lines.join("\n");
    println!("{text}");
    // An earlier script may have set PATH, as it would in the reader's shell.
    let kept = desk.tools.join(format!("path-of-{user}"));
    let usual = format!("{}:/usr/bin:/bin:/usr/sbin:/sbin", desk.tools.display());
    // A guest has only busybox's shell, and its lines need no other stand-in.
    let (shell, stand_ins) = match guest() {
        Some(_) => ("sh", "set -eu -o pipefail; sudo() { \"$@\"; }"),
        None => ("bash", STAND_INS),
    };
    let mut shell = user.command(tool(shell));
    shell.current_dir(&desk.folder).env("PATH", fs::read_to_string(&kept).unwrap_or(usual));
    let file = desk.tools.join("script");
    let keep_path = format!("printf %s \"$PATH\" > {}", kept.display());
    fs::write(&file, [stand_ins, &text, &keep_path].join("\n")).unwrap();
    shell.arg(file);
    shell
}

fn view(desk: &Desk, line: &str) {
    let terminal = Terminal::open(desk.folder.clone(), &desk.tools);
    terminal.enter(&format!("{line}; echo status $?"));
    terminal.wait("a profile of app", |screen| {
        screen.contains("Callers of") && screen.contains("parse")
    });
    terminal.press("q");
    terminal.see("status 0");
}
