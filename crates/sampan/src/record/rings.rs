//! The two rings of each CPU: one for samples, and one for mapping and task records.

use sampan_data::{Attr, AttrFlags, Cpu, Tid};
use sampan_event::{Descriptor, Errno, Ring, Scope, explain_refusal};

use super::plan::dummy_event;
use super::sizing::{Demand, RingSizes};
use crate::{Error, ErrorKind, Result};

/// A ring and the event that it is mapped on. That event is an idle one on our own thread: a target's event would
/// hang up when its thread exits, and the ring could no longer be slept on.
pub(crate) struct OwnedRing {
    pub(crate) owner: Descriptor,
    pub(crate) ring: Ring,
}

pub(crate) struct CpuRings {
    pub(crate) cpu: Cpu,
    pub(crate) samples: OwnedRing,
    pub(crate) sideband: OwnedRing,
}

enum Refusal {
    Offline,
    NoLockedMemory,
    Other(Error),
}

/// Maps the largest rings that the kernel allows. `reader` is the thread that will drain them.
pub(crate) fn map(cpus: &[Cpu], demand: Demand, reader: Tid) -> Result<(Vec<CpuRings>, RingSizes)> {
    'sizes: for sizes in demand.ring_sizes() {
        let mut rings = Vec::new();
        for &cpu in cpus {
            let scope = Scope::Thread(reader, Some(cpu));
            // A binary must be opened while its process lives, so every mapping record wakes the reader.
            let both = map_one(scope, sizes.sideband, 1).and_then(|sideband| {
                Ok(CpuRings {
                    cpu,
                    samples: map_one(scope, sizes.samples, sizes.samples / 4)?,
                    sideband,
                })
            });
            match both {
                Ok(both) => rings.push(both),
                Err(Refusal::Offline) => {}
                Err(Refusal::NoLockedMemory) => continue 'sizes,
                Err(Refusal::Other(error)) => return Err(error),
            }
        }
        return Ok((rings, sizes));
    }
    let message = "cannot record: no locked memory is left for the kernel's rings; stop other profilers, or raise \
                   `ulimit -l` or kernel.perf_event_mlock_kb";
    Err(Error::new(ErrorKind::Exhausted, message))
}

/// Throws away the mapping and task records so far, so that all that are kept are newer than all that are not.
///
/// One round would not do. A thread's start could reach a ring that is done and its new name one that is not, and
/// the thread would be left with its parent's name.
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

fn map_one(scope: Scope<'_>, size: usize, wake_at: usize) -> Result<OwnedRing, Refusal> {
    let dummy = dummy_event();
    let flags = dummy.flags | AttrFlags::DISABLED | AttrFlags::WATERMARK;
    let attr = Attr { flags, wakeup: u32::try_from(wake_at).unwrap_or(u32::MAX), ..dummy };
    let owner = Descriptor::open(&attr, scope, None).map_err(|errno| match errno {
        Errno::NODEV => Refusal::Offline,
        _ => Refusal::Other(explain_refusal("record", &attr, scope, errno).into()),
    })?;
    match Ring::map(&owner, size) {
        Ok(ring) => Ok(OwnedRing { owner, ring }),
        Err(Errno::PERM | Errno::NOMEM) => Err(Refusal::NoLockedMemory),
        Err(errno) => Err(Refusal::Other(Error::io("map a ring", errno))),
    }
}
