//! A real terminal, with a tmux server of its own.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{run, sampan_path, scratch, succeed, tool, wait_until};

/// A shell on a terminal, to type at and to read.
pub struct Terminal {
    /// The shell's working folder.
    pub folder: PathBuf,
    /// Not in that folder, where the server of an earlier terminal may still be ending.
    socket: PathBuf,
}

impl Terminal {
    /// A shell in a scratch folder, 100 columns by 24 rows, that has `sampan` on its path.
    #[expect(clippy::new_without_default, reason = "it starts a server")]
    pub fn new() -> Self {
        Self::open(scratch(), sampan_path().parent().unwrap())
    }

    /// The same in `folder`, with the programs of `tools` on its path.
    pub fn open(folder: PathBuf, tools: &Path) -> Self {
        let terminal = Self { folder, socket: scratch().join("socket") };
        let path = format!("PATH={}:/usr/bin:/bin", tools.display());
        terminal.tmux(&[
            "new-session",
            "-d",
            "-x100",
            "-y24",
            "env",
            "-u",
            "NO_COLOR",
            &path,
            "PS1=ready> ",
            "sh",
        ]);
        terminal.see("ready>");
        terminal
    }

    fn command(&self) -> Command {
        let mut tmux = Command::new(tool("tmux"));
        tmux.current_dir(&self.folder).args(["-u", "-f", "/dev/null", "-S"]).arg(&self.socket);
        tmux
    }

    /// Runs a command of tmux, and gives what it prints.
    pub fn tmux(&self, words: &[&str]) -> String {
        succeed(self.command().args(words)).stdout
    }

    /// Types a line.
    pub fn enter(&self, line: &str) {
        self.tmux(&["send-keys", "-l", line]);
        self.press("Enter");
    }

    /// Presses keys, named as tmux names them and separated by spaces.
    pub fn press(&self, keys: &str) {
        self.tmux(&["send-keys"].into_iter().chain(keys.split(' ')).collect::<Vec<_>>());
    }

    /// Changes the window's size.
    pub fn resize(&self, columns: u16, rows: u16) {
        self.tmux(&["resize-window", "-x", &columns.to_string(), "-y", &rows.to_string()]);
    }

    /// One of tmux's variables.
    pub fn ask(&self, name: &str) -> String {
        self.tmux(&["display-message", "-p", &format!("#{{{name}}}")]).trim().into()
    }

    /// Waits for a screen, in which each run of spaces counts as one, and gives it.
    #[track_caller]
    pub fn wait(&self, what: &str, is_it: impl Fn(&str) -> bool) -> String {
        let mut last = String::new();
        // A picture can reach tmux in pieces, so the first that matches may be torn.
        let mut matches = 0;
        wait_until(what, || {
            let screen = self.tmux(&["capture-pane", "-p"]);
            let lines =
                screen.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "));
            let screen = lines.collect::<Vec<_>>().join("\n");
            if screen != last {
                println!("--- waiting for {what}\n{}", screen.trim_end());
                last = screen;
            }
            matches = if !last.contains("working…") && is_it(&last) { matches + 1 } else { 0 };
            matches == 2
        });
        last
    }

    /// Waits for a screen that holds `text`, and gives it.
    #[track_caller]
    pub fn see(&self, text: &str) -> String {
        self.wait(text, |screen| screen.contains(text))
    }

    /// Waits for the normal screen and a cursor, and checks that the terminal reads lines and echoes them.
    #[track_caller]
    pub fn assert_restored(&self) {
        wait_until("the normal screen", || {
            self.ask("alternate_on") == "0" && self.ask("cursor_flag") == "1"
        });
        wait_until("the usual modes", || {
            let modes =
                succeed(Command::new("stty").args(["-a", "-F", &self.ask("pane_tty")])).stdout;
            ["icanon", "echo", "isig", "opost"]
                .iter()
                .all(|&mode| modes.split_whitespace().any(|word| word == mode))
        });
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        run(self.command().arg("kill-server"));
    }
}
