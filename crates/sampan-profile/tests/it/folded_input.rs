//! Reading folded stacks.

use sampan_data::StackQuality;
use sampan_profile::{Format, ModuleKind, Profile};

use crate::example::report;

const PLAIN: &str = "app;[truncated];read_[k] 2\nmy app;main;größe(int, char) 30\n";

fn refolded(input: impl AsRef<[u8]>) -> String {
    report(&Profile::from_folded(input.as_ref()).unwrap(), Format::Folded)
}

fn every_spelling_gives_the_same_stacks() {
    let marked = format!("\u{feff}{}", PLAIN.replace('\n', "\r\n"));
    let spellings: [Vec<u8>; 10] = [
        PLAIN.trim_end().into(),
        PLAIN.replace('\n', "\r").into(),
        PLAIN.replace('\n', "  \n\n \t\n").into(),
        PLAIN.replace(" 2", "\t2").replace(" 30", "   30").into(),
        PLAIN.replace(" 2", " 2.00").replace(" 30", " 3e1").into(),
        PLAIN.replace("my app", "\u{feff}my app").into(),
        format!("# made on day 5\n{PLAIN}").into(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        marked.into(),
    ];
    for spelling in spellings {
        assert_eq!(refolded(&spelling), PLAIN, "{:?}", String::from_utf8_lossy(&spelling));
    }
}

fn a_pair_of_utf_16_units_is_one_character_wherever_it_lies() {
    let text = format!("t;a{} 1\n", "\u{1f600}".repeat(10_000)).repeat(2) + "u;b 1";
    let bytes: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert!(refolded([&[0xff, 0xfe], &bytes[..]].concat()) == refolded(&text));
}

fn utf_16_without_a_mark_is_refused_with_the_cure() {
    for encode in [u16::to_le_bytes, u16::to_be_bytes] {
        let bytes: Vec<u8> = PLAIN.encode_utf16().flat_map(encode).collect();
        let error = Profile::from_folded(&bytes[..]).unwrap_err().to_string();
        assert!(
            error.contains("UTF-16 without a byte-order mark") && error.contains("iconv"),
            "{error}"
        );
    }
}

fn kernel_frames_and_truncation_are_understood() {
    let profile = Profile::from_folded(PLAIN.as_bytes()).unwrap();
    let (stack, cost) = profile.stacks().next().unwrap();
    assert!(matches!(stack.quality(), StackQuality::Truncated(_)));
    let functions: Vec<_> =
        stack.frames().map(|frame| (frame.function().name(), frame.function().kind())).collect();
    assert_eq!((functions, cost.samples()), (vec![("read", ModuleKind::Kernel)], 2));
}

fn weights_are_kept_exactly() {
    assert_eq!(
        refolded("t;a 0.1\nt;a .2\nt;b 1.5e-7\nt;c 1000\n"),
        "t;a 0.3\nt;b 0.00000015\nt;c 1000\n"
    );
    assert_eq!(refolded("t;a 18446744073709551615\n"), "t;a 18446744073709551615\n");
}

fn a_bad_line_is_named_with_its_cause() {
    for (line, cause) in [
        ("t;a", "\"t;a\" has no weight"),
        ("t;a many", "\"many\" is not a weight"),
        ("t;a NaN", "\"NaN\" is not a weight"),
        ("t;a -1", "the weight \"-1\" is negative"),
        ("t;a 1,500", "the weight \"1,500\" is ambiguous"),
        ("t;a 1e30", "the weight \"1e30\" is too large"),
        ("t;\0 1", "this is not text"),
    ] {
        let error = Profile::from_folded(format!("t;a 1\r\n\r\n{line}").as_bytes())
            .unwrap_err()
            .to_string();
        assert!(error.starts_with(&format!("line 3: {cause}")), "{error}");
    }
    assert!(Profile::from_folded(std::io::repeat(0)).is_err());
}

/// Each function with its self and total cost.
fn functions(input: &str) -> String {
    let profile = Profile::from_folded(input.as_bytes()).unwrap();
    let rows = profile.functions().into_iter().map(|row| {
        format!(
            "{} {} {}",
            row.function().name(),
            row.self_cost().period(),
            row.total_cost().period()
        )
    });
    rows.collect::<Vec<_>>().join(", ")
}

fn a_first_field_that_is_no_thread_is_a_function() {
    for (input, expected) in [
        ("main 50\nmain;emit 20\nmain;parse 30\n", "main 50 100, parse 30 30, emit 20 20"),
        ("run 5\nrun;step 3\n", "run 5 8, step 3 3"),
        ("_start;main 5\n", "main 5 5, _start 0 5"),
        ("<module> (a.py:1);f (a.py:2) 5\n", "f (a.py:2) 5 5, <module> (a.py:1) 0 5"),
        ("app;main 5\n", "main 5 5"),
        ("main 1\nmain;_start;main 5\n", "main 5 5, _start 0 5"),
        ("kworker/0:1;f 5\n", "f 5 5"),
    ] {
        assert_eq!(functions(input), expected);
        assert_eq!(refolded(input), input);
    }
}

fn a_weight_without_frames_counts_and_tags_do_not_split_a_function() {
    let input = "<module> (a.py:1);f (a.py:2) 91\n 9\n";
    assert_eq!(Profile::from_folded(input.as_bytes()).unwrap().total().period(), 100);
    assert_eq!(functions(input), "f (a.py:2) 91 91, <module> (a.py:1) 0 91");
    assert_eq!(
        functions("T.run_[j];A.work_[i];A.hash_[j] 70\nT.run_[0];A.work_[1];A.hash_[i] 10\n"),
        "A.hash 80 80, A.work 0 80, T.run 0 80"
    );
    assert_eq!(functions("t;f_[i] 1\nt;f 2\n"), "f 3 3");
}

fn two_weights_and_weights_that_overflow_are_refused() {
    for (input, cause) in [
        ("t;a 30 45\nt;b 10 0\n", "two weights"),
        ("t;a 0 45\n 3 4\nt;b 5 0\n", "two weights"),
        ("t;a 18446744073709551615\nt;b 18446744073709551615\n", "add up to more"),
    ] {
        let error = Profile::from_folded(input.as_bytes()).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    assert_eq!(functions("t;case 1 5\nt;b 2\n"), "case 1 5 5, b 2 2");
}

sampan_testkit::tests![
    a_first_field_that_is_no_thread_is_a_function,
    a_weight_without_frames_counts_and_tags_do_not_split_a_function,
    two_weights_and_weights_that_overflow_are_refused,
    every_spelling_gives_the_same_stacks,
    a_pair_of_utf_16_units_is_one_character_wherever_it_lies,
    utf_16_without_a_mark_is_refused_with_the_cure,
    kernel_frames_and_truncation_are_understood,
    weights_are_kept_exactly,
    a_bad_line_is_named_with_its_cause,
];
