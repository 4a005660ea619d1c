//! Puts the kernel stack of a sleeping thread, from `/proc/PID/stack`, into its sample.

use rustc_hash::FxHashMap;
use sampan_data::{CpuMode, KERNEL_MAPPING, Names, Sample, context};

use crate::symbolize::module::named_key;
use crate::symbolize::plain_name;

/// Where made-up kernel addresses start. No kernel has code there.
const SYNTHETIC_BASE: u64 = 0xffff_7000_0000_0000;

/// Gives addresses to the kernel functions of sleeping threads.
///
/// `/proc` tells only their names, and reading kallsyms for the true addresses would take longer
/// than all the rest of a snapshot.
#[derive(Default)]
pub(super) struct KernelFunctions(FxHashMap<String, u64>);

impl KernelFunctions {
    /// Starts the call chain of `sample` with `functions`, and gives the names of those that are new.
    pub(super) fn put_into(
        &mut self,
        sample: &mut Sample,
        functions: Vec<String>,
    ) -> Option<Names> {
        let mut new = Vec::new();
        for (depth, function) in functions.into_iter().enumerate() {
            let next = SYNTHETIC_BASE + 16 * self.0.len() as u64;
            let address = *self.0.entry(function).or_insert_with_key(|function| {
                new.push(plain_name(next, Some(function)));
                next
            });
            if depth == 0 {
                (sample.mode, sample.ip) = (CpuMode::Kernel, address);
                sample.callchain.push(context::KERNEL);
            }
            // A caller is looked up by the byte before its address.
            sample.callchain.push(address + u64::from(depth > 0));
        }
        (!new.is_empty()).then(|| Names::new(named_key(KERNEL_MAPPING.as_bytes()), new))
    }
}
