//! Gets the registers and stack of each thread: from `/proc` if it sleeps, with a one-shot event if it runs, or
//! with ptrace.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use sampan_data::{Pid, Sample, ThreadState, Tid, Warning, warning};
use sampan_event::ptrace::{self, Frozen};
use sampan_event::sleeper::{self, ThreadRead};
use sampan_event::{Errno, Scope, explain_refusal, first_readable, limits, thread};
use sampan_stack::unwind::Registers;

use super::model::Activity;
use super::one_shot::{self, OneShot, Refusal};
use crate::Result;
use crate::capture::{LiveCapture, ThreadReader};
use crate::pipeline::synthesize::{STACK_LIMIT, sleeping_sample};

/// How long we wait for the next of the threads that want a CPU to get one.
const TIMEOUT: Duration = Duration::from_millis(500);
/// The first and the longest pause before we check again whether such a thread has gone to sleep.
const FIRST_POLL: Duration = Duration::from_micros(100);
const LONGEST_POLL: Duration = Duration::from_millis(2);
/// How long we wait for a sample that comes with the frames of a language runtime.
const RETAKING: Duration = Duration::from_millis(100);

const DENIED: &str = "Sleeping threads have no stacks, since this user may not debug their process; run as root, or set kernel.yama.ptrace_scope to 0.";
const MISSED: &str = "A running thread has no stack, since it got no CPU in time or stayed in the kernel; try again, or as root.";
const NO_ROOM: &str = "A running thread has no stack, for want of locked memory or descriptors; raise `ulimit -l` and `ulimit -n`.";

/// One thread at one moment.
pub(super) struct Capture {
    pub pid: Pid,
    pub tid: Tid,
    pub activity: Activity,
    pub system_call: Option<u64>,
    /// Those of a sleeping thread, innermost first. A running one has addresses in its sample.
    pub kernel_functions: Vec<String>,
    pub sample: Option<Sample>,
}

impl Capture {
    fn without_stack(pid: Pid, tid: Tid, activity: Activity) -> Self {
        Self { pid, tid, activity, system_call: None, kernel_functions: Vec::new(), sample: None }
    }

    fn running(pid: Pid, tid: Tid, sample: Sample) -> Self {
        Self { sample: Some(sample), ..Self::without_stack(pid, tid, Activity::Running) }
    }
}

/// Captures threads, and warns of each reason why one has no stack.
#[derive(Default)]
pub(super) struct Capturer {
    /// Whether to ask for the kernel's frames of sleeping threads, and of running ones.
    kernel_asleep: bool,
    kernel_running: bool,
    /// For how long a thread that was awake is waited for, even if it goes to sleep. Without this,
    /// one that runs in short bursts is always captured asleep.
    pub grace: Duration,
    pub warnings: Vec<Warning>,
    /// `None` unless the frames of language runtimes are wanted.
    runtimes: Option<(Arc<LiveCapture>, ThreadReader)>,
}

/// A thread that was awake at the last check.
struct Awake {
    pid: Pid,
    tid: Tid,
    since: Instant,
    shot: Result<OneShot, Refusal>,
}

impl Capturer {
    pub(super) fn new(with_kernel: bool, runtimes: Option<Arc<LiveCapture>>) -> Self {
        let runtimes = runtimes.map(|capture| (capture.clone(), capture.reader()));
        let kernel_asleep = with_kernel && limits::may_monitor_everything();
        Self { kernel_asleep, kernel_running: with_kernel, runtimes, ..Self::default() }
    }

    /// Captures each thread at a moment of its own, and disturbs none.
    pub(super) fn without_stopping(&mut self, threads: &[(Pid, Tid)]) -> Vec<Capture> {
        let (mut captures, mut awake) = (Vec::with_capacity(threads.len()), Vec::new());
        let mut next_sweep = Instant::now();
        for &(pid, tid) in threads {
            if tid == thread::current() {
                captures.push(self.own_thread(pid, tid));
            } else if !self.capture_if_asleep(pid, tid, STACK_LIMIT, &mut captures) {
                awake.push(Awake { pid, tid, since: Instant::now(), shot: self.arm(tid) });
            } else if Instant::now() >= next_sweep {
                // Left armed, a thread that only wakes for moments would in the end be captured running.
                self.sweep(&mut awake, &mut captures);
                next_sweep = Instant::now() + FIRST_POLL * awake.len() as u32;
            }
        }
        let (mut progressed, mut pause) = (Instant::now(), FIRST_POLL);
        while !awake.is_empty() && progressed.elapsed() < TIMEOUT {
            let shots = awake.iter().filter_map(|thread| thread.shot.as_ref().ok());
            first_readable(&shots.map(AsFd::as_fd).collect::<Vec<_>>(), Some(pause));
            pause = (2 * pause).min(LONGEST_POLL);
            let waiting = awake.len();
            self.sweep(&mut awake, &mut captures);
            if awake.len() < waiting {
                progressed = Instant::now();
            }
        }
        for Awake { pid, tid, shot, .. } in awake {
            captures.push(self.missed(pid, tid, shot.err()));
        }
        self.retake_running(&mut captures);
        captures
    }

    /// Takes the running threads of language runtimes again, since only a trigger's sample comes with their frames.
    fn retake_running(&mut self, captures: &mut [Capture]) {
        let Some(capture) = self.runtimes.as_ref().map(|(capture, _)| capture.clone()) else {
            return;
        };
        let is_wanted = |it: &&mut Capture| {
            let is_sampled = it.activity == Activity::Running
                && it.sample.is_some()
                && it.tid != thread::current();
            is_sampled && capture.has_runtime(it.pid) && capture.trigger(it.pid, it.tid).is_some()
        };
        capture.take_triggered();
        let (mut wanted, start) =
            (Vec::from_iter(captures.iter_mut().filter(is_wanted)), Instant::now());
        let triggered: Vec<_> = wanted.iter().map(|thread| thread.tid).collect();
        while !wanted.is_empty() && start.elapsed() < RETAKING {
            std::thread::sleep(LONGEST_POLL);
            for sample in capture
                .take_triggered()
                .into_iter()
                .filter(|sample| !sample.details().capture.is_empty())
            {
                // A capture in the kernel is missed more often, which must not move that time to user code.
                let is_like = |first: &Sample| first.mode == sample.mode;
                let is_for = |thread: &&mut Capture| {
                    thread.tid == sample.tid && thread.sample.as_ref().is_some_and(is_like)
                };
                let Some(index) = wanted.iter().position(is_for) else {
                    continue;
                };
                wanted.swap_remove(index).sample = Some(sample);
            }
            // In a series of snapshots, time that was spent running must not go to the sleep after it.
            wanted.retain_mut(|thread| {
                let mut asleep = Vec::new();
                if self.grace.is_zero() {
                    self.capture_if_asleep(thread.pid, thread.tid, STACK_LIMIT, &mut asleep);
                }
                asleep.pop().map(|asleep| **thread = asleep).is_none()
            });
        }
        triggered.into_iter().for_each(|tid| capture.release_trigger(tid));
    }

    fn runtime_frames(&mut self, pid: Pid, tid: Tid) -> Vec<u8> {
        self.runtimes.as_mut().map_or(Vec::new(), |(_, reader)| reader.runtime_frames(pid, tid))
    }

    /// Captures those of `awake` whose event has fired, or that have gone to sleep.
    fn sweep(&mut self, awake: &mut Vec<Awake>, captures: &mut Vec<Capture>) {
        awake.retain_mut(|Awake { pid, tid, since, shot }| {
            if let Some(sample) = shot.as_mut().ok().and_then(OneShot::take) {
                captures.push(Capture::running(*pid, *tid, sample));
                return false;
            }
            let is_due = shot.is_err() || since.elapsed() >= self.grace;
            let is_done = is_due && self.capture_if_asleep(*pid, *tid, STACK_LIMIT, captures);
            if !is_done && matches!(shot, Err(Refusal::NoRoom)) {
                *shot = self.arm(*tid);
            }
            !is_done
        });
    }

    /// Captures all threads at one moment, by stopping them. `list` gives them as they then are.
    pub(super) fn stopped(
        &mut self,
        threads: &[(Pid, Tid)],
        list: impl Fn() -> Vec<(Pid, Tid)> + Sync,
    ) -> Result<Vec<Capture>> {
        // Stopping takes a thread out of its system call, so what it was doing is asked before.
        let mut before = Vec::new();
        threads.iter().for_each(|&(pid, tid)| _ = self.capture_if_asleep(pid, tid, 0, &mut before));
        let mut before: FxHashMap<_, _> = before.into_iter().map(|it| (it.tid, it)).collect();
        let mut listed = Vec::new();
        let relist = || {
            listed = list();
            listed.clone()
        };
        let mut frames = FxHashMap::default();
        let frozen = ptrace::freeze(relist, STACK_LIMIT, &mut |pid, tid| {
            _ = frames.insert(tid, self.runtime_frames(pid, tid))
        })?;
        let mut frozen: FxHashMap<_, _> = frozen.into_iter().map(|it| (it.tid, it)).collect();

        let mut captures = Vec::with_capacity(listed.len());
        for (pid, tid) in listed {
            let Some(Frozen { ip, sp, registers, stack, .. }) = frozen.remove(&tid) else {
                if !self.capture_if_asleep(pid, tid, STACK_LIMIT, &mut captures) {
                    captures.push(self.missed(pid, tid, None));
                }
                continue;
            };
            let mut sample = Sample::new(pid, tid, 0, ip);
            (sample.user_regs, sample.user_stack) = (Some(registers), stack);
            sample.details_mut().capture = frames.remove(&tid).unwrap_or_default();
            // aarch64 steps back to the call's instruction, to make the call again.
            let has_not_moved = |earlier: &Capture| {
                let Some(then) = &earlier.sample else { return false };
                then.ip.wrapping_sub(ip) <= 4 && sp.is_none_or(|sp| stack_pointer(then) == Some(sp))
            };
            captures.push(match before.remove(&tid).filter(has_not_moved) {
                Some(earlier) => {
                    sample.state = ThreadState::Sleeping;
                    Capture { sample: Some(sample), ..earlier }
                }
                None => Capture::running(pid, tid, sample),
            });
        }
        Ok(captures)
    }

    /// Captures a thread from `/proc`. Returns false if it is awake, and so needs a one-shot event.
    fn capture_if_asleep(
        &mut self,
        pid: Pid,
        tid: Tid,
        stack_limit: usize,
        captures: &mut Vec<Capture>,
    ) -> bool {
        let bare = |activity| Capture::without_stack(pid, tid, activity);
        let (mut frames, with_kernel) = (Vec::new(), self.kernel_asleep);
        let mut read_frames =
            || frames = if stack_limit > 0 { self.runtime_frames(pid, tid) } else { Vec::new() };
        match sleeper::read_thread(pid, tid, stack_limit, with_kernel, &mut read_frames) {
            ThreadRead::Awake => return false,
            ThreadRead::Gone => {}
            ThreadRead::Zombie => captures.push(bare(Activity::Zombie)),
            ThreadRead::Denied(state) => {
                warning!(MissingPrivilege, "{DENIED}").add_to(&mut self.warnings);
                captures.push(bare(Activity::of_letter(state)));
            }
            ThreadRead::Asleep(mut sleeper) => {
                let mut thread = bare(Activity::of_letter(sleeper.state));
                let system_call = sleeper.system_call;
                thread.kernel_functions = std::mem::take(&mut sleeper.kernel_functions);
                let sample = thread.sample.insert(sleeping_sample(pid, tid, 0, sleeper));
                sample.details_mut().capture = frames;
                // A 32-bit program numbers its calls differently.
                let is_64_bit = sample.user_regs.as_ref().is_some_and(|it| !it.is_32_bit);
                thread.system_call = system_call.filter(|_| is_64_bit);
                captures.push(thread);
            }
        }
        true
    }

    fn arm(&mut self, tid: Tid) -> Result<OneShot, Refusal> {
        match OneShot::arm(one_shot::event(self.kernel_running), tid) {
            Err(Refusal::Kernel(Errno::ACCESS | Errno::PERM)) if self.kernel_running => {
                let shot = OneShot::arm(one_shot::event(false), tid);
                self.kernel_running = shot.is_err();
                shot
            }
            shot => shot,
        }
    }

    /// The calling thread must run for its event to fire.
    fn own_thread(&mut self, pid: Pid, tid: Tid) -> Capture {
        let (mut shot, start) = (OneShot::arm(one_shot::event(false), tid), Instant::now());
        while let Some(shot) = shot.as_mut().ok().filter(|_| start.elapsed() < TIMEOUT) {
            if let Some(mut sample) = shot.take() {
                // Its interpreted frames stay as they are until this call returns.
                sample.details_mut().capture = self.runtime_frames(pid, tid);
                return Capture::running(pid, tid, sample);
            }
        }
        self.missed(pid, tid, shot.err())
    }

    fn missed(&mut self, pid: Pid, tid: Tid, refusal: Option<Refusal>) -> Capture {
        let warning = match refusal {
            None => warning!(LostData, "{MISSED}"),
            Some(Refusal::NoRoom) => warning!(LostData, "{NO_ROOM}"),
            Some(Refusal::Kernel(errno)) => {
                let (event, scope) = (one_shot::event(false), Scope::Thread(tid, None));
                let why = explain_refusal("sample it", &event, scope, errno);
                let text = format!("A running thread has no stack unless it is stopped: {why}.");
                match why.kind() {
                    crate::ErrorKind::PermissionDenied => warning!(MissingPrivilege, "{text}"),
                    _ => warning!(LostData, "{text}"),
                }
            }
        };
        warning.add_to(&mut self.warnings);
        Capture::without_stack(pid, tid, Activity::Running)
    }
}

/// The stack pointer of a sample that has yet to be unwound.
fn stack_pointer(sample: &Sample) -> Option<u64> {
    Registers::from_sample(sampan_data::Arch::HOST, sample.user_regs.as_ref()?).sp()
}
