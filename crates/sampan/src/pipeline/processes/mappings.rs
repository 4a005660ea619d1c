//! Applies mapping records to address spaces, and makes the modules that they map.

use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::sync::{Arc, OnceLock};

use sampan_data::{
    CpuMode, FileIdentity, KERNEL_MAPPING, Ksymbol, Mmap, Pid, Record, Sample, Stamp,
};
use sampan_profile::{ModuleKind, UNKNOWN_MODULE};
use sampan_stack::space::Region;

use super::{ProcessTable, Subject};
use crate::capture::{LoadedRuntime, LoadedVm};
use crate::pipeline::callchain::{branch_addresses, frame_addresses};
use crate::symbolize::module::{
    ANONYMOUS, SMALLEST_PAGE, file_key, is_hidden_module, jit_key, ksymbol_key, named_key,
};
use crate::symbolize::{
    Binary, FixedName, MappedFile, Module, Origin, is_jit, kernel_module_name, undeleted,
};

/// The fewest new mappings of a process for which `/proc` is asked which are left.
const RECHECK_STEP: usize = 256;

impl ProcessTable {
    /// Applies a mapping, with the binary that was opened for it if its process is live.
    ///
    /// The record leaves with an identity that tells this binary from any other at its path.
    pub(crate) fn add_mapping(&mut self, mmap: &mut Mmap, binary: Option<Arc<Binary>>) {
        let (start, end) = (mmap.start, mmap.start.saturating_add(mmap.len));
        let (offset, content) = match mmap.mode {
            CpuMode::GuestKernel | CpuMode::GuestUser => return,
            CpuMode::Kernel if is_hidden_module(mmap) => return,
            CpuMode::Kernel if is_void(mmap) => return self.kernel.space.unmap(start..end),
            CpuMode::Kernel => {
                let module = self.kernel_module(mmap);
                return self.map_in_kernel(start..end, module, mmap.clone().into());
            }
            _ if !mmap.is_code() => return,
            _ if is_void(mmap) => return self.tasks.process(mmap.pid).space.unmap(start..end),
            _ if is_jit(mmap) => {
                (self.tasks.process(mmap.pid).has_jit_code, self.has_jit_code) = (true, true);
                (start, self.jit_module(mmap.pid, None, mmap.stamp.time, start))
            }
            _ => (mmap.offset, self.file_module(mmap, binary)),
        };
        let (is_live, process) = (self.is_live(), self.tasks.process(mmap.pid));
        if self.finds_runtimes
            && let Some(new) =
                content.binary().and_then(|binary| LoadedRuntime::mapped_by(mmap, binary))
            && process.runtime.as_ref().is_none_or(|old| old.gives_way_to(&new, mmap.pid))
        {
            process.runtime = Some(new);
        }
        // V8 maps a part of its binary a second time.
        if self.finds_runtimes && process.vm.is_none() {
            process.vm = content.binary().and_then(|binary| LoadedVm::mapped_by(mmap, binary));
        }
        process
            .runtime
            .iter_mut()
            .filter(|_| content.jit_pid().is_some())
            .for_each(|it| it.add_jit(mmap));
        process.generated.add_mapping(mmap, &content, is_live);
        if is_live {
            self.modules.keep_first_mapping(&content, mmap);
            process.missing.unmap(start..end);
            process.unchecked += 1;
            if !process.is_being_checked && process.unchecked >= process.checked.max(RECHECK_STEP) {
                process.is_being_checked = true;
                self.to_recheck.push(mmap.pid);
            }
        }
        process.space.map(Region { start, end, offset, content });
    }

    /// Makes `addresses` of a live process a new JIT module from `time` on, and gives the record of that.
    pub(crate) fn remap_jit(&mut self, pid: Pid, addresses: Range<u64>, time: u64) -> Record {
        let Range { start, end } = addresses;
        let mut mmap = Mmap::new(pid, start, end - start, start, ANONYMOUS);
        mmap.stamp = Stamp::at(time);
        self.add_mapping(&mut mmap, None);
        mmap.into()
    }

    /// Each BPF program or trampoline is a module of its own, since the next one may take its address.
    pub(super) fn add_ksymbol(&mut self, ksymbol: &Ksymbol) {
        let (start, end) = (ksymbol.start, ksymbol.start.saturating_add(ksymbol.len.into()));
        if ksymbol.removed {
            return self.kernel.space.unmap(start..end);
        }
        let (key, path) = (ksymbol_key(ksymbol.stamp.time, start), KERNEL_MAPPING.as_bytes());
        let module = self.modules.insert(key, Origin::Kernel, path, None, ModuleKind::Kernel);
        let name = Some(ksymbol.name.as_str().into());
        module.fixed_name.get_or_init(|| FixedName::new(start, name));
        self.map_in_kernel(start..end, module, ksymbol.clone().into());
    }

    fn map_in_kernel(&mut self, addresses: Range<u64>, content: Arc<Module>, record: Record) {
        let Range { start, end } = addresses;
        if self.is_live() {
            self.kernel.records.insert(content.index, record);
        }
        self.kernel.space.map(Region { start, end, offset: start, content });
    }

    /// Gives a forked child modules of its own for the inherited JIT code that `sample` runs in. From the fork on,
    /// parent and child may generate different code at one address.
    #[inline]
    pub(crate) fn adopt_sampled_code(&mut self, sample: &Sample) {
        if self.has_jit_code && self.tasks.find(sample.pid).is_some_and(|it| it.inherited.is_some())
        {
            let mut frames = std::mem::take(&mut self.frames);
            frame_addresses(sample, &mut frames);
            for (_, address) in frames.iter().copied().chain(branch_addresses(sample)) {
                self.adopt_code(sample.pid, address);
            }
            self.frames = frames;
        }
    }

    pub(super) fn adopt_code(&mut self, pid: Pid, address: u64) {
        let Some(process) = self.tasks.find(pid) else { return };
        let Some(((time, at_fork), region)) =
            process.inherited.as_ref().zip(process.space.find(address))
        else {
            return;
        };
        let writer = match region.content.origin {
            Origin::Jit { pid: owner, inherited_from } if owner != pid => {
                inherited_from.unwrap_or(owner)
            }
            _ => return,
        };
        let (time, start, end) = (*time, region.start, region.end);
        // The key has the start that the mapping had at the fork.
        let first = at_fork.find(address).map_or(start, |region| region.start);
        let content = match self.modules.get(&jit_key(pid, time, first)) {
            Some(known) => known.clone(),
            None => self.jit_module(pid, Some(writer), time, first),
        };
        if self.is_live() {
            let mut mmap = Mmap::new(pid, first, end - first, first, ANONYMOUS);
            mmap.stamp.time = time;
            self.modules.keep_first_mapping(&content, &mmap);
        }
        self.tasks.process(pid).space.map(Region { start, end, offset: start, content });
    }

    /// Whether `new` is the mapping `old` with more pages. When the kernel merges a new VMA into its neighbour, it
    /// reports the whole of the merged one.
    pub(crate) fn is_merged_into(&self, old: &Module, new: &Module) -> bool {
        let mappings = self.modules.first_mapping(old).zip(self.modules.first_mapping(new));
        mappings.is_some_and(|(old, new)| {
            let end = |mmap: &Mmap| mmap.start.saturating_add(mmap.len);
            // A mapping that is not a whole number of pages comes from `remap_jit`, and not from the kernel.
            let is_real = old.len.is_multiple_of(SMALLEST_PAGE);
            is_real && new.len > old.len && new.start <= old.start && end(new) >= end(old)
        })
    }

    fn kernel_module(&mut self, mmap: &Mmap) -> Arc<Module> {
        let path = mmap.path.as_os_str().as_bytes();
        // The kernel's own mapping has a symbol after its name.
        let kernel = KERNEL_MAPPING.as_bytes();
        let path = if path.starts_with(kernel) { kernel } else { path };
        // perf names a module by its file, and the kernel by its name.
        let is_file = mmap.path.is_absolute() && path.windows(3).any(|part| part == b".ko");
        let name = is_file.then(|| format!("[{}]", kernel_module_name(mmap)));
        let shown = name.as_ref().map_or(path, String::as_bytes);
        let (mut key, mut origin) = (named_key(path), Origin::Kernel);
        if path.starts_with(b"[") && path != kernel {
            // A module that is loaded again may be another build. Readers give a record without a time the time 1.
            let since = mmap.stamp.time.filter(|&time| time > 1);
            key.extend(since.iter().flat_map(|time| format!(" {time}").into_bytes()));
            if self.is_live() {
                let name = kernel_module_name(mmap);
                origin = Origin::KernelModule { name, since: since.unwrap_or(0) };
            }
        }
        self.modules.insert(key, origin, shown, mmap.build_id(), ModuleKind::Kernel)
    }

    fn jit_module(
        &mut self,
        pid: Pid,
        inherited_from: Option<Pid>,
        time: Option<u64>,
        start: u64,
    ) -> Arc<Module> {
        let origin = Origin::Jit { pid, inherited_from };
        self.modules.insert(jit_key(pid, time, start), origin, b"[jit]", None, ModuleKind::Jit)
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
        let file = match &self.subject {
            Subject::File(binaries) => MappedFile::Recorded {
                mmap: Box::new(mmap.clone()),
                listed,
                binaries: binaries.clone(),
                found: OnceLock::new(),
            },
            Subject::Live { .. } => MappedFile::Live(binary),
        };
        let path = undeleted(&mmap.path).as_os_str().as_bytes();
        let build_id = mmap.build_id().or(listed);
        self.modules.insert(file_key(mmap), Origin::File(file), path, build_id, ModuleKind::User)
    }
}

/// The record which says that nothing is known of `addresses` from `time` on. The kernel's have [`Pid::NONE`].
pub(crate) fn void(pid: Pid, addresses: Range<u64>, time: u64) -> Mmap {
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
