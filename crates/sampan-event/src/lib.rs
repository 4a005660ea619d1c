//! The boundary between sampan and the kernel: event names, descriptors, rings and /proc.
//!
//! This crate is a part of `sampan` and has no stable interface of its own. Depend on `sampan`.
// This crate is where sampan's system calls live; each use states why it is sound.
#![allow(unsafe_code)]

pub mod bpf;
pub mod cgroup;
mod command;
mod counter_page;
mod counter_reading;
pub mod cpu_clock;
pub mod cpus;
mod descriptor;
pub mod fork;
pub mod interrupt;
mod libpfm;
pub mod limits;
pub mod memory;
mod named_probe;
pub mod names;
mod number;
mod pmu;
mod poll;
pub mod procfs;
pub mod ptrace;
mod record_view;
mod refusal;
mod ring;
pub mod signal;
pub mod sleeper;
pub mod syscalls;
pub mod thread;
pub mod tracefs;

pub use command::{PausedCommand, children_cpu_time, open_pidfd};
pub use counter_page::CounterPage;
pub use counter_reading::CounterReading;
pub use descriptor::{Descriptor, Scope};
pub use named_probe::NamedProbe;
pub use number::parse_number;
pub use poll::{Poller, Ready, Waker, first_readable, has_hung_up};
pub use record_view::{ReadView, RecordView, SampleView, SidebandKind, SidebandRecord, Words};
pub use refusal::{explain_refusal, refusal_reason};
pub use ring::{MapError, Ring, map_first_that_fits};
pub use rustix::io::Errno;
pub use sampan_files::{Error, ErrorKind, Result, describe};
