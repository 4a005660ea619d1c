//! Follows a jitdump: the file `jit-PID.dump`, which a JIT runtime maps so that profilers find it.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use bytes::Bytes;
use sampan_data::{Mmap, NamedAddress, Pid, Warning, warning};
use sampan_files::{is_foreign, merge_untrusted_uids, untrusted_uid_of};
use sampan_stack::elf::Source;
use sampan_stack::symbols::{JitChange, JitDumpItem, JitDumpParser, JitFunction};

use super::perf_map::reader::{Allowance, LONGEST_READ_NS};
use super::process::Process;
use super::{RecordedBinaries, live, undeleted};
use crate::clock::now;

/// How far a record's time may lie before its file's mapping, or after the present.
const TIME_SLACK_NS: u64 = 1_000_000_000;
/// A later time counts from 1970, and not from boot.
const LATEST_NS: u64 = 1_000_000_000_000_000_000;

/// A function of a jitdump, in the place where it was loaded or moved to.
pub(crate) struct DumpedFunction {
    pub(crate) function: Arc<JitFunction>,
    pub(crate) start: u64,
    /// When it came there, or 0 if that is not known.
    pub(crate) since: u64,
    /// The time of the latest sample that got its name.
    pub(crate) last_run: AtomicU64,
    /// If we are root, the other user who chose its source paths.
    pub(crate) untrusted_uid: Option<u32>,
}

impl DumpedFunction {
    pub(crate) fn name(&self, address: u64) -> NamedAddress {
        NamedAddress::new(
            address,
            address,
            vec![self.function.frame(address.wrapping_sub(self.start))],
        )
    }
}

/// The file, as long as it was when last asked.
struct GrowingFile {
    file: File,
    len: u64,
}

impl Source for GrowingFile {
    fn len(&self) -> u64 {
        self.len
    }

    fn read(&self, offset: u64, len: u64) -> std::io::Result<Bytes> {
        // No runtime leaves holes, and a file of them would cost its writer nothing and us much time.
        let hole = || rustix::fs::seek(&self.file, rustix::fs::SeekFrom::Hole(offset));
        if len > 1 << 16 && hole().is_ok_and(|hole| hole - offset < len / 2) {
            return Err(std::io::ErrorKind::InvalidData.into());
        }
        super::file::read(&self.file, offset, len)
    }
}

enum State {
    Reading,
    /// A change has been read, whose time has not come.
    Holding(u64, JitChange),
    AtEnd,
    /// The rest is in the runtime's buffer, or was when the runtime was killed.
    Unfinished,
    /// The rest will not be read, for this reason.
    Abandoned(&'static str),
}

/// Gives a jitdump's changes as their times come. It holds only one of them.
pub(crate) struct JitDumpReader {
    file: GrowingFile,
    /// Its device and inode.
    pub(crate) identity: (u64, u64),
    pub(crate) untrusted_uid: Option<u32>,
    parser: JitDumpParser,
    state: State,
    is_live: bool,
    mapped_at: u64,
    /// Whether its times are on the clock of the samples. `None` until its first change may show otherwise.
    is_dated: Option<bool>,
    /// The time of the latest change that was given.
    latest: u64,
    /// When the present round of reading began.
    began: u64,
    pub(crate) allowance: Allowance,
}

/// The ids in the name of the mapped file, if that is a jitdump. JavaScriptCore's is `jit-TID-PID-RANDOM.dump`.
pub(crate) fn jitdump_ids(mmap: &Mmap) -> Option<Vec<Pid>> {
    let name = undeleted(&mmap.path).file_name()?.as_encoded_bytes();
    let middle = name.strip_prefix(b"jit-")?.strip_suffix(b".dump")?;
    let parts = str::from_utf8(middle).ok()?.split('-');
    Some(parts.filter_map(|part| part.parse().ok().map(Pid::new)).collect())
}

impl JitDumpReader {
    /// The jitdump that a running process has mapped, unless it has that from its parent.
    pub(crate) fn live(mmap: &Mmap) -> Option<Self> {
        let (ids, process) = (jitdump_ids(mmap)?, Process::find(mmap.pid));
        if process.as_ref().is_some_and(|it| !ids.contains(&it.inner_pid)) {
            return None;
        }
        let (file, view) = live::open_mapped_file(mmap, process.as_ref())?;
        let mut reader = Self::new(file, mmap, process.is_none_or(|it| it.has_our_clock()))?;
        let runner = view.map(|view| view.user.uid).filter(|&uid| is_foreign(uid));
        reader.untrusted_uid = merge_untrusted_uids(reader.untrusted_uid, runner);
        reader.is_live = true;
        Some(reader)
    }

    /// The one that a recorded process left behind. `is_monotonic` tells of the recording's clock.
    pub(crate) fn recorded(
        mmap: &Mmap,
        binaries: &mut RecordedBinaries,
        is_monotonic: bool,
    ) -> Option<Self> {
        // A mapping from before the recording may be inherited.
        if mmap.stamp.time.unwrap_or(0) <= 1 && !jitdump_ids(mmap)?.contains(&mmap.pid) {
            return None;
        }
        Self::new(binaries.open_jitdump(mmap)?, mmap, is_monotonic)
    }

    fn new(file: File, mmap: &Mmap, may_be_dated: bool) -> Option<Self> {
        let metadata = file.metadata().ok()?;
        Some(Self {
            file: GrowingFile { file, len: metadata.len() },
            identity: (metadata.dev(), metadata.ino()),
            untrusted_uid: untrusted_uid_of(&metadata),
            parser: JitDumpParser::default(),
            state: State::Reading,
            is_live: false,
            mapped_at: mmap.stamp.time.unwrap_or(0),
            is_dated: (!may_be_dated).then_some(false),
            latest: 0,
            began: now(),
            allowance: Allowance::new(),
        })
    }

    /// Begins a round of reading, with what the runtime has written since the last.
    pub(crate) fn poll(&mut self) {
        self.began = now();
        if self.is_live && !matches!(self.state, State::Abandoned(_)) {
            self.file.len = self.file.file.metadata().map_or(self.file.len, |it| it.len());
            if matches!(self.state, State::AtEnd | State::Unfinished) {
                self.state = State::Reading;
            }
        }
    }

    /// The next change, unless it came after `until`. Its time is 0 if the file's clock is not the samples'.
    pub(crate) fn next(&mut self, until: u64) -> Option<(u64, JitChange)> {
        while matches!(self.state, State::Reading) {
            self.state = match self.parser.next(&self.file) {
                // A process that writes faster than we read would hold up the recording for ever.
                _ if self.is_live && now() - self.began > LONGEST_READ_NS => {
                    State::Abandoned(TOO_LARGE)
                }
                JitDumpItem::Change(time, change) => match self.date(time) {
                    Some(time) => State::Holding(time, change),
                    None => State::Abandoned(DAMAGED),
                },
                JitDumpItem::Other => State::Reading,
                JitDumpItem::End => State::AtEnd,
                JitDumpItem::Unfinished => State::Unfinished,
                JitDumpItem::Damaged => State::Abandoned(DAMAGED),
            };
        }
        match std::mem::replace(&mut self.state, State::Reading) {
            State::Holding(time, change) if time <= until => {
                self.latest = self.latest.max(time);
                Some((time, change))
            }
            state => {
                self.state = state;
                None
            }
        }
    }

    /// `None` for an impossible time among possible ones.
    fn date(&mut self, time: u64) -> Option<u64> {
        // The mappings that we synthesize are dated after the records of their files.
        let possible = match self.is_live {
            true => 1..now() + TIME_SLACK_NS,
            false => self.mapped_at.saturating_sub(TIME_SLACK_NS).max(1)..LATEST_NS,
        };
        let is_possible = possible.contains(&time) && !self.parser.has_arch_timestamps();
        match *self.is_dated.get_or_insert(is_possible) {
            true => is_possible.then_some(time),
            false => Some(0),
        }
    }

    /// The time of the change that [`next`](Self::next) holds back.
    pub(crate) fn due(&self) -> u64 {
        if let State::Holding(time, _) = self.state { time } else { u64::MAX }
    }

    /// The time up to which no change is missing. A missing one may replace any function.
    pub(crate) fn known_until(&self) -> u64 {
        match self.state {
            State::Unfinished | State::Abandoned(_) => self.latest,
            _ => u64::MAX,
        }
    }

    /// Reads no more, for want of allowance.
    pub(crate) fn give_up(&mut self) {
        self.state = State::Abandoned(TOO_LARGE);
    }

    /// What to tell the user if it could not be read to its end.
    pub(crate) fn warning(&self) -> Option<Warning> {
        let problem = match self.state {
            State::Abandoned(problem) => problem,
            State::Unfinished => "is incomplete: its runtime has buffered or lost the rest",
            _ => return None,
        };
        let effect = "Generated code that ran after its last record has no names from it";
        Some(warning!(MissingNames, "A jitdump {problem}. {effect}."))
    }
}

const DAMAGED: &str = "is damaged";
const TOO_LARGE: &str = "was too large to read whole";
