//! Runs a recipe in user space.

use sampan_data::Tid;
use sampan_event::{procfs, thread};

use crate::bytecode::{Bytecode, Operation};
use crate::{Item, MOST_COPIED, Memory, Recipe, Table, WINDOW};

/// A recipe ends once it has put out this many bytes.
const MOST_OUTPUT: usize = 8 << 20;

/// What a recipe is told of a thread. Whatever is not known is 0.
#[derive(Clone, Copy, Debug, Default)]
pub struct Inputs {
    /// The thread's id, as we see it.
    pub tid: u64,
    /// Its id in its own pid namespace. It is given only if `thread_pointer` is not.
    pub inner_tid: u64,
    /// An address within [`Inputs::THREAD_POINTER_RANGE`] of its `pthread_self()`.
    pub thread_pointer: u64,
    /// Its stack pointer in user space.
    pub sp: u64,
    /// The top of its process's first stack: `mm->start_stack`.
    pub stack_start: u64,
    /// What is added to an address in the runtime's binary, for the address in this process.
    pub bias: u64,
    /// A number that no other process or program of the recording has.
    pub salt: u64,
    /// That register on x86-64, in which Go keeps the current goroutine. BPF does not give it.
    pub r14: u64,
}

impl Inputs {
    /// glibc's and musl's `struct pthread` are smaller than this, and those of two threads lie further apart.
    pub const THREAD_POINTER_RANGE: u64 = 4096;

    /// The ids and the thread pointer of a live thread.
    pub fn of_thread(tid: Tid) -> Self {
        // glibc registers each thread's list of robust futexes, whose head lies in its `struct pthread`. musl does not.
        let thread_pointer = thread::robust_list(tid).unwrap_or(0);
        let inner = || procfs::inner_tid(tid).map(|it| it.get().into());
        let inner_tid = if thread_pointer == 0 { inner().unwrap_or(0) } else { 0 };
        Self { tid: tid.get().into(), inner_tid, thread_pointer, ..Self::default() }
    }
}

struct Interpreter<'a> {
    registers: Vec<u64>,
    /// It has a word to spare, so that a field of any size can be read as one.
    window: [u8; WINDOW as usize + 8],
    memory: &'a mut dyn Memory,
    table: &'a Table,
    output: &'a mut Vec<u8>,
}

impl Recipe {
    /// Appends its items to `output`. They are of one moment only if the thread does not run meanwhile.
    pub fn run(
        &self,
        inputs: &Inputs,
        memory: &mut dyn Memory,
        table: &Table,
        output: &mut Vec<u8>,
    ) {
        let &Inputs { tid, inner_tid, thread_pointer, sp, stack_start, bias, salt, r14 } = inputs;
        let given = [tid, inner_tid, thread_pointer, sp, stack_start, bias, salt, r14];
        let bytecode = self.bytecode.get_or_init(|| Bytecode::of(&self.loops));
        let (mut registers, window) = (bytecode.registers.clone(), [0; _]);
        registers[..given.len()].copy_from_slice(&given);
        let mut interpreter = Interpreter { registers, window, memory, table, output };
        for (body, rounds) in &bytecode.loops {
            for _ in 0..*rounds {
                if interpreter.output.len() >= MOST_OUTPUT {
                    return;
                }
                if !interpreter.round(body) {
                    break;
                }
            }
        }
    }
}

impl Interpreter<'_> {
    /// Says whether the loop goes on.
    fn round(&mut self, body: &[Operation]) -> bool {
        let mut next = 0;
        while let Some(&operation) = body.get(next) {
            next += 1;
            let get = |register: u16| self.registers[usize::from(register)];
            let (to, value) = match operation {
                Operation::Binary { operator, to, left, right } => {
                    (to, operator.apply(get(left), get(right)))
                }
                Operation::Field { size, to, offset } => {
                    let word = self.window[offset.into()..]
                        .first_chunk()
                        .map_or(0, |word| u64::from_le_bytes(*word));
                    (to, word & u64::MAX >> (64 - 8 * size))
                }
                Operation::Load { size, to, address } => {
                    (to, self.memory.integer(get(address), size.into()).unwrap_or(0))
                }
                Operation::Readable { to, address } => {
                    (to, self.memory.integer(get(address), 1).is_some().into())
                }
                Operation::Table { to, index } => (to, self.table.get(get(index))),
                Operation::Copy { head, address, len } => {
                    let (tag, first, second) = (get(head) as u32, get(address), get(head + 1));
                    (
                        len,
                        self.copy(
                            Item { tag, first, second, bytes: &[] },
                            get(len).min(MOST_COPIED) as usize,
                        ),
                    )
                }
                Operation::SetTable { index, value } => {
                    self.table.set(get(index), get(value));
                    continue;
                }
                Operation::Fetch { address, len } => {
                    let window = &mut self.window[..len.into()];
                    if self.memory.read(get(address), window) < window.len() {
                        window.fill(0);
                    }
                    continue;
                }
                Operation::Emit { tag, first, second } => {
                    Item {
                        tag: get(tag) as u32,
                        first: get(first),
                        second: get(second),
                        bytes: &[],
                    }
                    .write(self.output);
                    continue;
                }
                Operation::JumpIfZero { condition, target } => {
                    next = if get(condition) == 0 { target.into() } else { next };
                    continue;
                }
                Operation::Leave => return false,
            };
            self.registers[usize::from(to)] = value;
        }
        true
    }

    /// Puts out `item` with up to `len` bytes from its address, and says how many those are.
    fn copy(&mut self, item: Item, len: usize) -> u64 {
        let mut bytes = vec![0; len];
        let len = self.memory.read(item.first, &mut bytes);
        Item { bytes: &bytes[..len], ..item }.write(self.output);
        len as u64
    }
}
