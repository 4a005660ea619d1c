//! Records a running program for as long as a test needs, with no clock.

use std::path::Path;

use sampan::Profile;
use sampan_testkit::{Child, sampan, wait_until};

const SIGINT: i32 = 2;

/// Runs `command` on `target` until the perf.data in `folder` `is_enough`, and then interrupts it.
pub fn attach_until(
    folder: &Path,
    command: &[&str],
    target: &Child,
    is_enough: impl Fn(&Profile) -> bool,
) {
    let pid = target.id().to_string();
    let recorder = Child::spawn(sampan().current_dir(folder).args(command).args(["-p", &pid]));
    wait_until("enough samples in the file", || {
        sampan::open(folder.join("perf.data")).is_ok_and(|it| is_enough(&it))
    });
    recorder.signal(SIGINT);
    assert!(recorder.finish().status.success());
}
