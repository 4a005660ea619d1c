//! The records that bring a reader to the present state, so that a file may begin in the middle of a recording.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use sampan_data::{Comm, CommandLine, Mmap, Record, Stamp, Task};

use super::{Analysis, Module, Origin};

/// The words of a process's title, in which a zero ends each argument.
fn arguments(title: &OsStr) -> Vec<OsString> {
    let line = title.as_bytes().strip_suffix(&[0]).unwrap_or(title.as_bytes());
    line.split(|&byte| byte == 0).map(|word| OsStr::from_bytes(word).into()).collect()
}

impl Analysis {
    pub(super) fn keep_standing(&mut self, record: Record) {
        self.standing.extend(self.finder.is_none().then_some(record));
    }

    pub(super) fn keep_kernel_source(&mut self, module: &Module, record: Record) {
        if self.finder.is_none() {
            self.kernel_sources.insert(module.index, record);
        }
    }

    pub(super) fn keep_source(&mut self, module: &Module, mmap: &Mmap) {
        if self.finder.is_none() {
            self.modules.keep_source(module, mmap);
        }
    }

    /// Gives the records that a new file must begin with. Each place is asked for again at its next sample, so that the
    /// file gets the names that it needs.
    pub(crate) fn begin_anew(&mut self) -> Vec<Record> {
        self.modules.forget_places();
        self.tasks.threads().for_each(|thread| thread.recent = Default::default());

        let forked = self.tasks.processes().flat_map(|(pid, _, space)| {
            let is_inherited = move |origin: &Origin| matches!(origin, Origin::Generated { pid: owner, .. } if *owner != pid);
            let inherited = space.regions().filter(move |region| is_inherited(&region.content.origin));
            inherited.map(move |region| (pid, region.start))
        });
        for (pid, address) in forked.collect::<Vec<_>>() {
            self.adopt_code(pid, address);
        }

        let mut records: Vec<Record> = self.standing.clone();
        let mut mapped: Vec<_> = self.kernel.regions().map(|region| region.content.index).collect();
        mapped.sort_unstable();
        mapped.dedup();
        let mut kernel: Vec<_> =
            mapped.iter().filter_map(|index| self.kernel_sources.get(index)).collect();
        kernel.sort_by_key(|record| record.time());
        records.extend(kernel.into_iter().cloned());
        for (pid, tid, name) in self.tasks.named_threads() {
            let (mut fork, mut comm) =
                (Task::new(pid, tid, pid, pid.main_thread()), Comm::new(pid, tid, name));
            (fork.stamp, fork.preexisting, comm.stamp) = (Stamp::at(0), true, Stamp::at(0));
            // perf shares a process's mappings with another thread only after a fork record.
            records.extend((tid != pid.main_thread()).then_some(Record::Fork(fork)));
            records.push(comm.into());
        }
        let mut mappings = Vec::new();
        for (pid, title, space) in self.tasks.processes() {
            records.extend(title.map(|title| CommandLine::new(pid, 0, arguments(title)).into()));
            let sources = || {
                space
                    .regions()
                    .filter_map(|region| Some((region, self.modules.source(&region.content)?)))
            };
            let is_generated = |origin: &Origin| matches!(origin, Origin::Generated { .. });
            let generated = sources().filter(|(region, _)| is_generated(&region.content.origin));
            let latest = generated.filter_map(|(_, source)| source.stamp.time).max().unwrap_or(0);
            for (region, source) in sources() {
                let mut mmap: Mmap = source.clone();
                (mmap.pid, mmap.tid) = (pid, pid.main_thread());
                // The key of generated code is its mapping's time and start, so those stay, and all else comes on top.
                if !is_generated(&region.content.origin) {
                    (mmap.stamp, mmap.start, mmap.offset) =
                        (Stamp::at(latest), region.start, region.offset);
                }
                mmap.len = region.end - mmap.start;
                mappings.push((mmap.stamp.time, !is_generated(&region.content.origin), mmap));
            }
        }
        mappings.sort_by_key(|&(time, is_file, _)| (time, is_file));
        records.extend(mappings.into_iter().map(|(.., mmap)| mmap.into()));
        records
    }
}
