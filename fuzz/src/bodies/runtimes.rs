//! The recipes and the readers of the installed language runtimes, over arbitrary memory and captures.

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::{env, fs};

use bytes::Bytes;
use sampan_capture::{Inputs, Memory, Table, items};
use sampan_runtimes::frames::{FRAME, MOST_PARTS};
use sampan_runtimes::{Program, Runtime, RuntimeStack, Walker, recognise};
use sampan_stack::elf::Elf;

use super::cut;

/// The thread pointer, and the address of `PyCode_Type`. So one value passes most of the checks of a pointer.
const POINTER: u64 = 0x10000;
const LONGEST_READ: usize = 64 << 10;

/// Each runtime with its bias.
static RUNTIMES: LazyLock<Vec<(Box<dyn Runtime>, u64)>> = LazyLock::new(|| {
    let load = |path: PathBuf| {
        let elf = Elf::parse(Arc::new(Bytes::from(fs::read(path).ok()?))).ok()?;
        let program = Program::new(Arc::new(elf));
        let code_type = program.exported("PyCode_Type").map_or(0, |symbol| symbol.start);
        Some((recognise(&program)?.1.ok()?, POINTER.wrapping_sub(code_type)))
    };
    binaries().into_iter().filter_map(load).collect()
});

/// Those in the folder `runtimes`, which `scripts/fuzz` fills, or else Debian's.
fn binaries() -> Vec<PathBuf> {
    let list = |folder: &Path| {
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
        paths.sort_unstable();
        paths
    };
    let given = list(Path::new("runtimes"));
    if !given.is_empty() {
        return given;
    }
    let libraries = list(format!("/usr/lib/{}-linux-gnu", env::consts::ARCH).as_ref());
    let ruby = libraries.into_iter().find(|path| path.to_string_lossy().contains("/libruby-"));
    ["/usr/bin/python3", "/usr/bin/php"]
        .map(PathBuf::from)
        .into_iter()
        .chain(ruby)
        .chain(["/usr/bin/gofmt".into()])
        .collect()
}

/// Memory in which the same bytes repeat, so that nearly every pointer leads to some.
struct Repeated<'a>(&'a [u8]);

impl Memory for Repeated<'_> {
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> usize {
        if self.0.is_empty() || !(4096..1 << 63).contains(&address) {
            return 0;
        }
        let len = bytes.len().min(LONGEST_READ);
        let (before, after) = self.0.split_at(address as usize % self.0.len());
        let source = after.iter().chain(before).cycle();
        bytes[..len].iter_mut().zip(source).for_each(|(to, &from)| *to = from);
        len
    }
}

/// A byte that chooses the runtime and one that chooses what the rest is: memory, a capture, or a function's parts.
/// After `VM`, it is for the walkers of virtual machines.
pub fn runtimes(input: &[u8]) {
    match input.strip_prefix(b"VM") {
        Some(rest) => super::machines::walk(rest),
        None => frames_in_memory(input),
    };
}

/// The same. It gives how many frames the recipe has put out, or `None` without any runtime.
pub fn frames_in_memory(input: &[u8]) -> Option<usize> {
    let (&[index, choice], rest) = input.split_first_chunk()?;
    let (runtime, bias) = RUNTIMES.get(usize::from(index).checked_rem(RUNTIMES.len())?)?;
    let (runtime, bias, memory) = (&**runtime, *bias, &mut Repeated(rest));
    let read_source = |_: &str| Some(rest.to_vec());
    let table = Table::default();
    let mut walker = Walker::new(Arc::default(), table.clone());
    let mut walk = |capture: &[u8]| {
        let mut stack = RuntimeStack::default();
        walker.walk(runtime, capture, &read_source, &mut stack);
        assert!(stack.runs.is_sorted_by_key(|run| run.end));
        assert_eq!(stack.runs.last().map_or(0, |run| run.end), stack.frames.len());
    };
    let mut capture = Vec::new();
    match choice % 4 {
        0 => {
            let (thread_pointer, inner_tid) = if choice & 4 == 0 { (POINTER, 0) } else { (0, 1) };
            let sp = if choice & 8 == 0 { 0 } else { POINTER - 4096 };
            let inputs =
                Inputs { tid: 1, inner_tid, thread_pointer, sp, bias, ..Inputs::default() };
            // The second capture uses what the first has left in the table.
            for _ in 0..2 {
                capture.clear();
                runtime.recipe().run(&inputs, memory, &table, &mut capture);
                walk(&capture);
            }
        }
        1 => {
            runtime.thread_names(memory, bias);
            runtime.parked_goroutines(memory, bias, &mut drop);
            runtime.suspended_tasks(memory, bias, 1).iter().for_each(|task| walk(&task.capture));
        }
        2 => walk(rest),
        _ => {
            let mut rest = rest;
            let parts = [(); MOST_PARTS].map(|()| {
                let part;
                (part, rest) = cut(rest);
                part
            });
            // What follows the parts is the source file.
            if let Some(function) = runtime.function(&parts, &|_| Some(rest.to_vec())) {
                function.lines.at(choice.into());
            }
        }
    }
    Some(items(&capture).filter(|item| item.tag == FRAME).count())
}
