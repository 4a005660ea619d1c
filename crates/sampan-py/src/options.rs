//! Reading the package's keyword arguments, with errors that name the argument.

use std::path::PathBuf;
use std::time::Duration;

use pyo3::conversion::FromPyObjectOwned;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyString};
use sampan::Target;

use crate::command::Command;
use crate::failure::{Failure, Outcome};

/// Keyword arguments. One that is `None` keeps the library's default.
#[derive(FromPyObject)]
pub struct Options<'py>(Bound<'py, PyDict>);

/// Calls each of these methods of a builder with the option of the same name, if that was given.
macro_rules! apply {
    ($builder:ident, $options:expr, $($name:ident: $kind:ty),* $(,)?) => {
        $(if let Some(value) = $options.get::<$kind>(stringify!($name))? {
            $builder = $builder.$name(value);
        })*
    };
}
pub(crate) use apply;

impl<'py> Options<'py> {
    fn given(&self, name: &str) -> PyResult<Option<Bound<'py, PyAny>>> {
        Ok(self.0.get_item(name)?.filter(|value| !value.is_none()))
    }

    pub fn get<T: FromPyObjectOwned<'py>>(&self, name: &str) -> PyResult<Option<T>> {
        self.given(name)?.map(|value| extract(name, &value)).transpose()
    }

    pub fn required<T: FromPyObjectOwned<'py>>(&self, name: &str) -> PyResult<T> {
        self.get(name)?.ok_or_else(|| PyTypeError::new_err(format!("{name} cannot be None")))
    }

    pub fn flag(&self, name: &str) -> PyResult<bool> {
        Ok(self.get(name)?.unwrap_or(false))
    }

    /// The items of a list, or a single value, or nothing.
    pub fn each<T: FromPyObjectOwned<'py>>(&self, name: &str) -> PyResult<Vec<T>> {
        let Some(value) = self.given(name)? else { return Ok(Vec::new()) };
        match value.cast::<PyList>() {
            Ok(items) if items.is_empty() => {
                Err(Failure::invalid(format!("{name} is empty; give at least one, or None")).into())
            }
            Ok(items) => items.iter().map(|item| extract(name, &item)).collect(),
            Err(_) => Ok(vec![extract(name, &value)?]),
        }
    }

    pub fn duration(&self, name: &str) -> PyResult<Option<Duration>> {
        self.given(name)?.map(|value| duration(name, &value)).transpose()
    }

    pub fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> PyResult<Option<T>> {
        let word = self.get::<String>(name)?;
        Ok(word.map(|word| choose(name, &word, choices)).transpose()?)
    }

    /// If the title is a command line, what files for sharing show in its place.
    pub fn shared_title(&self) -> PyResult<Option<String>> {
        let words = self.each::<std::ffi::OsString>("title_words")?;
        Ok((!words.is_empty()).then(|| sampan::internal::text::program_of_command(&words)))
    }

    /// What to measure: the one target that is named, or else the command, if there is one.
    pub fn target(&self) -> PyResult<Option<Target>> {
        let ids = |name| -> PyResult<Option<Vec<u32>>> {
            Ok(Some(self.each(name)?).filter(|ids| !ids.is_empty()))
        };
        let mut named = [
            ids("pid")?.map(Target::processes),
            ids("tid")?.map(Target::threads),
            ids("cpus")?.map(Target::cpus),
            self.get::<PathBuf>("cgroup")?.map(Target::cgroup),
            self.flag("whole_machine")?.then(Target::everything),
        ]
        .into_iter()
        .flatten();
        match (named.next(), named.next()) {
            (Some(_), Some(_)) => {
                let message = "give only one of pid, tid, cgroup, cpus and whole_machine";
                Err(Failure::invalid(message).into())
            }
            (Some(target), None) => Ok(Some(target)),
            _ => Ok(self.get::<Py<Command>>("command")?.map(|it| it.get().target.clone())),
        }
    }
}

pub fn choose<T: Copy>(name: &str, word: &str, choices: &[(&str, T)]) -> Outcome<T> {
    let chosen = choices.iter().find(|choice| choice.0.eq_ignore_ascii_case(word));
    chosen.map(|choice| choice.1).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|choice| choice.0).collect();
        Failure::invalid(format!("{name} cannot be {word:?}; choose from {}", names.join(", ")))
    })
}

fn extract<'py, T: FromPyObjectOwned<'py>>(name: &str, value: &Bound<'py, PyAny>) -> PyResult<T> {
    value.extract::<T>().map_err(|error| {
        let (error, py): (PyErr, _) = (error.into(), value.py());
        let message =
            format!("{name} cannot be {:.200}: {}", format!("{value:?}"), error.value(py));
        if error.is_instance_of::<PyTypeError>(py) {
            PyTypeError::new_err(message)
        } else {
            Failure::invalid(message).into()
        }
    })
}

/// Seconds, a `timedelta`, or text as the command takes it.
fn duration(name: &str, value: &Bound<'_, PyAny>) -> PyResult<Duration> {
    let wrong = |cure: &str| Failure::invalid(format!("{name} cannot be {value:?}: {cure}")).into();
    if value.is_instance_of::<PyString>() {
        let text: String = extract(name, value)?;
        return sampan::internal::duration::parse(&text).map_err(|cure| wrong(&cure));
    }
    let seconds: f64 = match value.getattr_opt("total_seconds")? {
        Some(total_seconds) => total_seconds.call0()?.extract()?,
        None => extract(name, value)?,
    };
    if seconds.is_nan() || seconds < 0.0 {
        return Err(wrong("give a length of time of zero or more"));
    }
    // A century is as good as for ever, and still safe to add to an `Instant`.
    Ok(Duration::from_secs_f64(seconds.abs().min(3.2e9)))
}

/// A length of time in seconds.
#[pyfunction]
pub fn seconds(name: &str, value: &Bound<'_, PyAny>) -> PyResult<f64> {
    Ok(duration(name, value)?.as_secs_f64())
}
