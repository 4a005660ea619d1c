//! Conditions on variables, such as `depth > 100 && state != 2`.

use std::cmp::Ordering::{self, Equal, Greater, Less};
use std::fmt;

use sampan_event::parse_number;

/// Each operator with the `Ordering`s that satisfy it. The longer spellings come first.
const OPERATORS: [(&str, &[Ordering]); 7] = [
    (">=", &[Greater, Equal]),
    ("<=", &[Less, Equal]),
    ("==", &[Equal]),
    ("!=", &[Less, Greater]),
    (">", &[Greater]),
    ("<", &[Less]),
    ("=", &[Equal]),
];

/// A constant, or what a variable holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Value {
    Integer(i128),
    Real(f64),
}

impl Value {
    fn parse(text: &str) -> Option<Self> {
        let (sign, digits) = text.strip_prefix('-').map_or((1, text), |digits| (-1, digits));
        match (parse_number(digits), text) {
            (Some(number), _) => Some(Self::Integer(sign * i128::from(number))),
            (None, "true" | "false") => Some(Self::Integer((text == "true").into())),
            _ => text.parse().ok().filter(|real: &f64| real.is_finite()).map(Self::Real),
        }
    }

    fn compare(self, other: Self) -> Option<Ordering> {
        let real = |value| match value {
            Self::Integer(integer) => integer as f64,
            Self::Real(real) => real,
        };
        match (self, other) {
            (Self::Integer(one), Self::Integer(other)) => Some(one.cmp(&other)),
            _ => real(self).partial_cmp(&real(other)),
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Integer(integer) => integer.fmt(f),
            Self::Real(real) => real.fmt(f),
        }
    }
}

#[derive(Debug)]
enum Operand {
    Constant(Value),
    /// An index in [`Condition::variables`].
    Variable(usize),
}

#[derive(Debug)]
struct Comparison {
    left: usize,
    orders: &'static [Ordering],
    right: Operand,
}

/// Holds if all comparisons of any one alternative do.
#[derive(Debug, Default)]
pub(super) struct Condition {
    pub variables: Vec<String>,
    alternatives: Vec<Vec<Comparison>>,
}

impl Condition {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let mut condition = Self::default();
        for alternative in text.split("||") {
            let all = alternative.split("&&").map(|part| condition.comparison(part));
            let all = all.collect::<Option<_>>()?;
            condition.alternatives.push(all);
        }
        Some(condition)
    }

    fn comparison(&mut self, text: &str) -> Option<Comparison> {
        let (left, rest) = text.split_at(text.find(['<', '>', '=', '!'])?);
        let (right, orders) = OPERATORS
            .iter()
            .find_map(|&(operator, orders)| Some((rest.strip_prefix(operator)?.trim(), orders)))?;
        // On the left, a hexadecimal number is an address.
        let left = self.variable(left.trim())?;
        let right = match Value::parse(right) {
            Some(value) => Operand::Constant(value),
            None if right.starts_with(|c: char| c.is_ascii_digit()) => return None,
            None => Operand::Variable(self.variable(right)?),
        };
        Some(Comparison { left, orders, right })
    }

    fn variable(&mut self, name: &str) -> Option<usize> {
        let is_decimal = name.parse::<f64>().is_ok_and(f64::is_finite);
        if name.is_empty() || is_decimal || name.contains(['<', '>', '=', '!', '&', '|', '(', ')'])
        {
            return None;
        }
        self.variables.iter().position(|known| known == name).or_else(|| {
            self.variables.push(name.into());
            Some(self.variables.len() - 1)
        })
    }

    /// `values` has one for each variable.
    pub(super) fn holds(&self, values: &[Value]) -> bool {
        let holds = |comparison: &Comparison| {
            let right = match comparison.right {
                Operand::Constant(value) => value,
                Operand::Variable(index) => values[index],
            };
            let order = values[comparison.left].compare(right);
            order.is_some_and(|order| comparison.orders.contains(&order))
        };
        self.alternatives.iter().any(|all| all.iter().all(holds))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn and_binds_tighter_than_or() {
        let condition = Condition::parse("a>5&&b != -1 || ns::c >= a").unwrap();
        assert_eq!(condition.variables, ["a", "b", "ns::c"]);
        let holds = |values: [i128; 3]| condition.holds(&values.map(Value::Integer));
        assert_eq!(
            [[6, 0, 0], [6, -1, 0], [5, 0, 4], [5, 0, 5]].map(holds),
            [true, false, false, true]
        );
    }

    #[test]
    fn large_integers_compare_exactly() {
        let condition = Condition::parse("a == 0xffffffffffffffff").unwrap();
        let holds = |value: u64| condition.holds(&[Value::Integer(value.into())]);
        assert_eq!([u64::MAX, u64::MAX - 1].map(holds), [true, false]);
    }

    #[test]
    fn nonsense_is_refused() {
        for text in ["", "a", "a >", "> 1", "a >> 1", "a > 1 &&", "1 < a", "a > 1k", "(a > 1)"] {
            assert!(Condition::parse(text).is_none(), "{text}");
        }
    }
}
