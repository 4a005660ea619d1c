//! Uprobes and kprobes. They are opened through the `uprobe` and `kprobe` PMUs, which leaves nothing behind in tracefs.

use std::ffi::CString;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::sync::Arc;

use super::binary_path;
use super::modifiers::Modifiers;
use super::resolve::Resolved;
use super::suggest::did_you_mean;
use super::syntax::{Term, strip_prefix};
use super::{Catalog, Event, Source, invalid, terms};
use crate::{Error, ErrorKind, Result, parse_number};

const RETURN_SUFFIX: &str = "%return";

/// Gives the file offsets at which to put a uprobe in the binary at a path. There is at least one.
pub type UprobeResolver = fn(&Path, UprobeTarget) -> Result<Vec<u64>>;

/// Where in its binary a uprobe goes.
#[derive(Clone, Copy, Debug)]
pub enum UprobeTarget<'a> {
    /// In every function that has this name.
    Function {
        /// The name as it was typed.
        name: &'a str,
        /// How many bytes into the function.
        offset: u64,
    },
    /// At this offset in the file.
    FileOffset(u64),
}

/// `FUNCTION[+OFFSET][%return][:MODIFIERS]`, where a number can stand for the function.
struct ProbePoint<'a> {
    /// As written, without the modifiers.
    text: &'a str,
    function: &'a str,
    offset: u64,
    on_return: bool,
    modifiers: Modifiers,
}

impl<'a> ProbePoint<'a> {
    fn parse(text: &'a str, on_return: bool) -> Result<Self> {
        // A doubled colon belongs to the function's name.
        let single = |&at: &usize| !text[..at].ends_with(':') && !text[at + 1..].starts_with(':');
        let end = text.match_indices(':').map(|(at, _)| at).find(single).unwrap_or(text.len());
        let (text, modifiers) = (text[..end].trim(), Modifiers::parse(&text[end..])?);

        let suffix = text.rfind('%').filter(|&at| text[at..].eq_ignore_ascii_case(RETURN_SUFFIX));
        let (rest, on_return) =
            (&text[..suffix.unwrap_or(text.len())], on_return || suffix.is_some());
        let with_offset = rest
            .rsplit_once('+')
            .and_then(|(function, offset)| Some((function, parse_number(offset)?)));
        let (function, offset) = with_offset.unwrap_or((rest, 0));
        if function.is_empty() {
            return Err(invalid("the function to probe is missing"));
        }
        if on_return && offset != 0 {
            return Err(invalid(
                "a return probe goes on the start of a function; leave out the offset",
            ));
        }
        Ok(Self { text, function, offset, on_return, modifiers })
    }
}

/// The probes that start with `uprobe:`, `uretprobe:`, `kprobe:` or `kretprobe:`.
pub(super) fn with_prefix(catalog: &Catalog, head: &str) -> Result<Option<Resolved>> {
    for prefix in ["uprobe:", "uretprobe:", "kprobe:", "kretprobe:"] {
        if let Some(text) = strip_prefix(head, prefix) {
            let parse = if prefix.starts_with('u') { in_program } else { in_kernel };
            let (mut events, modifiers) = parse(catalog, text, prefix.contains("ret"))?;
            events.iter_mut().for_each(|event| event.name.insert_str(0, prefix));
            return Ok(Some((events, modifiers)));
        }
    }
    Ok(None)
}

/// Parses the uprobe `PATH:FUNCTION`. A number in place of the function is an offset in the file.
pub(super) fn in_program(catalog: &Catalog, text: &str, on_return: bool) -> Result<Resolved> {
    // A path can hold colons too.
    let mut splits = text.match_indices(':').map(|(at, _)| (text[..at].trim(), &text[at + 1..]));
    let split =
        splits.clone().find(|(file, _)| Path::new(file).is_file()).or_else(|| splits.next());
    let (file, point) = split.ok_or_else(|| invalid("write a uprobe as PATH:FUNCTION"))?;
    let point = ProbePoint::parse(point, on_return)?;
    let path = binary_path::locate(file).ok_or_else(|| {
        invalid(format!("no program or library is called {file:?}; give its path"))
    })?;

    let target = match parse_number(point.function) {
        Some(start) => UprobeTarget::FileOffset(start.saturating_add(point.offset)),
        None => UprobeTarget::Function { name: point.function, offset: point.offset },
    };
    let resolver =
        catalog.uprobe_resolver.ok_or_else(|| invalid("a uprobe cannot be used here"))?;
    let offsets = resolver(&path, target)?;

    // The event may be opened after a change of the working folder.
    let path = std::path::absolute(&path).unwrap_or(path);
    let mut event =
        blank_probe(catalog, Source::Uprobe, format!("{file}:{}", point.text), point.on_return)?;
    set_target(&mut event, path.into_os_string().into_vec())?;
    let at = |offset| {
        let mut event = event.clone();
        event.attr.config2 = offset;
        event
    };
    Ok((offsets.into_iter().map(at).collect(), point.modifiers))
}

/// Parses the kprobe `FUNCTION`. A number in place of the function is an address.
fn in_kernel(catalog: &Catalog, text: &str, on_return: bool) -> Result<Resolved> {
    let point = ProbePoint::parse(text, on_return)?;
    let mut event = blank_probe(catalog, Source::Kprobe, point.text.to_owned(), point.on_return)?;
    match parse_number(point.function) {
        Some(address) => event.attr.config2 = address.saturating_add(point.offset),
        None => {
            check_kernel_function(point.function)?;
            set_target(&mut event, point.function.into())?;
            event.attr.config2 = point.offset;
        }
    }
    Ok((vec![event], point.modifiers))
}

/// Every user may read the names in kallsyms, if not the addresses. If it is unreadable, perf_event_open() decides.
fn check_kernel_function(function: &str) -> Result<()> {
    let symbols = std::fs::read_to_string("/proc/kallsyms").unwrap_or_default();
    let mut names = symbols.lines().filter_map(|line| {
        let mut fields = line.split_ascii_whitespace().skip(1);
        matches!(fields.next()?, "t" | "T" | "w" | "W").then(|| fields.next())?
    });
    let all = names.clone();
    if symbols.is_empty() || names.any(|name| name == function) {
        return Ok(());
    }
    let advice =
        did_you_mean(function, all).unwrap_or_else(|| "/proc/kallsyms lists them all".to_owned());
    Err(invalid(format!("the kernel has no function {function:?}; {advice}")))
}

fn blank_probe(catalog: &Catalog, source: Source, name: String, on_return: bool) -> Result<Event> {
    let pmu_name = if source == Source::Uprobe { "uprobe" } else { "kprobe" };
    let found = catalog.pmu(pmu_name).and_then(|pmu| Some((pmu, pmu.kind()?)));
    let (pmu, kind) = found.ok_or_else(|| {
        let option = pmu_name.to_ascii_uppercase();
        let message =
            format!("this kernel has no {pmu_name}s; boot one built with CONFIG_{option}_EVENTS");
        Error::new(ErrorKind::Unsupported, message)
    })?;
    let mut event = Event::new(name, source, kind, 0);
    if on_return {
        terms::apply(&mut event, Some(pmu), Term { key: "retprobe", value: None })?;
    }
    Ok(event)
}

/// Points `attr.config1` (`uprobe_path` or `kprobe_func`) at `target`, which the event keeps alive.
fn set_target(event: &mut Event, target: Vec<u8>) -> Result<()> {
    let target =
        Arc::new(CString::new(target).map_err(|_| invalid("a name cannot hold a zero byte"))?);
    event.attr.config1 = target.as_ptr().expose_provenance() as u64;
    event.probe_target = Some(target);
    Ok(())
}
