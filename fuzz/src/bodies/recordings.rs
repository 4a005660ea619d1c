//! perf.data and folded stacks, through to every kind of output.

use std::io::{Cursor, sink};

use sampan::{
    BranchReport, CompareOptions, Comparison, Converter, Format, MemoryReport, Profile,
    ProfileReader, Query, RecordReader, Script, WriteOptions,
};

/// Fields that no recording is refused for, and then some that need more in the samples.
const FIELDS: [&str; 4] = [
    "+pid,+misc,+trace,+ip,+sym,+symoff,+dso,+srcline",
    "+brstacksym",
    "+addr,+data_src,+weight",
    "+brstackoff,+dso",
];

/// The last byte chooses what is done, whether through a pipe, and with which options.
pub fn perf_data(input: &[u8]) {
    let Some((&choice, bytes)) = input.split_last() else { return };
    let (is_piped, option) = (choice & 4 != 0, usize::from(choice >> 3));
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("perf.data");
    std::fs::write(&path, bytes).unwrap();
    let reader = ProfileReader::new().symfs(folder.path()).keep_samples(option % 2 == 0);
    let pipe = || Cursor::new(bytes.to_vec());
    if choice & 3 == 0 {
        let profile = if is_piped { reader.read(pipe()) } else { reader.open(&path) };
        return profile.iter().for_each(|profile| report(profile, option));
    }
    let records = if is_piped { reader.read_records(pipe()) } else { reader.open_records(&path) };
    let Ok(mut records) = records else { return };
    let options = WriteOptions::new();
    match choice & 3 {
        1 => {
            let script = Script::new().header(true).call_graph(option & 4 == 0);
            drop(script.fields(FIELDS[option % 4]).unwrap().write(&mut records, sink()));
        }
        2 => convert(records, &reader, folder.path(), option),
        _ if option % 2 == 0 => BranchReport::read([records])
            .iter()
            .for_each(|report| report.write(Format::Text, &options, sink()).unwrap()),
        _ => MemoryReport::read([records])
            .iter()
            .for_each(|report| report.write(Format::Json, &options, sink()).unwrap()),
    }
}

/// What was converted opens again, with all its samples.
fn convert(records: RecordReader, reader: &ProfileReader, folder: &std::path::Path, option: usize) {
    let converter = Converter::new().compress(option % 4 == 1).for_optimisers(option % 4 == 2);
    let copy = folder.join("copy.data");
    let Ok(conversion) = converter.convert(records, &copy) else { return };
    let profile = reader.clone().split_groups(false).open(&copy).unwrap();
    let samples = profile.events().iter().map(|event| event.total().samples());
    assert_eq!(samples.sum::<u64>(), conversion.samples());
}

/// What was read can be written as folded stacks, and read again.
pub fn folded(input: &[u8]) {
    let Ok(profile) = Profile::from_folded(input) else { return };
    let mut text = Vec::new();
    profile.write(Format::Folded, &WriteOptions::new(), &mut text).unwrap();
    let again = Profile::from_folded(&text[..]).unwrap();
    report(&profile, input.len());
    if let Ok(comparison) = Comparison::new(&again, &profile, &CompareOptions::new()) {
        let format = [Format::Text, Format::Svg, Format::Json][input.len() % 3];
        drop(comparison.write(format, &WriteOptions::new(), sink()));
    }
}

/// Writes one format, since all of them would take longer than the reading.
fn report(profile: &Profile, option: usize) {
    let format = Format::ALL[option % Format::ALL.len()];
    let is_turned = option / Format::ALL.len() % 2 == 1;
    let profile = profile.filter(&Query::new().fold_recursion(is_turned)).unwrap();
    match profile.write(format, &WriteOptions::new().inverted(is_turned).width(60), sink()) {
        Ok(()) => {}
        Err(error) if error.kind() == sampan::ErrorKind::Unsupported => {}
        Err(error) => panic!("{format}: {error}"),
    }
}
