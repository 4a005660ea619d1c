//! Writes a profile in each output format.

pub(crate) mod arguments;
mod callers;
mod comparison;
mod csv;
pub(crate) mod digest;
pub(crate) mod escape;
#[cfg(feature = "export")]
mod export;
mod folded;
mod folded_dialects;
mod folded_input;
mod html;
pub(crate) mod humanize;
mod info;
mod json;
mod metrics;
pub(crate) mod options;
pub(crate) mod registry;
pub mod style;
mod svg;
pub(crate) mod table_report;
mod text;
mod text_lines;
pub(crate) mod text_table;
mod tree;
pub(crate) mod width;

use std::io::{self, BufWriter, Write};

use crate::{Error, Format, Profile, WriteOptions};

impl Profile {
    /// Writes a report. The output is buffered here, and flushed.
    ///
    /// Only the text formats for a terminal hold command-line arguments, unless [`WriteOptions::arguments`] asks for them.
    ///
    /// # Errors
    ///
    /// If the writer fails, or the options name a function that the profile does not have.
    pub fn write(
        &self,
        format: Format,
        options: &WriteOptions,
        mut out: impl Write,
    ) -> Result<(), Error> {
        let shared =
            (format.is_for_sharing() && !options.arguments).then(|| self.without_arguments());
        write_buffered(&mut out, |out| format.write(shared.as_ref().unwrap_or(self), options, out))
    }
}

/// Where the formats write: one type, so that each is compiled once.
type Out<'a> = BufWriter<&'a mut dyn Write>;

/// Has `write` write through a buffer, and flushes it. `write` may pass an [`Error`] inside its `io::Error`.
fn write_buffered(
    out: &mut dyn Write,
    write: impl FnOnce(&mut Out) -> io::Result<()>,
) -> Result<(), Error> {
    let mut out = BufWriter::with_capacity(1 << 16, out);
    let written = write(&mut out).and_then(|()| out.flush());
    written.map_err(|error| error.downcast().unwrap_or_else(|it| Error::io("write the report", it)))
}
