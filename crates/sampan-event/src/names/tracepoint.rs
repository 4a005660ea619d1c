//! Tracepoints: `SUBSYSTEM:NAME[:MODIFIERS]`, with globs in either part.

use sampan_data::Attr;

use super::modifiers::Modifiers;
use super::resolve::Resolved;
use super::suggest::did_you_mean;
use super::{Catalog, Event, Source, Tracepoint, glob, invalid};
use crate::tracefs::{Tracefs, field_names};
use crate::{Error, Result};

/// Fields that a filter can use though the format does not list them, besides those that start with `common_`.
const IMPLICIT_FIELDS: [&str; 3] = ["cpu", "comm", "stacktrace"];

/// The tracepoints that match; `None` if none does, or if tracefs cannot be read.
pub(super) fn parse(catalog: &Catalog, subsystem: &str, rest: &str) -> Result<Option<Resolved>> {
    let Ok(tracefs) = catalog.tracefs() else { return Ok(None) };
    let (name, modifiers) = rest.split_once(':').unwrap_or((rest, ""));
    let mut events = Vec::new();
    for subsystem in matching(tracefs.subsystems(), subsystem) {
        for name in matching(tracefs.tracepoints(&subsystem), name.trim()) {
            events.extend(event(tracefs, subsystem.clone(), name)?);
        }
    }
    if events.is_empty() {
        return Ok(None);
    }
    Ok(Some((events, Modifiers::parse(modifiers)?)))
}

/// An exact match wins over names that differ from it in letter case.
fn matching(mut names: Vec<String>, pattern: &str) -> Vec<String> {
    let exact = names.iter().any(|name| name == pattern);
    names.retain(|name| if exact { name == pattern } else { glob::matches(pattern, name) });
    names
}

/// Reads a tracepoint's `id` and `format`. `None` for ftrace's own events, which have no id.
fn event(tracefs: &Tracefs, subsystem: String, name: String) -> Result<Option<Event>> {
    let read = |file| tracefs.read(&format!("{subsystem}/{name}/{file}"));
    let failed = |error| Error::io(format_args!("read the tracepoint {subsystem}:{name}"), error);
    let id = match read("id") {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(None),
        id => id.map_err(failed)?,
    };
    let no_id = |_| invalid(format!("tracefs gives no id for {subsystem}:{name}"));
    let id = id.trim().parse().map_err(no_id)?;
    let format = read("format").map_err(failed)?;
    let event =
        Event::new(format!("{subsystem}:{name}"), Source::Tracepoint, Attr::TYPE_TRACEPOINT, id);
    Ok(Some(Event { tracepoint: Some(Tracepoint { subsystem, name, format }), ..event }))
}

/// Refuses a filter on a field that the tracepoint lacks, to which the kernel would only say EINVAL.
pub(super) fn check_filter(tracepoint: &Tracepoint, filter: &str) -> Result<()> {
    let fields = field_names(&tracepoint.format);
    let exists = |field: &str| {
        fields.contains(&field)
            || field.starts_with("common_")
            || IMPLICIT_FIELDS.iter().any(|implicit| implicit.eq_ignore_ascii_case(field))
    };
    let Some(field) = fields_in(filter).into_iter().find(|field| !exists(field)) else {
        return Ok(());
    };
    let advice =
        did_you_mean(&field, &fields).unwrap_or_else(|| format!("it has {}", fields.join(", ")));
    let Tracepoint { subsystem, name, .. } = tracepoint;
    Err(invalid(format!("{subsystem}:{name} has no field {field:?} to filter on; {advice}")))
}

/// The word at the start of each comparison.
fn fields_in(filter: &str) -> Vec<String> {
    let mut quote = None;
    let unquoted = filter.chars().filter(|&character| {
        let was_inside = quote.is_some();
        match quote {
            None if matches!(character, '"' | '\'') => quote = Some(character),
            Some(open) if open == character => quote = None,
            _ => {}
        }
        !was_inside
    });
    let unquoted = unquoted.collect::<String>().replace("||", "&&");
    let field = |comparison: &str| {
        let start = comparison.trim_start_matches(|c: char| c.is_whitespace() || "(!".contains(c));
        let word = start.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next()?;
        (!word.is_empty()).then(|| word.to_owned())
    };
    unquoted.split("&&").filter_map(field).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_quoted_word_in_a_filter_is_not_a_field() {
        let fields = super::fields_in("!(fd == 1 || flags & 2) && name.ustring ~ \"a && b\"");
        assert_eq!(fields, ["fd", "flags", "name"]);
    }
}
