//! What every thread of a process is doing right now.
//!
//! Each thread becomes a sample with registers and a stack copy, however it was caught. From there
//! on it takes the path of a recording's samples.

mod builder;
mod capture;
mod layout;
mod one_shot;
mod picture;
mod session;
pub(crate) mod sleeping;
mod subjects;
mod wall_clock;

pub use builder::{SnapshotBuilder, Snapshotter};
pub use picture::{Activity, Snapshot, ThreadSnapshot};
pub use wall_clock::WallClockRecorder;
