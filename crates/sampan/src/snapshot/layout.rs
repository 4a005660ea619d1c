//! A snapshot as text and as JSON.

use std::collections::BTreeMap;
use std::{fmt, io};

use rustc_hash::FxHashMap;
use sampan_data::StackQuality;
use sampan_profile::{
    Frame, ModuleKind, Profile, TextColumn, TextTable, Thread, display_width, printable,
    quality_word, truncation_reason, write_json,
};
use serde_json::{Value, json};

use super::{Snapshot, TaskSnapshot, ThreadSnapshot};
use crate::pipeline::callchain::InferenceMarker;

/// A longer function name pushes only its own source location to the right.
const NAME_WIDTH: usize = 40;

impl Snapshot {
    /// Writes one line of JSON for each process. Of its command line, that has the program and an interpreter's script.
    pub fn write_json(&self, out: impl io::Write) -> io::Result<()> {
        self.write_json_from(&self.profile().without_arguments(), out)
    }

    /// As [`write_json`](Self::write_json), with whole command lines, although they may hold secrets.
    #[doc(hidden)]
    pub fn write_json_with_arguments(&self, out: impl io::Write) -> io::Result<()> {
        self.write_json_from(self.profile(), out)
    }

    /// `names` is the snapshot's profile, with or without arguments.
    fn write_json_from(&self, names: &Profile, mut out: impl io::Write) -> io::Result<()> {
        let named = |thread: &ThreadSnapshot<'_>| Some(names.stack(thread.stack?.id())?.thread());
        let threads: Vec<_> = self.threads().collect();
        for threads in threads.chunk_by(|one, next| one.pid() == next.pid()) {
            let process = json!({
                "pid": threads[0].pid().get(),
                "command": threads.last().and_then(named).map_or(command(threads), Thread::process),
                "threads": threads.iter().map(|it| thread_json(it, named(it))).collect::<Value>(),
                "tasks": self.tasks_of(threads[0].pid()).map(task_json).collect::<Value>(),
                "warnings": Vec::from_iter(self.warnings().iter().map(|it| it.as_str())),
            });
            write_json(&mut out, &process)?;
            out.write_all(b"\n")?;
        }
        Ok(())
    }

    fn tasks_of(&self, pid: sampan_data::Pid) -> impl Iterator<Item = &TaskSnapshot> {
        self.tasks().iter().filter(move |task| task.pid() == pid)
    }
}

fn task_json(task: &TaskSnapshot) -> Value {
    let frames = task.frames().iter().map(
        |it| json!({ "function": &*it.function, "file": it.file.as_deref(), "line": it.line }),
    );
    json!({ "name": task.name(), "wait_reason": task.wait_reason(), "frames": frames.collect::<Value>() })
}

/// Writes the tasks that wait at the same place together.
fn write_tasks<'a>(
    f: &mut fmt::Formatter<'_>,
    tasks: impl Iterator<Item = &'a TaskSnapshot>,
) -> fmt::Result {
    const MOST_NAMED: usize = 8;
    let mut groups: Vec<Vec<&TaskSnapshot>> = Vec::new();
    for task in tasks {
        let is_alike = |other: &TaskSnapshot| {
            other.wait_reason == task.wait_reason && other.frames == task.frames
        };
        match groups.iter_mut().find(|group| is_alike(group[0])) {
            Some(group) => group.push(task),
            None => groups.push(vec![task]),
        }
    }
    for group in groups {
        let names: Vec<_> =
            group.iter().take(MOST_NAMED).map(|task| printable(task.name())).collect();
        let (plural, more) = (
            if group.len() == 1 { "" } else { "s" },
            if group.len() > MOST_NAMED { ", ..." } else { "" },
        );
        let what = match group[0].wait_reason() {
            Some(reason) => format!("goroutine{plural} in {}", printable(reason)),
            None => format!("task{plural} suspended"),
        };
        writeln!(f, "\n{} {what}: {}{more}", group.len(), names.join(", "))?;
        let mut table = TextTable::new([TextColumn::left(), TextColumn::left()]).indent(4);
        for frame in group[0].frames() {
            let source = frame
                .file
                .as_ref()
                .zip(frame.line)
                .map(|(file, line)| format!("{}:{line}", printable(file)));
            table.row([&*printable(&frame.function), &source.unwrap_or_default()]);
        }
        write!(f, "{table}")?;
    }
    Ok(())
}

/// The command line comes with a stack, and a main thread that has exited has none. So the last thread is asked.
fn command<'a>(threads: &[ThreadSnapshot<'a>]) -> &'a str {
    threads.last().map_or("", ThreadSnapshot::command)
}

fn thread_json(thread: &ThreadSnapshot<'_>, named: Option<&Thread>) -> Value {
    let frame = |frame: Frame<'_>| {
        json!({
            "function": frame.function().name(),
            "module": frame.module().name(),
            "file": frame.file(),
            "line": frame.line(),
            "language": frame.language(),
            "kernel": is_kernel(&frame),
            "inlined": frame.is_inlined(),
        })
    };
    json!({
        "tid": thread.tid().get(),
        "name": named.map_or(thread.name(), Thread::name),
        "state": thread.activity().to_string(),
        "system_call": thread.system_call(),
        "stack": quality_word(thread.quality()),
        "frames": thread.frames().map(frame).collect::<Value>(),
    })
}

fn is_kernel(frame: &Frame<'_>) -> bool {
    frame.module().kind() == ModuleKind::Kernel
}

impl fmt::Display for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let threads: Vec<_> = self.threads().collect();
        for (index, threads) in threads.chunk_by(|one, next| one.pid() == next.pid()).enumerate() {
            let gap = if index == 0 { "" } else { "\n" };
            writeln!(f, "{gap}Process {}: {}", threads[0].pid(), printable(command(threads)))?;
            for group in groups(threads) {
                writeln!(f)?;
                write_group(f, &group)?;
            }
            write_tasks(f, self.tasks_of(threads[0].pid()))?;
        }
        Ok(())
    }
}

impl fmt::Display for ThreadSnapshot<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_group(f, &[*self])
    }
}

/// Groups the threads that would print alike. Running threads come first, and small groups before large ones.
fn groups<'a>(threads: &[ThreadSnapshot<'a>]) -> Vec<Vec<ThreadSnapshot<'a>>> {
    let mut groups = FxHashMap::<_, Vec<_>>::default();
    for thread in threads {
        let frames: Vec<_> =
            thread.frames().map(|it| (it.function(), it.file(), it.line())).collect();
        let key = (thread.activity(), thread.system_call(), thread.quality(), frames);
        groups.entry(key).or_default().push(*thread);
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_unstable_by_key(|group| (group[0].activity(), group.len(), group[0].tid()));
    groups
}

fn write_group(f: &mut fmt::Formatter<'_>, group: &[ThreadSnapshot<'_>]) -> fmt::Result {
    let first = &group[0];
    let plural = if group.len() == 1 { "" } else { "s" };
    write!(f, "{} thread{plural} {}", group.len(), first.activity())?;
    first.system_call().map_or(Ok(()), |call| write!(f, " in {call}"))?;
    writeln!(f, ": {}", members(group))?;

    let rows: Vec<_> =
        first.frames().map(|it| (printable(it.function().name()), source_location(it))).collect();
    let widths = rows.iter().map(|(name, _)| display_width(name));
    let width = widths.filter(|&width| width <= NAME_WIDTH).max().unwrap_or(0);
    let mut table =
        TextTable::new([TextColumn::left().max_width(width), TextColumn::left()]).indent(4);
    for recursion in rows.chunk_by(PartialEq::eq) {
        let (name, source) = &recursion[0];
        match recursion.len() {
            _ if name == InferenceMarker::CALLERS => table.row([name]),
            1 => table.row([&**name, source]),
            times => table.row([&**name, &format!("{source} ({times} times)")]),
        }
    }
    write!(f, "{table}")?;
    match first.quality() {
        _ if rows.is_empty() => writeln!(f, "    [no stack]"),
        StackQuality::Truncated(why) => writeln!(f, "    [truncated: {}]", truncation_reason(why)),
        _ => Ok(()),
    }
}

fn source_location(frame: Frame<'_>) -> String {
    let inlined = if frame.is_inlined() { " (inlined)" } else { "" };
    match (frame.file(), frame.line()) {
        _ if is_kernel(&frame) => "[kernel]".into(),
        (Some(file), Some(line)) => format!("{}:{line}{inlined}", printable(file)),
        _ => format!("{}{inlined}", printable(frame.module().name())),
    }
}

/// Such as `worker 7-9, 12; io 10`.
fn members(group: &[ThreadSnapshot<'_>]) -> String {
    let mut by_name = BTreeMap::<_, Vec<_>>::new();
    for thread in group {
        by_name.entry(thread.name()).or_default().push(thread.tid().get());
    }
    let list = |(name, tids): (&str, Vec<u32>)| {
        let runs = tids.chunk_by(|one, next| one + 1 == *next).map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        });
        format!("{} {}", printable(name), runs.collect::<Vec<_>>().join(", "))
    };
    by_name.into_iter().map(list).collect::<Vec<_>>().join("; ")
}
