//! Checks queries against naive sums over random profiles.

use std::collections::BTreeMap;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use sampan_profile::{CallTree, Node, Profile};

use crate::example::{Example, folded};

type Stacks = [Vec<&'static str>];

fn check<S: Strategy>(strategy: S, test: impl Fn(S::Value)) {
    let config = Config { cases: 200, failure_persistence: None, ..Config::default() };
    let mut runner =
        TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let test = |value| {
        test(value);
        Ok(())
    };
    runner.run(&strategy, test).unwrap();
}

/// Some names begin others, which is where the order of lines differs from the order of names.
fn for_random_stacks(test: impl Fn(&Stacks, Profile)) {
    check(vec(vec(select(&["a", "a0", "a (b)", "a~", "b"][..]), 1..6), 0..30), |stacks| {
        test(&stacks, build(&stacks))
    });
}

fn build(stacks: &Stacks) -> Profile {
    let mut example = Example::new();
    stacks.iter().for_each(|stack| example.add(stack.join(";"), |_, _| {}));
    example.finish()
}

fn folded_lines_are_distinct_sorted_and_read_back() {
    for_random_stacks(|stacks, profile| {
        let mut counts = BTreeMap::<_, u64>::new();
        stacks.iter().for_each(|stack| *counts.entry(stack.join(";")).or_default() += 1);
        let mut lines: Vec<_> =
            counts.iter().map(|(stack, count)| format!("app;{stack} {count}\n")).collect();
        lines.sort();
        let text = folded(&profile);
        assert_eq!(text, lines.concat());
        assert_eq!(folded(&Profile::from_folded(text.as_bytes()).unwrap()), text);
    });
}

fn merging_halves_gives_the_whole() {
    for_random_stacks(|stacks, profile| {
        let (first, second) = stacks.split_at(stacks.len() / 2);
        let mut merged = build(first);
        merged.merge(&build(second));
        assert_eq!(merged.functions(), profile.functions());
        assert_eq!(folded(&merged), folded(&profile));
    });
}

fn calls_count_each_stack_once() {
    for_random_stacks(|stacks, profile| {
        for row in profile.functions() {
            let (name, calls) = (row.function().name(), profile.calls(row.function()).unwrap());
            let with_call = |call: [&str; 2]| {
                stacks.iter().filter(|s| s.windows(2).any(|pair| pair == call)).count() as u64
            };
            assert_eq!(calls.cost(), row);
            assert_eq!(
                row.total_cost().samples(),
                stacks.iter().filter(|stack| stack.contains(&name)).count() as u64
            );
            for caller in calls.callers() {
                assert_eq!(
                    caller.total_cost().samples(),
                    with_call([caller.function().name(), name])
                );
            }
            for callee in calls.callees() {
                assert_eq!(
                    callee.total_cost().samples(),
                    with_call([name, callee.function().name()])
                );
            }
        }
    });
}

fn each_node_is_the_sum_of_its_parts() {
    fn visit(tree: &CallTree, node: Node<'_>) {
        assert_eq!(
            node.self_cost() + node.children().map(|child| child.total_cost()).sum(),
            node.total_cost()
        );
        assert_eq!(tree.node(node.id()).unwrap().total_cost(), node.total_cost());
        for child in node.children() {
            assert_eq!(child.depth(), node.depth() + 1);
            visit(tree, child);
        }
    }
    for_random_stacks(|_, profile| {
        for tree in [profile.tree(), profile.inverted_tree()] {
            assert_eq!(tree.root().total_cost(), profile.total());
            visit(&tree, tree.root());
        }
    });
}

fn any_text_is_read_or_refused_with_its_line() {
    check(vec(select(&b"a;; \t\r\n\n019.e-#\xff\xfe\0"[..]), 0..40), |bytes| {
        match Profile::from_folded(&bytes[..]) {
            Ok(profile) => assert!(profile.stacks().count() <= bytes.len() / 3),
            Err(error) => assert!(error.to_string().starts_with("line ")),
        }
    });
}

sampan_testkit::tests![
    folded_lines_are_distinct_sorted_and_read_back,
    merging_halves_gives_the_whole,
    calls_count_each_stack_once,
    each_node_is_the_sum_of_its_parts,
    any_text_is_read_or_refused_with_its_line,
];
