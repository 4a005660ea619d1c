//! Turns mapping records, and forks, into the regions of address spaces and the modules in them.

use std::os::unix::ffi::OsStrExt;
use std::sync::{Arc, OnceLock};

use sampan_data::{CpuMode, FileIdentity, KERNEL_MAPPING, Mmap, Pid, Task};
use sampan_profile::ModuleKind;
use sampan_stack::space::Region;

use super::module::{file_key, generated_key, named_key};
use super::modules::Label;
use super::{Analysis, MOST_INHERITED, MappedFile, Module, Origin, is_generated};
use crate::binaries::{Binary, kernel_module_name, undeleted};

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
            CpuMode::Kernel => {
                let content = self.kernel_module(mmap);
                self.keep_standing(mmap.clone().into());
                return self.kernel.map(Region { start, end, offset: start, content });
            }
            _ if !mmap.is_code() => return,
            _ if is_generated(mmap) => {
                self.tasks.process(mmap.pid).generates_code = true;
                (start, self.generated_module(mmap.pid, None, mmap.stamp.time, start))
            }
            _ => (mmap.offset, self.file_module(mmap, binary)),
        };
        self.keep_source(&content, mmap);
        self.tasks.process(mmap.pid).space.map(Region { start, end, offset, content });
    }

    /// From here on, parent and child may generate different code at the same address.
    pub(super) fn add_fork(&mut self, fork: &Task) {
        let Some(child) = self.tasks.fork(fork).filter(|child| child.generates_code) else {
            return;
        };
        if self.inherited > MOST_INHERITED {
            return self.builder.warn(
                "Processes with generated code forked too often to follow; the later children have their \
                 parents' names for that code.",
            );
        }
        self.inherited += child.space.regions().count();
        let generated = child.space.regions().filter_map(|region| match region.content.origin {
            Origin::Generated { pid, inherited_from } => {
                Some((region.start, region.end, inherited_from.unwrap_or(pid)))
            }
            _ => None,
        });
        for (start, end, maker) in generated.collect::<Vec<_>>() {
            let content = self.generated_module(fork.pid, Some(maker), fork.stamp.time, start);
            let mut source = Mmap::new(fork.pid, start, end - start, start, "//anon");
            source.stamp = fork.stamp;
            self.keep_source(&content, &source);
            self.tasks.process(fork.pid).space.map(Region { start, end, offset: start, content });
        }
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
        self.modules.insert(named_key(path), Origin::Kernel, label, &mut self.builder)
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

/// A recorder that may not see the kernel's addresses maps every module at 0, some with no end.
pub(crate) fn is_hidden_module(mmap: &Mmap) -> bool {
    mmap.start == 0 && !mmap.path.as_os_str().as_bytes().starts_with(KERNEL_MAPPING.as_bytes())
}
