//! Runs a recipe in user space.

use sampan_data::Tid;
use sampan_event::{procfs, thread};

use crate::recipe::MOST_VARS;
use crate::{Expr, Item, MOST_COPIED, Memory, Recipe, Statement, Table, WINDOW};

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
    vars: [u64; MOST_VARS],
    window: [u8; WINDOW as usize],
    copied: Vec<u8>,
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
        let &Inputs { tid, inner_tid, thread_pointer, sp, stack_start, bias, salt } = inputs;
        let given = [tid, inner_tid, thread_pointer, sp, stack_start, bias, salt];
        let (mut vars, window) = ([0; MOST_VARS], [0; WINDOW as usize]);
        vars[..given.len()].copy_from_slice(&given);
        let mut interpreter =
            Interpreter { vars, window, copied: Vec::new(), memory, table, output };
        for repeated in &self.loops {
            for _ in 0..repeated.rounds {
                if interpreter.output.len() >= MOST_OUTPUT {
                    return;
                }
                if interpreter.run(&repeated.body).is_none() {
                    break;
                }
            }
        }
    }
}

impl Interpreter<'_> {
    /// Gives `None` to leave the loop.
    fn run(&mut self, statements: &[Statement]) -> Option<()> {
        for statement in statements {
            match statement {
                Statement::Set(var, value) => self.vars[usize::from(var.0)] = self.value(value),
                Statement::SetTable { index, value } => {
                    let (index, value) = (self.value(index), self.value(value));
                    self.table.set(index, value);
                }
                Statement::Fetch { address, len } => {
                    let address = self.value(address);
                    let window = &mut self.window[..usize::from(*len)];
                    if self.memory.read(address, window) < window.len() {
                        window.fill(0);
                    }
                }
                &Statement::Emit { tag, ref first, ref second } => {
                    let (first, second) = (self.value(first), self.value(second));
                    Item { tag, first, second, bytes: &[] }.write(self.output);
                }
                &Statement::Copy { tag, ref address, ref len, second, copied } => {
                    let (first, len) =
                        (self.value(address), self.value(len).min(MOST_COPIED) as usize);
                    self.copied.resize(self.copied.len().max(len), 0);
                    let len = self.memory.read(first, &mut self.copied[..len]);
                    Item { tag, first, second, bytes: &self.copied[..len] }.write(self.output);
                    copied.into_iter().for_each(|var| self.vars[usize::from(var.0)] = len as u64);
                }
                Statement::If { condition, then, otherwise } => {
                    let branch = if self.value(condition) != 0 { then } else { otherwise };
                    self.run(branch)?;
                }
                Statement::Leave => return None,
            }
        }
        Some(())
    }

    fn value(&mut self, expression: &Expr) -> u64 {
        let mut word = [0; 8];
        match expression {
            Expr::Const(value) => return *value,
            Expr::Var(var) => return self.vars[usize::from(var.0)],
            Expr::Binary(operator, sides) => {
                return operator.apply(self.value(&sides[0]), self.value(&sides[1]));
            }
            Expr::Table(index) => return self.table.get(self.value(index)),
            &Expr::Field { offset, size } => {
                let size = usize::from(size);
                word[..size].copy_from_slice(&self.window[offset.into()..][..size]);
            }
            Expr::Load { address, size } => {
                let (address, size) = (self.value(address), usize::from(*size));
                if self.memory.read(address, &mut word[..size]) < size {
                    return 0;
                }
            }
        }
        u64::from_le_bytes(word)
    }
}
