//! Follows the file `/tmp/perf-PID.map`, in which a JIT runtime names the code that it generates.

use std::fs::{File, Metadata};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use rustix::time::ClockId;
use sampan_data::{Pid, Warning, warning};
use sampan_files::{User, View};
use sampan_stack::symbols::PerfMapParser;

use super::history::{PerfMapHistory, Retraction, Written};
use crate::clock::now;
use crate::lock::lock;
use crate::symbolize::process::{self, Process};

/// The memory that names may take: those of one process, and those of all. Further lines are ignored.
const ALLOWANCE: u64 = 512 << 20;
const TOTAL_ALLOWANCE: u64 = 1 << 30;
pub(crate) const LONGEST_READ_NS: u64 = 30_000_000_000;
const CHUNK: u64 = 64 << 10;
/// How much text may have been read and not yet parsed.
const MOST_PENDING: usize = 4 << 20;
/// How many bytes are compared to see that what was read is still there.
const TAIL: u64 = 4096;
/// A file's time may lag the clock by a tick.
const TIME_SLACK: Duration = Duration::from_millis(20);
/// How long ago a process that was gone when we first heard of it is taken to have started.
const UNSEEN_AGE: Duration = Duration::from_secs(5);

static TOTAL_SPENT: AtomicU64 = AtomicU64::new(0);

/// The map of one process.
pub(crate) struct PerfMapReader {
    pid: Pid,
    /// The process's start since boot, which tells it from a later one with its id.
    start: Option<Duration>,
    inner_pid: Pid,
    view: Option<View>,
    /// A file last written before this time is from an earlier process with the same id.
    not_before: SystemTime,
    /// When the latest search for a new file began.
    searched_at: u64,
    file: Option<Arc<Mutex<PerfMapFile>>>,
    parser: PerfMapParser,
    /// When the latest text was written.
    written: Written,
    allowance: Allowance,
    /// Whether lines were left unread for want of allowance.
    is_cut: bool,
}

/// The memory that the names take.
pub(crate) struct Allowance {
    spent: u64,
    limit: u64,
}

impl Allowance {
    pub(crate) fn new() -> Self {
        Self { spent: 0, limit: ALLOWANCE }
    }

    pub(crate) fn spent(&self) -> u64 {
        self.spent
    }

    /// Says whether that leaves room for more.
    pub(crate) fn set_spent(&mut self, spent: u64) -> bool {
        let change = spent.wrapping_sub(std::mem::replace(&mut self.spent, spent));
        let total = TOTAL_SPENT.fetch_add(change, Relaxed).wrapping_add(change);
        spent < self.limit && total < TOTAL_ALLOWANCE
    }
}

impl Drop for Allowance {
    fn drop(&mut self) {
        TOTAL_SPENT.fetch_sub(self.spent, Relaxed);
    }
}

impl PerfMapReader {
    /// The map of a running process. Make it early: this is what keeps hold of the process's own
    /// `/tmp` once it has exited. The file need not exist yet.
    pub fn new(pid: Pid) -> Self {
        let start = Process::start(pid);
        let started = start.and_then(|start| process::time_of_day(ClockId::Boottime, start));
        let not_before = started.unwrap_or_else(|| SystemTime::now() - UNSEEN_AGE) - TIME_SLACK;
        let mut map = PerfMapReader { start, not_before, ..Self::recorded(pid, None) };
        map.search();
        map
    }

    /// The map that a recorded process left behind, here or under `symfs`.
    pub fn recorded(pid: Pid, symfs: Option<&Path>) -> Self {
        PerfMapReader {
            pid,
            start: None,
            inner_pid: pid,
            view: View::of_folder(symfs.unwrap_or("/".as_ref())),
            not_before: SystemTime::UNIX_EPOCH,
            searched_at: 0,
            file: None,
            parser: PerfMapParser::default(),
            written: Written::default(),
            allowance: Allowance::new(),
            is_cut: false,
        }
    }

    /// Adds the lines that have been written since the last call to `names`, and says whether there was any text. If
    /// the process `has_ended`, the last line needs no line ending.
    pub fn read(
        &mut self,
        names: &mut PerfMapHistory,
        has_ended: bool,
        retractions: &mut Vec<Retraction>,
    ) -> bool {
        let Some(file) = self.file.clone().filter(|_| !self.is_cut) else { return false };
        let (mut has_read, start) = (false, now());
        loop {
            let (pieces, is_complete) = {
                let mut file = lock(&file);
                let is_complete = file.poll();
                file.pending_bytes = 0;
                (std::mem::take(&mut file.pending), is_complete)
            };
            for Piece { text, written, starts_afresh } in pieces {
                if !self.allowance.set_spent(names.memory()) {
                    self.is_cut = true;
                    names.cut(written.after);
                    return true;
                }
                if starts_afresh {
                    self.parser = PerfMapParser::default();
                }
                self.parser
                    .feed(&text, |range, name| names.define(range, name, written, retractions));
                (self.written, has_read) = (written, true);
            }
            if is_complete {
                break;
            }
            // A process that writes faster than we read would hold up the recording for ever.
            if self.start.is_some() && now() - start > LONGEST_READ_NS {
                self.is_cut = true;
                names.cut(self.written.after);
                return true;
            }
        }
        if has_ended {
            self.parser
                .end_line(|range, name| names.define(range, name, self.written, retractions));
        }
        has_read || has_ended
    }

    /// The open file, for a thread that polls it more often.
    pub fn file(&self) -> Option<&Arc<Mutex<PerfMapFile>>> {
        self.file.as_ref()
    }

    /// What to tell the user if the map was too large to be read whole.
    pub fn warning(&self) -> Option<Warning> {
        let text = "A perf map was too large to read whole, so generated code lacks its names.";
        self.is_cut.then(|| warning!(MissingNames, "{text}"))
    }

    /// A process may change its user or root before it writes the file.
    fn locate(&mut self) {
        if self.start.is_some()
            && Process::start(self.pid) == self.start
            && let Some(process) = Process::find(self.pid)
        {
            (self.inner_pid, self.view) = (process.inner_pid, Some(process.view));
        }
    }

    /// Opens the file if it is new, and says whether it was. One that was deleted stays open.
    pub fn search(&mut self) -> bool {
        if self.file.is_none() {
            self.locate();
        }
        let missed_at = std::mem::replace(&mut self.searched_at, now());
        let Some((file, metadata)) = self.open() else { return false };
        let identity = (metadata.dev(), metadata.ino());
        let mut old = self.file.as_deref().map(lock);
        if old.as_ref().is_some_and(|old| old.identity == identity) {
            return false;
        }
        let pending = old.take().map_or(Vec::new(), |mut old| {
            old.poll();
            std::mem::take(&mut old.pending)
        });
        drop(old);
        // Nothing in a file is older than the file.
        let age = metadata.created().ok().and_then(|created| created.elapsed().ok());
        let created_at =
            age.map_or(0, |age| self.searched_at.saturating_sub(age.as_nanos() as u64));
        let mut opened = PerfMapFile {
            file,
            identity,
            offset: 0,
            tail: Vec::new(),
            stale: None,
            read_whole_at: if missed_at == 0 { created_at } else { created_at.max(missed_at) },
            pending,
            pending_bytes: 0,
        };
        // Some runtimes append to a file that they find, so only what it holds now is passed over.
        if let Some(written) = metadata.modified().ok().filter(|&written| written < self.not_before)
        {
            opened.stale = Some(written);
            opened.move_to(metadata.len());
        }
        opened.poll();
        self.file = Some(Arc::new(Mutex::new(opened)));
        true
    }

    fn open(&self) -> Option<(File, Metadata)> {
        let view = self.view.as_ref()?;
        let file = view.open_unlinked(format!("/tmp/perf-{}.map", self.inner_pid).as_ref())?;
        let metadata = file.metadata().ok()?;
        // Anyone can write to /tmp.
        let trusted = [view.user.uid, User::ourselves().uid, 0];
        trusted.contains(&metadata.uid()).then_some((file, metadata))
    }
}

/// Text that one poll read.
struct Piece {
    text: Vec<u8>,
    written: Written,
    /// Whether it is the start of the file, and so continues no line.
    starts_afresh: bool,
}

/// An offset in an open map file, and the text before it that has not been parsed yet.
pub(crate) struct PerfMapFile {
    file: File,
    identity: (u64, u64),
    offset: u64,
    /// The bytes before `offset`.
    tail: Vec<u8>,
    /// When the file was last written, while all that it holds is an earlier process's.
    stale: Option<SystemTime>,
    /// When the latest poll began that reached the end.
    read_whole_at: u64,
    pending: Vec<Piece>,
    pending_bytes: usize,
}

impl PerfMapFile {
    /// Reads and dates what has been written since the last poll. Says whether it reached the end.
    pub fn poll(&mut self) -> bool {
        let began = now();
        let Ok(metadata) = self.file.metadata() else { return true };
        if self.was_rewritten(&metadata) {
            self.stale = None;
            self.move_to(0);
        }
        let (mut offset, first, mut is_complete) = (self.offset, self.pending.len(), true);
        while offset < metadata.len() {
            if self.pending_bytes >= MOST_PENDING {
                is_complete = false;
                break;
            }
            let mut text = vec![0; CHUNK.min(metadata.len() - offset) as usize];
            let count = self.file.read_at(&mut text, offset).unwrap_or(0);
            // Zeros are room that the runtime has set aside and not yet written, or a sparse file.
            let Some(last) = text[..count].iter().rposition(|&byte| byte != 0) else { break };
            text.truncate(last + 1);
            text.shrink_to_fit();
            self.pending_bytes += text.len();
            let starts_afresh = offset == 0;
            self.pending.push(Piece { text, written: Written::default(), starts_afresh });
            offset += last as u64 + 1;
        }
        if offset != self.offset {
            let written = Written { after: self.read_whole_at, by: now() };
            self.pending[first..].iter_mut().for_each(|piece| piece.written = written);
            self.stale = None;
            self.move_to(offset);
        }
        if is_complete {
            self.read_whole_at = began;
        }
        is_complete
    }

    fn move_to(&mut self, offset: u64) {
        self.offset = offset;
        self.tail = self.bytes_before_offset();
    }

    fn bytes_before_offset(&self) -> Vec<u8> {
        let len = self.offset.min(TAIL);
        let bytes = crate::symbolize::file::read(&self.file, self.offset - len, len);
        bytes.map(Vec::from).unwrap_or_default()
    }

    fn was_rewritten(&self, now: &Metadata) -> bool {
        // A new run may well write the very same lines again.
        let same_again =
            self.stale.is_some() && self.stale != now.modified().ok() && now.len() == self.offset;
        same_again || self.bytes_before_offset() != self.tail
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::io::Write;
    use std::path::PathBuf;

    use super::*;

    struct Map(PerfMapReader, PerfMapHistory);

    impl Map {
        fn read(&mut self, has_ended: bool) {
            self.0.search();
            self.0.read(&mut self.1, has_ended, &mut Vec::new());
        }

        /// The name by the latest line.
        fn name(&self, address: u64) -> Option<String> {
            match self.1.reused_at(address, u64::MAX, 0) {
                Some(reused) => reused.name.as_deref().map(str::to_owned),
                None => self.1.only_name(address).map(|(_, name)| name.to_owned()),
            }
        }
    }

    /// The map of a process that starts now, in a root of its own.
    fn map() -> (Map, PathBuf, tempfile::TempDir) {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join("tmp")).unwrap();
        let not_before = SystemTime::now() - TIME_SLACK;
        let map =
            PerfMapReader { not_before, ..PerfMapReader::recorded(Pid::new(7), Some(root.path())) };
        (Map(map, PerfMapHistory::default()), root.path().join("tmp/perf-7.map"), root)
    }

    fn append(path: &Path, text: &str) -> File {
        let mut file = File::options().create(true).append(true).open(path).unwrap();
        file.write_all(text.as_bytes()).unwrap();
        file
    }

    #[test]
    fn follows_a_file_that_appears_grows_and_is_deleted() {
        let (mut map, path, _root) = map();
        map.read(false);
        let mut file = append(&path, "10 10 first\n18 1");
        map.read(false);
        assert_eq!(map.1.only_name(0x18), Some((0x10, "first")));
        fs::remove_file(&path).unwrap();
        file.write_all(b"0 second").unwrap();
        map.read(true);
        assert_eq!([0x18, 0x27].map(|at| map.1.only_name(at)), [None, Some((0x18, "second"))]);
    }

    #[test]
    fn rereads_a_file_that_is_rewritten_or_replaced() {
        let (mut map, path, _root) = map();
        append(&path, "10 10 first\n");
        map.read(false);
        fs::write(&path, "10 10 again\n30 1 more\n").unwrap();
        map.read(false);
        assert_eq!(map.name(0x10).as_deref(), Some("again"));
        fs::remove_file(&path).unwrap();
        append(&path, "10 10 third\n");
        map.read(false);
        assert_eq!(map.name(0x10).as_deref(), Some("third"));
    }

    #[test]
    fn passes_over_what_an_earlier_process_wrote() {
        let (mut map, path, _root) = map();
        append(&path, "10 10 stale\n").set_modified(SystemTime::UNIX_EPOCH).unwrap();
        map.read(false);
        append(&path, "30 10 fresh\n");
        map.read(false);
        assert_eq!((map.name(0x10), map.name(0x30)), (None, Some("fresh".into())));
    }

    #[test]
    fn a_map_that_is_rewritten_without_end_is_given_up() {
        let (mut map, path, _root) = map();
        map.0.allowance.limit = 2000;
        for round in 1..100 {
            assert_eq!(map.0.warning().is_some(), round > 11);
            fs::write(&path, format!("{round:x}0 10 name\n")).unwrap();
            map.read(false);
        }
        assert_eq!((map.1.only_names(0..u64::MAX).count(), map.name(0x10)), (10, None));
    }

    #[test]
    fn a_link_a_fifo_and_a_huge_file_give_no_names() {
        let plant: [fn(&Path); 3] = [
            |path| std::os::unix::fs::symlink("/elsewhere", path).unwrap(),
            |path| rustix::fs::mkfifoat(rustix::fs::CWD, path, rustix::fs::Mode::RWXU).unwrap(),
            |path| File::create(path).unwrap().set_len(1 << 40).unwrap(),
        ];
        for plant in plant {
            let (mut map, path, root) = map();
            append(&root.path().join("elsewhere"), "10 10 private\n");
            plant(&path);
            map.read(true);
            assert_eq!(map.name(0x10), None);
        }
    }
}
