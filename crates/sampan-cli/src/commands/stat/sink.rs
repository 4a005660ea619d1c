//! Where `sampan stat` writes. Each interval is there at once, for whoever follows the file.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::path::PathBuf;

use super::Arguments;
use crate::failure::{Failure, Outcome};
use crate::output::{printable, say};

pub(super) enum Sink {
    /// With whether programs read it, so that notes must be comments.
    StandardError(bool),
    StandardOutput,
    /// With whether it still has to be emptied: a run that fails leaves it as it was.
    File(File, PathBuf, bool),
}

impl Sink {
    pub fn open(arguments: &Arguments) -> Outcome<Self> {
        let Some(path) = &arguments.output else {
            return Ok(Self::StandardError(arguments.json || arguments.separator.is_some()));
        };
        if path.as_os_str() == "-" {
            return Ok(Self::StandardOutput);
        }
        let file = OpenOptions::new().append(true).create(true).open(path).map_err(|error| {
            let error = sampan_event::Error::io(format_args!("write {}", path.display()), error);
            Failure::new(
                error.cure("name a file in a folder that exists and that you may write to"),
            )
        })?;
        // Behind these names is whatever the shell has opened, with the command's output in it.
        let is_shared =
            ["/dev/stdout", "/dev/stderr", "/dev/fd"].iter().any(|it| path.starts_with(it));
        Ok(Self::File(file, path.clone(), !arguments.append && !is_shared))
    }

    pub fn is_standard_error(&self) -> bool {
        matches!(self, Self::StandardError(_))
    }

    pub fn write(&mut self, text: &str) -> Outcome<()> {
        let (written, name) = match self {
            Self::StandardError(_) => {
                (io::stderr().write_all(text.as_bytes()), "standard error".into())
            }
            Self::StandardOutput => {
                (io::stdout().write_all(text.as_bytes()), "standard output".into())
            }
            Self::File(file, path, stale) => {
                if std::mem::take(stale) {
                    // Only a regular file can be emptied, and only a regular file needs it.
                    let _ = file.set_len(0);
                }
                (file.write_all(text.as_bytes()), path.to_string_lossy())
            }
        };
        written.map_err(|error| Failure::io(format_args!("write {name}"), error))
    }

    pub fn notes(&mut self, notes: &[String]) -> Outcome<()> {
        if let Self::StandardError(true) = self {
            return notes
                .iter()
                .try_for_each(|note| self.write(&format!("# {}\n", printable(note))));
        }
        notes.iter().for_each(say);
        Ok(())
    }
}
