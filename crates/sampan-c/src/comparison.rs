//! Comparing profiles, and the gate of `sampan diff`.

use std::ffi::c_char;

use sampan::profile::{Change, Gate, Verdict};
use sampan::{CompareOptions, Comparison, Profile};

use crate::boundary::{Failure, Outcome, Strings, arguments, items};
use crate::profile::sampan_profile;
use crate::report::{read_options, sampan_report_options};
use crate::status::*;

/// The runs of two builds, and how to judge them.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sampan_compare_options {
    pub size: usize,
    pub old_runs: *const *const sampan_profile,
    pub old_count: usize,
    pub new_runs: *const *const sampan_profile,
    pub new_count: usize,
    /// The largest change, common to most functions, that may be the machine's. The default is 0.3.
    pub drift: f64,
    /// A change below this share of the whole program never counts. The default is 0.005.
    pub min_share: f64,
    /// Puts no change down to the machine, whatever `drift` is.
    pub no_drift: sampan_bool,
    /// Compares total costs, and not self costs.
    pub by_total: sampan_bool,
    /// Compares functions only with each other, for runs with different amounts of work.
    pub normalize: sampan_bool,
    /// Must be 0.
    pub reserved: u32,
}

/// Whether a change is real: one of `SAMPAN_VERDICT_*`.
pub type sampan_verdict = u32;

/// Noise would explain it, or it is too small to matter.
pub const SAMPAN_VERDICT_NOISE: sampan_verdict = 0;
/// It costs more.
pub const SAMPAN_VERDICT_WORSE: sampan_verdict = 1;
/// It costs less.
pub const SAMPAN_VERDICT_BETTER: sampan_verdict = 2;

/// How a cost changed. Costs are sums of periods, and with several runs the mean of a run.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sampan_change {
    pub size: usize,
    /// The function. It is empty for the whole program.
    pub name: *const c_char,
    pub module_name: *const c_char,
    pub old_cost: f64,
    pub new_cost: f64,
    /// It is 0.2 for 20% more, -1 for a function that is gone, and infinite for a new one.
    pub growth: f64,
    /// The largest growth, up or down, that noise would explain.
    pub noise: f64,
    pub verdict: sampan_verdict,
    /// It is 0.
    pub reserved: u32,
}

/// One of `SAMPAN_GATE_*`, which are the exit statuses of `sampan diff --fail-above`.
pub type sampan_gate_answer = u32;

/// Nothing grew by more than the limit.
pub const SAMPAN_GATE_PASS: sampan_gate_answer = 0;
/// Something did.
pub const SAMPAN_GATE_FAIL: sampan_gate_answer = 1;
/// These recordings cannot tell; more runs can.
pub const SAMPAN_GATE_UNDECIDED: sampan_gate_answer = 3;

/// Whether a build may pass.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sampan_gate {
    pub size: usize,
    /// Why, in a sentence for people.
    pub explanation: *const c_char,
    pub answer: sampan_gate_answer,
    /// It is 0.
    pub reserved: u32,
}

tagged!(sampan_compare_options, sampan_change, sampan_gate);

/// What changed between two builds. It never changes.
pub struct sampan_comparison {
    comparison: Comparison,
    strings: Strings,
}

impl sampan_comparison {
    fn new(old: &[Profile], new: &[Profile], options: &CompareOptions) -> Outcome<Self> {
        let comparison = Comparison::of_runs(old, new, options)?;
        Ok(Self { comparison, strings: Strings::default() })
    }

    fn describe(&self, name: &str, module: &str, change: Change) -> sampan_change {
        result!(sampan_change {
            name: self.strings.of(name),
            module_name: self.strings.of(module),
            old_cost: change.old_cost(),
            new_cost: change.new_cost(),
            growth: change.growth(),
            noise: change.noise(),
            verdict: match change.verdict() {
                Verdict::Worse => SAMPAN_VERDICT_WORSE,
                Verdict::Better => SAMPAN_VERDICT_BETTER,
                _ => SAMPAN_VERDICT_NOISE,
            },
            reserved: 0,
        })
    }
}

/// # Safety
///
/// `first` is null, or points to `count` handles that are null or valid.
unsafe fn runs(
    first: *const *const sampan_profile,
    count: usize,
    name: &str,
) -> Outcome<Vec<Profile>> {
    // SAFETY: as the caller promises.
    unsafe {
        let handles = items(first, count, name)?.iter();
        handles.map(|&run| Ok(arguments::handle(run, name)?.profile.clone())).collect()
    }
}

fn fraction(value: f64, name: &str) -> Outcome<f64> {
    if value >= 0.0 && value.is_finite() {
        return Ok(value);
    }
    Err(Failure::invalid(format!("`{name}` is {value}; give a fraction, such as 0.05 for 5%")))
}

/// Compares one run with another.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_comparison_new(
    old_run: *const sampan_profile,
    new_run: *const sampan_profile,
    comparison: *mut *mut sampan_comparison,
) -> sampan_status {
    call!(handle(old_run), handle(new_run), new(comparison) => {
        let [old, new] = [old_run, new_run].map(|run| std::slice::from_ref(&run.profile));
        comparison.give(sampan_comparison::new(old, new, &CompareOptions::new())?)
    })
}

/// Compares several runs with several others, which also tells how much runs differ by themselves.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_comparison_new_with(
    options: *const sampan_compare_options,
    comparison: *mut *mut sampan_comparison,
) -> sampan_status {
    call!(options(options), new(comparison) => {
        reserved(options.reserved)?;
        // SAFETY: the caller promises that its pointers are null or valid.
        let (old, new) = unsafe {
            let old = runs(options.old_runs, options.old_count, "old_runs")?;
            (old, runs(options.new_runs, options.new_count, "new_runs")?)
        };
        let settings = CompareOptions::new()
            .maybe(nonzero(fraction(options.drift, "drift")?), CompareOptions::drift)
            .maybe((options.no_drift != 0).then_some(0.0), CompareOptions::drift)
            .maybe(nonzero(fraction(options.min_share, "min_share")?), CompareOptions::min_share)
            .by_total(options.by_total != 0)
            .normalize(options.normalize != 0);
        comparison.give(sampan_comparison::new(&old, &new, &settings)?)
    })
}

/// Whether anything grew by more than this part of its own cost: 0.05 for 5%.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_comparison_gate(
    comparison: *const sampan_comparison,
    growth: f64,
    gate: *mut sampan_gate,
) -> sampan_status {
    call!(handle(comparison), result(gate) => {
        let (it, growth) = (&comparison.comparison, fraction(growth, "growth")?);
        gate.fill(result!(sampan_gate {
            explanation: comparison.strings.of(it.explain_gate(growth)),
            answer: match it.gate(growth) {
                Gate::Pass => SAMPAN_GATE_PASS,
                Gate::Fail => SAMPAN_GATE_FAIL,
                _ => SAMPAN_GATE_UNDECIDED,
            },
            reserved: 0,
        }))
    })
}

/// The change of the whole program.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_comparison_total(
    comparison: *const sampan_comparison,
    change: *mut sampan_change,
) -> sampan_status {
    call!(handle(comparison), result(change) => {
        change.fill(comparison.describe("", "", comparison.comparison.total()))
    })
}

/// The change of a function: real changes first, and the largest of them first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_comparison_get_function(
    comparison: *const sampan_comparison,
    index: usize,
    change: *mut sampan_change,
) -> sampan_status {
    call!(handle(comparison), result(change) => {
        let (function, found) = comparison.comparison.functions().nth(index).ok_or(Failure::END)?;
        change.fill(comparison.describe(function.name(), function.module(), found))
    })
}

/// Writes "text", "svg", "json" or "csv" to a descriptor, which stays open.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_comparison_write(
    comparison: *const sampan_comparison,
    options: *const sampan_report_options,
    fd: i32,
) -> sampan_status {
    call!(handle(comparison), options(options), descriptor(fd) => {
        // SAFETY: the caller promises that its pointers are null or valid.
        let (format, options) = unsafe { read_options(&options) }?;
        Ok(comparison.comparison.write(format, &options, &*fd)?)
    })
}

/// Frees it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_comparison_free(
    comparison: *mut sampan_comparison,
) -> sampan_status {
    free!(comparison)
}
