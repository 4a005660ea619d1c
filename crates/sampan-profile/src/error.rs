//! The messages for what can go wrong in reading, querying or writing a profile.

use crate::{Error, printable};

/// The message for a line of folded stacks that makes no sense.
pub fn bad_folded_line(line: u64, problem: &str) -> String {
    format!("line {line}: {problem}; a line of folded stacks looks like \"thread;outer;inner 12\"")
}

pub(crate) fn cannot_filter(what: &str, why: &str) -> Error {
    Error::invalid(format!("cannot filter by {what}: {why}"))
}

pub(crate) fn unknown_name(what: &str, name: &str, choices: &str) -> Error {
    Error::invalid(format!("there is no {what} \"{}\"; choose from {choices}", printable(name)))
}

/// The choice with this name, in any case.
pub(crate) fn choose<T: Copy>(
    what: &str,
    name: &str,
    choices: &[T],
    name_of: fn(T) -> &'static str,
) -> Result<T, Error> {
    let found = choices.iter().copied().find(|&it| name_of(it).eq_ignore_ascii_case(name));
    let names = || choices.iter().map(|&it| name_of(it)).collect::<Vec<_>>().join(", ");
    found.ok_or_else(|| unknown_name(what, name, &names()))
}

/// `lead` and the names in quotes, or `None` if there are none.
pub(crate) fn quoted_list(
    lead: &str,
    names: impl IntoIterator<Item: AsRef<str>>,
) -> Option<String> {
    let quoted: Vec<_> =
        names.into_iter().map(|it| format!("\"{}\"", printable(it.as_ref()))).collect();
    (!quoted.is_empty()).then(|| format!("{lead} {}", quoted.join(", ")))
}
