//! ELF access, against binaries from real linkers and what binutils say of them.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use bytes::Bytes;
use sampan_data::Arch;
use sampan_stack::elf::{Elf, ElfError, FileOffset, Svma};
use sampan_testkit::{compile_c, succeed, tool};

const PROGRAM: &str = "int data = 1; int main(void) { return data; }";

fn parse(bytes: impl Into<Bytes>) -> Result<Elf, ElfError> {
    Elf::parse(Arc::new(bytes.into()))
}

fn open(path: &Path) -> Elf {
    parse(fs::read(path).unwrap()).unwrap()
}

fn converts_between_offsets_and_addresses_in_any_layout() {
    tool("ld.lld");
    let layouts: [&[&str]; 7] = [
        &[],
        &["-no-pie"],
        &["-static"],
        &["-Wl,-z,max-page-size=65536"],
        &["-fuse-ld=gold"],
        &["-fuse-ld=lld"],
        &["-fuse-ld=lld", "-no-pie", "-Wl,-z,max-page-size=65536"],
    ];
    for flags in layouts {
        let elf = open(&compile_c("program", PROGRAM, flags));
        for name in [".text", ".eh_frame", ".data"] {
            let section = elf.section_by_name(name).unwrap();
            assert_eq!(elf.address_of(section.offset), Some(section.address), "{flags:?}");
            assert_eq!(elf.offset_of(section.address), Some(section.offset), "{flags:?}");
            assert_eq!(elf.bytes_at(section.address, section.size), elf.section(name));
        }
        // The mapping of the code starts on a page that lld shares with the segment before it.
        let text = elf.section_by_name(".text").unwrap();
        let into_page = text.offset.0 % 4096;
        let mapped = elf.address_of_mapping(FileOffset(text.offset.0 - into_page), 4096);
        assert_eq!(mapped, Some(Svma(text.address.0 - into_page)), "{flags:?}");
    }
}

fn reads_the_build_id_with_or_without_section_headers() {
    let path = compile_c("program", PROGRAM, &["-Wl,--build-id=0x0123456789abcdef"]);
    let mut bytes = fs::read(path).unwrap();
    for has_sections in [true, false] {
        let elf = parse(bytes.clone()).unwrap();
        assert_eq!(elf.sections().is_empty(), !has_sections);
        assert_eq!(elf.build_id().unwrap().to_string(), "0123456789abcdef");
        assert_eq!(elf.arch(), Arch::HOST);
        bytes.truncate(bytes.len() - 100);
    }
}

fn decompresses_sections_of_each_form() {
    let path = compile_c("program", PROGRAM, &[]);
    let plain = open(&path).section(".debug_info").unwrap();
    for form in ["zlib-gabi", "zlib-gnu", "zstd"] {
        let packed = path.with_extension(form);
        let option = format!("--compress-debug-sections={form}");
        succeed(Command::new(tool("objcopy")).arg(option).arg(&path).arg(&packed));
        assert_eq!(open(&packed).section(".debug_info").unwrap(), plain, "{form}");
    }
}

fn refuses_what_is_no_binary() {
    assert!(matches!(parse("#!/bin/sh\necho a script\n"), Err(ElfError::NotElf)));
    assert!(matches!(parse(""), Err(ElfError::NotElf)));
    let whole = fs::read(compile_c("program", PROGRAM, &[])).unwrap();
    assert!(matches!(parse(whole[..100].to_vec()), Err(ElfError::Io(_))));
}

sampan_testkit::tests![
    converts_between_offsets_and_addresses_in_any_layout,
    reads_the_build_id_with_or_without_section_headers,
    decompresses_sections_of_each_form,
    refuses_what_is_no_binary,
];
