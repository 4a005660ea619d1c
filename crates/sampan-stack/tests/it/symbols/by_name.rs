//! Finding functions and variables by name.

use sampan_stack::elf::SymbolKind;

use super::{Named, build};

/// The size and signedness of the only variable called `name`.
#[track_caller]
fn variable(binary: &Named, name: &str) -> (u64, Option<bool>) {
    let found = binary.symbols.find(name);
    assert_eq!(found.len(), 1, "{name}: {found:?}");
    assert_eq!(found[0].kind, SymbolKind::Variable);
    (found[0].size, binary.symbols.is_signed(&found[0]))
}

fn c_variables_have_their_size_and_sign() {
    let a = "#include <stdint.h>\n#include <unistd.h>
             volatile int16_t level; _Atomic uint64_t total; double ratio; int list[3]; __thread int mine;
             static int twice;
             int main(void) { static unsigned char calls; return calls++ + twice++ + optind; }";
    let b = "static int twice; int other(void) { return twice++; }";
    for compile in ["gcc -g", "clang -g", "gcc -g -gsplit-dwarf"] {
        let folder =
            build(&["clang"], &[("a.c", a), ("b.c", b)], &format!("{compile} a.c b.c -o prog"));
        let binary = Named::open(&folder.join("prog"));
        assert_eq!(variable(&binary, "level"), (2, Some(true)), "{compile}");
        assert_eq!(variable(&binary, "total"), (8, Some(false)));
        assert_eq!(variable(&binary, "calls"), (1, Some(false)));
        assert_eq!(variable(&binary, "ratio"), (8, None));
        assert_eq!(variable(&binary, "list"), (12, None));
        assert_eq!(binary.symbols.find("twice").len(), 2);
        assert_eq!(binary.symbols.find("mine")[0].kind, SymbolKind::ThreadLocal);
        assert_eq!(binary.symbols.find("main")[0].kind, SymbolKind::Function);
        assert_eq!(binary.symbols.find("absent"), []);
        if compile == "gcc -g" && std::env::consts::ARCH == "x86_64" {
            assert_eq!(variable(&binary, "optind"), (4, Some(true)));
        }
    }
}

fn cpp_and_rust_names_need_no_mangling() {
    let cpp = "#include <atomic>
               namespace app { std::atomic<long> depth; struct Pool { static unsigned used; }; unsigned Pool::used; }
               int main() {}";
    let rust = "use std::sync::atomic::*; static PENDING: AtomicI32 = AtomicI32::new(1);
                fn main() { PENDING.fetch_add(1, Ordering::SeqCst); }";
    let folder = build(
        &["g++", "rustc"],
        &[("a.cc", cpp), ("app.rs", rust)],
        "g++ -g a.cc -o cpp; rustc -g app.rs",
    );
    let [cpp, rust] = ["cpp", "app"].map(|name| Named::open(&folder.join(name)));
    assert_eq!(variable(&cpp, "app::depth"), (8, Some(true)));
    assert_eq!(variable(&cpp, "Pool::used"), (4, Some(false)));
    assert_eq!(variable(&rust, "app::PENDING"), (4, Some(true)));
    assert_eq!(variable(&rust, "PENDING"), (4, Some(true)));
    assert_eq!(rust.function(rust.address("app::main")).as_deref(), Some("app::main"));
}

sampan_testkit::tests![c_variables_have_their_size_and_sign, cpp_and_rust_names_need_no_mangling];
