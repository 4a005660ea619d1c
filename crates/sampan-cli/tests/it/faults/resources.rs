//! No locked memory, and no descriptors.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use sampan_testkit::{
    Folded, Output, User, program, require_root, sampan, sampan_path, scratch, succeed, tool,
};

use super::{Target, attaching_calls, complete};

/// A user's processes share a part of their allowance, so no other test may run as this one.
fn lone_user() -> u32 {
    1_000_000 + std::process::id()
}

fn limited(folder: &Path, limit: &str, sampan: &Path) -> Command {
    let mut command = Command::new(tool("prlimit"));
    command.current_dir(folder).arg(limit).arg(sampan);
    command
}

fn without_locked_memory_of_its_own_it_copies_less_and_then_says_what_to_raise() {
    require_root();
    if sampan_event::limits::paranoid_level() < Some(0) {
        sampan_testkit::skip("at paranoid level -1, rings have no limit");
    }
    let reachable = Path::new(User::Ordinary.sampan().get_program()).to_owned();
    let (folder, user) = (scratch(), lone_user());
    let without = || {
        let mut command = limited(&folder, "--memlock=0", &reachable);
        command.uid(user).gid(user);
        command
    };
    let output = complete(without().args(["record", "--"]).arg(program("phases")).arg("first"));
    assert!(output.status.success() && !output.stderr.contains("KiB of each stack"), "{output}");
    let report = succeed(sampan().current_dir(&folder).args(["report", "--format=folded"]));
    Folded::parse(&report.stdout).assert_share("^phases;_start;.*;first ", 0.5);
    let output =
        complete(without().args(["record", "--"]).arg(program("deep_recursion")).arg("varied"));
    assert!(output.status.success() && output.stderr.contains("KiB of each stack"), "{output}");

    let mut hoarder = Command::new(program("hoards_rings"));
    let _hoarder = Target::from(hoarder.uid(user).gid(user));
    let mut target = Target::from(Command::new(program("restless")).uid(user).gid(user));
    let before = fs::read(folder.join("perf.data")).unwrap();
    for call in attaching_calls().into_iter().filter(|call| !call.starts_with("trace")) {
        let needs_rings = call.starts_with("record") || call.starts_with("watch");
        let elsewhere = if call.contains("--every") { " -o other.data" } else { "" };
        let output = complete(without().args(target.words(&format!("{call}{elsewhere}"))));
        assert!(output.status.success() || output.stderr.contains("ulimit -l"), "{call}: {output}");
        assert!(
            output.status.success() != needs_rings || call.contains("--per-thread"),
            "{call}: {output}"
        );
        target.assert_free();
    }
    assert!(fs::read(folder.join("perf.data")).unwrap() == before);
}

/// Raises the limit until `call` gives a result that `is_whole` takes. Until then it must name the cure.
fn sweep(call: &[String], folder: &Path, mut is_whole: impl FnMut(&Output) -> bool) {
    // The loader needs one beside the standard three. Steps grow, since the need follows the CPUs.
    let limits = std::iter::successors(Some(4), |limit| Some(limit + 1 + limit / 14));
    for limit in limits.take_while(|&limit| limit < 20_000) {
        fs::write(folder.join("perf.data"), "earlier").unwrap();
        let mut command = limited(folder, &format!("--nofile={limit}"), &sampan_path());
        let output = complete(command.args(call));
        let is_kept = |name| fs::read(folder.join(name)).is_ok_and(|file| file == b"earlier");
        assert!(is_kept("perf.data") || is_kept("perf.data.old"), "{call:?} at {limit}: {output}");
        if is_whole(&output) {
            return assert!(limit > 4, "{call:?} needs no descriptors");
        }
        let told = output.stdout.clone() + &output.stderr;
        assert!(
            told.contains("ulimit -Hn") || told.contains("ulimit -n"),
            "{call:?} at {limit}: {output}"
        );
    }
    panic!("{call:?} never worked");
}

fn at_every_limit_on_descriptors_an_attach_works_or_says_what_to_raise() {
    let mut target = Target::start();
    for call in attaching_calls() {
        let call = target.words(call);
        sweep(&call, &scratch(), |output| {
            target.assert_free();
            let is_one_snapshot = call[0] == "snapshot" && call[2] != "--every";
            output.status.success()
                && !output.stderr.contains("ulimit")
                && (!is_one_snapshot || output.stdout.contains(" main "))
        });
    }
}

fn at_every_limit_on_descriptors_a_command_is_recorded_with_names_or_says_what_to_raise() {
    let (folder, restless) = (scratch(), program("restless"));
    let call =
        ["record", "-e", "cpu-clock:u", "--", restless.to_str().unwrap(), "60"].map(String::from);
    sweep(&call, &folder, |output| {
        output.status.code() == Some(7)
            && output.stderr.contains("  work\n")
            && !output.stderr.contains("ulimit")
    });
}

sampan_testkit::tests![
    without_locked_memory_of_its_own_it_copies_less_and_then_says_what_to_raise,
    at_every_limit_on_descriptors_an_attach_works_or_says_what_to_raise,
    at_every_limit_on_descriptors_a_command_is_recorded_with_names_or_says_what_to_raise,
];
