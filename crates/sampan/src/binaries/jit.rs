//! Follows the file `/tmp/perf-PID.map`, in which a JIT runtime names the code that it generates.

use std::fs::{File, Metadata};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use rustix::time::ClockId;
use sampan_data::Pid;
use sampan_event::paths::{User, View};
use sampan_stack::symbols::PerfMap;

use super::process::{self, Process};

/// The memory that names may take: those of one process, and those of all. Further lines are ignored.
const ALLOWANCE: u64 = 512 << 20;
const TOTAL_ALLOWANCE: u64 = 1 << 30;
/// What a line takes besides its text, and what a byte takes that has to be spelled out.
const LINE_COST: u64 = 100;
const ESCAPE_COST: u64 = 4;
const CHUNK: usize = 64 << 10;
/// How many bytes are compared to see that what was read is still there.
const TAIL: u64 = 4096;
/// A file's time may lag the clock by a tick.
const TIME_SLACK: Duration = Duration::from_millis(20);
/// How long ago a process that was gone when we first heard of it is taken to have started.
const UNSEEN_AGE: Duration = Duration::from_secs(5);

static TOTAL_SPENT: AtomicU64 = AtomicU64::new(0);

/// The names of one process's generated code.
pub(crate) struct JitMap {
    pid: Pid,
    /// The process's start since boot, which tells it from a later one with its id.
    start: Option<Duration>,
    inner_pid: Pid,
    view: Option<View>,
    /// A file last written before this time is from an earlier process with the same id.
    not_before: SystemTime,
    reader: Option<Reader>,
    names: PerfMap,
    allowance: Allowance,
    /// Whether lines were left unread for want of allowance.
    is_cut: bool,
}

/// The most memory that what has been read so far can take.
struct Allowance {
    spent: u64,
    limit: u64,
}

impl Allowance {
    fn is_spent(&self) -> bool {
        self.spent >= self.limit || TOTAL_SPENT.load(Relaxed) >= TOTAL_ALLOWANCE
    }

    fn spend_on(&mut self, text: &[u8]) {
        let cost = |&byte: &u8| match byte {
            b'\n' => LINE_COST,
            b' '..=b'~' => 1,
            _ => ESCAPE_COST,
        };
        let cost = text.iter().map(cost).sum();
        self.spent += cost;
        TOTAL_SPENT.fetch_add(cost, Relaxed);
    }
}

impl Drop for Allowance {
    fn drop(&mut self) {
        TOTAL_SPENT.fetch_sub(self.spent, Relaxed);
    }
}

impl JitMap {
    /// The map of a running process. Make it early: this is what keeps hold of the process's own
    /// `/tmp` once it has exited. The file need not exist yet.
    pub fn new(pid: Pid) -> Self {
        let start = Process::start(pid);
        let started = start.and_then(|start| process::time_of_day(ClockId::Boottime, start));
        let not_before = started.unwrap_or_else(|| SystemTime::now() - UNSEEN_AGE) - TIME_SLACK;
        let mut map = JitMap { start, not_before, ..Self::recorded(pid, None) };
        map.locate();
        map.reopen();
        map
    }

    /// The map that a recorded process left behind, here or under `symfs`.
    pub fn recorded(pid: Pid, symfs: Option<&Path>) -> Self {
        JitMap {
            pid,
            start: None,
            inner_pid: pid,
            view: View::of_folder(symfs.unwrap_or("/".as_ref())),
            not_before: SystemTime::UNIX_EPOCH,
            reader: None,
            names: PerfMap::default(),
            allowance: Allowance { spent: 0, limit: ALLOWANCE },
            is_cut: false,
        }
    }

    /// Reads what has been written since the last call. Returns the ranges that now have another
    /// name than before.
    pub fn refresh(&mut self) -> Vec<Range<u64>> {
        let mut redefined = Vec::new();
        if self.reader.is_none() {
            self.locate();
        }
        self.read(&mut redefined);
        if self.reopen() {
            self.read(&mut redefined);
        }
        redefined
    }

    /// As [`JitMap::refresh`], for when the process has ended: a last line needs no line ending.
    pub fn finish(&mut self) -> Vec<Range<u64>> {
        let mut redefined = self.refresh();
        self.names.end_line(&mut redefined);
        redefined
    }

    /// The start and name of the function at `address`, by what has been read so far.
    pub fn name(&self, address: u64) -> Option<(u64, &str)> {
        self.names.function(address)
    }

    /// All that has been read so far.
    pub fn names(&self) -> &PerfMap {
        &self.names
    }

    /// What to tell the user if the map was too large to be read whole.
    pub fn warning(&self) -> Option<&'static str> {
        (self.is_cut || self.names.is_full()).then_some(
            "A perf map was too large to read whole, so some generated code has no name or an earlier one's.",
        )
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
    fn reopen(&mut self) -> bool {
        let Some((file, metadata)) = self.open() else { return false };
        let identity = (metadata.dev(), metadata.ino());
        if self.reader.as_ref().is_some_and(|reader| reader.identity == identity) {
            return false;
        }
        let mut reader = Reader { file, identity, offset: 0, tail: Vec::new(), stale: None };
        // Some runtimes append to a file that they find, so only what it holds now is passed over.
        if let Some(written) = metadata.modified().ok().filter(|&written| written < self.not_before)
        {
            reader.stale = Some(written);
            reader.move_to(metadata.len());
        }
        self.names.discard_line();
        self.reader = Some(reader);
        true
    }

    fn open(&self) -> Option<(File, Metadata)> {
        let view = self.view.as_ref()?;
        let file = view.open_unlinked(format!("/tmp/perf-{}.map", self.inner_pid).as_ref())?;
        let metadata = file.metadata().ok()?;
        // Anyone can write to /tmp.
        [view.user.uid, User::ourselves().uid, 0]
            .contains(&metadata.uid())
            .then_some((file, metadata))
    }

    fn read(&mut self, redefined: &mut Vec<Range<u64>>) {
        let Some(reader) = &mut self.reader else { return };
        let Ok(metadata) = reader.file.metadata() else { return };
        if reader.was_rewritten(&metadata) {
            reader.move_to(0);
            self.names.discard_line();
        }
        let (mut offset, end) = (reader.offset, metadata.len());
        if offset >= end {
            return;
        }
        let mut chunk = vec![0; CHUNK];
        while offset < end {
            let count = reader.file.read_at(&mut chunk, offset).unwrap_or(0);
            // Zeros are room that the runtime has set aside and not yet written, or a sparse file.
            let written =
                chunk[..count].iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
            if written == 0 {
                break;
            }
            if self.allowance.is_spent() {
                self.is_cut = true;
                break;
            }
            self.allowance.spend_on(&chunk[..written]);
            self.names.feed(&chunk[..written], redefined);
            offset += written as u64;
        }
        reader.stale = None;
        reader.move_to(offset);
    }
}

/// A place in an open map file.
struct Reader {
    file: File,
    identity: (u64, u64),
    offset: u64,
    /// The bytes before `offset`.
    tail: Vec<u8>,
    /// When the file was last written, while all that it holds is an earlier process's.
    stale: Option<SystemTime>,
}

impl Reader {
    fn move_to(&mut self, offset: u64) {
        self.offset = offset;
        self.tail = self.bytes_before_offset();
    }

    fn bytes_before_offset(&self) -> Vec<u8> {
        let len = self.offset.min(TAIL);
        super::file::read(&self.file, self.offset - len, len).map(Vec::from).unwrap_or_default()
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

    /// The map of a process that starts now, in a root of its own.
    fn map() -> (JitMap, PathBuf, tempfile::TempDir) {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join("tmp")).unwrap();
        let not_before = SystemTime::now() - TIME_SLACK;
        let map = JitMap { not_before, ..JitMap::recorded(Pid::new(7), Some(root.path())) };
        (map, root.path().join("tmp/perf-7.map"), root)
    }

    fn append(path: &Path, text: &str) -> File {
        let mut file = File::options().create(true).append(true).open(path).unwrap();
        file.write_all(text.as_bytes()).unwrap();
        file
    }

    #[test]
    fn follows_a_file_that_appears_grows_and_is_deleted() {
        let (mut map, path, _root) = map();
        assert_eq!(map.refresh(), []);
        let mut file = append(&path, "10 10 first\n18 1");
        assert_eq!(map.refresh(), []);
        assert_eq!(map.name(0x18), Some((0x10, "first")));
        fs::remove_file(&path).unwrap();
        file.write_all(b"0 second").unwrap();
        assert_eq!(map.finish(), [Range { start: 0x18, end: 0x20 }]);
        assert_eq!(map.name(0x27), Some((0x18, "second")));
    }

    #[test]
    fn rereads_a_file_that_is_rewritten_or_replaced() {
        let (mut map, path, _root) = map();
        append(&path, "10 10 first\n");
        map.refresh();
        fs::write(&path, "10 10 again\n30 1 more\n").unwrap();
        map.refresh();
        assert_eq!(map.name(0x10), Some((0x10, "again")));
        fs::remove_file(&path).unwrap();
        append(&path, "10 10 third\n");
        map.refresh();
        assert_eq!(map.name(0x10), Some((0x10, "third")));
    }

    #[test]
    fn passes_over_what_an_earlier_process_wrote() {
        let (mut map, path, _root) = map();
        append(&path, "10 10 stale\n").set_modified(SystemTime::UNIX_EPOCH).unwrap();
        map.refresh();
        append(&path, "30 10 fresh\n");
        map.refresh();
        assert_eq!((map.name(0x10), map.name(0x30)), (None, Some((0x30, "fresh"))));
    }

    #[test]
    fn a_map_that_is_rewritten_without_end_is_given_up() {
        let (mut map, path, _root) = map();
        map.allowance.limit = 10 * LINE_COST;
        for round in 1..100 {
            assert_eq!(map.warning().is_some(), round > 11);
            fs::write(&path, format!("{round:x}0 10 name\n")).unwrap();
            map.refresh();
        }
        assert_eq!(map.names().within(0..u64::MAX).count(), 10);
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
            map.finish();
            assert_eq!(map.name(0x10), None);
        }
    }
}
