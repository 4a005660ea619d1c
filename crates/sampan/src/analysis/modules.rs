//! The modules of a recording, the places that were sampled in each, and which of those still lack a name.

use std::collections::hash_map::Entry;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use sampan_data::{BuildId, Mmap, NamedAddress, Names};
use sampan_event::paths::joint_author;
use sampan_profile::{FrameName, LocationId, ModuleId, ModuleKind, ProfileBuilder};

use super::module::{MappedFile, Module, Origin};

/// How a module appears in the profile.
pub(crate) struct Label<'a> {
    pub(crate) path: &'a [u8],
    pub(crate) build_id: Option<BuildId>,
    pub(crate) kind: ModuleKind,
}

struct Known {
    module: Arc<Module>,
    id: ModuleId,
    /// The location of each place, and whether it has been named.
    places: FxHashMap<u64, (LocationId, bool)>,
    /// The places that have not been handed out for naming.
    new_places: Vec<u64>,
    /// While recording, the first record that mapped it.
    source: Option<Box<Mmap>>,
}

#[derive(Default)]
pub(crate) struct Modules {
    known: Vec<Known>,
    by_key: FxHashMap<Vec<u8>, usize>,
    with_new_places: Vec<usize>,
    /// In a file, names have no time, so they come before the mappings that they belong to.
    early_names: FxHashMap<Vec<u8>, Vec<NamedAddress>>,
}

impl Modules {
    pub(crate) fn get(&self, key: &[u8]) -> Option<&Arc<Module>> {
        self.by_key.get(key).map(|&index| &self.known[index].module)
    }

    /// Adds a module. One that has the key already keeps its places and names, but takes the new `origin`.
    pub(crate) fn insert(
        &mut self,
        key: Vec<u8>,
        origin: Origin,
        label: Label<'_>,
        builder: &mut ProfileBuilder,
    ) -> Arc<Module> {
        let index = *self.by_key.entry(key.clone()).or_insert(self.known.len());
        let path = OsStr::from_bytes(label.path).into();
        let module = Arc::new(Module { index, key, origin, path, kind: label.kind });
        if let Some(known) = self.known.get_mut(index) {
            known.module = module.clone();
            return module;
        }
        let id = builder.module(label.path, label.build_id, label.kind);
        self.known.push(Known {
            module: module.clone(),
            id,
            places: FxHashMap::default(),
            new_places: Vec::new(),
            source: None,
        });
        if let Some(addresses) = self.early_names.remove(&module.key) {
            self.known[index].name(&addresses, builder);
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
        let known = &mut self.known[module.index];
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
        match self.by_key.get(&names.module) {
            Some(&index) => self.known[index].name(&names.addresses, builder),
            None => self
                .early_names
                .entry(names.module.clone())
                .or_default()
                .extend_from_slice(&names.addresses),
        }
    }

    pub(crate) fn keep_source(&mut self, module: &Module, mmap: &Mmap) {
        self.known[module.index].source.get_or_insert_with(|| Box::new(mmap.clone()));
    }

    pub(crate) fn source(&self, module: &Module) -> Option<&Mmap> {
        self.known[module.index].source.as_deref()
    }

    /// Makes every place new again.
    pub(crate) fn forget_places(&mut self) {
        self.known.iter_mut().for_each(|known| known.places = FxHashMap::default());
    }

    /// Lets go of each binary that no address space and no question for its names holds.
    pub(crate) fn release_unmapped(&mut self) {
        for known in self.known.iter_mut().filter(|known| known.new_places.is_empty()) {
            if let Some(Module { origin: Origin::File(MappedFile::Live(binary)), .. }) =
                Arc::get_mut(&mut known.module)
            {
                *binary = None;
            }
        }
    }

    /// The places that were sampled since the last call and have no name yet.
    pub(crate) fn take_unnamed(&mut self) -> Vec<(Arc<Module>, Vec<u64>)> {
        let unnamed = self.with_new_places.drain(..).map(|index| {
            let known = &mut self.known[index];
            let mut places = std::mem::take(&mut known.new_places);
            places.retain(|place| known.places.get(place).is_some_and(|&(_, named)| !named));
            (known.module.clone(), places)
        });
        unnamed.filter(|(_, places)| !places.is_empty()).collect()
    }
}

impl Known {
    fn name(&mut self, addresses: &[NamedAddress], builder: &mut ProfileBuilder) {
        for NamedAddress { offset, address, frames, .. } in addresses {
            let entry = self
                .places
                .entry(*offset)
                .or_insert_with(|| (builder.distinct_location(self.id, *offset), true));
            entry.1 = true;
            let frames = frames.iter().map(|frame| FrameName {
                function: frame.function.as_bytes(),
                file: frame.file.as_deref().map(str::as_bytes),
                line: frame.line,
            });
            builder.name_location(entry.0, Some(*address), frames);
        }
    }
}
