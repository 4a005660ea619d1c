//! Formulas as trees. Their leaves are first names, then events, and finally positions among the counts.

use std::convert::Infallible;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Expression<L> {
    Number(f64),
    Leaf(L),
    Binary(Operator, Box<[Self; 2]>),
    /// The condition, the value if it is not 0, and the value otherwise.
    If(Box<[Self; 3]>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    /// perf's `d_ratio`: a division that gives 0 where the divisor is.
    Ratio,
    Remainder,
    Min,
    Max,
    Less,
    Greater,
    And,
    Or,
    Xor,
}

impl Operator {
    fn apply(self, a: f64, b: f64) -> f64 {
        match self {
            Self::Add => a + b,
            Self::Subtract => a - b,
            Self::Multiply => a * b,
            Self::Ratio if b == 0.0 => 0.0,
            Self::Divide | Self::Ratio => a / b,
            Self::Remainder => a.trunc() % b.trunc(),
            Self::Min => a.min(b),
            Self::Max => a.max(b),
            Self::Less => (a < b).into(),
            Self::Greater => (a > b).into(),
            Self::And => (a != 0.0 && b != 0.0).into(),
            Self::Or => (a != 0.0 || b != 0.0).into(),
            Self::Xor => ((a != 0.0) != (b != 0.0)).into(),
        }
    }
}

impl<L> Expression<L> {
    pub fn binary(operator: Operator, left: Self, right: Self) -> Self {
        Self::Binary(operator, Box::new([left, right]))
    }

    pub fn sum(terms: impl Iterator<Item = Self>) -> Self {
        terms
            .reduce(|sum, term| Self::binary(Operator::Add, sum, term))
            .unwrap_or(Self::Number(0.0))
    }

    pub fn times(self, factor: f64) -> Self {
        if factor == 1.0 {
            self
        } else {
            Self::binary(Operator::Multiply, self, Self::Number(factor))
        }
    }

    /// There is no value if a leaf has none, or after a division by zero.
    pub fn evaluate(&self, leaf: &impl Fn(&L) -> Option<f64>) -> Option<f64> {
        let value = match self {
            Self::Number(number) => *number,
            Self::Leaf(own) => leaf(own)?,
            Self::Binary(operator, operands) => {
                operator.apply(operands[0].evaluate(leaf)?, operands[1].evaluate(leaf)?)
            }
            Self::If(parts) => {
                parts[if parts[0].evaluate(leaf)? != 0.0 { 1 } else { 2 }].evaluate(leaf)?
            }
        };
        value.is_finite().then_some(value)
    }

    /// Replaces each leaf. A branch that a constant condition rules out is dropped unseen, since it
    /// may name events that this machine lacks.
    pub fn try_map<M, E>(
        &self,
        leaf: &mut impl FnMut(&L) -> Result<Expression<M>, E>,
    ) -> Result<Expression<M>, E> {
        Ok(match self {
            Self::Number(number) => Expression::Number(*number),
            Self::Leaf(own) => leaf(own)?,
            Self::Binary(operator, operands) => Expression::binary(
                *operator,
                operands[0].try_map(leaf)?,
                operands[1].try_map(leaf)?,
            ),
            Self::If(parts) => {
                let condition = parts[0].try_map(leaf)?;
                match condition.evaluate(&|_| None) {
                    Some(known) => parts[if known != 0.0 { 1 } else { 2 }].try_map(leaf)?,
                    None => {
                        let (yes, no) = (parts[1].try_map(leaf)?, parts[2].try_map(leaf)?);
                        Expression::If(Box::new([condition, yes, no]))
                    }
                }
            }
        })
    }

    pub fn map<M>(&self, mut leaf: impl FnMut(&L) -> Expression<M>) -> Expression<M> {
        let Ok(mapped) = self.try_map(&mut |own| Ok::<_, Infallible>(leaf(own)));
        mapped
    }

    /// From left to right, with repeats.
    pub fn leaves(&self) -> impl Iterator<Item = &L> {
        self.nodes().filter_map(|node| if let Self::Leaf(leaf) = node { Some(leaf) } else { None })
    }

    /// Itself and all that is in it.
    pub fn nodes(&self) -> impl Iterator<Item = &Self> {
        let mut waiting = vec![self];
        std::iter::from_fn(move || {
            let node = waiting.pop()?;
            waiting.extend(node.operands().iter().rev());
            Some(node)
        })
    }

    pub fn depth(&self) -> usize {
        1 + self.operands().iter().map(Self::depth).max().unwrap_or(0)
    }

    fn operands(&self) -> &[Self] {
        match self {
            Self::Number(_) | Self::Leaf(_) => &[],
            Self::Binary(_, operands) => &operands[..],
            Self::If(parts) => &parts[..],
        }
    }
}
