//! An event as a recording describes it.

use sampan_data::{
    Attr, AttrFlags, ByteOrder, EventDesc, Sample, SampleType as Fields, TracepointFormat,
};
use sampan_event::names;

use crate::sample_fields;
use crate::{Error, Result};

/// An event of a recording: what was sampled, and which fields its samples hold.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct EventDescription {
    pub(crate) described: EventDesc,
    pub(super) format: Option<TracepointFormat>,
}

impl EventDescription {
    /// One event in perf's syntax, such as `cycles:u`. The machine need not be able to sample it.
    ///
    /// Its samples hold an address, a thread, a time, a CPU and a period. Those of a tracepoint also hold its data.
    pub fn new(name: &str) -> Result<Self> {
        let groups = crate::event_catalog().parse(name)?;
        let mut events: Vec<_> = groups.into_iter().flat_map(|group| group.events).collect();
        events.retain(|event| event.top_down != Some(names::TopDown::AddedSlots));
        // A hybrid CPU has a variant of the event on each kind of core.
        let is_variant =
            |event: &names::Event| event.cpus.is_some() && event.cpus != events[0].cpus;
        let Some((event, _)) = events.split_first().filter(|(_, rest)| rest.iter().all(is_variant))
        else {
            let message = format!("{name:?} is not one event; describe each by itself");
            return Err(Error::invalid(message));
        };
        let format = event.tracepoint.as_ref();
        let format = format.and_then(|it| TracepointFormat::parse(&it.subsystem, &it.format));
        let mut attr = event.stored_attr();
        attr.sample_period = attr.sample_period.max(1);
        attr.sample_type = Fields::IP | Fields::TID | Fields::TIME | Fields::CPU | Fields::PERIOD;
        attr.sample_type.set(Fields::RAW, format.is_some());
        attr.flags |= AttrFlags::MMAP | AttrFlags::MMAP2 | AttrFlags::COMM | AttrFlags::TASK;
        let name = if events.len() == 1 { &event.name } else { name };
        Ok(Self { described: EventDesc::new(name, attr, []), format })
    }

    /// An event that the caller has opened, by the bytes of its `perf_event_attr`.
    pub fn from_attr(name: impl Into<String>, attr: &[u8]) -> Result<Self> {
        let attr = Attr::parse(attr, ByteOrder::NATIVE).map_err(|_| {
            let (least, len) = (Attr::MIN_SIZE, attr.len());
            let problem = format!("a perf_event_attr has at least {least} bytes, not {len}");
            Error::invalid(format!("{problem}; pass the whole structure"))
        })?;
        Ok(Self::of(EventDesc::new(name, attr, []), None))
    }

    pub(crate) fn of(described: EventDesc, format: Option<TracepointFormat>) -> Self {
        Self { described, format }
    }

    /// Gives it the kernel's ids, one for each descriptor. Without any, the writer makes one up.
    pub fn with_ids(mut self, ids: impl IntoIterator<Item = u64>) -> Self {
        self.described.ids = ids.into_iter().collect();
        self
    }

    /// Its samples also hold call chains.
    pub fn with_call_chains(self) -> Self {
        self.with_fields(Fields::CALLCHAIN)
    }

    /// Its samples also hold the branches that pass these filters. See
    /// [`RecorderBuilder::branches`](crate::RecorderBuilder::branches).
    pub fn with_branches(mut self, filters: &str) -> Result<Self> {
        self.described.attr.branch_sample_type = sample_fields::parse_branch_filters(filters)?;
        Ok(self.with_fields(Fields::BRANCH_STACK))
    }

    /// Its samples also hold the address and the source of their data.
    pub fn with_data(mut self) -> Self {
        self.described.attr.flags |= AttrFlags::MMAP_DATA;
        self.with_fields(sample_fields::DATA)
    }

    /// Its samples also hold weights.
    pub fn with_weights(mut self) -> Self {
        self.described.attr.sample_type -= Fields::WEIGHT;
        self.with_fields(Fields::WEIGHT_STRUCT)
    }

    /// The name.
    pub fn name(&self) -> &str {
        &self.described.name
    }

    /// The ids that it was given.
    pub(crate) fn ids(&self) -> &[u64] {
        &self.described.ids
    }

    /// The bytes of its `perf_event_attr`. Later versions may give more of them.
    pub fn attr(&self) -> Vec<u8> {
        self.described.attr.to_bytes(Attr::SIZE)
    }

    fn with_fields(mut self, fields: Fields) -> Self {
        self.described.attr.sample_type |= fields;
        self
    }

    /// Refuses a sample that the file would hold only in part.
    pub(super) fn check(&self, sample: &Sample) -> Result<()> {
        let details = sample.details();
        let weights = Fields::WEIGHT | Fields::WEIGHT_STRUCT;
        let parts = [
            (!sample.callchain.is_empty(), Fields::CALLCHAIN, "a call chain", "with_call_chains"),
            (!details.branches.is_empty(), Fields::BRANCH_STACK, "branches", "with_branches"),
            (details.address.is_some(), Fields::ADDR, "a data address", "with_data"),
            (details.data_source.is_some(), Fields::DATA_SRC, "a data source", "with_data"),
            (details.weight.is_some(), weights, "a weight", "with_weights"),
            (!details.raw.is_empty(), Fields::RAW, "raw data", "from_attr"),
            (sample.user_regs.is_some(), Fields::REGS_USER, "registers", "from_attr"),
            (!sample.user_stack.is_empty(), Fields::STACK_USER, "a stack copy", "from_attr"),
        ];
        let fields = self.described.attr.sample_type;
        let Some((.., what, cure)) = parts.iter().find(|it| it.0 && !fields.intersects(it.1))
        else {
            return Ok(());
        };
        let message = format!(
            "a sample has {what}, for which its event {:?} has no room; describe the event using `{cure}`",
            self.name()
        );
        Err(Error::invalid(message))
    }
}
