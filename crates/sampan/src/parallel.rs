//! Shares jobs among the machine's cores.

use std::sync::{LazyLock, Mutex};
use std::thread;

/// How many threads can run at once.
pub(crate) fn cores() -> usize {
    static CORES: LazyLock<usize> =
        LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));
    *CORES
}

/// How many threads should unwind, while another feeds them.
pub(crate) fn spare_cores() -> usize {
    (cores() - 1).max(1)
}

/// Does every job, on a thread for each of `workers`. The caller's thread is the first of them, so the jobs get
/// done even if no other can be started.
pub(crate) fn share<W: Send, J>(
    workers: &mut [W],
    jobs: impl Iterator<Item = J> + Send,
    work: impl Fn(&mut W, J) + Sync,
) {
    let jobs = Mutex::new(jobs);
    let next = || crate::lock::lock(&jobs).next();
    let serve = |worker: &mut W| std::iter::from_fn(next).for_each(|job| work(worker, job));
    let Some((first, others)) = workers.split_first_mut() else { return };
    thread::scope(|scope| {
        for worker in others {
            drop(thread::Builder::new().spawn_scoped(scope, || serve(worker)));
        }
        serve(first);
    });
}
