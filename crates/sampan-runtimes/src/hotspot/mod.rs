//! HotSpot, the virtual machine of OpenJDK 8 to 25.

mod code_cache;
mod interpreter;
mod lookahead;
mod methods;
mod nmethod;
mod stub_names;
mod stubs;
mod threads;
mod unloading;
mod unsigned5;
mod vm_structs;
mod walker;

use sampan_capture::Memory;
use sampan_data::{Arch, Truncation};
use sampan_stack::unwind::{VmCaller, VmFrame};

use self::threads::Heap;
use self::vm_structs::{Exports, VmStructs};
use self::walker::Walker;
use crate::{
    Frame, Language, Program, Reading, RecognisedVm, Recogniser, ThreadName, Vm, VmWalker,
};

pub(crate) static LANGUAGE: Language = Language {
    name: "Java",
    recognise: Recogniser::Vm(recognise),
    is_dispatch,
    has_unique_names: true,
    lock_wait: "",
};

/// Not all that we rely on is in the tables, so a later JDK must be checked first.
const NEWEST: u64 = 25;

fn is_dispatch(function: &str) -> bool {
    ["[jit]", "JavaCalls::call", "jni_invoke_"].iter().any(|start| function.starts_with(start))
}

#[derive(Clone, Copy)]
struct HotSpot {
    arch: Arch,
    exports: Exports,
    stub_list: Option<u64>,
}

fn recognise(program: &Program) -> Option<RecognisedVm> {
    let (exports, arch) = (Exports::of(program)?, program.elf().arch());
    Some(match arch {
        Arch::X86_64 | Arch::Aarch64 => {
            Ok(Box::new(HotSpot { arch, exports, stub_list: stub_names::list_in(program) }))
        }
        _ => Err("Java on this architecture".into()),
    })
}

impl Vm for HotSpot {
    fn walker(&self, bias: u64) -> Box<dyn VmWalker> {
        Box::new(Process { vm: *self, bias, state: State::Starting { tried_at: 0 } })
    }
}

struct Process {
    vm: HotSpot,
    bias: u64,
    state: State,
}

enum State {
    /// With the latest reading that found it so.
    Starting {
        tried_at: u64,
    },
    Running(Box<Running>),
    /// With its name, until that has been taken.
    Unreadable(Option<String>),
}

struct Running {
    structs: VmStructs,
    walker: Walker,
    heap_flags: [bool; 4],
}

impl Process {
    /// `None` until the machine has its interpreter. By then it has set up all else that is read here.
    fn start(&self, memory: &mut dyn Memory) -> Option<State> {
        let structs = VmStructs::read(memory, self.vm.exports, self.bias)?;
        let interpreter = structs.field("AbstractInterpreter::_code")?;
        interpreter.follow(memory, 0)?;
        let version = structs.version(memory)?;
        let stub_list = self.vm.stub_list.map(|it| it.wrapping_add(self.bias));
        let walker =
            Walker::new(self.vm.arch, &structs, stub_list, memory).filter(|_| version <= NEWEST);
        Some(match walker.zip(structs.flags(memory, threads::FLAGS)) {
            Some((walker, heap_flags)) => {
                State::Running(Box::new(Running { structs, walker, heap_flags }))
            }
            // Reading also fails when the process ends.
            None => {
                let is_alive = memory.read_anew(interpreter.offset, &mut [0]) == 1;
                State::Unreadable(is_alive.then(|| format!("Java {version}")))
            }
        })
    }
}

impl VmWalker for Process {
    fn step(
        &mut self,
        frame: &VmFrame,
        in_binary: Option<u64>,
        reading: &mut Reading,
        frames: &mut Vec<Frame>,
    ) -> Option<Result<VmCaller, Truncation>> {
        in_binary.is_none().then_some(())?;
        let tried_at = reading.read_at;
        if matches!(self.state, State::Starting { tried_at: last } if last != tried_at) {
            self.state = self.start(reading.memory).unwrap_or(State::Starting { tried_at });
        }
        let State::Running(running) = &mut self.state else { return None };
        running.walker.step(frame, reading, frames)
    }

    fn learnt_at(&self) -> u64 {
        if let State::Running(running) = &self.state { running.walker.code.learnt_at } else { 0 }
    }

    fn take_unreadable(&mut self) -> Option<String> {
        let State::Unreadable(name) = &mut self.state else { return None };
        name.take()
    }

    fn thread_names(&mut self, memory: &mut dyn Memory) -> Vec<ThreadName> {
        let State::Running(running) = &self.state else { return Vec::new() };
        let heap = Heap::new(&running.structs, running.heap_flags, memory);
        heap.and_then(|heap| heap.thread_names(&running.structs, memory)).unwrap_or_default()
    }
}
