//! The `pprof` format: a gzipped `perftools.profiles.Profile` message.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;
use rustc_hash::FxHashMap;
use sampan_data::{StackQuality, ThreadState, Warning};

use crate::format::text::UNFINISHED;
use crate::format::{Out, humanize};
use crate::model::interner::Interner;
use crate::{Cost, ModuleKind, Profile, Stack, Weight, WriteOptions, printable};

/// The messages of `profile.proto`, with the fields that are written. Text is an index into the string table.
mod proto {
    #[derive(prost::Message)]
    pub(super) struct Profile {
        #[prost(message, repeated, tag = "1")]
        pub sample_type: Vec<ValueType>,
        #[prost(message, repeated, tag = "2")]
        pub sample: Vec<Sample>,
        #[prost(message, repeated, tag = "3")]
        pub mapping: Vec<Mapping>,
        #[prost(message, repeated, tag = "4")]
        pub location: Vec<Location>,
        #[prost(message, repeated, tag = "5")]
        pub function: Vec<Function>,
        #[prost(string, repeated, tag = "6")]
        pub string_table: Vec<String>,
        #[prost(int64, tag = "9")]
        pub time_nanos: i64,
        #[prost(int64, tag = "10")]
        pub duration_nanos: i64,
        #[prost(message, optional, tag = "11")]
        pub period_type: Option<ValueType>,
        #[prost(int64, tag = "12")]
        pub period: i64,
        #[prost(int64, repeated, tag = "13")]
        pub comment: Vec<i64>,
        #[prost(int64, tag = "14")]
        pub default_sample_type: i64,
    }

    #[derive(Clone, Copy, prost::Message)]
    pub(super) struct ValueType {
        #[prost(int64, tag = "1")]
        pub name: i64,
        #[prost(int64, tag = "2")]
        pub unit: i64,
    }

    #[derive(prost::Message)]
    pub(super) struct Sample {
        #[prost(uint64, repeated, tag = "1")]
        pub location_id: Vec<u64>,
        #[prost(int64, repeated, tag = "2")]
        pub value: Vec<i64>,
        #[prost(message, repeated, tag = "3")]
        pub label: Vec<Label>,
    }

    #[derive(prost::Message)]
    pub(super) struct Label {
        #[prost(int64, tag = "1")]
        pub key: i64,
        #[prost(int64, tag = "2")]
        pub text: i64,
    }

    #[derive(prost::Message)]
    pub(super) struct Mapping {
        #[prost(uint64, tag = "1")]
        pub id: u64,
        #[prost(uint64, tag = "3")]
        pub memory_limit: u64,
        #[prost(int64, tag = "5")]
        pub filename: i64,
        #[prost(int64, tag = "6")]
        pub build_id: i64,
        #[prost(bool, tag = "7")]
        pub has_functions: bool,
        #[prost(bool, tag = "8")]
        pub has_filenames: bool,
        #[prost(bool, tag = "9")]
        pub has_line_numbers: bool,
        #[prost(bool, tag = "10")]
        pub has_inline_frames: bool,
    }

    #[derive(prost::Message)]
    pub(super) struct Location {
        #[prost(uint64, tag = "1")]
        pub id: u64,
        #[prost(uint64, tag = "2")]
        pub mapping_id: u64,
        #[prost(uint64, tag = "3")]
        pub address: u64,
        #[prost(message, repeated, tag = "4")]
        pub line: Vec<Line>,
    }

    #[derive(prost::Message)]
    pub(super) struct Line {
        #[prost(uint64, tag = "1")]
        pub function_id: u64,
        #[prost(int64, tag = "2")]
        pub line: i64,
    }

    /// It has no system name: given one, pprof would strip the parameters from ours.
    #[derive(prost::Message)]
    pub(super) struct Function {
        #[prost(uint64, tag = "1")]
        pub id: u64,
        #[prost(int64, tag = "2")]
        pub name: i64,
        #[prost(int64, tag = "4")]
        pub filename: i64,
        #[prost(int64, tag = "5")]
        pub start_line: i64,
    }
}

pub(crate) fn write(profile: &Profile, options: &WriteOptions, out: &mut Out) -> io::Result<()> {
    let mut encoder = Encoder::new(profile);
    let mut gzip = GzEncoder::new(out, Compression::new(3));
    // Messages that follow each other are read as one, so the samples need not all be in memory.
    let mut stacks = profile.stacks().peekable();
    while stacks.peek().is_some() {
        let sample =
            stacks.by_ref().take(1024).map(|(stack, cost)| encoder.sample(stack, cost)).collect();
        gzip.write_all(&proto::Profile { sample, ..Default::default() }.encode_to_vec())?;
    }
    gzip.write_all(&encoder.finish(options).encode_to_vec())?;
    gzip.finish().map(drop)
}

fn signed(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

struct Encoder<'a> {
    profile: &'a Profile,
    message: proto::Profile,
    strings: Interner<Arc<str>>,
    /// By their frames, innermost first.
    locations: FxHashMap<Vec<u32>, u64>,
    /// By function and file.
    functions: FxHashMap<(u32, Option<u32>), u64>,
    /// An index into the message's mappings, by module.
    mappings: FxHashMap<u32, usize>,
    has_waits: bool,
}

impl<'a> Encoder<'a> {
    fn new(profile: &'a Profile) -> Self {
        let mut strings = Interner::default();
        strings.intern("".into());
        let has_waits = profile.stacks().any(|(stack, _)| stack.state() != ThreadState::Running);
        let (message, locations, functions, mappings) = Default::default();
        Self { profile, message, strings, locations, functions, mappings, has_waits }
    }

    /// pprof prints names to a terminal as they are.
    fn string(&mut self, text: &str) -> i64 {
        self.strings.intern_borrowed(&*printable(text)).into()
    }

    fn sample(&mut self, stack: Stack<'_>, cost: Cost) -> proto::Sample {
        let rows = &self.profile.catalog.frames;
        let frames: Vec<_> = self.profile.stacks.walk(stack.context().stack).collect();
        let locations = frames.chunk_by(|&inner, &outer| {
            let (inner, outer) = (rows[inner], rows[outer]);
            inner.inlined && (inner.module, inner.offset) == (outer.module, outer.offset)
        });
        let location_id = locations.map(|frames| self.location(frames)).collect();

        let thread = stack.thread();
        let id = |id: u32| (id != u32::MAX).then(|| id.to_string());
        let (pid, tid) = (id(thread.pid.get()), id(thread.tid.get()));
        let is_judged = stack.quality() != StackQuality::Unknown;
        let labels = [
            ("thread", Some(thread.name())),
            ("process", Some(thread.process())),
            ("pid", pid.as_deref()),
            ("tid", tid.as_deref()),
            ("region", stack.label()),
            ("core_type", stack.core_type()),
            ("state", self.has_waits.then(|| humanize::state(stack.state()))),
            ("stack", is_judged.then(|| humanize::quality(stack.quality()))),
        ];
        let label = labels.into_iter().filter_map(|(key, text)| {
            let text = text.filter(|text| !text.is_empty())?;
            Some(proto::Label { key: self.string(key), text: self.string(text) })
        });
        let label = label.collect();
        proto::Sample { location_id, value: vec![signed(cost.samples), signed(cost.period)], label }
    }

    fn location(&mut self, frames: &[u32]) -> u64 {
        if let Some(&id) = self.locations.get(frames) {
            return id;
        }
        let rows = &self.profile.catalog.frames;
        let line = frames.iter().map(|&frame| rows[frame]);
        let line = line.map(|row| proto::Line {
            function_id: self.function(row.function, row.file),
            line: row.line.into(),
        });
        let line = line.collect();
        // Each mapping starts at address 0 and offset 0, so an address is an offset in the file, whichever process it
        // was seen in.
        let row = rows[frames[0]];
        let mapping = self.mapping(row.module);
        mapping.memory_limit = mapping.memory_limit.max(row.offset.saturating_add(1));
        mapping.has_filenames |= row.file.is_some();
        mapping.has_line_numbers |= row.line != 0;
        mapping.has_inline_frames |= row.inlined;
        let (mapping_id, id) = (mapping.id, self.message.location.len() as u64 + 1);
        self.message.location.push(proto::Location { id, mapping_id, address: row.offset, line });
        self.locations.insert(frames.to_vec(), id);
        id
    }

    fn function(&mut self, function: u32, file: Option<u32>) -> u64 {
        let new = self.message.function.len() as u64 + 1;
        let id = *self.functions.entry((function, file)).or_insert(new);
        if id == new {
            let catalog = &self.profile.catalog;
            let name = self.string(&catalog.functions[function].name);
            let filename = file.map_or(0, |file| self.string(&catalog.files[file]));
            let start_line = catalog.definitions.get(&function).map_or(0, |it| it.1.into());
            self.message.function.push(proto::Function { id, name, filename, start_line });
        }
        id
    }

    fn mapping(&mut self, module: u32) -> &mut proto::Mapping {
        let new = self.message.mapping.len();
        let index = *self.mappings.entry(module).or_insert(new);
        if index == new {
            let module = &self.profile.catalog.modules[module];
            let mapping = proto::Mapping {
                id: new as u64 + 1,
                filename: self.string(&crate::model::catalog::text(module.path())),
                build_id: module.build_id().map_or(0, |id| self.string(&id.to_string())),
                has_functions: true,
                ..Default::default()
            };
            self.message.mapping.push(mapping);
        }
        &mut self.message.mapping[index]
    }

    /// All but the samples.
    fn finish(mut self, options: &WriteOptions) -> proto::Profile {
        let (profile, facts) = (self.profile, self.profile.facts());
        let (name, unit) = match profile.event() {
            None => ("events", "count".into()),
            Some(event) if event.decimals > 0 => (event.name(), format!("e-{}", event.decimals)),
            Some(event) => {
                // Profile stores know CPU and wall time by these names.
                let is_clock =
                    matches!(event.name().split(':').next(), Some("cpu-clock" | "task-clock"));
                let clock = if self.has_waits { "wall" } else { "cpu" };
                (if is_clock { clock } else { event.name() }, humanize::unit(event.unit).into())
            }
        };
        let samples = proto::ValueType { name: self.string("samples"), unit: self.string("count") };
        let periods = proto::ValueType { name: self.string(name), unit: self.string(&unit) };
        let notes =
            facts.command.as_deref().into_iter().chain(facts.warnings.iter().map(Warning::as_str));
        let comment = notes
            .chain((!facts.finished).then_some(UNFINISHED))
            .map(|note| self.string(note))
            .collect();

        // pprof takes the first mapping for the program.
        let programs = self.mappings.iter().filter(|&(&module, _)| {
            let module = &profile.catalog.modules[module];
            module.kind == ModuleKind::User
                && !module.name.contains(".so")
                && !module.name.starts_with('[')
        });
        if let Some(index) = programs.map(|(_, &index)| index).min() {
            self.message.mapping.swap(0, index);
        }
        let total = profile.total();
        // Waits, and time without samples, say nothing of the sampling period.
        let running = profile.selected_entries().filter(|entry| !profile.is_wait(entry));
        let running: Cost = running.map(|entry| entry.cost).filter(|cost| cost.samples > 0).sum();
        let started = facts.started.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        proto::Profile {
            sample_type: vec![samples, periods],
            default_sample_type: if options.weight == Weight::Samples || total.period == 0 {
                samples.name
            } else {
                periods.name
            },
            period_type: Some(periods),
            period: signed(running.usual_period().round() as u64),
            time_nanos: signed(started.unwrap_or_default().as_nanos()),
            duration_nanos: signed(facts.duration.unwrap_or_default().as_nanos()),
            comment,
            string_table: self.strings.items().iter().map(|text| text.to_string()).collect(),
            ..self.message
        }
    }
}
