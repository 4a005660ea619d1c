//! A program that is stopped at any instruction, and memory that is damaged.

use std::cell::RefCell;
use std::fs;

use proptest::collection::vec;
use proptest::prelude::any;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use sampan_capture::{Memory, ProcessMemory, Segments};
use sampan_testkit::{tests, wait_until};

use super::{each_ruby, modes, own_frames, stack_with_sp, start};
use crate::live::{Live, NamedFrame, Recorded};

const STOPS: usize = 400;

/// Each function of busy.rb, with its first and last line, and each place that calls it.
type Callee = (&'static str, u32, u32, &'static [(&'static str, u32)]);
const CALL_GRAPH: &[Callee] = &[
    (
        "Busy#leaf",
        4,
        4,
        &[
            ("Busy#left", 6),
            ("block in Busy#right", 8),
            ("block in Busy#escape", 10),
            ("Busy#recover", 17),
        ],
    ),
    ("Busy#left", 6, 6, &[("Busy#run", 30), ("Busy#generate", 100), ("Busy#produce", 23)]),
    ("Busy#right", 8, 8, &[("Busy#run", 31)]),
    ("block in Busy#right", 8, 8, &[("Busy#right", 8)]),
    ("Busy#escape", 10, 10, &[("Busy#run", 32)]),
    ("block in Busy#escape", 10, 10, &[("Busy#escape", 10)]),
    ("Busy#throw_up", 12, 12, &[("Busy#recover", 15)]),
    ("Busy#recover", 14, 18, &[("Busy#run", 34)]),
    ("Busy#generate", 20, 20, &[("Busy#run", 35)]),
    ("Busy#generate", 100, 100, &[("Busy#generate", 20)]),
    ("Busy#produce", 22, 24, &[("block in Busy#run", 27)]),
    ("block in Busy#run", 27, 27, &[]),
    ("Busy#run", 26, 38, &[("<main>", 42)]),
    ("<main>", 1, 42, &[]),
];

fn is_possible(frame: &NamedFrame, caller: Option<&NamedFrame>) -> bool {
    let allows = |&(name, first, last, callers): &Callee| {
        let is_caller = |it: &NamedFrame| it.name == "?" || callers.contains(&(&it.name, it.line));
        name == frame.name
            && (frame.line == 0 || (first..=last).contains(&frame.line))
            && caller.map_or(callers.is_empty(), is_caller)
    };
    frame.name == "?" || CALL_GRAPH.iter().any(allows)
}

/// Lets it run until it has had more CPU time.
fn let_run(live: &Live) {
    let cpu_time = || fs::read_to_string(format!("/proc/{}/schedstat", live.pid)).unwrap();
    let before = cpu_time();
    loop {
        std::thread::sleep(std::time::Duration::from_micros(500));
        if cpu_time() != before {
            return;
        }
    }
}

fn a_stack_at_any_instruction_is_possible_or_unknown() {
    each_ruby(|ruby| {
        for flags in modes(ruby) {
            let (mut live, _) = start(ruby, &flags, "busy.rb");
            let (mut known, mut innermost) = (0, Vec::new());
            for stop in 0..STOPS {
                let_run(&live);
                // Parts must be read at any instruction too.
                if stop % 4 == 0 {
                    live.forget();
                }
                let stack = live.while_stopped(|live| stack_with_sp(live, live.pid.main_thread()));
                let frames = own_frames(&stack);
                for (index, frame) in frames.iter().enumerate() {
                    let caller = frames.get(index + 1).copied();
                    assert!(is_possible(frame, caller), "{flags:?}: {stack:#?}");
                }
                known += usize::from(stack.is_whole && !stack.names().contains(&"?"));
                innermost.extend(frames.first().map(|frame| frame.name.clone()));
            }
            innermost.sort_unstable();
            innermost.dedup();
            println!("{flags:?}: {known} of {STOPS} known, in {} functions", innermost.len());
            assert!(known > STOPS / 2 && innermost.len() > 4);
        }
    });
}

/// Memory without the page that holds an address, as compaction leaves it for a while.
struct Protected(ProcessMemory, u64);

impl Memory for Protected {
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> usize {
        if address >> 12 == self.1 >> 12 { 0 } else { self.0.read(address, bytes) }
    }
}

fn a_method_does_not_lose_its_class_while_another_class_is_protected() {
    each_ruby(|ruby| {
        let (mut live, _) = start(ruby, &[], "busy.rb");
        let (witness, thread) =
            (live.program.exported("rb_eFatal").unwrap(), live.pid.main_thread());
        let memory: &mut dyn Memory = &mut live.memory();
        let witness = memory.pointer(live.bias.wrapping_add(witness.start), 0).unwrap();
        wait_until("a stack in `run`", || {
            live.while_stopped(|live| {
                let runs = stack_with_sp(live, thread).names().contains(&"Busy#run");
                live.forget();
                let mut memory = Protected(live.memory(), witness);
                let stack = live.stack_in(&live.inputs(thread), &mut memory);
                assert!(!stack.names().contains(&"run"), "{stack:#?}");
                runs
            })
        });
    });
}

fn damaged_memory_causes_no_panic_and_no_endless_walk() {
    each_ruby(|ruby| {
        let (mut live, _) = start(ruby, &[], "threads.rb");
        let thread = super::thread_of(&live.next()[2]);
        let (expected, inputs) = (live.blocked_stack(thread), live.inputs(thread));
        let mut recorded = Recorded(live.memory(), Segments::default());
        live.forget();
        live.stack_in(&inputs, &mut recorded);
        live.runtime.thread_names(&mut recorded, live.bias);
        let image = recorded.1;
        live.forget();
        assert_eq!(live.stack_in(&inputs, &mut image.clone()), expected);

        let config = Config {
            cases: 200,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Config::default()
        };
        let damages = vec((any::<[Index; 3]>(), 0..4_u8, any::<u64>()), 1..6);
        let live = RefCell::new(live);
        let result = TestRunner::new(config).run(&damages, |damages| {
            let (mut image, mut live) = (image.clone(), live.borrow_mut());
            for ([segment, word, other], kind, random) in damages {
                // An address of the image makes cycles.
                let address = other.get(&image.0).0;
                let words = segment.get_mut(&mut image.0).1.as_chunks_mut().0;
                if !words.is_empty() {
                    let word = word.get_mut(words);
                    let flipped = u64::from_le_bytes(*word) ^ 1 << (random % 64);
                    *word = [random, address, flipped, u64::MAX][usize::from(kind)].to_le_bytes();
                }
            }
            live.forget();
            let stack = live.stack_in(&inputs, &mut image);
            assert!(stack.frames.len() <= sampan_runtimes::frames::MOST_FRAMES as usize);
            live.runtime.thread_names(&mut image, live.bias);
            Ok(())
        });
        result.unwrap();
    });
}

tests![
    a_stack_at_any_instruction_is_possible_or_unknown,
    a_method_does_not_lose_its_class_while_another_class_is_protected,
    damaged_memory_causes_no_panic_and_no_endless_walk,
];
