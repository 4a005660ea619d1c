//! Learns of this process's new threads and, for stacks, of its new mappings.

use sampan_data::{AttrFlags, Decoder, Pid, Record, Tid};
use sampan_event::{Descriptor, Ring, Scope, cpus};

use super::feed::{map_ring, ring_owner};
use super::setup::{inheritance, opens};
use crate::Result;
use crate::attach::{self, notice};

const RING_SIZE: usize = 64 * 1024;
/// Enough for a mapping with the longest path.
const SMALLEST_RING: usize = 8 * 1024;

pub(super) struct Watch {
    _taps: Vec<Vec<Descriptor>>,
    /// Each with the event that it is mapped on.
    pub rings: Vec<(Descriptor, Ring)>,
    decoder: Decoder,
    pid: Pid,
}

impl Watch {
    /// The rings last as long as thread `host`.
    pub fn start(pid: Pid, host: Tid, mappings: bool) -> Result<Self> {
        let mut attr = notice::dummy(inheritance() | AttrFlags::TASK);
        if mappings {
            attr.flags |= AttrFlags::MMAP | AttrFlags::MMAP2;
            // New in Linux 5.12. Without it, mappings carry their inode.
            attr.flags.set(AttrFlags::BUILD_ID, opens(&notice::dummy(AttrFlags::BUILD_ID)));
        }
        let cpus = cpus::online();
        let map = |&cpu| {
            let owner = ring_owner(host, cpu)?;
            map_ring(&owner, RING_SIZE, SMALLEST_RING).map(|ring| (owner, ring))
        };
        let rings: Vec<_> = cpus.iter().map(map).collect::<Result<_>>()?;
        // Our own threads are tapped too, since the user's closure may start a thread or load a library.
        let (_taps, _) = attach::attach(&[pid], &[], |(_, thread)| {
            let tap = |(&cpu, (owner, _)): (_, &(Descriptor, Ring))| {
                let tap = notice::open(&attr, Scope::Thread(thread, Some(cpu)))?;
                notice::connect(&tap, owner).map(|_| tap)
            };
            cpus.iter().zip(&rings).map(tap).collect()
        })?;
        Ok(Self { _taps, rings, decoder: Decoder::single(attr), pid })
    }

    /// Gives `visit` each start, exit and mapping in this process, and each loss of such records.
    pub fn drain(&mut self, mut visit: impl FnMut(Record)) {
        for (_, ring) in &mut self.rings {
            ring.drain(|bytes| {
                let Ok(record) = self.decoder.decode(bytes) else { return };
                let is_ours = match &record {
                    Record::Fork(task) | Record::Exit(task) => task.pid == self.pid,
                    Record::Mmap(mmap) => mmap.pid == self.pid,
                    other => matches!(other, Record::Lost(_)),
                };
                if is_ours {
                    visit(record);
                }
            });
        }
    }
}
