//! On aarch64, code without a frame has its return address in the link register.

use rustc_hash::FxHashSet;
use sampan_capture::Memory;

use super::{FrameState, Kind, Origin};

const IN_LINK: FrameState =
    FrameState::Frameless { return_address: Origin::Register(30), fp: None };

/// `ldur x20, [x29, #-32]` and `ldursw x19, [x29, #-36]`, perhaps after `bti j`.
pub fn loads_bytecode(code: &[u8]) -> bool {
    let code = code.strip_prefix(&0xd503_249f_u32.to_le_bytes()).unwrap_or(code);
    code.starts_with(&0xb89d_c3b3_f85e_03b4_u64.to_le_bytes())
}

pub fn scan(code: &mut dyn Memory, ip: u64, kind: Kind, most: usize) -> FrameState {
    let (mut paths, mut seen) = (vec![ip], FxHashSet::default());
    while let Some(mut at) = paths.pop() {
        while seen.len() < most && seen.insert(at) {
            let Some(word) = code.integer(at, 4).map(|it| it as u32) else { break };
            let is = |mask: u32, value: u32| word & mask == value;
            let target = |bits: u32, shift: u32| {
                let words = (word << (32 - bits - shift)).cast_signed() >> (32 - bits);
                at.wrapping_add_signed(4 * i64::from(words))
            };
            let mut next = at.wrapping_add(4);
            // `add x29, sp, #N`, `stp x29, x30, [sp]` or `ret`.
            if is(0xffc0_03ff, 0x9100_03fd) || is(0xfe40_7fff, 0xa800_7bfd) || word == 0xd65f_03c0 {
                return IN_LINK;
            // `mov sp, x29` or `ldp x29, x30`.
            } else if word == 0x9100_03bf || is(0xfe40_7c1f, 0xa840_781d) {
                return FrameState::Framed;
            // `br` is a tail call, unless it follows the `add` of a jump table or, in Maglev's code, its `ldr`.
            } else if is(0xffff_fc1f, 0xd61f_0000) {
                let is_switch = |before: u64| {
                    before >> 24 == 0x8b
                        || kind == Kind::Function && before & 0xffe0_fc00 == 0xf860_7800
                };
                if !code.integer(at.wrapping_sub(4), 4).is_none_or(is_switch) {
                    return IN_LINK;
                }
                break;
            // `bl`, `blr`, `brk`, or a load of the link register.
            } else if is(0xfc00_0000, 0x9400_0000)
                || is(0xffff_fc1f, 0xd63f_0000)
                || is(0xffe0_0000, 0xd420_0000)
                || is(0xfec0_001f, 0xf840_001e)
                || is(0xfe40_7c00, 0xa840_7800)
                || is(0xfe40_001f, 0xa840_001e)
            {
                break;
            } else if is(0xfc00_0000, 0x1400_0000) {
                next = target(26, 0);
            // `b.cond`, `cbz` or `cbnz`.
            } else if is(0xff00_0000, 0x5400_0000) || is(0x7e00_0000, 0x3400_0000) {
                paths.push(target(19, 5));
            // `tbz` or `tbnz`.
            } else if is(0x7e00_0000, 0x3600_0000) {
                paths.push(target(14, 5));
            }
            at = next;
        }
    }
    FrameState::Unknown
}
