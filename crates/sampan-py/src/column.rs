//! A profile's samples as columns.

use std::collections::HashMap;
use std::sync::Arc;

use pyo3::exceptions::PyIndexError;
use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyCapsule};
use sampan::internal::text::quality_word;
use sampan::profile::{Frame, Sample, Stack};

use crate::arrow;
use crate::failure::{Failure, Outcome};
use crate::value::{Value, row, state_name};

/// Stands for a missing value, in the columns that may have any.
pub const MISSING: i64 = -1;

pub struct Cells {
    /// Numbers, or else indices into `texts`.
    pub numbers: Vec<i64>,
    pub texts: Option<Vec<String>>,
    pub has_missing: bool,
}

impl Cells {
    pub fn is_missing(&self, number: i64) -> bool {
        self.has_missing && number == MISSING
    }
}

/// A copy of the numbers, the texts that they refer to, and whether -1 is a missing value.
type Parts<'a, 'py> = (Bound<'py, PyByteArray>, Option<&'a Vec<String>>, bool);

#[derive(Clone)]
#[pyclass(frozen, module = "sampan._sampan")]
pub struct Column(Arc<Cells>);

#[pymethods]
impl Column {
    fn __len__(&self) -> usize {
        self.0.numbers.len()
    }

    fn get(&self, index: usize) -> PyResult<Value> {
        let number = self.0.numbers.get(index).ok_or_else(|| PyIndexError::new_err(index))?;
        Ok(match &self.0.texts {
            _ if self.0.is_missing(*number) => Value::None,
            Some(texts) => texts.get(*number as usize).into(),
            None => (*number).into(),
        })
    }

    fn parts<'py>(&self, py: Python<'py>) -> PyResult<Parts<'_, 'py>> {
        let Cells { numbers, texts, has_missing } = &*self.0;
        let bytes = PyByteArray::new_with(py, numbers.len() * 8, |bytes| {
            for (bytes, number) in bytes.chunks_exact_mut(8).zip(numbers) {
                bytes.copy_from_slice(&number.to_ne_bytes());
            }
            Ok(())
        })?;
        Ok((bytes, texts.as_ref(), *has_missing))
    }

    fn arrow<'py>(&self, py: Python<'py>) -> PyResult<[Bound<'py, PyCapsule>; 2]> {
        let (schema, array) = py.detach(|| arrow::export(self.0.clone()));
        Ok([
            PyCapsule::new_with_value(py, schema, c"arrow_schema")?,
            PyCapsule::new_with_value(py, array, c"arrow_array")?,
        ])
    }
}

pub fn of_samples(profile: &sampan::Profile) -> Outcome<Value> {
    let lacking = || {
        Failure::invalid(
            "this profile has no single samples: it was made with keep_samples=False, or from \
             folded stacks or snapshots; stacks() gives their sums",
        )
    };
    let samples: Vec<_> = profile.samples().ok_or_else(lacking)?.collect();
    let samples = &samples[..];
    let signed = |number: u64| i64::try_from(number).unwrap_or(i64::MAX);
    let id = |id: u32| i64::from(id.cast_signed());
    let of_frame = |text: fn(Frame<'_>) -> Option<&str>| {
        by_stack(samples, |stack| stack.frames().next().and_then(text).map(String::from))
    };
    let event = |sample: &Sample<'_>| {
        profile.events().iter().position(|event| std::ptr::eq(event, sample.event())).unwrap_or(0)
    };
    Ok(row! {
        time: numbers(samples, |it| Some(signed(it.time()))),
        event: texts(samples, event, |it| Some(it.event().name().into())),
        period: numbers(samples, |it| Some(signed(it.period()))),
        pid: numbers(samples, |it| Some(id(it.stack().thread().pid().get()))),
        tid: numbers(samples, |it| Some(id(it.stack().thread().tid().get()))),
        thread: by_stack(samples, |stack| Some(stack.thread().name().into())),
        cpu: numbers(samples, |it| it.cpu().map(|cpu| cpu.get().into())),
        function: of_frame(|frame| Some(frame.function().name())),
        module: of_frame(|frame| Some(frame.module().name())),
        file: of_frame(|frame| frame.file()),
        line: numbers(samples, |it| it.stack().frames().next()?.line().map(i64::from)),
        stack: by_stack(samples, |stack| Some(folded(stack))),
        quality: by_stack(samples, |stack| Some(quality_word(stack.quality()).into())),
        state: by_stack(samples, |stack| Some(state_name(stack.state()).into())),
        label: by_stack(samples, |stack| stack.label().map(String::from)),
        core_type: by_stack(samples, |stack| stack.core_type().map(String::from)),
    })
}

fn folded(stack: Stack<'_>) -> String {
    let mut names: Vec<_> =
        stack.frames().map(|it| it.function().name().replace(';', ":")).collect();
    names.reverse();
    names.join(";")
}

fn numbers(samples: &[Sample<'_>], number: impl Fn(&Sample<'_>) -> Option<i64>) -> Value {
    let mut has_missing = false;
    let cell = |sample| {
        let number = number(sample);
        has_missing |= number.is_none();
        number.unwrap_or(MISSING)
    };
    let numbers = samples.iter().map(cell).collect();
    Value::Column(Column(Arc::new(Cells { numbers, texts: None, has_missing })))
}

fn by_stack(samples: &[Sample<'_>], text: impl Fn(Stack<'_>) -> Option<String>) -> Value {
    texts(samples, |sample| sample.stack().id(), |sample| text(sample.stack()))
}

/// Asks for the text once for each `key`, a small number, and keeps each distinct text once.
fn texts(
    samples: &[Sample<'_>],
    key: impl Fn(&Sample<'_>) -> usize,
    text: impl Fn(&Sample<'_>) -> Option<String>,
) -> Value {
    let (mut by_key, mut by_text) = (Vec::<Option<i64>>::new(), HashMap::<String, i64>::new());
    let cell = |sample| {
        let key = key(sample);
        by_key.resize(by_key.len().max(key + 1), None);
        *by_key[key].get_or_insert_with(|| {
            let next = by_text.len() as i64;
            text(sample).map_or(MISSING, |text| *by_text.entry(text).or_insert(next))
        })
    };
    let numbers = samples.iter().map(cell).collect();
    let mut texts = vec![String::new(); by_text.len()];
    by_text.into_iter().for_each(|(text, index)| texts[index as usize] = text);
    let has_missing = by_key.contains(&Some(MISSING));
    Value::Column(Column(Arc::new(Cells { numbers, texts: Some(texts), has_missing })))
}
