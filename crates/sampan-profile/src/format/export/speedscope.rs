//! The `speedscope` format: sampled profiles, one of all threads and one of each.

use std::cmp::Reverse;
use std::io::{self, Write};

use rustc_hash::FxHashMap;
use sampan_data::StackQuality;
use serde_json::{Value, json};

use crate::format::escape::{write_json, write_json_array};
use crate::format::{Out, humanize};
use crate::model::interner::Interner;
use crate::{Profile, Stack, Thread, Unit, WriteOptions};

/// The format spells out the stack of each sample, so beyond this many the order in time is given up for sums.
const MOST_SINGLE_SAMPLES: usize = 200_000;

/// A stack and its weight.
type Weighted<'a> = (Stack<'a>, u64);

pub(crate) fn write(profile: &Profile, options: &WriteOptions, out: &mut Out) -> io::Result<()> {
    let sums = || profile.stacks().map(|(stack, cost)| (stack, cost.period)).collect::<Vec<_>>();
    let samples = if profile.timed_rows().nth(MOST_SINGLE_SAMPLES).is_none() {
        let timed = profile.timed_rows().map(|row| (row.entry, row.period));
        let all = timed.chain(profile.untimed_costs().map(|(id, cost)| (id, cost.period)));
        all.map(|(id, weight)| (Stack::new(profile, id), weight)).collect()
    } else {
        sums()
    };
    let mut threads = FxHashMap::<&Thread, Vec<Weighted>>::default();
    for (stack, weight) in samples {
        threads.entry(stack.thread()).or_default().push((stack, weight));
    }
    let mut parts: Vec<_> =
        threads.into_iter().map(|(thread, samples)| (thread_title(thread), samples)).collect();
    parts.sort_by_cached_key(|(title, samples)| (Reverse(sum(samples)), title.clone()));
    if parts.len() != 1 {
        parts.insert(0, ("All threads".into(), sums()));
    }

    write!(
        out,
        r#"{{"$schema":"https://www.speedscope.app/file-format-schema.json","exporter":"sampan","name":"#
    )?;
    write_json(out, &json!(options.title_for(profile)))?;
    write!(out, r#","activeProfileIndex":0,"shared":{{"frames":"#)?;
    // Whatever a filter removed stays out of the file.
    let mut used = Interner::default();
    for entry in profile.selected_entries() {
        for frame in profile.stacks.walk(entry.context.stack) {
            used.intern(profile.catalog.frames[frame].function);
        }
    }
    let catalog = &*profile.catalog;
    let functions = used.items().iter().map(|id| {
        let function = &catalog.functions[*id];
        match catalog.definitions.get(id) {
            Some(&(file, line)) => {
                json!({"name": *function.name, "file": *catalog.files[file], "line": line})
            }
            None => json!({"name": *function.name, "file": *function.module}),
        }
    });
    write_json_array(out, functions.chain([json!({"name": "[truncated]"})]), |out, frame| {
        write_json(out, &frame)
    })?;
    write!(out, r#"}},"profiles":"#)?;
    write_json_array(out, parts, |out, (title, samples)| {
        write_part(profile, &used, &title, &samples, out)
    })?;
    writeln!(out, "}}")
}

fn thread_title(thread: &Thread) -> String {
    if thread.tid.get() == u32::MAX {
        thread.name().into()
    } else {
        format!("{} ({})", thread.name(), thread.tid)
    }
}

fn sum(samples: &[Weighted]) -> u64 {
    samples.iter().fold(0, |sum, (_, weight)| sum.saturating_add(*weight))
}

fn write_part(
    profile: &Profile,
    used: &Interner<u32>,
    title: &str,
    samples: &[Weighted],
    out: &mut Out,
) -> io::Result<()> {
    let event = profile.event();
    let known = event.filter(|event| event.unit != Unit::Count);
    let unit = known.map_or("none", |event| humanize::unit(event.unit));
    let end = humanize::exact(sum(samples), event);
    write!(out, r#"{{"type":"sampled","unit":"{unit}","startValue":0,"endValue":{end},"name":"#)?;
    write_json(out, &Value::from(title))?;
    write!(out, r#","samples":"#)?;
    let truncated = used.items().len() as u32;
    let mut frames = Vec::new();
    write_json_array(out, samples, |out, (stack, _)| {
        frames.clear();
        let walk = profile.stacks.walk(stack.context().stack);
        frames.extend(walk.filter_map(|frame| used.find(&profile.catalog.frames[frame].function)));
        frames.extend(matches!(stack.quality(), StackQuality::Truncated(_)).then_some(truncated));
        frames.reverse();
        Ok(serde_json::to_writer(out, &frames)?)
    })?;
    write!(out, r#","weights":"#)?;
    write_json_array(out, samples, |out, (_, weight)| {
        out.write_all(humanize::exact(*weight, event).as_bytes())
    })?;
    write!(out, "}}")
}
