//! Tells the unwinder what lies at the addresses of a sampled process.

use std::ops::Range;

use bytes::Bytes;
use sampan_data::Sample;
use sampan_runtimes::FunctionTable;
use sampan_stack::elf::FileOffset;
use sampan_stack::unwind::{Code, CodeLocation, JitCfi, JitFrame, VmFrame, VmStep};

use super::live_memory::LiveMemory;
use crate::capture::{LoadedRuntime, LoadedVm};
use crate::pipeline::processes::{GeneratedCode, Space};
use crate::symbolize::{DumpedFunction, Origin, RuntimeAddress};

/// What unwinding needs to know of a process.
#[derive(Clone, Copy)]
pub(super) struct ProcessCode<'a> {
    pub(super) space: &'a Space,
    pub(super) generated: Option<&'a GeneratedCode>,
    pub(super) runtime: Option<&'a LoadedRuntime>,
    /// With the table that numbers its functions.
    pub(super) vm: Option<(&'a LoadedVm, &'a FunctionTable)>,
}

pub(super) struct MappedCode<'a> {
    pub(super) process: ProcessCode<'a>,
    pub(super) sample: &'a Sample,
    pub(super) live: Option<&'a LiveMemory>,
    /// Holds what the virtual machine last put out.
    pub(super) entries: &'a mut Vec<u64>,
    /// The interrupted instruction, if its frames say all about it.
    pub(super) replaced: Option<u64>,
}

impl MappedCode<'_> {
    fn dumped_function(&self, address: u64) -> Option<&DumpedFunction> {
        let time = self.sample.time?;
        Some(self.process.generated?.function(address, time..time)?.0)
    }
}

impl Code for MappedCode<'_> {
    fn generation(&self) -> u64 {
        self.process.space.generation()
    }

    fn find(&mut self, address: u64) -> CodeLocation<'_> {
        let Some(region) = self.process.space.find(address) else { return CodeLocation::Nothing };
        let Origin::File(_) = &region.content.origin else { return CodeLocation::Jit };
        let Some(binary) = region.content.binary() else {
            // .NET maps precompiled code from files that are not ELF.
            return self
                .dumped_function(address)
                .map_or(CodeLocation::Unopened, |_| CodeLocation::Jit);
        };
        match binary.elf().address_of(FileOffset(region.offset_of(address))) {
            Some(address) => CodeLocation::Binary(binary.tables(), address),
            None => CodeLocation::Jit,
        }
    }

    fn read_jit(&mut self, address: u64, len: u64) -> Option<Bytes> {
        self.live?.read(self.sample.tid, address, len)
    }

    fn jit_frame(&self, address: u64) -> Option<JitFrame> {
        self.process.runtime?.jit_frame(address)
    }

    fn jit_cfi(&self, address: u64) -> Option<(&JitCfi, u64)> {
        let dumped = self.dumped_function(address)?;
        Some((dumped.function.cfi.as_ref()?, address - dumped.start))
    }

    fn luajit_interpreter(&self) -> Option<Range<u64>> {
        self.process.generated?.luajit.clone()
    }

    fn has_vm(&self) -> bool {
        self.process.vm.is_some()
    }

    fn step_vm(&mut self, frame: &VmFrame) -> Option<VmStep<'_>> {
        let ((vm, functions), back) = (self.process.vm?, u64::from(!frame.is_exact));
        let in_binary = match self.find(frame.ip - back) {
            CodeLocation::Jit => None,
            CodeLocation::Binary(tables, address) if std::ptr::eq(tables, vm.binary.tables()) => {
                Some(address.0.wrapping_add(back))
            }
            _ => return None,
        };
        let step = vm.step((frame, in_binary), self.sample, functions, self.entries)?;
        // A perf map may still name code that the machine's tables could not.
        let innermost = step.entries.first().and_then(|&entry| RuntimeAddress::of_entry(entry));
        let is_named = innermost.is_none_or(|it| it.function().is_some());
        let is_replaced = frame.is_exact && step.replaces_address && is_named;
        self.replaced = self.replaced.or(is_replaced.then_some(frame.ip));
        Some(step)
    }
}
