//! Takes command-line arguments out of a profile, since they hold tokens and passwords and reports get shared.
//!
//! What stays is the program and an interpreter's script. A word that might be anything else is left out.

mod interpreters;
mod programs;

use std::sync::Arc;

use rustc_hash::FxHashMap;
use sampan_data::{Pid, Warning};

pub use self::programs::program_of_command;
use self::programs::{Binaries, Evidence, NAME_BYTES, plain_start, with_script};
use crate::model::catalog::{Catalog, FunctionRow, text};
use crate::model::interner::Interner;
use crate::{Facts, Profile, Thread, stable_sort};

/// A shorter word of an argument may be in a thread's name by chance.
const QUOTED_BYTES: usize = 4;
/// The titles of targets that are no commands, as the recorder words them.
const OTHER_TARGETS: [&str; 3] = ["cgroup ", "CPUs ", "the whole machine"];

impl Profile {
    /// This profile with no arguments in its title, its processes, its threads' names and its warnings.
    ///
    /// Stacks keep their [ids](crate::Stack::id).
    #[doc(hidden)]
    pub fn without_arguments(&self) -> Profile {
        let old = self.catalog.threads.items();
        let paths: Vec<_> = self.catalog.modules.items().iter().map(|it| text(&it.path)).collect();
        let binaries = Binaries::new(paths.iter().map(|path| &**path));
        let new = cut_threads(old, &binaries);

        let mut profile = self.clone();
        let changed = old.iter().zip(&new).filter(|(old, new)| old.process != new.process);
        let programs: FxHashMap<_, _> =
            changed.map(|(old, new)| (old.process(), new.process())).collect();
        let title = self.facts.command.as_deref().map(|title| {
            let known = programs.get(title).map(|&program| program.to_owned());
            match &self.facts.shared_title {
                Some(shared) if shared != title => shared.clone(),
                chosen => {
                    known.or(chosen.clone()).unwrap_or_else(|| cut_title(title, &new, &binaries))
                }
            }
        });
        let whole = self.facts.command.as_deref().zip(title.as_deref());
        let lines =
            whole.into_iter().chain(programs.iter().map(|(&line, &program)| (line, program)));
        let names = old.iter().zip(&new).map(|(old, new)| (old.name(), new.name()));
        let names = names.filter(|(old, new)| old != new);
        let warnings = cut_warnings(&self.facts.warnings, lines.chain(names));
        profile.facts =
            Facts { shared_title: title.clone(), command: title, warnings, ..profile.facts };

        if old != new {
            let mut threads = Interner::default();
            let moved: Vec<_> = new.iter().map(|thread| threads.intern(thread.clone())).collect();
            profile.catalog = Arc::new(Catalog { threads, ..(*self.catalog).clone() });
            let withheld = Arc::make_mut(&mut profile.withheld);
            for entry in Arc::make_mut(&mut profile.entries).iter_mut().chain(withheld) {
                entry.context.thread = moved[entry.context.thread as usize];
            }
        }
        if self.catalog.functions.items().iter().any(|it| cut_folded_field(&it.name).is_some()) {
            let functions = &mut Arc::make_mut(&mut profile.catalog).functions;
            for (row, id) in std::mem::take(functions).items().iter().zip(0..) {
                let mut name = cut_folded_field(&row.name).unwrap_or(row.name.to_string());
                // Frames refer to functions by index, so no two may become one.
                while functions.intern(FunctionRow { name: name.as_str().into(), ..row.clone() })
                    != id
                {
                    name.push('\'');
                }
            }
        }
        profile
    }
}

/// py-spy's folded stacks begin with `process 12:"python app.py --token x"`, for the process and each ancestor.
fn cut_folded_field(field: &str) -> Option<String> {
    let (pid, line) = field.strip_prefix("process ")?.split_once(":\"")?;
    let words: Vec<_> = line.trim_end_matches('"').split(' ').collect();
    Some(format!("process {pid}:\"{}\"", with_script(plain_start(words[0]), &words[1..], false)))
}

fn cut_threads(threads: &[Thread], binaries: &Binaries<'_>) -> Vec<Thread> {
    // For each process, the names of its threads, with those of the main thread first.
    let mut names = FxHashMap::<Pid, Vec<&str>>::default();
    let is_main = |thread: &&Thread| thread.tid == thread.pid.main_thread();
    for thread in threads.iter().filter(is_main).chain(threads.iter().filter(|it| !is_main(it))) {
        names.entry(thread.pid).or_default().push(&thread.name);
    }
    let mut programs = FxHashMap::<(Pid, &str), Arc<str>>::default();
    let cut = threads.iter().map(|thread| {
        // Folded stacks have no processes.
        if thread.pid == Pid::NONE && thread.name == thread.process {
            let name: Arc<str> =
                cut_folded_field(&thread.name).map_or(thread.name.clone(), Into::into);
            let (process, command_line) = (name.clone(), name.clone());
            return Thread { name, process, command_line, ..thread.clone() };
        }
        let evidence = Evidence { binaries, threads: &names[&thread.pid] };
        let process = (programs.entry((thread.pid, &thread.command_line)))
            .or_insert_with(|| cut_process(&thread.command_line, evidence).into());
        let name = cut_name(&thread.name, &thread.command_line, process).into();
        Thread { name, process: process.clone(), command_line: process.clone(), ..thread.clone() }
    });
    cut.collect()
}

/// `line` is a command line as `/proc/PID/cmdline` has it, or one that was joined with spaces, or a thread's name.
fn cut_process(line: &str, evidence: Evidence<'_>) -> String {
    let words: Vec<_> = line.split_terminator('\0').collect();
    let is_exact = words.len() > 1;
    let words = if is_exact { words } else { line.trim_end_matches('\0').split(' ').collect() };
    let may_be_name = !line.contains('\0');
    if may_be_name && evidence.threads.contains(&line) {
        return line.into();
    }
    match evidence.program(&words, is_exact) {
        Some(program) => program,
        None if may_be_name && line.len() <= NAME_BYTES => line.into(),
        None => cut_name(evidence.threads.first().unwrap_or(&""), line, "").into(),
    }
}

/// A program that sets its title, as npm does, also gives the start of that title to its thread as a name.
fn cut_name<'a>(name: &'a str, line: &str, program: &str) -> &'a str {
    let start = plain_start(name);
    if name == line || program.contains(name) || start == name {
        return name;
    }
    // A title may quote any word of an argument, and join it to anything.
    let (rest, is_cut_short) = (&name[start.len()..], name.len() >= NAME_BYTES);
    let arguments = line.split('\0').skip(1).filter(|argument| !program.contains(argument));
    let mut words = arguments.flat_map(|it| it.split(|c: char| !c.is_alphanumeric()));
    let is_quoted = |word: &str| {
        let least = if is_cut_short { QUOTED_BYTES } else { word.len() };
        let mut starts = (least..=word.len().min(NAME_BYTES)).filter_map(|end| word.get(..end));
        word.len() >= QUOTED_BYTES && (rest.contains(word) || starts.any(|it| rest.ends_with(it)))
    };
    // A number after a colon counts threads, as in `kworker/0:1`.
    let is_numbered = |after: &str| after.starts_with(|c: char| c.is_ascii_digit());
    let has_fields = name.contains([' ', '=']) || !name.split(':').skip(1).all(is_numbered);
    if line.starts_with(name) && has_fields || words.any(is_quoted) {
        return start;
    }
    let Some((first, rest)) = name.split_once(' ') else { return name };
    let is_argument = |word: &str| {
        let value = word.rsplit('=').next().filter(|value| !value.is_empty()).unwrap_or(word);
        let mut arguments =
            line.split('\0').skip(1).flat_map(|it| [it, it.rsplit('=').next().unwrap_or(it)]);
        arguments
            .any(|it| it == value || is_cut_short && name.ends_with(word) && it.starts_with(value))
    };
    // A number counts threads, as in `worker 4`, far more often than it repeats an argument.
    let mut words = rest
        .split(' ')
        .filter(|word| word.len() > 3 || word.contains(|c: char| !c.is_ascii_digit()));
    if words.any(is_argument) { first } else { name }
}

/// For a title that does not say what of it may be shared: perf's command line, or the title of an older recording.
fn cut_title(title: &str, threads: &[Thread], binaries: &Binaries<'_>) -> String {
    if OTHER_TARGETS.iter().any(|start| title.starts_with(start)) {
        return title.into();
    }
    let task = title.split_once(": ").and_then(|(task, _)| task.split_once(' '));
    if let Some((kind @ ("process" | "thread"), Ok(id))) =
        task.map(|(kind, id)| (kind, id.parse::<u32>()))
    {
        let thread = threads.iter().find(|it| it.pid.get() == id || it.tid.get() == id);
        return thread.map_or(format!("{kind} {id}"), |it| format!("{kind} {id}: {}", it.process));
    }
    let names: Vec<_> = threads.iter().map(Thread::name).collect();
    let evidence = Evidence { binaries, threads: &names };
    let words: Vec<_> = title.split(' ').collect();
    // What perf or env ran is the first of their words that names a program in the profile.
    let tool = words[0].rsplit('/').next().unwrap_or_default();
    if tool == "env" || tool.contains("perf") && words.contains(&"record") {
        let is_program = |word: &&str| plain_start(word) == *word && evidence.knows(word);
        let start = words.iter().skip(1).position(is_program);
        if let Some(program) = start.and_then(|start| evidence.program(&words[start + 1..], false))
        {
            return program;
        }
    }
    evidence.program(&words, false).unwrap_or_else(|| match plain_start(words[0]) {
        whole if whole == words[0] => with_script(whole, &words[1..], false),
        start => start.into(),
    })
}

/// `lines` are command lines, each with what may stay of it.
fn cut_warnings<'a>(
    warnings: &[Warning],
    lines: impl Iterator<Item = (&'a str, &'a str)>,
) -> Vec<Warning> {
    let longest = warnings.iter().map(|warning| warning.len()).max().unwrap_or(0);
    let mut lines: Vec<_> =
        lines.filter(|(line, _)| line.len() <= longest && line.contains(' ')).collect();
    // One command line may be the start of another.
    stable_sort::by_key(&mut lines, |(line, _)| std::cmp::Reverse(line.len()));
    let cut = |warning: &Warning| {
        let quoted = lines.iter().filter(|(line, _)| warning.contains(line));
        let text =
            quoted.fold(warning.to_string(), |text, (line, program)| text.replace(line, program));
        Warning::new(warning.kind(), text)
    };
    warnings.iter().map(cut).collect()
}

/// The program and an interpreter's script, of a process that is running, as far as `/proc` vouches for them.
pub fn program_of_process(pid: Pid, words: &[std::ffi::OsString]) -> String {
    let line: String = words.iter().map(|word| word.to_string_lossy() + "\0").collect();
    let path = std::fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default();
    let name = std::fs::read(format!("/proc/{pid}/comm")).unwrap_or_default();
    let (path, name) = (path.to_string_lossy(), text(&name));
    let binaries = Binaries::new([&*path]);
    cut_process(&line, Evidence { binaries: &binaries, threads: &[name.trim_end_matches('\n')] })
}
