//! Synthesizes from `/proc` the records that the kernel would have written for a process that is already running.

pub(super) mod kernel_modules;
pub(super) mod lost_mappings;

use sampan_data::{
    Arch, Comm, CommandLine, FileIdentity, Mmap, Pid, Record, Sample, Stamp, Task, ThreadState, Tid,
};
use sampan_event::procfs::{self, Mapping, TaskStat};
use sampan_event::sleeper::BlockedThread;
use sampan_stack::unwind::Registers;

use crate::symbolize::module::{ANONYMOUS, MAP_SHARED};

/// The most that is read of a sleeping thread's stack. The limit on `PERF_SAMPLE_STACK_USER` does not apply.
pub(crate) const STACK_LIMIT: usize = 1 << 20;

/// The threads, command line and mappings of `pid`, dated `time`. A process that has gone gives none.
pub(crate) fn process(pid: Pid, time: u64, with_data: bool) -> Vec<Record> {
    let stamp = Stamp::at(time);
    let mut records = Vec::new();
    for (_, tid) in crate::attach::list_threads(&[pid]) {
        let Some(stat) = procfs::thread_stat(pid, tid) else { continue };
        records.extend(thread(pid, tid, stat, time));
    }
    records.extend(command_line(pid, time));
    let mappings = procfs::mappings(pid).unwrap_or_default();
    if mappings.is_empty() {
        // It may have just exited. At a fork record, perf would drop the mappings that its last samples need.
        records.retain(|record| !matches!(record, Record::Fork(_)));
    }
    let mmaps = mappings.into_iter().map(|mapping| mmap_record(pid, stamp, mapping));
    records.extend(mmaps.filter(|mmap| with_data || mmap.is_code()).map(Record::from));
    records
}

/// The start and the name of a thread, dated `time`.
pub(crate) fn thread(pid: Pid, tid: Tid, stat: TaskStat, time: u64) -> [Record; 2] {
    let stamp = Stamp::at(time);
    // perf shares a process's mappings with a thread only after a fork record.
    let parent = if tid == pid.main_thread() { stat.parent } else { pid };
    let mut fork = Task::new(pid, tid, parent, parent.main_thread());
    (fork.stamp, fork.preexisting) = (stamp, true);
    let mut comm = Comm::new(pid, tid, stat.name);
    comm.stamp = stamp;
    [Record::Fork(fork), comm.into()]
}

/// The code that `pid` has mapped now, dated `time`.
pub(crate) fn code(pid: Pid, time: u64) -> impl Iterator<Item = Mmap> {
    let mappings = procfs::mappings(pid).unwrap_or_default().into_iter();
    mappings.map(move |mapping| mmap_record(pid, Stamp::at(time), mapping)).filter(Mmap::is_code)
}

/// The command line that `pid` has now, dated `time`.
pub(crate) fn command_line(pid: Pid, time: u64) -> Option<Record> {
    let arguments = procfs::command_line(pid);
    (!arguments.is_empty()).then(|| CommandLine::new(pid, time, arguments).into())
}

/// A sample of the first event, with period 1, of a thread that `SyscallFile::read_blocked` found asleep.
///
/// It is unwound only if its event has `REGS_USER` and `STACK_USER`.
pub(crate) fn sleeping_sample(pid: Pid, tid: Tid, time: u64, sleeper: BlockedThread) -> Sample {
    let BlockedThread { ip, sp, stack, .. } = sleeper;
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

fn mmap_record(pid: Pid, stamp: Stamp, mapping: Mapping) -> Mmap {
    let Mapping { range, offset, protection, shared, device: (major, minor), inode, path } =
        mapping;
    let path = if path.is_empty() { ANONYMOUS.into() } else { path };
    let mut mmap = Mmap::new(pid, range.start, range.end.saturating_sub(range.start), offset, path);
    (mmap.stamp, mmap.prot) = (stamp, protection);
    mmap.identity = FileIdentity::Inode { major, minor, inode, generation: 0 };
    if shared {
        mmap.flags = MAP_SHARED;
    }
    mmap
}

#[cfg(test)]
mod tests {
    use rustix::process::{WaitId, WaitIdOptions, waitid};

    use super::*;

    #[test]
    fn a_zombie_gets_its_name_and_no_fork_record() {
        let mut child = std::process::Command::new("true").spawn().unwrap();
        let id = WaitId::Pid(rustix::process::Pid::from_child(&child));
        waitid(id, WaitIdOptions::EXITED | WaitIdOptions::NOWAIT).unwrap();
        let records = process(Pid::new(child.id()), 0, false);
        child.wait().unwrap();
        assert!(matches!(&records[..], [Record::Comm(comm)] if comm.name == "true"), "{records:?}");
    }
}
