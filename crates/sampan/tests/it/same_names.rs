//! One running program, seen by a recorder, by perf, by a snapshot and by a notifier.
#![allow(unsafe_code, reason = "the test plays a JIT's part")]

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::thread::JoinHandle;

use sampan::{Notifier, Overflows, Profile, Recorder, Snapshot, Target};
use sampan_testkit::{is_root, perf_6_12, scratch, succeed, tests, wait_for, wait_until};

/// A function with a frame pointer that calls its argument.
#[cfg(target_arch = "x86_64")]
const CODE: &[u8] = b"\x55\x48\x89\xe5\xff\xd7\x5d\xc3";
#[cfg(target_arch = "aarch64")]
const CODE: &[u8] =
    b"\xfd\x7b\xbf\xa9\xfd\x03\x00\x91\x00\x00\x3f\xd6\xfd\x7b\xc1\xa8\xc0\x03\x5f\xd6";

static SPINNER: AtomicU32 = AtomicU32::new(0);
static STOP: AtomicBool = AtomicBool::new(false);

#[inline(never)]
#[allow(clippy::missing_spin_loop, reason = "the hint would add an inlined frame")]
extern "C" fn spin() {
    SPINNER.store(sampan_event::thread::current().get(), SeqCst);
    while !STOP.load(SeqCst) {}
}

#[inline(always)]
fn inlined_caller(code: usize) {
    // SAFETY: `code` holds `CODE`, and stays mapped.
    unsafe { std::mem::transmute::<usize, extern "C" fn(extern "C" fn())>(code)(spin) }
}

/// A thread that spins below a function of JIT code, which the process's perf map names.
struct Jit {
    code: usize,
    map: (PathBuf, File),
    thread: Option<JoinHandle<()>>,
}

impl Jit {
    fn start(name: &str) -> Self {
        let protection = libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: the page is new, and larger than the code.
        let code = unsafe {
            let page = libc::mmap(std::ptr::null_mut(), 4096, protection, flags, -1, 0);
            assert_ne!(page, libc::MAP_FAILED);
            page.cast::<u8>().copy_from(CODE.as_ptr(), CODE.len());
            page as usize
        };
        let path = PathBuf::from(format!("/tmp/perf-{}.map", std::process::id()));
        let mut jit = Self { code, map: (path.clone(), File::create(path).unwrap()), thread: None };
        jit.announce(name);
        jit.thread = Some(std::thread::spawn(move || inlined_caller(code)));
        wait_until("the thread to spin", || SPINNER.load(SeqCst) != 0);
        jit
    }

    fn announce(&mut self, name: &str) {
        let line = format!("{:x} {:x} {name}\n", self.code, CODE.len());
        self.map.1.write_all(line.as_bytes()).unwrap();
    }

    fn target(&self) -> Target {
        Target::thread(SPINNER.load(SeqCst))
    }

    fn notifier(&self) -> (Notifier, Overflows) {
        let builder = Notifier::builder().event("cpu-clock:u").period(5_000_000).stack(true);
        builder.target(self.target()).channel().unwrap()
    }
}

impl Drop for Jit {
    fn drop(&mut self) {
        STOP.store(true, SeqCst);
        self.thread.take().map(JoinHandle::join);
        let _ = std::fs::remove_file(&self.map.0);
    }
}

/// Function, file, line and whether it is inlined, for each caller of `spin`.
type Callers = Vec<(String, Option<String>, Option<u32>, bool)>;

fn callers<'a>(
    frames: impl Iterator<Item = (&'a str, Option<&'a str>, Option<u32>, bool)>,
) -> Callers {
    let callers = frames.skip_while(|frame| !frame.0.ends_with("::spin")).skip(1);
    callers
        .map(|(name, file, line, inlined)| (name.into(), file.map(Into::into), line, inlined))
        .collect()
}

fn in_profile(profile: &Profile) -> BTreeSet<Callers> {
    let stacks = profile.stacks().filter(|(_, cost)| cost.samples() > 0).map(|(stack, _)| {
        callers(
            stack.frames().map(|it| (it.function().name(), it.file(), it.line(), it.is_inlined())),
        )
    });
    stacks.collect()
}

fn next_overflow(overflows: &mut Overflows) -> Callers {
    let overflow = overflows.next().unwrap();
    let frames = overflow.stack().unwrap().frames().iter();
    callers(frames.map(|it| (it.function(), it.file(), it.line(), it.is_inlined())))
}

fn a_recorder_perfs_file_a_snapshot_and_a_notifier_give_the_same_names() {
    let jit = Jit::start("JS:*generated app.js:1");
    let recorder = Recorder::builder().events("cpu-clock:u").target(jit.target()).start().unwrap();
    wait_until("some samples", || recorder.progress().samples >= 20);
    let recorded = in_profile(&recorder.stop().unwrap());
    let [stack] = &Vec::from_iter(&recorded)[..] else { panic!("{recorded:#?}") };
    assert_eq!(stack[0], ("JS:*generated app.js:1".into(), None, None, false));
    assert!(stack[1].0.ends_with("inlined_caller") && stack[1].3, "{stack:#?}");
    assert!(stack[1].1.as_ref().unwrap().ends_with("same_names.rs") && stack[1].2.is_some());

    // The ordinary user cannot reach the tools cache, and Debian's perf attaches only for root.
    if is_root() {
        let file = scratch().join("perf.data");
        let from_perf = wait_for("perf to take a sample", || {
            let mut perf = Command::new(perf_6_12());
            perf.args("record -e cpu-clock:u -F 200 --call-graph dwarf -N -o".split(' '))
                .arg(&file);
            succeed(perf.args(["-t", &SPINNER.load(SeqCst).to_string(), "--", "sleep", "0.2"]));
            Some(in_profile(&sampan::open(&file).unwrap())).filter(|stacks| !stacks.is_empty())
        });
        assert_eq!(from_perf, recorded);
    }

    let builder = Snapshot::builder().target(jit.target()).libc_lines(true).kernel_frames(false);
    let mut snapshotter = builder.arm().unwrap();
    let snapshot = wait_for("the thread to be caught on a CPU", || {
        let snapshot = snapshotter.fire().unwrap();
        let is_caught = snapshot.threads().all(|thread| thread.frames().next().is_some());
        is_caught.then_some(snapshot)
    });
    assert_eq!(in_profile(snapshot.profile()), recorded);

    let (_notifier, mut overflows) = jit.notifier();
    assert_eq!(BTreeSet::from_iter((0..5).map(|_| next_overflow(&mut overflows))), recorded);
}

fn a_notifier_follows_a_perf_map_that_renames_an_address() {
    let mut jit = Jit::start("first");
    let (notifier, mut overflows) = jit.notifier();
    assert_eq!(next_overflow(&mut overflows)[0].0, "first");
    notifier.pause().unwrap();
    notifier.flush().unwrap();
    while overflows.try_recv().is_ok() {}
    jit.announce("second");
    notifier.resume().unwrap();
    // Until the new line has been read, nothing dates it, so an overflow may have no name.
    let mut names = std::iter::repeat_with(|| next_overflow(&mut overflows).remove(0).0).take(1000);
    assert_eq!(names.find(|name| name != "[jit]").as_deref(), Some("second"));
    assert!(names.take(5).all(|name| name == "second"));
}

tests![
    a_recorder_perfs_file_a_snapshot_and_a_notifier_give_the_same_names.as_each_user(),
    a_notifier_follows_a_perf_map_that_renames_an_address,
];
