//! Gives the runs of two builds the same names for the same things.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use sampan_data::BuildId;

use crate::model::catalog::{Catalog, FrameRow, FunctionRow};
use crate::model::duplicate_names;
use crate::model::interner::Interner;
use crate::model::trie::{ROOT, Trie};
use crate::{
    Error, GroupBy, ModuleKind, Profile, Query, Thread, UNKNOWN_MODULE, printable, stable_sort,
};

/// What compilers append to the name of a copy or a part of a function.
const SUFFIXES: [&str; 9] = [
    " [clone .",
    " (.",
    ".constprop.",
    ".isra.",
    ".part.",
    ".cold",
    ".llvm.",
    ".lto_priv.",
    ".__uniq.",
];

/// The old and the new runs, with the event that is compared selected.
pub(super) fn select_event(sides: [&[Profile]; 2]) -> Result<[Vec<Profile>; 2], Error> {
    Ok([same_event(sides, 0)?, same_event(sides, 1)?])
}

/// Those runs under shared names, each with only that event.
pub(super) fn align([old, new]: [Vec<Profile>; 2]) -> [Vec<Profile>; 2] {
    let names = Names::new([&old, &new]);
    let decimals = old.iter().chain(&new).map(|run| run.events[run.selected].decimals).max();
    let event = crate::Event {
        decimals: decimals.unwrap_or(0),
        // Each run's costs are scaled up for its own multiplexing.
        time: Default::default(),
        ..new[0].events[new[0].selected].clone()
    };
    // A run leaves out unsampled time that is small. If another run shows it, that would pass for a change.
    let shows_unsampled = old.iter().chain(&new).any(|run| run.events[run.selected].unsampled > 0);
    let apply = |run: &Profile| match shows_unsampled {
        true => names.apply(&run.with_unsampled(), &event).with_unsampled(),
        false => names.apply(run, &event),
    };
    [old, new].map(|runs| runs.iter().map(apply).collect())
}

/// One side's runs, with the event of the first new run selected.
fn same_event(sides: [&[Profile]; 2], side: usize) -> Result<Vec<Profile>, Error> {
    let refuse = |why| Error::invalid(format!("cannot compare the profiles: {why}"));
    let empty = |side: usize| {
        let which = ["old", "new"][side];
        refuse(format!("the {which} profile has no samples; record for longer, or filter less"))
    };
    let wanted = sides[1].first().and_then(Profile::event).ok_or_else(|| empty(1))?;
    let select = |run: &Profile| {
        let own = run.event().ok_or_else(|| empty(side))?;
        let found = run.filter(&Query::new().event(wanted.name())).ok();
        // `cycles` and `cpu_core/cycles/` find each other, but the second lacks what ran on the other cores.
        let is_alike = |found: &Profile| {
            let is_partial = |event: &crate::Event| event.parts.len() == 1;
            is_partial(&run.events[found.selected]) == is_partial(wanted)
        };
        let found =
            found.filter(|found| found.event().is_some() && is_alike(found)).ok_or_else(|| {
                let [own, wanted] = [own, wanted].map(|event| printable(event.name()));
                let why = format!("one is of \"{own}\" and one of \"{wanted}\"; record both alike");
                refuse(why)
            })?;
        if found.total() == crate::Cost::default() { Err(empty(side)) } else { Ok(found) }
    };
    if sides[side].is_empty() { Err(empty(side)) } else { sides[side].iter().map(select).collect() }
}

fn without_suffixes(name: &str) -> &str {
    if name.starts_with('[') {
        return name;
    }
    let end = SUFFIXES.iter().filter_map(|suffix| name.find(suffix)).filter(|&at| at > 0).min();
    let name = &name[..end.unwrap_or(name.len())];
    name.rsplit_once("::h").filter(|(_, hash)| is_hash(hash)).map_or(name, |(path, _)| path)
}

fn is_hash(text: &str) -> bool {
    text.len() == 16 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// `libfoo.so.1.2` and `libfoo-0123456789abcdef.so` are `libfoo`.
fn without_version(module: &str) -> &str {
    let stem = module.split_once(".so").map_or(module, |(stem, _)| stem);
    stem.rsplit_once('-').filter(|(_, hash)| is_hash(hash)).map_or(stem, |(stem, _)| stem)
}

/// For modules or threads that only the old side has, the name that the new side seems to have for them.
fn renamings(sides: [&[Profile]; 2], by: GroupBy) -> FxHashMap<String, String> {
    let [old, new] = sides.map(|runs| {
        let mut groups: Vec<_> = runs.iter().flat_map(|run| run.groups(by)).collect();
        stable_sort::by_key(&mut groups, |group| std::cmp::Reverse(group.total_cost().rank()));
        groups.iter().map(|group| group.name().to_owned()).collect::<Vec<_>>()
    });
    let only = |own: &[String], other: &[String]| {
        let mut seen: FxHashSet<_> = other.iter().cloned().collect();
        own.iter().filter(|&name| seen.insert(name.clone())).cloned().collect::<Vec<_>>()
    };
    let (old, new) = (only(&old, &new), only(&new, &old));
    let stems: FxHashMap<_, _> = new.iter().map(|name| (without_version(name), name)).collect();
    let mut pairs: FxHashMap<_, _> = (old.iter())
        .filter_map(|name| Some((name.clone(), (*stems.get(without_version(name))?).clone())))
        .collect();
    // People compare `app-before` with `app-after`.
    let is_program = |name: &&String| !name.contains(".so") && !name.starts_with('[');
    if let (Some(old), Some(new)) = (old.iter().find(is_program), new.iter().find(is_program)) {
        pairs.entry(old.clone()).or_insert_with(|| new.clone());
    }
    pairs
}

struct Names {
    modules: FxHashMap<String, String>,
    threads: FxHashMap<String, String>,
    /// The modules that are not one build throughout, so that an address in them means nothing.
    rebuilt: FxHashSet<String>,
    /// For each name that no run has in two modules, its function in the last run that has it.
    homes: FxHashMap<String, Option<FunctionRow>>,
    /// The names whose functions are compared as one, since the runs do not tell them apart alike.
    undivided: FxHashSet<String>,
}

impl Names {
    fn new(sides: [&[Profile]; 2]) -> Self {
        let mut names = Self {
            modules: renamings(sides, GroupBy::Module),
            threads: renamings(sides, GroupBy::Thread),
            rebuilt: FxHashSet::default(),
            homes: FxHashMap::default(),
            undivided: duplicate_names::unevenly_divided(sides.into_iter().flatten()),
        };
        let mut builds = FxHashMap::<String, Option<BuildId>>::default();
        for run in sides.into_iter().flatten() {
            for module in run.catalog.modules.items() {
                let name = names.module(&module.name).to_owned();
                let first = *builds.entry(name.clone()).or_insert(module.build_id);
                if first != module.build_id || first.is_none() {
                    names.rebuilt.insert(name);
                }
            }
            let mut modules = FxHashMap::default();
            for row in
                run.catalog.functions.items().iter().filter(|it| it.kind != ModuleKind::Runtime)
            {
                let name = without_suffixes(&row.name);
                let is_alone = *modules.entry(name).or_insert(&row.module) == &row.module;
                let module = names.module(&row.module).into();
                let home = names.homes.entry(name.into()).or_insert_with(|| Some(row.clone()));
                *home = (is_alone && home.is_some()).then(|| FunctionRow {
                    name: name.into(),
                    module,
                    kind: row.kind,
                    suffix_len: 0,
                });
            }
        }
        names
    }

    fn module<'a>(&'a self, name: &'a str) -> &'a str {
        self.modules.get(name).map_or(name, String::as_str)
    }

    fn function(&self, row: &FunctionRow) -> FunctionRow {
        if row.kind == ModuleKind::Runtime {
            // No compiler has added to its name, and it has no namesake in another module.
            let undivided = row.undivided_name();
            let name = if self.undivided.contains(&*undivided) { &*undivided } else { &*row.name };
            let suffix_len = (name.len() - row.source_name().len()) as u32;
            return FunctionRow { name: name.into(), suffix_len, ..row.clone() };
        }
        if row.suffix_len > 0 && self.undivided.contains(row.source_name()) {
            let name = row.source_name().into();
            return self.function(&FunctionRow { name, suffix_len: 0, ..row.clone() });
        }
        let module = self.module(&row.module);
        let is_folded = &*row.module == UNKNOWN_MODULE;
        let name = match row.name.strip_prefix(&format!("[{}]", row.module)) {
            Some(_) if self.rebuilt.contains(module) => format!("[{module}]"),
            Some(address) => format!("[{module}]{address}"),
            // Folded stacks do not say which build they are of.
            None if is_folded && row.name.starts_with('[') => {
                row.name.split("+0x").next().unwrap_or_default().to_owned()
            }
            None => match self.homes.get(without_suffixes(&row.name)) {
                Some(Some(home)) => return home.clone(),
                _ => without_suffixes(&row.name).to_owned(),
            },
        };
        FunctionRow { name: name.into(), module: module.into(), kind: row.kind, suffix_len: 0 }
    }

    /// The run under the shared names, with `event` as its only one.
    fn apply(&self, run: &Profile, event: &crate::Event) -> Profile {
        let old = &*run.catalog;
        let mut catalog = Catalog {
            functions: Interner::default(),
            frames: Interner::default(),
            threads: Interner::default(),
            definitions: FxHashMap::default(),
            ..old.clone()
        };
        let functions: Vec<_> = (old.functions.items().iter())
            .map(|row| catalog.functions.intern(self.function(row)))
            .collect();
        let frames = run.map_frames(|frame| {
            let function = functions[frame.function as usize];
            catalog.frames.intern(FrameRow { function, ..*frame })
        });
        let threads = old.threads.items().iter().map(|thread| {
            let renamed = self.threads.get(&*thread.name).map(|name| name.as_str().into());
            let name = renamed.unwrap_or_else(|| thread.name.clone());
            catalog.threads.intern(Thread { name, ..thread.clone() })
        });
        let threads: Vec<_> = threads.collect();
        let mut trie = Trie::default();
        let stacks =
            run.stacks.translate(ROOT, |parent, frame| trie.push(parent, frames[frame as usize]));

        let run = &crate::WriteOptions::new().weigh(run);
        let scale = 10_u64.saturating_pow(event.decimals - run.events[run.selected].decimals);
        let (mut entries, mut moved) = (Vec::new(), vec![None; run.entries.len()]);
        for (stack, _) in run.stacks() {
            let mut entry = run.entries[stack.id()];
            entry.context.event = 0;
            entry.context.stack = stacks[entry.context.stack as usize];
            entry.context.thread = threads[entry.context.thread as usize];
            entry.cost = entry.cost.times(scale);
            let core_type = entry.context.core_type.map(|id| &old.core_types[id]);
            let for_multiplexing = run.events[run.selected].scale_on(core_type);
            if for_multiplexing > 1.0 && for_multiplexing.is_finite() {
                entry.cost = entry.cost.scaled(for_multiplexing);
            }
            moved[stack.id()] = Some(entries.len() as u32);
            entries.push(entry);
        }
        let table = run.table.as_ref().map(|rows| {
            rows.iter().filter_map(|row| Some(row.in_entry(moved[row.entry as usize]?))).collect()
        });
        let (catalog, facts) = (Arc::new(catalog), run.facts.clone());
        Profile::new(vec![event.clone()], catalog, Arc::new(trie), entries, table, facts)
    }
}
