//! Reads a recording into a profile.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use rustc_hash::FxHashMap;
use sampan_data::{CpuMode, Ksymbol, Mmap, Names, Reader, Record, Sorter};

use crate::analysis::{Analysis, Origin, facts, plain_name};
use crate::binaries::{JitMap, Kernel, RecordedBinaries};
use crate::{Error, ErrorKind, Profile, Result};

/// Reads the perf.data file at `path`. [`ProfileReader`] has more choices.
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
        let name = path.as_ref().display().to_string();
        self.profile(Reader::open(path).map_err(|error| unreadable(&name, error))?, &name)
    }

    /// Reads from a pipe, or from anything else that cannot seek.
    pub fn read(&self, input: impl Read + Send + 'static) -> Result<Profile> {
        let name = "the input";
        self.profile(Reader::from_read(input).map_err(|error| unreadable(name, error))?, name)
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

fn unreadable(name: &str, error: sampan_data::Error) -> Error {
    match error {
        sampan_data::Error::Io(cause) => {
            let cure = match cause.kind() {
                std::io::ErrorKind::PermissionDenied => {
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
