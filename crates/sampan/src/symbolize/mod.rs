//! Turns an address into function names, files and lines, and finds and checks the binaries for that.
//!
//! [`Symbolizer`] is the one entry point. It asks the list of symbol sources in `sources/`.

mod binary;
mod debug_files;
#[cfg(feature = "debuginfod")]
pub(crate) mod debuginfod;
mod file;
mod jitdump;
mod kernel;
mod live;
mod mapped;
mod memory;
pub(crate) mod module;
mod perf_map;
pub(crate) mod probe;
mod process;
mod recorded;
mod runtime_address;
mod sources;
mod symbolizer;

pub(crate) use binary::Binary;
pub(crate) use file::FileSource;
pub(crate) use jitdump::{DumpedFunction, JitDumpReader, jitdump_ids};
pub(crate) use kernel::{
    Kernel, module_mapping as kernel_module_mapping, module_name as kernel_module_name,
    modules as kernel_modules,
};
pub(crate) use live::{LiveBinaries, names_a_file, undeleted};
pub(crate) use module::{FixedName, MappedFile, Module, Origin, is_jit};
pub(crate) use perf_map::history::{LOOKAHEAD_NS, PerfMapHistory, Retraction};
pub(crate) use perf_map::reader::{PerfMapFile, PerfMapReader};
pub(crate) use recorded::RecordedBinaries;
pub(crate) use runtime_address::{GENERATED_CODE, RuntimeAddress, RuntimeFrame};
pub(crate) use sources::runtimes::name_frame;
pub(crate) use symbolizer::{Reply, Request, Symbol, Symbolizer, plain_name};
