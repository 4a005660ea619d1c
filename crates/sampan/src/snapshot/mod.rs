//! What every thread of a process is doing right now.
//!
//! Each thread becomes a sample with registers and a stack copy, however it was captured. The
//! pipeline does the rest, as for a recording.

mod builder;
mod capture;
mod kernel_stack;
mod layout;
mod model;
mod one_shot;
mod processes;
mod session;
mod wall_clock;

pub use builder::{SnapshotBuilder, Snapshotter};
pub use model::{Activity, Snapshot, TaskSnapshot, ThreadSnapshot};
pub use wall_clock::WallClockRecorder;
