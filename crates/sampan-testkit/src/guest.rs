//! The QEMU guests that `scripts/guests` boots.

use std::{env, fmt, fs};

/// A kind of aarch64 guest with emulated counters. Each boots on Linux 5.10 and on 6.12.
///
/// A test there is root and alone, so it may record the whole machine and change its settings. It
/// has busybox, `tests/`, [`program`](crate::program) and the command, but no compiler.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Guest {
    /// One CPU, whose clock follows its instructions: counts are exact.
    OneCpu,
    /// Four CPUs that can go offline, with pointer authentication. Counts are not exact.
    FourCpus,
    /// The one CPU, with Java and node. It boots only when it is named.
    Vms,
}

impl fmt::Display for Guest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Guest::OneCpu => "one-cpu",
            Guest::FourCpus => "four-cpus",
            Guest::Vms => "vms",
        })
    }
}

/// The guest that this test runs in, or `None` on the host.
pub fn guest() -> Option<Guest> {
    let name = env::var("SAMPAN_TEST_GUEST").ok()?;
    [Guest::OneCpu, Guest::FourCpus, Guest::Vms].into_iter().find(|guest| guest.to_string() == name)
}

/// The running kernel's major and minor version, for tests that expect what an old one lacks.
pub fn kernel_version() -> (u32, u32) {
    let system = rustix::system::uname();
    let release = system.release().to_string_lossy();
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(|part| part.parse().ok());
    numbers.next().flatten().zip(numbers.next().flatten()).expect("a kernel version")
}

/// A change to a guest's kernel, undone when dropped. On the host it fails the test.
#[derive(Debug)]
#[must_use = "the change lasts only as long as this value"]
pub struct Setting {
    file: String,
    before: String,
}

impl Setting {
    /// Sets a sysctl, such as `kernel.perf_event_paranoid`, which starts at 2.
    pub fn sysctl(name: &str, value: impl fmt::Display) -> Self {
        Self::write(format!("/proc/sys/{}", name.replace('.', "/")), &value.to_string())
    }

    /// Takes a CPU offline.
    pub fn cpu_offline(cpu: u32) -> Self {
        Self::write(format!("/sys/devices/system/cpu/cpu{cpu}/online"), "0")
    }

    fn write(file: String, value: &str) -> Self {
        assert!(guest().is_some(), "only a guest's settings may be changed");
        let before = fs::read_to_string(&file).unwrap_or_else(|error| panic!("{file}: {error}"));
        fs::write(&file, value).unwrap_or_else(|error| panic!("{file}: {error}"));
        Self { file, before }
    }
}

impl Drop for Setting {
    fn drop(&mut self) {
        let _ = fs::write(&self.file, &self.before);
    }
}
