//! What `scripts/install-c` installs, and which symbols that shows.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use sampan_testkit::{compile_c, run, scratch, succeed, tool};

use crate::kit::{compile, functions, installer, prefix, sanitized, stand_in_for_cargo};

fn each_library_shows_the_functions_of_the_header_and_nothing_else() {
    let declared: BTreeSet<_> = functions().into_iter().map(|function| function.0).collect();
    assert!(declared.iter().all(|name| name.starts_with("sampan_")));
    for (library, table) in [("libsampan.so", "--dynamic"), ("libsampan.a", "--extern-only")] {
        let mut nm = Command::new(tool("nm"));
        nm.args([table, "--defined-only"]).arg(prefix().join("lib").join(library));
        let symbols = succeed(&mut nm).stdout;
        let shown = symbols.lines().filter_map(|line| Some(line.split(' ').nth(2)?.to_owned()));
        assert_eq!(shown.collect::<BTreeSet<_>>(), declared, "{library}");
    }
}

fn the_static_library_links_beside_another_rust_library_and_another_zstd() {
    let folder = scratch();
    let other = "#[unsafe(no_mangle)] extern \"C\" fn other() -> i32 {\n\
        std::panic::catch_unwind(|| std::panic::resume_unwind(Box::new(0))).is_err().into() }";
    let main = "#include <sampan.h>\n#include <stdio.h>\nint other(void);\n\
        int ZSTD_isError(void) { return 7; }\n\
        int main(void) { printf(\"%s %d %d\", sampan_version(), other(), ZSTD_isError()); }\n";
    fs::write(folder.join("other.rs"), other).unwrap();
    fs::write(folder.join("main.c"), main).unwrap();
    let mut rustc = Command::new(tool("rustc"));
    succeed(rustc.current_dir(&folder).args([
        "--crate-type=staticlib",
        "--edition=2024",
        "other.rs",
    ]));
    let (inputs, program) =
        ([folder.join("main.c"), folder.join("libother.a")], folder.join("main"));
    compile(&inputs, "sampan-static", &["-Wl,--strip-debug"], &program);
    let expected = concat!(env!("CARGO_PKG_VERSION"), " 1 7");
    assert_eq!(succeed(&mut sanitized(&program)).stdout, expected);
}

/// Libraries of one function, which take no time to install.
fn tiny_libraries() -> PathBuf {
    let object = compile_c("tiny", "void sampan_version(void) {}", &["-c", "-fPIC"]);
    let folder = object.parent().unwrap();
    succeed(Command::new(tool("gcc")).current_dir(folder).args([
        "-shared",
        "tiny",
        "-olibsampan_c.so",
    ]));
    succeed(Command::new(tool("ar")).current_dir(folder).args(["rcs", "libsampan_c.a", "tiny"]));
    folder.into()
}

fn stages_what_cargo_built_under_destdir_with_the_final_paths() {
    let stage = scratch();
    let mut install = installer();
    install.env("CARGO", stand_in_for_cargo(&tiny_libraries())).env("DESTDIR", &stage);
    let said =
        succeed(install.args(["--prefix=/opt/R&D tools/", "--libdir", "lib/arch", "--strip"]));
    assert!(said.stderr.contains("--profile release"), "{said}");

    let root = stage.join("opt/R&D tools");
    let files =
        succeed(Command::new("find").arg(&root).args(["!", "-type", "d", "-printf", "%P %m %l\n"]));
    let expected = [
        "include/sampan.h 644",
        "lib/arch/cmake/sampan/sampan-config-version.cmake 644",
        "lib/arch/cmake/sampan/sampan-config.cmake 644",
        "lib/arch/libsampan.a 644",
        "lib/arch/libsampan.so 777 libsampan.so.1",
        "lib/arch/libsampan.so.1 755",
        "lib/arch/pkgconfig/sampan-static.pc 644",
        "lib/arch/pkgconfig/sampan.pc 644",
    ];
    assert_eq!(files.stdout.lines().map(str::trim).collect::<BTreeSet<_>>(), expected.into());

    let mut shell = Command::new("sh");
    shell.env("PKG_CONFIG_PATH", root.join("lib/arch/pkgconfig"));
    let script =
        r#"eval "printf '%s\n' $("$0" --cflags --libs sampan) $("$0" --modversion sampan)""#;
    let words = succeed(shell.args(["-c", script]).arg(tool("pkg-config"))).stdout;
    let flags = "-I/opt/R&D tools/include\n-L/opt/R&D tools/lib/arch\n-lsampan\n";
    assert_eq!(words, format!("{flags}{}\n", env!("CARGO_PKG_VERSION")));

    let find = |version: &str| {
        let project = scratch();
        let text = format!(
            "cmake_minimum_required(VERSION 3.16)\nproject(it NONE)\nfind_package(sampan {version} REQUIRED)\n\
            get_target_property(folder sampan::static INTERFACE_INCLUDE_DIRECTORIES)\nmessage(${{folder}})"
        );
        fs::write(project.join("CMakeLists.txt"), text).unwrap();
        let mut cmake = Command::new(tool("cmake"));
        run(cmake
            .env("sampan_DIR", root.join("lib/arch/cmake/sampan"))
            .current_dir(project)
            .arg("."))
    };
    assert_eq!(
        find("0.1").stderr.trim(),
        root.canonicalize().unwrap().join("include").to_str().unwrap()
    );
    assert!(find("999").stderr.contains("compatible"));
}

fn mistakes_are_refused_before_anything_is_installed() {
    let folder = scratch();
    for (arguments, status, reason) in [
        (&["--prefx", "x"][..], 2, "no option --prefx"),
        (&["--libdir"], 2, "needs a value"),
        (&["--libdir", "../lib"], 2, "within the prefix"),
        (&["--from", "absent"], 1, "cargo build"),
    ] {
        let output = run(installer().arg("--prefix").arg(&folder).args(arguments));
        assert!(output.status.code() == Some(status) && output.stderr.contains(reason), "{output}");
    }
    assert_eq!(fs::read_dir(folder).unwrap().count(), 0);
}

sampan_testkit::tests![
    each_library_shows_the_functions_of_the_header_and_nothing_else,
    the_static_library_links_beside_another_rust_library_and_another_zstd,
    stages_what_cargo_built_under_destdir_with_the_final_paths,
    mistakes_are_refused_before_anything_is_installed,
];
