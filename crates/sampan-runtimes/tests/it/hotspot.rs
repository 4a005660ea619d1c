//! The walker of HotSpot's frames, on a live machine whose memory is damaged as it is read.

use std::cell::{Cell, RefCell};
use std::fs;
use std::ops::Range;
use std::path::Path;
use std::process::Command;

use proptest::prelude::any;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use sampan_capture::{Memory, ProcessMemory};
use sampan_data::{Pid, Tid};
use sampan_event::procfs;
use sampan_runtimes::{FunctionTable, Reading, Vm, VmWalker, recognise_vm};
use sampan_stack::unwind::{StackCopy, VmFrame};
use sampan_testkit::{Child, runtimes, scratch, succeed, tests, tool, wait_for};

use crate::live::program_at;

const WAITER: &str = "class Waiter {
    static int inner(boolean waits) throws Exception { return waits ? System.in.read() : 0; }
    static int outer(boolean waits) throws Exception { return inner(waits) + 1; }
    public static void main(String[] arguments) throws Exception {
        for (int i = 0; i < 1000; i++) outer(false);
        System.out.println();
        outer(true);
    }
}";

/// Changes one read in `every`: to a random word, by one bit, or to all ones.
struct Damaged<'a> {
    memory: &'a mut ProcessMemory,
    every: u64,
    random: u64,
}

impl Memory for Damaged<'_> {
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> usize {
        let len = self.memory.read(address, bytes);
        self.random = self.random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        let (choice, random) = (self.random >> 32, self.random.rotate_left(24).to_le_bytes());
        match (choice % self.every, choice / self.every % 3) {
            (0, 0) => bytes.iter_mut().zip(random).for_each(|(byte, random)| *byte = random),
            (0, 1) if len > 0 => bytes[usize::from(random[0]) % len] ^= 1 << (random[1] % 8),
            (0, _) => bytes.fill(0xff),
            _ => {}
        }
        len
    }
}

/// A machine that waits in `Waiter.inner`, with the stack of that thread.
struct Waiting {
    _child: Child,
    vm: Box<dyn Vm>,
    functions: FunctionTable,
    time: Cell<u64>,
    bias: u64,
    thread: Tid,
    sp: u64,
    stack: Vec<u8>,
}

impl Waiting {
    fn start(java: &Path, classes: &Path) -> Self {
        let mut child =
            Child::piped(Command::new(java).args(["-Xbatch", "-cp"]).arg(classes).arg("Waiter"));
        child.read_line();
        let pid = Pid::new(child.id());
        let mappings = procfs::mappings(pid).unwrap();
        let library =
            mappings.iter().find(|it| Path::new(&it.path).ends_with("libjvm.so")).unwrap();
        let vm = recognise_vm(&program_at(&library.path).unwrap()).unwrap().1.unwrap();
        let in_read = |thread: Tid| {
            let call = fs::read_to_string(format!("/proc/{thread}/syscall")).ok()?;
            let sp =
                call.strip_prefix(&format!("{} 0x0 ", libc::SYS_read))?.split(' ').nth_back(1)?;
            Some((thread, u64::from_str_radix(&sp[2..], 16).unwrap()))
        };
        let (thread, sp) =
            wait_for("a read", || procfs::threads(pid).unwrap().into_iter().find_map(in_read));
        let mut stack = vec![0; 16 << 10];
        let len = ProcessMemory::new(thread).read(sp, &mut stack);
        stack.truncate(len);
        let (functions, time) = (FunctionTable::default(), Cell::new(1));
        Self { _child: child, vm, functions, time, bias: library.range.start, thread, sp, stack }
    }

    /// Takes these words of the stack each for a return address and, moved by `by`, for a sampled one. Gives the names found.
    fn walk(
        &self,
        walker: &mut dyn VmWalker,
        memory: &mut dyn Memory,
        chosen: Range<usize>,
        by: u64,
    ) -> Vec<String> {
        let (stack, mut frames) = (&StackCopy::new(self.sp, &self.stack), Vec::new());
        let words =
            Vec::from_iter(self.stack.as_chunks().0.iter().map(|&it| u64::from_le_bytes(it)));
        let functions = &self.functions;
        for (at, pair) in (2..).zip(words.windows(2)).take(chosen.end).skip(chosen.start) {
            for (ip, is_exact) in [(pair[1], false), (pair[1].wrapping_sub(by), true)] {
                let (sp, fp) = (Some(self.sp + 8 * at), Some(pair[0]));
                let register = &|number| if matches!(number, 7 | 31) { sp } else { fp };
                let frame = VmFrame { ip, is_exact, sp, fp, register, stack };
                let time = self.time.replace(self.time.get() + 1);
                let now = &|| time;
                let mut reading =
                    Reading { memory, sampled_at: time, read_at: time, now, functions };
                walker.step(&frame, None, &mut reading, &mut frames);
            }
        }
        let threads = walker.thread_names(memory).into_iter().map(|it| it.name);
        let methods =
            frames.iter().filter_map(|it| Some(functions.get(it.function?)?.qualified.clone()));
        methods.chain(threads).collect()
    }
}

/// One for each JDK.
fn each_waiting(test: impl Fn(Waiting)) {
    let folder = scratch();
    fs::write(folder.join("Waiter.java"), WAITER).unwrap();
    let flags = ["--release", "8", "Waiter.java"];
    succeed(Command::new(tool("javac")).current_dir(&folder).args(flags));
    runtimes("java", "java").iter().for_each(|java| test(Waiting::start(java, &folder)));
}

fn damaged_memory_causes_no_panic_and_no_endless_walk() {
    each_waiting(|waiting| {
        let memory = RefCell::new(ProcessMemory::new(waiting.thread));
        let config =
            Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
        let damages = (3..300_u64, any::<u64>(), 0..200_u64);
        let result = TestRunner::new(config).run(&damages, |(every, random, by)| {
            let memory = &mut *memory.borrow_mut();
            let walker = &mut *waiting.vm.walker(waiting.bias);
            // The machine's description of itself takes thousands of reads, so it gets less damage.
            let damaged = &mut Damaged { memory, every: 50 * every, random };
            waiting.walk(walker, damaged, 0..1, by);
            damaged.every = every;
            waiting.walk(walker, damaged, 1..usize::MAX, by);
            Ok(())
        });
        result.unwrap();
    });
}

/// Memory in which the segment map says that all code is free, and each blob's header still that it is used.
struct Freed(ProcessMemory);

impl Memory for Freed {
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> usize {
        let len = self.0.read(address, bytes);
        if let [byte] = bytes {
            *byte = 0xff;
        }
        len
    }
}

fn code_whose_header_has_outlived_it_is_not_named() {
    each_waiting(|waiting| {
        let walker = &mut *waiting.vm.walker(waiting.bias);
        let mut memory = ProcessMemory::new(waiting.thread);
        let names = waiting.walk(walker, &mut memory, 0..usize::MAX, 0);
        for name in ["Waiter.inner", "Waiter.outer", "Waiter.main", "main"] {
            assert!(names.iter().any(|it| it == name), "{name} in {names:?}");
        }
        let names = waiting.walk(walker, &mut Freed(memory), 0..usize::MAX, 0);
        assert!(!names.iter().any(|it| it.starts_with("Waiter.")), "{names:?}");
    });
}

tests![
    code_whose_header_has_outlived_it_is_not_named,
    damaged_memory_causes_no_panic_and_no_endless_walk,
];
