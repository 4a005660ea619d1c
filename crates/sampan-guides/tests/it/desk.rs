//! What a reader is taken to have: the command, a program, a running process and some recordings.

use std::cell::OnceCell;
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use sampan::records::{Branch, EventDescription, Sample};
use sampan::{Recorder, Writer};
use sampan_testkit::{Child, User, guest, program, repository, scratch, succeed, tool};

const RECORDINGS: &str = "perf.data perf.data.old old.data new.data monday.data tuesday.data \
    old-runs/1.data old-runs/2.data new-runs/1.data new-runs/2.data fleet/a.data fleet/b.data";

const APP_PY: &str = "import time\nwhile time.process_time() < 0.2:\n    sum(range(10000))\n";

pub struct Desk {
    /// The working folder, also of this process.
    pub folder: PathBuf,
    /// Holds `sampan`, and tools that an ordinary user might not reach.
    pub tools: PathBuf,
    process: Child,
    recording: OnceCell<Vec<u8>>,
}

impl Desk {
    pub fn new() -> Self {
        let (folder, tools) = (scratch(), scratch());
        std::env::set_current_dir(&folder).unwrap();
        let within_reach = User::Ordinary.command(std::env::current_exe().unwrap());
        symlink(within_reach.get_program(), tools.join("sampan")).unwrap();

        fs::rename(copy_of(&program("guide_app")), "app").unwrap();
        fs::copy(repository("tests/programs/guide_app.c"), "app.c").unwrap();
        fs::copy(repository("tests/include/burn.h"), "burn.h").unwrap();
        fs::write("Makefile", "all:\n\t./app\n").unwrap();
        // A guide may build `app` anew, so the process runs another copy.
        let mut server = User::Ordinary.command(copy_of(Path::new("app")));
        let mut process = Child::piped(server.arg("serve"));
        assert_eq!(process.read_line(), "ready");
        Self { folder, tools, process, recording: OnceCell::new() }
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    /// Gives every recording its first content back, which the last command may have replaced.
    pub fn restore_recordings(&self) {
        // What runs in a guest makes its own.
        if guest().is_some() {
            return;
        }
        let recording = self.recording.get_or_init(|| {
            let file = scratch().join("perf.data");
            let mut app = Command::new(copy_of(Path::new("app")));
            app.stdout(std::process::Stdio::null());
            Recorder::builder().events("cpu-clock:u").output(&file).run(app).unwrap();
            fs::read(file).unwrap()
        });
        for name in RECORDINGS.split(' ') {
            fs::create_dir_all(self.folder.join(name).parent().unwrap()).unwrap();
            let _ = fs::remove_file(name);
            fs::write(name, recording).unwrap();
            make_public(name);
        }
    }

    /// Makes what only some code needs, if `code` names it.
    pub fn provide_for(&self, code: &str) {
        let wants = |name: &str| code.contains(name) && !Path::new(name).exists();
        if wants("theirs.data") {
            fs::create_dir("their-root").unwrap();
            fs::copy("app", "their-root/app").unwrap();
            let flags = ["record", "-g", "-e", "cpu-clock:u", "-o", "theirs.data", "./app"];
            succeed(Command::new(tool("perf")).args(flags));
            make_public("theirs.data");
        }
        if wants("branches.data") {
            let event = EventDescription::new("cycles:u").unwrap().with_branches("any").unwrap();
            let mut writer = Writer::builder().event(event).create("branches.data").unwrap();
            let mut sample = Sample::new(7.into(), 7.into(), 1_000, 0x1040);
            sample.details_mut().branches.push(Branch::new(0x1000, 0x1040));
            writer.write(&[sample.into()]).unwrap();
            writer.finish().unwrap();
            make_public("branches.data");
        }
        if wants("app.py") {
            _ = tool("python3");
            fs::write("app.py", APP_PY).unwrap();
            make_public("app.py");
        }
        if wants("big.log") {
            fs::write("big.log", (0..100_000).map(|line| line.to_string()).collect::<String>())
                .unwrap();
        }
        for word in code.split_whitespace() {
            match word {
                "inferno-collapse-perf" => self.lend(&tool(word)),
                "perf" | "make" | "man" | "clang" | "create_llvm_prof" => _ = tool(word),
                "bolt-19" => _ = tool("/usr/lib/llvm-19/bin/llvm-bolt"),
                _ => {}
            }
        }
        // `cargo test --workspace` has built the examples beside this program's folder.
        if let Some((_, rest)) = code.split_once("--example ") {
            let examples =
                std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join("examples");
            self.lend(&tool(examples.join(rest.split(' ').next().unwrap()).to_str().unwrap()));
        }
    }

    fn lend(&self, program: &Path) {
        let within_reach = User::Ordinary.command(program);
        let _ = symlink(within_reach.get_program(), self.tools.join(program.file_name().unwrap()));
    }
}

fn make_public(file: &str) {
    fs::set_permissions(file, Permissions::from_mode(0o644)).unwrap();
}

/// A copy called `app`, in a folder of its own.
fn copy_of(program: &Path) -> PathBuf {
    let copy = scratch().join("app");
    fs::copy(program, &copy).unwrap();
    copy
}
