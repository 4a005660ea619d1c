use super::*;

const PID: u32 = 7;

fn header(padding: u32) -> Vec<u8> {
    [MAGIC, 1, 40, 62, padding, PID, 0, 0, 0, 0].map(u32::to_le_bytes).concat()
}

fn record(kind: u32, words: &[u64], rest: &[u8]) -> Vec<u8> {
    let size = (16 + 8 * words.len() + rest.len()) as u64;
    let words = [&[size << 32 | u64::from(kind), 5], words].concat();
    words.into_iter().flat_map(u64::to_le_bytes).chain(rest.iter().copied()).collect()
}

fn load(pid: u32, address: u64, name: &str) -> Vec<u8> {
    let rest = [name.as_bytes(), &[0; 0x101]].concat();
    record(JIT_CODE_LOAD, &[pid.into(), address, address, 0x100, 0], &rest)
}

fn lines(address: u64, entries: &[(u64, u64, &[u8])]) -> Vec<u8> {
    let entry = |&(offset, line, path): &(u64, u64, &[u8])| {
        [&(address + offset).to_le_bytes(), &line.to_le_bytes(), path, &[0]].concat()
    };
    let rest: Vec<_> = entries.iter().flat_map(entry).collect();
    record(JIT_CODE_DEBUG_INFO, &[address, entries.len() as u64], &rest)
}

/// Each function as the frames at three of its offsets, each move, and how the reading ended.
fn read(parser: &mut JitDumpParser, file: &[u8]) -> Vec<String> {
    let (file, mut items) = (Bytes::copy_from_slice(file), Vec::new());
    let end = loop {
        match parser.next(&file) {
            JitDumpItem::Change(_, JitChange::Load(_, function)) => {
                let place = |offset| match function.frame(offset) {
                    NamedFrame { file: Some(file), line: Some(line), .. } => {
                        format!("{file}:{line}")
                    }
                    _ => "-".into(),
                };
                items.push(format!("{} {}", function.name, [0, 0x10, 0x50].map(place).join(" ")));
            }
            JitDumpItem::Change(_, JitChange::Move(from, to)) => {
                items.push(format!("{from} {to:?}"))
            }
            JitDumpItem::Other => {}
            JitDumpItem::End => break "end",
            JitDumpItem::Unfinished => break "unfinished",
            JitDumpItem::Damaged => break "damaged",
        }
    };
    items.push(end.into());
    items
}

fn read_whole(records: &[Vec<u8>]) -> Vec<String> {
    read(&mut JitDumpParser::default(), &records.concat())
}

#[test]
fn a_file_that_grows_by_bytes_gives_each_change_once() {
    let records = [
        header(0),
        lines(0x1000, &[(0, 1, b"a.c"), (0x10, 2, b"\xff"), (0x20, 0, b"a.c")]),
        lines(0x2000, &[(0x11, 9, b"b.c")]),
        record(99, &[1], b""),
        load(PID, 0x1000, "first"),
        load(PID + 1, 0x3000, "of a child"),
        load(PID, 0x2000, "second"),
        record(JIT_CODE_MOVE, &[PID.into(), 0, 10, 20, 5, 0], b""),
    ];
    let (file, mut parser) = (records.concat(), JitDumpParser::default());
    let mut items: Vec<_> =
        (0..=file.len()).flat_map(|len| read(&mut parser, &file[..len])).collect();
    assert_eq!(items.extract_if(.., |item| item == "end").count(), records.len());
    items.retain(|item| item != "unfinished");
    assert_eq!(items, ["first a.c:1 a.c:2 -", "second - - b.c:9", "10 20..25"]);
}

#[test]
fn the_bias_of_v8_and_llvm_is_taken_off_the_lines() {
    let function = |first| {
        [lines(0x1000, &[(first, 1, b"a"), (0x50, 2, b"a")]), load(PID, 0x1000, "f")].concat()
    };
    assert_eq!(read_whole(&[header(V8_PADDING), function(0x41)])[0], "f - a:2 a:2");
    assert_eq!(read_whole(&[header(0), function(0x40)])[0], "f a:1 a:2 a:2");
    assert_eq!(read_whole(&[header(0), function(0), function(0x40)])[1], "f - - a:2");
}

#[test]
fn a_table_that_does_not_fit_its_function_gives_no_lines() {
    for second in [(0x200, 2, &b"a"[..]), (8, 2, b"\xc1l\x03")] {
        let records = [header(0), lines(0x1000, &[(0, 1, b"a"), second]), load(PID, 0x1000, "f")];
        assert_eq!(read_whole(&records), ["f - - -", "end"]);
    }
}

#[test]
fn zeros_are_the_end_and_nonsense_is_damage() {
    assert_eq!(read_whole(&[header(0), vec![0; 100]]), ["end"]);
    assert_eq!(read_whole(&[vec![1; 100]]), ["damaged"]);
    for bad in [[2, 8, 0, 0].map(u32::to_le_bytes).concat(), load(PID, u64::MAX, "wraps")] {
        assert_eq!(read_whole(&[header(0), bad, load(PID, 0, "later")]), ["damaged"]);
    }
    let mut parser = JitDumpParser::default();
    read(&mut parser, &[header(0), load(PID, 0, "f")].concat());
    assert_eq!(read(&mut parser, &header(0)), ["damaged"]);
}
