//! Input at and past each limit on its size, in a process with little memory and CPU time.

mod binaries;
mod recordings;
mod texts;

use rustix::process::{Resource, Rlimit, setrlimit};
use sampan::{Format, Profile, WriteOptions};

/// Ends this test's process if it takes more than `megabytes`, or a minute of unoptimised work.
fn cap(megabytes: u64) {
    // Threads have 2 MB of stack each, and some work gets one for each CPU.
    let stacks = 4 * std::thread::available_parallelism().unwrap().get() as u64;
    for (resource, most) in [(Resource::Data, (megabytes + stacks) << 20), (Resource::Cpu, 60)] {
        setrlimit(resource, Rlimit { current: Some(most), maximum: Some(most) }).unwrap();
    }
}

fn folded(profile: &Profile) -> String {
    let mut text = Vec::new();
    profile.write(Format::Folded, &WriteOptions::new(), &mut text).unwrap();
    String::from_utf8(text).unwrap()
}

#[track_caller]
fn assert_refused<T>(result: Result<T, impl std::fmt::Display>, why: &str) {
    let message = result.err().expect(why).to_string();
    assert!(message.contains(why), "{message:.300}");
}
