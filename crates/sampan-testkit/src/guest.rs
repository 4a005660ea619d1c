//! The QEMU guests that `scripts/guests` boots.

use std::{env, fmt};

/// A kind of aarch64 guest with emulated counters. Each boots on Linux 5.10 and on 6.12.
///
/// A test there is root and alone, so it may record the whole machine and change its settings. It
/// has busybox, `tests/`, [`program`](crate::program) and the command, but no compiler.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Guest {
    /// One CPU, whose clock follows its instructions: counts are exact.
    OneCpu,
    /// Four CPUs that can go offline, with pointer authentication. Only cycles are counted.
    FourCpus,
}

impl fmt::Display for Guest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Guest::OneCpu => "one-cpu",
            Guest::FourCpus => "four-cpus",
        })
    }
}

/// The guest that this test runs in, or `None` on the host.
pub fn guest() -> Option<Guest> {
    let name = env::var("SAMPAN_TEST_GUEST").ok()?;
    [Guest::OneCpu, Guest::FourCpus].into_iter().find(|guest| guest.to_string() == name)
}

/// The running kernel's major and minor version, for tests that expect what an old one lacks.
pub fn kernel_version() -> (u32, u32) {
    let system = rustix::system::uname();
    let release = system.release().to_string_lossy();
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(|part| part.parse().ok());
    numbers.next().flatten().zip(numbers.next().flatten()).expect("a kernel version")
}
