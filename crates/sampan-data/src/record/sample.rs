//! A sample and its parts.

use crate::{Cpu, Pid, Tid};

/// The entries of a call chain that are not addresses. Each says whose frames follow.
pub mod context {
    use super::CpuMode;

    /// The hypervisor's.
    const HYPERVISOR: u64 = 32u64.wrapping_neg();
    /// The kernel's.
    pub const KERNEL: u64 = 128u64.wrapping_neg();
    /// The process's.
    pub const USER: u64 = 512u64.wrapping_neg();
    /// The process's, but in a later record. One cookie follows in their place.
    #[doc(hidden)]
    pub const USER_DEFERRED: u64 = 640u64.wrapping_neg();
    /// A guest kernel's.
    #[doc(hidden)]
    pub const GUEST_KERNEL: u64 = 2176u64.wrapping_neg();
    /// A guest process's.
    const GUEST_USER: u64 = 2560u64.wrapping_neg();

    /// Whether an entry is a marker.
    pub const fn is_marker(entry: u64) -> bool {
        entry >= 4095u64.wrapping_neg()
    }

    /// The mode of the frames after a marker, or `None` for an address.
    pub const fn mode(entry: u64) -> Option<CpuMode> {
        Some(match entry {
            _ if !is_marker(entry) => return None,
            HYPERVISOR => CpuMode::Hypervisor,
            KERNEL => CpuMode::Kernel,
            USER | USER_DEFERRED => CpuMode::User,
            GUEST_KERNEL => CpuMode::GuestKernel,
            GUEST_USER => CpuMode::GuestUser,
            _ => CpuMode::Unknown,
        })
    }
}

/// Whose code the CPU was running.
// The variants are in the order of their numbers under PERF_RECORD_MISC_CPUMODE_MASK, which the encoder relies on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CpuMode {
    /// The record does not say.
    #[default]
    Unknown,
    /// The kernel's.
    Kernel,
    /// A process's.
    User,
    /// The hypervisor's.
    Hypervisor,
    /// A guest kernel's.
    GuestKernel,
    /// A guest process's.
    GuestUser,
}

/// How far a call chain can be trusted to be whole.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum StackQuality {
    /// Nobody has judged it: it comes straight from the kernel or from another tool.
    #[default]
    Unknown,
    /// It reaches the thread's root.
    Complete,
    /// It reaches the root, but not by unwinding alone: its outer frames were read at another moment,
    /// or a sleeping thread's frame was searched for. [`Sample::guessed_frames`] tells which are guesses.
    Inferred,
    /// Its outer frames are missing.
    Truncated(Truncation),
}

/// Why a stack stops short of its root.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Truncation {
    /// The stack is deeper than the kernel's copy of it.
    StackCopyEnded,
    /// The code has neither unwind tables nor a frame pointer.
    NoUnwindInfo,
    /// The binary could not be found.
    NoBinary,
    /// A frame made no sense.
    BadFrame,
    /// There were more frames than could be kept.
    DepthLimit,
    /// The sample has no user registers.
    NoRegisters,
    /// The recorder dropped the copy of the stack to keep up.
    Shed,
    /// The input did not say why.
    Unspecified,
    /// The callers are on another stack, as under a signal handler on an alternate stack.
    StackSwitched,
    /// The stack was taken some instructions after a precise event, and could not be tied to that.
    Skid,
}

/// What a thread was doing during the time that a sample stands for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ThreadState {
    /// Running on a CPU.
    #[default]
    Running,
    /// Waiting for a CPU.
    Waiting,
    /// Waiting for anything else.
    Sleeping,
}

/// Where a thread was when an event overflowed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Sample {
    /// The index of its event.
    pub event: usize,
    /// Whose code `ip` lies in.
    pub mode: CpuMode,
    /// Whether `ip` is the very instruction that caused the event.
    pub exact_ip: bool,
    /// The instruction pointer; 0 if not recorded.
    pub ip: u64,
    /// The process; [`Pid::NONE`] if not recorded.
    pub pid: Pid,
    /// The thread; [`Tid::NONE`] if not recorded.
    pub tid: Tid,
    /// The time in nanoseconds.
    pub time: Option<u64>,
    /// The CPU.
    pub cpu: Option<Cpu>,
    /// How many events it stands for.
    pub period: u64,
    /// Addresses, innermost first, with the markers of [`context`] among them.
    pub callchain: Vec<u64>,
    /// The registers of the user code. A kernel thread has none.
    pub user_regs: Option<Registers>,
    /// The valid bytes of the user stack, from the stack pointer up.
    pub user_stack: Vec<u8>,
    /// Whether the call chain is whole.
    pub quality: StackQuality,
    /// How many addresses at the outer end of the call chain are guesses. An inferred stack that
    /// does not say may be a guess in any part.
    pub guessed_frames: Option<u16>,
    /// The id of a [`Label`](super::Label).
    #[doc(hidden)]
    pub label: Option<u32>,
    /// What the thread was doing.
    pub state: ThreadState,
    /// The fields that few events ask for.
    #[doc(hidden)]
    pub details: Option<Box<SampleDetails>>,
}

impl Sample {
    /// A sample of the first event in user code, with period 1.
    pub fn new(pid: Pid, tid: Tid, time: u64, ip: u64) -> Self {
        Self { mode: CpuMode::User, ip, pid, tid, time: Some(time), period: 1, ..Self::default() }
    }

    /// The rare fields, all empty if the sample has none.
    pub fn details(&self) -> &SampleDetails {
        static NONE: std::sync::LazyLock<SampleDetails> =
            std::sync::LazyLock::new(Default::default);
        self.details.as_deref().unwrap_or_else(|| &NONE)
    }

    /// The rare fields, to set them.
    pub fn details_mut(&mut self) -> &mut SampleDetails {
        self.details.get_or_insert_default()
    }

    /// [`guessed_frames`](Self::guessed_frames) or, for an inferred stack that does not say, all of its addresses.
    #[doc(hidden)]
    pub fn guessed_addresses(&self) -> usize {
        match (self.guessed_frames, self.quality) {
            (Some(count), _) => count.into(),
            (None, StackQuality::Inferred) => {
                self.callchain.iter().filter(|&&entry| !context::is_marker(entry)).count().max(1)
            }
            (None, _) => 0,
        }
    }

    /// The last branches taken, newest first.
    #[doc(hidden)]
    pub fn branches(&self) -> &[Branch] {
        self.details.as_ref().map_or(&[], |details| &details.branches)
    }
}

/// The fields of a sample that few events ask for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SampleDetails {
    /// The address of the data.
    pub address: Option<u64>,
    /// The id of the inherited event.
    #[doc(hidden)]
    pub stream_id: Option<u64>,
    /// The running totals of the event or of its group.
    #[doc(hidden)]
    pub read: Option<ReadValues>,
    /// A tracepoint's or PMU's own data, in the producer's byte order.
    pub raw: Vec<u8>,
    /// The last branches taken, newest first.
    pub branches: Vec<Branch>,
    /// The hardware's index of the newest branch.
    #[doc(hidden)]
    pub branch_hw_index: Option<u64>,
    /// The cost, usually a latency in cycles.
    pub weight: Option<u64>,
    /// The second cost: on x86 the latency of the instruction.
    pub weight2: Option<u16>,
    /// The third cost: on x86 the latency of its retirement.
    pub weight3: Option<u16>,
    /// Where the data came from, as the bits of `perf_mem_data_src`.
    pub data_source: Option<u64>,
    /// Why a transaction ended.
    #[doc(hidden)]
    pub transaction: Option<u64>,
    /// The registers at the interrupt.
    #[doc(hidden)]
    pub interrupt_regs: Option<Registers>,
    /// The physical address of the data.
    pub physical_address: Option<u64>,
    /// The id of the thread's cgroup.
    #[doc(hidden)]
    pub cgroup: Option<u64>,
    /// The size of the data's page.
    pub data_page_size: Option<u64>,
    /// The size of the code's page.
    pub code_page_size: Option<u64>,
    /// A piece of hardware trace.
    #[doc(hidden)]
    pub aux: Vec<u8>,
    /// What a recorder has captured of the thread's memory, until the stack is unwound. No file holds it.
    #[doc(hidden)]
    pub capture: Vec<u8>,
}

/// Some of a thread's registers, under the kernel's numbers for sampling (`asm/perf_regs.h`).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Registers {
    /// Whether the thread ran 32-bit code.
    pub is_32_bit: bool,
    /// A bit for each register that is present.
    pub mask: u64,
    /// A value for each bit of `mask`, lowest first.
    pub values: Vec<u64>,
}

impl Registers {
    /// The registers of 64-bit code.
    pub fn new(mask: u64, values: Vec<u64>) -> Self {
        Self { is_32_bit: false, mask, values }
    }

    /// The value of the register with this number.
    pub fn get(&self, number: u32) -> Option<u64> {
        let bit = 1u64.checked_shl(number).filter(|bit| self.mask & bit != 0)?;
        self.values.get((self.mask & (bit - 1)).count_ones() as usize).copied()
    }
}

/// One branch of a branch stack.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Branch {
    /// The address of the branch.
    pub from: u64,
    /// Where it went.
    pub to: u64,
    /// The CPU guessed it wrong.
    pub mispredicted: bool,
    /// The CPU guessed it right. Neither is set where the hardware does not say.
    pub predicted: bool,
    /// It lay within a transaction.
    pub in_transaction: bool,
    /// It aborted a transaction.
    pub abort: bool,
    /// Cycles since the branch before; 0 if not known.
    pub cycles: u16,
    /// Its kind, a `PERF_BR_` number.
    pub kind: u8,
    /// How it was speculated, a `PERF_BR_SPEC_` number.
    #[doc(hidden)]
    pub speculation: u8,
    /// Its kind, a `PERF_BR_NEW_` number, where `kind` is 15.
    #[doc(hidden)]
    pub extended_kind: u8,
    /// Its privilege level, a `PERF_BR_PRIV_` number.
    #[doc(hidden)]
    pub privilege: u8,
    /// Packed counts of events since the branch before.
    #[doc(hidden)]
    pub counters: u64,
}

impl Branch {
    /// A branch of which only the ends are known.
    pub fn new(from: u64, to: u64) -> Self {
        Self { from, to, ..Self::default() }
    }
}

/// The running totals of an event, or of each event in its group.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ReadValues {
    /// Nanoseconds for which they were switched on.
    pub time_enabled: Option<u64>,
    /// Nanoseconds for which they counted.
    pub time_running: Option<u64>,
    /// The totals, the leader's first.
    pub values: Vec<CounterValue>,
}

/// The running total of one counter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CounterValue {
    /// The total.
    pub value: u64,
    /// The kernel's id of the counter.
    pub id: Option<u64>,
    /// The index of the event with that id.
    pub event: Option<usize>,
    /// How many samples it lost.
    pub lost: Option<u64>,
}
