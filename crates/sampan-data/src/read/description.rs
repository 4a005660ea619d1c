//! Gathers the events and the metadata from wherever a recording keeps them.

use super::{Flaw, simpleperf};
use crate::bytes::{ByteOrder, Cursor, text};
use crate::codec::decode_build_id;
use crate::core_type::MOST_CORE_TYPES;
use crate::format::{RECORD_HEADER_SIZE, TRACING_MAGIC, UPDATE_NAME, feature};
use crate::limits::MOST_EVENTS;
use crate::{
    Attr, CoreType, Decoder, Error, EventDesc, Marker, Metadata, Result, TracepointFormat,
};

/// An event has an id for each CPU or thread that it was opened on.
const MOST_IDS: usize = 1 << 23;
/// perf describes all events first. Each one that comes later makes readers copy the description.
const MOST_LATE_EVENTS: usize = 64;
/// A longer name of an event is cut.
const LONGEST_EVENT_NAME: usize = 4096;
/// The rest of a longer list of arguments, build ids, properties or files of symbols is left out.
pub(super) const LONGEST_LIST: usize = 1 << 20;

pub(super) struct Description {
    pub order: ByteOrder,
    pub events: Vec<EventDesc>,
    pub decoder: Decoder,
    pub metadata: Metadata,
    pub flaws: Vec<Flaw>,
    /// How many events came before the first sample, once that is known.
    pub early_events: Option<usize>,
    ids: usize,
    /// The number and name of each PMU.
    pmus: Vec<(u32, String)>,
}

impl Description {
    pub fn new(order: ByteOrder) -> Self {
        let (decoder, metadata) = (Decoder::with_order(&[], order), Metadata::default());
        let (events, flaws, pmus) = Default::default();
        Self { order, events, decoder, metadata, flaws, early_events: None, ids: 0, pmus }
    }

    pub fn add_flaw(&mut self, flaw: Flaw) {
        if !self.flaws.contains(&flaw) {
            self.flaws.push(flaw);
        }
    }

    /// The event has a generic name until the recording gives it a better one.
    pub fn add_event(&mut self, mut event: EventDesc) -> Result<()> {
        if self.events.len() == MOST_EVENTS {
            return Err(Error::PastLimit(MOST_EVENTS, "events"));
        } else if self
            .early_events
            .is_some_and(|early| self.events.len() - early == MOST_LATE_EVENTS)
        {
            return Err(Error::PastLimit(MOST_LATE_EVENTS, "events that follow its first sample"));
        }
        self.count_ids(event.ids.len())?;
        event.name = event.attr.generic_name();
        self.decoder.add_event(&event);
        self.events.push(event);
        Ok(())
    }

    pub fn add_id(&mut self, event: usize, id: u64) -> Result<()> {
        self.count_ids(1)?;
        if let Some(described) = self.events.get_mut(event) {
            described.ids.push(id);
            self.decoder.add_id(event, id);
        }
        Ok(())
    }

    fn count_ids(&mut self, more: usize) -> Result<()> {
        self.ids += more;
        if self.ids > MOST_IDS { Err(Error::PastLimit(MOST_IDS, "ids of events")) } else { Ok(()) }
    }

    /// Takes a `PERF_RECORD_HEADER_ATTR`, with which pipe mode describes an event.
    pub fn add_attr_record(&mut self, mut body: Cursor) -> Result<()> {
        let mut head = body;
        let (_kind, size) = (head.u32()?, head.u32()?);
        let size = u64::from(size).max(Attr::MIN_SIZE as u64);
        let attr = Attr::parse(body.take(size)?, self.order)?;
        self.add_event(EventDesc::new("", attr, body.words(body.rest.len() as u64 / 8)?))
    }

    pub fn update_event(&mut self, mut body: Cursor) -> Result<()> {
        let (what, id) = (body.u64()?, body.u64()?);
        if let (UPDATE_NAME, Some(event)) = (what, self.decoder.event_of(id)) {
            self.name_event(event, text(body.rest));
        }
        Ok(())
    }

    pub fn name_event(&mut self, index: usize, name: String) {
        if let Some(event) = self.events.get_mut(index).filter(|_| !name.is_empty()) {
            event.name = name[..name.floor_char_boundary(LONGEST_EVENT_NAME)].to_owned();
        }
    }

    /// The marker stands in for the sections that an unfinished file lacks.
    pub fn add_marker(&mut self, marker: &Marker) {
        let metadata = &mut self.metadata;
        for (key, field) in [
            (Marker::ARCH, &mut metadata.machine),
            (Marker::HOSTNAME, &mut metadata.hostname),
            (Marker::OS_RELEASE, &mut metadata.os_release),
        ] {
            *field = field.take().or(marker.get(key).map(str::to_owned));
        }
        if metadata.command_line.is_empty() {
            let arguments = marker.entries.iter().filter(|entry| entry.0 == Marker::ARGUMENT);
            metadata.command_line = arguments.map(|entry| entry.1.clone()).collect();
        }
        if metadata.core_types.is_empty() {
            let listed = marker.entries.iter().filter(|entry| entry.0 == Marker::CORE_TYPE);
            let listed = listed.filter_map(|entry| CoreType::from_property(&entry.1));
            metadata.core_types = listed.take(MOST_CORE_TYPES).collect();
        }
        metadata.properties.clone_from(&marker.entries);
    }

    pub fn uses_feature(number: u32) -> bool {
        use feature::*;
        matches!(
            number,
            TRACING_DATA
                ..=EVENT_DESC
                    | PMU_MAPPINGS
                    | HYBRID_TOPOLOGY
                    | SIMPLEPERF_FILES
                    | SIMPLEPERF_META_INFO
                    | SIMPLEPERF_FILES2
        )
    }

    pub fn add_feature(&mut self, number: u32, content: &[u8]) {
        // perf leaves a section empty when it has nothing to say.
        if !content.is_empty()
            && self.feature(number, &mut Cursor::new(content, self.order)).is_err()
        {
            self.add_flaw(Flaw::DamagedSection(number));
        }
    }

    fn feature(&mut self, number: u32, input: &mut Cursor) -> Result<()> {
        let metadata = &mut self.metadata;
        let optional = |input| Ok::<_, Error>(Some(string(input)?).filter(|text| !text.is_empty()));
        match number {
            feature::TRACING_DATA if metadata.tracepoints.is_empty() => self.tracing_data(input)?,
            feature::BUILD_ID => {
                while !input.rest.is_empty() && metadata.build_ids.len() < LONGEST_LIST {
                    let (_kind, misc, size) = (input.u32()?, input.u16()?, input.u16()?);
                    let body =
                        input.take(u64::from(size).wrapping_sub(RECORD_HEADER_SIZE as u64))?;
                    metadata.build_ids.push(decode_build_id(misc, Cursor::new(body, self.order))?);
                }
            }
            feature::HOSTNAME => metadata.hostname = optional(input)?,
            feature::OS_RELEASE => metadata.os_release = optional(input)?,
            feature::VERSION => metadata.tool_version = optional(input)?,
            feature::ARCH => metadata.machine = optional(input)?,
            feature::CPU_COUNT => {
                // The order of the two has varied.
                let (first, second) = (input.u32()?, input.u32()?);
                metadata.cpus_available = Some(first.max(second));
                metadata.cpus_online = Some(first.min(second));
            }
            feature::CPU_DESCRIPTION => metadata.cpu_description = optional(input)?,
            feature::CPU_ID => metadata.cpu_id = optional(input)?,
            feature::TOTAL_MEMORY => metadata.total_memory_kb = Some(input.u64()?),
            feature::COMMAND_LINE => {
                metadata.command_line = (0..input.u32()?)
                    .take(LONGEST_LIST)
                    .map(|_| string(input))
                    .collect::<Result<_>>()?;
            }
            feature::EVENT_DESC => self.event_names(input)?,
            // Damage here is not worth a flaw: events name their PMUs too.
            feature::PMU_MAPPINGS => _ = self.pmu_mappings(input),
            feature::HYBRID_TOPOLOGY => self.hybrid_topology(input)?,
            feature::SIMPLEPERF_META_INFO => simpleperf::meta_info(input, self),
            feature::SIMPLEPERF_FILES | feature::SIMPLEPERF_FILES2 => {
                let parse = if number == feature::SIMPLEPERF_FILES {
                    simpleperf::file
                } else {
                    simpleperf::file2
                };
                while !input.rest.is_empty() && metadata.symbol_files.len() < LONGEST_LIST {
                    let size = input.u32()?;
                    let entry = Cursor::new(input.take(size.into())?, self.order);
                    metadata.symbol_files.push(parse(entry)?);
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Older perfs list the core types of Intel's CPUs only, so those of Arm's are told by their names.
    fn pmu_mappings(&mut self, input: &mut Cursor) -> Result<()> {
        let pmus = (0..input.u32()?).take(MOST_EVENTS).map(|_| Ok((input.u32()?, string(input)?)));
        self.pmus = pmus.collect::<Result<_>>()?;
        let cores = self.pmus.iter().filter(|(_, name)| CoreType::is_usual_name(name));
        let cores = cores.map(|(number, name)| CoreType::new(name, Some(*number), ""));
        let cores: Vec<_> = cores.take(MOST_CORE_TYPES).collect();
        if cores.len() > 1 && self.metadata.core_types.is_empty() {
            self.metadata.core_types = cores;
        }
        Ok(())
    }

    fn hybrid_topology(&mut self, input: &mut Cursor) -> Result<()> {
        let cores = (0..input.u32()?).take(MOST_CORE_TYPES).map(|_| {
            let (name, cpus) = (string(input)?, string(input)?);
            let pmu = self.pmus.iter().find(|pmu| pmu.1 == name).map(|pmu| pmu.0);
            Ok(CoreType::new(&name, pmu, &cpus))
        });
        let cores: Vec<_> = cores.collect::<Result<_>>()?;
        if cores.len() > 1 {
            self.metadata.core_types = cores;
        }
        Ok(())
    }

    fn event_names(&mut self, input: &mut Cursor) -> Result<()> {
        let (count, attr_size) = (input.u32()?, input.u32()?);
        for index in 0..count as usize {
            input.take(attr_size.into())?;
            let (id_count, name) = (input.u32()?, string(input)?);
            let by_id =
                input.words(id_count.into())?.first().and_then(|&id| self.decoder.event_of(id));
            self.name_event(by_id.unwrap_or(index), name);
        }
        Ok(())
    }

    /// Reads trace-cmd's format as far as the formats of the events. It has its own byte order.
    fn tracing_data(&mut self, input: &mut Cursor) -> Result<()> {
        if input.take(TRACING_MAGIC.len() as u64)? != TRACING_MAGIC {
            return Err(Error::Damaged("its tracing data has the wrong start"));
        }
        let _version = input.c_string();
        input.order = if input.u8()? == 0 { ByteOrder::Little } else { ByteOrder::Big };
        let (_long_size, _page_size) = (input.u8()?, input.u32()?);
        for _header_page_then_header_event in 0..2 {
            input.c_string();
            sized_file(input)?;
        }
        self.formats("ftrace", input)?;
        for _ in 0..input.u32()? {
            self.formats(&text(input.c_string()), input)?;
        }
        for event in &mut self.events {
            let format = self.metadata.tracepoint(&event.attr);
            if let Some(format) = format.filter(|_| event.name == event.attr.generic_name()) {
                let name = &format.name[..format.name.floor_char_boundary(255)];
                event.name = format!("{}:{name}", format.system);
            }
        }
        Ok(())
    }

    fn formats(&mut self, system: &str, input: &mut Cursor) -> Result<()> {
        // Every format gets a copy of the name, so a damaged one must not be long.
        let system = &system[..system.floor_char_boundary(255)];
        for _ in 0..input.u32()? {
            let format = TracepointFormat::parse_in(system, &text(sized_file(input)?), input.order);
            let has_room = self.metadata.tracepoints.len() < MOST_EVENTS;
            self.metadata.tracepoints.extend(format.filter(|_| has_room));
        }
        Ok(())
    }
}

fn string(input: &mut Cursor) -> Result<String> {
    let len = input.u32()?;
    input.take(len.into()).map(text)
}

fn sized_file<'a>(input: &mut Cursor<'a>) -> Result<&'a [u8]> {
    let len = input.u64()?;
    input.take(len)
}
