//! What is recognised in a binary, and where its evaluator and its GIL are found.

use std::fs;
use std::ops::Range;
use std::path::Path;
use std::process::Command;

use sampan_capture::bpf::BpfCapture;
use sampan_capture::{Memory, Recipe};
use sampan_data::Tid;
use sampan_stack::elf::Svma;
use sampan_testkit::{
    compile_c, compile_c_file, lack, pythons, require_root, scratch, skip, wait_until,
};

use super::{ask, for_each_python, minor_version, script, start};
use crate::live::{Live, program_at, recognise_file};

fn refusal(path: &Path) -> String {
    recognise_file(path).expect("a Python").err().expect("a refusal")
}

fn other_versions_are_named_and_other_programs_dismissed() {
    let library = |symbols: &str| {
        let source = format!("void PyEval_EvalFrameEx(void) {{}} {symbols}");
        compile_c("library", &source, &["-shared", "-fPIC"])
    };
    assert_eq!(refusal(&library("int PyCapsule_Type, PyString_Type;")), "Python 2.7");
    assert_eq!(refusal(&library("int PyContext_Type, PyPickleBuffer_Type;")), "Python 3.8");
    assert_eq!(refusal(&library("const long Py_Version = 0x031000f0;")), "Python 3.16");
    assert_eq!(
        refusal(&library("const long Py_Version = 0x030f00a3;")),
        "Python 3.15 alpha or beta"
    );
    assert_eq!(refusal(&library("")), "Python");
    let extension = "void PyEval_EvalFrameEx(void); void run(void) { PyEval_EvalFrameEx(); }";
    assert!(recognise_file(compile_c("extension", extension, &["-shared", "-fPIC"])).is_none());
    assert!(recognise_file("/bin/sh").is_none());
}

fn a_build_with_another_layout_is_refused() {
    for_each_python(|python| {
        let (live, _) = start(python, &["callbacks"]);
        let (elf, copy) = (live.program.elf(), scratch().join("python"));
        let mut bytes = elf.source().read(0, elf.source().len()).unwrap().to_vec();
        let code_type = live.program.exported("PyCode_Type").unwrap().start;
        let offset = elf.offset_of(Svma(code_type)).unwrap().0 as usize;
        // `tp_basicsize` is at one of these, with and without the GIL.
        [32, 48].into_iter().for_each(|field| bytes[offset + field] ^= 8);
        fs::write(&copy, bytes).unwrap();
        assert_eq!(refusal(&copy), format!("Python 3.{}", minor_version(python)));
        fs::remove_file(copy).unwrap();
    });
}

fn sorted(ranges: impl IntoIterator<Item = Range<u64>>) -> Vec<Range<u64>> {
    let mut ranges: Vec<_> = ranges.into_iter().collect();
    ranges.sort_unstable_by_key(|range| range.start);
    ranges.dedup();
    ranges
}

fn the_evaluator_and_the_gil_are_where_the_symbols_say() {
    for_each_python(|python| {
        let (live, _) = start(python, &["callbacks"]);
        let named = |stem: &str| live.program.symbols(&|name| name.split('.').next() == Some(stem));
        // A cold part that is only a trap has too few jumps to it to be found.
        let parts = named("_PyEval_EvalFrameDefault").into_iter().map(|it| it.1);
        let evaluator = sorted(parts.filter(|part| part.end - part.start > 64));
        let (found, waits) = (sorted(live.runtime.evaluator().to_vec()), live.runtime.lock_waits());
        println!("evaluator {found:x?}, GIL {waits:x?}");
        if live.program.elf().section_by_name(".symtab").is_none() {
            return assert!(found.contains(&evaluator[0]) && found.len() <= 2);
        }
        assert_eq!(found, evaluator);
        let gil = [
            "take_gil",
            "drop_gil",
            "PyEval_SaveThread",
            "PyEval_RestoreThread",
            "PyEval_AcquireThread",
        ]
        .map(named)
        .concat();
        assert!(waits.iter().all(|range| gil.iter().any(|it| it.1 == *range)), "{gil:x?}");
        let take_gil =
            gil.iter().find(|it| it.0.starts_with("take_gil") && !it.0.ends_with("cold"));
        assert!(waits.contains(&take_gil.unwrap().1));
    });
}

/// Whether a sleeping thread has a return address into the GIL's code near the top of its stack.
fn is_in_lock_wait(live: &Live, thread: Tid) -> Option<bool> {
    let call = fs::read_to_string(format!("/proc/{thread}/syscall")).unwrap();
    let sp = u64::from_str_radix(call.split(' ').nth_back(1)?.strip_prefix("0x")?, 16).ok()?;
    let stack = (&mut live.memory() as &mut dyn Memory).bytes(sp, 384)?;
    let mut words =
        stack.as_chunks().0.iter().map(|&it| u64::from_le_bytes(it).wrapping_sub(live.bias));
    Some(words.any(|word| live.runtime.lock_waits().iter().any(|range| range.contains(&word))))
}

fn a_thread_that_waits_for_the_gil_is_in_its_code() {
    for_each_python(|python| {
        if ask(python, "sysconfig.get_config_var('Py_GIL_DISABLED')") == "1" {
            return;
        }
        let (mut live, lines) = start(python, &["gil"]);
        let waiter = Tid::new(lines[0].parse().unwrap());
        wait_until("a wait for the GIL", || is_in_lock_wait(&live, waiter) == Some(true));
        let stack = live.while_stopped(|live| live.stack(waiter));
        assert_eq!(stack.names()[0], "gil.<locals>.waiter");
    });
}

/// Builds `embeds.c` with each Python that has a library of this name, and reads it.
fn embedded(library: &str, flags: &[&str]) {
    let mut tried = 0;
    for python in pythons() {
        let variable = |name| ask(&python, &format!("sysconfig.get_config_var('{name}')"));
        let folder = variable(if library == "a" { "LIBPL" } else { "LIBDIR" });
        let headers = variable("INCLUDEPY");
        let library = format!("{folder}/libpython{}.{library}", variable("LDVERSION"));
        if !Path::new(&library).exists() || !Path::new(&headers).join("Python.h").exists() {
            continue;
        }
        println!("with {library}");
        let own = [format!("-I{headers}"), format!("-Wl,-rpath,{folder}"), library];
        let flags: Vec<_> = own.iter().map(String::as_str).chain(flags.iter().copied()).collect();
        let program = compile_c_file(script("embeds.c"), &flags);
        let is_shared = own[2].ends_with(".so");
        assert_eq!(recognise_file(&program).is_none(), is_shared);
        assert_eq!(program_at(&program).unwrap().exported("_PyRuntime").is_some(), is_shared);

        let home = ask(&python, "sys.prefix");
        let (mut live, _) = Live::start(Command::new(program).env("PYTHONHOME", home));
        for names in [&[][..], &["outer", "<module>"], &["inner", "<module>", "outer", "<module>"]]
        {
            if !names.is_empty() {
                live.next();
            }
            let stack = live.blocked_stack(live.pid.main_thread());
            assert_eq!((&stack.names()[..], stack.is_whole), (names, true));
        }
        tried += 1;
    }
    if tried == 0 {
        lack(format!("no Python has its headers and a libpython.{library}"));
    }
}

fn a_program_that_copies_variables_out_of_libpython_is_read() {
    embedded("so", &["-fno-pic", "-no-pie", "-Wl,--allow-shlib-undefined"]);
}

fn a_program_that_holds_python_and_exports_nothing_is_read() {
    embedded("a", &["-no-pie", "-fno-lto", "-lm", "-lz", "-lexpat"]);
}

fn the_verifier_accepts_the_recipe() {
    require_root();
    let bpf = BpfCapture::new(&Recipe::default(), 1, 1 << 20);
    let bpf = bpf.unwrap_or_else(|error| skip(error.to_string()));
    for_each_python(|python| {
        let (live, _) = start(python, &["callbacks"]);
        bpf.add_recipe(live.runtime.recipe()).unwrap();
    });
}

sampan_testkit::tests![
    the_verifier_accepts_the_recipe,
    other_versions_are_named_and_other_programs_dismissed,
    a_build_with_another_layout_is_refused,
    the_evaluator_and_the_gil_are_where_the_symbols_say,
    a_thread_that_waits_for_the_gil_is_in_its_code,
    a_program_that_copies_variables_out_of_libpython_is_read,
    a_program_that_holds_python_and_exports_nothing_is_read,
];
