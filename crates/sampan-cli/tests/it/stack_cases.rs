//! Records each program in `tests/stack-cases` and compares its stacks with the known ones.
//!
//! docs/testing.md describes the files of a case.

use std::env::consts::ARCH;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use sampan_testkit::{
    Folded, Guest, Test, User, guest, repository, sampan_path, scratch, skip, succeed, tool,
};

/// The part of the samples that the expected patterns must hold together, and each of them alone.
const SHARE_OF_ALL: f64 = 0.9;
const SHARE_OF_EACH: f64 = 0.2;
/// Starts a pattern of right stacks that need not have a share of their own.
const OPTIONAL: &str = "? ";
/// Starting and ending a process is no case's subject, and takes long in a guest. Nor is a guest's shell.
const SCAFFOLDING: [&str; 4] = [";_dl_start;", "execve", ";do_exit_[k]", ";[busybox]"];
/// A guest's loader has no names, so its start shows only as a stack's root.
const UNNAMED_LOADER: &str = "[ld-linux-aarch64.so.1]";
/// Where `scripts/guests` leaves the cases that it built, each with what its build printed.
const GUEST_BUILDS: &str = "/built/stack-cases";
const SETTINGS: [&str; 6] = ["arch", "env", "guest", "record", "tools", "user"];

#[derive(Clone)]
struct Case {
    name: String,
    folder: PathBuf,
}

impl Case {
    fn lines(&self, file: &str) -> Vec<String> {
        let text = fs::read_to_string(self.folder.join(file)).unwrap_or_default();
        let meaningful = |line: &&str| !line.is_empty() && !line.starts_with('#');
        text.lines().filter(meaningful).map(str::to_owned).collect()
    }

    /// The words after `key:` in the `settings` file.
    fn setting(&self, key: &str) -> Vec<String> {
        let mut words = Vec::new();
        for line in self.lines("settings") {
            let setting = line.split_once(':').filter(|(name, _)| SETTINGS.contains(name));
            let (name, value) = setting.unwrap_or_else(|| panic!("unknown setting: {line}"));
            if name == key {
                words.extend(value.split_whitespace().map(str::to_owned));
            }
        }
        words
    }

    /// Gives the output folder and what the build printed.
    fn build(&self) -> (PathBuf, String) {
        if guest().is_some() {
            let out = Path::new(GUEST_BUILDS).join(&self.name);
            return (out, fs::read_to_string(self.printed_for_guest()).unwrap());
        }
        let out = scratch();
        let build = succeed(Command::new("bash").arg(self.folder.join("build.sh")).arg(&out));
        (out, build.stdout)
    }

    fn printed_for_guest(&self) -> PathBuf {
        Path::new(GUEST_BUILDS).join(format!("{}.printed", self.name))
    }

    fn check(&self, user: User) {
        let architectures = self.setting("arch");
        if !architectures.is_empty() && !architectures.iter().any(|name| name == ARCH) {
            skip(format!("only for {}", architectures.join(" and ")));
        }
        for name in self.setting("tools") {
            tool(&name);
        }
        // Made before the build, so that a test that needs root skips at once.
        let mut record = user.command("sh");
        let sampan = user.command(sampan_path()).get_program().to_owned();
        let (out, printed) = self.build();
        succeed(Command::new("chmod").args(["-R", "a+rwX"]).arg(&out));

        // The build prints its command quoted for a shell. The shell only splits it and is gone.
        let command = printed.lines().last().expect("a build that prints the command to profile");
        let flags = self.setting("record").join(" ");
        let variables = self.setting("env").join(" ");
        let script = format!(r#"exec env {variables} "$0" record -o "$1" {flags} -- {command}"#);
        let recording = scratch().join("perf.data");
        record.current_dir(&out).env("out", &out).arg("-c").arg(script).arg(sampan).arg(&recording);
        eprintln!("{}", succeed(&mut record).stderr);

        // Weights are periods, since a counter of cycles begins with a burst of short ones.
        let flags = ["report", "--format=folded", "--exclude=[unsampled]", "-i"];
        let report = succeed(user.sampan().args(flags).arg(&recording));
        crate::perf_maps::remove_those_of(&recording);
        self.judge(&report.stdout);
    }

    fn judge(&self, report: &str) {
        let (expected, rejected) = (self.lines("expect"), self.lines("reject"));
        assert!(!expected.is_empty(), "{} expects nothing", self.name);
        assert!(!rejected.is_empty(), "{} rejects nothing", self.name);
        let (whole, own) = (Folded::parse(report), own_stacks(report));
        for pattern in rejected {
            whole.assert_absent(&pattern);
            own.assert_absent(&pattern);
        }
        if !self.setting("record").contains(&"--infer-stacks".to_owned()) {
            whole.assert_absent(r"\[inferred");
        }
        for pattern in expected.iter().filter(|pattern| !pattern.starts_with(OPTIONAL)) {
            own.assert_share(pattern, SHARE_OF_EACH);
        }
        let all: Vec<_> = expected.iter().map(|it| it.trim_start_matches(OPTIONAL)).collect();
        own.assert_share(&all.join("|"), SHARE_OF_ALL);
    }

    fn tests(self) -> Vec<Test> {
        let needs_root = self.lines("settings").contains(&"user: root".to_owned());
        let users = if needs_root { &[User::Root][..] } else { &[User::Root, User::Ordinary] };
        let test = |&user: &User| {
            let case = self.clone();
            let test = Test::new(format!("{}::as_{user}", self.name), move || case.check(user));
            // Emulation is slow, so a guest runs a case once, as the user who may do least.
            let in_guest = users.last() == Some(&user) && self.printed_for_guest().exists();
            if in_guest { test.also_in(Guest::FourCpus) } else { test }
        };
        users.iter().map(test).collect()
    }
}

/// The stacks without the kernel's frames, which a busy machine's interrupts add to any of them.
fn own_stacks(report: &str) -> Folded {
    let lines = report.lines().filter(|line| !SCAFFOLDING.iter().any(|it| line.contains(it)));
    let lines = lines.filter(|line| {
        !line.split(';').nth(1).is_some_and(|root| root.starts_with(UNNAMED_LOADER))
    });
    let own = lines.filter_map(|line| line.rsplit_once(' ')).map(|(stack, samples)| {
        let frames: Vec<_> = stack.split(';').filter(|frame| !frame.ends_with("_[k]")).collect();
        format!("{} {samples}\n", frames.join(";"))
    });
    Folded::parse(&own.collect::<String>())
}

fn discover() -> Vec<Test> {
    let entries = fs::read_dir(repository("tests/stack-cases")).unwrap().map(Result::unwrap);
    entries
        .filter(|entry| entry.path().is_dir())
        .map(|entry| Case { name: entry.file_name().into_string().unwrap(), folder: entry.path() })
        .flat_map(Case::tests)
        .collect()
}

sampan_testkit::tests![..discover()];
