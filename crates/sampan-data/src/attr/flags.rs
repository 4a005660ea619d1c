//! The sets of bits in an event's attribute, under the kernel's names.

bitflags::bitflags! {
    /// The switches of an event that sampan uses; others pass through. Bits 15 and 16 are [`Attr::precise_ip`](super::Attr::precise_ip).
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct AttrFlags: u64 {
        /// Start switched off.
        const DISABLED = 1 << 0;
        /// Follow new threads and children.
        const INHERIT = 1 << 1;
        /// Never share the counter.
        const PINNED = 1 << 2;
        /// Be the only group on the PMU.
        const EXCLUSIVE = 1 << 3;
        /// Leave out user code.
        const EXCLUDE_USER = 1 << 4;
        /// Leave out the kernel.
        const EXCLUDE_KERNEL = 1 << 5;
        /// Leave out the hypervisor.
        const EXCLUDE_HV = 1 << 6;
        /// Leave out the idle task.
        const EXCLUDE_IDLE = 1 << 7;
        /// Report mappings of code.
        const MMAP = 1 << 8;
        /// Report thread names.
        const COMM = 1 << 9;
        /// The period is a frequency.
        const FREQ = 1 << 10;
        /// Keep counts for each task.
        const INHERIT_STAT = 1 << 11;
        /// Switch on at the next exec.
        const ENABLE_ON_EXEC = 1 << 12;
        /// Report forks and exits.
        const TASK = 1 << 13;
        /// The wake-up mark is in bytes.
        const WATERMARK = 1 << 14;
        /// Report mappings of data.
        const MMAP_DATA = 1 << 17;
        /// End every record with its thread, time, id and CPU.
        const SAMPLE_ID_ALL = 1 << 18;
        /// Leave out the host.
        const EXCLUDE_HOST = 1 << 19;
        /// Leave out guests.
        const EXCLUDE_GUEST = 1 << 20;
        /// Leave kernel frames out of call chains.
        const EXCLUDE_CALLCHAIN_KERNEL = 1 << 21;
        /// Leave user frames out of call chains.
        const EXCLUDE_CALLCHAIN_USER = 1 << 22;
        /// Report mappings with their file's identity.
        const MMAP2 = 1 << 23;
        /// Mark the names that an exec gives.
        const COMM_EXEC = 1 << 24;
        /// Take times from `clockid`.
        const USE_CLOCKID = 1 << 25;
        /// Report context switches.
        const CONTEXT_SWITCH = 1 << 26;
        /// Report kernel symbols that come and go.
        const KSYMBOL = 1 << 29;
        /// Report new cgroups.
        const CGROUP = 1 << 32;
        /// Identify mapped files by build id.
        const BUILD_ID = 1 << 34;
        /// Follow threads only.
        const INHERIT_THREAD = 1 << 35;
        /// Close at the next exec.
        const REMOVE_ON_EXEC = 1 << 36;
        /// Send SIGTRAP on overflow.
        const SIGTRAP = 1 << 37;
        /// Take user frames on the return to user code.
        const DEFER_CALLCHAIN = 1 << 38;
        /// Report deferred call chains.
        const DEFER_OUTPUT = 1 << 39;
    }

    /// The fields of an event's samples.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct SampleType: u64 {
        /// The instruction pointer.
        const IP = 1 << 0;
        /// The process and thread.
        const TID = 1 << 1;
        /// The time.
        const TIME = 1 << 2;
        /// The data address.
        const ADDR = 1 << 3;
        /// Counter values.
        const READ = 1 << 4;
        /// The call chain.
        const CALLCHAIN = 1 << 5;
        /// The event's id.
        const ID = 1 << 6;
        /// The CPU.
        const CPU = 1 << 7;
        /// The period.
        const PERIOD = 1 << 8;
        /// The id of the inherited event.
        const STREAM_ID = 1 << 9;
        /// A tracepoint's or PMU's own data.
        const RAW = 1 << 10;
        /// The last branches taken.
        const BRANCH_STACK = 1 << 11;
        /// User registers.
        const REGS_USER = 1 << 12;
        /// A copy of the user stack.
        const STACK_USER = 1 << 13;
        /// A cost.
        const WEIGHT = 1 << 14;
        /// Where the data came from.
        const DATA_SRC = 1 << 15;
        /// The event's id, at a fixed place.
        const IDENTIFIER = 1 << 16;
        /// Why a transaction ended.
        const TRANSACTION = 1 << 17;
        /// Registers at the interrupt.
        const REGS_INTR = 1 << 18;
        /// The physical data address.
        const PHYS_ADDR = 1 << 19;
        /// A piece of hardware trace.
        const AUX = 1 << 20;
        /// The cgroup's id.
        const CGROUP = 1 << 21;
        /// The size of the data's page.
        const DATA_PAGE_SIZE = 1 << 22;
        /// The size of the code's page.
        const CODE_PAGE_SIZE = 1 << 23;
        /// A cost in three parts.
        const WEIGHT_STRUCT = 1 << 24;
    }

    /// What comes with a counter's value.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct ReadFormat: u64 {
        /// How long it was switched on.
        const TOTAL_TIME_ENABLED = 1 << 0;
        /// How long it counted.
        const TOTAL_TIME_RUNNING = 1 << 1;
        /// Its id.
        const ID = 1 << 2;
        /// The values of its whole group.
        const GROUP = 1 << 3;
        /// How many samples it lost.
        const LOST = 1 << 4;
    }

    /// Which branches a branch stack holds, and what it says of them.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct BranchSampleType: u64 {
        /// Branches to user code.
        const USER = 1 << 0;
        /// Branches to the kernel.
        const KERNEL = 1 << 1;
        /// Branches to the hypervisor.
        const HV = 1 << 2;
        /// Every kind.
        const ANY = 1 << 3;
        /// Calls.
        const ANY_CALL = 1 << 4;
        /// Returns.
        const ANY_RETURN = 1 << 5;
        /// Indirect calls.
        const IND_CALL = 1 << 6;
        /// Aborted transactions.
        const ABORT_TX = 1 << 7;
        /// Branches within a transaction.
        const IN_TX = 1 << 8;
        /// Branches outside transactions.
        const NO_TX = 1 << 9;
        /// Conditional branches.
        const COND = 1 << 10;
        /// The calls that have not returned.
        const CALL_STACK = 1 << 11;
        /// Indirect jumps.
        const IND_JUMP = 1 << 12;
        /// Direct calls.
        const CALL = 1 << 13;
        /// Leave out predictions.
        const NO_FLAGS = 1 << 14;
        /// Leave out cycles.
        const NO_CYCLES = 1 << 15;
        /// Add each branch's kind.
        const TYPE_SAVE = 1 << 16;
        /// Add the hardware's index.
        const HW_INDEX = 1 << 17;
        /// Add each branch's privilege level.
        const PRIV_SAVE = 1 << 18;
        /// Add event counts for each branch.
        const COUNTERS = 1 << 19;
    }
}

impl AttrFlags {
    /// The kernel accepts these only on a leader, where they hold for the whole group.
    pub const OF_LEADER: Self = Self::PINNED.union(Self::EXCLUSIVE);
}
