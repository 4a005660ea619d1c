//! Finding the sampled thread among Ruby's, and their names.

use sampan_capture::{Inputs, ProcessMemory};
use sampan_testkit::{tests, wait_until};

use super::{
    checked_stack, count_within, each_ruby, names_classes, native_calls, own_names, stack_with_sp,
    start, thread_of,
};
use crate::live::{Live, Stack};

fn each_thread_has_its_own_frames_also_after_fork() {
    each_ruby(|ruby| {
        let has_classes = names_classes(ruby);
        let (mut live, lines) = start(ruby, &[], "threads.rb");
        let first = checked_stack(&mut live, &lines[0], has_classes);
        assert_eq!(first.names(), ["Object#halt", "block in <main>"]);

        // The workers, then the child's two threads, and then the parent again.
        for expected in [
            &["Worker#nap", "Worker#take", "Worker#nap", "Object#halt"][..],
            &["Worker#nap", "Object#halt"],
            &["Object#halt"],
        ] {
            let reports = live.next();
            // The second time, each thread is remembered.
            for _ in 0..2 {
                let innermost = |it: &String| {
                    own_names(&checked_stack(&mut live, it, has_classes))[0].to_owned()
                };
                assert_eq!(reports.iter().map(innermost).collect::<Vec<_>>(), expected);
            }
        }
    });
}

fn a_thread_is_unknown_unless_it_is_surely_found_or_surely_not_rubys() {
    each_ruby(|ruby| {
        let (mut live, _) = start(ruby, &[], "threads.rb");
        let thread = thread_of(&live.next()[1]);
        let (expected, inputs) = (live.blocked_stack(thread), live.inputs(thread));
        let mut stack = |inputs| {
            live.forget();
            live.stack_in(&inputs, &mut ProcessMemory::new(thread))
        };
        let by_id = Inputs { thread_pointer: 0, inner_tid: inputs.tid, ..inputs };
        assert_eq!(stack(by_id), expected);
        assert_eq!(stack(Inputs { inner_tid: 1, ..by_id }), Stack::default());
        let foreign = Inputs { thread_pointer: 1 << 20, ..inputs };
        assert_eq!(stack(foreign), Stack { is_whole: true, ..Stack::default() });
        let on_another_stack = Inputs { sp: 1 << 20, ..inputs };
        assert_eq!(stack(on_another_stack), Stack::default());
    });
}

fn a_thread_of_another_ractor_is_found() {
    each_ruby(|ruby| {
        let (mut live, _) = start(ruby, &[], "ractor.rb");
        let stacks: Vec<_> = live.while_stopped(|live| {
            live.threads().into_iter().map(|thread| stack_with_sp(live, thread)).collect()
        });
        assert!(stacks.iter().all(|stack| stack.is_whole), "{stacks:?}");
        let names: Vec<_> = stacks.iter().map(own_names).filter(|it| !it.is_empty()).collect();
        assert_eq!(names, [&["<main>"][..], &["Object#inside", "block in <main>"]]);
    });
}

fn threads_have_their_names() {
    each_ruby(|ruby| {
        let (mut live, _) = start(ruby, &[], "threads.rb");
        let threads: Vec<_> = live.next().iter().map(|report| thread_of(report)).collect();
        let names = live.runtime.thread_names(&mut live.memory(), live.bias);
        let texts: Vec<_> = names.iter().map(|it| it.name.as_str()).collect();
        assert_eq!(texts, ["näp", "a name that is too long for the kernel"]);
        for (name, thread) in names.iter().zip(threads) {
            assert_eq!(name.inner_tid, u64::from(thread.get()));
            let distance = name.pthread.abs_diff(live.inputs(thread).thread_pointer);
            assert!(distance < Inputs::THREAD_POINTER_RANGE);
        }
    });
}

fn a_thread_that_wants_the_gvl_is_in_a_lock_wait_and_one_that_sleeps_is_not() {
    each_ruby(|ruby| {
        let (mut live, reports) = start(ruby, &[], "contended.rb");
        let [sleeper, reader, spinner] = [0, 1, 2].map(|index| thread_of(&reports[index]));
        let is_waiting = |live: &Live, thread| {
            count_within(&native_calls(live, thread), live.runtime.lock_waits()) > 0
        };
        wait_until("a thread to lose its turn", || is_waiting(&live, spinner));
        wait_until("a thread to read", || !is_waiting(&live, reader));
        assert!(!is_waiting(&live, sleeper));
        live.child.send_line("");
        wait_until("a thread to return from a call", || is_waiting(&live, reader));
    });
}

tests![
    a_thread_that_wants_the_gvl_is_in_a_lock_wait_and_one_that_sleeps_is_not,
    each_thread_has_its_own_frames_also_after_fork,
    a_thread_is_unknown_unless_it_is_surely_found_or_surely_not_rubys,
    a_thread_of_another_ractor_is_found,
    threads_have_their_names,
];
