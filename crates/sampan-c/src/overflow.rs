//! One notification. While they succeed, these calls are safe in a signal hook.

use std::borrow::Cow;
use std::ffi::c_void;

use sampan::{Overflow, OverflowStack, SignalContext};

use crate::boundary::{Failure, Strings};
use crate::frames::{SAMPAN_STACK_UNKNOWN, quality, sampan_frame, sampan_quality};
use crate::status::*;
use crate::target::signed;

/// Which event overflowed, and where.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sampan_overflow_info {
    pub size: usize,
    /// Its place in the group.
    pub member: usize,
    /// The instruction pointer. A hardware counter may report it some instructions late.
    pub ip: u64,
    /// The address of the data, for a page fault or a breakpoint, and otherwise 0.
    pub data_address: u64,
    /// By CLOCK_MONOTONIC.
    pub time_ns: u64,
    /// In a signal handler its `ucontext_t`, and otherwise NULL.
    pub ucontext: *mut c_void,
    pub tid: i32,
    pub cpu: i32,
    /// `ip` lies in the kernel.
    pub in_kernel: sampan_bool,
    /// The member has stopped, after `stop_after` overflows.
    pub last: sampan_bool,
    pub frame_count: u32,
    pub quality: sampan_quality,
}

tagged!(sampan_overflow_info);

/// An event has counted another period.
pub struct sampan_overflow<'a> {
    overflow: Cow<'a, Overflow>,
    /// The address of a hook's `ucontext_t`.
    ucontext: usize,
    return_addresses: &'a [u64],
    strings: Strings,
}

impl<'a> sampan_overflow<'a> {
    pub(crate) fn owned(overflow: Overflow) -> Self {
        let (overflow, strings) = (Cow::Owned(overflow), Strings::default());
        Self { overflow, ucontext: 0, return_addresses: &[], strings }
    }

    pub(crate) fn lent(overflow: &'a Overflow, signal: Option<&'a SignalContext<'_>>) -> Self {
        Self {
            overflow: Cow::Borrowed(overflow),
            ucontext: signal.map_or(0, |signal| signal.ucontext().expose_provenance()),
            return_addresses: signal.map_or(&[], SignalContext::return_addresses),
            strings: Strings::default(),
        }
    }
}

/// Which event overflowed, and where.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_overflow_describe(
    overflow: *const sampan_overflow<'_>,
    info: *mut sampan_overflow_info,
) -> sampan_status {
    call!(handle(overflow), result(info) => {
        let (it, stack) = (&overflow.overflow, overflow.overflow.stack());
        let frame_count = stack.map_or(overflow.return_addresses.len(), |it| it.frames().len());
        info.fill(result!(sampan_overflow_info {
            member: it.member(),
            ip: it.ip(),
            data_address: it.address().unwrap_or(0),
            time_ns: nanoseconds(it.time()),
            ucontext: std::ptr::with_exposed_provenance_mut(overflow.ucontext),
            tid: signed(it.tid()),
            cpu: signed(it.cpu()),
            in_kernel: it.in_kernel().into(),
            last: it.is_last().into(),
            frame_count: frame_count as u32,
            quality: stack.map(OverflowStack::quality).map_or(SAMPAN_STACK_UNKNOWN, quality),
        }))
    })
}

/// What a member had counted on the thread at that moment, or `SAMPAN_NO_VALUE`.
/// With inherited events it is the count on that CPU, and before Linux 6.12 there is none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_overflow_get_value(
    overflow: *const sampan_overflow<'_>,
    member: usize,
    value: *mut u64,
) -> sampan_status {
    call!(handle(overflow), place(value) => {
        let count = overflow.overflow.counts().get(member).ok_or(Failure::END)?;
        value.set(count.value().unwrap_or(SAMPAN_NO_VALUE))
    })
}

/// A frame of the thread in user space. Needs the option `stacks`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_overflow_get_frame(
    overflow: *const sampan_overflow<'_>,
    depth: usize,
    frame: *mut sampan_frame,
) -> sampan_status {
    call!(handle(overflow), result(frame) => {
        let Some(stack) = overflow.overflow.stack() else {
            let address = overflow.return_addresses.get(depth).ok_or(Failure::END)?;
            return frame.fill(sampan_frame::at(*address));
        };
        let found = stack.frames().get(depth).ok_or(Failure::END)?;
        frame.fill(sampan_frame {
            function: overflow.strings.of(found.function()),
            file: overflow.strings.of(found.file().unwrap_or_default()),
            line: found.line().unwrap_or(0).into(),
            inlined: found.is_inlined().into(),
            ..sampan_frame::at(found.address())
        })
    })
}

/// Arms the member anew on its thread, if this was its last overflow.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_overflow_rearm(
    overflow: *const sampan_overflow<'_>,
) -> sampan_status {
    call!(handle(overflow) => {
        overflow.overflow.rearm();
        Ok(())
    })
}

/// Frees what `sampan_notifier_next` gave.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_overflow_free(overflow: *mut sampan_overflow<'_>) -> sampan_status {
    free!(overflow)
}
