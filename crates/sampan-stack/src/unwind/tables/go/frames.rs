//! What Go's function table and code say of a frame on x86-64, with the runtime's functions that switch stacks.

use std::ops::Range;

use memchr::memmem;

use super::{GoTable, TOP_FRAME, WRITES_SP, module_word, u32_at};
use crate::elf::{Elf, Svma};

/// No function that is searched for calls is longer.
const LONGEST_FUNCTION: u64 = 64 << 10;
/// How far before a call of `systemstack` its closure may be made.
const CLOSURE_RADIUS: usize = 512;

/// With their closures, the functions that mark their goroutine as waiting while they run on the system stack.
const SCANNABLE: [&[u8]; 6] = [
    b"gcBgMarkWorker",
    b"gcAssistAlloc",
    b"gcMarkDone",
    b"gcMarkTermination",
    b"stopTheWorld",
    b"forEachP",
];

/// What the names of a program's functions tell of its stacks.
#[derive(Clone, Copy)]
pub(in crate::unwind) struct Traits {
    /// C can call the program's functions, by cgo's `//export` or by purego.
    pub has_callbacks: bool,
    /// See [`Role::Moving`].
    shrinks_busy_stacks: bool,
}

/// What a function does to the stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::unwind) enum Role {
    Plain,
    /// The first function of a goroutine or thread.
    Root,
    /// A signal handler has made up its call, so it returns to an interrupted instruction.
    Preempt,
    /// It takes a goroutine off its thread, and goes on to the scheduler.
    Yield,
    /// Its goroutine's stack may move while it is on the system stack, so its frame pointer may lead into a stack that
    /// another goroutine has by now. Before Go 1.23, the collector may shrink the stack of a goroutine that helps it.
    Moving {
        is_mark_worker: bool,
    },
    /// It starts a stack from which nothing returns.
    NewRoot,
    SystemStack,
    MoreStack,
    /// `asmcgocall`. If C can call back into Go, the goroutine's stack may move before it returns.
    CgoCall {
        may_move: bool,
    },
    Callback,
    /// It calls the vDSO or libc, perhaps on the system stack, and keeps its frame pointer meanwhile.
    ForeignCall,
    /// It sets the stack pointer in some other way.
    Opaque,
}

/// The frame of a Go function at one address.
#[derive(Clone, Copy, Debug)]
pub(in crate::unwind) struct GoRule {
    pub role: Role,
    /// The bytes below the return address.
    pub size: u32,
    /// How far the address lies from the function's start.
    pub offset: u32,
    /// Whether the size is 0 in the whole function.
    pub is_frameless: bool,
    /// Whether the caller's frame pointer lies below the return address.
    pub has_saved_fp: bool,
    /// Whether the frame pointer points there. If not, it is the caller's.
    pub has_set_fp: bool,
}

impl GoTable {
    /// The frame of a thread that stands at `ip` or, unless `exact`, will return there.
    pub(in crate::unwind) fn rule(&self, elf: &Elf, ip: Svma, exact: bool) -> Option<GoRule> {
        let address = Svma(ip.0.wrapping_sub(u64::from(!exact)));
        let (start, record) = self.function(address)?;
        let role =
            self.role(&self.name(address).unwrap_or_default(), *record.get(self.layout.flags)?);
        let series = u32_at(record, 16)?;
        let size = self.value_at(series, address.0 - start.0).map(i32::cast_unsigned);
        let size = size.or((role == Role::Root).then_some(0))?;
        // One run of the value 0, and then the series' end.
        let runs = self.series.get(series as usize..)?.strip_prefix(&[2]).unwrap_or_default();
        let is_frameless = runs.iter().skip_while(|&byte| byte & 0x80 != 0).nth(1) == Some(&0);
        let code = elf.bytes_at(ip, 8).filter(|_| exact && size > 0).unwrap_or_default();
        let slot = size.wrapping_sub(8);
        let has_saved_fp = size > 0 && !is_on_fp_slot(&code, 0x89, slot);
        let is_between = match code[..] {
            // `mov rbp, rsp`, and `add rsp, N; ret`.
            [0x48, 0x89, 0xe5, ..] | [0x48, 0x83, 0xc4, _, 0xc3, ..] => true,
            [0x48, 0x81, 0xc4, _, _, _, _, 0xc3] => true,
            _ => is_on_fp_slot(&code, 0x8d, slot),
        };
        let (offset, has_set_fp) = ((ip.0 - start.0) as u32, has_saved_fp && !is_between);
        Some(GoRule { role, size, offset, is_frameless, has_saved_fp, has_set_fp })
    }

    fn role(&self, name: &[u8], flags: u8) -> Role {
        let name = name.strip_prefix(b"runtime.").or((name == b"time.now").then_some(name));
        match name.unwrap_or_default() {
            // The runtime's own tracebacks end here, but it returns to the signal trampoline.
            b"sigtramp" => Role::Plain,
            _ if flags & TOP_FRAME != 0 => Role::Root,
            b"asyncPreempt" | b"sigpanic" => Role::Preempt,
            b"goschedImpl" | b"preemptPark" | b"schedule" => Role::Yield,
            name if SCANNABLE.iter().any(|it| name.starts_with(it))
                && self.traits().shrinks_busy_stacks =>
            {
                Role::Moving { is_mark_worker: name.starts_with(SCANNABLE[0]) }
            }
            // Its frame pointer is not updated when a callback moves the stack.
            b"cgocall" if self.traits().has_callbacks => Role::Moving { is_mark_worker: false },
            // A wrapper for the other calling convention has the name of what it wraps.
            _ if flags & WRITES_SP == 0 => Role::Plain,
            b"mcall" | b"clone" => Role::NewRoot,
            b"systemstack" => Role::SystemStack,
            b"morestack" => Role::MoreStack,
            b"asmcgocall" => Role::CgoCall { may_move: self.traits().has_callbacks },
            b"cgocallback" => Role::Callback,
            b"nanotime1" | b"time.now" | b"vgetrandom1" | b"asmcgocall_no_g" | b"sigfwd"
            | b"callCgoMmap" | b"callCgoMunmap" | b"callCgoSigaction" => Role::ForeignCall,
            _ => Role::Opaque,
        }
    }

    pub(in crate::unwind) fn traits(&self) -> Traits {
        let holds = |name: &[u8]| memmem::find(&self.names, name).is_some();
        *self.traits.get_or_init(|| Traits {
            has_callbacks: holds(b"\0_cgoexp_") || holds(b"callbackasm"),
            shrinks_busy_stacks: !holds(b"\0runtime.casGToWaitingFor"),
        })
    }

    /// The code of each function with this name.
    pub fn functions_named(&self, name: &[u8]) -> impl Iterator<Item = Range<u64>> {
        let records = self.pairs().unwrap_or_default().windows(2);
        records.filter_map(move |two| {
            let [start, record, end] = [two[0][0], two[0][1], two[1][0]].map(u32::from_le_bytes);
            let own = u32_at(self.functions.get(record as usize..)?, 4)?;
            let rest = self.names.get(own as usize..)?.strip_prefix(name)?;
            let code = self.text.wrapping_add(start.into())..self.text.wrapping_add(end.into());
            rest.starts_with(&[0]).then_some(code)
        })
    }

    /// The function that the closure at `address` is written in.
    pub(in crate::unwind) fn parent(&self, address: Svma) -> Option<Svma> {
        let name = self.name(address)?;
        let mut parents = self.functions_named(&name[..memmem::rfind(&name, b".func")?]);
        parents.next().filter(|_| parents.next().is_none()).map(|code| Svma(code.start))
    }

    /// The return address of the only call of `callee` in the function that starts at `caller`. With a `closure`, only
    /// the calls that are given it count.
    pub(in crate::unwind) fn only_call(
        &self,
        elf: &Elf,
        (caller, callee): (Svma, Svma),
        closure: Option<Svma>,
    ) -> Option<Svma> {
        let end = self.functions().find(|code| code.start == caller.0)?.end;
        let code =
            elf.bytes_at(caller, Some(end - caller.0).filter(|&it| it <= LONGEST_FUNCTION)?)?;
        // The target of an instruction that ends with a 32-bit distance.
        let target = |end: usize| {
            let distance = u32_at(&code, end - 4)?.cast_signed();
            Some(caller.0.wrapping_add(end as u64).wrapping_add_signed(distance.into()))
        };
        // A `lea` takes the address of a closure's code or, if it captures nothing, of a word that holds that.
        let takes = |at: usize, Svma(closure)| {
            matches!(code[at..], [0x48 | 0x4c, 0x8d, operands, ..] if operands & 0xc7 == 5)
                && target(at + 7)
                    .is_some_and(|it| it == closure || module_word(elf, it, 0) == Some(closure))
        };
        let calls = memchr::memchr_iter(0xe8, &code).filter(|at| target(at + 5) == Some(callee.0));
        let mut previous = 0;
        let mut calls = calls.filter(|&call| {
            let from =
                std::mem::replace(&mut previous, call).max(call.saturating_sub(CLOSURE_RADIUS));
            closure.is_none_or(|closure| (from..call).rev().any(|at| takes(at, closure)))
        });
        calls.next().filter(|_| calls.next().is_none()).map(|at| Svma(caller.0 + at as u64 + 5))
    }
}

/// Whether `code` starts with this operation on `rbp` and `[rsp + slot]`, as the prologues before Go 1.21 have them.
fn is_on_fp_slot(code: &[u8], opcode: u8, slot: u32) -> bool {
    match code.strip_prefix(&[0x48, opcode]).unwrap_or_default() {
        [0x2c, 0x24, ..] => slot == 0,
        [0x6c, 0x24, offset, ..] => slot == u32::from(*offset),
        [0xac, 0x24, offset @ ..] => u32_at(offset, 0) == Some(slot),
        _ => false,
    }
}
