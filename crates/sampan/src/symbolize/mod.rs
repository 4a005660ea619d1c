//! Finds the binaries behind mappings, decides which to trust, and names addresses with them.

mod binary;
mod debug_files;
#[cfg(feature = "debuginfod")]
mod debuginfod;
mod file;
mod jit;
mod jit_names;
mod kernel;
mod live;
mod mapped;
mod memory;
pub(crate) mod probe;
mod process;
mod recorded;

pub(crate) use binary::Binary;
pub(crate) use jit::{JitMap, MapFile};
pub(crate) use jit_names::{JitNames, LOOKAHEAD_NS, Retraction};
pub(crate) use kernel::{
    Kernel, module_mapping as kernel_module_mapping, module_name as kernel_module_name,
    modules as kernel_modules,
};
pub(crate) use live::{Binaries, names_a_file, undeleted};
pub(crate) use recorded::RecordedBinaries;
