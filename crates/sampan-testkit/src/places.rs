//! Where things are: the checkout, the command, other tools, the corpus and scratch folders.

use std::env;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use rustix::fs::Access;
use tempfile::TempDir;

use crate::{skip, succeed};

pub(crate) const CHECKOUT_VARIABLE: &str = "SAMPAN_TEST_CHECKOUT";
pub(crate) const SAMPAN_VARIABLE: &str = "SAMPAN_TEST_COMMAND";
const FOLDER_VARIABLE: &str = "SAMPAN_TEST_FOLDER";
const CACHE_VARIABLE: &str = "SAMPAN_TEST_CACHE";

static CHECKOUT: OnceLock<PathBuf> = OnceLock::new();

fn path_in(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from)
}

pub(crate) fn set_checkout(built_in: &Path) {
    CHECKOUT.get_or_init(|| path_in(CHECKOUT_VARIABLE).unwrap_or_else(|| built_in.to_owned()));
}

/// A path in the checkout. Guests and tests run as another user see only `tests/`.
pub fn repository(path: impl AsRef<Path>) -> PathBuf {
    CHECKOUT.get().expect("a test run by sampan_testkit::main!").join(path)
}

/// The folder of other people's recordings, `../shared/corpus`. Skips without it.
pub fn corpus() -> PathBuf {
    let folder = repository("../shared/corpus").canonicalize();
    folder.unwrap_or_else(|_| skip("no ../shared/corpus beside the checkout"))
}

/// Each file of the [`corpus`] with its totals: samples, period sum, mappings, names, branches and events.
pub fn corpus_manifest() -> Vec<(PathBuf, Vec<u64>)> {
    let text = fs::read_to_string(corpus().join("manifest.tsv")).unwrap();
    let row = |line: &str| {
        let mut columns = line.split('\t');
        let path = corpus().join(columns.next().unwrap());
        (path, columns.take(6).map(|total| total.parse().unwrap()).collect())
    };
    text.lines().skip(1).map(row).collect()
}

/// The `sampan` command, for the tests of `sampan-cli`.
pub fn sampan() -> Command {
    Command::new(sampan_path())
}

/// The path of the `sampan` command, for the tests of `sampan-cli`.
pub fn sampan_path() -> PathBuf {
    path_in(SAMPAN_VARIABLE).expect("only the tests of sampan-cli have the command")
}

/// Where `scripts/test` keeps what it downloads and builds.
pub(crate) fn cache() -> PathBuf {
    path_in(CACHE_VARIABLE).unwrap_or_else(|| {
        let home = path_in("HOME").unwrap_or_default();
        path_in("XDG_CACHE_HOME").unwrap_or(home.join(".cache")).join("sampan-tests")
    })
}

/// Finds a program in the tools cache or on `PATH`, or checks that an absolute path exists.
///
/// Without it the test is skipped, or fails if `CI=true`.
pub fn tool(name: &str) -> PathBuf {
    if name.starts_with('/') && Path::new(name).exists() {
        return name.into();
    }
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = [cache().join("bin")].into_iter().chain(env::split_paths(&path));
    let runnable =
        |file: &PathBuf| file.is_file() && rustix::fs::access(file, Access::EXEC_OK).is_ok();
    folders.map(|folder| folder.join(name)).find(runnable).unwrap_or_else(|| {
        let reason = format!("{name} is not installed; scripts/test installs what the tests need");
        assert!(env::var_os("CI").is_none_or(|value| value != "true"), "{reason}");
        skip(reason)
    })
}

/// Node, about to run a script of `crates/sampan-profile/tests/browser` that drives Chromium.
pub fn browser(script: &str) -> Command {
    let playwright = tool("playwright-core").canonicalize().unwrap();
    let mut node = Command::new(tool("node"));
    node.env("NODE_PATH", playwright.ancestors().nth(2).unwrap());
    node.arg(repository("crates/sampan-profile/tests/browser").join(script)).arg(tool("chromium"));
    node
}

/// The distribution's perf, which on Debian 12 is 6.1.
pub fn perf_6_1() -> PathBuf {
    tool("perf")
}

/// perf 6.12, from the tools cache.
pub fn perf_6_12() -> PathBuf {
    tool("perf-6.12")
}

/// The `pmu-events/arch` folder of perf 6.12's source, from the tools cache.
pub fn perf_tables() -> PathBuf {
    tool(&cache().join("pmu-events-6.12").to_string_lossy())
}

/// A new, empty folder that every user can write. It is removed when the test ends.
pub fn scratch() -> PathBuf {
    open_folder(&test_folder(), "").keep()
}

/// A folder that `make` fills once in a run of the test binary, for all tests that give this `name`.
pub fn made_once(name: &str, make: impl FnOnce(&Path)) -> PathBuf {
    let folder = test_folder().with_file_name(name);
    let lock = fs::File::create(folder.with_extension("lock")).expect("a writable folder");
    lock.lock().expect("a lock");
    let done = folder.with_extension("done");
    if !done.exists() {
        fs::create_dir_all(&folder).expect("a writable folder");
        make(&folder);
        fs::write(done, "").expect("a writable folder");
    }
    folder
}

pub(crate) fn test_folder() -> PathBuf {
    path_in(FOLDER_VARIABLE).expect("a test run by sampan_testkit::main!")
}

/// Makes `folder` a test's home, so that it neither reads nor fills the caches of the real one.
pub(crate) fn give_folder(test: &mut Command, folder: &Path) {
    let rustup = path_in("RUSTUP_HOME").or_else(|| Some(path_in("HOME")?.join(".rustup")));
    test.envs(rustup.map(|folder| ("RUSTUP_HOME", folder)));
    test.env(CACHE_VARIABLE, cache()).env(FOLDER_VARIABLE, folder).env("HOME", folder);
    test.env_remove("XDG_CACHE_HOME").env_remove("DEBUGINFOD_URLS");
}

pub(crate) fn open_folder(parent: &Path, prefix: &str) -> TempDir {
    let keep = env::var_os("SAMPAN_TEST_KEEP").is_some();
    let folder = tempfile::Builder::new().prefix(prefix).disable_cleanup(keep).tempdir_in(parent);
    let folder = folder.expect("a temporary folder");
    fs::set_permissions(&folder, Permissions::from_mode(0o777)).expect("a folder of our own");
    folder
}

/// Copies a file or a folder so that every user can read it.
pub(crate) fn copy(from: &Path, to: &Path) {
    let public = fs::metadata(from).is_ok_and(|file| file.permissions().mode() & 0o005 == 0o005);
    if public && fs::hard_link(from, to).is_ok() {
        return;
    }
    // Were we to write a program ourselves, a fork on another thread could hold it open for
    // writing, and running it would fail with ETXTBSY.
    succeed(Command::new("cp").arg("-RL").arg(from).arg(to));
    succeed(Command::new("chmod").args(["-R", "a+rX"]).arg(to));
}
