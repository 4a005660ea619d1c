//! Builds a [`Profile`] from a stream of samples whose names may come later.

mod compact;
mod hybrid_events;
mod unsampled;

use std::mem;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rustc_hash::FxHashMap;
use sampan_data::limits::DEEPEST_STACK;
use sampan_data::{
    BuildId, Cpu, Definition, Pid, StackQuality, ThreadState, Tid, Warning, warning,
};

use super::catalog::{Catalog, Event, FrameRow, Module, ModuleKind, Thread, Unit, text};
use super::cost::Cost;
use super::duplicate_names::{self, Name};
use super::facts::Facts;
use super::frame_view::{Dispatch, FrameView};
use super::hybrid_events::HybridEvents;
use super::profile::Profile;
use super::samples::{Aggregate, Row};
use super::trie::{ROOT, Trie};

/// Further warnings are left out.
const MOST_WARNINGS: usize = 1000;

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub struct $name(u32);

        impl $name {
            /// Its index in the order of creation: small and dense, to index a side table.
            pub fn index(self) -> usize {
                self.0 as usize
            }
        }
    )*};
}

ids! {
    /// An event of one [`ProfileBuilder`].
    EventId,
    /// A module of one [`ProfileBuilder`].
    ModuleId,
    /// An offset in a module.
    LocationId,
    /// A thread under one name.
    ThreadId,
    /// A label of one [`ProfileBuilder`].
    LabelId,
    /// A sequence of locations.
    StackId,
}

impl StackId {
    /// The stack with no frames, on which the outermost frame is pushed.
    pub const EMPTY: StackId = StackId(ROOT);
}

/// The name of one frame at a location. Nothing in it need be UTF-8.
#[derive(Clone, Copy, Debug)]
pub struct FrameName<'a> {
    /// The demangled function name.
    pub function: &'a [u8],
    /// The source file.
    pub file: Option<&'a [u8]>,
    /// The line in it.
    pub line: Option<u32>,
    /// What tells the function from others of its name.
    pub definition: Option<&'a Definition>,
}

impl<'a> FrameName<'a> {
    /// A frame with no source position.
    pub fn new(function: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self { function: function.as_ref(), file: None, line: None, definition: None }
    }
}

/// A sample to add.
#[derive(Clone, Copy, Debug)]
pub struct NewSample {
    /// Nanoseconds on the recording's clock; zero if unknown.
    pub time: u64,
    /// The thread that it was taken in.
    pub thread: ThreadId,
    /// The CPU that it was taken on.
    pub cpu: Option<Cpu>,
    /// The event that caused it.
    pub event: EventId,
    /// How much of the event it stands for. For a wait, its length.
    pub period: u64,
    /// Its stack.
    pub stack: StackId,
    /// How good that stack is.
    pub quality: StackQuality,
    /// The region that the thread was in.
    pub label: Option<LabelId>,
    /// What the thread was doing.
    pub state: ThreadState,
}

impl NewSample {
    /// A sample of a running thread, with no time, CPU or label, and a stack of unknown quality.
    pub fn new(event: EventId, thread: ThreadId, stack: StackId, period: u64) -> Self {
        let (quality, state) = (StackQuality::Unknown, ThreadState::Running);
        Self { time: 0, thread, cpu: None, event, period, stack, quality, label: None, state }
    }
}

#[derive(Clone, Debug)]
struct Location {
    module: u32,
    offset: u64,
    address: Option<u64>,
    /// Its part of `ProfileBuilder::names`, innermost first. Empty until it is named.
    names: Range<u32>,
}

/// Builds a [`Profile`]. Asking twice for the same thing gives the same id, and ids mean nothing to another builder.
///
/// ```
/// use sampan_data::{Pid, Tid};
/// use sampan_profile::{FrameName, ModuleKind, NewSample, ProfileBuilder, StackId, Unit};
///
/// let mut builder = ProfileBuilder::new();
/// let event = builder.event("cpu-clock", Unit::Nanoseconds);
/// let thread = builder.thread(Pid::new(7), Tid::new(7), "app", "app --fast");
/// let module = builder.module("/bin/app", None, ModuleKind::User);
/// let (location, _is_new) = builder.location(module, 0x1234);
/// let stack = builder.push(StackId::EMPTY, location);
/// builder.add(NewSample::new(event, thread, stack, 1_000_000));
/// builder.name_location(location, Some(0x401234), [FrameName::new("main")]);
/// assert_eq!(builder.finish().functions()[0].function().name(), "main");
/// ```
#[derive(Clone, Debug, Default)]
pub struct ProfileBuilder {
    events: Vec<Event>,
    hybrid: HybridEvents,
    catalog: Catalog,
    locations: Vec<Location>,
    /// Locations that were merged into others, and whose ids are used again.
    vacant_locations: Vec<u32>,
    location_ids: FxHashMap<(u32, u64), u32>,
    names: Vec<Name>,
    stacks: Trie,
    aggregate: Aggregate,
    table: Option<Vec<Row>>,
    /// The time of day at which the recording's clock showed zero, and that clock at the first sample.
    clock_origin: Option<SystemTime>,
    first_time: Option<u64>,
    facts: Facts,
    view: FrameView,
    dispatch: Option<Dispatch>,
}

impl ProfileBuilder {
    /// A builder that only sums samples, so that its memory follows distinct stacks.
    pub fn new() -> Self {
        Self::default()
    }

    /// A builder that also keeps each sample, in 24 bytes.
    pub fn with_sample_table() -> Self {
        Self { table: Some(Vec::new()), ..Self::default() }
    }

    /// Chooses the frames that its profiles show, if they have those of an interpreted language.
    pub fn set_frames(&mut self, view: FrameView) {
        self.view = view;
    }

    /// Tells which native functions [`FrameView::Mixed`] hides.
    pub fn set_dispatch(&mut self, dispatch: Dispatch) {
        self.dispatch = Some(dispatch);
    }

    /// The event of this name and unit.
    pub fn event(&mut self, name: &str, unit: Unit) -> EventId {
        let known = self.events.iter().position(|event| &*event.name == name && event.unit == unit);
        known.map_or_else(|| self.distinct_event(name, unit), |index| EventId(index as u32))
    }

    /// A new event, even if another has the same name, as in a file that recorded one event in two ways.
    pub fn distinct_event(&mut self, name: &str, unit: Unit) -> EventId {
        self.fractional_event(name, unit, 0)
    }

    pub(crate) fn fractional_event(&mut self, name: &str, unit: Unit, decimals: u32) -> EventId {
        self.events.push(Event {
            name: name.into(),
            unit,
            decimals,
            total: Cost::default(),
            unsampled: 0,
            parts: Vec::new(),
            time: Default::default(),
            sampled_count: 0,
        });
        EventId(self.events.len() as u32 - 1)
    }

    /// The module with this path and build id.
    pub fn module(
        &mut self,
        path: impl AsRef<[u8]>,
        build_id: Option<BuildId>,
        kind: ModuleKind,
    ) -> ModuleId {
        ModuleId(self.catalog.modules.intern(Module::new(path.as_ref(), build_id, kind)))
    }

    /// The location at `offset` in a module, and whether this is the first time it was asked for.
    #[inline]
    pub fn location(&mut self, module: ModuleId, offset: u64) -> (LocationId, bool) {
        let new = self.locations.len() as u32;
        let id = *self.location_ids.entry((module.0, offset)).or_insert(new);
        if id == new {
            self.locations.push(Location { module: module.0, offset, address: None, names: 0..0 });
        }
        (LocationId(id), id == new)
    }

    /// A new location, even if another has the same offset. It is for code that replaced other code there.
    pub fn distinct_location(&mut self, module: ModuleId, offset: u64) -> LocationId {
        let location = Location { module: module.0, offset, address: None, names: 0..0 };
        if let Some(id) = self.vacant_locations.pop() {
            self.locations[id as usize] = location;
            return LocationId(id);
        }
        self.locations.push(location);
        LocationId(self.locations.len() as u32 - 1)
    }

    /// Gives a location its address in the binary and its frames, innermost first: all but the last are inlined.
    ///
    /// This may happen at any time, and replaces earlier names. A location with no frames shows as `[libfoo.so]`.
    pub fn name_location<'a>(
        &mut self,
        location: LocationId,
        address: Option<u64>,
        frames: impl IntoIterator<Item = FrameName<'a>>,
    ) {
        let location = &mut self.locations[location.index()];
        let start = self.names.len() as u32;
        for frame in frames {
            let name = match frame.function {
                [] => self.catalog.modules[location.module].placeholder().into(),
                name => text(name),
            };
            let files = &mut self.catalog.files;
            let file = frame.file.map(|file| files.intern_borrowed(&*text(file)));
            let definition = frame.definition.map(|it| (files.intern_borrowed(&*it.file), it.line));
            let source = file.or(definition.map(|(file, _)| file));
            let function = self.catalog.function_in(location.module, &name, source);
            self.names.push(Name { function, file, line: frame.line.unwrap_or(0), definition });
        }
        location.address = address;
        location.names = start..self.names.len() as u32;
    }

    /// A thread under its present name, with its process's command line or name. This allocates: keep the id.
    ///
    /// A command line has a zero after each argument, as in `/proc/PID/cmdline`.
    pub fn thread(
        &mut self,
        pid: Pid,
        tid: Tid,
        name: impl AsRef<[u8]>,
        process: impl AsRef<[u8]>,
    ) -> ThreadId {
        ThreadId(self.catalog.threads.intern(Thread::new(
            pid,
            tid,
            name.as_ref(),
            process.as_ref(),
        )))
    }

    /// The label of a region, as a path such as `request/parse`.
    pub fn label(&mut self, path: impl AsRef<[u8]>) -> LabelId {
        LabelId(self.catalog.labels.intern_borrowed(&*text(path.as_ref())))
    }

    /// The stack `parent` with one more inner frame. Start from [`StackId::EMPTY`] with the outermost.
    #[inline]
    pub fn push(&mut self, parent: StackId, location: LocationId) -> StackId {
        StackId(self.stacks.push(parent.0, location.0))
    }

    /// Adds one sample.
    #[inline]
    pub fn add(&mut self, sample: NewSample) {
        self.first_time.get_or_insert(sample.time);
        let entry = self.aggregate.add(self.context(&sample), Cost::new(1, sample.period));
        if let Some(table) = &mut self.table {
            table.push(Row::new(sample.time, sample.period, entry, sample.cpu));
        }
    }

    /// Adds many samples at once, to a builder with no sample table.
    pub(crate) fn add_sum(&mut self, sample: NewSample, cost: Cost) {
        self.aggregate.add(self.context(&sample), cost);
    }

    /// Tells the time of day at which the samples' clock showed zero, which gives [`Facts::started`].
    pub fn set_clock_origin(&mut self, origin: SystemTime) {
        self.clock_origin = Some(origin);
    }

    /// What is known of the recording as a whole.
    pub fn facts(&self) -> &Facts {
        &self.facts
    }

    /// The same, to fill in.
    pub fn facts_mut(&mut self) -> &mut Facts {
        &mut self.facts
    }

    /// Says how long the events have had a counter. The times that are given for one event add up.
    pub fn set_event_times(
        &mut self,
        times: impl IntoIterator<Item = (EventId, sampan_data::EventTime)>,
    ) {
        self.events.iter_mut().for_each(|event| event.time = Default::default());
        times.into_iter().for_each(|(event, time)| self.events[event.0 as usize].add_time(time));
    }

    /// Adds a warning, unless the same one is there already.
    pub fn warn(&mut self, warning: Warning) {
        let warning = match self.facts.warnings.len() {
            ..MOST_WARNINGS => warning,
            MOST_WARNINGS => warning!(Other, "There are more warnings, which are left out."),
            _ => return,
        };
        warning.add_to(&mut self.facts.warnings);
    }

    /// Forgets the samples, their stacks, and the counts and times among the facts.
    ///
    /// **Every [`StackId`] becomes invalid.** All other ids, and the names of locations, stay.
    pub fn clear_samples(&mut self) {
        self.stacks = Trie::default();
        self.aggregate = Aggregate::default();
        self.table = self.table.take().map(|_| Vec::new());
        self.first_time = None;
        self.set_event_times([]);
        let (shared_title, user_only) = (self.facts.shared_title.take(), self.facts.user_only);
        let Facts {
            frequency, whole_machine, command, properties, warnings, untrusted_uid, ..
        } = mem::take(&mut self.facts);
        self.facts = Facts {
            frequency,
            whole_machine,
            command,
            shared_title,
            user_only,
            properties,
            warnings,
            untrusted_uid,
            ..Facts::default()
        };
    }

    /// After [`clear_samples`](Self::clear_samples): makes every [`ThreadId`] invalid.
    pub fn forget_threads(&mut self) {
        self.catalog.threads = Default::default();
    }

    /// How many locations there are.
    pub fn locations(&self) -> usize {
        self.locations.len() - self.vacant_locations.len()
    }

    /// After [`clear_samples`](Self::clear_samples): makes every [`LocationId`] invalid, and forgets their names.
    pub fn forget_locations(&mut self) {
        (self.locations, self.vacant_locations, self.location_ids, self.names) = Default::default();
        let Catalog { modules, threads, labels, .. } = mem::take(&mut self.catalog);
        self.catalog = Catalog { modules, threads, labels, ..Catalog::default() };
    }

    /// The profile so far. Building can go on.
    pub fn snapshot(&self) -> Profile {
        self.clone().finish()
    }

    /// The finished profile.
    pub fn finish(mut self) -> Profile {
        self.facts.set_stacks_shortened(self.facts.stacks_shortened);
        self.join_hybrid_events();
        duplicate_names::separate(&mut self.catalog, &mut self.names);
        // A profile's stacks are of frames, not locations, so that queries can treat inlined functions like any other.
        let mut spans: Vec<Option<Range<usize>>> = vec![None; self.locations.len()];
        let mut frames = Vec::new();
        let mut stacks = Trie::default();
        let moved =
            mem::take(&mut self.stacks).translate((ROOT, 0), |(parent, depth), location| {
                let span = spans[location as usize]
                    .get_or_insert_with(|| self.append_frames(location, &mut frames));
                // Inlined frames may take up half of `DEEPEST_STACK`. No sample has enough addresses to fill the
                // other half.
                let room = (DEEPEST_STACK / 2).saturating_sub(depth as usize).max(1);
                let kept = &frames[span.start..span.end.min(span.start + room)];
                let stack = kept.iter().fold(parent, |stack, &frame| stacks.push(stack, frame));
                (stack, depth + kept.len() as u32)
            });
        let first = self.clock_origin.zip(self.first_time.map(Duration::from_nanos));
        self.facts.started = first.and_then(|(origin, time)| origin.checked_add(time));
        let mut entries = self.aggregate.entries;
        for entry in &mut entries {
            entry.context.stack = moved[entry.context.stack as usize].0;
        }
        let mut profile = Profile::new(
            self.events,
            Arc::new(self.catalog),
            Arc::new(stacks),
            entries,
            self.table,
            self.facts,
        );
        profile.dispatch = self.dispatch;
        if let Some(advice) = super::jit_advice::advice(&profile) {
            advice.add_to(&mut profile.facts.warnings);
        }
        profile.with_frames(self.view).unwrap_or(profile)
    }

    /// Appends a location's frames, outermost first, and tells where they are.
    fn append_frames(&mut self, location: u32, frames: &mut Vec<u32>) -> Range<usize> {
        let Location { module, offset, address, names } = self.locations[location as usize].clone();
        // The addresses of a language's frames are made up.
        let is_language = self.catalog.modules[module].kind == ModuleKind::Runtime;
        let (offset, address) = if is_language { (0, None) } else { (offset, address) };
        let placeholder;
        let names = if names.is_empty() {
            let function =
                self.catalog.function(module, &self.catalog.modules[module].placeholder());
            placeholder = [Name { function, file: None, line: 0, definition: None }];
            &placeholder[..]
        } else {
            &self.names[names.start as usize..names.end as usize]
        };
        let start = frames.len();
        frames.extend(names.iter().rev().enumerate().map(
            |(depth, &Name { function, file, line, definition })| {
                if let Some(definition) = definition.filter(|_| is_language) {
                    let known = self.catalog.definitions.entry(function).or_insert(definition);
                    *known = definition.min(*known);
                }
                self.catalog.frames.intern(FrameRow {
                    module,
                    offset,
                    address,
                    function,
                    file,
                    line,
                    inlined: depth > 0,
                    has_hidden_callee: false,
                })
            },
        ));
        start..frames.len()
    }
}
