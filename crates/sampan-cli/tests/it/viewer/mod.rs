//! `sampan view` and `sampan top`, in a real terminal.

// No input makes the viewer panic, so one test takes the screen as the viewer does, and panics itself.
#[path = "../../../src/viewer/screen.rs"]
mod screen;

use std::process::Command;
use std::{fs, thread};

use sampan_testkit::{Child, Folded, Terminal, program, rerun, run, sampan, succeed};

const STACKS: &str =
    "app;main;parse;lex 50\napp;main;parse 10\napp;main;run;lex 5\napp;main;run;write_[k] 35\n";

fn view(stacks: &str, prefix: &str) -> Terminal {
    let terminal = Terminal::new();
    fs::write(terminal.folder.join("stacks"), stacks).unwrap();
    terminal.enter(&format!("{prefix} sampan view stacks; echo status $?"));
    terminal.see("Callers of");
    terminal
}

fn functions_lead_to_their_callers_and_callees() {
    let terminal = view(STACKS, "");
    let screen = terminal.see("50.00% 50.00% parse");
    assert!(screen.contains("55.00% 55.00% 55") && screen.contains("5.00% 5.00% run"));
    terminal.press("Left Down Enter");
    assert!(terminal.see("35.00% 35.00% write").contains("Callees of run"));
    terminal.press("BSpace");
    terminal.see("Callers of lex");
    terminal.enter("/pars");
    terminal.see("Function (1 of 5)");
    terminal.press("f");
    terminal.see("60.0% of all");
    terminal.press("u");
    terminal.wait("all samples", |screen| !screen.contains("of all"));
    terminal.press("?");
    terminal.see("sort by self or by total");
    terminal.press("q q");
    terminal.see("status 0");
    terminal.assert_restored();
}

fn the_tree_and_the_flame_graph_open_zoom_search_and_invert() {
    let terminal = view(STACKS, "");
    terminal.press("2");
    assert!(!terminal.see("└─▸ run").contains("write"));
    terminal.press("Down Down Enter");
    terminal.see("├─· write");
    terminal.press("3");
    terminal.see("run 40.0% total, 0% self, 40 samples");
    terminal.press("Enter");
    assert!(!terminal.see("zoomed").contains("parse"));
    terminal.press("BSpace Left");
    terminal.see("parse 60.0% total, 10.0% self");
    terminal.enter("/lex");
    assert!(terminal.see("1 of 2 places, 55.0% in all").contains("lex 50.0% total"));
    terminal.press("n");
    terminal.see("lex 5.0% total");
    terminal.press("Escape");
    assert!(!terminal.wait("no search", |screen| !screen.contains("places")).contains("▏app"));
    terminal.press("t");
    terminal.see("▏app");
    terminal.press("v");
    terminal.see("inverted");
    terminal.press("Down");
    terminal.see("lex 55.0% total");
}

fn survives_resizes_and_a_tiny_window() {
    let terminal = view(STACKS, "");
    for (tab, sign) in
        [("2", "▾ main"), ("3", "▏parse"), ("4", "no source lines"), ("1", "Callers of")]
    {
        terminal.press(tab);
        terminal.see(sign);
        for (columns, rows) in [(20, 4), (1, 1)] {
            terminal.resize(columns, rows);
            let size = format!("{rows} {columns}\n");
            sampan_testkit::wait_until("the new size", || {
                succeed(Command::new("stty").args(["size", "-F", &terminal.ask("pane_tty")])).stdout
                    == size
            });
            terminal.press("Down ? ? Up");
        }
        terminal.resize(150, 40);
        terminal.wait("a whole picture", |screen| {
            screen.contains(sign)
                && screen.lines().nth(39).is_some_and(|last| last.ends_with("q quit"))
        });
    }
}

fn names_stay_text() {
    let terminal = view(
        "application;main;\x1b]2:owned\x07\x1b[?1049l;=\"a\"&</script>\u{202e}\u{9b}日本 1\n",
        "NO_COLOR=1",
    );
    for tab in ["1", "2", "3"] {
        terminal.press(tab);
        let sign = [("1", "Callers"), ("2", "▾ main"), ("3", "▏main")]
            .iter()
            .find(|(key, _)| *key == tab)
            .unwrap()
            .1;
        terminal.wait("both names", |screen| {
            [sign, r"\x1b]2:owned\x07\x1b[?1049l", r#"="a"&</script>\u{202e}\u{9b}日本"#]
                .iter()
                .all(|text| screen.contains(text))
        });
        assert_eq!(terminal.ask("alternate_on"), "1");
        assert!(!terminal.tmux(&["capture-pane", "-p", "-e"]).contains("8;5;"), "NO_COLOR holds");
    }
}

fn a_signal_or_a_suspension_restores_the_terminal() {
    let terminal = view(STACKS, "sh -c 'echo $$ >pid; exec \"$@\"' sh");
    terminal.press("C-z");
    terminal.see("Stopped");
    terminal.assert_restored();
    terminal.enter("fg");
    terminal.see("Callers of");
    succeed(Command::new("sh").current_dir(&terminal.folder).args(["-c", "kill $(cat pid)"]));
    terminal.assert_restored();
}

fn a_panic_restores_the_terminal_and_stays_on_it() {
    let body = || {
        let mut screen = screen::Screen::take().unwrap();
        screen.draw(|frame| frame.render_widget("a picture", frame.area())).unwrap();
        thread::spawn(|| panic!("on purpose")).join().unwrap_err();
        assert!(screen.draw(|_| {}).is_err());
        // Only the panic may have restored it.
        std::mem::forget(screen);
    };
    let terminal = std::env::var_os("ON_TERMINAL").is_none().then(Terminal::new);
    let tty = terminal.as_ref().map(|terminal| terminal.ask("pane_tty")).unwrap_or_default();
    rerun(
        &[
            "env",
            "ON_TERMINAL=1",
            "RUST_BACKTRACE=0",
            "sh",
            "-c",
            r#"exec "$@" <"$0" >"$0" 2>&1"#,
            &tty,
        ],
        body,
    );
    let terminal = terminal.unwrap();
    assert!(!terminal.see("on purpose").contains("a picture"));
    terminal.assert_restored();
}

fn a_pipe_is_refused_with_advice() {
    let output = run(sampan().arg("view"));
    assert!(output.status.code() == Some(2) && output.stderr.contains("sampan report"), "{output}");
}

/// The count in the title.
fn samples(screen: &str) -> u64 {
    let before = screen.lines().next().and_then(|title| title.split_once(" sample"));
    before
        .and_then(|(start, _)| start.rsplit(' ').next()?.replace(',', "").parse().ok())
        .unwrap_or(0)
}

fn top_stops_resets_starts_and_saves() {
    let spin = Child::spawn(Command::new(program("spin")).arg("200000"));
    let terminal = Terminal::new();
    terminal.enter(&format!("sampan top --refresh 200ms -p {}; echo status $?", spin.id()));
    terminal.wait("the hot function", |screen| {
        screen.contains("Callers of spin_leaf") && samples(screen) > 50
    });
    terminal.press("Space r");
    assert!(terminal.see("No samples. Space starts").contains("stopped"));
    terminal.press("Space");
    terminal.wait("new samples", |screen| screen.contains("● sampling") && samples(screen) > 50);
    terminal.press("Space w C-u");
    terminal.enter("no/such/folder");
    terminal.see("cannot write no/such/folder");
    terminal.press("w Enter");
    let saved = |screen: &str| {
        screen.replace(',', "").contains(&format!("saved {} samples to perf.data", samples(screen)))
    };
    let shown = samples(&terminal.wait("the saved count to be the shown one", saved));
    terminal.press("q");
    terminal.see("status 0");
    terminal.assert_restored();

    let report = succeed(sampan().current_dir(&terminal.folder).args([
        "report",
        "--format=folded",
        "--weight=samples",
    ]));
    assert!(!report.stderr.contains("unfinished"), "{report}");
    let stacks = Folded::parse(&report.stdout);
    assert_eq!(stacks.total(), shown);
    stacks.assert_share(";main;spin_leaf", 0.9);
}

fn top_outlives_its_command_and_then_gives_its_output_and_status() {
    let terminal = Terminal::new();
    fs::copy(program("hot_loop"), terminal.folder.join("hot_loop")).unwrap();
    terminal
        .enter("sampan top -- sh -c 'echo $((6 * 7)) said; ./hot_loop; exit 3'; echo status $?");
    terminal.wait("the end", |screen| screen.contains("ended") && screen.contains("crunch"));
    terminal.enter("/crunch");
    terminal.press("a");
    assert!(!terminal.see("x = mix(x + i);").contains("42 said"));
    terminal.press("Right");
    terminal.see("mul");
    terminal.press("C-c");
    terminal.see("42 said\nstatus 3");
}

sampan_testkit::tests![
    functions_lead_to_their_callers_and_callees,
    the_tree_and_the_flame_graph_open_zoom_search_and_invert,
    survives_resizes_and_a_tiny_window,
    names_stay_text,
    a_signal_or_a_suspension_restores_the_terminal,
    a_panic_restores_the_terminal_and_stays_on_it,
    a_pipe_is_refused_with_advice,
    top_stops_resets_starts_and_saves,
    top_outlives_its_command_and_then_gives_its_output_and_status,
];
