//! What is written is read back.

use std::io::Cursor;

use sampan_data::*;

use crate::fixtures::*;
use crate::generate::recording;

fn records_and_attributes_survive_both_byte_orders() {
    check(200, recording(), |(events, records)| {
        for order in [ByteOrder::Little, ByteOrder::Big] {
            for EventDesc { attr, .. } in &events {
                assert_eq!(Attr::parse(&attr.to_bytes_in(200, order), order).unwrap(), *attr);
            }
            let encoder = Encoder::with_order(&events, order);
            let decoder = Decoder::with_order(&events, order);
            for record in &records {
                let mut bytes = Vec::new();
                encoder.encode(record, &mut bytes).unwrap();
                assert_eq!(decoder.decode(&bytes).unwrap(), *record);
                if !matches!(record, Record::CommandLine(_)) {}
            }
        }
    });
}

fn recordings_survive_files_pipes_and_compression() {
    check(40, recording(), |(events, records)| {
        for compress in [false, true] {
            for write in [write, write_pipe] {
                let bytes = write(&events, &options(compress), &records);
                for reader in [open(&bytes), Reader::from_read(Cursor::new(bytes.clone()))] {
                    let (read, reader) = drain(reader.unwrap());
                    assert_eq!((reader.events(), &read), (&events[..], &records));
                    assert_eq!((reader.flaws(), reader.skipped()), (&[][..], Skipped::default()));
                    assert!(reader.is_finished());
                }
            }
        }
    });
}

fn only_unusual_samples_cost_a_note() {
    let mut unwound = options(false);
    unwound.unwound = true;
    let mut samples: Vec<_> = (0..4).map(sample).collect();
    samples.iter_mut().for_each(|sample| sample.quality = StackQuality::Complete);
    let bytes = |samples: &[Sample]| {
        write(&[clock()], &unwound, &samples.iter().cloned().map(Record::from).collect::<Vec<_>>())
    };
    let plain = bytes(&samples).len();
    samples[0].quality = StackQuality::Truncated(Truncation::Shed);
    (samples[2].label, samples[2].state) = (Some(u32::MAX), ThreadState::Sleeping);
    assert_eq!(bytes(&samples).len(), plain + 2 * 24);
    assert_eq!(only_samples(read(&bytes(&samples)).0), samples);
}

fn a_chain_too_long_for_a_record_loses_its_outer_end() {
    let mut deep = sample(1);
    deep.callchain = (1..20_000).collect();
    for compress in [false, true] {
        let read =
            only_samples(read(&write(&[clock()], &options(compress), &[deep.clone().into()])).0);
        assert_eq!(read[0].callchain, deep.callchain[..(65528 - 48) / 8]);
        assert_eq!(read[0].quality, StackQuality::Truncated(Truncation::DepthLimit));
    }
}

fn many_names_are_split_over_records() {
    let named = |index: u64| {
        let frame = |name: String| NamedFrame::new(name, Some("src/main.rs".into()), Some(7));
        let frames = vec![frame(format!("{index} inner")), frame(format!("outer {}", index / 9))];
        NamedAddress::new(index * 5, 0x40_0000 + index * 5, frames)
    };
    let mut addresses: Vec<_> = (0..20_000).map(named).collect();
    addresses[9].frames[0].function = "é".repeat(40_000).into();
    let (records, _) =
        read(&write(&[clock()], &options(false), &[Names::new(*b"key", addresses.clone()).into()]));
    assert!(records.len() > 3);
    let part = |record| match record {
        Record::Names(names) if names.module == b"key" => names.addresses,
        other => panic!("{other:?}"),
    };
    let read: Vec<_> = records.into_iter().flat_map(part).collect();
    let shortened = &read[9].frames[0].function;
    assert!(shortened.len() > 30_000 && addresses[9].frames[0].function.starts_with(&**shortened));
    addresses[9].frames[0].function = shortened.clone();
    assert!(read == addresses);
}

fn metadata_and_the_summary_survive() {
    let mut options = options(false);
    let metadata = &mut options.metadata;
    (metadata.hostname, metadata.machine) = (Some("host".into()), Some("aarch64".into()));
    (metadata.cpus_available, metadata.cpus_online) = (Some(8), Some(6));
    metadata.command_line = vec!["sampan".into(), String::new(), "a b".into()];
    metadata.build_ids = vec![BuildIdRecord::new(BuildId::new(&[9; 8]), "/bin/app")];
    metadata.tracepoints = vec![tracepoint().0];
    metadata.properties = vec![(Marker::CALL_GRAPH.into(), "fp".into())];
    let mut summary = Summary::default();
    (summary.cpu_time_ns, summary.samples_shed, summary.duration_ns) = (Some(0), 2, 3);
    summary.warnings = vec![sampan_data::warning!(Fallback, "careful")];
    summary.event_times = vec![sampan_data::EventTime::new(1 << 40, 7).with_count(9)];
    let mut reader = open(&write(&[clock()], &options, &[summary.clone().into()])).unwrap();
    let mut metadata = reader.metadata().clone();
    metadata.properties.retain(|entry| entry.0 == Marker::CALL_GRAPH);
    assert_eq!(metadata, options.metadata);
    assert_eq!(reader.by_ref().last().unwrap().unwrap(), summary.into());
}

fn tracepoint_fields_are_found_by_name() {
    let (format, raw) = tracepoint();
    assert_eq!(format.value("comm", &raw), Some(FieldValue::Text(b"cat")));
    assert_eq!(format.value("result", &raw), Some(FieldValue::Signed(-2)));
    assert_eq!(format.value("path", &raw), Some(FieldValue::Text(b"/ab")));
    assert_eq!(format.value("path", &raw[..26]), None);
}

fn a_record_of_an_unknown_event_is_refused_and_harms_nothing() {
    let mut writer = Writer::new(Cursor::new(Vec::new()), &[clock()], &options(false)).unwrap();
    let mut stray = sample(0);
    stray.event = 1;
    assert!(writer.write_sample(&stray).unwrap_err().to_string().contains("event index 1"));
    writer.write_sample(&sample(0)).unwrap();
    assert_eq!(read(writer.finish().unwrap().get_ref()).0, samples(0..1));
}

sampan_testkit::tests![
    records_and_attributes_survive_both_byte_orders,
    recordings_survive_files_pipes_and_compression,
    only_unusual_samples_cost_a_note,
    a_chain_too_long_for_a_record_loses_its_outer_end,
    many_names_are_split_over_records,
    metadata_and_the_summary_survive,
    tracepoint_fields_are_found_by_name,
    a_record_of_an_unknown_event_is_refused_and_harms_nothing,
];
