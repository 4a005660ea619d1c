//! The program that is attached to events. It gathers a recipe's inputs, and tail-calls the recipe of the process.

use std::io;

use sampan_data::Arch;
use sampan_event::bpf::Map;

use super::code::Operand::{Imm, Reg};
use super::code::Register::{Frame, R0, R1, R2, R3, R8, R9};
use super::code::{Address, Alu, Code, Helper, Label, Test};
use super::scratch::{self, BUSY, CAPTURED_SP, CONTEXT, RECIPE, RESUME, SCRATCH, SEQUENCE, USED};
use super::{EventKind, Process, Target};
use crate::input::{BIAS, INNER_TID, SALT, SP, STACK_START, THREAD_POINTER, TID};

/// The size of a value in the map of processes.
pub const PROCESS_SIZE: usize = 32;
/// The offset of the stack pointer in `struct pt_regs`.
const REGS_SP: i16 = if matches!(Arch::HOST, Arch::X86_64) { 152 } else { 248 };
/// The offset of `cs` or `pstate`.
const REGS_MODE: i16 = if matches!(Arch::HOST, Arch::X86_64) { 136 } else { 264 };
const KEY: Address = (Frame, -4);

/// Where a thread's stack pointer in user space is taken from.
#[derive(Clone, Copy)]
pub enum SpSource {
    /// bpf_task_pt_regs(), which needs Linux 5.15 and the kernel's BTF.
    Task,
    /// The interrupted registers of a sample, if they are the user's.
    Context,
}

/// A value in the map of processes.
pub fn process_value(process: Process) -> [u8; PROCESS_SIZE] {
    let recipe = process.recipe.map_or(0, |id| id.0.into());
    let words = [recipe, process.bias, process.salt, process.stack_start].map(u64::to_ne_bytes);
    let mut value = [0; PROCESS_SIZE];
    value.copy_from_slice(words.as_flattened());
    value
}

/// `thread_pointer` is an offset in `struct task_struct`.
pub fn compile(target: Target<'_>, thread_pointer: i32, sp: SpSource) -> io::Result<Vec<u64>> {
    let mut code = Code::default();
    let [looked_up, done] = code.labels();
    code.mov(CONTEXT, Reg(R1));
    code.call(Helper::GetCurrentPidTgid);
    code.mov(R8, Reg(R0));
    code.alu(Alu::Shr, R0, Imm(32));
    look_up(&mut code, &target.maps.processes);
    if target.kind == EventKind::Tracepoint {
        code.jump_if(R0, Test::Equal, Imm(0), done);
    }
    code.mov(R9, Reg(R0));
    find_scratch(&mut code, target, done);
    // bpf_prog_active keeps the programs of samples and tracepoints from nesting on a CPU. A kernel that lets those of
    // system calls sleep runs them without it, so there the inner capture is left out.
    code.load(8, R1, BUSY);
    code.jump_if(R1, Test::Differs, Imm(0), done);
    code.store(8, BUSY, Imm(1));

    let of_process = [RECIPE, scratch::var(BIAS), scratch::var(SALT), scratch::var(STACK_START)];
    let others = [RESUME, USED, SEQUENCE, scratch::var(INNER_TID), scratch::var(TID)];
    others.into_iter().chain(of_process).for_each(|word| code.store(8, word, Imm(0)));
    code.store(4, scratch::var(TID), Reg(R8));
    code.jump_if(R9, Test::Equal, Imm(0), looked_up);
    for (offset, word) in (0..).step_by(8).zip(of_process) {
        code.load(8, R1, (R9, offset));
        code.store(8, word, Reg(R1));
    }
    code.place(looked_up);

    code.call(Helper::GetCurrentTask);
    code.mov(R3, Reg(R0));
    code.alu(Alu::Add, R3, Imm(thread_pointer));
    code.point(R1, scratch::var(THREAD_POINTER));
    code.mov(R2, Imm(8));
    code.call(Helper::ProbeReadKernel);

    user_sp(&mut code, target.kind, sp);
    code.store(8, scratch::var(SP), Reg(R1));
    code.store(8, CAPTURED_SP, Reg(R1));

    call_recipe(&mut code, target);
    code.store(8, BUSY, Imm(0));
    code.place(done);
    code.exit(1);
    code.finish()
}

/// Sets [`SCRATCH`]. A CPU that was added to the machine later has none.
pub fn find_scratch(code: &mut Code, target: Target<'_>, missing: Label) {
    code.call(Helper::GetSmpProcessorId);
    look_up(code, &target.maps.scratch);
    code.jump_if(R0, Test::Equal, Imm(0), missing);
    code.mov(SCRATCH, Reg(R0));
}

/// Goes on in the program of [`RECIPE`], unless there have been too many tail calls.
pub fn call_recipe(code: &mut Code, target: Target<'_>) {
    code.mov(R1, Reg(CONTEXT));
    code.map(R2, target.recipes);
    code.load(4, R3, RECIPE);
    code.call(Helper::TailCall);
}

/// Replaces the key in `R0` by a pointer to its value, or by 0.
fn look_up(code: &mut Code, map: &Map) {
    code.store(4, KEY, Reg(R0));
    code.map(R1, map);
    code.point(R2, KEY);
    code.call(Helper::MapLookupElem);
}

/// Sets `R1` to the stack pointer, or to 0.
fn user_sp(code: &mut Code, kind: EventKind, source: SpSource) {
    match (source, kind) {
        (SpSource::Task, _) => {
            code.call(Helper::GetCurrentTaskBtf);
            code.mov(R1, Reg(R0));
            code.call(Helper::TaskPtRegs);
            code.load(8, R1, (R0, REGS_SP));
        }
        (SpSource::Context, EventKind::Sampled) => {
            let [in_kernel] = code.labels();
            code.mov(R1, Imm(0));
            code.load(8, R2, (CONTEXT, REGS_MODE));
            // As user_mode() has it: ring 3, or PSR_MODE_EL0t, which is 0.
            if Arch::HOST == Arch::X86_64 {
                code.alu(Alu::Xor, R2, Imm(3));
            }
            let mode = if Arch::HOST == Arch::X86_64 { 3 } else { 0xf };
            code.jump_if(R2, Test::Overlaps, Imm(mode), in_kernel);
            code.load(8, R1, (CONTEXT, REGS_SP));
            code.place(in_kernel);
        }
        (SpSource::Context, EventKind::Tracepoint) => code.mov(R1, Imm(0)),
    }
}
