//! Probes that new threads can inherit.
//!
//! An event of the `uprobe` or `kprobe` PMU cannot be inherited. The same probe, defined in tracefs,
//! is a tracepoint like any other. Its definition lasts as long as this value.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use sampan_data::Attr;

use crate::names::{Event, Source};
use crate::signal::with_signals_blocked;
use crate::{Error, Result, tracefs};
use sampan_files::path_of;

/// Followed by the id of the process that made the definition.
const GROUP_PREFIX: &str = "sampan_";
const ON_RETURN: u64 = 1;

static MAY_FORK: AtomicBool = AtomicBool::new(false);

/// A probe's definition in tracefs. Close its events before dropping it.
#[derive(Debug)]
pub struct NamedProbe {
    definitions: File,
    name: String,
    owner: u32,
    /// The pipe whose closing wakes the process of [`spawn_cleaner`].
    _cleaner: Option<OwnedFd>,
}

impl NamedProbe {
    /// From now on, each definition gets a process that removes it even if this one is killed.
    ///
    /// Only the `sampan` command calls this: a fork of a large program that embeds us would keep a copy of its memory.
    pub fn survive_kills() {
        MAY_FORK.store(true, Ordering::Relaxed);
    }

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
        let (list, location) = match (event.source, &event.probe_target) {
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
        // O_APPEND, and never O_TRUNC, which would erase everybody's probes.
        let mut definitions = open(list, OFlags::WRONLY | OFlags::APPEND)?;
        let existing = io::read_to_string(open(list, OFlags::RDONLY)?).unwrap_or_default();
        remove_orphans(&existing, &definitions);

        let (owner, time) =
            (std::process::id(), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
        let name = format!("{GROUP_PREFIX}{owner}/probe_{}", time.as_nanos());
        let kind = if config & ON_RETURN == 0 { 'p' } else { 'r' };
        let _cleaner =
            MAY_FORK.load(Ordering::Relaxed).then(|| spawn_cleaner(&name, &definitions)).flatten();
        definitions.write_all(format!("{kind}:{name} {location}\n").as_bytes())?;
        let probe = Self { definitions, name, owner, _cleaner };

        let id = io::read_to_string(open(&format!("events/{}/id", probe.name), OFlags::RDONLY)?)?;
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

/// Starts a process that removes a definition once the descriptor that this gives is closed, as by our death.
fn spawn_cleaner(name: &str, definitions: &File) -> Option<OwnedFd> {
    let (reader, writer) = rustix::pipe::pipe_with(rustix::pipe::PipeFlags::CLOEXEC).ok()?;
    let removal = format!("-:{name}\n");
    let [low, high] = [reader.as_raw_fd(), definitions.as_raw_fd()].map(i32::cast_unsigned);
    let (low, high) = (low.min(high), low.max(high));
    let clean_up = || {
        let others = [(0, low), (low + 1, high), (high + 1, u32::MAX)];
        for (first, end) in others.into_iter().filter(|(first, end)| first < end) {
            // SAFETY: this process uses no other descriptor from here on.
            if unsafe { libc::syscall(libc::SYS_close_range, first, end - 1, 0) } != 0 {
                return;
            }
        }
        // A kill of the whole process group must not reach it, and it must keep no file system busy.
        let _ = (rustix::process::setsid(), rustix::process::chdir(c"/"));
        let _ = rustix::io::read(&reader, &mut [0_u8]);
        // The kernel may close the pipe before the probe's events.
        for _ in 0..100 {
            if rustix::io::write(definitions, removal.as_bytes()) != Err(Errno::BUSY) {
                break;
            }
            std::thread::sleep(Duration::from_millis(100));
        }
    };
    // SAFETY: the children make only system calls, and neither allocate nor lock. The second fork leaves us no child.
    with_signals_blocked(|| unsafe {
        match libc::fork() {
            0 => {
                if libc::fork() == 0 {
                    clean_up();
                }
                libc::_exit(0)
            }
            -1 => None,
            child => {
                libc::waitpid(child, std::ptr::null_mut(), 0);
                Some(writer)
            }
        }
    })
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
