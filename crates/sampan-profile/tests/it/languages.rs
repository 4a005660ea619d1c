//! Frames of interpreted languages: which are shown, how they are found, written and compared, and what they weigh.

use sampan_data::{Definition, Pid, StackQuality, Tid, Truncation, Unsampled};
use sampan_profile::{
    CompareOptions, Comparison, Format, FrameName, FrameView, ModuleKind, NewSample, Profile,
    ProfileBuilder, Query, StackId, Unit, Verdict,
};
use serde_json::{Value, json};

use crate::example::{MILLISECOND, folded, report, typical};

struct Program {
    builder: ProfileBuilder,
    time: u64,
    quality: StackQuality,
}

impl Program {
    fn new(view: FrameView) -> Self {
        let mut builder = ProfileBuilder::with_sample_table();
        builder.set_frames(view);
        builder
            .set_dispatch(|language, name| language == "Python" && matches!(name, "eval" | "call"));
        Self { builder, time: 0, quality: StackQuality::Complete }
    }

    /// Adds samples of a stack, each with this period in milliseconds.
    ///
    /// `f@/a.py:3` is a Python function that is defined in line 3 and runs line 4, and `@f` one without a file. `np:f`
    /// is in numpy, `sys_f` in the kernel, and the rest in the interpreter. `?` has no name, and `f+g` has `g` inlined.
    fn add(&mut self, stack: &str, samples: u64, period: u64) -> &mut Self {
        let id = stack.split(';').fold(StackId::EMPTY, |id, place| self.push(id, place));
        let event = self.builder.event("cpu-clock", Unit::Nanoseconds);
        let thread = self.builder.thread(Pid::new(7), Tid::new(7), "py", "python");
        for _ in 0..samples {
            self.time += period * MILLISECOND;
            let sample = NewSample::new(event, thread, id, period * MILLISECOND);
            self.builder.add(NewSample { time: self.time, quality: self.quality, ..sample });
        }
        self
    }

    fn push(&mut self, stack: StackId, place: &str) -> StackId {
        let (path, kind) = match place {
            "[inferred]" => (place, ModuleKind::Unknown),
            _ if place.contains('@') => ("[Python]", ModuleKind::Runtime),
            _ if place.starts_with("np:") => ("/lib/numpy.so", ModuleKind::User),
            _ if place.starts_with("sys_") => ("[kernel.kallsyms]", ModuleKind::Kernel),
            _ => ("/bin/python", ModuleKind::User),
        };
        let module = self.builder.module(path, None, kind);
        let address = 0x1000 + self.builder.locations() as u64;
        let (location, _) = self.builder.location(module, address);
        match place.trim_start_matches("np:").split_once('@') {
            Some(("", name)) => {
                self.builder.name_location(location, Some(address), [FrameName::new(name)])
            }
            Some((function, source)) => {
                let (file, line) = source.split_once(':').unwrap();
                let name = format!("{function} ({})", file.rsplit('/').next().unwrap());
                let definition = Definition::new(file.into(), line.parse().unwrap());
                let frame = FrameName {
                    file: Some(file.as_bytes()),
                    line: Some(definition.line + 1),
                    definition: Some(&definition),
                    ..FrameName::new(&name)
                };
                self.builder.name_location(location, Some(address), [frame]);
            }
            None => {
                let names = place.trim_start_matches("np:").rsplit('+').filter(|name| *name != "?");
                self.builder.name_location(location, Some(address), names.map(FrameName::new));
            }
        }
        self.builder.push(stack, location)
    }

    fn profile(&self) -> Profile {
        self.builder.snapshot()
    }
}

fn of(view: FrameView, stacks: &[&str]) -> Profile {
    let mut program = Program::new(view);
    stacks.iter().for_each(|stack| _ = program.add(stack, 1, 1));
    program.profile()
}

fn shown(view: FrameView, stack: &str) -> String {
    let text = folded(&of(view, &[stack]));
    text.strip_prefix("py;").unwrap().strip_suffix(" 1\n").unwrap().to_owned()
}

fn parsed(profile: &Profile, format: Format) -> Value {
    serde_json::from_str(&report(profile, format)).unwrap()
}

const STACK: &str = "main;call;run@/a.py:1;eval;call;np:sort;key@/a.py:7;eval;malloc;sys_brk";

fn each_view_shows_its_frames() {
    for (view, expected) in [
        ("mixed", "main;run (a.py);sort;key (a.py);malloc;sys_brk_[k]"),
        ("all", "main;call;run (a.py);eval;call;sort;key (a.py);eval;malloc;sys_brk_[k]"),
        ("native", "main;call;eval;call;sort;eval;malloc;sys_brk_[k]"),
        ("runtime", "run (a.py);key (a.py)"),
    ] {
        assert_eq!(shown(view.parse().unwrap(), STACK), expected);
    }
    assert!("python".parse::<FrameView>().is_err());
}

fn the_mixed_view_hides_only_the_interpreter() {
    for (stack, expected) in [
        ("main;call;eval", "main;call;eval"),
        ("?;f@/a.py:1;?;?;np:?;g@/a.py:5;?;?", "f (a.py);[numpy.so];g (a.py);[python]"),
        ("f@/a.py:1;other;?;g@/a.py:5;other", "f (a.py);other;[python];g (a.py);other"),
        ("f@/a.py:1;eval+call+incref", "f (a.py);incref"),
        ("f@/a.py:1;eval.cold", "f (a.py)"),
        ("f@/a.py:1;[inferred];?;np:dot", "f (a.py);[inferred];dot"),
        ("f@/a.py:1;eval;@[waiting for the GIL];?", "f (a.py);[waiting for the GIL];[python]"),
        (
            "@[unknown Python frames];eval;call;@[unknown Python frames];eval",
            "[unknown Python frames]",
        ),
        (
            "@[unknown Python frames];eval;np:map;@[unknown Python frames];eval",
            "[unknown Python frames];map;[unknown Python frames]",
        ),
        ("f@/a.py:1;f@/a.py:1;eval", "f (a.py);f (a.py)"),
    ] {
        assert_eq!(shown(FrameView::Mixed, stack), expected, "{stack}");
    }
}

fn hidden_frames_give_their_cost_to_the_caller_in_sums_and_samples() {
    let stacks = [
        "f@/a.py:1;eval",
        "f@/a.py:1;eval;call",
        "f@/a.py:1;eval;np:dot;call",
        "f@/a.py:1;eval+incref",
    ];
    let profile = of(FrameView::Mixed, &stacks);
    assert_eq!(profile.stacks().count(), 3);
    let leaves = profile.samples().unwrap().map(|sample| sample.stack().frames().next().unwrap());
    let leaves: Vec<_> =
        leaves.map(|it| (it.function().name(), it.is_inlined(), it.has_hidden_callee())).collect();
    let python = ("f (a.py)", false, false);
    assert_eq!(leaves, [python, python, ("dot", false, true), ("incref", false, false)]);
    assert_eq!(profile.functions()[0].self_cost().period(), 2 * MILLISECOND);
    assert!(profile.find_functions("eval").is_err());
    let later = of(FrameView::All, &stacks).with_frames(FrameView::Mixed).unwrap();
    assert_eq!(folded(&later), folded(&profile));
}

fn the_runtime_view_keeps_markers_and_names_native_stacks() {
    let mut program = Program::new(FrameView::Runtime);
    program.add("main;[inferred];init", 1, 10).add(
        "f@/a.py:1;eval;[inferred];g@/a.py:5;eval",
        1,
        20,
    );
    program.quality = StackQuality::Truncated(Truncation::StackCopyEnded);
    program.add("g@/a.py:5;eval", 1, 30);
    let event = program.builder.event("cpu-clock", Unit::Nanoseconds);
    let thread = program.builder.thread(Pid::new(7), Tid::new(7), "py", "python");
    let mut unsampled = Unsampled::default();
    unsampled.period = 40 * MILLISECOND;
    program.builder.add_unsampled(event, thread, &unsampled);
    assert_eq!(
        report(&program.profile(), Format::Folded),
        "py;[native code] 10000000\npy;[truncated];g (a.py) 30000000\npy;[unsampled] 40000000\n\
         py;f (a.py);[inferred];g (a.py) 20000000\n"
    );
}

fn a_profile_without_a_language_is_the_same_in_every_view() {
    for view in [FrameView::All, FrameView::Native, FrameView::Runtime] {
        let mut example = typical();
        example.builder.set_frames(view);
        example.builder.set_dispatch(|_, _| true);
        assert_eq!(folded(&example.finish()), folded(&typical().finish()));
    }
}

fn a_function_is_found_with_or_without_its_class_and_file() {
    let stacks = [
        "Parser.feed@/parser.py:3;eval",
        "Lexer#scan@/lexer.rb:3;eval",
        "App\\boot@/app.php:3;eval",
        "f.<locals>.<lambda>@/f.py:3;eval",
        "init@/a/util.py:1;init@/b/util.py:1;eval",
    ];
    let profile = of(FrameView::Mixed, &stacks);
    let both = "init (b/util.py), init (a/util.py)";
    for (typed, expected) in [
        ("Parser.feed (parser.py)", "Parser.feed (parser.py)"),
        ("Parser.feed", "Parser.feed (parser.py)"),
        ("feed", "Parser.feed (parser.py)"),
        ("Parser.*d", "Parser.feed (parser.py)"),
        ("scan", "Lexer#scan (lexer.rb)"),
        ("boot", "App\\boot (app.php)"),
        ("<lambda>", "f.<locals>.<lambda> (f.py)"),
        ("init", both),
        ("init (util.py)", both),
        ("init (a/util.py)", "init (a/util.py)"),
        ("eed", ""),
        ("py)", ""),
    ] {
        let found = profile.find_functions(typed).unwrap_or_default();
        let found: Vec<_> = found.iter().map(|row| row.function().name()).collect();
        assert_eq!(found.join(", "), expected, "{typed}");
    }
    assert_eq!(profile.filter(&Query::new().focus("feed")).unwrap().total().samples(), 1);
}

fn a_frame_has_its_language_and_lines_and_no_address() {
    let mut profile = of(FrameView::Mixed, &["main"]);
    profile.merge(&of(FrameView::Mixed, &["f@/srv/a.py:3;eval"]));
    let frame = profile.stacks().last().unwrap().0.frames().next().unwrap();
    assert_eq!((frame.language(), frame.first_line()), (Some("Python"), Some(3)));
    let report = parsed(&profile, Format::Json);
    assert_eq!(
        report["frames"][1],
        json!({"function": "f (a.py)", "module": "[Python]", "file": "/srv/a.py", "line": 4,
            "language": "Python", "address": null, "kernel": false, "inlined": false})
    );
    let languages = [&report["functions"][0], &report["functions"][1], &report["frames"][0]];
    assert_eq!(languages.map(|row| row["language"].as_str()), [Some("Python"), None, None]);
}

fn the_flame_graph_has_a_colour_and_a_key_for_the_language() {
    let svg = report(&of(FrameView::Mixed, &[STACK]), Format::Svg);
    let class_after = |text: &str| svg.split_once(text).unwrap().1.split('"').nth(1).unwrap();
    let key = svg.split_once(">Python</text>").unwrap().0.rsplit_once("<rect").unwrap().1;
    assert_eq!(key.split('"').nth(1), Some(class_after("<title>run (a.py)")));
    for other in ["<title>main", "<title>sort", "<title>sys_brk"] {
        assert_ne!(class_after(other), class_after("<title>run (a.py)"));
    }
    assert!(!report(&typical().finish(), Format::Svg).contains("Python"));
}

fn the_page_has_them_too() {
    let page = crate::page::contents(
        &of(FrameView::Mixed, &["<module>@/a.py:1;eval"]),
        &Default::default(),
    );
    assert!(
        page.contains(r#""functions":[["<module> (a.py)","<module>","[Python]",8]]"#),
        "{page}"
    );
    assert!(page.contains(r#""legend":[["Python",8],"#), "{page}");
}

/// A Python function with few heavy samples, and a native one with as much time in many light ones.
fn thinned() -> Profile {
    let mut program = Program::new(FrameView::Mixed);
    program.builder.facts_mut().frequency = Some(1000);
    program.add("f@/srv/a.py:3;eval", 10, 8);
    program.quality = StackQuality::Truncated(Truncation::NoUnwindInfo);
    program.add("work", 80, 1).profile()
}

fn shares_follow_periods_and_not_the_number_of_samples() {
    let profile = thinned();
    assert_eq!(
        report(&profile, Format::Folded),
        "py;[truncated];work 80000000\npy;f (a.py) 80000000\n"
    );
    let text = report(&profile, Format::Text);
    assert!(text.contains("50.0% complete, 0% inferred, 50.0% truncated"), "{text}");
    assert_eq!(text.matches(" 50.00%   50.00%").count(), 2, "{text}");
    assert!(report(&profile, Format::Svg).contains("f (a.py) (10 samples, 50.00%)"));
    assert_eq!(parsed(&profile, Format::Json)["stacks"]["complete"], 10);
}

#[cfg(feature = "export")]
fn exports_have_the_language_and_its_true_weight() {
    let speedscope = parsed(&thinned(), Format::Speedscope);
    assert_eq!(
        speedscope["shared"]["frames"][0],
        json!({"name": "f (a.py)", "file": "/srv/a.py", "line": 3})
    );
    assert_eq!(speedscope["profiles"][0]["weights"][0], 8 * MILLISECOND);

    let firefox = parsed(&thinned(), Format::Firefox);
    let thread = &firefox["threads"][0];
    let category = thread["frameTable"]["category"][0].as_u64().unwrap() as usize;
    assert_eq!(firefox["meta"]["categories"][category]["name"], "Python");
    assert_eq!(thread["funcTable"]["isJS"], json!([true, false, false]));
    assert_eq!([&thread["samples"]["weight"][0], &thread["samples"]["weight"][89]], [8, 1]);
}

fn verdicts(old: &Profile, new: &Profile) -> Vec<String> {
    let comparison = Comparison::new(old, new, &CompareOptions::new()).unwrap();
    let describe = |(function, change): (sampan_profile::Function<'_>, sampan_profile::Change)| {
        format!(
            "{}{}",
            function.name(),
            if change.verdict() == Verdict::Worse { " grew" } else { "" }
        )
    };
    let mut rows: Vec<_> = comparison.functions().map(describe).collect();
    rows.sort_unstable();
    rows
}

fn functions_are_compared_across_folders_and_moved_lines() {
    let run = |folder: &str, line: u32, parse: u64| {
        let mut program = Program::new(FrameView::Mixed);
        for (function, file, first, samples) in [
            ("parse", "a.py", line, parse),
            ("parse", "b.py", line, 2000),
            ("Cache.cold_start", "a.py", line + 10, 2000),
            ("<lambda>", "a.py", line + 20, 1000),
            ("<lambda>", "a.py", line + 30, 1000),
            ("init", "x/util.py", line, 2000),
            ("init", "y/util.py", line, 2000),
        ] {
            program.add(&format!("{function}@/{folder}/{file}:{first};eval"), samples, 1);
        }
        program.profile()
    };
    assert_eq!(
        verdicts(&run("old", 1, 2000), &run("srv/new", 4, 4000)),
        [
            "<lambda> (a.py)",
            "Cache.cold_start (a.py)",
            "init (x/util.py)",
            "init (y/util.py)",
            "parse (a.py) grew",
            "parse (b.py)"
        ]
    );
}

fn a_few_heavy_samples_are_less_certain_than_as_many_even_ones() {
    let noise = |periods: [u64; 2]| {
        let mut program = Program::new(FrameView::Mixed);
        for _ in 0..100 {
            program
                .add("malloc", 1, periods[0])
                .add("work", 1, 5)
                .add("malloc", 1, periods[1])
                .add("work", 1, 5);
        }
        let profile = program.profile();
        let comparison = Comparison::new(&profile, &profile, &CompareOptions::new()).unwrap();
        comparison.functions().find(|(function, _)| function.name() == "malloc").unwrap().1.noise()
    };
    // Its own standard deviation grows by the root of (1 + 81) / (25 + 25), which is 1.28. That of the drift does not.
    let ratio = noise([1, 9]) / noise([5, 5]);
    assert!((1.1..1.29).contains(&ratio), "{ratio}");
}

sampan_testkit::tests![
    each_view_shows_its_frames,
    the_mixed_view_hides_only_the_interpreter,
    hidden_frames_give_their_cost_to_the_caller_in_sums_and_samples,
    the_runtime_view_keeps_markers_and_names_native_stacks,
    a_profile_without_a_language_is_the_same_in_every_view,
    a_function_is_found_with_or_without_its_class_and_file,
    a_frame_has_its_language_and_lines_and_no_address,
    the_flame_graph_has_a_colour_and_a_key_for_the_language,
    the_page_has_them_too,
    shares_follow_periods_and_not_the_number_of_samples,
    functions_are_compared_across_folders_and_moved_lines,
    a_few_heavy_samples_are_less_certain_than_as_many_even_ones,
];
#[cfg(feature = "export")]
sampan_testkit::tests![exports_have_the_language_and_its_true_weight];
