//! The names of threads, which the module `threading` keeps in `_active`.

use rustc_hash::FxHashSet;

use super::objects::Objects;
use crate::ThreadName;

pub fn names(objects: &mut Objects, runtime: u64) -> Vec<ThreadName> {
    let interpreters = objects.interpreters(runtime).into_iter();
    interpreters.filter_map(|interpreter| names_in(objects, interpreter)).flatten().collect()
}

fn names_in(objects: &mut Objects, interpreter: u64) -> Option<Vec<ThreadName>> {
    let threading = objects.module(interpreter, "threading")?;
    let (active, main) =
        (objects.lookup(threading, "_active")?, objects.lookup(threading, "_main_thread"));
    // gevent puts greenlets into `_active`, which are no threads.
    let (states, thread_id) = (objects.thread_states(interpreter), objects.layout.thread.thread_id);
    let real: FxHashSet<_> =
        states.into_iter().filter_map(|state| objects.pointer(state, thread_id)).collect();
    let threads = objects.items(active)?.into_iter().filter(|&(_, thread)| Some(thread) != main);
    let named = |(ident, thread)| {
        let pthread = objects.unsigned(ident).filter(|pthread| real.contains(pthread))?;
        let name = objects.attribute(thread, "_name")?;
        // A thread that Python did not start gets a name such as `Dummy-1`, which says less than its own.
        let name = objects.string(name).filter(|name| {
            !(name.starts_with("Dummy-") && objects.is_a(thread, &["_DummyThread"]))
        })?;
        let native_id = objects.attribute(thread, "_native_id");
        let inner_tid = native_id.and_then(|id| objects.unsigned(id)).unwrap_or(0);
        Some(ThreadName { pthread, inner_tid, name })
    };
    Some(threads.filter_map(named).collect())
}
