//! Reads an x86-64 function from start to end, for the size of its frame and where it goes.

use yaxpeax_x86::long_mode::{Opcode, Operand, RegSpec};

use super::scan::{decode, immediate, is, operand};
use crate::unwind::function_analysis::FunctionAnalysis;

/// A frame that grows by this much may do so in a loop, which probes each page.
const PROBE_STEP: i64 = 4096;

pub(super) fn analyze(code: &[u8]) -> FunctionAnalysis {
    let mut analysis = FunctionAnalysis { is_fixed: true, ..FunctionAnalysis::default() };
    let (mut end, mut in_prologue) = (0, true);
    while let Some((instruction, len)) = code.get(end as usize..).and_then(decode) {
        end += len;
        let (opcode, first, second) =
            (instruction.opcode(), operand(&instruction, 0), operand(&instruction, 1));
        let (rsp, rbp) = (RegSpec::rsp(), RegSpec::rbp());
        let target = immediate(&first).map(|by| end as i64 + by);
        let growth = match (opcode, immediate(&second)) {
            (Opcode::CALL, _) => {
                analysis.calls.extend(target.map(|target| (end, target)));
                analysis.indirect_calls.extend(target.is_none().then_some(end));
                in_prologue &= analysis.depths.is_empty();
                continue;
            }
            _ if opcode == Opcode::JMP || opcode.is_jcc() => {
                analysis.exits.extend(target);
                analysis.has_indirect_jump |= target.is_none();
                in_prologue &= analysis.depths.is_empty();
                continue;
            }
            (Opcode::MOV, _) if is(&first, rbp) && is(&second, rsp) && in_prologue => {
                analysis.depths.push((end, 0));
                continue;
            }
            (Opcode::PUSH, _) => 8,
            (Opcode::CMP | Opcode::TEST, _) => continue,
            _ if !is(&first, rsp) => continue,
            (Opcode::SUB, Some(bytes)) => bytes,
            (Opcode::ADD, Some(bytes)) => -bytes,
            (Opcode::LEA, _) if matches!(second, Operand::Disp { base, .. } if base == rbp) => {
                continue;
            }
            _ => {
                analysis.is_fixed = false;
                continue;
            }
        };
        // Outside the prologue, only a call's arguments come in small steps.
        analysis.is_fixed &= growth != PROBE_STEP && (in_prologue || growth <= 8);
        if let Some(&(_, depth)) = analysis.depths.last().filter(|_| in_prologue && growth > 0) {
            analysis.depths.push((end, depth + growth as u64));
        }
    }
    analysis
}
