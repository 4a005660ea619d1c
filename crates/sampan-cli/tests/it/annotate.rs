//! `sampan annotate`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use sampan::Writer;
use sampan::records::{EventDescription, Mmap, Sample};
use sampan_testkit::{compile_c_file, repository, run, sampan, scratch, succeed, tool};
use serde_json::Value;

/// A folder with `perf.data`, and the program in it, from a copy of the source that is there too.
fn record(flags: &[&str]) -> (PathBuf, PathBuf) {
    let folder = scratch();
    let source = fs::read_to_string(repository("tests/programs/hot_loop.c")).unwrap();
    fs::write(folder.join("hot_loop.c"), source.replace("// the call", "// the call \x1b[2J"))
        .unwrap();
    let program = compile_c_file(folder.join("hot_loop.c"), flags);
    succeed(sampan().current_dir(&folder).args(["record", "--"]).arg(&program));
    (folder, program)
}

fn text(folder: &Path, arguments: &str) -> String {
    succeed(sampan().current_dir(folder).arg("annotate").args(arguments.split_whitespace())).stdout
}

fn json(folder: &Path, arguments: &str) -> Value {
    serde_json::from_str::<Value>(&text(folder, &format!("{arguments} --json"))).unwrap()[0].take()
}

fn rows<'a>(function: &'a Value, kind: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    function[kind].as_array().unwrap().iter()
}

fn samples<'a>(rows: impl IntoIterator<Item = &'a Value>, cost: &str) -> u64 {
    rows.into_iter().map(|row| row[cost]["samples"].as_u64().unwrap()).sum()
}

fn says(row: &Value, part: &str) -> bool {
    row["text"].as_str().is_some_and(|text| text.contains(part))
}

fn puts_a_hot_loop_on_its_lines_and_instructions() {
    let (folder, _) = record(&[]);
    let info = succeed(sampan().current_dir(&folder).args(["info", "--json"])).stdout;
    let all = serde_json::from_str::<Value>(&info).unwrap()["samples"].as_u64().unwrap();
    let crunch = json(&folder, "crunch");
    let hot: Vec<_> = rows(&crunch, "lines").filter(|line| says(line, "// hot")).collect();
    let on_lines = samples(hot.iter().copied(), "self");
    println!("{on_lines} of {all} samples are on the loop's lines");
    assert!(hot.len() == 2 && on_lines * 10 >= all * 9, "{on_lines} of {all}");
    let of_loop = rows(&crunch, "instructions")
        .filter(|at| hot.iter().any(|line| line["line"] == at["line"]));
    assert_eq!(samples(of_loop, "self"), on_lines);
    assert_eq!(samples(rows(&crunch, "instructions"), "total"), samples([&crunch], "total"));

    let main = json(&folder, "main");
    let call = rows(&main, "instructions").filter(|at| at["callee"] == "crunch");
    assert_eq!(samples(call, "total"), samples([&crunch], "total"));
    let mix = json(&folder, "mix");
    assert_eq!(
        samples(rows(&mix, "lines").filter(|line| says(line, "in mix")), "total"),
        samples([&mix], "total")
    );
    assert!(text(&folder, "mix").contains("inlined into crunch in hot_loop"));
    let main = text(&folder, "main --lines");
    assert!(main.contains(r"// the call \x1b[2J") && !main.contains('\x1b'), "{main}");
}

fn missing_and_changed_files_are_explained() {
    let (folder, program) = record(&[]);
    fs::create_dir(folder.join("moved")).unwrap();
    fs::rename(folder.join("hot_loop.c"), folder.join("moved/hot_loop.c")).unwrap();
    assert!(text(&folder, "crunch").contains("hot_loop.c was not found"));
    fs::rename(&program, folder.join("moved/hot_loop")).unwrap();
    fs::copy(tool("true"), &program).unwrap();
    let changed = json(&folder, "crunch --source moved");
    assert!(changed["notes"][0].as_str().unwrap().contains("is not the file that was recorded"));
    assert!(rows(&changed, "instructions").all(|at| at["text"].is_null()));
    assert!(rows(&changed, "lines").any(|line| says(line, "// hot")));
    let found = json(&folder, "crunch --symfs moved --source moved");
    assert!(rows(&found, "instructions").any(|at| says(at, "mul")) && found["notes"][0].is_null());

    let unknown = run(sampan().current_dir(&folder).args(["annotate", "crunc"]));
    assert!(unknown.status.code() == Some(1) && unknown.stderr.contains("crunch"), "{unknown}");
}

fn stripped_code_is_bounded_by_its_unwind_table() {
    let (folder, _) = record(&["-s"]);
    let hottest = json(&folder, "");
    assert!(hottest["notes"][0].as_str().unwrap().contains("compile it with -g"));
    assert!(says(rows(&hottest, "instructions").last().unwrap(), "ret"), "{hottest:#}");
    assert_eq!(samples(rows(&hottest, "instructions"), "self"), samples([&hottest], "self"));
}

fn aarch64_code_reads_as_objdump_has_it() {
    let folder = scratch();
    let program = folder.join("hot_loop");
    let mut gcc = Command::new(tool("aarch64-linux-gnu-gcc"));
    gcc.args(["-O2", "-g", "-I"])
        .args([repository("tests/include"), repository("tests/programs/hot_loop.c")]);
    succeed(gcc.arg("-o").arg(&program));
    let mut objdump = Command::new(tool("aarch64-linux-gnu-objdump"));
    let listing =
        succeed(objdump.args(["--disassemble=crunch", "--no-show-raw-insn"]).arg(&program)).stdout;
    let expected: Vec<_> = (listing.lines().filter_map(|line| line.split_once(":\t")))
        .map(|(address, text)| (u64::from_str_radix(address.trim(), 16).unwrap(), text))
        .collect();
    let multiply = expected.iter().find(|(_, text)| text.starts_with("mul")).unwrap().0;

    let event = EventDescription::new("cpu-clock").unwrap();
    let mut writer = Writer::builder().event(event).create(folder.join("perf.data")).unwrap();
    let sample = Sample::new(7.into(), 7.into(), 1, 0x10_0000 + multiply);
    writer
        .write(&[Mmap::new(7.into(), 0x10_0000, 0x1000, 0, program).into(), sample.into()])
        .unwrap();
    writer.finish().unwrap();

    let crunch = json(&folder, "crunch");
    assert_eq!(rows(&crunch, "instructions").count(), expected.len());
    for (ours, (address, text)) in rows(&crunch, "instructions").zip(expected) {
        assert_eq!(ours["address"], format!("{address:#x}"));
        assert_eq!(samples([ours], "self"), u64::from(address == multiply));
        // An instruction may have several spellings, but `mul`, `ret` and branches have one.
        match text.split_once(" <") {
            Some((branch, _)) => {
                assert!(says(ours, branch.rsplit([' ', '\t']).next().unwrap()), "{ours} {text}")
            }
            None if address == multiply || text == "ret" => {
                assert_eq!(ours["text"], text.replace('\t', " "))
            }
            None => assert!(!says(ours, ".inst"), "{text}"),
        }
    }
    assert_eq!(samples(rows(&crunch, "lines").filter(|line| says(line, "mix(x + i)")), "self"), 1);
}

sampan_testkit::tests![
    puts_a_hot_loop_on_its_lines_and_instructions,
    missing_and_changed_files_are_explained,
    stripped_code_is_bounded_by_its_unwind_table,
    aarch64_code_reads_as_objdump_has_it,
];
