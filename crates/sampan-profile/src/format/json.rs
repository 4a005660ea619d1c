//! The `json` and `info-json` formats.

use std::io::{self, Write};

use sampan_data::Warning;
use serde_json::{Map, Value, json};

use super::escape::{SafeJson, write_json, write_json_array};
use super::humanize::{self, Qualities};
use super::{Out, metrics};
use crate::{Cost, Event, Frame, GroupBy, ModuleKind, Profile, WriteOptions, language_of};

pub(super) fn write_info(profile: &Profile, _: &WriteOptions, out: &mut Out) -> io::Result<()> {
    let total: Cost = profile.events().iter().map(Event::total).sum();
    // The one place where periods of different events are added: it serves as a checksum of the file.
    let period_sum = match profile.events() {
        events if events.iter().all(|event| event.decimals == 0) => json!(total.period),
        events => {
            json!(events.iter().filter_map(|e| period(e.total, Some(e)).as_f64()).sum::<f64>())
        }
    };
    let qualities = Qualities::of(profile.stacks_of_all_events());
    let totals = totals(profile, &profile.recorded_events(), total.samples, period_sum, &qualities);
    serde_json::to_writer_pretty(SafeJson(&mut *out), &totals)?;
    writeln!(out)
}

pub(super) fn write_report(
    profile: &Profile,
    options: &WriteOptions,
    out: &mut Out,
) -> io::Result<()> {
    let (event, total) =
        (profile.event(), profile.event().map_or_else(Cost::default, Event::total));
    write!(out, "{{\"event\":")?;
    write_json(out, &json!(event.map(Event::name)))?;
    write!(out, ",\"unit\":{}", json!(event.map(|event| humanize::unit(event.unit))))?;
    let qualities = Qualities::of(profile.stacks());
    let totals = totals(profile, profile.events(), total.samples, period(total, event), &qualities);
    for (key, value) in totals.as_object().into_iter().flatten() {
        write!(out, ",\"{key}\":")?;
        write_json(out, value)?;
    }
    if let Some(table) = options.metric_table(GroupBy::Function) {
        write!(out, ",\"metrics\":")?;
        write_json(out, &metrics::object(options, &table.whole))?;
    }
    write_rows(profile, options, GroupBy::Function, "functions", out)?;
    if options.group_by != GroupBy::Function {
        write_rows(profile, options, options.group_by, "groups", out)?;
    }
    write_stacks(profile, out)?;
    writeln!(out, "}}")
}

fn period(cost: Cost, event: Option<&Event>) -> Value {
    match event.map_or(0, Event::decimals) {
        0 => json!(cost.period),
        decimals => json!(cost.period as f64 / 10_f64.powi(decimals as i32)),
    }
}

fn totals(
    profile: &Profile,
    events: &[Event],
    samples: u64,
    period_sum: Value,
    qualities: &Qualities,
) -> Value {
    let facts = profile.facts();
    let core_types = profile.core_type_costs(profile.selected).into_iter().map(|(name, cost)| {
        json!({"name": name, "samples": cost.samples, "period_sum": period(cost, profile.event())})
    });
    let events = events.iter().map(|event| {
        json!({
            "name": event.name(),
            "samples": event.total.samples,
            "period_sum": period(event.total, Some(event)),
            "unit": humanize::unit(event.unit),
            "running_share": event.running_share(),
        })
    });
    json!({
        "samples": samples,
        "period_sum": period_sum,
        "unsampled_period": profile.event().map_or(0, Event::unsampled_period),
        "mmaps": facts.mmaps,
        "comms": facts.comms,
        "branch_entries": facts.branch_entries,
        "lost": profile.knows_losses().then_some(facts.lost),
        "shed": profile.knows_losses().then_some(facts.shed),
        "throttled": profile.knows_losses().then_some(facts.throttled),
        "skipped": facts.skipped,
        "finished": facts.finished,
        "events": events.collect::<Vec<_>>(),
        "core_types": core_types.collect::<Vec<_>>(),
        "stacks": {"complete": qualities.complete.samples, "inferred": qualities.inferred.samples, "truncated": qualities.truncated.samples},
        "truncation_reasons": qualities.reasons.iter().map(|&(why, n)| (why.into(), json!(n.samples))).collect::<Map<_, _>>(),
        "duration_seconds": facts.duration.map(|time| time.as_secs_f64()),
        "cpu_seconds": facts.cpu_time.map(|time| time.as_secs_f64()),
        "coverage": profile.coverage(),
        "frequency": facts.frequency,
        "whole_machine": facts.whole_machine,
        "command": facts.command,
        "properties": facts.properties.iter().map(|(name, value)| (name.clone(), json!(value))).collect::<Map<_, _>>(),
        "warnings": Vec::from_iter(facts.warnings.iter().map(Warning::as_str)),
    })
}

fn write_rows(
    profile: &Profile,
    options: &WriteOptions,
    by: GroupBy,
    key: &str,
    out: &mut Out,
) -> io::Result<()> {
    write!(out, ",\n\"{key}\":")?;
    let modules = profile.catalog.modules.items().iter();
    let languages: Vec<_> = modules.filter(|module| module.kind == ModuleKind::Runtime).collect();
    write_json_array(out, options.rows(profile, by, usize::MAX).0, |out, row| {
        let mut object = json!({"name": row.name()});
        if let Some(key) = by.detail_name() {
            let is_id = matches!(by, GroupBy::Thread | GroupBy::Process);
            object[key] =
                if is_id { json!(row.detail().parse::<u32>().ok()) } else { json!(row.detail()) };
        }
        if by == GroupBy::Function {
            let mut modules = languages.iter().filter(|module| module.name() == row.detail());
            object["language"] = json!(modules.find_map(|it| language_of(it.kind, it.name())));
        }
        for (key, cost) in [("self", row.self_cost()), ("total", row.total_cost())] {
            let (period, share) = (period(cost, profile.event()), options.share(cost, profile));
            object[key] = json!({"samples": cost.samples, "period": period, "share": share});
        }
        if options.metric_table(by).is_some() {
            object["metrics"] = metrics::object(options, &options.metric_values(by, &row));
        }
        write_json(out, &object)
    })
}

/// Stacks refer to frames by index, since spelling each out would take a hundred times the space.
fn write_stacks(profile: &Profile, out: &mut Out) -> io::Result<()> {
    let mut indices = vec![None; profile.catalog.frames.items().len()];
    let mut used = Vec::new();
    write!(out, ",\n\"call_stacks\":")?;
    write_json_array(out, profile.stacks(), |out, (stack, cost)| {
        let frames = profile.stacks.walk(stack.context().stack).map(|frame| {
            *indices[frame as usize].get_or_insert_with(|| {
                used.push(frame);
                used.len() - 1
            })
        });
        let thread = stack.thread();
        let known = |id: u32| (id != u32::MAX).then_some(id);
        let object = json!({
            "pid": known(thread.pid.get()),
            "tid": known(thread.tid.get()),
            "thread": thread.name(),
            "stack": humanize::quality(stack.quality()),
            "state": humanize::state(stack.state()),
            "label": stack.label(),
            "core_type": stack.core_type(),
            "samples": cost.samples,
            "period": period(cost, profile.event()),
            "frames": frames.collect::<Value>(),
        });
        write_json(out, &object)
    })?;
    write!(out, ",\n\"frames\":")?;
    write_json_array(out, used, |out, frame| {
        let frame = Frame::new(&profile.catalog, frame);
        let object = json!({
            "function": frame.function().name(),
            "module": frame.module().name(),
            "file": frame.file(),
            "line": frame.line(),
            "kernel": frame.module().kind() == ModuleKind::Kernel,
            "language": frame.language(),
            "inlined": frame.is_inlined(),
            "address": frame.address().map(|address| format!("{address:#x}")),
        });
        write_json(out, &object)
    })
}
