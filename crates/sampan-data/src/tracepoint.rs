//! The formats that tracefs publishes for tracepoints, and the fields of raw data by name.

use std::fmt;

use crate::bytes::{ByteOrder, Cursor, until_nul};

/// The kernel's longest format has some 30 KB, and its largest some 60 fields of 100 bytes each.
const LONGEST_FORMAT: usize = 256 << 10;
const MOST_FIELDS: usize = 512;
const LONGEST_FIELD: usize = 512;

/// The layout of one tracepoint's raw data.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TracepointFormat {
    /// The group, such as `sched`.
    pub system: String,
    /// The name within it, such as `sched_switch`.
    pub name: String,
    /// The `config` of its attribute.
    pub id: u64,
    /// The fields, the `common_` ones included.
    pub fields: Vec<Field>,
    /// The whole `format` file.
    pub text: String,
}

impl TracepointFormat {
    /// Reads the `format` file of a tracepoint of this machine. `None` if it lacks a name or id.
    pub fn parse(system: &str, text: &str) -> Option<Self> {
        Self::parse_in(system, text, ByteOrder::NATIVE)
    }

    pub(crate) fn parse_in(system: &str, text: &str, order: ByteOrder) -> Option<Self> {
        if text.len() > LONGEST_FORMAT {
            return None;
        }
        let lines = text.lines().filter(|line| line.len() <= LONGEST_FIELD);
        let value = |key| text.lines().find_map(|line| line.strip_prefix(key)).map(str::trim);
        Some(Self {
            system: system.to_owned(),
            name: value("name:")?.to_owned(),
            id: value("ID:")?.parse().ok()?,
            fields: lines.filter_map(|line| Field::parse(line, order)).take(MOST_FIELDS).collect(),
            text: text.to_owned(),
        })
    }

    /// The field with this name.
    pub fn field(&self, name: &str) -> Option<&Field> {
        self.fields.iter().find(|field| field.name == name)
    }

    /// The value of a field in a sample's raw data.
    pub fn value<'a>(&self, name: &str, raw: &'a [u8]) -> Option<FieldValue<'a>> {
        self.field(name)?.value(raw)
    }
}

/// One field of a tracepoint.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Field {
    /// The name.
    pub name: String,
    /// The C type, with any brackets: `char[16]`, `__data_loc char[]`.
    pub type_name: String,
    /// Where it starts in the raw data.
    pub offset: usize,
    /// Its size in bytes.
    pub size: usize,
    /// Whether it is a signed number.
    pub signed: bool,
    order: ByteOrder,
}

impl Field {
    /// Reads a line such as `field:char comm[16]; offset:8; size:16; signed:0;`.
    fn parse(line: &str, order: ByteOrder) -> Option<Self> {
        let part = |key| line.split(';').find_map(|part| part.trim().strip_prefix(key));
        let declaration = part("field:")?;
        let (declaration, brackets) = match declaration.find('[') {
            Some(start) if declaration.ends_with(']') => declaration.split_at(start),
            _ => (declaration, ""),
        };
        let name = declaration.rsplit([' ', '*']).next()?;
        Some(Self {
            name: name.to_owned(),
            type_name: declaration.strip_suffix(name)?.trim().to_owned() + brackets,
            offset: part("offset:")?.parse().ok()?,
            size: part("size:")?.parse().ok()?,
            signed: part("signed:") == Some("1"),
            order,
        })
    }

    /// The field's value, or `None` if the raw data is too short for it.
    pub fn value<'a>(&self, raw: &'a [u8]) -> Option<FieldValue<'a>> {
        let end = self.offset.checked_add(self.size)?;
        // An array of size 0 takes the rest.
        let mut bytes = raw.get(self.offset..if self.size == 0 { raw.len() } else { end })?;
        let mut input = Cursor::new(bytes, self.order);
        let relative = self.type_name.starts_with("__rel_loc");
        let dynamic = relative || self.type_name.starts_with("__data_loc");
        if dynamic {
            let place = input.u32().ok()? as usize;
            let start = (place & 0xffff) + if relative { end } else { 0 };
            bytes = raw.get(start..start + (place >> 16))?;
        }
        if dynamic || self.size == 0 || self.type_name.ends_with(']') {
            let element = self.type_name.split('[').next()?.trim_end();
            let is_text = element.ends_with("char") && !element.contains("unsigned");
            return Some(if is_text {
                FieldValue::Text(until_nul(bytes))
            } else {
                FieldValue::Bytes(bytes)
            });
        }
        let number = match self.size {
            1 => input.u8().ok()?.into(),
            2 => input.u16().ok()?.into(),
            4 => input.u32().ok()?.into(),
            8 => input.u64().ok()?,
            _ => return Some(FieldValue::Bytes(bytes)),
        };
        let unused = 64 - self.size * 8;
        Some(if self.signed {
            FieldValue::Signed((number << unused).cast_signed() >> unused)
        } else {
            FieldValue::Unsigned(number)
        })
    }
}

/// The value of a tracepoint's field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FieldValue<'a> {
    /// A signed number.
    Signed(i64),
    /// An unsigned number or a pointer.
    Unsigned(u64),
    /// A string, which need not be UTF-8.
    Text(&'a [u8]),
    /// Any other array or structure.
    Bytes(&'a [u8]),
}

impl FieldValue<'_> {
    /// The bits of a number.
    pub fn as_u64(&self) -> Option<u64> {
        match *self {
            Self::Signed(number) => Some(number.cast_unsigned()),
            Self::Unsigned(number) => Some(number),
            Self::Text(_) | Self::Bytes(_) => None,
        }
    }
}

impl fmt::Display for FieldValue<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Signed(number) => number.fmt(f),
            Self::Unsigned(number) => number.fmt(f),
            Self::Text(text) => String::from_utf8_lossy(text).fmt(f),
            Self::Bytes(bytes) => bytes.iter().try_for_each(|byte| write!(f, "{byte:02x}")),
        }
    }
}
