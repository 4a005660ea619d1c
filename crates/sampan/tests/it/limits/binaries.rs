//! Binaries that unpack to too much, claim too much, or shrink while they are in use.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use bytes::Bytes;
use sampan::{Recorder, Target};
use sampan_data::limits::MOST_INLINED;
use sampan_stack::elf::{DebugFiles, Wanted};
use sampan_stack::elf::{Elf, FileOffset, Source};
use sampan_stack::symbols::{Frame, Symbols};
use sampan_testkit::{Child, compile_c, succeed, tool, wait_until};

use super::{cap, folded};

const PROGRAM: &str = "int main(void) { return 0; }";

/// Runs a shell script in the folder of `program`.
fn beside(program: &Path, script: &str) {
    tool("objcopy");
    succeed(Command::new("sh").args(["-ec", script]).current_dir(program.parent().unwrap()));
}

fn open(path: &Path) -> Elf {
    Elf::parse(Arc::new(Bytes::from(fs::read(path).unwrap()))).unwrap()
}

fn a_section_that_unpacks_to_far_more_than_it_holds_is_not_read() {
    let program = compile_c("app", PROGRAM, &[]);
    beside(
        &program,
        "truncate -s 8M small; truncate -s 64M large
         objcopy --add-section .debug_small=small --add-section .debug_large=large app
         objcopy --compress-debug-sections=zstd app",
    );
    cap(48);
    let elf = open(&program);
    assert_eq!(elf.section(".debug_small").unwrap().len(), 8 << 20);
    assert!(elf.section_by_name(".debug_large").is_some() && elf.section(".debug_large").is_none());
}

struct NoFiles;

impl DebugFiles for NoFiles {
    fn find(&self, _: Wanted<'_>, _: &mut dyn FnMut(&Elf) -> bool) -> Option<Elf> {
        None
    }
}

fn embedded_symbols_that_unpack_to_far_more_than_they_hold_are_not_read() {
    tool("xz");
    let program = compile_c("app", PROGRAM, &[]);
    beside(
        &program,
        "for size in 1M 24M; do
             cp app padded; truncate -s $size padded; xz -0 -f padded
             objcopy --strip-all --add-section .gnu_debugdata=padded.xz app $size
         done",
    );
    cap(96);
    let found = ["1M", "24M"].map(|name| {
        let elf = Arc::new(open(&program.with_file_name(name)));
        Symbols::new(elf, Arc::new(NoFiles)).find("main").len()
    });
    assert_eq!(found, [1, 0]);
}

/// A binary followed by a terabyte of zeros.
struct Sparse(Bytes);

impl Source for Sparse {
    fn len(&self) -> u64 {
        1 << 40
    }

    fn read(&self, offset: u64, len: u64) -> std::io::Result<Bytes> {
        self.0.read(offset, len).or_else(|_| Ok(vec![0; len as usize].into()))
    }
}

fn a_sparse_binary_cannot_claim_any_size() {
    let bytes = fs::read(compile_c("app", PROGRAM, &[])).unwrap();
    cap(64);
    let elf = Elf::parse(Arc::new(Sparse(bytes.into()))).unwrap();
    let sizes = [1 << 20, 5 << 30].map(|len| elf.read(FileOffset(0), len).map(|bytes| bytes.len()));
    assert_eq!(sizes, [Some(1 << 20), None]);
}

fn a_table_of_too_many_sections_is_not_read() {
    let mut bytes = fs::read(compile_c("app", PROGRAM, &[])).unwrap();
    cap(64);
    // With no count in the file's header, the size of the first section is the count.
    let table = u64::from_le_bytes(*bytes[40..].first_chunk().unwrap()) as usize;
    bytes[60..62].fill(0);
    bytes[table + 32..][..8].copy_from_slice(&(1u64 << 30).to_le_bytes());
    let elf = Elf::parse(Arc::new(Sparse(bytes.into()))).unwrap();
    assert!(elf.sections().is_empty() && elf.build_id().is_some());
}

/// The frames at the start of `main`.
fn frames(program: &Path) -> Vec<Frame> {
    let symbols = Symbols::new(Arc::new(open(program)), Arc::new(NoFiles));
    symbols.frames(symbols.find("main")[0].address, &|_| None)
}

fn a_source_file_with_an_impossible_path_has_none() {
    let file = |len: usize| {
        let source = format!("#line 1 \"/{}\"\n{PROGRAM}", "d".repeat(len - 1));
        compile_c("app", &source, &[])
    };
    let programs = [4000, 5000].map(file);
    cap(64);
    let lengths = programs.map(|program| frames(&program)[0].file.as_deref().map(str::len));
    assert_eq!(lengths, [Some(4000), None]);
}

fn the_innermost_of_too_many_inlined_calls_are_left_out() {
    // DWARF 4: a unit, a function, and 2,000 calls in each other, all around one instruction.
    let source = r#"__asm__(
        ".text; .globl main; .type main, @function; main: nop; .size main, 1;"
        ".section .debug_abbrev; .byte 1,0x11,1,0x11,1,0x12,11,0,0, 2,0x2e,1,0x11,1,0x12,11,0,0;"
        ".byte 3,0x1d,1,0x11,1,0x12,11,3,8,0,0, 0;"
        ".section .debug_info; .long 2f - 1f; 1: .short 4; .long 0; .byte 8;"
        ".byte 1; .quad main; .byte 1, 2; .quad main; .byte 1;"
        ".rept 2000; .byte 3; .quad main; .byte 1, 102, 0; .endr; 2: .text");"#;
    let program = compile_c("app", source, &["-g0"]);
    cap(64);
    let functions: Vec<_> = frames(&program).into_iter().map(|frame| frame.function).collect();
    assert_eq!(functions, [vec!["f"; MOST_INLINED - 1], vec!["main"]].concat());
}

/// It runs one function until it is told to go on, and then another.
const MAPPED: &str = r#"
    #include "burn.h"
    #include <poll.h>
    #define UNTIL_TOLD do BURN(20); while (!poll(&(struct pollfd){0, POLLIN, 0}, 1, 0)); getchar()
    FN void before(void) { UNTIL_TOLD; }
    FN void after(void) { BURN(200); }
    int main(void) { before(); after(); puts("done"); fflush(stdout); getchar(); }
"#;

fn a_recording_outlives_the_truncation_of_a_file_that_it_has_mapped() {
    let program = compile_c("app", MAPPED, &[]);
    beside(
        &program,
        "objcopy --dump-section .debug_str=strings app; truncate -s 33M strings
         objcopy --only-keep-debug --update-section .debug_str=strings app app.debug
         objcopy --strip-debug --add-gnu-debuglink=app.debug app",
    );
    let debug_file = program.with_extension("debug");
    let mut child = Child::piped(&mut Command::new(&program));
    let recorder = Recorder::builder().target(Target::process(child.id())).start().unwrap();
    let is_mapped = || fs::read_to_string("/proc/self/maps").unwrap().contains("app.debug");
    wait_until("the debug file is mapped", is_mapped);
    File::create(debug_file).unwrap();
    child.send_line("");
    assert_eq!(child.read_line(), "done");
    // Only a fault in the mapping puts zeros in its place.
    wait_until("the mapping has been touched", || !is_mapped());
    let profile = recorder.stop().unwrap();
    // What was not named before has no name, but keeps its samples.
    let text = folded(&profile);
    assert!(text.contains(";[app] ") && !text.contains(";after"), "{text}");
    assert!(profile.total().period() >= 100_000_000, "{text}");
}

sampan_testkit::tests![
    a_section_that_unpacks_to_far_more_than_it_holds_is_not_read,
    embedded_symbols_that_unpack_to_far_more_than_they_hold_are_not_read,
    a_sparse_binary_cannot_claim_any_size,
    a_table_of_too_many_sections_is_not_read,
    a_source_file_with_an_impossible_path_has_none,
    the_innermost_of_too_many_inlined_calls_are_left_out,
    a_recording_outlives_the_truncation_of_a_file_that_it_has_mapped,
];
