//! The modules of a recording, the places that were sampled in each, and which of those still lack a name.

use std::collections::hash_map::Entry;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::{Arc, OnceLock, Weak};

use rustc_hash::FxHashMap;
use sampan_data::{BuildId, Mmap, NamedAddress, Names};
use sampan_files::joint_author;
use sampan_profile::{FrameName, LocationId, ModuleId, ModuleKind, ProfileBuilder};

use super::module::{MappedFile, Module, Origin};

/// The fewest new modules that are worth a walk of all.
const RELEASE_STEP: usize = 1024;

/// How a module appears in the profile.
pub(crate) struct Label<'a> {
    pub(crate) path: &'a [u8],
    pub(crate) build_id: Option<BuildId>,
    pub(crate) kind: ModuleKind,
}

struct Known {
    module: Arc<Module>,
    /// Earlier modules with the same key, which address spaces may still hold.
    replaced: Vec<Weak<Module>>,
    id: ModuleId,
    build_id: Option<BuildId>,
    /// The location of each place, and whether it has been named.
    places: FxHashMap<u64, (LocationId, bool)>,
    /// The places that have not been handed out for naming.
    new_places: Vec<u64>,
    /// While recording, the first record that mapped it.
    source: Option<Box<Mmap>>,
}

#[derive(Default)]
pub(crate) struct Modules {
    /// By index. The indexes of forgotten modules are in `vacant`, and are used again.
    known: Vec<Option<Known>>,
    vacant: Vec<usize>,
    /// How many modules were left by the last [`release_unmapped`](Self::release_unmapped).
    kept: usize,
    /// The locations that no place leads to any more.
    pub(super) orphans: Vec<LocationId>,
    by_key: FxHashMap<Vec<u8>, usize>,
    with_new_places: Vec<usize>,
    /// In a file, names have no time, so they come before the mappings that they belong to.
    early_names: FxHashMap<Vec<u8>, Vec<NamedAddress>>,
}

impl Modules {
    pub(crate) fn get(&self, key: &[u8]) -> Option<&Arc<Module>> {
        Some(&self.known[*self.by_key.get(key)?].as_ref()?.module)
    }

    /// Adds a module. One that has the key already keeps its places and names, but takes the new `origin`.
    pub(crate) fn insert(
        &mut self,
        key: Vec<u8>,
        origin: Origin,
        label: Label<'_>,
        builder: &mut ProfileBuilder,
    ) -> Arc<Module> {
        let index = *self.by_key.entry(key.clone()).or_insert_with(|| {
            self.vacant.pop().unwrap_or_else(|| {
                self.known.push(None);
                self.known.len() - 1
            })
        });
        let (path, only_name) = (OsStr::from_bytes(label.path).into(), OnceLock::new());
        let module = Arc::new(Module { index, key, origin, path, kind: label.kind, only_name });
        if let Some(known) = &mut self.known[index] {
            let old = std::mem::replace(&mut known.module, module.clone());
            known.replaced.extend((Arc::strong_count(&old) > 1).then(|| Arc::downgrade(&old)));
            return module;
        }
        let known = self.known[index].insert(Known {
            module: module.clone(),
            replaced: Vec::new(),
            id: builder.module(label.path, label.build_id, label.kind),
            build_id: label.build_id,
            places: FxHashMap::default(),
            new_places: Vec::new(),
            source: None,
        });
        if let Some(addresses) = self.early_names.remove(&module.key) {
            known.name(&addresses, builder);
        }
        module
    }

    #[inline]
    pub(crate) fn locate(
        &mut self,
        module: &Module,
        place: u64,
        builder: &mut ProfileBuilder,
    ) -> LocationId {
        let known = self.known[module.index].as_mut().expect("a module that is held is known");
        match known.places.entry(place) {
            Entry::Occupied(entry) => entry.get().0,
            Entry::Vacant(entry) => {
                if known.new_places.is_empty() {
                    self.with_new_places.push(module.index);
                }
                known.new_places.push(place);
                entry.insert((builder.distinct_location(known.id, place), false)).0
            }
        }
    }

    pub(crate) fn apply(&mut self, names: &Names, builder: &mut ProfileBuilder) {
        let facts = builder.facts_mut();
        facts.author = joint_author(facts.author, names.author);
        match self.by_key.get(&names.module).and_then(|&index| self.known[index].as_mut()) {
            Some(known) => known.name(&names.addresses, builder),
            None => self
                .early_names
                .entry(names.module.clone())
                .or_default()
                .extend_from_slice(&names.addresses),
        }
    }

    pub(crate) fn keep_source(&mut self, module: &Module, mmap: &Mmap) {
        if let Some(known) = &mut self.known[module.index] {
            known.source.get_or_insert_with(|| Box::new(mmap.clone()));
        }
    }

    pub(crate) fn source(&self, module: &Module) -> Option<&Mmap> {
        self.known[module.index].as_ref()?.source.as_deref()
    }

    pub(crate) fn len(&self) -> usize {
        self.by_key.len()
    }

    /// Makes every place new again.
    pub(crate) fn forget_places(&mut self) {
        for known in self.known.iter_mut().flatten() {
            let places = std::mem::take(&mut known.places);
            self.orphans.extend(places.values().map(|place| place.0));
        }
    }

    /// After the builder has forgotten its locations and modules: makes every place new, and tells it of the modules.
    pub(crate) fn start_afresh(&mut self, builder: &mut ProfileBuilder) {
        self.orphans = Vec::new();
        for Known { module, id, build_id, places, .. } in self.known.iter_mut().flatten() {
            *places = FxHashMap::default();
            *id = builder.module(module.path.as_os_str().as_bytes(), *build_id, module.kind);
        }
    }

    /// Whether there are so many more modules that [`release_unmapped`](Self::release_unmapped) repays its walk.
    pub(crate) fn has_doubled(&self) -> bool {
        self.len() > 2 * self.kept + RELEASE_STEP
    }

    /// Forgets each module that no address space and no question for its names holds. A binary that has been sampled
    /// is only closed, and keeps its names for the next process that runs it.
    pub(crate) fn release_unmapped(&mut self) {
        for slot in &mut self.known {
            let Some(known) = slot.as_mut().filter(|known| known.new_places.is_empty()) else {
                continue;
            };
            known.replaced.retain(|old| old.strong_count() > 0);
            let unheld = Arc::get_mut(&mut known.module).filter(|_| known.replaced.is_empty());
            match unheld.map(|module| &mut module.origin) {
                None => continue,
                Some(Origin::File(MappedFile::Live(binary))) if !known.places.is_empty() => {
                    *binary = None;
                    continue;
                }
                Some(_) => self.orphans.extend(known.places.values().map(|place| place.0)),
            }
            self.by_key.remove(&known.module.key);
            self.vacant.push(known.module.index);
            *slot = None;
        }
        self.kept = self.len();
    }

    /// The places that were sampled since the last call and have no name yet, in the modules that are `wanted`.
    pub(crate) fn take_unnamed(
        &mut self,
        wanted: impl Fn(&Module) -> bool,
    ) -> Vec<(Arc<Module>, Vec<u64>)> {
        let mut unnamed = Vec::new();
        self.with_new_places.retain(|&index| {
            let Some(known) = self.known[index].as_mut().filter(|known| wanted(&known.module))
            else {
                return true;
            };
            let mut places = std::mem::take(&mut known.new_places);
            places.retain(|place| known.places.get(place).is_some_and(|&(_, named)| !named));
            unnamed.extend((!places.is_empty()).then(|| (known.module.clone(), places)));
            false
        });
        unnamed
    }
}

impl Known {
    fn name(&mut self, addresses: &[NamedAddress], builder: &mut ProfileBuilder) {
        for NamedAddress { offset, address, frames, .. } in addresses {
            let entry = self
                .places
                .entry(*offset)
                .or_insert_with(|| (builder.distinct_location(self.id, *offset), false));
            // Only generated code has names taken back. A binary may just have been out of reach at a second asking.
            if std::mem::replace(&mut entry.1, true)
                && frames.is_empty()
                && self.module.kind != ModuleKind::Jit
            {
                continue;
            }
            let frames = frames.iter().map(|frame| FrameName {
                function: frame.function.as_bytes(),
                file: frame.file.as_deref().map(str::as_bytes),
                line: frame.line,
                definition: frame.definition.as_ref(),
            });
            builder.name_location(entry.0, Some(*address), frames);
        }
    }
}
