//! Reports in memory, and comparisons.

use std::path::PathBuf;
use std::sync::Arc;

use pyo3::prelude::*;
use sampan::profile::{Change, Function, Gate, Verdict, Weight};
use sampan::{CompareOptions, Format, WriteOptions};

use crate::failure::{Failure, Outcome};
use crate::job::patiently;
use crate::options::{Options, apply};
use crate::profile::{Profile, describe_event};
use crate::value::{Value, list, row};

/// The name of the format that a file's extension implies.
#[pyfunction]
pub fn format_for(path: PathBuf) -> Option<&'static str> {
    Format::for_path(path).map(Format::name)
}

pub fn settings(options: &Options<'_>) -> PyResult<(Format, WriteOptions)> {
    let format = options.required::<String>("format")?.parse().map_err(Failure::from)?;
    let functions = options.each::<String>("function")?;
    let mut settings = functions.into_iter().fold(WriteOptions::new(), WriteOptions::function);
    apply!(settings, options, by_total: bool, limit: usize, min_share: f64, inverted: bool);
    apply!(settings, options, title: String, source: bool, color: bool, width: usize);
    apply!(settings, options, arguments: bool);
    let weights = [("period", Weight::Period), ("samples", Weight::Samples)];
    if let Some(weight) = options.choice("weight", &weights)? {
        settings = settings.weight(weight);
    }
    if let Some(by) = options.get::<String>("group_by")? {
        settings = settings.group_by(by.parse().map_err(Failure::from)?);
    }
    Ok((format, settings))
}

/// Text, or bytes for a binary format.
pub fn render(
    format: Format,
    write: impl FnOnce(&mut Vec<u8>) -> sampan::Result<()>,
) -> Outcome<Value> {
    let mut bytes = Vec::new();
    write(&mut bytes)?;
    Ok(if format.is_binary() { Value::Bytes(bytes) } else { text(bytes) })
}

pub fn text(bytes: Vec<u8>) -> Value {
    let lossy =
        |error: std::string::FromUtf8Error| String::from_utf8_lossy(error.as_bytes()).into();
    Value::Text(String::from_utf8(bytes).unwrap_or_else(lossy))
}

#[pyclass(frozen, module = "sampan._sampan")]
pub struct Comparison(Arc<sampan::Comparison>);

#[pymethods]
impl Comparison {
    #[new]
    fn new(py: Python<'_>, options: Options<'_>) -> PyResult<Self> {
        let runs = |name| -> PyResult<Vec<sampan::Profile>> {
            Ok(options.each::<Py<Profile>>(name)?.iter().map(|run| run.get().0.clone()).collect())
        };
        let (old, new, mut settings) = (runs("old")?, runs("new")?, CompareOptions::new());
        apply!(settings, options, by_total: bool, normalize: bool, drift: f64, min_share: f64);
        patiently(py, move || {
            Ok(Self(Arc::new(sampan::Comparison::of_runs(&old, &new, &settings)?)))
        })
    }

    fn summary(&self) -> Value {
        row! {
            event: describe_event(self.0.event()),
            total: describe(None, self.0.total()),
            drift: self.0.drift(),
        }
    }

    fn functions(&self) -> Value {
        list(self.0.functions().map(|(function, change)| describe(Some(function), change)))
    }

    fn regressions(&self, growth: f64) -> Value {
        list(self.0.regressions(growth).map(|(function, change)| describe(Some(function), change)))
    }

    fn fails_above(&self, growth: f64) -> bool {
        self.0.fails_above(growth)
    }

    fn gate(&self, growth: f64) -> &'static str {
        match self.0.gate(growth) {
            Gate::Pass => "pass",
            Gate::Fail => "fail",
            _ => "undecided",
        }
    }

    fn explain_gate(&self, growth: f64) -> String {
        self.0.explain_gate(growth)
    }

    fn report(&self, py: Python<'_>, options: Options<'_>) -> PyResult<Value> {
        let (comparison, (format, settings)) = (self.0.clone(), settings(&options)?);
        patiently(py, move || render(format, |out| comparison.write(format, &settings, out)))
    }
}

fn describe(function: Option<Function<'_>>, change: Change) -> Value {
    let verdict = match change.verdict() {
        Verdict::Worse => "worse",
        Verdict::Better => "better",
        _ => "noise",
    };
    row! {
        name: function.map(|function| function.name()),
        module: function.map(|function| function.module()),
        old: change.old_cost(),
        new: change.new_cost(),
        growth: change.growth(),
        noise: change.noise(),
        verdict: verdict,
    }
}
