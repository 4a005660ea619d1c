//! Turns mapping records, and forks, into the regions of address spaces and the modules in them.

use std::os::unix::ffi::OsStrExt;
use std::sync::{Arc, OnceLock};

use sampan_data::{CpuMode, FileIdentity, KERNEL_MAPPING, Ksymbol, Mmap, Pid, Sample, Stamp};
use sampan_profile::{ModuleKind, UNKNOWN_MODULE};
use sampan_stack::space::Region;

use super::module::{file_key, generated_key, ksymbol_key, named_key};
use super::modules::Label;
use super::{Analysis, MappedFile, Module, OnlyName, Origin, is_generated, stacks};
use crate::symbolize::{Binary, kernel_module_name, undeleted};

const SMALLEST_PAGE: u64 = 4096;

impl Analysis {
    /// Takes in a mapping, with the binary that was opened for it while recording.
    ///
    /// The record leaves with an identity that tells this binary from any other at its path.
    pub(crate) fn add_mapping(&mut self, mmap: &mut Mmap, binary: Option<Arc<Binary>>) {
        self.builder.facts_mut().mmaps += 1;
        let (start, end) = (mmap.start, mmap.start.saturating_add(mmap.len));
        let (offset, content) = match mmap.mode {
            CpuMode::GuestKernel | CpuMode::GuestUser => return,
            CpuMode::Kernel if is_hidden_module(mmap) => return,
            CpuMode::Kernel if is_void(mmap) => return self.kernel.unmap(start..end),
            CpuMode::Kernel => {
                let content = self.kernel_module(mmap);
                self.keep_kernel_source(&content, mmap.clone().into());
                return self.kernel.map(Region { start, end, offset: start, content });
            }
            _ if !mmap.is_code() => return,
            _ if is_void(mmap) => return self.tasks.process(mmap.pid).space.unmap(start..end),
            _ if is_generated(mmap) => {
                (self.tasks.process(mmap.pid).generates_code, self.has_generated_code) =
                    (true, true);
                (start, self.generated_module(mmap.pid, None, mmap.stamp.time, start))
            }
            _ => (mmap.offset, self.file_module(mmap, binary)),
        };
        self.keep_source(&content, mmap);
        self.tasks.process(mmap.pid).space.map(Region { start, end, offset, content });
        self.note_mapped(mmap.pid, start..end);
    }

    /// Each BPF program or trampoline is a module of its own, since the next one may take its address.
    pub(super) fn add_ksymbol(&mut self, code: &Ksymbol) {
        let (start, end) = (code.start, code.start.saturating_add(code.len.into()));
        if code.removed {
            return self.kernel.unmap(start..end);
        }
        let label =
            Label { path: KERNEL_MAPPING.as_bytes(), build_id: None, kind: ModuleKind::Kernel };
        let key = ksymbol_key(code.stamp.time, start);
        let content = self.modules.insert(key, Origin::Kernel, label, &mut self.builder);
        content.only_name.get_or_init(|| OnlyName { start, name: Some(code.name.as_str().into()) });
        self.keep_kernel_source(&content, code.clone().into());
        self.kernel.map(Region { start, end, offset: start, content });
    }

    /// Gives a forked child modules of its own for the generated code that it has inherited and `sample` runs in. From
    /// the fork on, parent and child may generate different code at one address.
    #[inline]
    pub(crate) fn adopt_sampled_code(&mut self, sample: &Sample) {
        if self.has_generated_code
            && self.tasks.find(sample.pid).is_some_and(|it| it.inherited.is_some())
        {
            let mut sites = std::mem::take(&mut self.sites);
            stacks::sites(sample, &mut sites);
            for (_, address) in sites.iter().copied().chain(stacks::branch_sites(sample)) {
                self.adopt_code(sample.pid, address);
            }
            self.sites = sites;
        }
    }

    pub(super) fn adopt_code(&mut self, pid: Pid, address: u64) {
        let Some(process) = self.tasks.find(pid) else { return };
        let Some(((time, at_fork), region)) =
            process.inherited.as_ref().zip(process.space.find(address))
        else {
            return;
        };
        let maker = match region.content.origin {
            Origin::Generated { pid: owner, inherited_from } if owner != pid => {
                inherited_from.unwrap_or(owner)
            }
            _ => return,
        };
        let (time, start, end) = (*time, region.start, region.end);
        // The key has the start that the mapping had at the fork.
        let first = at_fork.find(address).map_or(start, |region| region.start);
        let content = match self.modules.get(&generated_key(pid, time, first)) {
            Some(known) => known.clone(),
            None => self.generated_module(pid, Some(maker), time, first),
        };
        let mut source = Mmap::new(pid, first, end - first, first, "//anon");
        source.stamp.time = time;
        self.keep_source(&content, &source);
        self.tasks.process(pid).space.map(Region { start, end, offset: start, content });
    }

    /// Whether `new` is the mapping `old` with more pages, as when the kernel merges a new one into its neighbour.
    pub(crate) fn has_grown_into(&self, old: &Module, new: &Module) -> bool {
        self.modules.source(old).zip(self.modules.source(new)).is_some_and(|(old, new)| {
            let end = |mmap: &Mmap| mmap.start.saturating_add(mmap.len);
            // A mapping that is no whole pages was made up by the recorder, inside one of the kernel's.
            let is_real = old.len.is_multiple_of(SMALLEST_PAGE);
            is_real && new.len > old.len && new.start <= old.start && end(new) >= end(old)
        })
    }

    fn kernel_module(&mut self, mmap: &Mmap) -> Arc<Module> {
        let path = mmap.path.as_os_str().as_bytes();
        // The kernel's own mapping has a symbol after its name.
        let path = if path.starts_with(KERNEL_MAPPING.as_bytes()) {
            KERNEL_MAPPING.as_bytes()
        } else {
            path
        };
        // perf names a module by its file, and the kernel by its name.
        let is_file = mmap.path.is_absolute() && path.windows(3).any(|part| part == b".ko");
        let name = is_file.then(|| format!("[{}]", kernel_module_name(mmap)));
        let shown = name.as_ref().map_or(path, String::as_bytes);
        let label = Label { path: shown, build_id: mmap.build_id(), kind: ModuleKind::Kernel };
        let (mut key, mut origin) = (named_key(path), Origin::Kernel);
        if path.starts_with(b"[") && path != KERNEL_MAPPING.as_bytes() {
            // A module that is loaded again may be another build. Readers give the time 1 to what has none.
            let since = mmap.stamp.time.filter(|&time| time > 1);
            key.extend(since.iter().flat_map(|time| format!(" {time}").into_bytes()));
            if self.finder.is_none() {
                origin = Origin::KernelModule {
                    name: kernel_module_name(mmap),
                    since: since.unwrap_or(0),
                };
            }
        }
        self.modules.insert(key, origin, label, &mut self.builder)
    }

    fn generated_module(
        &mut self,
        pid: Pid,
        inherited_from: Option<Pid>,
        time: Option<u64>,
        start: u64,
    ) -> Arc<Module> {
        let label = Label { path: b"[jit]", build_id: None, kind: ModuleKind::Jit };
        self.modules.insert(
            generated_key(pid, time, start),
            Origin::Generated { pid, inherited_from },
            label,
            &mut self.builder,
        )
    }

    fn file_module(&mut self, mmap: &mut Mmap, binary: Option<Arc<Binary>>) -> Arc<Module> {
        if let Some(id) = binary.as_ref().and_then(|binary| binary.build_id()) {
            mmap.identity = FileIdentity::BuildId(id);
        }
        while let Some(known) = self.modules.get(&file_key(mmap)) {
            let Origin::File(MappedFile::Live(old)) = &known.origin else { return known.clone() };
            if old.as_ref().map(Arc::as_ptr) == binary.as_ref().map(Arc::as_ptr) {
                return known.clone();
            }
            match &mut mmap.identity {
                // The file was written over in place, and has no build id to tell of it.
                FileIdentity::Inode { generation, .. } => {
                    *generation = generation.wrapping_add(1 << 32)
                }
                _ if binary.is_none() => return known.clone(),
                _ => break,
            }
        }
        let listed = self.listed_build_ids.get(&mmap.path).copied();
        let file = match &self.finder {
            Some(finder) => MappedFile::Recorded {
                mmap: Box::new(mmap.clone()),
                listed,
                finder: finder.clone(),
                found: OnceLock::new(),
            },
            None => MappedFile::Live(binary),
        };
        let path = undeleted(&mmap.path).as_os_str().as_bytes();
        let label = Label { path, build_id: mmap.build_id().or(listed), kind: ModuleKind::User };
        self.modules.insert(file_key(mmap), Origin::File(file), label, &mut self.builder)
    }
}

/// The record which says that nothing is known of `addresses` from `time` on. The kernel's have [`Pid::NONE`].
pub(crate) fn void(pid: Pid, addresses: std::ops::Range<u64>, time: u64) -> Mmap {
    let (start, len) = (addresses.start, addresses.end - addresses.start);
    let mut mmap = match pid {
        Pid::NONE => Mmap::kernel(start, len, 0, UNKNOWN_MODULE),
        _ => Mmap::new(pid, start, len, 0, UNKNOWN_MODULE),
    };
    mmap.stamp = Stamp::at(time);
    mmap
}

fn is_void(mmap: &Mmap) -> bool {
    mmap.path.as_os_str() == UNKNOWN_MODULE
}

/// A recorder that may not see the kernel's addresses maps every module at 0, some with no end.
pub(crate) fn is_hidden_module(mmap: &Mmap) -> bool {
    mmap.start == 0 && !mmap.path.as_os_str().as_bytes().starts_with(KERNEL_MAPPING.as_bytes())
}
