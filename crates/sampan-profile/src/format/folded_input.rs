//! Reads folded stacks, however an editor or another profiler has spelled them.

use std::io::Read;

use rustc_hash::FxHashMap;
use sampan_data::limits::{DEEPEST_STACK, LONGEST_NAME, LONGEST_STACK_TEXT};
use sampan_data::{Pid, StackQuality, Tid, Truncation};

use super::text_lines::Lines;
use crate::model::catalog::text;
use crate::{
    Cost, Error, FrameName, LocationId, ModuleKind, NewSample, Profile, ProfileBuilder, StackId,
    ThreadId, Unit, printable,
};

/// Weights are held with this many decimal places until it is known how many they need.
const PLACES: u32 = 18;

impl Profile {
    /// Reads folded stacks: lines of `thread;outermost;...;innermost WEIGHT`, in UTF-8 or UTF-16.
    ///
    /// The profile has one event, `weight`. A whole weight also counts as that many samples. Fractions are kept; see
    /// [`Event::decimals`](crate::Event::decimals).
    ///
    /// # Errors
    ///
    /// If the reader fails, or a line is not a stack and a weight.
    pub fn from_folded(reader: impl Read) -> Result<Profile, Error> {
        let (mut lines, mut stacks, mut number) = (Lines::new(reader)?, Stacks::default(), 0);
        while let Some(line) = lines.next()? {
            number += 1;
            stacks
                .add_line(line)
                .map_err(|problem| Error::BadFoldedLine { line: number, problem })?;
        }
        Ok(stacks.finish())
    }
}

#[derive(Default)]
struct Stacks {
    builder: ProfileBuilder,
    threads: FxHashMap<Box<str>, ThreadId>,
    locations: FxHashMap<Box<str>, LocationId>,
    lines: Vec<(ThreadId, StackId, StackQuality, u128)>,
}

impl Stacks {
    fn add_line(&mut self, line: &[u8]) -> Result<(), String> {
        if line.ends_with(&[0]) {
            return Err("this is not text".into());
        } else if line.len() > LONGEST_STACK_TEXT {
            return Err(format!(
                "it has more than {} MB, which is the limit",
                LONGEST_STACK_TEXT >> 20
            ));
        }
        let line = text(line);
        // Files that were joined have a byte-order mark in the middle.
        let line = line.trim_start_matches('\u{feff}').trim();
        if line.is_empty() || line.starts_with("# ") {
            return Ok(());
        }
        let (stack, weight) = match split_weight(line) {
            Err(_) if line.starts_with('#') => return Ok(()),
            parts => parts?,
        };
        let mut names =
            stack.split(';').map(|name| &name[..name.floor_char_boundary(LONGEST_NAME)]).peekable();
        let thread = self.thread(names.next().unwrap_or_default());
        let quality = match names.next_if_eq(&"[truncated]") {
            Some(_) => StackQuality::Truncated(Truncation::Unspecified),
            None => StackQuality::Unknown,
        };
        let mut names = names.filter(|name| !name.is_empty());
        let stack = names.by_ref().take(DEEPEST_STACK).fold(StackId::EMPTY, |stack, name| {
            let location = self.location(name);
            self.builder.push(stack, location)
        });
        if names.next().is_some() {
            return Err(format!("it has more than {DEEPEST_STACK} frames, which is the limit"));
        }
        self.lines.push((thread, stack, quality, weight));
        Ok(())
    }

    fn thread(&mut self, name: &str) -> ThreadId {
        if let Some(&thread) = self.threads.get(name) {
            return thread;
        }
        *self.threads.entry(name.into()).or_insert(self.builder.thread(
            Pid::NONE,
            Tid::NONE,
            name,
            name,
        ))
    }

    fn location(&mut self, name: &str) -> LocationId {
        if let Some(&location) = self.locations.get(name) {
            return location;
        }
        let nameless = name.strip_prefix('[').and_then(|rest| rest.split_once("]+0x"));
        let (function, path, kind) = match (name.strip_suffix("_[k]"), nameless) {
            (Some(function), _) => (function, "[kernel]", ModuleKind::Kernel),
            (None, Some((module, _))) => (name, module, ModuleKind::User),
            (None, None) if name.ends_with("_[j]") => (name, "[jit]", ModuleKind::Jit),
            (None, None) => (name, "", ModuleKind::User),
        };
        let module = self.builder.module(path, None, kind);
        let (location, _) = self.builder.location(module, self.locations.len() as u64);
        self.builder.name_location(location, None, [FrameName::new(function)]);
        *self.locations.entry(name.into()).or_insert(location)
    }

    fn finish(mut self) -> Profile {
        let unit = |decimals: u32| 10_u128.pow(PLACES - decimals);
        let weights = || self.lines.iter().map(|&(.., weight)| weight);
        let needed =
            (0..PLACES).find(|&decimals| weights().all(|weight| weight % unit(decimals) == 0));
        // Leave room for sums of many such files.
        let total = weights().fold(0, u128::saturating_add);
        let fitting =
            (0..=PLACES).rev().find(|&decimals| total / unit(decimals) < 1 << 53).unwrap_or(0);
        let decimals = needed.unwrap_or(PLACES).min(fitting);
        let scale = |weight: u128, decimals| {
            let rounded =
                u64::try_from((weight + unit(decimals) / 2) / unit(decimals)).unwrap_or(u64::MAX);
            rounded.max(u64::from(weight > 0))
        };

        let event = self.builder.fractional_event("weight", Unit::Count, decimals);
        for &(thread, stack, quality, weight) in &self.lines {
            let cost = Cost { samples: scale(weight, 0), period: scale(weight, decimals) };
            self.builder
                .add_sum(NewSample { quality, ..NewSample::new(event, thread, stack, 0) }, cost);
        }
        self.builder.finish()
    }
}

fn split_weight(line: &str) -> Result<(&str, u128), String> {
    let quote =
        |text: &str| format!("\"{}\"", printable(&text.chars().take(40).collect::<String>()));
    let Some((stack, word)) = line.rsplit_once(char::is_whitespace) else {
        return Err(format!("{} has no weight at its end", quote(line)));
    };
    let weight = parse_weight(word).ok_or_else(|| match word.replace(',', "").parse::<f64>() {
        Ok(..0.0) => format!("the weight {} is negative", quote(word)),
        Ok(_) if word.contains(',') => {
            format!("the weight {} is ambiguous: write it without a comma", quote(word))
        }
        Ok(value) if value.is_finite() => format!("the weight {} is too large", quote(word)),
        _ => format!("{} is not a weight", quote(word)),
    })?;
    Ok((stack.trim_end(), weight))
}

/// A decimal number such as `12`, `0.25` or `1.5e-3`, in units of 10^-[`PLACES`].
fn parse_weight(word: &str) -> Option<u128> {
    let word = word.strip_prefix('+').unwrap_or(word);
    let (mantissa, exponent) = word.split_once(['e', 'E']).unwrap_or((word, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = || whole.chars().chain(fraction.chars());
    if digits().next().is_none() || !digits().all(|digit| digit.is_ascii_digit()) {
        return None;
    }
    let places = whole.len() as i64 + i64::from(PLACES) + i64::from(exponent.parse::<i16>().ok()?);
    // Forty zeros make any number but 0 overflow.
    let mut kept = digits().chain(['0'; 40]).take(places.max(0) as usize);
    let weight = kept.try_fold(0_u128, |sum, digit| {
        sum.checked_mul(10)?.checked_add(digit.to_digit(10)?.into())
    })?;
    (weight / 10_u128.pow(PLACES) <= u64::MAX.into()).then_some(weight)
}
