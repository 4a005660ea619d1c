//! Reads the user's own metrics, written as `NAME=EXPRESSION` with the event names of `-e`.

use sampan_data::limits::LONGEST_ARGUMENT;

use super::expression::{Expression, Operator};
use crate::count::layout::CountPosition;
use crate::count::metric::{Input, Metric, MetricInfo};
use crate::{Error, Result};

/// Bounds the recursion of parsing and evaluating.
const MOST_TERMS: usize = 256;
/// How many of `-+/,` a name without quotes may hold. What precedes each of them is tried as a name.
const MOST_NAME_PARTS: usize = 32;

/// Gives the positions of the events that a name stands for. If the flag is set the name is a guess,
/// and nobody reads the error.
type Resolve<'a> = &'a mut dyn FnMut(&str, bool) -> Result<Vec<CountPosition>>;

pub(crate) fn parse(definition: &str, resolve: Resolve) -> Result<Metric> {
    if definition.len() > LONGEST_ARGUMENT {
        let message = format!("a metric has more than {LONGEST_ARGUMENT} bytes; split it up");
        return Err(Error::invalid(message));
    }
    let invalid =
        |reason: String| Error::invalid(format!("in the metric {definition:?}: {reason}"));
    let (name, rest) = definition
        .split_once('=')
        .filter(|(name, _)| !name.trim().is_empty())
        .ok_or_else(|| invalid("write a name first, as in ipc=instructions/cycles".into()))?;
    let mut parser = Parser { rest, resolve, terms: 0 };
    let expression = parser.sum().map_err(invalid)?;
    if !parser.rest.trim().is_empty() {
        return Err(invalid(parser.expected("+, -, * or /")));
    }
    Ok(Metric::new(MetricInfo { name: name.trim().into(), ..MetricInfo::default() }, expression))
}

type Parsed = Result<Expression<Input>, String>;

struct Parser<'a> {
    rest: &'a str,
    resolve: Resolve<'a>,
    terms: usize,
}

impl Parser<'_> {
    fn sum(&mut self) -> Parsed {
        self.chain([('+', Operator::Add), ('-', Operator::Subtract)], Self::product)
    }

    fn product(&mut self) -> Parsed {
        self.chain([('*', Operator::Multiply), ('/', Operator::Divide)], Self::term)
    }

    fn chain(
        &mut self,
        operators: [(char, Operator); 2],
        operand: fn(&mut Self) -> Parsed,
    ) -> Parsed {
        let mut left = operand(self)?;
        while let Some((_, operation)) = operators.into_iter().find(|&(sign, _)| self.eat(sign)) {
            left = Expression::binary(operation, left, operand(self)?);
        }
        Ok(left)
    }

    fn term(&mut self) -> Parsed {
        self.terms += 1;
        if self.terms > MOST_TERMS {
            return Err(format!("it has more than {MOST_TERMS} terms; split it up"));
        }
        if self.eat('-') {
            let zero = Expression::Number(0.0);
            return Ok(Expression::binary(Operator::Subtract, zero, self.term()?));
        }
        if self.eat('(') {
            let inner = self.sum()?;
            return self.require(')').map(|()| inner);
        }
        for quote in ['"', '\''] {
            if self.eat(quote) {
                let (name, rest) = self.rest.split_once(quote).ok_or("a quote is not closed")?;
                self.rest = rest;
                return self.event(name, false);
            }
        }
        for (name, pick) in [("min", Operator::Min), ("max", Operator::Max)] {
            if let Some(rest) = self.rest.strip_prefix(name)
                && let Some(rest) = rest.trim_start().strip_prefix('(')
            {
                self.rest = rest;
                let left = self.sum()?;
                self.require(',')?;
                let right = self.sum()?;
                return self.require(')').map(|()| Expression::binary(pick, left, right));
            }
        }
        self.word()
    }

    /// Names hold `-` and `/`, as in `page-faults/msr/tsc/`, so the longest that means anything wins.
    fn word(&mut self) -> Parsed {
        let text = self.rest;
        let stop = text.find(|c: char| c.is_whitespace() || "()*".contains(c));
        let text = &text[..stop.unwrap_or(text.len())];
        let inner_ends = text.match_indices(['-', '+', '/', ',']).map(|(end, _)| end);
        let mut ends: Vec<_> = inner_ends.chain([text.len()]).filter(|&end| end > 0).collect();
        ends.truncate(MOST_NAME_PARTS);
        for &end in ends.iter().rev() {
            if let Ok(expression) = self.meaning(&text[..end]) {
                self.rest = &self.rest[end..];
                return Ok(expression);
            }
        }
        match text.split(['+', '/', ',']).next().filter(|word| !word.is_empty()) {
            Some(word) => self.event(word, false),
            None => Err(self.expected("an event or a number")),
        }
    }

    fn meaning(&mut self, word: &str) -> Parsed {
        if word.starts_with(|c: char| c.is_ascii_digit() || c == '.')
            && let Ok(number) = word.parse()
        {
            return Ok(Expression::Number(number));
        }
        if word.eq_ignore_ascii_case("duration_time") {
            return Ok(Expression::Leaf(Input::Elapsed));
        }
        // Outside a PMU's slashes, a comma parts a function's arguments.
        if word.split('/').step_by(2).any(|outside| outside.contains(',')) {
            return Err(self.expected("one event"));
        }
        self.event(&word.replace('\\', ""), true)
    }

    fn event(&mut self, name: &str, is_guess: bool) -> Parsed {
        let positions = (self.resolve)(name, is_guess).map_err(|error| error.to_string())?;
        Ok(Expression::Leaf(Input::Quantity(positions)))
    }

    fn eat(&mut self, sign: char) -> bool {
        self.rest = self.rest.trim_start();
        self.rest.strip_prefix(sign).map(|rest| self.rest = rest).is_some()
    }

    fn require(&mut self, sign: char) -> Result<(), String> {
        if self.eat(sign) { Ok(()) } else { Err(self.expected(&format!("\"{sign}\""))) }
    }

    fn expected(&self, what: &str) -> String {
        match self.rest.trim() {
            "" => format!("{what} is missing at its end"),
            rest => format!("{what} is missing before {rest:?}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::Metric;

    #[test]
    fn names_and_operators_need_no_spaces_between_them() {
        for (definition, expected) in [
            ("x=cycles-page-faults", 2.0),
            ("x = cycles - page-faults / 2", 5.0),
            ("x=page-faults/msr/tsc/", 2.0),
            ("x=msr/tsc//cpu/a=1,b=2/", 1.5),
            ("x=cycles-1-2*-(1+1)", 11.0),
            ("x=1e3*cycles/2.5e-1/4", 8000.0),
            ("x=max(cycles,page-faults)+min (1, 'msr/tsc/')", 9.0),
            (r"x=page\-faults/duration_time", 12.0),
        ] {
            assert_eq!(
                Metric::of_made_up_counts(definition).unwrap(),
                Some(expected),
                "{definition}"
            );
        }
    }

    #[test]
    fn dividing_by_zero_gives_no_value() {
        assert_eq!(Metric::of_made_up_counts("x=min(1,cycles/mem:0x10:w)").unwrap(), None);
    }

    #[test]
    fn a_mistake_is_pointed_out() {
        for (definition, complaint) in [
            ("cycles", "write a name first"),
            ("x=", "an event or a number is missing at its end"),
            ("x=(cycles", "\")\" is missing"),
            ("x=cycles 2", "is missing before \"2\""),
            ("x=page-fults/2", "no event \"page-fults\""),
            ("x='cycles", "not closed"),
            (&format!("x={}1", "(".repeat(100_000)), "more than 256 terms"),
        ] {
            let error = Metric::of_made_up_counts(definition).unwrap_err().to_string();
            assert!(error.contains(complaint), "{error}");
        }
    }
}
