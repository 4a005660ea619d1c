//! Cuts a command line down to its program and an interpreter's script.
//!
//! A process can overwrite its `argv`, as `setproctitle` does, and some command lines come as one string. So a word
//! counts as the program only if a binary or a thread of that name vouches for it.

use rustc_hash::FxHashMap;

use super::interpreters::{is_interpreter, script};

/// The kernel keeps this many bytes of a thread's name: `TASK_COMM_LEN`, less its zero.
pub(super) const NAME_BYTES: usize = 15;
/// The most spaces that are tried as a part of the program's path.
const MOST_SPACES: usize = 8;

/// The paths of binaries, by their file names without a version.
#[derive(Default)]
pub(super) struct Binaries<'a>(FxHashMap<&'a str, Vec<&'a str>>);

impl<'a> Binaries<'a> {
    pub(super) fn new(paths: impl IntoIterator<Item = &'a str>) -> Self {
        let mut binaries = Self::default();
        for path in paths {
            binaries.0.entry(stem(path)).or_default().push(path);
        }
        binaries
    }

    /// Whether `text` is the path of one, or the end of it.
    fn has_path(&self, text: &str) -> bool {
        let end = text.trim_start_matches("../").trim_start_matches("./");
        self.0.get(stem(text)).is_some_and(|paths| paths.iter().any(|path| path.ends_with(end)))
    }
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// A link such as `python3` leads to `python3.12`.
fn stem(path: &str) -> &str {
    file_name(path).trim_end_matches(|c: char| c.is_ascii_digit() || c == '.')
}

/// As much of the start of `text` as could be an ordinary path.
pub(super) fn plain_start(text: &str) -> &str {
    &text
        [..text.find(|c: char| !c.is_alphanumeric() && !"/._-+~".contains(c)).unwrap_or(text.len())]
}

/// What can vouch for a program's name.
#[derive(Clone, Copy)]
pub(super) struct Evidence<'a> {
    pub(super) binaries: &'a Binaries<'a>,
    /// The names of threads. After `exec`, a thread has the start of the program's file name.
    pub(super) threads: &'a [&'a str],
}

impl Evidence<'_> {
    /// Whether a binary or a thread has the file name of `path`.
    pub(super) fn knows(&self, path: &str) -> bool {
        let name = file_name(path);
        !name.is_empty()
            && (self.binaries.0.contains_key(stem(name)) || self.threads.contains(&name))
    }

    /// The program and its script, unless nothing vouches for the program.
    ///
    /// `is_exact` says that the words are those of `argv`, and were not split at spaces.
    pub(super) fn program(&self, words: &[&str], is_exact: bool) -> Option<String> {
        let most = words.len().min(if is_exact { 1 } else { MOST_SPACES + 1 });
        let mut paths = (1..=most).rev().map(|count| (words[..count].join(" "), &words[count..]));
        if let Some((path, rest)) = paths.find(|(path, _)| self.binaries.has_path(path)) {
            return Some(with_script(&path, rest, is_exact));
        }
        let (first, rest) = words.split_first()?;
        let path = plain_start(first);
        let rest = if path == *first { rest } else { &[] };
        (self.knows(path) || is_interpreter(file_name(path)))
            .then(|| with_script(path, rest, is_exact))
    }
}

/// `program` is known to be one, and `rest` are its arguments.
pub(super) fn with_script(program: &str, rest: &[&str], is_exact: bool) -> String {
    let name = file_name(program);
    // `env` only sets variables. Without exact words, what follows a variable may be more of its value.
    if name == "env" {
        let is_setting = |word: &&&str| word.contains('=') && !word.starts_with('-') && is_exact;
        let rest = &rest[rest.iter().take_while(is_setting).count()..];
        return match rest.split_first() {
            Some((next, rest))
                if !next.starts_with('-') && !next.contains('=') && file_name(next) != name =>
            {
                with_script(next, rest, is_exact)
            }
            _ => program.into(),
        };
    }
    match script(name, rest, is_exact) {
        Some(script) => format!("{program} {script}"),
        None => program.into(),
    }
}

/// The program and an interpreter's script, of a command that is about to be run.
pub fn program_of_command(words: &[impl AsRef<std::ffi::OsStr>]) -> String {
    let words: Vec<_> = words.iter().map(|word| word.as_ref().to_string_lossy()).collect();
    let words: Vec<_> = words.iter().map(|word| &**word).collect();
    words.split_first().map_or_else(String::new, |(first, rest)| with_script(first, rest, true))
}
