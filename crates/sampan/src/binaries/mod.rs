//! Finds the binaries behind mappings, decides which to trust, and names addresses with them.

mod binary;
mod debug_files;
#[cfg(feature = "debuginfod")]
mod debuginfod;
mod file;
mod jit;
mod kernel;
mod live;
mod mapped;
mod memory;
mod process;
mod recorded;

pub(crate) use binary::Binary;
pub(crate) use jit::JitMap;
pub(crate) use kernel::{Kernel, module_name as kernel_module_name};
pub(crate) use live::{Binaries, names_a_file, undeleted};
pub(crate) use recorded::RecordedBinaries;
