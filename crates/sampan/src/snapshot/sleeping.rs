//! Makes a sample of a sleeping thread, which `Analysis` then unwinds like any other.

use rustc_hash::FxHashMap;
use sampan_data::{Arch, CpuMode, Names, Pid, Sample, ThreadState, Tid, context};
use sampan_event::sleeper::Sleeper;
use sampan_stack::unwind::Registers;

use crate::analysis::{kernel_names, plain_name};

/// The most of a stack that we copy ourselves. The limit on the kernel's copy does not apply.
pub(crate) const STACK_LIMIT: usize = 1 << 20;
/// Where made-up kernel addresses start. No kernel has code there.
const MADE_UP: u64 = 0xffff_7000_0000_0000;

/// A sample of the first event, with period 1, of a thread that `sampan_event::sleeper::look` found asleep.
///
/// It is unwound only if its event has `REGS_USER` and `STACK_USER`.
pub(crate) fn sample(pid: Pid, tid: Tid, time: u64, sleeper: Sleeper) -> Sample {
    let Sleeper { ip, sp, stack, .. } = sleeper;
    let mut sample = Sample::new(pid, tid, time, ip);
    (sample.state, sample.user_stack) = (ThreadState::Sleeping, stack);
    if ip != 0 {
        let mut registers = Registers::sampled_ip_and_sp(Arch::HOST, ip, sp);
        // No 64-bit program has both its code and its stack this low.
        registers.is_32_bit = u32::try_from(ip | sp).is_ok();
        sample.user_regs = Some(registers);
    }
    sample
}

/// The stack pointer of a sample that has yet to be unwound.
pub(super) fn sp(sample: &Sample) -> Option<u64> {
    Registers::from_sample(Arch::HOST, sample.user_regs.as_ref()?).sp()
}

/// Gives addresses to the kernel functions of sleeping threads.
///
/// `/proc` tells only their names, and reading kallsyms for the true addresses would take longer
/// than all the rest of a snapshot.
#[derive(Default)]
pub(super) struct KernelFunctions(FxHashMap<String, u64>);

impl KernelFunctions {
    /// Starts the call chain of `sample` with `functions`, and gives the names of those that are new.
    pub(super) fn put_into(
        &mut self,
        sample: &mut Sample,
        functions: Vec<String>,
    ) -> Option<Names> {
        let mut new = Vec::new();
        for (depth, function) in functions.into_iter().enumerate() {
            let next = MADE_UP + 16 * self.0.len() as u64;
            let address = *self.0.entry(function).or_insert_with_key(|function| {
                new.push(plain_name(next, Some(function)));
                next
            });
            if depth == 0 {
                (sample.mode, sample.ip) = (CpuMode::Kernel, address);
                sample.callchain.push(context::KERNEL);
            }
            // A caller is looked up by the byte before its address.
            sample.callchain.push(address + u64::from(depth > 0));
        }
        (!new.is_empty()).then(|| kernel_names(new))
    }
}
