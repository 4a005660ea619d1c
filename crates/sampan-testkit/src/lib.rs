//! What sampan's tests share: a harness that can skip, and access to real tools.
//!
//! A crate has one test binary. Its `tests/it/main.rs` holds a `mod` line for each topic and
//! [`main!`]. A topic's tests are plain functions, listed at its end. They run only under that
//! harness, so the examples here are only compiled:
//!
//! ```no_run
//! use std::process::Command;
//! use sampan_testkit::{Child, Folded, Guest, program, sampan, scratch, succeed, tool};
//!
//! fn finds_the_hot_function() {
//!     let folder = scratch();
//!     let spin = program("spin"); // tests/programs/spin.c, on the host and in guests
//!     succeed(sampan().current_dir(&folder).args(["record", "--"]).arg(spin));
//!     let report = succeed(sampan().current_dir(&folder).args(["report", "--format=folded"]));
//!     Folded::parse(&report.stdout).assert_share(";main;spin_leaf ", 0.9);
//! }
//!
//! fn attaches_to_a_running_process() {
//!     let mut cat = Child::piped(&mut Command::new(tool("cat"))); // killed when dropped
//!     cat.send_line("ready");
//!     assert_eq!(cat.read_line(), "ready");
//! }
//!
//! fn counts_instructions() {}
//!
//! sampan_testkit::tests![
//!     finds_the_hot_function.also_in(Guest::FourCpus),
//!     attaches_to_a_running_process.as_each_user(),
//!     counts_instructions.only_in(Guest::OneCpu),
//! ];
//! # fn main() {}
//! ```
//!
//! **Every test runs in a process of its own,** on the main thread, so it may count its whole
//! process, lower limits and install signal handlers. It has a private `HOME`, and five minutes.
//! Its output is shown if it fails, or with `--nocapture`. When it ends, its process group is killed
//! and its folders are removed; `SAMPAN_TEST_KEEP=1` keeps the folders.
//!
//! | To | Use |
//! |---|---|
//! | give up, with a reason | [`skip`], [`require_root`] |
//! | find things | [`sampan`], [`tool`], [`perf_6_1`], [`perf_6_12`], [`corpus`], [`repository`] |
//! | find each installed version of a language | [`pythons`], [`runtimes()`] |
//! | make files and programs | [`scratch`], [`made_once`], [`program`], [`compile_c`], [`compile_c_file`] |
//! | run commands | [`run`], [`succeed`], [`Child`], [`wait_until`], [`Cgroup`] |
//! | be another user | [`Test::as_each_user`], [`Test::as_ordinary_user`]; for one command, [`User`] |
//! | run under a tool, or with other variables | [`rerun`] |
//! | run in QEMU | [`Test::only_in`], [`Test::also_in`], [`guest()`], [`Setting`] |
//! | run on a simulated machine | [`Test::on`], [`Test::on_each`], [`machine()`], [`set_counts`], [`opened_events`] |
//! | keep the host's stolen time out of a result | [`undisturbed`], [`stolen_ns`] |
//! | type at a terminal | [`Terminal`] |
//! | check stacks | [`Folded`] |

mod cgroup;
mod compile;
mod folded;
mod guest;
mod harness;
mod isolate;
mod machine;
mod places;
mod process;
mod runtimes;
mod steal;
mod terminal;
mod user;

pub use cgroup::Cgroup;
pub use compile::{compile_c, compile_c_file, program};
pub use folded::Folded;
pub use guest::{Guest, Setting, guest, kernel_version};
pub use harness::Test;
#[doc(hidden)]
pub use harness::{Topic, main};
#[doc(hidden)]
pub use inventory;
pub use isolate::{lack, rerun, skip, stress_time};
pub use machine::{Machine, OpenedEvent, machine, opened_events, set_counts};
pub use places::{
    browser, corpus, corpus_manifest, made_once, perf_6_1, perf_6_12, perf_tables, repository,
    sampan, sampan_path, scratch, tool,
};
pub use process::{Child, Output, run, succeed, wait_for, wait_until};
pub use runtimes::{pythons, runtimes};
pub use steal::{stolen_ns, undisturbed};
pub use terminal::Terminal;
pub use user::{User, is_root, require_root};
