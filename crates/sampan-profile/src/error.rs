//! What can go wrong in reading, querying or writing a profile.

use std::io;

use crate::printable;

/// A failure to read, query or write a profile. Its text says why, and what to do about it.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The reader or writer failed.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// A query named an event that was not recorded.
    #[error("the profile has no event \"{}\"{}", printable(name), list("; it has", recorded))]
    #[doc(hidden)]
    #[non_exhaustive]
    NoSuchEvent {
        /// The name that was asked for.
        name: String,
        /// The events that there are.
        recorded: Vec<String>,
    },
    /// A query named a function that is on no stack.
    #[error("no function in the profile matches \"{}\"{}", printable(pattern), advise(similar))]
    #[doc(hidden)]
    #[non_exhaustive]
    NoSuchFunction {
        /// The pattern that was asked for.
        pattern: String,
        /// Some names that contain it.
        similar: Vec<String>,
    },
    /// A query by time or CPU met a profile that does not know them.
    #[error("cannot filter by {what}: {why}")]
    #[doc(hidden)]
    #[non_exhaustive]
    CannotFilter {
        /// "time", "CPU" or "state".
        what: &'static str,
        /// The cause and the cure.
        why: &'static str,
    },
    /// Two profiles have nothing that can be compared.
    #[error("cannot compare the profiles: {why}")]
    #[doc(hidden)]
    #[non_exhaustive]
    CannotCompare {
        /// The cause and the cure.
        why: String,
    },
    /// A line of folded stacks made no sense.
    #[error("line {line}: {problem}; a line of folded stacks looks like \"thread;outer;inner 12\"")]
    #[doc(hidden)]
    #[non_exhaustive]
    BadFoldedLine {
        /// Its number, from 1.
        line: u64,
        /// What is wrong with it.
        problem: String,
    },
    /// A name is not that of a format, a sort key or a weight.
    #[error("there is no {what} \"{}\"; choose from {choices}", printable(name))]
    #[doc(hidden)]
    #[non_exhaustive]
    UnknownName {
        /// What it should have named.
        what: &'static str,
        /// The name.
        name: String,
        /// The valid names.
        choices: String,
    },
    /// The format was left out of this build.
    #[error("cannot write {0}: sampan was built without its \"export\" feature")]
    #[doc(hidden)]
    NotBuiltIn(crate::Format),
}

impl Error {
    /// The choice with this name, in any case.
    pub(crate) fn choose<T: Copy>(
        what: &'static str,
        name: &str,
        choices: &[T],
        name_of: fn(T) -> &'static str,
    ) -> Result<T, Error> {
        choices
            .iter()
            .copied()
            .find(|&choice| name_of(choice).eq_ignore_ascii_case(name))
            .ok_or_else(|| {
                let choices =
                    choices.iter().map(|&choice| name_of(choice)).collect::<Vec<_>>().join(", ");
                Error::UnknownName { what, name: name.into(), choices }
            })
    }
}

fn list(lead: &str, names: &[String]) -> String {
    let quoted: Vec<_> = names.iter().map(|name| format!("\"{}\"", printable(name))).collect();
    if quoted.is_empty() { String::new() } else { format!("{lead} {}", quoted.join(", ")) }
}

fn advise(similar: &[String]) -> String {
    if similar.is_empty() {
        "; \"*\" in a name matches any text".into()
    } else {
        list("; try", similar)
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::Io(error) => error,
            other => io::Error::other(other),
        }
    }
}
