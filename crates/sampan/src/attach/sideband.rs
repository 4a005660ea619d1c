//! Dummy events that report on threads (`PERF_RECORD_FORK`, `COMM`, `EXIT`, `SWITCH` and `READ`), and their rings.

use sampan_data::{Attr, AttrFlags, Cpu, ReadFormat, SampleType, Tid};
use sampan_event::{Descriptor, RecordView, Ring, Scope, SidebandRecord, explain_refusal};

use crate::{Error, Result};

/// With less room than this, a ring may have refused a record.
const LARGEST_RECORD: usize = 256;
/// The `attr.read_format` of every counter. A group's leader adds `PERF_FORMAT_GROUP`.
pub(crate) const TIMES: ReadFormat =
    ReadFormat::TOTAL_TIME_ENABLED.union(ReadFormat::TOTAL_TIME_RUNNING);

/// Makes an event's records end in the `sample_id` that [`RecordView::sideband`] expects, timed by `CLOCK_MONOTONIC`.
pub(crate) fn add_sample_id(attr: &mut Attr) {
    attr.flags |= AttrFlags::SAMPLE_ID_ALL | AttrFlags::USE_CLOCKID;
    attr.sample_type = SampleType::TID | SampleType::TIME | SampleType::IDENTIFIER;
    attr.clockid = Attr::CLOCK_MONOTONIC;
}

/// A `PERF_COUNT_SW_DUMMY` event, which counts nothing, in a form that an ordinary user may open.
pub(crate) fn dummy(flags: AttrFlags) -> Attr {
    let flags = flags | AttrFlags::EXCLUDE_KERNEL | AttrFlags::EXCLUDE_HV;
    let mut attr =
        Attr { kind: Attr::TYPE_SOFTWARE, config: Attr::SOFTWARE_DUMMY, flags, ..Attr::default() };
    add_sample_id(&mut attr);
    attr
}

pub(crate) fn open(attr: &Attr, scope: Scope<'_>) -> Result<Descriptor> {
    Descriptor::open(attr, scope, None)
        .map_err(|errno| explain_refusal("follow threads", attr, scope, errno))
}

/// A disabled dummy to map a CPU's ring on. It gives `POLLIN` after each `watermark` bytes, until thread `host` exits.
pub(crate) fn ring_owner(host: Tid, cpu: Cpu, watermark: u32) -> Result<Descriptor> {
    let attr = Attr { wakeup: watermark, ..dummy(AttrFlags::DISABLED | AttrFlags::WATERMARK) };
    open(&attr, Scope::Thread(host, Some(cpu)))
}

/// Sends the records of `descriptor` to the ring mapped on `owner`, which may be itself. Gives the id that they carry.
pub(crate) fn connect(descriptor: &Descriptor, owner: &Descriptor) -> Result<u64> {
    let sent = if std::ptr::eq(descriptor, owner) { Ok(()) } else { descriptor.redirect_to(owner) };
    let id = sent.and_then(|()| descriptor.id());
    id.map_err(|error| Error::io("connect an event to its ring", error))
}

/// A ring of [`SidebandRecord`]s, which counts its losses.
#[derive(Debug)]
pub(crate) struct SidebandRing {
    ring: Ring,
    /// The layout of the records. Any samples have `PERF_SAMPLE_PERIOD`.
    attr: Attr,
    /// Whether a loss has been counted for which `PERF_RECORD_LOST` has yet to come.
    loss_presumed: bool,
}

impl SidebandRing {
    /// Maps up to `size` bytes on `owner`. `grouped` says whether its `PERF_RECORD_READ`s have `PERF_FORMAT_GROUP`.
    pub fn map(owner: &Descriptor, size: usize, grouped: bool) -> Result<Self> {
        let mut attr = Attr { read_format: TIMES, ..dummy(AttrFlags::empty()) };
        attr.sample_type |= SampleType::PERIOD;
        attr.read_format.set(ReadFormat::GROUP, grouped);
        Ok(Self {
            ring: Ring::map_up_to("follow threads", owner, size, 0)?,
            attr,
            loss_presumed: false,
        })
    }

    /// Empties the ring into `visit`, and gives the least number of records that it has lost.
    pub fn drain(&mut self, mut visit: impl FnMut(SidebandRecord)) -> u64 {
        let (mut lost, mut drained) = (0, 0);
        self.ring.drain(|bytes| {
            drained += bytes.len();
            if let Some(record) = RecordView(bytes).sideband(&self.attr) {
                return visit(record);
            }
            // Anything but a PERF_RECORD_LOST was garbled by two writers at once, and counts as one loss.
            let reported = RecordView(bytes).lost();
            let presumed = reported.is_some() && std::mem::take(&mut self.loss_presumed);
            lost += reported.unwrap_or(1).saturating_sub(presumed.into());
        });
        // The kernel writes PERF_RECORD_LOST only ahead of its next record, which may never come.
        if drained + LARGEST_RECORD > self.ring.capacity() && !self.loss_presumed {
            self.loss_presumed = true;
            lost += 1;
        }
        lost
    }
}

/// A sideband ring for one CPU, to which the events of many threads can write.
#[derive(Debug)]
pub(crate) struct CpuSideband {
    pub cpu: Cpu,
    pub owner: Descriptor,
    pub ring: SidebandRing,
}

impl CpuSideband {
    /// See [`ring_owner`] and [`SidebandRing::map`] for the arguments.
    pub fn open(host: Tid, cpu: Cpu, size: usize, watermark: u32, grouped: bool) -> Result<Self> {
        let owner = ring_owner(host, cpu, watermark)?;
        Ok(Self { cpu, ring: SidebandRing::map(&owner, size, grouped)?, owner })
    }

    /// Opens `attr` on a thread for this CPU, writing here. Gives its id too.
    pub fn open_writer(&self, attr: &Attr, tid: Tid) -> Result<(Descriptor, u64)> {
        let descriptor = open(attr, Scope::Thread(tid, Some(self.cpu)))?;
        connect(&descriptor, &self.owner).map(|id| (descriptor, id))
    }
}
