//! Hybrid CPUs, uncore units and tracepoints, on trees made for the test; Arm's PMU in a guest.

use sampan_data::{Attr, AttrFlags, Cpu};
use sampan_event::names::{Catalog, Event, Family, set_filter};
use sampan_testkit::{Guest, tests};

use super::trees::{big_little, catalog, hybrid, server, three_core_types};
use super::{assert_refused, count, events, one};

fn names(catalog: &Catalog, text: &str) -> Vec<Vec<String>> {
    let groups = catalog.parse(text).unwrap();
    groups
        .into_iter()
        .map(|group| group.events.into_iter().map(|event| event.name).collect())
        .collect()
}

fn codes(catalog: &Catalog, text: &str) -> Vec<(u32, u64)> {
    events(catalog, text).iter().map(|event| (event.attr.kind, event.attr.config)).collect()
}

fn cpus(event: &Event) -> Vec<u32> {
    event.cpus.iter().flatten().copied().map(Cpu::get).collect()
}

fn a_generic_event_opens_on_each_core_type() {
    let catalog = catalog(&hybrid());
    assert_eq!(
        names(&catalog, "instructions:u"),
        [["cpu_atom/instructions/u"], ["cpu_core/instructions/u"]]
    );
    assert_eq!(codes(&catalog, "instructions"), [(0, 10 << 32 | 1), (0, 4 << 32 | 1)]);
    assert_eq!(
        codes(&catalog, "LLC-load-misses"),
        [(3, 10 << 32 | 0x10002), (3, 4 << 32 | 0x10002)]
    );
    assert_eq!(codes(&catalog, "r1a8"), [(10, 0x1a8), (4, 0x1a8)]);
    let both = events(&catalog, "cycles");
    assert_eq!([cpus(&both[0]), cpus(&both[1])], [vec![4, 5], vec![0, 1, 2, 3]]);
    assert!(both.iter().all(|event| event.part == 0 && !event.machine_wide));
}

fn a_shown_name_parses_back_to_the_same_event() {
    let catalog = catalog(&hybrid());
    for event in events(
        &catalog,
        "cycles:k,LLC-loads/period=9/u,r1a8,slots,mem-loads:pp,cs,sched:*ing,mem:8/8:w:u",
    ) {
        assert_eq!(one(&catalog, &event.name), Event { whole: None, ..event });
    }
}

fn a_hybrid_group_becomes_a_group_for_each_core_type() {
    let catalog = catalog(&hybrid());
    let expected = [
        vec!["cpu_atom/cycles/", "cpu_atom/branches/"],
        vec!["cpu_core/cycles/", "cpu_core/slots/", "cpu_core/branches/"],
        vec!["cs"],
    ];
    assert_eq!(names(&catalog, "{cycles,cs,slots,branches}"), expected);
    assert_eq!(names(&catalog, "{cpu_core/cycles/,cs}"), [["cpu_core/cycles/", "cs"]]);
    for group in catalog.parse("{cycles,branches}:D").unwrap() {
        let pinned: Vec<_> =
            group.events.iter().map(|event| event.attr.flags.contains(AttrFlags::PINNED)).collect();
        assert_eq!(pinned, [true, false]);
    }
    assert_refused(&catalog, "cpu/event=1/", "cpu_atom and cpu_core");
}

fn big_and_little_cores_use_their_own_names() {
    let catalog = catalog(&big_little());
    assert_eq!(codes(&catalog, "cycles,inst_retired"), [(8, 0x11), (9, 0x11), (8, 8), (9, 8)]);
    assert_eq!(
        names(&catalog, "cycles"),
        [["armv8_cortex_a53/cycles/"], ["armv8_cortex_a72/cycles/"]]
    );
}

fn each_of_three_core_types_gets_the_event_that_it_has() {
    let catalog = catalog(&three_core_types());
    for text in ["cycles", "cpu_cycles", "armv8_pmuv3/cpu_cycles/", "armv8*/event=0x11/"] {
        assert_eq!(codes(&catalog, text), [(8, 0x11), (9, 0x11), (10, 0x11)], "{text}");
        assert!(events(&catalog, text).iter().all(|it| it.whole.as_deref() == Some(text)));
    }
    assert_eq!(codes(&catalog, "branches"), [(8, 0xc), (9, 0x21), (10, 0x21)]);
    assert_eq!(codes(&catalog, "L1-dcache-load-misses"), [(8, 3), (9, 3), (10, 3)]);
    let outside = one(&catalog, "l3d_cache");
    assert!(outside.machine_wide && outside.core_type.is_none() && cpus(&outside) == [0]);
}

fn the_event_of_each_core_type_keeps_the_name_that_was_typed() {
    let catalog = catalog(&hybrid());
    for (text, whole) in [
        ("CYCLES:u", Some("cycles:u")),
        ("LLC-loads/period=9/k", Some("LLC-loads/period=9/k")),
        ("mem-loads:pp", Some("mem-loads:pp")),
        ("cycles/name=work/", Some("work")),
        ("cpu_core/cycles/", None),
    ] {
        for event in events(&catalog, text) {
            assert_eq!((event.whole.as_deref(), event.part), (whole, 0));
        }
    }
}

fn slots_leads_the_top_down_events_of_the_big_cores() {
    let catalog = catalog(&hybrid());
    let (slots, retiring) = ("cpu_core/slots/", "cpu_core/topdown-retiring/");
    assert_eq!(
        names(&catalog, "topdown-retiring"),
        [vec!["cpu_atom/topdown-retiring/"], vec![slots, retiring]]
    );
    assert_eq!(names(&catalog, &format!("{{{retiring},cs,{slots}}}")), [[slots, retiring, "cs"]]);
    let [leader, metric] = &events(&catalog, "cpu_core/r8000/uD")[..] else { panic!() };
    assert_eq!(
        (leader.attr.config, leader.attr.flags),
        (0x400, metric.attr.flags | AttrFlags::PINNED)
    );
}

fn the_instances_of_an_uncore_unit_are_parts_of_one_count() {
    let catalog = catalog(&server());
    for text in [
        "uncore_imc/cas_count_read/",
        "imc/cas_count_read/",
        "uncore_imc_*/cas_count_read/",
        "cas_count_read",
    ] {
        assert_eq!(codes(&catalog, text), [(120, 0xf04), (121, 0xf04), (122, 0xf04)], "{text}");
        for (part, event) in events(&catalog, text).iter().enumerate() {
            assert_eq!(
                (&*event.name, event.part, &*event.unit, event.scale),
                (text, part, "MiB", 64.0 / 1048576.0)
            );
            assert!(event.machine_wide && cpus(event) == [0, 1] && event.attr.flags.is_empty());
        }
    }
    assert_eq!(codes(&catalog, "uncore_imc_10/cas_count_write/"), [(122, 0x3004)]);
}

fn units_of_different_kinds_are_not_added_up() {
    let shown: Vec<_> = events(&catalog(&server()), "clockticks")
        .into_iter()
        .map(|event| (event.name, event.part))
        .collect();
    let imc = |part| ("uncore_imc/clockticks/".to_owned(), part);
    assert_eq!(shown, [("fabric/clockticks/".to_owned(), 0), imc(0), imc(1), imc(2)]);
}

fn an_uncore_group_becomes_a_group_for_each_instance() {
    let groups = catalog(&server()).parse("{cas_count_read,cas_count_write}").unwrap();
    let kinds: Vec<Vec<_>> = groups
        .iter()
        .map(|group| group.events.iter().map(|event| event.attr.kind).collect())
        .collect();
    assert_eq!(kinds, [[120, 120], [121, 121], [122, 122]]);
}

fn terms_replace_those_of_a_named_event() {
    let catalog = catalog(&server());
    assert_eq!(one(&catalog, "cpu/ldlat=28,mem-loads/").attr.config1, 28);
    assert_eq!(one(&catalog, "cpu/event=mem-loads/").attr.config, 0x1cd);
    assert_eq!(one(&catalog, "fabric/inverse=3/").attr.config3, 0b1010);
    assert_refused(&catalog, "fabric/flits/", "write fabric/flits,port=N/");
}

fn tracepoints_match_globs_and_carry_their_format() {
    let catalog = catalog(&server());
    assert_eq!(codes(&catalog, "sched:sched_wak*,*:*_entry"), [(2, 301), (2, 302), (2, 303)]);
    assert_eq!(events(&catalog, "*:*").len(), 5);
    let event = one(&catalog, "NET:mixed");
    assert_eq!(event.name, "net:Mixed");
    assert!(event.tracepoint.unwrap().format.contains("prev_pid"));
}

fn a_filter_goes_to_the_tracepoints_of_a_list() {
    let catalog = catalog(&server());
    let mut groups = catalog.parse("cs,sched:sched_switch/filter='prev_pid > 1'/").unwrap();
    set_filter(&mut groups, "prev_pid < 9").unwrap();
    let filters: Vec<_> = groups.iter().map(|group| group.events[0].filter.as_deref()).collect();
    assert_eq!(filters, [None, Some(c"(prev_pid > 1) && (prev_pid < 9)")]);
    assert!(
        set_filter(&mut groups, "prev_pdi == 1")
            .unwrap_err()
            .to_string()
            .contains("did you mean \"prev_pid\"")
    );
    assert!(
        set_filter(&mut groups[..1], "prev_pid == 1")
            .unwrap_err()
            .to_string()
            .contains("follows no tracepoint")
    );
}

fn every_listed_name_and_alias_parses() {
    for sysfs in [server(), hybrid(), big_little()] {
        let catalog = catalog(&sysfs);
        let entries = catalog.entries(|family| family != Family::Vendor);
        assert!(entries.len() > 55);
        // This one needs a term besides its name.
        for entry in entries.iter().filter(|entry| entry.name != "fabric/flits/") {
            assert!(
                entry
                    .aliases
                    .iter()
                    .chain([&entry.name])
                    .all(|name| !events(&catalog, name).is_empty())
            );
        }
    }
}

fn an_event_restricted_to_user_space_is_named_as_in_perf() {
    let catalog = catalog(&server());
    for (text, name) in [
        ("cs", "cs:u"),
        ("cycles:pp", "cycles:ppu"),
        ("cpu/event=1/", "cpu/event=1/u"),
        ("mem:8/8:w", "mem:8/8:w:u"),
    ] {
        let mut event = one(&catalog, text);
        event.restrict_to_user();
        assert_eq!(event, one(&catalog, name));
    }
}

fn the_arm_pmu_counts_by_its_own_names() {
    let catalog = Catalog::system();
    let pmu = catalog.core_pmu_names().concat();
    assert!(one(&catalog, "inst_retired").attr.kind > Attr::TYPE_BREAKPOINT);
    let work = || (0..100_000).for_each(|i| _ = std::hint::black_box(i));
    let expected = count("instructions:u", 0, work);
    assert!(expected > 100_000);
    for text in [
        "inst_retired:u",
        "INST_RETIRED:u",
        "r8:u",
        &format!("{pmu}/inst_retired/u"),
        &format!("{pmu}/event=8/u"),
    ] {
        assert_eq!(count(text, 0, work), expected, "{text}");
    }
}

tests![
    a_generic_event_opens_on_each_core_type,
    a_shown_name_parses_back_to_the_same_event,
    a_hybrid_group_becomes_a_group_for_each_core_type,
    big_and_little_cores_use_their_own_names,
    each_of_three_core_types_gets_the_event_that_it_has,
    the_event_of_each_core_type_keeps_the_name_that_was_typed,
    slots_leads_the_top_down_events_of_the_big_cores,
    the_instances_of_an_uncore_unit_are_parts_of_one_count,
    units_of_different_kinds_are_not_added_up,
    an_uncore_group_becomes_a_group_for_each_instance,
    terms_replace_those_of_a_named_event,
    tracepoints_match_globs_and_carry_their_format,
    a_filter_goes_to_the_tracepoints_of_a_list,
    every_listed_name_and_alias_parses,
    an_event_restricted_to_user_space_is_named_as_in_perf,
    the_arm_pmu_counts_by_its_own_names.only_in(Guest::OneCpu),
];
