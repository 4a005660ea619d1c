//! Gives each sample its own list of locations, for callers that take records one by one and not as a profile.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use sampan_data::{CpuMode, Names, Record};
use sampan_profile::Selection;

use super::Pipeline;
use super::callchain::{FrameAddress, branch_addresses, frame_addresses, is_return_address};
use super::location::{Location, ModuleOffset};
use super::processes::{CodeMap, ModuleTable, ProcessTable};

const CACHE_SIZE: usize = 1 << 13;

/// Which parts of a sample are resolved. Its innermost frame always is.
#[derive(Clone, Copy)]
pub(crate) struct Detail {
    pub(crate) callers: bool,
    pub(crate) kernel_frames: bool,
    pub(crate) branches: bool,
    /// How far each address lies into its function, which needs the binaries even if the recording stores names.
    pub(crate) function_offsets: bool,
}

pub(crate) struct ResolvedRecord {
    pub(crate) record: Record,
    /// The name that a sample's thread had at the time.
    pub(crate) thread: Option<Arc<OsStr>>,
    /// Its parts of [`Resolver::locations`]. Each branch has two.
    pub(crate) stack: Range<usize>,
    pub(crate) branches: Range<usize>,
}

/// Collects records until the caller clears it. Their locations have names once the pipeline has symbolized.
pub(crate) struct Resolver {
    pub(crate) records: Vec<ResolvedRecord>,
    pub(crate) locations: Vec<Location>,
    pub(crate) detail: Detail,
    /// The filters that a sample must pass.
    pub(crate) selections: Vec<Selection>,
    cache: Cache,
    /// A buffer for the sample in hand.
    frames: Vec<FrameAddress>,
}

/// The locations of recent run-time addresses, with the generations of their address spaces.
struct Cache(Vec<Option<CachedLocation>>);
type CachedLocation = (FrameAddress, [u64; 2], Arc<ModuleOffset>);

impl Cache {
    #[inline]
    fn find(
        &mut self,
        code: &CodeMap,
        frame: FrameAddress,
        modules: &mut ModuleTable,
    ) -> Arc<ModuleOffset> {
        let generations = code.generations();
        let slot = self.0.get_mut((frame.1 ^ frame.1 >> 13 ^ generations[0]) as usize % CACHE_SIZE);
        if let Some(Some((address, then, found))) = &slot
            && (*address, *then) == (frame, generations)
        {
            return found.clone();
        }
        let (module, offset) = code.find(frame);
        let found = modules.share(module, offset);
        slot.into_iter().for_each(|slot| *slot = Some((frame, generations, found.clone())));
        found
    }
}

impl Resolver {
    pub(crate) fn clear(&mut self) {
        self.records.clear();
        self.locations.clear();
    }

    pub(super) fn add(&mut self, mut record: Record, processes: &mut ProcessTable) {
        let start = self.locations.len();
        let (mut name, mut middle) = (None, start);
        if let Record::Sample(sample) = &mut record {
            let ProcessTable { tasks, kernel, modules, .. } = processes;
            let (process, thread) = tasks.thread(sample.pid, sample.tid);
            let ([thread, title], code) =
                (thread.names(sample.tid, process), kernel.beside(&process.space));
            frame_addresses(sample, &mut self.frames);
            for selection in &mut self.selections {
                let (module, _) = code.find(self.frames[0]);
                let module = (module.path.as_os_str().as_bytes(), module.kind);
                if !selection.keeps(sample, [thread.as_bytes(), title.as_bytes()], module) {
                    return;
                }
            }
            if !self.detail.kernel_frames {
                self.frames.retain(|(mode, _)| *mode == CpuMode::User);
            }
            self.frames.truncate(if self.detail.callers { usize::MAX } else { 1 });
            let mut locate = |frame: FrameAddress, is_return| {
                Location::new(frame.1, is_return, self.cache.find(&code, frame, modules))
            };
            let frames = self.frames.iter().enumerate();
            self.locations.extend(
                frames.map(|(index, &frame)| locate(frame, is_return_address(&self.frames, index))),
            );
            (name, middle) = (Some(thread), self.locations.len());
            if self.detail.branches {
                self.locations.extend(branch_addresses(sample).map(|end| locate(end, false)));
            }
        }
        let (stack, branches) = (start..middle, middle..self.locations.len());
        self.records.push(ResolvedRecord { record, thread: name, stack, branches });
    }
}

impl Pipeline {
    /// The resolver. From the first call on, samples go there instead of into the profile.
    #[inline]
    pub(crate) fn resolver(&mut self) -> &mut Resolver {
        self.resolver.get_or_insert_with(|| {
            // A live process's JIT names can be retracted, which a cache would miss.
            let cache = Cache(vec![None; if self.processes.is_live() { 0 } else { CACHE_SIZE }]);
            let detail = Detail {
                callers: true,
                kernel_frames: true,
                branches: true,
                function_offsets: true,
            };
            let (records, locations, selections, frames) = Default::default();
            Resolver { records, locations, detail, selections, cache, frames }
        })
    }

    /// The records that store the names of all locations that have been resolved.
    pub(crate) fn resolved_names(&self) -> impl Iterator<Item = Names> {
        self.processes.modules.shared_names()
    }
}
