//! A function's source lines, with their costs and, where the file is found, their text.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use sampan_data::{Warning, warning};
use sampan_files::{is_foreign, read_start};

use super::tally::{CostCounter, FunctionCosts};
use super::{Annotator, Code};
use crate::Profile;
use crate::profile::{Cost, Function};

/// The lines that are given before the function's first and after its last.
const MARGIN: u32 = 2;
/// Room for an amalgamation such as SQLite's. The rest of a larger file is not read.
const LARGEST_FILE: u64 = 64 << 20;
/// The rest of a longer line is left out, and so are further lines of one file.
const LONGEST_LINE: usize = 4096;
const MOST_LINES: usize = 100_000;

/// The part of a source file that holds a function.
#[derive(Clone, Debug)]
pub struct SourceFile {
    path: String,
    found_at: Option<PathBuf>,
    lines: Vec<SourceLine>,
}

impl SourceFile {
    /// Its path when it was compiled.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// Where its text was read.
    pub fn found_at(&self) -> Option<&Path> {
        self.found_at.as_deref()
    }

    /// The function's lines and a few around them, or only the sampled ones if the file was not found.
    pub fn lines(&self) -> &[SourceLine] {
        &self.lines
    }
}

/// A source line and its cost.
#[derive(Clone, Debug)]
pub struct SourceLine {
    number: u32,
    text: Option<String>,
    tally: CostCounter,
}

impl SourceLine {
    /// Its number, from 1.
    pub fn number(&self) -> u32 {
        self.number
    }

    /// Its text, if the file was found.
    pub fn text(&self) -> Option<&str> {
        self.text.as_deref()
    }

    /// The samples taken in its code, inlined calls included.
    pub fn self_cost(&self) -> Cost {
        self.tally.self_cost
    }

    /// The samples taken in its code and in what that called.
    pub fn total_cost(&self) -> Cost {
        self.tally.total_cost
    }
}

pub(super) fn gather(
    annotator: &Annotator,
    profile: &Profile,
    function: Function<'_>,
    tallies: &FunctionCosts<'_>,
    code: &[Code],
    warnings: &mut Vec<Warning>,
) -> Vec<SourceFile> {
    let (untrusted_uid, language) = (profile.facts().untrusted_uid, function.language());
    if let Some(language) = language {
        if tallies.lines.is_empty() {
            warnings.push(warning!(
                Unavailable,
                "no source lines: {language} has none for it, as for a built-in function"
            ));
        } else if tallies.without_line > 0 {
            let samples = sampan_profile::count(tallies.without_line);
            warnings.push(warning!(
                MissingNames,
                "{language} gave no line for {samples} of its samples"
            ));
        }
    } else if tallies.lines.is_empty() {
        warnings.push(warning!(MissingNames, "no source lines: the function had no debug data when it was recorded; compile it with -g, or install its debug package"));
    } else if tallies.without_line > 0 {
        warnings.push(warning!(
            MissingNames,
            "the debug data gives no line for {} of its samples",
            sampan_profile::count(tallies.without_line)
        ));
    }
    let modified = |path: &Path| path.metadata().and_then(|file| file.modified()).ok();
    let binaries =
        tallies.addresses.keys().map(|module| Path::new(OsStr::from_bytes(module.path())));
    let (built, verb, build) = match language {
        Some(_) => (profile.facts().started, "run", "the recording"),
        None => (binaries.filter_map(modified).max(), "compiled", "its binary"),
    };

    let mut files: Vec<_> = tallies.lines.iter().collect();
    crate::stable_sort::by_key(&mut files, |&(path, sampled)| {
        (Reverse(CostCounter::rank(sampled.values())), path)
    });
    let files = files.into_iter().map(|(&path, sampled)| {
        let (found_at, text) =
            candidates(annotator, Path::new(path), untrusted_uid).into_iter().find_map(read).unzip();
        let mut lines = lines(path, text.as_deref().unwrap_or_default(), sampled, code, tallies.first_line);
        match &found_at {
            None if untrusted_uid.is_some_and(is_foreign) && Path::new(path).exists() => {
                warnings.push(warning!(MissingPrivilege, "{path} is not shown: another user's binary or recording names it, and that user may not read it; name the folder of the sources with --source"));
            }
            None if language.is_some() && path.starts_with('<') => {
                warnings.push(warning!(Unavailable, "{path} is no file: the code is built in, or was compiled from a string"));
            }
            None => warnings.push(warning!(Unavailable, "{path} was not found; name the folder of the sources with --source"
            )),
            Some(found) if lines.iter().any(|line| line.text.is_none()) => {
                warnings.push(warning!(Unavailable, "{} is shorter than the file that was {verb}, so it is not shown",
                    found.display()
                ));
                lines = self::lines(path, "", sampled, code, None);
            }
            // A copy is always newer, so its time says nothing.
            Some(found)
                if found == Path::new(path) && built.is_some() && modified(found) > built =>
            {
                warnings.push(warning!(Inexact, "{path} is newer than {build}, so its lines may have moved"));
            }
            Some(_) => {}
        }
        let found_at = found_at.filter(|_| lines.iter().any(|line| line.text.is_some()));
        SourceFile { path: path.into(), found_at, lines }
    });
    files.collect()
}

fn lines(
    path: &str,
    text: &str,
    sampled: &BTreeMap<u32, CostCounter>,
    code: &[Code],
    first_line: Option<u32>,
) -> Vec<SourceLine> {
    let instructions = code.iter().flat_map(Code::instructions);
    let compiled = instructions.filter(|at| at.file() == Some(path)).filter_map(|at| at.line());
    let known = compiled.chain(sampled.keys().copied()).chain(first_line);
    let (Some(first), Some(last)) = (known.clone().min(), known.max()) else { return Vec::new() };
    let shown = first.saturating_sub(MARGIN)..=last.saturating_add(MARGIN);
    let bare = |(&number, &tally)| SourceLine { number, text: None, tally };
    let mut lines: Vec<_> = sampled.iter().map(bare).collect();
    let numbered =
        (1..=*shown.end()).zip(text.lines()).filter(|(number, _)| shown.contains(number));
    for (number, text) in numbered {
        let text = || Some(text[..text.floor_char_boundary(LONGEST_LINE)].to_owned());
        if let Ok(index) = lines[..sampled.len()].binary_search_by_key(&number, |it| it.number) {
            lines[index].text = text();
        } else if lines.len() < MOST_LINES {
            lines.push(SourceLine { number, text: text(), tally: CostCounter::default() });
        }
    }
    crate::stable_sort::by_key(&mut lines, |line| line.number);
    lines
}

/// Where a file may be, likeliest first, each with the other user who chose that place.
fn candidates(
    annotator: &Annotator,
    path: &Path,
    untrusted_uid: Option<u32>,
) -> Vec<(PathBuf, Option<u32>)> {
    let relative = path.strip_prefix("/").unwrap_or(path);
    let parts: Vec<_> = relative.components().collect();
    let ends = (0..parts.len()).map(|skipped| &parts[skipped..]);
    let in_folders = ends.flat_map(|end| {
        // Our own user vouches for a source folder, but not for a path that climbs out of it.
        let untrusted_uid = untrusted_uid.filter(|_| end.contains(&Component::ParentDir));
        let end: PathBuf = end.iter().collect();
        annotator.source_folders.iter().map(move |folder| (folder.join(&end), untrusted_uid))
    });
    let in_symfs = annotator.symfs.iter().map(|root| root.join(relative));
    in_folders.chain(in_symfs.chain([path.to_owned()]).map(|path| (path, untrusted_uid))).collect()
}

fn read((path, untrusted_uid): (PathBuf, Option<u32>)) -> Option<(PathBuf, String)> {
    let bytes = read_start(&path, untrusted_uid, LARGEST_FILE).filter(|bytes| !bytes.is_empty())?;
    Some((path, String::from_utf8_lossy(&bytes).into_owned()))
}
