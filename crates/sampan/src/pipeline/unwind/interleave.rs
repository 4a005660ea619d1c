//! Merges the frames of a language runtime into a native call chain, in their true order.
//!
//! Each run of them goes just outside the native frame of the evaluator call that runs it. The chain keeps every native
//! frame, and it is reports that hide the interpreter's own.

use std::ops::Range;

use sampan_runtimes::RuntimeStack;

use crate::symbolize::RuntimeFrame;

/// What the merge needs to know of a native stack. Frames are given by their index, innermost first.
pub(super) struct NativeStack<'a> {
    pub(super) len: usize,
    /// Those of the frames that were unwound.
    pub(super) stack_pointers: &'a [u64],
    pub(super) evaluators: &'a [usize],
    /// The frame in which the thread waits for the runtime's lock.
    pub(super) lock_wait: Option<usize>,
    pub(super) is_whole: bool,
}

/// A frame of the merged stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Merged {
    Native(usize),
    /// Native frames that could not be unwound, or whose place is not known.
    UnknownNative,
    Runtime(RuntimeFrame),
}

/// Where the runs go.
enum Order {
    /// The evaluator's frame for each of the first runs. The others lie beyond the end of the native stack.
    Tied(Vec<usize>),
    /// The runs cannot be told apart, so the native frames between them are left out.
    Loose,
    /// The capture contradicts the native stack.
    Unknown,
}

/// Gives the merged frames, innermost first. Without a `runtime` stack, each evaluator runs unknown frames.
pub(super) fn interleave(
    native: &NativeStack,
    runtime: Option<&RuntimeStack>,
    merged: &mut Vec<Merged>,
) {
    merged.clear();
    let natives = |merged: &mut Vec<Merged>,
                   frames: Range<usize>,
                   is_unknown: &dyn Fn(usize) -> bool| {
        for index in frames {
            merged.push(Merged::Native(index));
            merged.extend(
                (native.lock_wait == Some(index))
                    .then_some(Merged::Runtime(RuntimeFrame::LockWait)),
            );
            let is_unknown = native.evaluators.binary_search(&index).is_ok() && is_unknown(index);
            merged.extend(is_unknown.then_some(Merged::Runtime(RuntimeFrame::Unknown)));
        }
    };
    let (stack, order) = match runtime.map(|stack| (stack, order(native, stack))) {
        None | Some((_, Order::Unknown)) => return natives(merged, 0..native.len, &|_| true),
        Some(found) => found,
    };
    let frames = |merged: &mut Vec<Merged>, range: Range<usize>| {
        let is_last = range.end == stack.frames.len() && !range.is_empty();
        merged.extend(stack.frames[range].iter().map(|&it| Merged::Runtime(RuntimeFrame::of(it))));
        merged
            .extend((is_last && !stack.is_whole).then_some(Merged::Runtime(RuntimeFrame::Unknown)));
    };
    let (mut next_native, mut next_frame) = (0, 0);
    let Order::Tied(places) = order else {
        let (inner, outer) = (native.evaluators[0], native.evaluators[native.evaluators.len() - 1]);
        natives(merged, 0..inner + 1, &|_| false);
        frames(merged, 0..stack.frames.len());
        return natives(
            merged,
            if native.is_whole { outer + 1 } else { native.len }..native.len,
            &|_| false,
        );
    };
    for (&place, run) in places.iter().zip(&stack.runs) {
        // An evaluator further in that has no run is in its prologue or its epilogue.
        natives(merged, next_native..(place + 1).max(next_native), &|_| false);
        frames(merged, next_frame..run.end);
        (next_native, next_frame) = (place + 1, run.end);
    }
    // One further out runs frames that the capture did not reach, such as those of another greenlet.
    let is_beyond = next_frame < stack.frames.len();
    let innermost =
        native.evaluators.first().copied().filter(|_| places.is_empty() && stack.is_whole);
    natives(merged, next_native..native.len, &|index| !is_beyond && Some(index) != innermost);
    if is_beyond {
        merged.push(Merged::UnknownNative);
        frames(merged, next_frame..stack.frames.len());
    }
}

fn order(native: &NativeStack, stack: &RuntimeStack) -> Order {
    let NativeStack { evaluators, stack_pointers, .. } = native;
    if stack.runs.first().is_some_and(|run| run.anchor != 0) {
        let mut places: Vec<usize> = Vec::new();
        for run in &stack.runs {
            let from = places.last().map_or(0, |place| place + 1);
            let holds = |&index: &usize| {
                (stack_pointers[index]..stack_pointers[index + 1]).contains(&run.anchor)
            };
            let place = match run.anchor {
                0 => evaluators.iter().copied().find(|&index| index >= from),
                _ => (from..stack_pointers.len().saturating_sub(1)).find(holds),
            };
            match place {
                Some(place) => places.push(place),
                None if native.is_whole && stack_pointers.len() >= native.len => {
                    return Order::Unknown;
                }
                None => break,
            }
        }
        return Order::Tied(places);
    }
    match evaluators.len().checked_sub(stack.runs.len()) {
        _ if stack.runs.is_empty() => Order::Tied(Vec::new()),
        // Some runtimes have one set of frames for the process, which are not this thread's.
        _ if evaluators.is_empty() && native.is_whole => Order::Unknown,
        _ if evaluators.is_empty() => Order::Tied(Vec::new()),
        Some(spare @ (0 | 1)) if native.is_whole && stack.is_whole => {
            Order::Tied(evaluators[spare..].to_vec())
        }
        _ => Order::Loose,
    }
}

#[cfg(test)]
mod tests {
    use sampan_runtimes::{Frame, Run};

    use super::*;

    /// `native` has a letter for each frame of 100 bytes, innermost first: `E` is the evaluator, and a last `.` says that
    /// it is truncated. Each run is its functions, as digits, and its anchor.
    fn merge(native: &str, runs: Option<&[(&str, u64)]>) -> String {
        let letters: Vec<_> = native.trim_end_matches('.').chars().collect();
        let stack_pointers = &Vec::from_iter((1..=letters.len() as u64).map(|index| 100 * index));
        let evaluators = &Vec::from_iter((0..letters.len()).filter(|&index| letters[index] == 'E'));
        let (lock_wait, is_whole) = (native.find('L'), !native.ends_with('.'));
        let native =
            NativeStack { len: letters.len(), stack_pointers, evaluators, lock_wait, is_whole };
        let mut stack = RuntimeStack { is_whole: true, ..RuntimeStack::default() };
        for &(functions, anchor) in runs.unwrap_or_default() {
            stack.is_whole = !functions.ends_with('.');
            let digits = functions.trim_end_matches('.').chars();
            stack
                .frames
                .extend(digits.map(|digit| Frame { function: digit.to_digit(10), line: 0 }));
            stack.runs.push(Run { end: stack.frames.len(), anchor });
        }
        let mut merged = Vec::new();
        interleave(&native, runs.map(|_| &stack), &mut merged);
        let letter = |frame| match frame {
            Merged::Native(index) => letters[index],
            Merged::UnknownNative => '_',
            Merged::Runtime(RuntimeFrame::Call { function, .. }) => {
                char::from_digit(function, 10).unwrap()
            }
            Merged::Runtime(RuntimeFrame::Unknown) => '?',
            Merged::Runtime(RuntimeFrame::LockWait) => '!',
        };
        merged.into_iter().map(letter).collect()
    }

    #[test]
    fn each_run_goes_outside_the_native_frame_that_holds_its_anchor() {
        assert_eq!(merge("aEbEc", Some(&[("12", 250), ("3", 400)])), "aE12bE3c");
        assert_eq!(merge("EbEc", Some(&[("3", 399)])), "EbE3c");
        assert_eq!(merge("aLEbEc", Some(&[("1", 300)])), "aL!E1bE?c");
        assert_eq!(merge("aEbEc", Some(&[("12", 250), ("3.", 0)])), "aE12bE3?c");
    }

    #[test]
    fn without_anchors_runs_are_counted_from_the_root() {
        assert_eq!(merge("aEbEc", Some(&[("12", 0), ("3", 0)])), "aE12bE3c");
        assert_eq!(merge("EbEc", Some(&[("3", 0)])), "EbE3c");
        assert_eq!(merge("Ec", Some(&[])), "Ec");
    }

    #[test]
    fn native_frames_whose_place_is_in_doubt_are_left_out() {
        assert_eq!(merge("aEbEc", Some(&[("1", 0), ("2", 0), ("3", 0)])), "aE123c");
        assert_eq!(merge("aEbEc.", Some(&[("1", 0), ("2", 0)])), "aE12");
    }

    #[test]
    fn frames_beyond_a_truncated_native_stack_are_kept() {
        assert_eq!(merge("aEb.", Some(&[("1", 200), ("2", 900)])), "aE1b_2");
        assert_eq!(merge("a.", Some(&[("1", 0)])), "a_1");
    }

    #[test]
    fn a_capture_that_is_missing_or_of_another_stack_gives_unknown_frames() {
        assert_eq!(merge("aEbEc", None), "aE?bE?c");
        assert_eq!(merge("aEc", Some(&[("1", 9000)])), "aE?c");
        assert_eq!(merge("abc", Some(&[("1", 0)])), "abc");
    }
}
