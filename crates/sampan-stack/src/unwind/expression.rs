//! Evaluates the DWARF expressions of unwind tables.

use gimli::{EndianSlice, Evaluation, EvaluationResult, LittleEndian, Piece, Value};
use sampan_data::Truncation;

use super::Memory;
use super::architecture::Architecture;
use super::rule::Frame;

/// An expression can loop. Real ones have about ten operations.
const MAX_OPERATIONS: u32 = 256;

type Reader<'a> = EndianSlice<'a, LittleEndian>;

struct NoHeap;

impl<'a> gimli::EvaluationStorage<Reader<'a>> for NoHeap {
    type Stack = [Value; 16];
    type ExpressionStack = [(Reader<'a>, Reader<'a>); 1];
    type Result = [Piece<Reader<'a>>; 1];
}

/// The value of `code` in `frame`. A register's expression starts with `cfa` on its stack.
pub(super) fn evaluate<A: Architecture>(
    code: &[u8],
    cfa: Option<u64>,
    frame: &Frame,
    memory: &impl Memory,
) -> Result<u64, Truncation> {
    let encoding = gimli::Encoding { address_size: 8, format: gimli::Format::Dwarf32, version: 4 };
    let mut evaluation = Evaluation::<_, NoHeap>::new_in(Reader::new(code, LittleEndian), encoding);
    evaluation.set_max_iterations(MAX_OPERATIONS);
    if let Some(cfa) = cfa {
        evaluation.set_initial_value(cfa);
    }
    let mut state = evaluation.evaluate();
    loop {
        state = match state {
            Ok(EvaluationResult::Complete) => break,
            Ok(EvaluationResult::RequiresMemory { address, size: size @ 1..=8, .. }) => {
                let word = memory.word(address).ok_or(Truncation::StackCopyEnded)?;
                evaluation.resume_with_memory(Value::Generic(word & u64::MAX >> (64 - 8 * size)))
            }
            Ok(EvaluationResult::RequiresRegister { register, .. }) => {
                let value = match register.0 {
                    number if number == A::IP => Some(frame.ip),
                    number @ 0..32 => frame.registers.get(number as u8),
                    _ => None,
                };
                evaluation
                    .resume_with_register(Value::Generic(value.ok_or(Truncation::NoRegisters)?))
            }
            _ => return Err(Truncation::BadFrame),
        };
    }
    match evaluation.as_result() {
        [Piece { location: gimli::Location::Address { address }, .. }] => Ok(*address),
        _ => Err(Truncation::BadFrame),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::unwind::StackCopy;
    use crate::unwind::x86_64::X86_64;

    #[test]
    fn an_expression_that_loops_is_given_up() {
        let frame = Frame { ip: 0, exact: true, slot: None, registers: Default::default() };
        let value = |code| evaluate::<X86_64>(code, Some(8), &frame, &StackCopy::new(0, &[]));
        let skip = gimli::DW_OP_skip.0;
        let (onwards, back) = ([skip, 0, 0], [skip, 0xfd, 0xff]);
        assert_eq!([value(&onwards), value(&back)], [Ok(8), Err(Truncation::BadFrame)]);
    }
}
