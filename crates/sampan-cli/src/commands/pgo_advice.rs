//! The commands that turn a recording for optimisers into their profiles.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use sampan::Profile;
use sampan::internal::report::hottest_binary;

use crate::terminal::say;

/// Prints the next command for BOLT and for clang.
pub(crate) fn print(profile: &Profile, recording: &Path) {
    let Some(binary) = hottest_binary(profile) else {
        return say("no program was sampled, so there is nothing to optimise; record for longer");
    };
    let output = |extension: &str| {
        let mut name = binary.file_name().unwrap_or_default().to_owned();
        name.push(extension);
        quote(&name)
    };
    let (fdata, prof) = (output(".fdata"), output(".prof"));
    let (binary, recording) = (quote(binary.as_os_str()), quote(recording.as_os_str()));
    let (kind, no_branches, for_clang) = if profile.facts().branch_entries > 0 {
        let tool = llvm_tool("llvm-profgen");
        let command = format!("{tool} --binary={binary} --perfdata={recording} --output={prof}");
        ("the samples have branch stacks", "", command)
    } else {
        let command = format!(
            "create_llvm_prof --binary={binary} --profile={recording} --out={prof} --use_lbr=false\n\
             AutoFDO garbles the names of inlined functions, so record a build with -fno-inline for it."
        );
        ("this CPU gives no branch stacks, so the samples are plain", " -nl", command)
    };
    say(format_args!(
        "{kind}. Next, for BOLT:\n  {}{no_branches} -p {recording} -o {fdata} {binary}\nor for clang:\n  {for_clang}",
        llvm_tool("perf2bolt")
    ));
}

/// How to run one of LLVM's tools. Debian puts only names like `perf2bolt-19` on `PATH`, and under such a name
/// perf2bolt acts as llvm-bolt.
fn llvm_tool(name: &str) -> String {
    let path = std::env::var_os("PATH").unwrap_or_default();
    if std::env::split_paths(&path).any(|folder| folder.join(name).is_file()) {
        return name.into();
    }
    let versioned = |entry: std::fs::DirEntry| -> Option<(u32, PathBuf)> {
        let version = entry.file_name().to_str()?.strip_prefix("llvm-")?.parse().ok()?;
        Some((version, entry.path().join("bin").join(name))).filter(|(_, tool)| tool.is_file())
    };
    let folders = Path::new("/usr/lib").read_dir().into_iter().flatten().flatten();
    folders.filter_map(versioned).max().map_or(name.into(), |(_, tool)| quote(tool.as_os_str()))
}

/// A path as one word for the shell, which no tool takes for an option.
fn quote(path: &OsStr) -> String {
    let prefix = if path.as_bytes().starts_with(b"-") { "./" } else { "" };
    shell_word(OsStr::from_bytes(&[prefix.as_bytes(), path.as_bytes()].concat()))
}

/// Any text as one word for the shell.
pub(super) fn shell_word(word: &OsStr) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || "/._+-".contains(c);
    match word.to_str().filter(|text| !text.contains(char::is_control)) {
        Some(text) if !text.is_empty() && text.chars().all(is_plain) => text.into(),
        Some(text) => format!("'{}'", text.replace('\'', r"'\''")),
        None => format!("$'{}'", word.as_bytes().escape_ascii()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_path_becomes_one_word() {
        let paths: [&[u8]; 4] = [b"/a/g++", b"it's $x", b"-p", b"a\n'\xff"];
        assert_eq!(
            paths.map(|path| quote(OsStr::from_bytes(path))),
            ["/a/g++", r"'it'\''s $x'", "./-p", r"$'a\n\'\xff'"]
        );
    }
}
