//! The recipe for native stacks, in the interpreter and on plain bytes.

use sampan_capture::stack::{Extent, Hints, MOST_RANGES};
use sampan_capture::{Inputs, Item, Recipe, Segments, Table, items};
use sampan_testkit::tests;

const TID: u32 = 77;
const SP: u64 = 0x100_0100;
/// Where the memory around the stack ends.
const END: u64 = SP + 200_000;
/// Other memory.
const HEAP: u64 = 0x1_0000;
const EXTENT: Extent = Extent { sampled: 1000, piece: 4096, pieces: 100 };
const START: u64 = SP + EXTENT.sampled;
const INPUTS: Inputs = Inputs {
    tid: TID as u64,
    inner_tid: 0,
    thread_pointer: SP + 50_000,
    sp: SP,
    stack_start: 0,
    bias: 0,
    salt: 0,
    r14: 0,
};
const TOP: u64 = INPUTS.thread_pointer + 8;

/// The starts and ends of the memory in a capture, with adjacent pieces joined.
pub fn copied(capture: &[u8]) -> Vec<(u64, u64)> {
    let mut ranges = Vec::<(u64, u64)>::new();
    for Item { tag, first, bytes, .. } in items(capture).filter(|item| !item.bytes.is_empty()) {
        assert_eq!(tag, Item::STACK);
        let start = ranges.pop_if(|last| last.1 == first).map_or(first, |last| last.0);
        ranges.push((start, first + bytes.len() as u64));
    }
    ranges
}

fn capture(extent: Extent, inputs: Inputs, hints: Option<(u32, &Hints)>) -> Vec<u8> {
    let (mut recipe, table, mut capture) = (Recipe::default(), Table::default(), Vec::new());
    recipe.copy_stack(extent);
    hints.into_iter().for_each(|(tid, hints)| hints.store(tid, &table));
    let stack = (SP - 4096, vec![1; (END - SP + 4096) as usize]);
    recipe.run(&inputs, &mut Segments(vec![stack, (HEAP, vec![2; 20_000])]), &table, &mut capture);
    capture
}

fn with_hints(hints: &Hints) -> Vec<(u64, u64)> {
    copied(&capture(EXTENT, INPUTS, Some((TID, hints))))
}

fn it_ends_at_the_thread_pointer_or_the_start_of_the_first_stack() {
    let of_thread = capture(EXTENT, INPUTS, None);
    assert_eq!(copied(&of_thread), [(START, TOP)]);
    assert!(items(&of_thread).all(|it| it.first % 4096 + it.bytes.len() as u64 <= 4096));
    let first = Inputs { thread_pointer: HEAP, stack_start: SP + 90_000, ..INPUTS };
    assert_eq!(copied(&capture(EXTENT, first, None)), [(START, SP + 90_008)]);
}

fn without_a_top_it_copies_what_a_sample_would() {
    let inputs = Inputs { thread_pointer: SP + (9 << 20), ..INPUTS };
    assert_eq!(copied(&capture(EXTENT, inputs, None)), [(START, SP + 65_528)]);
    assert_eq!(capture(Extent { sampled: 65_528, ..EXTENT }, inputs, None), []);
}

fn a_shallow_stack_or_an_unknown_stack_pointer_gives_nothing() {
    assert_eq!(capture(EXTENT, Inputs { thread_pointer: SP + 900, ..INPUTS }, None), []);
    assert_eq!(capture(EXTENT, Inputs { sp: 0, ..INPUTS }, None), []);
}

fn it_stops_where_memory_ends_or_the_pieces_are_spent() {
    let too_far = capture(EXTENT, Inputs { thread_pointer: END + 100_000, ..INPUTS }, None);
    assert_eq!(copied(&too_far), [(START, END)]);
    // Of the pages beyond, it tries only those of the outermost frames.
    assert!(
        items(&too_far).all(|item| item.first < END || item.first >= END + 100_000 - (32 << 10))
    );
    let two = capture(Extent { pieces: 2, ..EXTENT }, INPUTS, None);
    assert_eq!(copied(&two), [(START, (START & !4095) + 8192)]);
}

fn it_goes_on_where_a_missing_page_ends_the_kernels_copy() {
    let mut recipe = Recipe::default();
    recipe.copy_stack(Extent { sampled: 65_528, ..EXTENT });
    let page = |index: u64| (SP & !4095) + index * 4096;
    for missing in [0..1, 2..3, 1..4] {
        let present = [page(0)..page(missing.start), page(missing.end)..END];
        let memory = present.map(|it| (it.start, vec![1; (it.end - it.start) as usize]));
        let mut capture = Vec::new();
        recipe.run(&INPUTS, &mut Segments(memory.into()), &Table::default(), &mut capture);
        assert_eq!(copied(&capture), [(page(missing.end), TOP)]);
    }
}

fn a_hole_is_left_out_only_while_its_guard_is_there() {
    let guard = (SP + 40_000, 0x0101_0101_0101_0101);
    let hints = Hints { hole: SP + 5000..SP + 40_000, guard, ranges: Vec::new() };
    let end_of_piece = hints.hole.start.next_multiple_of(EXTENT.piece);
    assert_eq!(with_hints(&hints), [(START, end_of_piece), (SP + 40_000, TOP)]);
    assert_eq!(with_hints(&Hints { guard: (guard.0, 9), ..hints.clone() }), [(START, TOP)]);
    assert_eq!(
        with_hints(&Hints { hole: SP + 8..SP + 40_000, ..hints.clone() }),
        [(SP + 40_000, TOP)]
    );
    // Once the thread has returned from that frame, its place belongs to others.
    assert_eq!(with_hints(&Hints { hole: SP - 8..SP + 40_000, ..hints }), [(START, TOP)]);
}

fn ranges_are_copied_past_missing_pages_up_to_their_limit() {
    let ranges = Vec::from_iter((0..9).map(|index| HEAP + index * 100..HEAP + index * 100 + 50));
    let expected = ranges[..MOST_RANGES].iter().map(|range| (range.start, range.end));
    let expected = Vec::from_iter([(START, TOP)].into_iter().chain(expected));
    assert_eq!(with_hints(&Hints { ranges, ..Hints::default() }), expected);
    let ranges = vec![HEAP - 8192..HEAP + 10, END - 8..END];
    let expected = [(START, TOP), (HEAP, HEAP + 10), (END - 8, END)];
    assert_eq!(with_hints(&Hints { ranges, ..Hints::default() }), expected);
}

fn the_hints_of_another_thread_in_the_same_slot_are_ignored() {
    let hints = Hints { ranges: vec![HEAP..HEAP + 8, END - 8..END], ..Hints::default() };
    assert_eq!(copied(&capture(EXTENT, INPUTS, Some((TID + 1024, &hints)))), [(START, TOP)]);
}

tests![
    it_ends_at_the_thread_pointer_or_the_start_of_the_first_stack,
    without_a_top_it_copies_what_a_sample_would,
    a_shallow_stack_or_an_unknown_stack_pointer_gives_nothing,
    it_stops_where_memory_ends_or_the_pieces_are_spent,
    it_goes_on_where_a_missing_page_ends_the_kernels_copy,
    a_hole_is_left_out_only_while_its_guard_is_there,
    ranges_are_copied_past_missing_pages_up_to_their_limit,
    the_hints_of_another_thread_in_the_same_slot_are_ignored,
];
