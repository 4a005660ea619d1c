//! The list of output formats, with the name, the file endings and the writer of each.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

#[cfg(feature = "export")]
use super::export;
use super::{Out, callers, csv, folded, html, info, json, svg, text, tree};
use crate::{Error, Profile, WriteOptions};

/// It is text for a terminal, and not a file that gets passed on.
const TERMINAL: u8 = 1;
/// Its writer is given the profile with the weights that the options choose.
const WEIGHED: u8 = 2;
const TIMELINE: u8 = 4;
const BINARY: u8 = 8;

macro_rules! formats {
    ($($(#[$doc:meta])* $format:ident: $name:literal, $endings:expr, $traits:expr, $write:path $(, $feature:literal)?;)*) => {
        /// A format that [`Profile::write`] writes.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Format {
            $($(#[$doc])* $format,)*
        }

        impl Format {
            /// Every format.
            #[doc(hidden)]
            pub const ALL: &[Format] = &[$(Self::$format),*];

            fn describe(self) -> (&'static str, &'static [&'static str], u8) {
                match self {
                    $(Self::$format => ($name, &$endings, $traits),)*
                }
            }

            pub(super) fn write(self, profile: &Profile, options: &WriteOptions, out: &mut Out) -> std::io::Result<()> {
                let weighed = self.has(WEIGHED).then(|| options.weigh(profile));
                let profile = weighed.as_ref().unwrap_or(profile);
                match self {
                    $($(#[cfg(feature = $feature)])? Self::$format => $write(profile, options, out),)*
                    #[allow(unreachable_patterns, reason = "it is reached without a feature")]
                    _ => {
                        let message = format!("cannot write {self}: sampan was built without its \"export\" feature");
                        Err(Error::new(crate::ErrorKind::Unsupported, message).into())
                    }
                }
            }
        }
    };
}

// The name, the file endings besides that, the traits, the writer, and the feature that it needs, if any.
formats! {
    /// A summary and the top functions.
    #[default]
    Text: "text", ["txt"], TERMINAL, text::write;
    /// The call tree, as text.
    Tree: "tree", [], TERMINAL, tree::write;
    /// Functions with their callers and callees, as text.
    Callers: "callers", [], TERMINAL, callers::write;
    /// A line for each distinct stack: `thread;outer;inner 12`.
    Folded: "folded", ["collapsed"], WEIGHED, folded::write;
    /// A flame graph with zoom, search and tooltips.
    Svg: "svg", [], WEIGHED, svg::write;
    /// One page with a flame graph, a timeline, functions and source lines, which needs no network.
    Html: "html", ["htm"], TIMELINE, html::write;
    /// The totals, the functions and the stacks.
    Json: "json", [], 0, json::write_report;
    /// The table of functions.
    Csv: "csv", [], 0, csv::write;
    /// Compressed protocol buffers for `go tool pprof`.
    Pprof: "pprof", ["pb", "pb.gz", "pprof.gz"], BINARY, export::pprof::write, "export";
    /// For the Firefox Profiler.
    Firefox: "firefox", ["firefox.json"], WEIGHED | TIMELINE, export::firefox::write, "export";
    /// For speedscope.
    Speedscope: "speedscope", ["speedscope.json"], WEIGHED | TIMELINE, export::speedscope::write, "export";
    /// The totals of all events, as text.
    Info: "info", [], TERMINAL, info::write;
    /// The totals of all events, as JSON.
    InfoJson: "info-json", [], 0, json::write_info;
}

impl Format {
    /// Its name in lower case, which `parse` reads.
    #[doc(hidden)]
    pub fn name(self) -> &'static str {
        self.describe().0
    }

    /// The format that a file's extension implies.
    pub fn for_path(path: impl AsRef<Path>) -> Option<Format> {
        let name = path.as_ref().file_name()?.to_string_lossy().to_lowercase();
        let (_, extension) = name.rsplit_once('.')?;
        let ends = |ending: &&str| format!(".{name}").ends_with(&format!(".{ending}"));
        let by_ending =
            Self::ALL.iter().copied().find(|format| format.describe().1.iter().any(ends));
        by_ending.or_else(|| extension.parse().ok())
    }

    /// Whether it shows when samples were taken, given a profile that has [single samples](Profile::samples).
    #[doc(hidden)]
    pub fn has_timeline(self) -> bool {
        self.has(TIMELINE)
    }

    /// Whether it is unfit for a terminal.
    #[doc(hidden)]
    pub fn is_binary(self) -> bool {
        self.has(BINARY)
    }

    pub(crate) fn is_for_sharing(self) -> bool {
        !self.has(TERMINAL)
    }

    fn has(self, flag: u8) -> bool {
        self.describe().2 & flag != 0
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Format {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        crate::error::choose("format", name, Self::ALL, Self::name)
    }
}
