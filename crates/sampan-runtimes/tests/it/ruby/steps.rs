//! A program that is read at every one of its instructions.

#![allow(unsafe_code, reason = "ptrace")]

use std::ptr::null_mut;

use sampan_testkit::tests;

use super::{each_ruby, modes, own_frames, start, without_class};

const MOST_STEPS: usize = 200_000;

/// Each line of steps.rb that calls a function of its own, with that function.
const CALLS: [(u32, &str); 7] = [
    (10, "wide"),
    (11, "narrow"),
    (12, "wide"),
    (14, "escape"),
    (15, "narrow"),
    (16, "escape"),
    (17, "wide"),
];

fn trace(request: libc::c_uint, pid: libc::pid_t) {
    // SAFETY: these requests take no pointer.
    assert_eq!(unsafe { libc::ptrace(request, pid, null_mut::<u8>(), null_mut::<u8>()) }, 0);
}

fn trace_and_wait(request: libc::c_uint, pid: libc::pid_t) {
    trace(request, pid);
    // SAFETY: the status may be null.
    assert_eq!(unsafe { libc::waitpid(pid, null_mut(), libc::__WALL) }, pid);
}

fn no_instruction_shows_a_call_that_has_returned() {
    each_ruby(|ruby| {
        for flags in modes(ruby) {
            let (mut live, _) = start(ruby, &flags, "steps.rb");
            let pid = live.pid.get() as libc::pid_t;
            trace(libc::PTRACE_SEIZE, pid);
            trace_and_wait(libc::PTRACE_INTERRUPT, pid);
            live.child.send_line("");
            let mut seen = Vec::new();
            for _ in 0..MOST_STEPS {
                if seen.len() > CALLS.len() {
                    break;
                }
                trace_and_wait(libc::PTRACE_SINGLESTEP, pid);
                let stack = live.stack(live.pid.main_thread());
                if let [callee, round, _] = own_frames(&stack)[..]
                    && callee.name != "?"
                {
                    seen.push((round.line, without_class(&callee.name)));
                    seen.dedup();
                }
            }
            trace(libc::PTRACE_DETACH, pid);
            let expected = CALLS.iter().chain(&CALLS[..1]).map(|&(line, name)| (line, name.into()));
            assert_eq!(seen, Vec::from_iter(expected), "{flags:?}");
        }
    });
}

tests![no_instruction_shows_a_call_that_has_returned];
