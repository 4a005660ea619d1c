//! Tests whether this kernel writes `PERF_RECORD_READ` when a thread with an inherited counter exits.
//!
//! Every kernel accepts `attr.inherit_stat`, but from Linux 5.13 `sync_child_event` never wrote the record, until a fix
//! in 6.19 that only some stable series have received. So the version does not tell.

use std::sync::OnceLock;
use std::thread;
use std::time::Duration;

use sampan_data::{AttrFlags, Warning, warning};
use sampan_event::thread::CALLER;
use sampan_event::{Scope, SidebandKind, cpus, procfs};

use crate::attach::sideband::{self, SidebandRing};
use crate::count::plan::CountPlan;

/// The warning for the events that have neither final counts nor a fallback.
pub(super) fn warning(plan: &CountPlan) -> Option<Warning> {
    let without_fallback =
        plan.count_infos().filter(|it| it.unavailable.is_none() && it.fallback.is_none());
    let names: Vec<_> = without_fallback.map(|info| &*info.name).collect();
    (!names.is_empty()).then(|| {
        warning!(Inexact, "{}: this kernel does not report a thread's counts at its exit, so a thread that starts \
             later lacks its first moments and stays provisional; the total is exact; Linux 6.19 \
             makes each thread's exact too",
            names.join(", ")
        )
    })
}

/// Tests once in a process. A test that cannot run counts as yes, since the real events will fail the same way.
pub(super) fn are_reported() -> bool {
    static ANSWER: OnceLock<bool> = OnceLock::new();
    *ANSWER.get_or_init(|| child_writes_final_count().unwrap_or(true))
}

fn child_writes_final_count() -> Option<bool> {
    let scope = Scope::Thread(CALLER, Some(*cpus::online().first()?));
    // An event without attr.inherit stops the kernel from swapping our context with the child's (context_equiv), after
    // which the child would exit with our counter in place of its copy.
    let _guard = sideband::open(&sideband::dummy(AttrFlags::DISABLED), scope).ok()?;
    let mut attr = sideband::dummy(AttrFlags::INHERIT | AttrFlags::INHERIT_STAT);
    attr.read_format = sideband::TIMES;
    let counter = sideband::open(&attr, scope).ok()?;
    let mut ring = SidebandRing::map(&counter, 1, false).ok()?;
    let child = thread::Builder::new().spawn(sampan_event::thread::current).ok()?.join().ok()?;
    let mut reported = false;
    // join() returns before do_exit() has reached perf_event_exit_task().
    for _ in 0..10_000 {
        let is_gone = procfs::thread_stat(std::process::id().into(), child).is_none();
        ring.drain(|record| reported |= matches!(record.kind, SidebandKind::Read(_)));
        if reported || is_gone {
            return Some(reported);
        }
        thread::sleep(Duration::from_micros(100));
    }
    None
}
