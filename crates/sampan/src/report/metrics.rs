//! Metrics by function: formulas over the events that a profile sampled.

use std::fmt;
use std::io::Write;

use sampan_profile::{Formula, MetricTable, Operand};

use crate::profile::{Group, GroupBy};
use crate::{Error, Format, Metric, Profile, Result, WriteOptions};

/// The value of formulas, such as instructions per cycle, in each function of a profile of several events.
///
/// Counts are scaled up where an event was multiplexed. A row has no value where its samples are too few: where the
/// standard error passes 20% of the value, as it does for a ratio with fewer than about 50 samples of each event.
///
/// ```
/// use sampan::profile::GroupBy;
///
/// let recorder = sampan::Recorder::builder().events("page-faults,minor-faults").period(1).start()?;
/// let _buffer = std::hint::black_box(vec![1u8; 1 << 24]);
/// let report = sampan::MetricReport::new(&recorder.stop()?, ["minor=minor-faults/page-faults"])?;
/// for row in report.rows(GroupBy::Function).iter().take(5) {
///     println!("{}: {:?}", row.group().name(), row.self_values()[0]);
/// }
/// # Ok::<(), sampan::Error>(())
/// ```
pub struct MetricReport {
    profile: Profile,
    formulas: Vec<Formula>,
}

/// One function, thread or the like, with a value for each of the report's [metrics](MetricReport::names).
#[derive(Clone, Debug)]
pub struct MetricRow {
    group: Group,
    values: [Vec<Option<f64>>; 2],
}

impl MetricRow {
    /// Its name, and its cost in the profile's [event](Profile::event).
    pub fn group(&self) -> &Group {
        &self.group
    }

    /// The values for its own code.
    pub fn self_values(&self) -> &[Option<f64>] {
        &self.values[0]
    }

    /// The values for it together with all that it called.
    pub fn total_values(&self) -> &[Option<f64>] {
        &self.values[1]
    }
}

impl MetricReport {
    /// Takes definitions such as `ipc=instructions/cycles`, as [`CountersBuilder::metric`](crate::CountersBuilder::metric)
    /// does. Events are found as by [`Query::event`](crate::Query::event).
    ///
    /// # Errors
    ///
    /// If a definition makes no sense, names an event that the profile lacks, or repeats a name.
    pub fn new(
        profile: &Profile,
        definitions: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Self> {
        let mut formulas = Vec::<Formula>::new();
        for definition in definitions {
            let formula = formula(profile, definition.as_ref())?;
            if formulas.iter().any(|known| known.name() == formula.name()) {
                let message = format!("two metrics are called {:?}; rename one", formula.name());
                return Err(Error::invalid(message));
            }
            formulas.push(formula);
        }
        Ok(Self { profile: profile.clone(), formulas })
    }

    /// The names of the metrics.
    pub fn names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.formulas.iter().map(Formula::name)
    }

    /// The rows of [`Profile::groups`], with their values.
    pub fn rows(&self, by: GroupBy) -> Vec<MetricRow> {
        let table = MetricTable::new(&self.profile, &self.formulas, by);
        let row = |group| MetricRow {
            values: [false, true].map(|total| table.values(&group, total)),
            group,
        };
        self.profile.groups(by).into_iter().map(row).collect()
    }

    /// Writes what [`Profile::write`] does, with a column for each metric. It is of the self cost, or of the total
    /// cost with [`WriteOptions::by_total`].
    ///
    /// # Errors
    ///
    /// If the writer fails, or there are metrics and the format is not text, CSV or JSON.
    pub fn write(&self, format: Format, options: &WriteOptions, out: impl Write) -> Result<()> {
        match &self.formulas[..] {
            [] => self.profile.write(format, options, out),
            formulas => Formula::write(formulas, &self.profile, format, options, out),
        }
    }
}

impl fmt::Debug for MetricReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.names().collect();
        f.debug_struct("MetricReport").field("names", &names).finish_non_exhaustive()
    }
}

fn formula(profile: &Profile, definition: &str) -> Result<Formula> {
    let mut operands = Vec::new();
    let metric = Metric::over_values(definition, &mut |name| {
        if name.contains('*') {
            let message = format!("{name:?} is a pattern; name each event, and add them with +");
            return Err(Error::invalid(message));
        }
        let operand = Operand::find(profile, name)?;
        // An event that comes twice is one operand, so that its error counts once.
        let known = operands.iter().position(|known| *known == operand);
        Ok(known.unwrap_or_else(|| {
            operands.push(operand);
            operands.len() - 1
        }))
    })?;
    let (name, elapsed) = (metric.name().to_owned(), profile.facts().duration);
    Ok(Formula::new(&name, operands, move |values| metric.evaluate_values(values, elapsed)))
}
