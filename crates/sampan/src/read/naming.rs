//! Looks up the names that a recording does not carry, on all cores.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{self, JoinHandle};

use rustc_hash::FxHashMap;
use sampan_data::{
    BuildId, BuildIdRecord, CpuMode, FileIdentity, KERNEL_MAPPING, Ksymbol, Mmap, NamedAddress,
    Names, Pid, Record,
};
use sampan_stack::elf::Svma;

use super::embedded::Embedded;
use super::feed::Description;
use crate::analysis::{
    Analysis, MappedFile, Module, Origin, is_hidden_module, parallel, plain_name,
};
use crate::lock::lock;
use crate::symbolize::{JitMap, JitNames, Kernel};

/// How many places of a module a thread takes at once.
const SHARE: usize = 512;

/// How many processes' maps of generated code are kept open.
const OPEN_MAPS: usize = 64;

/// How many modules of the kernel are told apart. Each is searched for among them all.
const MOST_KERNEL_MAPPINGS: usize = 1 << 13;

/// A place's names and, if that was asked for, how far it lies into its function.
pub(super) type Answer = (NamedAddress, Option<u64>);

pub(super) struct Namer {
    embedded: Embedded,
    symfs: Option<PathBuf>,
    kernel_code: Mutex<KernelCode>,
    /// Made when it is first asked, by when its mappings have been seen.
    kernel: OnceLock<Kernel>,
    maps: Mutex<FxHashMap<Pid, (JitNames, JitMap)>>,
    map_warning: OnceLock<&'static str>,
}

/// What a recording says of its kernel.
#[derive(Default)]
struct KernelCode {
    build_ids: FxHashMap<PathBuf, BuildId>,
    mappings: Vec<Mmap>,
    /// What the [`Kernel`] has not been told yet.
    generated: Vec<Ksymbol>,
}

impl KernelCode {
    fn list(&mut self, listed: &BuildIdRecord) {
        if listed.mode == CpuMode::Kernel {
            self.build_ids.insert(listed.path.clone(), listed.id);
        }
    }

    fn kernel(&self) -> Kernel {
        let mut mappings = self.mappings.clone();
        for mmap in mappings.iter_mut().filter(|mmap| mmap.build_id().is_none()) {
            let listed = self.build_ids.get(&mmap.path);
            mmap.identity = listed.map_or(mmap.identity, |&id| FileIdentity::BuildId(id));
        }
        Kernel::recorded(self.build_ids.get(&PathBuf::from(KERNEL_MAPPING)).copied(), mappings)
    }
}

impl Namer {
    pub(super) fn new(description: Arc<Description>, symfs: Option<PathBuf>) -> Self {
        let mut code = KernelCode::default();
        description.metadata.build_ids.iter().for_each(|listed| code.list(listed));
        let (kernel, maps, map_warning) = Default::default();
        Self {
            embedded: Embedded::new(description),
            symfs,
            kernel_code: code.into(),
            kernel,
            maps,
            map_warning,
        }
    }

    /// Learns what a record says of code, before the analysis sees it.
    pub(super) fn note(&self, record: &mut Record) {
        match record {
            Record::Mmap(mmap) if mmap.is_kernel() && is_hidden_module(mmap) => {}
            Record::Mmap(mmap) if mmap.is_kernel() => {
                let mappings = &mut lock(&self.kernel_code).mappings;
                mappings.extend((mappings.len() < MOST_KERNEL_MAPPINGS).then(|| mmap.clone()));
            }
            Record::Mmap(mmap) => self.embedded.adjust(mmap),
            Record::Ksymbol(code) => lock(&self.kernel_code).generated.push(code.clone()),
            Record::BuildId(listed) => lock(&self.kernel_code).list(listed),
            _ => {}
        }
    }

    /// Why code that was asked for has no names, in the kernel or among what was generated.
    pub(super) fn warnings(&self) -> impl Iterator<Item = String> {
        let of_kernel = self.kernel.get().and_then(Kernel::warning);
        of_kernel.into_iter().chain(self.map_warning.get().copied()).map(str::to_owned)
    }

    /// Answers for the places of each module, in order of place.
    pub(super) fn name_all(
        &self,
        mut wanted: Vec<(Arc<Module>, Vec<u64>)>,
        with_offsets: bool,
    ) -> Vec<(Arc<Module>, Vec<Answer>)> {
        wanted.iter_mut().for_each(|(_, places)| places.sort_unstable());
        let mut jobs = Vec::new();
        for (module, places) in &wanted {
            let shares = places.chunks(SHARE).enumerate();
            jobs.extend(shares.map(|(turn, places)| (turn, module, places, Vec::new())));
        }
        // A module's first share loads its tables, and any other would only wait for that. The kernel's take longest.
        jobs.sort_by_key(|(turn, module, ..)| (*turn, !matches!(module.origin, Origin::Kernel)));
        let mut workers = vec![(); parallel::cores().min(jobs.len())];
        parallel::share(&mut workers, jobs.iter_mut(), |(), (_, module, places, answers)| {
            *answers = self.name(module, places, with_offsets);
        });
        jobs.into_iter().map(|(_, module, _, answers)| (module.clone(), answers)).collect()
    }

    fn name(&self, module: &Module, places: &[u64], with_offsets: bool) -> Vec<Answer> {
        let each = places.iter().copied();
        if let Some(only) = module.only_name.get() {
            let function = only.name.as_deref().map(|name| (only.start, name));
            return each.map(|address| answer(address, function)).collect();
        }
        match &module.origin {
            Origin::File(file) => {
                each.map(|place| self.in_file(file, place, with_offsets)).collect()
            }
            Origin::Kernel | Origin::KernelModule { .. } => self.in_kernel(places),
            &Origin::Generated { pid, inherited_from } => {
                self.in_generated(&[Some(pid), inherited_from], places)
            }
            Origin::Unknown => each.map(|address| answer(address, None)).collect(),
        }
    }

    /// Names addresses that all lie in the kernel, or in one of its modules.
    pub(super) fn in_kernel(&self, places: &[u64]) -> Vec<Answer> {
        let mut code = lock(&self.kernel_code);
        let kernel = self.kernel.get_or_init(|| code.kernel());
        code.generated.drain(..).for_each(|generated| kernel.note(&generated));
        let holds = |mmap: &&Mmap| places[0].wrapping_sub(mmap.start) < mmap.len;
        let holder = code.mappings.iter().rfind(holds).cloned();
        drop(code);
        let name = |address| {
            let stored = self.embedded.in_kernel(holder.as_ref(), address).map(with_offset);
            stored.unwrap_or_else(|| {
                let function = kernel.name(address);
                answer(address, function.as_ref().map(|found| (found.start, &*found.name)))
            })
        };
        places.iter().copied().map(name).collect()
    }

    fn in_file(&self, file: &MappedFile, place: u64, with_offsets: bool) -> Answer {
        let stored = || match file {
            MappedFile::Recorded { mmap, .. } => {
                self.embedded.in_file(mmap, place).map(with_offset)
            }
            MappedFile::Live(_) => None,
        };
        let from_binary = || {
            let binary = file.binary()?;
            let named = Module::name_in(binary, place);
            let offset = with_offsets.then(|| binary.function_offset(Svma(named.address)));
            Some((named, offset.flatten()))
        };
        // A binary has lines and inlined calls too, but that of another machine is here only under `symfs`.
        let found = match self.symfs.as_ref().and_then(|_| from_binary()) {
            Some(found) if found.0.frames.is_empty() => stored().or(Some(found)),
            found => found.or_else(stored).or_else(from_binary),
        };
        found.unwrap_or_else(|| answer(place, None))
    }

    /// Names code that one of `makers` generated. Nothing dates the lines of their maps any more, so an address that
    /// has had several names gets none.
    fn in_generated(&self, makers: &[Option<Pid>], places: &[u64]) -> Vec<Answer> {
        let mut maps = lock(&self.maps);
        if maps.len() >= OPEN_MAPS {
            maps.clear();
        }
        let makers = makers.iter().flatten();
        for &pid in makers.clone() {
            maps.entry(pid).or_insert_with(|| {
                let (mut map, mut names) =
                    (JitMap::recorded(pid, self.symfs.as_deref()), JitNames::default());
                names.advance(u64::MAX);
                map.search();
                map.read(&mut names, true, &mut Vec::new());
                map.warning().map(|warning| self.map_warning.get_or_init(|| warning));
                // The map holds the names' share of the allowance.
                (names, map)
            });
        }
        let covering = |address| {
            makers
                .clone()
                .map(|pid| &maps[pid].0)
                .filter(move |map| map.written_by(address).is_some())
        };
        let name = |&address: &u64| {
            let stored = |pid| self.embedded.at(&format!("perf-{pid}.map"), address);
            makers.clone().find_map(stored).map(with_offset).unwrap_or_else(|| {
                let mut names = covering(address).map(|map| map.only_name(address));
                let first = names.next().flatten();
                answer(address, first.filter(|&first| names.all(|other| other == Some(first))))
            })
        };
        places.iter().map(name).collect()
    }
}

fn with_offset((named, offset): (NamedAddress, u64)) -> Answer {
    (named, Some(offset))
}

/// The answer for an address of which at most the function's start and name are known.
fn answer(address: u64, function: Option<(u64, &str)>) -> Answer {
    let offset = function.map(|(start, _)| address.wrapping_sub(start));
    (plain_name(address, function.map(|(_, name)| name)), offset)
}

/// Names a profile's places while more samples are read.
pub(super) struct Background {
    namer: Arc<Namer>,
    round: Option<JoinHandle<Vec<Names>>>,
    /// What a round could not be started for.
    put_off: Vec<(Arc<Module>, Vec<u64>)>,
}

impl Background {
    pub(super) fn new(namer: Arc<Namer>) -> Self {
        Self { namer, round: None, put_off: Vec::new() }
    }

    /// Unless it is busy, hands in its answers and starts on the places that are new.
    pub(super) fn advance(&mut self, analysis: &mut Analysis) {
        if self.round.as_ref().is_some_and(|round| !round.is_finished()) {
            return;
        }
        self.collect(analysis);
        let wanted = analysis.take_unnamed();
        if !wanted.is_empty() {
            let (namer, asked) = (self.namer.clone(), wanted.clone());
            let thread = thread::Builder::new().name("sampan-name".into());
            match thread.spawn(move || names(&namer, asked)) {
                Ok(round) => self.round = Some(round),
                Err(_) => self.put_off.extend(wanted),
            }
        }
    }

    /// Names all that is left.
    pub(super) fn finish(mut self, analysis: &mut Analysis) {
        self.put_off.extend(analysis.take_unnamed());
        for names in names(&self.namer, std::mem::take(&mut self.put_off)) {
            analysis.add(&mut names.into());
        }
        self.collect(analysis);
    }

    fn collect(&mut self, analysis: &mut Analysis) {
        let Some(round) = self.round.take() else { return };
        for names in round.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)) {
            analysis.add(&mut names.into());
        }
    }
}

fn names(namer: &Namer, mut wanted: Vec<(Arc<Module>, Vec<u64>)>) -> Vec<Names> {
    wanted.retain(|(module, _)| !matches!(module.origin, Origin::Unknown));
    let names = namer.name_all(wanted, false).into_iter().map(|(module, answers)| {
        module.names(answers.into_iter().map(|(named, _)| named).collect())
    });
    names.collect()
}
