//! Finds the program or library that a uprobe or a command names.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use crate::pmu::file_names;

/// The file that a path, a program's name or a library's name (`libc`, `libssl.so.3`) stands for.
pub fn locate(name: &str) -> Option<PathBuf> {
    if name.contains('/') {
        return Some(name.into());
    }
    let folders = |variable| {
        std::env::split_paths(&std::env::var_os(variable).unwrap_or_default()).collect::<Vec<_>>()
    };
    let program =
        || folders("PATH").into_iter().map(|folder| folder.join(name)).find(|path| path.is_file());
    let library = || {
        let multiarch = format!("{}-linux-gnu", std::env::consts::ARCH);
        let system = ["/usr/local/lib", "/usr/lib64", "/lib64", "/usr/lib", "/lib"].map(Path::new);
        let system =
            system.into_iter().flat_map(|folder| [folder.join(&multiarch), folder.to_owned()]);
        folders("LD_LIBRARY_PATH")
            .into_iter()
            .chain(system)
            .find_map(|folder| library_in(&folder, name))
    };
    let is_library = name.starts_with("lib") || name.contains(".so");
    let here = Some(PathBuf::from(name)).filter(|path| is_elf(path));
    here.or_else(|| is_library.then(library)?).or_else(program)
}

/// `libc.so` is often a linker script, so the search goes on to `libc.so.6`.
fn library_in(folder: &Path, name: &str) -> Option<PathBuf> {
    let stem = if name.contains(".so") { name.to_owned() } else { format!("{name}.so") };
    let mut files = file_names(folder);
    files.retain(|file| {
        file.strip_prefix(&stem)
            .is_some_and(|version| version.is_empty() || version.starts_with('.'))
    });
    // The shortest name is the soname; among those, the newest.
    files.sort_by(|a, b| a.len().cmp(&b.len()).then(b.cmp(a)));
    files.into_iter().map(|file| folder.join(file)).find(|path| is_elf(path))
}

fn is_elf(path: &Path) -> bool {
    let mut magic = [0; 4];
    let read = |mut file: File| file.read_exact(&mut magic);
    path.is_file() && File::open(path).and_then(read).is_ok() && magic == *b"\x7fELF"
}
