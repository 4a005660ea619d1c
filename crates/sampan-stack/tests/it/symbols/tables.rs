//! Names from symbol tables alone.

use std::collections::BTreeSet;
use std::fs;

use sampan_testkit::skip;

use super::{Named, build, parse};

fn x86_64_only() {
    if std::env::consts::ARCH != "x86_64" {
        skip("only for x86_64");
    }
}

fn stubs_are_named_for_every_linker() {
    x86_64_only();
    // Taking the address of `puts` moves its stub to `.plt.got`.
    let source = "#include <stdio.h>\n#include <string.h>\n#include <unistd.h>\nvoid *volatile p;
                  int main(int n, char **v) { p = puts; puts(*v); return getpid() + strlen(*v); }";
    for (tool, compile) in [
        ("gcc", "gcc"),
        ("gcc", "gcc -no-pie -Wl,-z,now"),
        ("gcc", "gcc -fcf-protection -Wl,-z,ibtplt"),
        ("ld.gold", "gcc -fuse-ld=gold"),
        ("ld.lld", "gcc -fuse-ld=lld"),
        ("ld.lld", "gcc -fuse-ld=lld -Wl,-z,force-ibt"),
        ("ld.mold", "gcc -fuse-ld=mold"),
        ("aarch64-linux-gnu-gcc", "aarch64-linux-gnu-gcc"),
        ("aarch64-linux-gnu-gcc", "aarch64-linux-gnu-gcc -no-pie -Wl,-z,force-bti,-z,pac-plt"),
    ] {
        let folder = build(&[tool], &[("a.c", source)], &format!("{compile} -O2 -s a.c -o prog"));
        let ours = Named::open(&folder.join("prog"));
        let names: Vec<_> =
            ours.addresses(".plt").into_iter().filter_map(|at| ours.function(at)).collect();
        for callee in ["puts@plt", "getpid@plt", "strlen@plt"] {
            let size = names.iter().filter(|name| *name == callee).count();
            assert!([8, 16, 24].contains(&size), "{compile}: {size} bytes are {callee}");
        }
    }
    let ours =
        Named::open(&build(&[], &[("a.c", source)], "gcc -O2 -static a.c -o prog").join("prog"));
    assert!(
        ours.addresses(".plt")
            .into_iter()
            .any(|at| ours.function(at).as_deref() == Some("strlen@plt"))
    );
}

const LIBRARY: &str = r#"
    __asm__(".text\n .globl bare, framed\n"
            "bare: nop; nop; ret\n"
            "framed: .cfi_startproc; nop; nop; ret; .cfi_endproc\n");
    __attribute__((noipa)) static int private(int n) { return n * 7; }
    int public(int n) { return private(n) + 1; }
    __attribute__((noipa, used)) static int after(int n) { return n * 9; }"#;

fn stripped_code_never_takes_a_neighbours_name() {
    let script = "gcc -O2 -shared -fPIC -fno-toplevel-reorder a.c -o full; strip full -o stripped";
    let folder = build(&[], &[("a.c", LIBRARY)], script);
    let [full, stripped] = ["full", "stripped"].map(|name| Named::open(&folder.join(name)));
    for name in ["bare", "framed", "private", "public", "after"] {
        let address = full.address(name) + 1;
        assert_eq!(full.function(address).as_deref(), Some(name));
        let provable = matches!(name, "framed" | "public");
        assert_eq!(stripped.function(address).as_deref(), provable.then_some(name));
    }
}

fn exported_names_are_found_without_section_headers() {
    for style in ["gnu", "sysv"] {
        let source: String = (0..40).map(|n| format!("int f{n}(void) {{ return {n}; }}")).collect();
        let folder = build(
            &[],
            &[("a.c", &source)],
            &format!("gcc -shared -Wl,--hash-style={style} a.c -o lib"),
        );
        let full = Named::open(&folder.join("lib"));
        let mut bytes = fs::read(folder.join("lib")).unwrap();
        bytes[0x28..0x30].fill(0);
        let bare = Named::of(parse(bytes).unwrap(), &folder);
        let names: BTreeSet<_> =
            full.addresses(".text").into_iter().filter_map(|at| bare.function(at)).collect();
        assert_eq!(names, (0..40).map(|n| format!("f{n}")).collect());
    }
}

fn mini_debug_info_and_exported_names_complete_each_other() {
    let script = "gcc -O2 -shared -fPIC a.c -o full; objcopy --only-keep-debug full mini
                  objcopy -S --keep-symbol=private mini; xz mini
                  objcopy -S --add-section .gnu_debugdata=mini.xz full lib";
    let folder = build(&["xz"], &[("a.c", LIBRARY)], script);
    let [full, lib] = ["full", "lib"].map(|name| Named::open(&folder.join(name)));
    let names = ["private", "public", "after"].map(|name| lib.function(full.address(name)));
    assert_eq!(names, [Some("private".into()), Some("public".into()), None]);
}

sampan_testkit::tests![
    stubs_are_named_for_every_linker,
    stripped_code_never_takes_a_neighbours_name,
    exported_names_are_found_without_section_headers,
    mini_debug_info_and_exported_names_complete_each_other,
];
