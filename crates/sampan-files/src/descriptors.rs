//! Raises `RLIMIT_NOFILE` when descriptors run short, and notices when they run out.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// The limit on descriptors before we raised it, which the commands that we start get back.
static ORIGINAL_DESCRIPTOR_LIMIT: OnceLock<Rlimit> = OnceLock::new();

/// How often descriptors have run out at the hard limit.
static SHORTAGES: AtomicU64 = AtomicU64::new(0);

/// Raises the soft limit on descriptors to the hard one.
fn raise_descriptor_limit() {
    let limit = getrlimit(Resource::Nofile);
    ORIGINAL_DESCRIPTOR_LIMIT.get_or_init(|| limit);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
}

/// Whether three quarters of the soft limit are in use. The kernel gives out the lowest number that is free.
fn leaves_little_room(newest: BorrowedFd<'_>) -> bool {
    let (used, limit) = (newest.as_raw_fd() as u64, getrlimit(Resource::Nofile));
    limit.current != limit.maximum && limit.current.is_some_and(|soft| used >= soft / 4 * 3)
}

/// Calls `open`, and once more with the limit raised if descriptors have run out.
///
/// The limit is the host's, and one that uses `select` relies on it. So it is raised only when the host's own calls
/// would soon fail on account of our descriptors.
pub fn with_room_for_descriptors<T: AsFd>(
    mut open: impl FnMut() -> Result<T, Errno>,
) -> Result<T, Errno> {
    match open() {
        Err(Errno::MFILE) => {
            raise_descriptor_limit();
            let result = open();
            SHORTAGES.fetch_add(matches!(result, Err(Errno::MFILE)).into(), Ordering::Relaxed);
            result
        }
        Ok(opened) if leaves_little_room(opened.as_fd()) => {
            raise_descriptor_limit();
            Ok(opened)
        }
        result => result,
    }
}

/// Notices that descriptors ran out. To most code, a file that did not open for that reason looks like a
/// process that has exited or a binary that is missing.
#[derive(Clone, Copy, Debug)]
pub struct DescriptorWatch(u64);

impl DescriptorWatch {
    /// Watches from now on.
    pub fn start() -> Self {
        Self(SHORTAGES.load(Ordering::Relaxed))
    }

    /// Whether there has been a shortage since the start.
    pub fn ran_out(self) -> bool {
        SHORTAGES.load(Ordering::Relaxed) != self.0
    }
}

/// The limit before it was raised, if it was.
pub fn original_descriptor_limit() -> Option<Rlimit> {
    ORIGINAL_DESCRIPTOR_LIMIT.get().copied()
}
