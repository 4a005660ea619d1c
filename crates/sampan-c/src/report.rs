//! Filtering and merging profiles, and writing them in the formats of `sampan report`.

use std::ffi::c_char;
use std::fs;
use std::io::Write;
use std::ops::Bound;
use std::time::Duration;

use sampan::profile::Weight;
use sampan::{Format, MetricReport, Query, WriteOptions};

use crate::boundary::{Failure, Outcome, optional_text, texts};
use crate::profile::sampan_profile;
use crate::status::*;
use crate::target::id;

/// Which samples to keep, and how to reshape their stacks. In names, `*` stands for any text.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sampan_query {
    pub size: usize,
    /// The event that the result speaks of.
    pub event: *const c_char,
    pub process_name: *const c_char,
    pub thread_name: *const c_char,
    /// Keeps the samples taken in this binary. "kernel" stands for all kernel code.
    pub module_name: *const c_char,
    /// Keeps the samples in this named region.
    pub label: *const c_char,
    /// Keeps the stacks that pass through this function.
    pub focus: *const c_char,
    /// Drops the stacks that pass through this function.
    pub exclude: *const c_char,
    /// Removes this function from every stack.
    pub hide: *const c_char,
    /// The span to keep, counted from the first sample. A wait counts with its part within.
    /// Needs the option `keep_samples`.
    pub from_ns: u64,
    pub until_ns: u64,
    pub pid: i32,
    pub tid: i32,
    /// Leaves each function on a stack once.
    pub fold_recursion: sampan_bool,
    /// Must be 0.
    pub reserved: u32,
    /// Keeps what ran on this kind of core of a hybrid CPU, such as "cpu_core" or "atom".
    pub core_type: *const c_char,
}

/// How to write a profile. A format ignores what does not concern it.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sampan_report_options {
    pub size: usize,
    /// "text" (the default), "tree", "callers", "folded", "svg", "html", "json", "csv", "pprof",
    /// "firefox", "speedscope", "info" or "info-json".
    pub format: *const c_char,
    /// The rows: "function" (the default), "module", "file", "line", "thread", "process", "label", "state"
    /// or "core-type".
    pub group_by: *const c_char,
    pub title: *const c_char,
    /// The function that "callers" shows, in place of the top ones.
    pub function: *const c_char,
    /// The most rows.
    pub limit: usize,
    /// Shortens names so that lines of text fit this many columns.
    pub width: usize,
    /// Leaves out what is below this share, from 0 to 1. The default is 0.005 for "tree", else 0.
    pub min_share: f64,
    /// Each sample weighs one, and not its period.
    pub by_samples: sampan_bool,
    /// Orders rows by total cost, and not by self cost.
    pub by_total: sampan_bool,
    /// Starts from the innermost frame.
    pub inverted: sampan_bool,
    /// Makes "html" hold the source text around each line that has samples.
    pub source: sampan_bool,
    /// Makes "text" short.
    pub brief: sampan_bool,
    /// Colours text for a terminal.
    pub color: sampan_bool,
    /// Keeps command-line arguments, which may hold secrets, in all formats. By default only
    /// "text", "tree", "callers" and "info" have them.
    pub arguments: sampan_bool,
    /// Must be 0.
    pub reserved: u32,
    /// Further columns of a profile's "text", "csv" and "json", such as "ipc=instructions/cycles".
    pub metrics: *const *const c_char,
    pub metric_count: usize,
}

tagged!(sampan_query, sampan_report_options);

/// # Safety
///
/// The pointers in `query` are null or valid.
unsafe fn read_query(query: &sampan_query) -> Outcome<Query> {
    reserved(query.reserved)?;
    // SAFETY: as the caller promises.
    let named = unsafe {
        Query::new()
            .maybe(optional_text(query.event, "event")?, Query::event)
            .maybe(optional_text(query.process_name, "process_name")?, Query::process_named)
            .maybe(optional_text(query.thread_name, "thread_name")?, Query::thread_named)
            .maybe(optional_text(query.module_name, "module_name")?, Query::module)
            .maybe(optional_text(query.core_type, "core_type")?, Query::core_type)
            .maybe(optional_text(query.label, "label")?, Query::label)
            .maybe(optional_text(query.focus, "focus")?, Query::focus)
            .maybe(optional_text(query.exclude, "exclude")?, Query::exclude)
            .maybe(optional_text(query.hide, "hide")?, Query::hide)
    };
    let span = nonzero((query.from_ns, query.until_ns)).map(|(from, until)| {
        let [from, end] = [from, until].map(Duration::from_nanos);
        (Bound::Included(from), if until == 0 { Bound::Unbounded } else { Bound::Excluded(end) })
    });
    Ok(named
        .maybe(span, Query::time)
        .maybe(nonzero(id(query.pid)?), Query::process)
        .maybe(nonzero(id(query.tid)?), Query::thread)
        .fold_recursion(query.fold_recursion != 0))
}

/// # Safety
///
/// The pointers in `options` are null or valid.
pub(crate) unsafe fn read_options(
    options: &sampan_report_options,
) -> Outcome<(Format, WriteOptions)> {
    reserved(options.reserved)?;
    // SAFETY: as the caller promises.
    let (format, group_by, named) = unsafe {
        let named = WriteOptions::new()
            .maybe(optional_text(options.title, "title")?, WriteOptions::title)
            .maybe(optional_text(options.function, "function")?, WriteOptions::function);
        let format = optional_text(options.format, "format")?;
        (format, optional_text(options.group_by, "group_by")?, named)
    };
    let share = options.min_share;
    if !(0.0..=1.0).contains(&share) {
        return Err(Failure::invalid(format!("`min_share` is {share}; give one from 0 to 1")));
    }
    let all = named
        .maybe(group_by.map(str::parse).transpose()?, WriteOptions::group_by)
        .maybe(nonzero(options.limit), WriteOptions::limit)
        .maybe(nonzero(options.width), WriteOptions::width)
        .maybe(nonzero(share), WriteOptions::min_share)
        .weight(if options.by_samples != 0 { Weight::Samples } else { Weight::Period })
        .by_total(options.by_total != 0)
        .inverted(options.inverted != 0)
        .source(options.source != 0)
        .arguments(options.arguments != 0)
        .brief(options.brief != 0)
        .color(options.color != 0);
    Ok((format.map(str::parse).transpose()?.unwrap_or_default(), all))
}

/// # Safety
///
/// The pointers in `options` are null or valid.
unsafe fn write(
    profile: &sampan_profile,
    options: &sampan_report_options,
    out: &mut dyn Write,
) -> Outcome {
    // SAFETY: as the caller promises.
    let (metrics, (format, options)) = unsafe {
        (texts(options.metrics, options.metric_count, "metrics")?, read_options(options)?)
    };
    Ok(MetricReport::new(&profile.profile, metrics)?.write(format, &options, out)?)
}

/// The part of a profile that the query asks for.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_profile_filter(
    profile: *const sampan_profile,
    query: *const sampan_query,
    filtered: *mut *mut sampan_profile,
) -> sampan_status {
    call!(handle(profile), options(query), new(filtered) => {
        // SAFETY: the caller promises that its pointers are null or valid.
        filtered.give(profile.profile.filter(&unsafe { read_query(&query) }?)?.into())
    })
}

/// The sum of two profiles, which may come from different runs, builds or machines.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_profile_merge(
    first: *const sampan_profile,
    second: *const sampan_profile,
    merged: *mut *mut sampan_profile,
) -> sampan_status {
    call!(handle(first), handle(second), new(merged) => {
        let mut sum = first.profile.clone();
        sum.merge(&second.profile);
        merged.give(sum.into())
    })
}

/// Writes a report into a file, in the format that its name implies, such as "flame.svg".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_profile_save(
    profile: *const sampan_profile,
    path: *const c_char,
) -> sampan_status {
    call!(handle(profile), path(path) => {
        let format = Format::for_path(path).ok_or_else(|| {
            let cure = "end it in .txt, .svg, .html, .folded, .json, .csv or .pb.gz";
            Failure::invalid(format!("the name {path:?} implies no format; {cure}"))
        })?;
        let mut report = Vec::new();
        profile.profile.write(format, &WriteOptions::new(), &mut report)?;
        fs::write(path, report).map_err(|error| Failure::io(&format!("write {path:?}"), &error))
    })
}

/// Writes a report to a descriptor, which stays open.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_profile_write(
    profile: *const sampan_profile,
    options: *const sampan_report_options,
    fd: i32,
) -> sampan_status {
    call!(handle(profile), options(options), descriptor(fd) => {
        // SAFETY: the caller promises that its pointers are null or valid.
        unsafe { write(profile, &options, &mut &*fd) }
    })
}

/// Writes a report into memory from `malloc`, which is yours to `free`.
/// A zero follows its `length` bytes, so a format that is text is also a string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sampan_profile_render(
    profile: *const sampan_profile,
    options: *const sampan_report_options,
    report: *mut *mut c_char,
    length: *mut usize,
) -> sampan_status {
    call!(handle(profile), options(options), new(report), place(length) => {
        let mut bytes = Vec::new();
        // SAFETY: the caller promises that its pointers are null or valid.
        unsafe { write(profile, &options, &mut bytes) }?;
        bytes.push(0);
        // SAFETY: `malloc` has no conditions.
        let copy = unsafe { libc::malloc(bytes.len()) }.cast::<u8>();
        if copy.is_null() {
            return Err(Failure::new(SAMPAN_ERROR_EXHAUSTED, "there is no memory for the report"));
        }
        // SAFETY: it is new, and has room for them.
        unsafe { copy.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        report.set(copy.cast()).and(length.set(bytes.len() - 1))
    })
}
