//! Reads a hardware counter without a system call: by `rdpmc` or `mrs`, under the seqlock of `perf_event_mmap_page`.

use std::ffi::c_void;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering, compiler_fence};

use perf_event_open_sys::bindings::perf_event_mmap_page;
use rustix::mm::{MapFlags, ProtFlags};
use sampan_data::Attr;

use crate::Descriptor;
use crate::fork::Generation;

/// `cap_user_rdpmc`, `cap_user_time` and `cap_user_time_short`.
const CAN_READ_COUNTER: u64 = 1 << 2;
const CAN_READ_TIME: u64 = 1 << 3;
const TIME_IS_SHORT: u64 = 1 << 5;

static THREADS: AtomicU64 = AtomicU64::new(0);

thread_local! {
    /// Unlike a thread's id, this is never given out twice, and costs no system call.
    static THREAD: u64 = THREADS.fetch_add(1, Ordering::Relaxed);
}

/// The page in which the kernel says which hardware counter an event has now.
#[derive(Debug)]
pub struct CounterPage {
    page: NonNull<c_void>,
    /// The counter holds this event only on the thread that it watches.
    thread: u64,
    /// A forked child does not get the mapping.
    generation: Generation,
}

// SAFETY: the mapping belongs to no thread, and `read` gives nothing on any but the mapping thread.
unsafe impl Send for CounterPage {}
// SAFETY: the page is only read.
unsafe impl Sync for CounterPage {}

impl CounterPage {
    /// Asks for reads from user space, which on arm64 takes the `rdpmc` bit of `attr.config1`.
    pub fn request(attr: &mut Attr) {
        if cfg!(target_arch = "aarch64") {
            attr.config1 |= 1 << 1;
        }
    }

    /// Maps the page of an event that watches the calling thread, if the kernel allows such reads.
    pub fn map(descriptor: &Descriptor) -> Option<Self> {
        let (null, size) = (std::ptr::null_mut(), rustix::param::page_size());
        // SAFETY: the kernel picks the address, so no memory in use is replaced.
        let page = unsafe {
            rustix::mm::mmap(null, size, ProtFlags::READ, MapFlags::SHARED, descriptor, 0)
        };
        let mapped = Self {
            page: NonNull::new(page.ok()?)?,
            thread: THREAD.with(|thread| *thread),
            generation: Generation::current(),
        };
        let page = mapped.page.cast::<perf_event_mmap_page>().as_ptr();
        // SAFETY: the page is mapped.
        let capabilities =
            unsafe { (&raw const (*page).__bindgen_anon_1.capabilities).read_volatile() };
        (capabilities & CAN_READ_COUNTER != 0).then_some(mapped)
    }

    /// The count, the time enabled and the time running, or `None` if only `read` can tell them now.
    ///
    /// Where the kernel offers no clock, the times are those of the last context switch.
    #[inline]
    pub fn read(&self) -> Option<[u64; 3]> {
        if !self.generation.is_current() || THREAD.with(|it| *it) != self.thread {
            return None;
        }
        let page = self.page.cast::<perf_event_mmap_page>().as_ptr();
        macro_rules! field {
            ($($name:ident).+) => {
                // SAFETY: the page is mapped in this process. The kernel changes it between our reads.
                unsafe { (&raw const (*page).$($name).+).read_volatile() }
            };
        }
        loop {
            let sequence = field!(lock);
            compiler_fence(Ordering::SeqCst);
            let capabilities = field!(__bindgen_anon_1.capabilities);
            let (mut enabled, mut running) = (field!(time_enabled), field!(time_running));
            // The capability can be set while access is off; then the index is 0.
            let index =
                field!(index).checked_sub(1).filter(|_| capabilities & CAN_READ_COUNTER != 0)?;
            if capabilities & CAN_READ_TIME != 0 {
                let mut cycles = machine::timer();
                if capabilities & TIME_IS_SHORT != 0 {
                    let start = field!(time_cycles);
                    cycles = start.wrapping_add(cycles.wrapping_sub(start) & field!(time_mask));
                }
                let time =
                    (u128::from(cycles) * u128::from(field!(time_mult))) >> field!(time_shift);
                let passed = field!(time_offset).wrapping_add(time as u64);
                (enabled, running) = (enabled.wrapping_add(passed), running.wrapping_add(passed));
            } else if enabled != running {
                return None;
            }
            let unused_bits = 64u32.checked_sub(field!(pmc_width).into())?;
            // SAFETY: the page has just said that this thread may read this counter.
            let counter = unsafe { machine::counter(index) }?;
            let counter = counter.checked_shl(unused_bits)?.cast_signed() >> unused_bits;
            let count = field!(offset).wrapping_add(counter).cast_unsigned();
            compiler_fence(Ordering::SeqCst);
            if field!(lock) == sequence {
                return Some([count, enabled, running]);
            }
        }
    }
}

impl Drop for CounterPage {
    fn drop(&mut self) {
        if self.generation.is_current() {
            // SAFETY: this is the mapping that `map` made, and nothing borrows from it.
            let _ = unsafe { rustix::mm::munmap(self.page.as_ptr(), rustix::param::page_size()) };
        }
    }
}

#[cfg(target_arch = "x86_64")]
pub(crate) mod machine {
    use std::arch::asm;

    /// Intel's top-down register holds fractions, which only the kernel turns into counts.
    const TOP_DOWN: u32 = 1 << 29;

    /// # Safety
    /// The kernel must have allowed reading counter `index`.
    pub unsafe fn counter(index: u32) -> Option<u64> {
        if index & TOP_DOWN != 0 {
            return None;
        }
        let (low, high): (u32, u32);
        // SAFETY: the caller vouches for the counter, and the instruction touches no memory.
        unsafe {
            asm!("rdpmc", in("ecx") index, out("eax") low, out("edx") high, options(nostack))
        };
        Some(u64::from(high) << 32 | u64::from(low))
    }

    pub fn timer() -> u64 {
        // SAFETY: every x86-64 CPU has this instruction.
        unsafe { std::arch::x86_64::_rdtsc() }
    }
}

#[cfg(target_arch = "aarch64")]
pub(crate) mod machine {
    use std::arch::asm;

    macro_rules! register {
        ($($name:expr),+) => {{
            let value: u64;
            // SAFETY: the function that uses this says why the register may be read.
            unsafe { asm!(concat!("mrs {}, ", $($name),+), out(reg) value, options(nostack)) };
            value
        }};
    }

    /// # Safety
    /// The kernel must have allowed reading counter `index`.
    pub unsafe fn counter(index: u32) -> Option<u64> {
        // The number of the register is a part of the instruction.
        macro_rules! choose {
            ($($number:literal)*) => {
                match index {
                    $($number => Some(register!("pmevcntr", $number, "_el0")),)*
                    31 => Some(register!("pmccntr_el0")),
                    _ => None,
                }
            };
        }
        choose!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30)
    }

    /// Linux lets every thread read the virtual timer.
    pub fn timer() -> u64 {
        register!("cntvct_el0")
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
pub(crate) mod machine {
    /// # Safety
    /// It reads nothing.
    pub unsafe fn counter(_index: u32) -> Option<u64> {
        None
    }

    pub fn timer() -> u64 {
        0
    }
}
