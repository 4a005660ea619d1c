//! aarch64: its registers, and the well-known code that has no usable tables.

mod emulate;
mod scan;

pub(super) use self::emulate::emulate;
use self::scan::signed;
use super::architecture::Architecture;
use super::code::Text;
use super::function_analysis::FunctionAnalysis;
use super::no_cfi::FrameLayout;
use super::rule::{Cfa, FullRule, Saved};

const X0: u8 = 0;
const LR: u8 = 30;

const SVC: u32 = 0xd400_0001;

/// `mov x8, #number`, which selects a system call.
const fn select(number: u32) -> u32 {
    0xd280_0008 | number << 5
}

const SIGRETURN: [u32; 2] = [select(139), SVC];
/// Where a signal frame keeps x0: after a `siginfo_t`, most of a `ucontext_t` and a fault address.
const CONTEXT_OFFSET: i64 = 128 + 176 + 8;

/// glibc's `clone` and `clone3` go on with `cmp x0, #0`, which its `fork` and `vfork` do not.
const CLONES: [[u32; 3]; 2] = [[select(220), SVC, 0xf100_001f], [select(435), SVC, 0xf100_001f]];

/// `ldp x1, x0, [sp], #16; blr x1; mov x8, #93`, with which musl starts and ends a thread.
const MUSL_THREAD_START: [u32; 3] = [0xa8c1_03e1, 0xd63f_0020, select(93)];

/// `mov x29, #0` and `mov x0, sp`, one of which opens a start stub.
const START_STUBS: [u32; 2] = [0xd280_001d, 0x9100_03e0];

/// `stp x16, x30, [sp, #-16]!` and, four instructions on, `br x17`: the PLT's header, which enters lazy binding.
const PLT_HEADER: [u32; 2] = [0xa9bf_7bf0, 0xd61f_0220];
/// What that header pushes. The link register is the upper half.
const PLT_PUSH: i64 = 16;
/// `stp x8, x9, [sp, #-208]!; stp x6, x7, [sp, #16]`, which follow the first instruction of `_dl_runtime_resolve`.
const RESOLVER_START: [u32; 2] = [0xa9b3_27e8, 0xa901_1fe6];

pub(super) struct Aarch64;

/// The rule of lazy binding while it holds `size` bytes of stack, those of the PLT's header included.
fn lazy_binding(size: i64) -> FullRule {
    let link = if size == 0 { Saved::In(LR) } else { Saved::At(-8) };
    FullRule::new(Cfa::Offset(Aarch64::SP, size), link)
}

fn instructions(bytes: &[u8]) -> impl Iterator<Item = u32> {
    bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes)
}

/// [`Architecture::stub_slot`], for naming PLT stubs.
pub(crate) fn aarch64_stub_slot(code: &[u8], address: u64) -> Option<u64> {
    Aarch64::stub_slot(code, address)
}

impl Architecture for Aarch64 {
    const SP: u8 = 31;
    const FP: u8 = 29;
    const LINK: Option<u8> = Some(LR);
    const IP: u16 = 32;
    const PRESERVED: &'static [u8] = &[19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29];
    const SAMPLED: &'static [u8] = &[
        0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24,
        25, 26, 27, 28, 29, 30, 31,
    ];
    const SAMPLED_IP: u8 = 32;
    const ADDRESS_BITS: &'static [u32] = &[48, 47, 42, 39];
    const VENDOR: gimli::Vendor = gimli::Vendor::AArch64;

    fn recognise(text: &Text, exact: bool) -> Option<FullRule> {
        // Whether the address is that of one of the instructions `indexes` of `code`.
        let is_in = |code: &[u32], indexes: &[i64]| {
            let here = |index: &i64| instructions(text.at(-4 * index)).take(code.len());
            indexes.iter().any(|index| here(index).eq(code.iter().copied()))
        };
        let [push, jump] = PLT_HEADER;
        let is_in_plt_header = |index| is_in(&[push], &[index]) && is_in(&[jump], &[index - 4]);
        if is_in(&SIGRETURN, if exact { &[0, 1] } else { &[0] }) {
            Some(FullRule::signal_frame(Self::SP, CONTEXT_OFFSET, 0..32))
        } else if exact && CLONES.iter().any(|clone| is_in(clone, &[2, 3])) {
            let parent = FullRule::new(Cfa::Offset(Self::SP, 0), Saved::In(LR));
            Some(FullRule { root_if_zero: Some(X0), ..parent })
        } else if exact && ((1..=4).any(is_in_plt_header) || is_in(&RESOLVER_START, &[-1])) {
            Some(lazy_binding(PLT_PUSH))
        } else {
            is_in(&MUSL_THREAD_START, &[0, 1, 2]).then(FullRule::root)
        }
    }

    /// The table of glibc's `_dl_runtime_resolve` leaves out what the PLT's header pushed. So it has its return
    /// address above its CFA, and would give the caller a stack pointer that is too low.
    fn corrected(rule: FullRule) -> FullRule {
        match (&rule.cfa, &rule.return_address) {
            (&Cfa::Offset(Self::SP, size), Saved::At(8))
                if !rule.signal && rule.saved.iter().all(|it| Self::CARRIED >> it.0 & 1 == 0) =>
            {
                lazy_binding(size.saturating_add(PLT_PUSH))
            }
            _ => rule,
        }
    }

    fn start_stub_len(entry: &[u8]) -> Option<u64> {
        let first = instructions(entry).find(|&instruction| !scan::is_hint(instruction))?;
        let last = instructions(entry).position(scan::is_jump)?;
        START_STUBS.contains(&first).then_some(4 * (last as u64 + 1))
    }

    fn scan(text: &Text, exact: bool) -> FrameLayout {
        // A function that has made a call no longer has its return address in the link register.
        if exact { scan::scan(text) } else { FrameLayout::Unknown }
    }

    fn follows_call(text: &Text) -> bool {
        instructions(text.at(-4)).next().is_some_and(scan::is_call)
    }

    /// A frame's size is left open: nearly every function here saves its caller's frame pointer.
    fn analyze(code: &[u8]) -> FunctionAnalysis {
        let mut analysis = FunctionAnalysis::default();
        for (at, instruction) in (0..).step_by(4).zip(instructions(code)) {
            let target = |shift, bits| at + 4 * signed(instruction, shift, bits);
            match instruction >> 24 {
                0x94..=0x97 => analysis.calls.push((at as u64 + 4, target(0, 26))),
                0x14..=0x17 => analysis.exits.push(target(0, 26)),
                // `b.cond`, `cbz` and `cbnz`.
                0x54 | 0x34 | 0x35 | 0xb4 | 0xb5 => analysis.exits.push(target(5, 19)),
                // `br`.
                _ => analysis.has_indirect_jump |= instruction & 0xffff_fc1f == 0xd61f_0000,
            }
        }
        analysis
    }

    /// Decodes `adrp x16, PAGE; ldr x17, [x16, OFFSET]`.
    fn stub_slot(code: &[u8], address: u64) -> Option<u64> {
        let words = (address..=u64::MAX).step_by(4).zip(instructions(code));
        let mut stub = words.filter(|word| !scan::is_hint(word.1));
        let ((at, page), (_, load)) = (stub.next()?, stub.next()?);
        if page & 0x9f00_001f != 0x9000_0010 || load & 0xffc0_03ff != 0xf940_0211 {
            return None;
        }
        let pages = signed(page, 5, 19) << 2 | i64::from(page >> 29 & 3);
        let page = (at & !0xfff).wrapping_add_signed(pages << 12);
        page.checked_add(u64::from(load >> 10 & 0xfff) * 8)
    }

    fn direct_call(text: &Text) -> Option<i64> {
        let call = instructions(text.at(-4)).next().filter(|call| call >> 26 == 0x25)?;
        Some(4 * signed(call, 0, 26) - 4)
    }
}
