//! Names in binaries made by real compilers and linkers.

mod by_name;
mod debug_data;
mod tables;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use bytes::Bytes;
use sampan_stack::elf::{DebugFiles, Wanted};
use sampan_stack::elf::{Elf, Svma};
use sampan_stack::symbols::{Frame, Symbols};
use sampan_stack::unwind::UnwindTables;
use sampan_testkit::{scratch, succeed, tool};

/// Offers every file of a folder, so that only the checks tell the right one.
struct Folder(PathBuf);

impl DebugFiles for Folder {
    fn find(&self, _: Wanted<'_>, accept: &mut dyn FnMut(&Elf) -> bool) -> Option<Elf> {
        let files = fs::read_dir(&self.0).unwrap().map(|entry| entry.unwrap().path());
        let detached = |path: &PathBuf| path.extension().is_some_and(|kind| kind != "o");
        files
            .filter(detached)
            .filter_map(|path| parse(fs::read(path).ok()?))
            .find(|elf| accept(elf))
    }
}

fn parse(bytes: Vec<u8>) -> Option<Elf> {
    Elf::parse(Arc::new(Bytes::from(bytes))).ok()
}

struct Named {
    symbols: Symbols,
    tables: UnwindTables,
}

impl Named {
    fn open(path: &Path) -> Self {
        Self::of(parse(fs::read(path).unwrap()).unwrap(), path.parent().unwrap())
    }

    fn of(elf: Elf, folder: &Path) -> Self {
        let elf = Arc::new(elf);
        let files = Arc::new(Folder(folder.to_owned()));
        Named { symbols: Symbols::new(elf.clone(), files), tables: UnwindTables::new(elf) }
    }

    fn frames(&self, address: u64) -> Vec<Frame> {
        self.symbols.frames(Svma(address), &|address| self.tables.function_start(address))
    }

    fn function(&self, address: u64) -> Option<String> {
        self.frames(address).pop().map(|frame| frame.function)
    }

    fn address(&self, name: &str) -> u64 {
        self.symbols.find(name).first().unwrap_or_else(|| panic!("no {name}")).address.0
    }

    /// Every address of the sections whose names start so.
    fn addresses(&self, prefix: &str) -> Vec<u64> {
        let sections = self.tables.elf().sections().iter();
        let chosen = sections.filter(|section| section.name.starts_with(prefix.as_bytes()));
        chosen.flat_map(|section| section.address.0..section.address.0 + section.size).collect()
    }
}

/// Runs a shell script in a new folder that holds `sources`, and returns the folder.
fn build(tools: &[&str], sources: &[(&str, &str)], script: &str) -> PathBuf {
    for name in tools {
        tool(name);
    }
    let folder = scratch();
    for (name, text) in sources {
        fs::write(folder.join(name), text).unwrap();
    }
    succeed(Command::new("sh").args(["-ec", script]).current_dir(&folder));
    folder
}
