//! Measures, pads and shortens text in terminal columns, of which a CJK character takes two.

use std::borrow::Cow;

use sampan_demangle::function_names::{ALTERNATIVE, bare_name};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::printable;

/// The columns that printable text takes.
pub fn display_width(text: &str) -> usize {
    if text.is_ascii() { text.len() } else { text.width() }
}

/// `text` followed by spaces up to `columns`. `format!` would count characters, and panics above 65,535.
pub fn pad_end(text: &str, columns: usize) -> String {
    text.to_owned() + &" ".repeat(columns.saturating_sub(display_width(text)))
}

/// `text` preceded by spaces up to `columns`.
pub fn pad_start(text: &str, columns: usize) -> String {
    " ".repeat(columns.saturating_sub(display_width(text))) + text
}

/// A path made printable and cut to `columns` at its start.
pub fn keep_end(path: &str, columns: usize) -> Cow<'_, str> {
    let path = printable(path);
    if display_width(&path) <= columns {
        return path;
    }
    let kept = bytes_within(path.chars().rev(), columns.saturating_sub(1));
    format!("…{}", &path[path.len() - kept..]).into()
}

/// A name made printable and cut to `columns`. Parameters go first, then the start of its path, then its end.
pub fn fit(name: &str, columns: usize) -> Cow<'_, str> {
    let name = printable(name);
    if display_width(&name) <= columns {
        return name;
    }
    // Only the offset tells one nameless function of a module from the next.
    if let Some(at) = name.rfind("]+0x").filter(|&at| name[at..].len() <= columns) {
        return squeeze(&name[..=at], &name[at + 1..], columns).into();
    }
    // The end of `f or g` would pass for the name of one function.
    if name.contains(ALTERNATIVE) {
        return squeeze(&name, "", columns).into();
    }
    let bare = short_name(&name);
    let mut rest = &*bare;
    while display_width(rest) > columns {
        match rest.split_once("::") {
            // A word like `run` says little without some of its type.
            Some((outer, inner))
                if !inner.contains("::") && display_width(inner) + 8 <= columns =>
            {
                return squeeze(outer, &rest[outer.len()..], columns).into();
            }
            Some((_, inner)) if !inner.starts_with('{') => rest = inner,
            _ => return squeeze(rest, "", columns).into(),
        }
    }
    rest.to_owned().into()
}

/// A name without its parameters, its generic arguments and its file.
pub(crate) fn short_name(name: &str) -> Cow<'_, str> {
    // The angle brackets of Python's `f.<locals>.g` and Ruby's `block in <main>` are no generics.
    let has_brackets = name.starts_with('<') || name.contains(".<") || name.contains(" in <");
    match name.rsplit_once(" (") {
        Some((function, _)) if has_brackets && !name.contains("::") => function.into(),
        _ => bare_name(name),
    }
}

/// As much of `start` as leaves room for an ellipsis and `end`.
fn squeeze(start: &str, end: &str, columns: usize) -> String {
    let kept = bytes_within(start.chars(), columns.saturating_sub(display_width(end) + 1));
    format!("{}…{end}", &start[..kept])
}

/// The length in bytes of as many of the first `characters` as fit in `columns`.
fn bytes_within(characters: impl Iterator<Item = char>, columns: usize) -> usize {
    let mut used = 0;
    let fitting = characters.take_while(|character| {
        used += character.width().unwrap_or(0);
        used <= columns
    });
    fitting.map(char::len_utf8).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wide_character_takes_two_columns_and_is_never_split() {
        assert_eq!(
            [8, 7, 6].map(|columns| fit("解析処理", columns)),
            ["解析処理", "解析処…", "解析…"]
        );
        assert_eq!([7, 6].map(|columns| keep_end("解析処理", columns)), ["…析処理", "…処理"]);
    }

    #[test]
    fn a_long_name_keeps_its_most_telling_part() {
        let fitted = [40, 20, 14, 6, 4].map(|columns| fit("store::Map<int>::lookup(int)", columns));
        assert_eq!(
            fitted,
            ["store::Map<int>::lookup(int)", "store::Map::lookup", "Map::lookup", "lookup", "loo…"]
        );
        assert_eq!(fit("f.<locals>.g (app.py)", 14), "f.<locals>.g");
        assert_eq!(fit("llvm::InstCombinePass::run", 14), "InstComb…::run");
        assert_eq!(fit("[libcrypto.so.3]+0x1a20", 12), "[lib…+0x1a20");
    }
}
