//! The events of this machine, and what this user may do on it.

use std::path::PathBuf;

use pyo3::prelude::*;
use sampan::{Diagnosis, EventFamily, EventList, MetricList};

use crate::job::patiently;
use crate::options::{Options, apply, choose};
use crate::value::{Value, list, row};

const FAMILIES: [(&str, EventFamily); 6] = [
    ("hardware", EventFamily::Hardware),
    ("cache", EventFamily::Cache),
    ("software", EventFamily::Software),
    ("pmu", EventFamily::Pmu),
    ("vendor", EventFamily::Vendor),
    ("tracepoint", EventFamily::Tracepoint),
];

#[pyfunction]
pub fn list_events(py: Python<'_>, options: Options<'_>) -> PyResult<Value> {
    let patterns = options.each::<String>("pattern")?;
    let mut builder = patterns.into_iter().fold(EventList::builder(), |b, it| b.matching(it));
    for family in options.each::<String>("family")? {
        builder = builder.family(choose("family", &family, &FAMILIES)?);
    }
    apply!(builder, options, include_unavailable: bool);
    patiently(py, move || {
        Ok(list(builder.list().events().iter().map(|event| {
            row! {
                name: event.name(),
                aliases: list(event.aliases()),
                family: FAMILIES.iter().find(|it| it.1 == event.family()).map_or("other", |it| it.0),
                description: event.description(),
                available: event.is_available(),
                user_space_only: event.is_user_space_only(),
                reason: event.why_unavailable(),
            }
        })))
    })
}

#[pyfunction]
pub fn list_metrics(py: Python<'_>, options: Options<'_>) -> PyResult<Value> {
    let (patterns, files) =
        (options.each::<String>("pattern")?, options.each::<PathBuf>("metrics_file")?);
    let mut builder = patterns.into_iter().fold(MetricList::builder(), |b, it| b.matching(it));
    builder = files.into_iter().fold(builder, |b, it| b.metrics_file(it));
    apply!(builder, options, include_unavailable: bool);
    patiently(py, move || {
        Ok(list(builder.list()?.metrics().iter().map(|metric| {
            row! {
                name: metric.name(),
                groups: list(metric.groups()),
                description: metric.description(),
                unit: metric.unit(),
                formula: metric.formula(),
                core_type: metric.core_type(),
                machine_wide: metric.is_machine_wide(),
                available: metric.is_available(),
                reason: metric.why_unavailable(),
            }
        })))
    })
}

#[pyfunction]
pub fn diagnose(py: Python<'_>) -> PyResult<Value> {
    patiently(py, || {
        Ok(list(Diagnosis::of_this_machine().findings().iter().map(|finding| {
            row! {
                topic: finding.topic(),
                verdict: finding.verdict().to_string(),
                detail: finding.detail(),
                cure: finding.cure(),
            }
        })))
    })
}
