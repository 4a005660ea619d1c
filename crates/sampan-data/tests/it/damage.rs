//! Recordings that were cut, spoilt or written to a disk that filled up.

use std::cell::{Cell, RefCell};
use std::io::{self, Cursor, Seek, SeekFrom, Write};

use proptest::prelude::*;
use sampan_data::*;

use crate::fixtures::*;
use crate::generate::recording;

const SAMPLE_SIZE: usize = 80;

fn a_recording_cut_at_any_length_gives_every_whole_record_and_a_warning() {
    for write in [write, write_pipe] {
        let records = samples(0..5);
        let bytes = write(&[clock()], &options(false), &records);
        let mut first = Vec::new();
        Encoder::new(&[clock()]).encode(&records[0], &mut first).unwrap();
        assert_eq!(first.len(), SAMPLE_SIZE);
        let start = bytes.windows(SAMPLE_SIZE).position(|window| window == first).unwrap();
        for len in 0..start {
            assert!(open(&bytes[..len]).ok().is_none_or(|reader| drain(reader).0.is_empty()));
        }
        for len in start..bytes.len() {
            let (read, reader) = read(&bytes[..len]);
            assert_eq!(read, records[..((len - start) / SAMPLE_SIZE).min(5)], "{len}");
            // The last section is followed by padding, which nothing misses.
            assert!(
                !reader.is_finished() || len > bytes.len() - 8 && !reader.is_pipe_mode(),
                "{len}"
            );
        }
    }
}

fn a_compressed_recording_cut_at_any_length_gives_a_growing_prefix() {
    let records = samples(0..4);
    let mut writer = Writer::new(Cursor::new(Vec::new()), &[clock()], &options(true)).unwrap();
    for record in &records {
        writer.write(record).and_then(|()| writer.flush()).unwrap();
    }
    let bytes = writer.finish().unwrap().into_inner();
    let prefix =
        |reader| Some(drain(reader).0).filter(|read| records.starts_with(read)).unwrap().len();
    let mut counts: Vec<_> =
        (0..bytes.len()).filter_map(|len| open(&bytes[..len]).ok()).map(prefix).collect();
    counts.dedup();
    assert_eq!(counts, [0, 1, 2, 3, 4]);
}

fn data_size_zero_gives_every_record_and_a_warning() {
    let mut file = Cursor::new(Vec::new());
    let mut writer = Writer::new(&mut file, &[clock()], &options(false)).unwrap();
    samples(0..9).iter().for_each(|record| writer.write(record).unwrap());
    writer.write(&Summary::default().into()).and_then(|()| writer.flush()).unwrap();
    let mut bytes = file.into_inner();
    bytes[48..56].fill(0);
    let (read, reader) = read(&bytes);
    assert_eq!((read, reader.flaws()), (samples(0..9), &[Flaw::Unfinished][..]));
}

fn spoilt_bytes_never_panic() {
    let changes = prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 60);
    check(
        60,
        (recording(), changes, any::<(bool, bool)>()),
        |((events, records), changes, (pipe, compress))| {
            let mut options = options(compress);
            options.metadata.tracepoints.push(tracepoint().0);
            let sound = if pipe { write_pipe } else { write }(&events, &options, &records);
            for changes in changes.chunks(3) {
                let mut bytes = sound.clone();
                changes.iter().for_each(|(place, byte)| *place.get_mut(&mut bytes) = *byte);
                match open(&bytes) {
                    Ok(mut reader) => assert!(reader.all(|record| record.is_ok())),
                    Err(error) => assert!(!matches!(error, Error::Io(_)), "{error}"),
                }
            }
        },
    );
}

fn what_is_not_a_recording_is_named() {
    let message = |bytes: &[u8]| open(bytes).err().unwrap().to_string();
    assert!(message(b"").starts_with("not a recording: it is empty; make one with"));
    assert!(message(b"\x7fELF\x02\x01\x01").contains("it is a program"));
    assert!(message(b"main;work 12\n").contains("does not start as a perf.data"));
    assert!(Reader::open("/").err().unwrap().to_string().contains("it is a folder"));
}

/// A file that cannot grow past `room`, and that is looked at after every write.
struct Disk<'a> {
    file: &'a RefCell<Cursor<Vec<u8>>>,
    room: &'a Cell<u64>,
    watch: &'a dyn Fn(&[u8]),
}

impl Write for Disk<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut file = self.file.borrow_mut();
        let len = bytes.len().min(self.room.get().saturating_sub(file.position()) as usize);
        if len == 0 {
            return Err(io::ErrorKind::StorageFull.into());
        }
        file.write(&bytes[..len]).inspect(|_| (self.watch)(file.get_ref()))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Seek for Disk<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.file.borrow_mut().seek(to)
    }
}

fn a_full_disk_leaves_every_flushed_record_and_writing_can_resume() {
    for compress in [false, true] {
        let (file, room, flushed) = (RefCell::default(), Cell::new(u64::MAX), Cell::new(0));
        let watch = |bytes: &[u8]| {
            if flushed.get() > 0 {
                let (read, reader) = read(bytes);
                assert!(read.starts_with(&samples(0..flushed.get())));
                assert!(reader.flaws().iter().all(|warning| *warning == Flaw::Unfinished));
            }
        };
        let disk = Disk { file: &file, room: &room, watch: &watch };
        let mut writer = Writer::new(disk, &[clock()], &options(compress)).unwrap();
        room.set(writer.bytes_written());
        for time in 0..6 {
            writer.write_sample(&sample(time)).unwrap();
            while writer.flush().is_err() {
                room.set(room.get() + 13);
            }
            flushed.set(time + 1);
        }
        assert!(writer.finish().is_err());
        assert_eq!(read(file.borrow().get_ref()).0, samples(0..6));
    }
}

sampan_testkit::tests![
    a_recording_cut_at_any_length_gives_every_whole_record_and_a_warning,
    a_compressed_recording_cut_at_any_length_gives_a_growing_prefix,
    data_size_zero_gives_every_record_and_a_warning,
    spoilt_bytes_never_panic,
    what_is_not_a_recording_is_named,
    a_full_disk_leaves_every_flushed_record_and_writing_can_resume,
];
