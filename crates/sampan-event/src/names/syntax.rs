//! Splits an event list into groups, events and terms. It checks only the syntax, and looks up no name.

/// An event, or a group in braces, as the user wrote it.
#[derive(Debug, PartialEq)]
pub(super) struct Item<'a> {
    pub members: Vec<EventSyntax<'a>>,
    /// What follows the closing brace and its colon. `None` for an event outside braces.
    pub group_modifiers: Option<&'a str>,
}

/// One event: `head` or `head/terms/modifiers`.
#[derive(Debug, PartialEq)]
pub(super) struct EventSyntax<'a> {
    pub text: &'a str,
    pub head: &'a str,
    pub terms: Option<Vec<Term<'a>>>,
    /// The modifiers after the terms. Those of an event without terms are still part of its head.
    pub modifiers: &'a str,
}

/// `key` or `key=value` between slashes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Term<'a> {
    pub key: &'a str,
    pub value: Option<&'a str>,
}

/// Splits a whole list. The error says what is wrong with it.
pub(super) fn items(text: &str) -> Result<Vec<Item<'_>>, &'static str> {
    let mut items = Vec::new();
    let mut rest = text.trim_start();
    loop {
        let (item, after) = match group_body(rest) {
            Some(body) => group(body)?,
            None => {
                let (event, after) = event(rest)?;
                (Item { members: vec![event], group_modifiers: None }, after)
            }
        };
        items.push(item);
        match after.chars().next() {
            None => return Ok(items),
            Some(',') => rest = after[1..].trim_start(),
            Some('}') => return Err("a \"}\" closes no group"),
            Some(_) => return Err("a comma is missing before or after a group"),
        }
    }
}

/// The text after the opening brace, if a group starts here. perf lets a name precede the brace.
fn group_body(text: &str) -> Option<&str> {
    text.trim_start_matches(is_name_character).strip_prefix('{')
}

fn group(mut rest: &str) -> Result<(Item<'_>, &str), &'static str> {
    let mut members = Vec::new();
    loop {
        if group_body(rest.trim_start()).is_some() {
            return Err("a group cannot hold another group");
        }
        let (member, after) = event(rest)?;
        members.push(member);
        if let Some(after) = after.strip_prefix('}') {
            let (modifiers, after) =
                after.split_at(after.find([',', '{', '}']).unwrap_or(after.len()));
            let modifiers = match modifiers.trim() {
                "" => "",
                text => text
                    .strip_prefix(':')
                    .ok_or("only \":MODIFIERS\" or a comma can follow a group")?,
            };
            return Ok((Item { members, group_modifiers: Some(modifiers) }, after));
        }
        rest = after.strip_prefix(',').ok_or("a \"{\" is never closed")?;
    }
}

/// Parses one event. Also returns the remaining text, which starts at the comma or brace after the event.
fn event(text: &str) -> Result<(EventSyntax<'_>, &str), &'static str> {
    let text = text.trim_start();
    // The name of a C++ or Rust function can hold commas within its brackets.
    let mut depth = 0_usize;
    let mut end = text.len();
    for (at, character) in text.char_indices() {
        match character {
            '<' | '(' => depth += 1,
            '>' | ')' => depth = depth.saturating_sub(1),
            ',' | '{' | '}' if depth == 0 => {
                end = at;
                break;
            }
            '/' if at > 0 => {
                if let Some((terms, modifiers, after)) = term_list(&text[at + 1..]) {
                    let (head, text) =
                        (text[..at].trim_end(), text[..text.len() - after.len()].trim_end());
                    return Ok((EventSyntax { text, head, terms: Some(terms), modifiers }, after));
                }
            }
            _ => {}
        }
    }
    let head = text[..end].trim_end();
    if head.is_empty() {
        return Err("an event name is missing");
    }
    Ok((EventSyntax { text: head, head, terms: None, modifiers: "" }, &text[end..]))
}

/// Reads `terms/modifiers` up to the end of the event.
///
/// A slash also occurs in paths and before a breakpoint's length, so it opens a list of terms only if all that
/// follows has the right shape.
fn term_list(mut rest: &str) -> Option<(Vec<Term<'_>>, &str, &str)> {
    let mut terms = Vec::new();
    while !rest.trim_start().starts_with('/') {
        let (term, after) = term(rest)?;
        terms.push(term);
        rest = after.strip_prefix(',').or_else(|| after.starts_with('/').then_some(after))?;
    }
    let rest = rest.trim_start().strip_prefix('/')?;
    let (modifiers, after) = rest.split_at(rest.find([',', '{', '}', '/']).unwrap_or(rest.len()));
    if after.starts_with('/') {
        return None;
    }
    let modifiers = modifiers.trim();
    let modifiers = modifiers.strip_prefix(':').unwrap_or(modifiers);
    modifiers
        .chars()
        .all(|letter| letter.is_ascii_alphabetic())
        .then_some((terms, modifiers, after))
}

fn term(text: &str) -> Option<(Term<'_>, &str)> {
    let text = text.trim_start();
    let (key, rest) = text.split_at(text.find(|c| !is_name_character(c)).unwrap_or(text.len()));
    if key.is_empty() {
        return None;
    }
    let Some(rest) = rest.trim_start().strip_prefix('=').map(str::trim_start) else {
        return Some((Term { key, value: None }, rest.trim_start()));
    };
    let (value, rest) = match rest.chars().next()? {
        quote @ ('\'' | '"') => rest[1..].split_once(quote)?,
        _ => {
            let (value, rest) = rest.split_at(rest.find([',', '/']).unwrap_or(rest.len()));
            (value.trim_end(), rest)
        }
    };
    Some((Term { key, value: Some(value) }, rest.trim_start()))
}

/// The terms in a file of a PMU's `events` folder.
pub(super) fn definition(text: &str) -> impl Iterator<Item = Term<'_>> {
    text.split(',').filter_map(|piece| Some(term(piece)?.0))
}

fn is_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '_' | '-' | '.')
}

/// [`str::strip_prefix`] in any letter case.
pub(super) fn strip_prefix<'a>(text: &'a str, prefix: &str) -> Option<&'a str> {
    let (start, rest) = text.split_at_checked(prefix.len())?;
    start.eq_ignore_ascii_case(prefix).then_some(rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn heads(text: &str) -> Vec<&str> {
        items(text).unwrap().iter().flat_map(|item| &item.members).map(|event| event.head).collect()
    }

    #[test]
    fn commas_between_slashes_separate_terms() {
        let items = items("cpu/event=0x3c, edge, name='a,b/c'/uk, cs").unwrap();
        let event = &items[0].members[0];
        let terms: Vec<_> =
            event.terms.iter().flatten().map(|term| (term.key, term.value)).collect();
        assert_eq!(terms, [("event", Some("0x3c")), ("edge", None), ("name", Some("a,b/c"))]);
        assert_eq!((event.head, event.modifiers, items[1].members[0].text), ("cpu", "uk", "cs"));
    }

    #[test]
    fn slashes_of_paths_and_lengths_open_no_terms() {
        assert_eq!(heads("a/b/c:f,b/c:g,/x/y/u:h"), ["a/b/c:f", "b/c:g", "/x/y/u:h"]);
        assert_eq!(
            heads("mem:8/8,msr/tsc/,mem:16/4:w,mem:8/8"),
            ["mem:8/8", "msr", "mem:16/4:w", "mem:8/8"]
        );
        assert_eq!(heads("mem:8/8/name=x/,./a/b:f/period=2/"), ["mem:8/8", "./a/b:f"]);
    }

    #[test]
    fn commas_within_a_function_name_stay_in_it() {
        assert_eq!(heads("./a:f<int, char>(int, int),cs"), ["./a:f<int, char>(int, int)", "cs"]);
    }

    #[test]
    fn unbalanced_braces_and_empty_names_are_refused() {
        for text in ["", "a,", ",a", "a,,b", "{a", "a}", "{}", "{a,{b}}", "{a}b", "{a}{b}"] {
            assert!(items(text).is_err(), "{text}");
        }
    }
}
