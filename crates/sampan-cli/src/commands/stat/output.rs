//! Where `sampan stat` writes. Nothing is buffered, so that `tail -f` shows each interval at once.

use std::io::{self, Write};
use std::path::PathBuf;

use sampan::internal::text::printable;

use super::Arguments;
use crate::failure::{Failure, Outcome};
use crate::output::Stream;
use crate::terminal::say;

pub(super) enum StatOutput {
    /// True for `-x` and `-j`, where notes must be written as comments.
    StandardError(bool),
    StandardOutput,
    File(Stream, PathBuf),
}

impl StatOutput {
    pub fn open(arguments: &Arguments) -> Outcome<Self> {
        let Some(path) = &arguments.output else {
            return Ok(Self::StandardError(arguments.json || arguments.separator.is_some()));
        };
        if path.as_os_str() == "-" {
            return Ok(Self::StandardOutput);
        }
        let file = if arguments.append { Stream::append(path) } else { Stream::open(path) }?;
        Ok(Self::File(file, path.clone()))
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
            Self::File(file, path) => (file.write_all(text.as_bytes()), path.to_string_lossy()),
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
