//! What a result lacks or may have wrong: a kind for programs, and a sentence for people.

use std::borrow::Borrow;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Deref;

/// What a [`Warning`] is about.
// Recordings store these numbers. docs/file-format.md lists them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum WarningKind {
    /// Anything else, and every warning of a recording that stores no kinds.
    #[default]
    Other = 0,
    /// With more privilege, the result would be more complete.
    MissingPrivilege = 1,
    /// Another event, rate or size was used than the one that was asked for.
    Fallback = 2,
    /// An event, a metric or a part of a report cannot be had here, and is left out.
    Unavailable = 3,
    /// Some samples, records, threads or CPUs are missing.
    LostData = 4,
    /// Some stacks lack frames.
    TruncatedStacks = 5,
    /// Some code lacks its names or source lines.
    MissingNames = 6,
    /// A recording is unfinished or damaged, or a part of it cannot be read.
    DamagedInput = 7,
    /// A figure is an estimate, or covers more than the target.
    Inexact = 8,
    /// A sampled event had a hardware counter for only a part of the time, or never.
    Multiplexed = 9,
    /// The recorder shortened stack copies to keep up.
    Overloaded = 10,
}

impl WarningKind {
    /// The kind that a recording stores as `code`. That of a later release is `Other`.
    #[doc(hidden)]
    pub fn from_code(code: u64) -> Self {
        use WarningKind::*;
        let of_setup = [MissingPrivilege, Fallback, Unavailable, Inexact, Multiplexed];
        let of_data = [LostData, TruncatedStacks, MissingNames, DamagedInput, Overloaded];
        of_setup.into_iter().chain(of_data).find(|&kind| kind as u64 == code).unwrap_or(Other)
    }
}

/// Something to know before trusting a result. It prints, compares and dereferences as its sentence, which any
/// release may reword, so a program should act on its [`kind`](Self::kind).
#[derive(Clone)]
pub struct Warning {
    pub(crate) kind: WarningKind,
    text: String,
}

/// Makes a [`Warning`] from the name of a kind and the arguments of `format!`.
#[macro_export]
macro_rules! warning {
    ($kind:ident, $($text:tt)+) => {
        $crate::Warning::new($crate::WarningKind::$kind, format!($($text)+))
    };
}

impl Warning {
    #[doc(hidden)]
    pub fn new(kind: WarningKind, text: impl Into<String>) -> Self {
        Self { kind, text: text.into() }
    }

    /// What it is about.
    pub fn kind(&self) -> WarningKind {
        self.kind
    }

    /// The sentence.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// Adds it to `list`, unless it is a repeat.
    #[doc(hidden)]
    pub fn add_to(self, list: &mut Vec<Warning>) {
        if !list.contains(&self) {
            list.push(self);
        }
    }
}

impl Deref for Warning {
    type Target = str;

    fn deref(&self) -> &str {
        &self.text
    }
}

impl AsRef<str> for Warning {
    fn as_ref(&self) -> &str {
        self
    }
}

impl Borrow<str> for Warning {
    fn borrow(&self) -> &str {
        self
    }
}

// `Borrow` requires equality and the hash to be those of the text.
impl<T: AsRef<str> + ?Sized> PartialEq<T> for Warning {
    fn eq(&self, other: &T) -> bool {
        self.text == other.as_ref()
    }
}

impl Eq for Warning {}

impl Hash for Warning {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.text.hash(state);
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self)
    }
}

impl fmt::Debug for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.text, f)
    }
}
