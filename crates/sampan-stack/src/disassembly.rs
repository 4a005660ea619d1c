//! Turns the machine code of x86-64 and aarch64 binaries into text.

use std::ops::Range;

use sampan_data::Arch;
use yaxpeax_arch::{Decoder, LengthedInstruction, U8Reader};
use yaxpeax_arm::armv8::a64;
use yaxpeax_x86::long_mode;

use crate::elf::{Elf, Svma};

/// One instruction, or bytes that are none.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instruction {
    /// Its first byte.
    pub address: Svma,
    /// Its length in bytes.
    pub size: u64,
    /// Its text, with absolute addresses. That of x86-64 is in Intel's syntax.
    pub text: String,
    /// Where it jumps or calls, if the instruction itself says so.
    pub target: Option<Svma>,
}

impl Instruction {
    pub(crate) fn is_call(&self) -> bool {
        matches!(self.text.split(' ').next(), Some("call" | "bl" | "blr"))
    }

    /// Whether the next instruction can run after this one.
    pub(crate) fn may_run_on(&self) -> bool {
        const ENDS: [&str; 11] =
            ["ret", "jmp", "ud2", "hlt", "int", "b", "br", "brk", "udf", "retaa", "retab"];
        !self.text.split(' ').take(2).any(|word| ENDS.contains(&word))
    }
}

/// The instructions in `range`, or `None` if the binary lacks those bytes or is for another CPU.
///
/// `starts` are sorted addresses at which instructions are known to begin. Decoding falls back into
/// step at each, after data or an instruction that the decoder does not know.
pub fn disassemble(elf: &Elf, range: Range<Svma>, starts: &[Svma]) -> Option<Vec<Instruction>> {
    let decode = match elf.arch() {
        Arch::X86_64 => x86_64,
        Arch::Aarch64 => aarch64,
        _ => return None,
    };
    let code = elf.bytes_at(range.start, range.end.0.checked_sub(range.start.0)?)?;
    Some(decode_all(decode, &code, range.start, starts))
}

type Decode = fn(&[u8], Svma) -> Option<Instruction>;

fn decode_all(
    decode: Decode,
    mut code: &[u8],
    mut address: Svma,
    starts: &[Svma],
) -> Vec<Instruction> {
    let mut instructions = Vec::new();
    while let Some(first) = code.first() {
        let next_start = starts.get(starts.partition_point(|&start| start <= address));
        let room = next_start.map_or(u64::MAX, |start| start.0 - address.0).min(code.len() as u64);
        let instruction = decode(&code[..room as usize], address).unwrap_or_else(|| Instruction {
            address,
            size: 1,
            text: format!(".byte {first:#04x}"),
            target: None,
        });
        code = &code[instruction.size as usize..];
        address = Svma(address.0.wrapping_add(instruction.size));
        instructions.push(instruction);
    }
    instructions
}

fn x86_64(code: &[u8], address: Svma) -> Option<Instruction> {
    let decoded = long_mode::InstDecoder::default().decode_slice(code).ok()?;
    let (size, mut text) = (decoded.len().to_const(), decoded.to_string());
    let target = make_absolute(&mut text, address.0.wrapping_add(size));
    Some(Instruction { address, size, text, target })
}

fn aarch64(code: &[u8], address: Svma) -> Option<Instruction> {
    let word = code.first_chunk::<4>()?;
    let Ok(decoded) = a64::InstDecoder::default().decode(&mut U8Reader::new(word)) else {
        let text = format!(".inst {:#010x}", u32::from_le_bytes(*word));
        return Some(Instruction { address, size: 4, text, target: None });
    };
    let mut text = decoded.to_string();
    // `adrp` counts from the start of its 4 KB, whatever the size of a page.
    let base = if decoded.opcode == a64::Opcode::ADRP { address.0 & !0xfff } else { address.0 };
    let is_branch = ["b", "cb", "tb"].iter().any(|start| text.starts_with(start));
    let target = make_absolute(&mut text, base).filter(|_| is_branch);
    Some(Instruction { address, size: 4, text, target })
}

/// Both decoders end an instruction with `$+0x10` or `$-0x10` for an address relative to `base`.
fn make_absolute(text: &mut String, base: u64) -> Option<Svma> {
    let (before, relative) = text.rsplit_once('$')?;
    let (sign, digits) = relative.split_once("0x")?;
    let distance = u64::from_str_radix(digits, 16).ok()?;
    let address =
        if sign == "-" { base.wrapping_sub(distance) } else { base.wrapping_add(distance) };
    *text = format!("{before}{address:#x}");
    Some(Svma(address))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn texts(decode: Decode, code: &[u8], starts: &[Svma]) -> Vec<String> {
        decode_all(decode, code, Svma(0x1234), starts).into_iter().map(|found| found.text).collect()
    }

    #[test]
    fn relative_addresses_become_absolute() {
        assert_eq!(
            texts(x86_64, &[0xeb, 0xfe, 0xe8, 5, 0, 0, 0], &[]),
            ["jmp 0x1234", "call 0x1240"]
        );
        let words = [0x17ff_ffff_u32, 0xb000_0000].map(u32::to_le_bytes);
        assert_eq!(texts(aarch64, words.as_flattened(), &[]), ["b 0x1230", "adrp x0, 0x2000"]);
    }

    #[test]
    fn decoding_falls_back_into_step_at_a_known_start() {
        let code = [0xe8, 0x90, 0x90, 0x90, 0xc3];
        assert_eq!(
            texts(x86_64, &code, &[Svma(0x1235)]),
            [".byte 0xe8", "nop", "nop", "nop", "ret"]
        );
    }

    #[test]
    fn any_bytes_are_covered_exactly_once() {
        let noise =
            (1..50_000_u64).flat_map(|n| n.wrapping_mul(0x9e37_79b9_7f4a_7c15).to_le_bytes());
        let code: Vec<_> = noise.collect();
        for decode in [x86_64, aarch64] {
            let sizes = decode_all(decode, &code, Svma(0), &[]).into_iter().map(|found| found.size);
            assert_eq!(sizes.sum::<u64>(), code.len() as u64);
        }
    }
}
