//! The walker of node's frames, over an arbitrary stack and heap.

use std::fs;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use sampan_capture::Segments;
use sampan_runtimes::{FunctionTable, Program, Reading, Vm, recognise_vm};
use sampan_stack::elf::Elf;
use sampan_stack::unwind::{StackCopy, VmFrame};

use super::runtimes::binaries;

const STACK: u64 = 0x10000;
const MOST_STEPS: u64 = 16;

static NODES: LazyLock<Vec<Box<dyn Vm>>> = LazyLock::new(|| {
    let paths = binaries().into_iter().chain(["/usr/bin/node".into()]);
    let nodes = paths.filter(|path| path.to_string_lossy().contains("node"));
    let load = |path| {
        let elf = Elf::parse(Arc::new(Bytes::from(fs::read(path).ok()?))).ok()?;
        recognise_vm(&Program::new(Arc::new(elf)))?.1.ok()
    };
    nodes.filter_map(load).collect()
});

/// A byte that chooses the node, and then bytes that are both the stack and all memory. Each word of the stack is taken
/// for a frame's address in turn. It gives how many frames were found, or `None` without any node.
pub fn javascript_frames(input: &[u8]) -> Option<usize> {
    let (&index, bytes) = input.split_first()?;
    let mut walker = NODES.get(usize::from(index).checked_rem(NODES.len())?)?.walker(0);
    let (stack, functions, mut frames) =
        (&StackCopy::new(STACK, bytes), &FunctionTable::default(), Vec::new());
    let memory = &mut Segments(vec![(STACK, bytes.to_vec())]);
    let words = bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word));
    for (step, word) in (0..MOST_STEPS).zip(words) {
        // The highest byte says what kind of frame it is.
        let (ip, choice) = (word << 8 >> 8, word >> 56);
        let (sp, fp) = (Some(STACK), Some(STACK + 8 * (choice >> 2)));
        let frame =
            VmFrame { ip, is_exact: choice & 1 != 0, sp, fp, register: &|_| Some(ip), stack };
        let now = &|| step;
        let mut reading = Reading { memory, sampled_at: step, read_at: step, now, functions };
        walker.step(&frame, (choice & 2 != 0).then_some(ip), &mut reading, &mut frames);
    }
    Some(frames.len())
}
