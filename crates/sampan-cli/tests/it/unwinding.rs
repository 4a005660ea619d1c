//! Whether stacks past the kernel's copy are right, and are marked as what they are.

use sampan_data::{Reader, Record, StackQuality, Truncation, context};
use sampan_testkit::{program, sampan, scratch, succeed};

/// How many of a program's samples were of each kind.
#[derive(Debug, Default)]
struct Tally {
    complete: usize,
    inferred: usize,
    truncated: usize,
    wrong_complete: usize,
    wrong_inferred: usize,
}

/// Records `deep_recursion`, whose leaves tell the hash of the frame-pointer chain above them.
///
/// With a `seed`, the samples are of the page faults that it takes, and so depend on no clock.
fn tally(manner: &str, infer: bool, seed: Option<u32>) -> Tally {
    /// The most bytes of a leaf.
    const LEAF: u64 = 64;
    /// `_start` and the C library's two frames lie outside the hashed chain.
    const START_FRAMES: usize = 3;
    let recording = scratch().join("perf.data");
    let mut record = sampan();
    record
        .args(["record", "-o"])
        .arg(&recording)
        .args(if seed.is_some() { &["-e", "page-faults", "-c", "1"][..] } else { &["-F", "3000"] })
        .args(if infer { &["--infer-stacks", "--call-graph=dwarf,65528"][..] } else { &[] });
    record
        .arg("--")
        .arg(program("deep_recursion"))
        .arg(manner)
        .args(seed.map(|seed| seed.to_string()));
    let printed = succeed(&mut record).stdout;
    let leaves: Vec<u64> = printed.lines().map(|line| line.parse().unwrap()).collect();

    let mut tally = Tally::default();
    for record in Reader::open(&recording).unwrap() {
        let Record::Sample(sample) = record.unwrap() else { continue };
        let Some(chain) = sample.callchain.strip_prefix(&[context::USER]) else { continue };
        let Some(leaf) = leaves.iter().position(|&leaf| chain[0].wrapping_sub(leaf) < LEAF) else {
            continue;
        };
        let (count, wrong) = match sample.quality {
            StackQuality::Complete => (&mut tally.complete, &mut tally.wrong_complete),
            StackQuality::Inferred => (&mut tally.inferred, &mut tally.wrong_inferred),
            // How many are shed depends on the speed of the build and the machine.
            StackQuality::Truncated(Truncation::Shed) => continue,
            _ => {
                tally.truncated += 1;
                continue;
            }
        };
        let hash = chain[2..chain.len() - START_FRAMES].iter().fold(0u32, |hash, &address| {
            (hash ^ address as u32).wrapping_mul(2_654_435_761).wrapping_add(hash >> 15)
        });
        *count += 1;
        *wrong += usize::from(hash as usize >> 26 != leaf);
    }
    eprintln!("{tally:?}");
    assert!(tally.complete > 100 && (!infer || tally.inferred + tally.truncated > 500));
    assert_eq!(tally.wrong_complete, 0);
    tally
}

fn varied_recursion_is_mostly_joined_and_rightly() {
    let tally = tally("varied", true, None);
    assert!(tally.inferred > 2 * tally.truncated);
    assert!(tally.wrong_inferred * 100 < tally.inferred);
}

/// One recording has only a few dozen joins, too few to tell 2% of mistakes from none.
fn assert_at_most_one_join_in_100_is_wrong(manner: &str) {
    const ENOUGH: usize = 300;
    let (mut wrong, mut inferred) = (0, 0);
    for seed in 1..=40 {
        let tally = tally(manner, true, Some(seed));
        (wrong, inferred) = (wrong + tally.wrong_inferred, inferred + tally.inferred);
        if inferred >= ENOUGH {
            break;
        }
    }
    assert!(inferred >= ENOUGH && wrong * 100 <= inferred, "{wrong} of {inferred}");
}

fn by_default_each_stack_is_right_or_truncated() {
    let tally = tally("varied", false, None);
    assert_eq!(tally.inferred, 0);
    assert!(!sampan_testkit::is_root() || tally.truncated * 10 < tally.complete);
}

fn recursion_through_equal_frames_is_not_joined_wrongly() {
    assert_at_most_one_join_in_100_is_wrong("alike");
}

fn equal_recursion_under_two_callers_is_not_joined_wrongly() {
    assert_at_most_one_join_in_100_is_wrong("variants");
}

sampan_testkit::tests![
    by_default_each_stack_is_right_or_truncated.as_each_user(),
    varied_recursion_is_mostly_joined_and_rightly.as_each_user(),
    recursion_through_equal_frames_is_not_joined_wrongly,
    equal_recursion_under_two_callers_is_not_joined_wrongly,
];
