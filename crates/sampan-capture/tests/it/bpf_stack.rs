//! The recipe for native stacks in BPF, on the test's own threads.

use std::hint::black_box;

use sampan_capture::bpf::EventKind;
use sampan_capture::stack::{Extent, Hints};
use sampan_capture::{Inputs, Item, Recipe, items};
use sampan_data::AttrFlags;
use sampan_event::bpf::thread_pointer;
use sampan_testkit::{Guest, tests};

use crate::sampler::{RING_BYTES, Sample, Sampler, interpret, page_faults};
use crate::stack::copied;

const SAMPLED: u64 = 65_528;
const FRAME: usize = 100 << 10;

fn stack_recipe() -> Recipe {
    let mut recipe = Recipe::default();
    recipe.copy_stack(Extent { sampled: SAMPLED, piece: 4096, pieces: 1024 });
    recipe
}

#[inline(never)]
fn descend(frames: usize, body: &mut dyn FnMut()) {
    let mut frame = [frames as u8 + 1; FRAME];
    black_box(&mut frame);
    if frames > 1 {
        descend(frames - 1, body)
    } else {
        body()
    }
    black_box(&mut frame);
}

/// Runs `body` on a new thread, under this many large frames.
fn deep(frames: usize, ring_bytes: usize, body: fn(&mut Sampler)) {
    let run = move || {
        let attr = page_faults(AttrFlags::empty());
        let mut sampler =
            Box::new(Sampler::of(&stack_recipe(), &attr, EventKind::Sampled, ring_bytes));
        descend(frames, &mut || body(&mut sampler));
    };
    sampan_testkit::require_root();
    std::thread::Builder::new().stack_size(7 << 20).spawn(run).unwrap().join().unwrap();
}

fn top() -> u64 {
    (thread_pointer() + 15) & !7
}

/// A sample whose capture is checked against the interpreter's.
fn checked_sample(sampler: &mut Sampler) -> Sample {
    let run_interpreter = |sampler: &Sampler, Sample { tid, sp, .. }: &Sample| {
        let (tid, thread_pointer) = (tid.get().into(), thread_pointer());
        let inputs = Inputs { tid, sp: *sp, thread_pointer, ..Inputs::default() };
        interpret(&stack_recipe(), &inputs, &sampler.bpf.table())
    };
    // The interpreter's reads bring in the pages that the thread has never touched, which BPF cannot.
    let first = sampler.sample();
    run_interpreter(sampler, &first);
    sampler.bpf.mark_drained(sampler.cpu);
    let sample = sampler.sample();
    sampler.bpf.mark_drained(sampler.cpu);
    let expected = run_interpreter(sampler, &sample);
    assert_eq!(copied(&sample.capture), copied(&expected));
    // The variables of the thread lie at the top, and change.
    let is_steady = |item: &Item| !(top() - 8192..top()).contains(&item.first);
    assert!(items(&sample.capture).filter(is_steady).eq(items(&expected).filter(is_steady)));
    sample
}

fn a_shallow_stack_writes_no_record() {
    let check = || assert_eq!(Sampler::new(&stack_recipe()).sample().records, 0);
    check();
    std::thread::spawn(check).join().unwrap();
}

fn a_deep_stack_is_copied_to_its_top_in_several_records() {
    deep(15, RING_BYTES, |sampler| {
        let sample = checked_sample(sampler);
        assert_eq!(copied(&sample.capture), [(sample.sp + SAMPLED, top())]);
        assert!(sample.records > 15 * FRAME / 65_536, "{}", sample.records);
        let bytes = || items(&sample.capture).flat_map(|item| item.bytes);
        for frame in 2..=15 {
            assert!(bytes().filter(|&&byte| byte == frame + 1).count() >= FRAME, "{frame}");
        }
    });
}

fn hints_leave_out_a_hole_and_add_ranges() {
    deep(5, RING_BYTES, |sampler| {
        let (other, guard) = (vec![7_u8; 10_000], Box::new(0x1234_u64));
        let (other, guard) = (other.as_ptr() as u64, &raw const *guard as u64);
        let first = sampler.sample();
        let hole = (first.sp + 100_000).next_multiple_of(4096)..first.sp + 300_000;
        let ranges = vec![8..16, other..other + 10_000];
        let mut hints = Hints { hole: hole.clone(), guard: (guard, 0x1234), ranges };
        hints.store(first.tid.get(), &sampler.bpf.table());
        let Sample { sp, capture, .. } = checked_sample(sampler);
        let other = (other, other + 10_000);
        assert_eq!(copied(&capture), [(sp + SAMPLED, hole.start), (hole.end, top()), other]);

        hints.guard.1 += 1;
        hints.store(first.tid.get(), &sampler.bpf.table());
        let Sample { sp, capture, .. } = checked_sample(sampler);
        assert_eq!(copied(&capture), [(sp + SAMPLED, top()), other]);
    });
}

fn stacks_take_half_of_a_ring_until_it_is_drained() {
    deep(5, 256 << 10, |sampler| {
        for _ in 0..2 {
            (0..3).for_each(|_| sampler.trigger());
            let bytes = |it: &Sample| items(&it.capture).map(|item| item.bytes.len()).sum();
            let bytes: Vec<usize> = sampler.drain().iter().map(bytes).collect();
            assert!((1..=4096).contains(&(bytes[0] - (128 << 10))), "{bytes:?}");
            assert_eq!((&bytes[1..], sampler.lost), (&[0, 0][..], 0));
            sampler.bpf.mark_drained(sampler.cpu);
        }
    });
}

fn a_stack_of_four_megabytes_fits_in_one_capture() {
    deep(40, 16 << 20, |sampler| {
        let sample = checked_sample(sampler);
        assert_eq!(copied(&sample.capture), [(sample.sp + SAMPLED, top())]);
    });
}

tests![
    a_shallow_stack_writes_no_record.also_in(Guest::FourCpus),
    a_deep_stack_is_copied_to_its_top_in_several_records.also_in(Guest::FourCpus),
    hints_leave_out_a_hole_and_add_ranges.also_in(Guest::FourCpus),
    stacks_take_half_of_a_ring_until_it_is_drained.also_in(Guest::FourCpus),
    a_stack_of_four_megabytes_fits_in_one_capture,
];
