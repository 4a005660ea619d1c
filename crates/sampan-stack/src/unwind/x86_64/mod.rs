//! x86-64: its registers, and the well-known code that has no usable tables.

mod emulate;
pub(super) mod flow;
mod function_analysis;
mod saved_sp;
mod scan;

use memchr::memmem;

pub(super) use self::emulate::emulate;
use self::scan::Scanned;
use super::architecture::Architecture;
use super::code::Text;
use super::function_analysis::FunctionAnalysis;
use super::no_cfi::FrameLayout;
use super::rule::{Cfa, FullRule, Saved};

const RAX: u8 = 0;

/// `mov rax, 15; syscall`, the trampoline of glibc and musl.
const SIGRETURN: &[u8] = &[0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05];
/// Where a `ucontext_t` keeps the general registers, and their order there.
const CONTEXT_OFFSET: i64 = 40;
const CONTEXT_ORDER: [u8; 16] = [8, 9, 10, 11, 12, 13, 14, 15, 5, 4, 6, 3, 1, 0, 2, 7];

/// `mov eax, NUMBER; syscall; test rax, rax`, in glibc's `clone` and `clone3`.
const CLONES: [&[u8]; 2] = [
    &[0xb8, 0x38, 0, 0, 0, 0x0f, 0x05, 0x48, 0x85, 0xc0],
    &[0xb8, 0xb3, 0x01, 0, 0, 0x0f, 0x05, 0x48, 0x85, 0xc0],
];

/// `xor ebp, ebp; pop rdi; call r9`, with which musl starts a thread.
const MUSL_THREAD_START: &[u8] = &[0x31, 0xed, 0x5f, 0x41, 0xff, 0xd1];

/// `mov rsp, rbx; mov rdi, [rsp]; test rdi, rdi`, where a function of `makecontext` returns to.
const START_CONTEXT: &[u8] = &[0x48, 0x89, 0xdc, 0x48, 0x8b, 0x3c, 0x24, 0x48, 0x85, 0xff];

const ENDBR64: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];

pub(super) struct X86_64;

impl Architecture for X86_64 {
    const SP: u8 = 7;
    const FP: u8 = 6;
    const LINK: Option<u8> = None;
    const IP: u16 = 16;
    const PRESERVED: &'static [u8] = &[3, 6, 12, 13, 14, 15];
    const SAMPLED: &'static [u8] = &[0, 3, 2, 1, 4, 5, 6, 7, 16, 17, 18, 19, 20, 21, 22, 23];
    const SAMPLED_IP: u8 = 8;
    const ADDRESS_BITS: &'static [u32] = &[];
    const VENDOR: gimli::Vendor = gimli::Vendor::Default;

    fn recognise(text: &Text, exact: bool) -> Option<FullRule> {
        // Whether the address is one of `offsets` into `code`.
        let is_in = |code: &[u8], offsets: &[i64]| {
            offsets.iter().any(|offset| text.at(-offset).starts_with(code))
        };
        if is_in(SIGRETURN, if exact { &[0, 7, 9] } else { &[0] }) {
            Some(FullRule::signal_frame(Self::SP, CONTEXT_OFFSET, CONTEXT_ORDER.into_iter()))
        } else if exact && CLONES.iter().any(|clone| is_in(clone, &[7, 10, 12])) {
            let parent = FullRule::new(Cfa::Offset(Self::SP, 8), Saved::At(-8));
            Some(FullRule { root_if_zero: Some(RAX), ..parent })
        } else if text.at(0).strip_prefix(ENDBR64).unwrap_or(text.at(0)).starts_with(START_CONTEXT)
        {
            Some(FullRule::coroutine_root())
        } else {
            is_in(MUSL_THREAD_START, &[0, 2, 3, 6]).then(FullRule::root)
        }
    }

    fn start_stub_len(entry: &[u8]) -> Option<u64> {
        match entry.strip_prefix(ENDBR64).unwrap_or(entry) {
            // A program clears the frame pointer and makes one call.
            [0x31, 0xed, ..] | [0x48, 0x31, 0xed, ..] => scan::end_of_first_call(entry),
            // glibc's loader starts with `mov rdi, rsp` and ends with `jmp r12`.
            [0x48, 0x89, 0xe7, ..] => memmem::find(entry, &[0x41, 0xff, 0xe4])
                .map(|jump| jump as u64 + 3)
                .or_else(|| scan::end_of_first_call(entry)),
            _ => None,
        }
    }

    fn scan(text: &Text, exact: bool) -> FrameLayout {
        Self::scan_further(text, || None, exact)
    }

    fn scan_further(near: &Text, far: impl FnOnce() -> Option<Text>, exact: bool) -> FrameLayout {
        // An indirect call, whose result goes straight to `exit` or `pthread_exit`.
        if let [0xff, 0xd0..=0xd7, 0x89, 0xc7, 0xe8, ..]
        | [0xff, 0x10..=0x17, 0x48, 0x89, 0xc7, 0xe8, ..] = near.at(-2)
            && !exact
        {
            return FrameLayout::BelowRoot;
        }
        let assumed = match scan::scan(near, exact, scan::NEAR) {
            Scanned::Assumed { layout, was_cut_short: true } => layout,
            Scanned::Assumed { layout, .. } | Scanned::Found(layout) => return layout,
        };
        match far().map(|far| scan::scan(&far, exact, scan::FAR)) {
            // So far away, the end of a frame with a pointer may well be another function's.
            Some(Scanned::Found(
                layout @ (FrameLayout::Realigned { .. } | FrameLayout::OnStack { .. }),
            )) => layout,
            _ => assumed,
        }
    }

    fn follows_call(text: &Text) -> bool {
        (2..=7).any(|len| scan::is_call_of_len(text.at(-len), len as u64))
    }

    fn analyze(code: &[u8]) -> FunctionAnalysis {
        function_analysis::analyze(code)
    }

    /// Decodes `jmp *SLOT(%rip)`.
    fn stub_slot(code: &[u8], address: u64) -> Option<u64> {
        const BND: &[u8] = &[0xf2];
        let jump = code.strip_prefix(ENDBR64).unwrap_or(code);
        let jump = jump.strip_prefix(BND).unwrap_or(jump);
        let [0xff, 0x25, distance @ ..] = *jump.first_chunk::<6>()? else { return None };
        let end = address.wrapping_add((code.len() - jump.len() + 6) as u64);
        Some(end.wrapping_add_signed(i32::from_le_bytes(distance).into()))
    }

    fn direct_call(text: &Text) -> Option<i64> {
        let [0xe8, distance @ ..] = *text.at(-5).first_chunk::<5>()? else { return None };
        Some(i32::from_le_bytes(distance).into())
    }
}
