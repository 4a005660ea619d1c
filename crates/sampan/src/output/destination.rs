//! The file that a recording goes into.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use sampan_files::{Destination, PendingFile};

use crate::{Error, Result};

/// Stack copies, paths and kernel addresses are nobody else's business.
pub(super) const PRIVATE: u32 = 0o600;

/// A new recording that has a temporary name until it is clear that the recording takes place, so that a failed
/// start harms no existing file. Dropping it before [`commit`](Self::commit) removes it.
pub(crate) struct RecordingPath {
    path: PathBuf,
    /// `None` for what is written where it is.
    new: Option<PendingFile>,
}

impl RecordingPath {
    /// Opens the file for writing. `-` is standard output; a device or a pipe is written where it is.
    pub(crate) fn create(path: &Path) -> Result<(Self, File)> {
        let open = || {
            if path.as_os_str() == "-" {
                return Ok((None, io::stdout().as_fd().try_clone_to_owned()?.into()));
            }
            if let Some(mut stream) = Destination::behind(path).ok().filter(Destination::is_stream)
            {
                if stream.existing().is_some_and(|file| file.is_file() && file.len() > 0) {
                    let why =
                        "it leads to a file that is not empty, and a recording needs one to itself";
                    return Err(io::Error::new(io::ErrorKind::AlreadyExists, why));
                }
                return Ok((None, stream.open(false)?));
            }
            Destination::at(path)?.create_pending(PRIVATE).map(|(draft, file)| (Some(draft), file))
        };
        let (new, file) = open().map_err(|error| Error::unwritable(path, error))?;
        Ok((Self { path: path.to_owned(), new }, file))
    }

    /// Gives the recording its name. A file that had the name becomes `NAME.old`.
    pub(crate) fn commit(&mut self) -> Result<()> {
        let named = self.new.as_mut().map_or(Ok(()), PendingFile::rename_keeping_old);
        named.map_err(|error| Error::unwritable(&self.path, error))
    }

    /// Gives the recording its name, in place of any file that had it.
    pub(crate) fn replace(&mut self) -> Result<()> {
        let named = self.new.as_mut().map_or(Ok(()), PendingFile::replace);
        named.map_err(|error| Error::unwritable(&self.path, error))
    }

    /// Puts the finished recording on the disk, if it takes the place of another.
    pub(crate) fn sync(&self) -> Result<()> {
        let synced = self.new.as_ref().map_or(Ok(()), PendingFile::sync);
        synced.map_err(|error| write_error(&self.path, error))
    }

    pub(crate) fn is_committed(&self) -> bool {
        self.new.as_ref().is_none_or(PendingFile::has_its_name)
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }
}

/// A failure to write the recording at `path`.
pub(crate) fn write_error(path: &Path, error: impl Into<sampan_data::Error>) -> Error {
    match error.into() {
        sampan_data::Error::Io(cause) => Error::io(format_args!("write {}", path.display()), cause),
        other => Error::invalid(other.to_string()),
    }
}
