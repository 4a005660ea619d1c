//! Results that are gathered without the GIL, and then become dicts, lists and numbers.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::time::Duration;

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyList};
use sampan::internal::text::quality_word;
use sampan::profile::ModuleKind;
use sampan::records::{StackQuality, ThreadState};

use crate::failure::Failure;
use crate::{column, count, notify, profile};

#[derive(Clone)]
pub enum Value {
    None,
    Bool(bool),
    Signed(i64),
    Unsigned(u64),
    Float(f64),
    Text(String),
    OsText(OsString),
    Bytes(Vec<u8>),
    List(Vec<Value>),
    Row(Vec<(&'static str, Value)>),
    Counts(sampan::Counts),
    Profile(Box<sampan::Profile>),
    Column(column::Column),
    Rearm(Box<sampan::Overflow>),
    Failure(Failure),
}

impl Value {
    /// This row, with the fields of another.
    pub fn with(mut self, more: Self) -> Self {
        if let (Self::Row(fields), Self::Row(more)) = (&mut self, more) {
            fields.extend(more);
        }
        self
    }
}

/// A dict with these keys.
macro_rules! row {
    ($($key:ident: $value:expr),* $(,)?) => {
        $crate::value::Value::Row(vec![
            $((stringify!($key), $crate::value::Value::from($value))),*
        ])
    };
}
pub(crate) use row;

pub fn list<T: Into<Value>>(items: impl IntoIterator<Item = T>) -> Value {
    Value::List(items.into_iter().map(Into::into).collect())
}

macro_rules! conversions {
    ($($from:ty => |$it:ident| $value:expr;)*) => {
        $(impl From<$from> for Value {
            fn from($it: $from) -> Self {
                $value
            }
        })*
    };
}

conversions! {
    bool => |it| Self::Bool(it);
    i64 => |it| Self::Signed(it);
    u16 => |it| Self::Unsigned(it.into());
    u32 => |it| Self::Unsigned(it.into());
    u64 => |it| Self::Unsigned(it);
    usize => |it| Self::Unsigned(it as u64);
    f64 => |it| Self::Float(it);
    Duration => |it| Self::Float(it.as_secs_f64());
    String => |it| Self::Text(it);
    &str => |it| Self::Text(it.into());
    &String => |it| Self::Text(it.clone());
    &sampan::Warning => |it| it.as_str().into();
    &OsStr => |it| Self::OsText(it.into());
    &Path => |it| Self::OsText(it.into());
    &sampan::Counts => |it| Self::Counts(it.clone());
    sampan::Profile => |it| Self::Profile(Box::new(it));
    sampan::Error => |it| Self::Failure(it.into());
    sampan::Pid => |it| signed_id(it.get());
    sampan::Tid => |it| signed_id(it.get());
    sampan::Cpu => |it| signed_id(it.get());
    StackQuality => |it| quality_word(it).into();
    ThreadState => |it| state_name(it).into();
    ModuleKind => |it| Self::from(match it {
        ModuleKind::User => "user",
        ModuleKind::Kernel => "kernel",
        ModuleKind::Jit => "jit",
        ModuleKind::Runtime => "runtime",
        _ => "unknown",
    });
}

/// An unknown id is -1, as the kernel means it.
fn signed_id(id: u32) -> Value {
    Value::Signed(id.cast_signed().into())
}

pub const STATES: [(&str, ThreadState); 3] = [
    ("running", ThreadState::Running),
    ("waiting", ThreadState::Waiting),
    ("sleeping", ThreadState::Sleeping),
];

pub fn state_name(state: ThreadState) -> &'static str {
    STATES.iter().find(|it| it.1 == state).map_or("unknown", |it| it.0)
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(option: Option<T>) -> Self {
        option.map_or(Self::None, Into::into)
    }
}

impl<'py> IntoPyObject<'py> for Value {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        match self {
            Self::None => Ok(py.None().into_bound(py)),
            Self::Bool(it) => it.into_bound_py_any(py),
            Self::Signed(it) => it.into_bound_py_any(py),
            Self::Unsigned(it) => it.into_bound_py_any(py),
            Self::Float(it) => it.into_bound_py_any(py),
            Self::Text(it) => it.into_bound_py_any(py),
            Self::OsText(it) => it.into_bound_py_any(py),
            Self::Bytes(it) => Ok(PyBytes::new(py, &it).into_any()),
            Self::List(items) => Ok(PyList::new(py, items)?.into_any()),
            Self::Row(fields) => {
                let dict = PyDict::new(py);
                fields.into_iter().try_for_each(|(key, value)| dict.set_item(key, value))?;
                Ok(dict.into_any())
            }
            Self::Counts(it) => count::Counts(it).into_bound_py_any(py),
            Self::Profile(it) => profile::Profile(*it).into_bound_py_any(py),
            Self::Column(it) => it.into_bound_py_any(py),
            Self::Rearm(it) => notify::Rearm(*it).into_bound_py_any(py),
            Self::Failure(it) => it.exception(py),
        }
    }
}
