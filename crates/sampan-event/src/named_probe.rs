//! Probes that new threads can inherit.
//!
//! An event of the `uprobe` or `kprobe` PMU cannot be inherited. The same probe, defined in tracefs,
//! is a tracepoint like any other. Its definition lasts as long as this value.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::time::SystemTime;

use rustix::fs::{Mode, OFlags};
use sampan_data::Attr;

use crate::names::{Event, Source};
use crate::paths::path_of;
use crate::{Error, Result, tracefs};

/// Followed by the id of the process that made the definition.
const GROUP_PREFIX: &str = "sampan_";
const ON_RETURN: u64 = 1;

/// A probe's definition in tracefs. Close its events before dropping it.
#[derive(Debug)]
pub struct NamedProbe {
    definitions: File,
    name: String,
    owner: u32,
}

impl NamedProbe {
    /// Defines the probe that `event` is, and makes `event` the tracepoint for it.
    pub fn define(event: &mut Event) -> Result<Self> {
        Self::try_define(event).map_err(|error| {
            Error::io(format_args!("define {:?} in tracefs", event.name), error).cure(
                "following new threads with a probe takes root, and a tracefs that can be written; \
                 --no-inherit counts it in the present threads only",
            )
        })
    }

    fn try_define(event: &mut Event) -> io::Result<Self> {
        let root = tracefs::writable_root()?;
        let open = |path: &str, access| {
            rustix::fs::openat(&root, path, access | OFlags::CLOEXEC, Mode::empty()).map(File::from)
        };
        let Attr { config, config2: offset, flags, .. } = event.attr;
        // A definition cannot hold a path with a space in it.
        let mut binary: Option<OwnedFd> = None;
        let (list, place) = match (event.source, &event.probe_target) {
            (Source::Uprobe, Some(path)) => {
                let file =
                    rustix::fs::open(&**path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
                let link = path_of(binary.insert(file));
                ("uprobe_events", format!("{}:{offset:#x}", link.display()))
            }
            (_, Some(function)) => {
                ("kprobe_events", format!("{}+{offset}", function.to_string_lossy()))
            }
            (_, None) => ("kprobe_events", format!("{offset:#x}")),
        };
        // Without APPEND, opening could erase everybody's probes.
        let mut definitions = open(list, OFlags::WRONLY | OFlags::APPEND)?;
        remove_orphans(
            &io::read_to_string(open(list, OFlags::RDONLY)?).unwrap_or_default(),
            &definitions,
        );

        let (owner, time) =
            (std::process::id(), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
        let name = format!("{GROUP_PREFIX}{owner}/probe_{}", time.as_nanos());
        let kind = if config & ON_RETURN == 0 { 'p' } else { 'r' };
        definitions.write_all(format!("{kind}:{name} {place}\n").as_bytes())?;
        let probe = Self { definitions, name, owner };

        let mut id = String::new();
        open(&format!("events/{}/id", probe.name), OFlags::RDONLY)?.read_to_string(&mut id)?;
        let config = id.trim().parse().map_err(io::Error::other)?;
        event.attr = Attr { kind: Attr::TYPE_TRACEPOINT, config, flags, ..Attr::default() };
        Ok(probe)
    }
}

impl Drop for NamedProbe {
    fn drop(&mut self) {
        if self.owner == std::process::id() {
            remove(&self.name, &self.definitions);
        }
    }
}

/// The kernel refuses while the probe has events. Then it is left for [`remove_orphans`].
fn remove(name: &str, mut definitions: &File) {
    let _ = definitions.write_all(format!("-:{name}\n").as_bytes());
}

/// Removes the definitions of processes that were killed before they could.
fn remove_orphans(list: &str, definitions: &File) {
    for (_, name) in list.lines().filter_map(|line| line.split(' ').next()?.split_once(':')) {
        let owner = name.strip_prefix(GROUP_PREFIX).and_then(|rest| rest.split_once("/probe_"));
        if owner.is_some_and(|(pid, _)| std::fs::exists(format!("/proc/{pid}")).is_ok_and(|is| !is))
        {
            remove(name, definitions);
        }
    }
}
