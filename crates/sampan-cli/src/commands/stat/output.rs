//! Where `sampan stat` writes. Nothing is buffered, so that `tail -f` shows each interval at once.

use std::io::{self, Write};

use sampan::internal::text::printable;

use super::Arguments;
use crate::failure::{Failure, Outcome};
use crate::output::Stream;
use crate::terminal::say;

pub(super) struct StatOutput {
    out: Box<dyn Write>,
    name: String,
    /// `-x` or `-j` writes to standard error, where notes must then be comments.
    pub notes_are_comments: bool,
}

impl StatOutput {
    pub fn open(arguments: &Arguments) -> Outcome<Self> {
        let (out, name): (Box<dyn Write>, _) = match &arguments.output {
            None => (Box::new(io::stderr()), "standard error".into()),
            Some(path) if path.as_os_str() == "-" => {
                (Box::new(io::stdout()), "standard output".into())
            }
            Some(path) => {
                let file =
                    if arguments.append { Stream::append(path) } else { Stream::open(path) }?;
                (Box::new(file), path.display().to_string())
            }
        };
        let is_table = !arguments.json && arguments.separator.is_none();
        Ok(Self { out, name, notes_are_comments: arguments.output.is_none() && !is_table })
    }

    pub fn write(&mut self, text: &str) -> Outcome<()> {
        let written = self.out.write_all(text.as_bytes());
        written.map_err(|error| Failure::io(format_args!("write {}", self.name), error))
    }

    pub fn notes(&mut self, notes: &[String]) -> Outcome<()> {
        for note in notes {
            match self.notes_are_comments {
                true => self.write(&format!("# {}\n", printable(note)))?,
                false => say(note),
            }
        }
        Ok(())
    }
}
