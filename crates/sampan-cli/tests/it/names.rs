//! Sources of names that need more than a stack case can set up: other users, perf's files.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use sampan_testkit::{
    Child, Folded, Output, User, compile_c, compile_c_file, perf_6_1, repository, require_root,
    sampan, scratch, succeed, tool,
};

pub(crate) const ID: &str = "abcdef0123456789abcdef0123456789abcdef01";
const SIGCONT: i32 = 18;
const SIGSTOP: i32 = 19;
pub(crate) const NAMED: &str = ";main;app_outer;app_inlined;app_leaf ";

/// A folder with the program `app`, its stripped copy `bare` and their debug file `symbols`.
pub(crate) fn build() -> PathBuf {
    let flags = ["-DTAG=app", "-fno-optimize-sibling-calls", &format!("-Wl,--build-id=0x{ID}")];
    let program = compile_c_file(repository("tests/stack-cases/inlined.c"), &flags);
    let folder = program.parent().unwrap().to_owned();
    shell(&folder, "mv inlined app; objcopy --only-keep-debug app symbols; strip app -o bare");
    folder
}

pub(crate) fn shell(folder: &Path, script: &str) {
    succeed(Command::new("sh").args(["-ec", script]).current_dir(folder));
}

pub(crate) fn report(folder: &Path, flags: &[&str]) -> Output {
    succeed(
        sampan()
            .current_dir(folder)
            .args(["report", "-i", "perf.data", "--format=folded"])
            .args(flags),
    )
}

pub(crate) fn profile(folder: &Path, variables: &[(&str, &str)], command: &[&str]) -> Folded {
    let mut record = sampan();
    record.current_dir(folder).envs(variables.iter().copied()).env("NO_PROXY", "127.0.0.1");
    succeed(record.args(["record", "-o", "perf.data", "--"]).args(command));
    Folded::parse(&report(folder, &[]).stdout)
}

fn a_deleted_library_is_read_from_memory() {
    let library = "volatile int v; __attribute__((noipa)) void exported(void) { for (;;) v++; }";
    let library = compile_c("libgone", library, &["-shared", "-fPIC"]);
    let host = "#include <stdio.h>\nvoid exported(void);
                int main(void) { puts(\"loaded\"); fflush(stdout); exported(); return 1; }";
    let host = compile_c("host", host, &[library.to_str().unwrap()]);
    let mut host = Child::piped(&mut User::Ordinary.command(host));
    host.read_line();
    fs::remove_file(library).unwrap();
    let folder = scratch();
    let arguments = ["record", "-o", "perf.data", "-d", "100ms", "-p", &host.id().to_string()];
    sampan_testkit::wait_until("a run in which the target got a CPU", || {
        succeed(User::Ordinary.sampan().current_dir(&folder).args(arguments));
        sampan::open(folder.join("perf.data")).unwrap().total().samples() >= 20
    });
    Folded::parse(&report(&folder, &[]).stdout).assert_share(";main;exported[; ]", 0.9);
}

fn a_binary_that_is_written_over_has_no_wrong_names_and_gets_a_warning() {
    let library = |name: &str| {
        let source = format!(
            "#include \"burn.h\"\nFN static void {name}(void) {{ BURN(100); }}\nvoid entry(void) {{ {name}(); KEEP(0); }}"
        );
        compile_c(name, &source, &["-shared", "-fPIC"])
    };
    let (first, other, folder) = (library("first"), library("other"), scratch());
    // An old file is not copied. It is written over while the recorder stands still, before any name has been read.
    fs::File::open(&first).unwrap().set_modified(std::time::SystemTime::UNIX_EPOCH).unwrap();
    let host = "#include <stdio.h>\nvoid entry(void);
                int main(void) { puts(\"\"); fflush(stdout); getchar(); entry(); }";
    let mut host =
        Child::piped(&mut Command::new(compile_c("host", host, &[first.to_str().unwrap()])));
    host.read_line();
    let record = ["record", "-p", &host.id().to_string(), "-m", "16M", "--", "cat"];
    let mut recorder = Child::piped(sampan().current_dir(&folder).args(record));
    recorder.send_line("");
    recorder.read_line();
    recorder.signal(SIGSTOP);
    host.finish();
    fs::write(&first, fs::read(other).unwrap()).unwrap();
    recorder.signal(SIGCONT);
    assert!(recorder.finish().status.success());
    let warnings = sampan::open(folder.join("perf.data")).unwrap().facts().warnings.join("\n");
    assert!(warnings.contains("/first was written over"), "{warnings}");
    Folded::parse(&report(&folder, &[]).stdout).assert_absent(";other");
}

fn kernel_frames_are_named() {
    require_root();
    let command = ["dd", "if=/dev/zero", "of=/dev/null", "bs=64k", "count=30000"];
    let stacks = profile(&scratch(), &[], &command);
    stacks.assert_share(r";vfs_read_\[k\];", 0.3);
    stacks.assert_absent(r";(_etext|_stext|_text)_\[k\]");
}

fn a_bpf_program_does_not_take_the_name_of_the_one_before_it() {
    require_root();
    let (program, folder) = (sampan_testkit::program("runs_bpf"), scratch());
    let is_compiled =
        fs::read_to_string("/proc/sys/net/core/bpf_jit_enable").is_ok_and(|on| on.trim() != "0");
    if !is_compiled || !sampan_testkit::run(&mut Command::new(&program)).status.success() {
        sampan_testkit::skip("the kernel does not compile BPF programs, or lets us load none");
    }
    let stacks = profile(&folder, &[], &[program.to_str().unwrap(), "in-turn"]);
    stacks.assert_absent(";run_busy;.*_other_filter|;run_other;.*_busy_filter");
    stacks.assert_share(";run_busy;.*_busy_filter", 0.5);
    stacks.assert_share(";run_other;.*_other_filter", 0.25);
}

fn node_names_its_generated_code() {
    let node = tool("node");
    let script = "function hot(n) { return n < 2 ? n : hot(n - 1) + hot(n - 2); }
                  while (process.cpuUsage().user < 800000) hot(28);
                  require('fs').writeFileSync('pid', `${process.pid}`);";
    let folder = scratch();
    let mut record = sampan();
    record.current_dir(&folder).args(["record", "--no-runtimes", "--"]).arg(node);
    succeed(record.args(["--perf-basic-prof", "-e", script]));
    let stacks = Folded::parse(&report(&folder, &[]).stdout);
    shell(&folder, "rm /tmp/perf-$(cat pid).map");
    stacks.assert_share(r":.?hot [^;]* [0-9]+$", 0.5);
}

fn a_perf_map_names_stripped_code_in_the_runtime_itself() {
    let source = r#"#include "burn.h"
        #include <sys/mman.h>
        extern char __start_builtins[], __stop_builtins[];
        FN __attribute__((section("builtins"))) static void builtin(void) { BURN(300); }
        int main(void) {
            char path[64];
            mmap(0, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            sprintf(path, "/tmp/perf-%d.map", getpid());
            FILE *map = fopen(path, "w");
            fprintf(map, "%p %tx Builtin:Add\n", builtin, __stop_builtins - __start_builtins);
            fclose(map);
            builtin();
            return unlink(path);
        }"#;
    let program = compile_c("runtime", source, &["-s"]);
    profile(&scratch(), &[], &[program.to_str().unwrap()])
        .assert_share(";Builtin:Add [0-9]+$", 0.7);
}

fn after_lost_mapping_records_a_library_is_not_taken_for_the_one_before_it() {
    let library = |name: &str| {
        let source = format!("#include \"burn.h\"\nFN void {name}(int ms) {{ BURN(ms); }}");
        compile_c(name, &source, &["-shared", "-fPIC"])
    };
    let source = r#"#include "burn.h"
        #include <dlfcn.h>
        #include <sys/mman.h>
        static void (*entry)(int);
        static void next_step(void) { puts(""); fflush(stdout); getchar(); }
        FN static void before_loss(void) { entry(100); KEEP(0); }
        FN static void during_loss(void) { entry(30); KEEP(0); }
        FN static void after_loss(void) { entry(400); KEEP(0); }
        int main(int argc, char **argv) {
            getchar();
            void *library = dlopen(argv[1], RTLD_NOW), *address = entry = dlsym(library, "first");
            before_loss();
            next_step();
            for (int i = 0; i < 20000; i++)
                munmap(mmap(0, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 4096);
            dlclose(library);
            MUST((entry = dlsym(dlopen(argv[2], RTLD_NOW), "other")) == address);
            during_loss();
            next_step();
            after_loss();
            next_step();
        }"#;
    // On one CPU, so that all its records go to the ring that is full.
    let cpu = rustix::thread::sched_getcpu().to_string();
    let mut host = Command::new(tool("taskset"));
    host.args(["-c", &cpu])
        .arg(compile_c("host", source, &[]))
        .args([library("first"), library("other")]);
    let (mut host, folder) = (Child::piped(&mut host), scratch());
    let record = ["record", "-p", &host.id().to_string(), "--", "cat"];
    let mut recorder = Child::piped(sampan().current_dir(&folder).args(record));
    let step = |child: &mut Child| {
        child.send_line("");
        child.read_line();
    };
    step(&mut recorder);
    step(&mut host);
    recorder.signal(SIGSTOP);
    step(&mut host);
    recorder.signal(SIGCONT);
    step(&mut host);
    assert!(recorder.finish().status.success());
    let stacks = Folded::parse(&report(&folder, &["--weight=samples"]).stdout);
    stacks.assert_absent(";(during|after)_loss;first|;before_loss;other");
    assert!(stacks.weight(";before_loss;first") >= 50, "{stacks}");
    assert!(stacks.weight(";main;after_loss;other") >= 200, "{stacks}");
}

fn a_perf_recording_is_named_only_by_the_binary_that_ran() {
    let folder = build();
    let record = ["record", "-e", "cpu-clock:u", "-o", "perf.data", "./app"];
    succeed(Command::new(perf_6_1()).current_dir(&folder).args(record));
    let named =
        |flags| Folded::parse(&report(&folder, flags).stdout).assert_share("app_leaf ", 0.7);
    named(&[]);

    // perf's cache still has it.
    let other = compile_c_file(repository("tests/stack-cases/inlined.c"), &["-DTAG=other"]);
    fs::rename(folder.join("app"), folder.join("original")).unwrap();
    fs::copy(other, folder.join("app")).unwrap();
    named(&[]);

    shell(&folder, r#"mv "$HOME/.debug" cache"#);
    let refused = report(&folder, &[]);
    Folded::parse(&refused.stdout).assert_absent("_leaf");
    assert!(refused.stderr.contains("app is not the file that was recorded"), "{refused}");

    shell(&folder, r#"mkdir -p "root$PWD"; cp original "root$PWD/app""#);
    named(&["--symfs", "root"]);

    let by_id = "debug/usr/lib/debug/.build-id/ab";
    shell(&folder, &format!("mkdir -p {by_id}; cp symbols {by_id}/{}.debug", &ID[2..]));
    named(&["--symfs", "debug"]);
}

sampan_testkit::tests![
    a_deleted_library_is_read_from_memory,
    a_binary_that_is_written_over_has_no_wrong_names_and_gets_a_warning,
    kernel_frames_are_named,
    a_bpf_program_does_not_take_the_name_of_the_one_before_it,
    node_names_its_generated_code,
    a_perf_map_names_stripped_code_in_the_runtime_itself,
    after_lost_mapping_records_a_library_is_not_taken_for_the_one_before_it.as_each_user(),
    a_perf_recording_is_named_only_by_the_binary_that_ran,
];
