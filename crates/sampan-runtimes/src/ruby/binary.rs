//! Finds the variables and functions that we need in a binary, which may be stripped and exports few of them.

use std::ops::Range;

use sampan_data::Arch;
use sampan_stack::elf::Svma;

use super::layout::Layout;
use super::literals::Literals;
use crate::Program;

/// None of the functions whose code we read is longer.
const LONGEST_CODE: u64 = 4096;

/// Addresses in the binary.
pub struct Addresses {
    /// `ruby_current_vm_ptr`
    pub vm: u64,
    /// `rb_eFatal`: a class whose only instance variable is its name, and so shows us the ID of `__classpath__`.
    pub plain_class: u64,
    /// `rb_zjit_entry`, which is set while ZJIT is on.
    pub zjit_entry: Option<u64>,
    /// `vm_exec()`. Code that a JIT has compiled runs without `vm_exec_core()`, but never without this.
    pub evaluator: Vec<Range<u64>>,
    pub lock_waits: Vec<Range<u64>>,
    pub literals: Literals,
}

impl Addresses {
    /// Those of a binary that holds Ruby.
    pub fn find(program: &Program, layout: &Layout) -> Option<Self> {
        let symbol = |name: &str| Some(program.symbols(&|it| it == name).pop()?.1);
        let variable = |name| Some(program.exported(name)?.start);
        let vm = variable("ruby_current_vm_ptr")
            .or_else(|| vm_pointer(program))
            .or_else(|| Some(symbol("ruby_current_vm_ptr")?.start))?;
        let evaluator = (program.exported("rb_vm_exec"))
            .or_else(|| evaluator(program))
            .or_else(|| symbol("rb_vm_exec"))?;
        Some(Self {
            vm,
            plain_class: variable("rb_eFatal")?,
            zjit_entry: variable("rb_zjit_entry"),
            evaluator: program.with_cold_parts(evaluator),
            lock_waits: lock_waits(program, layout).unwrap_or_default(),
            literals: Literals::of(program)?,
        })
    }
}

/// `ruby_vm_at_exit()` reads no other variable. The recipe checks that the VM's threads point back to it.
fn vm_pointer(program: &Program) -> Option<u64> {
    let function = program.exported("ruby_vm_at_exit")?;
    let code = code_of(program, &function)?;
    let is_in_bss = |&address: &u64| {
        let mut segments = program.elf().load_segments();
        segments
            .any(|it| (it.file_size..it.memory_size).contains(&address.wrapping_sub(it.address.0)))
    };
    let loaded = match program.elf().arch() {
        Arch::Aarch64 => aarch64_loads(function.start, &code),
        _ => x86_loads(function.start, &code),
    };
    the_only(loaded.into_iter().filter(is_in_bss))
}

/// `rb_iseq_eval()` and `rb_iseq_eval_main()` both end by jumping to it.
fn evaluator(program: &Program) -> Option<Range<u64>> {
    let [first, second] = ["rb_iseq_eval", "rb_iseq_eval_main"]
        .map(|name| Some(callees(program, &program.exported(name)?, Branch::Jump)));
    let second = second?;
    the_only(first?.into_iter().filter(|function| second.contains(function)))
}

/// The function that takes the GVL after a blocking call and, from 3.3, the one that gives other threads their turn.
///
/// Both then call `thread_sched_wait_running_turn()`, but a thread also sleeps in that, so it is no sign of contention.
fn lock_waits(program: &Program, layout: &Layout) -> Option<Vec<Range<u64>>> {
    // Of thread.c, this comes before the scheduler, and the exported callers come after it.
    let file_start = program.exported("rb_native_mutex_lock")?.start;
    let callees_in_file = |caller: &Range<u64>| {
        let mut functions = callees(program, caller, Branch::Call);
        functions.retain(|it| (file_start..caller.start).contains(&it.start));
        functions
    };
    let first_callee = |name| callees_in_file(&program.exported(name)?).into_iter().next();
    let acquire = first_callee("rb_thread_call_with_gvl")?;
    let take_turns = first_callee("rb_thread_schedule")?;
    // We have the right two if both come to the same function, which waits.
    let waits = callees_in_file(&take_turns);
    let mut shared = [acquire.clone()].into_iter().chain(callees_in_file(&acquire));
    let wait = shared.find(|function| waits.contains(function))?;
    Some(if layout.version < (3, 3) { vec![wait] } else { vec![acquire, take_turns] })
}

#[derive(Clone, Copy)]
enum Branch {
    Call,
    Jump,
}

/// The other functions whose starts `caller` branches to, in the order of its code.
///
/// Every byte is tried as an instruction. One that is none hardly ever leads to the very start of a function.
fn callees(program: &Program, caller: &Range<u64>, branch: Branch) -> Vec<Range<u64>> {
    let code = code_of(program, caller).unwrap_or_default();
    let (x86, aarch64) = match branch {
        Branch::Call => (0xe8, 0x94),
        Branch::Jump => (0xe9, 0x14),
    };
    let distance = |at: usize| match (program.elf().arch(), &code[at..]) {
        (Arch::X86_64, &[opcode, a, b, c, d, ..]) if opcode == x86 => {
            Some(5 + i64::from(i32::from_le_bytes([a, b, c, d])))
        }
        (Arch::Aarch64, &[a, b, c, d, ..]) if at.is_multiple_of(4) && d & 0xfc == aarch64 => {
            Some(i64::from(i32::from_le_bytes([a, b, c, d]) << 6 >> 4))
        }
        _ => None,
    };
    let callee = |at: usize| {
        let target = caller.start.wrapping_add_signed(at as i64 + distance(at)?);
        program.function_at(target).filter(|it| it.start == target && !caller.contains(&target))
    };
    (0..code.len()).filter_map(callee).collect()
}

/// The addresses that `mov reg, [rip + offset]` reads.
fn x86_loads(start: u64, code: &[u8]) -> Vec<u64> {
    let address = |(at, bytes): (usize, &[u8])| match *bytes {
        [0x48 | 0x4c, 0x8b, operands, a, b, c, d] if operands & 0xc7 == 5 => {
            let offset = i64::from(i32::from_le_bytes([a, b, c, d]));
            Some(start.wrapping_add_signed(at as i64 + 7 + offset))
        }
        _ => None,
    };
    code.windows(7).enumerate().filter_map(address).collect()
}

/// The addresses that `ldr` reads after an `adrp`, with or without an `add` between them.
fn aarch64_loads(start: u64, code: &[u8]) -> Vec<u64> {
    let (mut registers, mut loaded) = ([None; 32], Vec::new());
    for (index, &bytes) in code.as_chunks().0.iter().enumerate() {
        let word = u32::from_le_bytes(bytes);
        let (target, immediate) = (word as usize % 32, u64::from(word >> 10 & 0xfff));
        let base: Option<u64> = registers[(word >> 5) as usize % 32];
        if word & 0x9f00_0000 == 0x9000_0000 {
            let pages = ((word >> 3 & 0x1f_fffc | word >> 29 & 3) << 11) as i32 >> 11;
            let page = start.wrapping_add(4 * index as u64) & !0xfff;
            registers[target] = Some(page.wrapping_add_signed(i64::from(pages) << 12));
        } else if word & 0xffc0_0000 == 0x9100_0000 {
            registers[target] = base.map(|base| base.wrapping_add(immediate));
        } else if word & 0xffc0_0000 == 0xf940_0000 {
            loaded.extend(base.map(|base| base.wrapping_add(8 * immediate)));
            registers[target] = None;
        } else if word & 0xfc00_0000 == 0x9400_0000 {
            // A call keeps only x19 and above.
            registers[..19].fill(None);
        }
    }
    loaded
}

fn code_of(program: &Program, function: &Range<u64>) -> Option<Vec<u8>> {
    let len = (function.end - function.start).min(LONGEST_CODE);
    Some(program.elf().bytes_at(Svma(function.start), len)?.to_vec())
}

/// The first of `found`, unless another differs from it.
fn the_only<T: PartialEq>(mut found: impl Iterator<Item = T>) -> Option<T> {
    found.next().filter(|first| found.all(|other| other == *first))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn follows_adrp_to_the_variable_on_aarch64() {
        let loads = |words: &[u32]| {
            let code: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
            aarch64_loads(0x26_8670, &code)
        };
        // adrp x1, 0x460000; ldr x20, [x1, #2752]; ldr x1, [x20, #1336]
        assert_eq!(loads(&[0x9000_0fc1, 0xf945_6034, 0xf942_9e81]), [0x46_0ac0]);
        // adrp x1, 0x460000; add x1, x1, #0xaa0; ldr x20, [x1, #32]
        assert_eq!(loads(&[0x9000_0fc1, 0x912a_8021, 0xf940_1034]), [0x46_0ac0]);
        // adrp x1, 0x460000; bl; ldr x20, [x1, #2752]
        assert_eq!(loads(&[0x9000_0fc1, 0x9400_0010, 0xf945_6034]), []);
    }
}
