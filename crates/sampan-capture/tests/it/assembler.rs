//! Joining made-up records into captures.

use sampan_capture::Item;
use sampan_capture::bpf::Assembler;
use sampan_data::Tid;
use sampan_testkit::tests;

use crate::bpf::firsts;

const TID: Tid = Tid::new(7);
const SP: u64 = 0x1000;

/// Each record is its number in its capture, its stack pointer, and the first number of its one item.
fn assembled(records: &[[u64; 3]]) -> Assembler {
    let mut assembler = Assembler::default();
    for &[sequence, sp, first] in records {
        let mut raw = [sequence, sp].map(u64::to_le_bytes).concat();
        Item { tag: 16, first, second: 0, bytes: b"abc" }.write(&mut raw);
        // The padding of PERF_SAMPLE_RAW.
        raw.extend([0xff; 4]);
        assembler.add(TID, &raw);
    }
    assembler
}

fn taken(records: &[[u64; 3]], tid: Tid, sp: Option<u64>) -> Vec<u64> {
    let mut assembler = assembled(records);
    let capture = assembler.take(tid, sp);
    assert_eq!(assembler.take(TID, None), []);
    firsts(&capture)
}

fn a_capture_goes_only_to_a_sample_of_its_thread_and_stack_pointer() {
    let records = [[0, SP, 1], [1, SP, 2]];
    assert_eq!(taken(&records, TID, Some(SP)), [1, 2]);
    assert_eq!(taken(&records, TID, None), [1, 2]);
    assert_eq!(taken(&[[0, 0, 1]], TID, Some(SP)), [1]);
    assert_eq!(taken(&records, TID, Some(SP + 8)), []);
    assert_eq!(taken(&records, Tid::new(8), Some(SP)), []);
}

fn a_new_capture_replaces_one_that_had_no_sample() {
    assert_eq!(taken(&[[0, SP, 1], [1, SP, 2], [0, SP, 3]], TID, None), [3]);
}

fn a_capture_with_a_gap_is_dropped() {
    assert_eq!(taken(&[[1, SP, 2]], TID, None), []);
    assert_eq!(taken(&[[0, SP, 1], [2, SP, 3], [3, SP, 4]], TID, None), []);
    assert_eq!(taken(&[[0, SP, 1], [1, SP + 8, 2]], TID, None), []);
    let mut assembler = assembled(&[[0, SP, 1]]);
    assembler.add(TID, &[1, 0, 0]);
    assert_eq!(assembler.take(TID, None), []);
}

tests![
    a_capture_goes_only_to_a_sample_of_its_thread_and_stack_pointer,
    a_new_capture_replaces_one_that_had_no_sample,
    a_capture_with_a_gap_is_dropped,
];
