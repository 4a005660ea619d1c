//! The kernel's description of an event, `perf_event_attr`.

mod flags;
mod name;

pub use flags::{AttrFlags, BranchSampleType, ReadFormat, SampleType};

use crate::bytes::{ByteOrder, Cursor, Output, bit_fields};
use crate::{Error, Result};

const PRECISE_SHIFT: u32 = 15;
const FLAG_WIDTHS: [u32; 16] = [1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 2];

/// What to measure and what to report of it. See `perf_event_open(2)` for each field.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Attr {
    /// The kernel's `type`: one of the `TYPE_` constants, or a PMU's number.
    pub kind: u32,
    /// Which event of that kind.
    pub config: u64,
    /// Events for each sample, or samples a second with [`AttrFlags::FREQ`].
    pub sample_period: u64,
    /// The fields of a sample.
    pub sample_type: SampleType,
    /// What comes with a counter's value.
    pub read_format: ReadFormat,
    /// The switches.
    pub flags: AttrFlags,
    /// Samples for each wake-up, or bytes with [`AttrFlags::WATERMARK`].
    pub wakeup: u32,
    /// The accesses that a breakpoint catches.
    pub bp_type: u32,
    /// More of `config`; a breakpoint's address.
    pub config1: u64,
    /// More of `config`; a breakpoint's length.
    pub config2: u64,
    /// What a branch stack holds.
    pub branch_sample_type: BranchSampleType,
    /// A bit for each user register to copy.
    pub sample_regs_user: u64,
    /// Bytes of user stack to copy.
    pub sample_stack_user: u32,
    /// The clock, with [`AttrFlags::USE_CLOCKID`].
    pub clockid: i32,
    /// A bit for each register to copy at the interrupt.
    pub sample_regs_intr: u64,
    /// Bytes of hardware trace for each wake-up.
    pub aux_watermark: u32,
    /// The most frames in a call chain; 0 for the system's limit.
    pub sample_max_stack: u16,
    /// Bytes of hardware trace in a sample.
    pub aux_sample_size: u32,
    /// How the event pauses and resumes a hardware trace.
    pub aux_action: u32,
    /// What a SIGTRAP carries.
    pub sig_data: u64,
    /// More of `config`.
    pub config3: u64,
    /// More of `config`.
    pub config4: u64,
}

impl Attr {
    /// Generic hardware events.
    pub const TYPE_HARDWARE: u32 = 0;
    /// The kernel's software events.
    pub const TYPE_SOFTWARE: u32 = 1;
    /// Tracepoints.
    pub const TYPE_TRACEPOINT: u32 = 2;
    /// Generic cache events.
    pub const TYPE_HW_CACHE: u32 = 3;
    /// Events by the CPU's own number.
    pub const TYPE_RAW: u32 = 4;
    /// Hardware breakpoints.
    pub const TYPE_BREAKPOINT: u32 = 5;

    /// The `config` of the software event that counts nothing.
    pub const SOFTWARE_DUMMY: u64 = 9;
    /// The `clockid` that all our records are stamped by.
    pub const CLOCK_MONOTONIC: i32 = 1;
    /// The clock events fire at most every 10 µs, whatever their period says.
    pub const SHORTEST_CLOCK_PERIOD: u64 = 10_000;
    /// The most that the kernel copies of a stack.
    pub const MAX_STACK_COPY: u32 = 65_528;

    /// The size that holds every field. An older kernel takes it while the fields it lacks are 0.
    pub const SIZE: usize = 144;
    /// The size of the first published attribute.
    pub const MIN_SIZE: usize = 64;

    /// Whether this is `cpu-clock` or `task-clock`, which count nanoseconds.
    pub fn is_clock(&self) -> bool {
        self.kind == Self::TYPE_SOFTWARE && self.config <= 1
    }

    /// How little skid is asked for, from 0 (any) to 3 (none).
    pub fn precise_ip(&self) -> u8 {
        (self.flags.bits() >> PRECISE_SHIFT & 3) as u8
    }

    /// Asks for little skid. Levels above 3 count as 3.
    pub fn set_precise_ip(&mut self, level: u8) {
        let others = self.flags.bits() & !(3 << PRECISE_SHIFT);
        self.flags = AttrFlags::from_bits_retain(others | u64::from(level.min(3)) << PRECISE_SHIFT);
    }

    /// The kernel's structure, of `size` bytes and in this machine's order.
    pub fn to_bytes(&self, size: usize) -> Vec<u8> {
        self.to_bytes_in(size, ByteOrder::NATIVE)
    }

    /// The structure as a machine of the given order lays it out.
    pub fn to_bytes_in(&self, size: usize, order: ByteOrder) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(Self::SIZE);
        let mut out = Output { bytes: &mut bytes, order };
        out.u32(self.kind);
        out.u32(size as u32);
        out.u64(self.config);
        out.u64(self.sample_period);
        out.u64(self.sample_type.bits());
        out.u64(self.read_format.bits());
        out.u64(bit_fields(self.flags.bits(), &FLAG_WIDTHS, order, false));
        out.u32(self.wakeup);
        out.u32(self.bp_type);
        out.u64(self.config1);
        out.u64(self.config2);
        out.u64(self.branch_sample_type.bits());
        out.u64(self.sample_regs_user);
        out.u32(self.sample_stack_user);
        out.u32(self.clockid.cast_unsigned());
        out.u64(self.sample_regs_intr);
        out.u32(self.aux_watermark);
        out.u16(self.sample_max_stack);
        out.u16(0);
        out.u32(self.aux_sample_size);
        out.u32(self.aux_action);
        out.u64(self.sig_data);
        out.u64(self.config3);
        out.u64(self.config4);
        bytes.resize(size, 0);
        bytes
    }

    /// Reads a structure that fills `bytes`. Missing fields are 0 and unknown ones are ignored.
    pub fn parse(bytes: &[u8], order: ByteOrder) -> Result<Self> {
        if bytes.len() < Self::MIN_SIZE {
            return Err(Error::Damaged("an event's attribute is too short"));
        }
        let mut whole = [0; Self::SIZE];
        let known = bytes.len().min(Self::SIZE);
        whole[..known].copy_from_slice(&bytes[..known]);
        let mut input = Cursor::new(&whole, order);
        let (kind, _size) = (input.u32()?, input.u32()?);
        Ok(Self {
            kind,
            config: input.u64()?,
            sample_period: input.u64()?,
            sample_type: SampleType::from_bits_retain(input.u64()?),
            read_format: ReadFormat::from_bits_retain(input.u64()?),
            flags: AttrFlags::from_bits_retain(bit_fields(input.u64()?, &FLAG_WIDTHS, order, true)),
            wakeup: input.u32()?,
            bp_type: input.u32()?,
            config1: input.u64()?,
            config2: input.u64()?,
            branch_sample_type: BranchSampleType::from_bits_retain(input.u64()?),
            sample_regs_user: input.u64()?,
            sample_stack_user: input.u32()?,
            clockid: input.u32()?.cast_signed(),
            sample_regs_intr: input.u64()?,
            aux_watermark: input.u32()?,
            sample_max_stack: (input.u16()?, input.u16()?).0,
            aux_sample_size: input.u32()?,
            aux_action: input.u32()?,
            sig_data: input.u64()?,
            config3: input.u64()?,
            config4: input.u64()?,
        })
    }
}

/// One event of a recording. Records refer to it by its place in the list of events.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct EventDesc {
    /// The name, such as `cycles:u`.
    pub name: String,
    /// What was measured.
    pub attr: Attr,
    /// The kernel's ids for it, one for each descriptor. A lone event needs none.
    pub ids: Vec<u64>,
}

impl EventDesc {
    /// Describes an event.
    pub fn new(name: impl Into<String>, attr: Attr, ids: impl Into<Vec<u64>>) -> Self {
        Self { name: name.into(), attr, ids: ids.into() }
    }
}
