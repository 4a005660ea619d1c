//! Memory that makes no sense gives a bounded stack, without a panic.

use std::cell::RefCell;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use sampan_capture::Segments;
use sampan_runtimes::frames::MOST_FRAMES;
use sampan_testkit::tests;

use super::{Mode, command, phps};
use crate::live::{Live, Recorded, Stack, wait_for_state};

/// Runs places.php up to the pause with this label, and gives all that the recipe reads there.
fn image_at(live: &mut Live, label: &str) -> (Segments, Stack) {
    while live.next()[0] != label {}
    wait_for_state(live.pid.main_thread(), 'S');
    let mut memory = Recorded(live.memory(), Segments::default());
    live.forget();
    let stack = live.stack_in(&live.inputs(live.pid.main_thread()), &mut memory);
    memory.1.0.retain(|(_, bytes)| !bytes.is_empty());
    (memory.1, stack)
}

fn start() -> Live {
    Live::start(&mut command(&phps()[0], Mode::Plain, "places.php")).0
}

fn damaged_memory_gives_a_bounded_stack() {
    let mut live = start();
    let inputs = live.inputs(live.pid.main_thread());
    let images = ["methods", "callbacks", "yield from", "eval"].map(|it| image_at(&mut live, it).0);
    // Another address of the image makes cycles, and structures of the wrong type.
    let addresses: Vec<_> = images.iter().flat_map(|it| &it.0).map(|(start, _)| *start).collect();
    let word = prop_oneof![any::<u64>(), 0..8u64, Just(u64::MAX), prop::sample::select(addresses)];
    let damage = (any::<Index>(), vec((any::<Index>(), any::<Index>(), word), 1..12));

    let live = RefCell::new(live);
    let config = Config { cases: 300, failure_persistence: None, ..Config::default() };
    let mut runner =
        TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let result = runner.run(&damage, |(image, changes)| {
        let mut image = image.get(&images).clone();
        for (segment, place, word) in changes {
            let (_, bytes) = segment.get_mut(&mut image.0);
            let at = place.index(bytes.len()) & !7;
            bytes[at..].iter_mut().zip(word.to_le_bytes()).for_each(|(byte, new)| *byte = new);
        }
        let mut live = live.borrow_mut();
        live.forget();
        let stack = live.stack_in(&inputs, &mut image);
        prop_assert!(stack.frames.len() <= 2 * MOST_FRAMES as usize);
        prop_assert_eq!(stack.runs.last().map_or(0, |run| run.end), stack.frames.len());
        Ok(())
    });
    result.unwrap();
}

/// BPF cannot read a page that is not in memory.
fn memory_that_cannot_be_read_gives_no_wrong_frame() {
    let mut live = start();
    let inputs = live.inputs(live.pid.main_thread());
    for label in ["methods", "callbacks", "yield from", "eval"] {
        let (image, truth) = image_at(&mut live, label);
        for (lost, _) in &image.0 {
            let mut rest = image.clone();
            rest.0.retain(|(start, bytes)| !(*start..start + bytes.len() as u64).contains(lost));
            live.forget();
            let stack = live.stack_in(&inputs, &mut rest);
            let (names, true_names) = (stack.names(), truth.names());
            let mut remaining = true_names.iter();
            let is_part = names.iter().all(|name| *name == "?" || remaining.any(|it| it == name));
            let says_so = names.contains(&"?") || !stack.is_whole;
            assert!(names == true_names || (is_part && says_so), "at {label}: {stack:?}");
        }
    }
}

tests![damaged_memory_gives_a_bounded_stack, memory_that_cannot_be_read_gives_no_wrong_frame];
