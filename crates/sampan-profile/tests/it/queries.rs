//! Filters, rankings, callers and merging.

use std::time::Duration;

use sampan_data::{Cpu, Pid, ThreadState, Tid};
use sampan_profile::{Format, FunctionCost, GroupBy, Profile, Query, Unit};

use crate::example::{Example, MILLISECOND, folded, report, typical};

fn costs<'a>(rows: &[FunctionCost<'a>]) -> Vec<(&'a str, u64, u64)> {
    rows.iter()
        .map(|row| (row.function().name(), row.self_cost().samples(), row.total_cost().samples()))
        .collect()
}

fn a_recursive_function_counts_once() {
    let profile = typical().finish();
    let expected = [
        ("step", 4, 4),
        ("sys_write", 3, 3),
        ("lex", 2, 2),
        ("parse", 1, 3),
        ("main", 0, 10),
        ("run", 0, 7),
    ];
    assert_eq!(costs(&profile.functions()), expected);

    let calls = profile.calls(profile.find_functions("parse").unwrap()[0].function()).unwrap();
    assert_eq!(costs(&[calls.cost()]), [("parse", 1, 3)]);
    assert_eq!(costs(calls.callers()), [("main", 1, 3), ("parse", 0, 2)]);
    assert_eq!(costs(calls.callees()), [("lex", 2, 2), ("parse", 0, 2)]);
}

fn groups_sum_by_module_line_and_thread() {
    let profile = typical().finish();
    let first_two = |by| {
        let groups = profile.groups(by).into_iter().take(2);
        let rows = groups.map(|g| {
            format!(
                "{} {} {} {}",
                g.name(),
                g.detail(),
                g.self_cost().samples(),
                g.total_cost().samples()
            )
        });
        rows.collect::<Vec<_>>()
    };
    assert_eq!(first_two(GroupBy::Module), ["app  7 10", "[kernel.kallsyms]  3 3"]);
    assert_eq!(first_two(GroupBy::Line), ["app.c:4 step 4 4", "app.c:9 sys_write 3 3"]);
    assert_eq!(first_two(GroupBy::Thread), ["app 7 10 10"]);
    assert_eq!(first_two(GroupBy::Process), ["/bin/app --fast 7 10 10"]);
}

fn each_filter_keeps_just_its_samples() {
    let mut example = Example::new();
    example.add("a", |_, _| {});
    example.add("b", |sample, builder| {
        sample.thread = builder.thread(Pid::new(7), Tid::new(8), "worker-1", "/bin/app --fast")
    });
    example.add("c", |sample, builder| {
        sample.thread = builder.thread(Pid::new(9), Tid::new(9), "cc1", "/lib/cc1 -O2")
    });
    example.add("d", |sample, _| sample.cpu = Some(Cpu::new(3)));
    example.add("e", |sample, _| sample.state = ThreadState::Sleeping);
    example.add("f", |sample, builder| sample.label = Some(builder.label("request/parse")));
    example.add("a;sys_g", |_, _| {});
    let profile = example.finish();
    let ms = Duration::from_millis;
    for (query, expected) in [
        (Query::new().process(9), "c"),
        (Query::new().process_named("cc1"), "c"),
        (Query::new().thread(9).thread_named("work*"), "b c"),
        (Query::new().process(7).thread_named("cc1"), ""),
        (Query::new().cpu(3), "d"),
        (Query::new().time(ms(1)..ms(3)).time(ms(6)..), "b c sys_g"),
        (Query::new().state(ThreadState::Sleeping), "e"),
        (Query::new().label("request"), "f"),
        (Query::new().label("req"), ""),
        (Query::new().module("kernel"), "sys_g"),
        (Query::new().module("/bin/app").focus("a"), "a"),
        (Query::new().focus("a").exclude("sys_*"), "a"),
    ] {
        let part = profile.filter(&query).unwrap();
        let leaves = part
            .samples()
            .unwrap()
            .map(|sample| sample.stack().frames().next().unwrap().function().name());
        let leaves: Vec<_> = leaves.collect();
        assert_eq!(leaves.join(" "), expected, "{query:?}");
        assert_eq!(part.total().period(), leaves.len() as u64 * MILLISECOND, "{query:?}");
    }
}

fn hiding_and_folding_reshape_stacks() {
    let profile = Example::of(&[("a;b;c;b;d", 1), ("a;b;b+d", 2), ("a;c", 4)]).finish();
    assert_eq!(
        folded(&profile.filter(&Query::new().fold_recursion(true)).unwrap()),
        "app;a;b;d 3\napp;a;c 4\n"
    );
    assert_eq!(
        folded(&profile.filter(&Query::new().hide("c").hide("d")).unwrap()),
        "app;a 4\napp;a;b;b 3\n"
    );
}

fn functions_are_found_without_their_parameters() {
    let profile = Example::of(&[("ns::Map<int>::get(char*)", 2), ("forget", 1)]).finish();
    for name in ["get", "Map::get", "ns::Map::get", "ns::Map<int>::get(char*)", "ns::*"] {
        assert_eq!(
            profile.filter(&Query::new().focus(name)).unwrap().total().samples(),
            2,
            "{name}"
        );
    }
    let error = profile.filter(&Query::new().focus("Forge")).unwrap_err();
    assert_eq!(error.to_string(), r#"no function in the profile matches "Forge"; try "forget""#);
}

fn events_are_never_summed() {
    let mut example = Example::of(&[("a", 2)]);
    example.add("b", |sample, builder| sample.event = builder.event("page-faults:u", Unit::Count));
    let profile = example.finish();
    assert_eq!(folded(&profile), "app;a 2\n");
    assert_eq!(folded(&profile.filter(&Query::new().event("page-faults")).unwrap()), "app;b 1\n");
    let error = profile.filter(&Query::new().event("cycles")).unwrap_err();
    assert_eq!(
        error.to_string(),
        r#"the profile has no event "cycles"; it has "cpu-clock", "page-faults:u""#
    );
}

fn a_filter_that_needs_single_samples_says_so() {
    let profile = Profile::from_folded(&b"app;main 1"[..]).unwrap();
    assert!(
        profile
            .filter(&Query::new().cpu(0))
            .unwrap_err()
            .to_string()
            .starts_with("cannot filter by CPU")
    );
}

fn merging_matches_functions_and_events_by_name() {
    let mut first = Example::of(&[("main;a", 1), ("main;b", 2)]);
    first.builder.facts_mut().lost = 1;
    let mut second = Example::new();
    second.builder.event("page-faults", Unit::Count);
    second.add("main;b", |_, _| {});
    second.add("main;c", |_, _| {});
    second.builder.facts_mut().lost = 2;
    second.builder.facts_mut().finished = false;

    let mut merged = Profile::default();
    merged.merge(&first.finish());
    merged.merge(&second.finish());
    assert_eq!(folded(&merged), "app;main;a 1\napp;main;b 3\napp;main;c 1\n");
    assert_eq!(
        (merged.facts().lost, merged.facts().finished, merged.events().len()),
        (3, false, 2)
    );
    assert_eq!(merged.samples().unwrap().len(), 5);
}

fn merging_keeps_fractions() {
    let mut merged = Profile::from_folded(&b"t;a 2"[..]).unwrap();
    merged.merge(&Profile::from_folded(&b"t;a 0.25"[..]).unwrap());
    merged.merge(&Profile::from_folded(&b"t;a 0.5"[..]).unwrap());
    assert_eq!(report(&merged, Format::Folded), "t;a 2.75\n");
}

fn merging_different_builds_of_a_binary_says_so() {
    let built = |id: u8| {
        let mut example = typical();
        let id = Some(sampan_data::BuildId::new(&[id]));
        example.builder.module("/lib/libz.so", id, sampan_profile::ModuleKind::User);
        example.finish()
    };
    let warnings = [1, 2].map(|id| {
        let mut merged = built(1);
        merged.merge(&built(id));
        merged.facts().warnings.concat()
    });
    assert!(warnings[0].is_empty() && warnings[1].contains("different builds of libz.so"));
}

sampan_testkit::tests![
    merging_different_builds_of_a_binary_says_so,
    a_recursive_function_counts_once,
    groups_sum_by_module_line_and_thread,
    each_filter_keeps_just_its_samples,
    hiding_and_folding_reshape_stacks,
    functions_are_found_without_their_parameters,
    events_are_never_summed,
    a_filter_that_needs_single_samples_says_so,
    merging_matches_functions_and_events_by_name,
    merging_keeps_fractions,
];
