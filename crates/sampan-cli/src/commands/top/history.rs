//! The records behind a live profile, kept in memory so that they can be saved.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use sampan::profile::Facts;
use sampan::records::{Record, Summary};
use sampan::{Batch, Writer};

/// The bytes of samples that are kept: about ten minutes of one busy CPU.
const LIMIT: usize = 256 << 20;

#[derive(Default)]
pub(super) struct History(Mutex<Batches>);

#[derive(Clone, Default)]
struct Batches {
    /// Without their samples. Later samples need their mappings, threads and names.
    old: Vec<Batch>,
    recent: VecDeque<Batch>,
    bytes: usize,
    overflowed: bool,
}

pub(super) struct Saved {
    pub samples: u64,
    /// Whether those are all since the last reset.
    pub is_whole: bool,
}

impl History {
    pub fn push(&self, batch: &Batch) {
        let mut batches = self.lock();
        batches.bytes += sample_sizes(batch).sum::<usize>();
        batches.recent.push_back(batch.clone());
        while batches.bytes > LIMIT && batches.retire_oldest() {
            batches.overflowed = true;
        }
    }

    pub fn forget_samples(&self) {
        let mut batches = self.lock();
        while batches.retire_oldest() {}
        batches.overflowed = false;
    }

    /// `facts` are those of the profile since the last reset.
    pub fn save(&self, path: &Path, facts: &Facts) -> sampan::Result<Saved> {
        // The recorder must not wait for the disk.
        let Batches { old, recent, overflowed, .. } = self.lock().clone();
        let mut writer = Writer::builder().create(path)?;
        old.iter().chain(&recent).try_for_each(|batch| writer.write_batch(batch))?;
        let mut summary = Summary::default();
        summary.warnings.clone_from(&facts.warnings);
        summary.samples_shed = facts.shed;
        summary.duration_ns = facts.duration.unwrap_or_default().as_nanos() as u64;
        summary.cpu_time_ns = facts.cpu_time.map(|time| time.as_nanos() as u64);
        if overflowed {
            summary
                .warnings
                .push("only the latest samples were saved; `sampan record` keeps all".into());
        }
        writer.write(&[summary.into()])?;
        writer.finish()?;
        Ok(Saved {
            samples: recent.iter().flat_map(sample_sizes).count() as u64,
            is_whole: !overflowed,
        })
    }

    fn lock(&self) -> MutexGuard<'_, Batches> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Batches {
    /// Says whether there was a batch with samples left.
    fn retire_oldest(&mut self) -> bool {
        let Some(batch) = self.recent.pop_front() else { return false };
        self.bytes -= sample_sizes(&batch).sum::<usize>();
        let rest = batch.filter(|record| {
            !matches!(
                record,
                Record::Sample(_)
                    | Record::Switch(_)
                    | Record::Lost(_)
                    | Record::LostSamples(_)
                    | Record::Throttle(_)
            )
        });
        // The first batch also tells the writer what the events are.
        if !rest.is_empty() || self.old.is_empty() {
            self.old.push(rest);
        }
        true
    }
}

fn sample_sizes(batch: &Batch) -> impl Iterator<Item = usize> {
    batch.iter().filter_map(|record| match record {
        Record::Sample(sample) => Some(
            size_of::<Record>() + size_of_val(&*sample.callchain) + size_of_val(sample.branches()),
        ),
        _ => None,
    })
}
