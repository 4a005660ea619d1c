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

use std::io::{BufWriter, Write};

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
        let mut out = BufWriter::with_capacity(1 << 16, &mut out as &mut dyn Write);
        let shared =
            (format.is_for_sharing() && !options.arguments).then(|| self.without_arguments());
        format.write(shared.as_ref().unwrap_or(self), options, &mut out)?;
        Ok(out.flush()?)
    }
}

/// Where the formats write: one type, so that each is compiled once.
type Out<'a> = BufWriter<&'a mut dyn Write>;
