//! A function's cost by source line and by instruction.
//!
//! ```
//! # #[inline(never)]
//! # fn parse_rules() { (0..1_000_000).for_each(|step| _ = std::hint::black_box(step)) }
//! # let recorder = sampan::Recorder::builder().start()?;
//! # while recorder.progress().samples < 50 { parse_rules() }
//! let profile = recorder.stop()?;
//! let function = profile.find_functions("parse_rules")?[0].function();
//! let annotation = sampan::annotate::Annotator::new().annotate(&profile, function)?;
//! for file in annotation.files() {
//!     for line in file.lines() {
//!         println!("{:6} {}", line.total_cost().samples(), line.text().unwrap_or_default());
//!     }
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Here, *self* cost is that of the function's own machine code, with whatever was inlined into it.
//! *Total* cost adds the functions that it calls, and counts a recursive stack once.
//!
//! A function of an interpreted language has lines but no instructions. Its self cost includes the frames that the
//! profile [hides](crate::profile::FrameView), which by default are the interpreter's.

mod code;
mod source;
mod tally;

use std::path::PathBuf;

pub use code::{Code, Instruction};
pub use source::{SourceFile, SourceLine};

use crate::profile::{Cost, Function};
use crate::symbolize::RecordedBinaries;
use crate::{Error, ErrorKind, Profile, Result};
use sampan_data::Warning;
use tally::{CostCounter, FunctionCosts};

/// Makes [`Annotation`]s. It finds binaries by build id, as [`ProfileReader`](crate::ProfileReader) does.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Annotator {
    symfs: Option<PathBuf>,
    source_folders: Vec<PathBuf>,
}

impl Annotator {
    /// An annotator with the defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Looks for binaries and sources under this folder, which stands for the root of the recorded machine.
    pub fn symfs(mut self, folder: impl Into<PathBuf>) -> Self {
        self.symfs = Some(folder.into());
        self
    }

    /// Adds a folder to look for sources in, ahead of the place where they were compiled. The file
    /// that shares the longest end of its path with the compiled one is taken.
    pub fn source_folder(mut self, folder: impl Into<PathBuf>) -> Self {
        self.source_folders.push(folder.into());
        self
    }

    /// Annotates a function, wherever it was inlined too. A missing binary or source file is no error:
    /// the result has what the profile itself knows, and a [note](Annotation::warnings).
    ///
    /// # Errors
    ///
    /// If the function is on no stack of the profile, or a folder does not exist.
    pub fn annotate(&self, profile: &Profile, function: Function<'_>) -> Result<Annotation> {
        let missing = |what: String| Err(Error::new(ErrorKind::NotFound, what));
        if let Some(folder) = self.source_folders.iter().find(|folder| !folder.is_dir()) {
            return missing(format!(
                "cannot look for sources in {}: it is not a folder",
                folder.display()
            ));
        }
        let Some(tallies) = FunctionCosts::of(profile, function) else {
            return missing(format!(
                "cannot annotate {}: no sample has it on its stack",
                function.name()
            ));
        };
        let untrusted_uid = profile.facts().untrusted_uid;
        let mut binaries = RecordedBinaries::new(self.symfs.as_deref())?.named_by(untrusted_uid);
        let mut warnings = Vec::new();
        let code = code::gather(&tallies, function, &mut binaries, &mut warnings);
        let files = source::gather(self, profile, function, &tallies, &code, &mut warnings);
        Ok(Annotation { whole: tallies.whole, files, code, warnings })
    }
}

/// Where in a function its cost lies.
#[derive(Clone, Debug)]
pub struct Annotation {
    whole: CostCounter,
    files: Vec<SourceFile>,
    code: Vec<Code>,
    warnings: Vec<Warning>,
}

impl Annotation {
    /// The samples taken in the function's own code.
    pub fn self_cost(&self) -> Cost {
        self.whole.self_cost
    }

    /// The samples taken in the function and in all that it called.
    pub fn total_cost(&self) -> Cost {
        self.whole.total_cost
    }

    /// The files that hold its sampled lines, costliest first.
    pub fn files(&self) -> &[SourceFile] {
        &self.files
    }

    /// Its machine code, with a part for each function that it was compiled into, costliest first.
    pub fn code(&self) -> &[Code] {
        &self.code
    }

    /// What is missing or doubtful, and why, a sentence each.
    pub fn warnings(&self) -> &[Warning] {
        &self.warnings
    }
}
