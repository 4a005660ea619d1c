//! The hottest branches of a recording, and how often the CPU guessed them wrong.

use std::cmp::Reverse;
use std::io::Write;
use std::path::PathBuf;

use rustc_hash::FxHashMap;
use sampan_data::{Branch, Warning, warning};
use sampan_profile::{Cell, Tables};

use crate::pipeline::Location;
use crate::read::RecordReader;
use crate::{Error, ErrorKind, Format, Result, WriteOptions};

/// The branches in the branch stacks of one event: the first that has any.
///
/// ```
/// # let folder = tempfile::tempdir().unwrap();
/// # std::env::set_current_dir(&folder).unwrap();
/// # use sampan::records::{Branch, EventDescription, Sample};
/// # let event = EventDescription::new("cycles:u")?.with_branches("any")?;
/// # let mut writer = sampan::Writer::builder().event(event).create("perf.data")?;
/// # let mut sample = Sample::new(7.into(), 7.into(), 1_000, 0x1040);
/// # sample.details_mut().branches.push(Branch::new(0x1000, 0x1040));
/// # writer.write(&[sample.into()])?;
/// # writer.finish()?;
/// let records = sampan::ProfileReader::new().open_records("perf.data")?;
/// for branch in sampan::BranchReport::read([records])?.branches().iter().take(5) {
///     println!("{} -> {}: {} times", branch.from(), branch.to(), branch.count());
/// }
/// # Ok::<(), sampan::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct BranchReport {
    event: String,
    samples: u64,
    branches: Vec<BranchCount>,
    warnings: Vec<Warning>,
}

/// How often one branch was seen to be taken.
#[derive(Clone, Debug)]
pub struct BranchCount {
    from: Location,
    to: Location,
    count: u64,
    mispredicted: u64,
    /// How often the hardware told of the prediction, and how often of the cycles.
    judged: u64,
    timed: u64,
    cycles: u64,
}

impl BranchCount {
    /// The branch instruction.
    pub fn from(&self) -> &Location {
        &self.from
    }

    /// Where it went.
    pub fn to(&self) -> &Location {
        &self.to
    }

    /// How many entries of branch stacks show it.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// How many of those the CPU guessed wrong, if the hardware tells.
    pub fn mispredicted(&self) -> Option<u64> {
        (self.judged > 0).then_some(self.mispredicted)
    }

    /// The mean number of cycles since the branch before, if the hardware tells.
    pub fn mean_cycles(&self) -> Option<f64> {
        (self.timed > 0).then(|| self.cycles as f64 / self.timed as f64)
    }

    fn new(from: Location, to: Location) -> Self {
        Self { from, to, count: 0, mispredicted: 0, judged: 0, timed: 0, cycles: 0 }
    }

    fn add(&mut self, branch: &Branch) {
        self.count += 1;
        self.mispredicted += u64::from(branch.mispredicted);
        self.judged += u64::from(branch.mispredicted || branch.predicted);
        self.timed += u64::from(branch.cycles > 0);
        self.cycles += u64::from(branch.cycles);
    }
}

impl BranchReport {
    /// Counts the branches of these recordings. Those at the same addresses of a binary's path are one.
    ///
    /// # Errors
    ///
    /// If reading fails, or no sample has a branch stack.
    pub fn read(recordings: impl IntoIterator<Item = RecordReader>) -> Result<Self> {
        let (mut event, mut samples, mut warnings) = (OneEvent::default(), 0, Vec::new());
        let mut branches = Vec::<BranchCount>::new();
        let mut by_code = FxHashMap::<[(PathBuf, u64); 2], usize>::default();
        for mut records in recordings {
            records.detail().callers = false;
            let chosen = records.chosen_event();
            let mut by_location = FxHashMap::default();
            while let Some(entry) = records.next_entry()? {
                // The hardware leaves the unused entries zero.
                let taken = entry.branches().filter(|(branch, ..)| branch.from | branch.to != 0);
                let mut taken = taken.peekable();
                if taken.peek().is_none()
                    || !event.admits(chosen.as_deref().or(entry.joined_event()))
                {
                    continue;
                }
                samples += 1;
                for (branch, from, to) in taken {
                    let row = *by_location.entry((from.key(), to.key())).or_insert_with(|| {
                        let code =
                            [from, to].map(|end| (end.module().into(), end.module_address()));
                        *by_code.entry(code).or_insert_with(|| {
                            branches.push(BranchCount::new(from.clone(), to.clone()));
                            branches.len() - 1
                        })
                    });
                    branches[row].add(branch);
                }
            }
            warnings.extend(records.warnings());
        }
        let event = event.finish(&mut warnings).ok_or_else(|| {
            let message = "no sample has a branch stack; record with `sampan record -b`, on a CPU that has them";
            Error::new(ErrorKind::InvalidData, message)
        })?;
        crate::stable_sort::by_key(&mut branches, |branch| Reverse(branch.count));
        Ok(Self { event, samples, branches, warnings })
    }

    /// The branches, the most frequent first.
    pub fn branches(&self) -> &[BranchCount] {
        &self.branches
    }

    /// What a reader should know, a sentence each.
    pub fn warnings(&self) -> &[Warning] {
        &self.warnings
    }

    /// Writes the report as [`Format::Text`], [`Format::Csv`] or [`Format::Json`].
    pub fn write(&self, format: Format, options: &WriteOptions, out: impl Write) -> Result<()> {
        let sum = |part: fn(&BranchCount) -> u64| self.branches.iter().map(part).sum::<u64>();
        let (total, judged) = (sum(|row| row.count), sum(|row| row.judged));
        let mut tables = Tables::new(&self.warnings);
        tables.fact("event", Cell::Text(self.event.clone()));
        tables.fact("samples", Cell::Count(self.samples));
        tables.fact("taken", Cell::Count(total));
        tables.fact("miss_rate", Cell::share(sum(|row| row.mispredicted), judged));
        let columns = [
            "share",
            "count",
            "mispredicted",
            "miss_rate",
            "cycles",
            "from",
            "to",
            "source",
            "module",
            "to_module",
        ];
        let rows = self.branches.iter().map(|row| {
            let source = row.from.frames().first().and_then(|frame| {
                Some(format!("{}:{}", frame.file.as_ref()?.rsplit('/').next()?, frame.line?))
            });
            vec![
                Cell::share(row.count, total),
                Cell::Count(row.count),
                row.mispredicted().map_or(Cell::Unknown, Cell::Count),
                Cell::share(row.mispredicted, row.judged),
                row.mean_cycles().map_or(Cell::Unknown, Cell::Mean),
                Cell::Text(row.from.to_string()),
                Cell::Text(row.to.to_string()),
                source.map_or(Cell::Unknown, Cell::Text),
                Cell::Text(row.from.module_name()),
                Cell::Text(row.to.module_name()),
            ]
        });
        tables.table("branches", &columns, rows.collect());
        tables.write(format, options, out)
    }
}

/// Keeps a report to the first event that comes, since the samples of different events do not add up.
#[derive(Default)]
pub(super) struct OneEvent {
    /// The chosen one, and then the others.
    names: Vec<String>,
}

impl OneEvent {
    pub(super) fn admits(&mut self, event: Option<&str>) -> bool {
        let Some(event) = event else { return false };
        if !self.names.iter().any(|name| name == event) {
            self.names.push(event.to_owned());
        }
        self.names[0] == event
    }

    /// The event's name, if one came. It adds a warning of any others, and leaves each warning once.
    pub(super) fn finish(self, warnings: &mut Vec<Warning>) -> Option<String> {
        let mut names = self.names.into_iter();
        let chosen = names.next();
        for name in names {
            warnings
                .push(warning!(Other, "the samples of {name} are not shown; choose it with -e"));
        }
        let mut seen = rustc_hash::FxHashSet::default();
        warnings.retain(|warning| seen.insert(warning.clone()));
        chosen
    }
}
