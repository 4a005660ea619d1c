//! Folded stacks, event names, metrics and lists of symbols that go on and on.

use std::io::{Read, repeat, sink};

use sampan::{CompareOptions, Comparison, Counters, Format, Profile, Query, WriteOptions};
use sampan_data::TracepointFormat;
use sampan_data::limits::{DEEPEST_STACK, LONGEST_ARGUMENT, LONGEST_NAME, MOST_EVENTS};
use sampan_demangle::demangle;
use sampan_event::names;
use sampan_stack::symbols::Kallsyms;

use super::{assert_refused, cap, folded};

fn an_endless_line_is_refused() {
    cap(192);
    let endless = b"t;a 1\r".chain(repeat(b'a'));
    assert_refused(Profile::from_folded(endless), "line 2: it has more than 64 MB");
    // In UTF-16, each two of these bytes are a character that takes three.
    let endless = b"\xff\xfe".chain(repeat(b'a'));
    assert_refused(Profile::from_folded(endless), "line 1: it has more than 64 MB");
}

fn the_deepest_stack_goes_into_every_format_and_a_deeper_one_is_refused() {
    cap(256);
    let line = |depth| format!("t{};leaf 1\n", ";f".repeat(depth - 1));
    let text = line(DEEPEST_STACK) + &line(9);
    let work = || {
        let profile = Profile::from_folded(text.as_bytes()).unwrap();
        assert!(folded(&profile) == text);
        for &format in Format::ALL {
            profile.write(format, &WriteOptions::new(), sink()).unwrap();
        }
        let comparison = Comparison::new(&profile, &profile, &CompareOptions::new()).unwrap();
        comparison.write(Format::Svg, &WriteOptions::new(), sink()).unwrap();
        folded(&profile.filter(&Query::new().fold_recursion(true)).unwrap())
    };
    // So small a stack has no room for a call for each frame.
    let thread = std::thread::Builder::new().stack_size(256 << 10);
    let short = std::thread::scope(|scope| thread.spawn_scoped(scope, work).unwrap().join());
    assert_eq!(short.unwrap(), "t;f;leaf 2\n");
    let deeper = Profile::from_folded(line(DEEPEST_STACK + 1).as_bytes());
    assert_refused(deeper, "line 1: it has more than 65536 frames");
}

fn a_long_name_is_cut() {
    cap(64);
    let name = "<".repeat(1 << 20);
    let profile = Profile::from_folded(format!("t;{name} 1\n").as_bytes()).unwrap();
    assert!(folded(&profile) == format!("t;{} 1\n", &name[..LONGEST_NAME]));
    profile.write(Format::Svg, &WriteOptions::new(), sink()).unwrap();
    assert_eq!(demangle(name.as_bytes()).len(), LONGEST_NAME);
}

fn a_large_exponent_takes_no_time() {
    cap(64);
    let text = "t;a 0e32767\n".repeat(50_000) + "t;a 1e3\n";
    assert_eq!(folded(&Profile::from_folded(text.as_bytes()).unwrap()), "t;a 1000\n");
}

fn a_mangled_name_that_doubles_or_nests_without_end_stays_as_it_is() {
    cap(64);
    let doubled = |levels: u32| {
        let level = |n| format!("S0_IS{0}_S{0}_E", char::from_digit(n, 36).unwrap()).to_uppercase();
        format!("_Z1fI1AIiiE{}Evv", (1..=levels).map(level).collect::<String>())
    };
    assert_eq!(demangle(doubled(1).as_bytes()), "f<A<int, int>, A<A<int, int>, A<int, int> > >");
    let nested = |start: &str, level: &str| format!("{start}{}", level.repeat(5000));
    for name in [doubled(35), nested("_Z1f", "P"), nested("_Z1f", "I1A"), nested("_RINvC1a1f", "R")]
    {
        let demangled =
            std::thread::scope(|scope| scope.spawn(|| demangle(name.as_bytes())).join());
        assert!(demangled.unwrap() == name, "{name:.40}");
    }
}

fn a_mangled_name_cannot_make_the_demangler_take_exponential_time() {
    cap(64);
    let stays = |name: &str| assert_eq!(demangle(name.as_bytes()), name);
    // Each of these doubles the time of a parser that backtracks.
    let levels = "St1aI StL1aI StL1a_0I StplI StonplI cvT_I T0_I SaI S_I C1I CI1 DTL AL LDt nw1a \
                  nwT_ ZUl cvZ IL1a Dp";
    for start in ["_Z", "_Zcv", "_Z1f", "_Z1fI1a", "_Z1fIX"] {
        for level in levels.split(' ') {
            for depth in [8, 14, 30, 36] {
                stays(&format!("{start}{}!", level.repeat(depth)));
            }
        }
    }
    stays(&format!("_Z1fI{}!", "St6vectorIK2ns5ShapeIi".repeat(16)));
    // Each function type takes the one before it twice.
    let twice = |n| format!("FvS{0}_S{0}_E", char::from_digit(n, 36).unwrap().to_uppercase());
    let doubled = |levels| format!("_Z1fI1a{}Evv", (0..levels).map(twice).collect::<String>());
    assert_eq!(demangle(doubled(1).as_bytes()), "f<a, void (a, a)>");
    stays(&doubled(36));
    // The argument of each is the parameter that stands for it.
    stays("_Z1fIT_EvT_");
    stays("_ZN1AcvT_IS0_EEv");
    let deep = format!("_Z1f{}IiE{}vv", "I1a".repeat(30), "E".repeat(30));
    assert_eq!(demangle(deep.as_bytes()), format!("f{}<int>{}", "<a".repeat(30), " >".repeat(30)));
}

fn lines_that_are_no_kernel_symbols_take_no_time() {
    cap(64);
    let text = "\n".repeat(1 << 20) + "1000 T start\n";
    assert_eq!(Kallsyms::parse(text.into(), Vec::new()).function(0x1000).unwrap().name, "start");
}

fn a_tracepoint_has_a_bounded_format() {
    cap(64);
    let fields = |count: usize| {
        let fields = "field:int a;\toffset:0;\tsize:4;\n".repeat(count);
        TracepointFormat::parse("s", &format!("name: n\nID: 1\n{fields}")).map(|it| it.fields.len())
    };
    assert_eq!([fields(9), fields(1000), fields(100_000)], [Some(9), Some(512), None]);
}

fn a_list_of_too_many_events_is_refused() {
    cap(64);
    let list = |count| vec!["cs"; count].join(",");
    assert_eq!(names::parse(&list(MOST_EVENTS)).unwrap().len(), MOST_EVENTS);
    assert_refused(names::parse(&list(MOST_EVENTS + 1)), "more than 16384 events");
    assert_refused(names::parse(&list(LONGEST_ARGUMENT)), "more than 131072 bytes");
    assert_refused(
        names::parse(&format!("cs/{}/", "period=1,".repeat(257))),
        "more than 256 terms",
    );
    assert_refused(
        names::parse(&"/".repeat(LONGEST_ARGUMENT - 1).replacen('/', "{", 1)),
        "never closed",
    );
}

fn a_metric_of_too_many_terms_is_refused() {
    cap(64);
    let open = |metric: String| Counters::builder().events("task-clock").metric(metric).open();
    assert_refused(open(format!("x={}1", "(".repeat(100_000))), "more than 256 terms");
    assert_refused(open(format!("x={}1", " ".repeat(LONGEST_ARGUMENT))), "more than 131072 bytes");
    // Each `-` may be a part of a name.
    assert_refused(open(format!("x={}1", "1-".repeat(256))), "more than 256 terms");
}

fn an_error_of_a_profile_has_its_kind_and_its_cause() {
    let find = |folded: &str| -> sampan::Result<usize> {
        Ok(Profile::from_folded(folded.as_bytes())?.find_functions("parse")?.len())
    };
    assert_eq!(find("app;main 1\n").unwrap_err().kind(), sampan::ErrorKind::InvalidInput);
    assert_eq!(find("Dear reader,\n").unwrap_err().kind(), sampan::ErrorKind::InvalidData);
    let profile = Profile::from_folded(&b"app;main 1\n"[..]).unwrap();
    let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
    let error = profile.write(sampan::Format::Text, &Default::default(), full).unwrap_err();
    assert_eq!(error.io_error().map(std::io::Error::kind), Some(std::io::ErrorKind::StorageFull));
}

sampan_testkit::tests![
    an_error_of_a_profile_has_its_kind_and_its_cause,
    an_endless_line_is_refused,
    the_deepest_stack_goes_into_every_format_and_a_deeper_one_is_refused,
    a_long_name_is_cut,
    a_large_exponent_takes_no_time,
    a_mangled_name_that_doubles_or_nests_without_end_stays_as_it_is,
    a_mangled_name_cannot_make_the_demangler_take_exponential_time,
    lines_that_are_no_kernel_symbols_take_no_time,
    a_tracepoint_has_a_bounded_format,
    a_list_of_too_many_events_is_refused,
    a_metric_of_too_many_terms_is_refused,
];
