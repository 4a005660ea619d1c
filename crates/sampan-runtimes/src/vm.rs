//! Virtual machines whose frames lie on the native stack. They need no capture: the unwinder hands each frame of the
//! sample's stack copy to a [`VmWalker`], which reads the machine's tables a moment later.

use sampan_capture::Memory;
use sampan_data::Truncation;
use sampan_stack::unwind::{VmCaller, VmFrame};

use crate::{Frame, FunctionTable, ThreadName};

/// A virtual machine that we can read or, for a message, the name and version of one that we cannot.
pub type RecognisedVm = Result<Box<dyn Vm>, String>;

/// One build of a virtual machine.
pub trait Vm: Send + Sync {
    /// The walker for a process that adds `bias` to the binary's addresses. The machine may not have started yet.
    fn walker(&self, bias: u64) -> Box<dyn VmWalker>;
}

/// The memory of a process, as it was some time after a sample.
pub struct Reading<'a> {
    /// What is read of it is kept until `read_at` changes.
    pub memory: &'a mut dyn Memory,
    /// When the sample was taken. Samples come in about this order.
    pub sampled_at: u64,
    /// A time at or after `sampled_at`, before which nothing of `memory` was read.
    pub read_at: u64,
    /// Gives the time. Memory is read when it is first needed, which may be long after `read_at` and after later
    /// samples. Only a time that is taken after a read tells that something was there before another sample.
    pub now: &'a dyn Fn() -> u64,
    /// Numbers the functions that are found.
    pub functions: &'a FunctionTable,
}

/// Steps through the frames of one process, and caches what it learns of its code.
pub trait VmWalker: Send {
    /// Gives the caller of `frame`, and adds its functions to `frames`, innermost first. `None` leaves the frame to the
    /// native unwinder.
    ///
    /// It is asked about generated code, and about the machine's own binary: then `in_binary` is the address of
    /// `frame.ip` there. Generated code is shown by its `frames` alone, and so not at all if it has none.
    fn step(
        &mut self,
        frame: &VmFrame,
        in_binary: Option<u64>,
        reading: &mut Reading,
        frames: &mut Vec<Frame>,
    ) -> Option<Result<VmCaller, Truncation>>;

    /// When it last met code that it did not know. The sooner that is read after its sample, the more can be named.
    fn learnt_at(&self) -> u64;

    /// Gives, once, the name and version of a machine that has turned out to be one that we cannot read.
    fn take_unreadable(&mut self) -> Option<String> {
        None
    }

    /// Whether the frames of the latest step say only what kind of code it is, so that a perf map may add its name.
    fn keeps_address(&self) -> bool {
        false
    }

    /// Whether it gives a caller's stack pointer, and not only the least that this can be.
    fn has_exact_sp(&self) -> bool {
        true
    }

    /// The names that the program has given to its threads, where the kernel does not have them.
    fn thread_names(&mut self, _memory: &mut dyn Memory) -> Vec<ThreadName> {
        Vec::new()
    }
}
