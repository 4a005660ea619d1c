//! V8's walker on a stopped node, whose memory is damaged or partly unreadable, and on versions that it does not know.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use sampan_capture::{Memory, ProcessMemory};
use sampan_data::Tid;
use sampan_runtimes::{FunctionTable, Reading, Vm, recognise_vm};
use sampan_stack::elf::FileOffset;
use sampan_stack::unwind::{StackCopy, VmFrame};
use sampan_testkit::{Child, compile_c, runtimes, tests};

use crate::live::{program_at, wait_for_state};

/// It stops in the interpreter, under Sparkplug's code, under TurboFan's with an inlined call.
const SCRIPT: &str = "
function interpreted(waits) { if (waits) { fs.writeSync(1, 'ready\\n'); fs.readSync(0, Buffer.alloc(1)); } }
function baseline(waits) { interpreted(waits); }
function inlined(waits) { baseline(waits); }
function optimized(waits) { inlined(waits); }
%NeverOptimizeFunction(baseline);
%PrepareFunctionForOptimization(inlined); %PrepareFunctionForOptimization(optimized);
optimized(false); %CompileBaseline(baseline); %OptimizeFunctionOnNextCall(optimized); optimized(false);
optimized(true);";
const TRUTH: [(&str, u32); 4] =
    [("interpreted", 2), ("baseline", 3), ("inlined", 4), ("optimized", 5)];

/// A process's memory with some words replaced, or made unreadable by `None`. It notes where it is read.
struct Changed<'a> {
    memory: &'a mut ProcessMemory,
    changes: BTreeMap<u64, Option<u64>>,
    read: Vec<u64>,
}

impl Memory for Changed<'_> {
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> usize {
        let len = self.memory.read(address, bytes);
        let words = (address & !7..address.saturating_add(len as u64)).step_by(8);
        self.read.extend(words.take(8));
        for (&at, word) in self.changes.range(address & !7..address.saturating_add(len as u64)) {
            let Some(word) = word else { return 0 };
            for (at, byte) in (at..).zip(word.to_le_bytes()).filter(|it| it.0 >= address) {
                bytes.get_mut((at - address) as usize).into_iter().for_each(|it| *it = byte);
            }
        }
        len
    }
}

struct Stopped {
    _child: Child,
    vm: Box<dyn Vm>,
    memory: ProcessMemory,
    stack: (u64, Vec<u8>),
    /// The address of each frame record on the stack, and where in node's binary it returns to, if it does.
    records: Vec<(u64, Option<u64>)>,
}

impl Stopped {
    fn start(node: &Path) -> Self {
        let mut command = Command::new(node);
        let mut child = Child::piped(command.args(["--allow-natives-syntax", "-e", SCRIPT]));
        assert_eq!(child.read_line().trim(), "ready");
        let (pid, hex) = (child.id(), |text: &str| u64::from_str_radix(text, 16).unwrap());
        let file = |name: &str| fs::read_to_string(format!("/proc/{pid}/{name}")).unwrap();
        let sp = sampan_testkit::wait_for("the read", || {
            wait_for_state(Tid::new(pid), 'S');
            let call = file("syscall");
            let call: Vec<_> = call.split_whitespace().collect();
            (call[0] == libc::SYS_read.to_string() && call[1] == "0x0").then(|| hex(&call[7][2..]))
        });
        let maps = file("maps");
        let code = maps.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
        let code: Vec<_> = code.filter(|fields| fields[1].contains('x')).collect();
        let mut paths = code.iter().filter_map(|fields| fields.get(5).copied());
        let path = paths.find(|it| it.contains("/libnode.")).unwrap_or(node.to_str().unwrap());
        let program = program_at(path).unwrap();
        let place = |address: u64| {
            code.iter().find_map(|fields| {
                let (start, end) = fields[0].split_once('-').map(|it| (hex(it.0), hex(it.1)))?;
                (start..end).contains(&address).then_some(())?;
                let Some(&file) = fields.get(5) else { return Some(None) };
                let offset = FileOffset(address - start + hex(fields[2]));
                (file == path).then(|| Some(program.elf().address_of(offset)?.0))
            })
        };
        let (mut memory, mut bytes) = (ProcessMemory::new(Tid::new(pid)), vec![0; 32 << 10]);
        let len = memory.read(sp, &mut bytes);
        bytes.truncate(len);
        let words: Vec<_> = bytes.as_chunks().0.iter().map(|&it| u64::from_le_bytes(it)).collect();
        let records = (sp..).step_by(8).zip(words.windows(2)).filter_map(|(at, record)| {
            (at < record[0] && record[0] < sp + len as u64).then_some((at, place(record[1])?))
        });
        let (records, vm) = (records.collect(), recognise_vm(&program).unwrap().1.unwrap());
        Self { _child: child, vm, memory, stack: (sp, bytes), records }
    }

    /// The functions and lines for each record, and the words that were read. `?` is an unknown function.
    fn walk(
        &mut self,
        changes: BTreeMap<u64, Option<u64>>,
        is_exact: bool,
    ) -> (Vec<Vec<(String, u32)>>, Vec<u64>) {
        let (mut walker, functions) = (self.vm.walker(0), FunctionTable::default());
        let memory = &mut Changed { memory: &mut self.memory, changes, read: Vec::new() };
        let stack = &StackCopy::new(self.stack.0, &self.stack.1);
        let word = |address| sampan_stack::unwind::Memory::word(stack, address);
        let named = self.records.iter().map(|&(at, in_binary)| {
            let (ip, sp, fp) = (word(at + 8).unwrap(), Some(at + 16), word(at));
            let frame = VmFrame { ip, is_exact, sp, fp, register: &|_| None, stack };
            let mut reading =
                Reading { memory, sampled_at: 1, read_at: 1, now: &|| 1, functions: &functions };
            let mut frames = Vec::new();
            walker.step(&frame, in_binary, &mut reading, &mut frames);
            let name = |id| Some(functions.get(id?)?.qualified.clone());
            frames.iter().map(|it| (name(it.function).unwrap_or("?".into()), it.line)).collect()
        });
        let named = named.collect();
        memory.read.sort_unstable();
        memory.read.dedup();
        (named, std::mem::take(&mut memory.read))
    }
}

fn damaged_memory_gives_bounded_frames_and_unreadable_memory_no_wrong_name() {
    for node in runtimes("node", "node") {
        let mut node = Stopped::start(&node);
        let (truth, read) = node.walk(BTreeMap::new(), false);
        let all: Vec<_> = truth.iter().flatten().map(|(name, line)| (&**name, *line)).collect();
        assert!(all.windows(TRUTH.len()).any(|frames| frames == TRUTH), "{truth:?}");

        let mut state = 1_u64;
        let mut random = || {
            state = state
                .wrapping_mul(6_364_136_223_846_793_005)
                .wrapping_add(1_442_695_040_888_963_407);
            state.rotate_right(33)
        };
        for round in 0..200 {
            let mut place = || read[random() as usize % read.len()];
            let (named, _) = node.walk([(place(), None)].into(), false);
            for (frames, truth) in named.iter().zip(&truth) {
                let is_true = |(name, line): &(String, u32)| {
                    name == "?" || truth.iter().any(|it| it.0 == *name && [0, it.1].contains(line))
                };
                assert!(frames.iter().all(is_true), "{frames:?} for {truth:?}");
                let says_so = frames.iter().any(|it| it.0 == "?");
                assert!(frames.len() >= truth.len() || says_so || truth[0].0 == "?", "{truth:?}");
            }

            let changes = (0..1 + round % 24).map(|_| {
                let [place, other] = [(); 2].map(|()| read[random() as usize % read.len()]);
                // Another address makes cycles, and objects of the wrong type.
                let words =
                    [0, 1, u64::MAX, 0x7fff_ffff << 32, random() << 32, random(), other + 1];
                (place, Some(words[random() as usize % words.len()]))
            });
            let (named, _) = node.walk(changes.collect(), round % 2 == 0);
            assert!(named.iter().all(|frames| frames.len() <= 4098));
        }
    }
}

fn another_version_is_named_and_not_read() {
    let source = "int _ZN2v88internal7Version6major_E = 12, _ZN2v88internal7Version6minor_E = 9;";
    let program = program_at(compile_c("libnode", source, &["-shared", "-fPIC"])).unwrap();
    let message = recognise_vm(&program).unwrap().1.err().unwrap();
    assert_eq!(message, "this build of node or V8 (V8 12.9)");
}

tests![
    damaged_memory_gives_bounded_frames_and_unreadable_memory_no_wrong_name,
    another_version_is_named_and_not_read,
];
