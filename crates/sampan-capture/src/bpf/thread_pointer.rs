//! Finds where `struct task_struct` keeps a thread's pointer, by looking for a known one. That needs no BTF.
//!
//! The field is `thread.fsbase` or `thread.uw.tp_value`. The word after it, `gsbase` or `tp2_value`, is 0. No field
//! before it points to the start of a thread's control block: `robust_list`, `clear_child_tid` and `rseq` point to
//! members. Saved vector registers and other tasks may well hold the pointer, but they come later. So the first match
//! is the field.

use std::io;

use sampan_event::bpf::{self, Program, ProgramKind};

use super::code::Operand::{Imm, Reg};
use super::code::Register::{Frame, R0, R1, R2, R3, R6};
use super::code::{Alu, Code, Helper, Test};

/// How many words one run of the program looks at.
const WORDS: i16 = 8;
/// No configuration has the field further in.
const FURTHEST: u64 = 32 << 10;

/// The offset of the field.
pub fn offset() -> io::Result<i32> {
    let program = Program::load(ProgramKind::RawTracepoint, &compile()?)?;
    // aarch64 saves the first thread's pointer only at a context switch, but clone() stores that of a new thread.
    let searcher = std::thread::Builder::new().spawn(move || search(&program))?;
    searcher.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn search(program: &Program) -> io::Result<i32> {
    let pointer = bpf::thread_pointer();
    for start in (0..FURTHEST).step_by(8 * WORDS as usize) {
        if let Some(word) = program.run(&[start, pointer])?.checked_sub(1) {
            return Ok((start + 8 * u64::from(word)) as i32);
        }
    }
    Err(io::Error::new(io::ErrorKind::Unsupported, "BPF cannot find a thread's pointer"))
}

/// A program that is given an offset and the pointer. It returns which word from there matches, counted from 1, or 0.
fn compile() -> io::Result<Vec<u64>> {
    let mut code = Code::default();
    let word = |index: i16| (Frame, 8 * (index - WORDS - 1));
    code.mov(R6, Reg(R1));
    code.call(Helper::GetCurrentTask);
    code.load(8, R3, (R6, 0));
    code.alu(Alu::Add, R3, Reg(R0));
    code.point(R1, word(0));
    code.mov(R2, Imm(8 * i32::from(WORDS + 1)));
    code.call(Helper::ProbeReadKernel);
    code.load(8, R3, (R6, 8));
    for index in 0..WORDS {
        let [other] = code.labels();
        code.load(8, R1, word(index));
        code.load(8, R2, word(index + 1));
        code.alu(Alu::Xor, R1, Reg(R3));
        code.alu(Alu::Or, R1, Reg(R2));
        code.jump_if(R1, Test::Differs, Imm(0), other);
        code.exit(i32::from(index) + 1);
        code.place(other);
    }
    code.exit(0);
    code.finish()
}
