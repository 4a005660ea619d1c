//! The part of C in which tracepoints compute what they print.

use sampan_data::{ByteOrder, Field, FieldValue, TracepointFormat};

/// How deep an expression may nest. The kernel's reach about 40.
const DEEPEST: usize = 150;

/// The binary operators, each with how tightly it binds. `||` precedes `|`, so that the longer one matches.
const OPERATORS: [(&str, u8); 18] = [
    ("||", 1),
    ("&&", 2),
    ("|", 3),
    ("^", 4),
    ("&", 5),
    ("==", 6),
    ("!=", 6),
    ("<<", 8),
    (">>", 8),
    ("<=", 7),
    (">=", 7),
    ("<", 7),
    (">", 7),
    ("+", 9),
    ("-", 9),
    ("*", 10),
    ("/", 10),
    ("%", 10),
];

#[derive(Clone)]
pub(super) enum Value {
    Number(i64),
    Text(String),
    Bytes(Vec<u8>),
}

impl Value {
    pub(super) fn number(&self) -> Option<i64> {
        match self {
            Self::Number(number) => Some(*number),
            _ => None,
        }
    }

    pub(super) fn text(&self) -> String {
        match self {
            Self::Number(number) => format!("{number:x}"),
            Self::Text(text) => text.clone(),
            Self::Bytes(bytes) => {
                bytes.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(" ")
            }
        }
    }
}

pub(super) enum Expression {
    Constant(Value),
    /// A name whose value the kernel left out, as it does for some enumerations.
    Unknown,
    Field(Field),
    /// The array's field, the size of an element, and the index.
    Element(Field, usize, ByteOrder, Box<Self>),
    /// Keeps so many bits, and extends their sign or not.
    Cast(u32, bool, Box<Self>),
    Binary(&'static str, Box<[Self; 2]>),
    Choice(Box<[Self; 3]>),
    /// The names of a number's bits with a separator or, without one, the name of its value.
    Names(Box<Self>, Option<String>, Vec<(i64, String)>),
}

impl Expression {
    pub(super) fn evaluate(&self, raw: &[u8]) -> Option<Value> {
        let number = |inner: &Self| inner.evaluate(raw)?.number();
        Some(match self {
            Self::Constant(value) => value.clone(),
            Self::Unknown => return None,
            Self::Field(field) => match field.value(raw)? {
                FieldValue::Text(text) => Value::Text(String::from_utf8_lossy(text).into()),
                FieldValue::Bytes(bytes) => Value::Bytes(bytes.to_vec()),
                other => Value::Number(other.as_u64()?.cast_signed()),
            },
            Self::Element(field, size, order, index) => {
                let array = raw.get(field.offset..)?.get(..field.size)?;
                let bytes = array.chunks_exact(*size).nth(number(index)?.try_into().ok()?)?.iter();
                let append = |number: i64, &byte| number << 8 | i64::from(byte);
                let is_big = *order == ByteOrder::Big;
                Value::Number(if is_big { bytes.fold(0, append) } else { bytes.rfold(0, append) })
            }
            Self::Cast(bits, signed, inner) => {
                let (unused, high) = (64 - bits, number(inner)? << (64 - bits));
                let unsigned = (high.cast_unsigned() >> unused).cast_signed();
                Value::Number(if *signed { high >> unused } else { unsigned })
            }
            Self::Binary(operator, sides) => {
                Value::Number(apply(operator, number(&sides[0])?, number(&sides[1])?)?)
            }
            Self::Choice(parts) => {
                parts[if number(&parts[0])? != 0 { 1 } else { 2 }].evaluate(raw)?
            }
            Self::Names(inner, separator, names) => {
                Value::Text(name(number(inner)?, separator.as_deref(), names))
            }
        })
    }

    fn number(number: i64) -> Self {
        Self::Constant(Value::Number(number))
    }

    fn binary(operator: &'static str, left: Self, right: Self) -> Self {
        Self::Binary(operator, Box::new([left, right]))
    }
}

fn apply(operator: &str, left: i64, right: i64) -> Option<i64> {
    Some(match operator {
        "||" => (left != 0 || right != 0).into(),
        "&&" => (left != 0 && right != 0).into(),
        "|" => left | right,
        "^" => left ^ right,
        "&" => left & right,
        "==" => (left == right).into(),
        "!=" => (left != right).into(),
        "<=" => (left <= right).into(),
        ">=" => (left >= right).into(),
        "<" => (left < right).into(),
        ">" => (left > right).into(),
        "<<" => left.checked_shl(right.try_into().ok()?)?,
        ">>" => left.cast_unsigned().checked_shr(right.try_into().ok()?)?.cast_signed(),
        "+" => left.wrapping_add(right),
        "-" => left.wrapping_sub(right),
        "*" => left.wrapping_mul(right),
        "/" => left.checked_div(right)?,
        _ => left.checked_rem(right)?,
    })
}

fn name(mut number: i64, separator: Option<&str>, names: &[(i64, String)]) -> String {
    let Some(separator) = separator else {
        let named = names.iter().find(|(value, _)| *value == number);
        return named.map_or_else(|| format!("{number:#x}"), |(_, name)| name.clone());
    };
    let mut parts = Vec::new();
    for (bits, name) in names {
        if *bits != 0 && number & bits == *bits {
            parts.push(name.clone());
            number &= !bits;
        }
    }
    parts.extend((number != 0).then(|| format!("{number:#x}")));
    parts.join(separator)
}

pub(super) struct Parser<'a> {
    rest: &'a str,
    format: &'a TracepointFormat,
    order: ByteOrder,
    depth: usize,
}

impl<'a> Parser<'a> {
    pub(super) fn new(line: &'a str, format: &'a TracepointFormat, order: ByteOrder) -> Self {
        Self { rest: line, format, order, depth: 0 }
    }

    pub(super) fn format_and_arguments(mut self) -> Option<(String, Vec<Expression>)> {
        let (text, mut arguments) = (self.string()?, Vec::new());
        while self.eat(",") {
            arguments.push(self.expression()?);
        }
        self.rest.trim().is_empty().then_some((text, arguments))
    }

    fn eat(&mut self, token: &str) -> bool {
        self.rest.trim_start().strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, token: &str) -> Option<()> {
        self.eat(token).then_some(())
    }

    fn word(&mut self) -> &'a str {
        take(&mut self.rest, char::is_whitespace);
        take(&mut self.rest, is_word)
    }

    /// One or more string literals.
    fn string(&mut self) -> Option<String> {
        self.expect("\"")?;
        let mut text = String::new();
        loop {
            let mut letters = self.rest.chars();
            let letter = letters.next()?;
            let escaped = if letter == '\\' { letters.next() } else { None };
            self.rest = letters.as_str();
            match (letter, escaped) {
                ('"', _) if !self.eat("\"") => return Some(text),
                ('"', _) => {}
                (_, Some('n')) => text.push('\n'),
                (_, Some('t')) => text.push(' '),
                _ => text.push(escaped.unwrap_or(letter)),
            }
        }
    }

    /// Counts a level of the tree that is being built, which is evaluated and dropped by recursion.
    fn descend(&mut self) -> Option<()> {
        self.depth += 1;
        (self.depth < DEEPEST).then_some(())
    }

    fn expression(&mut self) -> Option<Expression> {
        let depth = self.depth;
        self.descend()?;
        let mut whole = self.binary(0)?;
        if self.eat("?") {
            let yes = self.expression()?;
            self.expect(":")?;
            whole = Expression::Choice(Box::new([whole, yes, self.expression()?]));
        }
        self.depth = depth;
        Some(whole)
    }

    /// Operands joined by operators that bind more tightly than `looser`.
    fn binary(&mut self, looser: u8) -> Option<Expression> {
        let mut left = self.operand()?;
        loop {
            let next =
                OPERATORS.iter().find(|(operator, _)| self.rest.trim_start().starts_with(operator));
            let Some(&(operator, tightness)) = next.filter(|next| next.1 > looser) else {
                return Some(left);
            };
            self.expect(operator)?;
            self.descend()?;
            left = Expression::binary(operator, left, self.binary(tightness)?);
        }
    }

    fn operand(&mut self) -> Option<Expression> {
        for (sign, operator, left) in [("-", "-", 0), ("~", "^", -1), ("!", "==", 0)] {
            if self.eat(sign) {
                self.descend()?;
                let right = self.operand()?;
                return Some(Expression::binary(operator, Expression::number(left), right));
            }
        }
        if self.eat("(") {
            return self.after_parenthesis();
        } else if self.rest.trim_start().starts_with('"') {
            return Some(Expression::Constant(Value::Text(self.string()?)));
        } else if self.eat("'") {
            let letter;
            (letter, self.rest) = self.rest.split_once('\'')?;
            return Some(Expression::number(u32::from(letter.parse::<char>().ok()?).into()));
        }
        match self.word() {
            "" => None,
            "REC" => self.field(),
            word if word.starts_with(|c: char| c.is_ascii_digit()) => {
                integer(word).map(Expression::number)
            }
            function if self.eat("(") => self.call(function),
            "true" => Some(Expression::number(1)),
            "false" => Some(Expression::number(0)),
            _ => Some(Expression::Unknown),
        }
    }

    /// A cast and its operand, or an inner expression.
    fn after_parenthesis(&mut self) -> Option<Expression> {
        let end = self.rest.find(|c| !is_word(c) && c != ' ' && c != '*')?;
        let (inside, after) = (self.rest[..end].trim(), self.rest[end..].strip_prefix(')'));
        if let Some(after) = after.filter(|_| inside == "REC") {
            self.rest = after;
            return self.field();
        }
        let starts_operand =
            |after: &&str| after.trim_start().starts_with(|c| is_word(c) || "(~\"".contains(c));
        let is_type = inside.starts_with(|c: char| c.is_ascii_lowercase() || c == '_');
        let Some(after) =
            after.filter(|after| is_type && (starts_operand(after) || after.starts_with('-')))
        else {
            let inner = self.expression()?;
            return self.expect(")").map(|()| inner);
        };
        self.rest = after;
        self.descend()?;
        let (operand, name) = (self.operand()?, inside.trim_start_matches('_'));
        let bits = match name.strip_prefix("unsigned ").unwrap_or(name) {
            "char" | "u8" | "s8" => 8,
            "short" | "u16" | "s16" => 16,
            "int" | "unsigned" | "u32" | "s32" => 32,
            _ => return Some(operand),
        };
        Some(Expression::Cast(bits, !name.starts_with('u'), Box::new(operand)))
    }

    /// What follows `REC`.
    fn field(&mut self) -> Option<Expression> {
        self.expect("->")?;
        let field = self.format.field(self.word())?.clone();
        if !self.eat("[") {
            return Some(Expression::Field(field));
        }
        let count: usize = field.type_name.strip_suffix(']')?.rsplit_once('[')?.1.parse().ok()?;
        let size = field.size.checked_div(count).filter(|size| (1..=8).contains(size))?;
        let index = self.expression()?;
        self.expect("]").map(|()| Expression::Element(field, size, self.order, Box::new(index)))
    }

    /// What follows the opening parenthesis of one of the kernel's helpers.
    fn call(&mut self, function: &str) -> Option<Expression> {
        let call = match function.trim_end_matches("_u64") {
            "__get_str" | "__get_rel_str" | "__get_dynamic_array" | "__get_rel_dynamic_array" => {
                Expression::Field(self.format.field(self.word())?.clone())
            }
            helper @ ("__print_flags" | "__print_symbolic") => {
                let number = self.expression()?;
                let separator = match helper {
                    "__print_flags" => Some(self.expect(",").and_then(|()| self.string())?),
                    _ => None,
                };
                Expression::Names(Box::new(number), separator, self.table()?)
            }
            _ => return None,
        };
        self.expect(")").map(|()| call)
    }

    /// `, { 1, "one" }, ...`, less the entries whose values are not known.
    fn table(&mut self) -> Option<Vec<(i64, String)>> {
        let mut names = Vec::new();
        while self.eat(",") && self.eat("{") {
            if self.eat("}") {
                continue;
            }
            let value = self.expression()?.evaluate(&[]);
            self.expect(",")?;
            let name = self.expression()?.evaluate(&[]);
            if let (Some(Value::Number(value)), Some(Value::Text(name))) = (value, name) {
                names.push((value, name));
            }
            self.expect("}")?;
        }
        Some(names)
    }
}

/// Takes the `wanted` characters from the start of `rest`.
pub(super) fn take<'a>(rest: &mut &'a str, wanted: impl Fn(char) -> bool) -> &'a str {
    let taken;
    (taken, *rest) = rest.split_at(rest.find(|c| !wanted(c)).unwrap_or(rest.len()));
    taken
}

fn is_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

fn integer(word: &str) -> Option<i64> {
    let digits = word.trim_end_matches(['u', 'U', 'l', 'L']);
    let octal = digits.strip_prefix('0').and_then(|digits| u64::from_str_radix(digits, 8).ok());
    octal.or_else(|| sampan_event::parse_number(digits)).map(u64::cast_signed)
}
