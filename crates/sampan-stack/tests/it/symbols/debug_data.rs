//! Inlined frames, files and lines, wherever the DWARF is kept. llvm-symbolizer is the judge.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use sampan_testkit::{Test, lack, scratch, succeed, tool};

use super::{Named, build, parse};

const SOURCES: [(&str, &str); 3] = [
    (
        "shared.h",
        "#define INLINE static inline __attribute__((always_inline))
         struct point { long x, y, z, w; char label[8]; struct point *next; };
         extern volatile struct point sink;
         INLINE void inner(int n) { while (n--) sink.x += n; }
         INLINE void middle(int n) {
             inner(n);
             if (__builtin_expect(sink.y, 0)) __builtin_abort();
             inner(n + 1);
         }
         void other(int n);",
    ),
    (
        "a.c",
        "#include \"shared.h\"\nvolatile struct point sink;\nint main(int n, char **v) {\nmiddle(n);\nother(n);\n}",
    ),
    (
        "b.c",
        "#include \"shared.h\"\nvoid unused(void) { middle(9); }\nvoid other(int n) {\nmiddle(n * 3);\n}",
    ),
];

/// Each way to build `plain`, and how `prog` is then made of it.
const BUILDS: &[(&str, &[&str], &str, &str)] = &[
    ("dwarf_2", &[], "gcc -gdwarf-2", ""),
    ("dwarf_4", &[], "gcc -gdwarf-4 -no-pie", ""),
    ("dwarf_5", &[], "gcc -g", ""),
    ("64_bit_dwarf", &[], "gcc -g -gdwarf64", ""),
    ("link_time_optimisation", &[], "gcc -g -flto", ""),
    (
        "clang",
        &["clang", "ld.lld"],
        "clang -g -fuse-ld=lld -ffunction-sections -Wl,--gc-sections",
        "",
    ),
    ("gold", &["ld.gold"], "gcc -g -fuse-ld=gold -ffunction-sections -Wl,--gc-sections", ""),
    ("mold", &["ld.mold"], "gcc -g -fuse-ld=mold", ""),
    ("aarch64", &["aarch64-linux-gnu-gcc"], "aarch64-linux-gnu-gcc -g", ""),
    ("zlib", &[], "gcc -g", "objcopy --compress-debug-sections=zlib prog"),
    ("zdebug", &[], "gcc -g", "objcopy --compress-debug-sections=zlib-gnu prog"),
    ("zstd", &[], "gcc -g", "objcopy --compress-debug-sections=zstd prog"),
    (
        "debug_file_by_build_id",
        &[],
        "gcc -g -Wl,--build-id",
        "objcopy --only-keep-debug prog p.debug; strip prog",
    ),
    (
        "debug_file_by_checksum",
        &["eu-strip"],
        "gcc -g -Wl,--build-id=none",
        "eu-strip -f p.debug prog; for n in 1 2 3; do gcc -g b.c a.c -Wl,--build-id=none -o $n.debug; done",
    ),
    (
        "dwz",
        &["dwz"],
        "gcc -g",
        "cp prog variant; dwz -m common.debug prog variant; test -s common.debug",
    ),
    (
        "dwz_for_dwarf_5",
        &["dwz"],
        "gcc -g",
        "cp prog variant; dwz -5 -m common.debug prog variant; test -s common.debug",
    ),
    ("dwo_4", &[], "gcc -gdwarf-4", "gcc -O2 -gdwarf-4 -gsplit-dwarf a.c b.c -o prog"),
    ("dwo_5", &[], "gcc -g", "gcc -O2 -g -gsplit-dwarf a.c b.c -o prog"),
    (
        "dwo_with_type_units",
        &[],
        "gcc -g",
        "gcc -O2 -g -gsplit-dwarf -fdebug-types-section a.c b.c -o prog",
    ),
    (
        "dwp_4",
        &["dwp"],
        "gcc -gdwarf-4",
        "gcc -O2 -gdwarf-4 -gsplit-dwarf a.c b.c -o prog; dwp -e prog; rm *.dwo",
    ),
    (
        "dwp_5",
        &["clang", "llvm-dwp"],
        "clang -g",
        "clang -O2 -g -gsplit-dwarf -c a.c b.c; clang a.o b.o -o prog; llvm-dwp *.dwo -o prog.dwp; rm *.dwo",
    ),
];

/// For each address, llvm-symbolizer's frames: the function, and the file's name with the line.
fn judge(binary: &Path, addresses: &[u64]) -> Vec<Vec<(String, String)>> {
    let list = scratch().join("addresses");
    fs::write(&list, addresses.iter().map(|address| format!("{address:#x}\n")).collect::<String>())
        .unwrap();
    let mut command = Command::new(tool("llvm-symbolizer"));
    command.args(["--functions=short", "--basenames", "--obj"]).arg(binary);
    let output = succeed(command.stdin(File::open(list).unwrap())).stdout;
    let frames = |answer: &str| {
        let lines: Vec<_> = answer.lines().collect();
        let frame =
            |pair: &[&str]| (pair[0].to_owned(), pair[1].rsplit_once(':').unwrap().0.to_owned());
        lines.chunks(2).map(frame).collect()
    };
    output.split_terminator("\n\n").map(frames).collect()
}

/// Compares all that the judge knows a function for, and returns how many had inlined frames.
fn compare(ours: &Named, judged: &Path, addresses: &[u64]) -> usize {
    let mut inlined = 0;
    for (&address, mut expected) in addresses.iter().zip(judge(judged, addresses)) {
        if expected[0].0 == "??" || expected[0].1.ends_with(":0") {
            continue;
        }
        let frames = ours.frames(address).into_iter().map(|frame| {
            let file =
                frame.file.as_deref().and_then(|file| file.rsplit('/').next()).unwrap_or("??");
            (frame.function, format!("{file}:{}", frame.line.unwrap_or(0)))
        });
        let frames: Vec<_> = frames.collect();
        // The outermost name is the symbol table's, which may be an alias.
        expected.last_mut().unwrap().0 =
            frames.last().map(|frame| frame.0.clone()).unwrap_or_default();
        assert_eq!(frames, expected, "at {address:#x}");
        inlined += usize::from(frames.len() > 1);
    }
    inlined
}

fn every_build() -> Vec<Test> {
    let test = |&(name, tools, compile, then): &(
        &str,
        &'static [&'static str],
        &'static str,
        &'static str,
    )| {
        Test::new(format!("agrees_with_llvm_on_{name}"), move || {
            let folder = build(
                tools,
                &SOURCES,
                &format!("{compile} -O2 a.c b.c -o plain; cp plain prog\n{then}"),
            );
            let ours = Named::open(&folder.join("prog"));
            assert!(compare(&ours, &folder.join("plain"), &ours.addresses(".text")) > 20);
            assert_eq!(ours.function(ours.address("main")).as_deref(), Some("main"));
        })
    };
    BUILDS.iter().map(test).collect()
}

fn agrees_with_llvm_on_libc_and_picks_its_public_names() {
    let found = succeed(Command::new(tool("gcc")).arg("-print-file-name=libc.so.6")).stdout;
    let libc = Path::new(found.trim());
    let elf = parse(fs::read(libc).unwrap()).unwrap();
    let id: String =
        elf.build_id_bytes().unwrap().iter().map(|byte| format!("{byte:02x}")).collect();
    let (debug, folder) =
        (format!("/usr/lib/debug/.build-id/{}/{}.debug", &id[..2], &id[2..]), scratch());
    if fs::copy(debug, folder.join("libc.debug")).is_err() {
        lack("libc's debug file is not installed");
    }
    let ours = Named::of(elf, &folder);
    for name in ["malloc", "free", "read", "printf", "pthread_mutex_lock", "qsort"] {
        assert_eq!(ours.function(ours.address(name) + 1).as_deref(), Some(name));
    }
    if std::env::consts::ARCH == "x86_64" {
        let trampoline = ours.address("__restore_rt");
        for address in [trampoline - 1, trampoline] {
            assert_eq!(ours.function(address).as_deref(), Some("__restore_rt"));
        }
    }
    let addresses: Vec<_> = ours.addresses(".text").into_iter().step_by(499).collect();
    assert!(compare(&ours, libc, &addresses) > 300);
}

fn debug_data_of_discarded_code_gives_no_frames() {
    // Its debug data stays, at address zero, and is long enough to reach over the real code.
    let source = format!(
        "volatile int v;
         static inline __attribute__((always_inline)) void dead_inline(void) {{ {} }}
         void dead(void) {{ v--; dead_inline(); }}
         int main(void) {{}}",
        "v++;".repeat(1000)
    );
    for linker in ["bfd", "gold", "lld", "mold"] {
        let script = format!(
            "gcc -O2 -g -fuse-ld={linker} -ffunction-sections -Wl,--gc-sections a.c -o prog"
        );
        let ours = Named::open(
            &build(&[&format!("ld.{linker}")], &[("a.c", &source)], &script).join("prog"),
        );
        for frame in ours.addresses(".text").into_iter().flat_map(|address| ours.frames(address)) {
            assert!(!frame.function.starts_with("dead"), "{linker}: {frame:?}");
            assert_eq!(frame.line, (frame.function == "main").then_some(4), "{linker}: {frame:?}");
        }
    }
}

fn debug_data_of_another_build_is_not_used() {
    let script = "gcc -O2 -g -gsplit-dwarf a.c b.c -o prog; gcc -O2 -g a.c b.c -o linked
                  objcopy --only-keep-debug linked l.debug; objcopy -S --add-gnu-debuglink=l.debug linked
                  sed -i s/inner/wrong/ shared.h
                  gcc -O1 -g a.c b.c -o l.debug; gcc -O1 -g -gsplit-dwarf -dumpbase prog a.c b.c -o new";
    let folder = build(&[], &SOURCES, script);
    for name in ["prog", "linked"] {
        let ours = Named::open(&folder.join(name));
        assert_eq!(
            ours.addresses(".text").iter().map(|&at| ours.frames(at).len()).max(),
            Some(usize::from(name == "prog"))
        );
    }
}

fn damaged_binaries_cause_no_panic() {
    let folder =
        build(&[], &SOURCES, "gcc -O2 -g a.c b.c -o prog -Wl,-z,noseparate-code,-z,norelro");
    let whole = fs::read(folder.join("prog")).unwrap();
    let sound = Named::open(&folder.join("prog"));
    let addresses: Vec<_> =
        [".plt", ".text"].iter().flat_map(|name| sound.addresses(name)).step_by(23).collect();
    let mut state = 1u64;
    let mut random = || {
        state =
            state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 33) as usize
    };
    let mut named = 0;
    for _ in 0..1500 {
        let mut bytes = whole.clone();
        for _ in 0..8 {
            let at = random() % (bytes.len() - 8);
            let length = [1, 1, 4, 8][random() % 4];
            bytes[at..at + length].fill([0, 0xff, random() as u8][random() % 3]);
        }
        let Some(ours) = parse(bytes).map(|elf| Named::of(elf, &folder)) else { continue };
        named += addresses.iter().filter_map(|&address| ours.function(address)).count();
        ours.symbols.find("sink").first().map(|sink| ours.symbols.is_signed(sink));
    }
    assert!(named > 1500, "most damage leaves some names");
}

sampan_testkit::tests![..every_build()];
sampan_testkit::tests![
    agrees_with_llvm_on_libc_and_picks_its_public_names,
    debug_data_of_discarded_code_gives_no_frames,
    debug_data_of_another_build_is_not_used,
    damaged_binaries_cause_no_panic,
];
