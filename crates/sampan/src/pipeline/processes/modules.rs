//! The modules of a recording, and the one table of locations: the sampled offsets in each, with or without a name yet.

use std::os::unix::ffi::OsStrExt;
use std::sync::{Arc, OnceLock, Weak};

use rustc_hash::FxHashMap;
use sampan_data::{BuildId, Mmap, NamedAddress, Names};
use sampan_files::merge_untrusted_uids;
use sampan_profile::{FrameName, LocationId, ModuleId, ModuleKind, ProfileBuilder};

use crate::pipeline::location::ModuleOffset;
use crate::symbolize::{MappedFile, Module, Origin, Request, Symbol};

/// The fewest new modules that are worth a walk of all.
const RELEASE_STEP: usize = 1024;

/// Where the name of a sampled offset goes.
enum Slot {
    /// Into the profile.
    Interned { id: LocationId, is_symbolized: bool },
    /// To the `Location`s that a `Resolver` has handed out: an index into [`KnownModule::shared`].
    Shared(u32),
}

impl Slot {
    fn interned(&self) -> Option<LocationId> {
        if let Self::Interned { id, .. } = self { Some(*id) } else { None }
    }
}

struct KnownModule {
    module: Arc<Module>,
    /// Earlier modules with the same key, which address spaces may still hold.
    replaced: Vec<Weak<Module>>,
    /// Set once the profile knows it.
    id: Option<ModuleId>,
    build_id: Option<BuildId>,
    locations: FxHashMap<u64, Slot>,
    shared: Vec<Arc<ModuleOffset>>,
    /// The offsets that have not been given to the symbolizer.
    new_offsets: Vec<u64>,
    /// For a live process, the first record that mapped it.
    first_mapping: Option<Box<Mmap>>,
}

#[derive(Default)]
pub(crate) struct ModuleTable {
    /// By index. The indexes of forgotten modules are in `vacant`, and are used again.
    known: Vec<Option<KnownModule>>,
    vacant: Vec<usize>,
    by_key: FxHashMap<Vec<u8>, usize>,
    with_new_offsets: Vec<usize>,
    /// How many modules were left by the last [`release_unmapped`](Self::release_unmapped).
    kept: usize,
    /// The profile's locations that no offset leads to any more.
    pub(crate) orphans: Vec<LocationId>,
    /// By module key. In a file, names have no time, so they come before the mappings that they belong to.
    early_names: FxHashMap<Vec<u8>, Vec<NamedAddress>>,
    /// How many shared locations have been made.
    shared: usize,
}

impl ModuleTable {
    pub(super) fn get(&self, key: &[u8]) -> Option<&Arc<Module>> {
        Some(&self.known[*self.by_key.get(key)?].as_ref()?.module)
    }

    /// Adds a module. One that has the key already keeps its locations and names, but takes the new `origin`.
    pub(super) fn insert(
        &mut self,
        key: Vec<u8>,
        origin: Origin,
        path: &[u8],
        build_id: Option<BuildId>,
        kind: ModuleKind,
    ) -> Arc<Module> {
        let index = *self.by_key.entry(key.clone()).or_insert_with(|| {
            self.vacant.pop().unwrap_or_else(|| {
                self.known.push(None);
                self.known.len() - 1
            })
        });
        let module = Arc::new(Module::new(index, key, origin, path, kind));
        if let Some(known) = &mut self.known[index] {
            let old = std::mem::replace(&mut known.module, module.clone());
            known.replaced.extend((Arc::strong_count(&old) > 1).then(|| Arc::downgrade(&old)));
        } else {
            let (replaced, id, locations, shared, new_offsets, first_mapping) = Default::default();
            let module = module.clone();
            self.known[index] = Some(KnownModule {
                module,
                replaced,
                id,
                build_id,
                locations,
                shared,
                new_offsets,
                first_mapping,
            });
        }
        module
    }

    /// Makes a module known to the profile, with the names that came before it.
    #[inline]
    pub(crate) fn register(&mut self, module: &Module, builder: &mut ProfileBuilder) -> ModuleId {
        let known = held(&mut self.known, module);
        if let Some(id) = known.id {
            return id;
        }
        let id = builder.module(module.path.as_os_str().as_bytes(), known.build_id, module.kind);
        known.id = Some(id);
        let early = self.early_names.remove(&module.key).unwrap_or_default();
        early.iter().for_each(|named| known.set_name(id, named, builder));
        id
    }

    /// The profile's location for an offset in a module.
    #[inline]
    pub(crate) fn intern(
        &mut self,
        module: &Module,
        offset: u64,
        builder: &mut ProfileBuilder,
    ) -> LocationId {
        let known = held(&mut self.known, module);
        match known.locations.get(&offset).and_then(Slot::interned) {
            Some(id) => id,
            None => self.intern_new(module, offset, builder),
        }
    }

    #[cold]
    fn intern_new(
        &mut self,
        module: &Module,
        offset: u64,
        builder: &mut ProfileBuilder,
    ) -> LocationId {
        let module_id = self.register(module, builder);
        // Registering may have brought the offset, with a name that came before its module.
        let known = held(&mut self.known, module);
        if let Some(id) = known.locations.get(&offset).and_then(Slot::interned) {
            return id;
        }
        let id = builder.distinct_location(module_id, offset);
        self.add_location(module, offset, Slot::Interned { id, is_symbolized: false });
        id
    }

    /// The shared location for an offset in a module.
    pub(crate) fn share(&mut self, module: &Module, offset: u64) -> Arc<ModuleOffset> {
        let known = held(&mut self.known, module);
        if let Some(code) = known.shared_at(offset) {
            return code.clone();
        }
        let code = Arc::new(shared_location(self.shared, module, offset, OnceLock::new()));
        let slot = Slot::Shared(known.shared.len() as u32);
        known.shared.push(code.clone());
        self.shared += 1;
        self.add_location(module, offset, slot);
        code
    }

    fn add_location(&mut self, module: &Module, offset: u64, slot: Slot) {
        let known = held(&mut self.known, module);
        if known.new_offsets.is_empty() {
            self.with_new_offsets.push(module.index);
        }
        known.new_offsets.push(offset);
        known.locations.insert(offset, slot);
    }

    pub(crate) fn has_new_offsets(&self) -> bool {
        !self.with_new_offsets.is_empty()
    }

    /// The offsets that are new since the last call and have no name yet, in the modules that are `wanted`.
    pub(crate) fn take_unsymbolized(&mut self, wanted: impl Fn(&Module) -> bool) -> Vec<Request> {
        let mut requests = Vec::new();
        self.with_new_offsets.retain(|&index| {
            let Some(known) = self.known[index].as_mut().filter(|known| wanted(&known.module))
            else {
                return true;
            };
            let mut offsets = std::mem::take(&mut known.new_offsets);
            let is_named = |slot: &Slot| matches!(slot, Slot::Interned { is_symbolized: true, .. });
            offsets.retain(|offset| known.locations.get(offset).is_some_and(|it| !is_named(it)));
            requests.extend((!offsets.is_empty()).then(|| (known.module.clone(), offsets)));
            false
        });
        requests
    }

    pub(crate) fn set_names(&mut self, names: &Names, builder: &mut ProfileBuilder) {
        let facts = builder.facts_mut();
        facts.untrusted_uid = merge_untrusted_uids(facts.untrusted_uid, names.untrusted_uid);
        let Some(module) = self.get(&names.module).cloned() else {
            let early = self.early_names.entry(names.module.clone()).or_default();
            return early.extend_from_slice(&names.addresses);
        };
        let id = self.register(&module, builder);
        let known = held(&mut self.known, &module);
        names.addresses.iter().for_each(|named| known.set_name(id, named, builder));
    }

    pub(crate) fn set_shared_symbols(&mut self, module: &Module, symbols: Vec<Symbol>) {
        let known = held(&mut self.known, module);
        for symbol in symbols {
            if let Some(code) = known.shared_at(symbol.named.offset) {
                _ = code.symbol.set(symbol);
            }
        }
    }

    /// The names of the shared locations. Outside binaries, a stored "no name" is kept too: without it, a reader would
    /// look the address up in a perf map that the recorder had found unreliable.
    pub(crate) fn shared_names(&self) -> impl Iterator<Item = Names> {
        self.known.iter().flatten().filter_map(|KnownModule { module, shared, .. }| {
            let symbols = shared.iter().filter_map(|code| code.symbol.get());
            let is_worth_storing = |symbol: &&Symbol| {
                symbol.function().is_some() || symbol.is_stored && module.kind != ModuleKind::User
            };
            let mut addresses: Vec<_> =
                symbols.filter(is_worth_storing).map(|it| it.named.clone()).collect();
            addresses.sort_unstable_by_key(|named| named.offset);
            (!addresses.is_empty()).then(|| module.names(addresses))
        })
    }

    pub(super) fn keep_first_mapping(&mut self, module: &Module, mmap: &Mmap) {
        held(&mut self.known, module).first_mapping.get_or_insert_with(|| Box::new(mmap.clone()));
    }

    pub(super) fn first_mapping(&self, module: &Module) -> Option<&Mmap> {
        self.known[module.index].as_ref()?.first_mapping.as_deref()
    }

    pub(crate) fn len(&self) -> usize {
        self.by_key.len()
    }

    /// Has every offset symbolized again at its next sample.
    pub(super) fn forget_locations(&mut self) {
        for known in self.known.iter_mut().flatten() {
            self.orphans
                .extend(std::mem::take(&mut known.locations).values().filter_map(Slot::interned));
        }
    }

    /// The addresses of the languages' functions that have not been given to the symbolizer.
    pub(crate) fn unnamed_functions(&self) -> impl Iterator<Item = u64> {
        let languages = self.known.iter().flatten().filter(|it| it.is_language());
        languages.flat_map(|it| &it.new_offsets).copied()
    }

    /// Forgets the locations of those that are gone.
    pub(crate) fn release_functions(&mut self, is_gone: impl Fn(u64) -> bool) {
        for known in self.known.iter_mut().flatten().filter(|it| it.is_language()) {
            let gone = known.locations.extract_if(|&address, _| is_gone(address));
            self.orphans.extend(gone.filter_map(|(_, slot)| slot.interned()));
        }
    }

    /// Forgets all locations and registers the modules again, after the profile has forgotten both.
    pub(crate) fn register_anew(&mut self, builder: &mut ProfileBuilder) {
        self.orphans = Vec::new();
        for KnownModule { module, id, build_id, locations, .. } in self.known.iter_mut().flatten() {
            *locations = FxHashMap::default();
            *id = id.map(|_| {
                builder.module(module.path.as_os_str().as_bytes(), *build_id, module.kind)
            });
        }
    }

    /// Whether there are so many more modules that [`release_unmapped`](Self::release_unmapped) repays its walk.
    pub(crate) fn has_doubled(&self) -> bool {
        self.len() > 2 * self.kept + RELEASE_STEP
    }

    /// Forgets each module that no address space and no request to the symbolizer holds. A binary that has been
    /// sampled is only closed, and keeps its names for the next process that runs it.
    pub(crate) fn release_unmapped(&mut self) {
        for slot in &mut self.known {
            let Some(known) = slot.as_mut().filter(|known| known.new_offsets.is_empty()) else {
                continue;
            };
            known.replaced.retain(|old| old.strong_count() > 0);
            let unheld = Arc::get_mut(&mut known.module).filter(|_| known.replaced.is_empty());
            match unheld.map(|module| &mut module.origin) {
                None => continue,
                Some(Origin::File(MappedFile::Live(binary))) if !known.locations.is_empty() => {
                    *binary = None;
                    continue;
                }
                Some(_) => self.orphans.extend(known.locations.values().filter_map(Slot::interned)),
            }
            self.by_key.remove(&known.module.key);
            self.vacant.push(known.module.index);
            *slot = None;
        }
        self.kept = self.len();
    }
}

#[inline]
fn held<'a>(known: &'a mut [Option<KnownModule>], module: &Module) -> &'a mut KnownModule {
    known[module.index].as_mut().expect("a module is not forgotten while it is held")
}

fn shared_location(
    id: usize,
    module: &Module,
    offset: u64,
    symbol: OnceLock<Symbol>,
) -> ModuleOffset {
    let (path, jit_pid) = (module.path.clone(), module.jit_pid());
    ModuleOffset { id, path, kind: module.kind, jit_pid, offset, symbol }
}

impl KnownModule {
    fn is_language(&self) -> bool {
        self.module.kind == ModuleKind::Runtime
    }

    fn shared_at(&self, offset: u64) -> Option<&Arc<ModuleOffset>> {
        let Slot::Shared(index) = self.locations.get(&offset)? else { return None };
        Some(&self.shared[*index as usize])
    }

    fn set_name(&mut self, module: ModuleId, named: &NamedAddress, builder: &mut ProfileBuilder) {
        let slot = self.locations.entry(named.offset).or_insert_with(|| Slot::Interned {
            id: builder.distinct_location(module, named.offset),
            is_symbolized: false,
        });
        let (id, was_symbolized) = match slot {
            Slot::Interned { id, is_symbolized } => (*id, std::mem::replace(is_symbolized, true)),
            // Those who hold the location keep a name that is retracted, and later samples get a new one.
            Slot::Shared(index) => {
                let code = &mut self.shared[*index as usize];
                if let Err(symbol) = code.symbol.set(Symbol::new(named.clone(), None)) {
                    *code =
                        shared_location(code.id, &self.module, named.offset, symbol.into()).into();
                }
                return;
            }
        };
        // Only JIT code has names retracted. A binary may just have been out of reach at a second asking.
        if was_symbolized && named.frames.is_empty() && self.module.kind != ModuleKind::Jit {
            return;
        }
        let frames = named.frames.iter().map(|frame| FrameName {
            function: frame.function.as_bytes(),
            file: frame.file.as_deref().map(str::as_bytes),
            line: frame.line,
            definition: frame.definition.as_ref(),
        });
        builder.name_location(id, Some(named.address), frames);
    }
}
