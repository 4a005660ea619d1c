//! Steps through code that has no call frame information (CFI), that is, no unwind tables.
//!
//! The instructions, where they can be read, suggest where the return address is. The suggestion
//! holds only if that address follows a call; otherwise the frame pointer is tried, which may be an
//! outer function's: see `skipped_frames`.

use sampan_data::Truncation;

use super::architecture::Architecture;
use super::cache::Callee;
use super::rule::{End, Frame};
use super::skipped_frames::FrameRecord;
use super::{Code, Memory, Unwinder};

/// How many words the C library's start code may keep below the return address into the root.
const START_FRAME_WORDS: u64 = 16;
/// A value this far above the stack pointer is taken for data, not for a frame out of reach.
const MAX_FRAME: u64 = 1 << 20;

/// What the instructions say about a function's frame at one address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FrameLayout {
    /// The frame pointer is set up.
    FramePointer,
    /// The instructions do not say.
    Unknown,
    /// The return address, and perhaps the caller's frame pointer, lie this far above the stack
    /// pointer.
    OnStack { return_address: u32, fp: Option<u32> },
    /// The function has realigned its stack. The same two count from the stack pointer that it saved.
    Realigned { saved_sp: SavedSp, return_address: i16, fp: Option<i16> },
    /// The return address is in the link register. The frame's size may be unknown.
    InLink { size: Option<u32> },
    /// The C library's caller of `main` or of a thread's function. It never returns, so its code
    /// does not show its frame, but the root called it.
    BelowRoot,
    /// The stack is being realigned or put back, and the frame pointer is the caller's.
    Realigning,
    /// The instructions cannot be read.
    Unread,
}

/// Where a function keeps its stack pointer from before it realigned it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum SavedSp {
    /// The register with this DWARF number.
    In(u8),
    /// The word this far above the stack pointer.
    At(u16),
}

impl FrameLayout {
    /// The addresses of the return address and of the caller's frame pointer, if they are on the stack.
    fn slots<A: Architecture>(
        self,
        frame: &Frame,
        memory: &impl Memory,
    ) -> Option<(u64, Option<u64>)> {
        let sp = frame.registers.get(A::SP)?;
        let (base, return_address, fp) = match self {
            Self::OnStack { return_address, fp } => (sp, return_address.into(), fp.map(i64::from)),
            Self::Realigned { saved_sp, return_address, fp } => {
                let base = match saved_sp {
                    SavedSp::In(register) => frame.registers.get(register),
                    SavedSp::At(offset) => memory.word(sp.checked_add(offset.into())?),
                };
                (base?, return_address.into(), fp.map(i64::from))
            }
            _ => return None,
        };
        let slot = base.checked_add_signed(return_address)?;
        // A saved stack pointer is read from the sample, and may be anything.
        (matches!(self, Self::OnStack { .. }) || slot.checked_sub(sp)? <= MAX_FRAME)
            .then(|| (slot, fp.map(|offset| base.wrapping_add_signed(offset))))
    }

    /// The caller that this layout suggests, if its return address follows a call.
    fn suggestion<A: Architecture>(
        self,
        frame: &Frame,
        memory: &impl Memory,
        mut callee: impl FnMut(u64) -> Callee,
    ) -> Option<Caller> {
        match self {
            Self::Unread if frame.exact => unread::<A>(frame, memory, callee),
            Self::BelowRoot => (0..START_FRAME_WORDS as u32).find_map(|word| {
                let caller = Self::OnStack { return_address: word * 8, fp: None };
                caller
                    .caller::<A>(frame, memory)
                    .filter(|caller| callee(caller.ip) == Callee::OfRoot)
            }),
            _ => self.caller::<A>(frame, memory).filter(|caller| callee(caller.ip) != Callee::None),
        }
    }

    fn caller<A: Architecture>(self, frame: &Frame, memory: &impl Memory) -> Option<Caller> {
        let own_fp = frame.registers.get(A::FP);
        match self {
            Self::InLink { size } => Some(Caller {
                ip: frame.registers.get(A::LINK?)?,
                sp: frame.registers.get(A::SP)?.checked_add(size.unwrap_or(0).into())?,
                sp_is_known: size.is_some(),
                fp: own_fp,
            }),
            _ => {
                let (return_address, fp) = self.slots::<A>(frame, memory)?;
                Some(Caller {
                    ip: memory.word(return_address)?,
                    sp: return_address.checked_add(8)?,
                    sp_is_known: true,
                    fp: fp.map_or(own_fp, |slot| memory.word(slot)),
                })
            }
        }
    }
}

/// Where a step through code without tables has led.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stepped {
    Caller,
    /// A frame further out. Those in between are not known.
    OuterFrame,
}

impl Unwinder {
    /// Moves `frame` to its caller. `is_generated` says that its code is a JIT's and not a binary's.
    pub(super) fn step_without_cfi<A: Architecture>(
        &mut self,
        (layout, is_generated): (FrameLayout, bool),
        frame: &mut Frame,
        memory: &impl Memory,
        code: &mut impl Code,
    ) -> Result<Stepped, End> {
        if layout == FrameLayout::Realigning {
            return Err(Truncation::NoUnwindInfo.into());
        }
        if let Some(caller) = self.follow::<A>((layout, is_generated), frame, memory, code) {
            caller.enter::<A>(frame);
            return Ok(Stepped::Caller);
        }
        let is_doubtful = is_generated && matches!(layout, FrameLayout::Realigned { .. });
        if let Some((slot, _)) = layout.slots::<A>(frame, memory).filter(|_| !is_doubtful) {
            memory.word(slot).ok_or(Truncation::StackCopyEnded)?;
        }
        let fp = frame.registers.get(A::FP).ok_or(Truncation::NoRegisters);
        let mut found = fp.and_then(|fp| by_frame_pointer::<A>(fp, frame, memory));
        let mut reached = Ok(Stepped::Caller);
        // Generated code was read after the sample, so its layout alone proves nothing.
        if is_generated || layout != FrameLayout::FramePointer {
            let mut is_in_doubt = true;
            if let Ok(caller) = &found {
                let record = FrameRecord { frame, layout, is_generated, caller };
                (reached, is_in_doubt) = self.check_record::<A>(&record, memory, code);
            }
            if is_generated
                && is_in_doubt
                && let Some(caller) = self.reread::<A>(frame, memory, code)
            {
                (found, reached) = (Ok(caller), Ok(Stepped::Caller));
            }
        }
        if is_generated && frame.exact && (found.is_err() || reached != Ok(Stepped::Caller)) {
            // Other code may have taken the place of what was read.
            self.cache.read_again::<A>(frame.ip, layout, code);
        }
        let (caller, reached) = (found?, reached?);
        caller.enter::<A>(frame);
        Ok(reached)
    }

    /// The caller that `layout` suggests, if the sample confirms it.
    fn follow<A: Architecture>(
        &mut self,
        (layout, is_generated): (FrameLayout, bool),
        frame: &Frame,
        memory: &impl Memory,
        code: &mut impl Code,
    ) -> Option<Caller> {
        let caller =
            layout.suggestion::<A>(frame, memory, |ip| self.cache.callee::<A>(ip, code))?;
        if !is_generated {
            return Some(caller);
        }
        let was_read = layout != FrameLayout::Unread;
        if was_read && !self.may_enter_generated::<A>(caller.ip, code) {
            return None;
        }
        let mut outer = frame.clone();
        caller.enter::<A>(&mut outer);
        let is_sure = !frame.exact
            || !self.may_be_stale::<A>(outer, memory, code)
            || was_read && self.cache.is_steady::<A>(frame.ip, layout, code);
        is_sure.then_some(caller)
    }

    /// The caller of generated code that has made a call and keeps no frame pointer, such as the
    /// trampolines of `python -X perf`. Reading it is slow, so the frame pointer is tried first.
    fn reread<A: Architecture>(
        &mut self,
        frame: &Frame,
        memory: &impl Memory,
        code: &mut impl Code,
    ) -> Option<Caller> {
        if frame.exact || A::LINK.is_some() {
            return None;
        }
        let layout @ FrameLayout::OnStack { .. } =
            self.cache.layout_after_call::<A>(frame.ip, code)
        else {
            return None;
        };
        let caller = self.follow::<A>((layout, true), frame, memory, code);
        if caller.is_none() {
            self.cache.forget(frame.ip, code.generation());
        }
        caller
    }
}

#[derive(Clone, Copy)]
pub(super) struct Caller {
    pub ip: u64,
    /// The stack pointer, or a lower bound.
    pub sp: u64,
    sp_is_known: bool,
    fp: Option<u64>,
}

impl Caller {
    fn enter<A: Architecture>(self, frame: &mut Frame) {
        // Nothing says where the callee saved the other registers.
        for &register in A::PRESERVED {
            frame.registers.assign(register, None);
        }
        frame.registers.assign(A::FP, self.fp);
        frame.registers.set(A::SP, self.sp);
        frame.registers.keep_only(A::CARRIED & !(u32::from(!self.sp_is_known) << A::SP));
        (frame.ip, frame.exact, frame.slot) = (self.ip, false, None);
    }
}

/// Tells from the stack alone whether running code has yet to set up its frame, or has left it.
fn unread<A: Architecture>(
    frame: &Frame,
    memory: &impl Memory,
    mut callee: impl FnMut(u64) -> Callee,
) -> Option<Caller> {
    let (sp, fp) = (frame.registers.get(A::SP)?, frame.registers.get(A::FP)?);
    if A::LINK.is_none() && memory.word(sp) == Some(fp) {
        let pushed =
            FrameLayout::OnStack { return_address: 8, fp: None }.caller::<A>(frame, memory);
        return pushed.filter(|caller| callee(caller.ip) != Callee::None);
    }
    // What looks like a return address may be left over from a call that has returned. It counts
    // only if a binary made that call and the frame pointer does not lead to generated code.
    let frameless = match A::LINK {
        Some(_) => FrameLayout::InLink { size: None },
        None => FrameLayout::OnStack { return_address: 0, fp: None },
    };
    let caller = frameless.caller::<A>(frame, memory)?;
    let by_fp = by_frame_pointer::<A>(fp, frame, memory).ok().map(|other| other.ip);
    let is_in_doubt = by_fp.is_some_and(|ip| ip == caller.ip || callee(ip) == Callee::OfGenerated);
    let is_in_binary = matches!(callee(caller.ip), Callee::OfBinary | Callee::OfRoot);
    (is_in_binary && !is_in_doubt).then_some(caller)
}

fn by_frame_pointer<A: Architecture>(
    fp: u64,
    frame: &Frame,
    memory: &impl Memory,
) -> Result<Caller, Truncation> {
    let size = fp.checked_sub(frame.registers.last(A::SP));
    if !fp.is_multiple_of(8) || size.is_none_or(|size| size > MAX_FRAME) {
        return Err(Truncation::NoUnwindInfo);
    }
    let mut caller = Caller {
        ip: memory.word(fp.wrapping_add(8)).ok_or(Truncation::StackCopyEnded)?,
        sp: fp.saturating_add(16),
        sp_is_known: A::LINK.is_none(),
        fp: memory.word(fp),
    };
    if A::LINK.is_none() {
        caller.sp = before_realigning(fp, &caller, memory).unwrap_or(caller.sp);
    }
    Ok(caller)
}

/// The caller's stack pointer, if the frame at `fp` is one that gcc has realigned.
///
/// Such a frame starts with a copy of the return address. The original lies higher up, and a
/// pointer to its end is among the saved registers.
fn before_realigning(fp: u64, caller: &Caller, memory: &impl Memory) -> Option<u64> {
    const MAX_PADDING: u64 = 4096;
    const SAVED_REGISTERS: u64 = 6;
    if !caller.sp.is_multiple_of(32) {
        return None;
    }
    (1..=SAVED_REGISTERS).filter_map(|index| memory.word(fp.checked_sub(8 * index)?)).find(|&sp| {
        (1..=MAX_PADDING).contains(&sp.wrapping_sub(caller.sp))
            && memory.word(sp.wrapping_sub(8)) == Some(caller.ip)
            // In a recursion the caller's own frame has the same return address.
            && caller.fp.is_none_or(|fp| !(caller.sp..sp).contains(&fp))
    })
}
