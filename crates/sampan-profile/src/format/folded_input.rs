//! Reads folded stacks, however an editor or another profiler has spelled them.

use std::io::Read;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use sampan_data::limits::{DEEPEST_STACK, LONGEST_NAME, LONGEST_STACK_TEXT};
use sampan_data::{Pid, StackQuality, Tid, Truncation};

use super::folded_dialects::{Roots, split_tag};
use super::text_lines::Lines;
use crate::error::bad_folded_line;
use crate::model::catalog::text;
use crate::model::interner::Interner;
use crate::model::trie::{ROOT, Trie};
use crate::{
    Cost, Error, ErrorKind, FrameName, LocationId, ModuleKind, NewSample, Profile, ProfileBuilder,
    StackId, Thread, Unit, printable,
};

/// Weights are held with this many decimal places until it is known how many they need.
const PLACES: u32 = 18;

impl Profile {
    /// Reads folded stacks: lines of `thread;outermost;...;innermost WEIGHT`, in UTF-8, or in UTF-16 with a
    /// byte-order mark.
    ///
    /// Many profilers write no thread. Where the first fields show that they are functions, they count as functions too.
    ///
    /// The profile has one event, `weight`. A whole weight also counts as that many samples. Fractions are kept; see
    /// [`Event::decimals`](crate::Event::decimals).
    ///
    /// # Errors
    ///
    /// If the reader fails, a line is not a stack and one weight, or the weights add up to more than 64 bits hold.
    pub fn from_folded(reader: impl Read) -> Result<Profile, Error> {
        Self::from_folded_or(reader, bad_folded_line)
    }

    /// The same, with the caller's words for the number of a bad line and what is wrong with it.
    #[doc(hidden)]
    pub fn from_folded_or(
        mut reader: impl Read,
        describe: fn(u64, &str) -> String,
    ) -> Result<Profile, Error> {
        let bad = |line, problem: &str| Error::new(ErrorKind::InvalidData, describe(line, problem));
        let (mut lines, mut stacks, mut number) = (Lines::new(&mut reader), Stacks::default(), 0);
        while let Some(line) = lines.next().map_err(|cause| Error::io("read the profile", cause))? {
            number += 1;
            stacks.add_line(line).map_err(|problem| bad(number, &problem))?;
        }
        if stacks.with_two_weights == stacks.lines.len() && stacks.roots.has_callees {
            let problem = "this line and all before it have two weights, as difffolded.pl writes them; put each \
                           column in a file of its own, and give those to `sampan diff`";
            return Err(bad(number, problem));
        }
        Ok(stacks.finish())
    }
}

#[derive(Default)]
struct Stacks {
    names: Interner<Arc<str>>,
    /// Of names, the first field included. What that field is shows only when all lines have been read.
    fields: Trie,
    roots: Roots,
    lines: Vec<(u32, StackQuality, u128)>,
    total: u128,
    /// The lines whose stack ends in a space and a number.
    with_two_weights: usize,
}

impl Stacks {
    fn add_line(&mut self, line: &[u8]) -> Result<(), String> {
        if line.ends_with(&[0]) {
            return Err("this is not text, or it is UTF-16 without a byte-order mark; \
                        if so, convert it with `iconv -f UTF-16LE -t UTF-8`"
                .into());
        } else if line.len() > LONGEST_STACK_TEXT {
            return Err(format!(
                "it has more than {} MB, which is the limit",
                LONGEST_STACK_TEXT >> 20
            ));
        }
        let line = text(line);
        // Files that were joined have a byte-order mark in the middle.
        let whole = line.trim_start_matches('\u{feff}').trim_end();
        let line = whole.trim_start();
        if line.is_empty() || line.starts_with("# ") {
            return Ok(());
        }
        // py-spy writes a sample with no frames as a space and the weight.
        let bare_weight = (line != whole).then(|| parse_weight(line)).flatten();
        let (stack, weight) = match (split_weight(line), bare_weight) {
            (_, Some(weight)) => ("", weight),
            (Err(_), _) if line.starts_with('#') => return Ok(()),
            (parts, _) => parts?,
        };
        self.total += weight;
        if self.total / 10_u128.pow(PLACES) > u64::MAX.into() {
            return Err(
                "the weights so far add up to more than 64 bits hold; scale them down".into()
            );
        }
        let last_word = stack.rsplit_once(char::is_whitespace).map(|(_, word)| word);
        let last_word = last_word.or((line != whole).then_some(stack));
        self.with_two_weights += usize::from(last_word.and_then(parse_weight).is_some());
        self.roots.note(stack);

        let mut names =
            stack.split(';').map(|name| &name[..name.floor_char_boundary(LONGEST_NAME)]).peekable();
        let first = self.push(ROOT, names.next().unwrap_or_default());
        let quality = match names.next_if_eq(&"[truncated]") {
            Some(_) => StackQuality::Truncated(Truncation::Unspecified),
            None => StackQuality::Unknown,
        };
        let mut names = names.filter(|name| !name.is_empty());
        let stack = names.by_ref().take(DEEPEST_STACK).fold(first, |it, name| self.push(it, name));
        if names.next().is_some() {
            return Err(format!("it has more than {DEEPEST_STACK} frames, which is the limit"));
        }
        self.lines.push((stack, quality, weight));
        Ok(())
    }

    fn push(&mut self, outer: u32, name: &str) -> u32 {
        self.fields.push(outer, self.names.intern_borrowed(name))
    }

    fn finish(self) -> Profile {
        let unit = |decimals: u32| 10_u128.pow(PLACES - decimals);
        let weights = || self.lines.iter().map(|&(.., weight)| weight);
        let needed =
            (0..PLACES).find(|&decimals| weights().all(|weight| weight % unit(decimals) == 0));
        // Leave room for sums of many such files.
        let fitting =
            (0..=PLACES).rev().find(|&decimals| self.total / unit(decimals) < 1 << 53).unwrap_or(0);
        let decimals = needed.unwrap_or(PLACES).min(fitting);
        let scale = |weight: u128, decimals| {
            let rounded =
                u64::try_from((weight + unit(decimals) / 2) / unit(decimals)).unwrap_or(u64::MAX);
            rounded.max(u64::from(weight > 0))
        };

        let (mut builder, are_frames) = (ProfileBuilder::new(), self.roots.are_frames());
        let mut locations = Locations::new(&self.names);
        let stacks = self.fields.translate(None, |outer, name| {
            let (thread, stack) = outer.unwrap_or_else(|| {
                let name = &*self.names[name];
                (builder.thread(Pid::NONE, Tid::NONE, name, name), StackId::EMPTY)
            });
            if outer.is_none() && (!are_frames || self.names[name].is_empty()) {
                return Some((thread, stack));
            }
            let location = locations.of(&self.names[name], &mut builder);
            Some((thread, builder.push(stack, location)))
        });
        let event = builder.fractional_event("weight", Unit::Count, decimals);
        for &(fields, quality, weight) in &self.lines {
            let Some((thread, stack)) = stacks[fields as usize] else { continue };
            let cost = Cost::new(scale(weight, 0), scale(weight, decimals));
            builder.add_sum(NewSample { quality, ..NewSample::new(event, thread, stack, 0) }, cost);
        }
        let mut profile = builder.finish();
        if are_frames {
            let threads = &mut Arc::make_mut(&mut profile.catalog).threads;
            for thread in std::mem::take(threads).items() {
                threads.intern(Thread { is_frame: true, ..thread.clone() });
            }
        }
        profile
    }
}

/// Gives each name in a stack its module and its function.
struct Locations<'a> {
    /// The functions that are tagged as generated code anywhere, and so are that too where they were inlined.
    generated: FxHashSet<&'a str>,
    known: FxHashMap<&'a str, LocationId>,
}

impl<'a> Locations<'a> {
    fn new(names: &'a Interner<Arc<str>>) -> Self {
        let tagged = names.items().iter().map(|name| split_tag(name));
        let generated = tagged.filter(|(_, kind)| *kind == ModuleKind::Jit).map(|(name, _)| name);
        Self { generated: generated.collect(), known: FxHashMap::default() }
    }

    fn of(&mut self, name: &'a str, builder: &mut ProfileBuilder) -> LocationId {
        let offset = self.known.len() as u64;
        *self.known.entry(name).or_insert_with(|| {
            let (function, kind) = split_tag(name);
            let nameless = name.strip_prefix('[').and_then(|rest| rest.split_once("]+0x"));
            let (path, kind) = match nameless {
                _ if kind == ModuleKind::Kernel => ("[kernel]", kind),
                Some((module, _)) => (module, ModuleKind::User),
                None if self.generated.contains(function) => ("[jit]", ModuleKind::Jit),
                None => ("", ModuleKind::User),
            };
            let module = builder.module(path, None, kind);
            let (location, _) = builder.location(module, offset);
            builder.name_location(location, None, [FrameName::new(function)]);
            location
        })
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
