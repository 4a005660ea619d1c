//! HotSpot, the virtual machine of OpenJDK 8 to 25.

mod code_cache;
mod interpreter;
mod lookahead;
mod methods;
mod nmethod;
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

fn is_dispatch(function: &str) -> bool {
    ["[jit]", "JavaCalls::call", "jni_invoke_"].iter().any(|start| function.starts_with(start))
}

#[derive(Clone, Copy)]
struct HotSpot {
    arch: Arch,
    exports: Exports,
}

fn recognise(program: &Program) -> Option<RecognisedVm> {
    let (exports, arch) = (Exports::of(program)?, program.elf().arch());
    Some(match arch {
        Arch::X86_64 | Arch::Aarch64 => Ok(Box::new(HotSpot { arch, exports })),
        _ => Err("Java on this architecture".into()),
    })
}

impl Vm for HotSpot {
    fn walker(&self, bias: u64) -> Box<dyn VmWalker> {
        Box::new(Process {
            vm: *self,
            bias,
            structs: None,
            walker: None,
            heap_flags: None,
            tried_at: 0,
        })
    }

    fn patience_ns(&self) -> u64 {
        10_000_000
    }
}

struct Process {
    vm: HotSpot,
    bias: u64,
    structs: Option<VmStructs>,
    walker: Option<Walker>,
    heap_flags: Option<[bool; 4]>,
    /// The latest reading that found the machine not yet started.
    tried_at: u64,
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
        if self.walker.is_none()
            && std::mem::replace(&mut self.tried_at, reading.read_at) != reading.read_at
        {
            let read = || VmStructs::read(reading.memory, self.vm.exports, self.bias);
            self.structs = self.structs.take().or_else(read);
            let structs = self.structs.as_ref()?;
            self.walker = Some(Walker::new(self.vm.arch, structs, reading.memory)?);
            self.heap_flags = structs.flags(reading.memory, threads::FLAGS);
        }
        self.walker.as_mut()?.step(frame, reading, frames)
    }

    fn thread_names(&mut self, memory: &mut dyn Memory) -> Vec<ThreadName> {
        let started = self.heap_flags.zip(self.structs.as_ref());
        started
            .and_then(|(flags, structs)| {
                Heap::new(structs, flags, memory)?.thread_names(structs, memory)
            })
            .unwrap_or_default()
    }
}
