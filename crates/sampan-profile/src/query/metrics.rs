//! Evaluates formulas over the events of each function, and tells where the samples are too few for that.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::events::find_event;
use crate::model::event_name::EventName;
use crate::{Cost, Error, Group, GroupBy, Profile, Unit};

/// A value is shown if its standard error is at most this share of it. A ratio then has 50 samples of each event.
const LARGEST_ERROR: f64 = 0.2;
/// A value near zero is also shown if its error is at most this share of the whole profile's value.
const NEGLIGIBLE_ERROR: f64 = 0.02;
/// Either way, one of the events must have this many samples. One count is then within [`LARGEST_ERROR`].
const FEWEST_SAMPLES: f64 = 25.0;

/// A formula is unknown if the samples of one event stand for less than this part of what another's do.
const LEAST_BALANCE: f64 = 0.8;

/// An event in a formula.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Operand {
    event: usize,
    /// The only core type that counts.
    core_type: Option<Arc<str>>,
    /// Whether the name asked for all core types, of an event that has only one.
    is_partial: bool,
}

/// Gives a formula's value from those of its operands.
type Evaluate = Box<dyn Fn(&[f64]) -> Option<f64> + Send + Sync>;

/// A named formula over the events of one profile.
pub struct Formula {
    name: String,
    operands: Vec<Operand>,
    evaluate: Evaluate,
}

/// The values of some formulas, for the rows of one table.
#[derive(Clone, Debug, PartialEq)]
pub struct MetricTable {
    pub(crate) names: Vec<String>,
    pub(crate) whole: Vec<Option<f64>>,
    /// The reason, for the first formula that is unknown throughout because an event missed many overflows.
    pub(crate) imbalance: Option<String>,
    /// By a group's name and detail: each formula's value for the self cost and for the total cost.
    rows: FxHashMap<Key, Vec<[Option<f64>; 2]>>,
}

type Key = (String, String);

fn key(group: &Group) -> Key {
    (group.name().into(), group.detail().into())
}

/// How much of an event occurred somewhere.
#[derive(Clone, Copy, Default)]
struct Estimate {
    value: f64,
    variance: f64,
    samples: f64,
}

impl Estimate {
    /// `scale` makes up for multiplexing. Each occurrence is sampled with a chance of one in its period, so with a
    /// period of 1 the count is exact.
    fn add(&mut self, cost: Cost, scale: f64) {
        let value = cost.period as f64 * scale;
        self.value += value;
        self.variance += value * (cost.usual_period() * scale - 1.0).max(0.0);
        self.samples += cost.effective_samples();
    }
}

/// An operand's estimates.
#[derive(Default)]
struct Column {
    whole: Estimate,
    rows: FxHashMap<Key, [Estimate; 2]>,
    /// The variance of one sample. Every row has it too, since a row without samples is not known to have no events.
    least_variance: f64,
    /// What a period of 1 is in a formula.
    unit: f64,
}

impl Formula {
    /// `evaluate` is given a value for each of `operands`.
    pub fn new(
        name: &str,
        mut operands: Vec<Operand>,
        evaluate: impl Fn(&[f64]) -> Option<f64> + Send + Sync + 'static,
    ) -> Self {
        // Where one event was recorded only on the big cores, the others must not bring in the small ones.
        let partial = operands.iter().find(|operand| operand.is_partial);
        if let Some(core_type) = partial.and_then(|operand| operand.core_type.clone()) {
            for operand in operands.iter_mut().filter(|it| it.core_type.is_none() || it.is_partial)
            {
                operand.core_type = Some(core_type.clone());
            }
        }
        Self { name: name.into(), operands, evaluate: Box::new(evaluate) }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The value, if it is certain enough. `whole` is that of the whole profile.
    fn value(
        &self,
        columns: &[Column],
        estimate: impl Fn(&Column) -> Estimate,
        whole: Option<f64>,
    ) -> Option<f64> {
        let estimates: Vec<_> = columns.iter().map(estimate).collect();
        if !columns.is_empty() && estimates.iter().all(|it| it.samples.round() < FEWEST_SAMPLES) {
            return None;
        }
        let values: Vec<_> =
            estimates.iter().zip(columns).map(|(it, of)| it.value * of.unit).collect();
        let value = (self.evaluate)(&values)?;
        let mut variance = 0.0;
        for (index, (estimate, column)) in estimates.iter().zip(columns).enumerate() {
            let error = (estimate.variance + column.least_variance).sqrt() * column.unit;
            let moved = |by: f64| {
                let mut values = values.clone();
                values[index] += by;
                (self.evaluate)(&values)
            };
            variance += match error < values[index] {
                true => (moved(error)? - moved(-error)?) / 2.0,
                false => moved(error)? - value,
            }
            .powi(2);
        }
        let allowed =
            (LARGEST_ERROR * value.abs()).max(NEGLIGIBLE_ERROR * whole.unwrap_or(0.0).abs());
        (variance.sqrt() <= allowed).then_some(value)
    }
}

impl MetricTable {
    /// Evaluates formulas that were made for `profile`.
    pub fn new(profile: &Profile, formulas: &[Formula], by: GroupBy) -> Self {
        let names = formulas.iter().map(|formula| formula.name.clone()).collect();
        let rows = profile.groups(by).iter().map(|group| (key(group), Vec::new())).collect();
        let mut table = Self { names, whole: Vec::new(), imbalance: None, rows };
        for formula in formulas {
            let columns = formula.operands.iter().map(|operand| profile.column(operand, by));
            let imbalance = profile.imbalance(&formula.operands);
            let columns = columns.collect::<Option<Vec<_>>>().filter(|_| imbalance.is_none());
            table.imbalance = table.imbalance.or(imbalance);
            let whole = columns.as_ref().and_then(|all| formula.value(all, |it| it.whole, None));
            table.whole.push(whole);
            for (key, values) in &mut table.rows {
                values.push([0, 1].map(|kind| {
                    let of =
                        |it: &Column| it.rows.get(key).map(|row| row[kind]).unwrap_or_default();
                    formula.value(columns.as_ref()?, of, whole)
                }));
            }
        }
        table
    }

    /// Each formula's value for a row's self cost, or for its total cost.
    pub fn values(&self, group: &Group, by_total: bool) -> Vec<Option<f64>> {
        let values = self.rows.get(&key(group)).into_iter().flatten();
        values.map(|both| both[usize::from(by_total)]).collect()
    }
}

impl Operand {
    /// The event of `profile` that has this name.
    ///
    /// # Errors
    ///
    /// If there is none, or the name leaves a choice.
    pub fn find(profile: &Profile, name: &str) -> Result<Self, Error> {
        let (event, part) = profile.find_event(name)?;
        let found = &profile.events[event];
        let others = profile.events.iter().enumerate().filter(|&(index, _)| index != event);
        let is_exact = name == &**part.map_or(&found.name, |part| &part.name);
        if !is_exact && find_event(others.map(|(_, it)| (&*it.name, &it.parts[..])), name).is_ok() {
            let choices = profile.events.iter().map(|it| crate::printable(&it.name).into_owned());
            let choices = choices.collect::<Vec<_>>().join(", ");
            return Err(crate::error::unknown_name("single event", name, &choices));
        }
        let only = found.parts.first().filter(|_| found.parts.len() == 1);
        let is_partial = only.is_some() && EventName::parse(name).pmu.is_none();
        Ok(Self { event, core_type: part.or(only).map(|part| part.core_type.clone()), is_partial })
    }
}

impl Profile {
    /// Says which event's samples stand for much less of its count than the others' do. Overflows that were
    /// throttled, lost, noticed late or cut off by an exit fall unevenly on the functions, so no factor makes up for them.
    fn imbalance(&self, operands: &[Operand]) -> Option<String> {
        let shares = operands.iter().filter_map(|operand| {
            let event = &self.events[operand.event];
            let (sampled, counted) = (event.sampled_count, event.time.count);
            // A clock counts on in a kernel that it may not sample.
            let is_known = counted > 0 && event.unit != Unit::Nanoseconds;
            is_known.then(|| (sampled as f64 / counted as f64, event))
        });
        let most = shares.clone().map(|(share, _)| share).reduce(f64::max)?.min(1.0);
        let (least, event) = shares.min_by(|a, b| a.0.total_cmp(&b.0))?;
        (least < LEAST_BALANCE * most).then(|| {
            format!(
                "the samples of {} stand for only {} of its count; record it with a longer period if overflows \
                 were missed, or a shorter one if the threads are brief",
                crate::printable(&event.name),
                crate::percent(least)
            )
        })
    }

    /// `None` if nothing is known of the event: it has no samples, or never got a counter on some core type.
    fn column(&self, operand: &Operand, by: GroupBy) -> Option<Column> {
        let event = &self.events[operand.event];
        // As in `stat`, clocks are in milliseconds.
        let unit = if event.unit == Unit::Nanoseconds {
            1e-6
        } else {
            0.1_f64.powi(event.decimals as i32)
        };
        let mut column = Column { unit, ..Column::default() };
        let core_types = self.catalog.core_types.items().iter().zip(0..);
        for (core_type, id) in
            core_types.map(|(name, id)| (Some(name), Some(id))).chain([(None, None)])
        {
            if operand.core_type.as_ref().is_some_and(|only| Some(only) != core_type) {
                continue;
            }
            let scale = event.scale_on(core_type);
            if !scale.is_finite() {
                return None;
            }
            let entries = self.entries.iter().filter(|entry| {
                let context = entry.context;
                (context.event as usize, context.core_type) == (operand.event, id)
                    && !context.unsampled
            });
            let mut part = Profile { selected: operand.event, ..self.clone() };
            part.set_samples(entries.copied().collect(), None);
            if part.entries.is_empty() {
                continue;
            }
            column.whole.add(part.total(), scale);
            let period = part.total().usual_period() * scale;
            column.least_variance = column.least_variance.max(period * (period - 1.0));
            for group in part.groups(by) {
                let [own, total] = column.rows.entry(key(&group)).or_default();
                own.add(group.self_cost(), scale);
                total.add(group.total_cost(), scale);
            }
        }
        (column.whole.value > 0.0).then_some(column)
    }
}
