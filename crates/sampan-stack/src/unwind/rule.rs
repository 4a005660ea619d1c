//! Rules that lead from a frame's registers to its caller's, and how they are applied.

use bytes::Bytes;
use sampan_data::Truncation;

use super::architecture::Architecture;
use super::registers::General;
use super::{Memory, expression};

/// The frame that the walk has reached.
#[derive(Clone, Debug)]
pub(super) struct Frame {
    pub ip: u64,
    /// `ip` is the interrupted instruction, and not a return address.
    pub exact: bool,
    /// Where on the stack `ip` was read, if that is known.
    pub slot: Option<u64>,
    /// When the stack pointer is unknown, its last value is still a lower bound.
    pub registers: General,
}

/// Why a walk ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum End {
    Root,
    Truncated(Truncation),
}

impl From<Truncation> for End {
    fn from(reason: Truncation) -> Self {
        Self::Truncated(reason)
    }
}

/// How to find the canonical frame address (CFA): the stack pointer before the call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Cfa {
    Offset(u8, i64),
    Expression(Bytes),
}

/// Where a caller's register is. Offsets count from the CFA.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Saved {
    Lost,
    In(u8),
    At(i64),
    Is(i64),
    AtExpression(Bytes),
    IsExpression(Bytes),
}

/// A rule that can say all that DWARF can.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct FullRule {
    pub cfa: Cfa,
    /// [`Saved::Lost`] marks a thread's root.
    pub return_address: Saved,
    pub saved: Vec<(u8, Saved)>,
    /// No call led here. Unless this is a root, the "caller" is code that a signal interrupted.
    pub signal: bool,
    /// This code follows a `clone`, and runs on a new stack if this register is zero.
    pub root_if_zero: Option<u8>,
}

impl FullRule {
    pub fn new(cfa: Cfa, return_address: Saved) -> Self {
        Self { cfa, return_address, saved: Vec::new(), signal: false, root_if_zero: None }
    }

    pub fn root() -> Self {
        Self::new(Cfa::Offset(0, 0), Saved::Lost)
    }

    /// The rule of the code that a coroutine's first function returns to.
    pub fn coroutine_root() -> Self {
        Self { signal: true, ..Self::root() }
    }

    /// The rule of a signal trampoline. The kernel saved `order` from `offset` above the stack
    /// pointer, and the instruction pointer after them.
    pub fn signal_frame(sp: u8, offset: i64, order: impl Iterator<Item = u8>) -> Self {
        let saved: Vec<_> = order.zip((offset..).step_by(8).map(Saved::At)).collect();
        let ip = Saved::At(offset + 8 * saved.len() as i64);
        Self { saved, signal: true, ..Self::new(Cfa::Offset(sp, 0), ip) }
    }

    /// Whether the function may write over its own return address, as `_Unwind_RaiseException` and
    /// `_Unwind_Resume` do on their way to a handler. `__builtin_eh_return` makes it save the
    /// registers 0 and 1, which no call preserves.
    pub fn may_redirect_return(&self) -> bool {
        let saves = |register| {
            self.saved.iter().any(|it| matches!(it, (own, Saved::At(_)) if *own == register))
        };
        !self.signal && saves(0) && saves(1)
    }

    /// The same rule in its fast form, if it has one.
    pub fn compact<A: Architecture>(&self) -> Option<CompactRule> {
        if self.may_redirect_return() {
            return None;
        }
        let (&Cfa::Offset(cfa_register, cfa_offset), &Saved::At(return_offset), false, None) =
            (&self.cfa, &self.return_address, self.signal, self.root_if_zero)
        else {
            return None;
        };
        let mut rule = CompactRule {
            cfa_offset: cfa_offset.try_into().ok()?,
            return_offset: return_offset.try_into().ok()?,
            cfa_register,
            count: 0,
            saved: Default::default(),
        };
        for (register, saved) in self.saved.iter().filter(|saved| A::CARRIED >> saved.0 & 1 != 0) {
            let Saved::At(offset) = saved else { return None };
            let distance = offset.checked_sub(return_offset).filter(|bytes| bytes % 8 == 0)?;
            if *register == A::SP {
                return None;
            }
            *rule.saved.get_mut(usize::from(rule.count))? =
                (*register, (distance / 8).try_into().ok()?);
            rule.count += 1;
        }
        Some(rule)
    }

    /// Moves `frame` to its caller.
    pub fn step<A: Architecture>(
        &self,
        frame: &mut Frame,
        memory: &impl Memory,
    ) -> Result<(), End> {
        let is_child =
            self.root_if_zero.is_some_and(|result| frame.registers.get(result) == Some(0));
        if self.return_address == Saved::Lost || is_child {
            return Err(End::Root);
        }
        let sp = frame.registers.last(A::SP);
        let cfa = match &self.cfa {
            Cfa::Offset(register, offset) => match cfa_base::<A>(frame, *register) {
                Some(base) => base.wrapping_add_signed(*offset),
                None => {
                    let fp = self.saved.iter().find_map(|saved| match saved {
                        (register, Saved::At(offset)) if *register == A::FP => Some(*offset),
                        _ => None,
                    });
                    let record =
                        fp.filter(|fp| self.return_address == Saved::At(fp.wrapping_add(8)));
                    cfa_from_record::<A>(frame, *register, record)?
                }
            },
            Cfa::Expression(code) => expression::evaluate::<A>(code, None, frame, memory)?,
        };
        // A signal frame and `longjmp` keep the registers apart from any frame, with their own sp.
        let is_plain = self.saved.iter().all(|saved| saved.0 != A::SP);
        let read = |address| memory.word(address).ok_or(Truncation::StackCopyEnded);
        let in_register = |register| frame.registers.get(register).ok_or(Truncation::NoRegisters);
        let evaluate = |code| expression::evaluate::<A>(code, Some(cfa), frame, memory);
        let value = |saved, register: Option<u8>| {
            let address = match saved {
                &Saved::Lost => return Err(Truncation::BadFrame),
                &Saved::In(other) => return in_register(other),
                &Saved::Is(offset) => return Ok(cfa.wrapping_add_signed(offset)),
                Saved::IsExpression(code) => return evaluate(code),
                &Saved::At(offset) => cfa.wrapping_add_signed(offset),
                Saved::AtExpression(code) => evaluate(code)?,
            };
            // In an epilogue the tables still name the slots of registers that have been popped,
            // at times by way of a frame pointer that has been popped too.
            let is_stale =
                address < sp || address >= cfa && matches!(saved, Saved::AtExpression(_));
            match register {
                Some(register) if is_stale && frame.exact && is_plain => in_register(register),
                _ => read(address),
            }
        };
        let ip = value(&self.return_address, None)?;
        let mut caller = frame.registers.clone();
        caller.keep_only(A::CARRIED);
        caller.set(A::SP, cfa);
        for (register, saved) in &self.saved {
            caller.assign(*register, value(saved, Some(*register)).ok());
        }
        if !self.signal {
            // Only running code can have no frame. A handler or a fiber, though, may be on any stack.
            let has_switched = matches!(self.cfa, Cfa::Expression(_)) && cfa < memory.start();
            if caller.last(A::SP) < sp.saturating_add(u64::from(!frame.exact)) && !has_switched {
                return Err(Truncation::BadFrame.into());
            }
            caller.keep_only(A::CARRIED);
        }
        *frame = Frame { ip, exact: self.signal, slot: None, registers: caller };
        Ok(())
    }
}

/// The rule of nearly every frame: a CFA at a fixed distance, and registers saved close together.
#[derive(Clone, Copy, Debug)]
pub(super) struct CompactRule {
    cfa_offset: i32,
    return_offset: i32,
    cfa_register: u8,
    count: u8,
    /// Each register with its distance from the return address, in words.
    saved: [(u8, i8); 11],
}

impl CompactRule {
    #[inline(always)]
    fn saved(&self) -> &[(u8, i8)] {
        &self.saved[..usize::from(self.count)]
    }

    #[inline(always)]
    pub fn cfa<A: Architecture>(&self, frame: &Frame) -> Result<u64, Truncation> {
        match frame.registers.get(self.cfa_register) {
            Some(base) => Ok(base.wrapping_add_signed(self.cfa_offset.into())),
            None => {
                if let Some(base) = cfa_base::<A>(frame, self.cfa_register) {
                    return Ok(base.wrapping_add_signed(self.cfa_offset.into()));
                }
                let record =
                    self.saves_frame_pointer::<A>().then(|| i64::from(self.return_offset) - 8);
                cfa_from_record::<A>(frame, self.cfa_register, record)
            }
        }
    }

    /// Whether the frame pointer lies next to the return address, as in a frame record.
    pub fn saves_frame_pointer<A: Architecture>(&self) -> bool {
        self.saved().contains(&(A::FP, -1))
    }

    /// Whether the CFA is measured from the frame pointer.
    pub fn uses_frame_pointer<A: Architecture>(&self) -> bool {
        self.cfa_register == A::FP
    }

    /// Why the frame from `sp` to `cfa` cannot be left.
    #[cold]
    fn failure<A: Architecture>(&self, cfa: u64, sp: u64) -> Truncation {
        /// Half of the usual stack. No frame is taken to be larger.
        const MAX_FRAME: u64 = 4 << 20;
        /// Nothing is mapped below the usual `vm.mmap_min_addr`.
        const LOWEST_ADDRESS: u64 = 64 << 10;
        // A function that moves to another stack keeps the way back in a register.
        let may_switch =
            self.cfa_register != A::SP && cfa.is_multiple_of(8) && cfa >= LOWEST_ADDRESS;
        match cfa.checked_sub(sp) {
            None | Some(MAX_FRAME..) if may_switch => Truncation::StackSwitched,
            None | Some(0) => Truncation::BadFrame,
            Some(_) => Truncation::StackCopyEnded,
        }
    }

    /// Moves `frame` to its caller.
    #[inline(always)]
    pub fn step<A: Architecture>(
        &self,
        frame: &mut Frame,
        memory: &impl Memory,
    ) -> Result<(), End> {
        let cfa = self.cfa::<A>(frame)?;
        let sp = frame.registers.last(A::SP);
        let mut lowest = sp;
        if cfa <= sp {
            let failure = self.failure::<A>(cfa, sp);
            if failure != Truncation::StackSwitched || cfa >= memory.start() {
                return Err(failure.into());
            }
            lowest = 0;
        }
        let slot = cfa.wrapping_add_signed(self.return_offset.into());
        frame.ip = memory.word(slot).ok_or_else(|| self.failure::<A>(cfa, sp))?;
        (frame.exact, frame.slot) = (false, Some(slot));
        frame.registers.keep_only(A::CARRIED);
        frame.registers.set(A::SP, cfa);
        for &(register, words) in self.saved() {
            let address = slot.wrapping_add_signed(i64::from(words) * 8);
            // A slot below the stack pointer has been popped back into its register.
            if address >= lowest {
                frame.registers.assign(register, memory.word(address));
            }
        }
        Ok(())
    }
}

/// The value of the `register` that a table measures the CFA from.
///
/// Hand-written code, such as OpenSSL's, keeps it in a scratch register across calls to helpers
/// that leave that register alone. It then still has the value that the innermost frame had.
fn cfa_base<A: Architecture>(frame: &Frame, register: u8) -> Option<u64> {
    /// A value further above the stack pointer is taken for data.
    const MAX_FRAME: u64 = 64 << 10;
    frame.registers.get(register).or_else(|| {
        let value = frame.registers.last(register);
        let is_near = value.checked_sub(frame.registers.get(A::SP)?)? < MAX_FRAME;
        (is_near && A::CARRIED >> (register & 31) & 1 == 0).then_some(value)
    })
}

/// Finds the CFA when its `register` is unknown, from the offset of the function's frame record.
///
/// With a link register the record may lie anywhere in a frame, so a frame-pointer step does not
/// give the caller's stack pointer. The caller's own record makes up for it.
#[cold]
fn cfa_from_record<A: Architecture>(
    frame: &Frame,
    register: u8,
    record: Option<i64>,
) -> Result<u64, Truncation> {
    match (record, frame.registers.get(A::FP)) {
        (Some(offset), Some(fp)) if register == A::SP && A::LINK.is_some() => {
            Ok(fp.wrapping_sub(offset as u64))
        }
        _ => Err(Truncation::NoRegisters),
    }
}
