//! Makes metrics of the chosen formulas: one for each core type, socket and device, and one for their sum.

use std::collections::HashMap;

use sampan_event::names::EventGroup;

use super::expression::{Expression, Operator};
use super::grouping::{Grouping, Location, Member, Placed, Share};
use super::resolve::{ResolvedMetric, Resolver, events_of};
use super::trial::{self, Unavailability};
use crate::ErrorKind;
use crate::count::layout::{CountPosition, SlotLayout};
use crate::count::metric::{Input, Metric, MetricInfo, Node};

/// Appends the metrics' events to `groups`.
pub(super) fn bind(
    resolver: &Resolver<'_>,
    offers: &[ResolvedMetric<'_>],
    groups: &mut Vec<EventGroup>,
) -> Vec<Metric> {
    let formula =
        |index: usize| offers[index].formula.as_ref().filter(|_| offers[index].lack.is_none());
    // The small formulas then often find their events in the groups of the large ones.
    let mut order: Vec<_> = (0..offers.len()).collect();
    crate::stable_sort::by_key(&mut order, |&it| {
        std::cmp::Reverse(formula(it).map(|it| events_of(it).len()))
    });
    let mut grouping = Grouping::new(resolver.host, &resolver.events.all);
    let mut placed = vec![None; offers.len()];
    for index in order {
        placed[index] = formula(index).map(|formula| grouping.place(formula));
    }
    let shares = grouping.finish(groups);
    let positions = SlotLayout::of(groups.iter().flat_map(|group| &group.events)).positions;
    let binder = Binder { resolver, shares, positions };

    let all: Vec<_> = offers.iter().zip(placed).collect();
    let mut metrics = Vec::new();
    for same in all.chunk_by(|a, b| a.0.definition.name == b.0.definition.name) {
        let sum = binder.over_core_types(same);
        if same.iter().any(|it| it.0.is_only_for_sum) {
            metrics.push(sum.unwrap_or_else(|| binder.without_sum(same[0].0)));
            continue;
        }
        metrics.extend(sum);
        for (offer, placed) in same {
            metrics.extend(binder.instances(offer, placed.as_ref()));
        }
    }
    metrics
}

struct Binder<'a> {
    resolver: &'a Resolver<'a>,
    shares: HashMap<Member, Vec<Share>>,
    /// For each event.
    positions: Vec<Option<CountPosition>>,
}

impl Binder<'_> {
    /// The metric itself, and then its parts.
    fn instances(
        &self,
        offer: &ResolvedMetric<'_>,
        placed: Option<&Expression<Placed>>,
    ) -> Vec<Metric> {
        let about = self.about(offer);
        let Some(placed) = placed else {
            return vec![Metric::new(about, Expression::Number(f64::NAN))];
        };
        let mut metrics = vec![Metric::new(about.clone(), self.inputs(placed, &|_| true))];
        let locations: Vec<_> = members(placed).map(|member| self.locations(member)).collect();
        // A part needs all of the formula's events.
        if offer.needs_whole_machine
            || locations.is_empty()
            || !members(placed).all(|member| self.is_outside(member))
            || locations.iter().any(|own| *own != locations[0])
        {
            return metrics;
        }
        let mut add = |scope: String, wanted: &dyn Fn(&Location) -> bool| {
            let about = MetricInfo { scope: Some(scope), ..about.clone() };
            metrics.push(Metric::new(about, self.inputs(placed, wanted)));
        };
        let mut sockets: Vec<_> = locations[0].iter().map(|location| location.socket).collect();
        sockets.dedup();
        for &socket in sockets.iter().filter(|_| sockets.len() > 1) {
            add(Location { socket, device: None }.name(true), &|it| it.socket == socket);
        }
        for &location in locations[0].iter().filter(|it| it.device.is_some()) {
            add(location.name(sockets.len() > 1), &|it| it == location);
        }
        metrics
    }

    /// Where `member` is counted, in order. It has one share for each location.
    fn locations(&self, member: Member) -> Vec<&Location> {
        let mut all: Vec<_> = self.shares[&member].iter().map(|share| &share.location).collect();
        crate::stable_sort::by_key(&mut all, |&location| location);
        all
    }

    /// The metric over all core types, if they have the same formula. Their top-down slots are of different widths.
    fn over_core_types(
        &self,
        same: &[(&ResolvedMetric<'_>, Option<Expression<Placed>>)],
    ) -> Option<Metric> {
        let (first, _) = same[0];
        let is_addable = |offer: &ResolvedMetric<'_>| {
            offer.is_of_core_type && offer.definition.category.is_none()
        };
        if same.len() != self.resolver.host.cores.len() || !same.iter().all(|it| is_addable(it.0)) {
            return None;
        }
        let bound = same.iter().map(|(_, placed)| Some(self.inputs(placed.as_ref()?, &|_| true)));
        let bound: Vec<_> = bound.collect::<Option<_>>()?;
        let shape =
            |it: &Expression<Input>| it.map(|leaf| Expression::Leaf(std::mem::discriminant(leaf)));
        if bound.iter().any(|other| shape(other) != shape(&bound[0])) {
            return None;
        }
        let mut others: Vec<_> = bound[1..].iter().map(Expression::leaves).collect();
        let sum = bound[0].map(|leaf| {
            let per_core_type = others.iter_mut().filter_map(Iterator::next);
            Expression::Leaf(per_core_type.fold(leaf.clone(), Input::joined))
        });
        Some(Metric::new(MetricInfo { scope: None, ..self.about(first) }, sum))
    }

    /// Stands in for a metric that is true only of all core types together, and that some of them lack.
    fn without_sum(&self, offer: &ResolvedMetric<'_>) -> Metric {
        let reason = format!(
            "it sets the counts of {0} against a count of all core types; to mean that, write \
             its events as {0}@EVENT@",
            offer.core.pmu
        );
        let lack =
            offer.lack.clone().or(Some(Unavailability { kind: ErrorKind::InvalidInput, reason }));
        Metric::new(MetricInfo { lack, ..self.about(offer) }, Expression::Number(f64::NAN))
    }

    fn inputs(
        &self,
        placed: &Expression<Placed>,
        wanted: &dyn Fn(&Location) -> bool,
    ) -> Expression<Input> {
        let shares = |member: &Member| self.shares[member].iter().filter(|it| wanted(&it.location));
        let positions =
            |member: &Member| shares(member).filter_map(|it| self.positions[it.event]).collect();
        let is_rate = placed.leaves().any(|leaf| *leaf == Placed::Elapsed);
        placed.map(|leaf| match leaf {
            Placed::Event(member) if is_rate && self.is_outside(*member) => {
                Expression::sum(shares(member).map(|share| self.over_elapsed(share)))
            }
            Placed::Event(member) => Expression::Leaf(Input::Value(positions(member))),
            Placed::CountedTime(member) => Expression::Leaf(Input::CountedTime(positions(member))),
            Placed::Elapsed => Expression::Leaf(Input::Elapsed),
        })
    }

    /// A count at its own rate for the elapsed time. Hundreds of units take milliseconds to switch on and off, and
    /// count meanwhile.
    fn over_elapsed(&self, share: &Share) -> Expression<Input> {
        let positions = Vec::from_iter(self.positions[share.event]);
        let [value, time] =
            [Input::Value, Input::CountedTime].map(|it| Expression::Leaf(it(positions.clone())));
        let rate = Expression::binary(Operator::Divide, value, time).times(share.counters as f64);
        Expression::binary(Operator::Multiply, rate, Expression::Leaf(Input::Elapsed))
    }

    fn is_outside(&self, member: Member) -> bool {
        self.resolver.events.all[member.event].first().machine_wide
    }

    fn about(&self, offer: &ResolvedMetric<'_>) -> MetricInfo {
        let ResolvedMetric { definition, core, .. } = offer;
        let mut events = offer.formula.iter().flat_map(|formula| self.resolver.needs(formula));
        MetricInfo {
            name: definition.name.clone(),
            unit: definition.unit.clone(),
            description: definition.description.clone(),
            scope: offer.is_of_core_type.then(|| core.pmu.clone()),
            is_named: true,
            machine_wide: events.any(|event| event.first().machine_wide),
            node: definition
                .category
                .map(|category| Node { category, event: self.event_to_record(offer) }),
            lack: offer.lack.clone(),
        }
    }

    /// The most telling event for a top-down category that this machine can sample.
    fn event_to_record(&self, offer: &ResolvedMetric<'_>) -> String {
        let (table, category) = (&offer.core.table, offer.definition.category);
        let named = |wanted| table.events_to_record.iter().find(|(own, _)| Some(*own) == wanted);
        let found = named(category).or_else(|| named(category?.parent()));
        let own = found.and_then(|(_, name)| {
            Some(format!("{}/{},name={name}/", offer.core.pmu, table.event(name).first()?.terms))
        });
        let generic = category.map(|category| category.generic_event());
        let can_sample = |text: &&str| {
            let groups = self.resolver.host.catalog.parse(text).unwrap_or_default();
            groups.iter().flat_map(|group| &group.events).any(trial::can_sample)
        };
        let mut choices = own.as_deref().into_iter().chain(generic).chain(["cycles"]);
        choices.find(can_sample).unwrap_or("cpu-clock").into()
    }
}

fn members(placed: &Expression<Placed>) -> impl Iterator<Item = Member> {
    placed.leaves().filter_map(|leaf| match leaf {
        Placed::Event(member) | Placed::CountedTime(member) => Some(*member),
        Placed::Elapsed => None,
    })
}
