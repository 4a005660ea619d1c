//! Applies a `key=value` between slashes to an event.

use sampan_data::AttrFlags;

use super::suggest::did_you_mean;
use super::syntax::Term;
use super::{Event, invalid};
use crate::pmu::{Format, Pmu};
use crate::{Result, parse_number};

const OF_EVERY_EVENT: [&str; 3] = ["name", "period", "freq"];

/// Applies a term that every event has, or one from the `format` folder of `pmu`.
pub(super) fn apply(event: &mut Event, pmu: Option<&Pmu>, term: Term<'_>) -> Result<()> {
    let key = term.key.to_ascii_lowercase();
    let text = || {
        term.value
            .filter(|text| !text.is_empty())
            .ok_or_else(|| invalid(format!("{key} needs a value")))
    };
    let number = |text: &str| {
        let expected = "a number of at most 64 bits, in decimal or after 0x";
        parse_number(text)
            .ok_or_else(|| invalid(format!("{key} takes {expected}, and not {text:?}")))
    };
    match key.as_str() {
        "name" => {
            event.name = text()?.to_owned();
            event.whole.iter_mut().for_each(|whole| whole.clone_from(&event.name));
        }
        "filter" if event.takes_filter() => event.add_filter(text()?)?,
        "period" | "freq" => {
            let rate = number(text()?)?;
            if rate == 0 || rate > i64::MAX.cast_unsigned() {
                return Err(invalid(format!("{key} must be at least 1 and below 2^63")));
            }
            event.attr.sample_period = rate;
            event.attr.flags.set(AttrFlags::FREQ, key == "freq");
        }
        _ => {
            let format = pmu.and_then(|pmu| Format::whole(&key).or_else(|| pmu.format(term.key)));
            let format = format.ok_or_else(|| unknown(event, pmu, term.key))?;
            let value = term.value.map_or(Ok(1), number)?;
            if value > format.most() {
                return Err(invalid(format!(
                    "{value:#x} does not fit in {key}, whose most is {:#x}",
                    format.most()
                )));
            }
            event.generic = None;
            let attr = &mut event.attr;
            let words = [&mut attr.config, &mut attr.config1, &mut attr.config2, &mut attr.config3];
            *words[format.word] = format.insert(*words[format.word], value);
        }
    }
    Ok(())
}

fn unknown(event: &Event, pmu: Option<&Pmu>, key: &str) -> crate::Error {
    let mut terms = pmu.map(Pmu::term_names).unwrap_or_default();
    terms.extend(OF_EVERY_EVENT.map(str::to_owned));
    terms.extend(event.takes_filter().then(|| "filter".to_owned()));
    let events = pmu.map(Pmu::event_names).unwrap_or_default();
    let advice = did_you_mean(key, terms.iter().chain(events));
    let advice = advice.unwrap_or_else(|| format!("its terms are {}", terms.join(", ")));
    match pmu {
        Some(pmu) if !events.is_empty() => {
            invalid(format!("{} has no event or term {key:?}; {advice}", pmu.name))
        }
        _ => invalid(format!("it has no term {key:?}; {advice}")),
    }
}

/// Terms as they appear in an event's name.
pub(super) fn spell(terms: &[Term<'_>]) -> String {
    let spell = |term: &Term<'_>| {
        let key = term.key.to_ascii_lowercase();
        match term.value {
            None => key,
            Some(value) if parse_number(value).is_some() => {
                format!("{key}={}", value.to_ascii_lowercase())
            }
            Some(value) if value.contains('\'') => format!("{key}=\"{value}\""),
            Some(value) => format!("{key}='{value}'"),
        }
    };
    terms.iter().map(spell).collect::<Vec<_>>().join(",")
}

/// Sets [`Event::part`], so that the counts of events with the same name are added up.
pub(super) fn number_parts(events: &mut [Event]) {
    let mut seen = std::collections::HashMap::<String, usize>::new();
    for event in events.iter_mut().filter(|event| event.core_type.is_none()) {
        event.part = *seen.entry(event.name.clone()).and_modify(|part| *part += 1).or_default();
    }
}
