//! Other spellings get the same events, and mistakes get advice.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use sampan_event::ErrorKind;
use sampan_event::names::Catalog;
use sampan_testkit::{scratch, tests};

use super::assert_refused;
use super::trees::{catalog, hybrid, server};

fn letter_case_and_spaces_do_not_matter() {
    let catalog = catalog(&server());
    let usual = "cycles:upp,{L1-dcache-load-misses,cs:k}:D,r1a8,cpu/event=0x3c,inv,period=5/u,power/energy-pkg/,\
                 cas_count_read,sched:sched_switch,mem:0xabc0/8:rw";
    for text in [
        usual.to_uppercase(),
        usual.to_lowercase(),
        format!(" {} ", usual.replace(',', " ,  ").replace('{', "{ ")),
    ] {
        assert_eq!(catalog.parse(&text).unwrap(), catalog.parse(usual).unwrap(), "{text}");
    }
}

fn a_misspelt_name_gets_the_nearest_real_ones() {
    let catalog = catalog(&server());
    for (wrong, right) in [
        ("cylces", "cycles"),
        ("instrutions:u", "instructions"),
        ("cs,{page_faults}", "page-faults"),
        ("L1-dcache-laod-misses", "L1-dcache-load-misses"),
        ("sched:sched_swich", "sched:sched_switch"),
        ("sched:swich", "sched:sched_switch"),
        ("sched_switch", "sched:sched_switch"),
        ("cas_count_raed", "cas_count_read"),
        ("powr/energy-pkg/", "power"),
        ("power/energy-pgk/", "energy-pkg"),
        ("cpu/event=1,umaks=2/", "umask"),
    ] {
        assert_refused(&catalog, wrong, &format!("did you mean \"{right}\""));
    }
}

fn a_mistake_is_named_with_its_cure() {
    let catalog = catalog(&server());
    for (text, advice) in [
        ("cycles:z", "'z' is not a modifier"),
        ("cycles:pppp", "highest precision"),
        ("{cycles,cs", "never closed"),
        ("cycles,,cs", "name is missing"),
        ("cpu/event=0x100/", "most is 0xff"),
        ("cpu/event=1", "both slashes"),
        ("cpu/umask=zz/", "takes a number"),
        ("cpu/mem-loads,cpu-cycles/", "two events"),
        ("cs/period=0/", "at least 1"),
        ("cs/bananas=1/", "its terms are name, period, freq"),
        ("mem:counter", "not an address"),
        ("mem:8:wx", "either data"),
        ("mem:8/0", "not a length"),
        ("sched:bananas*", "sampan list"),
    ] {
        assert_refused(&catalog, text, advice);
        assert_eq!(catalog.parse(text).unwrap_err().kind(), ErrorKind::InvalidInput, "{text}");
    }
}

fn a_missing_tracefs_comes_with_the_way_to_mount_it() {
    assert_refused(
        &Catalog::system().with_tracefs(scratch()),
        "sched:sched_switch",
        "sudo mount -t tracefs",
    );
}

fn no_text_makes_the_parser_panic() {
    let pieces = "cycles cs L1-dcache -misses r 1a8 cpu cpu_core imc mem: uprobe: kprobe: sched sched_switch event name \
                  period filter config 0x 0 8 18446744073709551616 u p D rw %return + / / / : : :: , , { } = ' \" * ? [ ] \
                  ( < - . é \0 \u{2003}";
    let piece =
        prop::sample::select(pieces.split(' ').chain([" "]).map(String::from).collect::<Vec<_>>());
    let text = prop_oneof![9 => prop::collection::vec(piece, 0..9).prop_map(|pieces| pieces.concat()), 1 => ".{0,12}"];
    let catalogs = [catalog(&server()), catalog(&hybrid())];
    let config = Config {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    let holds = |(text, machine): (String, usize)| {
        match catalogs[machine].parse(&text) {
            Ok(groups) => prop_assert!(
                !groups.is_empty() && groups.iter().all(|group| !group.events.is_empty())
            ),
            Err(error) => prop_assert!(error.to_string().starts_with("cannot ")),
        }
        Ok(())
    };
    TestRunner::new(config).run(&(text, 0..2_usize), holds).unwrap();
}

tests![
    letter_case_and_spaces_do_not_matter,
    a_misspelt_name_gets_the_nearest_real_ones,
    a_mistake_is_named_with_its_cure,
    a_missing_tracefs_comes_with_the_way_to_mount_it.as_ordinary_user(),
    no_text_makes_the_parser_panic,
];
