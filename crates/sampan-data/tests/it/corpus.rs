//! Other people's recordings.

use std::fs::File;
use std::process::Command;

use sampan_data::*;
use sampan_testkit::{corpus, corpus_manifest, perf_6_1, scratch, succeed};

use crate::fixtures::*;

fn totals(mut reader: Reader) -> Vec<u64> {
    let (mut samples, mut periods, mut mmaps, mut comms, mut branches) = (0, 0, 0, 0, 0);
    let sorter = &mut Sorter::new();
    let mut next_in_order = || loop {
        if let Some(record) = sorter.pop() {
            return Some(record);
        }
        let Some(record) = reader.next_record().unwrap() else {
            sorter.finish();
            return sorter.pop();
        };
        sorter.push(record);
    };
    while let Some(record) = next_in_order() {
        match record {
            Record::Sample(sample) => {
                samples += 1;
                periods += sample.period;
                branches += sample.branches().len() as u64;
            }
            Record::Mmap(_) => mmaps += 1,
            Record::Comm(_) => comms += 1,
            _ => {}
        }
    }
    assert_eq!(reader.flaws(), []);
    vec![samples, periods, mmaps, comms, branches, reader.events().len() as u64]
}

fn every_file_has_the_totals_of_the_manifest() {
    for (path, expected) in corpus_manifest() {
        assert_eq!(totals(Reader::open(&path).unwrap()), expected, "{path:?}");
    }
}

fn every_file_keeps_its_totals_when_rewritten_and_perf_agrees() {
    let copy = scratch().join("perf.data");
    for (path, expected) in corpus_manifest() {
        let (reader, mut options) = (Reader::open(&path).unwrap(), options(false));
        options.metadata = reader.metadata().clone();
        let mut writer =
            Writer::new(File::create(&copy).unwrap(), reader.events(), &options).unwrap();
        reader.for_each(|record| writer.write(&record.unwrap()).unwrap());
        writer.finish().unwrap();
        assert_eq!(totals(Reader::open(&copy).unwrap()), expected, "{path:?}");
        let stats =
            succeed(Command::new(perf_6_1()).args(["report", "--stats", "-i"]).arg(&copy)).stdout;
        let count = stats
            .split_once(" SAMPLE events:")
            .and_then(|(_, rest)| rest.split_whitespace().next());
        assert_eq!(count.unwrap_or("0"), expected[0].to_string(), "{path:?}");
    }
}

fn simpleperf_files_bring_their_symbols_and_tracepoint_formats() {
    let open = |name| drain(Reader::open(corpus().join(name)).unwrap());
    let (records, reader) = open("simpleperf-perf_with_tracepoint_event_dynamic_field.data");
    let format = reader.metadata().tracepoint(&reader.events()[0].attr).unwrap();
    let sample = &only_samples(records)[0];
    let pid = format.value("common_pid", &sample.details().raw);
    assert_eq!(pid, Some(FieldValue::Signed(sample.tid.get().into())));

    let (_, reader) = open("simpleperf-runtest_two_functions_arm64_perf.data");
    let mut symbols = reader.metadata().symbol_files.iter().flat_map(|file| &file.symbols);
    assert!(symbols.any(|symbol| symbol.name == "main" && symbol.len > 0));
}

sampan_testkit::tests![
    every_file_has_the_totals_of_the_manifest,
    every_file_keeps_its_totals_when_rewritten_and_perf_agrees,
    simpleperf_files_bring_their_symbols_and_tracepoint_formats,
];
