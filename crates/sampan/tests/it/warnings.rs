//! A warning is a sentence with a kind, and a recording keeps both.

use std::collections::HashSet;

use sampan::records::{EventDescription, Record};
use sampan::{Counters, Recorder, Warning, WarningKind, Writer};
use sampan_data::Summary;
use sampan_testkit::{scratch, tests};

fn parts(warnings: &[Warning]) -> Vec<(WarningKind, &str)> {
    warnings.iter().map(|warning| (warning.kind(), warning.as_str())).collect()
}

fn a_kind_that_is_known_at_the_start_survives_a_file() {
    let file = scratch().join("perf.data");
    let builder = Recorder::builder().events("cpu-clock:u").period(1).paused(true);
    let live = builder.output(&file).start().unwrap().stop().unwrap();
    let text = "Sampled every 10000 ns, not 1: the kernel's clock events go no faster.";
    for profile in [live, sampan::open(&file).unwrap()] {
        let warnings = parts(&profile.facts().warnings);
        assert!(warnings.contains(&(WarningKind::Fallback, text)), "{warnings:?}");
    }
}

fn each_kind_survives_a_summary_under_its_documented_code() {
    use WarningKind::*;
    let kinds = [
        Other,
        MissingPrivilege,
        Fallback,
        Unavailable,
        LostData,
        TruncatedStacks,
        MissingNames,
        DamagedInput,
        Inexact,
        Multiplexed,
        Overloaded,
    ];
    assert_eq!((0..11).map(WarningKind::from_code).collect::<Vec<_>>(), kinds);
    assert_eq!(WarningKind::from_code(200), Other, "a later release's");

    let file = scratch().join("perf.data");
    let mut summary = Summary::default();
    // A profile derives the last two from its figures, and takes none from the file.
    summary.warnings.extend(kinds[..9].iter().map(|&kind| Warning::new(kind, format!("{kind:?}"))));
    let event = EventDescription::new("cpu-clock:u").unwrap();
    let mut writer = Writer::builder().event(event).create(&file).unwrap();
    writer.write(&[Record::from(summary.clone())]).unwrap();
    writer.finish().unwrap();
    assert_eq!(parts(&sampan::open(&file).unwrap().facts().warnings), parts(&summary.warnings));
}

fn code_for_strings_works_on_warnings() {
    let warnings = ["one", "two"].map(|text| Warning::new(WarningKind::Inexact, text));
    assert_eq!(warnings.join("; "), "one; two");
    assert_eq!(format!("{:>4} {warnings:?}", warnings[0]), r#" one ["one", "two"]"#);
    assert!(warnings.iter().any(|warning| warning.contains("tw") && warning == "two"));
    assert!(HashSet::from(warnings).contains("one"));
    let counters = Counters::builder().events("task-clock").open().unwrap();
    assert_eq!(counters.warnings().concat(), "");
}

tests![
    a_kind_that_is_known_at_the_start_survives_a_file,
    each_kind_survives_a_summary_under_its_documented_code,
    code_for_strings_works_on_warnings,
];
