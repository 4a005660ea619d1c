//! Recordings that claim, or unfold into, too much.

use std::fs::{self, File};
use std::io::{Cursor, Read};
use std::os::unix::fs::FileExt;

use sampan::{Profile, ProfileReader, Script};
use sampan_data::limits::{DEEPEST_STACK, LONGEST_STACK_TEXT, MOST_EVENTS, MOST_INLINED};
use sampan_data::{
    Attr, Comm, CounterValue, Encoder, EventDesc, Mmap, NamedAddress, NamedFrame, Names, Pid,
    ReadFormat, ReadValues, Reader, Record, Sample, SampleType, Summary, Task, Tid, Writer,
    WriterOptions,
};
use sampan_testkit::scratch;

use super::{assert_refused, cap, folded};

const PID: Pid = Pid::new(1);
const TID: Tid = Tid::new(1);

fn event() -> EventDesc {
    let sample_type = SampleType::IP | SampleType::TID | SampleType::CALLCHAIN;
    EventDesc::new("cycles", Attr { sample_period: 1, sample_type, ..Attr::default() }, [1])
}

fn words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_ne_bytes()).collect()
}

fn raw(kind: u32, body: &[u8]) -> Vec<u8> {
    let size = u16::try_from(8 + body.len()).unwrap();
    [&kind.to_ne_bytes()[..], &[0; 2], &size.to_ne_bytes(), body].concat()
}

fn attr_record() -> Vec<u8> {
    raw(64, &event().attr.to_bytes(64))
}

fn encoded(records: impl IntoIterator<Item = Record>) -> Vec<u8> {
    let (encoder, mut bytes) = (Encoder::new(&[event()]), Vec::new());
    records.into_iter().for_each(|record| encoder.encode(&record, &mut bytes).unwrap());
    bytes
}

fn sample() -> Vec<u8> {
    encoded([Sample::new(PID, TID, 0, 0x1000).into()])
}

fn pipe(parts: &[Vec<u8>]) -> Cursor<Vec<u8>> {
    Cursor::new([b"PERFILE2".to_vec(), words(&[16]), attr_record(), parts.concat()].concat())
}

fn read(parts: &[Vec<u8>]) -> Profile {
    ProfileReader::new().read(pipe(parts)).unwrap()
}

/// Of a sample before `excess` and one after it, only the first is read, and a warning says why.
#[track_caller]
fn assert_stops_at(excess: Vec<u8>, limit: &str) {
    let profile = read(&[sample(), excess, sample()]);
    let warning = format!(
        "the recording has more than {limit}, which is sampan's limit; only the records before \
         that were read"
    );
    assert_eq!(profile.facts().warnings, [warning]);
    assert_eq!((profile.total().samples(), profile.facts().finished), (1, false));
}

fn too_many_events_are_refused() {
    cap(128);
    let profile = read(&[attr_record().repeat(MOST_EVENTS - 1), sample()]);
    assert_eq!((profile.events().len(), profile.total().samples()), (MOST_EVENTS, 1));
    let profile = read(&[attr_record().repeat(MOST_EVENTS), sample()]);
    assert!(profile.facts().warnings[0].contains("more than 16384 events"));
    assert_stops_at(attr_record().repeat(65), "64 events that follow its first sample");
}

fn a_sparse_file_cannot_claim_any_size() {
    cap(256);
    let path = scratch().join("sparse.data");
    let open = |attrs_size, ids_size| {
        let header = words(&[104, 80, 104, attrs_size, 0, 0, 0, 0, 0, 0, 0, 0]);
        let entry = [event().attr.to_bytes(64), words(&[4096, ids_size])].concat();
        let file = File::create(&path).unwrap();
        file.write_all_at(&[b"PERFILE2".to_vec(), header, entry].concat(), 0).unwrap();
        file.set_len(1 << 36).unwrap();
        sampan::open(&path)
    };
    assert_eq!(open(80, 8).unwrap().events().len(), 1);
    assert_refused(open(1 << 35, 8), "more than 256 MB in one section");
    assert_refused(open(80, 1 << 35), "more than 256 MB in one section");
    assert_refused(open(80 << 15, 8), "more than 16384 events");
    assert_refused(open(80, (8 << 23) + 8), "more than 8388608 ids of events");
}

/// A compressed record that holds `count` times a block of zstd's.
fn compressed(block: &[u8], count: usize) -> Vec<u8> {
    raw(81, &[b"\x28\xb5\x2f\xfd\0\x38", &block.repeat(count)[..]].concat())
}

fn a_compressed_record_cannot_unpack_to_gigabytes() {
    cap(64);
    // 128 KB of the byte 255, which read as records of an unknown type.
    let block = b"\x02\x00\x10\xff";
    let spread = [compressed(block, 1), raw(81, &block.repeat(100)).repeat(10_000)].concat();
    for bomb in [compressed(block, 16_000), spread] {
        assert_refused(ProfileReader::new().read(pipe(&[sample(), bomb])), TOO_DENSE);
    }
}

const TOO_DENSE: &str = "unpacks to far more than a real recording";

/// A compressed recording of `count` samples that differ only in their times, by `step`.
fn packed_samples(count: u64, step: u64, depth: usize) -> Cursor<Vec<u8>> {
    let (mut event, mut options) = (event(), WriterOptions::default());
    (event.attr.sample_type, options.compress) = (event.attr.sample_type | SampleType::TIME, true);
    let mut writer = Writer::pipe(Vec::new(), &[event], &options).unwrap();
    let mut sample = Sample::new(PID, TID, 0, 0x1000);
    sample.callchain = vec![0x1000; depth];
    for index in 0..count {
        sample.time = Some(index * step);
        writer.write_sample(&sample).unwrap();
    }
    Cursor::new(writer.finish().unwrap())
}

fn one_sample_repeated_for_ever_is_refused_and_the_densest_real_ones_are_not() {
    let count = |recording| {
        let (mut reader, mut samples) = (Reader::from_read(recording)?, 0);
        while let Some(record) = reader.next_record()? {
            samples += u64::from(matches!(record, Record::Sample(_)));
        }
        Ok::<_, sampan_data::Error>(samples)
    };
    assert_eq!(count(packed_samples(1_500, 1, 8_000)).unwrap(), 1_500);
    assert_eq!(count(packed_samples(1_200_000, 1, 0)).unwrap(), 1_200_000);
    assert!(count(packed_samples(2_000_000, 0, 0)).unwrap_err().to_string().contains(TOO_DENSE));
}

fn records_that_wait_for_their_turn_take_bounded_memory() {
    cap(400);
    let mut comm = Comm::new(PID, TID, "n".repeat(60_000));
    comm.stamp.time = Some(1);
    let mut sorter = sampan_data::Sorter::new();
    let mut passed = 0;
    for _ in 0..10_000 {
        sorter.push(comm.clone().into());
        passed += std::iter::from_fn(|| sorter.pop()).count();
    }
    assert_eq!(((10_000 - passed) * 60_000) >> 20, 255);
}

fn names_cannot_unfold_without_end() {
    cap(128);
    let frames = vec![NamedFrame::new("f".repeat(40_000), None, None); 31];
    let addresses = (0..1000).map(|at| NamedAddress::new(at, at, frames.clone())).collect();
    assert_stops_at(
        encoded([Names::new("unmapped", addresses).into()]).repeat(100),
        "1024 MB of names",
    );
}

/// A sample of 8,000 addresses, at each of which all the functions are inlined that may be.
fn deepest_sample(name: &str) -> Vec<Vec<u8>> {
    let frames = vec![NamedFrame::new(name, None, None); MOST_INLINED];
    let addresses = [0x10, 0x1f].map(|at| NamedAddress::new(at, at, frames.clone())).into();
    let mut marker = sampan_data::Marker::default();
    marker.push(sampan_data::Marker::ARCH, "x86_64");
    let mut sample = Sample::new(PID, TID, 0, 0x1010);
    sample.callchain = vec![0x1020; 8000];
    let mapping = Mmap::new(PID, 0x1000, 0x1000, 0, "/no/app");
    let names = Names::new("path /no/app", addresses);
    vec![encoded([marker.into(), names.into(), mapping.into(), sample.into()])]
}

fn inlined_functions_cannot_make_a_stack_of_millions() {
    cap(64);
    let profile = read(&deepest_sample("f"));
    let depth = DEEPEST_STACK / 2 + 8000 - DEEPEST_STACK / 2 / MOST_INLINED;
    assert!(folded(&profile) == format!(":1{} 1\n", ";f".repeat(depth)));
}

fn a_script_cuts_a_stack_of_gigabytes() {
    cap(400);
    let parts = deepest_sample(&"f".repeat(1000));
    let mut records = ProfileReader::new().read_records(pipe(&parts)).unwrap();
    let path = scratch().join("script");
    Script::new().write(&mut records, File::create(&path).unwrap()).unwrap();
    let text = fs::read(path).unwrap();
    assert!((LONGEST_STACK_TEXT..LONGEST_STACK_TEXT + (2 << 20)).contains(&text.len()));
    assert!(text.ends_with(b" [truncated] ([unknown])\n\n"));
}

fn too_many_threads_are_refused() {
    cap(768);
    let mut comm = encoded([Comm::new(PID, TID, "t").into()]);
    let mut comms = Vec::new();
    for tid in 0..(1u32 << 20) + 4096 {
        comm[12..16].copy_from_slice(&tid.to_ne_bytes());
        comms.extend_from_slice(&comm);
    }
    assert_stops_at(comms, "1048576 threads at once");
}

/// A process with 20,000 mappings and `more`, and 3,000 children that each map one of their own.
fn forks(more: Option<Mmap>) -> Profile {
    let mapping = |pid, page: u64, path| Mmap::new(pid, page << 12, 0x1000, 0, path).into();
    let mappings = (1..=20_000).map(|page| mapping(PID, page, "/no/parent"));
    let children = (2..3002).map(Pid::new).flat_map(|pid| {
        let sample = |ip| Sample::new(pid, pid.main_thread(), 0, ip).into();
        let fork = Record::Fork(Task::new(pid, pid.main_thread(), PID, TID));
        [fork, mapping(pid, 7, "/no/child"), sample(0x7000), sample(0x8000)]
    });
    let comm = Comm::new(PID, TID, "app").into();
    let profile =
        read(&[encoded(mappings.chain(more.map(Record::from)).chain([comm]).chain(children))]);
    assert_eq!(folded(&profile), "app;[child] 3000\napp;[parent] 3000\n");
    profile
}

fn forks_share_a_large_address_space() {
    cap(128);
    assert!(forks(None).facts().warnings.is_empty());
    let with_generated_code = forks(Some(Mmap::new(PID, 1 << 40, 0x1000, 0, "//anon")));
    assert!(with_generated_code.facts().warnings.is_empty());
}

fn a_group_that_no_kernel_can_have_is_not_split() {
    cap(256);
    let mut event = event();
    event.attr.sample_type |= SampleType::READ;
    event.attr.read_format = ReadFormat::GROUP | ReadFormat::ID;
    let samples = |members: u64| {
        let mut writer =
            Writer::pipe(Vec::new(), &[event.clone()], &WriterOptions::default()).unwrap();
        for round in 0..8 {
            let (mut sample, mut totals) = (Sample::new(PID, TID, 0, 1), ReadValues::default());
            totals.values.extend((1..=members).map(|member| {
                let mut counter = CounterValue::default();
                (counter.id, counter.value) = (Some(1), round * members + member);
                counter
            }));
            sample.details_mut().read = Some(totals);
            writer.write_sample(&sample).unwrap();
        }
        let bytes = Cursor::new(writer.finish().unwrap());
        let (mut records, mut count) = (ProfileReader::new().read_records(bytes).unwrap(), 0);
        while let Some(entry) = records.next_entry().unwrap() {
            count += u64::from(entry.sample().is_some());
        }
        count
    };
    assert_eq!([samples(1024), samples(4000)], [8 * 1024, 8]);
}

fn tracing_data_and_split_records_have_a_largest_size() {
    cap(320);
    let claim = raw(66, &[(129u32 << 20).to_ne_bytes(), [0; 4]].concat());
    let profile = read(&[sample(), claim, sample()]);
    assert!(profile.facts().warnings[0].contains("a record has an impossible size"));
    let pieces = raw(32772, &[0; 1 << 15]).repeat(1024);
    let pieces: &[u8] = pieces.leak();
    let parts = (0..5).fold(Box::new(pipe(&[])) as Box<dyn Read + Send>, |before, _| {
        Box::new(before.chain(pieces))
    });
    assert_eq!(ProfileReader::new().read(parts).unwrap().facts().skipped, 1024);
}

fn a_long_list_in_a_section_is_cut() {
    cap(128);
    let path = scratch().join("sparse.data");
    let header = words(&[104, 80, 104, 80, 184, 8, 0, 0, 1 << 11, 0, 0, 0]);
    let entry = [event().attr.to_bytes(64), words(&[0, 0])].concat();
    let command_line = words(&[208, 32 << 20, u32::MAX.into()]);
    let file = File::create(&path).unwrap();
    let start = [b"PERFILE2".to_vec(), header, entry, raw(68, &[]), command_line].concat();
    file.write_all_at(&start, 0).and_then(|()| file.set_len(64 << 20)).unwrap();
    assert_eq!(Reader::open(path).unwrap().metadata().command_line.len(), 1 << 20);
}

fn a_long_name_of_an_event_is_cut() {
    cap(64);
    let described = raw(64, &[event().attr.to_bytes(64), words(&[9])].concat());
    let profile = read(&[described, raw(78, &[words(&[2, 9]), vec![b'e'; 60_000]].concat())]);
    assert_eq!(profile.events()[1].name(), "e".repeat(4096));
}

fn an_address_with_too_many_frames_counts_as_damaged() {
    cap(64);
    let skipped = |count: usize| {
        let start = b"SMPN\x01\x04\0\0\0\x01\0\0\0".to_vec();
        let frames = [vec![count as u8 | 0x80, (count >> 7) as u8], vec![0; 3 * count]].concat();
        read(&[raw(65, &[start, frames].concat())]).facts().skipped
    };
    assert_eq!([MOST_INLINED, MOST_INLINED + 1].map(skipped), [0, 1]);
}

fn a_flood_of_warnings_is_cut_short() {
    cap(64);
    let summaries = (0..20).map(|round| {
        let mut summary = Summary::default();
        summary.warnings =
            (0..5000).map(|number| sampan_data::warning!(Other, "{round} {number}")).collect();
        summary.into()
    });
    let profile = read(&[encoded(summaries)]);
    assert_eq!(profile.facts().warnings[1000..], ["There are more warnings, which are left out."]);
}

sampan_testkit::tests![
    too_many_events_are_refused,
    a_sparse_file_cannot_claim_any_size,
    a_compressed_record_cannot_unpack_to_gigabytes,
    one_sample_repeated_for_ever_is_refused_and_the_densest_real_ones_are_not,
    records_that_wait_for_their_turn_take_bounded_memory,
    names_cannot_unfold_without_end,
    inlined_functions_cannot_make_a_stack_of_millions,
    a_script_cuts_a_stack_of_gigabytes,
    too_many_threads_are_refused,
    forks_share_a_large_address_space,
    a_group_that_no_kernel_can_have_is_not_split,
    tracing_data_and_split_records_have_a_largest_size,
    a_long_list_in_a_section_is_cut,
    a_long_name_of_an_event_is_cut,
    an_address_with_too_many_frames_counts_as_damaged,
    a_flood_of_warnings_is_cut_short,
];
