//! Finds out whether this kernel reports what an inherited counter counted when its thread exits.
//!
//! All kernels accept the request, but from Linux 5.13 the record was never written, until a fix in
//! 6.19 that only some older series have received.

use std::sync::OnceLock;
use std::thread;
use std::time::Duration;

use sampan_data::{AttrFlags, ReadFormat};
use sampan_event::{Scope, cpus, procfs};

use crate::attach::notice::{self, Inbox, What};
use crate::count::plan::{CALLER, Plan};

/// Lets tests take the other way on a kernel that does report.
const PRETEND: &str = "SAMPAN_TEST_NO_FINAL_COUNTS";

/// What the user should know if there are no final counts.
pub(super) fn note(plan: &Plan) -> Option<String> {
    let untraced = plan.count_labels().filter(|it| it.absence.is_none() && it.clue.is_none());
    let names: Vec<_> = untraced.map(|label| &*label.name).collect();
    (!names.is_empty()).then(|| {
        format!(
            "{}: this kernel does not report a thread's counts at its exit, so a thread that starts \
             later lacks its first moments and stays provisional; the total is exact; Linux 6.19 \
             makes each thread's exact too",
            names.join(", ")
        )
    })
}

/// A trial that cannot be made counts as a yes: what stopped it will stop the real thing.
pub(super) fn are_reported() -> bool {
    static ANSWER: OnceLock<bool> = OnceLock::new();
    std::env::var_os(PRETEND).is_none() && *ANSWER.get_or_init(|| trial().unwrap_or(true))
}

fn trial() -> Option<bool> {
    let scope = Scope::Thread(CALLER, Some(*cpus::online().first()?));
    // An event that is not inherited keeps the child from exiting with ours in place of its own.
    let _guard = notice::open(&notice::dummy(AttrFlags::DISABLED), scope).ok()?;
    let mut attr = notice::dummy(AttrFlags::INHERIT | AttrFlags::INHERIT_STAT);
    attr.read_format = ReadFormat::TOTAL_TIME_ENABLED | ReadFormat::TOTAL_TIME_RUNNING;
    let counter = notice::open(&attr, scope).ok()?;
    let mut inbox = Inbox::map(&counter, 1).ok()?;
    let child = thread::Builder::new().spawn(sampan_event::thread::current).ok()?.join().ok()?;
    let mut reported = false;
    // Joining returns before the kernel is done with the thread.
    for _ in 0..10_000 {
        let is_gone = procfs::thread_stat(std::process::id().into(), child).is_none();
        inbox.drain(false, |notice| reported |= matches!(notice.what, What::Final(_)));
        if reported || is_gone {
            return Some(reported);
        }
        thread::sleep(Duration::from_micros(100));
    }
    None
}
