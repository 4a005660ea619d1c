//! Follows the threads and processes that a target starts, for what the kernel's inheritance of events gets wrong or
//! leaves out.

mod guards;
mod jitter;
mod setuid;

use std::time::Duration;

use rustc_hash::FxHashMap;
use sampan_data::{Attr, Pid, Record, Tid, TimeQueue, Unsampled, Warning, warning};
use sampan_event::procfs;

use self::guards::Guards;
pub(crate) use self::jitter::JitteredClocks;
use self::setuid::Setuid;

/// How soon the rings are drained again while records wait to be put in order.
const PATIENCE: Duration = Duration::from_millis(5);
/// A warning lists this many processes.
const MOST_LISTED: usize = 3;

enum Change {
    Fork { pid: Pid, tid: Tid, creator: Tid },
    Exec { pid: Pid, name: String },
    Mmap(Pid),
    Exit { pid: Pid, tid: Tid },
}

/// What has become known of a thread.
pub(crate) enum News {
    StartsChildrenInLoop(Tid),
    Exited(Tid),
}

#[derive(Default)]
pub(crate) struct Children {
    changes: TimeQueue<(u64, Change)>,
    guards: Guards,
    setuid: Setuid,
    /// The processes of the target itself, and their descendants that are not known to have ended, each with
    /// its number of threads.
    first: Vec<Pid>,
    later: FxHashMap<Pid, usize>,
    /// The processes that have begun an `execve` and mapped nothing since, with their new names.
    loading: FxHashMap<Pid, String>,
    left_running: Option<String>,
    news: Vec<News>,
}

impl Children {
    /// `sampled` are the events that the children of `first` inherit.
    pub(crate) fn new(first: Vec<Pid>, sampled: &[Attr]) -> Self {
        Self { guards: Guards::new(sampled), first, ..Self::default() }
    }

    pub(crate) fn note(&mut self, record: &Record) {
        let change = match record {
            Record::Fork(it) => Change::Fork { pid: it.pid, tid: it.tid, creator: it.parent_tid },
            Record::Comm(it) if it.exec => {
                Change::Exec { pid: it.pid, name: it.name.to_string_lossy().into_owned() }
            }
            Record::Mmap(it) => Change::Mmap(it.pid),
            Record::Exit(it) => Change::Exit { pid: it.pid, tid: it.tid },
            _ => return,
        };
        let time = record.time().unwrap_or(0);
        self.changes.push(time, (time, change));
    }

    /// How soon [`end_pass`](Self::end_pass) must be called again, if sooner than usual.
    pub(crate) fn timeout(&self) -> Option<Duration> {
        (!self.changes.is_empty()).then_some(PATIENCE).or(self.setuid.timeout())
    }

    /// Acts on the records up to `watermark`. `u64::MAX` ends the recording.
    ///
    /// Gives the nanoseconds of processes that the kernel has stopped sampling, which counts only while sampling `is_on`.
    pub(crate) fn end_pass(&mut self, watermark: u64, is_on: bool) -> Vec<Unsampled> {
        while let Some((time, change)) = self.changes.pop(watermark) {
            match change {
                Change::Fork { pid, tid, creator } => {
                    self.later.extend((tid == pid.main_thread()).then_some((pid, 0)));
                    self.later.entry(pid).and_modify(|threads| *threads += 1);
                    self.guards.fork(tid, creator, time);
                }
                Change::Exec { pid, name } => {
                    self.later.extend((!self.first.contains(&pid)).then_some((pid, 1)));
                    self.loading.insert(pid, name);
                }
                Change::Mmap(pid) => _ = self.loading.remove(&pid),
                Change::Exit { pid, tid } => {
                    self.news.extend(self.guards.exit(tid).map(News::StartsChildrenInLoop));
                    self.news.push(News::Exited(tid));
                    if let Some(name) = self.loading.remove(&pid) {
                        self.setuid.add(pid, name, time);
                    } else if let Some(threads) = self.later.get_mut(&pid) {
                        *threads -= 1;
                        if *threads == 0 {
                            self.later.remove(&pid);
                        }
                    }
                }
            }
        }
        let unsampled = self.setuid.measure(is_on, watermark == u64::MAX);
        self.setuid.take_ended().for_each(|pid| _ = self.later.remove(&pid));
        if watermark == u64::MAX {
            self.left_running = self.find_left_running();
        }
        unsampled
    }

    pub(crate) fn take_news(&mut self) -> Vec<News> {
        std::mem::take(&mut self.news)
    }

    pub(crate) fn warnings(&self) -> impl Iterator<Item = Warning> {
        let left_running = self.left_running.iter().map(|text| warning!(LostData, "{text}"));
        self.setuid.warning().into_iter().chain(left_running)
    }

    /// A daemon outlives the command that started it, and with it the recording.
    fn find_left_running(&self) -> Option<String> {
        let name_if_alive = |pid: Pid| {
            let stat = procfs::thread_stat(pid, pid.main_thread())?;
            let mut threads = procfs::threads(pid).ok()?.into_iter();
            threads.any(|tid| !procfs::is_exiting(tid)).then_some(stat.name)
        };
        if self.later.is_empty() || self.first.iter().any(|&pid| name_if_alive(pid).is_some()) {
            return None;
        }
        let mut alive: Vec<_> =
            self.later.keys().filter_map(|&pid| Some((pid, name_if_alive(pid)?))).collect();
        alive.sort_unstable();
        let described: Vec<_> =
            alive.iter().map(|(pid, name)| format!("{} ({pid})", name.display())).collect();
        Some(format!(
            "The target has exited, but its child {} is still running; what it does from now on is missing. Record it \
             with -p {}, or keep it in the foreground.",
            list(&described),
            alive.first()?.0
        ))
    }
}

/// `a`, or `a, like b and 4 more,`.
fn list(items: &[String]) -> String {
    match items {
        [] => String::new(),
        [only] => only.clone(),
        [first, others @ ..] if items.len() <= MOST_LISTED => {
            format!("{first}, like {},", others.join(" and "))
        }
        [first, second, rest @ ..] => format!("{first}, like {second} and {} more,", rest.len()),
    }
}
