//! Reads metrics and events in perf's JSON: what `perf list --json` prints, and its `pmu-events` files.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde_json::{Deserializer, Value};

use super::category::Category;
use super::definition::{Definition, Definitions, Encoding};
use crate::{Error, ErrorKind, Result};

/// `perf list --json` prints a few megabytes for the largest CPUs.
const LARGEST_FILE: u64 = 64 << 20;

/// The fields of an event in `pmu-events`, and the terms that they stand for in sysfs.
const TERMS: [(&str, &str); 16] = [
    ("ConfigCode", "config"),
    ("EventidCode", "eventid"),
    ("EventCode", "event"),
    ("UMask", "umask"),
    ("CounterMask", "cmask"),
    ("Invert", "inv"),
    ("EdgeDetect", "edge"),
    ("AnyThread", "any"),
    ("PortMask", "ch_mask"),
    ("FCMask", "fc_mask"),
    ("NodeType", "type"),
    ("RdWrMask", "rdwrmask"),
    ("EnAllCores", "enallcores"),
    ("EnAllSlices", "enallslices"),
    ("SliceId", "sliceid"),
    ("ThreadMask", "threadmask"),
];

/// Reads files, and the `.json` files of folders.
pub(super) fn read(paths: &[PathBuf]) -> Result<Definitions> {
    let mut all = Definitions::default();
    for path in paths {
        for file in files_at(path)? {
            read_file(&file, &mut all)?;
        }
    }
    match paths.first() {
        Some(path) if all.all.is_empty() => {
            Err(malformed(path, "no entry has a MetricName and a MetricExpr"))
        }
        _ => Ok(all),
    }
}

fn files_at(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let entries = path.read_dir().map_err(|error| unreadable(path, error))?;
    let mut files: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
    files.retain(|file| file.extension().is_some_and(|it| it.eq_ignore_ascii_case("json")));
    files.sort_unstable();
    Ok(files)
}

fn read_file(path: &Path, all: &mut Definitions) -> Result<()> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|it| it.take(LARGEST_FILE + 1).read_to_end(&mut bytes));
    if read.map_err(|error| unreadable(path, error))? as u64 > LARGEST_FILE {
        return Err(malformed(path, format_args!("it has more than {} MB", LARGEST_FILE >> 20)));
    }
    let text = String::from_utf8_lossy(&bytes);
    // There are several values where files have been joined.
    for value in Deserializer::from_str(text.trim_start_matches('\u{feff}')).into_iter() {
        let not_json = |error| malformed(path, format_args!("it is not JSON in UTF-8 ({error})"));
        let entries = match value.map_err(not_json)? {
            Value::Array(entries) => entries,
            entry => vec![entry],
        };
        for entry in &entries {
            add(entry, all).map_err(|why| malformed(path, why))?;
        }
    }
    Ok(())
}

fn add(entry: &Value, all: &mut Definitions) -> Result<(), String> {
    let field = |key: &str| match entry.get(key)? {
        Value::String(text) => Some(text.trim().to_owned()).filter(|text| !text.is_empty()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    };
    if let Some(name) = field("EventName")
        && let Some(encoding) = encoding(&name, &field)
    {
        all.add_event(&name, encoding);
    }
    let name = field("MetricName");
    let Some(formula) = field("MetricExpr") else {
        return name.map_or(Ok(()), |name| Err(format!("the metric {name:?} has no MetricExpr")));
    };
    let name = name.or_else(|| field("ArchStdEvent")).or_else(|| field("EventName"));
    let name = name.ok_or_else(|| format!("the formula {formula:?} has no MetricName"))?;
    let groups = field("MetricGroup").unwrap_or_default();
    let groups = groups.split(';').map(str::trim).filter(|group| !group.is_empty());
    let definition = Definition {
        groups: groups.map(String::from).collect(),
        description: field("BriefDescription").unwrap_or_default(),
        core_type: field("Unit").filter(|unit| unit.starts_with("cpu_")),
        ..Definition::new(&name, &formula).scaled(&field("ScaleUnit").unwrap_or_default())
    };
    // Arm's tables leave a node's unit to `sbsa.json`, which has percentages. HiSilicon's have fractions.
    let definition = match Category::of_metric(&name).filter(|_| field("ScaleUnit").is_none()) {
        Some(_) if field("ArchStdEvent").is_some() => definition.scaled("1%"),
        Some(_) if definition.is_in("TopdownL1") || definition.is_in("TopdownL2") => {
            definition.scaled("100%")
        }
        _ => definition,
    };
    let is_percentage = ["%", "percent"].iter().any(|unit| definition.unit.starts_with(unit));
    let is_of_slots = is_percentage && !Category::is_of_cycles(&name);
    all.add(match Category::of_metric(&name).filter(|_| is_of_slots) {
        Some(category) => definition.in_tree(category),
        None => definition,
    });
    Ok(())
}

fn encoding(name: &str, field: &dyn Fn(&str) -> Option<String>) -> Option<Encoding> {
    if let Some(text) = field("Encoding") {
        // A tracepoint's number changes from one boot to the next, so it is looked up by name.
        return (!text.starts_with("tracepoint/")).then(|| Encoding::parse(&text));
    }
    TERMS[..4].iter().find_map(|(key, _)| field(key))?;
    // Some fields list a choice of values, as in "0x2A,0x2B".
    let first = |key| Some(field(key)?.split(',').next()?.trim().to_ascii_lowercase());
    let is_set = |value: &String| !value.trim_start_matches(['0', 'x']).is_empty();
    let term = |(key, term)| Some(format!("{term}={}", first(key).filter(is_set)?));
    let mut terms: Vec<_> = TERMS.into_iter().filter_map(term).collect();
    let register = match first("MSRIndex").as_deref() {
        Some("0x1a6" | "0x1a7") => Some("offcore_rsp"),
        Some("0x3f6") => Some("ldlat"),
        Some("0x3f7") => Some("frontend"),
        _ => None,
    };
    terms.extend(register.and_then(|register| term(("MSRValue", register))));
    terms.extend(field("Filter"));
    // These are listed by their fixed counters, and the kernel knows them by their general codes.
    let terms = match name.to_ascii_lowercase().as_str() {
        "inst_retired.any" => "event=0xc0".into(),
        "cpu_clk_unhalted.thread" | "cpu_clk_unhalted.core" => "event=0x3c".into(),
        "cpu_clk_unhalted.thread_any" => "event=0x3c,any=1".into(),
        _ if terms.is_empty() => "config=0".into(),
        _ => terms.join(","),
    };
    Some(Encoding { pmu: field("Unit").and_then(|unit| pmu_of_unit(&unit)), terms })
}

fn pmu_of_unit(unit: &str) -> Option<String> {
    let unit = unit.to_ascii_lowercase();
    Some(match unit.as_str() {
        "cpu" | "default_core" => return None,
        "cbo" => "uncore_cbox".into(),
        "imph-u" => "uncore_arb".into(),
        "upi ll" => "uncore_upi".into(),
        "qpi ll" => "uncore_qpi".into(),
        "l3pmc" => "amd_l3".into(),
        "dfpmc" => "amd_df".into(),
        "umcpmc" => "amd_umc".into(),
        // `hisi_sccl,ddrc` stands for hisi_sccl3_ddrc0.
        _ if unit.contains(',') => unit.replace(',', "*") + "*",
        _ => unit,
    })
}

fn unreadable(path: &Path, error: std::io::Error) -> Error {
    Error::io(format_args!("read metrics from {}", path.display()), error)
}

fn malformed(path: &Path, why: impl std::fmt::Display) -> Error {
    let message = format!(
        "cannot read metrics from {}: {why}; make such a file with `perf list --json`",
        path.display()
    );
    Error::new(ErrorKind::InvalidData, message)
}
