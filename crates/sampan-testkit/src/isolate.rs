//! Runs each test in a process of its own: the side that starts it, and the side that is started.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, ExitStatus, Stdio};
use std::sync::{OnceLock, mpsc};
use std::time::Duration;
use std::{env, thread};

use libtest_mimic::{Completion, Failed};
use rustix::process::{self, Pid, Signal, WaitId, WaitIdOptions};
use tempfile::TempDir;

use crate::machine::Machine;
use crate::places::{self, open_folder};
use crate::user::{User, is_root};

const TEST_VARIABLE: &str = "SAMPAN_TEST_NAME";
const RERUN_VARIABLE: &str = "SAMPAN_TEST_RERUN";
const SKIP_FILE: &str = "skipped";

/// How long a stress test goes on: `SAMPAN_STRESS_SECONDS`, or two seconds.
pub fn stress_time() -> Duration {
    let seconds = |text: String| text.parse().expect("SAMPAN_STRESS_SECONDS is a whole number");
    Duration::from_secs(env::var("SAMPAN_STRESS_SECONDS").map_or(2, seconds))
}

fn time_limit() -> Duration {
    Duration::from_secs(300) + stress_time()
}

/// One run of a test binary.
pub(crate) struct Run {
    folder: TempDir,
    sampan: Option<PathBuf>,
    capture: bool,
    public_copies: OnceLock<PathBuf>,
}

impl Run {
    pub(crate) fn new(sampan: Option<PathBuf>, capture: bool) -> Self {
        let folder = open_folder(&env::temp_dir(), "sampan-test-");
        Self { folder, sampan, capture, public_copies: OnceLock::new() }
    }

    pub(crate) fn test(
        &self,
        name: &str,
        user: Option<User>,
        machine: Option<Machine>,
    ) -> Result<Completion, Failed> {
        if (user == Some(User::Root) || machine.is_some()) && !is_root() {
            return Ok(Completion::ignored_with("needs root"));
        }
        let folder = open_folder(self.folder.path(), "");
        let mut command = self.command(user)?;
        if let Some(machine) = machine {
            command = self.simulated(machine, user, &command);
        }
        command.env(TEST_VARIABLE, name).stdin(Stdio::null()).process_group(0);
        places::give_folder(&mut command, folder.path());
        let log = folder.path().join("output");
        if self.capture {
            let file = File::create(&log)?;
            command.stdout(file.try_clone()?).stderr(file);
        }

        let verdict = match run_with_time_limit(&mut command)? {
            Some(status) if status.success() => {
                let reason = fs::read_to_string(folder.path().join(SKIP_FILE));
                return Ok(reason.map_or(Completion::Completed, Completion::ignored_with));
            }
            Some(status) => format!("the test ended with {status}"),
            None => format!("the test was killed after {:?}", time_limit()),
        };
        let output = fs::read(log).unwrap_or_default();
        Err(format!("{}{verdict}", String::from_utf8_lossy(&output)).into())
    }

    fn command(&self, user: Option<User>) -> Result<Command, Failed> {
        if user == Some(User::Ordinary) && is_root() {
            let copies = self.public_copies.get_or_init(|| self.make_public_copies());
            let mut command = User::Ordinary.command(copies.join("it"));
            command.current_dir(copies).env(places::CHECKOUT_VARIABLE, copies);
            // The copy of a node from conda-forge still looks for this file in the cache, and stops if it may not.
            command.env("OPENSSL_CONF", "/dev/null");
            command.envs(
                self.sampan.as_ref().map(|_| (places::SAMPAN_VARIABLE, copies.join("sampan"))),
            );
            return Ok(command);
        }
        let mut command = Command::new(env::current_exe()?);
        command.envs(self.sampan.as_ref().map(|path| (places::SAMPAN_VARIABLE, path)));
        Ok(command)
    }

    /// `test` on a simulated machine, which root must build before it becomes the user.
    fn simulated(&self, machine: Machine, user: Option<User>, test: &Command) -> Command {
        let mut command = Command::new(places::repository("tests/machines/simulate"));
        command.arg("--shim").arg(self.folder.path().join("simulator.so"));
        command.args((user == Some(User::Ordinary)).then_some("--user"));
        command.arg(machine.to_string()).arg(test.get_program());
        command.envs(test.get_envs().filter_map(|(name, value)| Some((name, value?))));
        if let Some(folder) = test.get_current_dir() {
            command.current_dir(folder);
        }
        command
    }

    /// The checkout may lie in root's home, where nobody else can look.
    fn make_public_copies(&self) -> PathBuf {
        let folder = open_folder(self.folder.path(), "checkout-").keep();
        places::copy(&env::current_exe().expect("the test binary's path"), &folder.join("it"));
        places::copy(&places::repository("tests"), &folder.join("tests"));
        crate::runtimes::copy_into(&folder);
        if let Some(sampan) = &self.sampan {
            places::copy(sampan, &folder.join("sampan"));
        }
        folder
    }
}

/// Gives `None` if the time ran out. Either way, nothing of the command's process group survives.
fn run_with_time_limit(command: &mut Command) -> Result<Option<ExitStatus>, Failed> {
    let mut child = command.spawn()?;
    let pid = Pid::from_child(&child);
    let (exited, exit) = mpsc::channel();
    let in_time = thread::scope(|scope| {
        scope.spawn(|| {
            // Left unreaped, the child keeps its id from being reused before the kill.
            let _ =
                process::waitid(WaitId::Pid(pid), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT);
            let _ = exited.send(());
        });
        let in_time = exit.recv_timeout(time_limit()).is_ok();
        let _ = process::kill_process_group(pid, Signal::KILL);
        in_time
    });
    let status = child.wait()?;
    Ok(in_time.then_some(status))
}

/// The name of the test that this process was started for.
pub(crate) fn assigned_test() -> Option<String> {
    env::var(TEST_VARIABLE).ok()
}

pub(crate) fn run_here(body: &dyn Fn()) -> ExitCode {
    // Ctrl-C reaches only the harness, since a test has a process group of its own.
    let _ = process::set_parent_process_death_signal(Some(Signal::KILL));
    match panic::catch_unwind(AssertUnwindSafe(body)) {
        Err(payload) if !payload.is::<Skipped>() => ExitCode::FAILURE,
        _ => ExitCode::SUCCESS,
    }
}

struct Skipped;

/// Ends the test, which counts as ignored with this reason. Call it on the test's own thread.
pub fn skip(reason: impl AsRef<str>) -> ! {
    fs::write(places::test_folder().join(SKIP_FILE), reason.as_ref()).expect("a writable folder");
    panic::resume_unwind(Box::new(Skipped))
}

/// Skips the test for want of something that CI must have, and so fails it if `CI=true`.
#[track_caller]
pub fn lack(reason: impl AsRef<str>) -> ! {
    // A test that was started as the ordinary user is meant to have no rights.
    let is_ci = env::var_os("CI").is_some_and(|value| value == "true");
    assert!(
        !is_ci || rustix::process::geteuid().as_raw() == crate::user::NOBODY,
        "{}",
        reason.as_ref()
    );
    skip(reason)
}

/// Starts the current test again, after the words of `wrapper`, and runs `body` only there.
///
/// Gives the output of that process, which must succeed. Variables can be set with `env`.
///
/// ```no_run
/// let output = sampan_testkit::rerun(&["strace", "-c"], || println!("traced"));
/// assert!(output.stdout.contains("traced"));
/// ```
pub fn rerun(wrapper: &[impl AsRef<OsStr>], body: impl FnOnce()) -> crate::Output {
    if env::var_os(RERUN_VARIABLE).is_some() {
        body();
        std::process::exit(0);
    }
    let binary = env::current_exe().expect("the test binary's path");
    let mut words = wrapper.iter().map(|word| Path::new(word.as_ref())).chain([binary.as_path()]);
    let mut command = Command::new(words.next().expect("at least the binary"));
    let output = crate::succeed(command.args(words).env(RERUN_VARIABLE, "1"));
    if let Ok(reason) = fs::read_to_string(places::test_folder().join(SKIP_FILE)) {
        skip(reason);
    }
    output
}
