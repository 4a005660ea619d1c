//! The file that a recording goes into.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};

use crate::{Error, Result};

/// A new recording that has a temporary name until it is clear that the recording takes place, so that a failed
/// start harms no existing file. Dropping it before [`commit`](Self::commit) removes it.
pub(crate) struct Draft {
    path: PathBuf,
    temporary: Option<PathBuf>,
}

impl Draft {
    /// Opens the file for writing. `-` is standard output; a device or a pipe is written where it is.
    pub(crate) fn create(path: &Path) -> Result<(Self, File)> {
        static DRAFTS: AtomicU32 = AtomicU32::new(0);
        let mut draft = Self { path: path.to_owned(), temporary: None };
        let opened = if path.as_os_str() == "-" {
            io::stdout().as_fd().try_clone_to_owned().map(File::from)
        } else if path.metadata().is_ok_and(|old| !old.is_file())
            || is_descriptor(path)
            || ends_like_a_folder(path)
        {
            OpenOptions::new().write(true).open(path)
        } else {
            let name = format!(
                ".sampan-{}-{}",
                std::process::id(),
                DRAFTS.fetch_add(1, Ordering::Relaxed)
            );
            let temporary = path.with_file_name(name);
            // Stack copies, paths and kernel addresses are nobody else's business.
            let created =
                OpenOptions::new().write(true).create_new(true).mode(0o600).open(&temporary);
            created.inspect(|_| draft.temporary = Some(temporary))
        };
        let file = opened.map_err(|error| draft.refused(error))?;
        Ok((draft, file))
    }

    /// Gives the recording its name. A file that had the name becomes `NAME.old`.
    pub(crate) fn commit(&mut self) -> Result<()> {
        let Some(temporary) = &self.temporary else { return Ok(()) };
        let mut old = self.path.clone().into_os_string();
        old.push(".old");
        match std::fs::rename(&self.path, old) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                return Err(self.refused(error));
            }
            _ => std::fs::rename(temporary, &self.path).map_err(|error| self.refused(error))?,
        }
        self.temporary = None;
        Ok(())
    }

    /// Gives the recording its name, in place of any file that had it.
    pub(crate) fn replace(&mut self) -> Result<()> {
        let Some(temporary) = &self.temporary else { return Ok(()) };
        std::fs::rename(temporary, &self.path).map_err(|error| self.refused(error))?;
        self.temporary = None;
        Ok(())
    }

    pub(crate) fn is_committed(&self) -> bool {
        self.temporary.is_none()
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    fn refused(&self, error: io::Error) -> Error {
        let error = sampan_event::Error::io(format_args!("write {}", self.path.display()), error);
        error.cure("name a file in a folder that exists and that you may write to").into()
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if let Some(temporary) = &self.temporary {
            let _ = std::fs::remove_file(temporary);
        }
    }
}

/// Such a name may lead to a regular file, but renaming the name would not replace that file.
fn is_descriptor(path: &Path) -> bool {
    ["/dev/fd", "/dev/stdout", "/dev/stderr", "/proc"].iter().any(|prefix| path.starts_with(prefix))
}

fn ends_like_a_folder(path: &Path) -> bool {
    path.file_name().is_none() || path.as_os_str().as_encoded_bytes().ends_with(b"/")
}
