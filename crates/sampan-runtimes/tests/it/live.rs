//! Runs a program of any language, and reads its threads with the recipe of its runtime.

#![allow(dead_code, reason = "each language uses a part")]

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use bytes::Bytes;
use sampan_capture::{Inputs, Memory, ProcessMemory, Segments, Table};
use sampan_data::{Pid, Tid};
use sampan_event::procfs;
use sampan_runtimes::{
    FunctionTable, Program, Recognised, Runtime, RuntimeStack, Walker, recognise,
};
use sampan_stack::elf::{Elf, FileOffset};
use sampan_testkit::{Child, wait_until};

const PROT_EXEC: u32 = 4;
const SIGCONT: i32 = 18;
const SIGSTOP: i32 = 19;

/// The binary at `path`, if it is one.
pub fn program_at(path: impl AsRef<Path>) -> Option<Program> {
    let bytes = Bytes::from(fs::read(path).ok()?);
    Some(Program::new(Arc::new(Elf::parse(Arc::new(bytes)).ok()?)))
}

/// The runtime in the binary at `path`.
pub fn recognise_file(path: impl AsRef<Path>) -> Option<Recognised> {
    recognise(&program_at(path)?).map(|(_, recognised)| recognised)
}

/// A frame with its names. One that could not be read has the name `?`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NamedFrame {
    pub name: String,
    pub file: String,
    pub first_line: u32,
    pub line: u32,
}

/// The frames of a thread, innermost first.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stack {
    pub frames: Vec<NamedFrame>,
    pub runs: Vec<sampan_runtimes::Run>,
    pub is_whole: bool,
}

impl Stack {
    /// The names of its frames.
    pub fn names(&self) -> Vec<&str> {
        self.frames.iter().map(|frame| frame.name.as_str()).collect()
    }

    /// The same, for each run.
    pub fn names_by_run(&self) -> Vec<Vec<&str>> {
        let (names, mut start) = (self.names(), 0);
        let of_run = |run: &sampan_runtimes::Run| {
            names[std::mem::replace(&mut start, run.end)..run.end].to_vec()
        };
        self.runs.iter().map(of_run).collect()
    }
}

/// Memory that keeps what is read of it, so that a capture can be repeated on plain bytes.
pub struct Recorded(pub ProcessMemory, pub Segments);

impl Memory for Recorded {
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> usize {
        let len = self.0.read(address, bytes);
        self.1.0.push((address, bytes[..len].to_vec()));
        // `Segments` reads from the first that has the address, which must be the one that reaches furthest.
        self.1.0.sort_by_key(|(start, held)| std::cmp::Reverse(start + held.len() as u64));
        len
    }
}

/// A running program, with the runtime that it has mapped.
pub struct Live {
    pub child: Child,
    pub pid: Pid,
    pub runtime: Box<dyn Runtime>,
    /// The binary that holds the runtime.
    pub program: Program,
    pub bias: u64,
    pub table: Table,
    functions: Arc<FunctionTable>,
    walker: Walker,
}

impl Live {
    /// Starts `command` with pipes, and waits for its line `ready`. Gives the lines before that too.
    pub fn start(command: &mut Command) -> (Self, Vec<String>) {
        let mut child = Child::piped(command);
        let lines = lines_until_ready(&mut child);
        let pid = Pid::new(child.id());
        let mut mappings = procfs::mappings(pid).unwrap().into_iter();
        let found = mappings.find_map(|mapping| {
            let is_code = mapping.protection & PROT_EXEC != 0;
            let program = is_code.then(|| program_at(&mapping.path))??;
            let runtime =
                recognise(&program)?.1.unwrap_or_else(|name| panic!("cannot read {name}"));
            let len = mapping.range.end - mapping.range.start;
            let address = program.elf().address_of_mapping(FileOffset(mapping.offset), len)?;
            Some((runtime, program, mapping.range.start.wrapping_sub(address.0)))
        });
        let (runtime, program, bias) = found.unwrap_or_else(|| panic!("no runtime in {command:?}"));
        let (table, functions) = (Table::default(), Arc::new(FunctionTable::default()));
        let walker = Walker::new(functions.clone(), table.clone());
        (Self { child, pid, runtime, program, bias, table, functions, walker }, lines)
    }

    /// Sends it an empty line, and gives its lines up to the next `ready`.
    pub fn next(&mut self) -> Vec<String> {
        self.child.send_line("");
        lines_until_ready(&mut self.child)
    }

    /// Its threads.
    pub fn threads(&self) -> Vec<Tid> {
        procfs::threads(self.pid).unwrap()
    }

    /// Its memory, as of now.
    pub fn memory(&self) -> ProcessMemory {
        ProcessMemory::new(self.pid.main_thread())
    }

    /// What the recipe is told of `thread`, which may be one of a forked child.
    pub fn inputs(&self, thread: Tid) -> Inputs {
        let salt = procfs::process_of(thread).unwrap().get().into();
        Inputs { bias: self.bias, salt, ..Inputs::of_thread(thread) }
    }

    /// The frames of `thread`, once it sleeps.
    pub fn blocked_stack(&mut self, thread: Tid) -> Stack {
        wait_for_state(thread, 'S');
        self.stack(thread)
    }

    /// The frames of `thread`, which must not be running.
    pub fn stack(&mut self, thread: Tid) -> Stack {
        self.stack_in(&self.inputs(thread), &mut ProcessMemory::new(thread))
    }

    /// The frames that the recipe finds in `memory`.
    pub fn stack_in(&mut self, inputs: &Inputs, memory: &mut dyn Memory) -> Stack {
        let mut capture = Vec::new();
        self.runtime.recipe().run(inputs, memory, &self.table, &mut capture);
        self.walk(&capture)
    }

    /// The frames in a capture.
    pub fn walk(&mut self, capture: &[u8]) -> Stack {
        let mut stack = RuntimeStack::default();
        let read_source = |path: &str| Path::new(path).is_file().then(|| fs::read(path).ok())?;
        self.walker.walk(&*self.runtime, capture, &read_source, &mut stack);
        let named = |frame: &sampan_runtimes::Frame| {
            let function = frame.function.and_then(|id| self.functions.get(id));
            let (name, file, first_line) = function.map_or(("?".into(), String::new(), 0), |it| {
                (it.qualified.clone(), it.file.clone(), it.first_line)
            });
            NamedFrame { name, file, first_line, line: frame.line }
        };
        let frames = stack.frames.iter().map(named).collect();
        Stack { frames, runs: stack.runs, is_whole: stack.is_whole }
    }

    /// Forgets all functions and thread states, so that the next capture reads all that it can.
    pub fn forget(&mut self) {
        self.table = Table::default();
        self.walker = Walker::new(self.functions.clone(), self.table.clone());
    }

    /// Stops all its threads wherever they are, calls `look`, and lets them go on.
    pub fn while_stopped<T>(&mut self, look: impl FnOnce(&mut Self) -> T) -> T {
        self.child.signal(SIGSTOP);
        self.threads().into_iter().for_each(|thread| wait_for_state(thread, 'T'));
        let seen = look(self);
        self.child.signal(SIGCONT);
        seen
    }
}

fn lines_until_ready(child: &mut Child) -> Vec<String> {
    std::iter::repeat_with(|| child.read_line()).take_while(|line| line != "ready").collect()
}

/// Waits until `thread` has the state that `ps` shows by this letter, or has ended.
pub fn wait_for_state(thread: Tid, state: char) {
    let has_state = || procfs::status_field(thread, "State").is_none_or(|it| it.starts_with(state));
    // It mostly takes microseconds, and `wait_until` sleeps for milliseconds.
    for _ in 0..100 {
        if has_state() {
            return;
        }
        std::thread::yield_now();
    }
    wait_until("the thread's state", has_state);
}
