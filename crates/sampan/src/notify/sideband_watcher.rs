//! Inherited dummy events on this process that report its new threads (`PERF_RECORD_FORK`, `EXIT`) and, for unwinding,
//! its new mappings (`PERF_RECORD_MMAP2`).

use sampan_data::{AttrFlags, Decoder, Pid, Record, Tid};
use sampan_event::{Descriptor, Ring, Scope, cpus};

use super::setup::{inheritance, opens};
use crate::Result;
use crate::attach::{self, sideband};

const RING_SIZE: usize = 64 * 1024;
/// Enough for a `PERF_RECORD_MMAP2` with a path of `PATH_MAX`.
const SMALLEST_RING: usize = 8 * 1024;

pub(super) struct SidebandWatcher {
    _writers: Vec<Vec<Descriptor>>,
    /// A ring for each CPU, with the event that it is mapped on.
    pub rings: Vec<(Descriptor, Ring)>,
    decoder: Decoder,
    pid: Pid,
}

impl SidebandWatcher {
    /// The rings last as long as thread `host`.
    pub fn start(pid: Pid, host: Tid, mappings: bool) -> Result<Self> {
        let mut attr = sideband::dummy(inheritance() | AttrFlags::TASK);
        if mappings {
            attr.flags |= AttrFlags::MMAP | AttrFlags::MMAP2;
            // attr.build_id is new in Linux 5.12. Without it, mappings carry their inode.
            attr.flags.set(AttrFlags::BUILD_ID, opens(&sideband::dummy(AttrFlags::BUILD_ID)));
        }
        let cpus = cpus::online();
        let map = |&cpu| {
            let owner = sideband::ring_owner(host, cpu, 1)?;
            let ring = Ring::map_up_to("notify", &owner, RING_SIZE, SMALLEST_RING)?;
            Ok((owner, ring))
        };
        let rings: Vec<_> = cpus.iter().map(map).collect::<Result<_>>()?;
        // Our own threads are watched too, since the user's closure may start a thread or load a library.
        let (_writers, _) = attach::attach(&[pid], &[], |(_, thread)| {
            let writer = |(&cpu, (owner, _)): (_, &(Descriptor, Ring))| {
                let writer = sideband::open(&attr, Scope::Thread(thread, Some(cpu)))?;
                sideband::connect(&writer, owner).map(|_| writer)
            };
            cpus.iter().zip(&rings).map(writer).collect()
        })?;
        Ok(Self { _writers, rings, decoder: Decoder::single(attr), pid })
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
