//! Recordings built by hand, of kinds that our writer never makes.

use sampan_data::*;

use crate::fixtures::*;

fn raw_record(kind: u32, body: &[u8]) -> Vec<u8> {
    let size = 8 + body.len() as u16;
    [&kind.to_ne_bytes()[..], &[0; 2], &size.to_ne_bytes(), body].concat()
}

fn encode(order: ByteOrder, records: &[Record]) -> Vec<u8> {
    let (encoder, mut bytes) = (Encoder::with_order(&[clock()], order), Vec::new());
    records.iter().for_each(|record| encoder.encode(record, &mut bytes).unwrap());
    bytes
}

/// A recording of `clock` in pipe mode.
fn pipe(parts: &[Vec<u8>]) -> Vec<u8> {
    let header = [u64::from_le_bytes(*b"PERFILE2"), 16].map(u64::to_ne_bytes).concat();
    [header, raw_record(64, &clock().attr.to_bytes(96)), parts.concat()].concat()
}

fn big_endian_files_are_read_with_either_size_of_long() {
    let words =
        |words: &[u64]| words.iter().flat_map(|word| word.to_be_bytes()).collect::<Vec<_>>();
    let data = encode(ByteOrder::Big, &samples(0..3));
    let end = 200 + data.len() as u64;
    for hostname_bit in [1 << 3, 1 << 35] {
        let parts = [
            b"2ELIFREP".to_vec(),
            words(&[104, 96, 104, 96, 200, data.len() as u64, 0, 0, hostname_bit, 0, 0, 0]),
            clock().attr.to_bytes_in(80, ByteOrder::Big),
            words(&[0, 0]),
            data.clone(),
            words(&[end + 16, 8]),
            b"\0\0\0\x04ppc\0".to_vec(),
        ];
        let (read, reader) = read(&parts.concat());
        assert_eq!(read, samples(0..3));
        assert_eq!(reader.metadata().hostname.as_deref(), Some("ppc"));
        assert_eq!(reader.events()[0].name, "cpu-clock");
    }
}

fn big_endian_flags_start_at_the_top_bit() {
    let mut bytes = [0; 64];
    // `disabled` is the first field, and the upper bit of `precise_ip` the sixteenth.
    bytes[40..42].copy_from_slice(&[0x80, 0x01]);
    let attr = Attr::parse(&bytes, ByteOrder::Big).unwrap();
    assert_eq!((attr.flags & AttrFlags::all(), attr.precise_ip()), (AttrFlags::DISABLED, 2));
}

fn deferred_frames_join_their_samples_in_file_order() {
    let with_chain = |time, chain: &[u64]| {
        let mut sample = sample(time);
        sample.callchain = [&[context::KERNEL, 0xf00], chain].concat();
        Record::from(sample)
    };
    let waiting = |time, cookie| with_chain(time, &[context::USER_DEFERRED, cookie]);
    let joined = |time| with_chain(time, &[context::USER, 0x10, 0x20]);
    let mut frames = DeferredCallchain::default();
    (frames.cookie, frames.callchain) = (77, vec![0x10, 0x20]);
    let frames = Record::DeferredCallchain(frames);
    let records = [
        waiting(1, 77),
        Record::FinishedRound,
        waiting(2, 77),
        frames,
        waiting(3, 77),
        waiting(4, 78),
        sample(5).into(),
    ];
    let expected = [
        joined(1),
        Record::FinishedRound,
        joined(2),
        joined(3),
        with_chain(4, &[]),
        sample(5).into(),
    ];
    assert_eq!(read(&pipe(&[encode(ByteOrder::NATIVE, &records)])).0, expected);
}

fn trace_data_and_unknown_records_are_skipped_and_counted() {
    let trace = [
        raw_record(71, &[300_000u64, 0, 0, 0, 0].map(u64::to_ne_bytes).concat()),
        vec![0; 300_000],
    ];
    let unknown = [raw_record(50, &[0; 24]), raw_record(200, &[])];
    let (read, reader) =
        read(&pipe(&[trace.concat(), unknown.concat(), encode(ByteOrder::NATIVE, &samples(0..2))]));
    let Skipped { unknown, damaged, trace_records, trace_bytes, .. } = reader.skipped();
    assert_eq!(
        (read, [unknown, damaged, trace_records, trace_bytes]),
        (samples(0..2), [2, 0, 1, 300_000])
    );
}

fn private_records_have_room_to_grow() {
    let later_kind = raw_record(65, b"SMPN\x01\x63\0\0whatever");
    let longer_label = raw_record(65, b"SMPN\x01\x03\0\0\x05\x02hi more");
    let (records, reader) = read(&pipe(&[later_kind, longer_label]));
    assert_eq!((records, reader.flaws()), (vec![Label::new(5, "hi").into()], &[][..]));

    let (records, reader) = read(&pipe(&[raw_record(65, b"SMPN\x02\x03\0\0\x05\x02hi")]));
    assert_eq!((records, reader.flaws()), (vec![], &[Flaw::OtherVersion(2)][..]));
}

fn simpleperf_pieces_are_joined() {
    let symbols = "ffff0000 T start\n".repeat(5000);
    let size = (symbols.len() as u32).to_ne_bytes();
    let whole = [&32769u32.to_ne_bytes()[..], &[0; 4], &size, symbols.as_bytes()].concat();
    let mut parts: Vec<_> = whole.chunks(60_000).map(|piece| raw_record(32772, piece)).collect();
    parts.push(raw_record(32773, &[]));
    assert_eq!(read(&pipe(&parts)).1.metadata().kallsyms, Some(symbols));
}

sampan_testkit::tests![
    big_endian_files_are_read_with_either_size_of_long,
    big_endian_flags_start_at_the_top_bit,
    deferred_frames_join_their_samples_in_file_order,
    trace_data_and_unknown_records_are_skipped_and_counted,
    private_records_have_room_to_grow,
    simpleperf_pieces_are_joined,
];
