//! Small recordings, and ways to write and read them in memory.

use std::io::Cursor;

use proptest::strategy::Strategy;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use sampan_data::*;

pub const PID: Pid = Pid::new(100);
pub const TID: Tid = Tid::new(100);

/// Runs a property on the same cases every time.
pub fn check<S: Strategy>(cases: u32, strategy: S, property: impl Fn(S::Value)) {
    let config = Config { cases, failure_persistence: None, ..Config::default() };
    let mut runner =
        TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let result = runner.run(&strategy, |value| {
        property(value);
        Ok(())
    });
    result.unwrap();
}

pub fn clock() -> EventDesc {
    let sample_type = SampleType::IP
        | SampleType::TID
        | SampleType::TIME
        | SampleType::PERIOD
        | SampleType::CALLCHAIN;
    let flags = AttrFlags::SAMPLE_ID_ALL;
    EventDesc::new(
        "my-clock",
        Attr { kind: Attr::TYPE_SOFTWARE, sample_period: 1, sample_type, flags, ..Attr::default() },
        [7],
    )
}

pub fn sample(time: u64) -> Sample {
    let ip = 0x1000 + time % 16;
    let mut sample = Sample::new(PID, TID, time, ip);
    sample.callchain = vec![context::USER, ip, 0x1100, 0x1200];
    sample
}

pub fn samples(times: std::ops::Range<u64>) -> Vec<Record> {
    times.map(|time| sample(time).into()).collect()
}

pub fn options(compress: bool) -> WriterOptions {
    let mut options = WriterOptions::default();
    options.compress = compress;
    options
}

pub fn write(events: &[EventDesc], options: &WriterOptions, records: &[Record]) -> Vec<u8> {
    let mut writer = Writer::new(Cursor::new(Vec::new()), events, options).unwrap();
    records.iter().for_each(|record| writer.write(record).unwrap());
    writer.finish().unwrap().into_inner()
}

pub fn write_pipe(events: &[EventDesc], options: &WriterOptions, records: &[Record]) -> Vec<u8> {
    let mut writer = Writer::pipe(Vec::new(), events, options).unwrap();
    records.iter().for_each(|record| writer.write(record).unwrap());
    writer.finish().unwrap()
}

pub fn open(bytes: &[u8]) -> Result<Reader> {
    Reader::from_seekable(Cursor::new(bytes.to_vec()))
}

/// The records other than the writer's own marker and summary, and the spent reader.
pub fn drain(mut reader: Reader) -> (Vec<Record>, Reader) {
    let records = reader.by_ref().map(Result::unwrap);
    (
        records
            .filter(|record| !matches!(record, Record::Marker(_) | Record::Summary(_)))
            .collect(),
        reader,
    )
}

pub fn read(bytes: &[u8]) -> (Vec<Record>, Reader) {
    drain(open(bytes).unwrap())
}

pub fn only_samples(records: Vec<Record>) -> Vec<Sample> {
    let sample = |record| if let Record::Sample(sample) = record { Some(sample) } else { None };
    records.into_iter().filter_map(sample).collect()
}

/// The format of a tracepoint with id 321, and raw data for it.
pub fn tracepoint() -> (TracepointFormat, Vec<u8>) {
    let text = "name: opened\nID: 321\nformat:\n\
        \tfield:unsigned short common_type;\toffset:0;\tsize:2;\tsigned:0;\n\
        \tfield:int common_pid;\toffset:4;\tsize:4;\tsigned:1;\n\n\
        \tfield:char comm[8];\toffset:8;\tsize:8;\tsigned:0;\n\
        \tfield:int result;\toffset:16;\tsize:4;\tsigned:1;\n\
        \tfield:__data_loc char[] path;\toffset:20;\tsize:4;\tsigned:0;\n\n\
        print fmt: \"path=%s result=%d\", __get_str(path), REC->result\n";
    let head = [&321u16.to_ne_bytes()[..], &[0; 2], &100u32.to_ne_bytes(), b"cat\0junk"];
    let tail = [&(-2i32).to_ne_bytes()[..], &(4u32 << 16 | 24).to_ne_bytes(), b"/ab\0"];
    (TracepointFormat::parse("files", text).unwrap(), [head.concat(), tail.concat()].concat())
}
