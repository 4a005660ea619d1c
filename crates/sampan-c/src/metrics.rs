//! Top-down trees, and the list of this machine's metrics.

use std::ffi::c_char;

use sampan::{MetricList, MetricListBuilder, TopDown, Warning};

use crate::boundary::{Failure, Outcome, Strings, lock, optional_path, optional_text};
use crate::counters::sampan_counters;
use crate::counts::sampan_counts;
use crate::status::*;

/// What became of one core type's issue slots. Its texts are empty where a share is unknown.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sampan_top_down {
    pub size: usize,
    /// Such as "cpu_core". It is empty unless the CPU is a hybrid.
    pub core_type: *const c_char,
    /// The name of the node that matters most.
    pub bottleneck: *const c_char,
    /// A sentence on what that means for the program.
    pub meaning: *const c_char,
    /// The event to sample in order to find the code behind it.
    pub event_to_record: *const c_char,
    pub node_count: usize,
    /// On a hybrid CPU, the share of the target's time on this core type, from 0 to 1. Otherwise NaN.
    pub time_share: f64,
    /// Why no bottleneck is named, where the shares are no ground for one.
    pub why_no_bottleneck: *const c_char,
}

/// One share of a top-down tree. Each node of the first level is followed by its children.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sampan_top_down_node {
    pub size: usize,
    pub name: *const c_char,
    /// Its share of all slots, or NaN.
    pub percent: f64,
    /// 1 or 2.
    pub level: u32,
    pub bottleneck: sampan_bool,
}

/// Which metrics to list.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sampan_metric_list_options {
    pub size: usize,
    /// A group, a glob for whole names, or a word of a name or a description.
    pub pattern: *const c_char,
    /// Adds the metrics of a file in perf's JSON form.
    pub metrics_file: *const c_char,
    /// Also lists the metrics whose events this machine lacks.
    pub include_unavailable: sampan_bool,
    /// Lists only the metrics of units outside the cores, or only the others. The default is both.
    pub machine_wide: sampan_choice,
}

/// One metric of a list. On a hybrid CPU there is one for each core type that has it.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sampan_listed_metric {
    pub size: usize,
    /// The name to give in `metric_groups`.
    pub name: *const c_char,
    /// The groups that it is in, with commas between them.
    pub groups: *const c_char,
    pub description: *const c_char,
    pub unit: *const c_char,
    pub formula: *const c_char,
    /// It is empty unless the CPU is a hybrid.
    pub core_type: *const c_char,
    /// Why this user cannot count it, and the cure.
    pub why_unavailable: *const c_char,
    pub available: sampan_bool,
    /// It comes from units outside the cores, which count the whole machine and need privilege.
    pub machine_wide: sampan_bool,
}

tagged!(sampan_top_down, sampan_top_down_node, sampan_metric_list_options, sampan_listed_metric);

/// The metrics that a search found.
pub struct sampan_metric_list {
    metrics: Vec<sampan::ListedMetric>,
    warnings: Vec<Warning>,
    strings: Strings,
}

impl sampan_metric_list {
    fn of(search: &MetricListBuilder, machine_wide: Option<bool>) -> Outcome<Self> {
        let list = search.list()?;
        let mut metrics = list.metrics().to_vec();
        metrics.retain(|it| machine_wide.is_none_or(|wanted| it.is_machine_wide() == wanted));
        Ok(Self { metrics, warnings: list.warnings().to_vec(), strings: Strings::default() })
    }
}

fn tree_at(counters: &sampan_counters, counts: &sampan_counts, index: usize) -> Outcome<TopDown> {
    lock(&counters.counters)?.top_down(&counts.counts).into_iter().nth(index).ok_or(Failure::END)
}

/// The top-down tree of a core type that ran, for `counts` of counters with the metric group "topdown".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_counters_get_top_down(
    counters: *const sampan_counters,
    counts: *const sampan_counts,
    index: usize,
    tree: *mut sampan_top_down,
) -> sampan_status {
    call!(handle(counters), handle(counts), result(tree) => {
        let found = tree_at(counters, counts, index)?;
        let text = |text: Option<&str>| counters.strings.of(text.unwrap_or_default());
        tree.fill(result!(sampan_top_down {
            core_type: text(found.core_type()),
            bottleneck: text(found.bottleneck().map(|node| node.metric().name())),
            meaning: text(found.meaning()),
            event_to_record: text(found.event_to_record()),
            node_count: found.nodes().len(),
            time_share: found.time_share().unwrap_or(f64::NAN),
            why_no_bottleneck: text(found.why_no_bottleneck()),
        }))
    })
}

/// A node of the tree at `tree_index`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_counters_get_top_down_node(
    counters: *const sampan_counters,
    counts: *const sampan_counts,
    tree_index: usize,
    index: usize,
    node: *mut sampan_top_down_node,
) -> sampan_status {
    call!(handle(counters), handle(counts), result(node) => {
        let tree = tree_at(counters, counts, tree_index)?;
        let found = tree.nodes().get(index).ok_or(Failure::END)?;
        node.fill(result!(sampan_top_down_node {
            name: counters.strings.of(found.metric().name()),
            percent: found.percent().unwrap_or(f64::NAN),
            level: found.level(),
            bottleneck: tree.bottleneck().is_some_and(|it| std::ptr::eq(it, found)).into(),
        }))
    })
}

/// Lists the metrics that this machine has.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_metric_list_new(
    list: *mut *mut sampan_metric_list,
) -> sampan_status {
    call!(new(list) => list.give(sampan_metric_list::of(&MetricList::builder(), None)?))
}

/// Lists the metrics that the options choose.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_metric_list_new_with(
    options: *const sampan_metric_list_options,
    list: *mut *mut sampan_metric_list,
) -> sampan_status {
    call!(options(options), new(list) => {
        // SAFETY: the caller promises that each is null or valid.
        let (pattern, file) = unsafe {
            (optional_text(options.pattern, "pattern")?, optional_path(options.metrics_file))
        };
        let search = MetricList::builder()
            .maybe(pattern, MetricListBuilder::matching)
            .maybe(file, MetricListBuilder::metrics_file)
            .include_unavailable(options.include_unavailable != 0);
        list.give(sampan_metric_list::of(&search, choice(options.machine_wide, "machine_wide")?)?)
    })
}

/// A metric of the list.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_metric_list_get(
    list: *const sampan_metric_list,
    index: usize,
    metric: *mut sampan_listed_metric,
) -> sampan_status {
    call!(handle(list), result(metric) => {
        let (found, strings) = (list.metrics.get(index).ok_or(Failure::END)?, &list.strings);
        metric.fill(result!(sampan_listed_metric {
            name: strings.of(found.name()),
            groups: strings.of(found.groups().join(",")),
            description: strings.of(found.description()),
            unit: strings.of(found.unit()),
            formula: strings.of(found.formula()),
            core_type: strings.of(found.core_type().unwrap_or_default()),
            why_unavailable: strings.of(found.why_unavailable().unwrap_or_default()),
            available: found.is_available().into(),
            machine_wide: found.is_machine_wide().into(),
        }))
    })
}

/// A sentence on why the list is shorter than on other machines.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_metric_list_get_warning(
    list: *const sampan_metric_list,
    index: usize,
    warning: *mut *const c_char,
) -> sampan_status {
    call!(handle(list), place(warning) => warning.set(list.strings.at(&list.warnings, index)?))
}

/// Frees the list.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_metric_list_free(list: *mut sampan_metric_list) -> sampan_status {
    free!(list)
}
