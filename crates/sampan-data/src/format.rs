//! The numbers that the kernel and perf.data give to record types, flags and sections.

use crate::CpuMode;

/// "PERFILE2", as a little-endian machine reads it. Its order in a file is the producer's.
pub const MAGIC: u64 = u64::from_le_bytes(*b"PERFILE2");
pub const FILE_HEADER_SIZE: usize = 104;
pub const PIPE_HEADER_SIZE: usize = 16;
pub const RECORD_HEADER_SIZE: usize = 8;

/// The `type` of a record's header.
#[allow(missing_docs, reason = "each is named after its constant in the kernel or perf")]
pub mod kind {
    pub const MMAP: u32 = 1;
    pub const LOST: u32 = 2;
    pub const COMM: u32 = 3;
    pub const EXIT: u32 = 4;
    pub const THROTTLE: u32 = 5;
    pub const UNTHROTTLE: u32 = 6;
    pub const FORK: u32 = 7;
    pub const READ: u32 = 8;
    pub const SAMPLE: u32 = 9;
    pub const MMAP2: u32 = 10;
    pub const LOST_SAMPLES: u32 = 13;
    pub const SWITCH: u32 = 14;
    pub const SWITCH_CPU_WIDE: u32 = 15;
    pub const KSYMBOL: u32 = 17;
    pub const CGROUP: u32 = 19;
    pub const CALLCHAIN_DEFERRED: u32 = 22;
    /// Types from here on come from tools, not from the kernel, and have no stamp.
    pub const FIRST_OF_TOOLS: u32 = 64;
    pub const ATTR: u32 = 64;
    /// Retired by perf, and so the home of our private records.
    pub const EVENT_TYPE: u32 = 65;
    pub const TRACING_DATA: u32 = 66;
    pub const BUILD_ID: u32 = 67;
    pub const FINISHED_ROUND: u32 = 68;
    pub const ID_INDEX: u32 = 69;
    pub const AUXTRACE: u32 = 71;
    pub const THREAD_MAP: u32 = 73;
    pub const CPU_MAP: u32 = 74;
    pub const EVENT_UPDATE: u32 = 78;
    pub const TIME_CONV: u32 = 79;
    pub const FEATURE: u32 = 80;
    pub const COMPRESSED: u32 = 81;
    pub const FINISHED_INIT: u32 = 82;
    pub const COMPRESSED2: u32 = 83;
    /// Types from here on are simpleperf's.
    pub const FIRST_OF_SIMPLEPERF: u32 = 32769;
}

/// The bits of a record header's `misc`. Their meaning depends on the record's type.
#[allow(missing_docs, reason = "each is named after its constant in the kernel or perf")]
pub mod misc {
    pub const MMAP_DATA: u16 = 1 << 13;
    pub const COMM_EXEC: u16 = 1 << 13;
    pub const FORK_PREEXISTING: u16 = 1 << 13;
    pub const SWITCH_OUT: u16 = 1 << 13;
    pub const EXACT_IP: u16 = 1 << 14;
    pub const SWITCH_PREEMPTED: u16 = 1 << 14;
    pub const MMAP_BUILD_ID: u16 = 1 << 14;
    pub const BUILD_ID_SIZE: u16 = 1 << 15;
}

/// The numbers of the feature sections.
pub mod feature {
    pub const RESERVED: u32 = 0;
    pub const TRACING_DATA: u32 = 1;
    pub const BUILD_ID: u32 = 2;
    pub const HOSTNAME: u32 = 3;
    pub const OS_RELEASE: u32 = 4;
    pub const VERSION: u32 = 5;
    pub const ARCH: u32 = 6;
    pub const CPU_COUNT: u32 = 7;
    pub const CPU_DESCRIPTION: u32 = 8;
    pub const CPU_ID: u32 = 9;
    pub const TOTAL_MEMORY: u32 = 10;
    pub const COMMAND_LINE: u32 = 11;
    pub const EVENT_DESC: u32 = 12;
    pub const BRANCH_STACK: u32 = 15;
    pub const PMU_MAPPINGS: u32 = 16;
    pub const DIRECTORY: u32 = 24;
    pub const COMPRESSED: u32 = 27;
    pub const HYBRID_TOPOLOGY: u32 = 30;
    pub const SIMPLEPERF_FILES: u32 = 128;
    pub const SIMPLEPERF_META_INFO: u32 = 129;
    pub const SIMPLEPERF_FILES2: u32 = 132;
}

/// The kind of `EVENT_UPDATE` record that names an event.
pub const UPDATE_NAME: u64 = 2;
/// The start of a tracing data section.
pub const TRACING_MAGIC: &[u8] = b"\x17\x08Dtracing";
/// The widths of the bit fields in a branch's flags.
pub const BRANCH_WIDTHS: [u32; 10] = [1, 1, 1, 1, 16, 4, 2, 4, 3, 31];

pub fn mode_from_misc(misc: u16) -> CpuMode {
    match misc & 7 {
        1 => CpuMode::Kernel,
        2 => CpuMode::User,
        3 => CpuMode::Hypervisor,
        4 => CpuMode::GuestKernel,
        5 => CpuMode::GuestUser,
        _ => CpuMode::Unknown,
    }
}

pub fn mode_to_misc(mode: CpuMode) -> u16 {
    mode as u16
}
