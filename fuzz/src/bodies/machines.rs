//! The walkers of HotSpot and V8, over the memory of a real process with some words changed.
//!
//! Made-up memory hardly ever passes their checks. `scripts/fuzz_images.py` makes the images, and gives their format.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use sampan_capture::Memory;
use sampan_runtimes::{FunctionTable, Program, Reading, Vm, recognise_vm};
use sampan_stack::elf::{Elf, FileOffset};
use sampan_stack::unwind::{StackCopy, VmFrame};

const STACK_LEN: usize = 4096;

struct Mapping {
    len: u64,
    /// The address of its start in the machine's binary, if it maps that.
    in_binary: Option<u64>,
    is_generated: bool,
    bytes: Bytes,
}

struct Image {
    vm: Box<dyn Vm>,
    bias: u64,
    sp: u64,
    mappings: BTreeMap<u64, Mapping>,
}

/// Each image, with the words that a walk of it reads.
static IMAGES: LazyLock<Vec<(Image, Vec<u64>)>> = LazyLock::new(|| {
    let folders = (0..).map(|index| Path::new("images").join(index.to_string()));
    let with_words = |image: Image| {
        let mut memory = Changed { image: &image, changes: BTreeMap::new(), read: Some(vec![]) };
        assert!(memory.walk(0) > 0, "an image has no named frame");
        let mut read = memory.read.unwrap_or_default();
        read.sort_unstable();
        read.dedup();
        (image, read)
    };
    folders.map_while(|folder| Image::load(&folder)).map(with_words).collect()
});

impl Image {
    fn load(folder: &Path) -> Option<Self> {
        let read = |name: &str| fs::read(folder.join(name)).ok().map(Bytes::from);
        let program = Program::new(Arc::new(Elf::parse(Arc::new(read("binary")?)).ok()?));
        let table = read("mappings")?;
        let words = Vec::from_iter(table.as_chunks().0.iter().map(|&it| u64::from_le_bytes(it)));
        let (&[sp, bias], rows) = words.split_first_chunk()?;
        let mapping = |&[start, len, kind, offset]: &[u64; 4]| {
            let in_binary = program.elf().address_of(FileOffset(offset)).filter(|_| kind == 2);
            let bytes = read(&start.to_string()).unwrap_or_default();
            let in_binary = in_binary.map(|it| it.0);
            (start, Mapping { len, in_binary, is_generated: kind == 1, bytes })
        };
        let mappings = rows.as_chunks().0.iter().map(mapping).collect();
        Some(Self { vm: recognise_vm(&program)?.1.ok()?, bias, sp, mappings })
    }

    /// The mapping that holds `address`, and the offset in it.
    fn find(&self, address: u64) -> Option<(&Mapping, u64)> {
        let (start, mapping) = self.mappings.range(..=address).next_back()?;
        Some((mapping, address - start)).filter(|&(_, offset)| offset < mapping.len)
    }
}

struct Changed<'a> {
    image: &'a Image,
    changes: BTreeMap<u64, u64>,
    read: Option<Vec<u64>>,
}

impl Memory for Changed<'_> {
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> usize {
        let held = self.image.find(address).and_then(|(it, at)| it.bytes.get(at as usize..));
        let len = held.map_or(0, |held| held.len().min(bytes.len()));
        bytes[..len].copy_from_slice(&held.unwrap_or_default()[..len]);
        let words = address & !7..address + len as u64;
        for (&at, word) in self.changes.range(words.clone()) {
            for (at, byte) in (at..).zip(word.to_le_bytes()).filter(|it| it.0 >= address) {
                bytes.get_mut((at - address) as usize).into_iter().for_each(|it| *it = byte);
            }
        }
        self.read.iter_mut().for_each(|read| read.extend(words.clone().step_by(8).take(8)));
        len
    }
}

impl Changed<'_> {
    /// Takes each word of the stack for a return address and, moved by `by`, for a sampled one. Counts the names found.
    fn walk(&mut self, by: u64) -> usize {
        let (image, mut bytes) = (self.image, [0; STACK_LEN]);
        self.read(image.sp, &mut bytes);
        let (mut walker, functions) = (image.vm.walker(image.bias), &FunctionTable::default());
        let (stack, mut frames) = (&StackCopy::new(image.sp, &bytes), Vec::new());
        let words = Vec::from_iter(bytes.as_chunks().0.iter().map(|&it| u64::from_le_bytes(it)));
        for (at, pair) in (2..).zip(words.windows(2)) {
            for (ip, is_exact) in [(pair[1], false), (pair[1].wrapping_sub(by), true)] {
                let Some((mapping, offset)) = image.find(ip) else { continue };
                let in_binary = mapping.in_binary.map(|start| start + offset);
                if mapping.is_generated || in_binary.is_some() {
                    let (sp, fp) = (Some(image.sp + 8 * at), Some(pair[0]));
                    let register = &|number| if matches!(number, 7 | 31) { sp } else { fp };
                    let frame = VmFrame { ip, is_exact, sp, fp, register, stack };
                    let (sampled_at, now) = (2 * at, &|| 2 * at);
                    let mut reading =
                        Reading { memory: self, sampled_at, read_at: sampled_at, now, functions };
                    walker.step(&frame, in_binary, &mut reading, &mut frames);
                }
            }
        }
        walker.thread_names(self);
        frames.iter().filter(|frame| frame.function.is_some()).count()
    }
}

/// A byte that chooses the image, and one that moves the sampled addresses. Then changes: two bytes that choose one of
/// the words that are read, one that says how it changes, and a value.
pub fn walk(input: &[u8]) -> Option<usize> {
    let (&[index, by], changes) = input.split_first_chunk()?;
    let (image, read) = IMAGES.get(usize::from(index).checked_rem(IMAGES.len())?)?;
    let mut changed = Changed { image, changes: BTreeMap::new(), read: None };
    for &[low, high, how, ref value @ ..] in changes.as_chunks::<11>().0 {
        let (at, value) = (u16::from_le_bytes([low, high]), u64::from_le_bytes(*value));
        let [at, other] = [at.into(), value as usize].map(|index| read[index % read.len()]);
        let memory: &mut dyn Memory = &mut changed;
        let [old, others] = [at, other].map(|it| memory.integer(it, 8).unwrap_or(0));
        let choices = [value, old ^ 1 << (value % 64), old ^ (value & 0xffff), others, other | 1];
        changed.changes.insert(at, choices[usize::from(how) % choices.len()]);
    }
    Some(changed.walk(by.into()))
}
