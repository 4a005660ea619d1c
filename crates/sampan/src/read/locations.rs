//! The code at a sample's addresses, each place looked up once.

use std::fmt;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashMap;
use sampan_data::{CpuMode, NamedAddress, NamedFrame, Names};
use sampan_files::joint_author;
use sampan_profile::ModuleKind;

use super::naming::{Answer, Namer};
use crate::analysis::{CodeMap, Module, Site};

const RECENT: usize = 1 << 13;

/// An address in a process or in the kernel, and the code that lay there.
#[derive(Clone)]
pub struct Location {
    address: u64,
    /// Whether `place` is the byte before `address`.
    is_return: bool,
    pub(super) place: Arc<Place>,
}

/// A place in a module.
pub(super) struct Place {
    /// Small, and different for each place of a recording.
    pub(super) id: usize,
    pub(super) module: Arc<Module>,
    pub(super) offset: u64,
    /// Set before any user sees the place.
    answer: OnceLock<Answer>,
}

impl Location {
    /// The address while the program ran. For a caller, it is the return address.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// The address as a disassembler of the binary shows it. Without the binary, it is the offset in its file.
    pub fn module_address(&self) -> u64 {
        let address = self.place.answer.get().map_or(self.place.offset, |answer| answer.0.address);
        address.wrapping_add(self.is_return.into())
    }

    /// The binary's path on the recorded machine, or a name such as `[kernel.kallsyms]` or `[unknown]`.
    pub fn module(&self) -> &Path {
        &self.place.module.path
    }

    /// Where the code came from.
    pub fn kind(&self) -> ModuleKind {
        self.place.module.kind
    }

    /// The functions that run there, innermost first: all but the last are inlined. Empty if the code has no name.
    pub fn frames(&self) -> &[NamedFrame] {
        self.place.answer.get().map_or(&[], |answer| &answer.0.frames)
    }

    /// The name of the function that holds the code, which is the last of the frames.
    pub fn function(&self) -> Option<&str> {
        self.frames().last().map(|frame| &*frame.function)
    }

    /// How far the address lies into that function.
    pub fn function_offset(&self) -> Option<u64> {
        Some(self.place.answer.get()?.1?.wrapping_add(self.is_return.into()))
    }

    /// What tells this location's text from that of all others in its recording.
    pub(super) fn key(&self) -> usize {
        self.place.id * 2 + usize::from(self.is_return)
    }

    /// The last part of the module's path.
    pub(super) fn module_name(&self) -> String {
        let path = self.module();
        let name = path.file_name().filter(|_| path.is_absolute()).unwrap_or(path.as_os_str());
        name.to_string_lossy().into_owned()
    }

    /// The function's name or, as reports have it for code with none, the module's in brackets.
    pub(super) fn function_or_module(&self) -> String {
        match (self.function(), self.module_name()) {
            (Some(function), _) => function.to_owned(),
            (None, module) if module.starts_with('[') => module,
            (None, module) => format!("[{module}]"),
        }
    }
}

/// `main+0x1a`. Code with no name is `[libfoo.so]+0x1a2b`, by the address in its binary, or just its address.
impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.function_or_module();
        match (name.split_once("]+0x"), self.function(), self.function_offset()) {
            (Some((module, _)), ..) => write!(f, "{module}]+{:#x}", self.module_address()),
            (None, None, _) if self.kind() != ModuleKind::User => write!(f, "{:#x}", self.address),
            (None, None, _) => write!(f, "{name}+{:#x}", self.module_address()),
            (None, _, Some(offset)) => write!(f, "{name}+{offset:#x}"),
            (None, _, None) => write!(f, "{name} at {:#x}", self.module_address()),
        }
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x} {self} ({})", self.address, self.module().display())
    }
}

#[derive(Clone, Copy)]
struct Recent {
    site: Site,
    generations: [u64; 2],
    id: usize,
}

/// Every place that has been met.
pub(super) struct Places {
    all: Vec<Arc<Place>>,
    ids: FxHashMap<(usize, u64), usize>,
    /// By run-time address, which spares the search for its mapping.
    recent: Vec<Recent>,
    /// How many of `all` have their answers.
    named: usize,
    /// The names that the recording carries, by module key and place.
    stored: FxHashMap<Vec<u8>, FxHashMap<u64, NamedAddress>>,
    /// The author of those names and of the recording.
    author: Option<u32>,
}

impl Places {
    pub(super) fn new(carried: Vec<Names>, mut author: Option<u32>) -> Self {
        let mut stored = FxHashMap::<_, FxHashMap<_, _>>::default();
        for names in carried {
            author = joint_author(author, names.author);
            // Only generated code has names taken back.
            let is_generated = names.module.starts_with(b"jit ");
            let known = stored.entry(names.module).or_default();
            for named in names.addresses {
                if is_generated || !named.frames.is_empty() || !known.contains_key(&named.offset) {
                    known.insert(named.offset, named);
                }
            }
        }
        let unused = Recent { site: (CpuMode::Unknown, 0), generations: [u64::MAX; 2], id: 0 };
        Self {
            all: Vec::new(),
            ids: FxHashMap::default(),
            recent: vec![unused; RECENT],
            named: 0,
            stored,
            author,
        }
    }

    #[inline]
    pub(super) fn locate(&mut self, code: &CodeMap, site: Site, is_return: bool) -> Location {
        let generations = code.generations();
        let recent = &mut self.recent[(site.1 ^ site.1 >> 13 ^ generations[0]) as usize % RECENT];
        if recent.site != site || recent.generations != generations {
            let (module, offset) = code.find(site);
            let id = *self.ids.entry((module.index, offset)).or_insert_with(|| {
                let (id, module) = (self.all.len(), module.clone());
                self.all.push(Arc::new(Place { id, module, offset, answer: OnceLock::new() }));
                id
            });
            *recent = Recent { site, generations, id };
        }
        let address = site.1.wrapping_add(is_return.into());
        Location { address, is_return, place: self.all[recent.id].clone() }
    }

    /// Names the places that are new. Says whether the recording lacked the name of any.
    pub(super) fn name_new(&mut self, namer: &Namer, with_offsets: bool) -> bool {
        let (mut wanted, mut lacked) = (FxHashMap::default(), false);
        for place in &self.all[std::mem::replace(&mut self.named, self.all.len())..] {
            let stored = self.stored.get(&place.module.key).and_then(|all| all.get(&place.offset));
            lacked |= stored.is_none();
            match stored {
                Some(named) if !with_offsets => _ = place.answer.set((named.clone(), None)),
                _ => {
                    let none = || (place.module.clone(), Vec::new());
                    wanted.entry(place.module.index).or_insert_with(none).1.push(place.offset);
                }
            }
        }
        for (module, answers) in namer.name_all(wanted.into_values().collect(), with_offsets) {
            let mut stored = self.stored.get_mut(&module.key);
            for (found, offset) in answers {
                let place = &self.all[self.ids[&(module.index, found.offset)]];
                // The recording's names stand. It does not say where functions start, but a source that agrees does.
                let answer = match stored.as_mut().and_then(|all| all.remove(&found.offset)) {
                    Some(named) => {
                        let agrees = function_of(&named) == function_of(&found);
                        (named, offset.filter(|_| agrees))
                    }
                    None => (found, offset),
                };
                _ = place.answer.set(answer);
            }
        }
        lacked
    }

    /// The names of all places that have one, and the recording's own word that a place has none. Without that, a
    /// reader would ask a perf map that the recorder knew better than to believe.
    pub(super) fn names(&self) -> Vec<Names> {
        let mut named: Vec<_> = (self.all.iter())
            .filter_map(|place| Some((&place.module, &place.answer.get()?.0)))
            .filter(|(module, named)| {
                let stored =
                    self.stored.get(&module.key).filter(|_| module.kind != ModuleKind::User);
                !named.frames.is_empty()
                    || stored.is_some_and(|all| all.contains_key(&named.offset))
            })
            .collect();
        named.sort_by_key(|(module, named)| (module.index, named.offset));
        let modules = named.chunk_by(|a, b| a.0.index == b.0.index).map(|all| {
            let mut names = all[0].0.names(all.iter().map(|(_, named)| (*named).clone()).collect());
            names.author = joint_author(names.author, self.author);
            names
        });
        modules.collect()
    }
}

fn function_of(named: &NamedAddress) -> Option<&str> {
    named.frames.last().map(|frame| &*frame.function)
}
