//! A profile and its queries.

use std::collections::HashMap;
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::path::PathBuf;

use pyo3::prelude::*;
use sampan::annotate::{Annotation, Annotator};
use sampan::profile::{Cost, Event, Frame, FunctionCost, GroupBy, ModuleKind, NodeKind, Unit};
use sampan::{MetricReport, Query};

use crate::failure::{Failure, Outcome};
use crate::job::patiently;
use crate::options::{Options, apply, choose};
use crate::value::{STATES, Value, list, row};
use crate::{column, report};

#[pyclass(frozen, module = "sampan._sampan")]
pub struct Profile(pub sampan::Profile);

impl Profile {
    fn ask(
        &self,
        py: Python<'_>,
        question: impl FnOnce(&sampan::Profile) -> Outcome<Value> + Send + 'static,
    ) -> PyResult<Value> {
        let profile = self.0.clone();
        patiently(py, move || question(&profile))
    }
}

#[pymethods]
impl Profile {
    fn events(&self) -> Value {
        list(self.0.events().iter().map(describe_event))
    }

    fn event(&self) -> Option<Value> {
        self.0.event().map(describe_event)
    }

    fn total(&self) -> Value {
        row! { samples: self.0.total().samples(), period: self.0.total().period() }
    }

    fn facts(&self) -> Value {
        let facts = self.0.facts();
        row! {
            lost: facts.lost,
            shed: facts.shed,
            throttled: facts.throttled,
            branch_entries: facts.branch_entries,
            skipped: facts.skipped,
            duration: facts.duration,
            cpu_time: facts.cpu_time,
            coverage: self.0.coverage(),
            frequency: facts.frequency,
            finished: facts.finished,
            whole_machine: facts.whole_machine,
            command: facts.command.as_ref(),
            properties: list(facts.properties.iter().map(|(name, value)| list([name, value]))),
            warnings: list(&facts.warnings),
        }
    }

    fn functions(&self, py: Python<'_>, options: Options<'_>) -> PyResult<Value> {
        let name = options.get::<String>("name")?;
        let count = options.get("count")?.unwrap_or(usize::MAX);
        let by_total = options.flag("by_total")?;
        self.ask(py, move |profile| {
            let mut costs = match name {
                Some(name) => profile.find_functions(&name)?,
                None => profile.functions(),
            };
            if by_total {
                let rank = |cost: Cost| std::cmp::Reverse((cost.period(), cost.samples()));
                costs.sort_by_key(|cost| rank(cost.total_cost()));
            }
            Ok(list(costs.iter().take(count).map(|cost| describe_function(cost, profile))))
        })
    }

    /// The callers and callees of the costliest function with this name.
    fn calls(&self, py: Python<'_>, name: String) -> PyResult<Value> {
        self.ask(py, move |profile| {
            let calls = profile.calls(costliest(profile, &name)?.function());
            let describe = |costs: &[FunctionCost<'_>]| {
                list(costs.iter().map(|cost| describe_function(cost, profile)))
            };
            Ok(row! {
                callers: describe(calls.as_ref().map_or(&[], |calls| calls.callers())),
                callees: describe(calls.as_ref().map_or(&[], |calls| calls.callees())),
            })
        })
    }

    fn groups(&self, py: Python<'_>, options: Options<'_>) -> PyResult<Value> {
        let by: GroupBy = options.required::<String>("by")?.parse().map_err(Failure::from)?;
        let metrics = options.each::<String>("metrics")?;
        self.ask(py, move |profile| {
            let report = MetricReport::new(profile, metrics)?;
            let named = |values: &[Option<f64>]| {
                let pairs = report.names().zip(values);
                list(pairs.map(|(name, &value)| list([Value::from(name), value.into()])))
            };
            Ok(list(report.rows(by).iter().map(|row| {
                let group = row.group();
                let names = row! {
                    name: group.name(),
                    detail: group.detail(),
                    self_metrics: named(row.self_values()),
                    total_metrics: named(row.total_values()),
                };
                with_costs(names, group.self_cost(), group.total_cost(), profile)
            })))
        })
    }

    /// The distinct frames, and the stacks, which refer to them by index.
    fn stacks(&self, py: Python<'_>) -> PyResult<Value> {
        self.ask(py, |profile| {
            let (mut frames, mut known, mut stacks) = (Vec::new(), HashMap::new(), Vec::new());
            for (stack, cost) in profile.stacks() {
                let indices = stack.frames().map(|it| {
                    let key = (it.function(), it.address(), it.file(), it.line(), it.is_inlined());
                    *known.entry(key).or_insert_with(|| {
                        frames.push(describe_frame(it));
                        frames.len() - 1
                    })
                });
                stacks.push(row! {
                    frames: list(indices),
                    pid: stack.thread().pid(),
                    tid: stack.thread().tid(),
                    thread: stack.thread().name(),
                    quality: stack.quality(),
                    state: stack.state(),
                    label: stack.label(),
                    core_type: stack.core_type(),
                    samples: cost.samples(),
                    period: cost.period(),
                });
            }
            Ok(row! { frames: list(frames), stacks: list(stacks) })
        })
    }

    /// The nodes, each before its children. Nesting them would take as much stack as the tree is deep.
    fn tree(&self, py: Python<'_>, inverted: bool, threads: bool) -> PyResult<Value> {
        self.ask(py, move |profile| {
            let tree = match (inverted, threads) {
                (true, _) => profile.inverted_tree(),
                (false, true) => profile.tree(),
                (false, false) => profile.merged_tree(),
            };
            let (mut nodes, mut waiting) = (Vec::new(), vec![(tree.root(), None::<usize>)]);
            while let Some((node, parent)) = waiting.pop() {
                let children: Vec<_> = node.children().collect();
                waiting.extend(children.into_iter().rev().map(|child| (child, Some(nodes.len()))));
                let kind = match node.kind() {
                    NodeKind::Root => "root",
                    NodeKind::Process => "process",
                    NodeKind::Thread => "thread",
                    NodeKind::Truncated => "truncated",
                    NodeKind::Function => "function",
                    NodeKind::Wait => "wait",
                    _ => "other",
                };
                let names = row! {
                    name: node.name(),
                    kind: kind,
                    module: node.function().map(|function| function.module()),
                    depth: node.depth(),
                    parent: parent,
                };
                nodes.push(with_costs(names, node.self_cost(), node.total_cost(), profile));
            }
            Ok(list(nodes))
        })
    }

    fn samples(&self, py: Python<'_>) -> PyResult<Value> {
        self.ask(py, column::of_samples)
    }

    fn filter(&self, py: Python<'_>, options: Options<'_>) -> PyResult<Value> {
        let query = query(&options)?;
        self.ask(py, move |profile| Ok(profile.filter(&query)?.into()))
    }

    fn merge(&self, py: Python<'_>, others: Vec<Py<Profile>>) -> PyResult<Value> {
        let others: Vec<_> = others.iter().map(|other| other.get().0.clone()).collect();
        self.ask(py, move |profile| {
            let mut merged = profile.clone();
            others.iter().for_each(|other| merged.merge(other));
            Ok(merged.into())
        })
    }

    fn annotate(&self, py: Python<'_>, options: Options<'_>) -> PyResult<Value> {
        let name: String = options.required("function")?;
        let folders = options.each::<PathBuf>("source_folders")?;
        let mut annotator = folders.into_iter().fold(Annotator::new(), Annotator::source_folder);
        apply!(annotator, options, symfs: PathBuf);
        self.ask(py, move |profile| {
            let function = costliest(profile, &name)?.function();
            let annotation = annotator.annotate(profile, function)?;
            Ok(describe_annotation(function.name(), &annotation, profile))
        })
    }

    fn report(&self, py: Python<'_>, options: Options<'_>) -> PyResult<Value> {
        let (format, settings) = report::settings(&options)?;
        let metrics = options.each::<String>("metrics")?;
        self.ask(py, move |profile| {
            let with_metrics = MetricReport::new(profile, metrics)?;
            report::render(format, |out| with_metrics.write(format, &settings, out))
        })
    }
}

fn costliest<'a>(profile: &'a sampan::Profile, name: &str) -> Outcome<FunctionCost<'a>> {
    let found = profile.find_functions(name)?.into_iter().next();
    found.ok_or_else(|| Failure::invalid(format!("no function matches {name:?}")))
}

pub fn query(options: &Options<'_>) -> PyResult<Query> {
    type Add<T> = fn(Query, T) -> Query;
    let mut query = Query::new();
    apply!(query, options, event: String, fold_recursion: bool);
    let by_name: [(_, Add<String>); 8] = [
        ("process", Query::process_named),
        ("thread", Query::thread_named),
        ("module", Query::module),
        ("core_type", Query::core_type),
        ("label", Query::label),
        ("focus", Query::focus),
        ("exclude", Query::exclude),
        ("hide", Query::hide),
    ];
    for (name, add) in by_name {
        query = options.each(name)?.into_iter().fold(query, add);
    }
    let by_number: [(_, Add<u32>); 3] =
        [("pid", Query::process), ("tid", Query::thread), ("cpu", Query::cpu)];
    for (name, add) in by_number {
        query = options.each(name)?.into_iter().fold(query, add);
    }
    for state in options.each::<String>("state")? {
        query = query.state(choose("state", &state, &STATES)?);
    }
    let (start, end) = (options.duration("start")?, options.duration("end")?);
    if start.or(end).is_some() {
        query = query.time((start.map_or(Unbounded, Included), end.map_or(Unbounded, Excluded)));
    }
    Ok(query)
}

pub fn describe_event(event: &Event) -> Value {
    let unit = match event.unit() {
        Unit::Nanoseconds => "nanoseconds",
        Unit::Bytes => "bytes",
        _ => "count",
    };
    row! {
        name: event.name(),
        unit: unit,
        decimals: event.decimals(),
        running_share: event.running_share(),
        samples: event.total().samples(),
        period: event.total().period(),
    }
}

pub fn describe_frame(frame: Frame<'_>) -> Value {
    row! {
        function: frame.function().name(),
        module: frame.module().name(),
        address: frame.address(),
        file: frame.file(),
        line: frame.line(),
        inlined: frame.is_inlined(),
        kernel: frame.module().kind() == ModuleKind::Kernel,
        language: frame.language(),
    }
}

fn describe_function(cost: &FunctionCost<'_>, profile: &sampan::Profile) -> Value {
    let function = cost.function();
    let names = row! { name: function.name(), module: function.module(), kind: function.kind(), language: function.language() };
    with_costs(names, cost.self_cost(), cost.total_cost(), profile)
}

fn with_costs(names: Value, own: Cost, total: Cost, profile: &sampan::Profile) -> Value {
    names.with(row! {
        self_samples: own.samples(),
        self_period: own.period(),
        self_share: own.share_of(profile.total()),
        total_samples: total.samples(),
        total_period: total.period(),
        total_share: total.share_of(profile.total()),
    })
}

fn describe_annotation(name: &str, annotation: &Annotation, profile: &sampan::Profile) -> Value {
    let lines = annotation.files().iter().flat_map(|file| {
        file.lines().iter().map(|line| {
            let names = row! { file: file.path(), line: line.number(), text: line.text() };
            with_costs(names, line.self_cost(), line.total_cost(), profile)
        })
    });
    let instructions = annotation.code().iter().flat_map(|code| {
        code.instructions().iter().map(|at| {
            let names = row! {
                symbol: code.symbol(),
                module: code.module().name(),
                address: at.address(),
                text: at.text(),
                file: at.file(),
                line: at.line(),
            };
            with_costs(names, at.self_cost(), at.total_cost(), profile)
        })
    });
    row! {
        function: name,
        lines: list(lines),
        instructions: list(instructions),
        notes: list(annotation.warnings()),
    }
}
