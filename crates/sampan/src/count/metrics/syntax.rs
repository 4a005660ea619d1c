//! Reads formulas in the language of perf's `MetricExpr`.

use super::expression::{Expression, Operator};

/// These limit the recursion of the parser, and of all code that walks its result.
const MOST_TERMS: usize = 512;
const MOST_NESTED: usize = 48;

/// From the loosest binding to the tightest.
const OPERATORS: [&[(char, Operator)]; 6] = [
    &[('|', Operator::Or)],
    &[('^', Operator::Xor)],
    &[('&', Operator::And)],
    &[('<', Operator::Less), ('>', Operator::Greater)],
    &[('+', Operator::Add), ('-', Operator::Subtract)],
    &[('*', Operator::Multiply), ('/', Operator::Divide), ('%', Operator::Remainder)],
];

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Symbol {
    /// An event or another metric. `PMU@TERMS@` has become `PMU/TERMS/`.
    Name(String),
    /// A fact about the machine, such as `#smt_on`, in lower case and without its `#`.
    Literal(String),
    SourceCount(String),
    HasEvent(String),
    CountedTime(String),
    /// `strcmp_cpuid_str`
    IsCpu(String),
}

type Parsed = Result<Expression<Symbol>, String>;

/// The error says what is wrong with the text.
pub(super) fn parse(text: &str) -> Parsed {
    let mut parser = Parser { rest: text, terms: 0, nested: 0 };
    let expression = parser.conditional()?;
    if parser.rest.trim().is_empty() { Ok(expression) } else { Err(parser.expected("an operator")) }
}

/// The number at the start of `text`, and what follows it.
pub(super) fn leading_number(text: &str) -> Option<(f64, &str)> {
    let digits = |text: &str| text.bytes().take_while(|c| c.is_ascii_digit() || *c == b'.').count();
    let mut end = digits(text);
    if let Some(exponent) = text[end..].strip_prefix(['e', 'E']) {
        let unsigned = exponent.strip_prefix(['-', '+']).unwrap_or(exponent);
        if digits(unsigned) > 0 {
            end = text.len() - unsigned.len() + digits(unsigned);
        }
    }
    Some((text[..end].parse().ok()?, &text[end..]))
}

/// `text`, with each name replaced for which `replacement` gives a formula.
pub(super) fn substitute(text: &str, replacement: &dyn Fn(&str) -> Option<String>) -> String {
    let (mut parser, mut result) = (Parser { rest: text, terms: 0, nested: 0 }, String::new());
    while let Some(start) = parser.rest.find(is_in_name) {
        let (before, from_name) = parser.rest.split_at(start);
        parser.rest = from_name;
        let formula = parser.name().ok().and_then(|name| replacement(&name));
        result += before;
        match formula {
            Some(formula) if formula.contains(' ') => result += &format!("({formula})"),
            Some(formula) => result += &formula,
            None => result += &from_name[..from_name.len() - parser.rest.len()],
        }
    }
    result + parser.rest
}

struct Parser<'a> {
    rest: &'a str,
    terms: usize,
    nested: usize,
}

impl Parser<'_> {
    fn conditional(&mut self) -> Parsed {
        self.nested += 1;
        if self.nested > MOST_NESTED {
            return Err(format!("it is nested more than {MOST_NESTED} deep"));
        }
        let mut value = self.chain(0)?;
        if self.eat_word("if") {
            let condition = self.chain(0)?;
            if !self.eat_word("else") {
                return Err(self.expected("\"else\""));
            }
            value = Expression::If(Box::new([condition, value, self.conditional()?]));
        }
        self.nested -= 1;
        Ok(value)
    }

    fn chain(&mut self, level: usize) -> Parsed {
        let Some(operators) = OPERATORS.get(level) else { return self.signed() };
        let mut left = self.chain(level + 1)?;
        while let Some(&(_, operator)) = operators.iter().find(|(sign, _)| self.eat(*sign)) {
            left = Expression::binary(operator, left, self.chain(level + 1)?);
        }
        Ok(left)
    }

    fn signed(&mut self) -> Parsed {
        let mut sign = 1.0;
        while self.eat('-') {
            sign = -sign;
        }
        Ok(self.term()?.times(sign))
    }

    fn term(&mut self) -> Parsed {
        self.terms += 1;
        if self.terms > MOST_TERMS {
            return Err(format!("it has more than {MOST_TERMS} terms"));
        }
        if self.eat('(') {
            let inner = self.conditional()?;
            return self.require(')').map(|()| inner);
        }
        if self.eat('#') {
            return Ok(Expression::Leaf(Symbol::Literal(self.name()?.to_ascii_lowercase())));
        }
        // A name may start with a digit, so the longer reading wins.
        if let Some((number, rest)) = leading_number(self.rest)
            && !rest.starts_with(is_in_name)
        {
            self.rest = rest;
            return Ok(Expression::Number(number));
        }
        let name = self.name()?;
        if self.eat('(') {
            let value = self.call(&name)?;
            return self.require(')').map(|()| value);
        }
        Ok(match name.as_str() {
            "NaN" => Expression::Number(f64::NAN),
            _ => Expression::Leaf(Symbol::Name(name)),
        })
    }

    fn call(&mut self, function: &str) -> Parsed {
        let symbol = match function {
            "min" => return self.pair(Operator::Min),
            "max" => return self.pair(Operator::Max),
            "d_ratio" => return self.pair(Operator::Ratio),
            "source_count" => Symbol::SourceCount,
            "has_event" => Symbol::HasEvent,
            "counted_time" => Symbol::CountedTime,
            "strcmp_cpuid_str" => Symbol::IsCpu,
            _ => return Err(format!("there is no function {function:?}")),
        };
        Ok(Expression::Leaf(symbol(self.name()?)))
    }

    fn pair(&mut self, operator: Operator) -> Parsed {
        let left = self.conditional()?;
        self.require(',')?;
        Ok(Expression::binary(operator, left, self.conditional()?))
    }

    fn name(&mut self) -> Result<String, String> {
        let mut rest = self.rest.trim_start().chars();
        let (mut name, mut in_terms) = (String::new(), false);
        while let Some(next) = rest.clone().next() {
            if !(is_in_name(next) || in_terms && "-,=".contains(next)) {
                break;
            }
            rest.next();
            in_terms ^= next == '@';
            name.extend(match next {
                '\\' => rest.next(),
                '@' => Some('/'),
                _ => Some(next),
            });
        }
        if name.is_empty() {
            return Err(self.expected("an event or a number"));
        }
        self.rest = rest.as_str();
        Ok(name)
    }

    fn eat_word(&mut self, word: &str) -> bool {
        let rest = self.rest.trim_start().strip_prefix(word);
        rest.filter(|rest| !rest.starts_with(is_in_name)).map(|rest| self.rest = rest).is_some()
    }

    fn eat(&mut self, sign: char) -> bool {
        self.rest = self.rest.trim_start();
        self.rest.strip_prefix(sign).map(|rest| self.rest = rest).is_some()
    }

    fn require(&mut self, sign: char) -> Result<(), String> {
        if self.eat(sign) { Ok(()) } else { Err(self.expected(&format!("\"{sign}\""))) }
    }

    fn expected(&self, what: &str) -> String {
        match self.rest.trim().chars().take(40).collect::<String>().as_str() {
            "" => format!("{what} is missing at its end"),
            rest => format!("{what} is missing before {rest:?}"),
        }
    }
}

fn is_in_name(character: char) -> bool {
    character.is_ascii_alphanumeric() || "_.:@?\\".contains(character)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn value(text: &str) -> Option<f64> {
        parse(text).unwrap().evaluate(&|symbol| match symbol {
            Symbol::Name(name) if name == "cpu/a-b,cmask=0x6/k" => Some(6.0),
            Symbol::Name(name) if name == "1_ports.util" || name == "iffy" => Some(7.0),
            Symbol::Literal(name) if name == "smt_on" => Some(1.0),
            _ => None,
        })
    }

    #[test]
    fn operators_bind_as_in_perf() {
        for (text, expected) in [
            ("1 + 2 * 3 - -4 / 2", 9.0),
            ("1e3 * 2.5e-1 + .5", 250.5),
            ("7 % 4 + 1", 4.0),
            ("1 | 0 ^ 1", 1.0),
            ("1 ^ 1 & 0", 1.0),
            ("2 > 1 & 1 + 1 < 3", 1.0),
            ("1 + 1 if 0 else 3 if #SMT_on else unknown", 3.0),
            ("d_ratio(1, 0) + d_ratio(6, 4) + min(1, 2) + max (1, 2)", 4.5),
            (r"cpu@a\-b\,cmask\=0x6@k-1", 5.0),
            ("max(cpu@a-b,cmask=0x6@k,1_ports.util) + iffy", 14.0),
        ] {
            assert_eq!(value(text), Some(expected), "{text}");
        }
    }

    #[test]
    fn what_is_not_a_number_has_no_value() {
        assert_eq!(["1 / 0", "min(1, 0 / 0)", "1 % 0", "NaN"].map(value), [None; 4]);
    }

    #[test]
    fn a_mistake_is_pointed_out() {
        for (text, complaint) in [
            ("", "an event or a number is missing at its end"),
            ("a if b", "\"else\" is missing"),
            ("a b", "an operator is missing before \"b\""),
            ("sqrt(2)", "no function \"sqrt\""),
            ("min(1)", "\",\" is missing"),
            ("é", "missing before \"é\""),
            (&"(".repeat(100_000), "nested more than"),
            (&"1 if 1 else ".repeat(100_000), "nested more than"),
            (&"1+".repeat(100_000), "more than 512 terms"),
        ] {
            let error = parse(text).unwrap_err();
            assert!(error.contains(complaint), "{error}");
        }
    }
}
