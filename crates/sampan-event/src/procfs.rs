//! What `/proc` says of running processes.

use std::ffi::{OsStr, OsString};
use std::io::{self, Read};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::time::Duration;

use rustix::fs::{Mode, OFlags};
use sampan_data::{Pid, Tid};

use crate::{Error, ErrorKind, Result};

/// One line of `/proc/PID/maps`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    /// The addresses that it covers.
    pub range: std::ops::Range<u64>,
    /// Where in the file it starts.
    pub offset: u64,
    /// `PROT_READ`, `PROT_WRITE` and `PROT_EXEC`.
    pub protection: u32,
    /// Whether writes reach other processes.
    pub shared: bool,
    /// The major and minor number of the file's device.
    pub device: (u32, u32),
    /// The file's inode, or 0.
    pub inode: u64,
    /// The file's path, a name such as `[vdso]`, or nothing.
    pub path: OsString,
}

/// The fields of a task's `stat` file that we use.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TaskStat {
    /// The thread's name.
    pub name: OsString,
    /// The letter that `ps` shows: R, S, D, T, t, Z and so on.
    pub state: char,
    /// The parent process.
    pub parent: Pid,
    /// CPU time in user space.
    pub user_time: Duration,
    /// CPU time in the kernel.
    pub system_time: Duration,
    /// All the CPU time of the children that its process has waited for.
    pub children_time: Duration,
    /// How long after boot it started, rounded down to a clock tick.
    pub start: Duration,
    /// The top of its process's first stack, or 0 if we may not know that.
    pub stack_start: u64,
}

/// Reads a file of `/proc`, also when our events have used up the soft limit on descriptors.
pub fn read(path: &str) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(4096);
    std::fs::File::from(open(path)?).read_to_end(&mut bytes)?;
    Ok(bytes)
}

pub(crate) fn open(path: &str) -> io::Result<std::os::fd::OwnedFd> {
    Ok(sampan_files::with_room_for_descriptors(|| {
        rustix::fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())
    })?)
}

fn numbered_entries<T>(path: &str, id: fn(u32) -> T) -> io::Result<Vec<T>> {
    let entries = rustix::fs::Dir::new(open(path)?)?.map_while(|entry| entry.ok());
    Ok(entries.filter_map(|entry| entry.file_name().to_str().ok()?.parse().ok()).map(id).collect())
}

/// Every process that we can see.
pub fn processes() -> io::Result<Vec<Pid>> {
    numbered_entries("/proc", Pid::new)
}

/// The threads of a process. readdir() can skip one while another starts or exits, so list until nothing changes.
pub fn threads(pid: Pid) -> io::Result<Vec<Tid>> {
    numbered_entries(&format!("/proc/{pid}/task"), Tid::new)
}

/// The processes that a thread has started and that have not been waited for.
pub fn children(pid: Pid, tid: Tid) -> Vec<Pid> {
    let list = read(&format!("/proc/{pid}/task/{tid}/children")).unwrap_or_default();
    let list = String::from_utf8_lossy(&list);
    list.split_whitespace().filter_map(|word| word.parse().ok()).map(Pid::new).collect()
}

/// The value of the line `KEY:` in a task's `status` file.
pub fn status_field(tid: Tid, key: &str) -> Option<String> {
    let status = read(&format!("/proc/{tid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    status
        .lines()
        .find_map(|line| Some(line.strip_prefix(key)?.strip_prefix(':')?.trim().to_owned()))
}

/// From the text of a thread's `status`: its state, and its voluntary and involuntary context switches in all.
pub fn state_and_switches(status: &str) -> Option<(char, u64)> {
    let state =
        status.lines().find_map(|line| line.strip_prefix("State:"))?.trim().chars().next()?;
    let counts =
        status.lines().rev().filter_map(|line| line.split_once("voluntary_ctxt_switches:"));
    Some((state, counts.take(2).filter_map(|(_, count)| count.trim().parse::<u64>().ok()).sum()))
}

/// The process that a thread belongs to.
pub fn process_of(tid: Tid) -> Result<Pid> {
    let descriptors = sampan_files::DescriptorWatch::start();
    status_field(tid, "Tgid").and_then(|text| text.parse().ok()).map(Pid::new).ok_or_else(|| {
        if descriptors.ran_out() {
            return Error::io(format_args!("look into process {tid}"), rustix::io::Errno::MFILE);
        }
        Error::new(
            ErrorKind::NotFound,
            format!("there is no process or thread {tid}; find its id with ps or pgrep"),
        )
    })
}

/// A thread's id in its own pid namespace.
pub fn inner_tid(tid: Tid) -> Option<Tid> {
    status_field(tid, "NSpid")?.split_whitespace().next_back()?.parse().ok().map(Tid::new)
}

/// A thread's name, state and CPU time.
pub fn thread_stat(pid: Pid, tid: Tid) -> Option<TaskStat> {
    parse_stat(&read(&format!("/proc/{pid}/task/{tid}/stat")).ok()?)
}

/// A thread's `stat` file, opened ahead so that reading it takes only microseconds.
pub struct StatFile(std::os::fd::OwnedFd);

impl StatFile {
    /// Opens the file.
    pub fn open(pid: Pid, tid: Tid) -> io::Result<Self> {
        open(&format!("/proc/{pid}/task/{tid}/stat")).map(Self)
    }

    /// The CPU that the thread runs on or is queued for, unless it is blocked or gone.
    pub fn run_queue(&self) -> Option<u32> {
        let mut line = [0; 1024];
        let len = rustix::io::pread(&self.0, &mut line, 0).ok()?;
        let name_end = line[..len].iter().rposition(|&byte| byte == b')')?;
        let mut fields = line.get(name_end + 2..len)?.split(|&byte| byte == b' ');
        fields.next().filter(|state| state == b"R")?;
        str::from_utf8(fields.nth(35)?).ok()?.parse().ok()
    }
}

/// The nanoseconds for which a thread has run, as of its last switch or scheduler tick. Anyone may read them.
pub fn run_time_ns(pid: Pid, tid: Tid) -> Option<u64> {
    let line = read(&format!("/proc/{pid}/task/{tid}/schedstat")).ok()?;
    str::from_utf8(&line).ok()?.split(' ').next()?.parse().ok()
}

fn parse_stat(line: &[u8]) -> Option<TaskStat> {
    // The name may hold spaces and parentheses.
    let open = line.iter().position(|&byte| byte == b'(')?;
    let close = line.iter().rposition(|&byte| byte == b')')?;
    let fields: Vec<_> = std::str::from_utf8(&line[close + 1..]).ok()?.split_whitespace().collect();
    let time = |index: usize| {
        let ticks: u64 = fields.get(index)?.parse().ok()?;
        Some(Duration::from_secs(ticks) / rustix::param::clock_ticks_per_second() as u32)
    };
    Some(TaskStat {
        name: OsStr::from_bytes(line.get(open + 1..close)?).to_owned(),
        state: fields.first()?.chars().next()?,
        parent: Pid::new(fields.get(1)?.parse().ok()?),
        user_time: time(11)?,
        system_time: time(12)?,
        children_time: time(13)? + time(14)?,
        stack_start: fields.get(25).and_then(|it| it.parse().ok()).unwrap_or(0),
        start: time(19)?,
    })
}

/// Calls `look` on `/proc/PID`. Once the main thread has exited, files such as `maps` are empty there, so then it
/// tries `/proc/PID/task/TID` of each other thread.
fn through_any_thread<T>(
    pid: Pid,
    look: impl Fn(&str) -> io::Result<Vec<T>>,
) -> io::Result<Vec<T>> {
    let found = look(&format!("/proc/{pid}"));
    if found.as_ref().is_ok_and(|found| !found.is_empty()) {
        return found;
    }
    let others = threads(pid)?.into_iter().filter(|tid| tid.get() != pid.get());
    others
        .filter_map(|tid| look(&format!("/proc/{pid}/task/{tid}")).ok())
        .find(|found| !found.is_empty())
        .map_or(found, Ok)
}

/// The arguments of a process. A kernel thread has none.
pub fn command_line(pid: Pid) -> Vec<OsString> {
    let arguments = through_any_thread(pid, |folder| {
        let bytes = read(&format!("{folder}/cmdline"))?;
        let Some(end) = bytes.iter().rposition(|&byte| byte != 0) else { return Ok(Vec::new()) };
        Ok(bytes[..=end]
            .split(|&byte| byte == 0)
            .map(|word| OsStr::from_bytes(word).to_owned())
            .collect())
    });
    arguments.unwrap_or_default()
}

/// Everything that a process has mapped.
pub fn mappings(pid: Pid) -> io::Result<Vec<Mapping>> {
    through_any_thread(pid, |folder| {
        Ok(read(&format!("{folder}/maps"))?
            .split(|&byte| byte == b'\n')
            .filter_map(parse_mapping)
            .map(|mapping| with_exact_path(folder, mapping))
            .collect())
    })
}

/// In `maps`, a newline and the four characters `\012` look alike. The link in `map_files` has the exact path.
fn with_exact_path(folder: &str, mut mapping: Mapping) -> Mapping {
    if mapping.path.as_bytes().contains(&b'\n') {
        // Only `/proc/TID` has the links, not `/proc/PID/task/TID`.
        let (task, range) = (folder.rsplit('/').next().unwrap_or_default(), &mapping.range);
        let link = format!("/proc/{task}/map_files/{:x}-{:x}", range.start, range.end);
        mapping.path = std::fs::read_link(link).map_or(mapping.path, OsString::from);
    }
    mapping
}

fn parse_mapping(line: &[u8]) -> Option<Mapping> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut text = || std::str::from_utf8(fields.next()?).ok();
    let (range, access, offset, device, inode) = (text()?, text()?, text()?, text()?, text()?);
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let ((start, end), (major, minor)) = (range.split_once('-')?, device.split_once(':')?);
    let bit = |letter, value: i32| if access.contains(letter) { value as u32 } else { 0 };
    let path = fields.next().unwrap_or_default().trim_ascii_start();
    Some(Mapping {
        range: hex(start)?..hex(end)?,
        offset: hex(offset)?,
        protection: bit('r', libc::PROT_READ)
            | bit('w', libc::PROT_WRITE)
            | bit('x', libc::PROT_EXEC),
        shared: access.contains('s'),
        device: (hex(major)? as u32, hex(minor)? as u32),
        inode: inode.parse().ok()?,
        // Here the kernel escapes only newlines, not even the backslash.
        path: OsString::from_vec(unescape(path, |byte| byte == b'\n')),
    })
}

/// Undoes the kernel's octal escapes, such as `\040`, of the bytes that `is_escaped` accepts.
pub(crate) fn unescape(mut text: &[u8], is_escaped: fn(u8) -> bool) -> Vec<u8> {
    let mut plain = Vec::with_capacity(text.len());
    while let Some(&first) = text.first() {
        let octal = |digits| u8::from_str_radix(str::from_utf8(digits).ok()?, 8).ok();
        let digits = text.get(1..4).filter(|_| first == b'\\');
        let escaped = digits.and_then(octal).filter(|&byte| is_escaped(byte));
        plain.push(escaped.unwrap_or(first));
        text = &text[if escaped.is_some() { 4 } else { 1 }..];
    }
    plain
}

/// Whether we pass ptrace_may_access(), which perf_event_open() requires for another task.
pub(crate) fn may_inspect(tid: Tid) -> bool {
    open(&format!("/proc/{tid}/maps")).is_ok()
}

/// Whether a thread has exited, or has begun to.
pub fn is_exiting(tid: Tid) -> bool {
    // do_exit() drops the mm early, and `status` then has no VmSize. A kernel thread never has one.
    status_field(tid, "VmSize").is_none()
        && status_field(tid, "Kthread").is_none_or(|kernel| kernel == "0")
}

/// Whether a seccomp filter sits on this process's system calls.
pub fn under_seccomp() -> bool {
    status_field(Tid::new(std::process::id()), "Seccomp").is_some_and(|mode| mode != "0")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mapped_path_keeps_its_spaces_newlines_and_bytes() {
        let line = b"7f00-8f00 r-xp 00002000 fe:01 42      /a b/c\\012d\\040\xff (deleted)";
        let mapping = parse_mapping(line).unwrap();
        assert_eq!(mapping.path.as_bytes(), b"/a b/c\nd\\040\xff (deleted)");
        assert_eq!(
            (mapping.range, mapping.offset, mapping.protection),
            (0x7f00..0x8f00, 0x2000, 5)
        );
        assert_eq!((mapping.device, mapping.inode, mapping.shared), ((0xfe, 1), 42, false));
    }

    #[test]
    fn a_thread_name_may_hold_parentheses() {
        let stat = parse_stat(b"7 (a) R (b) S 3 7 7 0 -1 0 0 0 0 0 0 0 0 0 20 0 1 0 300").unwrap();
        assert_eq!(stat.start, Duration::from_secs(3));
        assert_eq!(
            (stat.name.to_str(), stat.state, stat.parent),
            (Some("a) R (b"), 'S', Pid::new(3))
        );
    }
}
