//! Reads a recording into a profile.

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use rustc_hash::FxHashMap;
use sampan_data::{CpuMode, Ksymbol, Mmap, Names, Reader, Record, Sorter};

use crate::analysis::{Analysis, Origin, facts, plain_name};
use crate::binaries::{JitMap, Kernel, RecordedBinaries};
use crate::{Error, ErrorKind, Profile, Result, profile};

/// Reads the perf.data file, or the [folded stacks](Profile::from_folded), at `path`.
/// [`ProfileReader`] has more choices.
pub fn open(path: impl AsRef<Path>) -> Result<Profile> {
    ProfileReader::new().open(path)
}

/// Reads recordings into profiles.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ProfileReader {
    symfs: Option<PathBuf>,
    keep_samples: bool,
}

impl ProfileReader {
    /// A reader with the defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Looks for binaries under this folder, which stands for the root of the recorded machine.
    pub fn symfs(mut self, folder: impl Into<PathBuf>) -> Self {
        self.symfs = Some(folder.into());
        self
    }

    /// Keeps each sample for [`Profile::samples`], in 24 bytes. Otherwise memory follows only distinct stacks.
    pub fn keep_samples(mut self, keep: bool) -> Self {
        self.keep_samples = keep;
        self
    }

    /// Reads a file. One that is unfinished or cut short gives what it holds, and a warning in its facts.
    pub fn open(&self, path: impl AsRef<Path>) -> Result<Profile> {
        let name = &path.as_ref().display().to_string();
        let failed = |cause: io::Error| unreadable(name, cause.into());
        let mut file = File::open(&path).map_err(failed)?;
        if !file.metadata().map_err(failed)?.is_file() {
            return self.read_named(file, name);
        }
        let start = read_start(&mut file, name)?;
        if may_be_folded(&start) {
            return read_folded(start, file, name);
        }
        self.profile(Reader::open(path).map_err(|error| unreadable(name, error))?, name)
    }

    /// Reads from a pipe, or from anything else that cannot seek.
    pub fn read(&self, input: impl Read + Send + 'static) -> Result<Profile> {
        self.read_named(input, "the input")
    }

    fn read_named(&self, mut input: impl Read + Send + 'static, name: &str) -> Result<Profile> {
        let start = read_start(&mut input, name)?;
        if may_be_folded(&start) {
            return read_folded(start, input, name);
        }
        let reader = Reader::from_read(Cursor::new(start).chain(input));
        self.profile(reader.map_err(|error| unreadable(name, error))?, name)
    }

    fn profile(&self, mut reader: Reader, name: &str) -> Result<Profile> {
        let finder = Arc::new(Mutex::new(RecordedBinaries::new(self.symfs.as_deref())?));
        let mut analysis =
            Analysis::new(reader.metadata(), Some(finder.clone()), self.keep_samples);
        let (mut sorter, mut kernel_code) = (Sorter::new(), KernelCode::default());
        while let Some(mut record) =
            reader.next_in_order(&mut sorter).map_err(|error| unreadable(name, error))?
        {
            analysis.know_events(reader.events());
            analysis.add(&mut record);
            match record {
                Record::Mmap(mmap) if mmap.is_kernel() => kernel_code.mappings.push(mmap),
                Record::Ksymbol(code) => kernel_code.generated.push(code),
                _ => {}
            }
        }
        analysis.know_events(reader.events());
        let kernel = kernel_code.into_kernel(&reader);
        self.name_the_rest(&mut analysis, &kernel);

        let mut builder = analysis.into_builder();
        facts::describe(&mut builder, reader.events(), reader.metadata());
        reader.warnings().iter().for_each(|warning| builder.warn(warning.to_string()));
        finder
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .warnings()
            .iter()
            .for_each(|warning| builder.warn(warning));
        kernel.warning().into_iter().for_each(|warning| builder.warn(warning));
        let (facts, skipped) = (builder.facts_mut(), reader.skipped());
        facts.finished = reader.is_finished();
        facts.skipped += skipped.unknown + skipped.damaged + skipped.trace_records;
        Ok(builder.finish())
    }

    /// Looks up what the file itself does not name: all of another tool's file, and the end of an unfinished one.
    fn name_the_rest(&self, analysis: &mut Analysis, kernel: &Kernel) {
        let mut maps = FxHashMap::default();
        for (module, places) in analysis.take_unnamed() {
            let names = match module.origin {
                Origin::Generated { pid, .. } => {
                    let map = maps.entry(pid).or_insert_with(|| {
                        let mut map = JitMap::recorded(pid, self.symfs.as_deref());
                        map.finish();
                        map
                    });
                    let name =
                        |address| plain_name(address, map.name(address).map(|(_, name)| name));
                    Names::new(module.key.clone(), places.into_iter().map(name).collect())
                }
                Origin::Unknown => continue,
                _ => module.name(places, kernel),
            };
            analysis.add(&mut names.into());
        }
    }
}

/// What a recording says of its kernel.
#[derive(Default)]
struct KernelCode {
    mappings: Vec<Mmap>,
    generated: Vec<Ksymbol>,
}

impl KernelCode {
    fn into_kernel(self, reader: &Reader) -> Kernel {
        let mut listed = reader.metadata().build_ids.iter();
        let own = listed.find(|listed| {
            listed.mode == CpuMode::Kernel && listed.path.as_os_str() == "[kernel.kallsyms]"
        });
        let kernel = Kernel::recorded(own.map(|listed| listed.id), self.mappings);
        self.generated.iter().for_each(|code| kernel.note(code));
        kernel
    }
}

/// The bytes that tell the format.
fn read_start(input: &mut impl Read, name: &str) -> Result<Vec<u8>> {
    let mut start = Vec::new();
    input.take(8).read_to_end(&mut start).map_err(|cause| unreadable(name, cause.into()))?;
    Ok(start)
}

/// Text has no signature, so it is whatever does not start as a perf.data does.
fn may_be_folded(start: &[u8]) -> bool {
    ![b"PERFILE2", b"2ELIFREP", b"PERFFILE", b"ELIFFREP"]
        .iter()
        .any(|magic| magic.starts_with(start))
}

fn read_folded(start: Vec<u8>, rest: impl Read, name: &str) -> Result<Profile> {
    let invalid =
        |why: String| Error::new(ErrorKind::InvalidData, format!("cannot read {name}: {why}"));
    let is_binary = start
        .iter()
        .any(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace() && *byte != 0)
        || [&b"\x28\xb5\x2f\xfd"[..], b"\xfd7z"].iter().any(|magic| start.starts_with(magic));
    // The reader of perf.data knows what to advise for an archive or a program.
    if is_binary && let Err(error) = Reader::from_read(Cursor::new(start.clone())) {
        return Err(unreadable(name, error));
    }
    Profile::from_folded(start.chain(rest)).map_err(|error| match error {
        profile::Error::Io(cause) => unreadable(name, cause.into()),
        profile::Error::BadFoldedLine { line: 1, problem, .. } => invalid(format!(
            "not a recording, nor folded stacks (in line 1, {problem}); make one with `sampan record` or `perf record`"
        )),
        other => invalid(other.to_string()),
    })
}

fn unreadable(name: &str, error: sampan_data::Error) -> Error {
    match error {
        sampan_data::Error::Io(cause) => {
            let cure = match cause.kind() {
                io::ErrorKind::PermissionDenied => {
                    "a recording is private to whoever made it, so read it as that user"
                }
                _ => "name the file of a recording, or make one with `sampan record`",
            };
            sampan_event::Error::io(format_args!("read {name}"), cause).cure(cure).into()
        }
        sampan_data::Error::Unsupported(reason) => {
            Error::new(ErrorKind::Unsupported, format!("cannot read {name}: {reason}"))
        }
        other => Error::new(ErrorKind::InvalidData, format!("cannot read {name}: {other}")),
    }
}
