//! Demangles the names of D, spelled as by `c++filt --format=dlang`.
//!
//! The functions are named after the rules in the "Name Mangling" part of D's ABI. That grammar is
//! ambiguous, and its back references can stand for an exponential amount of text, so every rule
//! is paid for from one budget.

mod names;
#[cfg(test)]
mod tests;
mod types;
mod values;

use sampan_data::limits::LONGEST_NAME;

/// How deep rules nest. It fits in a stack of 256 KB even unoptimised.
const D_DEPTH: u32 = 100;
/// A step is one rule, or 16 bytes of its text.
const MOST_STEPS: usize = 4 * LONGEST_NAME;

/// The name in its source code. It is `None` for a name that is malformed or past a limit.
pub fn demangle(symbol: &str, with_parameters: bool) -> Option<String> {
    if symbol == "_Dmain" {
        return Some("D main".to_owned());
    }
    let mut parser = Parser { symbol, at: 0, depth: 0, steps_left: MOST_STEPS };
    parser.expect("_D")?;
    // The thunks of an interface's methods: `_DTi16_D3app…` from gdc, `_DThn16_3app…` from ldc.
    let is_thunk = parser.eat("Ti") || parser.eat("Thn");
    if is_thunk {
        parser.digits()?;
        parser.expect("_")?;
        parser.eat("D");
    }
    let (name, parameters) = parser.declaration()?;
    let prefix = if is_thunk { "thunk to " } else { "" };
    let text = [prefix, &name, if with_parameters { &parameters } else { "" }].concat();
    // A nested function's copy may end in `.1`.
    (matches!(parser.peek(), 0 | b'.') && text.len() <= LONGEST_NAME).then_some(text)
}

struct Parser<'a> {
    symbol: &'a str,
    at: usize,
    depth: u32,
    steps_left: usize,
}

impl<'a> Parser<'a> {
    fn rest(&self) -> &'a str {
        self.symbol.get(self.at..).unwrap_or_default()
    }

    /// The next byte, or zero at the end.
    fn peek(&self) -> u8 {
        self.rest().bytes().next().unwrap_or(0)
    }

    fn take(&mut self, len: usize) -> Option<&'a str> {
        let taken = self.rest().get(..len)?;
        self.at += len;
        self.spend(len / 16).and(Some(taken))
    }

    fn take_while(&mut self, wanted: fn(&u8) -> bool) -> Option<&'a str> {
        self.take(self.rest().bytes().take_while(wanted).count())
    }

    fn eat(&mut self, text: &str) -> bool {
        self.rest().starts_with(text) && self.take(text.len()).is_some()
    }

    fn expect(&mut self, text: &str) -> Option<()> {
        self.eat(text).then_some(())
    }

    /// The text of the first code in `table` that is next.
    fn one_of(&mut self, table: &[(&str, &'static str)]) -> Option<&'static str> {
        table.iter().find(|(code, _)| self.eat(code)).map(|&(_, text)| text)
    }

    /// The texts of any number of the codes in `table`.
    fn any_of(&mut self, table: &[(&str, &'static str)]) -> String {
        std::iter::from_fn(|| self.one_of(table)).take(table.len()).collect()
    }

    fn digits(&mut self) -> Option<&'a str> {
        self.take_while(u8::is_ascii_digit).filter(|digits| !digits.is_empty())
    }

    fn number(&mut self) -> Option<usize> {
        self.digits()?.parse().ok()
    }

    fn spend(&mut self, steps: usize) -> Option<()> {
        self.steps_left = self.steps_left.saturating_sub(steps);
        (self.steps_left > 0).then_some(())
    }

    /// Every cycle of rules passes through here.
    fn deeper(&mut self, rule: impl FnOnce(&mut Self) -> Option<String>) -> Option<String> {
        self.spend(1).filter(|()| self.depth < D_DEPTH)?;
        self.depth += 1;
        let text = rule(self);
        self.depth -= 1;
        text.filter(|text| text.len() <= LONGEST_NAME && self.spend(text.len() / 16).is_some())
    }

    /// Applies `rule`, and goes back to where it began if it fails.
    fn attempt<T>(&mut self, rule: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let start = self.at;
        let found = rule(self);
        if found.is_none() {
            self.at = start;
        }
        found
    }

    /// Reads `Q` and a distance back, in base 26 with the last digit in lower case.
    fn back_reference(&mut self) -> Option<usize> {
        let start = self.at;
        self.expect("Q")?;
        let digits = self.take_while(u8::is_ascii_uppercase)?.bytes().map(|digit| digit - b'A');
        let last = self.take(1)?.as_bytes()[0].checked_sub(b'a').filter(|&digit| digit < 26)?;
        let mut digits = digits.chain([last]);
        let distance = digits
            .try_fold(0_usize, |sum, digit| sum.checked_mul(26)?.checked_add(digit.into()))?;
        start.checked_sub(distance).filter(|_| distance > 0)
    }

    /// Applies `rule` where the back reference that is next points.
    fn referred(&mut self, rule: fn(&mut Self) -> Option<String>) -> Option<String> {
        let target = self.back_reference()?;
        let end = std::mem::replace(&mut self.at, target);
        let text = self.deeper(rule);
        self.at = end;
        text
    }

    /// The next byte, or the one that a back reference there points to.
    fn peek_through_reference(&mut self) -> u8 {
        let start = self.at;
        let target = if self.peek() == b'Q' { self.back_reference() } else { Some(start) };
        self.at = start;
        target.and_then(|target| self.symbol.as_bytes().get(target)).copied().unwrap_or(0)
    }

    /// `rule` with commas between, for as long as `goes_on`.
    fn list_while(
        &mut self,
        mut goes_on: impl FnMut(&mut Self) -> bool,
        mut rule: impl FnMut(&mut Self) -> Option<String>,
    ) -> Option<String> {
        let mut members = Vec::new();
        while goes_on(self) {
            members.push(self.deeper(&mut rule)?);
        }
        Some(members.join(", "))
    }

    /// A number, and that many of `rule`.
    fn counted(&mut self, rule: impl FnMut(&mut Self) -> Option<String>) -> Option<String> {
        let mut left = 0..self.number()?;
        self.list_while(|_| left.next().is_some(), rule)
    }
}
