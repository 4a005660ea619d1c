//! The interpreter and its items, on plain bytes.

use sampan_capture::input::{BIAS, SALT};
use sampan_capture::{
    Block, Expr, Inputs, Item, MOST_COPIED, Recipe, Segments, Table, items, table,
};
use sampan_testkit::tests;

use crate::bpf::{firsts, inputs_recipe};

/// Where the bytes 0, 1, 2 and so on lie.
const BYTES: u64 = 0x1_0000;
const LEN: u64 = 40_000;

fn run(recipe: &Recipe, table: &Table) -> Vec<u8> {
    let mut memory = Segments(vec![(BYTES, (0..LEN).map(|index| index as u8).collect())]);
    let inputs = Inputs {
        tid: 1,
        inner_tid: 2,
        thread_pointer: 3,
        sp: 4,
        stack_start: 5,
        bias: BYTES,
        salt: 7,
        r14: 8,
    };
    let mut capture = Vec::new();
    recipe.run(&inputs, &mut memory, table, &mut capture);
    capture
}

fn once(body: impl FnOnce(&mut Block)) -> Vec<u8> {
    let mut recipe = Recipe::default();
    recipe.once(body);
    run(&recipe, &Table::default())
}

fn values(expressions: Vec<Expr>) -> Vec<u64> {
    firsts(&once(|block| expressions.into_iter().for_each(|value| block.emit(16, value, 0))))
}

fn each_input_has_its_variable() {
    assert_eq!(firsts(&run(&inputs_recipe(), &Table::default())), [1, 2, 3, 4, 5, BYTES, 7]);
}

fn arithmetic_wraps_and_comparisons_are_unsigned() {
    let arithmetic = vec![SALT - 8, SALT + !0, SALT * (1 << 63), SALT << 65, SALT >> 66, SALT ^ 5];
    assert_eq!(values(arithmetic), [!0, 6, 1 << 63, 14, 1, 2]);
    let comparisons = vec![SALT.below(!0), SALT.below(7), SALT.equals(7), SALT.differs(7)];
    assert_eq!(values(comparisons), [1, 0, 1, 0]);
}

fn a_load_is_little_endian_and_0_unless_it_is_whole() {
    let loads = [(1, 1), (1, 2), (1, 4), (LEN - 1, 1), (LEN - 1, 2), (!0, 8)];
    let loads = loads.map(|(offset, size)| Expr::load(BIAS + offset, size));
    assert_eq!(values(loads.into()), [1, 0x0201, 0x0403_0201, (LEN - 1) % 256, 0, 0]);
}

fn a_failed_fetch_clears_only_its_own_fields() {
    let capture = once(|block| {
        block.fetch(BIAS, 16);
        block.emit(16, Expr::field(3, 2), 0);
        block.fetch(BIAS + (LEN - 4), 8);
        block.emit(16, Expr::field(0, 8), 0);
        block.emit(16, Expr::field(8, 1), 0);
    });
    assert_eq!(firsts(&capture), [0x0403, 0, 8]);
}

fn a_copy_has_the_bytes_that_can_be_read_up_to_its_limit() {
    let mut recipe = Recipe::default();
    let [copied] = recipe.vars();
    recipe.once(|block| {
        block.copy(16, BIAS + 1, 3, 9);
        block.copy(16, BIAS, !0, 0);
        block.copy(16, 0, 8, 0);
        block.copy_counting(16, BIAS + (LEN - 5), 100.into(), copied);
        block.emit(17, copied, 0);
    });
    let capture = run(&recipe, &Table::default());
    let found = Vec::from_iter(items(&capture));
    assert_eq!(found[0], Item { tag: 16, first: BYTES + 1, second: 9, bytes: &[1, 2, 3] });
    assert_eq!(
        Vec::from_iter(found.iter().map(|it| it.bytes.len() as u64)),
        [3, MOST_COPIED, 0, 5, 0]
    );
    assert_eq!(found[4].first, 5);
}

fn a_loop_ends_when_it_is_left_or_its_rounds_are_spent() {
    let mut recipe = Recipe::default();
    let [count] = recipe.vars();
    for rounds in [100, 0, 2] {
        recipe.repeat(rounds, |block| {
            block.set(count, count + 1);
            block.either(count.equals(3), Block::leave, |block| block.emit(16, count, 0));
        });
    }
    assert_eq!(firsts(&run(&recipe, &Table::default())), [1, 2, 4, 5]);
}

fn the_table_outlasts_a_run_and_its_indexes_wrap() {
    let (mut recipe, table) = (Recipe::default(), Table::default());
    recipe.once(|block| block.set_table(table::LEN + 3, Expr::table(3) + SALT));
    (0..2).for_each(|_| assert_eq!(run(&recipe, &table), []));
    assert_eq!((table.get(3), table.get(4)), (14, 0));
}

fn the_output_of_a_runaway_recipe_is_bounded() {
    let mut recipe = Recipe::default();
    recipe.repeat(u32::MAX, |block| block.copy(16, BIAS, MOST_COPIED, 0));
    assert_eq!(items(&run(&recipe, &Table::default())).count(), 256);
}

fn a_capture_that_is_cut_has_its_whole_items() {
    let written =
        [&b"abc"[..], b"", b"12345678"].map(|bytes| Item { tag: !0, first: 1, second: 2, bytes });
    let mut capture = Vec::new();
    written.iter().for_each(|item| item.write(&mut capture));
    assert_eq!(capture.len(), 88);
    for len in 0..=capture.len() {
        let whole = [27, 56, 88].iter().filter(|&&end| end <= len).count();
        assert_eq!(Vec::from_iter(items(&capture[..len])), written[..whole], "{len}");
    }
    assert_eq!(items(&[0xff; 64]).count(), 0);
}

tests![
    each_input_has_its_variable,
    arithmetic_wraps_and_comparisons_are_unsigned,
    a_load_is_little_endian_and_0_unless_it_is_whole,
    a_failed_fetch_clears_only_its_own_fields,
    a_copy_has_the_bytes_that_can_be_read_up_to_its_limit,
    a_loop_ends_when_it_is_left_or_its_rounds_are_spent,
    the_table_outlasts_a_run_and_its_indexes_wrap,
    the_output_of_a_runaway_recipe_is_bounded,
    a_capture_that_is_cut_has_its_whole_items,
];
