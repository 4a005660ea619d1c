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
        let out = &mut out as &mut dyn Write;
        match format.is_for_sharing() && !options.arguments {
            true => self.without_arguments().write_format(format, options, out),
            false => self.write_format(format, options, out),
        }
    }

    fn write_format(
        &self,
        format: Format,
        options: &WriteOptions,
        out: &mut dyn Write,
    ) -> Result<(), Error> {
        let mut out = BufWriter::with_capacity(1 << 16, out);
        let weighed = &options.weigh(self);
        match format {
            Format::Text => text::write(self, options, &mut out)?,
            Format::Tree => tree::write(self, options, &mut out)?,
            Format::Callers => callers::write(self, options, &mut out)?,
            Format::Folded => folded::write(weighed, options, &mut out)?,
            Format::Svg => svg::write(weighed, options, &mut out)?,
            Format::Html => html::write(self, options, &mut out)?,
            Format::Json => json::write_report(self, options, &mut out)?,
            Format::Csv => csv::write(self, options, &mut out)?,
            Format::Info => info::write(self, &mut out)?,
            Format::InfoJson => json::write_info(self, &mut out)?,
            #[cfg(feature = "export")]
            Format::Pprof => export::pprof::write(self, options, &mut out)?,
            #[cfg(feature = "export")]
            Format::Firefox => export::firefox::write(weighed, options, &mut out)?,
            #[cfg(feature = "export")]
            Format::Speedscope => export::speedscope::write(weighed, options, &mut out)?,
            #[cfg(not(feature = "export"))]
            Format::Pprof | Format::Firefox | Format::Speedscope => {
                return Err(Error::NotBuiltIn(format));
            }
        }
        Ok(out.flush()?)
    }
}

/// Where the formats write: one type, so that each is compiled once.
type Out<'a> = BufWriter<&'a mut dyn Write>;
