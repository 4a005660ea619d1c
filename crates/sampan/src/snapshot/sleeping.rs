//! Makes a sample of a sleeping thread, which `Analysis` then unwinds like any other.

use sampan_data::{Arch, Pid, Sample, ThreadState, Tid};
use sampan_event::sleeper::Sleeper;
use sampan_stack::unwind::Registers;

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
