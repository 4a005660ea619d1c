//! Metrics: arithmetic on counts. [`metrics`](crate::count::metrics) makes them.

use std::sync::Arc;
use std::time::Duration;

use super::counts::Accuracy;
use super::layout::CountPosition;
use super::{Count, CountStatus, Counts};
use crate::ErrorKind;
use crate::count::metrics::{Category, Expression, Unavailability};

/// A named expression over counts. See [`CountersBuilder::metric`](super::CountersBuilder::metric) and
/// [`metric_groups`](super::CountersBuilder::metric_groups).
///
/// ```
/// let mut counters = sampan::Counters::builder().metric("per ms=page-faults/task-clock").open()?;
/// let start = std::time::Instant::now();
/// let (_buffer, counts) = counters.measure(|| vec![1u8; 1 << 24])?;
/// assert!(counters.metrics()[0].evaluate(&counts, start.elapsed()) > Some(0.0));
/// # Ok::<(), sampan::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Metric(Arc<(MetricInfo, Expression<Input>)>);

/// All of a metric but its formula.
#[derive(Clone, Debug, Default)]
pub(crate) struct MetricInfo {
    pub name: String,
    pub unit: String,
    pub description: String,
    pub scope: Option<String>,
    pub is_named: bool,
    pub machine_wide: bool,
    pub node: Option<Node>,
    /// Why its events are not open.
    pub lack: Option<Unavailability>,
}

/// A metric's node in the top-down tree.
#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub category: Category,
    /// The event to sample in order to find the code behind it.
    pub event: String,
}

/// A leaf of a formula. Each list is added up.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Input {
    Value(Vec<CountPosition>),
    Quantity(Vec<CountPosition>),
    /// The seconds that the values stand for.
    CountedTime(Vec<CountPosition>),
    Elapsed,
}

impl Input {
    pub fn positions(&self) -> &[CountPosition] {
        match self {
            Self::Value(all) | Self::Quantity(all) | Self::CountedTime(all) => all,
            Self::Elapsed => &[],
        }
    }

    /// With the counts of `other` too, each once.
    pub fn joined(mut self, other: &Self) -> Self {
        if let Self::Value(all) | Self::Quantity(all) | Self::CountedTime(all) = &mut self {
            let new: Vec<_> = other.positions().iter().filter(|it| !all.contains(it)).collect();
            all.extend(new);
        }
        self
    }
}

impl Metric {
    pub(crate) fn new(about: MetricInfo, expression: Expression<Input>) -> Self {
        Self(Arc::new((about, expression)))
    }

    /// Its name. Several metrics have the same if their [scopes](Self::scope) differ.
    pub fn name(&self) -> &str {
        &self.about().name
    }

    /// The part of the machine that it is about, unless that is all of it: a core type such as `cpu_core`, a
    /// socket such as `S0`, or a device such as `S0 uncore_iio_1`.
    pub fn scope(&self) -> Option<&str> {
        self.about().scope.as_deref()
    }

    /// Its name, and its scope in brackets if it has one.
    pub fn full_name(&self) -> String {
        let name = self.name();
        self.scope().map_or_else(|| name.into(), |scope| format!("{name} [{scope}]"))
    }

    /// The unit of its value, such as `%` or `MB/s`. It may be empty.
    pub fn unit(&self) -> &str {
        &self.about().unit
    }

    /// What it measures. It may be empty.
    pub fn description(&self) -> &str {
        &self.about().description
    }

    /// Whether it was asked for by its name or group, and not with a formula.
    #[doc(hidden)]
    pub fn is_named(&self) -> bool {
        self.about().is_named
    }

    /// Whether it is a named metric of units outside the cores, which count the whole machine whatever the target.
    pub fn is_machine_wide(&self) -> bool {
        self.about().machine_wide
    }

    /// Its value for counts that cover `elapsed` of wall time.
    ///
    /// There is none if an event in it was not counted, or if it divides by zero.
    pub fn evaluate(&self, counts: &Counts, elapsed: Duration) -> Option<f64> {
        let sum = |all: &[CountPosition], of: fn(&Count) -> Option<f64>| {
            let counts = all.iter().map(|&position| counts.at(position));
            let is_part =
                |count: &Option<&Count>| all.len() == 1 || !count.is_some_and(is_elsewhere);
            counts.filter(is_part).map(|count| of(count?)).sum::<Option<f64>>()
        };
        self.applies_to(counts).then_some(())?;
        self.0.1.evaluate(&|input| match input {
            Input::Value(all) => sum(all, |count| Some(count.value()? as f64)),
            Input::Quantity(all) => sum(all, Count::quantity),
            Input::CountedTime(all) => sum(all, |count| Some(count.time_enabled().as_secs_f64())),
            Input::Elapsed => Some(elapsed.as_secs_f64()),
        })
    }

    /// Whether `counts` are of the part of the machine that it is about. They are not if the target never ran on its
    /// core type, or if they are a thread's or a CPU's and its units are counted elsewhere.
    #[doc(hidden)]
    pub fn applies_to(&self, counts: &Counts) -> bool {
        let mut inputs =
            self.inputs(counts).filter(|count| count.info.unavailable.is_none()).peekable();
        match self.about() {
            _ if inputs.peek().is_none() => true,
            MetricInfo { machine_wide: true, .. } => {
                inputs.all(|it| it.accuracy != Accuracy::NoCounter)
            }
            MetricInfo { scope: Some(_), .. } => inputs.any(|count| {
                count.core_type().is_some()
                    && (!count.time_enabled().is_zero() || count.accuracy > Accuracy::Approximate)
            }),
            _ => true,
        }
    }

    /// Whether it has a value.
    pub fn status(&self, counts: &Counts, elapsed: Duration) -> CountStatus {
        let lacks_event =
            self.about().lack.as_ref().is_some_and(|it| it.kind == ErrorKind::Unsupported);
        match self.evaluate(counts, elapsed) {
            Some(_) => CountStatus::Counted,
            None if lacks_event => CountStatus::NotSupported,
            None => CountStatus::NotCounted,
        }
    }

    /// Why it has no value, and what would give one.
    pub fn reason<'a>(&'a self, counts: &'a Counts, elapsed: Duration) -> Option<&'a str> {
        let of_input =
            || self.inputs(counts).filter(|it| !is_elsewhere(it)).find_map(Count::reason);
        Some(match &self.about().lack {
            _ if self.evaluate(counts, elapsed).is_some() => return None,
            Some(lack) => &lack.reason,
            None if self.applies_to(counts) => of_input().unwrap_or_else(|| {
                match self.inputs(counts).map(Count::time_enabled).max() {
                    Some(Duration::ZERO) => "the target did not run",
                    _ => "it divides by 0",
                }
            }),
            None if self.is_machine_wide() => {
                "its units are read through other CPUs; count them all"
            }
            None => "the target did not run on this core type",
        })
    }

    /// The counts that it is computed from, with repeats.
    pub(crate) fn inputs<'a>(&self, counts: &'a Counts) -> impl Iterator<Item = &'a Count> {
        self.0.1.leaves().flat_map(Input::positions).filter_map(|&position| counts.at(position))
    }

    /// The least share of the time, from 0 to 1, for which one of its events had a counter. Below 1 the value is an
    /// estimate.
    pub fn coverage(&self, counts: &Counts) -> f64 {
        let enabled = self.inputs(counts).filter(|count| !count.time_enabled().is_zero());
        enabled.map(|it| it.time_running().div_duration_f64(it.time_enabled())).fold(1.0, f64::min)
    }

    pub(crate) fn node(&self) -> Option<&Node> {
        self.about().node.as_ref()
    }

    fn about(&self) -> &MetricInfo {
        &self.0.0
    }
}

/// A profile has values of its own in place of [`Counts`].
#[cfg(feature = "stacks")]
impl Metric {
    /// `resolve` gives an event's index among the values.
    pub(crate) fn over_values(
        definition: &str,
        resolve: &mut dyn FnMut(&str) -> crate::Result<usize>,
    ) -> crate::Result<Self> {
        crate::count::metrics::parse_inline(definition, &mut |name, _| {
            Ok(vec![CountPosition { count: resolve(name)?, variant: None }])
        })
    }

    pub(crate) fn evaluate_values(&self, values: &[f64], elapsed: Option<Duration>) -> Option<f64> {
        self.0.1.evaluate(&|input| match input {
            Input::Elapsed => Some(elapsed?.as_secs_f64()),
            _ => input.positions().iter().map(|place| values.get(place.count)).sum(),
        })
    }
}

/// Whether it is the count of another core type than that of the CPUs that were read.
fn is_elsewhere(count: &Count) -> bool {
    count.accuracy == Accuracy::NoCounter
        && count.core_type().is_some()
        && count.info.unavailable.is_none()
}

#[cfg(any(test, fuzzing))]
impl Metric {
    /// Parses and evaluates a metric without the kernel, for the tests and the fuzzer.
    pub fn of_made_up_counts(definition: &str) -> crate::Result<Option<f64>> {
        use super::counts::CountInfo;
        use sampan_event::CounterReading;

        const EVENTS: [(&str, u64); 5] = [
            ("cycles", 8),
            ("page-faults", 6),
            ("msr/tsc/", 3),
            ("cpu/a=1,b=2/", 2),
            ("mem:0x10:w", 0),
        ];

        let metric = crate::count::metrics::parse_inline(definition, &mut |name, _| {
            let place = EVENTS.iter().position(|event| event.0 == name);
            let unknown =
                || crate::Error::new(ErrorKind::InvalidInput, format!("no event {name:?}"));
            place.map(|count| vec![CountPosition { count, variant: None }]).ok_or_else(unknown)
        })?;
        let count = |(_, raw)| Count {
            info: CountInfo { scale: 1.0, ..CountInfo::default() }.into(),
            reading: CounterReading { raw, enabled: 1, running: 1 },
            accuracy: Accuracy::Exact,
            variants: Vec::new(),
        };
        Ok(metric.evaluate(&Counts::of(EVENTS.map(count).into()), Duration::from_millis(500)))
    }
}
