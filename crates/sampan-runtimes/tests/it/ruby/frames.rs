//! The names, files, lines and runs of Ruby's frames.

use std::process::Command;

use sampan_capture::Segments;
use sampan_stack::elf::Svma;
use sampan_testkit::tests;

use super::{
    checked_stack, count_within, each_ruby, modes, names_classes, native_calls, own_frames,
    own_names, program, start,
};
use crate::live::{Live, Recorded};

/// The callers of `halt` at each stop of places.rb, but for the last.
const PLACES: &[&[&str]] = &[
    &[
        "block (2 levels) in Syntax::Parser#feed",
        "block in Syntax::Parser#feed",
        "Syntax::Parser#feed",
        "Syntax::Parser.parse",
        "<main>",
    ],
    &[
        "block (2 levels) in Syntax::Parser#feed",
        "block in Syntax::Parser#feed",
        "Syntax::Parser#feed",
        "<main>",
    ],
    &["Walkable#walk", "<main>"],
    &["Walkable.start", "<main>"],
    &["Walkable.shared", "<main>"],
    &["Syntax::Parser.build", "<main>"],
    &["block in Syntax::Parser#compare", "Syntax::Parser#compare", "<main>"],
    &["Syntax::Parser#match", "<main>"],
    &["Syntax::Parser#recover", "<main>"],
    &[
        "block in Syntax::Parser#evaluate",
        "Syntax::Parser#evaluate",
        "Syntax::Parser#evaluate",
        "<main>",
    ],
    &["Walkable#walk", "block in Syntax::Parser#inside_fiber"],
    &["block in Syntax::Parser#later", "<main>"],
    &["block in <class:Parser>", "<main>"],
    &["Größe#測る", "<main>"],
    &["Point#move", "<main>"],
    &["anonymous", "<main>"],
    &["own", "<main>"],
    &["<class:Body>", "<main>"],
];

fn each_kind_of_frame_has_its_name_and_line() {
    each_ruby(|ruby| {
        let has_classes = names_classes(ruby);
        for flags in modes(ruby) {
            println!("{flags:?}");
            let (mut live, mut lines) = start(ruby, &flags, "places.rb");
            for &callers in PLACES {
                let stack = checked_stack(&mut live, &lines[0], has_classes);
                assert_eq!(own_names(&stack), [&["Object#halt"], callers].concat());
                lines = live.next();
            }
            let deep = checked_stack(&mut live, &lines[0], has_classes);
            assert_eq!(own_names(&deep)[1..1002], ["Syntax::Parser#descend"; 1001]);
        }
    });
}

fn a_function_has_its_real_path_and_first_line() {
    each_ruby(|ruby| {
        let mut command = Command::new(ruby);
        command.args(["--disable-gems", "places.rb"]).current_dir(program("."));
        let (mut live, lines) = Live::start(&mut command);
        let stack = checked_stack(&mut live, &lines[0], names_classes(ruby));
        let places: Vec<_> =
            own_frames(&stack).iter().map(|it| (it.file.clone().into(), it.first_line)).collect();
        let expected = [("halt.rb", 17), ("places.rb", 22), ("places.rb", 21), ("places.rb", 20)];
        assert_eq!(expected.map(|(file, line)| (program(file), line)), places[..4]);
    });
}

fn every_line_of_a_long_method_is_found() {
    each_ruby(|ruby| {
        let has_classes = names_classes(ruby);
        let (mut live, mut lines) = start(ruby, &[], "long_method.rb");
        for line in 2..301 {
            assert_eq!(checked_stack(&mut live, &lines[0], has_classes).frames[1].line, line);
            lines = live.next();
        }
    });
}

fn code_that_is_evaluated_and_freed_keeps_its_own_names() {
    each_ruby(|ruby| {
        let has_classes = names_classes(ruby);
        let (mut live, mut lines) = start(ruby, &[], "evaluated.rb");
        for round in 0..59 {
            let script = checked_stack(&mut live, &lines[0], has_classes).frames.remove(1);
            assert_eq!(script.file, format!("{}script{round:03}", "folder/".repeat(20)));
            lines = live.next();
            let method = checked_stack(&mut live, &lines[0], has_classes).frames.remove(1);
            assert_eq!(method.name, format!("C{round:03}#m{round:03}"));
            assert_eq!((method.file, method.first_line), (format!("class{round:03}"), round + 1));
            lines = live.next();
        }
    });
}

fn there_is_one_run_for_each_native_frame_of_the_evaluator() {
    each_ruby(|ruby| {
        let has_classes = names_classes(ruby);
        let (mut live, mut lines) = start(ruby, &[], "places.rb");
        for _ in PLACES {
            let runs = checked_stack(&mut live, &lines[0], has_classes).runs;
            let calls = native_calls(&live, live.pid.main_thread());
            assert_eq!(runs.len(), count_within(&calls, live.runtime.evaluator()), "{}", lines[0]);
            lines = live.next();
        }
    });
}

fn names_in_the_binary_are_read_from_its_file() {
    each_ruby(|ruby| {
        let (mut live, _) = start(ruby, &[], "places.rb");
        let thread = live.pid.main_thread();
        let (expected, inputs) = (live.blocked_stack(thread), live.inputs(thread));
        let mut recorded = Recorded(live.memory(), Segments::default());
        live.forget();
        live.stack_in(&inputs, &mut recorded);
        let rodata = live.program.elf().section_by_name(".rodata").unwrap();
        let mut image = recorded.1;
        image.0.retain(|(address, _)| !rodata.contains(Svma(address.wrapping_sub(live.bias))));
        live.forget();
        assert_eq!(live.stack_in(&inputs, &mut image), expected);
        assert_eq!(expected.names().last(), Some(&"<main>"));
    });
}

tests![
    names_in_the_binary_are_read_from_its_file,
    each_kind_of_frame_has_its_name_and_line,
    a_function_has_its_real_path_and_first_line,
    every_line_of_a_long_method_is_found,
    code_that_is_evaluated_and_freed_keeps_its_own_names,
    there_is_one_run_for_each_native_frame_of_the_evaluator,
];
