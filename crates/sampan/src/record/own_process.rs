//! What differs for the samples of the recorder's own process: regions label them, and sampan's threads give none.

use sampan_data::{Label, Pid, Record, Tid, Warning, warning};
use sampan_event::procfs;

use super::drain::load_shedding::Backlog;
use crate::own_threads;
use crate::pipeline::Input;
use crate::region::RegionLabeller;
use crate::target::TargetKind;

pub(crate) struct OwnProcess {
    pid: Pid,
    labeller: RegionLabeller,
    /// A recording of whole CPUs shows all that they do, our own work too.
    hides_our_threads: bool,
}

impl OwnProcess {
    /// Gives `None` if this process cannot be among the target.
    pub(crate) fn within(target: &TargetKind) -> Option<Self> {
        let pid = Pid::from(std::process::id());
        let is_own = |thread: Tid| procfs::process_of(thread).is_ok_and(|it| it == pid);
        let (is_within, hides_our_threads) = match target {
            TargetKind::Command(..) => (false, false),
            TargetKind::Processes(pids) => (pids.iter().any(|it| is_own(it.main_thread())), true),
            TargetKind::Threads(threads) => (threads.iter().copied().any(is_own), false),
            _ => (true, false),
        };
        is_within.then(|| Self { pid, labeller: RegionLabeller::new(), hides_our_threads })
    }

    /// Labels samples, drops those of our threads, and gives the labels that are new. No later sample is older than `watermark`.
    pub(crate) fn label(
        &mut self,
        inputs: &mut Vec<Input>,
        watermark: u64,
        backlog: &Backlog,
    ) -> Vec<Label> {
        if self.hides_our_threads {
            let ours = own_threads::list();
            inputs.retain_mut(|input| match input {
                Input::Record(Record::Sample(sample)) if ours.contains(&sample.tid) => {
                    backlog.release(input);
                    false
                }
                Input::Record(Record::Unsampled(unsampled)) => !ours.contains(&unsampled.tid),
                _ => true,
            });
        }
        let samples = inputs.iter_mut().filter_map(|input| match input {
            Input::Record(Record::Sample(sample)) if sample.pid == self.pid => Some(sample),
            _ => None,
        });
        self.labeller.label(samples, watermark)
    }

    pub(crate) fn warning(&self) -> Option<Warning> {
        let text = "Some samples lack their region: regions were entered faster than the recorder could follow.";
        (self.labeller.unknown() > 0).then(|| warning!(LostData, "{text}"))
    }
}
