//! Notices kernel modules that come and go, of which perf events report nothing.
//!
//! A module may take the address of one that was unloaded. Each load gets a mapping of its own, and between the two
//! readings of `/proc/modules` that a change lies between, its addresses have no name.

use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::Arc;

use sampan_data::{Mmap, Pid, Stamp};
use sampan_stack::symbols::Module;

use crate::clock::now;
use crate::pipeline::processes::void;
use crate::symbolize::{Kernel, kernel_module_mapping, kernel_modules};

/// A module sends its uevent only after its init function, so the list is also read this often.
const INTERVAL_NS: u64 = 50_000_000;

/// A module, and the inode of its folder in `/sys/module`, which changes each time the module is loaded.
type Load = (Module, Option<u64>);

/// What one reading of `/proc/modules` found.
struct Listing {
    loaded: Vec<Load>,
    /// How many uevents the kernel had sent. Loading a module sends one, and so does unloading it.
    uevents: Option<u64>,
    /// When it began and ended.
    time: [u64; 2],
}

impl Listing {
    /// What was loaded then and is no longer in the `later` listing.
    fn gone_by<'a>(&'a self, later: &'a Self) -> impl Iterator<Item = &'a Module> {
        let gone =
            self.loaded.iter().filter(|old| !later.loaded.iter().any(|new| is_same(old, new)));
        gone.map(|load| &load.0)
    }

    fn mapping(&self, module: &Module) -> Mmap {
        kernel_module_mapping(module, self.loaded.iter().map(|load| &load.0))
    }
}

pub(crate) struct KernelModuleWatch {
    kernel: Arc<Kernel>,
    uevent_count: Option<File>,
    last: Listing,
}

impl KernelModuleWatch {
    /// `None` if the kernel has no modules. `mappings` are those that the recording begins with.
    pub(crate) fn start(kernel: &Arc<Kernel>, mappings: &[Mmap]) -> Option<Self> {
        std::fs::metadata("/proc/modules").ok().filter(|_| !mappings.is_empty())?;
        kernel.follow_modules();
        let uevent_count = File::open("/sys/kernel/uevent_seqnum").ok();
        let (uevents, time) = (uevent_count.as_ref().and_then(read_number), now());
        let is_mapped = |module: &Module| {
            let own = kernel_module_mapping(module, []);
            mappings.iter().any(|mmap| (mmap.start, &mmap.path) == (own.start, &own.path))
        };
        let mapped = kernel_modules().into_iter().filter(is_mapped);
        let last = Listing { loaded: mapped.map(identify).collect(), uevents, time: [time; 2] };
        Some(Self { kernel: kernel.clone(), uevent_count, last })
    }

    /// The mappings that have changed since the last call. The records up to the time `processed` have passed the pipeline.
    pub(crate) fn changes(&mut self, processed: u64) -> Vec<Mmap> {
        let began = now();
        let uevents = self.uevent_count.as_ref().and_then(read_number);
        let is_quiet = uevents.is_some() && uevents == self.last.uevents;
        if uevents == self.last.uevents && began - self.last.time[0] < INTERVAL_NS {
            return Vec::new();
        }
        let load = |module: Module| {
            let is_known = |load: &&Load| is_quiet && load.0 == module && load.1.is_some();
            self.last.loaded.iter().find(is_known).cloned().unwrap_or_else(|| identify(module))
        };
        let loaded = kernel_modules().into_iter().map(load);
        let listing = Listing { loaded: loaded.collect(), uevents, time: [began, now()] };
        for module in self.last.gone_by(&listing) {
            self.kernel.note_unloaded(&module.name, listing.time[1]);
        }
        let changes = changes(&self.last, &listing, processed);
        self.last = listing;
        changes
    }
}

fn changes(before: &Listing, after: &Listing, processed: u64) -> Vec<Mmap> {
    let from = before.time[0].max(processed + 1);
    let voided = |module| {
        let Mmap { start, len, .. } = before.mapping(module);
        void(Pid::NONE, start..start + len, from)
    };
    let mut changes: Vec<_> = before.gone_by(after).map(voided).collect();
    // With at most one uevent, no other module can have come and gone, so a new one is all that has run there.
    let sent = after.uevents.zip(before.uevents).map(|(after, before)| after.wrapping_sub(before));
    let is_alone = changes.is_empty() && sent.is_some_and(|sent| sent <= 1);
    let is_new = |new: &&Load| !before.loaded.iter().any(|old| is_same(old, new));
    for (module, _) in after.loaded.iter().filter(is_new) {
        let mut mmap = after.mapping(module);
        mmap.stamp = Stamp::at(if is_alone { from } else { after.time[1].max(from) });
        changes.push(mmap);
    }
    changes
}

/// While a module is being loaded it may have no folder yet, and its size counts its `__init` sections.
fn is_same((old, old_inode): &Load, (new, new_inode): &Load) -> bool {
    (&old.name, old.range.start) == (&new.name, new.range.start)
        && (old_inode.is_none() || old_inode == new_inode)
}

fn identify(module: Module) -> Load {
    let inode = std::fs::metadata(format!("/sys/module/{}", module.name)).ok().map(|it| it.ino());
    (module, inode)
}

fn read_number(file: &File) -> Option<u64> {
    let mut text = [0; 24];
    let len = file.read_at(&mut text, 0).ok()?;
    str::from_utf8(&text[..len]).ok()?.trim().parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listing(module: Option<(&str, u64)>, uevents: u64, time: u64) -> Listing {
        let load = |(name, inode): (&str, u64)| {
            (Module { name: name.into(), range: 0x1000..0x2000 }, Some(inode))
        };
        Listing {
            loaded: module.map(load).into_iter().collect(),
            uevents: Some(uevents),
            time: [time, time + 1],
        }
    }

    fn between(before: &Listing, after: &Listing) -> Vec<String> {
        let describe = |mmap: Mmap| format!("{} {}", mmap.path.display(), mmap.stamp.time.unwrap());
        changes(before, after, 0).into_iter().map(describe).collect()
    }

    #[test]
    fn an_address_is_unknown_while_it_may_be_either_of_two_modules() {
        let first = listing(Some(("first", 1)), 10, 100);
        assert_eq!(between(&first, &listing(Some(("first", 1)), 15, 200)), [""; 0]);
        assert_eq!(
            between(&first, &listing(Some(("second", 2)), 12, 200)),
            ["[unknown] 100", "[second] 201"]
        );
        assert_eq!(
            between(&first, &listing(Some(("first", 2)), 12, 200)),
            ["[unknown] 100", "[first] 201"]
        );
    }

    #[test]
    fn a_module_that_has_finished_loading_is_the_same() {
        let mut loading = listing(Some(("new", 1)), 10, 100);
        (loading.loaded[0].0.range.end, loading.loaded[0].1) = (0x3000, None);
        assert_eq!(between(&loading, &listing(Some(("new", 1)), 11, 200)), [""; 0]);
    }

    #[test]
    fn a_new_module_counts_from_the_last_listing_unless_another_may_have_come_and_gone() {
        let none = listing(None, 10, 100);
        assert_eq!(between(&none, &listing(Some(("new", 1)), 11, 200)), ["[new] 100"]);
        assert_eq!(between(&none, &listing(Some(("new", 1)), 13, 200)), ["[new] 201"]);
    }
}
