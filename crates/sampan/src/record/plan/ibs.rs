//! AMD's instruction-based sampling (IBS), which also serves the core's precise events: `arch/x86/events/amd/ibs.c`.

use sampan_data::{Attr, AttrFlags};
use sampan_event::limits;
use sampan_event::names::{Catalog, Event, Source};

use crate::{Error, ErrorKind};

const LEVELS: AttrFlags =
    AttrFlags::EXCLUDE_USER.union(AttrFlags::EXCLUDE_KERNEL).union(AttrFlags::EXCLUDE_HV);

pub(super) struct Ibs {
    /// The types of its PMUs.
    kinds: Vec<u32>,
    /// The bit of `config2` with which the kernel drops the samples of excluded levels, if it can.
    software_filter: Option<u64>,
}

impl Ibs {
    pub(super) fn find(catalog: &Catalog) -> Option<Self> {
        let kinds = [catalog.pmu_kind("ibs_op")?].into_iter().chain(catalog.pmu_kind("ibs_fetch"));
        let filtered = super::single_event(catalog, "ibs_op/swfilt=1/");
        Some(Self { kinds: kinds.collect(), software_filter: filtered.map(|it| it.attr.config2) })
    }

    /// `forward_event_to_ibs` takes the precision levels 1 and 2.
    fn serves(&self, event: &Event) -> bool {
        let is_forwarded = event.source == Source::Core && matches!(event.attr.precise_ip(), 1 | 2);
        is_forwarded || self.kinds.contains(&event.attr.kind)
    }

    /// Makes `attr`, which is opened for `event`, acceptable. The hardware can exclude nothing.
    pub(super) fn adapt(&self, event: &Event, attr: &mut Attr) {
        if self.serves(event) {
            attr.flags -= AttrFlags::EXCLUDE_GUEST;
            if attr.flags.intersects(LEVELS) {
                attr.config2 |= self.software_filter.unwrap_or(0);
            }
        }
    }

    /// Why `event` got EINVAL, if IBS is the cause.
    pub(super) fn explain(&self, action: &str, event: &Event) -> Option<Error> {
        let attr = Some(&event.attr).filter(|_| self.serves(event))?;
        let (kind, reason) = if attr.flags.intersects(LEVELS) && self.software_filter.is_none() {
            let cause = "AMD's IBS samples user space and the kernel alike, and this kernel cannot filter them \
                         (it has no ibs_op/format/swfilt)";
            if limits::may_monitor_everything() || limits::paranoid_level().is_some_and(|it| it < 2)
            {
                (ErrorKind::Unsupported, format!("{cause}; sample both, without :u or :k"))
            } else {
                let cure = "run as root, run `sudo sysctl kernel.perf_event_paranoid=1`, or use a newer kernel";
                (ErrorKind::PermissionDenied, format!("{cause}; {cure}"))
            }
        } else if !attr.flags.contains(AttrFlags::FREQ) && !attr.sample_period.is_multiple_of(16) {
            let reason =
                "AMD's IBS counts in steps of 16; choose a period that is a multiple of that";
            (ErrorKind::InvalidInput, reason.into())
        } else {
            return None;
        };
        Some(Error::new(kind, format!("cannot {action}: {reason}")))
    }
}
