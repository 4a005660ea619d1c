//! Stops a busy Python anywhere, and accepts only the stacks that its source allows.

use std::collections::HashSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use sampan_testkit::{Child, compile_c_file, require_root, stress_time};

use super::{for_each_python, script};
use crate::live::{Live, Stack};

#[derive(Default)]
struct Judge {
    source: Vec<String>,
    /// That of the outermost run, which never changes.
    root_anchor: u64,
    seen: HashSet<String>,
    stacks: usize,
    unknown: usize,
}

impl Judge {
    fn start(python: &Path) -> (Self, Live) {
        let source = fs::read_to_string(script("busy.py")).unwrap();
        let (mut live, _) = Live::start(Command::new(python).arg("-S").arg(script("busy.py")));
        let is_busy = |live: &mut Live| live.stack(live.pid.main_thread()).frames.len() > 1;
        sampan_testkit::wait_until("the first call", || live.while_stopped(is_busy));
        (Self { source: source.lines().map(String::from).collect(), ..Self::default() }, live)
    }

    fn check(&mut self, stack: &Stack) {
        let is_known = !stack.names().contains(&"?");
        self.stacks += 1;
        self.unknown += usize::from(!is_known);
        for pair in stack.frames.windows(2).filter(|pair| pair.iter().all(|it| it.name != "?")) {
            let line = self.source.get((pair[1].line as usize).wrapping_sub(1));
            let callees = line.and_then(|line| line.split_once("# ")).unwrap_or_default().1;
            assert!(callees.split(' ').any(|callee| callee == pair[0].name), "{stack:#?}");
        }
        if is_known {
            assert!(stack.is_whole && stack.names().ends_with(&["main", "<module>"]), "{stack:#?}");
            let anchor = stack.runs.last().unwrap().anchor;
            self.root_anchor = if self.root_anchor == 0 { anchor } else { self.root_anchor };
            assert!(anchor == 0 || anchor == self.root_anchor, "{stack:#?}");
            self.seen.insert(stack.names().join(" "));
        }
    }

    fn finish(self) {
        let Self { stacks, unknown, seen, .. } = self;
        println!("{stacks} stacks, {} distinct, {unknown} with an unknown frame", seen.len());
        assert!(seen.len() >= 2 && unknown * 2 < stacks);
    }
}

fn a_python_that_is_stopped_anywhere_has_a_possible_stack() {
    for_each_python(|python| {
        let (mut judge, mut live) = Judge::start(python);
        for _ in 0..150 * stress_time().as_secs() {
            judge.check(&live.while_stopped(|live| live.stack(live.pid.main_thread())));
            std::thread::sleep(std::time::Duration::from_micros(100));
        }
        judge.finish();
    });
}

/// One round of the program takes some 20,000 instructions.
fn so_has_one_that_is_stopped_at_each_instruction() {
    require_root();
    let steps = compile_c_file(script("steps.c"), &[]);
    for_each_python(|python| {
        let (mut judge, mut live) = Judge::start(python);
        let mut stepper = Child::piped(Command::new(&steps).arg(live.pid.to_string()));
        let (thread, mut memory) = (live.pid.main_thread(), live.memory());
        let inputs = live.inputs(thread);
        // The first steps may all lie in one call.
        while judge.stacks < 2000 * stress_time().as_secs() as usize
            || judge.seen.len() < 2 && judge.stacks < 200_000
        {
            stepper.read_line();
            memory.renew(thread);
            judge.check(&live.stack_in(&inputs, &mut memory));
            stepper.send_line("");
        }
        judge.finish();
    });
}

sampan_testkit::tests![
    a_python_that_is_stopped_anywhere_has_a_possible_stack,
    so_has_one_that_is_stopped_at_each_instruction,
];
