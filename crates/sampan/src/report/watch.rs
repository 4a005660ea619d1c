//! The summary of `sampan watch`: a watchpoint's hits by function and by stack.

use std::collections::HashMap;

use sampan_data::StackQuality;
use sampan_profile::{Frame, Profile, Stack, TextColumn, TextTable, printable};

use crate::Access;

/// How many functions are shown, and how many stacks of each.
const FUNCTIONS: usize = 10;
const STACKS: usize = 3;

/// Says which functions and stacks hit the watchpoint on `variable` most often.
pub fn watch_summary(profile: &Profile, variable: &str, access: Access) -> String {
    let total = profile.total().samples();
    let noun = match (access, total) {
        (Access::Write, 1) => "write",
        (Access::Write, _) => "writes",
        (_, 1) => "access",
        _ => "accesses",
    };
    let mut text = format!("{total} {noun} to {}\n", printable(variable));
    let facts = profile.facts();
    if facts.lost + facts.shed > 0 {
        let cure = "they came too fast for their stacks; try a smaller --stack-size";
        text += &format!("{} more were lost: {cure}\n", facts.lost + facts.shed);
    }
    text.extend(facts.warnings.iter().map(|warning| format!("{}\n", printable(warning))));

    let mut by_function = HashMap::<_, HashMap<_, u64>>::new();
    for (stack, cost) in profile.stacks() {
        let Some(innermost) = stack.frames().next() else { continue };
        let stacks = by_function.entry(innermost.function().name()).or_default();
        *stacks.entry(lines(stack)).or_default() += cost.samples();
    }
    let functions = by_function.iter().map(|(name, stacks)| (name, stacks.values().sum()));
    for (function, hits) in heaviest(functions, FUNCTIONS) {
        let stacks = &by_function[function];
        let mut table =
            TextTable::new([TextColumn::right().min_width(16), TextColumn::left()]).gap(4);
        for (lines, hits) in heaviest(stacks.iter().map(|(lines, &hits)| (lines, hits)), STACKS) {
            for (index, line) in lines.iter().enumerate() {
                let count = if index == 0 { hits.to_string() } else { String::new() };
                table.row([&count, line]);
            }
        }
        if stacks.len() > STACKS {
            table.row([String::new(), format!("and by {} more stacks", stacks.len() - STACKS)]);
        }
        let share = 100.0 * hits as f64 / total as f64;
        text += &format!("\n{hits:>8}  {share:5.1}%  {}\n{table}", printable(function));
    }
    if by_function.len() > FUNCTIONS {
        let more = by_function.len() - FUNCTIONS;
        text += &format!("\nand {more} more functions, which `sampan report` shows\n");
    }
    text
}

fn heaviest<T: Ord + Copy>(items: impl Iterator<Item = (T, u64)>, most: usize) -> Vec<(T, u64)> {
    let mut items: Vec<_> = items.collect();
    crate::stable_sort::by_key(&mut items, |&(item, hits)| (std::cmp::Reverse(hits), item));
    items.truncate(most);
    items
}

fn lines(stack: Stack<'_>) -> Vec<String> {
    let line = |frame: Frame<'_>| {
        let function = frame.function().name();
        match (frame.file(), frame.line()) {
            (Some(file), Some(line)) => format!("{function}  {file}:{line}"),
            _ => format!("{function}  {}", frame.module().name()),
        }
    };
    let is_truncated = matches!(stack.quality(), StackQuality::Truncated(_));
    stack
        .frames()
        .map(line)
        .chain(is_truncated.then(|| "[truncated; a larger --stack-size may help]".into()))
        .collect()
}
