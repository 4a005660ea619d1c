//! `sampan completions` in real shells, and `sampan man` in the real man and groff.

use std::fs;
use std::process::{Command, Stdio};

use sampan_testkit::{Terminal, run, sampan, scratch, succeed, tests, tool};

fn commands() -> Vec<String> {
    let help = succeed(sampan().arg("--help")).stdout;
    let rows =
        help.lines().skip_while(|line| *line != "Commands:").take_while(|line| !line.is_empty());
    let names = rows.filter_map(|row| row.strip_prefix("  ")?.split(' ').next());
    names.filter(|name| !["", "help"].contains(name)).map(String::from).collect()
}

fn press_tab_in(shell: &str, setup: &str) {
    let terminal = Terminal::new();
    fs::write(terminal.folder.join("yesterday.data"), "").unwrap();
    terminal.enter(&format!("PS1='inner> ' {shell}"));
    terminal.wait("the shell", |screen| screen.contains("\ninner>"));
    terminal.enter(&format!("{setup}; echo loaded $?"));
    terminal.see("loaded 0");
    for (typed, completed) in [
        ("sampan snaps", "sampan snapshot"),
        ("sampan record --flameg", "sampan record --flamegraph"),
        ("sampan report --format speeds", "sampan report --format speedscope"),
        ("sampan report -i yest", "sampan report -i yesterday.data"),
    ] {
        terminal.tmux(&["send-keys", "-l", typed]);
        terminal.press("Tab");
        terminal.see(completed);
        terminal.press("C-u");
    }
}

fn bash_completes_commands_flags_values_and_files() {
    press_tab_in(
        &format!("{} --norc", tool("bash").display()),
        "source <(sampan completions bash)",
    );
}

fn zsh_completes_commands_flags_values_and_files() {
    let setup = "autoload compinit; compinit -u -D; source <(sampan completions zsh)";
    press_tab_in(&format!("{} -f", tool("zsh").display()), setup);
}

fn every_shell_is_told_of_every_command() {
    for shell in ["bash", "Zsh", "fish", "elvish", "powershell"] {
        let script = succeed(sampan().args(["completions", shell])).stdout;
        assert!(commands().iter().all(|command| script.contains(command)), "{shell}");
    }
}

fn man_finds_a_page_with_every_flag_for_each_command() {
    let root = scratch().join("new folder");
    succeed(sampan().args(["man", "-o"]).arg(root.join("man1")));
    let man = |page: &str| {
        let mut man = Command::new(tool("man"));
        man.env("MANPATH", &root).env("MANWIDTH", "200").env("LC_ALL", "C.UTF-8");
        let shown = succeed(man.args(["--warnings=w", "--no-hyphenation", page]));
        assert_eq!(shown.stderr, "", "{page}");
        shown.stdout
    };
    let overview = man("sampan");
    assert!(overview.contains("User Commands") && overview.contains("EXIT STATUS"), "{overview}");
    assert_eq!(root.join("man1").read_dir().unwrap().count(), commands().len() + 1);
    for command in commands() {
        assert!(overview.contains(&format!("sampan-{command}(1)")), "{command}");
        let page = man(&format!("sampan-{command}"));
        let help = succeed(sampan().args([&command, "--help"])).stdout;
        let words = help.split(|c: char| c != '-' && !c.is_ascii_lowercase());
        for flag in words.filter(|word| word.starts_with("--")) {
            assert!(page.contains(flag), "{flag} is not in {page}");
        }
        let file = fs::read_to_string(root.join(format!("man1/sampan-{command}.1"))).unwrap();
        assert_eq!(succeed(sampan().args(["man", &command])).stdout, file);
    }
}

fn mistakes_are_answered_with_the_choices() {
    for (words, choice) in [(["man", "recrod"], "record"), (["completions", "csh"], "bash")] {
        let output = run(sampan().args(words));
        assert!(output.status.code() == Some(2) && output.stderr.contains(choice), "{output}");
    }
    let file = scratch().join("file");
    fs::write(&file, "kept").unwrap();
    let output = run(sampan().args(["man", "-o"]).arg(&file));
    assert!(output.status.code() == Some(1) && output.stderr.contains("cannot make"), "{output}");
    assert_eq!(fs::read_to_string(file).unwrap(), "kept");
}

fn a_closed_pipe_ends_them_quietly() {
    let shells = ["bash", "zsh", "fish", "elvish", "powershell"];
    for words in shells.map(|shell| ["completions", shell]).into_iter().chain([["man", "record"]]) {
        let (_, closed) = std::io::pipe().unwrap();
        assert_eq!(succeed(sampan().args(words).stdout(Stdio::from(closed))).stderr, "");
    }
}

tests![
    bash_completes_commands_flags_values_and_files,
    zsh_completes_commands_flags_values_and_files,
    every_shell_is_told_of_every_command,
    man_finds_a_page_with_every_flag_for_each_command,
    mistakes_are_answered_with_the_choices,
    a_closed_pipe_ends_them_quietly,
];
