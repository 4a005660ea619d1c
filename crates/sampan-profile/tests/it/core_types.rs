//! One event across the core types of a hybrid CPU.

use sampan_data::{Attr, AttrFlags, CoreType, Cpu, EventDesc, Pid, Tid};
use sampan_profile::{
    CompareOptions, Comparison, Digest, Format, FrameName, Gate, GroupBy, HybridEvents, ModuleKind,
    NewSample, Profile, ProfileBuilder, Query, StackId, Unit, WriteOptions,
};

const BIG: u64 = 4 << 32;
const SMALL: u64 = 9 << 32;

pub(crate) fn event(name: &str, kind: u32, config: u64) -> EventDesc {
    EventDesc::new(name, Attr { kind, config, ..Attr::default() }, [])
}

fn intel() -> Vec<CoreType> {
    vec![CoreType::new("cpu_core", Some(4), "0-3"), CoreType::new("cpu_atom", Some(9), "4-7,9")]
}

/// Each of `costs` is an event's index, a CPU, a function, and the periods of its samples.
pub(crate) fn profile(
    events: &[EventDesc],
    core_types: &[CoreType],
    costs: &[(usize, Option<u32>, &str, &[u64])],
) -> Profile {
    let mut builder = ProfileBuilder::new();
    builder.set_hybrid_events(HybridEvents::new(events, core_types));
    let ids: Vec<_> =
        events.iter().map(|it| builder.distinct_event(&it.name, Unit::Count)).collect();
    let thread = builder.thread(Pid::new(7), Tid::new(7), "app", "app");
    let module = builder.module("/bin/app", None, ModuleKind::User);
    for (&(event, cpu, function, periods), offset) in costs.iter().zip(0..) {
        let (location, _) = builder.location(module, offset);
        builder.name_location(location, None, [FrameName::new(function)]);
        let stack = builder.push(StackId::EMPTY, location);
        for &period in periods {
            let sample = NewSample::new(ids[event], thread, stack, period);
            builder.add(NewSample { cpu: cpu.map(Cpu::new), ..sample });
        }
    }
    builder.finish()
}

fn joined_names(events: &[EventDesc], core_types: &[CoreType]) -> Vec<String> {
    profile(events, core_types, &[]).events().iter().map(|event| event.name().into()).collect()
}

/// `startup` has `small` samples on the small cores, and `work` has `big` on the big ones.
fn hybrid(small: usize, big: usize) -> Profile {
    let events = [event("cpu_atom/cycles/u", 0, SMALL), event("cpu_core/cycles/u", 0, BIG)];
    profile(
        &events,
        &[],
        &[(0, None, "startup", &vec![10; small]), (1, None, "work", &vec![10; big])],
    )
}

fn rows(profile: &Profile, by: GroupBy) -> Vec<String> {
    let groups = profile.groups(by).into_iter();
    groups.map(|group| format!("{} {}", group.name(), group.self_cost().samples())).collect()
}

fn text(profile: &Profile, format: Format) -> String {
    let mut out = Vec::new();
    profile.write(format, &WriteOptions::new(), &mut out).unwrap();
    String::from_utf8(out).unwrap()
}

fn variants_are_joined_however_they_are_spelt() {
    let generic = |a, b| [event(a, 0, SMALL), event(b, 0, BIG)];
    let own = |a, b| [event(a, 9, 0x11), event(b, 4, 0x12)];
    for (events, name) in [
        (generic("cpu_atom/cycles/", "cpu_core/cycles/"), "cycles"),
        (generic("cpu_atom/cycles/P", "cpu_core/cycles/P"), "cycles:P"),
        (generic("cpu_atom/cycles:Pu/", "cpu_core/cycles:Pu/"), "cycles:Pu"),
        (generic("cpu_atom/cycles/", "cpu_core/cpu-cycles/"), "cycles"),
        (generic("cycles/period=99/", "cycles/period=99/"), "cycles/period=99/"),
        (generic("cycles", "cycles"), "cycles"),
        (generic("little/cycles/", "large/cycles/"), "cycles"),
        (generic("apple_icestorm_pmu/cycles/", "apple_firestorm_pmu/cycles/"), "cycles"),
        (own("armv8_cortex_a55/cycles/u", "armv8_cortex_a76/cycles/u"), "cycles:u"),
        (own("armv8_pmuv3_0/cpu_cycles/", "armv8_pmuv3_1/cpu_cycles/"), "cpu_cycles"),
        (own("cpu_atom/mem-loads,ldlat=5/P", "cpu_core/mem-loads,ldlat=30/P"), "mem-loads:P"),
        (own("cpu_atom/event=0xc0/", "cpu_core/event=0xc0/"), "cpu/event=0xc0/"),
    ] {
        assert_eq!(joined_names(&events, &[]), [name]);
    }
    // Only the list of core types tells these from a unit outside the cores.
    let events = own("inst_retired.any", "inst_retired.any");
    assert_eq!(joined_names(&events, &intel()), ["inst_retired.any"]);
    assert_eq!(joined_names(&events, &[]).len(), 2);
}

fn events_that_are_not_variants_stay_apart() {
    let mut in_user = event("cpu_core/cycles/u", 0, BIG);
    in_user.attr.flags |= AttrFlags::EXCLUDE_KERNEL;
    let small = || event("cpu_atom/cycles/", 0, SMALL);
    for events in [
        [small(), in_user],
        [small(), small()],
        [small(), event("cpu_core/cycles/pp", 0, BIG)],
        [small(), event("cpu_core/instructions/", 0, BIG | 1)],
        [small(), event("cpu_core/cycles,cmask=2/", 4, 0x200_003c)],
        [event("mine", 0, SMALL), event("mine", 0, BIG | 1)],
        [event("cycles", 0, 0), event("cycles", 0, 0)],
        [event("uncore_imc_0/reads/", 20, 1), event("uncore_imc_1/reads/", 21, 1)],
        [event("arm_spe_0/load_filter=1/", 20, 1), event("arm_spe_1/load_filter=1/", 21, 1)],
    ] {
        for core_types in [intel(), Vec::new()] {
            assert_eq!(joined_names(&events, &core_types), events.clone().map(|it| it.name));
        }
    }
}

fn the_members_of_groups_find_their_variants_among_three_core_types() {
    let groups =
        [("cpu_atom", 9_u64), ("cpu_core", 4), ("cpu_lowpower", 10)].map(|(pmu, number)| {
            let member = |name, config| event(&format!("{pmu}/{name}/"), 0, number << 32 | config);
            [member("cycles", 0), member("instructions", 1)]
        });
    let costs = [1, 3, 5].map(|event| (event, None, "work", &[1_u64, 1][..]));
    let profile = profile(groups.as_flattened(), &[], &costs);
    let totals: Vec<_> =
        profile.events().iter().map(|it| (it.name(), it.total().samples())).collect();
    assert_eq!(totals, [("cycles", 0), ("instructions", 6)]);
}

fn a_core_type_is_chosen_by_its_name_or_by_its_event() {
    let whole = hybrid(1, 3);
    assert_eq!(rows(&whole, GroupBy::Function), ["work 3", "startup 1"]);
    assert_eq!(rows(&whole, GroupBy::CoreType), ["cpu_core 3", "cpu_atom 1"]);
    let chosen = |query| rows(&whole.filter(&query).unwrap(), GroupBy::Function);
    for name in ["cpu_atom", "atom", "ATOM", "*m"] {
        assert_eq!(chosen(Query::new().core_type(name)), ["startup 1"], "{name}");
    }
    for name in ["cpu_core/cycles/u", "cpu_core/cycles/", "cpu_core/cycles:u/", "cpu_core/*"] {
        assert_eq!(chosen(Query::new().event(name)), ["work 3"], "{name}");
    }
    for name in ["cycles", "cycles:u", "cpu-cycles", "*cycles*"] {
        assert_eq!(chosen(Query::new().event(name)).len(), 2, "{name}");
    }
    let error = whole.filter(&Query::new().core_type("big")).unwrap_err().to_string();
    assert_eq!(error, "there is no core type \"big\"; choose from cpu_atom, cpu_core");
    assert!(whole.filter(&Query::new().event("cpu_core/cycles/k")).is_err());
}

fn a_clock_gets_its_core_types_from_its_cpus() {
    let clock = [event("cpu-clock", 1, 0)];
    let costs = [(0, Some(3), "a", &[1_u64][..]), (0, Some(4), "b", &[1]), (0, Some(9), "b", &[1])];
    assert_eq!(
        rows(&profile(&clock, &intel(), &costs), GroupBy::CoreType),
        ["cpu_atom 2", "cpu_core 1"]
    );
    let refusal = |profile: Profile| profile.filter(&Query::new().core_type("core")).unwrap_err();
    let error = refusal(profile(&clock, &intel(), &[(0, None, "a", &[1])]));
    assert!(error.to_string().contains("--sample-cpu"), "{error}");
    let error = refusal(profile(&clock, &[], &costs));
    assert!(error.to_string().contains("names no core types"), "{error}");
}

fn the_summary_divides_the_total_and_info_lists_what_was_recorded() {
    let report = text(&hybrid(1, 3), Format::Text);
    assert!(report.contains("4 samples of cycles:u") && !report.contains("not shown"), "{report}");
    assert!(report.contains("Cores:    75.0% cpu_core, 25.0% cpu_atom\n"), "{report}");
    let info = text(&hybrid(1, 3), Format::Info);
    assert!(info.contains("1 sample of cpu_atom/cycles/u"), "{info}");
    assert!(info.contains("3 samples of cpu_core/cycles/u"), "{info}");

    let (mut digest, mut out) = (Digest::new(), Vec::new());
    [hybrid(1, 0), hybrid(0, 3)].iter().for_each(|part| digest.add(part));
    digest.write(&WriteOptions::new(), &mut out).unwrap();
    assert_eq!(String::from_utf8(out).unwrap(), report);
}

fn merged_profiles_keep_their_core_types_in_whatever_order_they_came() {
    let events = [event("cpu_core/cycles/u", 0, BIG), event("cpu_atom/cycles/u", 0, SMALL)];
    let mut merged = profile(&[event("cycles:u", 0, 0)], &[], &[(0, None, "work", &[10])]);
    merged.merge(&profile(&events, &[], &[(0, None, "work", &[10; 4])]));
    merged.merge(&hybrid(2, 3));
    assert_eq!(merged.events().len(), 1);
    assert_eq!(rows(&merged, GroupBy::CoreType), ["cpu_core 7", "cpu_atom 2", "[no core type] 1"]);
}

fn gate(old: &Profile, new: &Profile) -> Gate {
    Comparison::new(old, new, &CompareOptions::new()).unwrap().gate(0.1)
}

fn a_regression_on_any_core_type_fails_also_against_a_plain_machine() {
    assert_eq!(gate(&hybrid(500, 2000), &hybrid(500, 2000)), Gate::Pass);
    assert_eq!(gate(&hybrid(500, 2000), &hybrid(500, 6000)), Gate::Fail);
    assert_eq!(gate(&hybrid(500, 2000), &hybrid(1500, 2000)), Gate::Fail);
    let plain = |work| {
        let costs = [(0, None, "startup", &[10; 500][..]), (0, None, "work", &vec![10; work])];
        profile(&[event("cycles:u", 0, 0)], &[], &costs)
    };
    assert_eq!(gate(&plain(2000), &hybrid(500, 2000)), Gate::Pass);
    assert_eq!(gate(&plain(2000), &hybrid(500, 6000)), Gate::Fail);
    assert_eq!(gate(&hybrid(500, 2000), &plain(6000)), Gate::Fail);
}

fn one_core_type_is_not_compared_with_all() {
    let big = hybrid(500, 2000).filter(&Query::new().event("cpu_core/cycles/")).unwrap();
    let events = [event("cpu_atom/cycles/", 0, SMALL), event("cpu_core/cycles/", 0, BIG)];
    let all = profile(&events, &[], &[(1, None, "work", &[10; 2000])]);
    let error = Comparison::new(&big, &all, &CompareOptions::new()).unwrap_err().to_string();
    assert!(error.contains("record both alike"), "{error}");
}

fn work_that_moved_to_other_cores_fails_only_if_it_grew_by_more_than_that_explains() {
    let on = |core_type, samples| {
        let events = [event("cpu_core/cycles/", 0, BIG), event("cpu_atom/cycles/", 0, SMALL)];
        profile(&events, &[], &[(core_type, None, "work", &vec![10; samples])])
    };
    assert_eq!(gate(&on(0, 2000), &on(0, 3400)), Gate::Fail);
    assert_eq!(gate(&on(0, 2000), &on(1, 3400)), Gate::Undecided);
    assert_eq!(gate(&on(0, 2000), &on(1, 6000)), Gate::Fail);
    // The faster cores may hide a regression.
    assert_eq!(gate(&on(1, 2000), &on(0, 2000)), Gate::Undecided);
}

fn small_functions_do_not_seem_to_move_by_chance() {
    let names: Vec<_> = (0..2000).map(|number| format!("f{number}")).collect();
    let run = |first: usize| {
        let events = [event("cpu_core/cycles/", 0, BIG), event("cpu_atom/cycles/", 0, SMALL)];
        let costs = (first..).zip(&names).map(|(at, name)| (at % 2, None, &**name, &[10_u64][..]));
        profile(&events, &[], &costs.collect::<Vec<_>>())
    };
    assert_eq!(gate(&run(0), &run(1)), Gate::Pass);
}

/// In frequency mode, each of a hundred short processes starts with samples of period 1.
fn tiny_samples_are_no_evidence_of_a_change() {
    let run = |whole_samples, tiny_samples| {
        let brief = [vec![1; tiny_samples], vec![100_000; whole_samples]].concat();
        let costs = [(0, None, "steady", &[100_000; 300][..]), (0, None, "brief", &brief)];
        profile(&[event("cycles", 0, 0)], &[], &costs)
    };
    let changed = |old: Profile, new: Profile| {
        Comparison::new(&old, &new, &CompareOptions::new()).unwrap().regressions(0.1).count()
    };
    assert_eq!(changed(run(3, 400), run(8, 400)), 0);
    assert_eq!(changed(run(150, 400), run(400, 400)), 1);
}

sampan_testkit::tests![
    variants_are_joined_however_they_are_spelt,
    events_that_are_not_variants_stay_apart,
    the_members_of_groups_find_their_variants_among_three_core_types,
    a_core_type_is_chosen_by_its_name_or_by_its_event,
    a_clock_gets_its_core_types_from_its_cpus,
    the_summary_divides_the_total_and_info_lists_what_was_recorded,
    merged_profiles_keep_their_core_types_in_whatever_order_they_came,
    a_regression_on_any_core_type_fails_also_against_a_plain_machine,
    one_core_type_is_not_compared_with_all,
    work_that_moved_to_other_cores_fails_only_if_it_grew_by_more_than_that_explains,
    small_functions_do_not_seem_to_move_by_chance,
    tiny_samples_are_no_evidence_of_a_change,
];
