//! Synthesizes the records that bring a reader to the present state, so that a file may begin in the middle of a
//! recording.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use sampan_data::{Comm, CommandLine, Record, Stamp, Task, stable_sort};

use super::{ProcessTable, Subject};

/// The words of a process's title, in which a zero ends each argument.
fn arguments(title: &OsStr) -> Vec<OsString> {
    let line = title.as_bytes().strip_suffix(&[0]).unwrap_or(title.as_bytes());
    line.split(|&byte| byte == 0).map(|word| OsStr::from_bytes(word).into()).collect()
}

impl ProcessTable {
    pub(crate) fn synthesize_prelude(&mut self) -> Vec<Record> {
        let Subject::Live { labels } = &self.subject else { return Vec::new() };
        let mut records = labels.clone();
        self.modules.forget_locations();
        self.tasks.threads().for_each(|thread| thread.recent = Default::default());

        let forked = self.tasks.processes().flat_map(|(pid, _, space)| {
            let is_inherited = move |owner| owner != pid;
            let regions =
                space.regions().filter(move |it| it.content.jit_pid().is_some_and(is_inherited));
            regions.map(move |region| (pid, region.start))
        });
        for (pid, address) in forked.collect::<Vec<_>>() {
            self.adopt_code(pid, address);
        }

        let mut mapped: Vec<_> =
            self.kernel.space.regions().map(|region| region.content.index).collect();
        mapped.sort_unstable();
        mapped.dedup();
        let mut kernel: Vec<_> =
            mapped.iter().filter_map(|index| self.kernel.records.get(index)).collect();
        stable_sort::by_key(&mut kernel, |record| record.time());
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
            let regions = space.regions();
            let sources: Vec<_> = regions
                .filter_map(|it| Some((it, self.modules.first_mapping(&it.content)?)))
                .collect();
            let jit = sources.iter().filter(|(region, _)| region.content.jit_pid().is_some());
            let latest = jit.filter_map(|(_, source)| source.stamp.time).max().unwrap_or(0);
            for (region, source) in sources {
                let (mut mmap, is_file) = (source.clone(), region.content.jit_pid().is_none());
                (mmap.pid, mmap.tid) = (pid, pid.main_thread());
                // The key of JIT code is its mapping's time and start, so those stay. Files are mapped after it, since
                // they may have replaced a part of it.
                if is_file {
                    (mmap.stamp, mmap.start, mmap.offset) =
                        (Stamp::at(latest), region.start, region.offset);
                }
                mmap.len = region.end - mmap.start;
                mappings.push((mmap.stamp.time, is_file, mmap));
            }
        }
        stable_sort::by_key(&mut mappings, |&(time, is_file, _)| (time, is_file));
        records.extend(mappings.into_iter().map(|(.., mmap)| mmap.into()));
        records
    }
}
