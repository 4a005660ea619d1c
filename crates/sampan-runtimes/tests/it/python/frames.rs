//! The frames of a Python that blocks at a known place.

use std::collections::HashSet;
use std::fs;
use std::process::Command;

use sampan_capture::{Inputs, Memory, ProcessMemory, Segments, WINDOW};
use sampan_data::Tid;
use sampan_event::procfs;
use sampan_testkit::scratch;

use super::{describe, for_each_python, minor_version, sections, start};
use crate::live::{Live, wait_for_state};

/// Compares the stack at each of a scene's places.
fn agrees_in(scene: &str, places: usize) {
    for_each_python(|python| {
        let (mut live, mut truth) = start(python, &[scene]);
        for _ in 0..places {
            assert_eq!(describe(&live.blocked_stack(live.pid.main_thread())), truth);
            truth = live.next();
        }
        assert_eq!(truth, ["end"]);
    });
}

fn methods_nested_functions_and_lambdas_have_their_qualified_names() {
    agrees_in("calls", 6);
}

fn the_trampoline_of_a_specialised_call_is_left_out() {
    agrees_in("warm", 1);
}

fn generators_and_coroutines_are_frames_like_any_other() {
    agrees_in("generators", 2);
}

fn every_kind_of_string_is_decoded() {
    agrees_in("strings", 8);
}

fn long_steps_in_a_line_table_are_followed() {
    agrees_in("lines", 3);
}

fn a_recursion_of_900_is_whole() {
    agrees_in("recursion", 1);
}

fn functions_that_reuse_an_address_are_told_apart() {
    agrees_in("generated", 60);
}

fn a_throw_through_a_generator_has_its_callers_or_says_that_it_lacks_them() {
    for_each_python(|python| {
        let (mut live, truth) = start(python, &["throws"]);
        let stack = live.blocked_stack(live.pid.main_thread());
        let minor = minor_version(python);
        if truth.last().unwrap().starts_with("<module>|") {
            assert_eq!(stack.runs.len(), if minor == 10 { 4 } else { 2 });
            assert!(stack.runs.iter().all(|run| run.anchor != 0), "{stack:?}");
            return assert_eq!(describe(&stack), truth);
        }
        assert!(minor <= 10);
        assert_eq!(stack.names(), ["pause", "throws.<locals>.leaf", "?"]);
        assert!(!stack.is_whole);
    });
}

fn each_call_of_the_evaluator_is_a_run_with_its_anchor_on_the_stack() {
    for_each_python(|python| {
        let (mut live, truth) = start(python, &["callbacks"]);
        let (stack, minor) = (live.blocked_stack(live.pid.main_thread()), minor_version(python));
        assert_eq!(describe(&stack), truth);
        let lengths: Vec<_> = stack.names_by_run().iter().map(Vec::len).collect();
        assert_eq!(lengths, if minor < 11 { &[1; 5][..] } else { &[3, 2] });
        let anchors: Vec<_> = stack.runs.iter().map(|run| run.anchor).collect();
        if minor == 9 {
            return assert_eq!(anchors, [0; 5]);
        }
        let mappings = procfs::mappings(live.pid).unwrap();
        let native = &mappings.iter().find(|it| it.path == "[stack]").unwrap().range;
        assert!(anchors.iter().all(|anchor| native.contains(anchor)), "{anchors:x?}");
        assert!(anchors.is_sorted_by(|inner, outer| inner < outer), "{anchors:x?}");
    });
}

struct Counting(ProcessMemory, usize);

impl Memory for Counting {
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> usize {
        self.1 += 1;
        self.0.read(address, bytes)
    }
}

fn each_thread_has_its_own_frames_and_idle_ones_cost_nothing() {
    for_each_python(|python| {
        let (mut live, truth) = start(python, &["threads", "300"]);
        let described = sections(&truth).into_iter().filter(|(_, frames)| !frames.is_empty());
        let mut seen = HashSet::new();
        for (heading, frames) in described {
            let thread = Tid::new(heading.split('|').next().unwrap().parse().unwrap());
            assert_eq!(describe(&live.blocked_stack(thread)), frames);
            let mut memory = Counting(live.memory(), 0);
            assert_eq!(describe(&live.stack_in(&live.inputs(thread), &mut memory)), frames);
            assert!(memory.1 <= 12 + 6 * frames.len(), "{} reads", memory.1);
            seen.insert(thread);
        }
        assert_eq!(seen.len(), 5);
    });
}

fn without_a_thread_pointer_the_id_finds_the_thread_or_nothing_is_claimed() {
    for_each_python(|python| {
        let (mut live, truth) = start(python, &["callbacks"]);
        let thread = live.pid.main_thread();
        wait_for_state(thread, 'S');
        let inputs =
            Inputs { thread_pointer: 0, inner_tid: thread.get().into(), ..live.inputs(thread) };
        let stack = live.stack_in(&inputs, &mut live.memory());
        match minor_version(python) {
            11.. => assert_eq!(describe(&stack), truth),
            _ => assert_eq!((stack.frames.len(), stack.is_whole), (0, false)),
        }
        let unreadable = live.stack_in(&live.inputs(thread), &mut Segments::default());
        assert_eq!((unreadable.frames.len(), unreadable.is_whole), (0, false));
    });
}

fn a_child_that_a_thread_has_forked_is_read() {
    for_each_python(|python| {
        let (mut live, truth) = start(python, &["forks"]);
        let [(child, frames)] = sections(&truth)[..] else { panic!("{truth:?}") };
        assert_eq!(describe(&live.blocked_stack(Tid::new(child.parse().unwrap()))), frames);
    });
}

fn a_source_that_has_changed_lends_no_name() {
    for_each_python(|python| {
        let file = scratch().join("changed.py");
        let source =
            "import os\nclass Old:\n def f(): os.write(1, b'ready\\n'); os.read(0, 1)\nOld.f()";
        fs::write(&file, source).unwrap();
        let (mut live, _) = Live::start(Command::new(python).arg("-S").arg(&file));
        fs::write(&file, "class New:\n def f(): pass\n def g(): pass\n").unwrap();
        let name = if minor_version(python) < 11 { "f" } else { "Old.f" };
        assert_eq!(live.blocked_stack(live.pid.main_thread()).names(), [name, "<module>"]);
    });
}

/// Memory that seems to end with the page of a short object. It counts the reads that this makes fail.
struct ShortPages(ProcessMemory, usize);

impl Memory for ShortPages {
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> usize {
        let fails = bytes.len() as u64 == WINDOW && (3841..=3936).contains(&(address % 4096));
        self.1 += usize::from(fails);
        if fails { 0 } else { self.0.read(address, bytes) }
    }
}

fn functions_are_told_apart_when_the_page_after_a_name_cannot_be_read() {
    for_each_python(|python| {
        let (mut live, mut truth) = start(python, &["page_ends"]);
        let (thread, mut failed) = (live.pid.main_thread(), 0);
        while truth != ["end"] {
            wait_for_state(thread, 'S');
            let mut memory = ShortPages(live.memory(), 0);
            assert_eq!(describe(&live.stack_in(&live.inputs(thread), &mut memory)), truth);
            failed += memory.1;
            truth = live.next();
        }
        assert!(failed > 0);
    });
}

sampan_testkit::tests![
    methods_nested_functions_and_lambdas_have_their_qualified_names.as_each_user(),
    the_trampoline_of_a_specialised_call_is_left_out,
    generators_and_coroutines_are_frames_like_any_other,
    every_kind_of_string_is_decoded,
    long_steps_in_a_line_table_are_followed,
    a_recursion_of_900_is_whole,
    functions_that_reuse_an_address_are_told_apart,
    functions_are_told_apart_when_the_page_after_a_name_cannot_be_read,
    a_throw_through_a_generator_has_its_callers_or_says_that_it_lacks_them,
    each_call_of_the_evaluator_is_a_run_with_its_anchor_on_the_stack,
    each_thread_has_its_own_frames_and_idle_ones_cost_nothing,
    without_a_thread_pointer_the_id_finds_the_thread_or_nothing_is_claimed,
    a_child_that_a_thread_has_forked_is_read,
    a_source_that_has_changed_lends_no_name,
];
