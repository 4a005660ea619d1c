//! The files that another user's binaries name: sources, debug data and perf maps.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use sampan::Recorder;
use sampan::annotate::Annotator;
use sampan_testkit::{Child, perf_6_1, repository, succeed, tool};

use super::{OTHER, SECRET, as_other, call, shared_folder, shell};

const RUN_AS_OTHER: &str = "setpriv --reuid=54321 --regid=54321 --clear-groups";

/// Its inlined function is called `NAME`, which only its DWARF tells.
const PROGRAM: &str = "FN static void hot(void) { BURN(30); }
    volatile int variable;
    static inline __attribute__((always_inline)) void NAME(void) { hot(); variable++; }
    int main(int count, char **words) {
        if (count > 1) puts(\"ready\"), fflush(stdout);
        do NAME();
        while (count > 1);
    }";

/// Builds `app` for the other user. Its DWARF says that it was compiled from `source`.
fn build(folder: &Path, source: &str, flags: &str) {
    let text = format!("#include \"burn.h\"\n#line 1 \"{source}\"\n{PROGRAM}");
    fs::write(folder.join("app.c"), text).unwrap();
    let (gcc, include) = (tool("gcc"), repository("tests/include"));
    let gcc = format!("{} -O2 -g -I {} -Wl,--build-id", gcc.display(), include.display());
    shell(folder, &format!("{gcc} {flags} app.c -o app; chown $OTHER app"));
}

#[track_caller]
fn print(folder: &Path, arguments: &str) -> String {
    let output = call(folder, arguments);
    assert!(output.status.success(), "{arguments}: {output}");
    output.stdout + &output.stderr
}

fn record(folder: &Path) -> String {
    tool("setpriv");
    print(folder, &format!("record -e cpu-clock:u -- {RUN_AS_OTHER} ./app"))
}

/// The profile that a page holds, which it keeps compressed.
fn page_data(folder: &Path) -> String {
    print(folder, "report --source -o page.html");
    let unpack = r#"import base64, re, sys, zlib
packed = re.search('text/plain">([^<]*)', open("page.html").read())[1]
sys.stdout.buffer.write(zlib.decompress(base64.b64decode(packed)))"#;
    succeed(Command::new(tool("python3")).args(["-c", unpack]).current_dir(folder)).stdout
}

/// Whether `annotate` and the page show the secret.
fn shows_source(folder: &Path) -> [bool; 2] {
    [print(folder, "annotate hot"), page_data(folder)].map(|text| text.contains(SECRET))
}

fn sources_are_read_only_where_the_binarys_owner_could() {
    let folder = shared_folder();
    build(&folder, "source", "-DNAME=inlined");
    record(&folder);
    shell(&folder, &format!("yes {SECRET} | head | tee closed/open > secret; chmod 600 secret"));
    for plant in [
        "cp -p secret source",
        "ln secret source",
        "ln -s closed/open source; chown -h $OTHER source",
        "ln -s /dev/zero source",
        "ln -s /proc/self/environ source",
        "mkfifo source",
        "truncate -s 1T source",
    ] {
        shell(&folder, &format!("rm -f source; {plant}"));
        assert_eq!(shows_source(&folder), [false; 2], "{plant}");
    }
    shell(&folder, "rm source; cp closed/open source");
    assert_eq!(shows_source(&folder), [true; 2]);

    // The recording knows whose the binary was, and so does a copy of the recording.
    shell(&folder, "chmod 600 source; chown 0 app");
    print(&folder, "convert -o copy.data");
    let refused = print(&folder, "annotate hot -i copy.data");
    assert!(!refused.contains(SECRET) && refused.contains("may not read it"), "{refused}");
    assert!(print(&folder, "annotate hot --source .").contains(SECRET));

    record(&folder);
    assert_eq!(shows_source(&folder), [true; 2], "root's own binary");
    shell(&folder, "chown $OTHER perf.data");
    assert_eq!(shows_source(&folder), [false; 2], "another user's recording");
}

fn a_source_path_cannot_climb_out_of_a_source_folder() {
    let folder = shared_folder();
    build(&folder, "/nowhere/../closed/open", "-DNAME=inlined");
    shell(&folder, &format!("yes {SECRET} | head > closed/open; mkdir sources"));
    record(&folder);
    assert!(!print(&folder, "annotate hot --source sources").contains(SECRET));
    shell(&folder, "chmod 755 closed");
    assert!(print(&folder, "annotate hot --source sources").contains(SECRET));
}

/// As in `top`, where no recording is made.
fn a_live_profile_keeps_to_the_binarys_owner_too() {
    let folder = shared_folder();
    build(&folder, folder.join("closed/open").to_str().unwrap(), "-DNAME=inlined");
    shell(&folder, &format!("yes {SECRET} | head > closed/open"));
    let mut app = Command::new(folder.join("app"));
    app.uid(OTHER).gid(OTHER);
    let (_, profile) = Recorder::builder().run(app).unwrap();
    let hot = profile.find_functions("hot").unwrap()[0].function();
    let shows =
        || format!("{:?}", Annotator::new().annotate(&profile, hot).unwrap()).contains(SECRET);
    assert!(!shows());
    shell(&folder, "chmod 755 closed");
    assert!(shows());
}

/// Ways to put something at `$WANTED`, given the real file in `closed`.
const PLANTS: [&str; 5] = [
    "ln -s closed/file $WANTED; chown -h $OTHER $WANTED",
    "install -m 600 closed/file private; ln private $WANTED",
    "mkfifo $WANTED",
    "ln -s /dev/zero $WANTED",
    "head -c 64 closed/file > $WANTED; truncate -s 1T $WANTED",
];

fn debug_data_is_read_only_where_the_target_could() {
    tool("dwz");
    let split = "-gdwarf-4 -gsplit-dwarf";
    for (flags, detach, wanted) in [
        ("", "objcopy --only-keep-debug app link; objcopy -g --add-gnu-debuglink=link app", "link"),
        ("", "cp app variant; dwz -m shared -M shared app variant", "shared"),
        (split, "true", "app.dwo"),
        (split, "dwp -e app; rm app.dwo", "app.dwp"),
    ] {
        let folder = shared_folder();
        build(&folder, "app.c", &format!("-DNAME={SECRET} {flags}"));
        shell(&folder, &format!("{detach}; chown $OTHER app; mv {wanted} closed/file"));
        // perf's recording is named only when it is read.
        let by_perf = format!(
            "record -N --call-graph dwarf -F 500 -e cpu-clock:u -o later.data {RUN_AS_OTHER} ./app"
        );
        succeed(Command::new(perf_6_1()).current_dir(&folder).args(by_perf.split(' ')));
        let shows = |plant: &str| {
            shell(&folder, &format!("WANTED={wanted}; rm -f $WANTED private; {plant}"));
            record(&folder);
            let file = fs::read(folder.join("perf.data")).unwrap();
            let later = print(&folder, "report -i later.data --format folded");
            [String::from_utf8_lossy(&file).contains(SECRET), later.contains(SECRET)]
        };
        shell(&folder, "rm app.c");
        // Every kind of file is opened by the same code, so one kind meets all that can be planted.
        for plant in &PLANTS[..if wanted == "link" { PLANTS.len() } else { 1 }] {
            assert_eq!(shows(plant), [false; 2], "{wanted}: {plant}");
        }
        assert_eq!(shows("install -m 644 closed/file $WANTED"), [true; 2], "{wanted}");
    }
}

fn snapshot_and_watch_keep_to_the_targets_rights_in_its_own_mounts() {
    let folder = shared_folder();
    build(&folder, "app.c", &format!("-DNAME={SECRET} -Wl,--build-id=0xabcdef01"));
    let detach = "objcopy --only-keep-debug app closed/file; objcopy -g app; chown $OTHER app";
    shell(&folder, &format!("{detach}; mkdir -p debug/.build-id/ab; chown -R $OTHER debug"));
    as_other(&folder, "ln -s $PWD/closed/file debug/.build-id/ab/cdef01.debug");
    let start = format!("mount --bind debug /usr/lib/debug; exec {RUN_AS_OTHER} ./app forever");
    tool("/usr/lib/debug");
    let mut unshare = Command::new(tool("unshare"));
    let mut target = Child::piped(unshare.args(["-m", "sh", "-ec", &start]).current_dir(&folder));
    target.read_line();
    let shows = || {
        let until_a_write = format!("watch variable -p {} -- sh wait.sh", target.id());
        [format!("snapshot --stop -p {}", target.id()), until_a_write]
            .map(|arguments| print(&folder, &arguments).contains(SECRET))
    };
    // Two rounds of the program take 6 ticks of its CPU time.
    let wait = format!(
        "ticks() {{ awk '{{print $14 + $15}}' /proc/{}/stat; }}; end=$(($(ticks) + 9))
         while [ $(ticks) -lt $end ]; do sleep 0.02; done",
        target.id()
    );
    fs::write(folder.join("wait.sh"), wait).unwrap();
    assert_eq!(shows(), [false; 2]);
    shell(&folder, "chmod 755 closed closed/file");
    assert_eq!(shows(), [true; 2]);
}

fn a_later_report_follows_no_link_that_took_the_binarys_place() {
    let folder = shared_folder();
    build(&folder, "app.c", &format!("-DNAME={SECRET}"));
    shell(&folder, "cp app closed/full; strip -g app; chown $OTHER app");
    let by_perf = format!(
        "record -N --call-graph dwarf -F 500 -e cpu-clock:u -o perf.data {RUN_AS_OTHER} ./app"
    );
    succeed(Command::new(perf_6_1()).current_dir(&folder).args(by_perf.split(' ')));
    as_other(&folder, "rm app app.c; mkfifo app");
    print(&folder, "report");
    as_other(&folder, "rm app; ln -s closed/full app");
    let refused = print(&folder, "report --format folded");
    assert!(refused.contains("[app]") && !refused.contains(SECRET), "{refused}");
    shell(&folder, "chmod 755 closed");
    assert!(print(&folder, "report --format folded").contains(SECRET));
}

fn a_binary_whose_tables_are_huge_holes_is_still_recorded() {
    let folder = shared_folder();
    build(&folder, "app.c", "-DNAME=inlined");
    let mut elf = fs::read(folder.join("app")).unwrap();
    let word = |bytes: &[u8], at: usize| u64::from_le_bytes(*bytes[at..].first_chunk().unwrap());
    let headers = word(&elf, 0x28) as usize;
    // Every section that is not loaded, but for the last with the sections' names.
    let last = elf.len() - 64;
    for header in elf[headers + 64..last].chunks_mut(64).filter(|header| word(header, 16) == 0) {
        header[32..40].copy_from_slice(&(3_u64 << 38).to_le_bytes());
    }
    fs::write(folder.join("app"), elf).unwrap();
    shell(&folder, "truncate -s 1T app");
    assert!(record(&folder).contains("  app  "));
}

fn a_perf_map_is_read_only_where_the_target_could() {
    let folder = shared_folder();
    let source = r#"#include "burn.h"
        #include <string.h>
        #include <sys/mman.h>
        int main(void) {
            unsigned char *code = mmap(0, 4096, 7, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            // A jump to itself.
        #ifdef __x86_64__
            memcpy(code, "\xeb\xfe", 2);
        #else
            memcpy(code, "\0\0\0\x14", 4);
        #endif
            __builtin___clear_cache(code, code + 4);
            printf("%p\n", code), fflush(stdout);
            ((void (*)(void))code)();
        }"#;
    let mut runtime = Command::new(sampan_testkit::compile_c("runtime", source, &[]));
    let mut target = Child::piped(runtime.uid(OTHER).gid(OTHER));
    let (address, pid) = (target.read_line(), target.id());
    // A hard link needs a file on the same file system.
    let (map, private) = (format!("/tmp/perf-{pid}.map"), format!("/tmp/perf-{pid}.private"));
    let shows = |plant: &str| {
        let plant = plant.replace("closed/", "$PWD/closed/").replace("private", &private);
        shell(&folder, &format!("echo {address} 4 {SECRET} > closed/file; WANTED={map}; {plant}"));
        let live = call(&folder, &format!("snapshot --stop -p {pid}"));
        shell(&folder, &format!("rm -f {map} {private}"));
        assert!(live.status.success(), "{live}");
        live.stdout.contains(SECRET)
    };
    let huge = "truncate -s 1T $WANTED";
    for plant in PLANTS[..4].iter().chain([&huge]) {
        assert!(!shows(plant), "{plant}");
    }
    assert!(shows("install -o $OTHER closed/file $WANTED"));
}

sampan_testkit::tests![
    sources_are_read_only_where_the_binarys_owner_could,
    a_source_path_cannot_climb_out_of_a_source_folder,
    a_live_profile_keeps_to_the_binarys_owner_too,
    debug_data_is_read_only_where_the_target_could,
    snapshot_and_watch_keep_to_the_targets_rights_in_its_own_mounts,
    a_later_report_follows_no_link_that_took_the_binarys_place,
    a_binary_whose_tables_are_huge_holes_is_still_recorded,
    a_perf_map_is_read_only_where_the_target_could,
];
