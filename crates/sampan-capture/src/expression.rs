//! The expressions of a recipe. Every value is a `u64`, arithmetic wraps, and a comparison gives 0 or 1.

use std::ops;

/// A variable of a recipe. It starts as 0, unless it is an [`input`](crate::input).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Var(pub(crate) u8);

/// A computation that changes nothing, and cannot fail.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Expr {
    /// A number.
    Const(u64),
    /// A variable's value.
    Var(Var),
    /// Both sides are always evaluated.
    Binary(Operator, Box<[Expr; 2]>),
    /// The unsigned integer of `size` bytes at `offset` in what was last fetched.
    Field {
        /// With `size`, it lies within [`WINDOW`](crate::WINDOW).
        offset: u16,
        /// 1, 2, 4 or 8.
        size: u8,
    },
    /// 1 if the byte at an address of the target can be read, and otherwise 0.
    Readable(Box<Expr>),
    /// The unsigned integer of `size` bytes at an address of the target, or 0 if that cannot be read.
    Load {
        /// It need not be aligned.
        address: Box<Expr>,
        /// 1, 2, 4 or 8.
        size: u8,
    },
    /// A word of the [`Table`](crate::Table), by its index modulo the table's length.
    Table(Box<Expr>),
}

/// An operation on two unsigned numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Operator {
    Add,
    Sub,
    Mul,
    And,
    Or,
    Xor,
    /// The count is taken modulo 64.
    Shl,
    /// The count is taken modulo 64.
    Shr,
    Equal,
    Less,
}

impl Operator {
    pub(crate) fn apply(self, left: u64, right: u64) -> u64 {
        match self {
            Self::Add => left.wrapping_add(right),
            Self::Sub => left.wrapping_sub(right),
            Self::Mul => left.wrapping_mul(right),
            Self::And => left & right,
            Self::Or => left | right,
            Self::Xor => left ^ right,
            Self::Shl => left.wrapping_shl(right as u32),
            Self::Shr => left.wrapping_shr(right as u32),
            Self::Equal => (left == right).into(),
            Self::Less => (left < right).into(),
        }
    }
}

impl Expr {
    /// See [`Expr::Field`].
    pub fn field(offset: u64, size: u8) -> Self {
        assert!(offset + u64::from(size) <= crate::WINDOW && matches!(size, 1 | 2 | 4 | 8));
        Self::Field { offset: offset as u16, size }
    }

    /// See [`Expr::Load`].
    pub fn load(address: impl Into<Expr>, size: u8) -> Self {
        assert!(matches!(size, 1 | 2 | 4 | 8));
        Self::Load { address: Box::new(address.into()), size }
    }

    /// See [`Expr::Readable`].
    pub fn readable(address: impl Into<Expr>) -> Self {
        Self::Readable(Box::new(address.into()))
    }

    /// See [`Expr::Table`].
    pub fn table(index: impl Into<Expr>) -> Self {
        Self::Table(Box::new(index.into()))
    }

    fn binary(operator: Operator, left: impl Into<Expr>, right: impl Into<Expr>) -> Self {
        Self::Binary(operator, Box::new([left.into(), right.into()]))
    }
}

impl From<u64> for Expr {
    fn from(value: u64) -> Self {
        Self::Const(value)
    }
}

impl From<Var> for Expr {
    fn from(var: Var) -> Self {
        Self::Var(var)
    }
}

macro_rules! operations {
    ($type:ty: $($trait:ident $method:ident $operator:ident),*) => {
        $(impl<R: Into<Expr>> ops::$trait<R> for $type {
            type Output = Expr;

            fn $method(self, right: R) -> Expr {
                Expr::binary(Operator::$operator, self, right)
            }
        })*

        impl $type {
            /// Whether both are the same.
            pub fn equals(self, right: impl Into<Expr>) -> Expr {
                Expr::binary(Operator::Equal, self, right)
            }

            /// Whether they differ.
            pub fn differs(self, right: impl Into<Expr>) -> Expr {
                self.equals(right).equals(0)
            }

            /// Whether this is the smaller, as an unsigned number.
            pub fn below(self, right: impl Into<Expr>) -> Expr {
                Expr::binary(Operator::Less, self, right)
            }
        }
    };
    ($($type:ty),*) => {
        $(operations!($type: Add add Add, Sub sub Sub, Mul mul Mul, BitAnd bitand And, BitOr bitor Or,
            BitXor bitxor Xor, Shl shl Shl, Shr shr Shr);)*
    };
}
operations!(Expr, Var);
