//! Turns a metric's definition into a formula over this machine's events.

use std::collections::HashMap;
use std::rc::Rc;

use sampan_data::Cpu;
use sampan_event::names::Source;

use super::definition::{Definition, Definitions};
use super::events::{Context, EventId, Events, MetricEvent};
use super::expression::{Expression, Operator};
use super::host::{Core, Host};
use super::syntax::{self, Symbol};
use super::trial::Unavailability;
use crate::ErrorKind;

/// The limits on a formula after its references are expanded. perf's largest reaches a tenth of them.
const MOST_TERMS: usize = 100_000;
const DEEPEST: usize = 600;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Term {
    Event(EventId),
    /// The seconds for which an event counted.
    CountedTime(EventId),
    Elapsed,
    /// Another metric that is a ratio of counts, so that its events may run at other times than the rest.
    Ratio(Box<Expression<Term>>),
}

pub(super) type Formula = Expression<Term>;

/// A metric on one core type, or on the whole machine.
pub(super) struct ResolvedMetric<'a> {
    pub definition: &'a Definition,
    pub core: &'a Core,
    /// Whether it is one core type's, on a hybrid CPU.
    pub is_of_core_type: bool,
    /// `None` if it could not be resolved.
    pub formula: Option<Formula>,
    /// Whether it uses a fact such as `#num_packages`, so that it is wrong for a part of the machine.
    pub needs_whole_machine: bool,
    /// Whether it sets one core type's counts against a count of all types, without naming the type's PMU.
    pub is_only_for_sum: bool,
    /// If it is built in, the table's parts that were chosen for it.
    pub parts: Option<Vec<&'a Definition>>,
    pub lack: Option<Unavailability>,
}

pub(super) struct Resolver<'a> {
    pub host: &'a Host,
    pub file: &'a Definitions,
    /// The CPUs, if whole CPUs are counted.
    watched: Option<&'a [Cpu]>,
    pub events: Events,
    parsed: HashMap<&'a str, Rc<Expression<Symbol>>>,
    literals: HashMap<(&'a str, String), f64>,
    walk: Walk<'a>,
}

/// How far the resolving of one metric has come.
#[derive(Default)]
struct Walk<'a> {
    within: Vec<&'a str>,
    depth: usize,
    terms: usize,
    names_core_type: bool,
    parts: Vec<&'a Definition>,
    needs_whole_machine: bool,
}

/// The events of a formula, each once.
pub(super) fn events_of(formula: &Formula) -> Vec<EventId> {
    let mut all = Vec::new();
    for term in formula.leaves() {
        let own = match term {
            Term::Event(id) | Term::CountedTime(id) => vec![*id],
            Term::Ratio(inner) => events_of(inner),
            Term::Elapsed => continue,
        };
        for id in own {
            if !all.contains(&id) {
                all.push(id);
            }
        }
    }
    all
}

impl<'a> Resolver<'a> {
    pub fn new(host: &'a Host, file: &'a Definitions, watched: Option<&'a [Cpu]>) -> Self {
        let (events, parsed, literals, walk) = Default::default();
        Self { host, file, watched, events, parsed, literals, walk }
    }

    /// The metric `name` on each core type that defines it. A file's replaces a built-in one, unless `only_built_in`.
    pub fn offers(&mut self, name: &str, only_built_in: bool) -> Vec<ResolvedMetric<'a>> {
        let file = Some(self.file).filter(|it| !only_built_in && it.called(name).next().is_some());
        let mut offers: Vec<ResolvedMetric<'a>> = Vec::new();
        for core in &self.host.cores {
            // `perf list` has only one core type's formula for a node that both have.
            let is_node = core.table.called(name).any(|it| it.category.is_some());
            let file =
                file.filter(|file| !is_node || file.called(name).any(|it| it.holds_for(&core.pmu)));
            offers.extend(self.offer(Context { core, all_types: false, file }, name));
        }
        if file.is_some() && self.host.is_hybrid() && offers.iter().all(|it| it.formula.is_none()) {
            // It may name the events of several core types.
            let context = Context { core: &self.host.cores[0], all_types: true, file };
            offers.extend(self.offer(context, name).filter(|it| it.formula.is_some()));
        }
        // What does not depend on the core type is the same for all of them.
        if let Some(common) =
            offers.iter().position(|it| it.formula.is_some() && !it.is_of_core_type)
            && offers.iter().all(|it| !it.is_of_core_type)
        {
            return vec![offers.swap_remove(common)];
        }
        if offers.iter().any(|it| it.formula.is_some()) {
            offers.retain(|it| it.formula.is_some());
        } else {
            offers.truncate(1);
        }
        offers
    }

    /// Why the built-in `name` cannot be counted on `core`.
    pub fn lack_on(&mut self, core: &'a Core, name: &str) -> Option<Unavailability> {
        self.offer(Context { core, all_types: false, file: None }, name)?.lack
    }

    /// The events of a formula.
    pub fn needs(&self, formula: &Formula) -> impl Iterator<Item = &MetricEvent> + use<'_, 'a> {
        events_of(formula).into_iter().map(|id| &self.events.all[id])
    }

    fn offer(&mut self, context: Context<'a>, name: &str) -> Option<ResolvedMetric<'a>> {
        self.walk = Walk::default();
        let (definition, resolved) = self.best(context, name)?;
        let (formula, lack) = match resolved {
            Ok(formula) => {
                let lack = self.needs(&formula).find_map(|event| event.lack.clone());
                (Some(formula.times(definition.scale)), lack)
            }
            Err(reason) if context.file.is_some() => {
                (None, Some(Unavailability { kind: ErrorKind::InvalidInput, reason }))
            }
            Err(reason) => (None, Some(Unavailability { kind: ErrorKind::Unsupported, reason })),
        };
        let is_bound = |formula| self.needs(formula).any(|it| it.first().core_type.is_some());
        let is_of_core_type = !context.all_types && formula.as_ref().is_some_and(is_bound);
        let has_shared = |formula| self.needs(formula).any(|it| it.first().core_type.is_none());
        (!definition.is_part).then(|| ResolvedMetric {
            definition,
            core: context.core,
            is_of_core_type,
            is_only_for_sum: is_of_core_type
                && !self.walk.names_core_type
                && formula.as_ref().is_some_and(has_shared),
            parts: context.file.is_none().then(|| self.walk.parts.clone()),
            formula: formula.clone(),
            needs_whole_machine: self.walk.needs_whole_machine,
            lack,
        })
    }

    /// Of the definitions of `name`, the first that can be counted, or else the one that comes nearest.
    fn best(
        &mut self,
        context: Context<'a>,
        name: &str,
    ) -> Option<(&'a Definition, Result<Formula, String>)> {
        let pmu = &context.core.pmu;
        let holds = |it: &&Definition| context.all_types || it.holds_for(pmu);
        let source = context.file.unwrap_or(&context.core.table);
        let mut candidates: Vec<_> = source.called(name).filter(holds).collect();
        crate::stable_sort::by_key(&mut candidates, |it| it.core_type.is_none());
        let mut nearest: Option<(_, Result<Formula, String>)> = None;
        for definition in candidates {
            let context = match &definition.core_type {
                Some(own) => match self.host.cores.iter().find(|core| core.pmu == *own) {
                    Some(core) => Context { core, all_types: false, ..context },
                    None => continue,
                },
                None => context,
            };
            let resolved = self.expand(context, definition);
            if resolved.as_ref().is_ok_and(|it| self.needs(it).all(|event| event.lack.is_none())) {
                return Some((definition, resolved));
            }
            if nearest.as_ref().is_none_or(|(_, known)| known.is_err() && resolved.is_ok()) {
                nearest = Some((definition, resolved));
            }
        }
        nearest
    }

    fn expand(
        &mut self,
        context: Context<'a>,
        definition: &'a Definition,
    ) -> Result<Formula, String> {
        let Definition { name, formula, .. } = definition;
        if self.walk.within.contains(&&**name) {
            return Err(format!("{name} refers to itself"));
        }
        let parsed = match self.parsed.get(&**formula) {
            Some(parsed) => parsed.clone(),
            None => {
                let explain = |why| format!("in the formula of {name}, {why}");
                let parsed = Rc::new(syntax::parse(formula).map_err(explain)?);
                self.parsed.insert(formula, parsed.clone());
                parsed
            }
        };
        // Following a reference takes about as much of the stack as ten operators.
        let depth = parsed.depth() + 10;
        self.walk.terms += parsed.nodes().count();
        if self.walk.terms > MOST_TERMS || self.walk.depth + depth > DEEPEST {
            return Err("it is too large, with the metrics that it refers to".into());
        }
        self.walk.within.push(name);
        self.walk.depth += depth;
        let resolved = parsed.try_map(&mut |symbol| self.symbol(context, symbol));
        self.walk.depth -= depth;
        self.walk.within.pop();
        resolved
    }

    fn symbol(&mut self, context: Context<'a>, symbol: &Symbol) -> Result<Formula, String> {
        Ok(match symbol {
            Symbol::Name(name) => self.name(context, name)?,
            Symbol::Literal(name) => Expression::Number(self.literal(context.core, name)?),
            Symbol::IsCpu(id) => Expression::Number(context.core.is(id).into()),
            Symbol::HasEvent(name) => Expression::Number(self.find(context, name).is_ok().into()),
            Symbol::SourceCount(name) => {
                let found = self.find(context, name)?;
                let units = found.iter().map(|&id| self.events.all[id].parts.len());
                Expression::Number(units.sum::<usize>() as f64)
            }
            Symbol::CountedTime(name) => {
                let events = events_of(&self.name(context, name)?);
                Expression::sum(
                    events.into_iter().map(|id| Expression::Leaf(Term::CountedTime(id))),
                )
            }
        })
    }

    fn name(&mut self, context: Context<'a>, name: &str) -> Result<Formula, String> {
        match name.to_ascii_lowercase().as_str() {
            "duration_time" => return Ok(Expression::Leaf(Term::Elapsed)),
            "user_time" | "system_time" => {
                return Err(format!("{name} is not known to counters; use task\\-clock"));
            }
            _ => {}
        }
        // perf's tables give some metrics the name of the event that they scale.
        let is_own_name = self.walk.within.last().is_some_and(|own| own.eq_ignore_ascii_case(name));
        let mut other = if is_own_name { None } else { self.best(context, name) };
        let is_built_in = context.core.table.called(name).any(|it| !it.is_part);
        if other.is_none() && context.file.is_some() && !is_own_name && is_built_in {
            other = self.best(Context { file: None, ..context }, name);
        }
        if let Some((definition, formula)) = other {
            self.walk.parts.extend(definition.is_part.then_some(definition));
            let formula = formula?;
            return Ok(match divides_by_event(&formula) {
                true => Expression::Leaf(Term::Ratio(Box::new(formula))),
                false => formula,
            });
        }
        let elsewhere = context.file.and_then(|file| file.called(name).next()?.core_type.as_ref());
        if let Some(other_type) = elsewhere.filter(|_| !is_own_name) {
            return Err(format!("the file has {name} only for {other_type}"));
        }
        self.walk.names_core_type |=
            name.split_once('/').is_some_and(|(pmu, _)| pmu == context.core.pmu);
        let found = self.find(context, name)?;
        // In perf's formulas an event is a plain count, whatever its scale in sysfs.
        let scale =
            |event: &MetricEvent| if context.file.is_some() { 1.0 } else { event.first().scale };
        let term = |id| Expression::Leaf(Term::Event(id)).times(scale(&self.events.all[id]));
        Ok(Expression::sum(found.into_iter().map(term)))
    }

    fn find(&mut self, context: Context<'a>, name: &str) -> Result<Vec<EventId>, String> {
        let found = self.events.find(self.host, context, name).map_err(|why| match context.file {
            _ if !self.host.has_counters && !name.contains('/') => format!(
                "there is no event {name}, and this machine exposes no hardware counters, as is \
                 usual in a virtual machine"
            ),
            Some(_) if name.ends_with(":R") || name.ends_with("/R") => {
                format!("{name} is a latency from samples, which counting does not give")
            }
            Some(_) if name.contains('/') => why,
            Some(_) => format!(
                "{why}; if this machine has it, give its whole `perf list --json`, which has the events too"
            ),
            None => format!("this machine or its kernel lacks {name}"),
        })?;
        let is_probe = |&id: &EventId| {
            matches!(self.events.all[id].first().source, Source::Uprobe | Source::Kprobe)
        };
        match found.iter().any(is_probe) {
            true => Err(format!("{name} is a probe; count those with --metric")),
            false => Ok(found),
        }
    }

    fn literal(&mut self, core: &'a Core, name: &str) -> Result<f64, String> {
        self.walk.needs_whole_machine |= name.starts_with("num_");
        let key = (&*core.pmu, name.to_owned());
        if let Some(&value) = self.literals.get(&key) {
            return Ok(value);
        }
        let value = self.host.literal(name, core, self.watched)?;
        self.literals.insert(key, value);
        Ok(value)
    }
}

/// Whether its own events, those outside other ratios, are set against each other.
fn divides_by_event(formula: &Formula) -> bool {
    formula.nodes().any(|node| match node {
        Expression::Binary(Operator::Divide | Operator::Ratio, operands) => {
            operands[1].leaves().any(|term| *term != Term::Elapsed)
        }
        _ => false,
    })
}
