//! The two rings of each CPU: one for samples, and one for mapping and task records.

use sampan_data::{Attr, AttrFlags, Cpu, Tid};
use sampan_event::{
    Descriptor, Errno, MapError, Ring, Scope, explain_refusal, map_first_that_fits,
};

use super::plan::dummy_event;
use super::sizing::{Demand, RingSizes};
use crate::Result;

/// A ring and the event that it is mapped on. That is a disabled dummy on our own thread: a target's event gives
/// `POLLHUP` for good once its thread exits, and the ring could no longer be slept on.
pub(crate) struct OwnedRing {
    pub(crate) owner: Descriptor,
    pub(crate) ring: Ring,
}

pub(crate) struct CpuRings {
    pub(crate) cpu: Cpu,
    pub(crate) samples: OwnedRing,
    pub(crate) sideband: OwnedRing,
    /// A capture by BPF whose sample has not reached its ring yet.
    pub(crate) pending: sampan_capture::bpf::Assembler,
}

/// Maps the largest rings that the kernel allows. `reader` is the thread that will drain them.
pub(crate) fn map(cpus: &[Cpu], demand: Demand, reader: Tid) -> Result<(Vec<CpuRings>, RingSizes)> {
    map_first_that_fits("record", demand.ring_sizes(), |sizes| {
        let mut rings = Vec::new();
        for &cpu in cpus {
            let scope = Scope::Thread(reader, Some(cpu));
            // A binary must be opened while its process lives, so every PERF_RECORD_MMAP2 wakes the reader.
            if let Some(sideband) = map_one(scope, sizes.sideband, 1)?
                && let Some(samples) = map_one(scope, sizes.samples, sizes.samples / 4)?
            {
                rings.push(CpuRings { cpu, samples, sideband, pending: Default::default() });
            }
        }
        Ok((rings, sizes))
    })
}

/// Discards the sideband records so far, so that every record that is kept is newer than every discarded one.
///
/// It repeats until all rings are empty. After one round, a thread's `PERF_RECORD_FORK` could be kept and its later
/// `PERF_RECORD_COMM` discarded, which would leave it with its parent's name.
pub(crate) fn discard_sideband(rings: &mut [CpuRings]) {
    const MOST_ROUNDS: usize = 1000;
    for _ in 0..MOST_ROUNDS {
        let mut were_empty = true;
        for rings in &mut *rings {
            rings.sideband.ring.drain(|_| were_empty = false);
        }
        if were_empty {
            return;
        }
    }
}

/// Gives `None` if the CPU is offline.
fn map_one(scope: Scope<'_>, size: usize, wake_at: usize) -> Result<Option<OwnedRing>, MapError> {
    let dummy = dummy_event();
    let flags = dummy.flags | AttrFlags::DISABLED | AttrFlags::WATERMARK;
    let attr = Attr { flags, wakeup: u32::try_from(wake_at).unwrap_or(u32::MAX), ..dummy };
    match Descriptor::open(&attr, scope, None) {
        Ok(owner) => Ok(Some(OwnedRing { ring: Ring::map(&owner, size)?, owner })),
        Err(Errno::NODEV) => Ok(None),
        Err(errno) => Err(MapError::Other(explain_refusal("record", &attr, scope, errno))),
    }
}
