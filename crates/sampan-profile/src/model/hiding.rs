//! Applies a [`FrameView`] to a profile's stacks.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::catalog::{Catalog, FrameRow, Module, ModuleKind};
use super::frame_view::{Dispatch, FrameInfo, FrameView, NATIVE_CODE};
use super::profile::Profile;
use super::samples::{Aggregate, Context, Row, SampleSum};
use super::trie::{ROOT, Trie};

impl Profile {
    /// This profile, which must have [all frames](FrameView::All), in another view. `None` if that changes nothing.
    #[doc(hidden)]
    pub fn with_frames(&self, view: FrameView) -> Option<Profile> {
        let modules = self.catalog.modules.items();
        if view == FrameView::All || modules.iter().all(|it| it.kind != ModuleKind::Runtime) {
            return None;
        }
        let mut hider = Hider::new(self, view);
        let (entries, table) = hider.sum(&self.entries, self.table.as_deref().map_or(&[], |it| it));
        let (withheld, withheld_rows) = hider.sum(&self.withheld, &self.withheld_rows);
        let mut profile = Profile {
            catalog: Arc::new(hider.catalog),
            stacks: Arc::new(hider.stacks),
            withheld: Arc::new(withheld),
            withheld_rows: Arc::new(withheld_rows),
            ..self.clone()
        };
        profile.set_samples(entries, self.table.is_some().then_some(table));
        Some(profile)
    }
}

/// Builds the stacks that are shown, in a catalog without the hidden functions, so that no typed name matches those.
struct Hider<'a> {
    old: &'a Profile,
    view: FrameView,
    dispatch: Dispatch,
    /// By old frame.
    infos: Vec<FrameInfo<'a>>,
    /// For each language, and each old frame that has been asked about, whether it is dispatch.
    verdicts: Vec<(String, Vec<Option<bool>>)>,
    /// The new frame for an old one with its `inlined` and `has_hidden_callee`.
    frames: FxHashMap<(u32, bool, bool), u32>,
    catalog: Catalog,
    stacks: Trie,
}

impl<'a> Hider<'a> {
    fn new(old: &'a Profile, view: FrameView) -> Self {
        let infos = old.map_frames(|frame| {
            let function = &old.catalog.functions[frame.function];
            FrameInfo::new(function.kind, &function.module, function.source_name())
        });
        let Catalog { modules, threads, labels, core_types, files, .. } = &*old.catalog;
        let catalog = Catalog {
            modules: modules.clone(),
            threads: threads.clone(),
            labels: labels.clone(),
            core_types: core_types.clone(),
            files: files.clone(),
            ..Catalog::default()
        };
        let dispatch = old.dispatch.unwrap_or(|_, _| false);
        let (verdicts, frames, stacks) = Default::default();
        Self { old, view, dispatch, infos, verdicts, frames, catalog, stacks }
    }

    /// Sums the entries that differed only in hidden frames.
    fn sum(&mut self, entries: &[SampleSum], rows: &[Row]) -> (Vec<SampleSum>, Vec<Row>) {
        let (mut aggregate, mut stacks) = (Aggregate::default(), FxHashMap::default());
        let moved = entries.iter().map(|&SampleSum { context, cost }| {
            let stack = *stacks.entry(context.stack).or_insert_with(|| self.stack(context.stack));
            aggregate.add(Context { stack, ..context }, cost)
        });
        let moved: Vec<_> = moved.collect();
        let rows = rows.iter().map(|row| row.in_entry(moved[row.entry as usize])).collect();
        (aggregate.entries, rows)
    }

    fn stack(&mut self, stack: u32) -> u32 {
        let mut frames: Vec<_> = self.old.stacks.walk(stack).collect();
        frames.reverse();
        let infos: Vec<_> = frames.iter().map(|&frame| self.infos[frame as usize]).collect();
        let (view, mut shown) = (self.view, Vec::new());
        if view.choose(
            &infos,
            &mut |language, at| self.is_dispatch(language, frames[at]),
            &mut shown,
        ) {
            let frame = self.native_code();
            return self.stacks.push(ROOT, frame);
        }
        let rows = &self.old.catalog.frames;
        let leaf = shown.iter().rposition(|&shown| shown);
        let sampled_function = frames.iter().rposition(|&frame| !rows[frame].inlined);
        // Whether a function at the address in hand has been shown, into which the next ones are inlined.
        let (mut stack, mut has_host) = (ROOT, false);
        for (at, &frame) in frames.iter().enumerate() {
            has_host &= rows[frame].inlined;
            if shown[at] {
                let has_hidden_callee =
                    Some(at) == leaf && leaf < sampled_function && rows[frame].address.is_some();
                let frame = self.frame(frame, has_host, has_hidden_callee);
                (stack, has_host) = (self.stacks.push(stack, frame), true);
            }
        }
        stack
    }

    fn is_dispatch(&mut self, language: &str, frame: u32) -> bool {
        let index = self.verdicts.iter().position(|it| it.0 == language).unwrap_or_else(|| {
            self.verdicts.push((language.into(), vec![None; self.infos.len()]));
            self.verdicts.len() - 1
        });
        let ask = || self.infos[frame as usize].is_dispatch(self.dispatch, language);
        *self.verdicts[index].1[frame as usize].get_or_insert_with(ask)
    }

    fn frame(&mut self, frame: u32, inlined: bool, has_hidden_callee: bool) -> u32 {
        *self.frames.entry((frame, inlined, has_hidden_callee)).or_insert_with(|| {
            let old = &*self.old.catalog;
            let row = old.frames[frame];
            let function = self.catalog.functions.intern(old.functions[row.function].clone());
            self.catalog
                .definitions
                .extend(old.definitions.get(&row.function).map(|&it| (function, it)));
            self.catalog.frames.intern(FrameRow { function, inlined, has_hidden_callee, ..row })
        })
    }

    fn native_code(&mut self) -> u32 {
        let module = Module::new(NATIVE_CODE.as_bytes(), None, ModuleKind::Unknown);
        let module = self.catalog.modules.intern(module);
        let function = self.catalog.function(module, NATIVE_CODE);
        self.catalog.frames.intern(FrameRow { module, function, ..FrameRow::default() })
    }
}
